"""What the controller prints as a run goes."""

import contextlib
import time
from collections import Counter
from dataclasses import dataclass, field

from pytest_gpuaccept.core.text import brief, duration, printable
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.runs.journal import OPEN, Journal

_QUIET_S = 30


def say(line: str) -> None:
    with contextlib.suppress(OSError):  # A closed terminal must not cost the run.
        print(printable(line), flush=True)


def states(journal: Journal) -> str:
    counts = Counter(task.state for task in journal.tasks.values() if task.kind != "preflight")
    order = ("pending", "running", "completed", "failed", "stopped", "dropped")
    return ", ".join(f"{counts[state]} {state}" for state in order if counts[state])  # type: ignore[index]


def _outcome_of(task: Task) -> str:
    note = brief(task.note, 400)
    if task.state != "completed":
        return f"{task.state}: {note}"
    if task.check and task.check.outcome != "passed":
        return f"{task.check.outcome}: {note}"
    return note


@dataclass
class FleetProgress:
    journal: Journal
    estimate_s: float = 0
    _started: float = field(default_factory=time.monotonic)
    _said: float = field(default_factory=time.monotonic)

    def say(self, line: str) -> None:
        self._said = time.monotonic()
        say(line)

    def on_change(self, task: Task | None) -> None:
        if task is None:
            if time.monotonic() - self._said > _QUIET_S:
                whole = f" of about {duration(self.estimate_s)}" if self.estimate_s else ""
                self.say(f"{duration(time.monotonic() - self._started)}{whole}: tasks {states(self.journal)}")
            return
        outcome = _outcome_of(task)
        if task.kind == "node":
            nodes = [each for each in self.journal.tasks.values() if each.kind == "node"]
            done = sum(each.state not in OPEN for each in nodes)
            self.say(f"[{done:>{len(str(len(nodes)))}}/{len(nodes)}] {task.hosts[0]} {outcome.rstrip(': ')}")
        elif task.kind in ("soak", "counters"):
            if task.state == "failed":
                self.say(f"  {task.id} {outcome}")
        elif task.kind != "preflight" and (task.kind not in ("pair", "rail") or not task.check or task.check.is_bad):
            self.say(f"  {task.id} {outcome.rstrip(': ')}")
