"""Whether a later run has measured a failed check again, at least as hard. Pure."""

from collections.abc import Collection

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.shipped import LOOKING_BACK, SITE_NAMESAKE, shipped_loads
from pytest_gpuaccept.core.text import exact_time, some
from pytest_gpuaccept.core.vendor import has_check
from pytest_gpuaccept.judge.measurement import judge
from pytest_gpuaccept.record.model import Check, Failure, Terms
from pytest_gpuaccept.runs.journal import OF_THE_SOAK
from pytest_gpuaccept.runs.run import BURNT_IN, LOST, OUTLIER, REBOOT, SWAP, Run
from pytest_gpuaccept.spec.recognise import UNLISTED

_UNSAMPLED = ("dcgm", "burn_in", "toolchain", "models", "cables")  # The plan's min_time does not bear on these suites.


def forgotten_sku(then: Terms, now: Terms) -> str | None:
    """The option that the later run lacks. Another SKU takes the place of the first only if somebody chose it."""
    if then.sku_sha256 in ("", now.sku_sha256):
        return None
    is_next_edition = then.sku == now.sku and (now.edition > then.edition or not then.sku_named)
    if not (now.sku_named or is_next_edition or then.sku == UNLISTED):
        return f"--gpuaccept-sku with SKU {then.sku}"
    if then.sku == now.sku and then.gpus and now.gpus is None:
        return f"--gpuaccept-gpus {then.gpus}"
    return None


def id_in(later: Run, check: Check, then: Terms) -> str:
    """Another one, if a shipped check has taken its name, or if its part is back or replaced under another name."""
    may_be_the_sites = then.edition < later.terms.edition and then.plan == later.terms.plan and later.is_whole
    if may_be_the_sites and not later.has_measured(check.id) and later.has_measured(SITE_NAMESAKE + check.id):
        return SITE_NAMESAKE + check.id
    is_gone = check.component in then.parts and check.component not in later.terms.parts
    new_parts = [part for part in later.terms.parts if part not in then.parts] if is_gone else []
    ids = (check.id.replace(f"[{check.component}", f"[{part}", 1) for part in new_parts)
    return next(filter(later.has_measured, ids), check.id)


def _is_no_longer_asked(failure: Failure, later: Run) -> bool:
    """The plan would have run it, but the new SKU lacks its part, or the clause that was not met."""
    check, record = failure.check, later.record
    is_planned = failure.terms.plan_sha256 == record.plan_sha256 and later.is_whole
    is_planned = is_planned or any(CheckId.parse(each).name == check.name for each in later.measured)
    unmet = {judged.key for judged in check.clauses if not judged.met}
    lacks_clause = bool(unmet) and unmet.isdisjoint(clause.key for clause in record.sku.clauses or ())
    may_be_missing = check.component.startswith("gpu") and later.terms.gpus is None
    lacks_part = check.component in failure.terms.parts and check.component not in later.terms.parts
    return is_planned and (lacks_clause or (lacks_part and not may_be_missing))


def _shorter_burn_in(then: Terms, now: Terms) -> str | None:
    is_shorter = now.effort.burn_in_s < then.effort.burn_in_s
    return f"it takes a burn-in of {exact_time(then.effort.burn_in_s)}" if is_shorter else None


def _lighter_loads(check: Check, names: Collection[str], then: Terms, now: Terms) -> str | None:
    """`names` are those of the checks whose loads count for it."""
    suites = {CheckId(name).suite for name in names if name in shipped_loads() or name.startswith("fabric.")}
    if "dcgm" in suites and now.effort.dcgm_level < then.effort.dcgm_level:
        return f"it takes DCGM at level {then.effort.dcgm_level}"
    if "burn_in" in suites and (shorter := _shorter_burn_in(then, now)):
        return shorter
    if check.name in OF_THE_SOAK and now.effort.soak_s < then.effort.soak_s:
        return f"it takes a soak of {exact_time(then.effort.soak_s)}"
    if suites.difference(_UNSAMPLED) and now.effort.min_time_s < then.effort.min_time_s:
        return f"it takes a min_time of {then.effort.min_time_s:g} s"
    return None


