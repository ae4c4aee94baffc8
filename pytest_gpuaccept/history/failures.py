"""What stands of each node, and what its failures over time say."""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.text import brief, counted, some
from pytest_gpuaccept.fleet.assessment.slow_nodes import LEAST_NODES
from pytest_gpuaccept.history.clocks import DAY_S, YEAR_DAYS
from pytest_gpuaccept.history.database import Database
from pytest_gpuaccept.history.item import LISTED_DAYS, MONTH_DAYS, Item
from pytest_gpuaccept.history.past import Node, Past, PastRun
from pytest_gpuaccept.history.stays import Stay, Stays
from pytest_gpuaccept.record.history import Attention, Kind
from pytest_gpuaccept.record.model import Check, Measurement, Verdict
from pytest_gpuaccept.runs.parts import of_one_machine
from pytest_gpuaccept.runs.run import LOST, REBOOT, SWAP, Run, is_failure, loads_among
from pytest_gpuaccept.runs.standing import Standing, standing

_ONLY_WHEN_WRONG = ("fleet", "scaling")  # A fleet has these checks of a node only if they find something.
_AGAIN = "Take it out of service, run the plan `burn-in` on it, and give the vendor this history."


def failures_in(run: Run) -> list[Check]:
    """Its own findings that no waiver covered."""
    if not (run.record.checks or run.with_others):
        return []
    return [check for check in run.checks if check.is_bad and is_failure(check) and not check.consequence_of]


def _likeness(each: PastRun) -> Hashable:
    """All that decides which failures a clean run settles: its terms, its parts, and what it measured."""
    run, record = each.run, each.run.record
    terms = record.plan_sha256, record.sku.sha256, record.sku.named, record.effort, record.strict
    outcomes = frozenset((check.id, check.outcome) for check in record.checks)
    return terms, each.hardware, run.measured, outcomes, run.is_whole


class Spell(NamedTuple):
    """From a failure until that check has passed again."""

    runs: list[PastRun]  # Those that failed.
    checks: list[Check]  # Of the first.


