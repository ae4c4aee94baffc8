"""Nodes of which nothing recent is known."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from statistics import median

from pytest_gpuaccept.core.text import brief, counted, sentence
from pytest_gpuaccept.history.clocks import DAY_S, YEAR_DAYS
from pytest_gpuaccept.history.failures import Conduct, failures_in
from pytest_gpuaccept.history.item import LISTED_DAYS, MONTH_DAYS, Item
from pytest_gpuaccept.history.past import Node, Past, PastRun
from pytest_gpuaccept.history.stays import Stays
from pytest_gpuaccept.record.history import Attention
from pytest_gpuaccept.runs.run import LOST, REBOOT, SWAP, loads_among

_FEWEST_DAYS, _TURNS = 14, 3


def _tests(node: Node) -> list[PastRun]:
    """A look at it in a prolog is no test, unless it never gets any other."""
    runs = [each for each in node.runs if each.saw_the_node]
    return [each for each in runs if loads_among(each.run.measured)] or runs or node.runs[:1]


def _usual_days(runs: list[PastRun]) -> float | None:
    """Between its tests. A retest on the same day is no turn of its own."""
    gaps = [days for one, other in pairwise(runs) if (days := (other.time_s - one.time_s) / DAY_S) >= 0.5]
    return median(gaps) if gaps else None


def _is_too_long(days: float, usual: float | None) -> bool:
    return days > (min(max(_TURNS * usual, _FEWEST_DAYS), LISTED_DAYS) if usual else MONTH_DAYS)


def _under_another_name(past: Past, stays: Stays) -> set[Node]:
    """Those whose GPUs are all in other nodes by now, and imported ones that have been tested too."""
    gpus = defaultdict(list)
    for stay in (stay for stay in stays.every if stay.part.kind == "gpu"):
        gpus[stay.node].append(stay.is_over)
    tested = {node.host for node in past.nodes if node.origin != "imported"}
    imported = {node for node in past.nodes if node.origin == "imported" and node.host in tested}
    return imported | {node for node, are_over in gpus.items() if all(are_over)}


def _without_a_result(past: Past, node: Node) -> Item | None:
    """Unless all that is wrong with its latest run is told elsewhere."""
    latest = node.runs[-1]
    if latest.verdict != "incomplete" or not past.is_within(LISTED_DAYS, latest) or failures_in(latest.run):
        return None
    run, action = latest.run, "Test it again."
    if run.damage:
        why = f"Its record is damaged: {run.damage}."
    elif error := next((check for check in run.checks if check.is_bad), None):
        why, action = f"{error.id} ({error.cause}): {brief(error.message, 240)}", error.action or action
    elif run.record.owed and not run.record.unfinished:
        return None
    else:
        why = sentence(run.record.unfinished or "it did not do all of its plan")
    message = f"Its latest run, of {latest.day}, is incomplete. {why}"
    return Item(Attention(kind="no result", message=message, action=action), [node]).dated(latest)


def _owed_a_plan(conduct: Conduct) -> Item | None:
    """After a part was swapped, a record was lost, or the node went down under a burn-in."""
    for failure, _ in conduct.stands.unsettled:
        if failure.check.name in (LOST, SWAP, REBOOT):
            action = f"Run the plan `{failure.terms.plan}` on it."
            attention = Attention(kind="not tested", message=failure.check.message, action=action)
            return Item(attention, [conduct.node]).dated(conduct.node.runs[-1])
    return None


def _overdue(nodes: list[Node], last: PastRun, message: str) -> Item:
    action = "Test it, unless it has left the fleet." if nodes else "See whether the regular run is still started."
    attention = Attention(kind="not tested", message=message, action=action)
    return Item(attention, nodes, weight=-last.time_s).dated(last)


def untested(past: Past, stays: Stays, conducts: Mapping[Node, Conduct], now_s: float) -> Iterator[Item]:
    """A node is overdue when it has missed three of its turns. It is forgotten after a year."""
    tests = {node: _tests(node) for node in past.nodes}
    usual = {node: _usual_days(runs) for node, runs in tests.items()}
    of_fleet = median(known) if (known := list(filter(None, usual.values()))) else None
    if _is_too_long(days := (now_s - past.end_s) / DAY_S, of_fleet):
        last = past.runs[-1]
        yield _overdue([], last, f"No node has been tested for {counted(int(days), 'day')}, since {last.day}.")
    gone = _under_another_name(past, stays)
    for node in (node for node in past.nodes if node not in gone and past.is_within(YEAR_DAYS, node.runs[-1])):
        last = tests[node][-1]
        if item := _without_a_result(past, node):
            yield item
        elif _is_too_long((past.end_s - last.time_s) / DAY_S, usual[node] or of_fleet):
            days = int((max(now_s, past.end_s) - last.time_s) // DAY_S)
            how = "tested" if last is node.runs[-1] else "under load"
            yield _overdue([node], last, f"It has not been {how} for {counted(days, 'day')}, since {last.day}.")
        elif item := _owed_a_plan(conducts[node]):
            yield item
