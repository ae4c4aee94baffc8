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


def is_explained(before: Check, then: Record, now: Record, again: Check | None) -> bool:
    """By what has changed between the two records. A part that was gone and is back is no such change."""
    kinds = {each.kind for each in changes(then.node, now.node) if each.component == "node" or each.before != "none"}
    if "software" in kinds or (is_another_plan(then, now) and before.cause != "hardware"):
        return True
    old, new = ({(gpu.name, gpu.uuid, gpu.serial, gpu.pci_address) for gpu in each.node.gpus} for each in (then, now))
    stayed = {name for name, uuid, *_ in old & new if uuid}
    if "serial" in kinds and (
        before.component not in stayed or before.name in (*_WITH_OTHER_GPUS, then.node.vendor.links_check)
    ):
        return True
    if before.flaky or then.sku.sha256 == now.sku.sha256:
        return False
    # Another SKU explains the pass, unless the earlier values miss its limits too.
    values = {entry.metric: entry.value for entry in before.measurements if entry.value is not None}
    entries = again.measurements if again else []
    return not any(judge(replace(each, value=values[each.metric])).is_bad for each in entries if each.metric in values)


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
