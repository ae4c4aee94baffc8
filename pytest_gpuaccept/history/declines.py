"""Figures that have fallen below their own past, and whether the part, the software or the whole site did it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pytest_gpuaccept.core.text import counted, figure, some
from pytest_gpuaccept.history.item import LISTED_DAYS, Item
from pytest_gpuaccept.history.past import DAY_S, PastRun
from pytest_gpuaccept.history.series import Figures, Measure, Series
from pytest_gpuaccept.history.software import WITNESSES, Step, Update, Updates, sizes, spelled
from pytest_gpuaccept.history.stays import Stay
from pytest_gpuaccept.history.trend import Floats, Least, Numbers, Trend, noise, trend
from pytest_gpuaccept.record.history import Attention, Kind
from pytest_gpuaccept.spec.metrics import METRICS, family_of
from pytest_gpuaccept.spec.wear import WEAR

OF_A_RATE = Least(lasting=0.04, sudden=0.10)  # Healthy GPUs in service wander by up to 2.5% over weeks.
OF_A_NOISY_RATE = Least(lasting=0.12, sudden=0.30)
_A_FLEET = 5  # Of fewer nodes, most may well have a fault of their own.
_REPLACE = "If the figure stays as it is, have the part replaced."
_TRY_THE_OLD = "Try the earlier version on one of these nodes, and compare the two runs with `gpuaccept diff`."
_LOOK_AROUND = "Look for what these nodes share: the room's temperature, the power, or a setting."
_WHERE_TO_LOOK: dict[str, str] = {  # By the area of a rate, or by the part that wears.
    "GPU": "Check its cooling and its power.",
    "gpu": "Check its cooling and its links.",
    "host link": "Check its PCIe link, and reseat it.",
    "between GPUs": "Check its links and cables.",
    "cable": "Clean and reseat the cable.",
    "storage": "Check how full and how worn the disks are.",
    "nvme": "Read the disk's own log.",
}


class Fall(NamedTuple):
    """Of one series."""

    measure: Measure
    stay: Stay
    then: PastRun
    now: PastRun
    before: float
    after: float
    weight: float  # Its loss, in multiples of the least that counts.
    has_moved: bool
    by_software: bool  # The software has moved it too.

    def __str__(self) -> str:
        metric, unit = self.measure.metric, f" {self.measure.unit}".rstrip()
        how = "went" if metric in WEAR else f"is {abs(self.after / self.before - 1):.1%} worse:"
        when = f"{self.then.day} in {self.then.run.host}" if self.has_moved else self.then.day
        return f"{metric} {how} from {figure(self.before)}{unit} on {when} to {figure(self.after)}{unit}"


def _least_of(measure: Measure) -> Least | None:
    """None if it is not followed here. A job across nodes has other partners each time."""
    if wear := WEAR.get(measure.metric):
        return None if wear.kind == "count" else Least(wear.notable, wear.notable)
    metric = METRICS.get(measure.metric)
    if measure.unit in ("C", "%") or (metric and metric.aside) or measure.check.startswith(("fabric.", "scaling.")):
        return None
    is_noisy = metric and (metric.family.noisy or metric.family.load == "training")
    return OF_A_NOISY_RATE if is_noisy else OF_A_RATE


def _action(kind: Kind, metric: str) -> str:
    if kind == "software":
        return _TRY_THE_OLD
    if kind == "whole fleet":
        return _LOOK_AROUND
    subject = WEAR[metric].part if metric in WEAR else (family := family_of(metric)) and family.area
    return (
        f"{_WHERE_TO_LOOK.get(subject or '', 'Check the host: its memory, its clocks and its other work.')} {_REPLACE}"
    )


def _goodness(series: Series) -> Floats:
    """More is better. Of a rate it is the logarithm, so that a difference is a share."""
    values = series.values
    if wear := WEAR.get(series.measure.metric):
        distinct, places = np.unique(values, return_inverse=True)
        badness = np.array([value if math.isnan(value) else wear.badness(value) for value in distinct.tolist()])
        return -badness[places].reshape(values.shape)
    logarithms: Floats = np.log(np.where(values > 0, values, np.nan))
    return logarithms if series.measure.higher_is_better else -logarithms


def _worst_first(falls: list[Fall]) -> list[Fall]:
    """A slow part slows the whole node's figures too, so parts come first."""
    return sorted(falls, key=lambda fall: (fall.stay.part.kind == "node", -fall.weight))


