"""The certificate: one HTML file that needs nothing else, and prints."""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from pytest_gpuaccept.core import text
from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.judge.contract import contract_of
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.record.verdict import gpus_words, outcome_counts, tone, verdict_words
from pytest_gpuaccept.reports import answer, charts, findings, signing, telemetry, wear, wording
from pytest_gpuaccept.reports.part_states import PartStates
from pytest_gpuaccept.reports.picture import picture_of
from pytest_gpuaccept.reports.plain_names import plain_name
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.metrics import METRICS
from pytest_gpuaccept.spec.wear import WEAR

_TEMPLATES = Path(__file__).with_name("templates")
_MOST_REMARKS = 4  # Beside the verdict. The others are among the notes.


@dataclass
class Chart:
    """One metric of one check, with a bar for each component."""

    metric: str
    check: str
    bars: list[tuple[Check, Measurement]] = field(default_factory=list)

    @property
    def title(self) -> str:
        return plain_name(self.metric)

    @property
    def meaning(self) -> str:
        if self.metric not in METRICS or self.check.startswith("vendor"):
            return self.check
        metric = METRICS[self.metric]
        return f"{metric.meaning} ({self.check})" if metric.aside else metric.meaning

    def label(self, check: Check) -> str:
        """A model's jobs are all the node's, and differ in what follows that in their ids."""
        return CheckId.parse(check.id).subject if self.check.startswith("models.") else check.component

    @property
    def limits(self) -> list[tuple[str, Measurement]]:
        return list({wording.limits(entry): entry for _, entry in self.bars}.items())


def _bar_charts(record: Record) -> list[Chart]:
    found: dict[tuple[str, str], Chart] = {}
    for check, entry in record.measurements:
        if entry.metric not in WEAR:
            found.setdefault((check.name, entry.metric), Chart(entry.metric, check.name)).bars.append((check, entry))
    return sorted(found.values(), key=lambda chart: not any(entry.judged for _, entry in chart.bars))


def _by_check(record: Record) -> dict[str, list[Check]]:
    checks: dict[str, list[Check]] = {}
    for check in record.checks:
        checks.setdefault(check.name, []).append(check)
    return checks


@cache
def style(*names: str) -> Markup:
    """Those style sheets, without their comments and the room that makes them readable."""
    sheets = "".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in names)
    return Markup(re.sub(r"/\*.*?\*/|\s*([{};])\s*|([:,]) ", r"\1\2", sheets).replace(";}", "}"))


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(_TEMPLATES)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figure": text.figure, "size": text.binary_size, "duration": text.duration}
    environment.filters["lapse"] = text.lapse
    environment.globals |= {"wording": wording, "charts": charts, "brief": text.brief, "some": text.some}
    environment.globals |= {"signing": signing, "findings": findings, "fold": fold, "counted": text.counted}
    return environment


def without_indents(page: str) -> str:
    return re.sub(r"\n\s+", "\n", page)


def render_template(name: str, /, **values: object) -> str:
    return _templates().get_template(name).render(values)


def render_certificate(record: Record, sha256: str = "") -> str:
    """A fragment with its own styles. Without the `sha256` of the final result.json, there is nothing to sign."""
    cards = answer.cards((check for check in record.findings if not check.is_gap), record)
    urgent = wording.urgent_remarks(record)[:_MOST_REMARKS]
    bar_charts = _bar_charts(record)
    has_figures = bar_charts or record.telemetry or record.burn_in
    page = render_template(
        "certificate.html",
        style=style("base.css", "node.css", *(["charts.css", "node_figures.css"] if has_figures else [])),
        record=record,
        sha256=sha256,
        node=record.node,
        verdict=verdict_words(record),
        tone=tone(record),
        gpus=gpus_words(record),
        cards=cards,
        to_see=answer.parts_to_see(cards),
        urgent=urgent,
        leaves_limits=bool(record.unused_limits) or any(check.needs == "site" for check in record.checks),
        not_examined=wording.not_examined(record),
        picture=picture_of(record),
        gauges=answer.gauges(record),
        notes=[*(line for line in wording.remarks(record) if line not in urgent), *wording.coverage(record)],
        gaps=findings.merged(check for check in record.findings if check.is_gap),
        states=PartStates(record),
        contract=contract_of(record),
        grants=signing.grants((record.node.hostname, check) for check in record.checks),
        tally=outcome_counts(record),
        bar_charts=bar_charts,
        wear=wear,
        wear_tables=wear.tables(record),
        plots=telemetry.plots(record),
        burn_in_plots=telemetry.burn_in_plots(record),
        device_colours=telemetry.device_colours,
        event_colours=telemetry.EVENT_COLOURS,
        by_check=_by_check(record),
    )
    return without_indents(page)


def render_page(record: Record, sha256: str = "") -> bytes:
    page = render_template("page.html", record=record, certificate=render_certificate(record, sha256))
    return page.encode(errors="replace")
