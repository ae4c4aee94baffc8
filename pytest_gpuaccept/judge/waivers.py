"""Applies waivers to checks and records. Pure: the day is an argument."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, timezone

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.shipped import SITE_NAMESAKE, shipped_checks
from pytest_gpuaccept.core.text import figure, printable, some
from pytest_gpuaccept.judge.measurement import judge
from pytest_gpuaccept.record.model import Check, Measurement, Record, Waived
from pytest_gpuaccept.record.verdict import EXIT_BAD_INPUT, EXIT_INTERRUPTED, conclude, regroup
from pytest_gpuaccept.spec import units
from pytest_gpuaccept.spec.values import Quantity
from pytest_gpuaccept.spec.waivers import CheckPattern, Day, Nodes, Waiver, WaiverEntry, Words


def today() -> date:
    return datetime.now(timezone.utc).date()


def has_expired(grant: Waived, day: date) -> bool:
    return grant.expires < day.isoformat()


def unwaived(check: Check) -> Check:
    return replace(check, outcome=check.waiver.instead_of, waiver=None) if check.waiver else check


def _beyond_its_bound(entry: Measurement, grant: Waived) -> str | None:
    assert entry.value is not None
    too_high = not entry.higher_is_better or (entry.max is not None and entry.value > entry.max)
    if (grant.max if too_high else grant.min) is None:
        return f"{entry.metric} needs a '{'max' if too_high else 'min'}' as its bound"
    try:
        low, high = (typed and units.convert(*units.split(typed), entry.unit) for typed in (grant.min, grant.max))
    except ValueError as error:
        return f"its bound does not fit {entry.metric}: {str(error).rstrip('.')}"
    if (isinstance(low, float) and entry.value < low) or (isinstance(high, float) and entry.value > high):
        return f"{entry.metric} {figure(entry.value)} {entry.unit} is beyond even the waiver's bound"
    return None


def _was_not_measured(check: Check) -> bool:
    """A load that crashed, or lost its GPU, fails where the cause is known. A waiver of its speed is not for that."""
    outcomes = (check.outcome, *(remark.outcome for remark in check.besides_limits or ()))
    crashed = check.no_result or check.fault_kind == "lost"
    no_value = any(each.value is None for each in check.measurements)
    return "error" in outcomes or check.blocked or check.not_examined or crashed or no_value


def _failed_a_memory_test(check: Check) -> bool:
    """Whatever DCGM says of it, and also where only a strict run turned its warning into a failure."""
    is_memory_test = check.name == "dcgm.diag" and check.id.endswith(("-memory]", "-memtest]"))
    return is_memory_test and (check.outcome, check.cause) == ("failed", "hardware")


def _objection(check: Check, grant: Waived, day: date) -> str | None:
    """Why the waiver does not hold for a check that it names, and that found something."""
    if has_expired(grant, day):
        return f"it expired on {grant.expires}"
    if _was_not_measured(check):
        return "what could not be measured cannot be waived"
    if check.wrong_answers or _failed_a_memory_test(check):
        return "wrong answers cannot be waived"
    if grant.min is None and grant.max is None:
        return None
    return _objection_of_its_bound(check, grant)


def _objection_of_its_bound(check: Check, grant: Waived) -> str | None:
    if not check.performance:
        return "it has a bound, and the check measured no value"
    others = [remark for remark in check.besides_limits or () if not (remark.by_strictness or remark.by_siblings)]
    if any(remark.outcome == "failed" for remark in others):
        return "it has a bound, and the check also failed on something else"
    missed = [entry for entry in check.performance if judge(entry).outcome != "passed"]
    return next(filter(None, (_beyond_its_bound(entry, grant) for entry in missed or check.performance)), None)


def _has_found_something(check: Check) -> bool:
    return check.outcome in ("warning", "failed", "error")


def _grant(waiver: Waiver) -> Waived:
    entry = waiver.declared
    low, high = (bound and str(bound) for bound in (entry.min, entry.max))
    return Waived(
        printable(entry.reason), printable(entry.approver), str(entry.expires), printable(waiver.origin), low, high
    )


def granted(checks: Iterable[Check], host: str) -> list[Waiver]:
    """The waivers that those checks were stored with. They are in force until somebody names a file of others."""
    found = []
    for check in checks:
        if grant := check.waiver:
            low, high = (Quantity(bound) if bound else None for bound in (grant.min, grant.max))
            words = Words(grant.reason), Words(grant.approver)
            entry = WaiverEntry((Nodes(host),), CheckPattern(check.id), *words, Day(grant.expires), low, high)
            found.append(Waiver(entry, grant.origin))
    return found


def _namesake(waiver: Waiver, check_ids: Iterable[str]) -> str | None:
    """A site's check that the waiver would name, had a shipped check not taken that name."""
    for check_id in (each for each in check_ids if each.startswith(SITE_NAMESAKE)):
        former = CheckId.parse(check_id.removeprefix(SITE_NAMESAKE))
        is_by_name = CheckId.parse(waiver.declared.check).name == former.name and former.name in shipped_checks()
        if is_by_name and waiver.is_for_check(str(former), former.subject.partition("-")[0]):
            return check_id
    return None


