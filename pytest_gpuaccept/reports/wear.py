"""A node's wear, as its reports show it."""

from collections import defaultdict
from typing import NamedTuple

from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.judge.measurement import misses
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.spec.wear import GPU_TEMPERATURE, WEAR, WEAR_PREFIX

_GROUPS = {"gpu": "GPU", "nic": "Port", "cable": "Port", "nvme": "Disk", "node": "Host"}
_UNITS_SHOWN = ("C", "%", "dBm")  # The name of a count says what it counts.


class Cell(NamedTuple):
    text: str = "-"
    state: str = ""  # Where it misses a site's limit: failed or warning.


class Table(NamedTuple):
    """Of one kind of part."""

    title: str
    metrics: list[str]
    rows: list[tuple[str, list[Cell]]]


def figures(record: Record) -> list[tuple[Check, Measurement]]:
    """Without the one that gpu.temperature shows already."""
    return [pair for pair in record.measurements if pair[1].metric in WEAR and pair[1].metric != GPU_TEMPERATURE]


def heading(metric: str) -> str:
    name, unit = metric.removeprefix(WEAR_PREFIX), WEAR[metric].unit
    return f"{name} ({unit})" if unit in _UNITS_SHOWN else name


def _cell(entry: Measurement | None) -> Cell:
    if entry is None or entry.value is None:
        return Cell()
    fails, warns = misses(entry)
    if fails:
        return Cell(figure(entry.value), "failed")
    return Cell(figure(entry.value), "warning" if warns else "")


def tables(record: Record) -> list[Table]:
    groups: dict[str, dict[str, dict[str, Measurement]]] = {title: defaultdict(dict) for title in _GROUPS.values()}
    for check, entry in figures(record):
        parts, name = groups[_GROUPS[WEAR[entry.metric].part]], check.component
        if entry.metric in parts[name]:  # Imported outputs that name no part all have one name.
            name = check.id.partition("[")[2].removesuffix("]")
        parts[name][entry.metric] = entry
    found = []
    for title, parts in groups.items():
        if metrics := [metric for metric in WEAR if any(metric in own for own in parts.values())]:
            rows = [(name, [_cell(own.get(metric)) for metric in metrics]) for name, own in parts.items()]
            found.append(Table(title, metrics, rows))
    return found
