"""Compares two runs of a fleet, each node with itself."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.fleet.assessment.assess import Assessment, ReportOptions, assess
from pytest_gpuaccept.judge.changes import IDENTIFIERS, Change
from pytest_gpuaccept.record.fleet import Fleet, FleetNode
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import LINK, Check, Record, read_record
from pytest_gpuaccept.record.verdict import without_the_fleet
from pytest_gpuaccept.results.diff import Comparison, compare, differences
from pytest_gpuaccept.spec.hosts import fold


class Swap(NamedTuple):
    host: str
    change: Change
    came_from: str | None  # Where in the fleet the new part was before.


@dataclass
class NodeDrift:
    found: Comparison
    changes: list[Change] = field(default_factory=list)  # Besides its swapped parts.


@dataclass
class Drift:
    before: Fleet
    after: Fleet
    nodes: dict[str, NodeDrift] = field(default_factory=dict)  # Those with a result in both.
    between_nodes: Comparison = field(default_factory=Comparison)
    swaps: list[Swap] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # The hosts that have a result only in the first,
    added: list[FleetNode] = field(default_factory=list)  # and the nodes that have none there.

    @property
    def comparisons(self) -> dict[str, Comparison]:
        """By host. The jobs across nodes have no host, and go under ''."""
        return {host: node.found for host, node in self.nodes.items()} | {"": self.between_nodes}

    @property
    def added_and_bad(self) -> list[str]:
        return [node.hostname for node in self.added if node.verdict in ("rejected", "incomplete")]

    @property
    def is_regression(self) -> bool:
        return bool(self.missing or self.added_and_bad) or any(c.is_regression for c in self.comparisons.values())


def _worth_comparing(checks: Iterable[Check]) -> list[Check]:
    """Of the fleet's own checks. Its warnings compare nodes with each other, and not with their past."""
    return [check for check in checks if check.is_bad or check.performance]


@dataclass
class _Run:
    folder: Path
    assessment: Assessment

    def __post_init__(self) -> None:
        self.fleet = self.assessment.fleet
        self.files = {node.hostname: self.folder / node.record for node in self.fleet.nodes if node.record and node.sku}

    def record(self, host: str) -> Record:
        """With all checks and samples, and with what the fleet found of it."""
        record = without_the_fleet(read_record(self.files[host]))
        own = {check.id for check in record.checks}
        of_fleet = (check for check in self.assessment.records[host].checks if check.id not in own)
        return replace(record, checks=[*record.checks, *_worth_comparing(of_fleet)])

    def between_nodes(self) -> Record:
        checks = _worth_comparing(self.fleet.checks)
        plans = ",".join(sorted({node.plan or "" for node in self.fleet.nodes if node.sku}))
        return Record(node=NodeIdentity("fleet"), plan=plans, unfinished=None, checks=checks)


def _exists_only_when_wrong(check_id: CheckId) -> bool:
    return (
        check_id.suite == "fleet" or check_id.name == LINK or (check_id.suite, check_id.subject) == ("scaling", "node")
    )


def _compare(before: Record, after: Record, tolerance: float, common: bool) -> Comparison:
    found = compare(before, after, tolerance, common=common)
    found.lost = [each for each in found.lost if not _exists_only_when_wrong(CheckId.parse(each))]
    return found


def _held_to(before: Record, after: Record) -> list[Change]:
    old, new = (f"{each.sku.name} ({each.sku.sha256[:8]})" for each in (before, after))
    both = (Change("software", "node", "plan", before.plan, after.plan), Change("software", "node", "SKU", old, new))
    return [change for change in both if change.before != change.after]


def _swapped_and_changed(found: list[Change]) -> tuple[list[Change], list[Change]]:
    """A swapped GPU is named once, by its serial if it has one. A GPU that is lost has changed only its state."""
    lost = {change.component for change in found if change.what == "state"}
    found = [c for c in found if c.component not in lost or "none" not in (c.before, c.after)]
    swaps = [c for c in found if c.what in IDENTIFIERS and "none" not in (c.before, c.after)]
    by_serial = {change.component for change in swaps if change.what == "serial"}
    changed = [change for change in found if change not in swaps]
    return [c for c in swaps if c.what != "UUID" or c.component not in by_serial], changed


def drift(before: Path, after: Path, tolerance: float, *, common: bool) -> Drift:
    """Both folders are read as `gpuaccept fleet report` reads them."""
    old, new = (_Run(folder, assess(folder, folder, ReportOptions())) for folder in (before, after))
    if old.files.keys().isdisjoint(node.hostname for node in new.fleet.nodes):
        hosts = brief(fold(old.files), 80) or "no node"
        raise BadInput(f"{before} has results of {hosts}, and {after} has none of those. Nodes are matched by name.")
    result = Drift(old.fleet, new.fleet, missing=[host for host in old.files if host not in new.files])
    result.added = [node for node in new.fleet.nodes if node.hostname not in old.files]
    swapped = []
    for host in (host for host in old.files if host in new.files):
        was, now = old.record(host), new.record(host)
        swaps, changed = _swapped_and_changed(differences(was, now))
        result.nodes[host] = NodeDrift(_compare(was, now, tolerance, common), [*_held_to(was, now), *changed])
        swapped += [(host, change) for change in swaps]
    places = {change.before: f"{host} {change.component}".removesuffix(" node") for host, change in swapped}
    result.swaps = [Swap(host, change, places.get(change.after)) for host, change in swapped]
    result.between_nodes = _compare(old.between_nodes(), new.between_nodes(), tolerance, common)
    return result
