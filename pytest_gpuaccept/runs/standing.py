"""What stands after a node's runs, or a fleet's. Pure.

A failure stands until a later run has measured that check again at least as hard, or a waiver in force covers it.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.text import counted, printable, sentence, some
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.judge.waivers import granted, unambiguous, waived
from pytest_gpuaccept.record.model import Check, Failure
from pytest_gpuaccept.runs import parts
from pytest_gpuaccept.runs.again import id_in, shortfall
from pytest_gpuaccept.runs.late_passes import is_explained, marked_repaired
from pytest_gpuaccept.runs.run import LOST, SWAP, Run, is_failure
from pytest_gpuaccept.spec.waivers import Waiver


@dataclass
class Standing:
    waivers: Sequence[Waiver]  # Those in force.
    checks: list[Check] = field(default_factory=list)  # The latest run's, and the earlier failures that are waived.
    owed: list[Failure] = field(default_factory=list)  # The earlier failures that were not measured again.
    unsettled: list[tuple[Failure, str]] = field(default_factory=list)  # Those that no waiver covers, each with why.
    flaky: dict[str, Check] = field(default_factory=dict)  # By the id of a pass that nothing explains: its failure.
    notes: list[str] = field(default_factory=list)

    def to_settle(self, check_id: str, folder: Path) -> list[Check]:
        """The check that keeps the verdict at incomplete, if any does. `folder` holds the node's own runs."""
        if not self.unsettled:
            return []
        (first, why), *rest = self.unsettled
        message = f"{first.check.id} failed in the run of {first.started}, and {why}. {first.check.message}"
        if first.check.name in (LOST, SWAP):
            message = first.check.message
        if others := dict.fromkeys(each.check.id for each, _ in rest if each.check.id != first.check.id):
            message += f" {sentence(counted(len(others), 'more failure'))[:-1]} not settled: {some(others, 4)}."
        out = "" if first.terms.is_fleet_run else " " + shlex.quote(f"--gpuaccept-out={folder}")
        return [check_of(check_id, error("setup", message, f"Run `{first.terms.command}{out}`."))]


def _failures(runs: Sequence[Run]) -> Iterator[tuple[Failure, Run, Sequence[Run]]]:
    """All but the latest run's own. Each with the run that tells of it, and the runs that may have settled it."""
    for n, run in enumerate(runs):
        is_back = {each.record.started for each in runs[:n] if not each.damage}
        carried = (each for each in run.record.owed if each.check.name != LOST or each.started not in is_back)
        yield from ((failure, run, runs[n:]) for failure in carried)
        if not (later := runs[n + 1 :]):
            return
        yield from ((run.failure(check), run, later) for check in run.checks if is_failure(check))
        plan = run.record.plan
        if run.damage:
            message = f"The record of its run of {run.record.started}, of plan {plan}, is damaged: {run.damage}."
            yield run.failure(Check(f"{LOST}[node]", "node", "error", "setup", message)), run, later
        for gpu, swap in parts.swaps(run.record, runs[-1].record).items() if run.terms.loads else ():
            message = f"{swap}. The new one has not been through plan {plan}."
            since = [each for each in later if gpu not in parts.swaps(each.record, runs[-1].record)]
            yield run.failure(Check(f"{SWAP}[{gpu}]", gpu, "error", "setup", message)), run, since


def _late_passes(runs: Sequence[Run]) -> Iterator[tuple[str, Check, str | None]]:
    """The latest run's passes that had gone wrong: each id, what it found then, and the repair. Flaky without one."""
    latest = runs[-1]
    last: dict[str, tuple[Check, int, Sequence[Run]]] = {}
    for n, run in enumerate(runs):
        last |= {each.check.id: (each.check, n, runs[n:]) for each in run.record.owed}
        if run is not latest:
            last |= {c.id: (c, n, runs[n + 1 :]) for c in run.checks if is_failure(c) or c.flaky or c.repaired}
    for before, n, since in last.values():
        now = latest.result(check_id := id_in(latest, before, runs[n]))
        if not latest.has_measured(check_id) or (now and (is_failure(now) or now.flaky or now.repaired)):
            continue
        if note := before.repaired or next(filter(None, (each.record.repaired for each in since)), None):
            yield check_id, before, note
        elif not any(is_explained(before, runs[n].record, each.record, now) for each in since):
            yield check_id, before, None


def _under_another_sku(lifted: Sequence[Failure], latest: Run) -> Iterator[str]:
    sku = latest.record.sku
    for name, sha256 in dict.fromkeys((each.terms.sku, each.terms.sku_sha256) for each in lifted):
        ids = dict.fromkeys(each.check.id for each in lifted if each.terms.sku_sha256 == sha256)
        yield printable(
            f"{some(ids, 4)} failed under SKU {name} ({sha256[:8]}). "
            f"That is lifted under another SKU, {sku.name} ({sku.sha256[:8]})."
        )


def standing(runs: Sequence[Run], waivers: Sequence[Waiver] | None, day: date) -> Standing:
    """`runs` are of one machine, oldest first. Without a file of waivers, those of the latest run are in force."""
    latest, host = runs[-1], runs[-1].host
    if waivers is None:
        waivers = granted((*latest.record.checks, *latest.with_others), host)
    found = Standing(unambiguous(waivers, latest.record.ids))
    checks, lifted = {check.id: check for check in latest.checks}, []
    for failure, origin, later in () if latest.record.imported else _failures(runs):
        reasons = [shortfall(failure, origin, each) for each in later]
        if None in reasons:
            lifted.append(failure)
        elif not any((each.check.id, each.started) == (failure.check.id, failure.started) for each in found.owed):
            found.owed.append(failure)
            check = waived(failure.check, found.waivers, host, day)
            if check.waiver and not check.cut_short:
                found.checks.append(replace(check, carried_from=failure.started))
            else:
                found.unsettled.append((failure, str(reasons[-1])))
    owed = {failure.check.id for failure in found.owed}
    for check_id, before, repair in _late_passes(runs):
        if check_id in owed:
            continue
        if not repair:
            found.flaky[check_id] = before
        elif check_id in checks:
            checks[check_id] = marked_repaired(before, checks[check_id], repair)
    found.checks[:0] = (waived(check, found.waivers, host, day) for check in checks.values())
    for check in (check for check in found.checks if check.waiver and check.cut_short):
        found.unsettled.append((latest.failure(check), "its waiver came too late: the rest of it never ran"))
    settled = {*owed, *found.flaky, *(check.id for check in checks.values() if is_failure(check))}
    by_sku = [
        e for e in lifted if e.terms.sku_sha256 not in ("", latest.record.sku.sha256) and e.check.id not in settled
    ]
    found.notes += _under_another_sku(by_sku, latest)
    return found
