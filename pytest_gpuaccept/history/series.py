"""Lines up the figures of the last year: for each thing that was measured, a table with a row for each part."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.history.clocks import YEAR_DAYS
from pytest_gpuaccept.history.database import Database
from pytest_gpuaccept.history.entry import Column
from pytest_gpuaccept.history.past import Past, PastRun
from pytest_gpuaccept.history.stays import Stay, Stays
from pytest_gpuaccept.history.trend import FEWEST_COLUMNS, Floats, Numbers
from pytest_gpuaccept.spec.metrics import SITE_PREFIX, family_of
from pytest_gpuaccept.spec.wear import GPU_TEMPERATURE, WEAR, PartKind

_MOST_COLUMNS = 64  # Of a longer series, the latest half of these and an even choice of the earlier runs.


class Measure(NamedTuple):
    """Figures are alike if all this is."""

    metric: str
    unit: str
    check: str  # Without the part.
    conditions: str
    hardware: str  # The kind of node.
    part: PartKind
    higher_is_better: bool

    @property
    def moves_with_the_part(self) -> bool:
        """A copy's rate or a temperature depends on the slot too, so in another slot it begins anew."""
        if wear := WEAR.get(self.metric):
            return wear.kind == "count"
        family = family_of(self.metric)
        return self.part == "gpu" and family is not None and family.area == "GPU"


def _measure_of(column: Column, hardware: str, origin: str) -> Measure:
    check = CheckId.parse(column.check_id)
    name = check.name if check.subject == "node" else str(check)  # Each NUMA node, say, is a measure of its own.
    if column.part != "node":
        name = f"{check.name} {check.parameter(column.component)}".strip()
    if wear := WEAR.get(column.metric):
        name, hardware = "", origin if wear.kind == "count" else hardware
    return Measure(column.metric, column.unit, name, column.conditions, hardware, column.part, column.higher_is_better)


def _followed(columns: Sequence[Column]) -> Iterator[tuple[int, Column]]:
    """Each with its position. Earlier releases had a GPU's temperature only under its other name."""
    has_both_names = any(column.metric == GPU_TEMPERATURE for column in columns)
    for position, column in enumerate(columns):
        if column.metric == "gpu.temperature":
            if not has_both_names:
                yield position, column._replace(metric=GPU_TEMPERATURE)
        elif column.judged or not column.metric.startswith(SITE_PREFIX):  # Only a limit says which way is better.
            yield position, column


@dataclass
class Series:
    """Tables of the same shape, as `trend` takes them. Where there is no value, the numbers are -1."""

    measure: Measure
    values: Floats
    runs: Numbers  # Places in `Past.runs`.
    stays: Numbers  # Places in `Stays.every`.

    @property
    def has_a_past(self) -> bool:
        return bool((self.runs[:, -2] >= 0).any())


class Points(NamedTuple):
    """The same in full: all series one after the other, each oldest first."""

    values: Floats
    runs: Numbers
    stays: Numbers
    lengths: Numbers


@dataclass
class _Block:
    """The runs with one layout, on one kind of node."""

    runs: Numbers
    fittings: Numbers
    values: Floats


def _places_in_a_table(lengths: Numbers) -> Numbers:
    """For series that lie one after the other in a list: the place there of each cell of their table."""
    width = min(max(int(lengths.max()), FEWEST_COLUMNS), _MOST_COLUMNS)
    places = lengths[:, None] - width + np.arange(width)
    if (is_long := lengths > width).any():
        half = width // 2
        places[is_long, :half] = np.arange(half) * (lengths[is_long, None] - half) // half
    return np.where(places < 0, -1, places + (np.cumsum(lengths) - lengths)[:, None])


