"""What to do about a fleet: the parts to repair, and what else its findings ask for."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief, counted
from pytest_gpuaccept.judge.contract import hosts_of
from pytest_gpuaccept.record.fleet import Fleet, FleetNode, ends_of
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import SEVERITY, Check, Record
from pytest_gpuaccept.reports import wording
from pytest_gpuaccept.reports.part_states import part_at_fault
from pytest_gpuaccept.spec.hosts import fold

_RAIL, _ALLREDUCE = "fabric.rail", "fabric.allreduce"
_OF_A_CABLE = (_RAIL, "fabric.cabling", "fabric.soak_port")
_NOUNS = {"gpu": "GPU", "nvme": "disk", "numa": "NUMA node"}


class Kind(Enum):
    """The most urgent first. Each value is its heading."""

    REPAIR = "Parts to repair"
    IMAGE = "Fix the image"
    SETUP = "Fix the set-up"
    UNTESTED = "Finish the tests"
    WARNING = "Warnings"


@dataclass
class Entry:
    """Of one part. Without a `node` it lies between nodes, or in the run as a whole."""

    check: Check
    node: FleetNode | None
    hosts: list[str]
    is_earlier: bool  # An earlier run found it, and it has not been measured since.
    also: list[str] = field(default_factory=list)  # The ids of the part's other findings.

    @property
    def kind(self) -> Kind:
        check = self.check
        if not check.is_bad:
            return Kind.WARNING
        if check.cause == "image":
            return Kind.IMAGE
        is_undecided = check.outcome == "error" and (check.of_fleet or not self.node)
        if check.cause == "hardware" and not is_undecided:
            return Kind.REPAIR
        return Kind.SETUP if check.outcome == "failed" else Kind.UNTESTED

    @property
    def part(self) -> str:
        if not self.node:
            return "link" if ends_of(self.check) else self.check.id
        return part_at_fault(self.check) or self.check.name

    @property
    def noun(self) -> str:
        if not self.node:
            return "link" if ends_of(self.check) else "fault between nodes"
        check = self.check
        if numbered := re.fullmatch(r"(gpu|nvme|numa)\d+", self.part):
            return _NOUNS[numbered[1]]
        is_of_a_cable = check.name.startswith("cables.") or check.name in _OF_A_CABLE
        return "cable" if is_of_a_cable or check.fault == Fault("link", check.component) else "other part"

    @property
    def marks(self) -> list[str]:
        """By which a technician finds it, the serial first."""
        if not self.node:
            return [self.check.id] if ends_of(self.check) and not self.check.link_ends else []
        marks = self.check.marks
        if end := next((end for end in self.node.rails if end.nic == self.check.component), None):
            cable = [f"cable {end.cable_serial}"] if end.cable_serial and self.noun == "cable" else []
            marks = list(dict.fromkeys([*cable, *marks]))
        if not marks and self.node.chassis_serial:
            return [f"chassis {self.node.chassis_serial}"]
        return marks


class Step(NamedTuple):
    """The faults that one check found, and that the same thing would mend."""

    action: str
    faults: list[Entry]

    @property
    def first(self) -> Check:
        return self.faults[0].check

    @property
    def hosts(self) -> list[str]:
        return self.hosts_after(0)

    def hosts_after(self, faults: int) -> list[str]:
        return list(dict.fromkeys(host for fault in self.faults[faults:] for host in fault.hosts))

    @property
    def parts(self) -> str:
        return brief(fold({fault.check.component for fault in self.faults} - {"node", "fleet"}), 60)


def _of_node(node: FleetNode) -> Iterator[Entry]:
    has_slow_rail = any(check.name == _RAIL and check.outcome == "failed" for check in node.findings)
    for check in node.findings:
        if (check.is_bad or check.warns) and not (has_slow_rail and check.name == _ALLREDUCE and check.is_only_slow):
            yield Entry(check, node, [node.hostname], is_earlier=False)
    yield from (Entry(check, node, [node.hostname], is_earlier=True) for check in node.standing)


def _between_nodes(fleet: Fleet) -> Iterator[Entry]:
    now = [check for check in fleet.checks if (check.is_bad or check.warns) and not check.consequence_of]
    for check in sorted(now, key=lambda check: -SEVERITY[check.outcome]):
        yield Entry(check, None, hosts_of(check, fleet), is_earlier=False)
    yield from (Entry(check, None, hosts_of(check, fleet), is_earlier=True) for check in fleet.standing)


def _faults(fleet: Fleet) -> list[Entry]:
    """A part to repair comes once, however much is wrong with it."""
    found: dict[tuple[str, str], Entry] = {}
    for fault in (*(each for node in fleet.nodes for each in _of_node(node)), *_between_nodes(fleet)):
        check = fault.check
        is_a_part = fault.kind is Kind.REPAIR and check.component not in ("node", "fleet")
        key = fault.node.hostname if fault.node else "", check.component if is_a_part else check.id
        first = found.setdefault(key, fault)
        if check.id != first.check.id and check.id not in first.also:
            first.also.append(check.id)
    return list(found.values())


def steps(fleet: Fleet) -> dict[Kind, list[Step]]:
    """Within a kind, the step with the most faults comes first."""
    found: dict[Kind, dict[tuple[str, str], Step]] = {kind: {} for kind in Kind}
    for fault in _faults(fleet):
        check = fault.check
        found[fault.kind].setdefault((check.name, check.action), Step(check.action, [])).faults.append(fault)
    return {kind: sorted(own.values(), key=lambda step: -len(step.faults)) for kind, own in found.items() if own}


def _repairs(own: list[Step]) -> str:
    nouns = Counter(fault.noun for step in own for fault in step.faults)
    between, others = nouns.pop("fault between nodes", 0), nouns.pop("other part", 0)
    words = [counted(count, noun) for noun, count in nouns.most_common()]
    if others:
        words.append(counted(others, "other part" if words else "part"))
    if between:
        words.append(f"{counted(between, 'fault')} between nodes")
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _where(own: list[Step], preposition: str) -> str:
    if not (hosts := {host for step in own for host in step.hosts}):
        return ""
    names = fold(hosts)
    return f" {preposition} {names if len(names) <= 24 else counted(len(hosts), 'node')}"


def in_brief(fleet: Fleet, found: dict[Kind, list[Step]]) -> dict[Kind | None, str]:
    """A sentence for each kind, such as "Repair 2 GPUs and 1 link." Warnings count only where nothing is worse."""
    said: dict[Kind | None, str] = {}
    for kind, own in found.items():
        if kind is Kind.REPAIR:
            said[kind] = f"Repair {_repairs(own)}."
        elif kind is not Kind.WARNING:
            checks = {step.first.name for step in own}
            which = f" ({min(checks)})" if len(checks) == 1 and kind is not Kind.UNTESTED else ""
            said[kind] = f"{kind.value}{_where(own, 'of')}{which}."
    if said:
        return said
    said[None] = "Nothing to repair." if fleet.verdict == "accepted" else "Nothing failed, but not all was tested."
    if fleet.verdict == "accepted" and any(check.waiver for _, check in fleet.findings):
        said[None] = "Nothing to repair but what is waived."
    if warnings := found.get(Kind.WARNING):
        read = f"Read the warning{'s' if len(fleet.warnings) > 1 else ''}{_where(warnings, 'on')}."
        return {Kind.WARNING: read} if fleet.verdict == "accepted" else said | {Kind.WARNING: read}
    return said


def not_examined(fleet: Fleet) -> Iterator[str]:
    """One sentence for all that the nodes could not examine, and one for each test between them that could not run."""

    def where(hosts: set[str]) -> str:
        return "every node" if len(hosts) == len(fleet.nodes) else brief(fold(hosts), 80)

    gaps = [(node.hostname, check) for node in fleet.nodes for check in node.findings if check.is_gap]
    if own := [(host, check) for host, check in gaps if not check.of_fleet]:
        said = wording.not_examined(Record(node=NodeIdentity(""), checks=[check for _, check in own]))
        yield f"{said.removesuffix('.')} (on {where({host for host, _ in own})})."
    between = defaultdict(set)
    for host, check in gaps:
        if check.of_fleet:
            between[check.message].add(host)
    yield from (f"{message.removesuffix('.')} (on {where(hosts)})." for message, hosts in between.items())
    yield from (check.message for check in fleet.checks if check.is_gap and check.outcome == "warning")
