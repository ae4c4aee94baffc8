"""One run, as its folder shows it."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.shipped import FLEET_SUITES, shipped_checks, shipped_loads
from pytest_gpuaccept.judge.waivers import unwaived
from pytest_gpuaccept.record.identity import DiskIdentity
from pytest_gpuaccept.record.model import Check, Effort, Failure, Record, Terms
from pytest_gpuaccept.reports.rerun import whole_run
from pytest_gpuaccept.spec.plan import Plan

RETEST, FLEET_RETEST = "run.retest[node]", "fleet.retest"
FLAKY, OUTLIER, LOST, SWAP = "fleet.flaky", "fleet.outlier", "run.lost", "run.swap"
REBOOT = "run.reboot"  # The node went down under a burn-in.
BURNT_IN = "burn_in.rate"  # Among the loads of a run, it stands for a burn-in that reached its end.
XFAIL = "xfail"  # The kind of fault of a check that is expected to fail.
_OF_STANDING = (RETEST, f"{FLEET_RETEST}[node]")
_NO_SITES = ("run", "rejudge", *FLEET_SUITES)


def is_failure(check: Check) -> bool:
    """Waived or not. An error counts unless the set-up kept the check from running, or another check's fault did."""
    check = unwaived(check)
    if not check.is_bad or check.not_examined or (check.blocked and check.consequence_of) or check.name == FLAKY:
        return False
    is_ours = check.name in shipped_checks() or CheckId.parse(check.id).suite in _NO_SITES
    site_broke = not is_ours and not check.name.endswith(".collect")
    return check.outcome == "failed" or check.no_result or check.cause != "setup" or site_broke


def _has_a_result(check: Check) -> bool:
    if check.carried_from or check.blocked or check.fault_kind == XFAIL:
        return False
    if check.outcome == "skipped":
        # A port whose error counters are not known fails by its state or its interface's counters. Those were read.
        return check.name == "health.nic_counters" and check.needs == "port-counters"
    return not check.not_examined and (check.outcome != "error" or is_failure(check))


def measured_ids(checks: Iterable[Check]) -> frozenset[str]:
    """Of those that this very run got a result for, good or bad."""
    return frozenset(check.id for check in checks if _has_a_result(check))


@lru_cache(maxsize=256)  # A fleet's runs share a few sets.
def loads_among(measured: frozenset[str]) -> tuple[str, ...]:
    """The names of those checks that run a load."""
    return tuple(sorted({CheckId.parse(each).name for each in measured} & shipped_loads()))


def controller_of(disk: DiskIdentity) -> str:
    """By which checks name it."""
    return re.sub(r"(?<=\d)n\d+$", "", disk.name)


def effort_of(plan: Plan) -> Effort:
    declared = plan.declared
    return Effort(
        plan.min_s,
        plan.burn_in_s,
        plan.dcgm_level,
        declared.require,
        declared.siblings,
        soak_s=plan.soak_s,
        fail_on_warnings=declared.fail_on_warnings,
    )


def _with_burn_in(loads: tuple[str, ...]) -> tuple[str, ...]:
    return loads if BURNT_IN in loads else tuple(sorted((*loads, BURNT_IN)))


@dataclass(eq=False)
class Run:
    path: Path  # Of its result.json.
    record: Record  # Without what its fleet found. Of a damaged one, what its other files tell.
    measured: frozenset[str] = frozenset()  # The ids of its own checks that got a result. `record` may be cut down.
    with_others: list[Check] = field(default_factory=list)  # What its fleet found of it.
    sha256: str | None = None
    damage: str | None = None
    is_sealed: bool = False
    follows: dict[str, str] = field(default_factory=dict)  # The runs before it: by digest, their names in its seal.
    passed: dict[str, int] = field(default_factory=dict)  # The number of checks, by suite.
    is_history: bool = False  # Part of a whole fleet run that a later one has moved aside.
    fleet_command: str | None = None  # That repeats it, if a fleet ran it.

    @property
    def host(self) -> str:
        return self.record.node.hostname

    @property
    def checks(self) -> list[Check]:
        """Without those that only tell what stands of earlier runs."""
        owed = {failure.check.id for failure in self.record.owed}
        return [
            check
            for check in (*self.record.checks, *self.with_others)
            if check.id not in _OF_STANDING and not (check.carried_from and check.id in owed)
        ]

    def has_measured(self, check_id: str) -> bool:
        return check_id in self.measured or check_id in measured_ids(self.with_others)

    def result(self, check_id: str) -> Check | None:
        """None also for a plain pass that was cut from the record."""
        return next((check for check in self.checks if check.id == check_id), None)

    @property
    def is_whole(self) -> bool:
        """Whether it ran all of its plan."""
        record = self.record
        return bool(self.measured) and not (self.damage or record.unfinished or record.left_out or record.partial)

    @cached_property
    def terms(self) -> Terms:
        record, sku = self.record, self.record.sku
        gpus = None if "GPU count" in sku.undeclared or self.damage else len(record.node.gpus)
        node = record.node
        parts = [
            *(gpu.name for gpu in node.gpus),
            *(nic.name for nic in node.nics),
            *(f"numa{each.id}" for each in node.numa_nodes),
        ]
        parts += map(controller_of, node.disks)
        loads = loads_among(self.measured)
        if record.burn_in and record.burn_in.state == "completed" and not record.unfinished:
            loads = _with_burn_in(loads)  # Also if its plan judges no rate.
        return Terms(
            plan=record.plan,
            plan_sha256=record.plan_sha256,
            sku=sku.name,
            sku_sha256=sku.sha256,
            sku_named=sku.named,
            edition=sku.edition,
            gpus=gpus,
            strict=record.strict,
            effort=record.effort or Effort(),
            loads=loads,
            parts=tuple(parts),
            command=self.fleet_command or shlex.join(whole_run(record, self.path.parent)),
            is_fleet_run=bool(self.fleet_command),
        )

    def failure(self, check: Check) -> Failure:
        terms = self.terms
        if self.record.burn_in:  # Even one that ended early may have brought the fault out.
            terms = replace(terms, loads=_with_burn_in(terms.loads))
        return Failure(replace(unwaived(check), evidence=[]), self.record.started, terms)
