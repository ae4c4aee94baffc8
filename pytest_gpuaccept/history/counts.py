"""Counts of wear that have grown by more than is normal."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from pytest_gpuaccept.core.text import figure, some
from pytest_gpuaccept.history.clocks import DAY_S
from pytest_gpuaccept.history.item import LISTED_DAYS, MONTH_DAYS, Item
from pytest_gpuaccept.history.past import Node, PastRun
from pytest_gpuaccept.history.series import Figures, Measure, Points
from pytest_gpuaccept.history.stays import Stay
from pytest_gpuaccept.record.history import Attention
from pytest_gpuaccept.spec.wear import WEAR, Wear

_MONTH_S = MONTH_DAYS * DAY_S
_ACTION = "Run the plan `burn-in` on it. If the count goes on growing, have the part reseated or replaced."


class _Growth(NamedTuple):
    stay: Stay
    amount: float
    since: PastRun
    until: PastRun
    values: list[float]

    def words(self, metric: str, unit: str) -> str:
        said = f"{metric} grew by {figure(self.amount)} {unit} between {self.since.day} and {self.until.day}"
        if self.values != sorted(self.values):
            return f"{said}. The counter was reset on the way."
        return f"{said}, from {figure(self.values[0])} to {figure(self.values[-1])}."


def _latest_growth(figures: Figures, points: Points, own: slice, wear: Wear) -> _Growth | None:
    """Within a month, or between two runs that lie further apart. Then normal wear has had longer, too."""
    values, runs, times_s = points.values[own].tolist(), points.runs[own], figures.times_s[points.runs[own]]
    totals = [0.0, *accumulate(map(wear.growth, pairwise(values)))]
    a_month_before = np.searchsorted(times_s, times_s - _MONTH_S).tolist()
    for end in range(len(values) - 1, 0, -1):
        if not figures.past.is_within(LISTED_DAYS, until := figures.past.runs[runs[end]]):
            break
        start = min(a_month_before[end], end - 1)
        amount, months = totals[end] - totals[start], max(1, (times_s[end] - times_s[start]) // _MONTH_S)
        if totals[end] > totals[end - 1] and amount >= wear.notable * months:
            stay = figures.stays.every[points.stays[own][-1]]
            return _Growth(stay, amount, figures.past.runs[runs[start]], until, values[start : end + 1])
    return None


def _changing(figures: Figures, points: Points) -> Iterator[slice]:
    """The series of the parts that are in place, unless they are always the same."""
    ends = np.cumsum(points.lengths)
    starts = ends - points.lengths
    has_changed = np.maximum.reduceat(points.values, starts) > np.minimum.reduceat(points.values, starts)
    for n in np.flatnonzero(has_changed & figures.is_in_place[points.stays[ends - 1]]):
        yield slice(starts[n], ends[n])


def _item(node: Node, measure: Measure, growths: list[_Growth]) -> Item:
    first, *others = sorted(growths, key=lambda each: (-each.until.number, -each.amount))
    message = first.words(measure.metric, measure.unit)
    if first.stay.part.kind != "node":
        message = f"{first.stay.name}: {message}"
    if others:
        message += f" Other parts: {some(each.stay.part.component for each in others)}."
    attention, stays = Attention(kind="wear", message=message, action=_ACTION), [each.stay for each in (first, *others)]
    return Item(attention, [node], stays, measure, first.amount / WEAR[measure.metric].notable).dated(first.until)


def growing_counts(figures: Figures) -> Iterator[Item]:
    """One item for each node and metric."""
    for measure in figures.measures:
        wear = WEAR.get(measure.metric)
        if not wear or wear.kind != "count" or figures.is_always_zero(measure):
            continue
        if not (points := figures.points(measure)):
            continue
        by_node = defaultdict(list)
        for own in _changing(figures, points):
            if growth := _latest_growth(figures, points, own, wear):
                by_node[growth.stay.node].append(growth)
        yield from (_item(node, measure, growths) for node, growths in by_node.items())
