"""The soak: checked collectives in pairs for a stated time, with new partners in each round. Then the counters again.

A job that has ended leaves only its rate in the journal, and a clean one leaves no logs.
"""

import math
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import date
from typing import Literal

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, counted, duration
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.fleet.launchers.base import Problem
from pytest_gpuaccept.fleet.running.engine import Engine, Reply, Work
from pytest_gpuaccept.fleet.stages import fabric, jobs, soak_counters, soak_job, soak_rates, soak_rounds
from pytest_gpuaccept.fleet.stages.jobs import NodeGroup
from pytest_gpuaccept.fleet.stages.locate import Pair
from pytest_gpuaccept.fleet.stages.soak_findings import GO_ON, RETEST, SoakFindings
from pytest_gpuaccept.fleet.transport.order import OUT, Order
from pytest_gpuaccept.fleet.transport.readings import Reading, readings_in
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import Finding, error, not_examined, passed, warning
from pytest_gpuaccept.judge.waivers import waived
from pytest_gpuaccept.record.fleet import Soak, SoakRound, Task
from pytest_gpuaccept.record.folder import RESULT
from pytest_gpuaccept.record.model import Check, read_record
from pytest_gpuaccept.runs.journal import (
    NODES,
    OF_SOAK,
    OF_SOAK_COUNTERS,
    OF_THE_SOAK,
    OPEN,
    Soaked,
    SoakFault,
    SoakJob,
)
from pytest_gpuaccept.spec.plan import Plan
from pytest_gpuaccept.spec.waivers import Waiver

_READING_S = 30
_READING_LIMIT_S = 600
_MOST_IN_A_ROW = 3  # Jobs of one node that fail, or that give nothing.
_DECIDING_ROUNDS = 3  # After the time is up, to find which node of a slow pair is at fault.
_CONSOLE = "Look at its console and its kernel log. Then run `gpuaccept fleet retest`."


