"""Tells what a change of software did to a figure from what the part did."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pytest_gpuaccept.core.text import brief, some
from pytest_gpuaccept.history.series import Figures, Series
from pytest_gpuaccept.history.trend import Floats, Least, Numbers, medians

WITNESSES = 3  # So many nodes with the same change show what it does.
_SURE = 5  # A step, in standard deviations of one run, times the root of the number of nodes.
_SMALLEST, _LARGE = 1 / 8, 3 / 4  # Steps, as shares of the least loss that counts.
Update = tuple[tuple[str, str, str], ...]
"""Each name, with its version before and after."""


def update_between(before: Mapping[str, str], after: Mapping[str, str]) -> Update:
    names = sorted(before.keys() | after.keys(), key=lambda name: (name != "driver", name))
    found = ((name, before.get(name, "none"), after.get(name, "none")) for name in names)
    return tuple(change for change in found if change[1] != change[2])


def spelled(update: Update) -> str:
    return some((f"{name} {brief(before, 60)} -> {brief(after, 60)}" for name, before, after in update), 3)


class Step(NamedTuple):
    """What one update did to the series that went through it."""

    update: Update
    size: float
    nodes: int
    rows: Numbers
    columns: Numbers  # Of the first run after it.


def _jumps(table: Floats, rows: Numbers, columns: Numbers) -> Floats:
    """From the run before to the run after, but only as far as three runs on each side bear it out."""
    padded = np.pad(table, ((0, 0), (3, 3)), constant_values=np.nan)
    before, after = (medians(padded[rows[:, None], columns[:, None] + np.arange(n, n + 3)]) for n in (0, 3))
    near, wide = table[rows, columns] - table[rows, columns - 1], after - before
    return np.clip(near, np.minimum(wide, 0), np.maximum(wide, 0))


@dataclass
class Updates:
    figures: Figures
    _numbers: dict[Update, int] = field(default_factory=dict)
    _by_versions: dict[int, int] = field(default_factory=dict)

    def _numbers_of(self, before: Numbers, after: Numbers) -> Numbers:
        """Nodes that differ in something else still had the same update."""
        versions = self.figures.past.software
        pairs, places = np.unique(before * len(versions) + after, return_inverse=True)
        for pair in (pair for pair in pairs.tolist() if pair not in self._by_versions):
            update = update_between(*(versions[each] for each in divmod(pair, len(versions))))
            self._by_versions[pair] = self._numbers.setdefault(update, len(self._numbers))
        return np.array([self._by_versions[pair] for pair in pairs.tolist()], dtype=np.int64)[places]

    def steps(self, series: Series, table: Floats, sigma: float, least: Least) -> list[Step]:
        """Those that stand out from the noise. With too few nodes to tell, only a large loss that lasts is one."""
        software, nodes = self.figures.software[series.runs], self.figures.nodes[series.runs]
        is_known = np.isfinite(table[:, :-1]) & np.isfinite(table[:, 1:])
        rows, columns = np.nonzero((software[:, 1:] != software[:, :-1]) & is_known)
        if not rows.size:
            return []
        columns += 1
        numbers = self._numbers_of(software[rows, columns - 1], software[rows, columns])
        jumps, count = _jumps(table, rows, columns), len(self.figures.past.nodes)
        witnesses = np.bincount(np.unique(numbers * count + nodes[rows, columns]) // count)
        order = np.argsort(numbers, kind="stable")
        ends = np.searchsorted(numbers[order], np.arange(len(witnesses) + 1))
        updates, found, large = list(self._numbers), [], _LARGE * least.lasting
        for number in np.union1d(np.flatnonzero(witnesses >= WITNESSES), numbers[jumps <= -large]).tolist():
            own = order[ends[number] : ends[number + 1]]
            size, seen_on = float(np.median(jumps[own])), int(witnesses[number])
            is_clear = abs(size) >= max(_SMALLEST * least.lasting, _SURE * sigma / seen_on**0.5)
            has_lasted = size <= -large and columns[own].min() < table.shape[1] - 1
            if is_clear and (seen_on >= WITNESSES or has_lasted):
                found.append(Step(updates[number], size, seen_on, rows[own], columns[own]))
        return found


def sizes(steps: list[Step], table: Floats, least: Least) -> Floats:
    """Each step at its first run, and zero elsewhere. A part that missed the others' gain has not declined."""
    found = np.zeros_like(table)
    for step in steps:
        own = table[step.rows, step.columns] - table[step.rows, step.columns - 1]
        found[step.rows, step.columns] = np.minimum(step.size, np.maximum(own, 0) + least.trace)
    return found
