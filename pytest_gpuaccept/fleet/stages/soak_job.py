"""One pair's job in a round of the soak: its order, and what its replies show."""

from collections.abc import Mapping, Sequence
from statistics import mean
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.text import duration, figure
from pytest_gpuaccept.fleet.running.engine import Reply
from pytest_gpuaccept.fleet.stages import fabric, jobs, routes
from pytest_gpuaccept.fleet.stages.jobs import Member, NodeGroup, NoResult
from pytest_gpuaccept.fleet.transport.order import Order
from pytest_gpuaccept.judge.finding import Finding, failed, wrong_answers
from pytest_gpuaccept.loads.model import Result

LOAD = "soak:run"
STALL_S, _TIMES_THE_USUAL = 10, 20
_GPU_MESSAGE_BYTES, _CPU_MESSAGE_BYTES = 256 << 20, 1 << 20
_STALLS = "Read its kernel log at that time and its ports' counters (`mlxlink`), and have its cables examined."
_CORRUPTS = "Take it out of service. Have its GPUs, its NICs and the PCIe paths between them examined."


class Ending(NamedTuple):
    """Of a job that ran. Without a `fault`, it counts as time under load."""

    fault: Finding | None = None
    at: float | None = None  # When the fault happened, if the ranks know.
    blamed: Sequence[str] = ()  # By the job's own logs.
    load_s: float = 0
    gb_per_s: float | None = None


def order_of(group: NodeGroup, members: Sequence[Member], number: int, seconds: float) -> Order:
    on_gpus, hang_s = group.any.on_gpus, jobs.START_S + group.plan.deadline_s
    size_bytes = _GPU_MESSAGE_BYTES if on_gpus else _CPU_MESSAGE_BYTES
    arguments = {"number": number, "seconds": seconds, "size_bytes": size_bytes, "hang_s": hang_s}
    # The ranks give up by themselves first, since only they can say what they were waiting for.
    limit_s = seconds + hang_s + group.limit_s(fabric.usual_s(group.plan, on_gpus))
    order = jobs.ranks_order(members, LOAD, arguments, limit_s)
    return replace(order, env=routes.of_pairs(group).env, counters="with GPUs" if on_gpus else "without GPUs")


def _wrong(members: Sequence[Member], replies: Mapping[str, Reply]) -> Ending | None:
    """Also of a job that broke afterwards. A rank that received a wrong element need not be the one that spoiled it."""
    names = [f"{member.host}/{slot}" for member in jobs.by_rank(members) for slot in member.slots]
    for report in (report for reply in replies.values() for report in jobs.reports_in(reply)):
        if report.result and report.result.wrong and report.rank < len(names):
            found = wrong_answers(f"Wrong answers: {report.result.wrong} at {names[report.rank]}.", _CORRUPTS)
            return Ending(found, float(report.result.details["ended_at"]))
    return None


def _stall(results: Sequence[Result]) -> Ending | None:
    details = max((result.details for result in results), key=lambda own: float(own["longest_step_s"]))
    longest_s, usual_s = float(details["longest_step_s"]), float(details["usual_step_s"])
    if longest_s < max(STALL_S, _TIMES_THE_USUAL * usual_s):
        return None
    message = f"The collectives stalled for {duration(longest_s)}, where a step takes {figure(1000 * usual_s)} ms."
    return Ending(failed("hardware", message, _STALLS), float(details["longest_step_at"]))


def ending_of(group: NodeGroup, members: Sequence[Member], replies: Mapping[str, Reply]) -> Ending:
    if wrong := _wrong(members, replies):
        return wrong
    try:
        results = list(jobs.results_of("soak", members, replies).values())
        if problem := jobs.transport(members, replies)[1]:
            raise problem
        if missed := routes.of_pairs(group).missed_in(replies, group.sku):
            raise NoResult(missed)
    except NoResult as none:
        found = replace(none.finding, action=_STALLS) if none.finding.action == jobs.FIREWALL else none.finding
        return Ending(found, blamed=none.blamed)
    if stall := _stall(results):
        return stall
    rates = [result.series["rate"].median for result in results if result.series]
    return Ending(load_s=min(float(each.details["loaded_s"]) for each in results), gb_per_s=mean(rates or [0]) or None)
