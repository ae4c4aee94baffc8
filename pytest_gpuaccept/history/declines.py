"""Figures that have fallen below their own past, put down to a part, to the software, or to the whole site."""

from collections import defaultdict
from collections.abc import Iterator

from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.history.falls import Fall, Look, least_of
from pytest_gpuaccept.history.item import Item
from pytest_gpuaccept.history.past import Node
from pytest_gpuaccept.history.series import Figures
from pytest_gpuaccept.history.software import WITNESSES, Update, Updates, spelled
from pytest_gpuaccept.record.history import Attention, Kind
from pytest_gpuaccept.spec.metrics import family_of
from pytest_gpuaccept.spec.wear import WEAR

_TRY_THE_OLD = "Try the earlier version on one such node, and compare the two runs with `gpuaccept diff`."
_LOOK_AROUND = "Look for what these nodes share: the room's temperature, the power, or a setting."
_AT_THE_HOST = "Check the host: its memory, its clocks and its other work."
_WHERE_TO_LOOK: dict[str | None, str] = {  # By the area of a rate, or by the part that wears.
    "GPU": "Check its cooling and its power.",
    "gpu": "Check its cooling and its links.",
    "host link": "Check its PCIe link, and reseat it.",
    "between GPUs": "Check its links and cables.",
    "cable": "Clean and reseat the cable.",
    "storage": "Check how full and how worn the disks are.",
    "nvme": "Read the disk's own log.",
}


def _worst_first(falls: list[Fall]) -> list[Fall]:
    """A slow part slows the whole node's figures too, so parts come first."""
    return sorted(falls, key=lambda fall: (fall.stay.part.kind == "node", -fall.weight))


def _typical_first(falls: list[Fall]) -> list[Fall]:
    """Of the worst measure, the part in the middle."""
    worst = _worst_first(falls)[0].measure
    own = sorted((fall for fall in falls if fall.measure == worst), key=lambda fall: fall.after - fall.before)
    return [own[len(own) // 2], *falls]


def _item(kind: Kind, falls: list[Fall], message: str, action: str) -> Item:
    """`falls` begin with the one that the message tells of."""
    first = falls[0]
    if others := dict.fromkeys(fall.measure.metric for fall in falls if fall.measure.metric != first.measure.metric):
        message += f" Also worse: {some(others, 3)}."
    stays = list(dict.fromkeys(fall.stay for fall in falls)) if kind in ("declining", "wear") else []
    nodes = list(dict.fromkeys(fall.stay.node for fall in falls))
    item = Item(Attention(kind=kind, message=message, action=action), nodes, stays, first.measure, first.weight)
    return item.dated(max((fall.now for fall in falls), key=lambda run: run.number))


def _of_a_node(falls: list[Fall]) -> Item:
    first, *others = falls = _worst_first(falls)
    metric, family = first.measure.metric, family_of(first.measure.metric)
    said = [f"{first}." if first.stay.part.kind == "node" else f"{first.stay.name}: {first}."]
    subject = WEAR[metric].part if metric in WEAR else family and family.area
    action = f"{_WHERE_TO_LOOK.get(subject, _AT_THE_HOST)} If the figure stays as it is, have the part replaced."
    if first.comes_and_goes:
        said.append("It comes and goes: it was that bad in three of the last six runs.")
    if first.began_with:
        said.append(f"It began with the change of {spelled(first.began_with)}, so the cause may be that.")
        action = f"Try the earlier version first. {action}"
    elif first.by_software:
        said.append("That is worse than the changes of software since then explain.")
    parts = (fall.stay.part for fall in others if fall.stay is not first.stay)
    if names := dict.fromkeys(part.component for part in parts if part.kind != "node"):
        said.append(f"Other parts: {some(names)}.")
    return _item("wear" if metric in WEAR else "declining", falls, " ".join(said), action)


def _of_an_update(update: Update, falls: list[Fall]) -> Item:
    falls, nodes = _typical_first(falls), len({fall.stay.node for fall in falls})
    message = f"The change of {spelled(update)} came with a loss on {counted(nodes, 'node')}. Typically, {falls[0]}."
    message += " No part is to blame." if nodes >= WITNESSES else " Too few nodes show it to rule out the hardware."
    return _item("software", falls, message, _TRY_THE_OLD)


def _of_a_fleet(falls: list[Fall]) -> Item:
    falls = _typical_first(falls)
    message = f"Most nodes of this kind have lost alike, and no change of software explains it. Typically, {falls[0]}."
    return _item("whole fleet", falls, message, _LOOK_AROUND)


class Declines:
    """A node's rates make one item, and each of its levels of wear another."""

    def __init__(self, figures: Figures) -> None:
        self._of_nodes: dict[tuple[Node, str], list[Fall]] = defaultdict(list)
        self._of_fleets: dict[tuple[str, str], list[Fall]] = defaultdict(list)
        self._of_updates: dict[Update, list[Fall]] = defaultdict(list)
        self._low_once: dict[Node, list[Fall]] = defaultdict(list)
        updates = Updates(figures)
        for measure in figures.measures:
            if (least := least_of(measure)) and (series := figures.series(measure)) and series.has_a_past:
                self._sort_out(Look(figures, series, least, updates))

    def _sort_out(self, look: Look) -> None:
        measure = look.series.measure
        subject = measure.metric if measure.metric in WEAR else "rates"
        of_parts, of_the_fleet = look.of_parts_and_of_the_fleet()
        for fall in of_parts:
            self._of_nodes[fall.stay.node, subject].append(fall)
        for fall in of_the_fleet:
            self._of_fleets[measure.hardware, subject].append(fall)
        for step, fall in look.of_updates():
            self._of_updates[step.update].append(fall)
        for fall in look.in_the_latest_run_only():
            self._low_once[fall.stay.node].append(fall)

    def items(self) -> Iterator[Item]:
        yield from map(_of_a_node, self._of_nodes.values())
        yield from (_of_an_update(update, falls) for update, falls in self._of_updates.items())
        yield from map(_of_a_fleet, self._of_fleets.values())

    def unconfirmed(self) -> Iterator[Item]:
        for item in map(_of_a_node, self._low_once.values()):
            item.attention.worse, item.attention.action = False, "Test it again. One run is no trend."
            yield item
