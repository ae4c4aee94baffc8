"""From the RDMA writes so far to the pairs that are to run next, and to the NICs at fault. Pure."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.fleet.stages.locate import Pair, PairResults, Trial
from pytest_gpuaccept.fleet.transport.rail_job import WRITE_S
from pytest_gpuaccept.judge.finding import Finding
from pytest_gpuaccept.judge.measurement import judge, measurement
from pytest_gpuaccept.record.fleet import RailWrite, Task
from pytest_gpuaccept.record.model import Measurement
from pytest_gpuaccept.spec.limits import OF_A_PEAK, REFERENCE_FAIL, Limit, Shares, derive
from pytest_gpuaccept.spec.sku import Sku

METRIC = "fabric.rail.write"
START_S = 8  # For both nodes to start Python, and to meet.
_SET_UP_S = 1.5  # Of one ib_write_bw.
_SPARES = 2  # It takes two healthy partners to blame a NIC.
_HOPELESS = 8  # If so many pairs gave no figure on a rail, and none gave one, the other pairs would not either.
_BEHIND = Shares(1 - REFERENCE_FAIL, 1 - REFERENCE_FAIL)


def usual_s(rails: int) -> float:
    """Of one job. Each rail is measured both ways."""
    return START_S + 2 * rails * (WRITE_S + _SET_UP_S)


class Result(NamedTuple):
    """One rail between two nodes."""

    task: Task
    entry: Measurement | None
    found: Finding

    @property
    def value(self) -> float:
        return (self.entry and self.entry.value) or 0


@dataclass
class RailTrials:
    """`hosts` has, for each rail, the hosts that can take part. `line_rates` has each rail's Gb/s."""

    hosts: Sequence[Sequence[str]]
    line_rates: Sequence[float | None]
    tasks: Sequence[Task]
    sku: Sku

    def _writes(self) -> Iterator[tuple[Task, RailWrite]]:
        return ((task, write) for task in self.tasks if task.check for write in task.writes)

    @cached_property
    def usual(self) -> list[float]:
        """By rail: the upper quartile of the NICs with that line rate, each at its best. Slow ones do not lower it."""
        best: dict[float | None, dict[tuple[str, int], float]] = defaultdict(lambda: defaultdict(float))
        for task, write in self._writes():
            if not write.gbit_per_s:
                continue
            for host in task.hosts:
                own = best[self.line_rates[write.rail]]
                own[host, write.rail] = max(own[host, write.rail], min(write.gbit_per_s))
        ranked = {rate: sorted(own.values()) for rate, own in best.items()}
        return [ranked[rate][len(ranked[rate]) * 3 // 4] if rate in ranked else 0 for rate in self.line_rates]

    def _limit(self, rail: int) -> Limit | None:
        """A host's PCIe link can keep a healthy NIC far below its line rate, so that is only the last resort."""
        if (stated := self.sku.limit_at(METRIC, 2)) or METRIC in self.sku.limits:
            return stated
        line_rate, usual = self.line_rates[rail] or 0, self.usual[rail]
        if usual < OF_A_PEAK.fail * line_rate / _BEHIND.fail:
            return derive(METRIC, line_rate, Shares(OF_A_PEAK.fail, OF_A_PEAK.fail), "the line rate", "built in")
        return derive(METRIC, usual, _BEHIND, "which the other NICs reach", "built in")

    def _result(self, task: Task, write: RailWrite, limit: Limit | None) -> Result:
        if remark := write.problem:
            found = Finding(remark.outcome, remark.message, remark.cause, remark.action, remark.fault)
            return Result(task, None, replace(found, no_result=True))
        (a, b), (there, back) = task.hosts, write.gbit_per_s
        details: dict[str, str | float] = {"rail": write.rail, f"{a} to {b}": there, f"{b} to {a}": back}
        entry = measurement(METRIC, [[min(there, back)]], limit, details=details)
        return Result(task, entry, judge(entry))

    @cached_property
    def results(self) -> list[list[Result]]:
        """By rail."""
        limits = [self._limit(rail) for rail in range(len(self.hosts))]
        by_rail: list[list[Result]] = [[] for _ in self.hosts]
        for task, write in self._writes():
            by_rail[write.rail].append(self._result(task, write, limits[write.rail]))
        return by_rail

    def located(self, rail: int, hosts: Sequence[str]) -> PairResults:
        trials = [Trial((each.task.hosts[0], each.task.hosts[1]), not each.found.is_bad) for each in self.results[rail]]
        return PairResults(hosts, trials)

    def _taking_part(self, rail: int, wanted: Collection[str], spares: Sequence[str]) -> list[str]:
        """Other nodes are brought in only as partners, on a rail where one is needed."""
        able, results = self.hosts[rail], self.results[rail]
        if len(results) >= _HOPELESS and not any(each.entry for each in results):
            return []
        chosen = {host for host in able if host in wanted}
        if len(chosen) == 1 or any(each.found.is_bad for each in results):
            chosen.update([host for host in spares if host in able][:_SPARES])
        chosen.update(host for each in results for host in each.task.hosts)
        return [host for host in able if host in chosen]

    def next_round(
        self, wanted: Collection[str], first: Sequence[Pair], spares: Sequence[str]
    ) -> dict[Pair, list[int]]:
        """The rails that each pair is to run. The pairs of `first` run all theirs, unless they have done so."""
        tried = {frozenset(task.hosts) for task in self.tasks if task.check}
        first = [pair for pair in first if frozenset(pair) not in tried]
        rails: dict[Pair, list[int]] = defaultdict(list)
        for rail, able in enumerate(self.hosts):
            given = [pair for pair in first if set(pair) <= set(able)]
            busy = {host for pair in given for host in pair}
            free = [host for host in self._taking_part(rail, wanted, spares) if host not in busy]
            for pair in (*given, *self.located(rail, free).next_round()):
                rails[pair].append(rail)
        return rails
