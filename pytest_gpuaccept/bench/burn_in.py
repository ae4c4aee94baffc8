"""The burn-in: rounds of load until the time is up, with what has been measured kept after each."""

import math
from dataclasses import dataclass, field, replace
from statistics import mean, median

from pytest_gpuaccept.bench.bench import Bench, Device, Run, once
from pytest_gpuaccept.bench.burn_in_round import placements_of, run_round
from pytest_gpuaccept.bench.group_loads import partial_group
from pytest_gpuaccept.bench.workers import run_of
from pytest_gpuaccept.core.text import duration
from pytest_gpuaccept.judge.check_builder import CheckBuilder
from pytest_gpuaccept.judge.finding import Finding, Stop, error, skipped
from pytest_gpuaccept.judge.measurement import measurement
from pytest_gpuaccept.loads.model import Details, Result, Series
from pytest_gpuaccept.rules.clocks import Observed
from pytest_gpuaccept.rules.parts import Gpu

_ROUND_S, _LEAST_ROUNDS = 10.0, 8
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
            self.points.append(mean(self._pending))
            self._pending.clear()
        if len(self.points) == MOST_POINTS:
            self.points = [mean(pair) for pair in zip(self.points[::2], self.points[1::2], strict=True)]
            self._stride *= 2


Traces = dict[str, dict[str, Trace]]


def _keep(bench: Bench, traces: Traces, elapsed_s: float) -> None:
    """Put what there is into the record, to stand if the run goes no further."""
    checks = []
    for device in bench.devices:
        for key, trace in traces.get(device.name, {}).items():
            if key != "allreduce":
                builder = CheckBuilder(f"burn_in.rate[{device.name}-{key}]", device.name, part=device.label)
                message = (
                    f"The burn-in was cut short after {duration(elapsed_s)} of {duration(bench.plan.burn_in_s)}, "
                    "with no wrong answer."
                )
                builder.add(error("setup", message, "Run it again, to its end.", "burn-in"))
                builder.measurements.append(measurement(device.metric(f"burn_in.{key}"), [trace.points], None))
                checks.append(builder.check())
    bench.keep_interim(checks)


@once
def _burn(bench: Bench) -> tuple[Traces, dict[str, Finding]]:
    """The traces by device, and what ended the burn-in early, if anything did."""
    placements = placements_of(bench)
    rounds = max(_LEAST_ROUNDS, math.ceil(bench.plan.burn_in_s / _ROUND_S))
    seconds = bench.plan.burn_in_s / rounds
    traces: Traces = {}
    failures: dict[str, Finding] = {}
    try:
        for done in range(1, rounds + 1):
            result = run_round(bench, placements, done, seconds)
            if failures := result.failures:
                break
            for name, rates in result.rates.items():
                for key, value in rates.items():
                    traces.setdefault(name, {}).setdefault(key, Trace()).add(value)
            _keep(bench, traces, done * seconds)
        else:
            bench.keep_interim([])  # It was not cut short, whichever of its checks were selected.
    except Stop as stop:
        assert stop.finding
        failures = {(stop.finding.fault or "").partition(":")[0]: stop.finding}
    finally:
        bench.machine.loads.close(placements.values())  # They keep their buffers between rounds.
    return traces, failures


def answers(bench: Bench, component: str) -> None:
    """Ends the check if this component ended the burn-in. `node` answers for what is no GPU's doing."""
    _, failures = _burn(bench)
    gpus = {gpu.name for gpu in bench.gpus}
    for name, found in failures.items():
        if (name if name in gpus else "node") == component:
            raise Stop(found)


def rate(bench: Bench, device: Device, key: str) -> Run:
    traces, failures = _burn(bench)
    cut_short = Stop(next(iter(failures.values())), blocked=True) if failures else None
    if key not in traces.get(device.name, {}):
        raise cut_short or Stop(skipped("It needs two GPUs."))
    compared = None if key == "allreduce" else device.metric(f"burn_in.{key}")
    results = {name: Result({kind: Series([own[kind].points]) for kind in own}) for name, own in traces.items()}
    run = run_of(bench, results, device.name, key, compared)
    if cut_short:
        return replace(run, not_judged_because="the burn-in was cut short", remark=cut_short.finding, lag=None)
    return replace(run, not_judged_because=partial_group(bench)) if key == "allreduce" else run


def clocks_at_the_end(bench: Bench, gpu: Gpu) -> Observed:
    _, failures = _burn(bench)
    if failures:
        raise Stop(next(iter(failures.values())), blocked=True)
    return bench.seen_during("burn-in", gpu)


def sag(bench: Bench, device: Device) -> Run:
    """The fall of the matmul rate, in percent, from the first rounds to the last quarter."""
    run = rate(bench, device, "matmul")
    points = run.series.samples
    cool, hot = (median(points[: min(3, max(1, len(points) // 4))]), median(points[-max(1, len(points) // 4) :]))
    details: Details = {"first": round(cool, 3), "last": round(hot, 3)}
    return Run(Series([[100 * (1 - hot / cool)]]), details, (), run.not_judged_because, run.remark)
