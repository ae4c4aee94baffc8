"""Reads the counters, the kernel log and the BMC during the burn-in: each in a thread, so that no load waits."""

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.bench.burn_in_sources import Source, sources
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.judge.sightings import Moment
from pytest_gpuaccept.probes.node import Probes

_LEAST_READINGS = 8  # Of each source, in a short burn-in.
_REST = 3  # After a reading, a source is left alone for so many times as long as it took.


class Clock:
    """The time into the burn-in. It is never behind the sum of the rounds."""

    def __init__(self) -> None:
        self._began, self.done_s = time.monotonic(), 0.0

    @property
    def passed_s(self) -> float:
        return time.monotonic() - self._began

    @property
    def now_s(self) -> float:
        return max(self.passed_s, self.done_s)

    def moment(self) -> Moment:
        return Moment(round(self.now_s, 1), utc())


@dataclass
class _Reader:
    source: Source
    every_s: float
    due_s: float = math.inf
    has_looked: bool = False  # At the node as it was before the burn-in.
    has_ended: bool = False


class Watch:
    """`on_fault` is called in a reader's thread, with `lock` held. That lock guards the bench's sightings."""

    def __init__(self, bench: Bench, on_fault: Callable[[], None]) -> None:
        self._bench, self._on_fault = bench, on_fault
        longest_s = bench.plan.burn_in_s / _LEAST_READINGS
        self._readers = [_Reader(source, min(source.every_s, longest_s)) for source in sources(bench)]
        self.lock, self.clock = threading.Condition(), Clock()
        self._is_ending = self._is_closed = False
        self.broke: str | None = None  # Why a source was not read to the end.
        self.gaps: Counter[str] = Counter()  # What readings lacked, and how many of them.

    def _read(self, reader: _Reader, probes: Probes) -> None:
        source = reader.source
        reading = source.read(probes, source.judges)
        with self.lock:
            if self._is_closed:
                return
            if reading.gap:
                self.gaps[reading.gap] += 1
            moment = self.clock.moment() if reader.has_looked else None
            name = f"burn-in-{f'{moment.at_s:.1f}s' if moment else 'start'}-{source.file}"
            evidence, sightings = (self._bench.folder.path_of(name),), self._bench.sightings
            if sum(sightings.add(key, found, moment, evidence) for key, found in reading.findings.items()):
                self._bench.folder.keep(name, reading.evidence())
                self._on_fault()

    def _await_turn(self, reader: _Reader) -> None:
        while not (self._is_ending or self._is_closed) and (left_s := reader.due_s - self.clock.now_s) > 0:
            self.lock.wait(min(left_s, reader.every_s))

    def _follow(self, reader: _Reader) -> None:
        """The child that reads the GPUs is its own, and starts only if it is asked."""
        gpus = self._bench.machine.probes.gpus.another(self._bench.scratch / "watch.log", patient=True)
        probes, is_last = replace(self._bench.machine.probes, gpus=gpus), False
        try:
            while not self._is_closed:
                started = time.monotonic()
                with contextlib.suppress(OSError):  # No child can be started now, or the disk is full.
                    self._read(reader, probes)
                with self.lock:
                    if reader.has_looked:
                        reader.due_s = self.clock.now_s + max(reader.every_s, _REST * (time.monotonic() - started))
                    reader.has_looked = True
                    self.lock.notify_all()
                    if is_last:
                        break
                    self._await_turn(reader)
                    is_last = self._is_ending
        except Exception as error:  # noqa: BLE001 - a check reports it, and the load goes on
            self.broke = f"{type(error).__name__}: {error}"
        finally:
            gpus.close()
            with self.lock:
                reader.has_ended = True
                self.lock.notify_all()

    def _wait(self, is_ready: Callable[[_Reader], bool], most_s: float | None = None) -> None:
        """Without `most_s`, the probes' own deadlines bound it."""
        with self.lock:
            self.lock.notify_all()
            self.lock.wait_for(lambda: all(each.has_ended or is_ready(each) for each in self._readers), most_s)

    def start(self) -> None:
        """Returns after a first look, so that no older fault is given a time within the burn-in."""
        for reader in self._readers:
            threading.Thread(target=self._follow, args=(reader,), name="gpuaccept-watch", daemon=True).start()
        self._wait(lambda reader: reader.has_looked)
        with self.lock:
            self.clock = Clock()
            for reader in self._readers:
                reader.due_s = reader.every_s
            self.lock.notify_all()

    def after_round(self, done_s: float) -> None:
        """Readings that are due are waited for only in time that the rounds have left unused."""
        self.clock.done_s = done_s
        self._wait(lambda reader: reader.due_s > self.clock.now_s, max(0, done_s - self.clock.passed_s))

    def finish(self) -> None:
        """With a last reading of each source."""
        self._is_ending = True
        self._wait(lambda _: False)

    def close(self) -> None:
        """Waits for no reading."""
        with self.lock:
            self._is_closed = True
            self.lock.notify_all()
