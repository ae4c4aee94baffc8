"""When a run took place, if its node's clock was wrong."""

import contextlib
import time
from collections.abc import Sequence
from statistics import median

from pytest_gpuaccept.core.times import seconds_of, utc
from pytest_gpuaccept.history.entry import Entry
from pytest_gpuaccept.runs.order import is_in_the_future

DAY_S, YEAR_DAYS = 86400, 366
_LONGEST_FLEET_RUN_S = 30 * DAY_S


def time_or_zero(started: str) -> float:
    return max(0, seconds_of(started) or 0)


def _date(entry: Entry, time_s: float) -> None:
    entry.misdated, entry.run.record.started = entry.run.record.started, utc(time_s)


def date_by_their_fleet(entries: Sequence[Entry]) -> None:
    """These are the first runs of the nodes of one fleet run."""
    if len(entries) < 3:
        return
    usual_s = median(time_or_zero(entry.run.record.started) for entry in entries)
    if is_in_the_future(utc(usual_s)):
        return
    for entry in entries:
        started = entry.run.record.started
        if is_in_the_future(started) or time_or_zero(started) < usual_s - _LONGEST_FLEET_RUN_S:
            _date(entry, usual_s)


def date_by_its_file(entry: Entry) -> None:
    """A failure from the future would stay the latest run. A pass is left there, where it lifts nothing."""
    if entry.verdict in ("rejected", "incomplete") and is_in_the_future(entry.run.record.started):
        with contextlib.suppress(OSError):
            _date(entry, min(entry.run.path.stat().st_ctime, time.time()))
