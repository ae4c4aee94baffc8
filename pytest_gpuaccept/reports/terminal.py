"""The verdict as the terminal shows it: a heading, the findings, the headline figures, and the verdict line."""

from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.core.text import binary_size, brief, columns, counted, printable, some, wrap
from pytest_gpuaccept.record import asides
from pytest_gpuaccept.record.folder import REPORT
from pytest_gpuaccept.record.headlines import Headline, headlines
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.record.verdict import gpus_words, outcome_counts, tone, verdict_words
from pytest_gpuaccept.reports import rerun, wording
from pytest_gpuaccept.reports.answer import Card, cards
from pytest_gpuaccept.reports.findings import heading

Line = tuple[str, str | None]  # With its colour.
_MOST_FINDINGS, _MOST_FIGURES = 10, 64
_COLOURS = dict.fromkeys(("failed", "rejected", "error", "incomplete"), "red") | {
    "warning": "yellow",
    "accepted": "green",
}


def _figure(line: Headline) -> tuple[str, ...]:
    where = f"{line.check.component}, lowest of {line.parts}" if line.parts > 1 else line.check.component
    return line.entry.metric, str(line.entry), where, wording.limits(line.entry)


def _imported_figures(record: Record, width: int) -> Iterator[Line]:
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


def _wrapped(text: str, width: int, indent: str = "") -> Iterator[Line]:
    return ((line, None) for line in wrap(text, width, indent, indent))


def _heading(record: Record, width: int) -> str:
    """What the machine is, whether it is good, and which parts are not."""
    words = f"{verdict_words(record)}: {', '.join(filter(None, (record.node.hostname, gpus_words(record))))}"
    worst = [check for check in record.findings if check.is_bad] or record.warnings
    if parts := dict.fromkeys(check.component for check in worst if check.component != "node"):
        words += f". See {some(parts, 4)}"
    return printable(f" {record.label} {words} " if record.label else f" {words} ").center(width, "=")


def _finding(card: Card, width: int) -> Iterator[Line]:
    check, is_alone = card.checks[0], len(card.checks) == 1
    title = f"{check.status.upper()} {heading(card.checks)} ({check.cause})  {check.part if is_alone else ''}"
    yield title.strip(), _COLOURS.get(check.outcome, "yellow")
    differ = any(subject.found for subject in card.subjects)
    whose = f"{card.subjects[0].name}: " if differ else ""
    yield from _wrapped(whose + brief(check.message, 600), width, "    ")
    if not is_alone and (differ or check.cause == "hardware"):
        rows = columns((each.name, each.identity, brief(each.found, 300)) for each in card.subjects)
        yield from ((printable(f"      {row}".rstrip()), None) for row in rows)
    yield from _wrapped(wording.waiver(check) or f"Next: {check.action}", wording.step_width(check, width), "    ")
    if ids := [each.id for each in card.consequences]:
        yield from _wrapped(f"{counted(len(ids), 'more check')} with the same cause: {some(ids, 3)}", width, "    ")


def _findings(record: Record, width: int, *, verbose: bool) -> Iterator[Line]:
    findings = cards((check for check in record.findings if verbose or not check.is_gap), record)
    for card in findings[:_MOST_FINDINGS]:
        yield from _finding(card, width)
    if rest := findings[_MOST_FINDINGS:]:
        yield f"... and {counted(len(rest), 'more finding')} in the certificate.", None
    if again := rerun.command(record, (check for check in record.findings if check.is_bad)):
        yield printable(f"Run again: {again}"), None
    if findings:
        yield "", None


def _headline_figures(record: Record) -> Iterator[Line]:
    if lines := headlines(record):
        rows = columns(map(_figure, lines))
        yield from ((row, _COLOURS.get(line.check.outcome)) for row, line in zip(rows, lines, strict=True))
        yield "", None


def _all_remarks(record: Record, width: int) -> Iterator[Line]:
    totals = f"Checks: {outcome_counts(record)}."
    for line in (*wording.remarks(record), totals, *wording.coverage(record), *wording.consumption(record.telemetry)):
        yield from _wrapped(line, width)


def _few_remarks(record: Record, width: int) -> Iterator[Line]:
    lines = wording.urgent_remarks(record)
    if (telemetry := record.telemetry) and telemetry.carbon.was_asked_for:
        lines += wording.consumption(telemetry)
    elif telemetry:
        lines += wording.telemetry_problems(telemetry)
    for line in lines:
        yield from _wrapped(line, width)
    rest = [wording.not_examined(record)]
    if notes := asides.harmless(record.checks):
        rest.append(f"The certificate has {counted(len(notes), 'note')}.")
    if any(rest):
        yield printable(" ".join(rest).strip()), None


def summary(
    record: Record, folder: Path, width: int, unsealed: str | None = None, *, verbose: bool = True
) -> Iterator[Line]:
    """Unless `verbose`, it leaves to the certificate what asks nothing of the reader."""
    colour = _COLOURS.get(tone(record), "yellow")
    yield _heading(record, width), colour
    yield from _findings(record, width, verbose=verbose)
    yield from _imported_figures(record, width) if record.imported else _headline_figures(record)
    yield from _all_remarks(record, width) if verbose else _few_remarks(record, width)
    yield from _wrapped(unsealed or "", width)
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    if (folder / REPORT).exists():
        yield printable(f"Certificate: {shown / REPORT}"), None
    yield printable(record.summary), colour
