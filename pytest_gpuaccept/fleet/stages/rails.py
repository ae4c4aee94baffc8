"""Each rail between nodes, NIC to NIC. An allreduce mixes all rails, so only this can name a cable."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.text import brief, counted, printable, some
from pytest_gpuaccept.fleet.running.engine import Reply, Work
from pytest_gpuaccept.fleet.stages import jobs, rail_replies
from pytest_gpuaccept.fleet.stages.jobs import Member, NodeGroup
from pytest_gpuaccept.fleet.stages.locate import Pair
from pytest_gpuaccept.fleet.stages.rail_findings import JOB_FAILED, NOT_STARTED, RailFindings, where
from pytest_gpuaccept.fleet.stages.rail_trials import RailTrials, usual_s
from pytest_gpuaccept.fleet.transport.rail_job import DISCOVER_S, OVERRUN_S, End, RailJob
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import error, not_examined, passed, skipped, warning
from pytest_gpuaccept.parsers.switch_ports import SwitchPort, guid_number
from pytest_gpuaccept.record.fleet import RailEnd, RailWrite, Task
from pytest_gpuaccept.record.identity import NicIdentity
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.rules.rails import miscabled
from pytest_gpuaccept.runs.journal import (
    CABLING,
    OF_FABRIC,
    OF_RAILS,
    OPEN,
    RAIL,
    RAIL_ROUTE,
    WHOLE_RAIL,
)
from pytest_gpuaccept.spec.hosts import fold

_MOST_ROUNDS = 8
_MOVE = "Move the cable to its rail's switch. If it is cabled as planned, waive this check."
_NOT_A_RAIL = "Each rail passes by itself, from host memory. Check GPUDirect, the PCIe paths and NCCL's settings."
_INSTALL = "Install perftest on the nodes, and test them with `--rails all`."


def _layout(member: Member) -> tuple[str | None, ...]:
    return tuple(nic.kind for nic in member.rails)


def _id_of(task: Task) -> str:
    return f"fabric.rail_pair[{'+'.join(task.hosts)}]"


def _port_of(nic: NicIdentity) -> tuple[int, int] | None:
    """As ibnetdiscover knows it."""
    with contextlib.suppress(ValueError):
        return guid_number(nic.guid or ""), int(nic.name.partition(":")[2] or 1)
    return None


@dataclass
class _Rails:
    group: NodeGroup
    wanted: set[str]  # The hosts whose rails are to be tested. Others only serve as partners.
    every_node: bool
    _discovered: bool = False
    _ends: dict[str, list[RailEnd]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.journal, every = self.group.journal, self.group.members
        [(usual, _)] = Counter(map(_layout, every.values())).most_common(1)
        self.rails = range(len(usual))
        self.members = {host: member for host, member in every.items() if _layout(member) == usual}
        for host, member in self.members.items():
            fresh = [RailEnd(nic.name, nic.pci_address, nic.cable_serial) for nic in member.rails]
            self._ends[host] = self.journal.rails.get(host) or fresh

    @property
    def tasks(self) -> list[Task]:
        every = self.journal.tasks.values()
        return [task for task in every if task.kind == "rail" and self.members.keys() >= set(task.hosts)]

    @property
    def without_perftest(self) -> set[str]:
        return {host for task in self.tasks for host in task.blamed}

    def trials(self) -> RailTrials:
        absent, hosts, rates = self.without_perftest, [], []
        for rail in self.rails:
            up = {host: nic for host, member in self.members.items() if (nic := member.rails[rail]).is_up}
            hosts.append([host for host in up if host not in absent])
            rates.append(max((nic.rate_gbit_per_s or 0 for nic in up.values()), default=0) or None)
        return RailTrials(hosts, rates, self.tasks, self.group.sku)

    def _set_switch(self, host: str, rail: int, port: SwitchPort | None) -> None:
        if port:
            end = self._ends[host][rail]
            end.switch_id, end.switch, end.switch_port = (printable(brief(each, 80)) for each in port[:3])
            self.journal.rails[host] = self._ends[host]

    def _note_switches(self, host: str, reply: Reply) -> None:
        by_nic = rail_replies.by_nic(reply, rail_replies.report_of(reply))
        for rail, nic in enumerate(self.members[host].rails):
            self._set_switch(host, rail, by_nic.get(nic.name))
        if by_guid := rail_replies.by_guid(reply):
            ports = [(h, n, _port_of(nic)) for h, member in self.members.items() for n, nic in enumerate(member.rails)]
            owners = Counter(port for _, _, port in ports)
            for other, rail, port in ports:
                self._set_switch(other, rail, by_guid.get(port) if port and owners[port] == 1 else None)
            self._discovered = True

    def _work(self, task: Task, discover: bool) -> Work:
        rails, members = [write.rail for write in task.writes], jobs.by_rank([self.members[h] for h in task.hosts])
        ends = {
            member.host: [
                End(n, nic.name, member.near.get(nic.numa_node, ())) for n, nic in enumerate(member.rails) if n in rails
            ]
            for member in members
        }
        job = RailJob(ends, members[0].address, jobs.some_port(), discover)

        def on_end(replies: dict[str, Reply], _: str) -> None:
            reports = {host: rail_replies.report_of(replies[host]) for host in task.hosts}
            for host in task.hosts:
                self._note_switches(host, replies[host])
            task.blamed = [host for host, report in reports.items() if not report.has_perftest]
            if task.blamed:
                task.writes, found = [], skipped(f"perftest is not installed on {fold(task.blamed)}.")
            else:
                writes = rail_replies.writes_of(
                    rails, reports, jobs.not_started(replies) or jobs.shared_machine(replies)
                )
                task.writes, found = list(writes), passed("")
            self.group.set_result(task, check_of(_id_of(task), found))
            task.state = "completed" if any(write.gbit_per_s for write in task.writes) else "failed"

        limit_s = (
            self.journal.settings.timeout_s
            or jobs.START_S + DISCOVER_S + usual_s(len(rails)) + 2 * len(rails) * OVERRUN_S
        )
        return Work(task, job.order(limit_s, {member.host: member.uuids for member in members}), on_end)

    def run(self, pairs: dict[Pair, list[int]]) -> None:
        number = 1 + max((task.round for task in self.journal.tasks.values() if task.kind == "rail"), default=0)
        for (a, b), rails in pairs.items():
            task = Task(f"rails-{number}-{a}-{b}", "rail", [a, b], round=number, writes=list(map(RailWrite, rails)))
            self.group.engine.add_task(task)
        if pairs:
            self.group.engine.say(f"rails, round {number}: {counted(len(pairs), 'pair')}")
        ours = [task for task in self.tasks if task.state in OPEN]
        self.group.engine.run([self._work(task, task is ours[0] and not self._discovered) for task in ours])

    def untried(self, suspects: Sequence[tuple[Check, list[str]]]) -> dict[Pair, list[int]]:
        """The routes among them whose pair this run has not had."""
        tried = {frozenset(task.hosts) for task in self.tasks}
        routes = (ends for check, ends in suspects if check.name == RAIL_ROUTE and frozenset(ends) not in tried)
        return {(ends[0], ends[1]): list(self.rails) for ends in routes if len(self.members.keys() & ends) == 2}

    def _judge_tasks(self, trials: RailTrials) -> None:
        """Only now, since the limit may come from the other pairs."""
        by_task = defaultdict(list)
        for result in itertools.chain(*trials.results):
            by_task[result.task.id].append(result)
        for results in by_task.values():
            task, entries = results[0].task, [each.entry for each in results if each.entry]
            self.group.set_result(task, check_of(_id_of(task), *(each.found for each in results), measurements=entries))

    @property
    def is_asked(self) -> bool:
        """For the rails by name. Only then can what healthy fleets show too fail a strict run."""
        return "all" in (self.journal.settings.rails, self.group.plan.declared.rails)

    def _not_tested(self, why: str, action: str) -> Check:
        found = not_examined("perftest", f"the rails were not tested: {why}", action)
        return self.group.check(OF_RAILS, found) if self.is_asked else check_of(OF_RAILS, found)

    def _gap(self, host: str, rail: int, trials: RailTrials) -> Check | None:
        """Why this rail of the host was not tested, if it was not."""
        if len(trials.hosts[rail]) < 2:
            return self._not_tested("it had no partner with perftest and ports that are up.", _INSTALL)
        results, nic = trials.results[rail], self._ends[host][rail].nic
        own = [each.found for each in results if host in each.task.hosts]
        never_ran = bool(own) and all(found.fault == NOT_STARTED for found in own)
        if results and not never_ran and not any(each.entry for each in results):
            why = f"no pair gave a figure on the rail of {nic}. {(own or [results[0].found])[0].message}"
            return self._not_tested(why, "Run ib_write_bw between two nodes by hand, as in the task's logs.")
        if not own:
            return check_of(OF_RAILS, error("setup", "Its rails have not been tested.", "Go on with --resume."))
        if all(found.fault in (JOB_FAILED, NOT_STARTED) for found in own):
            return check_of(OF_RAILS, error("setup", own[-1].message, own[-1].action))
        return None

    def _coverage(self, host: str, trials: RailTrials) -> Check:
        """Whether all its rails were tested, whatever they showed."""
        if not self.group.members[host].rails:
            return check_of(OF_RAILS, skipped("It has no InfiniBand or RoCE port."))
        if host not in self.members:
            return self._not_tested("its ports differ from those of the other nodes.", "Declare `nics` in the SKU.")
        if host in self.without_perftest:
            return self._not_tested("perftest is not installed.", _INSTALL)
        up = [rail for rail in self.rails if host in trials.hosts[rail]]
        if not up:
            return check_of(OF_RAILS, skipped("No port is up."))
        if gaps := [gap for rail in up if (gap := self._gap(host, rail, trials))]:
            return max(gaps, key=lambda check: check.is_bad)
        return check_of(OF_RAILS, passed(f"{counted(len(up), 'rail')} tested."))

    def _check_cabling(self) -> None:
        known = {host: ends for host, ends in self._ends.items() if any(end.switch_id for end in ends)}
        names = {end.switch_id: end.switch for ends in known.values() for end in ends}
        wrong = miscabled({host: tuple(end.switch_id for end in ends) for host, ends in known.items()})
        for host, ends in known.items():
            for rail, end in enumerate(ends):
                check_id = str(CheckId(CABLING, end.nic))
                if right := wrong.get(host, {}).get(rail):
                    message = f"Rail {rail}, {where(end)}: the nodes beside it have that rail on switch {names[right]}."
                    found = warning("hardware", message, _MOVE)
                elif end.switch:
                    found = passed(f"Rail {rail}, {where(end)}.")
                else:
                    continue
                check = self.group.check(check_id, found) if self.is_asked else check_of(check_id, found)
                check.component, check.part = end.nic, end.pci_address or ""
                self.journal.find(host, check)

    def _explain_allreduce(self, host: str) -> None:
        own = self.journal.findings.get(host, {})
        if not (allreduce := own.get(OF_FABRIC)) or allreduce.outcome == "passed" or not allreduce.measurements:
            return
        rails = [check for check in own.values() if check.name == RAIL]
        if slow := [check.id for check in rails if check.outcome == "failed"]:
            if allreduce.is_only_slow:
                allreduce.action = f"One slow rail holds up the whole allreduce. See {some(slow, 4)}."
        elif rails and sum(check.outcome == "passed" for check in rails) == len(self.rails):
            allreduce.action = _NOT_A_RAIL

    def _note_nic(self, host: str, end: RailEnd, check: Check | None) -> None:
        """A NIC is also tested again when only its partners are retested. Its failure must not vanish by that."""
        before = self.journal.findings.get(host, {}).pop(str(CheckId(RAIL, end.nic)), None)
        if before and before.outcome == "failed" and not (check and check.is_bad):
            self.journal.earlier_findings.setdefault(host, []).append(before)
        if check:
            self.journal.find(host, check)
        if check or end.gbit_per_s:
            self.journal.rails[host] = self._ends[host]

    def conclude(self) -> None:
        journal, trials = self.journal, self.trials()
        self._judge_tasks(trials)
        for check in list(journal.checks.values()):  # An earlier controller may have left them undecided.
            if check.name == RAIL_ROUTE and check.part.partition(" and ")[0] in self.members:
                del journal.checks[check.id]
        for rail in (rail for rail in self.rails if any(each.entry for each in trials.results[rail])):
            findings = RailFindings(self.group, trials, rail, self.is_asked)
            journal.checks |= {check.id: check for check in findings.of_fleet()}
            for host, ends in self._ends.items():
                self._note_nic(host, ends[rail], findings.of_nic(host, ends[rail]))
        self._check_cabling()
        for note in rail_replies.refusal_notes(self.group.engine.folder, self.tasks):
            journal.note(note)
        self._conclude_hosts(trials)

    def _conclude_hosts(self, trials: RailTrials) -> None:
        journal, untested = self.journal, defaultdict(list)
        for host in (host for host in self.group.members if host in self.wanted):
            self._explain_allreduce(host)
            coverage = self._coverage(host, trials)
            if self.every_node:
                journal.find(host, coverage)
            elif coverage.outcome not in ("passed", "skipped"):
                untested[coverage.message].append(host)
        for message, hosts in list(untested.items())[:3]:
            journal.note(f"{brief(fold(hosts), 200)}: {message}")


def _one_for_each_suspect(slow: Sequence[Pair], healthy: Collection[str]) -> list[Pair]:
    """A slow node has been in several slow pairs."""
    pairs: list[Pair] = []
    covered: set[str] = set()
    for pair in slow:
        if covered.isdisjoint(pair) or any(host not in covered and host not in healthy for host in pair):
            pairs.append(pair)
            covered.update(pair)
    return pairs


def run_rails(
    group: NodeGroup, slow: Sequence[Pair], suspects: Sequence[tuple[Check, list[str]]], *, every_node: bool
) -> None:
    """On every node, or else only in the pairs whose allreduce was `slow`, and where a rail is among the `suspects`."""
    hosts, found = list(group.members), group.journal.findings
    healthy = [
        host for host in hosts if OF_FABRIC not in found.get(host, {}) or found[host][OF_FABRIC].outcome == "passed"
    ]
    first = _one_for_each_suspect(slow, healthy)
    of_rails = [(check, own) for check, own in suspects if check.name in (RAIL, CABLING, RAIL_ROUTE, WHOLE_RAIL)]
    wanted = set(hosts) if every_node else {*itertools.chain(*first, *(own for _, own in of_rails))}
    rails = _Rails(group, wanted, every_node)
    if wanted.isdisjoint(hosts) and not rails.tasks:
        return
    # Neighbours by name mostly share their leaves.
    start = next((n for n, host in enumerate(hosts) if host in wanted), 0)
    spares = sorted((host for host in healthy if host not in wanted), key=lambda host: abs(hosts.index(host) - start))
    try:
        rails.run({})  # Those that an earlier controller left.
        for _ in range(_MOST_ROUNDS):
            if not (pairs := rails.trials().next_round(wanted, first, spares) or rails.untried(of_rails)):
                break
            rails.run(pairs)
    finally:
        rails.conclude()
