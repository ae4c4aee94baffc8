"""The history as a page, a table of parts, and lines for the terminal."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec

from pytest_gpuaccept.core.text import brief, wrap
from pytest_gpuaccept.history.plots import Plots
from pytest_gpuaccept.history.review import Review
from pytest_gpuaccept.record.history import HISTORY, HISTORY_PAGE, PARTS_TABLE, Asset, Attention, History, Kind
from pytest_gpuaccept.reports.certificate import render_template
from pytest_gpuaccept.reports.fleet_table import cell
from pytest_gpuaccept.spec.hosts import fold

TITLES: dict[Kind, str] = {
    "declining": "Slower than their own past",
    "wear": "Wear that grows",
    "failed after repair": "Failed soon after a repair",
    "repeated failures": "Fail again and again",
    "failing": "Failing",
    "between nodes": "Failing between nodes",
    "returned part": "Rejected parts that came back",
    "software": "Slower since a change of software",
    "whole fleet": "Worse across the fleet",
    "no result": "No whole result from the latest run",
    "not tested": "Due for a test",
}
_MOST_CHARTS, _MOST_ROWS, _MOST_LINES = 12, 300, 10  # Of each kind: on the page, in a table there, in the terminal.


def _by_kind(attention: list[Attention]) -> dict[Kind, list[int]]:
    """Places in the list."""
    found = defaultdict(list)
    for n, each in enumerate(attention):
        found[each.kind].append(n)
    return found


def _page(review: Review) -> bytes:
    history, plots = review.history, Plots(review)
    kinds = _by_kind(history.attention)
    named = defaultdict(list)
    for each in history.attention:
        for host in each.hosts:
            named[host].append(each)
    page = render_template(
        "history.html",
        history=history,
        subject=review.choice.subject,
        titles=TITLES,
        kinds=kinds,
        plots={n: plots.of_item(review.items[n]) for own in kinds.values() for n in own[:_MOST_CHARTS]},
        every_plot=list(plots.of_the_choice()) if review.choice.subject else [],
        named=named,
        most_rows=_MOST_ROWS,
    )
    return page.encode(errors="replace")


def _parts_table(history: History) -> bytes:
    table = csv.writer(text := io.StringIO())
    table.writerow(Asset.__struct_fields__)
    table.writerows(map(cell, msgspec.structs.astuple(part)) for part in history.parts)
    return text.getvalue().encode(errors="replace")


def files_of(review: Review) -> dict[str, bytes]:
    return {
        HISTORY_PAGE: _page(review),
        PARTS_TABLE: _parts_table(review.history),
        HISTORY: msgspec.json.format(msgspec.json.encode(review.history), indent=1) + b"\n",
    }


def _lines(attention: list[Attention]) -> Iterator[str]:
    for each in attention[:_MOST_LINES]:
        yield f"{brief(fold(each.hosts), 200)}: {each.message}" if each.hosts else each.message
    if others := [host for each in attention[_MOST_LINES:] for host in each.hosts]:
        yield f"and {len(attention) - _MOST_LINES} more, on the page: {brief(fold(others), 200)}"


def _problem_lines(history: History) -> Iterator[str]:
    shown: Counter[str] = Counter()
    for each in history.problems:
        shown[each.kind] += 1
        if shown[each.kind] <= _MOST_LINES:
            yield f"{each.kind}: {each.path}: {each.why}"
    for kind, count in shown.items():
        if count > _MOST_LINES:
            yield f"and {count - _MOST_LINES} more of the kind '{kind}', in {HISTORY}"


def describe(review: Review, width: int) -> Iterator[str]:
    history = review.history
    kinds = _by_kind(history.attention).items()
    sections = {TITLES[kind]: list(_lines([history.attention[n] for n in own])) for kind, own in kinds}
    sections["Far worse in the latest run only, so test them again"] = list(_lines(history.unconfirmed))
    if review.choice.is_a_part:
        sections["Where it has been"] = [
            f"{part.first_seen[:10]} to {part.last_seen[:10]}: {part.host} {part.component}, {part.status}"
            for part in history.parts
        ]
    elif review.choice.subject:
        events = (event for node in history.nodes for event in node.events)
        sections["Events"] = [f"{event.on[:10]} {event.kind}: {event.text}" for event in events]
    sections["Problems with the files"] = list(_problem_lines(history))
    for title, lines in sections.items():
        if lines:
            yield from (title, *(row for line in lines for row in wrap(line, width, "  ", "      ")), "")
