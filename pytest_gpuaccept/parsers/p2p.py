"""p2pBandwidthLatencyTest of the CUDA samples. Its latencies are not read."""

import re
from dataclasses import dataclass, field

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.parsers import parser
from pytest_gpuaccept.parsers.lines import unread

BANNER = "[P2P (Peer-to-Peer) GPU Bandwidth Latency Test]"
_TITLE = re.compile(r"(Uni|Bi)directional P2P=(Enabled|Disabled) Bandwidth (\(P2P Reads\))?")
_CONNECTIVITY = "P2P Connectivity Matrix"
_DEVICE = re.compile(r"Device: (\d{1,3}), (.+), pciBusID")
_NO_ACCESS = re.compile(r"Device=(\d{1,3}) CANNOT Access Peer Device=(\d{1,3})")
_FAILURE = re.compile(r"Cuda failure \S+:\d+: .*")
_ROW = re.compile(r"\d{1,3}(?: \d+\.\d+)+")
_SIZE = re.compile(r"--numElems=(\d{1,12})")
_COMMAND = re.compile(r"p2pBandwidthLatencyTest(?: |$)|--numElems=\d|--sm_copy(?! Use)")  # Not its help.
_BYTES_PER_ELEMENT = 4
Pair = tuple[int, int]


@dataclass
class Matrix:
    both_ways: bool
    enabled: bool  # Otherwise the copies go through the host's memory.
    reads: bool
    columns: int = 0
    rows: dict[int, list[float]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        words = ("both_ways" if self.both_ways else "one_way", "" if self.enabled else "through_host")
        return "_".join(filter(None, (*words, "reads" if self.reads else "")))

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == self.columns > 0

    @property
    def gb_per_s(self) -> dict[Pair, float]:
        """Without the diagonal, which is a copy within one GPU."""
        return {(a, b): rate for a, row in self.rows.items() for b, rate in enumerate(row) if a != b}

    def add_row(self, line: str) -> bool:
        if not _ROW.fullmatch(line):
            return False
        gpu, *rates = line.split()
        self.columns = self.columns or len(rates)
        if len(rates) != self.columns or int(gpu) >= self.columns or int(gpu) in self.rows:
            return False
        self.rows[int(gpu)] = list(map(float, rates))
        return True


@dataclass
class P2pTest:
    has_banner: bool = False
    size_bytes: int | None = None  # Only the command line shows another size than the usual 160 MB.
    by_kernels: bool = False  # With --sm_copy, which also only the command line shows.
    devices: dict[int, str] = field(default_factory=dict)
    no_access: set[Pair] = field(default_factory=set)
    matrices: dict[str, Matrix] = field(default_factory=dict)
    reached_last_test: bool = False
    failures: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)

    @property
    def gpus(self) -> int:
        return max([len(self.devices), *(matrix.columns for matrix in self.matrices.values())])

    @property
    def damage(self) -> str | None:
        """An excerpt without the banner may hold just one matrix."""
        if self.unread:
            return unread(self.unread)
        if not all(matrix.is_whole for matrix in self.matrices.values()):
            return "a matrix lacks rows"
        if not any(matrix.enabled for matrix in self.matrices.values()):
            return "it has no bandwidth matrix with P2P=Enabled"
        if self.has_banner and not self.reached_last_test:
            return "it ends before its last test, so it is cut off, or it hung"
        return None


class _Reader:
    def __init__(self) -> None:
        self.runs = [P2pTest()]
        self.matrix: Matrix | None = None  # The one that still lacks rows.
        self.in_connectivity = False
        self.command = ""  # Of the next run.

    def _start(self, *, has_banner: bool = False) -> None:
        size = _SIZE.search(self.command)
        size_bytes = int(size[1]) * _BYTES_PER_ELEMENT if size else None
        self.runs.append(P2pTest(has_banner, size_bytes, "-sm_copy" in self.command))
        self.matrix, self.in_connectivity, self.command = None, False, ""

    def _title(self, title: re.Match[str]) -> None:
        matrix = Matrix(title[1] == "Bi", title[2] == "Enabled", bool(title[3]))
        if matrix.name in self.runs[-1].matrices or self.runs[-1].reached_last_test or self.command:
            self._start()
        self.matrix = self.runs[-1].matrices[matrix.name] = matrix
        self.in_connectivity = False

    def _figures(self, line: str) -> None:
        run = self.runs[-1]
        if self.in_connectivity and re.fullmatch(r"\d{1,3}(?: [01])+", line):
            gpu, *cells = map(int, line.split())
            run.no_access |= {(gpu, peer) for peer, access in enumerate(cells) if not access}
        elif self.matrix and line.startswith("D\\D"):
            self.matrix.columns = len(line.split()) - 1
        elif self.matrix and re.match(r"\d+ (?:\d|inf|-?nan)", line):
            if not self.matrix.add_row(line):
                run.unread.append(line)
            if self.matrix.is_whole:
                self.matrix = None

    def read(self, line: str) -> None:
        if BANNER in line:
            self._start(has_banner=True)
        elif _COMMAND.search(line):
            self.command = line
        elif device := _DEVICE.match(line):
            if int(device[1]) in self.runs[-1].devices or self.runs[-1].matrices or self.command:
                self._start()
            self.runs[-1].devices[int(device[1])] = device[2]
        elif pair := _NO_ACCESS.match(line):
            self.runs[-1].no_access.add((int(pair[1]), int(pair[2])))
        elif line.startswith(_CONNECTIVITY):
            if self.runs[-1].matrices:
                self._start()
            self.in_connectivity = True
        elif title := _TITLE.match(line):
            self._title(title)
        elif re.match(r"P2P=\w+ Latency", line):
            self.matrix = None
            self.runs[-1].reached_last_test |= "Enabled" in line
        elif failure := _FAILURE.search(line):
            self.runs[-1].failures.append(brief(failure[0]))
        else:
            self._figures(line)


@parser("p2pBandwidthLatencyTest")
def parse_p2p(output: str) -> list[P2pTest]:
    reader = _Reader()
    for line in output.splitlines():
        reader.read(" ".join(line.split()))
    runs = [run for run in reader.runs if run.has_banner or run.devices or run.matrices or run.failures]
    if not runs:
        raise ParseError("not the output of p2pBandwidthLatencyTest: it has neither its banner nor a bandwidth matrix")
    return runs
