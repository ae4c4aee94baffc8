"""The fleet page's map of nodes by rails."""

from collections.abc import Mapping
from typing import NamedTuple

from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.record.fleet import Fleet, FleetNode, RailEnd

_ROWS_IN_A_BLOCK = 16
_MOST_NODES = 256  # Beyond that, the page shows only the nodes with a finding on a rail.


class Cell(NamedTuple):
    text: str
    state: str
    is_miscabled: bool
    title: str


class RailMap(NamedTuple):
    blocks: list[list[tuple[FleetNode, list[Cell]]]]
    left_out: int


def _cell(node: FleetNode, end: RailEnd, rail: int, whole_rails: Mapping[str, str]) -> Cell:
    own = {check.name: check for check in node.findings if check.component == end.nic and check.outcome != "passed"}
    state = whole_rails.get(f"rail{rail}", "passed") if end.gbit_per_s else "skipped"
    if check := own.get("fabric.rail"):
        state = check.outcome
    facts = [
        f"{node.hostname} {end.nic}",
        end.gbit_per_s and f"{figure(end.gbit_per_s)} Gb/s",
        "not tested" if state == "skipped" else state,
        end.cable_serial and f"cable {end.cable_serial}",
        end.switch and f"switch {end.switch}, port {end.switch_port}",
    ]
    text = "\N{EN DASH}" if state == "skipped" else f"{end.gbit_per_s or 0:.0f}"
    return Cell(text, state, "fabric.cabling" in own, ", ".join(map(str, filter(None, facts))))


def _whole_rails(fleet: Fleet, sku: str | None) -> dict[str, str]:
    """The outcome by rail. What the nodes of another SKU found of their rails does not count."""
    others = {node.hostname for node in fleet.nodes if node.sku != sku}
    of_others = {task.folder for task in fleet.tasks if task.kind == "rail" and others.issuperset(task.hosts)}
    checks = (check for check in fleet.checks if check.name == "fabric.whole_rail")
    return {check.part: check.outcome for check in checks if of_others.isdisjoint(check.evidence)}


def rail_map(fleet: Fleet) -> RailMap | None:
    """None if no rail was tested."""
    whole_rails = {sku: _whole_rails(fleet, sku) for sku in {node.sku for node in fleet.nodes}}
    rows = [
        (node, [_cell(node, end, rail, whole_rails[node.sku]) for rail, end in enumerate(node.rails)])
        for node in fleet.nodes
        if any(end.gbit_per_s for end in node.rails) or any(check.name == "fabric.cabling" for check in node.findings)
    ]
    if not rows:
        return None
    shown = rows
    if len(rows) > _MOST_NODES:
        odd = (row for row in rows if any(cell.is_miscabled or cell.state != "passed" for cell in row[1]))
        shown = list(odd)[:_MOST_NODES]
    blocks = [shown[n : n + _ROWS_IN_A_BLOCK] for n in range(0, len(shown), _ROWS_IN_A_BLOCK)]
    return RailMap(blocks, len(rows) - len(shown))
