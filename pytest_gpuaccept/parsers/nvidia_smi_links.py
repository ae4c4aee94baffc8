"""`nvidia-smi nvlink -s` and `-e`, `nvidia-smi -L`, which has the same headings, and `nvidia-smi topo -m`."""

import re
from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.parsers import NUMBER, parser
from pytest_gpuaccept.parsers.lines import unread
from pytest_gpuaccept.parsers.nvidia_smi import SmiPart

ALL_INACTIVE = r"(?i:all links are inactive)"
LINK_STATE = r"Link (\d{1,2}): +(?:(\d+\.?\d*) GB/s|<inactive>)"
TOPOLOGY_HEADING = r"^[ \t]*GPU0[ \t]+(?:GPU1|NIC0|mlx\d_\d|CPU Affinity)\b.*"
_GPU = re.compile(r"GPU (\d{1,3}): (.{1,100}) \(UUID: ([^\s)]+)\)")
_MIG_DEVICE = re.compile(r"MIG \S+ Device \d+: \(UUID")
_COUNTER = re.compile(rf"(?:Link (\d{{1,2}}): )?([A-Za-z][^:]*): ({NUMBER})")
# By the names that a live run gives them. The first three lines are those before Blackwell.
_COUNTERS = {
    "replay errors": "replay",
    "recovery errors": "recovery",
    **dict.fromkeys(("crc errors", "crc flit errors", "crc data errors"), "crc"),
    "malformed packet errors": "malformed packet",
    "buffer overrun errors": "buffer overrun",
    "rx errors": "receive",
    "rx remote errors": "remote receive",
    "rx general errors": "general receive",
    "local link integrity errors": "link integrity",
    "link recovery successful events": "recovery",
    "link recovery failed events": "failed recovery",
    "symbol errors": "symbol",
}
_RATES = {"effective ber": "effective", "symbol ber": "symbol"}
_MOST_NVLINKS = 18  # Of one GPU.
_WIDEST_LINE = 300


class Nvlinks(Struct, frozen=True):
    gpus: tuple[GpuStatus, ...]  # Where only `-e` shows a GPU, its links are those that have counters.
    gb_per_s: dict[int, tuple[float, ...]]  # By GPU whose links' state is shown, of the links that are up.
    damage: str | None


class Topology(Struct, frozen=True):
    gpus: tuple[GpuStatus, ...]
    numa_nodes: dict[int, int]
    columns: int  # The GPUs that the heading names.
    damage: str | None


@dataclass
class _Gpu:
    """A heading, and the lines below it."""

    index: int
    product: str
    uuid: str
    mig: bool | None = None
    has_link_lines: bool = False
    rates: dict[int, float] = field(default_factory=dict)  # 0 for a link that is down.
    all_inactive: bool = False
    counters: dict[tuple[int, str], float] = field(default_factory=dict)  # By link and label.
    link: int = 0  # Of the last line that named one.

    @property
    def shows_state(self) -> bool:
        return bool(self.rates) or self.all_inactive

    def read(self, line: str) -> bool:
        """Whether the line was understood."""
        counter = _COUNTER.fullmatch(line)
        if _MIG_DEVICE.match(line):
            self.mig = True
            return True
        if state := re.fullmatch(LINK_STATE, line):
            link, rate = int(state[1]), float(state[2] or 0)
            if link <= max(self.rates, default=-1):
                return False
            self.rates[link] = rate
        elif re.search(rf"{ALL_INACTIVE}|does not have or support Nvlink", line):
            self.all_inactive = True
        elif "not supported for Devices in MIG mode" in line:
            self.all_inactive = self.mig = True
        elif counter and counter[2].lower() in (*_COUNTERS, *_RATES):
            self.link = int(counter[1] or self.link)
            key = self.link, counter[2].lower()
            self.counters[key] = max(float(counter[3]), self.counters.get(key, 0))
        elif other := re.match(r"Link (\d{1,2})(?::$|, |: Remote Device |: ([A-Za-z][^:]*): (.*))", line):
            self.link = int(other[1])  # The other subcommands of nvlink name what they show.
            if (other[2] or "").lower() in (*_COUNTERS, *_RATES) and not re.search("N/A|Not Supported", other[3]):
                return False
        else:
            return False
        self.has_link_lines = True
        return True

    def status(self) -> GpuStatus:
        if self.all_inactive:
            links: tuple[bool, ...] = ()
        elif self.rates:
            links = tuple(bool(self.rates[link]) for link in sorted(self.rates))
        else:
            links = (True,) * len({link for link, _ in self.counters})
        errors, bit_errors = Counter[str](), dict[str, float]()
        for (_, label), value in self.counters.items():
            if label in _RATES:
                bit_errors[_RATES[label]] = max(value, bit_errors.get(_RATES[label], 0))
            else:
                errors[_COUNTERS[label]] += int(value)
        return GpuStatus(
            self.index,
            uuid=self.uuid,
            product=self.product,
            mig=self.mig,
            nvlinks=links,
            nvlink_errors=dict(errors),
            nvlinks_with_counters=len({link for link, label in self.counters if label in _COUNTERS}) or None,
            nvlink_bit_error_rates=bit_errors,
        )


