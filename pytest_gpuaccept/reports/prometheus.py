"""The verdict and the measurements as a file for node_exporter's textfile collector."""

import typing
from collections import Counter
from collections.abc import Iterator

from pytest_gpuaccept.core.times import seconds_of
from pytest_gpuaccept.record.model import SEVERITY, Record, Verdict
from pytest_gpuaccept.reports import wear

_Sample = tuple[str, dict[str, str], float | None]
_HELP = {
    "verdict": "1 for the verdict of the last run, and 0 for the others.",
    "exit_code": "The exit code of the last run.",
    "started_timestamp_seconds": "When the last run started.",
    "duration_seconds": "How long the last run took.",
    "checks": "How many checks had each outcome.",
    "finding": "1 for each check that failed, erred or warned of its own accord.",
    "measurement": "The median of a measurement, in the unit that its label names.",
    "measurement_limit": "The value beyond which a measurement fails (min, max) or warns (warn).",
    "wear": "A counter or a level that tells of a part's ageing, with the part's serial.",
    "energy_joules": "The energy that a GPU used during the run.",
    "carbon_grams": "The CO2 of the energy that the GPUs used during the run.",
}


def _samples(record: Record) -> Iterator[_Sample]:
    for verdict in typing.get_args(Verdict):
        yield "verdict", {"verdict": verdict}, verdict == record.verdict
    yield "exit_code", {}, record.exit_code
    yield "started_timestamp_seconds", {}, seconds_of(record.started)
    yield "duration_seconds", {}, record.duration_s
    outcomes = Counter(check.outcome for check in record.checks)
    for outcome in SEVERITY:
        yield "checks", {"outcome": outcome}, outcomes[outcome]
    for check in record.findings:
        yield "finding", {"check": check.id, "outcome": check.outcome, "cause": check.cause or ""}, 1
    for check, entry in ((each, entry) for each in record.checks for entry in each.performance):
        labels = {"check": check.id, "component": check.component, "metric": entry.metric, "unit": entry.unit}
        yield "measurement", labels, entry.value
        for bound in ("min", "max", "warn"):
            yield "measurement_limit", labels | {"bound": bound}, getattr(entry, bound)
    for check, entry in wear.figures(record):
        labels = {"component": check.component, "metric": entry.metric, "unit": entry.unit}
        yield "wear", labels | {"serial": str(entry.details.get("serial", ""))}, entry.value
    if telemetry := record.telemetry:
        for gpu in telemetry.gpus:
            joules = None if gpu.energy_kwh is None else gpu.energy_kwh * 3.6e6
            yield "energy_joules", {"component": gpu.name, "method": gpu.energy_method or ""}, joules
        yield "carbon_grams", {}, telemetry.carbon.grams


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def render_textfile(record: Record) -> bytes:
    """What is unknown has no line. Of a series that occurs twice the last counts, since the collector refuses both."""
    run = {"host": record.node.hostname, "sku": record.sku.name, "plan": record.plan}
    if record.simulated:
        run["simulated"] = "true"
    families: dict[str, dict[str, float]] = {}
    for name, labels, value in _samples(record):
        if value is not None:
            spelled = ",".join(f"{key}={_quoted(text)}" for key, text in (run | labels).items())
            families.setdefault(name, {})[spelled] = value
    lines = []
    for name, series in families.items():
        lines += [f"# HELP gpuaccept_{name} {_HELP[name]}", f"# TYPE gpuaccept_{name} gauge"]
        lines += [f"gpuaccept_{name}{{{labels}}} {value:.12g}" for labels, value in series.items()]
    return "\n".join([*lines, ""]).encode(errors="replace")
