"""The certificate: one HTML file that needs nothing else, and prints."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import jinja2

from pytest_gpuaccept.core import text
from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.judge.contract import contract_of
from pytest_gpuaccept.record.model import SEVERITY, Check, Measurement, Record
from pytest_gpuaccept.record.verdict import outcome_counts
from pytest_gpuaccept.reports import charts, findings, signing, telemetry, wear, wording
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.metrics import METRICS
from pytest_gpuaccept.spec.wear import WEAR


@dataclass
class Chart:
    """One metric of one check, with a bar for each component."""

    metric: str
    check: str
    bars: list[tuple[Check, Measurement]] = field(default_factory=list)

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


def _states(record: Record) -> dict[str, str]:
    """Each component's worst outcome. What only follows from a fault elsewhere does not count against it."""
    states: dict[str, str] = {}
    for check in sorted(record.checks, key=lambda check: SEVERITY[check.outcome]):
        if not (check.consequence_of and check.blocked) and not (check.not_examined and check.outcome == "warning"):
            states[check.component] = "not measured" if check.blocked and check.outcome == "skipped" else check.outcome
    for check in record.checks:
        if check.blocked and check.is_bad and states.get(check.component, "passed") in ("passed", "skipped"):
            states[check.component] = "not measured"
    return states


def _by_check(record: Record) -> dict[str, list[Check]]:
    checks: dict[str, list[Check]] = {}
    for check in record.checks:
        checks.setdefault(check.name, []).append(check)
    return checks


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figure": text.figure, "size": text.binary_size, "duration": text.duration}
    environment.filters["lapse"] = text.lapse
    environment.globals |= {"wording": wording, "charts": charts, "brief": text.brief, "some": text.some}
    environment.globals |= {"signing": signing, "findings": findings, "fold": fold}
    return environment


def render_template(name: str, /, **values: object) -> str:
    return _templates().get_template(name).render(values)


def render_certificate(record: Record, sha256: str = "") -> str:
    """A fragment with its own styles. `sha256` is that of the final result.json. Without it there is nothing to sign."""
    return render_template(
        "certificate.html",
        record=record,
        sha256=sha256,
        node=record.node,
        contract=contract_of(record),
        grants=signing.grants((record.node.hostname, check) for check in record.checks),
        tally=outcome_counts(record),
        bar_charts=_bar_charts(record),
        wear=wear,
        wear_tables=wear.tables(record),
        plots=telemetry.plots(record),
        burn_in_plots=telemetry.burn_in_plots(record),
        device_colours=telemetry.device_colours,
        event_colours=telemetry.EVENT_COLOURS,
        states=_states(record),
        by_check=_by_check(record),
    )


def render_page(record: Record, sha256: str = "") -> bytes:
    page = render_template("page.html", record=record, certificate=render_certificate(record, sha256))
    return page.encode(errors="replace")
