"""Compares nodes of the same SKU: their measurements and versions. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from statistics import median

from msgspec import Struct

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.judge.siblings import outliers
from pytest_gpuaccept.parsers.nccl_collective import UNKNOWN
from pytest_gpuaccept.record.fleet import Distribution, Oddity, Outlier
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.runs.parts import kind_of
from pytest_gpuaccept.spec.metrics import CONDITIONS, METRICS
from pytest_gpuaccept.spec.plan import SiblingRule

_BINS = 40
_NO_RATES = ("%", "C")  # A share of their value means nothing.
_ASIDE = {name for name, metric in METRICS.items() if metric.aside} | {f"nccl.{UNKNOWN}.busbw"}


class Reading(Struct):
    host: str
    component: str
    value: float
    entry: Measurement
    check: Check


Readings = dict[tuple[object, ...], list[Reading]]
"""By the kind of node, the check, and all else that must be equal for two figures to be compared."""


@lru_cache(maxsize=1 << 14)
def _without_component(check_id: str, component: str) -> str:
    parsed = CheckId.parse(check_id)
    return f"{parsed.name}[{parameter}]" if (parameter := parsed.parameter(component)) else parsed.name


def _outliers(readings: list[Reading], metric: str, rule: SiblingRule) -> list[Outlier]:
    first, centre = readings[0].entry, median(each.value for each in readings)
    samples = {str(n): (rule == "cnp" and each.entry.samples) or [each.value] for n, each in enumerate(readings)}
    found = outliers(samples, rule, higher_is_better=first.higher_is_better, simultaneous=False, others="the others")
    return [
        Outlier(each.host, each.component, metric, each.value, centre, first.unit, how)
        for each, how in ((readings[int(n)], how) for n, how in found.items())
    ]


def _whole_nodes(readings: list[Reading]) -> list[Reading]:
    """Each node by the median of its parts, where it has several."""
    by_host = defaultdict(list)
    for each in readings:
        by_host[each.host].append(each)
    blank = Measurement("", None, readings[0].entry.unit, higher_is_better=readings[0].entry.higher_is_better)
    return [
        Reading(host, "node", median(each.value for each in own), blank, own[0].check)
        for host, own in by_host.items()
        if len(own) > 1
    ]


def _distribution(kind: str, check: str, readings: list[Reading], rule: SiblingRule) -> Distribution:
    values, first = sorted(each.value for each in readings), readings[0].entry
    limits = Counter((each.entry.min, each.entry.max, each.entry.warn) for each in readings).most_common(1)[0][0]
    shown = [values[0], values[-1], *(limit for limit in limits if limit is not None)]
    margin = 0.03 * (max(shown) - min(shown) or abs(shown[0]) or 1)
    low, high = min(shown) - margin, max(shown) + margin
    counts = Counter(int(_BINS * (value - low) / (high - low)) for value in values)
    found = []
    if first.unit not in _NO_RATES:
        found = _outliers(readings, first.metric, rule)
        if nodes := _whole_nodes(readings):
            found += _outliers(nodes, first.metric, rule)
    bins = [counts[n] for n in range(_BINS)]
    figures = values[0], median(values), values[-1], low, high
    return Distribution(kind, check, first.metric, first.unit, len(values), *figures, bins, *limits, found)


def readings_of(records: Mapping[str, Record]) -> Readings:
    groups: Readings = defaultdict(list)
    for host, record in records.items():
        kind = kind_of(record)
        for check, entry in record.measurements:
            if entry.details.get("hosts", 1) not in (0, 1):  # An imported job across nodes is no one node's figure.
                continue
            # An error marks a figure that cannot be trusted, such as one above the physical peak.
            if entry.value is not None and check.outcome != "error" and entry.metric not in _ASIDE:
                name = _without_component(check.id, check.component)
                key = kind, name, entry.metric, entry.unit, *map(entry.details.get, CONDITIONS)
                groups[key].append(Reading(host, check.component, entry.value, entry, check))
    return groups


def distributions(groups: Readings, rule: SiblingRule) -> list[Distribution]:
    """One for each thing that nodes of the same SKU measured in the same way."""
    return [_distribution(str(kind), str(check), readings, rule) for (kind, check, *_), readings in groups.items()]


def _versions(record: Record) -> Iterator[tuple[str, str, str | None]]:
    yield from (("node", name, version) for name, version in record.node.software.items())
    yield from ((gpu.name, "VBIOS", gpu.vbios) for gpu in record.node.gpus)
    yield from ((nic.name, "firmware", nic.firmware) for nic in record.node.nics)


def odd_ones_out(records: Mapping[str, Record]) -> list[Oddity]:
    """Where no version is the most common, all are odd."""
    groups: dict[tuple[str, str, str], dict[str, str]] = defaultdict(dict)
    for host, record in records.items():
        kind = kind_of(record)
        for component, what, version in _versions(record):
            if version:
                groups[kind, component, what][host] = version
    found = []
    for (_, component, what), versions in groups.items():
        if len(ranked := Counter(versions.values()).most_common(2)) > 1:
            (usual, most), (second, next_most) = ranked
            found += [
                Oddity(host, component, what, version, second if version == usual else usual)
                for host, version in versions.items()
                if version != usual or most == next_most
            ]
    return found
