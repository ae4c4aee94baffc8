"""A SKU as the clauses of a contract. Each key of each section is one, so a new key needs no entry here."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import asdict

from pytest_gpuaccept.core.text import binary_size, printable
from pytest_gpuaccept.record.contract import Clause, requirement
from pytest_gpuaccept.record.model import SkuIdentity
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS
from pytest_gpuaccept.spec.limits import NO_SOURCE, Limit
from pytest_gpuaccept.spec.own_limits import own_limits
from pytest_gpuaccept.spec.provenance import values_of
from pytest_gpuaccept.spec.recognise import UNLISTED
from pytest_gpuaccept.spec.sku import EDITION, SKUS, Sku, is_shipped
from pytest_gpuaccept.spec.yamlfile import Tree

_NOT_CLAUSES = ("recognise", "gpu_model", "disks.path", "memory.tolerance")


def _as_typed(tree: Tree) -> str:
    if isinstance(tree.value, list):
        separator = "; " if any(isinstance(item.value, list) for item in tree.value) else ", "
        return separator.join(map(_as_typed, tree.value))
    return tree.value if isinstance(tree.value, str) else ""


def _stated(section: Struct, prefix: str = "") -> Iterator[tuple[str, object]]:
    """A key that is false or 0, such as `nvlinks: 0`, asks for nothing."""
    for name, value in asdict(section).items():
        if (key := prefix + name) in _NOT_CLAUSES:
            continue
        if isinstance(value, Struct):
            yield from _stated(value, f"{key}.")
        elif prefix and value:
            yield key, value


def _inventory(sku: Sku) -> Iterator[Clause]:
    for key, value in _stated(sku.declared):
        required = _as_typed(sku.tree.find(*key.split("."))) if sku.tree else ""
        if value is True:
            required = "yes"
        elif isinstance(value, int):  # The count of GPUs may come from the command line.
            required = str(value)
        elif key == "gpus.model" and sku.gpu_model:
            required = sku.gpu_model.declared.product or required
        elif key == "memory.total":
            required = f"{binary_size(sku.declared.memory.total or 0)}, less {sku.declared.memory.tolerance_percent:g}%"
        yield Clause(key, printable(required))


def _limits(sku: Sku) -> Iterator[Clause]:
    own = own_limits(sku)

    def clause(metric: str, limit: Limit, span: range | None = None) -> Clause:
        required, source = printable(requirement(limit)), "" if limit.source == NO_SOURCE else printable(limit.source)
        nodes = (span[0], span[-1]) if span else None
        inherited = limit != own.get(metric) and not (span and metric in own)
        return Clause(printable(metric), required, source, is_limit=True, shipped=inherited, nodes=nodes)

    of_the_model = sku.gpu_model.limits if sku.gpu_model else {}
    stated = {metric: limit for metric, limit in of_the_model.items() if metric in own} | sku.limits
    yield from (clause(metric, limit) for metric, limit in stated.items() if limit)
    for span, limits in sku.by_scale.items():
        yield from (clause(metric, limit, span) for metric, limit in limits.items() if limit)


def is_shipped_name(name: str) -> bool:
    """Or one of the names that stand for no SKU at all."""
    return name in SKUS.files or name in GPU_MODELS.files or name in (UNLISTED, SkuIdentity().name)


def _is_own(sku: Sku) -> bool:
    """A fleet's node gets a copy of a shipped SKU, which is not the user's for that."""
    if sku.tree is None or is_shipped(sku):
        return False
    fingerprints, own, _ = values_of(sku)
    return not is_shipped_name(sku.name) or bool(own.intersection(fingerprints) - {"gpus.count"})


def sku_identity(sku: Sku) -> SkuIdentity:
    return SkuIdentity(
        printable(sku.name),
        sku.sha256,
        edition=EDITION,
        description=printable(sku.declared.description),
        source=printable(sku.declared.source),
        clauses=[*_inventory(sku), *_limits(sku)],
        is_own=_is_own(sku),
    )
