"""nvbandwidth, and bandwidthTest of the CUDA samples."""

import math
import re
from typing import Any, NamedTuple

from msgspec import Struct

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief, pci_address
from pytest_gpuaccept.parsers import NUMBER, first, parser
from pytest_gpuaccept.parsers.lines import count_numbers, json_objects, unread, without_prefixes

_JSON_OPENING = r'\{\s*"nvbandwidth"'
_SUM = re.compile(rf"^ *SUM (\w+) +({NUMBER})", re.MULTILINE)
_RUNNING = re.compile(r"^Running \w+_(ce|sm)\.", re.MULTILINE)
_ONLY_A_SUM = "there is only the SUM, which can hide a slow GPU. Ask for the whole output, with its matrices"


class Testcase(Struct, frozen=True):
    name: str
    matrix: tuple[tuple[float | None, ...], ...] = ()  # GB/s, or ns for a latency. None on the diagonal.
    waived: bool = False
    problem: str | None = None


class Nvbandwidth(Struct, frozen=True):
    devices: tuple[str, ...]
    addresses: tuple[str | None, ...]
    testcases: tuple[Testcase, ...]
    mismatch: str | None = None  # Data arrived changed.
    error: str | None = None


def _matrix(name: str, cells: list[list[str]], total: float | None) -> Testcase:
    matrix = tuple(
        tuple(
            None if cell == "N/A" or (len(cells) > 1 and x == y and float(cell) == 0) else float(cell)
            for x, cell in enumerate(row)
        )
        for y, row in enumerate(cells)
    )
    values = [value for row in matrix for value in row if value is not None]
    if not values or total is None or len({len(row) for row in matrix}) > 1:
        return Testcase(name, problem="it is cut off, or ended without a result")
    if not math.isclose(sum(values), total, abs_tol=0.011 * len(values)):
        return Testcase(name, problem="its figures do not add up to its SUM: it is cut off or damaged")
    return Testcase(name, matrix)


def _text_testcases(name: str, body: str) -> list[Testcase]:
    """The test that was announced, if any, and those that only their SUM names."""
    own: Testcase | None = None
    others, strange = [], []
    rows: list[list[str]] = []
    for line in body.splitlines():
        if re.fullmatch(r" *\d+(?: +(?:\d+\.\d+|N/A))+ *", line):
            rows.append(line.split()[1:])
        elif total := _SUM.match(line):
            if not rows:
                others.append(Testcase(total[1], problem=_ONLY_A_SUM))
            elif name and (own is None or total[1].startswith(name)):
                # Tests in both directions print three matrices, and the last is the total.
                own = _matrix(name, rows, float(total[2]))
            else:
                others.append(_matrix(total[1], rows, float(total[2])))
            rows = []
        elif re.search(r"bandwidth \(GB/s\)|latency \(ns\)", line):
            rows = []
        elif (rows or not own) and re.match(r" *\d+ .*\d\.\d", line) and count_numbers(line) > 1:
            strange.append(line)
    if not name:
        return others
    if re.search(r"^[ \t]*Waiv(ed|ing)", body, re.MULTILINE):
        return [Testcase(name, waived=True), *others]
    if strange:
        return [Testcase(name, problem=unread(strange)), *others]
    if own is None:
        return [*others, _matrix(name, rows, None)]
    return [own, _matrix(name, rows, None), *others] if rows else [own, *others]


def _without_repeated_sums(output: str) -> str:
    """A job's script often ends with a list of the SUM lines that stood below the matrices."""
    kept, seen, has_rows = [], set(), False
    for line in output.splitlines():
        if total := _SUM.match(line):
            if total.groups() in seen and not has_rows:
                continue
            seen.add(total.groups())
            has_rows = False
        elif re.match(r" *\d+ ", line):
            has_rows = True
        kept.append(line)
    return "\n".join(kept)


def _json_testcase(case: dict[str, object]) -> Testcase:
    name, status, cells = str(case["name"]), case.get("status"), case.get("bandwidth_matrix")
    if status == "Waived":
        return Testcase(name, waived=True)
    if status != "Passed" or not isinstance(cells, list):
        return Testcase(name, problem=f"its status is {status}: {case.get('error', 'no result')}")
    return _matrix(name, cells, float(str(case["sum"])) if "sum" in case else None)


@parser("nvbandwidth")
def nvbandwidth_runs(output: str) -> list[str]:
    """The output of each run, as text or JSON."""
    opening = rf'(?={_JSON_OPENING}|(?<!")nvbandwidth Version)'
    before, *starts = re.split(opening, without_prefixes(output))
    runs = [before] if not starts or _RUNNING.search(before) or _SUM.search(before) else []
    for start in starts:
        # Text without a banner may follow a JSON document.
        text = re.search(r"^(?:Running \w+\.|memcpy |SUM )", start, re.MULTILINE) if start.startswith("{") else None
        runs += [start[: text.start()], start[text.start() :]] if text else [start]
    return runs


class _Contents(NamedTuple):
    testcases: list[Testcase]
    devices: list[str]  # Each with its address, where that is printed.
    error: str | None


def _json_contents(documents: list[dict[str, Any] | None]) -> _Contents:
    whole = [document["nvbandwidth"] for document in documents if document]
    testcases = [_json_testcase(case) for each in whole for case in each.get("testcases", [])]
    if len(whole) < len(documents):
        testcases.append(Testcase("its JSON", problem="the document is cut off or damaged"))
    listed = dict.fromkeys(str(line) for each in whole for line in each.get("GPU Device list", []))
    error = next((brief(str(each["error"])) for each in whole if each.get("error")), None)
    return _Contents(testcases, [line.partition(": ")[2] for line in listed], error)


