"""Which suites of a node did not pass as a whole, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.record.fleet import suite_of
from pytest_gpuaccept.record.model import Check, Record


def _lack_of(check: Check) -> str | None:
    if check.outcome == "waived":
        return "waived"
    if check.blocked or (check.outcome == "warning" and check.not_examined):
        return "not run"
    if not check.is_bad:
        return None
    return "failed" if check.outcome == "failed" else "not measured"


def _lacks(record: Record, between: Iterable[Check]) -> Iterator[tuple[str, str]]:
    """Each check's id, with what became of it."""
    for check in (*record.checks, *between):
        if check.outcome != "passed" and (lack := _lack_of(check)):
            yield check.id, f"{lack}, because of {check.consequence_of}" if check.consequence_of else lack
    yield from ((entry.id, f"left out by {entry.by}") for entry in record.left_out)
    waived = {check.id for check in record.checks if check.waiver}
    yield from ((each.check.id, "failed in an earlier run") for each in record.owed if each.check.id not in waived)


def not_passed(record: Record, between: Iterable[Check]) -> dict[str, str]:
    """By suite. `between` are the checks of the node's links and jobs, which are no one node's."""
    lacks: dict[str, Counter[str]] = defaultdict(Counter)
    for check_id, lack in _lacks(record, between):
        lacks[suite_of(check_id)][lack] += 1
    return {
        suite: some((f"{counted(count, 'check')} {lack}" for lack, count in own.items()), 4)
        for suite, own in lacks.items()
    }
