"""The burn-in: rounds of load until the time is up, with what has been found kept as it goes."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from pytest_gpuaccept.bench.bench import Bench, Device, Run, SoFar, once
from pytest_gpuaccept.bench.burn_in_course import Course
from pytest_gpuaccept.bench.burn_in_round import placements_of, run_round
from pytest_gpuaccept.bench.burn_in_watch import Watch
from pytest_gpuaccept.bench.group_loads import partial_group
from pytest_gpuaccept.bench.workers import run_of
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief, counted, duration, some
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.judge.finding import Finding, Stop, error, noted, passed, skipped
from pytest_gpuaccept.judge.measurement import measurement
from pytest_gpuaccept.judge.sightings import with_remark
from pytest_gpuaccept.loads.model import Details, Placement, Result, Series
from pytest_gpuaccept.record.burn_in import Mark
from pytest_gpuaccept.rules.clocks import Observed
from pytest_gpuaccept.rules.parts import Gpu

_ROUND_S, _LEAST_ROUNDS = 10.0, 8
_KEEP_EVERY_S = 2.0  # At most, unless there is a new fault.
_MOST_MARKS = 50


def _check_of(component: str) -> str:
    return f"burn_in.{'node' if component == 'node' else 'gpu'}_answers[{component}]"


class _BurnIn:
    def __init__(self, bench: Bench, placements: dict[str, Placement]) -> None:
        self._bench, self._placements = bench, placements
        self.course = Course(utc(), bench.plan.burn_in_s)
        self._watch = Watch(bench, self._keep)
        self._ending: list[tuple[Fault | None, Mark]] = []
        self._kept = -math.inf

    def _marks(self) -> list[Mark]:
        """One for each fault, however many checks have seen it."""
        first: dict[object, Mark] = {}
        for fault, mark in sorted((*self._bench.sightings.marks(), *self._ending), key=lambda each: each[1].at_s):
            first.setdefault(fault or mark, mark)
        return list(first.values())[:_MOST_MARKS]

    def _rates_so_far(self, so_far: SoFar) -> None:
        course = self.course
        done, planned = duration(course.progress.done_s), duration(course.planned_s)
        message = f"The burn-in had not ended after {done} of {planned}, and had found no wrong answer."
        not_ended = error("setup", message, "Unless it is still running, run it again, to its end.", Fault("burn-in"))
        for device in self._bench.devices:
            for kind, trace in course.rates.get(device.name, {}).items():
                if kind != "allreduce":
                    check_id = f"burn_in.rate[{device.name}-{kind}]"
                    so_far.findings[check_id] = [not_ended]
                    so_far.measurements[check_id] = [
                        measurement(device.metric(f"burn_in.{kind}"), [trace.points], None)
                    ]

    def _keep(self) -> None:
        """Put what there is into the record, to stand if the run goes no further."""
        with self._watch.lock:
            so_far = SoFar(self.course.for_the_record(self._marks()), {}, {})
            so_far.findings.update({_check_of(name): [found] for name, found in self.course.failures.items()})
            so_far.findings.update(self._bench.sightings.so_far())
            if self.course.state == "running":
                self._rates_so_far(so_far)
            with contextlib.suppress(OSError):  # A full disk is no reason to end it, and shows at the end of the run.
                self._bench.keep_interim(so_far)
            self._kept = time.monotonic()

    def _stop(self, failures: dict[str, Finding]) -> None:
        """`node` answers for what is no GPU's doing."""
        gpus = {gpu.name for gpu in self._bench.gpus}
        with self._watch.lock:
            moment, self.course.state = self._watch.clock.moment(), "stopped"
            for name, found in failures.items():
                component = name if name in gpus else "node"
                self.course.failures.setdefault(component, with_remark(found, f"That was at {moment}."))
                self._ending.append((found.fault, Mark(*moment, _check_of(component))))

    def _rounds(self) -> dict[str, Finding]:
        """Returns what ended them early."""
        bench, watch = self._bench, self._watch
        rounds = max(_LEAST_ROUNDS, math.ceil(min(bench.plan.burn_in_s / _ROUND_S, bench.machine.most_rounds)))
        seconds = bench.plan.burn_in_s / rounds
        for number in range(1, rounds + 1):
            bench.machine.before_round((number - 1) / rounds)
            result = run_round(bench, self._placements, number, seconds)
            if result.failures:
                return result.failures
            watch.after_round(number * seconds)
            seen = {gpu.name: bench.seen_during("burn-in", gpu) for gpu in bench.gpus if gpu.name in self._placements}
            with watch.lock:
                self.course.add(result, seen, number * seconds, watch.clock.now_s)
            if time.monotonic() - self._kept >= _KEEP_EVERY_S:
                self._keep()
        return {}

    def _to_the_end(self) -> None:
        try:
            failures = self._rounds()
        except Stop as stop:
            assert stop.finding
            failures = {(stop.finding.fault and stop.finding.fault.part) or "": stop.finding}
        if failures:
            self._stop(failures)
            self._keep()  # The last readings may hang on what has just happened.
        self._watch.finish()
        self.course.watch_broke, self.course.watch_gaps = self._watch.broke, self._watch.gaps
        if not failures:
            self.course.state = "completed"

    def run(self) -> Course:
        bench, before_s = self._bench, self._bench.length_s
        bench.least_length_s = before_s + bench.plan.burn_in_s
        try:
            self._watch.start()
            self.course.started = utc()
            self._keep()
            self._to_the_end()
        finally:
            self._watch.close()
            self._keep()
            bench.machine.loads.close(self._placements.values())  # They keep their buffers between rounds.
        bench.least_length_s = before_s + self.course.progress.done_s
        return self.course


