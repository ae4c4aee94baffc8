"""The verdict as the terminal shows it: the findings, the headline figures, and the verdict on the last line."""

from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.core.text import binary_size, brief, columns, printable, wrap
from pytest_gpuaccept.record.folder import REPORT
from pytest_gpuaccept.record.headlines import Headline, headlines
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.record.verdict import outcome_counts
from pytest_gpuaccept.reports import wording
from pytest_gpuaccept.reports.findings import heading, merged

_MOST_FINDINGS, _MOST_FIGURES = 10, 64
_COLOURS = {"failed": "red", "rejected": "red", "error": "red", "incomplete": "red", "accepted": "green"}


def _figure(line: Headline) -> tuple[str, ...]:
    where = f"{line.check.component}, lowest of {line.parts}" if line.parts > 1 else line.check.component
    return line.entry.metric, str(line.entry), where, wording.limits(line.entry)


def _imported_figures(record: Record, width: int) -> Iterator[tuple[str, str | None]]:
    """Each figure, since a file holds few. Below those that were not judged stands the reason."""
    no_limit = "the SKU has no limit for it" if record.sku.sha256 else "no SKU was given (--sku)"
    by_reason: dict[str | None, list[tuple[Check, Measurement]]] = {None: []}
    for check in record.checks:
        for entry in check.performance:
            reason = entry.not_judged_because or (no_limit if entry.source is None else None)
            by_reason.setdefault(reason, []).append((check, entry))
    for reason, pairs in by_reason.items():
        shown = sorted(pairs, key=lambda pair: pair[0].outcome == "passed")[:_MOST_FIGURES]
        rows = columns(
            (entry.metric, str(entry), _where(check, entry), "" if reason else wording.limits(entry))
            for check, entry in shown
        )
        yield from ((row.rstrip(), _COLOURS.get(check.outcome)) for row, (check, _) in zip(rows, shown, strict=True))
        if len(pairs) > len(shown):
            yield f"... and {len(pairs) - len(shown)} more figures in the certificate.", None
        if reason:
            yield from ((line, None) for line in wrap(f"Not judged: {reason}.", width, "    ", "    "))
        if pairs:
            yield "", None


def _where(check: Check, entry: Measurement) -> str:
    size_bytes = entry.details.get("size_bytes")
    return f"{check.component}, at {binary_size(float(size_bytes))}" if size_bytes else check.component


def summary(record: Record, folder: Path, width: int, unsealed: str | None = None) -> Iterator[tuple[str, str | None]]:
    """Lines, each with its colour."""

    def wrapped(text: str, indent: str = "", width: int = width) -> Iterator[tuple[str, None]]:
        return ((line, None) for line in wrap(text, width, indent, indent))

    findings = merged(record.findings)
    for alike in findings[:_MOST_FINDINGS]:
        check = alike[0]
        title = f"{check.status.upper()} {heading(alike)} ({check.cause})  {check.part if len(alike) == 1 else ''}"
        yield title.strip(), _COLOURS.get(check.outcome, "yellow")
        yield from wrapped(brief(check.message, 600), "    ")
        yield from wrapped(wording.waiver(check) or f"Next: {check.action}", "    ", wording.step_width(check, width))
        yield from wrapped(wording.consequences(record, alike), "    ")
    if len(findings) > _MOST_FINDINGS:
        yield f"... and {len(findings) - _MOST_FINDINGS} more findings in the certificate.", None
    if findings:
        yield "", None
    if record.imported:
        yield from _imported_figures(record, width)
    elif lines := headlines(record):
        rows = columns(map(_figure, lines))
        yield from ((row, _COLOURS.get(line.check.outcome)) for row, line in zip(rows, lines, strict=True))
        yield "", None
    totals = (f"Checks: {outcome_counts(record)}.", *wording.coverage(record), *wording.consumption(record.telemetry))
    for line in (*wording.remarks(record), *totals, unsealed or ""):
        yield from wrapped(line)
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    if (folder / REPORT).exists():
        yield printable(f"Certificate: {shown / REPORT}"), None
    yield printable(record.summary), _COLOURS.get(record.verdict, "yellow")
