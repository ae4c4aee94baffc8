"""A file's share for one node. Most files are one share. One that pdsh or clush collected has one for each host."""

import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from pytest_gpuaccept.importing.files import SentFile
from pytest_gpuaccept.importing.jobs import hosts_of
from pytest_gpuaccept.importing.names import are_gpus, can_name_a_node, pieces_of
from pytest_gpuaccept.importing.reading import MAX_COPY_BYTES, Reading, read
from pytest_gpuaccept.importing.reading.forms import NCCL_TESTS, near_miss
from pytest_gpuaccept.importing.reading.ledger import Output
from pytest_gpuaccept.importing.reading.prefixes import hosts_in, is_a_file
from pytest_gpuaccept.spec.hosts import is_host_name

_UNKNOWN = "No tool's output was recognised"
_OF_ANY_MACHINE = ("localhost", "ubuntu", "debian")  # Until a machine is given a name of its own.


@dataclass(eq=False)
class Share:
    file: SentFile
    readings: list[Reading]
    node: str | None = None  # As pdsh or clush names it among others, which is certain.
    label: str | None = None  # The one name that stands before its lines.
    is_rest: bool = False  # It is what a file of several nodes holds besides theirs.

    @cached_property
    def tools(self) -> list[str]:
        return list(dict.fromkeys(tool for reading in self.readings for tool in reading.tools))

    @property
    def outputs(self) -> Iterator[Output]:
        return (output for reading in self.readings for output in reading.outputs)

    @property
    def unread(self) -> int:
        return sum(reading.unread for reading in self.readings)

    @property
    def has_failed(self) -> bool:
        return bool(self.file.damage) or any(reading.failures for reading in self.readings)

    @property
    def is_empty(self) -> bool:
        return self.file.is_hollow or (not self.file.left_out and all(each.is_empty for each in self.readings))

    @property
    def why_not_judged(self) -> str:
        if self.file.left_out:
            return self.file.left_out
        return "The file is empty" if self.is_empty else near_miss(self.readings[0].start) or _UNKNOWN

    @cached_property
    def runs(self) -> list[tuple[str, ...]]:
        """The hosts of each run of nccl-tests."""
        return [hosts for each in self.outputs if each.tool == NCCL_TESTS for hosts in hosts_of(each.text) if hosts]

    @cached_property
    def is_a_job(self) -> bool:
        """Whether it holds nccl-tests of several hosts."""
        return len({host for run in self.runs for host in run}) > 1

    @property
    def has_rates(self) -> bool:
        return any("Avg bus bandwidth" in each.text or '"bus_bw"' in each.text for each in self.outputs)

    @cached_property
    def logged_hosts(self) -> set[str]:
        """Those that its logs name. nccl-tests may name a container instead, so it is not among them."""
        named = (host for reading in self.readings if reading.tools for host in reading.named_hosts)
        short = (host if host[0].isdigit() else host.partition(".")[0] for host in named)
        return {host for host in short if is_host_name(host) and host not in _OF_ANY_MACHINE}

    @cached_property
    def host(self) -> str | None:
        """The one host that its content names."""
        hosts = self.logged_hosts or {host for run in self.runs for host in run if is_host_name(host)}
        return self.label or (next(iter(hosts)) if len(hosts) == 1 else None)

    @property
    def hosts(self) -> set[str]:
        """Every host that it is of by its content or by its labels."""
        labels = (host for reading in self.readings if not self.node for host in _nodes_of(reading, ()))
        return {*self.logged_hosts, *([self.host] if self.host else labels)}

    @cached_property
    def shows_links(self) -> bool:
        texts = (output.text for output in self.outputs if output.tool == "nvidia-smi")
        return any(re.search(r"Link \d|NVLink information|CPU Affinity", text) for text in texts)

    @cached_property
    def gpus(self) -> frozenset[str]:
        """Their UUIDs."""
        texts = (output.text for output in self.outputs if output.tool == "nvidia-smi")
        return frozenset(uuid for text in texts for uuid in re.findall(r"GPU-[0-9a-f-]{36}", text))

    def content(self) -> bytes | None:
        """For the evidence: decompressed, or no secret in it could be hidden. None if it is too large, or gone."""
        if not self.node:
            content = self.file.start(MAX_COPY_BYTES + 1) if self.file.path.is_file() else None
        elif any(reading.packed_text is None for reading in self.readings):
            content = None
        else:
            content = b"".join(zlib.decompress(piece) for each in self.readings for piece in each.packed_text or ())
        return content if content is not None and len(content) <= MAX_COPY_BYTES else None


def _nodes_of(reading: Reading, expected: Collection[str]) -> list[str]:
    if is_a_file(reading.source):  # As in n1/dmesg or n1.log.
        *folders, own = reading.source.split("/")
        pieces = [piece for folder in folders for piece in pieces_of(folder, reading.tools, is_folder=True)]
        pieces += pieces_of(own, reading.tools, is_folder=False)
        return [piece.text for piece in pieces if piece.is_like_a_host or piece.shape != piece.text][-1:]
    named = hosts_in(reading.source) if reading.source else ()
    return [host for host in named if host in expected or can_name_a_node(host, reading.tools)]


def _is_one_job(by_node: dict[str, list[Reading]], file: SentFile) -> bool:
    """One host prints the ranks and the table, and the others only NCCL's log and their errors."""
    if not any(NCCL_TESTS in reading.tools for own in by_node.values() for reading in own):
        return False
    shares = [Share(file, readings) for readings in by_node.values()]
    with_ranks = [share for share in shares if share.runs]
    only_nccl = all(set(share.tools) <= {NCCL_TESTS} for share in shares)
    return only_nccl and len(with_ranks) == 1 and any(len(hosts) > 1 for hosts in with_ranks[0].runs)


def shares_of(file: SentFile, expected: Collection[str] = (), *, stays_whole: bool = False) -> list[Share]:
    readings, by_node, rest = read(file, expected), defaultdict(list), []
    for reading in readings:
        for node in (nodes := _nodes_of(reading, expected)):
            by_node[node].append(reading)
        rest += [] if nodes else [reading]
    whole = Share(file, readings)
    if not expected and are_gpus(by_node, whole.tools):
        return [whole]
    if len(by_node) > 1 and _is_one_job(by_node, file):
        return [Share(file, read(file, expected, by_label=False))]
    if stays_whole or len(by_node) < 2:
        whole.label = next(iter(by_node)) if len(by_node) == 1 else None
        return [whole]
    shares = [Share(file, own, node) for node, own in by_node.items()]
    return [*shares, Share(file, rest, is_rest=True)] if rest else shares
