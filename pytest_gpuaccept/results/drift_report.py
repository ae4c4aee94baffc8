"""A fleet's drift as tables, which the terminal and the page both show."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_gpuaccept.core.text import brief, columns, counted, figure, natural_order, some
from pytest_gpuaccept.record.fleet import Fleet
from pytest_gpuaccept.record.model import SEVERITY, Check
from pytest_gpuaccept.reports.certificate import render_template
from pytest_gpuaccept.results.by_part import EVERY_FIGURE, Figure, Place, part_rows
from pytest_gpuaccept.results.diff import some_checks
from pytest_gpuaccept.results.drift import Drift
from pytest_gpuaccept.results.shifts import Judgement
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.wear import WEAR

DRIFT_PAGE = "drift.html"
_MOST_ROWS = 20  # Of a table in the terminal.
_ACROSS = "across nodes"
Row = tuple[str, ...]


class Entry(NamedTuple):
    """A row that may stand for more of the same part."""

    row: Row
    more: str = ""
    others: Sequence[Row] = ()


class Table(NamedTuple):
    title: str
    heads: Row
    entries: list[Entry]
    is_bad: bool = False


def _hosts(drift: Drift, hosts: Iterable[str]) -> str:
    own = dict.fromkeys(hosts)
    if "" in own:
        return _ACROSS
    others = [host for host in drift.nodes if host not in own]
    if not others and len(own) > 1:
        return f"all {len(own)} nodes"
    return f"all but {fold(others)}" if len(own) > 4 * len(others) > 0 else fold(own)


def _where(drift: Drift, places: Iterable[tuple[str, str]]) -> str:
    """From hosts, each with a part. Hosts with the same parts are named together."""
    parts: dict[str, list[str]] = {}
    hosts = defaultdict(list)
    for host, part in places:
        own = parts.setdefault(host, [])
        if host and part not in ("node", "fleet"):
            own.append(part)
    for host, own in parts.items():
        hosts[fold(own)].append(host)
    return "; ".join(f"{_hosts(drift, own)}: {named}".removesuffix(": ") for named, own in hosts.items())


def _changes(drift: Drift) -> tuple[list[Row], list[Row]]:
    """Those of every node, and the others."""
    alike = defaultdict(list)
    for host, node in drift.nodes.items():
        for change in node.changes:
            alike[change.what, change.before, change.after].append((host, change.component))
    everywhere: list[Row] = []
    single: list[Row] = []
    for (what, before, after), places in alike.items():
        row = (what, f"{before} -> {after}", _where(drift, places))
        if len({host for host, _ in places}) == len(drift.nodes):
            everywhere.append(row)
        else:
            single.append(row)
    return everywhere, single


def _swaps(drift: Drift) -> Iterator[Row]:
    for host, change, came_from in drift.swaps:
        what = f"{change.component} {change.what}".removeprefix("node ")
        yield host, what, f"{change.before} -> {change.after}", f"it was in {came_from}" if came_from else ""


def _shifts(drift: Drift, judgement: Judgement) -> list[Entry]:
    def row(each: Figure, places: list[Place]) -> Row:
        where = _where(drift, places)
        return each.metric, each.values, each.change, f"{where} ({each.first.how})" if each.first.how else where

    every = ((host, shift) for host, found in drift.comparisons.items() for shift in found.shifts)
    return [
        Entry(row(part.lead, part.places), part.more, [row(each, each.places) for each in part.others])
        for part in part_rows((host, shift) for host, shift in every if shift.judgement == judgement)
    ]


def _worn(drift: Drift) -> list[Entry]:
    """Each part by itself, the largest growth first."""
    worn = [(host, growth) for host, node in drift.nodes.items() for growth in node.found.worn]
    by_part: dict[str, list[Row]] = defaultdict(list)
    for host, growth in sorted(worn, key=lambda each: -each[1].weight):
        where = _where(drift, [(host, growth.component)])
        where = f"{where} ({growth.part})" if growth.part else where
        by_part[where].append((growth.metric, growth.figures, growth.change, where))
    return [
        Entry(first, f"and {some((row[0] for row in others), 3)}" if others else "", others)
        for first, *others in by_part.values()
    ]


def _slightly_worn(drift: Drift) -> Iterator[Row]:
    """A row for each metric, since most parts of a fleet may have a little."""
    by_metric = defaultdict(list)
    for host, node in drift.nodes.items():
        for growth in (growth for growth in node.found.wear if not growth.is_notable):
            by_metric[growth.metric].append((host, growth))
    for metric, own in by_metric.items():
        least, most = (figure(pick(growth.amount for _, growth in own)) for pick in (min, max))
        span = f"+{most}" if least == most else f"+{least} to +{most}"
        yield metric, f"{span} {WEAR[metric].unit}", _where(drift, ((host, growth.component) for host, growth in own))


def _findings(drift: Drift) -> Iterator[Row]:
    alike: dict[tuple[str, str], list[tuple[str, Check]]] = defaultdict(list)
    for host, found in drift.comparisons.items():
        new = {check.id: check for check in found.newly_bad + found.newly_warned}
        for check in (check for check in new.values() if check.consequence_of not in new):
            alike[check.status, check.name if host else check.id].append((host, check))
    for (status, name), own in sorted(alike.items(), key=lambda item: -SEVERITY[item[1][0][1].outcome]):
        where = _where(drift, ((host, check.component) for host, check in own))
        yield status.upper(), name, where, ("For example: " if own[1:] else "") + brief(own[0][1].message, 300)


def _gaps(drift: Drift) -> Iterator[Row]:
    if drift.missing:
        yield fold(drift.missing), "no result in B"
    if drift.added_and_bad:
        yield fold(drift.added_and_bad), "no result in A, and not accepted in B"
    alike = defaultdict(list)
    for host, found in drift.comparisons.items():
        if found.unfinished:
            alike[found.unfinished].append(host)
        if found.lost:
            alike[f"done in A but not in B: {some_checks(found.lost)}"].append(host)
    yield from ((_hosts(drift, hosts), what) for what, hosts in alike.items())


def _tables(drift: Drift) -> list[Table]:
    everywhere, single = _changes(drift)
    of_changes, of_shifts = ("What", "A -> B", "Where"), ("Metric", "A -> B", "Change", "Where")

    def plain(rows: Iterable[Row]) -> list[Entry]:
        return [Entry(row) for row in rows]

    tables = [
        Table("Slower", of_shifts, _shifts(drift, "worse"), is_bad=True),
        Table("Wear that grew", of_shifts, _worn(drift), is_bad=True),
        Table("New findings", ("Outcome", "Check", "Where", "Finding"), plain(_findings(drift)), is_bad=True),
        Table("Missing or incomplete", ("Where", "Why"), plain(_gaps(drift)), is_bad=True),
        Table("Changed everywhere", of_changes, plain(everywhere)),
        Table("Changed on single nodes", of_changes, plain(single)),
        Table("Swapped parts", ("Node", "Part", "A -> B", "Moved"), plain(_swaps(drift))),
        Table("Faster", of_shifts, _shifts(drift, "better")),
        Table("Other figures that moved", of_shifts, _shifts(drift, "moved")),
        Table(
            "Wear that grew a little, as on healthy parts", ("Metric", "Change", "Where"), plain(_slightly_worn(drift))
        ),
    ]
    return [table for table in tables if table.entries]


def _remarks(drift: Drift) -> Iterator[str]:
    every = drift.comparisons.values()
    if added := [node.hostname for node in drift.added if node.hostname not in drift.added_and_bad]:
        yield f"Only in B, so not compared: {fold(added)}."
    if better := dict.fromkeys(check_id for found in every for check_id in found.better):
        yield f"Better in B: {some_checks(better)}."
    if left := dict.fromkeys(check_id for found in every for check_id in found.not_compared):
        yield f"Not measured alike, so not compared: {some_checks(left)}."
    if any(found.lost and found.other_plan for found in every) and not left:
        yield "The plans differ. Add --common to compare only what both measure."


def _run_line(fleet: Fleet) -> str:
    started = min((node.started for node in fleet.nodes if node.started), default="")
    return f"{started} {fleet.summary} Plan: {some(sorted({node.plan for node in fleet.nodes if node.plan}), 3)}."


def _states(drift: Drift) -> dict[str, str]:
    """Each host's, for the map."""
    changed = {swap.host for swap in drift.swaps}
    shared = set.intersection(*(set(node.changes) for node in drift.nodes.values())) if drift.nodes else set()
    states = {}
    for host, node in drift.nodes.items():
        if node.found.is_regression:
            states[host] = "worse"
        else:
            states[host] = "changed" if host in changed or set(node.changes) - shared else "same"
    states |= {node.hostname: "new" for node in drift.added} | dict.fromkeys(drift.missing, "missing")
    states |= dict.fromkeys(drift.added_and_bad, "worse")
    return {host: states[host] for host in natural_order(states)}