class Figures:
    def __init__(self, database: Database, past: Past, stays: Stays) -> None:
        self.past, self.stays = past, stays
        self.times_s = np.array([run.time_s for run in past.runs])
        self.software = np.array([run.software for run in past.runs], dtype=np.int64)
        self.nodes = np.zeros(len(past.runs), dtype=np.int64)  # Of each run, its place in `Past.nodes`.
        for number, node in enumerate(past.nodes):
            self.nodes[[run.number for run in node.runs]] = number
        repairs = ([run.number for run in node.runs if run.run.record.repaired] for node in past.nodes)
        self.last_repairs = np.array([max(numbers, default=-1) for numbers in repairs])  # By node.
        self.is_in_place = np.array([not stay.is_over for stay in stays.every], dtype=bool)
        self.part_numbers = np.array([stay.part_number for stay in stays.every], dtype=np.int64)
        self._fitted: dict[tuple[str, str], Numbers] = {}
        self._columns: dict[Measure, list[tuple[_Block, int, Column]]] = defaultdict(list)
        self._read(database)

    def _kind_of(self, run: PastRun) -> str:
        """As its machine is now, so that a CPU which an update has renamed does not cut its series in two."""
        return self.past.kinds[self.stays.fitted(run)["node", "node"].last.hardware]

    def _read(self, database: Database) -> None:
        alike = defaultdict(list)
        for each in (each for each in self.past.runs if each.saw_the_node and self.past.is_within(YEAR_DAYS, each)):
            alike[each.layout, self._kind_of(each), each.run.record.label].append(each)
        rows: dict[int, tuple[_Block, int]] = {}
        for (layout, hardware, origin), runs in alike.items():
            columns = self.past.layouts[layout].columns
            numbers, fittings = [run.number for run in runs], [self.stays.fitting_of[run] for run in runs]
            block = _Block(np.array(numbers), np.array(fittings), np.full((len(runs), len(columns)), np.nan))
            rows |= {run.id: (block, row) for row, run in enumerate(runs)}
            for position, column in _followed(columns):
                self._columns[_measure_of(column, hardware, origin)].append((block, position, column))
        decode = msgspec.json.Decoder(list[float]).decode
        for run, content in database.sql.execute("SELECT run, list FROM figures"):
            if run in rows:
                block, row = rows[run]
                block.values[row] = decode(content)

    @property
    def measures(self) -> list[Measure]:
        return list(self._columns)

    def _stays_at(self, column: Column) -> Numbers:
        """In each fitting, the stay whose figure it is. A cable whose serial is not known goes with its port."""
        key = column.part, "node" if column.part == "node" else column.component
        if key not in self._fitted:
            other = ("nic", column.component) if column.part == "cable" else key
            found = (fitted.get(key) or fitted.get(other) for fitted in self.stays.fittings)
            self._fitted[key] = np.array([stay.number if stay else -1 for stay in found], dtype=np.int64)
        return self._fitted[key]

    def is_always_zero(self, measure: Measure) -> bool:
        return not any(block.values[:, position].any() for block, position, _ in self._columns[measure])

    def points(self, measure: Measure) -> Points | None:
        own = self._columns[measure]
        values = np.concatenate([block.values[:, position] for block, position, _ in own])
        runs = np.concatenate([block.runs for block, _, _ in own])
        stays = np.concatenate([self._stays_at(column)[block.fittings] for block, _, column in own])
        known = np.flatnonzero((stays >= 0) & np.isfinite(values))
        if not known.size:
            return None
        subjects = self.part_numbers[stays[known]] if measure.moves_with_the_part else stays[known]
        order = known[np.argsort(subjects * len(self.times_s) + runs[known])]
        lengths = np.bincount(subjects)
        return Points(values[order], runs[order], stays[order], lengths[lengths > 0])

    def series(self, measure: Measure) -> Series | None:
        if not (points := self.points(measure)):
            return None
        places = _places_in_a_table(points.lengths)
        return Series(
            measure,
            np.where(places < 0, np.nan, points.values[places]),
            np.where(places < 0, -1, points.runs[places]),
            np.where(places < 0, -1, points.stays[places]),
        )

    def latest(self, series: Series, row: int) -> tuple[Stay, PastRun]:
        return self.stays.every[series.stays[row, -1]], self.past.runs[series.runs[row, -1]]
