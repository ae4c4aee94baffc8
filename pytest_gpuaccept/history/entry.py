"""What the database keeps of a run: its parts, its figures, and all that `standing` needs to know of it."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.history.parts import parts_of
from pytest_gpuaccept.record.identity import NodeIdentity, NumaIdentity
from pytest_gpuaccept.record.model import Check, Measurement, Record, SkuIdentity, Verdict
from pytest_gpuaccept.record.verdict import VERDICTS
from pytest_gpuaccept.results.diff import has_valid_figures
from pytest_gpuaccept.runs.parts import kind_of
from pytest_gpuaccept.runs.run import Run, is_failure, measured_ids
from pytest_gpuaccept.spec.metrics import CONDITIONS
from pytest_gpuaccept.spec.wear import COVERS, WEAR, PartKind

_CONDITIONS = (*CONDITIONS, "threads")  # A job that was granted fewer cores has not declined.


class Column(NamedTuple):
    """What one of a run's figures is of."""

    check_id: str
    part: PartKind
    component: str
    metric: str
    unit: str
    conditions: str  # Two figures are compared only if these are equal.
    higher_is_better: bool
    judged: bool


class Layout(NamedTuple):
    """What runs of one plan on like nodes share."""

    columns: tuple[Column, ...]
    measured: frozenset[str]
    clauses: tuple[str, ...]  # The keys of the SKU.


_column = lru_cache(maxsize=1 << 14)(Column)


@lru_cache(maxsize=1 << 10)
def _shared(value: Any) -> Any:
    """The first that was equal. A folder may hold a year of a fleet's runs, which differ in little."""
    return value


def _plan_of(record: Record) -> str:
    words = [f"plan {record.plan}"]
    if record.effort and record.effort.min_time_s:
        words.append(f"min_time {record.effort.min_time_s:g} s")
    if record.effort and any(check.id.startswith("burn_in.") for check in record.checks):
        words.append(f"burn-in {record.effort.burn_in_s:g} s")
    if record.partial:
        words.append("part of the node")
    return ", ".join(words)


def _own_figures(checks: Iterable[Check]) -> Iterator[tuple[Check, Measurement, float]]:
    """Those of this very run that tell of the hardware. Other work on the node, say, has spoiled the others."""
    for check in checks:
        if not check.measurements or check.carried_from:
            continue
        is_sound = has_valid_figures(check) and not (check.explanation and check.cause != "hardware")
        for entry in check.measurements:
            if entry.value is not None and (entry.metric in WEAR or (is_sound and not entry.not_judged_because)):
                yield check, entry, entry.value


def _software(record: Record) -> dict[str, str]:
    """All that somebody may have changed, and that can move a figure."""
    node, gpus = record.node, record.telemetry.gpus if record.telemetry else ()
    found: dict[str, set[str | None]] = {
        "BIOS": {node.bios_version},
        "VBIOS": {gpu.vbios for gpu in node.gpus},
        "NIC firmware": {nic.firmware for nic in node.nics},
        "power limit": {f"{gpu.limits['power_w']:g} W" for gpu in gpus if "power_w" in gpu.limits},
        "gpuaccept": {record.version},
    }
    spelled = {name: " and ".join(sorted(filter(None, versions))) for name, versions in found.items()}
    return node.software | {name: text for name, text in spelled.items() if text}


def _bears_on_standing(check: Check) -> bool:
    if check.outcome in ("passed", "skipped"):
        return bool(check.repaired)
    if check.is_bad:
        return is_failure(check) or not check.consequence_of
    return not (check.not_examined or check.blocked)


def shortened(check: Check) -> Check:
    entries = [replace(entry, samples=[], details={}) for entry in check.performance]
    return replace(check, measurements=entries, message=brief(check.message, 600), evidence=[])