def _conclusion(drift: Drift) -> tuple[str, str]:
    """The verdict, and its figures."""
    worse = sum(node.found.is_regression for node in drift.nodes.values())
    noise = sum(found.within_noise for found in drift.comparisons.values())
    moved = sum(len(found.shifts) for found in drift.comparisons.values())
    parts = [f"{worse} of {counted(len(drift.nodes), 'node')} worse"]
    if drift.between_nodes.is_regression:
        parts.append(f"worse {_ACROSS}")
    if drift.missing:
        parts.append(f"{len(drift.missing)} without a result")
    if drift.added_and_bad:
        parts.append(f"{len(drift.added_and_bad)} new and not accepted")
    if drift.swaps:
        parts.append(f"{counted(len(drift.swaps), 'part')} swapped")
    parts.append(f"{noise} of {counted(noise + moved, 'measurement')} within noise")
    label = f" ({drift.after.label})" if drift.after.label else ""
    return f"{'REGRESSION' if drift.is_regression else 'NO REGRESSION'}{label}", f"{', '.join(parts)}."


def _lines(table: Table, *, verbose: bool) -> Iterator[str]:
    if verbose:
        rows = [row for entry in table.entries for row in (entry.row, *entry.others)]
    else:
        rows = [(*row[:-1], f"{row[-1]}, {more}" if more else row[-1]) for row, more, _ in table.entries[:_MOST_ROWS]]
    yield from columns((*(brief(cell, 90) for cell in row[:-1]), brief(row[-1])) for row in rows)
    if len(table.entries) > len(rows):
        yield f"and {len(table.entries) - len(rows)} more"


def describe_drift(drift: Drift, *, verbose: bool = False) -> Iterator[str]:
    """The verdict is on the last line."""
    yield from (f"A: {_run_line(drift.before)}", f"B: {_run_line(drift.after)}")
    tables = _tables(drift)
    for table in tables:
        yield from ("", table.title, *(f"  {line}" for line in _lines(table, verbose=verbose)))
    yield from ("", *_remarks(drift))
    is_folded = any(table.entries[_MOST_ROWS:] or any(entry.others for entry in table.entries) for table in tables)
    if is_folded and not verbose:
        yield EVERY_FIGURE
    yield ": ".join(_conclusion(drift))


def render_drift_page(drift: Drift, tolerance: float) -> bytes:
    verdict, figures = _conclusion(drift)
    page = render_template(
        "drift.html",
        verdict=verdict,
        figures=figures,
        is_regression=drift.is_regression,
        runs={"A": _run_line(drift.before), "B": _run_line(drift.after)},
        states=_states(drift),
        tables=_tables(drift),
        remarks=list(_remarks(drift)),
        tolerance=tolerance,
    )
    return page.encode(errors="replace")