@dataclass
class Conduct:
    """Of one node."""

    node: Node
    past: Past
    stays: Stays
    database: Database
    today: date

    def __post_init__(self) -> None:
        self.failed = {each: found for each in self.node.runs if (found := failures_in(each.run))}
        self._cleared_by_fleets()

    def _cleared_by_fleets(self) -> None:
        """A later fleet run has measured such a check again if it had the same loads, and enough nodes to compare."""
        asked: dict[str, PastRun] = {}
        for each in self.node.runs:
            for check_id, then in list(asked.items()):
                has_the_loads = set(loads_among(then.run.measured)) <= set(loads_among(each.run.measured))
                if has_the_loads and each.compared >= min(then.compared or LEAST_NODES, LEAST_NODES):
                    each.run.measured |= {check_id}
                    del asked[check_id]
            failures = (check.id for check in each.run.with_others if is_failure(check))
            asked |= {check_id: each for check_id in failures if CheckId.parse(check_id).suite in _ONLY_WHEN_WRONG}

    def _with_passes(self, each: PastRun, ids: set[str]) -> Run:
        """The database has no checks that plainly passed. Those of these ids are made again from their figures."""
        run, columns = each.run, self.past.layouts[each.layout].columns
        ids = ids - {check.id for check in run.checks}
        wanted = [(n, column) for n, column in enumerate(columns) if column.check_id in ids] if ids else []
        if not wanted or run.damage:
            return run
        values = msgspec.json.decode(str(self.database.one("SELECT list FROM figures WHERE run = ?", each.id)))
        passes: dict[str, Check] = {}
        for n, column in wanted:
            check = passes.setdefault(column.check_id, Check(column.check_id, column.component, "passed"))
            check.measurements.append(Measurement(column.metric, values[n], column.unit, judged=column.judged))
        return dataclasses.replace(run, record=replace(run.record, checks=[*run.record.checks, *passes.values()]))

    def _telling_runs(self) -> Iterator[PastRun]:
        """Without the clean ones that only repeat a clean one before them: they can settle nothing more."""
        seen: set[object] = set()
        for each in self.node.runs:
            run, record = each.run, each.run.record
            alike = _likeness(each)
            if run.damage or record.owed or any(map(is_failure, (*record.checks, *run.with_others))):
                seen.clear()
            elif alike in seen and each is not self.node.runs[-1]:
                continue
            else:
                seen.add(alike)
            yield each

    @cached_property
    def stands(self) -> Standing:
        telling = list(self._telling_runs())
        checks = (c for each in telling for c in (*each.run.checks, *(owed.check for owed in each.run.record.owed)))
        ids = {check.id for check in checks if is_failure(check)}
        return standing(of_one_machine([self._with_passes(each, ids) for each in telling]), None, self.today)

    @property
    def verdict(self) -> Verdict:
        if any(check.outcome == "failed" for check in self.stands.checks):
            return "rejected"
        return "incomplete" if self.stands.unsettled else self.node.runs[-1].verdict

    @cached_property
    def spells(self) -> list[Spell]:
        """Since it has been this machine."""
        if not self.failed:
            return []
        spells: list[Spell] = []
        still_open: set[str] = set()
        for each in self.node.runs:
            checks = self.failed.get(each, [])
            ids = {check.id for check in checks}
            if ids and ids.isdisjoint(still_open):
                spells.append(Spell([], checks))
            if ids:
                spells[-1].runs.append(each)
            still_open = (still_open - each.run.measured) | ids
        chassis = self.stays.chassis_of(self.node)
        since = chassis.first.number if chassis and chassis.replaces else 0
        return [spell for spell in spells if spell.runs[0].number >= since]

    def blamed(self, run: PastRun, checks: Sequence[Check]) -> list[Stay]:
        """A port's fault may be its cable's."""
        components = {check.component for check in checks if check.cause == "hardware"} - {"node"}
        return [stay for (_, component), stay in self.stays.fitted(run).items() if component in components]

    def _after_repair(self) -> str | None:
        repair = next((each for each in reversed(self.node.runs) if each.run.record.repaired), None)
        since = (each for each in self.failed if repair and each.number >= repair.number)
        if not repair or not (again := next(since, None)) or not self.past.is_within(LISTED_DAYS, again):
            return None
        if (days := int((again.time_s - repair.time_s) // DAY_S)) > MONTH_DAYS:
            return None
        note = brief(repair.run.record.repaired or "", 120)
        when = f"{counted(days, 'day')} after" if days else "on the day of"
        return f'It failed {when} the repair of {repair.day}, "{note}".'

    def _again_and_again(self) -> str | None:
        """Three times in three months, or twice in one. Or it has been left to fail, run after run."""
        starts = [spell.runs[0] for spell in self.spells if self.past.is_within(LISTED_DAYS, spell.runs[-1])]
        if len(starts) >= 3 or (len(starts) == 2 and starts[1].time_s - starts[0].time_s <= MONTH_DAYS * DAY_S):
            return f"It has failed {len(starts)} times, with passes in between: {some((run.day for run in starts), 6)}."
        if starts and len(runs := self.spells[-1].runs) >= 3 and self.verdict != "accepted":
            return f"It has failed {len(runs)} runs since {runs[0].day}."
        return None

    def _what_stands(self) -> tuple[PastRun, list[Check], str] | None:
        """The run that found it, its checks, and a sentence."""
        latest = self.node.runs[-1]
        wrong = [
            check for check in self.stands.checks if check.is_bad and is_failure(check) and not check.consequence_of
        ]
        if wrong and not latest.run.damage:
            return latest, wrong, "Its latest run failed."
        owed = [
            (failure, why) for failure, why in self.stands.unsettled if failure.check.name not in (LOST, SWAP, REBOOT)
        ]
        if not owed:
            return None
        failure, why = owed[-1]
        if not latest.saw_the_node:
            why = "it has not been tested since"
        run = next((each for each in self.node.runs if each.run.record.started == failure.started), latest)
        return run, [failure.check], f"A failure of {failure.started[:10]} still stands: {why}."

    def item(self) -> Item | None:
        """All that is to be said of its failures, under the gravest kind."""
        if not self.past.is_within(YEAR_DAYS, self.node.runs[-1]):
            return None
        stands = self._what_stands()
        said: dict[Kind, str | None] = {
            "failed after repair": self._after_repair(),
            "repeated failures": self._again_and_again(),
            "failing": stands[2] if stands else None,
        }
        if not (kind := next((kind for kind, words in said.items() if words), None)):
            return None
        run, checks = stands[:2] if stands else list(self.failed.items())[-1]
        first, stays = checks[0], self.blamed(run, checks)
        words = [*said.values(), f"On {run.day}, {first.id} failed, as its damaged run shows."]
        if first.cause:
            words[-1] = f"On {run.day}, {first.id} ({first.cause}): {brief(first.message, 240)}"
        words.append(None if stands else "It has passed since.")
        action = first.action if kind == "failing" or first.cause != "hardware" else _AGAIN
        message = " ".join(filter(None, words))
        attention = Attention(kind=kind, message=message, action=action or _AGAIN)
        item = Item(attention, [self.node], stays, weight=len(self.spells)).dated(run)
        attention.metric = next((entry.metric for entry in first.performance), None)
        attention.worse = self.past.is_within(LISTED_DAYS, self.node.runs[-1])  # Or it may have left the fleet.
        return item

    def rejection_of(self, stay: Stay) -> tuple[PastRun, Check] | None:
        """A failure of that part which had not been measured again when it left."""
        found: dict[str, tuple[PastRun, Check]] = {}
        for each in self.node.runs:
            if self.stays.fitted(each).get((stay.part.kind, stay.part.component)) is not stay:
                continue
            if each.number <= stay.last.number:
                found = {key: value for key, value in found.items() if key not in each.run.measured}
            own = (check for check in each.run.checks if check.component == stay.part.component and is_failure(check))
            found |= {
                check.id: (each, check) for check in own if check.cause == "hardware" and not check.consequence_of
            }
        return next(iter(found.values()), None)


def returned_parts(past: Past, stays: Stays, conducts: dict[Node, Conduct]) -> Iterator[Item]:
    for stay in stays.every:
        if not stay.before or stay.is_over or stay.part.kind == "node":
            continue
        arrival = stay
        while (earlier := arrival.before) and past.is_within(LISTED_DAYS, arrival.first):
            if rejection := conducts[earlier.node].rejection_of(earlier):
                run, check = rejection
                noun = "Cable" if stay.part.kind == "cable" else "Serial"
                message = f"{noun} {stay.part.serial} was rejected as {earlier.where} on {run.day}, by {check.id}. "
                message += f"Since {stay.first.day} it is in {stay.where}."
                action = "Ask the vendor for its repair record, and run the plan `burn-in` on it."
                attention = Attention(kind="returned part", message=message, action=action)
                item = Item(attention, [stay.node], [stay]).dated(stay.first)
                attention.metric = next((entry.metric for entry in check.performance), None)
                yield item
                break
            arrival = earlier
