"""A fleet as CSV: a row for each node, each finding and each measurement."""

import csv
import io
from collections.abc import Iterator, Mapping
from functools import lru_cache

from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.record.fleet import Fleet
from pytest_gpuaccept.record.model import Check, Record

_OF_NODE = ("hostname", "verdict", "origin", "plan", "sku")
_OF_CHECK = ("check", "component", "outcome", "cause", "message")
_OF_MEASUREMENT = ("metric", "value", "unit", "min", "max", "warn", "outlier")


@lru_cache(maxsize=4096)
def cell(text: str | None) -> str:
    """A spreadsheet runs a cell that starts like a formula. Some split at a semicolon or a tab, whatever the quotes."""
    line = " ".join(printable(text or "").split())
    pieces = (
        f"'{each}" if each.lstrip(' "').startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else each
        for each in line.split(";")
    )
    return ";".join(pieces)


def _rows(node: list[str], checks: list[Check], outliers: set[tuple[str, str]]) -> Iterator[list[object]]:
    for check in checks:
        is_finding = check.outcome not in ("passed", "skipped")
        message = check.message if is_finding else ""
        row: list[object] = [*node, *map(cell, (check.id, check.component, check.outcome, check.cause, message))]
        if is_finding and not check.performance and not check.consequence_of:
            yield row + [""] * len(_OF_MEASUREMENT)
        for entry in check.performance:
            outlier = "yes" if (check.component, entry.metric) in outliers else ""
            yield [*row, cell(entry.metric), entry.value, cell(entry.unit), entry.min, entry.max, entry.warn, outlier]


def render_fleet_table(fleet: Fleet, records: Mapping[str, Record]) -> bytes:
    outliers: dict[str, set[tuple[str, str]]] = {node.hostname: set() for node in fleet.nodes}
    for outlier in fleet.outliers:
        outliers[outlier.hostname].add((outlier.component, outlier.metric))
    content = io.BytesIO()  # As text, the table would take several times its size.
    table = csv.writer(text := io.TextIOWrapper(io.BufferedWriter(content), "utf-8", "replace", newline=""))
    table.writerow((*_OF_NODE, *_OF_CHECK, *_OF_MEASUREMENT))
    for node in fleet.nodes:
        cells = [cell(each) for each in (node.hostname, node.verdict, node.label or "measured", node.plan, node.sku)]
        table.writerow(cells + [""] * len(_OF_CHECK + _OF_MEASUREMENT))
        table.writerows(_rows(cells, records[node.hostname].checks, outliers[node.hostname]))
    table.writerows(_rows(["", fleet.verdict, fleet.label or "measured", "", ""], fleet.checks, set()))
    text.flush()
    return content.getvalue()
