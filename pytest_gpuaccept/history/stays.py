"""Follows each part by its serial: where it has been, and for how long. Pure."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from pytest_gpuaccept.history.parts import Part, parts_of
from pytest_gpuaccept.history.past import Node, Past, PastRun
from pytest_gpuaccept.record.history import Asset, PartName

_NOT_ALWAYS_READ = ("cable", "board")
_SAME_TIME_S = 3600  # A serial that two nodes show within this time is in both, unless the first has lost it since.


@dataclass(eq=False, slots=True)
class Stay:
    """One part in one place of one node."""

    number: int
    part_number: int  # The same for all stays of a part.
    node: Node
    part: Part  # As it was last seen.
    first: PastRun
    last: PastRun
    replaces: "Stay | None" = None
    before: "Stay | None" = None  # Where the same part was until then.
    is_over: bool = False
    is_missing: bool = False  # The node's latest run did not find it.

    @property
    def name(self) -> PartName:
        return PartName(self.part.component, self.part.serial)

    @property
    def where(self) -> str:
        return self.node.host if self.part.kind == "node" else f"{self.node.host} {self.part.component}"

    def as_an_asset(self) -> Asset:
        part = self.part
        asset = Asset(
            host=self.node.host,
            slot=part.slot,
            model=part.model,
            serial=part.serial,
            firmware=part.firmware,
            first_seen=self.first.on,
            last_seen=self.last.on,
            kind=part.kind,
            component=part.component,
            status="missing" if self.is_missing else "present",
            origin=self.node.origin,
        )
        if self.is_over:
            asset.status = "removed"
        return asset


Fitted = dict[tuple[str, str], Stay]
"""A node's parts by kind and component. One that no longer answers stays where it was."""


def _is_another_machine(parts: list[Part], places: dict[tuple[str, str], Stay]) -> bool:
    """A cloud gives an old name to a new VM. Without a chassis serial, only the GPUs tell."""
    now = {part.serial for part in parts if part.kind == "gpu" and part.serial}
    before = {stay.part.serial for stay in places.values() if stay.part.kind == "gpu" and stay.part.serial}
    chassis, known = parts[0].serial, places.get(parts[0].place)
    if chassis and known and known.part.serial:
        return chassis != known.part.serial
    return bool(now and before and now.isdisjoint(before))


def _is_the_same(known: Part, part: Part, is_new_machine: bool) -> bool:
    if known.serial and part.serial:
        return known.serial == part.serial
    return not is_new_machine


def _completed(part: Part, known: Part) -> Part:
    """An ordinary user, or a shorter plan, does not read everything."""
    if part == known:
        return known
    return part._replace(serial=part.serial or known.serial, firmware=part.firmware or known.firmware)


def _was_taken_out(unseen: Part, parts: list[Part]) -> bool:
    """If not, it may only have stopped answering. A disk has no place for another to take."""
    alike = [part.serial for part in parts if part.kind == unseen.kind]
    return bool(alike) if unseen.kind == "nvme" else unseen.serial is not None and unseen.serial in alike


@dataclass
class Stays:
    every: list[Stay] = field(default_factory=list)
    fittings: list[Fitted] = field(default_factory=lambda: [{}])
    fitting_of: dict[PastRun, int] = field(default_factory=dict)  # Places in `fittings`.

    def fitted(self, run: PastRun) -> Fitted:
        return self.fittings[self.fitting_of.get(run, 0)]

    def chassis_of(self, node: Node) -> Stay | None:
        return next((fitted["node", "node"] for fitted in map(self.fitted, reversed(node.runs)) if fitted), None)

    def _see(self, node: Node, parts: list[Part], runs: list[PastRun], places: dict[tuple[str, str], Stay]) -> None:
        """These runs, one after the other, found the same parts."""
        is_new_machine = _is_another_machine(parts, places)
        for part in parts:
            stay = places.get(part.place)
            if stay and _is_the_same(stay.part, part, is_new_machine):
                stay.last = runs[-1]
                stay.part = _completed(part, stay.part)
                continue
            number = len(self.every)
            self.every.append(Stay(number, number, node, part, runs[0], runs[-1], replaces=stay))
            places[part.place] = self.every[-1]
            if stay:
                stay.is_over = True
        for place, stay in list(places.items()):
            is_unseen = stay.last is not runs[-1]
            stay.is_missing = is_unseen and stay.part.kind not in _NOT_ALWAYS_READ
            if is_unseen and (is_new_machine or _was_taken_out(stay.part, parts)):
                stay.is_over = True
                del places[place]

    def follow(self, node: Node, parts: dict[int, list[Part]]) -> None:
        """`parts` are by hardware, and are filled in."""
        places: dict[tuple[str, str], Stay] = {}
        for hardware, alike in groupby((each for each in node.runs if each.saw_the_node), lambda each: each.hardware):
            runs = list(alike)
            if hardware not in parts:
                parts[hardware] = parts_of(runs[0].run.record.node)
            self._see(node, parts[hardware], runs, places)
            # Of two with one name, the one that was seen last.
            by_age = sorted(places.values(), key=lambda stay: stay.last.number)
            fitted: Fitted = {(stay.part.kind, stay.part.component): stay for stay in by_age}
            if fitted != self.fittings[-1]:
                self.fittings.append(fitted)
            self.fitting_of |= dict.fromkeys(runs, len(self.fittings) - 1)

    def join_by_serial(self) -> None:
        """A serial that is in two places at once names no one part: two GPUs share a board, or a VM makes it up."""
        by_serial = defaultdict(list)
        for stay in (stay for stay in self.every if stay.part.serial):
            by_serial[stay.node.origin, stay.part.kind, stay.part.serial].append(stay)
        for stays in (stays for stays in by_serial.values() if len(stays) > 1):
            moves = list(pairwise(sorted(stays, key=lambda stay: stay.first.number)))
            if all(_has_left(earlier, later) for earlier, later in moves):
                for earlier, later in moves:
                    earlier.is_over, later.before, later.part_number = True, earlier, earlier.part_number


def _has_left(earlier: Stay, later: Stay) -> bool:
    if earlier.last.number >= later.first.number:
        return False
    return earlier.is_over or earlier.is_missing or later.first.time_s - earlier.last.time_s > _SAME_TIME_S


def stays_of(past: Past) -> Stays:
    stays = Stays()
    parts: dict[int, list[Part]] = {}
    for node in past.nodes:
        stays.follow(node, parts)
    stays.join_by_serial()
    return stays
