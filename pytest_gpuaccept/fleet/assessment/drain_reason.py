"""Which findings take a node out of service, and the line that tells a scheduler's users why."""

import re
from collections.abc import Iterable

from pytest_gpuaccept.record.model import Check, Record

_LONGEST = 79  # That pbsnodes passes on.
_OF_PRESENCE = ("inventory.gpu_present", "inventory.nic_present")


def _keeps_out(check: Check) -> bool:
    """It failed, or the node's hardware kept it from being measured. A busy GPU or a broken set-up does neither."""
    if check.outcome == "failed":
        return check.software_of != "container"
    if check.of_fleet:  # A test between nodes that is undecided blames none of them.
        return False
    return check.outcome == "error" and check.cause == "hardware"


def _plain(text: str) -> str:
    """A node's own words reach a shell, a terminal and the scheduler's database."""
    return re.sub(r"[^][A-Za-z0-9 ._:-]", "_", text)


def _headline(check: Check) -> str:
    """`sinfo -R` shows nine characters after our prefix. They name the part only if the part is at fault."""
    if check.cause in ("image", "setup"):
        return f"{check.cause} {check.id}"
    if check.component == "node":
        return check.id
    if check.name in _OF_PRESENCE and not check.part:  # The others have moved up, so its number is a healthy part's.
        return f"some {check.component.rstrip('0123456789')} {check.name}"
    return f"{check.component} {check.name}"


def reason_for(findings: Iterable[Check]) -> str | None:
    """One line about the finding that matters most. None if none of them keeps a node out of service."""
    faults = sorted(filter(_keeps_out, findings), key=lambda check: check.cause != "hardware")
    if not faults:
        return None
    first, *others = faults
    reason = f"gpuaccept: {_plain(_headline(first))}"[:_LONGEST]
    more = [f"{len(others)} more"] if others else []
    marks = [] if first.cause in ("image", "setup") else first.marks
    for addition in (*marks, *more):
        if len(longer := f"{reason}, {_plain(addition)}") <= _LONGEST:  # Half a serial would name another part.
            reason = longer
    return reason


def reason_of_record(record: Record) -> str | None:
    """With the failures of earlier runs that still stand."""
    found = {check.id: check for check in record.findings}
    waived = {check.id for check in record.checks if check.waiver}
    owed = {failure.check.id: failure.check for failure in record.owed if not failure.check.consequence_of}
    found |= {check_id: check for check_id, check in owed.items() if check_id not in waived}
    return reason_for(found.values())
