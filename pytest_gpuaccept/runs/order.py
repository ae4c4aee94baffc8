"""Puts a host's runs in order. Clocks decide only what nothing else tells."""

import heapq
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise, product
from pathlib import Path
from typing import Any

from pytest_gpuaccept.core.times import utc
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


def _chained(runs: Iterable[Run], key: Callable[[Run], Any]) -> Iterator[tuple[Run, Run]]:
    """Each run with those that the key puts just after it."""
    steps = [list(equal) for _, equal in groupby(sorted(runs, key=key), key)]
    for earlier, later in pairwise(steps):
        yield from product(earlier, later)


def _known_before(runs: Sequence[Run], by_place: bool) -> set[tuple[Run, Run]]:
    """Pairs of an earlier and a later run: by what a run names; else by how it was moved aside; else by the uptime."""
    by_digest = {digest: run for run in runs for digest in (run.sha256, *run.record.replaces)}
    known = {
        (by_digest[digest], run) for run in runs for digest in run.follows if by_digest.get(digest, run) is not run
    }
    places, boots = defaultdict(list), defaultdict(list)
    for run in runs:
        if by_place:
            places[run.is_history, place_of(run.path)].append(run)
        if run.record.boot:
            boots[run.is_history, run.record.boot.id].append(run)
    chains = [_chained(own, lambda run: as_moved_aside(run.path)) for own in places.values()]
    chains += (_chained(own, lambda run: run.record.boot and run.record.boot.uptime_s) for own in boots.values())
    for chain in chains:
        known |= {(one, other) for one, other in chain if (other, one) not in known}
    return known


def _sorted(runs: Sequence[Run], known: Iterable[tuple[Run, Run]]) -> Iterator[Run]:
    """As they are given, unless a known pair says otherwise. Where the pairs run in a circle, the first run wins."""
    number = {run: n for n, run in enumerate(runs)}
    waits_for, followers = dict.fromkeys(range(len(runs)), 0), defaultdict(list)
    for earlier, later in known:
        waits_for[number[later]] += 1
        followers[number[earlier]].append(number[later])
    free = [n for n, count in waits_for.items() if not count]
    while waits_for:
        n = heapq.heappop(free) if free else min(waits_for)
        del waits_for[n]
        yield runs[n]
        for follower in filter(waits_for.__contains__, followers[n]):
            waits_for[follower] -= 1
            if not waits_for[follower]:
                heapq.heappush(free, follower)


def _worth_of_a_copy(run: Run) -> tuple[int, bool, list[tuple[bool, str, str]]]:
    """Of a run's copies, the one counts that its fleet holds and has entered most in."""
    times_amended, is_in_a_fleet = len(run.record.replaces), NODES in run.path.parts
    return times_amended, is_in_a_fleet, as_moved_aside(run.path)


def in_order(runs: Sequence[Run], *, by_place: bool = True) -> list[Run]:
    """Oldest first, and a copy only once. A pass that is dated in the future cannot be shown to be the later one.

    Without `by_place` their paths tell nothing, as when they were read at different times.
    """
    if len(runs) < 2:
        return list(runs)
    if by_place:
        runs = sorted(runs, key=_worth_of_a_copy)
    unique = {next(iter(run.record.replaces), run.sha256) or id(run): run for run in runs}
    by_clock = sorted(unique.values(), key=lambda run: (run.record.started, -VERDICTS.index(run.record.verdict)))
    if not by_clock[-1].record.exit_code and is_in_the_future(by_clock[-1].record.started):
        by_clock.sort(key=lambda run: not is_in_the_future(run.record.started))
    by_clock.sort(key=lambda run: not run.is_history)
    return list(_sorted(by_clock, _known_before(by_clock, by_place)))