def _headings(output: str) -> tuple[list[_Gpu], list[str]]:
    """With the lines that look like theirs and cannot be read."""
    gpus: list[_Gpu] = []
    gpu, odd = None, []
    for spaced in output.splitlines():
        line = " ".join(spaced.split())[:_WIDEST_LINE]
        if heading := _GPU.match(line):
            gpus.append(gpu := _Gpu(int(heading[1]), heading[2], heading[3]))
        elif not (gpu and gpu.read(line)) and re.search(r"^Link \d|<inactive>|^GPU \d+: .* \(UUID", line):
            odd.append(line)
            if re.match(rf"GPU|{LINK_STATE}", line):
                gpu = None  # The heading of the next GPU is lost.
    return gpus, odd


def _adds_to(gpu: _Gpu, before: _Gpu) -> bool:
    """As in a loop that runs several subcommands of nvlink for each GPU in turn."""
    if (gpu.index, gpu.uuid) != (before.index, before.uuid) or not (gpu.has_link_lines and before.has_link_lines):
        return False
    return not (gpu.shows_state and before.shows_state) and not (gpu.counters and before.counters)


def _is_list(gpus: list[_Gpu]) -> bool:
    return not any(gpu.has_link_lines for gpu in gpus)


def _by_command(gpus: list[_Gpu]) -> list[list[_Gpu]]:
    """One command counts its GPUs upwards. Outputs of nvlink for different GPUs, as `-i` gives them, are one."""
    rising: list[list[_Gpu]] = []
    for gpu in gpus:
        before = rising[-1][-1] if rising else None
        if before and _adds_to(gpu, before):
            before.rates |= gpu.rates
            before.counters |= gpu.counters
            before.all_inactive |= gpu.all_inactive
        elif before and gpu.index > before.index:
            rising[-1].append(gpu)
        else:
            rising.append([gpu])
    outputs = rising[:1]
    for group in rising[1:]:
        repeats = {gpu.index for gpu in group} & {gpu.index for gpu in outputs[-1]}
        if repeats or _is_list(group) or _is_list(outputs[-1]):
            outputs.append(group)
        else:
            outputs[-1] = sorted(outputs[-1] + group, key=lambda gpu: gpu.index)
    return outputs


