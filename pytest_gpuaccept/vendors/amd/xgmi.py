"""xGMI. There is no switch: each link joins two GPUs, so a link that is down is missing on both."""

from collections.abc import Sequence

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.judge.finding import Finding, failed, passed, skipped, warning, worst
from pytest_gpuaccept.rules.gpu_health import (
    corrected,
    growths,
    new_errors,
    no_longer_readable,
    reading,
    rule,
    unread,
)
from pytest_gpuaccept.rules.links import FEWER_LINKS
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.sku import Sku

_ACTION = "Reboot. If it stays, have the GPU board examined."
_KEY = "gpus.nvlinks"


def _fault(gpu: Gpu) -> Fault:
    return Fault("nvlink", gpu.name)  # That of any vendor's links between GPUs.


def _states_tell(gpus: Sequence[Gpu]) -> bool:
    """A VM can show every link of every GPU as down while they all work."""
    return any(any(gpu.status.link_states or ()) for gpu in gpus)


def _up(gpu: Gpu, gpus: Sequence[Gpu]) -> int:
    states = gpu.status.link_states
    return sum(states) if states is not None and _states_tell(gpus) else gpu.nvlinks_up


def _dead(gpus: Sequence[Gpu]) -> Finding | None:
    return next((gpu.absence for gpu in gpus if gpu.absence and gpu.absence.outcome == "failed"), None)


def _short_of(gpu: Gpu, gpus: Sequence[Gpu], needed: int, message: str) -> Finding:
    """The fault is that of a dead GPU, or else of the one that lacks most links. Its peers only suffer from it."""
    if dead := _dead(gpus):
        return failed("hardware", message, _ACTION, dead.fault).blocking()
    short = [other for other in gpus if other.status.nvlinks is not None and _up(other, gpus) < needed]
    first = min(short, key=lambda other: _up(other, gpus))
    if _up(first, gpus) < _up(gpu, gpus):
        return skipped(f"{message} That is put down to {first.name}, which lacks more links.")
    if others := [other.name for other in short if other is not gpu]:
        message += f" A link is missing on {some(others)} too."
    return (failed if first is gpu else warning)("hardware", message, _ACTION, _fault(first))


def _count(gpu: Gpu, sku: Sku, gpus: Sequence[Gpu]) -> Finding:
    expected, up = sku.declared.gpus.nvlinks, _up(gpu, gpus)
    seen = f"{counted(up, 'xGMI link')} up"
    if expected and up < expected:
        short = _short_of(gpu, gpus, expected, f"{seen}, needs {expected} ({sku.origin(_KEY)}).")
        return short.unless_unsourced(sku.is_firm(_KEY)).judging(_KEY, up)
    best = max(_up(other, gpus) for other in gpus if other.kind == gpu.kind)
    on_board = gpu.model.declared.nvlinks if gpu.model else None
    if not expected and up < best:
        message = f"{seen}, but another GPU of this model has {best}."
        return _short_of(gpu, gpus, best, message) if on_board else warning("hardware", message, _ACTION, _fault(gpu))
    if not expected and on_board and up < min(on_board, len(gpus) - 1):
        if _dead(gpus):
            return _short_of(gpu, gpus, up + 1, f"{seen}.")
        action = f"Some VMs are built this way. To have it judged, declare {_KEY} in a SKU file."
        return warning("hardware", f"{seen}, among {len(gpus)} GPUs.", action, FEWER_LINKS)
    return passed(f"{seen}.").judging(_KEY, up) if up else skipped("No xGMI link is in use.")


@rule
def links(gpu: Gpu, sku: Sku, gpus: Sequence[Gpu]) -> Finding:
    """Their number, and then their errors."""
    status = gpu.status
    if sku.declared.gpus.nvlinks == 0:
        return skipped("The SKU uses no xGMI link.")
    if any((other.status.partitions or 1) > 1 for other in gpus):
        return skipped("Partitions do not show the links between the GPUs.")
    reading(status, "nvlinks", status.nvlinks)
    count = _count(gpu, sku, gpus)
    if count.outcome == "skipped" or count.is_bad:
        return count
    findings = [count]
    if (gap := status.gaps.get("link_states")) and gap.kind in ("failed", "no permission"):
        findings.append(unread(status, "link_states"))
    elif status.link_states is None or not _states_tell(gpus):
        findings.append(passed("That is as the driver found them at its start: their state now is not shown."))
    if status.nvlink_errors is None:
        findings.append(unread(status, "nvlink_errors"))
    elif errors := status.nvlink_errors["uncorrected"]:
        message = f"{counted(errors, 'uncorrectable xGMI error')} since the driver was loaded."
        findings.append(failed("hardware", message, _ACTION, _fault(gpu)))
    return worst(findings)


def _links_lost(gpu: Gpu, after: GpuStatus) -> list[Finding]:
    """One to a GPU that has left the bus is that GPU's fault."""
    if after.link_states is None:
        return []
    gone = set(gpu.status.nvlink_ends or ()) - set(after.nvlink_ends or ())
    # By their number: a slot whose state is unknown is left out, so places can shift between two readings.
    down = sum(gpu.status.link_states or ()) - sum(after.link_states) - len(gone)
    if down == 1:
        message = "An xGMI link went down during the run. The cause can be at either of its ends, or on the board."
        return [failed("hardware", message, _ACTION, Fault("xgmi-link"))]
    message = f"{down} xGMI links went down during the run."
    return [failed("hardware", message, _ACTION, _fault(gpu))] if down > 1 else []


def growth(gpu: Gpu, after: GpuStatus, seconds: float) -> list[Finding]:
    """AMD gives no limit for corrected errors, so they only warn."""
    before = gpu.status
    findings = no_longer_readable(before, after, "link_states", "nvlink_errors")
    findings += _links_lost(gpu, after)
    if errors := growths(before.nvlink_errors, after.nvlink_errors):
        message = new_errors("xGMI errors", errors)
        if errors["uncorrected"]:
            findings.append(failed("hardware", message, _ACTION, _fault(gpu)))
        else:
            findings.append(corrected(errors.total(), seconds, warning("hardware", message, _ACTION, _fault(gpu))))
    return findings
