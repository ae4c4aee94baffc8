"""Which nodes were slow in the soak. Pure.

The SKU's limit is for a pair that has its way to itself. Here far partners share uplinks, so one slow job says little.
The jobs are compared with the soak's own usual rate, and a node with its partners at the same time.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from statistics import median_high

from msgspec.structs import replace

from pytest_gpuaccept.core.text import brief, figure
from pytest_gpuaccept.fleet.stages.locate import Pair
from pytest_gpuaccept.judge.finding import Finding, error, failed, warning
from pytest_gpuaccept.runs.journal import SoakJob
from pytest_gpuaccept.spec.hosts import fold

Jobs = Mapping[str, Sequence[SoakJob]]  # By host, in the order of the rounds.

_SLOW, _CRAWLING = 2 / 3, 1 / 4  # Of the usual rate. Uplinks that are oversubscribed 4:1 leave a quarter.
_NODE = "Read its ports' counters (`mlxlink`) and its NICs' PCIe links (`lspci -vv`), and have its cables examined."
_SHARED = "Look for other traffic at that time, and read the counters of the switches between them."


def _usual_gb_per_s(jobs: Jobs) -> float:
    """The median of the best round. A round with few pairs is left out, since those share less."""
    by_round = defaultdict(list)
    for own in jobs.values():
        for job in own:
            by_round[job.round].append(job.gb_per_s)
    most = max(map(len, by_round.values()), default=0)
    return max((median_high(rates) for rates in by_round.values() if 2 * len(rates) >= most), default=0)


def _slow_by_itself(host: str, jobs: Jobs, least_gb_per_s: float, partners: int) -> list[SoakJob]:
    """Its slow jobs in a row, if that many of their partners were not slow with others meanwhile."""
    for is_slow, in_a_row in groupby(jobs[host], key=lambda job: job.gb_per_s < least_gb_per_s):
        if not is_slow:
            continue
        slow = list(in_a_row)
        meanwhile = range(slow[0].round, slow[-1].round + 1)
        fine = {
            partner
            for partner in (job.partner for job in slow)
            if any(job.round in meanwhile and job.gb_per_s >= least_gb_per_s for job in jobs.get(partner, ()))
        }
        if len(fine) >= partners:
            return slow
    return []


def _told(slow: Sequence[SoakJob], usual: float) -> str:
    partners, rate = brief(fold({job.partner for job in slow}), 120), figure(min(job.gb_per_s for job in slow))
    return f"From round {slow[0].round}, it fell to {rate} GB/s with {partners}, where {figure(usual)} is usual."


def _of_slow_node(host: str, jobs: Jobs, usual: float) -> Finding | None:
    others = "Those were faster with other nodes at that time."
    if slow := _slow_by_itself(host, jobs, _CRAWLING * usual, partners=2):
        return failed("hardware", f"{_told(slow, usual)} {others}", _NODE)
    if slow := _slow_by_itself(host, jobs, _SLOW * usual, partners=2 if len(jobs) <= 3 else 3):
        return warning("hardware", f"{_told(slow, usual)} {others}", _NODE)
    return None


def _of_slow_pairs(host: str, jobs: Jobs, usual: float, at_fault: Collection[str]) -> Finding | None:
    """A partner that was retested has forgotten its jobs, and they no longer count here either."""
    slow = [
        job
        for job in jobs[host]
        if job.gb_per_s < _CRAWLING * usual
        and job.partner not in at_fault
        and replace(job, partner=host) in jobs.get(job.partner, ())
    ]
    if not slow:
        return None
    if slow[-1] is not jobs[host][-1]:
        return warning("setup", f"{_told(slow, usual)} It was faster again later.", _SHARED)
    message = f"Undecided: it ended the soak slow, and either side may be at fault. {_told(slow, usual)}"
    return replace(error("setup", message, f"{_SHARED} Then run `gpuaccept fleet retest`."), no_result=True)


def findings_of(jobs: Jobs, broken: Collection[str]) -> dict[str, list[Finding]]:
    """By host, for the nodes of one SKU. Those that are known to be `broken` explain their partners' slow jobs."""
    usual = _usual_gb_per_s(jobs)
    of_nodes = {host: _of_slow_node(host, jobs, usual) for host in jobs}
    at_fault = {*broken, *(host for host, found in of_nodes.items() if found and found.is_bad)}
    findings = {}
    for host, own in of_nodes.items():
        of_pairs = None if own and own.is_bad else _of_slow_pairs(host, jobs, usual, at_fault)
        findings[host] = [found for found in (own, of_pairs) if found]
    return findings


def _another_partner(host: str, latest: str, free: Sequence[str], avoided: Collection[frozenset[str]]) -> str | None:
    return next((each for each in free if each not in (host, latest) and frozenset((host, each)) not in avoided), None)


def deciding_pairs(jobs: Jobs, broken: Collection[str], avoided: Collection[frozenset[str]]) -> list[Pair]:
    """Another partner for each node that has ended slow. The least suspect choose first, and so clear each other."""
    least_gb_per_s, found = _CRAWLING * _usual_gb_per_s(jobs), findings_of(jobs, broken)
    outcomes = {host: {each.outcome for each in own} for host, own in found.items()}
    free = [host for host in jobs if host not in broken and "failed" not in outcomes[host]]
    free.sort(key=lambda host: sum(job.gb_per_s < least_gb_per_s for job in jobs[host]))
    undecided, pairs = [host for host in free if "error" in outcomes[host]], []
    for host in undecided:
        if host in free and (other := _another_partner(host, jobs[host][-1].partner, free, avoided)):
            pairs.append((host, other))
            free.remove(host)
            free.remove(other)
    return pairs
