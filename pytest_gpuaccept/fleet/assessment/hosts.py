"""What stands of one host of a fleet: its own runs, its jobs with others, and how it compares with them."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.text import duration, some
from pytest_gpuaccept.fleet.assessment import slow_nodes
from pytest_gpuaccept.fleet.assessment.compare import Readings
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import Finding, error, passed, warning, worst
from pytest_gpuaccept.judge.waivers import waived
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Cause, Check, Record
from pytest_gpuaccept.record.verdict import conclude, regroup, why_incomplete
from pytest_gpuaccept.runs.amend import OF_REJECTED_FLEET
from pytest_gpuaccept.runs.journal import LAUNCH, NODES, OF_SOAK, OF_SOAK_COUNTERS, OF_THE_SOAK, Journal
from pytest_gpuaccept.runs.late_passes import WATCH_IT
from pytest_gpuaccept.runs.order import place_of
from pytest_gpuaccept.runs.run import FLAKY, FLEET_RETEST, OUTLIER, Run, is_failure
from pytest_gpuaccept.runs.standing import Standing, standing
from pytest_gpuaccept.spec.waivers import Waiver

GO_ON = "Go on with `gpuaccept fleet run --resume`."
_WITH_WAIVERS = "Run `gpuaccept fleet retest` with these waivers."
_COMPARISONS = (OUTLIER, "fleet.versions", "fleet.serials", "fleet.port_settings")


class Comparison(NamedTuple):
    """How a report compares its nodes."""

    nodes: int
    readings: Readings
    rule: str
    strict: bool


def conclusions(
    found: Standing, subject: str, folder: Path, *, strict: bool, failing: Collection[Cause]
) -> list[Check]:
    """The fleet's checks that tell what is not settled, and what is flaky. `subject` is "node" or "fleet"."""
    checks = found.to_settle(f"{FLEET_RETEST}[{subject}]", folder)
    own = {key: before for key, before in found.flaky.items() if not before.consequence_of}
    if ids := [key for key, before in own.items() if before.cause == "hardware" or before.wrong_answers]:
        flaky = warning("hardware", f"Flaky: {some(ids, 4)} failed before, and passed only on a later try.", WATCH_IT)
        checks.append(check_of(f"{FLAKY}[{subject}]", flaky, strict=strict, fail_on_warnings=failing))
    return checks


def _unfinished(lack: str, task: Task) -> Finding:
    again = "Test it with `gpuaccept fleet retest`." if task.state == "dropped" else GO_ON
    return error("setup", f"{lack}: its task is {task.state}.", again)