def _text_contents(output: str) -> _Contents:
    parts = ["", *re.split(r"^Running (\w+)\.", _without_repeated_sums(output), flags=re.MULTILINE)]
    tests = zip(parts[::2], parts[1::2], strict=True)
    testcases = [case for name, body in tests for case in _text_testcases(name, body)]
    named = re.findall(r"^((?:Process \d+ \(.*\): d|D)evice \d+): (.*)", output, re.MULTILINE)
    error = first(r"^(.*(?:ASSERT in|CUDA_ERROR|ERROR|\[cudaError).*)", output)
    return _Contents(testcases, list(dict(named).values()), error)


@parser("nvbandwidth")
def parse_nvbandwidth(output: str) -> Nvbandwidth:
    output = without_prefixes(output)
    mismatch = first(r"(Invalid value when checking the pattern[^\n\"]*|h_errorFlag == 0)", output)
    if documents := [document for document, _ in json_objects(output, _JSON_OPENING)]:
        testcases, devices, error = _json_contents(documents)
    elif "nvbandwidth Version" in output or _RUNNING.search(output) or _SUM.search(output):
        testcases, devices, error = _text_contents(output)
    else:
        raise ParseError("not the output of nvbandwidth. We read all that `nvbandwidth` or `nvbandwidth -j` prints")
    if not error and not testcases:
        error = "it ran no test, or is cut off"
    addresses = [first(r"\(([0-9a-fA-F]{4,8}:\w\w:\w\w)\)", device) for device in devices]
    return Nvbandwidth(
        tuple(re.sub(r" \(\w+:.*", "", device).strip() for device in devices),
        tuple(address and pci_address(address) for address in addresses),
        tuple(testcases),
        mismatch,
        error or None,
    )


class Transfer(Struct, frozen=True):
    direction: str  # h2d, d2h or d2d
    size_bytes: int
    gb_per_s: float
    pinned: bool
    devices: int  # The rate is their sum.


class BandwidthTest(Struct, frozen=True):
    devices: dict[int, str]
    transfers: tuple[Transfer, ...]
    passed: bool | None  # None where the closing line is missing.
    error: str | None
    damage: str | None = None


_CSV = re.compile(
    rf"bandwidthTest-([HD]2[HD])(-\w+)?, Bandwidth = ({NUMBER}) ([GM])B/s,.*Size = (\d+) bytes, NumDevsUsed = (\d+)"
)
_PER_GB = {"G": 1.0, "M": 1e3}


def _transfers(output: str) -> tuple[list[Transfer], list[str]]:
    """With the lines that look like results and cannot be read."""
    transfers, strange = [], []
    direction, devices, pinned, prefix = "", 1, True, ""
    for line in output.splitlines():
        if line.startswith("Result = "):
            direction = ""  # Another tool's output may follow.
        elif row := _CSV.search(line):
            rate = float(row[3]) / _PER_GB[row[4]]
            transfers.append(Transfer(row[1].lower(), int(row[5]), rate, row[2] != "-Paged", int(row[6])))
        elif block := re.search(r"(Host|Device) to (Host|Device) Bandwidth, (\d+) Device", line):
            direction, devices, prefix = f"{block[1][0]}2{block[2][0]}".lower(), int(block[3]), ""
        elif "Memory Transfers" in line:
            pinned = "PINNED" in line
        elif unit := first(r"Bandwidth\(([GM])B/s\)", line):
            prefix = unit
        elif direction and prefix and (row := re.fullmatch(rf"\s*(\d+)\s+({NUMBER})\s*", line)):
            transfers.append(Transfer(direction, int(row[1]), float(row[2]) / _PER_GB[prefix], pinned, devices))
        elif line.startswith("bandwidthTest-") or (direction and re.match(r"\s*\d{3,}\s", line)):
            strange.append(line)
    return transfers, strange


def bandwidth_test_runs(output: str) -> list[str]:
    """The output of each run. One run measures one GPU, so a file often holds several."""
    runs: list[list[str]] = []
    for start in re.split(r"(?=\[CUDA Bandwidth Test\])", without_prefixes(output)):
        # A run whose banner is lost begins after the result of the one before.
        for piece in re.split(r"(?<=^Result = (?:PASS|FAIL))", start, flags=re.MULTILINE):
            if piece.startswith("[CUDA Bandwidth Test]") or any(_transfers(piece)):
                runs.append([piece])
            elif runs:
                runs[-1].append(piece)
    return ["".join(run) for run in runs] or [output]


@parser("bandwidthTest")
def parse_bandwidth_test(output: str) -> BandwidthTest:
    transfers, strange = _transfers(output)
    if not transfers and "[CUDA Bandwidth Test]" not in output:
        raise ParseError("not the output of bandwidthTest. We read all that `bandwidthTest` prints, also with --csv")
    result = first(r"^Result = (FAIL)", output) or first(r"^Result = (PASS)", output)
    return BandwidthTest(
        {int(number): name.strip() for number, name in re.findall(r"^ *Device (\d+): (.*)", output, re.MULTILINE)},
        tuple(transfers),
        None if result is None else result == "PASS",
        first(r"^(.*(?:CUDA error|returned \d+).*(?:\n->.*)?)", output),
        unread(strange),
    )