def _less_effort(check: Check, then: Terms, now: Terms) -> str | None:
    """A counter that grew, or a GPU that ran hot, would look well without the loads. So all of them count for it."""
    names = {check.name}
    if check.name in (*LOOKING_BACK, OUTLIER, LOST, SWAP):
        names = set(then.loads)
        if unseen := sorted(names - set(now.loads)):
            return f"it has to see the loads of {some(unseen, 3)}"
    if lighter := _lighter_loads(check, names, then, now):
        return lighter
    is_milder = then.effort.siblings == "robust" and now.effort.siblings == "cnp"
    if is_milder and (check.performance or check.name == OUTLIER):
        return "it takes the robust rule for siblings"
    return None


def _milder_judgement(check: Check, again: Check, then: Terms, now: Terms) -> str | None:
    is_milder = then.strict > now.strict or not set(then.effort.require) <= set(now.effort.require)
    is_milder = is_milder or not set(then.effort.fail_on_warnings) <= set(now.effort.fail_on_warnings)
    if is_milder and (again.waiver.instead_of if again.waiver else again.outcome) == "warning":
        return "it still warns, which failed that run"
    if again.is_bad or again.of_fleet or then.sku_sha256 != now.sku_sha256:
        return None
    before, since = ({entry.metric for entry in each.measurements if entry.judged} for each in (check, again))
    if unjudged := sorted(before - since):
        return f"{some(unjudged, 3)} was not judged again"
    return None


def _why_untested(check: Check, later: Run) -> str:
    node = later.record.node
    if any(gpu.uuid for gpu in node.gpus) and not has_check(node.vendor, check.name):
        return f"the node now has {node.vendor.maker}'s GPUs, which lack that check"
    return "it has not been tested since"


def _has_its_plan(then: Terms, now: Terms) -> bool:
    """Not one that was edited under the same name. A new edition changes a plan with no edit of the site's."""
    is_edited = then.plan_sha256 not in ("", now.plan_sha256) and then.edition == now.edition
    is_lighter = now.effort.min_time_s < then.effort.min_time_s or now.effort.dcgm_level < then.effort.dcgm_level
    return then.plan == "none" or (then.plan == now.plan and not is_edited and not is_lighter)


def shortfall(failure: Failure, later: Run) -> str | None:
    """Why the later run does not settle the failure. None if it does."""
    check, then, now = failure.check, failure.terms, later.terms
    if later.damage:
        return "the later record is damaged"
    if option := forgotten_sku(then, now):
        return f"it takes {option}"
    if check.name == REBOOT:
        return _shorter_burn_in(then, now) if BURNT_IN in now.loads else "it takes a whole burn-in"
    if check.name in (LOST, SWAP):
        if later.is_whole and _has_its_plan(then, now):
            return _shorter_burn_in(then, now)
        return _less_effort(check, then, now) if then.loads and not later.record.unfinished else "it takes its plan"
    if not later.has_measured(check_id := id_in(later, check, then)):
        is_lifted = then.sku_sha256 != now.sku_sha256 and _is_no_longer_asked(failure, later)
        return None if is_lifted else _why_untested(check, later)
    again = later.result(check_id)
    return _less_effort(check, then, now) or (_milder_judgement(check, again, then, now) if again else None)


def is_due_to_the_sku(failure: Failure, later: Run) -> bool:
    """Of a run that settles the failure: whether it might not have done so under the same SKU."""
    check, then = failure.check, failure.terms
    if then.sku_sha256 in ("", later.terms.sku_sha256) or check.name in (LOST, SWAP, REBOOT):
        return False
    if not later.has_measured(check_id := id_in(later, check, then)):
        return True
    if not check.performance:
        return bool(check.clauses) or check.id.startswith("inventory.")
    values = {entry.metric: entry.value for entry in again.measurements} if (again := later.result(check_id)) else {}
    outcomes = {judge(replace(entry, value=values.get(entry.metric))).outcome for entry in check.performance}
    warning_failed = then.strict or check.cause in then.effort.fail_on_warnings
    return not outcomes <= ({"passed"} if warning_failed else {"passed", "warning"})
