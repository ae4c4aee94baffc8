"""A node's own folder: the runs that a new one follows, and the verdict that stands there."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.judge.waivers import waived
from pytest_gpuaccept.record.fleet import FLEET, read_fleet
from pytest_gpuaccept.record.folder import RESULT
from pytest_gpuaccept.record.model import Record, read_record
from pytest_gpuaccept.record.seal import sha256_of
from pytest_gpuaccept.record.verdict import conclude, regroup
from pytest_gpuaccept.runs.journal import NODES
from pytest_gpuaccept.runs.late_passes import marked_flaky
from pytest_gpuaccept.runs.order import in_order
from pytest_gpuaccept.runs.parts import of_one_machine
from pytest_gpuaccept.runs.reading import run_of, runs_at
from pytest_gpuaccept.runs.run import FLEET_RETEST, RETEST, Run
from pytest_gpuaccept.runs.standing import Standing, standing
from pytest_gpuaccept.spec.waivers import Waiver


def _got_somewhere(run: Run) -> bool:
    """One that was refused at its start must not hide the one that it moved aside."""
    return bool(run.damage or run.record.checks or not run.record.unfinished)


@dataclass
class History:
    """The runs before the one in `folder`, oldest first."""

    folder: Path
    runs: list[Run]
    attempt: Run | None = None  # The one that a retest goes on from.

    @classmethod
    def before(cls, record: Record, folder: Path, retest_of: Path | None, elsewhere: Sequence[Run] = ()) -> "History":
        """Of a run that has just begun. Its record names them, and owes their failures even if the run is killed."""
        if retest_of and (retest_of / FLEET).exists() and not (retest_of / RESULT).exists():
            raise BadInput(f"{retest_of} holds a fleet. Use `gpuaccept fleet retest`, or name one node's folder.")
        own = folder.resolve() / RESULT
        named = [run for run in runs_at(retest_of) if run.path != own] if retest_of else []
        found = {run.path: run for run in (*elsewhere, *runs_at(own), *named) if run.path != own}
        history = cls(folder, in_order(list(found.values())))
        if retest_of:
            if not (attempts := [run for run in in_order(named) if _got_somewhere(run)]):
                raise BadInput(f"{retest_of} holds no run to retest. Name the folder with its {RESULT}.")
            history.attempt = attempts[-1]
            if damage := attempts[-1].damage:
                raise BadInput(f"{attempts[-1].path}: {damage}. Run the whole plan, without a retest.")
        record.follows = [run.sha256 for run in history.runs[-1:] if run.sha256]
        record.owed = history.after(record, (), date.min).owed
        return history

    @property
    def has_later_run(self) -> bool:
        """Than the attempt that a retest goes on from."""
        last = [run for run in self.runs if _got_somewhere(run)][-1]
        return self.attempt is not None and last.sha256 != self.attempt.sha256

    def now(self, record: Record) -> Run:
        """A new run has what it owes from the runs themselves. A rejudgement may have only its source's word."""
        return run_of(record if record.rejudged else replace(record, owed=[]), self.folder / RESULT)

    def after(self, record: Record, waivers: Sequence[Waiver] | None, day: date) -> Standing:
        return standing(of_one_machine([*self.runs, self.now(record)]), waivers, day)

    def settle(self, record: Record, waivers: Sequence[Waiver] | None, day: date, *, marks_flaky: bool = False) -> None:
        """Enters what stands into the record of a run that has ended."""
        found = self.after(record, waivers, day)
        for n, check in enumerate(found.checks):
            if marks_flaky and check.id in found.flaky:
                before = found.flaky[check.id]
                fails = record.strict or (before.cause or "hardware") in record.fail_on_warnings
                flaky = marked_flaky(before, check, fails=fails)
                found.checks[n] = waived(flaky, found.waivers, record.node.hostname, day)
        record.checks, record.owed = [*found.checks, *found.to_settle(RETEST, self.folder)], found.owed
        record.notes = list(dict.fromkeys([*record.notes, *found.notes]))
        regroup(record)


def _as_its_fleet_judged(file: Path) -> Record:
    """Earlier releases did not enter all that in a node's record."""
    record, home = read_record(file), file.parent.resolve().parent
    if home.name != NODES or record.verdict == "rejected":
        return record
    try:
        nodes, sha256 = read_fleet(home.parent / FLEET).nodes, sha256_of(file)
    except BadInput:
        return record
    own = {check.id for check in record.checks}
    found = (check for node in nodes if node.record_sha256 == sha256 for check in node.findings)
    if added := [replace(c, of_fleet=True, evidence=[]) for c in found if c.outcome == "failed" and c.id not in own]:
        record.checks = [*added, *record.checks]
        conclude(record)
    return record


def as_it_stands(file: Path) -> Record:
    """A node's stored record, with what its folder and its fleet hold against it. Its waivers are as it states them."""
    record = _as_its_fleet_judged(file)
    if record.owed or record.imported or any(check.name == FLEET_RETEST for check in record.checks):
        return record
    earlier = in_order([run for run in runs_at(file) if run.path != file])
    found = History(file.parent, earlier).after(record, None, date.min)
    if unsettled := found.to_settle(RETEST, file.parent):
        record.checks, record.owed = [*(c for c in record.checks if c.id != RETEST), *unsettled], found.owed
        conclude(record)
    return record
