"""Logs of nccl-tests that lie in no node's folder: of pairs, of larger jobs, and of single hosts in turn."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief, natural_order, printable, some
from pytest_gpuaccept.fleet.stages.pair_findings import SHARED_ACTION, PairFindings
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.collectives import add_tests, count_gpus_in, figure_of
from pytest_gpuaccept.importing.figures import Figure, lags_among
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import Finding, error, finding_of, passed
from pytest_gpuaccept.parsers.nccl import NcclTest, parse_nccl_tests
from pytest_gpuaccept.parsers.nccl_collective import UNKNOWN
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.model import LINK, Check, Measurement
from pytest_gpuaccept.record.verdict import add_check
from pytest_gpuaccept.rules import tool_output
from pytest_gpuaccept.runs.amend import of_rejected_fleet
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import SkuFile

_PAIR, _PAIRS, _JOB = "fabric.pair", "fabric.pairs", "fabric.job"
_ACROSS_SKUS = "It took part in a job with nodes of another SKU. No limit applies to the rate of such a job."


def _source(files: Iterable[str]) -> str:
    return printable(f"(From {some(dict.fromkeys(PurePosixPath(file).name for file in files), 3)}.)")


class _Run(NamedTuple):
    file: str
    test: NcclTest
    nodes: list[str]

    @property
    def source(self) -> str:
        return _source([self.file])


class _Judged(NamedTuple):
    run: _Run
    figure: Figure | None
    results: list[Finding]  # Whether it is whole, and its answers right.

    @property
    def ended_well(self) -> bool:
        return self.figure is not None and not any(found.is_bad for found in self.results)


def _tests_in(output: str) -> list[NcclTest]:
    with contextlib.suppress(ParseError):
        return parse_nccl_tests(output)
    return []


def hosts_of(output: str) -> list[tuple[str, ...]]:
    """Of each run in a text of nccl-tests."""
    return [test.hosts for test in _tests_in(output)]


def _named_in(file: str, nodes: Sequence[str]) -> list[str]:
    """Not `n1` in `n10`, nor `cn1` in `cn1-002` if that is a node too."""
    name, named = PurePosixPath(file).name, []
    for node in sorted(nodes, key=len, reverse=True):
        spellings = [node] if node[:1].isdigit() else [node, node.partition(".")[0]]
        for spelling in (each for each in spellings if each in name):
            name, count = re.subn(rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])", " ", name)
            if count and node not in named:
                named.append(node)
    return named


def _alike(pairs: Sequence[_Judged]) -> list[list[_Judged]]:
    """A job that broke off does not show all its settings. It joins the largest group that they fit."""
    groups: dict[Hashable, list[_Judged]] = defaultdict(list)
    for n, each in enumerate(pairs):
        if each.figure and each.ended_well:
            groups[each.run.test.collective, each.figure.settings or n].append(each)
    for each in (each for each in pairs if not each.ended_well):
        test = each.run.test
        fitting = (
            group
            for group in groups.values()
            if test.collective in (UNKNOWN, group[0].run.test.collective)
            and (len(test.hosts) < 2 or test.ranks == group[0].run.test.ranks)
        )
        group = max(fitting, key=lambda group: (group[0].ended_well, len(group)), default=None)
        (group or groups[test.collective, test.ranks, None]).append(each)
    return list(groups.values())


def _id_of_file(file: str) -> str:
    return f"{_JOB}[{re.sub(r'[^A-Za-z0-9._-]', '_', file)[-100:]}]"


@dataclass
class _OfNoNode:
    """One check that is no one node's, as it is gathered."""

    nodes: Sequence[str]  # Those that took part.
    findings: list[Finding] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)


