"""What the rounds of a burn-in add up to, in a space that does not grow with their number."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean

from pytest_gpuaccept.bench.burn_in_round import Round
from pytest_gpuaccept.judge.finding import Finding
from pytest_gpuaccept.loads.model import Details
from pytest_gpuaccept.record.burn_in import BurnIn, BurnInState, Mark, Progress
from pytest_gpuaccept.rules.clocks import Observed

MOST_POINTS = 360


@dataclass
class Trace:
    """A series of bounded length: when it is full, neighbours merge, and each point covers twice the time."""

    points: list[float] = field(default_factory=list)
    _pending: list[float] = field(default_factory=list)
    _stride: int = 1

    def add(self, value: float) -> None:
        self._pending.append(value)
        if len(self._pending) == self._stride:
            self.points.append(fmean(self._pending))
            self._pending.clear()
        if len(self.points) == MOST_POINTS:
            self.points = [fmean(pair) for pair in zip(self.points[::2], self.points[1::2], strict=True)]
            self._stride *= 2

    def to_plot(self) -> list[float | None]:
        """With the point that is still filling. NaN is unknown."""
        values = [*self.points, fmean(self._pending)] if self._pending else self.points
        return [float(f"{value:.5g}") if math.isfinite(value) else None for value in values]


def _traces() -> dict[str, dict[str, Trace]]:
    return defaultdict(lambda: defaultdict(Trace))


def _mean(readings: list[float | None]) -> float:
    known = [each for each in readings if each is not None]
    return fmean(known) if known else math.nan


@dataclass
class Course:
    started: str
    planned_s: float
    state: BurnInState = "running"
    progress: Progress = field(default_factory=Progress)
    rates: dict[str, dict[str, Trace]] = field(default_factory=_traces)  # By device and kind.
    failures: dict[str, Finding] = field(default_factory=dict)  # What ended it early: by GPU, or "node".
    checked: Counter[str] = field(default_factory=Counter)
    refused: dict[str, str] = field(default_factory=dict)
    watch_broke: str | None = None
    watch_gaps: Counter[str] = field(default_factory=Counter)
    _rounds: int = 0
    _times: Trace = field(default_factory=Trace)
    _heat: dict[str, dict[str, Trace]] = field(default_factory=_traces)  # By GPU and quantity.
    _samples: Counter[str] = field(default_factory=Counter)  # Of each GPU, up to the last round.
    _share_sums: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(float)))

    def _add_heat(self, name: str, seen: Observed) -> tuple[float, float]:
        """The temperature and the power in the last second of the round's matmul."""
        fresh, self._samples[name] = seen.samples - self._samples[name], seen.samples
        samples = list(seen.last)[-fresh:] if fresh else []
        self._heat[name]["temperature_c"].add(temperature_c := _mean([each.temperature_c for each in samples]))
        self._heat[name]["power_w"].add(power_w := _mean([each.power_w for each in samples]))
        return temperature_c, power_w

    def add(self, result: Round, seen: Mapping[str, Observed], done_s: float, at_s: float) -> None:
        """A round that went well. `seen` is what each GPU has shown in all of them."""
        self._rounds += 1
        self._times.add(at_s)
        self.checked.update(result.checked)
        self.refused |= result.refused
        for name, rates in result.rates.items():
            for kind, value in rates.items():
                self.rates[name][kind].add(value)
        for name, shares in result.shares.items():
            for kind, percent in shares.items():
                self._share_sums[name][kind] += float(percent)
        heat = [self._add_heat(name, each) for name, each in seen.items()]
        temperatures = [round(temperature_c, 1) for temperature_c, _ in heat if math.isfinite(temperature_c)]
        powers = [power_w for _, power_w in heat if math.isfinite(power_w)]
        self.progress = Progress(round(done_s, 3), max(temperatures, default=None), round(sum(powers)) or None)

    def shares(self, device: str) -> Details:
        """The means, in percent."""
        return {kind: round(total / self._rounds, 1) for kind, total in self._share_sums[device].items()}

    def for_the_record(self, marks: list[Mark]) -> BurnIn:
        series = {
            name: {key: trace.to_plot() for key, trace in {"matmul_tflops": own["matmul"], **self._heat[name]}.items()}
            for name, own in self.rates.items()
        }
        times_s = [at_s or 0 for at_s in self._times.to_plot()]
        return BurnIn(self.started, self.planned_s, self.state, self.progress, marks, times_s, series)
