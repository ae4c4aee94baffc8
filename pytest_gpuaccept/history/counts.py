"""Counts of wear that have grown by more than is normal."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pytest_gpuaccept.core.text import figure, some
from pytest_gpuaccept.history.item import LISTED_DAYS, MONTH_DAYS, Item
from pytest_gpuaccept.history.past import DAY_S, PastRun
from pytest_gpuaccept.history.series import Figures, Series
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


def _latest_growth(figures: Figures, series: Series, row: int, wear: Wear) -> _Growth | None:
    """Within a month, or between two runs that lie further apart. Then normal wear has had longer, too."""
    known = series.runs[row] >= 0
    values, runs = series.values[row, known].tolist(), [figures.past.runs[n] for n in series.runs[row, known].tolist()]
    stay, _ = figures.latest(series, row)
    for end in range(len(runs) - 1, 0, -1):
        if stay.is_over or not figures.past.is_within(LISTED_DAYS, runs[end]):
            break
        if not wear.growth(values[end - 1 : end + 1]):
            continue
        start = end - 1
        while start and runs[end].time_s - runs[start - 1].time_s <= _MONTH_S:
            start -= 1
        months = max(1, (runs[end].time_s - runs[start].time_s) // _MONTH_S)
        if (amount := wear.growth(values[start : end + 1])) >= wear.notable * months:
            return _Growth(stay, amount, runs[start], runs[end], values[start : end + 1])
    return None


def _rows_worth_a_look(figures: Figures, series: Series, wear: Wear) -> list[int]:
    """No count can have grown by more than its rises, and its values after a fall."""
    values = series.values
    rises = np.where(values[:, 1:] < values[:, :-1], values[:, 1:], np.diff(values, axis=1))
    is_recent = figures.times_s[series.runs[:, 1:]] >= figures.past.end_s - LISTED_DAYS * DAY_S - _MONTH_S
    rows: list[int] = np.flatnonzero(np.nansum(rises * is_recent, axis=1) >= wear.notable).tolist()
    return rows


def growing_counts(figures: Figures) -> Iterator[Item]:
    """One item for each node and metric."""
    for measure in figures.measures:
        wear = WEAR.get(measure.metric)
        if not wear or wear.kind != "count" or figures.is_always_zero(measure):
            continue
        by_node = defaultdict(list)
        if series := figures.series(measure):
            for row in _rows_worth_a_look(figures, series, wear):
                if growth := _latest_growth(figures, series, row, wear):
                    by_node[growth.stay.node].append(growth)
        for node, own in by_node.items():
            first, *others = sorted(own, key=lambda each: (-each.until.number, -each.amount))
            message = first.words(measure.metric, measure.unit)
            if first.stay.part.kind != "node":
                message = f"{first.stay.name}: {message}"
            if others:
                message += f" Other parts: {some(each.stay.part.component for each in others)}."
            attention = Attention(kind="wear", message=message, action=_ACTION)
            stays = [each.stay for each in (first, *others)]
            yield Item(attention, [node], stays, measure, first.amount / wear.notable).dated(first.until)
