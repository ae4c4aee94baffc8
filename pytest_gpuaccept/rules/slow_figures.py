"""What shows that a figure is too slow when it was not measured in the way that its limit assumes."""

from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.judge.finding import Finding, failed, warning
from pytest_gpuaccept.judge.siblings import FAR_BEHIND
from pytest_gpuaccept.spec.limits import Limit

GENEROUS = 1 / 4  # The share of a limit that a healthy part reaches with any usual settings.
_AT_ANOTHER_SIZE = 2 / 3


def bound_of(limit: Limit | None, share: float = 1.0) -> float | None:
    return limit.bound * share if limit and limit.bound and limit.higher_is_better else None


def at_size(rate: float, size_bytes: int, overhead_s: float, bytes_per_unit: float = 1e9) -> float:
    """What is left of a rate when each message also costs a fixed time."""
    amount = size_bytes / bytes_per_unit
    return amount / (overhead_s + amount / rate)


def _far_below(what: str, value: float, unit: str, least: float) -> str:
    return f"{what} is {figure(value)} {unit}, below even a generous bound of {figure(least)} {unit} for such a run."


def too_slow(what: str, value: float, unit: str, expected: float | None) -> Finding | None:
    """`expected` is the nearest limit, scaled to this run. The settings differ in more than size, so it only warns."""
    if expected is None or value >= GENEROUS * expected:
        return None
    return warning("hardware", _far_below(what, value, unit, GENEROUS * expected))


def too_slow_for_its_size(what: str, value: float, limit: Limit, expected: float) -> Finding | None:
    """For a run that differs from its limit's only in the size of message. `expected` allows for that size."""
    if limit.min and value < GENEROUS * expected:
        return failed("hardware", _far_below(what, value, limit.unit, GENEROUS * expected))
    if value < _AT_ANOTHER_SIZE * expected:
        return warning("hardware", _far_below(what, value, limit.unit, _AT_ANOTHER_SIZE * expected))
    return None


def unsteady(rates: Sequence[float], unit: str) -> Finding | None:
    """The rows of one run that measure the same thing."""
    slow = [rate for rate in rates if rate < (1 - FAR_BEHIND) * max(rates)]
    if not slow:
        return None
    message = f"{len(slow)} of {len(rates)} rows of this size are slow: {figure(min(slow))} {unit} beside "
    return replace(warning("hardware", f"{message}{figure(max(rates))} {unit}."), by_siblings=True)


def explained(found: Finding, reason: Finding | None) -> Finding:
    """The `reason` takes the blame for a slow figure from the hardware."""
    if reason is None or found.outcome == "passed":
        return found
    found = replace(found, message=f"{found.message} {reason.message}", explanation=reason.explanation)
    return replace(found, cause=reason.cause, action=reason.action, fault=reason.fault)


def behind_siblings(share: float, *, fails: bool, who: str = "It") -> Finding:
    message = f"{who} is {share:.0%} slower than the others that were measured in the same way."
    return replace((failed if fails else warning)("hardware", message), by_siblings=True)
