"""`gpuaccept sku`"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import asdict

from pytest_gpuaccept.cli.launching import host_list
from pytest_gpuaccept.cli.table import print_table
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, counted, printable
from pytest_gpuaccept.judge.waivers import today
from pytest_gpuaccept.record.folder import DEFAULT_HOME
from pytest_gpuaccept.record.verdict import EXIT_BAD_INPUT, EXIT_OK
from pytest_gpuaccept.results.draft import draft
from pytest_gpuaccept.results.schemas import KINDS, json_schema
from pytest_gpuaccept.spec.folder_review import problems_of
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, shipped_gpu_models
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.lint_others import review_plan, review_waivers
from pytest_gpuaccept.spec.metrics import METRICS
from pytest_gpuaccept.spec.nvls import limit_as_measured
from pytest_gpuaccept.spec.plan import PLANS
from pytest_gpuaccept.spec.review import Review, review
from pytest_gpuaccept.spec.sku import SKUS, Sku, load_sku, shipped_skus
from pytest_gpuaccept.spec.sku_folder import (
    A_PLAN,
    WAIVERS,
    SkuFolder,
    folder_named,
    is_a_part_of_plans,
    load_folder,
    meant_as,
    roles,
)
from pytest_gpuaccept.spec.yamlfile import Tree

_SITE_CHECKS = (
    "If no key covers a clause of your contract, such as the power supplies, write a site check for it: a pytest "
    "function whose folder you name beside --gpuaccept. See docs/guides/own-checks.md."
)


def _list(_: argparse.Namespace) -> int:
    print_table([("SKU", "DESCRIPTION"), *((sku.name, sku.declared.description) for sku in shipped_skus())])
    print()
    models = [(model.name, ", ".join(model.declared.pci_ids), model.declared.product) for model in shipped_gpu_models()]
    print_table([("GPU MODEL", "PCI ID", "PRODUCT"), *models])
    return EXIT_OK


def _spelled(tree: Tree) -> str:
    return f"[{', '.join(map(_spelled, tree.value))}]" if isinstance(tree.value, list) else str(tree.value)


def _values(tree: Tree, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for key, part in tree.entries.items():
        if isinstance(part.value, dict) and key != "limits":
            yield from _values(part, f"{prefix}{key}.")
        elif key != "limits" and part.value is not None:
            yield prefix + key, part.origin, _spelled(part)


def _value_rows(sku: Sku) -> Iterator[tuple[str, str, str]]:
    if sku.tree:
        yield from _values(sku.tree)
    if sku.gpu_model:
        yield from _values(sku.gpu_model.tree, "gpu model: ")
    yield "sha256", "", sku.sha256


def _limit_row(name: str, limit: Limit, condition: str = "") -> tuple[str, ...]:
    size = f" at {limit.size_bytes >> 20} MiB" if limit.size_bytes else ""
    bounds = ("" if bound is None else f"{bound:g}" for bound in (limit.min, limit.warn, limit.max))
    return name + size + condition, *bounds, limit.unit, limit.origin, limit.source


def _limit_rows(sku: Sku) -> Iterator[tuple[str, ...]]:
    with_nvls = {"transport": "NVLS", "ranks": sku.declared.gpus.count}
    for metric in dict.fromkeys((*METRICS, *sku.limits)):
        if (sku.gpu_model or metric in sku.limits) and (limit := sku.limit(metric)):
            yield _limit_row(metric, limit)
            if (other := limit_as_measured(sku, sku.gpu_model, metric, limit, with_nvls)) and other != limit:
                yield _limit_row(metric, other, " with NVLS")


def _folder_rows(folder: SkuFolder) -> Iterator[tuple[str, ...]]:
    for file, sku in folder.skus.items():
        signs = asdict(sku.declared.recognise) | {"hosts": ",".join(sku.declared.recognise.hosts)}
        recognised = "; ".join(f"{key} {brief(value, 60)}" for key, value in signs.items() if value)
        model, count = sku.gpu_model, sku.declared.gpus.count
        gpus = " x ".join(str(each) for each in (count, model and model.name) if each)
        yield file.name, sku.name, "none" if sku.cpu_only else gpus, sku.sha256[:12], recognised or "no node"


def _show(options: argparse.Namespace) -> int:
    if folder := folder_named(options.sku):
        print_table([("FILE", "SKU", "GPUS", "SHA-256", "RECOGNISES"), *_folder_rows(load_folder(folder))])
        return EXIT_OK
    sku = load_sku(options.sku)
    print_table([("KEY", "ORIGIN", "VALUE"), *_value_rows(sku)])
    print()
    rows = list(_limit_rows(sku))
    print_table([("LIMIT", "MIN", "WARN", "MAX", "UNIT", "ORIGIN", "SOURCE"), *rows] if rows else [("No limits.",)])
    return EXIT_OK


def _notes(sku: Sku) -> Iterator[str]:
    for metric in (metric for metric, entry in sku.declared.limits.items() if entry and not entry.source):
        yield f"{sku.origin('limits')}: note: {metric} has no source, and a failure will say so."


def _review(reference: str) -> tuple[Review, str | None]:
    """And A_PLAN or WAIVERS, unless it is a SKU or a GPU model."""
    file = PLANS.find(reference)
    is_shipped = any(each.find(reference) in each.files.values() for each in (SKUS, GPU_MODELS))
    kind = meant_as(file) if file and file.is_file() and not is_shipped else None  # A pipe can be read only once.
    if file and kind == WAIVERS:
        return review_waivers(file, today()), kind
    return review_plan(reference) if kind == A_PLAN else review(reference), kind


def _check_file(reference: str) -> bool:
    found, kind = _review(reference)
    read_as = f" ({kind})" if kind else ""
    if errors := found.errors:
        pointer = [_SITE_CHECKS] if not kind and any(mistake.unknown_name for mistake in found.mistakes) else []
        lines = [*errors, *found.warnings, *pointer, f"{reference}: {counted(len(errors), 'error')}{read_as}"]
    else:
        lines = [*(_notes(found.sku) if found.sku else ()), *found.warnings, f"{reference}: ok{read_as}"]
    print(printable("\n".join(lines)), file=sys.stderr if errors else sys.stdout)
    return not errors


def _between_skus(folder: Path) -> list[str]:
    try:
        return list(problems_of(load_folder(folder)))
    except BadInput as error:
        return [str(error)]


def _check_folder(folder: Path) -> bool:
    """Each file, and then how the SKUs go together."""
    is_ok, found = True, roles(folder)
    for file, role in found.items():
        if role == A_PLAN and is_a_part_of_plans(file):
            print(printable(f"{file}: a base for other plans, and checked with them"))
        elif role not in (None, A_PLAN, WAIVERS):
            print(printable(f"{file}: {role}, and no SKU of the folder"))
        elif not _check_file(str(file)):
            is_ok = False
    is_for_others = bool(found) and set(found.values()) <= {A_PLAN, WAIVERS}
    errors = [] if is_ok else ["Mend those files, and check again."]
    if is_ok and not is_for_others:
        errors = _between_skus(folder)
    lines = [*errors, f"{folder}: {'not ok' if errors else 'ok'}{' (it holds no SKU)' if is_for_others else ''}"]
    print(printable("\n".join(lines)), file=sys.stderr if errors else sys.stdout)
    return not errors


def _check(options: argparse.Namespace) -> int:
    if not options.files:  # No folder here may stand in for a shipped file.
        are_ok = [_check_file(name) for name in (*SKUS.files, *GPU_MODELS.files, *PLANS.files)]
    else:
        are_ok = [_check_folder(path) if (path := folder_named(each)) else _check_file(each) for each in options.files]
    return EXIT_OK if all(are_ok) else EXIT_BAD_INPUT


def _draft(options: argparse.Namespace) -> int:
    drafted = draft(options.results, options.sku, options.hosts)
    print("\n".join(drafted.lines))
    if not sys.stdout.isatty():  # Whoever sends it to a file may never read the comments.
        sys.stderr.writelines(f"# {said}\n" for said in (*drafted.warnings, drafted.outcome))
    return EXIT_OK


def _schema(options: argparse.Namespace) -> int:
    print(json.dumps(json_schema(options.kind), indent=1))
    return EXIT_OK


def add_to(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    command = add_command("sku", help="list, show, check and draft SKU files")
    actions = command.add_subparsers(required=True, metavar="ACTION")

    def add(name: str, run: Callable[[argparse.Namespace], int], about: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=about, description=about)
        action.set_defaults(run=run)
        return action

    add("list", _list, "the shipped SKUs and GPU models")
    showing = add("show", _show, "a SKU or GPU model, resolved, with the origin of each value")
    showing.add_argument("sku", metavar="NAME|FILE|DIR")
    checking = add("check", _check, "validate SKUs, GPU models, plans and waivers; by default all that are shipped")
    checking.add_argument("files", nargs="*", metavar="NAME|FILE|DIR")
    drafting = add("draft", _draft, "print a SKU file drafted from a run on a node that you trust, or from a fleet")
    drafting.add_argument(
        "results", nargs="?", type=Path, default=DEFAULT_HOME / "latest", metavar="DIR", help="default: the latest run"
    )
    drafting.add_argument("--sku", metavar="NAME", help="draft from the nodes that were held to this SKU")
    drafting.add_argument("--hosts", type=host_list, default=(), metavar="LIST", help="draft only from these nodes")
    schema = add("schema", _schema, "print the JSON Schema of a file that you write, or of a record")
    schema.add_argument("kind", nargs="?", choices=KINDS, default="sku")
