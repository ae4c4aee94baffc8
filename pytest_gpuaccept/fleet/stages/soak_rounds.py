"""How a soak is split into rounds, who goes with whom, and whom the failed jobs point at. Pure."""

import math
import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pytest_gpuaccept.fleet.stages.locate import Pair, PairResults, Trial
from pytest_gpuaccept.runs.journal import Soaked

_USUAL_ROUNDS, _SHORTEST_S, _LONGEST_S = 12, 60, 1800
_PARTNERS_AT_ANY_TIME = 3  # In a large fleet, two faults of others can fall on one node by chance.


def rounds_of(soak_s: float) -> int:
    """That each node needs. Every round is a batch job for each pair, so they are few."""
    return max(2, min(_USUAL_ROUNDS, int(soak_s // _SHORTEST_S)), math.ceil(soak_s / _LONGEST_S))


def rounds_for(nodes: int, each: int) -> int:
    """Of an odd number, one node rests in every round."""
    return math.ceil(each * nodes / (nodes - nodes % 2))


def _stands_out(own: Soaked) -> bool:
    """Its good jobs no longer speak for it: it has failed with two partners in a row, or with three at any time."""
    in_a_row = {fault.partner for fault in own.latest_faults if not fault.is_fabric_wide}
    at_any_time = {fault.partner for fault in own.faults if not fault.is_fabric_wide}
    return len(in_a_row) >= 2 or len(at_any_time) >= _PARTNERS_AT_ANY_TIME


def _failed_pairs(host: str, soaked: Mapping[str, Soaked]) -> list[Trial]:
    """Those that the partner remembers too. Each counts once, for the first of its two names."""
    return [
        Trial((host, fault.partner), False)
        for fault in soaked[host].faults
        if host < fault.partner and fault.partner in soaked
        if any(theirs.round == fault.round for theirs in soaked[fault.partner].faults)
    ]


def search(soaked: Mapping[str, Soaked]) -> PairResults:
    """The search for the bad node, among the nodes that have had a failed job. A retest forgets a node's jobs."""
    hosts = [host for host, own in soaked.items() if own.faults]
    # A partner is good only if it has passed since its own last failure.
    suspects = {host for host in hosts if _stands_out(soaked[host]) or soaked[host].failed_in_a_row}
    trials = []
    for host in hosts:
        trials += _failed_pairs(host, soaked)
        if host not in suspects:
            trials += [Trial((host, partner), True) for partner in soaked[host].partners if partner not in suspects]
    return PairResults([host for host in hosts if host not in suspects or _stands_out(soaked[host])], trials)


class _Drawbacks(NamedTuple):
    """Of a partner, the gravest first."""

    failed_together: bool
    both_in_doubt: bool
    has_had_its_time: bool
    jobs_together: int


def _best_partner(host: str, others: Iterable[str], soaked: Mapping[str, Soaked], asked_s: float) -> str | None:
    """The first of those with the least drawbacks."""
    own, drawbacks = soaked[host], {}
    for other in others:
        drawbacks[other] = _Drawbacks(
            failed_together=any(fault.partner == other for fault in own.faults),
            both_in_doubt=own.is_in_doubt and soaked[other].is_in_doubt,
            has_had_its_time=soaked[other].load_s >= asked_s,
            jobs_together=own.partners.get(other, 0),
        )
        if not any(drawbacks[other]):  # A large fleet need not be gone through.
            return other
    return min(drawbacks, key=drawbacks.__getitem__, default=None)


def _to_meet_again(
    hosts: Sequence[str], soaked: Mapping[str, Soaked], avoided: Collection[frozenset[str]]
) -> list[Pair]:
    """The links that are in doubt, and those that a retest owes. None with a node that has just failed."""
    owed = [(a, b) for a in hosts for b in soaked[a].to_meet if frozenset((a, b)) not in avoided]
    steady = {host for host in hosts if not soaked[host].failed_in_a_row}
    return [(a, b) for a, b in (*search(soaked).doubtful_links, *owed) if a in steady and b in steady]


def next_pairs(
    hosts: Sequence[str], soaked: Mapping[str, Soaked], asked_s: float, number: int, avoided: Collection[frozenset[str]]
) -> list[Pair]:
    """A partner for each of `hosts` that is short of its time, or has just failed. The others serve as partners."""
    free = random.Random(number).sample(hosts, len(hosts))
    free.sort(key=lambda host: round(soaked[host].load_s / asked_s * rounds_of(asked_s)))  # The fewest rounds first.
    pairs: list[Pair] = []
    for a, b in _to_meet_again(hosts, soaked, avoided):
        if a in free and b in free:
            pairs.append((a, b))
            free = [host for host in free if host not in (a, b)]
    while due := next((host for host in free if soaked[host].load_s < asked_s or soaked[host].failed_in_a_row), None):
        free.remove(due)
        others = (other for other in free if frozenset((due, other)) not in avoided)
        if partner := _best_partner(due, others, soaked, asked_s):
            free.remove(partner)
            pairs.append((due, partner))
    return pairs
