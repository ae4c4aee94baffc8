"""Holds a measurement to its limit. A run, a fleet, an import and a rejudgement all do it here."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.stats import robust_sigma
from pytest_gpuaccept.core.text import figure, printable
from pytest_gpuaccept.judge.finding import NO_LIMITS, Finding, error, failed, passed, warning
from pytest_gpuaccept.record.model import Measurement
from pytest_gpuaccept.spec.job_limits import limit_of_job
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.metrics import FABRIC_BUSBW, METRICS
from pytest_gpuaccept.spec.nvls import limit_as_measured
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.wear import WEAR

ABOVE_PEAK = 1.1
LIMIT_OF = "limit of"  # The detail of an imported run on several hosts that names the metric whose limit applies.
NO_GPU_COUNT = "no SKU says how many GPUs a node has"  # So starts the reason why a collective had no limit.
_WORN = "The part is more worn than the SKU allows. Have it examined or replaced, or waive this with a bound."


def _rounded(value: float) -> float:
    return float(f"{value:.7g}")


def is_impossible(value: float, ceiling: float | None) -> bool:
    return ceiling is not None and value > ABOVE_PEAK * ceiling


def ceiling_by_sku(sku: Sku, metric: str) -> float | None:
    """For an imported figure, where there is no part to ask."""
    if metric.startswith("rdma."):  # In loopback a NIC can pass its line rate, but not twice over.
        return 2 * (sku.declared.nics.rate or 0) or None
    return sku.gpu_model.ceiling(metric) if sku.gpu_model else None


def is_large_enough(size_bytes: float, wanted_bytes: int) -> bool:
    """Whether an imported row may be held to a limit for that size. A larger message is no slower.

    nccl-tests trims a size to a multiple of its ranks.
    """
    return size_bytes >= 0.99 * wanted_bytes


def is_near_enough(size_bytes: float, wanted_bytes: int) -> bool:
    """Half the size will do from 4 GiB on. Published sweeps gain under 4% after that."""
    return is_large_enough(size_bytes, min(wanted_bytes, max(wanted_bytes // 2, 4 << 30)))


def imported_limit(sku: Sku, metric: str, details: Mapping[str, str | float]) -> Limit | None:
    if LIMIT_OF in details and metric.startswith("nccl."):
        collective = metric.split(".")[1]
        return limit_of_job(sku, collective, str(details[LIMIT_OF]), int(details["hosts"]), int(details["ranks"]))
    if LIMIT_OF in details:
        return sku.limit_at(str(details[LIMIT_OF]), int(details["hosts"]))
    return limit_as_measured(sku, sku.gpu_model, metric, sku.limit(metric), details)


def _valid_value(entry: Measurement) -> float | None:
    is_rate = entry.metric in METRICS and entry.metric not in WEAR and entry.unit not in ("%", "C")
    if entry.value is None or (is_rate and entry.value <= 0):
        return None
    return entry.value


def with_limit(entry: Measurement, limit: Limit | None) -> Measurement:
    """In place of the limit that it had. It takes none if it says why it is not judged."""
    if limit is None or entry.not_judged_because:
        return replace(entry, min=None, max=None, warn=None, judged=False, derived=False, source=None, beyond_peak=None)
    value = _valid_value(entry)
    return replace(
        entry,
        min=limit.min,
        max=limit.max,
        warn=limit.warn,
        judged=value is not None and not is_impossible(value, entry.ceiling),
        higher_is_better=limit.higher_is_better,
        derived=limit.derived,
        source=f"{limit.origin}; {limit.source}",
        beyond_peak=limit.beyond_peak,
    )


def value_of(metric: str, samples: Sequence[float]) -> float:
    """Their median. At a power cap that would jump between the levels of the controller's cycle, so it is the mean."""
    return fmean(samples) if metric in METRICS and METRICS[metric].at_power_cap else median(samples)


def _sampled(metric: str, attempts: Sequence[Sequence[float]], unit: str) -> Measurement:
    """It has no value unless every sample is a number."""
    samples = [float(sample) for attempt in attempts for sample in attempt]
    finite = [_rounded(sample) for sample in samples if math.isfinite(sample)]
    entry = Measurement(printable(metric), None, printable(unit), samples=finite)
    if not samples or len(finite) < len(samples):
        return entry
    entry.value = value_of(metric, samples)
    if entry.value and len(samples) > 1:
        entry.spread_percent = round(100 * robust_sigma(samples) / abs(entry.value), 2)
    if len(attempts) > 1:
        entry.attempts = [{"value": _rounded(value_of(metric, each)), "samples": len(each)} for each in attempts]
    return entry


