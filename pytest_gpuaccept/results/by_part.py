"""The figures that moved, as one row for each part: a slow GPU is slow in a dozen of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from pytest_gpuaccept.core.text import counted, figure, some
from pytest_gpuaccept.record.headlines import HEADLINES
from pytest_gpuaccept.results.shifts import TOLERANCE, Shift
from pytest_gpuaccept.spec.metrics import family_of

Place = tuple[str, str]  # A host and its part.
Placed = tuple[str, Shift]  # With its host.
EVERY_FIGURE = "Add -v to see every figure."
_NO_PART = ("node", "fleet")
_WELL_KNOWN = {metric for group in HEADLINES for metric in group if ".burst." not in metric} | {"stream.numa.triad"}


class Figure(NamedTuple):
    """One metric of parts that moved by about the same share. It shows their medians."""

    shifts: list[Placed]

    @property
    def first(self) -> Shift:
        return self.shifts[0][1]

    @property
    def metric(self) -> str:
        return self.first.after.metric

    @property
    def share(self) -> float:
        return median(shift.share for _, shift in self.shifts)

    @property
    def places(self) -> list[Place]:
        return [(host, shift.check.component) for host, shift in self.shifts]

    @property
    def values(self) -> str:
        old = median(shift.before.value or 0 for _, shift in self.shifts)
        new = median(shift.after.value or 0 for _, shift in self.shifts)
        return f"{figure(old)} -> {figure(new)} {self.first.after.unit}"

    @property
    def change(self) -> str:
        has_a_share = self.first.before.value and self.first.after.unit not in ("C", "%")
        return f"{self.share:+.1%}" if has_a_share else ""


class PartRow(NamedTuple):
    """All that moved on these parts. The `lead` stands for it."""

    places: list[Place]
    lead: Figure
    others: list[Figure]

    @property
    def more(self) -> str:
        """Such as "and 11 more figures of matmul"."""
        kinds = dict.fromkeys(each.metric.partition(".")[0] for each in self.others)
        return f"and {counted(len(self.others), 'more figure')} of {some(kinds, 4)}" if self.others else ""


class _Moved(NamedTuple):
    """One figure of a part, with the others that it stands for."""

    place: Place
    shift: Shift
    following: Sequence[Shift] = ()


def _alike(moved: Iterable[_Moved]) -> list[list[_Moved]]:
    """Of one metric, and moved by about the same share."""
    by_kind: dict[tuple[str, str], list[list[_Moved]]] = defaultdict(list)
    for each in sorted(moved, key=lambda each: each.shift.share):
        groups = by_kind[each.shift.after.metric, each.shift.how]
        if not groups or each.shift.share - groups[-1][0].shift.share > TOLERANCE:
            groups.append([])
        groups[-1].append(each)
    return [group for groups in by_kind.values() for group in groups]


def _figures(groups: Iterable[list[_Moved]]) -> list[Figure]:
    return [Figure([(each.place[0], each.shift) for each in group]) for group in groups]


def _lead(shifts: Sequence[Shift]) -> Shift:
    """The part's own largest change. Among those about as large, a figure that people know."""
    own = [shift for shift in shifts if shift.check.component not in _NO_PART] or shifts
    most = max(abs(shift.share) for shift in own)
    large = (shift for shift in own if most - abs(shift.share) <= TOLERANCE)
    return min(large, key=lambda shift: (shift.after.metric not in _WELL_KNOWN, shift.after.metric, shift.check.id))


def _by_part(shifts: Iterable[Placed]) -> Iterator[_Moved]:
    """For each area of a part, such as a GPU's link to the host. The node's figures follow a part that moved as far."""
    areas: dict[tuple[str, str], dict[str, list[Shift]]] = defaultdict(lambda: defaultdict(list))
    for host, shift in shifts:
        family = family_of(shift.after.metric)
        areas[host, family.area if family else shift.after.metric][shift.part].append(shift)
    for (host, _), parts in areas.items():
        change = {part: abs(_lead(own).share) for part, own in parts.items()}
        of_node = change.pop("node", None)
        if of_node is not None and change and of_node <= max(change.values()) + TOLERANCE:
            parts[max(change, key=change.__getitem__)] += parts.pop("node")
        for part, own in parts.items():
            lead = _lead(own)
            yield _Moved((host, part), lead, [shift for shift in own if shift is not lead])


def part_rows(shifts: Iterable[Placed]) -> list[PartRow]:
    """Of shifts with one judgement. Parts that moved alike share a row, and the largest change comes first."""
    by_places = defaultdict(list)
    for group in _alike(_by_part(shifts)):
        by_places[frozenset(each.place for each in group)].append(group)
    rows = []
    for places, groups in by_places.items():
        lead, *others = sorted(_figures(groups), key=lambda each: -abs(each.share))
        following = (_Moved(each.place, shift) for group in groups for each in group for shift in each.following)
        others += _figures(_alike(following))
        rows.append(PartRow(sorted(places), lead, sorted(others, key=lambda each: each.metric)))
    return sorted(rows, key=lambda row: -abs(row.lead.share))
