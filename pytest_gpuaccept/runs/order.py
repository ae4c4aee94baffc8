"""Puts a host's runs in order. Clocks decide only what nothing else tells."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from pytest_gpuaccept.record.model import utc
from pytest_gpuaccept.record.verdict import VERDICTS
from pytest_gpuaccept.runs.journal import NODES
from pytest_gpuaccept.runs.run import Run

MOVED_ASIDE = re.compile(r"earlier-(\d{8}T\d{6}Z)(?:-(\w+))?")
_CLOCKS_DIFFER_S = 300


def place_of(path: Path) -> Path:
    """Where it was before it was moved aside."""
    return Path(*(part for part in path.parts if not MOVED_ASIDE.fullmatch(part)))


def as_moved_aside(path: Path) -> list[tuple[bool, str, str]]:
    """A sort key for what has had the same place. What was moved aside first has the first name."""
    found = ((MOVED_ASIDE.fullmatch(part), part) for part in path.parts)
    return [(False, aside[1], (aside[2] or "").zfill(9)) if aside else (True, part, "") for aside, part in found]


def is_in_the_future(started: str) -> bool:
    return started > utc(time.time() + _CLOCKS_DIFFER_S)


def _names(later: Run, earlier: Run) -> bool:
    return not later.follows.keys().isdisjoint((earlier.sha256, *earlier.record.replaces))


def _known_before(runs: Sequence[Run]) -> dict[Run, set[Run]]:
    """By what a run names; else by how it was moved aside; else by the time since the same boot."""
    places = {run: (place_of(run.path), as_moved_aside(run.path)) for run in runs}

    def is_before(one: Run, other: Run) -> bool:
        if _names(one, other) or _names(other, one):
            return _names(other, one)
        if one.is_history != other.is_history:
            return one.is_history
        if places[one][0] == places[other][0] and one.path != other.path:
            return places[one][1] < places[other][1]
        first, second = one.record.boot, other.record.boot
        return bool(first and second and first.id == second.id and first.uptime_s < second.uptime_s)

    return {run: {each for each in runs if each is not run and is_before(each, run)} for run in runs}


def in_order(runs: Sequence[Run]) -> list[Run]:
    """Oldest first, and a copy only once. A pass that is dated in the future cannot be shown to be the later one."""
    if len(runs) < 2:
        return list(runs)
    # Of a run's copies, the one that its fleet holds and has entered most in.
    by_worth = sorted(
        runs, key=lambda run: (len(run.record.replaces), NODES in run.path.parts, as_moved_aside(run.path))
    )
    unique = {next(iter(run.record.replaces), run.sha256) or id(run): run for run in by_worth}
    waiting = sorted(unique.values(), key=lambda run: (run.record.started, -VERDICTS.index(run.record.verdict)))
    if not waiting[-1].record.exit_code:
        waiting.sort(key=lambda run: not is_in_the_future(run.record.started))
    before, ordered = _known_before(waiting), []
    while waiting:
        ordered.append(next((run for run in waiting if before[run].isdisjoint(waiting)), waiting[0]))
        waiting.remove(ordered[-1])
    return ordered