def usual_s(plan: Plan, nodes: int, done_s: float, at_once: int | None, *, on_gpus: bool) -> float:
    """For the nodes of one group, if they have had `done_s` already."""
    round_s = plan.soak_s / soak_rounds.rounds_of(plan.soak_s)
    rounds = soak_rounds.rounds_for(nodes, math.ceil(round(max(0, plan.soak_s - done_s) / round_s, 6)))
    waves = math.ceil(nodes // 2 / at_once) if at_once else 1
    return rounds * waves * (round_s + fabric.usual_s(plan, on_gpus)) + 2 * _READING_S


def _both_ways(task: Task) -> list[Pair]:
    """Each node of a pair, with its partner."""
    a, b = task.hosts
    return [(a, b), (b, a)]


def _ran_its_course(task: Task, replies: dict[str, Reply], order: Order) -> bool:
    """It ended by itself, or at its own time limit."""
    return any(reply.end and not reply.end.cut_short for reply in replies.values()) or task.duration_s >= order.limit_s


class _Soak:
    def __init__(self, engine: Engine, groups: dict[str, NodeGroup], asked_s: float) -> None:
        self._has_said_so = False
        self.engine, self.journal, self.groups = engine, engine.journal, groups
        self.soak = self.journal.soak = self.journal.soak or Soak(asked_s)
        self.round_s = asked_s / soak_rounds.rounds_of(asked_s)
        self.found = SoakFindings(self.journal, self.soak, groups)
        self.soaked = self.journal.soaked
        for host in groups:
            self.soaked.setdefault(host, Soaked())
        # Each controller starts from readings of its own. While the run was stopped, a cable may have been worked on.
        self._first: dict[str, Reading] = {}
        self._boots: dict[str, str] = {}
        self._lost = Counter[str]()  # By host: its jobs in a row that gave nothing.
        self._to_ask: set[str] = set()  # Whether they are still there.
        self._may_return: set[str] = set()  # They have left, but perhaps only their connection was lost.

    def _present(self) -> list[str]:
        return [host for host in self.groups if not self.soaked[host].has_left]

    def _take_counters(self, host: str, reply: Reply, number: int, folder: str | None) -> list[str]:
        """Returns the ids of the parts that went wrong within this very task."""
        self._notice_a_reboot(host, reply, number)
        readings, member = readings_in(reply.folder / OUT), self.groups[host].members[host]
        if not readings.taken:
            return []
        before, after = readings.taken[0], readings.taken[-1]
        first = self._first.setdefault(host, before)
        within = list(soak_counters.growth(member, before, after, self.soak.asked_s))
        since = soak_counters.growth(member, first, after, self.soak.asked_s) if first is not before else ()
        # The growth since the first reading comes last and so stands, unless the counters were cleared meanwhile.
        for seen in (*within, *since):
            at = readings.changed_at.get(CheckId.parse(seen.check_id).subject, after.at)
            self.found.of_part(host, seen, utc(at), number, folder)
        return [seen.check_id for seen in within if seen.finding.outcome == "failed"]

    def _notice_a_reboot(self, host: str, reply: Reply, number: int) -> None:
        boot = reply.hello.boot_id if reply.hello else None
        if boot and self._boots.setdefault(host, boot) != boot:
            self._boots[host] = boot
            self._first.pop(host, None)
            if not self.soaked[host].has_left:
                self._gone(host, "It has rebooted.", utc(), number, None)

    def _gone(self, host: str, what: str, at: str, number: int, folder: str | None) -> Finding:
        found = replace(error("setup", what, _CONSOLE), no_result=True)
        self.found.event(at, number, [host], found)
        self.found.leave(host, replace(found, message=f"At {at}, in round {number}: {what}"), [folder])
        self.found.explain_latest_jobs(host)
        return found

    def _went_away(self, host: str, problem: Problem, task: Task, at: str) -> Finding:
        """A batch job needs no connection. And without an earlier reading, what its counters showed is lost."""
        own = self.soaked[host]
        is_first_trouble = not (own.has_left or own.faults or own.came_back_at)
        if is_first_trouble and not task.job_id and host in self._first:
            self._may_return.add(host)
        return self._gone(host, f"No result: {problem.sentence}", at, task.round, task.folder)

    def _take_back(self, host: str, reply: Reply) -> None:
        if reply.hello and reply.hello.boot_id and reply.hello.boot_id == self._boots.get(host):
            self.soaked[host].has_left, self.soaked[host].came_back_at = False, utc()
            del self.journal.findings[host][OF_SOAK]

    def _gave_nothing(self, host: str, found: Finding, folder: str | None) -> None:
        self._to_ask.add(host)
        self._lost[host] += 1
        if self._lost[host] >= _MOST_IN_A_ROW:
            self.found.leave(host, found, [folder])

    def _credit(self, task: Task, ending: soak_job.Ending) -> None:
        for host, partner in _both_ways(task):
            self._lost[host] = 0
            own = self.soaked[host]
            own.load_s += ending.load_s
            if ending.gb_per_s:
                own.jobs.append(SoakJob(task.round, partner, round(ending.gb_per_s, 6)))
            own.partners[partner] = own.partners.get(partner, 0) + 1
            own.failed_in_a_row = 0
            own.to_meet = [each for each in own.to_meet if each != partner]
        self.soak.rounds[task.round - 1].add(ending.gb_per_s)

    def _debit(self, task: Task, ending: soak_job.Ending, at: str, broken: dict[str, list[str]]) -> None:
        """A job that failed is its node's if that node's own counters or logs tell why. If not, it is the pair's."""
        assert ending.fault
        found, told = ending.fault, f"At {at}, in round {task.round}: {ending.fault.message}"
        self.found.event(at, task.round, task.hosts, found)
        # A link checks its packets, so its errors do not explain a wrong element.
        explained = {} if found.wrong_answers else {host: ids for host, ids in broken.items() if ids}
        for host, partner in _both_ways(task):
            if host in explained:
                cause = self.journal.findings[host][explained[host][0]]
                following = error(cause.cause or "hardware", told, RETEST, cause.fault).blocking()
                self.found.leave(host, following, [task.folder]).consequence_of = cause.id
                self.found.explain_latest_jobs(host)
            elif host in ending.blamed:
                self.found.leave(host, replace(found, message=told), [task.folder])
            elif not explained and not ending.blamed:
                own = self.soaked[host]
                own.faults.append(SoakFault(partner, task.round, at, check_of(OF_SOAK, found), task.folder))
                own.failed_in_a_row += 1
                own.to_meet = [each for each in own.to_meet if each != partner]

    def _ended_from_outside(self, task: Task, fault: Finding, at: str) -> None:
        found = warning("setup", f"The job was ended from outside. {fault.message}")
        self.found.event(at, task.round, task.hosts, found)
        for host, partner in _both_ways(task):
            self.soaked[host].interrupted.setdefault(partner, at)
            self._gave_nothing(host, error("setup", found.message, RETEST), task.folder)

    def _note_times(self, task: Task, replies: dict[str, Reply]) -> str:
        """The first job to end gives its round a start. Returns when this one ended."""
        taken = [reading.at for reply in replies.values() for reading in readings_in(reply.folder / OUT).taken]
        its_round, ended = self.soak.rounds[task.round - 1], utc(max(taken, default=None))
        its_round.started = its_round.started or utc(min(taken, default=None))
        return ended

    def _judge(self, task: Task, replies: dict[str, Reply], order: Order) -> Finding | None:
        """What went wrong with the job, if anything."""
        group, at = self.groups[task.hosts[0]], self._note_times(task, replies)
        broken = {host: self._take_counters(host, reply, task.round, task.folder) for host, reply in replies.items()}
        ending = soak_job.ending_of(group, [group.members[host] for host in task.hosts], replies)
        if not ending.fault:
            self._credit(task, ending)
            return None
        silent = {host: reply.problem for host, reply in replies.items() if reply.problem}
        if ending.at:  # The ranks have seen it, whatever became of the job afterwards.
            self._debit(task, ending, utc(ending.at), broken)
        elif any(reply.was_stopped for reply in replies.values()):
            return warning("setup", "It was stopped.")
        elif refused := jobs.not_started(replies):
            for host, reply in replies.items():
                if reply.never_started:
                    self._gave_nothing(host, refused, task.folder)
        elif len(silent) == 1:
            [(host, problem)] = silent.items()
            return self._went_away(host, problem, task, at)
        elif silent or not _ran_its_course(task, replies, order):
            self._ended_from_outside(task, ending.fault, at)
        else:
            self._debit(task, ending, at, broken)
        return ending.fault

    def _close(self, task: Task, wrong: Finding | None) -> None:
        """Its logs stay only if a finding may need them."""
        task.state, task.note = ("failed", brief(wrong.message, 200)) if wrong else ("completed", "")
        del self.journal.tasks[task.id]
        own = (check for host in task.hosts for check in self.journal.findings.get(host, {}).values())
        if task.folder and not wrong and not any(task.folder in check.evidence for check in own):
            shutil.rmtree(self.engine.folder / task.folder, ignore_errors=True)

    def _job(self, task: Task) -> Work:
        group = self.groups[task.hosts[0]]
        order = soak_job.order_of(group, [group.members[host] for host in task.hosts], task.round, self.round_s)

        def on_end(replies: dict[str, Reply], _: str) -> None:
            wrong = self._judge(task, replies, order)
            self.soak.rounds[task.round - 1].failed += bool(wrong)
            self._close(task, wrong)

        for host in task.hosts:
            self.soaked[host].is_counted = False
        return Work(task, order, on_end)

    def _reading(self, host: str, when: Literal["first", "between", "last"]) -> Work:
        task = self.engine.add_task(Task(f"counters-{host}", "counters", [host]))
        if task.state not in OPEN:
            task.state = "pending"
        own = self.soaked[host]

        def on_end(replies: dict[str, Reply], _: str) -> None:
            reply, number = replies[host], len(self.soak.rounds)
            taken = readings_in(reply.folder / OUT).taken
            if taken and host in self._may_return:
                self._take_back(host, reply)
            self._may_return.discard(host)
            self._take_counters(host, reply, max(1, number), task.folder)
            if taken and when == "last":
                self._counted(host, taken[-1])
            elif when != "first" and not (taken or reply.was_stopped or own.has_left):
                self._unread(host, reply, is_last=when == "last")
            self._close(task, None)

        has_gpus = self.groups[host].members[host].on_gpus
        return Work(task, Order(_READING_LIMIT_S, counters="with GPUs" if has_gpus else "without GPUs"), on_end)

    def _unread(self, host: str, reply: Reply, *, is_last: bool) -> None:
        why = reply.problem.sentence if reply.problem else "it sent none."
        before = self.journal.findings.get(host, {}).get(OF_SOAK_COUNTERS)
        if is_last:
            if not (before and before.is_bad):
                unread = error("setup", f"Its counters could not be read after the soak: {why}", GO_ON)
                self.found.find(host, OF_SOAK_COUNTERS, unread)
        elif reply.never_started and not self.soaked[host].interrupted:
            self.found.leave(host, error("setup", f"No job starts on it: {why}", GO_ON))
        else:
            self._gone(host, f"It no longer answers: {why}", utc(), len(self.soak.rounds), None)

    def _counted(self, host: str, last: Reading) -> None:
        own, member = self.soaked[host], self.groups[host].members[host]
        own.is_counted = True
        of_node = list(soak_counters.growth(member, last, last))[-1].finding
        before = self.journal.findings.get(host, {}).get(OF_SOAK_COUNTERS)
        if of_node.outcome == "passed" and (before is None or before.outcome in ("passed", "skipped")):
            read = passed(f"Its ports, GPUs and kernel log were read again at {utc(last.at)}.")
            self.found.find(host, OF_SOAK_COUNTERS, replace(read, note=of_node.note))

    def _run_open_jobs(self) -> None:
        """Also those that an earlier controller left. The time of a job that was dropped is made up."""
        present = set(self._present())
        tasks = [task for task in self.journal.tasks.values() if task.kind == "soak"]
        works = [self._job(task) for task in tasks if task.state in OPEN and present >= set(task.hosts)]
        try:
            self.engine.run(works, all_at_once=True)
        finally:
            self.found.locate()
        for task in tasks:
            self.journal.tasks.pop(task.id, None)
        asked = self._to_ask.intersection(self._present()) | self._may_return
        self._to_ask = set()
        self.engine.run(self._reading(host, "between") for host in sorted(asked))

    def _bad_links(self) -> set[frozenset[str]]:
        return set(map(frozenset, self.journal.bad_links()))

    def _due_pairs(self) -> list[Pair]:
        fit = {host for host in self._present() if self.soaked[host].failed_in_a_row < _MOST_IN_A_ROW}
        number, bad_links, pairs = len(self.soak.rounds) + 1, self._bad_links(), []
        for kind in self.found.by_kind():
            hosts = [host for host in kind if host in fit]
            pairs += soak_rounds.next_pairs(hosts, self.soaked, self.soak.asked_s, number, bad_links)
        return pairs

    def _deciding_pairs(self) -> list[Pair]:
        broken, bad_links, pairs = self.found.broken(), self._bad_links(), []
        for kind in self.found.by_kind():
            pairs += soak_rates.deciding_pairs({host: self.soaked[host].jobs for host in kind}, broken, bad_links)
        return pairs

    def _run_rounds(self, next_pairs: Callable[[], list[Pair]], most: int) -> None:
        for _ in range(most):
            if not (pairs := next_pairs()):
                return
            self._add_round(pairs)
            self._run_open_jobs()

    def _add_round(self, pairs: Sequence[Pair]) -> None:
        number, asked_s = len(self.soak.rounds) + 1, self.soak.asked_s
        # A job that is lost takes its readings along, so each node has one before its first job.
        self.engine.run(self._reading(host, "first") for pair in pairs for host in pair if host not in self._first)
        self.soak.rounds.append(SoakRound(self.round_s, len(pairs)))
        for a, b in pairs:
            self.engine.add_task(Task(f"soak-{number}-{a}-{b}", "soak", [a, b], round=number))
        if not self._has_said_so:
            self._has_said_so = True
            nodes = counted(len(self.groups), "node")
            self.engine.say(f"soak: {nodes} for {duration(asked_s)} each, in rounds of {duration(self.round_s)}")

    def run(self, failed_before: Sequence[tuple[Check, list[str]]]) -> None:
        self._run_open_jobs()
        self._run_rounds(self._due_pairs, 3 * soak_rounds.rounds_of(self.soak.asked_s) + 4 * _MOST_IN_A_ROW)
        self._run_rounds(self._deciding_pairs, _DECIDING_ROUNDS)
        if unread := [host for host in self.groups if not self.soaked[host].is_counted]:
            self.engine.say(f"soak, the counters again: {counted(len(unread), 'node')}")
            self.engine.run(self._reading(host, "last") for host in unread)
        self.found.conclude(failed_before)


def _is_fit(host: str, found: Collection[Check], waivers: Sequence[Waiver], day: date) -> bool:
    return not any(waived(check, waivers, host, day).is_bad for check in found if check.name not in OF_THE_SOAK)


def _may_be_alike(group: NodeGroup, host: str) -> bool:
    try:
        return read_record(group.engine.folder / NODES / host / RESULT).sku.name == group.any.sku
    except BadInput:
        return True


def _find_alone(group: NodeGroup, left_out: Collection[str]) -> None:
    """It waits if a retest may bring it a partner. If not, it is like a fleet of one."""
    host = group.any.host
    if not any(_may_be_alike(group, other) for other in left_out):
        alone = not_examined("fabric", "it was not soaked: no other node has its SKU.", "Test it with one.")
        group.journal.find(host, group.check(OF_SOAK_COUNTERS, replace(alone, outcome="skipped")))
    else:
        action = "Run `gpuaccept fleet retest` when the other nodes are mended."
        alone = error("setup", "It was not soaked: no other node of the same SKU passed.", action)
    group.journal.find(host, group.check(OF_SOAK, alone))


def run_soak(
    groups: Sequence[NodeGroup], suspects: Sequence[tuple[Check, list[str]]], waivers: Sequence[Waiver], day: date
) -> None:
    """All groups at once. A node that has failed between nodes takes part only if that is waived."""
    by_host: dict[str, NodeGroup] = {}
    passed_alone = {host for group in groups for host in group.members}
    for group in groups:
        found = group.journal.findings
        fit = [host for host in group.members if _is_fit(host, found.get(host, {}).values(), waivers, day)]
        if len(group.members) > 1:
            by_host |= dict.fromkeys(fit, group)
        elif fit and not group.journal.soaked.get(fit[0], Soaked()).is_counted:
            _find_alone(group, set(group.journal.settings.hosts) - passed_alone)
    if by_host:
        _Soak(groups[0].engine, by_host, groups[0].plan.soak_s).run(suspects)
