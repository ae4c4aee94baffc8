"""From tests of pairs to the node or the link at fault. Pure: it knows only which pairs passed.

A node is good once it has passed with any partner. It is bad once it has failed with two nodes that are good. A link is
bad once two good nodes have failed with each other twice. A good node is still suspect if the slow pairs have it
in common.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import median
from typing import NamedTuple

Pair = tuple[str, str]
_BLIND_TRIES = 3  # With partners that are not known to be good.


class Trial(NamedTuple):
    pair: Pair
    passed: bool
    blamed: tuple[str, ...] = ()  # On other evidence than the pair's failure.


class PairResults:
    """What the trials so far say of `hosts`."""

    def __init__(self, hosts: Sequence[str], trials: Sequence[Trial]) -> None:
        self.hosts = hosts
        self.by_host: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
        for (a, b), passed, _ in trials:
            self.by_host[a][b].append(passed)
            self.by_host[b][a].append(passed)
        self._blamed = {host for trial in trials for host in trial.blamed}
        self.good = {host for trial in trials if trial.passed for host in trial.pair} - self._blamed
        self.bad = [host for host in hosts if host in self._blamed or len(self.good_partners(host)) >= 2]
        self.undecided = [host for host in hosts if host not in self.good and host not in self.bad]

    def good_partners(self, host: str) -> list[str]:
        """The good nodes with which a node that never passed has failed."""
        return [] if host in self.good else [other for other in self.by_host[host] if other in self.good]

    def _between_good(self) -> dict[Pair, list[bool]]:
        place = {host: n for n, host in enumerate(self.hosts) if host in self.good}
        return {
            (a, b): results
            for a in place
            for b, results in self.by_host[a].items()
            if place[a] < place.get(b, -1) and not all(results)
        }

    @property
    def bad_links(self) -> list[Pair]:
        return [pair for pair, results in self._between_good().items() if results.count(False) >= 2]

    @property
    def doubtful_links(self) -> list[Pair]:
        """Failed once, and not yet tried again."""
        return [pair for pair, results in self._between_good().items() if len(results) == 1]

    @property
    def flaky_links(self) -> list[Pair]:
        """Failed once, and passed at another time."""
        return [pair for pair, results in self._between_good().items() if results.count(False) == 1 < len(results)]

    def in_common(self, slow: Collection[Pair]) -> dict[str, list[str]]:
        """The suspects among these pairs of good nodes, each with the partners that it is slow with.

        A suspect is in every slow pair. Or it is slow with most of its partners, and twice as often as they are with
        others. So two halves of a fabric with a slow path between them have no suspect.
        """
        slow_with: dict[str, list[str]] = defaultdict(list)
        for a, b in slow:
            slow_with[a].append(b)
            slow_with[b].append(a)
        tried = {host: len(self.good.intersection(self.by_host[host])) for host in slow_with}

        def stands_out(host: str) -> bool:
            share = len(slow_with[host]) / tried[host]
            with_others = [(len(slow_with[other]) - 1) / max(1, tried[other] - 1) for other in slow_with[host]]
            return len(slow_with[host]) > 2 and share > 1 / 2 and share >= 2 * median(with_others)

        return {host: own for host, own in slow_with.items() if len(own) == len(slow) > 1 or stands_out(host)}

    def next_round(self) -> list[Pair]:
        """Disjoint pairs that can all run at once. Empty when no further test would tell more."""
        pairs: list[Pair] = []
        taken: set[str] = set()

        def match(host: str, candidates: Sequence[str]) -> None:
            new = (other for other in candidates if other != host and other not in self.by_host[host])
            if host not in taken and (partner := next((other for other in new if other not in taken), None)):
                pairs.append((host, partner))
                taken.update(pairs[-1])

        for pair in self.doubtful_links:
            if taken.isdisjoint(pair):
                pairs.append(pair)
                taken.update(pair)
        # Those that never failed are the best partners, and those that failed with anybody may have a bad link.
        good = [(not all(map(all, self.by_host[h].values())), n, h) for n, h in enumerate(self.hosts) if h in self.good]
        for host in self.undecided:
            # Neighbours by name mostly share a switch. A far partner would bring in the uplinks, and their faults.
            own = self.hosts.index(host)
            match(host, [each[2] for each in sorted(good, key=lambda each: (each[0], abs(each[1] - own)))])
        blind = [host for host in self.undecided if len(self.by_host[host]) < _BLIND_TRIES]
        for host in blind:
            match(host, blind)
        return pairs
