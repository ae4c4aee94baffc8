"""Whether a series has fallen below its own past. Pure.

A table has a row for each series, with the latest value in the last column and NaN before the first. More is better.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Truths = NDArray[np.bool_]
Numbers = NDArray[np.int64]
FEWEST_COLUMNS = 6
# In standard deviations. A year of weekly runs looks 50 times at each of a node's 200 figures.
_SURE, _STILL_LOW, _SUDDEN = 5.0, 1.5, 8.0
_POOLED_WEIGHT = 4  # The noise of all series counts as much as this many of a series' own runs.


class Least(NamedTuple):
    """The smallest losses that count, however steady a series is."""

    lasting: float  # In three runs.
    sudden: float  # In two.

    @property
    def trace(self) -> float:
        """A loss that many series share counts from here on."""
        return self.lasting / 2


class Trend(NamedTuple):
    past: Floats  # The level that each series had.
    loss: Floats  # Of its last two runs against that.
    has_fallen: Truths
    comes_and_goes: Truths  # Of those that have fallen: it is far down in some runs, and fine in between.
    is_low_once: Truths  # Only its latest run is far below.


def medians(table: Floats) -> Floats:
    """Of each row's values. It is several times as quick as numpy's nanmedian, and does not warn of an empty row."""
    ordered, counts, rows = np.sort(table, axis=1), np.isfinite(table).sum(axis=1), np.arange(len(table))
    middle: Floats = (ordered[rows, np.maximum(counts - 1, 0) // 2] + ordered[rows, counts // 2]) / 2
    return middle


def _pooled(differences: Floats) -> float:
    known = differences[np.isfinite(differences)]
    return float(np.median(known)) if known.size else np.inf


def noise(table: Floats) -> Floats:
    """Each series' standard deviation from run to run, and at least that of all series together.

    A steady decline hardly shows in second differences, nor a single step in first ones. So the smaller counts.
    """
    first, second = 1.048 * np.abs(np.diff(table, axis=1)), 0.605 * np.abs(np.diff(table, 2, axis=1))
    pooled = min(_pooled(first), _pooled(second))
    own = np.nan_to_num(np.fmin(medians(first), medians(second)))
    runs = np.maximum(np.isfinite(second).sum(axis=1) - 1, 0)  # Three runs cannot tell noise from a step.
    blended = np.sqrt((runs * own**2 + _POOLED_WEIGHT * pooled**2) / (runs + _POOLED_WEIGHT))
    doubt = 1 + 2 / max(runs.sum(), 1)  # Few runs say little about the noise.
    found: Floats = doubt * np.maximum(blended, pooled)
    return found


def _past(table: Floats) -> Floats:
    """The best level before the last three runs. Of three runs in a row the middle one counts, so no lucky one does."""
    earlier = table[:, :-3]
    a, b, c = earlier[:, :-2], earlier[:, 1:-1], earlier[:, 2:]
    past: Floats = np.fmax.reduce(np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)), axis=1)
    for of_a_short_one in (medians(earlier[:, -2:]), table[:, -3], table[:, -2]):
        past = np.where(np.isnan(past), of_a_short_one, past)
    return past


def trend(table: Floats, sigma: Floats, least: Least) -> Trend:
    past, runs = _past(table), np.isfinite(table).sum(axis=1)
    loss = past - table[:, -2:].mean(axis=1)
    is_large = loss >= np.maximum(least.lasting, _SURE * sigma)
    lasts = past - table[:, -3:].max(axis=1) >= np.maximum(least.lasting / 4, _STILL_LOW * sigma)
    # Of four runs only one is the past, and it may have been lucky. So the fall has to go on after it.
    is_sure = (runs > 4) | ((runs == 4) & (table[:, -3] - table[:, -1] >= least.lasting))
    is_low_twice = past - table[:, -2:].max(axis=1) >= np.maximum(least.sudden, _SUDDEN * sigma)
    stays_low = (is_large & lasts & is_sure) | ((runs >= 3) & is_low_twice)
    # By the noise of all series, since dips that keep coming would pass for this one's own.
    far = np.where(runs > 3, max(least.sudden, _SUDDEN * sigma.min()), least.sudden)
    is_far_down = table[:, -FEWEST_COLUMNS:] <= (past - far)[:, None]
    comes_and_goes = (is_far_down.sum(axis=1) >= 3) & is_far_down[:, -2:].any(axis=1) & ~stays_low
    has_fallen = stays_low | comes_and_goes
    return Trend(past, loss, has_fallen, comes_and_goes, is_far_down[:, -1] & ~has_fallen)
