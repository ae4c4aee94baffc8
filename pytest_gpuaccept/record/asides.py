"""What the checks say that counts against nothing. It is among a record's notes, and a short summary leaves it out."""

from collections import defaultdict
from collections.abc import Iterable

from pytest_gpuaccept.core.text import brief, some
from pytest_gpuaccept.record.model import Check

_OF_THE_MODEL = "inventory.gpu_model"  # Its note says that all limits are wide, which bears on the whole verdict.


def not_required(checks: Iterable[Check]) -> list[str]:
    """What was not examined and needed not be, once for each tool."""
    by_fault: dict[str | None, list[Check]] = defaultdict(list)
    for check in checks:
        if check.outcome == "skipped" and check.not_examined:
            by_fault[check.fault_key].append(check)
    return [f"{some(dict.fromkeys(c.name for c in own), 3)}: {brief(own[0].message, 300)}" for own in by_fault.values()]


def noted(checks: Iterable[Check]) -> list[str]:
    """One line for each kind of check, however many parts show it. A tool that refused has one for all its checks."""
    by_name: dict[str, list[Check]] = defaultdict(list)
    for check in checks:
        if check.note:
            by_name[check.fault_key if check.cause and check.fault_key else check.name].append(check)
    return [f"{some((c.id for c in own), 2)}: {brief(own[0].note or '', 300)}" for own in by_name.values()]


def harmless(checks: Iterable[Check]) -> list[str]:
    """The notes of checks that found nothing wrong. Those of the others have a tool's own words."""
    well = (check for check in checks if check.outcome in ("passed", "skipped"))
    return noted(check for check in well if check.name != _OF_THE_MODEL)
