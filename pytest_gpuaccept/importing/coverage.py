"""Whether a file is whole, and covers the whole node."""

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted
from pytest_gpuaccept.core.vendor import DEFAULT_VENDOR, Vendor, vendor_named
from pytest_gpuaccept.importing.builder import FILE, ImportBuilder, listing_of
from pytest_gpuaccept.judge.finding import Finding, error, failed, passed
from pytest_gpuaccept.rules.tool_output import not_whole
from pytest_gpuaccept.spec.sku import Sku


def wholeness(tool: str, damage: str | None, holds: str) -> Finding:
    return not_whole(tool, damage) if damage else passed(f"{holds}.")


def whole_or_not(builder: ImportBuilder, tool: str, damage: str | None, holds: str) -> None:
    builder.finding(FILE, "node", wholeness(tool, damage, holds))


def count_against_sku(
    sku: Sku, tool: str, found: int, *, lists_all: bool, vendor: Vendor | None = None
) -> Finding | None:
    """Only output that `lists_all` the GPUs there are shows that one is missing."""
    if (expected := sku.declared.gpus.count) is None:
        return None
    message = f"{tool} shows {counted(found, 'GPU')}, but the SKU has {expected} ({sku.origin('gpus.count')})."
    if found == expected:
        return passed(f"{counted(found, 'GPU')}.")
    if found > expected:
        return failed("setup", message, "Name the right SKU.")
    if lists_all:
        action = "If this is the whole node's output, power-cycle it, and have a GPU that stays away replaced."
        return failed("hardware", message, action, Fault("no-gpu")).judging("gpus.count", found)
    listing = listing_of(vendor or vendor_named(DEFAULT_VENDOR))
    action = f"A GPU is missing, or was left out. Ask for the whole node's output, and for `{listing}`."
    return error("setup", message, action, Fault("no-gpu"))


def gpu_count(builder: ImportBuilder, tool: str, found: int, *, lists_all: bool) -> None:
    if finding := count_against_sku(builder.sku, tool, found, lists_all=lists_all, vendor=builder.vendor):
        builder.finding("inventory.gpu_count", "node", finding)