@dataclass
class _Jobs:
    builders: Mapping[str, ImportBuilder]
    of_no_node: dict[str, _OfNoNode] = field(default_factory=dict)  # By id.
    other_gpus: dict[tuple[str, frozenset[str]], Finding | None] = field(default_factory=dict)

    def add(self, check_id: str, found: Finding, nodes: Sequence[str] = (), *entries: Measurement) -> None:
        gathered = self.of_no_node.setdefault(check_id, _OfNoNode(nodes))
        gathered.findings.append(found)
        gathered.measurements += entries

    def _sku(self, nodes: Sequence[str]) -> Sku:
        """For a run that names none, that of all nodes. No SKU's limit is for a job across different SKUs."""
        if len(self._skus(nodes or list(self.builders))) != 1:
            return Sku(SkuFile())
        return self.builders[next(iter(nodes or self.builders))].sku

    def _skus(self, nodes: Iterable[str]) -> frozenset[str]:
        return frozenset(self.builders[node].sku.name for node in nodes)

    def by_sku(self, jobs: Iterable[_Judged]) -> list[list[_Judged]]:
        """Only the jobs of one such group can be compared."""
        groups = defaultdict(list)
        for job in jobs:
            groups[skus := self._skus(job.run.nodes)].append(job)
            if len(skus) > 1:
                for node in job.run.nodes:
                    self.builders[node].record.notes.append(_ACROSS_SKUS)
        return list(groups.values())

    def _other_gpus(self, node: str, devices: Sequence[str]) -> Finding | None:
        if (key := (node, frozenset(devices))) not in self.other_gpus:
            self.other_gpus[key] = self.builders[node].expect_model(devices)
        return self.other_gpus[key]

    def judged(self, run: _Run) -> _Judged:
        other_gpus = [self._other_gpus(node, run.test.devices) for node in run.nodes]
        figure = figure_of(self._sku(run.nodes), run.test, next(filter(None, other_gpus), None))
        return _Judged(run, figure, tool_output.nccl_findings(run.test))

    def _check(self, job: _Judged, lag: Finding | None = None) -> Check:
        """Of that job alone. As in a fleet run, one that did not end well has no rate to compare."""
        findings, entries = list(job.results), []
        if job.figure:
            entry, of_figure = job.figure.judged(self._sku(job.run.nodes), lag)
            findings = [*of_figure, *(found for found in findings if found.outcome != "passed")]
            entries = [entry] if job.ended_well else []
        findings = [replace(found, action=found.action or SHARED_ACTION) for found in findings]
        check = check_of(_id_of_file(job.run.file), *findings, measurements=entries)
        check.message += f" {job.run.source}"
        return check

    def single_host(self, node: str, runs: Sequence[_Run]) -> None:
        checks = self.builders[node].record.checks
        before = len(checks)
        add_tests(self.builders[node], [run.test for run in runs])
        for check in checks[before:]:
            if check.outcome not in ("passed", "skipped"):
                check.message += f" {_source(run.file for run in runs)}"

    def pairs(self, group: Sequence[_Judged]) -> None:
        collective = group[0].run.test.collective
        tasks = [Task(job.run.file, "pair", natural_order(job.run.nodes), check=self._check(job)) for job in group]
        nodes = natural_order({node for task in tasks for node in task.hosts})
        found = PairFindings(nodes, tasks, self.builders[nodes[0]].vendor, is_all=True)
        for node in nodes:
            if own := found.of_node(node):
                # A rejudgement would hold a figure against the node, though its partner may be the slow one.
                entries = () if node in found.results.undecided else own.measurements
                self.builders[node].finding(_PAIR, "node", own.finding, collective, "", *entries)
        for pair, link in found.of_links():
            self.add(f"{LINK}[{'+'.join(pair)}]", link.finding, pair, *link.measurements)
        for task in tasks:  # These lift what an earlier import into the same folder found of a link.
            a, b = task.hosts
            if task.check and all(found.results.by_host[a][b]):
                self.add(f"{LINK}[{a}+{b}]", passed(task.check.message), task.hosts, *task.check.measurements)
        for narrow in found.of_narrow_passes():
            self.add(f"{_PAIRS}[fleet-{collective}]", narrow)

    def larger_jobs(self, jobs: Sequence[_Judged]) -> None:
        """Such a job cannot show which node is at fault, so it counts against none."""
        whole = {n: job.figure for n, job in enumerate(jobs) if job.figure and job.ended_well}
        places = list(whole)
        lags = {places[n]: lag for n, lag in lags_among(self._sku(jobs[0].run.nodes), list(whole.values())).items()}
        taken_part: dict[str, dict[str, bool]] = defaultdict(dict)  # By node and check: whether that is bad.
        for n, job in enumerate(jobs):
            check, nodes = self._check(job, lags.get(n)), natural_order(job.run.nodes)
            check_id = f"{_JOB}[{len(nodes)}nodes-{nodes[0]}-to-{nodes[-1]}-{job.run.test.collective}]"
            message = f"On {brief(fold(nodes), 120)}: {check.message}"
            self.add(check_id, replace(finding_of(check), message=message), nodes, *check.measurements)
            for node in nodes:
                taken_part[node][check_id] = check.is_bad or taken_part[node].get(check_id, False)
        for node, own in taken_part.items():
            builder = self.builders[node]
            if good := [check_id for check_id, is_bad in own.items() if not is_bad]:
                builder.finding(_JOB, "node", passed(f"It took part in {good[0]}."))
            elif not any(check.performance for check in builder.record.checks):
                message = f"Undecided: it was measured only in {next(iter(own))}, which does not show who is at fault."
                builder.finding(_JOB, "node", error("setup", message, "Run the nodes in pairs."))

    def without_hosts(self, job: _Judged) -> None:
        check = self._check(job)
        self.add(check.id, finding_of(check), (), *check.measurements)

    def conclude(self) -> list[Check]:
        """As in a fleet run, a node's own record says so if a job of its own rejects the fleet."""
        checks, by_node = [], defaultdict(list)
        for check_id, gathered in self.of_no_node.items():
            checks.append(check := check_of(check_id, *gathered.findings, measurements=gathered.measurements))
            check.part = " and ".join(check.link_ends)
            for node in gathered.nodes:
                by_node[node].append(check)
        for node, own in by_node.items():
            for mark in of_rejected_fleet(node, own):
                add_check(self.builders[node].record, replace(mark, of_fleet=True))
        return checks


