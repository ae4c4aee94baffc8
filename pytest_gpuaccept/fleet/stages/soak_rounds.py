"""How a soak is split into rounds, who goes with whom, and whom the failed jobs point at. Pure."""

import math
import random
from collections.abc import Collection, Mapping, Sequence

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


def search(soaked: Mapping[str, Soaked]) -> PairResults:
    """The search for the bad node, among the nodes that have had a failed job. A retest forgets a node's jobs."""
    hosts = [host for host, own in soaked.items() if own.faults]
    rounds = {host: {fault.round for fault in soaked[host].faults} for host in hosts}
    # A partner is good only if it has passed since its own last failure.
    suspects = {host for host in hosts if _stands_out(soaked[host]) or soaked[host].failed_in_a_row}
    trials = []
    for host in hosts:
        own = soaked[host]
        shared = (f for f in own.faults if host < f.partner and f.round in rounds.get(f.partner, ()))
        trials += [Trial((host, fault.partner), False) for fault in shared]
        if host not in suspects:
            trials += [Trial((host, partner), True) for partner in own.partners if partner not in suspects]
    return PairResults([host for host in hosts if host not in suspects or _stands_out(soaked[host])], trials)


def next_pairs(
    hosts: Sequence[str], soaked: Mapping[str, Soaked], asked_s: float, number: int, avoided: Collection[frozenset[str]]
) -> list[Pair]:
    """A partner for each of `hosts` that is short of its time, or has just failed. The others serve as partners."""
    free = random.Random(number).sample(hosts, len(hosts))
    free.sort(key=lambda host: round(soaked[host].load_s / asked_s * rounds_of(asked_s)))  # The fewest rounds first.
    to_meet = [(a, b) for a in hosts for b in soaked[a].to_meet if frozenset((a, b)) not in avoided]
    again = [*search(soaked).doubtful_links, *to_meet]
    pairs: list[Pair] = []
    for a, b in again:
        if a in free and b in free and not (soaked[a].failed_in_a_row or soaked[b].failed_in_a_row):
            pairs.append((a, b))
            free = [host for host in free if host not in (a, b)]

    def drawbacks(host: str, other: str) -> tuple[bool, bool, bool, int]:
        """The gravest first."""
        own, theirs = soaked[host], soaked[other]
        failed_together = any(fault.partner == other for fault in own.faults)
        both_in_doubt = own.is_in_doubt and theirs.is_in_doubt
        return failed_together, both_in_doubt, theirs.load_s >= asked_s, own.partners.get(other, 0)

    while due := next((host for host in free if soaked[host].load_s < asked_s or soaked[host].failed_in_a_row), None):
        free.remove(due)
        best = None
        for other in (other for other in free if frozenset((due, other)) not in avoided):
            if best is None or drawbacks(due, other) < drawbacks(due, best):
                best = other
            if not any(drawbacks(due, best)):
                break
        if best:
            free.remove(best)
            pairs.append((due, best))
    return pairs
