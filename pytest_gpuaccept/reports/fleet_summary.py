"""A fleet's findings, grouped by cause, and how the terminal shows them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_gpuaccept.core.text import brief, counted, figure, printable, some, wrap
from pytest_gpuaccept.record.fleet import FLEET_PAGE, Fleet, FleetNode
from pytest_gpuaccept.record.model import SEVERITY, Check
from pytest_gpuaccept.record.verdict import verdict_words
from pytest_gpuaccept.reports import fleet_soak, fleet_steps, wording
from pytest_gpuaccept.spec.hosts import fold

_MOST_GROUPS, _MOST_EXAMPLES = 14, 3


class Row(NamedTuple):
    """Identical findings as one. `label` identifies the part, if there is only one."""

    check: Check
    hosts: list[str]
    parts: str
    label: str


class Group(NamedTuple):
    """The findings of one check, with one outcome and one cause."""

    check: str
    members: list[tuple[FleetNode, Check]]

    @property
    def first(self) -> Check:
        return self.members[0][1]

    @property
    def rows(self) -> list[Row]:
        said: dict[str, dict[str, list[Check]]] = defaultdict(lambda: defaultdict(list))
        for node, check in self.members:
            said[check.message][node.hostname].append(check)
        rows = []
        for by_host in said.values():
            by_parts = defaultdict(list)
            for host, checks in by_host.items():
                by_parts[tuple(dict.fromkeys(check.component for check in checks))].append(host)
            for parts, hosts in by_parts.items():
                check = by_host[hosts[0]][0]
                label = check.part if len(parts) == len(hosts) == 1 else ""
                rows.append(Row(check, hosts, some((part for part in parts if part != "node"), 3), label))
        return rows

    @property
    def lead(self) -> str:
        return "Waiver" if self.first.waiver else "Next"

    @property
    def next_steps(self) -> list[str]:
        """What to do, or what the waivers grant. Where these differ, each comes with its hosts."""
        hosts = defaultdict(list)
        for node, check in self.members:
            hosts[wording.waiver(check) or check.action].append(node.hostname)
        if len(hosts) == 1:
            return list(hosts)
        return [f"{brief(fold(own), 60)}: {action}" for action, own in hosts.items()][:_MOST_EXAMPLES]

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(node.hostname for node, _ in self.members))


def groups(fleet: Fleet) -> list[Group]:
    """Worst first, then the most common."""
    found = defaultdict(list)
    for node in fleet.nodes:
        for check in node.findings:
            found[check.name, check.status, check.cause].append((node, check))
    every = [Group(name, members) for (name, *_), members in found.items()]
    return sorted(every, key=lambda group: (-SEVERITY[group.first.outcome], -len(group.members)))


def _of_group(group: Group, width: int) -> Iterator[str]:
    first, hosts = group.first, group.hosts
    nodes = f"{counted(len(hosts), 'node')}: {brief(fold(hosts))}"
    yield from wrap(f"{first.status.upper()} {group.check} ({first.cause}), {nodes}", width)
    for row in group.rows[: _MOST_EXAMPLES if first.is_bad else 1]:
        where = f"{brief(fold(row.hosts), 60)} {row.parts}".strip()
        if row.label and first.cause == "hardware" and row.check.marks:
            where += f" ({row.check.marks[0]})"
        yield from wrap(f"{where}: {brief(row.check.message, 320)}", width, "    ")
    for step in group.next_steps:
        yield from wrap(f"{group.lead}: {step}", wording.step_width(first, width), "    ")


def _of_fleet(check: Check, width: int) -> Iterator[str]:
    yield from wrap(f"{check.status.upper()} {check.id} ({check.cause})", width)
    yield from wrap(brief(check.message, 600), width, "    ")
    yield from wrap(wording.waiver(check) or f"Next: {check.action}", wording.step_width(check, width), "    ")


def _findings(fleet: Fleet, width: int) -> Iterator[str]:
    """Worst first, whether a node's or the fleet's."""
    every = [group for group in groups(fleet) if not all(check.is_gap for _, check in group.members)]
    of_fleet = [check for check in fleet.checks if SEVERITY[check.outcome] > SEVERITY["passed"] and not check.is_gap]
    of_fleet.sort(key=lambda check: -SEVERITY[check.outcome])
    shown = [(group.first, _of_group(group, width)) for group in every[:_MOST_GROUPS]]
    shown += [(check, _of_fleet(check, width)) for check in of_fleet[:_MOST_GROUPS]]
    for _, lines in sorted(shown, key=lambda each: -SEVERITY[each[0].outcome]):
        yield from lines
    if len(every) > _MOST_GROUPS:
        yield f"... and {len(every) - _MOST_GROUPS} more kinds of finding in the report."
    if len(of_fleet) > _MOST_GROUPS:
        yield f"... and {len(of_fleet) - _MOST_GROUPS} more of the fleet's findings in the report."
    if shown:
        yield ""


def _answer(fleet: Fleet, width: int) -> Iterator[str]:
    """What the fleet is, whether it is good, and what to do."""
    heading = " ".join(filter(None, (fleet.label, f"{verdict_words(fleet)}: {fleet.subject}")))
    yield printable(f" {heading} ").center(width, "=")
    if steps := fleet_steps.steps(fleet):
        yield from wrap(" ".join(fleet_steps.in_brief(fleet, steps).values()), width)
    for verdict, count in fleet.counts.items():
        if count and verdict != "accepted":
            hosts = [node.hostname for node in fleet.nodes if node.verdict == verdict]
            yield printable(f"{verdict.capitalize()}: {fold(hosts)}")
    if steps:
        yield ""


def _remarks(fleet: Fleet) -> Iterator[str]:
    for stage in fleet.stages:
        yield f"Stage {stage.name}: {stage.state}."
    for curve in fleet.scaling:
        points = (f"{p.gpus}: {figure(p.throughput)} ({p.efficiency_percent:.0f}%)" for p in curve.points)
        yield f"{curve.model}, {curve.unit} by GPU count: {', '.join(points)}."
    if soak := fleet_soak.sentence(fleet):
        yield soak
    of_nodes = [f"{node.hostname}: {note}" for node in fleet.nodes if node.verdict != "partial" for note in node.notes]
    yield from of_nodes[:_MOST_GROUPS]
    if len(of_nodes) > _MOST_GROUPS:
        yield f"... and {len(of_nodes) - _MOST_GROUPS} more of the nodes' notes in their certificates."
    yield from fleet.notes
    yield from fleet_steps.not_examined(fleet)


def summary(fleet: Fleet, out: Path, width: int) -> Iterator[str]:
    """The answer is on the first lines, and the verdict on the last."""
    yield from _answer(fleet, width)
    yield from _findings(fleet, width)
    for line in _remarks(fleet):
        yield from wrap(line, width)
    if fleet.commands:
        yield "To take the unfit nodes out of service (or pass --drain):"
        yield from (f"  {line}" for line in fleet.commands)
    yield printable(f"Report: {out / FLEET_PAGE}")
    yield printable(fleet.summary)
