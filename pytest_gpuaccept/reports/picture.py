"""The picture of a node, as cells of a grid: NUMA nodes, PCIe switches, GPUs, NICs, and the links between them.

It reads from left to right, with a row for each GPU. So it grows downwards, and fits a phone whatever the node holds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from pytest_gpuaccept.core.text import binary_size, counted, some
from pytest_gpuaccept.record.identity import GpuIdentity, NicIdentity, NumaIdentity
from pytest_gpuaccept.record.model import Measurement, Record
from pytest_gpuaccept.reports.part_states import HOST_LINK, NVLINK, PartStates, State
from pytest_gpuaccept.spec.hosts import fold

Part = GpuIdentity | NicIdentity
_NUMA, _UPLINK, _SWITCH, _LINK, _PART, _PEER_LINK, _FABRIC, _END = range(1, 9)  # The grid's columns.
_MOST_ARCS = 4  # From one GPU. More cannot be told apart.
_ABSENT = {"missing": "failed", "unreadable": "error", "withheld": "unknown"}


class Shape(NamedTuple):
    """A box or a wire, with what is written on it."""

    name: str = ""
    figures: tuple[str, ...] = ()
    state: State = State()
    is_absent: bool = False


class Cell(NamedTuple):
    kind: str  # Its class in the style sheet.
    area: str  # Its grid-area.
    shapes: Sequence[Shape] = ()
    reach: int = 0  # Of an arc: how many GPUs apart its ends are.


@dataclass
class Picture:
    cells: list[Cell] = field(default_factory=list)
    layout: list[str] = field(default_factory=list)  # Which of the optional columns it has.
    captions: list[str] = field(default_factory=list)


def _area(rows: range, first_column: int, end_column: int | None = None) -> str:
    """A row has two tracks, so that an arc can begin in its middle."""
    return f"{2 * rows.start + 1}/{first_column}/{2 * rows.stop + 1}/{end_column or first_column + 1}"


def _short(entries: Sequence[Measurement]) -> tuple[str, ...]:
    """The first, to three digits."""
    return tuple(
        f"{entry.value:{'.0f' if abs(entry.value) >= 100 else '.3g'}} {entry.unit}"
        for entry in entries[:1]
        if entry.value is not None
    )


def _folded(nics: Sequence[Shape]) -> list[Shape]:
    """Many of which the same is to be said are one."""
    names = defaultdict(list)
    for nic in nics:
        names[nic._replace(name="")].append(nic.name)
    shapes = []
    for shape, own in names.items():
        is_a_crowd = len(own) > 4
        shapes += [shape._replace(name=name) for name in ([f"{len(own)} NICs: {fold(own)}"] if is_a_crowd else own)]
    order = {nic.name: n for n, nic in enumerate(nics)}
    return sorted(shapes, key=lambda shape: order.get(shape.name, -1))


def _outermost_switch(part: Part) -> str:
    return part.switches[0] if part.switches else ""


def _are_joined(a: GpuIdentity, b: GpuIdentity) -> bool:
    return a.name in b.nvlink_peers or b.name in a.nvlink_peers


class _Drawing:
    def __init__(self, record: Record) -> None:
        self.node, self.states, self.picture = record.node, PartStates(record), Picture()
        self.parts: list[Part] = [*self.node.gpus, *self.node.nics]
        self.present = [gpu for gpu in self.node.gpus if gpu.state == "present"]
        self.row, self.rows_of_gpus = 0, dict[str, int]()
        self.under_load = {
            check.component: check for check in record.checks if check.name == "pcie.link" and not check.blocked
        }
        loaded = (check for check in record.findings if check.name == "pcie.uplinks")
        self.slow_under_load = {switch for check in loaded for switch in check.switches}

    def _add(self, kind: str, area: str, *shapes: Shape) -> None:
        self.picture.cells.append(Cell(kind, area, shapes))

    def _gpu(self, gpu: GpuIdentity) -> Shape:
        state = self.states.part(gpu.name)
        if gpu.state == "unreadable" and state.kind in ("failed", "error"):
            return Shape(gpu.name, state=state, is_absent=True)
        if gpu.state != "present":
            return Shape(gpu.name, state=State(_ABSENT.get(gpu.state, "unknown"), gpu.state), is_absent=True)
        rates = _short(self.states.figures(gpu.name, "matmul.bf16", "matmul.fp16", "burn_in.matmul"))
        rates += _short(self.states.figures(gpu.name, "gpu.memory.triad", "burn_in.memory"))
        return Shape(gpu.name, rates or (gpu.model or gpu.product or "",), state)

    def _nic(self, nic: NicIdentity) -> Shape:
        state = self.states.part(nic.name)
        if nic.kind is None:
            is_missing = (state.kind, state.cause) == ("failed", "hardware")  # Without a driver it is only unseen.
            return Shape(nic.name, state=State("failed", "missing") if is_missing else state, is_absent=True)
        rate = _short(self.states.figures(nic.name, "rdma.gpu.write", "rdma.host.write"))
        if not nic.is_up:
            rate = ("down",)
        elif not rate and nic.rate_gbit_per_s:
            rate = (f"{nic.rate_gbit_per_s:g}G link",)
        return Shape(nic.name, rate, state)

    def _generation(self, part: Part) -> str:
        """As it was under load. If that check found fault, the best that the link allows would mislead."""
        if check := self.under_load.get(part.name):
            for judged in check.clauses:
                if judged.key == "gpus.pcie_generation":
                    return f"Gen{judged.found}"
            if check.outcome not in ("passed", "skipped"):
                return ""
        return f"Gen{part.pcie_generation}" if part.pcie_generation else ""

    def _host_link(self, part: Part) -> Shape:
        name = f"{self._generation(part)} x{part.pcie_width}".strip() if part.pcie_width else ""
        if isinstance(part, GpuIdentity) and part.c2c:
            name = "C2C"
        states = [self.states.link(part.name, HOST_LINK), *map(self.states.uplink, (part.switches or ())[1:])]
        state = next((state for state in states if state.words), State())
        copies = sorted(self.states.figures(part.name, "pcie.h2d", "pcie.d2h"), key=lambda entry: entry.value or 0)
        is_absent = part.state != "present" if isinstance(part, GpuIdentity) else part.kind is None
        return Shape(name, _short(copies), state, is_absent)

    def _rows(self, parts: Sequence[Part], first_column: int) -> None:
        """NICs with equal links share a row."""
        nics = defaultdict(list)
        for part in parts:
            if isinstance(part, NicIdentity):
                nics[self._host_link(part)].append(self._nic(part))
                continue
            self.rows_of_gpus[part.name] = self.row
            self._next_row(first_column, self._host_link(part), "gpu", [self._gpu(part)])
        for link, shapes in nics.items():
            self._next_row(first_column, link, "nics", _folded(shapes))

    def _next_row(self, first_column: int, link: Shape, kind: str, shapes: Sequence[Shape]) -> None:
        row = range(self.row, self.row + 1)
        self._add("wire", _area(row, first_column, _PART), link)
        self._add(kind, _area(row, _PART, _FABRIC if kind == "nics" else None), *shapes)
        self.row += 1

    def _switch(self, address: str, parts: Sequence[Part]) -> None:
        """One box stands for a switch and for those below it, of which a board may have three layers."""
        first = self.row
        self._rows(parts, _LINK)
        rows, below = range(first, self.row), {each for part in parts for each in (part.switches or ())[1:]}
        at_rest = "" if address in self.slow_under_load else self.node.uplinks.get(address, "")
        uplink = Shape(at_rest, state=self.states.uplink(address))
        self._add("wire", _area(rows, _UPLINK), uplink)
        name = f"{len(below) + 1} PCIe switches" if below else "PCIe switch"
        self._add("switch", _area(rows, _SWITCH), Shape(name, (address,), uplink.state._replace(words="")))

    def _numa(self, home: int | None, numa: NumaIdentity | None) -> Shape:
        if home is None:
            return Shape("Host", ("NUMA node unknown",), State("unknown"))
        name = f"numa{home}"
        if numa is None:
            return Shape(name, ("not found",), self.states.part(name), is_absent=True)
        size = [binary_size(numa.memory_bytes)] if numa.memory_bytes else []
        figures = (*size, *_short(self.states.figures(name, "stream.numa.triad")))
        state = self.states.part(name)
        state = State("unknown") if state.kind == "unknown" else state  # A short plan asks nothing of it.
        return Shape(name, figures if self.parts else (f"CPUs {numa.cpus}", *figures), state)

    def _homes(self) -> Iterator[tuple[Shape, list[Part]]]:
        found = {numa.id: numa for numa in self.node.numa_nodes if numa.cpus}
        the_only = next(iter(found)) if len(found) == 1 else None
        homes: dict[int | None, list[Part]] = {home: [] for home in found}
        for part in self.parts:
            homes.setdefault(the_only if part.numa_node is None else part.numa_node, []).append(part)
        for home, parts in homes.items():
            yield self._numa(home, None if home is None else found.get(home)), parts

    def _tree(self) -> None:
        for numa, parts in self._homes():
            first, by_switch = self.row, defaultdict(list)
            for part in parts:
                by_switch[_outermost_switch(part)].append(part)
            for address, own in by_switch.items():
                if address:
                    self._switch(address, own)
                else:
                    self._rows(own, _UPLINK)
            self.row = max(self.row, first + 1)
            self._add("numa", _area(range(first, self.row), _NUMA, None if self.parts else _END), numa)

    def _peer_link(self, gpu: GpuIdentity) -> Shape:
        name = counted(gpu.nvlinks, self.node.vendor.link.split()[-1]) if gpu.nvlinks else ""
        slow = [entry for _, entry in self.states.slow_pairs(gpu.name)]
        figures = _short(slow or self.states.figures(gpu.name, "p2p.fastest"))
        return Shape(name, figures, self.states.link(gpu.name, NVLINK), is_absent=not gpu.nvlinks)

    def _arcs(self) -> None:
        order = list(self.rows_of_gpus)
        for a, b in combinations(sorted(self.node.gpus, key=lambda gpu: order.index(gpu.name)), 2):
            if _are_joined(a, b):
                ends = [self.states.link(gpu.name, NVLINK) for gpu in (a, b)]
                state = ends[0] if all(end.words for end in ends) else State()
                top, bottom = (2 * self.rows_of_gpus[gpu.name] + 2 for gpu in (a, b))
                reach = order.index(b.name) - order.index(a.name)
                self.picture.cells.append(Cell("arc", f"{top}/{_FABRIC}/{bottom}", [Shape(state=state)], reach))

    def _fabric_name(self) -> str:
        """Empty where nothing is known of it."""
        if any(gpu.nvswitch for gpu in self.node.gpus):
            return "NVSwitch"
        if len(self.present) < 2:
            return ""
        if any(gpu.nvlinks for gpu in self.present):
            return self.node.vendor.link.removesuffix(" link")
        return "PCIe only" if all(gpu.nvlinks == 0 for gpu in self.present) else ""

    def _of_the_mesh(self) -> str:
        pairs = combinations(self.present, 2)
        apart = [f"{a.name} and {b.name}" for a, b in pairs if not _are_joined(a, b)]
        caption = "The mesh has no switch: every two GPUs are wired to each other"
        return f"{caption}, except {some(apart, 4)}." if apart else f"{caption}."

    def _between_gpus(self) -> None:
        if not (name := self._fabric_name()):
            return
        self.picture.layout.append("peers")
        for gpu in self.node.gpus:
            row = self.rows_of_gpus[gpu.name]
            self._add("wire", _area(range(row, row + 1), _PEER_LINK), self._peer_link(gpu))
        peers = 0 if name == "NVSwitch" else max((len(gpu.nvlink_peers) for gpu in self.present), default=0)
        if peers > _MOST_ARCS:
            name = f"{name} mesh"
            self.picture.captions.append(self._of_the_mesh())
        elif peers and name != "PCIe only":
            self.picture.captions.append(f"An arc joins two GPUs that {name} connects directly.")
            self._arcs()
            return
        rows = range(min(self.rows_of_gpus.values()), max(self.rows_of_gpus.values()) + 1)
        allreduce = tuple(f"allreduce {each}" for each in _short(self.states.figures("node", "nccl.allreduce.busbw")))
        fabric = Shape(
            name, allreduce if len(self.node.gpus) > 3 else (), self.states.between_gpus(), name == "PCIe only"
        )
        self._add("fabric", _area(rows, _FABRIC), fabric)

    def _captions(self) -> Iterator[str]:
        def shows(parts: Sequence[str], *metrics: str) -> bool:
            return any(self.states.figures(name, *metrics) for name in parts)

        gpus, nics = [gpu.name for gpu in self.node.gpus], [nic.name for nic in self.node.nics]
        meanings = {
            "on a NUMA node, its memory's bandwidth": shows(
                [f"numa{numa.id}" for numa in self.node.numa_nodes], "stream.numa.triad"
            ),
            "before a GPU, the slower direction of a copy with the host": shows(gpus, "pcie.h2d", "pcie.d2h"),
            "on a GPU, sustained matmul and memory bandwidth": shows(gpus, "gpu.memory.triad", "burn_in.memory"),
            "after it, a copy with its best peer": shows(gpus, "p2p.fastest") and "peers" in self.picture.layout,
            "on a NIC, RDMA writes": shows(nics, "rdma.gpu.write", "rdma.host.write"),
        }
        if shown := [words for words, is_shown in meanings.items() if is_shown]:
            yield f"Figures: {'; '.join(shown)}."
        if self.parts and all(part.switches is None for part in self.parts):
            yield "PCIe switches are not drawn, since this run could not see them."

    def draw(self) -> Picture:
        if any(part.switches for part in self.parts):
            self.picture.layout.append("switches")
        self._tree()
        self._between_gpus()
        self.picture.captions += self._captions()
        return self.picture


def picture_of(record: Record) -> Picture:
    """It has no cells if the record knows no part."""
    return _Drawing(record).draw()
