"""One measurement in two runs, and whether its change is more than noise."""

from dataclasses import dataclass
from typing import Literal

from pytest_gpuaccept.core.stats import median_interval
from pytest_gpuaccept.record.model import Check, Measurement
from pytest_gpuaccept.spec.metrics import CONDITIONS, METRICS, family_of

TOLERANCE = 0.05  # Healthy parts differ by a few percent, and 10% must show.
_POINTS = {"C": 10.0, "%": 5.0}  # Of these a share means nothing, so they are compared by their difference.
Judgement = Literal["worse", "better", "moved", "noise"]


@dataclass(frozen=True)
class Shift:
    """One measurement in both runs."""

    check: Check
    before: Measurement
    after: Measurement
    judgement: Judgement
    blamed: str = ""  # The part whose finding its check only follows from.

    @property
    def part(self) -> str:
        """Each job across nodes counts as a part of its own."""
        if self.check.component == "fleet":
            return self.check.id
        return self.blamed if self.blamed not in ("", "node") else self.check.component

    @property
    def share(self) -> float:
        old, new = self.before.value or 0.0, self.after.value or 0.0
        return (new - old) / abs(old) if old else 0.0

    @property
    def conditions(self) -> list[str]:
        """How it was measured differently."""
        old, new = self.before.details, self.after.details
        return [
            f"{key} {old.get(key)} -> {new.get(key)}"
            for key in (*CONDITIONS, "transport")
            if old.get(key) != new.get(key)
        ]

    @property
    def how(self) -> str:
        """With the job across nodes or the vendor's tool that measured it, if one did."""
        name = self.check.name
        if self.check.component == "fleet":
            return ", ".join([self.check.id, *self.conditions])
        return ", ".join([name, *self.conditions] if name.startswith("vendor.") else self.conditions)


def _range_of(entry: Measurement) -> tuple[float, float]:
    """In which its true value lies. At a power cap the scatter is the controller's cycle, which the value evens out."""
    if not entry.samples or (entry.metric in METRICS and METRICS[entry.metric].at_power_cap):
        return entry.value or 0.0, entry.value or 0.0
    return median_interval(entry.samples)


def judged(before: Measurement, after: Measurement, tolerance: float = TOLERANCE) -> Judgement:
    """A change is beyond the tolerance, and beyond what the samples' own scatter leaves open about the medians."""
    old, new = before.value or 0.0, after.value or 0.0
    if before.unit in _POINTS and not before.metric.startswith("site."):
        return "moved" if abs(new - old) > _POINTS[before.unit] else "noise"
    (low, high), (new_low, new_high) = _range_of(before), _range_of(after)
    family = family_of(before.metric)
    allowed = tolerance * (3 if family and family.noisy else 1) * abs(old)
    if abs(new - old) <= allowed or (new_low <= high and low <= new_high):
        return "noise"
    if before.metric.startswith("site.") and not (before.judged or after.judged):
        return "moved"  # Only a limit says which way is better.
    higher_is_better = after.higher_is_better if after.judged else before.higher_is_better
    return "better" if (new > old) == higher_is_better else "worse"