@dataclass
class Host:
    name: str
    runs: list[Run]  # Those of this machine, oldest first.
    folder: Path | None  # Of the fleet run that it took part in,
    journal: Journal | None  # and that run's journal.

    @property
    def is_whole(self) -> bool:
        return bool(self.runs) and not self.runs[-1].damage

    @property
    def is_in_place(self) -> bool:
        """Whether its latest record is the one that the fleet run fetched."""
        return bool(self.folder and self.runs and self.runs[-1].path.parent == self.folder / NODES / self.name)

    @property
    def task(self) -> Task | None:
        return self.journal.tasks.get(f"node-{self.name}") if self.journal else None

    def absent(self) -> Record:
        if self.runs:
            found = error(
                "setup", f"Its record is damaged: {self.runs[-1].damage}.", "Fetch it again, or test the node again."
            )
        elif self.task and self.task.state != "completed":
            found = _unfinished("It has no record", self.task)
        else:
            found = error("setup", "It is expected, but has no record.", "Test it, or fetch its results.")
        simulated = (
            self.runs[-1].record.simulated if self.runs else bool(self.journal and self.journal.settings.simulate)
        )
        checks = [check_of("fleet.record[node]", found)]
        conclude(record := Record(node=NodeIdentity(self.name), simulated=simulated, unfinished=None, checks=checks))
        return record

    def _repeated(self, fleet: Comparison) -> set[str]:
        """The names of the comparisons that this report makes anew."""
        if fleet.nodes <= 1:
            return set()
        if fleet.rule == "cnp" and self.runs[-1].terms.effort.siblings != "cnp":
            return set(_COMPARISONS) - {OUTLIER}  # It may miss what the run's own rule found.
        return set(_COMPARISONS)

    def _compared_anew(self, found: Mapping[str, list[Finding]], fleet: Comparison) -> dict[str, Check]:
        """By id. A comparison that had failed, and now finds nothing, has passed."""
        latest = self.runs[-1]
        failing = latest.record.fail_on_warnings
        checks = {
            key: check_of(key, worst(own), strict=fleet.strict, fail_on_warnings=failing) for key, own in found.items()
        }
        if slow_nodes.SPEED not in checks and (speed := slow_nodes.since_it_failed(self.runs, fleet.readings)):
            checks[slow_nodes.SPEED] = speed
        repeated = self._repeated(fleet)
        before = [*(c for run in self.runs for c in run.with_others), *(each.check for each in latest.record.owed)]
        for check in (check for check in before if check.name in repeated and is_failure(check)):
            checks.setdefault(check.id, check_of(check.id, passed("It is like the others.")))
        return checks

    def _compared(self, found: Mapping[str, list[Finding]], fleet: Comparison) -> list[Check]:
        """What its fleet has found of it, with this report's comparisons in place of those that it repeats."""
        checks = self._compared_anew(found, fleet)
        stored = {c.id: c for c in self.runs[-1].with_others if c.id != OF_REJECTED_FLEET and c.name != FLEET_RETEST}
        if not self.journal:  # Other nodes than those of its fleet do not clear it.
            return list((checks | stored).values())
        replaced = {*self._repeated(fleet), FLAKY, "fleet.record"}
        kept = {key: check for key, check in stored.items() if check.name not in replaced}
        for key in self.journal.awaited(self.name):
            if key in kept and kept[key].name in OF_THE_SOAK and not is_failure(kept[key]):
                del kept[key]  # An earlier report has entered it.
        return list((kept | checks).values())

    def _untested(self, checks: Sequence[Check]) -> Iterator[Check]:
        """What the fleet run was to do with it, and has not."""
        own, task = self.runs[-1].record, self.task
        if not self.journal or bool(self.journal.settings.simulate) != own.simulated:
            return
        if LAUNCH in self.journal.findings.get(self.name, {}):
            return
        if task and self.is_in_place and task.state not in ("completed", "failed"):
            yield check_of("fleet.record[node]", _unfinished("Its record is that of an earlier attempt", task))
            return
        missing = self.journal.awaited(self.name)
        # A node that failed stayed out of the fabric's tests, and a later waiver does not make up for them.
        still_fails = own.exit_code and any(check.is_bad for check in checks)
        if not missing or still_fails:
            return
        action = _WITH_WAIVERS if own.exit_code else GO_ON
        if missing[0] not in (OF_SOAK, OF_SOAK_COUNTERS):
            yield check_of(missing[0], error("setup", "It has not been tested with other nodes.", action))
        elif not any(check.is_bad and check.of_fleet and check.id not in missing for check in checks):
            yield self._unsoaked(self.journal, missing[0], _WITH_WAIVERS if self.journal.finished else action)

    def _unsoaked(self, journal: Journal, check_id: str, action: str) -> Check:
        message = "It has not been soaked with other nodes."
        if check_id == OF_SOAK_COUNTERS:
            message = "Its counters have not been read after the soak."
        elif journal.soak and (own := journal.soaked.get(self.name)):
            message = f"Its soak has not ended: it has had {duration(own.load_s)} of {duration(journal.soak.asked_s)}."
        return check_of(check_id, error("setup", message, action))

    def judged(
        self, found: Mapping[str, list[Finding]], fleet: Comparison, waivers: Sequence[Waiver] | None, day: date
    ) -> tuple[Record, Standing]:
        """`found` is what comparing it with the `fleet` has shown, by check."""
        compared = [replace(check, of_fleet=True) for check in self._compared(found, fleet)]
        latest = dataclasses.replace(self.runs[-1], with_others=compared)
        stands = standing([*self.runs[:-1], latest], waivers, day)
        owed = {failure.check.id for failure in stands.owed}
        checks = [replace(c, of_fleet=True) if c.carried_from and c.id in owed else c for c in stands.checks]
        added = [
            *self._untested(checks),
            *conclusions(
                stands,
                "node",
                place_of(latest.path).parent,
                strict=fleet.strict,
                failing=latest.record.fail_on_warnings,
            ),
        ]
        checks += (replace(waived(check, stands.waivers, self.name, day), of_fleet=True) for check in added)
        record = replace(latest.record, checks=checks, owed=stands.owed)
        if any(check.waiver for check in (*checks, *latest.record.checks)):
            regroup(record)
        if (reasons := why_incomplete(record)) and not any(check.is_bad for check in record.checks):
            incomplete = error("setup", f"Not complete: {'; '.join(reasons)}.", "Run the whole plan on it.")
            record.checks.append(check_of("run.complete[node]", incomplete))
        conclude(record)
        return record, stands

    def to_enter(self, record: Record) -> list[Check]:
        """Of the fleet's checks in that record, those that its own folder must show.

        Once it has failed, a test that did not take place does not clear it, and one that passed does. The soak is
        part of its plan, so it always shows.
        """
        failed = {check.id for run in self.runs for check in run.checks if is_failure(check)}
        failed |= {failure.check.id for failure in record.owed}
        entered = (check for check in record.checks if check.of_fleet)
        return [
            c
            for c in entered
            if "failed" in (c.outcome, c.waiver and c.waiver.instead_of)
            or c.id in failed
            or (c.is_bad and failed)
            or c.name in OF_THE_SOAK
        ]