def measurement(
    metric: str,
    attempts: Sequence[Sequence[float]],
    limit: Limit | None,
    *,
    unit: str = "",
    ceiling: float | None = None,
    details: Mapping[str, str | float] | None = None,
    not_judged_because: str | None = None,
) -> Measurement:
    """The record's entry for the samples of each attempt. `unit` is for a metric that is not one of ours."""
    entry = _sampled(metric, attempts, unit)
    if ceiling:
        entry.ceiling = float(ceiling)
    if known := METRICS.get(metric):
        entry.unit, entry.higher_is_better = known.unit, known.higher_is_better
    entry.details = {key: printable(each) if isinstance(each, str) else each for key, each in (details or {}).items()}
    if not_judged_because:
        entry.not_judged_because = entry.details["not judged because"] = printable(not_judged_because)
    return with_limit(entry, limit)


def _flaw(entry: Measurement, bound: float) -> str | None:
    """Why a healthy part would miss this bound too."""
    if entry.beyond_peak and bound > entry.beyond_peak:
        return f"No such node can do more than {figure(entry.beyond_peak)} {entry.unit}."
    deciding = entry.min if entry.higher_is_better else entry.max
    if entry.metric in METRICS and deciding is None and entry.warn is None:
        return f"That limit faces the wrong way: it takes a '{'min' if entry.higher_is_better else 'max'}'."
    return None


class _Miss(NamedTuple):
    relation: str
    bound: float
    is_firm: bool


def _missed(entry: Measurement, value: float) -> list[_Miss]:
    """The bounds that the value misses, the firm ones first."""
    missed = []
    if entry.min is not None and value < entry.min:
        missed.append(_Miss(">=", entry.min, is_firm=True))
    if entry.max is not None and value > entry.max:
        missed.append(_Miss("<=", entry.max, is_firm=True))
    if entry.warn is not None and entry.higher_is_better and value < entry.warn:
        missed.append(_Miss(">=", entry.warn, is_firm=False))
    if entry.warn is not None and not entry.higher_is_better and value > entry.warn:
        missed.append(_Miss("<=", entry.warn, is_firm=False))
    return missed


def misses(entry: Measurement) -> tuple[bool, bool]:
    """Whether it fails its limit, and whether it warns."""
    if entry.value is None:
        return False, False
    firm = [miss.is_firm for miss in _missed(entry, entry.value)]
    return True in firm, False in firm


def _shortfall(entry: Measurement, value: float, unit: str, miss: _Miss) -> Finding:
    found, needed = figure(value), figure(miss.bound)
    if found == needed:
        found, needed = f"{value:.9g}", f"{miss.bound:.9g}"
    verb = "needs" if miss.is_firm else "should be"
    message = f"{entry.metric} {found}{unit}, {verb} {miss.relation} {needed}{unit} ({entry.source})."
    if flaw := _flaw(entry, miss.bound):
        action = "Correct that limit. `gpuaccept sku check` lists such limits."
        return (error if miss.is_firm else warning)("setup", f"{message} {flaw}", action, NO_LIMITS)
    return (failed if miss.is_firm else warning)("hardware", message, _WORN if entry.metric in WEAR else "")


def judge(entry: Measurement) -> Finding:
    """A measurement against the limits and the physical ceiling that it carries."""
    value, ceiling, unit = _valid_value(entry), entry.ceiling, f" {entry.unit}".rstrip()
    if value is None:
        return error("setup", f"{entry.metric} has no valid value.", "Run it again, and read the evidence.")

    if ceiling and is_impossible(value, ceiling):
        return error(
            "setup",
            f"{entry.metric} {figure(value)}{unit} is over 10% above the physical peak of {figure(ceiling)}{unit}, "
            "so the measurement is wrong.",
            "Check that the SKU names the right GPU model and that the node's clock is right, then run it again.",
        )
    if missed := _missed(entry, value):
        return replace(_shortfall(entry, value, unit, missed[0]), of_limit=True)
    message = f"{entry.metric} {figure(value)}{unit}" + ("." if entry.judged else ", not judged.")
    return replace(passed(message), of_limit=True)


def missed_under(sku: Sku, entry: Measurement) -> Finding | None:
    """For a collective that was imported without a SKU, and is short of this SKU's limit.

    The record lacks the other rows and NCCL's log. Only they show whether the limit applies, and what is to blame.
    """
    if not (entry.not_judged_because or "").startswith(NO_GPU_COUNT):
        return None
    details = entry.details
    if details["hosts"] != 1:
        details = {**details, LIMIT_OF: FABRIC_BUSBW}
    elif details["ranks"] != sku.declared.gpus.count:
        return None
    found = judge(with_limit(replace(entry, not_judged_because=None), imported_limit(sku, entry.metric, details)))
    if found.outcome == "passed":
        return None
    message = f"{found.message} It was imported without a SKU, so the record cannot show whether that is a fault."
    return (error if found.is_bad else warning)("setup", message, "Import the files with this SKU.")
