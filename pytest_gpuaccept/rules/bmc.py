"""What the BMC's event log and sensors say. The words are those of the IPMI standard, as ipmitool prints them."""

import re
from collections.abc import Sequence

from pytest_gpuaccept.core.text import brief, counted, some
from pytest_gpuaccept.judge.finding import Finding, failed, not_required, noted, passed, warning, worst
from pytest_gpuaccept.parsers.ipmitool import BmcEvent, BmcSensor
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.rules.refusal import refused

_DAMAGE = r"uncorrectable|bus fatal|fatal nmi|\bierr\b|pci [ps]err|thermal trip"
_OUTAGE = (
    r"failure detected|ac lost|insufficient resources|drive fault|throttled|critical overtemp"
    r"|memory device disabled|(upper|lower) (critical|non-recoverable)|transition to (critical|non-recoverable)"
)
_DECLINE = r"predictive failure(?! deasserted)|logging limit reached|ac out-of-range"
_NO_SPARE = r"redundancy (lost|degraded)"
_CRITICAL = ("lcr", "ucr", "lnr", "unr", "cr", "nr")
_ACTION = "Look the part up in the BMC's own log. Check its cable or cord, and have it reseated or replaced."
# The BMC's own answers, in ipmitool's words.
_OF_THE_BMC = r"(?m)[:\d] (?:Invalid command|Timeout|Node busy|Insufficient privilege level)\s*$"


def unreadable(what: str, why: str) -> Finding:
    action = "Install ipmitool, load the modules ipmi_si and ipmi_devintf, and run as root."
    return not_required("bmc", f"the BMC's {what} cannot be read: {brief(why)}.", action)


def no_list(what: str, done: Completed, problem: str) -> Finding:
    """A sound BMC may be slow, lack that command, or have nothing to list. None of that is ipmitool's fault."""
    is_empty = done.returncode == 0 and not done.stdout.strip() and not done.rejects_options
    if done.returncode is None or is_empty or _says(_OF_THE_BMC, done.stderr):
        return unreadable(what, problem if is_empty else done.complaint)
    return refused("bmc", done, problem if done.returncode == 0 else None)


def _says(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE))


def _judged(text: str, message: str, required: bool = True) -> Finding | None:
    """A server with one supply has no redundancy, nor has one that draws on all. A part that failed says so itself."""
    if _says(f"{_DAMAGE}|{_OUTAGE}", text):
        return failed("hardware", message, _ACTION)
    if required and _says("redundancy lost", text):
        return failed("hardware", message, _ACTION)
    if _says(_DECLINE, text) or (required and _says(_NO_SPARE, text)):
        return warning("hardware", message, _ACTION)
    return noted(f"{message} To have that judged, use `require: [bmc]`.") if _says(_NO_SPARE, text) else None


def _spelled(event: BmcEvent) -> str:
    return brief(f"{event.sensor}: {event.event}")


def _history(events: Sequence[BmcEvent]) -> str:
    """The latest first."""
    grave = [
        f"{_spelled(event)} ({event.when})" for event in events[::-1] if event.asserted and _judged(event.event, "")
    ]
    return counted(len(events), "earlier event") + (f", among them {some(grave, 3)}" if grave else "")


def new_events(before: Sequence[BmcEvent], after: Sequence[BmcEvent], required: bool = False) -> Finding:
    """Older events include the racking, and parts that were replaced since. A cleared log uses its ids again."""
    known = {(event.id, event.when) for event in before}
    new = [event for event in after if (event.id, event.when) not in known]
    faults = [
        found.about(_spelled(event))
        for event in new
        if event.asserted
        and (found := _judged(event.event, f"During the run the BMC logged {_spelled(event)}.", required))
    ]
    if faults:
        return worst(faults)
    if after and after[-1].asserted and _says("^log full", after[-1].event):
        action = "Save the log and clear it: `ipmitool sel save FILE`, then `ipmitool sel clear`."
        return not_required("bmc", "the BMC's event log is full, so it takes no new events.", action)
    return passed(f"{counted(len(new), 'event')} during the run, and no fault. {_history(before)}.")


def saved_events(events: Sequence[BmcEvent]) -> Finding:
    """For a log from outside a run, where nothing says what is new. Only what damages data or stops a CPU fails."""
    damage = [event for event in events if event.asserted and _says(_DAMAGE, event.event)]
    found = [failed("hardware", f"On {event.when} the BMC logged {_spelled(event)}.", _ACTION) for event in damage]
    return worst([passed(f"{_history(events)}."), *found])


def _of_sensor(sensor: BmcSensor, required: bool) -> Finding | None:
    """A discrete sensor's status is `ok` whatever it reads."""
    message = brief(f"The BMC's sensor {sensor.name} (entity {sensor.entity}) reads {sensor.reading}")
    if sensor.status in _CRITICAL:
        return failed("hardware", f"{message}, which is critical.", _ACTION)
    return _judged(sensor.reading, f"{message}.", required)


def sensors(listed: Sequence[BmcSensor], required: bool = False) -> Finding:
    """`ns` is no reading, as of an empty fan header."""
    if not (read := [sensor for sensor in listed if sensor.status != "ns"]):
        return unreadable("sensors", "none has a reading")
    found = [fault.about(f"{each.name} {each.entity}") for each in read if (fault := _of_sensor(each, required))]
    return worst([passed(f"{counted(len(read), 'sensor')} read, and no fault."), *found])