@dataclass
class Entry:
    """Making one cuts the run's record down."""

    run: Run
    follows: str | None = None  # The run before it in its folder.
    compared: int = 0  # Among how many nodes of its kind a fleet has compared it.
    misdated: str | None = None  # What its node's clock said, if that cannot be right.

    def __post_init__(self) -> None:
        record = self.run.record
        self.software = _software(record)
        self.kind = kind_of(replace(record, sku=SkuIdentity("")))
        self.parts, self._plan = parts_of(record.node), _plan_of(record)
        self._columns: tuple[Column, ...] = ()
        self.figures = array("d")
        self._add_figures(record.checks)
        self.run.measured = _shared(self.run.measured)
        self._clauses = _shared(tuple(clause.key for clause in record.sku.clauses or ()))
        record.checks = [shortened(check) for check in record.checks if _bears_on_standing(check)]
        record.sku, record.telemetry = replace(record.sku, clauses=None, description="", source=""), None
        record.burn_in = record.burn_in and record.burn_in.in_brief()

    def _add_figures(self, checks: Iterable[Check]) -> None:
        kinds: dict[str, PartKind] = {part.component: part.kind for part in self.parts if part.kind in ("gpu", "nic")}
        disks = {part.serial: part.component for part in self.parts if part.kind == "nvme" and part.serial}
        columns = []
        seen: dict[tuple[str, str], int] = {}
        for check, entry, value in _own_figures(checks):
            part, component, conditions = kinds.get(check.component, "node"), check.component, self._plan
            if wear := WEAR.get(entry.metric):
                part, conditions = wear.part, self._plan if wear.under_load else str(entry.details.get(COVERS, ""))
                if part == "nvme":  # With multipath, a disk and its controller have different numbers.
                    component = disks.get(str(entry.details.get("serial")), component)
            elif entry.details:
                conditions += "".join([f", {key} {entry.details[key]}" for key in _CONDITIONS if key in entry.details])
            count = seen[check.id, entry.metric] = seen.get((check.id, entry.metric), 0) + 1
            if count > 1:
                conditions += f", value {count} of its check"
            what = entry.metric, entry.unit, conditions, entry.higher_is_better, entry.judged
            columns.append(_column(check.id, part, component, *what))
            self.figures.append(value if float(value).is_integer() else float(f"{value:.6g}"))
        if columns:
            self._columns = _shared((*self._columns, *columns))

    def add_what_its_fleet_found(self) -> None:
        self._add_figures(self.run.with_others)

    @property
    def sha256(self) -> str | None:
        """Of its record as the node wrote it. A damaged run has none, so that a whole copy is still taken."""
        return None if self.run.damage else next(iter(self.run.record.replaces), self.run.sha256)

    @property
    def verdict(self) -> Verdict:
        """With what its fleet found."""
        outcomes = {check.outcome for check in self.run.with_others}
        verdicts = ["incomplete" if self.run.damage else self.run.record.verdict]
        if "failed" in outcomes:
            verdicts.append("rejected")
        if "error" in outcomes:
            verdicts.append("incomplete")
        return next(verdict for verdict in VERDICTS if verdict in verdicts)

    @property
    def layout(self) -> Layout:
        return Layout(self._columns, self.run.measured | measured_ids(self.run.with_others), self._clauses)

    @property
    def hardware(self) -> NodeIdentity:
        """Without its name, and without what differs from boot to boot."""
        node = self.run.record.node
        numa_nodes = [NumaIdentity(each.id, each.cpus) for each in node.numa_nodes]
        return replace(
            node, hostname="", software={}, memory_bytes=None, numa_nodes=numa_nodes, dimms=[], needs_root=[]
        )

    @property
    def record(self) -> Record:
        """Without its hardware, and without its plain passes. `replaces` has every digest that it has had."""
        run, record = self.run, self.run.record
        of_fleet = [shortened(check) for check in run.with_others if _bears_on_standing(check)]
        return replace(
            record,
            node=NodeIdentity(run.host),
            checks=[*record.checks, *of_fleet],
            follows=[*run.follows, *filter(None, [self.follows])],
            replaces=[*record.replaces, run.sha256] if run.sha256 and not run.damage else [],
            left_out=record.left_out[:1],  # That there was any.
            summary="",
            command=[],
            notes=[],
            attempts=[],
            unused_limits=[],
            limits_for_the_fleet=[],
        )