@dataclass
class Declines:
    figures: Figures
    _of_parts: dict[tuple[object, str], list[Fall]] = field(default_factory=lambda: defaultdict(list))
    _low_once: dict[object, list[Fall]] = field(default_factory=lambda: defaultdict(list))
    _of_fleets: dict[tuple[str, bool], list[Fall]] = field(default_factory=lambda: defaultdict(list))
    _of_updates: dict[Update, list[tuple[Fall, int]]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        past = self.figures.past
        self._updates = Updates(self.figures)
        self._listed_since_s = past.end_s - LISTED_DAYS * DAY_S
        self._is_over = np.array([stay.is_over for stay in self.figures.stays.every])
        repairs = ([run.number for run in node.runs if run.run.record.repaired] for node in past.nodes)
        self._last_repair = np.array([max(numbers, default=-1) for numbers in repairs])
        for measure in self.figures.measures:
            if (least := _least_of(measure)) and (series := self.figures.series(measure)):
                self._look_at(series, least)

    def _current(self, series: Series) -> Numbers:
        """The rows of the parts that are still in place, and whose last figure is neither old nor before a repair."""
        runs = series.runs[:, -1]
        is_recent = self.figures.times_s[runs] >= self._listed_since_s
        is_since_the_repair = runs >= self._last_repair[self.figures.nodes[runs]]
        return np.flatnonzero(is_recent & is_since_the_repair & ~self._is_over[series.stays[:, -1]])

    def _fall(self, series: Series, row: int, columns: tuple[int, int], weight: float, by_software: bool) -> Fall:
        then, now = (self.figures.past.runs[series.runs[row, column]] for column in columns)
        before, after = (float(series.values[row, column]) for column in columns)
        stay, _ = self.figures.latest(series, row)
        return Fall(
            series.measure, stay, then, now, before, after, weight, then.run.host != stay.node.host, by_software
        )

    def _look_at(self, series: Series, least: Least) -> None:
        table = _goodness(series)
        if not np.isfinite(table[:, -2]).any():
            return
        sigma, current = noise(table), self._current(series)
        steps = self._updates.steps(series, table, float(sigma.min()), least)
        by_software = np.cumsum(sizes(steps, table), axis=1)
        own = table - by_software
        found = trend(own, noise(own) if steps else sigma, least)

        def fall(row: int) -> Fall:
            column = int(np.nanargmin(np.abs(own[row, :-1] - found.past[row]).round(4)))
            weight = (found.past[row] - own[row, -1]) / least.lasting
            return self._fall(series, row, (column, -1), weight, by_software[row, -1] != by_software[row, column])

        self._sort_out(series, found, current, least, fall)
        self._charge_updates(series, table, steps, current, least)

    def _sort_out(
        self, series: Series, found: Trend, current: Numbers, least: Least, fall: Callable[[int], Fall]
    ) -> None:
        """Where most nodes have lost alike, a part is named only if it has lost that much more."""
        measure, known = series.measure, current[np.isfinite(found.loss[current])]
        nodes = np.unique(self.figures.nodes[series.runs[known, -1]])
        is_shared = len(nodes) >= _A_FLEET and np.quantile(found.loss[known], 0.25) >= least.lasting / 2
        usual = np.median(found.loss[known]) if is_shared else -np.inf
        for row in current[found.has_fallen[current]].tolist():
            if found.loss[row] - usual < least.lasting:
                self._of_fleets[measure.hardware, measure.metric in WEAR].append(fall(row))
            else:
                one = fall(row)
                self._of_parts[one.stay.node, measure.metric if measure.metric in WEAR else ""].append(one)
        for one in map(fall, current[found.is_low_once[current]].tolist()):
            self._low_once[one.stay.node].append(one)

    def _charge_updates(self, series: Series, table: Floats, steps: list[Step], current: Numbers, least: Least) -> None:
        """With the recent losses that are still there, and that no other update has made up for."""
        if not any(step.size < 0 for step in steps):
            return
        is_recent = self.figures.times_s[series.runs] >= self._listed_since_s
        has_lost = np.zeros(len(table), dtype=bool)
        has_lost[current] = (sizes(steps, table) * is_recent).sum(axis=1)[current] <= -least.lasting / 2
        for step in (step for step in steps if step.size < 0):
            is_still_low = table[step.rows, -1] - table[step.rows, step.columns - 1] <= step.size / 2
            counts = has_lost[step.rows] & is_recent[step.rows, step.columns] & is_still_low
            for row, column in zip(step.rows[counts].tolist(), step.columns[counts].tolist(), strict=True):
                fall = self._fall(series, row, (column - 1, column), -step.size / least.lasting, True)
                self._of_updates[step.update].append((fall, step.nodes))

    def _item(self, kind: Kind, falls: list[Fall], message: str) -> Item:
        """`falls` begin with the one that the message tells of."""
        if others := dict.fromkeys(
            fall.measure.metric for fall in falls if fall.measure.metric != falls[0].measure.metric
        ):
            message += f" Also worse: {some(others, 3)}."
        attention = Attention(kind=kind, message=message, action=_action(kind, falls[0].measure.metric))
        stays = list(dict.fromkeys(fall.stay for fall in falls)) if kind in ("declining", "wear") else []
        nodes = list(dict.fromkeys(fall.stay.node for fall in falls))
        latest = max((fall.now for fall in falls), key=lambda run: run.number)
        return Item(attention, nodes, stays, falls[0].measure, falls[0].weight).dated(latest)

    def _of_one_node(self, falls: list[Fall]) -> Item:
        first, *_ = falls = _worst_first(falls)
        message = f"{first}." if first.stay.part.kind == "node" else f"{first.stay.name}: {first}."
        if first.by_software:
            message += " That is more than the changes of software since then explain."
        parts = (fall.stay.part for fall in falls if fall.stay is not first.stay)
        if others := dict.fromkeys(part.component for part in parts if part.kind != "node"):
            message += f" Other parts: {some(others)}."
        return self._item("wear" if first.measure.metric in WEAR else "declining", falls, message)

    @staticmethod
    def _typical_first(falls: list[Fall]) -> list[Fall]:
        """Of the worst measure, the part in the middle."""
        worst = _worst_first(falls)[0].measure
        own = sorted((fall for fall in falls if fall.measure == worst), key=lambda fall: fall.after - fall.before)
        return [own[len(own) // 2], *falls]

    def items(self) -> Iterator[Item]:
        yield from map(self._of_one_node, self._of_parts.values())
        for update, own in self._of_updates.items():
            falls = self._typical_first([fall for fall, _ in own])
            nodes = counted(len({fall.stay.node for fall in falls}), "node")
            message = f"The change of {spelled(update)} came with a loss on {nodes}. Typically, {falls[0]}."
            is_sure = max(witnesses for _, witnesses in own) >= WITNESSES
            message += " No part is to blame." if is_sure else " Too few nodes had it to rule out the hardware."
            yield self._item("software", falls, message)
        for falls in map(self._typical_first, self._of_fleets.values()):
            message = f"Most nodes of this kind have lost alike, with no change of software. Typically, {falls[0]}."
            yield self._item("whole fleet", falls, message)

    def unconfirmed(self) -> Iterator[Item]:
        """Those nodes that are not named anyway."""
        named = {node for node, _ in self._of_parts}
        for falls in (falls for node, falls in self._low_once.items() if node not in named):
            item = self._of_one_node(falls)
            item.attention.worse, item.attention.action = False, "Test it again. One run is no trend."
            yield item
