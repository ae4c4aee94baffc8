"""Cuts records down, so that those of ten thousand nodes fit into memory."""

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_gpuaccept.core.shipped import SITE_NAMESAKE
from pytest_gpuaccept.record.model import Check, Measurement, SkuIdentity
from pytest_gpuaccept.runs.run import Run


def _needed(checks: list[Check]) -> list[Check]:
    """Those that measured, found, noted or judged something. One pass stays too, so that the verdict is the same."""
    one_pass = next((check for check in checks if check.outcome == "passed"), None)
    judging = {check.name for check in checks if check.clauses}
    return [
        check
        for check in checks
        if check.measurements
        or check.repaired
        or check.note
        or check is one_pass
        or check.outcome not in ("passed", "skipped")
        or check.blocked
        or check.id.startswith(SITE_NAMESAKE)
        or check.name in judging
    ]


def _with_figures_of(own: Measurement, usual: Measurement) -> Measurement:
    details = usual.details if usual.details == own.details else own.details
    return replace(usual, value=own.value, details=details, samples=own.samples or usual.samples)


@dataclass
class Slimmer:
    """Nodes of one SKU differ in little but their figures. Their records share the rest, so nobody may change it."""

    keep_samples: bool = False
    _skus: dict[str, SkuIdentity] = field(default_factory=dict)
    _checks: dict[str, dict[str, Check]] = field(default_factory=dict)  # The last that passed, by SKU and id.
    _id_sets: dict[frozenset[str], frozenset[str]] = field(default_factory=dict)

    def _slim_check(self, check: Check, known: dict[str, Check]) -> Check:
        if not self.keep_samples:
            for entry in check.measurements:
                entry.samples = []
        if check.outcome != "passed" or check.repaired:
            return check
        check.message, check.part, check.duration_s = "", "", 0.0
        for entry in check.measurements:
            entry.spread_percent = None
        shared = known.get(check.id)
        if shared and check.measurements:
            shared = replace(shared, measurements=[*map(_with_figures_of, check.measurements, shared.measurements)])
        if shared and shared == check:
            return shared
        known[check.id] = check
        return check

    def cut_down(self, run: Run) -> None:
        """Of a plain pass, only what was measured and judged stays. Of wear, only what has a limit."""
        record, run.measured = run.record, self._id_sets.setdefault(run.measured, run.measured)
        for check in (check for check in record.checks if check.measurements):
            check.measurements = check.performance
        known = self._checks.setdefault(record.sku.sha256, {})
        record.checks = [self._slim_check(check, known) for check in _needed(record.checks)]
        record.telemetry = None
        record.burn_in = record.burn_in and record.burn_in.in_brief()
        if (usual := self._skus.setdefault(record.sku.sha256, record.sku)) == record.sku:
            record.sku = usual


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """The records hold no cycles. Searching them for some, again and again, would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
