"""Compares limits, joins them, and writes them down. Pure."""

from collections.abc import Sequence
from typing import Any

from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.judge.measurement import judge, with_limit
from pytest_gpuaccept.record.model import SEVERITY, Measurement
from pytest_gpuaccept.spec.limits import NO_SOURCE, Limit

_MIB = 1 << 20


def as_applied(entry: Measurement) -> Limit | None:
    """The limit that the run held it to."""
    bounds = entry.min, entry.max, entry.warn
    if bounds == (None, None, None):
        return None
    origin, _, source = (entry.source or "").partition("; ")
    return Limit(entry.unit, source or NO_SOURCE, origin, *bounds, higher_is_better=entry.higher_is_better)


def entry_of(limit: Limit | None) -> dict[str, Any] | str:
    """As a file states it."""
    if limit is None:
        return "none"
    figures = {"min": limit.min, "max": limit.max, "warn": limit.warn}
    if limit.warn is not None and (limit.min if limit.higher_is_better else limit.max) is not None:
        figures["reference"] = limit.reference  # Otherwise it would stand in for the bound that is missing.
    entry = {key: f"{value:.15g} {limit.unit}".strip() for key, value in figures.items() if value is not None}
    if size := limit.size_bytes:
        entry["size"] = f"{size} B" if size % _MIB else f"{size // _MIB} MiB"
    return entry | {"source": brief(limit.source)}


def bounds_of(limit: Limit) -> tuple[float | None, ...]:
    return limit.min, limit.max, limit.warn


def hardest(limits: Sequence[Limit]) -> Limit:
    """It fails whatever one of them fails, and at least warns of what one of them warns of."""

    def every(key: str) -> list[float]:
        return [value for limit in limits if (value := getattr(limit, key)) is not None]

    first = limits[0]
    harder, failing = (max, "min") if first.higher_is_better else (min, "max")
    return Limit(
        first.unit,
        first.source,
        first.origin,
        min=max(every("min"), default=None),
        max=min(every("max"), default=None),
        warn=harder(every("warn") + every(failing), default=None),
        reference=harder(every("reference"), default=None),  # Other limits are derived from it.
        higher_is_better=first.higher_is_better,
    )


def is_as_hard(limit: Limit | None, other: Limit | None) -> bool:
    if limit is None or other is None:
        return other is None
    return bounds_of(hardest([limit])) == bounds_of(hardest([limit, other]))


def can_be_met(limit: Limit) -> bool:
    in_order = [bound for bound in (limit.min, limit.warn, limit.max) if bound is not None]
    return in_order == sorted(in_order)


def severity(entry: Measurement, limit: Limit | None) -> int:
    return SEVERITY[judge(with_limit(entry, limit)).outcome]
