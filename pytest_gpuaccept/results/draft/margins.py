"""Where a metric warns and fails, from what a sample of nodes measured. Pure."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from pytest_gpuaccept.core.stats import robust_sigma
from pytest_gpuaccept.judge.siblings import FAR_BEHIND
from pytest_gpuaccept.spec.limits import OF_FEW_MACHINES, OF_MANY_MACHINES, Shares
from pytest_gpuaccept.spec.metrics import Metric

MANY_NODES = 8  # From so many, their spread is known.
_SEVERAL_NODES = 3
_NEAREST_WARN, _NEAREST_FAIL = 0.04, 0.07
_SIGMAS = 4  # A node has hundreds of figures, and none of them should warn by chance.
_FAIL_OVER_WARN = 1.5
_NOISE = 0.02  # By which a part's next run may be worse.
_NOISY_FACTOR = 2
_FEW = 0.2  # More slow nodes than this share are the fleet's spread, and no longer exceptions.
_WIDEST = 0.75


class Reading(NamedTuple):
    host: str
    slot: str  # The check's id, which the same part of every node shares.
    value: float
    passed: bool = True
    failed: bool = False


class Margins(NamedTuple):
    usual: float
    warn: float
    fail: float
    fail_by_spread: float  # Nearer than `fail`, if that had to make room for slow nodes.
    slow: list[str]  # Those nodes.


def _medians(readings: Sequence[Reading]) -> dict[str, float]:
    by_slot = defaultdict(list)
    for each in readings:
        by_slot[each.slot].append(each.value)
    return {slot: median(values) for slot, values in by_slot.items()}


def _shares_for(nodes: int) -> Shares:
    return OF_MANY_MACHINES if nodes >= _SEVERAL_NODES else OF_FEW_MACHINES


class _Sample:
    """A lag is the share by which a value is worse than the usual one."""

    def __init__(self, readings: Sequence[Reading], metric: Metric) -> None:
        self.readings = readings
        self.sign = 1 if metric.higher_is_better else -1
        self.scale = _NOISY_FACTOR if metric.family.noisy else 1
        self.noise = self.scale * _NOISE
        self.nodes = len({each.host for each in readings})
        self.sound = [each for each in readings if each.passed] or readings
        self.medians = _medians(readings if self.nodes >= MANY_NODES else self.sound)
        # Slots may differ by design, and one limit serves them all.
        self.usual = min(self.medians.values(), key=lambda value: self.sign * value)

    def lag(self, value: float) -> float:
        return self.sign * (self.usual - value) / self.usual

    def value(self, lag: float) -> float:
        return float(f"{self.usual * (1 - self.sign * lag):.4g}")

    def beyond(self, lag: float, margin: float) -> float:
        """The lag of a value that is by `margin` worse than one which has that lag."""
        return lag + margin * (1 - self.sign * lag)

    def by_their_spread(self) -> tuple[float, float]:
        sigma = robust_sigma([each.value / self.medians[each.slot] for each in self.readings])
        worst: dict[str, float] = {}
        for each in self.readings:
            worst[each.host] = max(worst.get(each.host, -1), self.lag(each.value))
        of_most_nodes = sorted(worst.values())[-1 - int(_FEW * self.nodes)]
        warn = max(self.scale * _NEAREST_WARN, min(_SIGMAS * sigma, _WIDEST / _FAIL_OVER_WARN), of_most_nodes)
        fail = max(self.scale * _NEAREST_FAIL, min(_FAIL_OVER_WARN * warn, _WIDEST))
        # What does not warn now must not warn in its next run.
        last_good = max(lag for each in self.readings if (lag := self.lag(each.value)) <= warn)
        warn = max(warn, self.beyond(last_good, self.noise))
        return warn, max(fail, self.beyond(warn, self.noise))

    def by_their_lowest(self) -> tuple[float, float]:
        """As the shipped limits follow from published machines."""
        shares = _shares_for(self.nodes)
        lowest = max(lag for each in self.sound if (lag := self.lag(each.value)) < self.scale * FAR_BEHIND)
        return self.beyond(lowest, self.scale * (1 - shares.warn)), self.beyond(lowest, self.scale * (1 - shares.fail))


def margins(readings: Sequence[Reading], metric: Metric) -> Margins:
    """A few slow nodes hardly move the warning. But a part that did not fail in its run does not fail now."""
    sample = _Sample(readings, metric)
    warn, fail = sample.by_their_spread() if sample.nodes >= MANY_NODES else sample.by_their_lowest()
    needs = [(sample.beyond(sample.lag(each.value), sample.noise), each.host) for each in readings if not each.failed]
    slow = [(lag, host) for lag, host in needs if lag > fail]
    for_all = max([fail, *(lag for lag, _ in slow)])
    hosts = sorted({host for _, host in slow})
    return Margins(sample.value(0), sample.value(warn), sample.value(for_all), sample.value(fail), hosts)


def how_margins_are_set(nodes: int) -> str:
    if nodes >= MANY_NODES:
        rule = f"follow the nodes' spread. They warn {_NEAREST_WARN:.0%} and fail {_NEAREST_FAIL:.0%} short"
        return f"Drafted limits {rule} of the median, or further."
    shares = _shares_for(nodes)
    rule = f"warn {1 - shares.warn:.0%} and fail {1 - shares.fail:.0%} short of the lowest healthy figure"
    return f"Drafted limits {rule}, and noisy ones further. From {MANY_NODES} nodes on, they can be sharper."
