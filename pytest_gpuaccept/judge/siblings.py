"""Compares parts of the same kind with each other over the same iterations."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, median
from typing import TypeVar

from pytest_gpuaccept.core.stats import robust_sigma
from pytest_gpuaccept.spec.plan import SiblingRule

T = TypeVar("T")
_NARROWEST, _WIDEST = 0.04, 0.07  # The band: healthy parts differ by a few percent, and 10% must show.
FAR_BEHIND = 0.15
_DIP = 0.06
_TOO_OFTEN = 0.05
_CONTROLLER_DIP = 0.15  # An H100's power controller takes 11% at a time.


def _sigma(values: Sequence[float]) -> float:
    """As statistics.pstdev, whose exact fractions would take minutes on a fleet's samples."""
    mean = fmean(values)
    return math.sqrt(fmean([(value - mean) ** 2 for value in values]))


def _cnp(rates: Mapping[str, Sequence[float]], others: str) -> dict[str, str]:
    """Alibaba Cloud's rule, exactly. A slow part widens its own band, so a group of eight hides it."""
    iterations = list(zip(*rates.values(), strict=False))
    bands = [(centre := median(row), max(0.03 * centre, 4 * _sigma(row))) for row in iterations]
    found = {}
    for name, own in rates.items():
        outside = sum(abs(rate - centre) > width for rate, (centre, width) in zip(own, bands, strict=False))
        if outside > _TOO_OFTEN * len(iterations):
            found[name] = f"outside {others}' band in {outside} of {len(iterations)} iterations (the cnp rule)"
    return found


def _steadily_slow(levels: Mapping[str, float], others: str) -> dict[str, str]:
    values = list(levels.values())
    if len(values) > 2:
        centre = median(values)
        band = min(_WIDEST, max(_NARROWEST, 4 * robust_sigma(values) / centre))
    else:
        centre, band = max(values), _WIDEST
    return {
        name: f"{1 - level / centre:.0%} slower than {others}"
        for name, level in levels.items()
        if level < centre * (1 - band)
    }


def _slow_at_times(rates: Mapping[str, Sequence[float]], levels: Mapping[str, float], others: str) -> dict[str, str]:
    """Each part against its own level, less the dips that the others share in that iteration."""
    shares = ([rate / levels[name] for rate in own] for name, own in rates.items())
    iterations = []
    for row in zip(*shares, strict=False):
        centre = min(1.0, median(row) if len(row) > 2 else max(row))
        iterations.append([share / centre for share in row])
    columns = dict(zip(rates, zip(*iterations, strict=True), strict=True))
    dip = max(_DIP, 5 * median(map(robust_sigma, columns.values())))
    dips = {name: sum(share < 1 - dip for share in column) for name, column in columns.items()}
    usual = _usual(list(dips.values()))
    return {
        name: f"over {dip:.0%} slower than {others} in {count} of {len(iterations)} iterations"
        for name, count in dips.items()
        if count >= 3 and count - usual > _TOO_OFTEN * len(iterations)
    }


def _top_level(rates: Sequence[float]) -> float:
    """The upper quartile: what a GPU does between the dips, wherever in their cycle the samples begin."""
    return sorted(rates)[len(rates) * 3 // 4]


def _usual(values: Sequence[float]) -> float:
    """Of something that is bad. Of two parts, the better one counts."""
    return median(values) if len(values) > 2 else min(values)


def _deep_dips(rates: Mapping[str, Sequence[float]], tops: Mapping[str, float], others: str) -> dict[str, str]:
    """Those that a power controller does not explain: they are far deeper than the siblings' own."""
    depths = {name: sorted(1 - rate / tops[name] for rate in own) for name, own in rates.items()}
    deep = max(_CONTROLLER_DIP, 1.5 * _usual([own[len(own) * 9 // 10] for own in depths.values()]))
    counts = {name: sum(depth > deep for depth in own) for name, own in depths.items()}
    usual = _usual([count / len(rates[name]) for name, count in counts.items()])
    return {
        name: f"over {deep:.0%} slower than {others} in {count} of {len(rates[name])} iterations"
        for name, count in counts.items()
        if count >= 3 and count / len(rates[name]) - usual > _TOO_OFTEN
    }


def _slow_at_the_cap(rates: Mapping[str, Sequence[float]], others: str) -> dict[str, str]:
    """Each GPU's controller dips in its own time, so no two iterations are compared. The samples span a whole cycle."""
    tops = {name: _top_level(own) for name, own in rates.items()}
    lags = behind({name: fmean(own) for name, own in rates.items()}, _WIDEST)
    on_average = {name: f"{lag:.0%} slower than {others}" for name, lag in lags.items()}
    return _deep_dips(rates, tops, others) | on_average | _steadily_slow(tops, others)


def _valid(samples: Mapping[str, Sequence[float]]) -> dict[str, Sequence[float]]:
    return {name: own for name, own in samples.items() if own and all(0 < value < math.inf for value in own)}


def outliers(
    samples: Mapping[str, Sequence[float]],
    rule: SiblingRule = "robust",
    *,
    higher_is_better: bool = True,
    simultaneous: bool = True,
    at_power_cap: bool = False,
    others: str = "its siblings",
) -> dict[str, str]:
    """The parts that stand out, each with how. Without `simultaneous`, the default rule compares only levels."""
    valid = _valid(samples)
    if len(valid) < 2:
        return {}
    if rule == "cnp":
        return _cnp(valid, others)
    if at_power_cap:
        return _slow_at_the_cap(valid, others)
    rates = valid if higher_is_better else {name: [1 / value for value in own] for name, own in valid.items()}
    levels = {name: median(own) for name, own in rates.items()}
    if not simultaneous:
        return _steadily_slow(levels, others)
    return _slow_at_times(rates, levels, others) | _steadily_slow(levels, others)


def behind(levels: Mapping[str, float], least_share: float) -> dict[str, float]:
    """The parts that are so far behind the median of the others or further, each with by what share."""
    if len(levels) < 2:
        return {}
    # Whichever slow part is left out, the others have this median.
    usual = median(sorted(levels.values())[1:])
    lags = {name: round(1 - level / usual, 2) for name, level in levels.items()}
    return {name: lag for name, lag in lags.items() if lag >= least_share}


def far_behind(samples: Mapping[str, Sequence[float]], *, at_power_cap: bool = False) -> dict[str, float]:
    """The parts whose rate is FAR_BEHIND."""
    level = fmean if at_power_cap else median
    return behind({name: level(own) for name, own in _valid(samples).items()}, FAR_BEHIND)


def majority(answers: Collection[T]) -> T | None:
    """The answer that more than half of the siblings gave."""
    [(usual, count)] = Counter(answers).most_common(1)
    return usual if 2 * count > len(answers) else None
