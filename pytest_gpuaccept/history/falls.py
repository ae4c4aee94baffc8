"""Looks at one measure across the fleet: which series have fallen, and what a change of software did."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.history.clocks import DAY_S
from pytest_gpuaccept.history.item import LISTED_DAYS
from pytest_gpuaccept.history.past import PastRun
from pytest_gpuaccept.history.series import Figures, Measure, Series
from pytest_gpuaccept.history.software import WITNESSES, Step, Update, Updates, sizes, update_between
from pytest_gpuaccept.history.stays import Stay
from pytest_gpuaccept.history.trend import Floats, Least, noise, trend
from pytest_gpuaccept.spec.metrics import METRICS
from pytest_gpuaccept.spec.wear import WEAR

OF_A_RATE = Least(lasting=0.04, sudden=0.10)  # Healthy GPUs in service wander by up to 2.5% over weeks.
OF_A_NOISY_RATE = Least(lasting=0.12, sudden=0.30)
_NEXT_TO_NOTHING = 1e-12  # Stands in for a rate of zero, which has no logarithm.
_A_FLEET = 5  # Of fewer nodes, most may well have a fault of their own.


class Fall(NamedTuple):
    """Of one series."""

    measure: Measure
    stay: Stay
    then: PastRun
    now: PastRun
    before: float
    after: float
    weight: float  # Its loss, in multiples of the least that counts.
    by_software: bool = False  # Updates have moved it too, and that is allowed for.
    began_with: Update = ()  # Most of it came at once, with this update.
    comes_and_goes: bool = False

    def __str__(self) -> str:
        metric, unit = self.measure.metric, f" {self.measure.unit}".rstrip()
        share = "" if metric in WEAR else f" ({self.after / self.before - 1:+.1%})"
        when = (
            self.then.day if self.then.run.host == self.stay.node.host else f"{self.then.day} in {self.then.run.host}"
        )
        return f"{metric} went from {figure(self.before)}{unit} on {when} to {figure(self.after)}{unit}{share}"


def least_of(measure: Measure) -> Least | None:
    """None if it is not followed here. A job across nodes has other partners each time."""
    if wear := WEAR.get(measure.metric):
        return None if wear.kind == "count" else Least(wear.notable, wear.notable)
    metric = METRICS.get(measure.metric)
    if measure.unit in ("C", "%") or (metric and metric.aside) or measure.check.startswith(("fabric.", "scaling.")):
        return None
    is_noisy = metric and (metric.family.noisy or metric.family.load == "training")
    return OF_A_NOISY_RATE if is_noisy else OF_A_RATE


def _goodness(series: Series) -> Floats:
    """More is better. Of a rate it is the logarithm, so that a difference is a share."""
    values = series.values
    if wear := WEAR.get(series.measure.metric):
        distinct, places = np.unique(values, return_inverse=True)
        badness = np.array([value if math.isnan(value) else wear.badness(value) for value in distinct.tolist()])
        return -badness[places].reshape(values.shape)
    if series.measure.higher_is_better:
        values = np.where(values == 0, _NEXT_TO_NOTHING, values)
    logarithms: Floats = np.log(np.where(values > 0, values, np.nan))
    return logarithms if series.measure.higher_is_better else -logarithms


@dataclass
class Look:
    figures: Figures
    series: Series
    least: Least
    updates: Updates

    def __post_init__(self) -> None:
        figures, latest = self.figures, self.series.runs[:, -1]
        self._is_recent = figures.times_s[self.series.runs] >= figures.past.end_s - LISTED_DAYS * DAY_S
        is_since_the_repair = latest >= figures.last_repairs[figures.nodes[latest]]
        self._is_current = self._is_recent[:, -1] & is_since_the_repair & figures.is_in_place[self.series.stays[:, -1]]

        self._measured = _goodness(self.series)
        sigma = noise(self._measured)
        self._steps = self.updates.steps(self.series, self._measured, float(sigma.min()), self.least)
        self._by_software = sizes(self._steps, self._measured, self.least)
        self._own = self._measured - np.cumsum(self._by_software, axis=1)
        self._sigma = noise(self._own) if self._steps else sigma
        self._trend = trend(self._own, self._sigma, self.least)

    def _between(self, row: int, first: int, last: int, loss: float) -> Fall:
        series, runs = self.series, self.figures.past.runs
        stay, _ = self.figures.latest(series, row)
        then, now = runs[series.runs[row, first]], runs[series.runs[row, last]]
        before, after = float(series.values[row, first]), float(series.values[row, last])
        return Fall(series.measure, stay, then, now, before, after, loss / self.least.lasting)

    def _fall(self, row: int) -> Fall:
        """From the last run at its old level."""
        own, level, past = self._own[row], self._trend.past[row], self.figures.past
        is_intermittent = bool(self._trend.comes_and_goes[row])
        last = len(own) - 2 if is_intermittent and own[-2] < own[-1] else len(own) - 1
        first = int(np.flatnonzero(own[:last] >= level - self.least.trace / 2)[-1])
        fall = self._between(row, first, last, level - own[last])
        fall = fall._replace(
            by_software=bool(self._by_software[row, first + 1 :].any()), comes_and_goes=is_intermittent
        )
        if own[first] - own[first + 1] < 2 / 3 * (level - own[last]):
            return fall
        following = past.runs[self.series.runs[row, first + 1]]
        return fall._replace(
            began_with=update_between(*(past.software[run.software] for run in (fall.then, following)))
        )

    def _shared_loss(self) -> float | None:
        """The usual one, if three parts in four have lost something."""
        rows = self._is_current & np.isfinite(self._trend.loss)
        losses, nodes = self._trend.loss[rows], np.unique(self.figures.nodes[self.series.runs[rows, -1]])
        if len(nodes) < _A_FLEET or np.quantile(losses, 0.25) < self.least.trace:
            return None
        return float(np.median(losses))

    def of_parts_and_of_the_fleet(self) -> tuple[list[Fall], list[Fall]]:
        """Where most have lost alike, a part is named only if it has lost clearly more."""
        loss, has_fallen = self._trend.loss, self._trend.has_fallen & self._is_current
        is_shared = np.zeros_like(has_fallen)
        if has_fallen.any() and (usual := self._shared_loss()) is not None:
            is_alike = loss - usual < np.maximum(self.least.trace, usual / 2)
            is_alike |= loss - usual < 5 * self._sigma
            is_alike &= ~self._trend.comes_and_goes
            if (has_fallen & is_alike).any():
                is_shared = self._is_current & is_alike & (loss >= self.least.trace)
        of_parts, of_the_fleet = (np.flatnonzero(rows).tolist() for rows in (has_fallen & ~is_shared, is_shared))
        return list(map(self._fall, of_parts)), list(map(self._fall, of_the_fleet))

    def in_the_latest_run_only(self) -> list[Fall]:
        return list(map(self._fall, np.flatnonzero(self._trend.is_low_once & self._is_current).tolist()))

    def of_updates(self) -> Iterator[tuple[Step, Fall]]:
        """The losses that are still there, and that no other update has made up for.

        One that many nodes had is old news after a while. One that may be the hardware's stays.
        """
        for step in (step for step in self._steps if step.size < 0):
            is_listed = self._is_recent if step.nodes >= WITNESSES else np.ones_like(self._is_recent)
            rows, columns = step.rows, step.columns
            in_all = self._by_software[rows].sum(axis=1, where=is_listed[rows])
            is_still_low = self._measured[rows, -1] - self._measured[rows, columns - 1] <= step.size / 2
            counts = self._is_current[rows] & is_listed[rows, columns] & is_still_low & (in_all <= -self.least.trace)
            for row, column in zip(rows[counts].tolist(), columns[counts].tolist(), strict=True):
                yield step, self._between(row, column - 1, column, -step.size)