def unambiguous(waivers: Sequence[Waiver], check_ids: Iterable[str]) -> Sequence[Waiver]:
    """Without those that may mean either a shipped check or the site's own of that name."""
    if not waivers:
        return waivers
    namesakes = [each for each in check_ids if each.startswith(SITE_NAMESAKE)]
    return [each for each in waivers if not _namesake(each, namesakes)] if namesakes else waivers


def waived(check: Check, waivers: Iterable[Waiver], hostname: str, day: date) -> Check:
    """Under the first of these waivers that holds for it, and under no other."""
    check = unwaived(check)
    if not _has_found_something(check):
        return check
    for waiver in waivers:
        is_named = waiver.is_for_check(check.id, check.component) and waiver.is_for_node(hostname)
        if is_named and not _objection(check, grant := _grant(waiver), day):
            return replace(
                check, outcome="waived", consequence_of=None, waiver=replace(grant, instead_of=check.outcome)
            )
    return check


def waived_record(record: Record, waivers: Sequence[Waiver], day: date) -> Record:
    """With its verdict drawn again. What followed from a waived finding needs a waiver of its own."""
    waivers = unambiguous(waivers, record.ids)
    checks = [waived(check, waivers, record.node.hostname, day) for check in record.checks]
    if checks == record.checks:
        return record
    again = replace(record, checks=checks)
    regroup(again)
    conclude(again, record.exit_code if record.exit_code in (EXIT_INTERRUPTED, EXIT_BAD_INPUT) else None)
    return again


def _why_unused(grant: Waived, named: Sequence[Check]) -> str | None:
    if not named:
        return "no such check found anything"
    is_used = any(check.waiver and check.waiver.origin == grant.origin for check in named)
    return None if is_used else "nothing there needs it"


def _remark(waiver: Waiver, checks: Mapping[str, Sequence[Check]], day: date) -> str | None:
    """The rest of a sentence that begins with the waiver."""
    grant = _grant(waiver)
    if has_expired(grant, day):
        return f"expired on {grant.expires}, and waives nothing."
    if not (hosts := [host for host in checks if waiver.is_for_node(host)]):
        return "is unused: no such node here."
    own = [check for host in hosts for check in checks[host]]
    if namesake := _namesake(waiver, (check.id for check in own)):
        return (
            f"waives nothing: it may mean the shipped check, or your own, which is called {namesake}. "
            "Name yours so, or rename it."
        )
    named = [check for check in own if waiver.is_for_check(check.id, check.component)]
    refused = {check.id: _objection(check, grant, day) for check in named if _has_found_something(check)}
    if why := next(filter(None, refused.values()), None):
        return f"does not cover {some(refused, 3)}: {why}."
    if why := _why_unused(grant, named):
        return f"is unused: {why}."
    return None


def remarks(waivers: Iterable[Waiver], checks: Mapping[str, Sequence[Check]], day: date) -> list[str]:
    """On each waiver that is expired, unused or not enough. `checks` are by host, with the waivers applied."""
    lines = []
    for waiver in waivers:
        if remark := _remark(waiver, checks, day):
            entry = waiver.declared
            lines.append(printable(f"The waiver of {entry.check} on {','.join(entry.node)} ({waiver.origin}) {remark}"))
    return lines
