"""What a retest may take over from the run before it. Pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.shipped import LOOKING_BACK
from pytest_gpuaccept.core.text import printable, some
from pytest_gpuaccept.judge.changes import changes, is_another_plan
from pytest_gpuaccept.judge.waivers import unwaived
from pytest_gpuaccept.record.model import SEVERITY, Check, Record, Terms
from pytest_gpuaccept.runs.again import forgotten_sku
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS
from pytest_gpuaccept.spec.plan import Plan, burn_in_option
from pytest_gpuaccept.spec.recognise import UNLISTED

_WITHOUT_GPUS = ("stream", "host.files", "disk")  # Of the loads whose checks are the whole node's.


class Planned(NamedTuple):
    """How a check of this run gets its result."""

    load: str | None  # None if it only looks at the node.
    looks_back: bool  # Whether it judges what the loads did to the node.


@dataclass(frozen=True)
class Retest:
    earlier: dict[str, Check] = field(default_factory=dict)
    whole_plan: str | None = None  # Why no result is carried forward.

    def _stands(self, check_id: str) -> bool:
        check = self.earlier.get(check_id)
        if check is None or check.is_bad or check.waiver or check.not_examined:
            return False
        return not check.consequence_of or self._stands(check.consequence_of)

    def reason_to_repeat_all(self, planned: Mapping[str, Planned]) -> str | None:
        """An error counter that grew, or a GPU that ran hot, would look well without the loads."""
        looking_back = (check_id for check_id, how in planned.items() if how.looks_back)
        due = (each for each in looking_back if each not in self.earlier or _went_wrong(self.earlier[each]))
        return self.whole_plan or next((f"{check_id} has to see every load" for check_id in due), None)

    def to_carry(self, planned: Mapping[str, Planned]) -> set[str]:
        """A load serves all parts at once, so all its checks are repeated or none. Mere looks are always repeated."""
        if self.reason_to_repeat_all(planned):
            return set()
        faulty = {c.component for c in self.earlier.values() if _blames_its_part(c)}
        repeated = {
            how.load
            for check_id, how in planned.items()
            if not self._stands(check_id) or _uses(self.earlier[check_id], how, faulty)
        }
        return {check_id for check_id, how in planned.items() if how.load and how.load not in repeated}

    def _saw_more(self, before: Check, now: Check | None) -> bool:
        """Whether an earlier look back, which saw all the loads, found more than this one, and still holds."""
        if now is None or before.name not in LOOKING_BACK or before.consequence_of:
            return False
        return SEVERITY[before.outcome] > SEVERITY[now.outcome] and self._stands(before.id)

    def merged(self, checks: list[Check], carried: Collection[str]) -> list[Check]:
        """This run's checks with the carried ones. What the carried loads were seen to do is kept with them."""
        merged = {check.id: check for check in checks}
        if carried:
            for check_id, before in self.earlier.items():
                if check_id in carried or self._saw_more(before, merged.get(check_id)):
                    merged[check_id] = before
        order = {check_id: n for n, check_id in enumerate(self.earlier)}
        return sorted(merged.values(), key=lambda check: order.get(check.id, len(order)))


def _went_wrong(check: Check) -> bool:
    return unwaived(check).is_bad and not check.not_examined


def _blames_its_part(check: Check) -> bool:
    return _went_wrong(check) and check.cause == "hardware" and not check.consequence_of


def _uses(check: Check, how: Planned, faulty: Collection[str]) -> bool:
    """Whether its figure depends on one of those parts, which somebody has probably worked on since."""
    if check.component in faulty or "node" in faulty:
        return True
    if how.load == "burn_in":  # Work on any part can disturb the cooling, the power or a connector.
        return bool(faulty)
    if how.load in _WITHOUT_GPUS and all(part.startswith("gpu") for part in faulty):
        return False
    return check.component == "node" and bool(faulty)


def _differences(earlier: Record, now: Record) -> list[str]:
    if earlier.label != now.label:
        return [f"the earlier run was {earlier.label.lower() or 'real'}, and this one is {now.label.lower() or 'real'}"]
    if earlier.node.hostname != now.node.hostname:
        return [f"the earlier run was of another host, {earlier.node.hostname}"]
    if not earlier.sku.sha256:
        return ["the earlier run did not get as far as the node"]
    found = [change for change in changes(earlier.node, now.node) if change.kind != "link"]
    swapped = {change.component for change in found if change.what == "serial"}
    found = [change for change in found if change.what == "serial" or change.component not in swapped]
    differences = list(map(str, sorted(found, key=lambda change: change.kind != "serial")))
    if is_another_plan(earlier, now):
        differences.append("the plan is not the same")
    if earlier.sku.sha256 != now.sku.sha256:
        differences.append("the SKU is not the same")
    return differences


def _forgotten_length(then: Terms, plan: Plan) -> str | None:
    """A longer burn-in will do, if an option asks for it."""
    earlier_s = then.effort.burn_in_s
    if not plan.has_burn_in or earlier_s in (0, plan.burn_in_s):
        return None
    is_asked_for = plan.own_burn_in_s is not None
    return None if is_asked_for and plan.burn_in_s > earlier_s else burn_in_option(earlier_s)


def require_same_options(earlier: Run, now: Run, plan: Plan) -> None:
    """Or the retest would take its time, and settle nothing. `plan` is the retest's."""
    then, terms = earlier.terms, now.terms
    missing = []
    if then.plan != terms.plan:
        missing.append(f"--gpuaccept-plan with plan {then.plan}")
    elif length := _forgotten_length(then, plan):
        missing.append(length)
    if sku := forgotten_sku(then, terms):
        missing.append(sku)
    if then.sku == terms.sku and then.sku in (UNLISTED, *GPU_MODELS.files) and 0 < (terms.gpus or 0) < (then.gpus or 0):
        missing.append(f"--gpuaccept-gpus {then.gpus}")
    if then.strict and not terms.strict:
        missing.append("--gpuaccept-strict")
    if missing:
        options = " and ".join(missing)
        raise BadInput(f"a retest must use the same SKU, plan and settings as the earlier run. Add {options}.")


def _is_another_dcgm_level(earlier: Record, now: Record) -> bool:
    return bool(earlier.effort and now.effort and earlier.effort.dcgm_level != now.effort.dcgm_level)


def plan_retest(earlier: Record, now: Record, evidence: str) -> Retest:
    """`now` has its identity and no checks yet. `evidence` is the path of the copy of the earlier record."""
    if differences := _differences(earlier, now):
        return Retest(whole_plan=printable(some(differences, 10)))
    obstacles = {
        "a repair may have touched any part": now.repaired,
        "the earlier run did not finish": earlier.unfinished,
        "the earlier run judged only part of the node": earlier.partial,
        "a failure of a run before it still stands": earlier.owed,
        "the earlier record is a rejudgement": earlier.rejudged,
        "only one of the runs is strict": earlier.strict != now.strict,
        "another release made the earlier record": earlier.version != now.version or not earlier.plan_sha256,
        "the level of DCGM is not the same": _is_another_dcgm_level(earlier, now),
    }
    checks = {
        check.id: replace(check, carried_from=check.carried_from or earlier.started, evidence=[evidence])
        for check in earlier.checks
    }
    return Retest(checks, next((why for why, applies in obstacles.items() if applies), None))
