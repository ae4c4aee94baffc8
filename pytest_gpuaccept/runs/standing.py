"""What stands after a node's runs, or a fleet's. Pure.

A failure stands until a later run has measured that check again at least as hard, or a waiver in force covers it.
"""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.text import printable, some
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.judge.waivers import granted, unambiguous, waived
from pytest_gpuaccept.record.model import Check, Failure
from pytest_gpuaccept.record.verdict import earlier_failures
from pytest_gpuaccept.runs import cut_off, parts
from pytest_gpuaccept.runs.again import id_in, is_due_to_the_sku, shortfall
from pytest_gpuaccept.runs.late_passes import is_explained, marked_repaired
from pytest_gpuaccept.runs.run import LOST, REBOOT, SWAP, Run, is_failure
from pytest_gpuaccept.spec.waivers import Waiver


@dataclass
class Standing:
    waivers: Sequence[Waiver]  # Those in force.
    checks: list[Check] = field(default_factory=list)  # The latest run's, and the earlier failures that are waived.
    owed: list[Failure] = field(default_factory=list)  # The earlier failures that were not measured again.
    unsettled: list[tuple[Failure, str]] = field(default_factory=list)  # Those that no waiver covers, each with why.
    flaky: dict[str, Check] = field(default_factory=dict)  # By the id of a pass that nothing explains: its failure.
    notes: list[str] = field(default_factory=list)

    @property
    def earlier_failures(self) -> list[Check]:
        return earlier_failures(failure for failure, _ in self.unsettled)

    def to_settle(self, check_id: str, folder: Path) -> list[Check]:
        """The check that keeps the verdict at incomplete, if any does. `folder` holds the node's own runs."""
        if not self.unsettled:
            return []
        first, why = self.unsettled[0]
        message = f"{first.check.id} failed in the run of {first.started}, and {why}. {first.check.message}"
        if first.check.name in (LOST, SWAP, REBOOT):
            message = first.check.message
        if others := dict.fromkeys(each.check.id for each, _ in self.unsettled if each.check.id != first.check.id):
            message += f" Not settled either: {some(others, 4)}."
        message += " If that run was set up wrongly, start afresh in a new folder."
        command = first.terms.command
        if not first.terms.is_fleet_run:
            command += " " + shlex.quote(f"--gpuaccept-out={folder}")
        action = f"Test it again, with your waivers: {command}" if self.waivers else f"Test it again: {command}"
        return [check_of(check_id, error("setup", message, action))]


def _debt(run: Run, check_id: str, component: str, message: str) -> Failure:
    """Nothing is known to have failed, but the run's plan has to be repeated."""
    return run.failure(Check(f"{check_id}[{component}]", component, "error", "setup", message))


def _failures(runs: Sequence[Run]) -> Iterator[tuple[Failure, Sequence[Run]]]:
    """All but the latest run's own. Each with the runs that may have settled it."""
    swapped = {run: parts.swaps(run.record, runs[-1].record) for run in runs}
    whole_runs: set[str] = set()
    for n, run in enumerate(runs):
        for failure in run.record.owed:
            is_found_again = failure.check.name == LOST and failure.started in whole_runs
            if not is_found_again:
                yield failure, runs[n:]
        if not (later := runs[n + 1 :]):
            return
        yield from ((run.failure(check), later) for check in run.checks if is_failure(check))
        if reboot := cut_off.reboot_under(run, later):
            yield reboot, later
        plan = run.record.plan
        if run.damage:
            message = f"The record of its run of {run.record.started}, of plan {plan}, is damaged: {run.damage}. "
            message += "It takes that plan again, with nothing left out."
            yield _debt(run, LOST, "node", message), later
            continue
        whole_runs.add(run.record.started)
        if run.terms.loads:
            for gpu, swap in swapped[run].items():
                with_the_new_one = [each for each in later if gpu not in swapped[each]]
                yield _debt(run, SWAP, gpu, f"{swap}. It has not been through plan {plan}."), with_the_new_one


def _has_gone_wrong(check: Check) -> bool:
    """In this run, or in one before it."""
    return bool(is_failure(check) or check.flaky or check.repaired)


def _last_gone_wrong(runs: Sequence[Run]) -> Iterable[tuple[Check, Run, Sequence[Run]]]:
    """Each check as it last went wrong before the latest run, the run that tells of that, and the runs since."""
    last: dict[str, tuple[Check, Run, Sequence[Run]]] = {}
    for n, run in enumerate(runs):
        last |= {each.check.id: (each.check, run, runs[n:]) for each in run.record.owed}
        if run is not runs[-1]:
            last |= {check.id: (check, run, runs[n + 1 :]) for check in run.checks if _has_gone_wrong(check)}
    return last.values()


