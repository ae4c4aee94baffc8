"""Chooses what each chart of the page shows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from pytest_gpuaccept.history.clocks import DAY_S, YEAR_DAYS
from pytest_gpuaccept.history.item import Item
from pytest_gpuaccept.history.past import Node
from pytest_gpuaccept.history.review import Review
from pytest_gpuaccept.history.series import Measure, Series
from pytest_gpuaccept.history.stays import Stay
from pytest_gpuaccept.record.headlines import HEADLINES
from pytest_gpuaccept.reports.history_chart import Band, Mark, Tick, Timeline, Trace
from pytest_gpuaccept.spec.wear import WEAR

_MOST_TRACES, _MOST_BINS, _FEWEST_IN_A_BAND = 8, 60, 3
_HEADLINE_ORDER = {metric: n for n, metric in enumerate(metric for group in HEADLINES for metric in group)}


class Plot(NamedTuple):
    title: str
    svg: Markup


class _Tables(NamedTuple):
    series: Series
    band: Band


class Plots:
    def __init__(self, review: Review) -> None:
        self.review, self.figures, self.past = review, review.figures, review.figures.past
        self._tables: dict[Measure, _Tables | None] = {}
        self._numbers = {node: n for n, node in enumerate(self.past.nodes)}

    def _band(self, series: Series) -> Band:
        """Eight parts in ten lie within it."""
        known = series.runs >= 0
        times, values = self.figures.times_s[series.runs[known]], series.values[known]
        width = max((times.max() - times.min()) / _MOST_BINS, DAY_S)
        bins, band = ((times - times.min()) // width).astype(int), Band([], [], [])
        for number in np.flatnonzero(np.bincount(bins) >= _FEWEST_IN_A_BAND):
            own = bins == number
            low, high = np.quantile(values[own], (0.1, 0.9))
            for column, value in zip(band, (times[own].mean(), low, high), strict=True):
                column.append(float(value))
        return band

    def _of(self, measure: Measure) -> _Tables | None:
        """Only a few are kept, since those of a large fleet take 10 MB each."""
        if measure not in self._tables:
            if len(self._tables) > 10:
                del self._tables[next(iter(self._tables))]
            series = self.figures.series(measure)
            self._tables[measure] = _Tables(series, self._band(series)) if series else None
        return self._tables[measure]

    def _rows(self, series: Series, nodes: Sequence[Node], stays: Sequence[Stay]) -> list[int]:
        """Of those parts, or else of those nodes."""
        if stays:
            is_wanted = np.isin(self.figures.part_numbers[series.stays[:, -1]], [stay.part_number for stay in stays])
        else:
            is_wanted = np.isin(self.figures.nodes[series.runs[:, -1]], [self._numbers[node] for node in nodes])
        rows = np.flatnonzero(is_wanted)
        chosen: list[int] = rows[np.argsort(-series.runs[rows, -1], kind="stable")].tolist()
        step = len(chosen) // _MOST_TRACES if len(nodes) > 1 else 1
        return chosen[:: max(step, 1)][: _MOST_TRACES if len(nodes) > 1 else 2 * _MOST_TRACES]

    def _trace(self, series: Series, row: int, *, with_host: bool) -> Trace:
        known = series.runs[row] >= 0
        stay, _ = self.figures.latest(series, row)
        name = stay.where if with_host else stay.part.component
        times = self.figures.times_s[series.runs[row, known]].tolist()
        return Trace(f"{name} (removed)" if stay.is_over else name, times, series.values[row, known].tolist())

    def _periods(self, nodes: Sequence[Node], stays: Sequence[Stay]) -> list[tuple[Node, int, int]]:
        """Each node with the numbers of its first and last run to show. A part that was moved has several."""
        end = len(self.past.runs)
        if not (stays and stays[0].before):
            return [(node, 0, end) for node in nodes[:1]]
        periods = []
        stay: Stay | None = stays[0]
        while stay:
            periods.append((stay.node, stay.first.number, end))
            end = stay.first.number - 1
            stay = stay.before
        return periods

    def _timeline(self, nodes: Sequence[Node], stays: Sequence[Stay]) -> Timeline:
        """For a part, of each node while it was there. For several nodes, only the first one's updates."""
        if len(nodes) > 1 and not stays:
            events = (
                (run, event) for run, event in self.review.events[nodes[0]] if self.past.is_within(YEAR_DAYS, run)
            )
            marks = [Mark(run.time_s, e.kind, e.text) for run, e in events if e.kind in ("driver", "software")]
            return Timeline(self.past.end_s, marks=marks)
        timeline = Timeline(self.past.end_s)
        for node, first, last in self._periods(nodes, stays):
            runs = [run for run in node.runs if first <= run.number <= last and self.past.is_within(YEAR_DAYS, run)]
            timeline.ticks += (Tick(run.time_s, run.verdict) for run in runs)
            shown = set(runs)
            for run, event in self.review.events[node]:
                if run in shown and event.kind != "failure":
                    timeline.marks.append(Mark(run.time_s, event.kind, event.text))
        return timeline

    def _plot(self, measure: Measure, nodes: Sequence[Node], stays: Sequence[Stay]) -> Plot | None:
        if not (tables := self._of(measure)) or not (rows := self._rows(tables.series, nodes, stays)):
            return None
        traces = [self._trace(tables.series, row, with_host=len(nodes) > 1) for row in rows]
        wear = WEAR.get(measure.metric)
        title = f"{measure.metric}, {measure.unit}" if measure.unit else measure.metric
        how = [measure.check if measure.part == "node" else "", measure.conditions]
        svg = self._timeline(nodes, stays).chart(
            title, traces, tables.band, is_logarithmic=bool(wear and wear.kind == "error rate")
        )
        return Plot(", ".join(filter(None, how)), svg)

    def _headlines(self, item: Item) -> Iterator[Measure]:
        """The figure that failed, or else those by which people size up a node. Of the plan that was run last."""
        own = {self.past.kinds[run.hardware] for run in item.nodes[0].runs}
        plans = {f"plan {run.run.record.plan}": run.number for run in item.nodes[0].runs}
        order = _HEADLINE_ORDER | {item.attention.metric or "": -1}
        measures = [each for each in self.figures.measures if each.metric in order and each.hardware in own]
        yield from sorted(
            measures, key=lambda each: (order[each.metric], -plans.get(each.conditions.split(",")[0], -1))
        )

    def of_item(self, item: Item) -> Plot | None:
        if not item.nodes:
            return None
        if item.measure:
            return self._plot(item.measure, item.nodes, item.stays)
        kinds = {stay.part.kind for stay in item.stays}
        for measure in self._headlines(item):
            is_its_own = not kinds or measure.part in kinds or measure.metric == item.attention.metric
            if is_its_own and (plot := self._plot(measure, item.nodes, item.stays if measure.part in kinds else ())):
                return plot
        return Plot("", self._timeline(item.nodes, item.stays).chart("Its runs", [], Band([], [], [])))

    def of_the_choice(self) -> Iterator[Plot]:
        """Every figure of the one node or part that was asked for. Wear comes last, unless it was always zero."""
        choice = self.review.choice
        stays = choice.stays[::-1] if choice.is_a_part else []
        for measure in sorted(self.figures.measures, key=lambda each: (each.metric in WEAR, each.metric)):
            if stays and measure.part != stays[0].part.kind:
                continue
            if not self.figures.is_always_zero(measure) and (plot := self._plot(measure, choice.nodes[::-1], stays)):
                yield plot
