"""The charts of a run's pages, as inline SVG. Those over time carry their styles; the others use the page's classes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.record.fleet import Curve, Distribution, Task
from pytest_gpuaccept.record.model import Check, Measurement
from pytest_gpuaccept.reports.svg import COLOURS, GRID, INK, PALE, RED, SOFT, WASH, svg, tag, text

_CHARACTER_WIDTH = 6.2


class Line(NamedTuple):
    name: str
    xs: Sequence[float]
    ys: Sequence[float | None]  # None is unknown, and leaves a gap.
    colour: str = COLOURS[0]


class LimitLine(NamedTuple):
    label: str
    value: float


class Span(NamedTuple):
    label: str
    start: float
    end: float
    colour: str = SOFT


def colour_of(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def ticks(top: float, most: int) -> list[float]:
    """Round numbers from zero up to `top`."""
    scale = 10 ** math.floor(math.log10(top / most))
    step = next(scale * factor for factor in (1, 2, 2.5, 5, 10) if top / (scale * factor) <= most)
    return [n * step for n in range(math.floor(top / step + 1e-9) + 1)]


def limits_of(of: Measurement | Distribution) -> list[tuple[str, float]]:
    """Those that are set, each with the class of its mark."""
    kinds = ("warns", of.warn), ("fails", of.min), ("fails", of.max)
    return [(kind, limit) for kind, limit in kinds if limit is not None]


def axis_top(values: Iterable[float]) -> float:
    return 1.06 * (max(values, default=0) or 1)


def _corners(points: Sequence[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    """Of a level stretch, only its two ends."""
    for _, level in groupby(points, lambda point: point[1]):
        first, *rest = level
        yield from (first, *rest[-1:])


@dataclass(frozen=True)
class Frame:
    """The x axis, from zero, that charts share when they stand above each other."""

    x_max: float
    width: int = 1000
    left: int = 52
    right: int = 10

    def _x(self, value: float) -> float:
        return self.left + (self.width - self.left - self.right) * value / (self.x_max or 1)

    def _svg(self, label: str, height: float, parts: Sequence[Markup]) -> Markup:
        return svg(label, self.width, height, parts, font_size="10.5")

    def _box(self, span: Span, y: float, height: float, colour: str, least: float = 0.0) -> Markup:
        x, width = self._x(span.start), max(least, self._x(span.end) - self._x(span.start))
        return tag("rect", tag("title", span.label), x=x, y=y, width=width, height=height, fill=colour)

    def _rule(self, y: float, colour: str, **more: object) -> Markup:
        return tag("line", x1=self.left, x2=self._x(self.x_max or 1), y1=y, y2=y, stroke=colour, **more)

    def _path(self, line: Line, bottom: float, scale: float) -> Markup:
        steps = []
        for known, run in groupby(zip(line.xs, line.ys, strict=True), lambda point: point[1] is not None):
            if known:  # With round caps, the closing "h0" shows a point that stands alone.
                points = _corners([(x, round(bottom - (y or 0) * scale, 1)) for x, y in run])
                steps.append("M" + " ".join(f"{self._x(x):.1f},{y:g}" for x, y in points) + "h0")
        style = f"fill:none;stroke:{line.colour};stroke-width:1.3;stroke-linecap:round;stroke-linejoin:round"
        return tag("path", tag("title", line.name), d="".join(steps), style=style)

    def chart(
        self,
        title: str,
        lines: Sequence[Line],
        limits: Sequence[LimitLine] = (),
        bands: Sequence[Span] = (),
        least_top: float = 0,
        height: int = 104,
        marks: Sequence[Span] = (),
    ) -> Markup:
        """The y axis starts at zero. Every other band is shaded. A mark is an upright line."""
        values = [y for line in lines for y in line.ys if y is not None]
        top = axis_top([least_top, *values, *(limit.value for limit in limits)])
        head, bottom = 18.0, height - 5.0
        scale = (bottom - head) / top
        parts = [self._box(band, head, bottom - head, WASH) for band in bands[::2]]
        if values or limits:
            for tick in ticks(top, 5):
                y = bottom - tick * scale
                parts += [self._rule(y, GRID), text(figure(tick), self.left - 5, y + 3.5, "end")]
        parts += [self._rule(bottom - limit.value * scale, RED, stroke_dasharray="5 3") for limit in limits]
        parts += [self._path(line, bottom, scale) for line in lines]
        parts += [self._box(mark, head, bottom - head, mark.colour, 1.5) for mark in marks]
        parts.append(text(title, self.left, 13, colour=INK, font_weight="bold", font_size="12"))
        named = ", ".join(limit.label for limit in limits)
        parts.append(text(named and f"- - {named}", self.width - self.right, 13, "end", RED))
        if not values:
            parts.append(text("unknown", self.width / 2, (head + bottom) / 2, "middle", font_size="13"))
        return self._svg(title, height, parts)

    def labels(self, title: str, bands: Sequence[Span]) -> Markup:
        """The names of the bands, in as many rows as it takes. Those of the widest are placed first."""
        rows: list[list[tuple[float, float, Span]]] = [[], [], []]
        for band in sorted(bands, key=lambda band: band.start - band.end):
            room = _CHARACTER_WIDTH * len(band.label) + 6
            start = min(self._x((band.start + band.end) / 2) - room / 2, self.width - room)
            free = (row for row in rows if all(start + room <= a or b <= start for a, b, _ in row))
            if (row := next(free, None)) is not None:
                row.append((start, start + room, band))
        floor = 13.0 * sum(map(bool, rows)) + 4
        parts = [
            self._box(band, floor, 5, PALE if n % 2 and band.colour == SOFT else band.colour, 1.0)
            for n, band in enumerate(bands)
        ]
        for n, row in enumerate(rows):
            for start, end, band in row:
                y, x = floor - 4 - 13 * n, self._x((band.start + band.end) / 2)
                parts.insert(0, tag("line", x1=x, x2=x, y1=y + 2, y2=floor, stroke=GRID))
                parts.append(text(band.label, (start + end) / 2, y, "middle", band.colour))
        return self._svg(title, floor + 5, parts)

    def strips(self, title: str, rows: Sequence[tuple[str, Sequence[Span]]]) -> Markup:
        """A named row of coloured spans for each entry."""
        parts = [text(title, self.left, 13, colour=INK, font_weight="bold", font_size="12")]
        for n, (name, spans) in enumerate(rows):
            y = 19.0 + 11 * n
            parts.append(text(name, self.left - 5, y + 8, "end"))
            parts += [self._box(span, y, 9, span.colour, 1.5) for span in spans]
        return self._svg(title, 20 + 11 * len(rows), parts)

    def axis(self, title: str, per_unit: float = 1) -> Markup:
        """Its numbers are the values divided by `per_unit`."""

        def marks() -> Iterator[Markup]:
            for tick in ticks((self.x_max or 1) / per_unit, 10):
                x = self._x(tick * per_unit)
                yield tag("line", x1=x, x2=x, y1=1, y2=5, stroke=SOFT)
                yield text(figure(tick), x, 16, "middle")

        return self._svg(title, 32, [self._rule(1, SOFT), *marks(), text(title, self.width / 2, 29, "middle")])


def _bar(check: Check, entry: Measurement, scale: float) -> Iterator[Markup]:
    spread = f", spread {entry.spread_percent}% over {len(entry.samples)} samples"
    title = f"{check.id}: {entry}{'' if entry.spread_percent is None else spread}"
    yield tag("title", "; ".join([title, *(f"{key}: {detail}" for key, detail in entry.details.items())]))
    yield tag("rect", class_="bar", y=2, height=11, width=max(entry.value or 0, 0) * scale)
    if len(entry.samples) > 1:
        low, high = max(min(entry.samples) * scale, 0), min(max(entry.samples) * scale, 204)
        yield tag("line", class_="range", x1=low, x2=high, y1=7.5, y2=7.5)
    for kind, limit in limits_of(entry):
        if limit >= 0:
            yield tag("line", class_=kind, x1=limit * scale, x2=limit * scale, y2=15)
    shown = "-" if entry.value is None else figure(entry.value)
    yield tag("text", f"{shown}*" if entry.attempts else shown, x=252, y=11)


def bars(metric: str, rows: Sequence[tuple[Check, Measurement]], label: Callable[[Check], str]) -> Markup:
    """A bar from zero for each row, with its limits and the range of its samples."""
    scale = 200 / axis_top(abs(x) for _, each in rows for x in (each.value, each.min, each.max, each.warn) if x)
    groups = []
    for n, (check, entry) in enumerate(rows):
        name = label(check)
        content = tag("text", name if len(name) <= 11 else f"{name[:10]}~", x=-5, y=11)
        content += Markup("").join(_bar(check, entry, scale))
        state = "passed unjudged" if check.outcome == "passed" and not entry.judged else check.outcome
        groups.append(tag("g", content, class_=f"is-{state}", transform=f"translate(66 {15 * n})"))
    return svg(metric, 320, 15 * len(rows), groups, class_="bars")


def histogram(of: Distribution) -> Markup:
    def x(value: float) -> float:
        return 10 + 260 * (value - of.low) / (of.high - of.low)

    parts = []
    for n, count in enumerate(of.bins):
        if count:
            height, title = 3 + 49 * math.sqrt(count / max(of.bins)), tag("title", str(count))
            parts.append(tag("rect", title, class_="bin", x=10 + 6.5 * n, y=58 - height, width=6, height=height))
    parts.append(tag("line", class_="grid", x1=10, x2=270, y1=58, y2=58))
    parts += [tag("line", class_=kind, x1=x(limit), x2=x(limit), y1=2, y2=62) for kind, limit in limits_of(of)]
    for each in of.outliers[:60]:
        title = tag("title", f"{each.hostname} {each.component}: {figure(each.value)}")
        parts.append(tag("circle", title, class_="odd", cx=x(each.value), cy=65, r=3))
    scale = (figure(of.low), 10, "start"), (of.unit, 140, "middle"), (figure(of.high), 270, "end")
    parts += [tag("text", words, x=at, y=81, text_anchor=anchor) for words, at, anchor in scale]
    return svg(f"Distribution of {of.metric}", 280, 84, parts)


@dataclass(frozen=True)
class _ScalePlot:
    """A chart whose x axis doubles at each step. The y axis starts at zero, or is logarithmic too."""

    xs: Sequence[int]
    ys: Sequence[float]
    logarithmic: bool = False
    left, right, top, bottom = 58, 460, 14, 194

    def x(self, value: float) -> float:
        low, high = math.log2(min(self.xs)), math.log2(max(self.xs))
        share = (math.log2(value) - low) / (high - low) if high > low else 0.5
        return self.left + 14 + share * (self.right - self.left - 28)

    def y(self, value: float) -> float:
        if self.logarithmic:
            low, high = math.log2(min(self.ys)) - 0.4, math.log2(max(self.ys)) + 0.4
            share = (math.log2(value) - low) / (high - low)
        else:
            share = value / (1.1 * max(self.ys))
        return self.bottom - share * (self.bottom - self.top)

    def _y_ticks(self) -> list[float]:
        if not self.logarithmic:
            return ticks(1.1 * max(self.ys), 5)
        low, high = min(self.ys) / 1.3, max(self.ys) * 1.3
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        return [tick for power in powers for step in (1, 2, 5) if low <= (tick := step * 10.0**power) <= high]

    def line(self, kind: str, ys: Sequence[float]) -> Markup:
        points = " ".join(f"{self.x(x):.1f},{self.y(y):.1f}" for x, y in zip(self.xs, ys, strict=True))
        return tag("polyline", class_=kind, points=points)

    def dot(self, x: int, y: float, unit: str, outcome: str) -> Markup:
        title = tag("title", f"{figure(y)} {unit}")
        return tag("circle", title, class_=f"dot is-{outcome}", cx=self.x(x), cy=self.y(y), r=4)

    def with_axes(self, title: str, x_name: str, content: Sequence[Markup]) -> Markup:
        parts = [tag("text", x_name, x=(self.left + self.right) / 2, y=226, text_anchor="middle")]
        for tick in self._y_ticks():
            parts.append(tag("line", class_="grid", x1=self.left, x2=self.right, y1=self.y(tick), y2=self.y(tick)))
            parts.append(tag("text", figure(tick), x=self.left - 6, y=self.y(tick) + 3.5, text_anchor="end"))
        last_x = math.inf
        for count in sorted(set(self.xs), reverse=True):
            if last_x - self.x(count) > 24:  # Of two labels that would touch, the larger stays.
                last_x = self.x(count)
                parts.append(tag("text", str(count), x=last_x, y=self.bottom + 15, text_anchor="middle"))
        return svg(title, 480, 230, [*parts, *content])


def sweep(points: Sequence[tuple[Task, Measurement]]) -> Markup:
    counts, values = [len(task.hosts) for task, _ in points], [entry.value or 0 for _, entry in points]
    plot = _ScalePlot(counts, [y for _, entry in points for y in (entry.value, entry.min, entry.warn) if y])
    parts = [plot.line("curve", values)]
    for count, value, (task, entry) in zip(counts, values, points, strict=True):
        for kind, limit in (("fails", entry.min), ("warns", entry.warn)):
            if limit:
                x, y = plot.x(count), plot.y(limit)
                parts.insert(0, tag("line", class_=kind, x1=x - 13, x2=x + 13, y1=y, y2=y))
        parts.append(plot.dot(count, value, entry.unit, task.check.outcome if task.check else "error"))
    return plot.with_axes("Allreduce by the number of nodes", "nodes", parts)


def scaling(curve: Curve) -> Markup:
    measured, ideal = [point.throughput for point in curve.points], [point.ideal for point in curve.points]
    plot = _ScalePlot([point.gpus for point in curve.points], measured + ideal, logarithmic=True)
    parts = [plot.line("ideal", ideal), plot.line("curve", measured)]
    parts += [plot.dot(at.gpus, at.throughput, curve.unit, "warning" if at.cause else "passed") for at in curve.points]
    for kind, words, x in (("ideal", "ideal", 72), ("curve", curve.unit, 140)):
        parts += [tag("line", class_=kind, x1=x, x2=x + 24, y1=22, y2=22), tag("text", words, x=x + 29, y=25.5)]
    return plot.with_axes(f"Throughput of {curve.model} by the number of GPUs", "GPUs", parts)