@once
def _burn(bench: Bench) -> Course:
    return _BurnIn(bench, placements_of(bench)).run()


def _what_ended(course: Course) -> Stop | None:
    return Stop(next(iter(course.failures.values())), blocked=True) if course.failures else None


def answers(bench: Bench, component: str) -> Finding:
    """A failure, if this GPU or `node` ended the burn-in."""
    course = _burn(bench)
    if component in course.failures:
        return course.failures[component]
    # A fault goes to the first check that reports it, so it is left to that of its own part.
    if any(_check_of(name) in bench.selected_checks for name in course.failures):
        raise Stop(skipped(f"The burn-in ended early: see {some(map(_check_of, course.failures))}."))
    if cut_short := _what_ended(course):
        raise cut_short
    results, kernels = counted(course.checked.total(), "result"), counted(len(course.checked), "kernel")
    return passed(f"No wrong answer in {results} of {kernels}{' on each device' if component == 'node' else ''}.")


def gaps(bench: Bench) -> Iterator[Finding]:
    """What the burn-in went without."""
    course = _burn(bench)
    notes = [f"In {counted(n, 'reading')} during the burn-in, {gap}." for gap, n in course.watch_gaps.most_common(3)]
    if course.refused:
        why = brief(next(iter(course.refused.values())), 150)
        notes.append(f"This build of torch cannot run {some(course.refused)} here, so the burn-in went without: {why}")
    if notes:
        yield noted(" ".join(notes))
    if course.watch_broke:
        message = f"The readings during the burn-in broke off: {brief(course.watch_broke)}"
        yield error("setup", message, "Run it again. If it recurs, report it as a bug.")


def rate(bench: Bench, device: Device, key: str) -> Run:
    course = _burn(bench)
    cut_short = _what_ended(course)
    if key not in course.rates.get(device.name, {}):
        raise cut_short or Stop(skipped("It needs two GPUs."))
    compared = None if key == "allreduce" else device.metric(f"burn_in.{key}")
    results = {name: Result({key: Series([own[key].points])}) for name, own in course.rates.items()}
    run = run_of(bench, results, device.name, key, compared)
    if key == "matmul":
        run = replace(run, details=course.shares(device.name))
    if cut_short:
        return replace(run, not_judged_because="the burn-in was cut short", remark=cut_short.finding, lag=None)
    return replace(run, not_judged_because=partial_group(bench)) if key == "allreduce" else run


def clocks_at_the_end(bench: Bench, gpu: Gpu) -> Observed:
    if cut_short := _what_ended(_burn(bench)):
        raise cut_short
    return bench.seen_during("burn-in", gpu)


def sag(bench: Bench, device: Device) -> Run:
    """The fall of the matmul rate, in percent, from the first rounds to the last quarter."""
    run = rate(bench, device, "matmul")
    points = run.series.samples
    cool, hot = (median(points[: min(3, max(1, len(points) // 4))]), median(points[-max(1, len(points) // 4) :]))
    details: Details = {"first": round(cool, 3), "last": round(hot, 3)}
    return Run(Series([[100 * (1 - hot / cool)]]), details, (), run.not_judged_because, run.remark)
