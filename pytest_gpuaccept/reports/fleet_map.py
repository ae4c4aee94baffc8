"""The fleet page's map: a cell for each node."""

import re
from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

from pytest_gpuaccept.record.fleet import Fleet, FleetNode, ends_of

_FEW, _SOME = 32, 128  # Up to the first a cell names its node's bad part, and up to the second its node.
_IN_A_ROW = 32
_LONG_NAME = 10


class Cell(NamedTuple):
    node: FleetNode
    number: int
    name: str
    links: list[str]  # The numbers of the failed links that end at it.

    @property
    def state(self) -> str:
        """Its verdict, unless it is accepted with a warning or a waiver."""
        node = self.node
        if node.verdict != "accepted":
            return node.verdict
        if node.warnings:
            return "warning"
        return "waived" if any(check.waiver for check in node.findings) else "accepted"

    @property
    def about(self) -> str:
        """The part at fault, or the cause if that is not the hardware, or else its state."""
        if self.state not in ("rejected", "warning"):
            return "at a failed link" if self.links else self.state
        worst = [check for check in self.node.findings if check.outcome == "failed"] or self.node.warnings
        named = (check.component if check.cause == "hardware" else check.cause for check in worst)
        parts = [part for part in dict.fromkeys(named) if part and part != "node"] or [self.state]
        return f"{parts[0]} +{len(parts) - 1}" if parts[1:] else parts[0]


class FleetMap(NamedTuple):
    density: str
    cells: dict[str, Cell]  # By host.
    links: dict[str, str]  # The number of each failed one, by its check's id.

    @property
    def rows(self) -> list[list[Cell]]:
        cells = list(self.cells.values())
        return [cells[n : n + _IN_A_ROW] for n in range(0, len(cells), _IN_A_ROW)]

    @property
    def longest_name(self) -> int:
        return max((len(cell.name) for cell in self.cells.values()), default=0)

    def having(self, state: str) -> int:
        return sum(cell.state == state for cell in self.cells.values())


def _short_names(names: list[str]) -> list[str]:
    """Without a domain. Many or long ones also lose the start that all share."""
    is_crowded = len(names) > _FEW or (len(names) > 4 and max(map(len, names)) > _LONG_NAME)
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    shared = re.sub(r"[A-Za-z]*\d*$" if len(names) <= _FEW else r"\d+$", "", "".join(each[0] for each in alike))
    start = len(shared) if is_crowded else 0
    return [(name[start:].partition(".")[0] or name)[-20:] for name in names]


def _density(nodes: int) -> str:
    if nodes <= _FEW:
        return "few"
    return "some" if nodes <= _SOME else "many"


def fleet_map(fleet: Fleet) -> FleetMap:
    failed = (check for check in (*fleet.checks, *fleet.standing) if check.outcome == "failed")
    links = {check.id: ends for check in failed if (ends := ends_of(check))}
    numbers = {check_id: str(number) for number, check_id in enumerate(links, 1)}
    links_of = defaultdict(list)
    for check_id, ends in links.items():
        for host in ends:
            links_of[host].append(numbers[check_id])
    names = _short_names([node.hostname for node in fleet.nodes])
    cells = {node.hostname: Cell(node, n, names[n], links_of[node.hostname]) for n, node in enumerate(fleet.nodes)}
    return FleetMap(_density(len(cells)), cells, numbers)