def _late_passes(runs: Sequence[Run]) -> Iterator[tuple[str, Check, str | None]]:
    """The latest run's passes that had gone wrong: each id, what it found then, and the repair. Flaky without one."""
    latest = runs[-1]
    for before, then, since in _last_gone_wrong(runs):
        now = latest.result(check_id := id_in(latest, before, then.terms))
        if not latest.has_measured(check_id) or (now and _has_gone_wrong(now)):
            continue
        if note := before.repaired or next(filter(None, (each.record.repaired for each in since)), None):
            yield check_id, before, note
        elif not any(is_explained(before, then.record, each.record, now) for each in since):
            yield check_id, before, None


def _under_another_sku(lifted: Sequence[Failure], latest: Run) -> Iterator[str]:
    sku, by_sku = latest.record.sku, defaultdict(list)
    for failure in lifted:
        by_sku[failure.terms.sku, failure.terms.sku_sha256].append(failure.check.id)
    for (name, sha256), ids in by_sku.items():
        yield printable(
            f"{some(dict.fromkeys(ids), 4)} failed under SKU {name} ({sha256[:8]}). "
            f"That is lifted under another SKU, {sku.name} ({sku.sha256[:8]})."
        )


def _not_measured_again(runs: Sequence[Run]) -> tuple[list[tuple[Failure, str]], list[Failure]]:
    """Those failures, each with why the latest run does not settle it. And those that only its SKU lifts."""
    owed: dict[object, tuple[Failure, str]] = {}
    lifted, latest = [], runs[-1]
    for failure, later in _failures(runs):
        skus = set()  # Under which it is lifted.
        for run in (run for run in later if not shortfall(failure, run)):
            if not is_due_to_the_sku(failure, run):
                break
            skus.add(run.record.sku.sha256)
        else:
            # The runs since tell of the same failure, by another command.
            same = failure.check.id, replace(failure.terms, command="", is_fleet_run=False)
            if latest.record.sku.sha256 in skus:
                lifted.append(failure)
            elif same not in owed:
                owed[same] = failure, str(shortfall(failure, latest))
    return list(owed.values()), lifted


def _with_late_passes(runs: Sequence[Run], still_wrong: Collection[str]) -> tuple[list[Check], dict[str, Check]]:
    """The latest run's checks, with the repaired ones marked. And by the id of each flaky one, its failure."""
    checks, flaky = {check.id: check for check in runs[-1].checks}, {}
    for check_id, before, repair in _late_passes(runs):
        if check_id in still_wrong:
            continue
        if not repair:
            flaky[check_id] = before
        elif check_id in checks:
            checks[check_id] = marked_repaired(before, checks[check_id], repair)
    return list(checks.values()), flaky


def _apply_waivers(found: Standing, owed: Sequence[tuple[Failure, str]], latest: Run, day: date) -> None:
    """To the latest run's checks, and to the earlier failures. What no waiver covers of those is unsettled."""
    found.checks = [c if c.outcome == "passed" else waived(c, found.waivers, latest.host, day) for c in found.checks]
    for check in found.checks:
        if check.waiver and check.cut_short:
            found.unsettled.append((latest.failure(check), "its waiver came too late, since the rest of it never ran"))
    for failure, why in owed:
        check = waived(failure.check, found.waivers, latest.host, day)
        if check.waiver and not check.cut_short:
            found.checks.append(replace(check, carried_from=failure.started))
        else:
            found.unsettled.append((failure, why))


def standing(runs: Sequence[Run], waivers: Sequence[Waiver] | None, day: date) -> Standing:
    """`runs` are of one machine, oldest first. Without a file of waivers, those of the latest run are in force."""
    latest = runs[-1]
    if waivers is None:
        waivers = granted((*latest.record.checks, *latest.with_others), latest.host)
    found = Standing(unambiguous(waivers, latest.record.ids))
    # An import judges the files that it was given, and certifies nothing.
    owed, lifted = ([], []) if latest.record.imported else _not_measured_again(runs)
    found.owed = [failure for failure, _ in owed]
    still_wrong = {each.check.id for each in found.owed}
    found.checks, found.flaky = _with_late_passes(runs, still_wrong)
    _apply_waivers(found, owed, latest, day)

    if not (found.unsettled and found.unsettled[0][0].check.name == REBOOT):  # Or else `to_settle` says it.
        found.notes += cut_off.notes(runs)
    if lifted:
        still_wrong |= {check.id for check in found.checks if is_failure(check)}
        found.notes += _under_another_sku([each for each in lifted if each.check.id not in still_wrong], latest)
    return found
