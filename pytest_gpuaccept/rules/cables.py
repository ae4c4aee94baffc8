"""A port's cable, by what mlxlink reports. docs/methods/network.md says where the limits come from."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, failed, not_required, noted, passed, skipped, warning, worst
from pytest_gpuaccept.parsers.mlxlink import PortReport
from pytest_gpuaccept.rules.links import CABLE, too_slow_a_port
from pytest_gpuaccept.spec.sku import Sku

_MOST_BIT_ERRORS = {"raw": 1e-5, "effective": 1e-12, "symbol": 1e-12}
_FORGIVEN_RAW_RATE = 1e-7  # Below it, the firmware's "bad signal integrity" means nothing.
_BAD_SIGNAL_OPCODE = 15
_LIGHT_MARGIN_DB = 1
_DARK_DBM = -40  # What a sensor that gives zero reads as.
_WARM_C, _HOT_C = 65, 75
_CLOCK_STEP_MIN = 0.1
_TELLING = 10  # Errors count as old if their average rate would have brought so many times more during the run.
_AIRFLOW = "Check the airflow at the port's cage. If the other modules are cool, have this one replaced."


class _Window(NamedTuple):
    """Between two readings."""

    bits: float
    errors: dict[str, int]


def cable_of(report: PortReport) -> str:
    if report.serial is None:
        return "The cable reports no serial."
    return f"The cable's serial is {report.serial}" + (f", part {report.part_number}." if report.part_number else ".")


def _concluded(name: str, report: PortReport, findings: list[Finding]) -> Finding:
    found = worst(findings)
    return replace(found, message=f"{found.message} {cable_of(report)}", fault=Fault("link", name))


def _lanes_in_use(report: PortReport, way: str) -> list[tuple[int, float]]:
    """Each with its light, the brightest first. Empty if the link works although its sensors see no light."""
    # A link on two lanes of a module with four leaves the others dark.
    lit = sorted(enumerate(report.light_dbm[way].lanes), key=lambda lane: -lane[1])[: report.width or None]
    return [] if report.state == "Active" and lit[0][1] <= _DARK_DBM else lit


def weakest_light(report: PortReport, way: str) -> float | None:
    lit = _lanes_in_use(report, way) if way in report.light_dbm else []
    return max(lit[-1][1], _DARK_DBM) if lit else None


def _light(report: PortReport) -> Iterator[Finding]:
    for way, (_, limits) in report.light_dbm.items():
        if not (lit := _lanes_in_use(report, way)):
            yield skipped(f"{way} light is not measured: the link works, and no lane reports any.")
            continue
        if limits is None:
            yield passed(f"{way} light is {lit[-1][1]:g} dBm or more, and the module gives no limits.")
            continue
        low, high = limits
        lane, dbm = min(lit, key=lambda each: min(each[1] - low, high - each[1]))
        seen, allowed = f"{way} light on lane {lane} is {dbm:g} dBm", f"the module's limits of {low:g} to {high:g} dBm"
        if not low <= dbm <= high:
            yield failed("hardware", f"{seen}, outside {allowed}.", CABLE)
        elif min(dbm - low, high - dbm) < _LIGHT_MARGIN_DB:
            yield warning("hardware", f"{seen}, within {_LIGHT_MARGIN_DB} dB of {allowed}.", CABLE)
        else:
            yield passed(f"{way} light is {lit[-1][1]:g} to {lit[0][1]:g} dBm.")


def _heat(report: PortReport) -> Iterator[Finding]:
    if report.temperature_c is None:
        return
    lanes, limits = report.temperature_c
    celsius, hot = max(lanes), min(_HOT_C, limits[1]) if limits else _HOT_C
    if celsius >= hot:
        yield failed("hardware", f"The module is at {celsius:g} C, needs less than {hot:g} C.", _AIRFLOW)
    elif celsius >= _WARM_C:
        yield noted(f"The module is warm, at {celsius:g} C. It fails from {hot:g} C.")


def light(name: str, report: PortReport) -> Finding:
    """With the module's temperature."""
    findings = [*_light(report), *_heat(report)]
    return _concluded(name, report, findings or [skipped("It reports no light levels, as with copper.")])


def too_slow(name: str, report: PortReport, sku: Sku, key: str = "nics.rate") -> Finding | None:
    """By the link's speed and width. One that is not active has neither."""
    if report.state != "Active" or report.gbit_per_s is None:
        return None
    slow = too_slow_a_port(name, report.gbit_per_s, sku, key)
    if slow and report.width:
        slow = replace(slow, message=f"{slow.message} Its width is {report.width}x.")
    return slow and _concluded(name, report, [slow])


def _window(before: PortReport, after: PortReport, gbit_per_s: float) -> _Window | None:
    """None if the counters were cleared in between."""
    if before.minutes_since_clear is None or after.minutes_since_clear is None:
        return None
    minutes = after.minutes_since_clear - before.minutes_since_clear
    counts = {name: count for name, (_, count) in before.errors.items() if count is not None}
    new = {name: now - counts[name] for name, (_, now) in after.errors.items() if now and name in counts}
    if minutes < 0 or min(new.values(), default=0) < 0:
        return None
    return _Window(minutes * 60e9 * gbit_per_s, new)


def _one_rate(name: str, average: float, window: _Window | None, gbit_per_s: float) -> Finding:
    most = _MOST_BIT_ERRORS[name]
    seen = f"The {name} bit error rate is {average:g} since the counters were cleared, needs less than {most:g}."
    if window and name in window.errors:
        new = window.errors[name]
        lately = new / (window.bits + _CLOCK_STEP_MIN * 60e9 * gbit_per_s)  # The least that it can be.
        if lately >= most:
            message = f"{new} new {name} errors during the run: a rate of {lately:.0e}, needs less than {most:g}."
            return failed("hardware", message, CABLE)
        if average >= most and average * window.bits >= _TELLING * (new + 1):
            return warning("hardware", f"{seen} Only {new} came during the run, so they may be old.", CABLE)
        if average < most and new and name != "raw":
            return warning("hardware", f"{new} new {name} errors during the run.", CABLE)
    if average >= most:
        return failed("hardware", seen, CABLE)
    return passed(f"The {name} bit error rate is {average:g}.")


def _advice(report: PortReport) -> Iterator[Finding]:
    """The firmware's own view."""
    said = f"mlxlink says: {report.recommendation or 'nothing'} (opcode {report.status_opcode})."
    if report.state != "Active":
        yield failed("hardware", f"The link is not active, but {report.state}. {said}", CABLE)
    elif report.status_opcode == _BAD_SIGNAL_OPCODE:
        raw = report.errors["raw"].rate if "raw" in report.errors else None
        if raw is None or raw >= _FORGIVEN_RAW_RATE:
            yield failed("hardware", said, CABLE)
    elif report.status_opcode:
        yield warning("hardware", said, CABLE)


def error_rates(name: str, report: PortReport, before: PortReport | None = None, gbit_per_s: float = 0) -> Finding:
    """mlxlink's rates are averages, maybe over months. With an earlier reading, what came since is judged too."""
    window = _window(before, report, gbit_per_s) if before and gbit_per_s else None
    rates = [_one_rate(kind, rate, window, gbit_per_s) for kind, (rate, _) in report.errors.items() if rate is not None]
    findings = [*_advice(report), *rates, *_heat(report)]
    if not findings:
        return not_required("mlxlink", "mlxlink reports no bit error rates.", "Run it with -c, on newer firmware.")
    return _concluded(name, report, findings)
