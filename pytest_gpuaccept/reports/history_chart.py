"""A figure over the weeks, as inline SVG: with the fleet's band behind it, and the node's runs and events beside it."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from markupsafe import Markup

from pytest_gpuaccept.core.text import brief, figure
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.record.verdict import VERDICTS
from pytest_gpuaccept.reports.charts import colour_of, ticks
from pytest_gpuaccept.reports.svg import GRID, INK, PALE, RED, SOFT, svg, tag, text

_WIDTH, _LEFT, _RIGHT = 520, 50, 506
_TOP, _HEIGHT = 34, 110  # Of the plot. The names of the marks are above it.
_DAY_S = 86400
_CHARACTER_WIDTH = 7  # On a phone, where the text is larger.
_MARK_COLOURS = {"repair": "#17733f", "swap": "#17733f", "driver": "#6b3fa0", "software": PALE}


class Trace(NamedTuple):
    name: str
    times_s: Sequence[float]
    values: Sequence[float]


class Band(NamedTuple):
    times_s: list[float]
    lows: list[float]
    highs: list[float]


class Tick(NamedTuple):
    """A run."""

    time_s: float
    verdict: str


class Mark(NamedTuple):
    time_s: float
    kind: str  # One of _MARK_COLOURS.
    text: str


@dataclass(frozen=True)
class _Scale:
    """Not from zero, or a few percent would not show. But it spans at least 10%, or noise would look like a fall."""

    low: float
    high: float
    is_logarithmic: bool

    @classmethod
    def of(cls, values: Sequence[float], is_logarithmic: bool) -> "_Scale":
        if is_logarithmic:
            powers = [math.log10(max(value, 1e-18)) for value in values]
            return cls(math.floor(min(powers)) - 0.3, math.ceil(max(powers)) + 0.3, True)
        low, high = min(values), max(values)
        margin = max(0.08 * (high - low), (0.1 * abs(high) - (high - low)) / 2) or 1
        return cls(low - margin, high + margin, False)

    def y(self, value: float) -> float:
        place = math.log10(max(value, 1e-18)) if self.is_logarithmic else value
        return _TOP + _HEIGHT * (self.high - place) / (self.high - self.low)

    def ticks(self) -> list[float]:
        step = ticks(self.high - self.low, 5)[1]
        step = math.ceil(step) if self.is_logarithmic else step
        places = [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [10.0**place for place in places] if self.is_logarithmic else places


@dataclass
class Timeline:
    end_s: float
    ticks: list[Tick] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    _start_s: float = 0

    def _x(self, time_s: float) -> float:
        return _LEFT + 6 + (_RIGHT - _LEFT - 12) * (time_s - self._start_s) / (self.end_s - self._start_s)

    def _points(self, times_s: Sequence[float], values: Sequence[float], scale: _Scale) -> list[str]:
        return [f"{self._x(at):.1f},{scale.y(value):.1f}" for at, value in zip(times_s, values, strict=True)]

    def _figures(self, traces: Sequence[Trace], band: Band, is_logarithmic: bool) -> Iterator[Markup]:
        band = Band(
            *([column[n] for n, at in enumerate(band.times_s) if at >= self._start_s - _DAY_S] for column in band)
        )
        times = [min(max(at, self._start_s), self.end_s) for at in band.times_s]
        scale = _Scale.of(
            [*band.lows, *band.highs, *(value for trace in traces for value in trace.values)], is_logarithmic
        )
        for value in scale.ticks():
            yield tag("line", x1=_LEFT, x2=_RIGHT, y1=scale.y(value), y2=scale.y(value), stroke=GRID)
            yield text(figure(value), _LEFT - 5, scale.y(value) + 3.5, "end")
        if times:
            outline = self._points(times, band.highs, scale) + self._points(times, band.lows, scale)[::-1]
            style = f"fill:{PALE};stroke:{PALE};stroke-width:3;stroke-linejoin:round;opacity:.55"
            yield tag(
                "polygon", tag("title", "Eight in ten of the fleet's parts"), points=" ".join(outline), style=style
            )
        for n, trace in enumerate(traces):
            points = self._points(trace.times_s, trace.values, scale)
            title = tag(
                "title", f"{trace.name}: {figure(trace.values[0])} at first, {figure(trace.values[-1])} at last"
            )
            style = f"fill:none;stroke:{colour_of(n)};stroke-linecap:round;stroke-linejoin:round;stroke-width:"
            yield tag("path", title, d=f"M{' '.join(points)}", style=f"{style}1.5")
            yield tag(
                "path", d="".join(f"M{point}h0" for point in points), style=f"{style}{4 if len(traces) < 3 else 3}"
            )

    def _marks(self, bottom: float) -> Iterator[Markup]:
        """Those of one run share a name. Where two names would touch, the later one stays."""
        by_time: dict[float, list[Mark]] = {}
        for mark in sorted(self.marks, key=lambda mark: list(_MARK_COLOURS).index(mark.kind)):
            by_time.setdefault(round(self._x(mark.time_s)), []).append(mark)
        free_until = float(_WIDTH)
        for x, own in sorted(by_time.items(), reverse=True):
            colour, title = _MARK_COLOURS[own[0].kind], tag("title", "; ".join(f"{m.kind}: {m.text}" for m in own[:4]))
            yield tag("line", title, x1=x, x2=x, y1=_TOP - 3, y2=bottom, stroke=colour, stroke_dasharray="4 2")
            name = ", ".join(dict.fromkeys(mark.kind for mark in own if mark.kind != "software"))
            half = _CHARACTER_WIDTH * len(name) / 2
            if name and (middle := min(x, _WIDTH - half)) + half <= free_until:
                yield tag(
                    "text", title + name, x=float(middle), y=_TOP - 6, text_anchor="middle", style=f"fill:{colour}"
                )
                free_until = middle - half - 4

    def _runs(self, y: float) -> Iterator[Markup]:
        """Of the runs at one place, the worst shows."""
        by_badness = sorted(self.ticks, key=lambda tick: -VERDICTS.index(tick.verdict))
        shown = {round(self._x(tick.time_s) / 3) * 3: tick for tick in by_badness}
        if not shown:
            return
        yield text("runs", _LEFT - 5, y + 3.5, "end")
        passes = "".join(f"M{x},{y - 3}v6" for x, tick in shown.items() if tick.verdict in ("accepted", "partial"))
        yield tag("path", d=passes, stroke=SOFT)
        for x, tick in shown.items():
            title = tag("title", f"{utc(tick.time_s)[:10]}: {tick.verdict}")
            if tick.verdict == "rejected":
                yield tag("path", title, d=f"M{x - 4},{y - 4}l8,8m0,-8l-8,8", stroke=RED, stroke_width="2.2")
            elif tick.verdict == "incomplete":
                yield tag("circle", title, cx=x, cy=y, r=3, fill="#fff", stroke="#6b3fa0", stroke_width="1.5")

    def _dates(self, y: float) -> Iterator[Markup]:
        span_s = self.end_s - self._start_s
        layout = "%Y-%m-%d" if span_s > 4 * _DAY_S else "%m-%d %H:%M"
        for n, anchor in enumerate(("start", "middle", "middle", "end")):
            at = self._start_s + span_s * n / 3
            yield tag("line", x1=self._x(at), x2=self._x(at), y1=y - 14, y2=y - 10, stroke=PALE)
            yield text(time.strftime(layout, time.gmtime(at)), self._x(at), y, anchor)

    def chart(self, title: str, traces: Sequence[Trace], band: Band, *, is_logarithmic: bool = False) -> Markup:
        times = [*(tick.time_s for tick in self.ticks), *(at for trace in traces for at in trace.times_s)]
        self.end_s = max([self.end_s, *times])
        self._start_s = min([self.end_s - 60, *times])
        bottom = _TOP + (_HEIGHT if traces else 0) + 14
        parts = [text(title, 0, 12, colour=INK, font_weight="bold", font_size="1.15em")]
        if traces:
            parts += self._figures(traces, band, is_logarithmic)
        parts += [*self._marks(bottom - 6), *self._runs(bottom), *self._dates(bottom + 20)]
        x, y = float(_LEFT), bottom + 36
        for n, trace in enumerate(traces):
            name = f"\N{BLACK CIRCLE} {brief(trace.name, 40)}"
            if x + _CHARACTER_WIDTH * len(name) > _WIDTH:
                x, y = _LEFT, y + 13
            parts.append(text(name, x, y, colour=colour_of(n)))
            x += _CHARACTER_WIDTH * len(name) + 14
        return svg(title, _WIDTH, y + 5 if traces else bottom + 25, parts)