def _run_of(file: str, test: NcclTest, nodes: Sequence[str], node_of: Callable[[str], str]) -> _Run:
    listed = list(dict.fromkeys(map(node_of, test.hosts)))
    if len(listed) < 2 and not test.rows:  # It broke off before the end of its list of ranks.
        named = _named_in(file, nodes)
        listed = named if len(named) == 2 and set(listed) <= set(named) else listed
    if test.without_gpudirect:
        known = {host.partition(".")[0]: node_of(host) for host in test.hosts}
        lacking = (known.get(host.partition(".")[0], host) for host in test.without_gpudirect)
        test = replace(test, without_gpudirect=tuple(lacking))
    return _Run(file, test, listed)


def judge_jobs(
    builders: Mapping[str, ImportBuilder], outputs: Sequence[tuple[str, str]], node_of: Callable[[str], str]
) -> list[Check]:
    """Adds to the `builders` what the `outputs`, each a file's name and text, show of a node.

    Returns the checks that are no one node's, for `ReportOptions.checks`. `node_of` gives the key of a host.
    """
    jobs, runs, nodes = _Jobs(builders), [], list(builders)
    for file, output in outputs:
        if not (tests := _tests_in(output)):
            jobs.add(_id_of_file(file), tool_output.not_whole("nccl-tests", f"{file} holds no run"))
        runs += [_run_of(file, test, nodes, node_of) for test in tests]
    by_node = defaultdict(list)
    for run in runs:
        for node in run.nodes:
            by_node[node].append(run)
    for node, own in by_node.items():
        jobs.single_host(node, [run for run in own if len(run.nodes) == 1])
        count_gpus_in(builders[node], (run.test for run in own))

    pairs, larger = [], []
    for job in (jobs.judged(run) for run in runs if len(run.nodes) != 1):
        if not job.run.nodes or job.run.test.skipped:
            jobs.without_hosts(job)
        elif len(job.run.nodes) == 2:
            pairs.append(job)
        else:
            larger.append(job)
    for group in (group for own in jobs.by_sku(pairs) for group in _alike(own)):
        jobs.pairs(group)
    for group in jobs.by_sku(larger):
        jobs.larger_jobs(group)
    return jobs.conclude()