def _nvlinks(gpus: list[_Gpu]) -> Nvlinks:
    lines = Counter[str]()  # The most that a GPU of each product has.
    for gpu in gpus:
        lines[gpu.product] = max(lines[gpu.product], max(gpu.rates, default=-1) + 1)
    with_counters = {gpu.product for gpu in gpus if gpu.counters}
    damage, whole = None, []
    for gpu in gpus:
        only_counters = bool(gpu.counters) and not gpu.rates
        # A link that is down still has its line. So fewer lines than a GPU of the same kind has are lines lost.
        if len(gpu.rates) < lines[gpu.product] and not gpu.all_inactive and not only_counters:
            damage = damage or f"GPU {gpu.index} has lines for only {len(gpu.rates)} of {lines[gpu.product]} links"
            if all(gpu.rates.values()):
                continue
        elif not gpu.shows_state and not gpu.counters and gpu.product in with_counters:
            damage = damage or f"GPU {gpu.index} has no counters"
            continue
        whole.append(gpu)
    rates = {gpu.index: tuple(filter(None, gpu.rates.values())) for gpu in whole if gpu.shows_state}
    return Nvlinks(tuple(gpu.status() for gpu in whole), rates, damage)


def _list(gpus: list[_Gpu]) -> SmiPart:
    statuses = (GpuStatus(gpu.index, uuid=gpu.uuid, product=gpu.product, mig=gpu.mig) for gpu in gpus)
    left_out = next((n for n, gpu in enumerate(gpus) if gpu.index != n), None)
    damage = None if left_out is None else f"its list lacks GPU {left_out}"
    return SmiPart(tuple((status,) for status in statuses), is_numbered=True, is_a_list=True, damage=damage)


@parser("nvidia-smi nvlink")
def parse_lists_and_nvlinks(output: str) -> tuple[list[SmiPart], list[Nvlinks]]:
    """Each output of `-L`, and each of `nvlink -s` or `-e`."""
    gpus, odd = _headings(output)
    lists, nvlinks = [], [Nvlinks((), {}, unread(odd))] if odd else []
    for group in _by_command(gpus):
        if _is_list(group):
            lists.append(_list(group))
        elif any(gpu.shows_state or gpu.counters for gpu in group):
            nvlinks.append(_nvlinks(group))
    return lists, nvlinks


def topology_outputs(output: str) -> list[str]:
    return re.split(f"(?={TOPOLOGY_HEADING})", output, flags=re.MULTILINE)[1:]


@parser("nvidia-smi topo -m")
def parse_topology(output: str) -> Topology:
    [heading] = re.finditer(TOPOLOGY_HEADING, output, re.MULTILINE)
    devices = re.split(r"CPU Affinity", heading[0])[0].split()
    count = sum(name.startswith("GPU") for name in devices)
    bonds, numa_nodes, odd = {}, {}, []
    for row in re.finditer(r"^ *GPU(\d{1,3})[ \t]+(.*)", output[heading.end() :], re.MULTILINE):
        index, cells = int(row[1]), row[2].split()
        peers = cells[:count]
        known = all(re.fullmatch(r"X|NV\d\d?|SYS|SOC|NODE|PHB|PXB|PIX|C2C", cell) for cell in peers)
        if not known or len(peers) < count or peers[index : index + 1] != ["X"]:
            odd.append(row[0])
            continue
        bonds[index] = [int(cell[2:]) for cell in peers if cell.startswith("NV")]
        if (numa := "".join(cells[len(devices) + 1 : len(devices) + 2])).isdecimal():
            numa_nodes[index] = int(numa)
    # Behind a switch, each cell counts all of a GPU's links. Wired directly, the cells add up to them.
    switched = any(sum(row) > _MOST_NVLINKS for row in bonds.values())
    links = {index: max(row, default=0) if switched else sum(row) for index, row in bonds.items()}
    gpus = tuple(GpuStatus(n, nvlinks=(True,) * up, nvlinks_end_at_switch=switched) for n, up in links.items())
    damage = unread(odd)
    if len(gpus) < count:
        damage = damage or f"it has rows for only {len(gpus)} of its {count} GPUs"
    return Topology(gpus, numa_nodes, count, damage)
