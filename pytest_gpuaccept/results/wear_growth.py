"""How much each part has worn between two runs of a node. A part is followed by its serial."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pytest_gpuaccept.core.facts import serial_or_uuid
from pytest_gpuaccept.core.shipped import shipped_loads
from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.judge.changes import is_another_plan
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.spec.wear import COVERS, WEAR


class _Reading(NamedTuple):
    check: Check
    value: float
    covers: object
    twin: str  # Tells parts with one serial apart, such as the GPUs of one board or the ports of one adapter.


class Growth(NamedTuple):
    """One figure of one part that got worse."""

    metric: str
    serial: str | None
    was_in: str
    component: str
    before: float
    after: float

    @property
    def amount(self) -> float:
        return WEAR[self.metric].growth([self.before, self.after])

    @property
    def is_notable(self) -> bool:
        return self.amount >= WEAR[self.metric].notable

    @property
    def weight(self) -> float:
        """To order figures of different units."""
        return self.amount / WEAR[self.metric].notable

    @property
    def figures(self) -> str:
        return f"{figure(self.before)} -> {figure(self.after)} {WEAR[self.metric].unit}".strip()

    @property
    def change(self) -> str:
        wear = WEAR[self.metric]
        if wear.kind == "error rate":
            return ""
        since = " since a reset" if wear.kind == "count" and self.after < self.before else ""
        return f"{'-' if wear.higher_is_better else '+'}{figure(self.amount)}{since}"

    @property
    def part(self) -> str:
        """By which to find it."""
        word = {"nic": "GUID", "cable": "cable"}.get(WEAR[self.metric].part, "serial")
        named = f"{word} {self.serial}" if self.serial else ""
        return named if self.was_in == self.component else f"{named}, {self.was_in} in A"


def _is_another_machine(before: Record, after: Record) -> bool:
    """Two VMs can have the same name, and the same made-up serials of disks and ports. Their GPUs' are real."""
    old, new = ({serial_or_uuid(gpu.serial, gpu.uuid) for gpu in each.node.gpus} - {None} for each in (before, after))
    if old & new:
        return False
    if before.node.board_serial and after.node.board_serial:
        return before.node.board_serial != after.node.board_serial
    if old and new:
        return True
    return before.node.hostname != after.node.hostname and not (before.imported or after.imported)


def _readings(record: Record) -> dict[tuple[str, str | None], list[_Reading]]:
    """By metric and serial. A part without one may have been swapped unseen, so it is left out."""
    uuids = {gpu.name: gpu.uuid for gpu in record.node.gpus}
    found = defaultdict(list)
    for check, entry in record.measurements:
        if entry.metric not in WEAR or entry.value is None:
            continue
        serial = str(entry.details.get("serial", "")) or None
        if serial or WEAR[entry.metric].part == "node":
            twin = uuids.get(check.component) or check.component
            found[entry.metric, serial].append(_Reading(check, entry.value, entry.details.get(COVERS), twin))
    return found


def _pairs(old: list[_Reading], new: list[_Reading]) -> Iterator[tuple[_Reading, _Reading]]:
    is_alone = len(old) == len(new) == 1
    return ((was, now) for now in new for was in old if is_alone or was.twin == now.twin)


def _loads_seen(record: Record, check: Check) -> set[str]:
    """A run with -k, or a retest, has only some of its plan's."""
    own = (other for other in record.checks if other.carried_from == check.carried_from)
    return {other.name for other in own if other.performance and other.name in shipped_loads()}


def _is_comparable(metric: str, before: Record, was: _Reading, after: Record, now: _Reading) -> bool:
    if was.covers != now.covers:
        return False
    if WEAR[metric].under_load:
        return not is_another_plan(before, after) and _loads_seen(before, was.check) == _loads_seen(after, now.check)
    if WEAR[metric].kind != "count" or now.value >= was.value or before.imported or after.imported:
        return True
    # A count that is lower in the older run was not reset. An import's date says nothing of its files' age.
    return (now.check.carried_from or after.started) >= (was.check.carried_from or before.started)


def wear_growth(before: Record, after: Record) -> list[Growth]:
    """Any growth of a count, and a notable one of a level, which always wavers. The largest comes first."""
    if _is_another_machine(before, after):
        return []
    old, found = _readings(before), []
    for (metric, serial), new in _readings(after).items():
        for was, now in _pairs(old.get((metric, serial), []), new):
            growth = Growth(metric, serial, was.check.component, now.check.component, was.value, now.value)
            is_shown = growth.amount > 0 if WEAR[metric].kind == "count" else growth.is_notable
            if is_shown and _is_comparable(metric, before, was, after, now):
                found.append(growth)
    return sorted(found, key=lambda growth: -growth.weight)
