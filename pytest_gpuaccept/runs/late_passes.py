"""A check that passes after it went wrong is repaired, or a change explains it, or it is flaky. Pure."""

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.judge.changes import changes, is_another_plan
from pytest_gpuaccept.judge.measurement import judge
from pytest_gpuaccept.record.model import Check, Outcome, Record, Remark
from pytest_gpuaccept.spec.metrics import CHECKS_WITH_OTHER_GPUS

WATCH_IT = (
    "If it was repaired in between, retest with --gpuaccept-repaired=NOTE, or `fleet retest --repaired`. "
    "If not, run the burn-in plan before you sign."
)
_WITH_OTHER_GPUS = (*CHECKS_WITH_OTHER_GPUS, "health.fabric", "health.gpu_counters")


def _depends_on_a_swap(before: Check, then: Record, now: Record) -> bool:
    """Given that some part was swapped. Only a check of one GPU alone, which has stayed, does not."""
    if before.name in (*_WITH_OTHER_GPUS, then.node.vendor.links_check):
        return True
    old, new = ({(gpu.name, gpu.uuid, gpu.serial, gpu.pci_address) for gpu in each.node.gpus} for each in (then, now))
    stayed = {name for name, uuid, *_ in old & new if uuid}
    return before.component not in stayed


def _misses_the_new_limits(before: Check, again: Check) -> bool:
    values = {entry.metric: entry.value for entry in before.measurements if entry.value is not None}
    limits = (entry for entry in again.measurements if entry.metric in values)
    return any(judge(replace(entry, value=values[entry.metric])).is_bad for entry in limits)


def is_explained(before: Check, then: Record, now: Record, again: Check | None) -> bool:
    """By what has changed between the two records. A part that was gone and is back is no such change."""
    kinds = {each.kind for each in changes(then.node, now.node) if each.component == "node" or each.before != "none"}
    if "software" in kinds:
        return True
    if is_another_plan(then, now) and before.cause != "hardware":
        return True
    if "serial" in kinds and _depends_on_a_swap(before, then, now):
        return True
    if before.flaky or then.sku.sha256 == now.sku.sha256:
        return False
    return again is None or not _misses_the_new_limits(before, again)


def marked_repaired(before: Check, now: Check, note: str) -> Check:
    """Its outcome stays what was measured."""
    return replace(now, repaired=note, earlier_message=before.earlier_message or brief(before.message, 600))


def marked_flaky(before: Check, now: Check, *, fails: bool) -> Check:
    """It takes over the marks of wrong answers and of a crash, so that no waiver covers those."""
    earlier_message = before.earlier_message or brief(before.message, 600)
    message = f"It passed only on a later try. Before: {earlier_message}"
    fault = before.fault_key
    if fault and before.fault_kind != "flaky":
        fault = str(Fault("flaky", detail=fault))
    outcome: Outcome = "failed" if fails else "warning"
    remark = Remark(outcome, message, before.cause or "hardware", WATCH_IT, fault, fails)
    return replace(
        now,
        outcome=outcome,
        cause=remark.cause,
        message=f"{message} Now: {now.message}",
        action=WATCH_IT,
        fault_key=fault,
        flaky=True,
        waiver=None,
        earlier_message=earlier_message,
        wrong_answers=before.wrong_answers or now.wrong_answers,
        no_result=before.no_result or now.no_result,
        besides_limits=None if now.besides_limits is None else [*now.besides_limits, remark],
    )
