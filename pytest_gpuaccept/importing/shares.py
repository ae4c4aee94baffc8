"""A file's share for one node. Most files are one share. One that pdsh or clush collected has one for each host."""

import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from pytest_gpuaccept.importing.files import SentFile
from pytest_gpuaccept.importing.jobs import hosts_of
from pytest_gpuaccept.importing.names import is_for_errors, pieces_of
from pytest_gpuaccept.importing.reading import MAX_COPY_BYTES, Reading, not_read, read
from pytest_gpuaccept.importing.reading.forms import NCCL_TESTS, Form, near_miss
from pytest_gpuaccept.importing.reading.ledger import Output
from pytest_gpuaccept.importing.reading.prefixes import hosts_in, is_a_file
from pytest_gpuaccept.spec.hosts import is_host_name, without_domain

_UNKNOWN = "No tool's output was recognised"
# One node has one output of these. Of the others it may have many, each with its own settings.
_OF_A_WHOLE_NODE = frozenset(
    ("dmesg", "nvidia-bug-report", "nvidia-smi", "dcgm", "lspci", "ibstat", "ibstatus", "ibv_devinfo", "fabricmanager")
)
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
    def not_read(self) -> set[str]:
        """The tools that it holds output of, and that are not imported."""
        return {tool for reading in self.readings for tool in reading.not_read}

    @cached_property
    def kinds(self) -> set[Form | str]:
        """Two files are alike if they share one. nvidia-smi's table is not like its `topo -m`."""
        forms = {form for reading in self.readings for form in reading.forms if form.tool == "nvidia-smi"}
        return {*(form for form in forms if not form.is_error), *(set(self.tools) - {"nvidia-smi"})} or {*self.tools}

    @property
    def is_of_a_whole_node(self) -> bool:
        return not _OF_A_WHOLE_NODE.isdisjoint(self.tools)

    @property
    def is_blank(self) -> bool:
        """As a node leaves it that did not answer."""
        return not self.tools and (self.is_empty or self.has_failed)

    @property
    def is_for_errors(self) -> bool:
        return is_for_errors("/".join(self.file.name.parts[-2:]))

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
        if self.not_read:
            return not_read.reason(self.not_read)
        return "The file is empty" if self.is_empty else near_miss(self.readings[0].start) or _UNKNOWN

    @property
    def nccl_texts(self) -> list[str]:
        return [each.text for each in self.outputs if each.tool == NCCL_TESTS]

    @cached_property
    def runs(self) -> list[tuple[str, ...]]:
        """The hosts of each run of nccl-tests."""
        return [hosts for text in self.nccl_texts for hosts in hosts_of(text) if hosts]

    @cached_property
    def is_a_job(self) -> bool:
        """Whether it holds nccl-tests of several hosts."""
        return len({host for run in self.runs for host in run}) > 1

    @property
    def says_failed(self) -> bool:
        """Whether nccl-tests did. It then exits with an error, even where we only warn."""
        return any(re.search(r"Out of bounds values.*FAILED", text) for text in self.nccl_texts)

    @property
    def has_rates(self) -> bool:
        return any("Avg bus bandwidth" in text or '"bus_bw"' in text for text in self.nccl_texts)

    @cached_property
    def logged_hosts(self) -> set[str]:
        """Those that its logs name. nccl-tests may name a container instead, so it is not among them."""
        named = (host for reading in self.readings if reading.tools for host in reading.named_hosts)
        short = map(without_domain, named)
        return {host for host in short if is_host_name(host) and host not in _OF_ANY_MACHINE}

    @cached_property
    def host(self) -> str | None:
        """The one host that its content names."""
        hosts = self.logged_hosts or {host for run in self.runs for host in run if is_host_name(host)}
        hosts = hosts.difference(_OF_ANY_MACHINE)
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
        texts = (output.text for output in self.outputs if output.tool in ("nvidia-smi", "gpu-burn"))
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


def are_gpus(names: Collection[str], shares: Collection[Share]) -> bool:
    """Whether gpu0, gpu1 and so on are the GPUs of one node. Hosts have such names too, but seldom gpu0."""
    if not all(re.fullmatch(r"gpu-?\d", name, re.IGNORECASE) for name in names):
        return False
    if any(len(each.gpus) > 1 or (each.is_of_a_whole_node and each.tools != ["nvidia-smi"]) for each in shares):
        return False
    return any(name.endswith("0") for name in names) or {tool for each in shares for tool in each.tools} == {
        "bandwidthtest"
    }


def _nodes_of(reading: Reading, expected: Collection[str]) -> list[str]:
    """A script may also put the name of a device, a rank or a run before each line."""
    if is_a_file(reading.source):  # As in n1/dmesg or n1.log.
        *folders, own = reading.source.split("/")
        pieces = [piece for folder in folders for piece in pieces_of(folder, reading.tools, is_folder=True)]
        pieces += pieces_of(own, reading.tools, is_folder=False)
        return [piece.text for piece in pieces if piece.text in expected or piece.shape != piece.text][-1:]
    named = hosts_in(reading.source) if reading.source and not reading.source.isdecimal() else ()
    return [host for host in named if host in expected or pieces_of(host, reading.tools, is_folder=True)]


def _is_one_job(shares: Collection[Share]) -> bool:
    """One host prints the ranks and the table, and the others only NCCL's log and their errors."""
    with_ranks = [share for share in shares if share.runs]
    only_nccl = all(set(share.tools) <= {NCCL_TESTS} for share in shares)
    return only_nccl and len(with_ranks) == 1 and any(len(hosts) > 1 for hosts in with_ranks[0].runs)


def shares_of(file: SentFile, expected: Collection[str] = (), *, stays_whole: bool = False) -> list[Share]:
    readings, by_node, rest = read(file, expected), defaultdict(list), []
    for reading in readings:
        for node in (nodes := _nodes_of(reading, expected)):
            by_node[node].append(reading)
        if not nodes:
            rest.append(reading)
    whole, shares = Share(file, readings), [Share(file, own, node) for node, own in by_node.items()]
    if not expected and are_gpus(by_node, shares):
        return [whole]
    if len(shares) > 1 and _is_one_job(shares):
        return [Share(file, read(file, expected, by_label=False))]
    if stays_whole or len(shares) < 2:
        whole.label = shares[0].node if len(shares) == 1 and not any(reading.tools for reading in rest) else None
        return [whole]
    return [*shares, Share(file, rest, is_rest=True)] if rest else shares
