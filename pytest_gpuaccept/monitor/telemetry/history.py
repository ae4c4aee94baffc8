"""What the readings add up to, in a space that does not grow with their number."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pytest_gpuaccept.core.facts import GpuSample, GpuStatus
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.monitor.telemetry.sampler import Reading
from pytest_gpuaccept.record.telemetry import EnergyMethod, GpuTelemetry, Telemetry

HALF_HOUR_S = 1800
QUANTITIES = ("utilisation_percent", "power_w", "temperature_c", "memory_mib", "sm_clock_mhz", "memory_clock_mhz")
_WHOLE = 0.99
_LONGEST_GAP_S = 30
_JOULES_PER_KWH = 3.6e6
_IMPOSSIBLE_W = 10_000
_NEGLIGIBLE = 0.01


@dataclass
class _Amount:
    joules: float = 0
    seconds: float = 0

    def add(self, joules: float, seconds: float) -> None:
        self.joules += joules
        self.seconds += seconds


@dataclass
class EnergyMeter:
    """One GPU's. Power is always integrated, and each advance of the counter replaces that estimate of the same time.

    So a counter that is absent, stuck, unreadable for a while or reset loses nothing.
    """

    longest_gap_s: float  # What the GPU drew between two power readings further apart is unknown.
    resets: int = 0
    _counted: _Amount = field(default_factory=_Amount)
    _integrated: _Amount = field(default_factory=_Amount)
    _pending: _Amount = field(default_factory=_Amount)  # Integrated since the counter last moved.
    _power: tuple[float, float] | None = None  # The time of the last reading, and its value.
    _counter: tuple[float, int] | None = None

    def add(self, at_s: float, sample: GpuSample) -> None:
        if sample.power_w is not None:
            if self._power and (gap_s := at_s - self._power[0]) <= self.longest_gap_s:
                self._pending.add(gap_s * (self._power[1] + sample.power_w) / 2, gap_s)
            self._power = at_s, sample.power_w
        if sample.energy_mj is not None and (self._counter is None or sample.energy_mj != self._counter[1]):
            self._apply_counter(at_s, sample.energy_mj)

    def _apply_counter(self, at_s: float, energy_mj: int) -> None:
        gap_s, joules = (at_s - self._counter[0], (energy_mj - self._counter[1]) / 1000) if self._counter else (0, 0)
        if 0 < joules < _IMPOSSIBLE_W * max(gap_s, 1):
            self._counted.add(joules, gap_s)
        else:
            self.resets += self._counter is not None
            self._integrated.add(self._pending.joules, self._pending.seconds)
        self._pending, self._counter = _Amount(), (at_s, energy_mj)
        if self._power and self._power[0] < at_s:
            self._power = None  # The time since that reading is accounted for, and must not be integrated again.

    @property
    def joules(self) -> float:
        """So far. It means nothing beyond `covered_s`."""
        return self._counted.joules + self._integrated.joules + self._pending.joules

    @property
    def covered_s(self) -> float:
        return self._counted.seconds + self._integrated.seconds + self._pending.seconds

    @property
    def method(self) -> EnergyMethod | None:
        if not self.covered_s:
            return None
        if not (share := self._counted.seconds / self.covered_s):
            return "power"
        return "counter" if share >= 1 - _NEGLIGIBLE and not self.resets else "counter and power"


def _mib(size_bytes: int | None) -> float | None:
    return None if size_bytes is None else size_bytes / 2**20


def _known(values: Iterable[float | None]) -> dict[str, float]:
    return {name: value for name, value in zip(QUANTITIES, values, strict=True) if value is not None}


def quantities(sample: GpuSample) -> dict[str, float]:
    """Without those that could not be read."""
    memory, clocks = _mib(sample.memory_used_bytes), (sample.sm_clock_mhz, sample.memory_clock_mhz)
    return _known((sample.utilisation_percent, sample.power_w, sample.temperature_c, memory, *clocks))


def _limits(gpu: GpuStatus) -> dict[str, float]:
    clocks = gpu.max_sm_clock_mhz, gpu.max_memory_clock_mhz
    return _known((None, gpu.power_limit_w, gpu.slowdown_temperature_c, _mib(gpu.memory_bytes), *clocks))


@dataclass
class Means:
    sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.sums[name] += value
            self.counts[name] += 1

    def take_in(self, other: "Means") -> None:
        for name, count in other.counts.items():
            self.sums[name] += other.sums[name]
            self.counts[name] += count

    def of(self, name: str, digits: int | None = None) -> float | None:
        return round(self.sums[name] / self.counts[name], digits) if name in self.counts else None

    def all(self) -> dict[str, float]:
        return {name: round(self.sums[name] / count, 2) for name, count in self.counts.items()}


@dataclass
class _Point(Means):
    """Some readings in a row of one GPU. A clock event in any of them shows."""

    clock_events: int | None = None

    def saw(self, clock_events: int | None) -> None:
        if clock_events is not None:
            self.clock_events = (self.clock_events or 0) | clock_events

    def joined(self, other: "_Point") -> "_Point":
        self.take_in(other)
        self.saw(other.clock_events)
        return self


@dataclass
class _Gpu:
    status: GpuStatus
    meter: EnergyMeter
    busy: Means = field(default_factory=Means)
    peaks: dict[str, float] = field(default_factory=dict)
    points: list[_Point] = field(default_factory=list)
    silent_since_s: float | None = None

    def add(self, at_s: float, sample: GpuSample) -> None:
        values = quantities(sample)
        self.meter.add(at_s, sample)
        self.points[-1].add(values)
        self.points[-1].saw(sample.clock_events)
        if sample.utilisation_percent:
            self.busy.add(values)
        for name, value in values.items():
            self.peaks[name] = max(value, self.peaks.get(name, value))
        if values:
            self.silent_since_s = None
        elif self.silent_since_s is None:
            self.silent_since_s = round(at_s, 3)

    def telemetry(self, name: str) -> GpuTelemetry:
        return GpuTelemetry(
            name,
            self.status.uuid,
            self.status.product,
            self.meter.joules / _JOULES_PER_KWH if self.meter.method else None,
            self.meter.method,
            round(self.meter.covered_s, 3),
            self.meter.resets,
            self.silent_since_s,
            _limits(self.status),
            self.busy.all(),
            {quantity: round(peak, 2) for quantity, peak in self.peaks.items()},
            {quantity: [point.of(quantity) for point in self.points] for quantity in self.peaks},
            [point.clock_events for point in self.points],
        )


class ReadingHistory:
    """When it holds `most_points`, an even number, neighbours are joined in pairs."""

    def __init__(self, gpus: Mapping[str, GpuStatus], interval_s: float, most_points: int) -> None:
        self._gpus = {name: _Gpu(gpu, EnergyMeter(max(_LONGEST_GAP_S, 5 * interval_s))) for name, gpu in gpus.items()}
        self._interval_s, self._most_points = interval_s, most_points
        self._times: list[Means] = []
        self._readings, self._per_point = 0, 1
        self.first: Reading | None = None
        self._last_s = self._joules = 0.0
        # By the Unix time at which each half-hour starts.
        self.half_hour_joules: dict[int, float] = defaultdict(float)
        self.half_hour_seconds: dict[int, float] = defaultdict(float)

    def add(self, reading: Reading) -> None:
        self.first = self.first or reading
        at_s = reading.at_s - self.first.at_s
        if self._readings % self._per_point == 0:
            self._open_a_point()
        self._readings += 1
        self._times[-1].add({"at_s": at_s})
        for name, gpu in self._gpus.items():
            gpu.add(at_s, reading.samples[name])
        joules = sum(gpu.meter.joules for gpu in self._gpus.values())
        self._share_out(reading.unix_s, at_s - self._last_s, joules - self._joules)
        self._last_s, self._joules = at_s, joules

    def _open_a_point(self) -> None:
        if len(self._times) == self._most_points:
            self._per_point *= 2
            for first, second in zip(self._times[::2], self._times[1::2], strict=True):
                first.take_in(second)
            del self._times[1::2]
            for gpu in self._gpus.values():
                gpu.points = [a.joined(b) for a, b in zip(gpu.points[::2], gpu.points[1::2], strict=True)]
        self._times.append(Means())
        for gpu in self._gpus.values():
            gpu.points.append(_Point())

    def _share_out(self, end_unix_s: float, taken_s: float, joules: float) -> None:
        start_unix_s = end_unix_s - taken_s
        for half_hour in range(int(start_unix_s // HALF_HOUR_S) * HALF_HOUR_S, int(end_unix_s) + 1, HALF_HOUR_S):
            if (within_s := min(end_unix_s, half_hour + HALF_HOUR_S) - max(start_unix_s, half_hour)) > 0:
                self.half_hour_seconds[half_hour] += within_s
                self.half_hour_joules[half_hour] += joules * within_s / taken_s

    def telemetry(self) -> Telemetry:
        gpus = [gpu.telemetry(name) for name, gpu in self._gpus.items()]
        methods = {gpu.energy_method for gpu in gpus if gpu.energy_method}
        busy = Means()
        for gpu in self._gpus.values():
            busy.take_in(gpu.busy)
        return Telemetry(
            started=utc(self.first.unix_s) if self.first else "",
            duration_s=round(self._last_s, 3),
            interval_s=self._interval_s,
            readings=self._readings,
            energy_kwh=self._joules / _JOULES_PER_KWH if methods else None,
            energy_method="counter and power" if len(methods) > 1 else next(iter(methods), None),
            energy_complete=bool(methods)
            and all(g.meter.covered_s >= _WHOLE * self._last_s for g in self._gpus.values()),
            busy_means=busy.all(),
            times_s=[time.of("at_s", 3) or 0.0 for time in self._times],
            gpus=gpus,
        )
