"""What `gpuaccept verify` may demand of a record. Each answers with what is unmet."""

import contextlib
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.text import duration, exact_time, some
from pytest_gpuaccept.core.times import seconds_of
from pytest_gpuaccept.probes.local import local_probes
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.results.rejudge import sku_of_run
from pytest_gpuaccept.runs.reading import stored_plan, stored_sku
from pytest_gpuaccept.spec import units
from pytest_gpuaccept.spec.choice import NoSku
from pytest_gpuaccept.spec.flat import plan_sha256
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS
from pytest_gpuaccept.spec.plan import PLANS, Plan, load_plan
from pytest_gpuaccept.spec.provenance import is_copy_of
from pytest_gpuaccept.spec.recognise import with_gpu_count
from pytest_gpuaccept.spec.sku import SKUS, Sku, load_sku
from pytest_gpuaccept.spec.sku_folder import SkuFolder, folder_named, load_folder

Demand = Callable[[Record, Path], str | None]  # Of a record, and the folder that holds it.
_CLOCKS_DIFFER_S = 3600
_PATH = re.compile(r"/|\.ya?ml$")


def sku(reference: str) -> Demand:
    """A SKU that can be loaded is known by its values, since any file may bear its name."""
    if folder := folder_named(reference):
        return _own_sku(load_folder(folder))
    can_be_loaded = SKUS.find(reference) or GPU_MODELS.find(reference) or _PATH.search(reference)
    known = load_sku(reference) if can_be_loaded else None
    return _one_sku(known, known.name if known else reference)


def _own_sku(skus: SkuFolder) -> Demand:
    by_name = {each.name: _one_sku(each, each.name) for each in skus.skus.values()}

    def unmet(record: Record, folder: Path) -> str | None:
        if isinstance(own := sku_of_run(skus, record, folder), NoSku):
            return f"{skus.path} has no one SKU for it. {own.message.removesuffix('.')}"
        return by_name[own.name](record, folder)

    return unmet


def _one_sku(known: Sku | None, name: str) -> Demand:
    fits: dict[str, bool] = {}  # By the run's digest.

    def has_its_values(wanted: Sku, record: Record, folder: Path) -> bool:
        if wanted.is_only_gpus and not wanted.rented_gpus and "GPU count" not in record.sku.undeclared:
            wanted = with_gpu_count(wanted, len(record.node.gpus))  # A GPU model stands for any number of them.
        if record.sku.sha256 == wanted.sha256:
            return True
        return bool((copy := stored_sku(folder)) and copy.name == name and is_copy_of(wanted, copy))

    def unmet(record: Record, folder: Path) -> str | None:
        if known and record.sku.sha256 not in fits:
            fits[record.sku.sha256] = has_its_values(known, record, folder)
        if fits.get(record.sku.sha256) or (
            not known and (record.sku.name == name or record.sku.sha256 == name.lower())
        ):
            return None
        if record.sku.name == name:
            return f"its SKU is called {name}, but has other values (SHA-256 {record.sku.sha256})"
        return f"its SKU is {record.sku.name}, not {name}"

    return unmet


@cache
def _holds(shipped: str, name: str) -> bool:
    """A shipped plan holds all of the one that it extends."""
    return shipped in PLANS.files and load_plan(shipped).declared.extends == name


def burn_in(least_s: float) -> Demand:
    def unmet(record: Record, _: Path) -> str | None:
        if not record.burn_in_s:
            return f"it shows no burn-in of {exact_time(least_s)}"
        if record.burn_in_s < least_s:
            return f"its burn-in is {exact_time(record.burn_in_s)}, not {exact_time(least_s)} or more"
        return None

    return unmet


def plan(reference: str, *, with_its_length: bool = True) -> Demand:
    """A shipped plan is known by its name, which no file can take; a file by its values. A burn-in may be longer."""
    known = load_plan(reference) if PLANS.find(reference) or _PATH.search(reference) else None
    name = known.name if known else reference

    @cache
    def at_length(wanted_s: float) -> tuple[Plan, str]:
        assert known
        wanted = known.with_burn_in(wanted_s) if wanted_s and known.takes_a_length else known
        return wanted, plan_sha256(wanted)

    def has_its_values(length_s: float, record: Record, folder: Path) -> bool:
        wanted, digest = at_length(length_s)
        return digest == record.plan_sha256 or bool((copy := stored_plan(folder)) and is_copy_of(wanted, copy))

    def unmet(record: Record, folder: Path) -> str | None:
        if record.plan != name:
            return None if _holds(record.plan, name) else f"its plan is {record.plan}, not {name}"
        if not known:
            return None
        length_s = record.effort.burn_in_s if record.effort else 0  # Earlier releases had no option for it.
        if with_its_length and known.takes_a_length and 0 < length_s < known.burn_in_s:
            found, own = exact_time(length_s), exact_time(known.burn_in_s)
            return f"its burn-in is {found}, and plan {name} has {own}. If you agreed on less, add --require-burn-in"
        if known.tree.file in PLANS.files.values() or has_its_values(length_s, record, folder):
            return None
        return f"its plan is called {name}, but has other values"

    return unmet


def age(typed: str) -> Demand:
    """A retest is as old as the oldest result that it carried forward."""
    most_s, now = units.time_with_unit(typed), time.time()
    if most_s is None:
        raise BadInput(f"--max-age: '{typed}' is not a time with its unit. Write it like 30d, 12h or 90min.")

    def unmet(record: Record, _: Path) -> str | None:
        if (measured := seconds_of(record.measured_since)) is None:
            return "it does not say when it was measured"
        age_s = now - measured
        if age_s < -_CLOCKS_DIFFER_S:
            return f"it is dated in the future, {record.measured_since}"
        spelled = f"{age_s / 86400:.0f} days" if age_s > 3 * 86400 else duration(age_s)
        return f"it was measured {spelled} ago, which is more than {typed}" if age_s > most_s else None

    return unmet


def look_at_this_node() -> Node:
    with tempfile.TemporaryDirectory(prefix="gpuaccept-") as logs:
        probes = local_probes(Path(logs))
        with contextlib.closing(probes.gpus):
            return probes.node(builder_allowed=True)


def other_parts(record: Record, node: Node) -> Iterator[str]:
    """How this machine differs from the one that was certified."""
    here = {(gpu.uuid, gpu.serial) for gpu in node.driver.gpus if gpu.uuid and not gpu.lost}
    certified = {(gpu.uuid, gpu.serial): gpu.name for gpu in record.node.gpus}
    if gone := [
        f"{name} (serial {serial}, {uuid})" for (uuid, serial), name in certified.items() if (uuid, serial) not in here
    ]:
        why = f": {node.driver.detail}" if node.driver.problem and node.driver.detail else ""
        yield f"this machine does not show the certified {some(gone, 3)}{why}"
    if strangers := sorted(f"serial {serial} ({uuid})" for uuid, serial in here - certified.keys()):
        yield f"this machine has GPUs that were not certified: {some(strangers, 3)}"
    elif not gone and len(node.gpus_on_bus) > len(certified):
        yield "this machine has more GPUs on its PCI bus than were certified"
    if not certified and node.hostname != record.node.hostname:
        yield f"it names no GPU, and is of the host {record.node.hostname}, not of {node.hostname}"
