"""What was done to each node, and what befell it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from pytest_gpuaccept.core.text import brief, some
from pytest_gpuaccept.history.failures import Conduct
from pytest_gpuaccept.history.past import Node, Past, PastRun
from pytest_gpuaccept.history.software import spelled, update_between
from pytest_gpuaccept.history.stays import Stay, Stays
from pytest_gpuaccept.record.history import Event

Events = list[tuple[PastRun, Event]]


def _updates(past: Past, node: Node) -> Iterator[tuple[PastRun, Event]]:
    """A version that a run did not read has not changed."""
    known: dict[str, str] = {}
    last = None
    for run in node.runs:
        if run.software == last:
            continue
        last, versions = run.software, past.software[run.software]
        update = update_between(versions | known, known | versions)
        if update:
            yield run, Event(run.on, "driver" if update[0][0] == "driver" else "software", spelled(update))
        known |= versions


def _arrival(stay: Stay) -> str:
    name = f"the cable of {stay.part.component}" if stay.part.kind == "cable" else stay.part.component
    said = f"{name} is now {stay.part.serial or 'another one'}"
    if stay.replaces and stay.replaces.part.serial:
        said += f", in place of {stay.replaces.part.serial}"
    return f"{said}, and came from {stay.before.where}" if stay.before else said


def events_of(past: Past, stays: Stays, conducts: Mapping[Node, Conduct]) -> dict[Node, Events]:
    """Oldest first."""
    arrivals: dict[Node, dict[PastRun, list[str]]] = defaultdict(lambda: defaultdict(list))
    first_runs = {node: next((run for run in node.runs if run.saw_the_node), None) for node in past.nodes}
    for stay in stays.every:
        is_another_disk = stay.part.kind == "nvme" and stay.first is not first_runs[stay.node]
        if stay.replaces or stay.before or is_another_disk:
            arrivals[stay.node][stay.first].append(_arrival(stay))
    found = {}
    for node in past.nodes:
        own = [(run, Event(run.on, "repair", brief(note))) for run in node.runs if (note := run.run.record.repaired)]
        own += ((run, Event(run.on, "swap", some(said, 4))) for run, said in arrivals[node].items())
        own += _updates(past, node)
        for (first, *_), checks in conducts[node].spells:
            own.append((first, Event(first.on, "failure", some((check.id for check in checks), 4))))
        found[node] = sorted(own, key=lambda each: each[0].number)
    return found
