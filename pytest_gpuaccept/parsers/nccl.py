"""The tables and JSON of nccl-tests, and of its port rccl-tests."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.parsers import NUMBER, first, parser
from pytest_gpuaccept.parsers.lines import count_numbers, is_like_a_row, json_objects, unread, without_prefixes
from pytest_gpuaccept.parsers.nccl_collective import (
    LEAST_TELLING_GB_PER_S,
    Marks,
    collective,
    is_hypercubes,
    names_in,
    ranks_by_rates,
    spelled,
)
from pytest_gpuaccept.parsers.nccl_log import (
    assigned_in,
    hosts_without_gpudirect,
    is_rccl,
    parse_transports,
    parse_warnings,
    set_by_environment,
    used_mnnvl,
)

# It can start in the middle of a row, even without a space.
_LOG_LINE = re.compile(r"(?:\[[^\[\]]{1,60}\] )?(?<![^\s\]])([^\s\]]{1,255}):\d+:\d+ \[\d+\] .*?NCCL [A-Z]{4,5}\b.*")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
_RANK = re.compile(r"#\s+Rank\s+(\d+)\s+(?:Group\s+(\d+)\s)?.*?\bon\s+(\S+)\s+device(?: +\d+ \[.*?\] (.+))?")
_HEADER = re.compile(r"#\s+(?:timestamp\s+)?(size\s+count\s.*)")
_ROW = re.compile(r"(?<!\S)\d+\s+\d+\s+(?:u?int\d+|half|b?float\d*|double|f(?:p8_|8)e\dm\d)\s")
_FAILURE = re.compile(r"Test (?:CUDA |HIP |NCCL |timeout|failure)|Invalid number of GPUs")
# A row is printed in three pieces, and a launcher may label each. srun's "0: " then follows a number with no space.
_INNER_PREFIX = re.compile(r"\[[^\[\]\s]+\](?:<std(?:out|err)>)?:?|(?:(?<=-1)0+|(?<=N/A)0+|0):(?= |$)")
# The lines that open a run, in their order. Any of them may be missing.
_OPENINGS = [
    re.compile(pattern)
    for pattern in ("# nccl-tests version", "Collective test starting", r"# nThread(?:s:)? \d+", r"#\s+Rank\s+0\s")
] + [_HEADER]
_JSON = r'\{\s*"(?:version|start_time|end_time|args|env|config|results|out_of_bounds|average_bus_band\w+|errors)"'
_RCCL_BANNER = re.compile(r"(?:RCCL|HIP|ROCm) version\b.*|(?:Hostname|Librccl path) +: .*|rccl-tests: Version.*")
_NAMELESS = "AMD Radeon Graphics"  # What ROCm calls any GPU that its list of names lacks.
_CUT_OFF = "it is cut off: the table or the closing lines are missing"


class _Rank(NamedTuple):
    group: str  # NCCL_TESTS_SPLIT makes several groups, which each run the collective among themselves.
    host: str
    device: str


class NcclRow(Struct, frozen=True):
    size_bytes: int
    busbw: float
    in_place_busbw: float
    wrong: int | None  # None where the results were not checked.
    marks: Marks


class NcclTest(Struct, frozen=True):
    collective: str  # "other" where the output does not tell.
    ranks: int  # Of one group. 0 where the output does not list them all.
    hosts: tuple[str, ...]
    devices: tuple[str, ...]
    rows: tuple[NcclRow, ...]
    average_busbw: float | None
    out_of_bounds: int | None
    failures: tuple[str, ...]
    damage: str | None
    groups: int = 1
    group_hosts: int = 1  # How many hosts one group spans.
    below_own_minimum: bool = False  # It says FAILED of its average, by NCCL_TESTS_MIN_BW.
    warnings: tuple[str, ...] = ()
    transports: tuple[str, ...] = ()
    over_mnnvl: bool = False
    without_gpudirect: tuple[str, ...] = ()  # The hosts of which NCCL's log says so.
    skipped: bool = False  # hypercube_perf runs only on a power of two of ranks.
    environment: dict[str, str] = {}  # NCCL's variables, as far as the command line or the log shows them.
    is_rccl: bool = False

    @property
    def ranks_by_rates(self) -> int | None:
        """Where the output lists none. It does not show on which hosts they ran."""
        row = max(self.rows, key=lambda row: row.busbw, default=None)
        if self.hosts or row is None or row.busbw < LEAST_TELLING_GB_PER_S:
            return None
        return ranks_by_rates(self.collective, row.marks.factor)


def _figures(tokens: list[str], header: list[str]) -> list[tuple[str, str]]:
    """Each with the name of its column. They are read from the right: old builds leave labels blank."""
    names = header[next(n for n, name in enumerate(header) if name.endswith("time")) :]
    names = [name for name in names if name != "timestamp"]
    if len(tokens) < len(names) + 3:
        raise ValueError("too few columns")
    values = (token.removesuffix("*") for token in tokens[-len(names) :])  # rccl-tests marks a large error so.
    return list(zip(names, values, strict=True))


def _rate_fits_time(algbw: float, time_us: float, size_bytes: int, labels: tuple[str, ...]) -> bool:
    least = 0.45 if is_hypercubes(labels) else 0.9  # Its rate leaves out the rank's own part of the message.
    return least <= algbw / (size_bytes / time_us / 1e3) <= 1.11


def _wrong_results(figures: list[tuple[str, str]]) -> tuple[int | None, bool | None]:
    """How many there are, and whether those in place were checked too. None where the row does not say."""
    checked = [(name, float(value)) for name, value in figures if name in ("#wrong", "error") and value != "N/A"]
    if not checked:
        return None, None
    # The old `error` column holds the rounding error, which only the footer judges.
    counts = [int(value) for name, value in checked if name == "#wrong"]
    return sum(counts), (len(counts) == 2 if counts else None)


def _row(tokens: list[str], header: list[str]) -> NcclRow:
    figures = _figures(tokens, header)
    algbw, _ = (float(value) for name, value in figures if name == "algbw")
    busbw, in_place = (float(value) for name, value in figures if name == "busbw")
    size_bytes, labels = int(tokens[0]), tuple(tokens[2 : -len(figures)])
    clock, time_us = figures[0][0], float(figures[0][1])
    if min(time_us, algbw) < 0:  # Other text after the header has shifted its columns.
        raise ValueError("a label stands under a figure")
    if clock == "time" and algbw > 0.5 and not _rate_fits_time(algbw, time_us, size_bytes, labels):
        raise ValueError("size, time and rate disagree")
    wrong, checks_in_place = _wrong_results(figures)
    marks = Marks(size_bytes, int(tokens[1]), labels, busbw / algbw if algbw > 0.5 else None, checks_in_place)
    return NcclRow(size_bytes, busbw, in_place, wrong, marks)


def _collective(program: str | None, banner: str | None, header: list[str], rows: Sequence[NcclRow], ranks: int) -> str:
    """`program` is the name that the run itself gives."""
    if program:
        return spelled(program)
    largest = max(rows, key=lambda row: row.size_bytes, default=None)
    return collective(largest.marks if largest else None, header, ranks, banner)


def _layout(ranks: Sequence[_Rank]) -> dict[str, Any]:
    """The fields of a test that say where it ran."""
    groups = Counter(rank.group for rank in ranks)
    largest = max(groups, key=groups.__getitem__, default="")
    return {
        "ranks": groups[largest],
        "hosts": tuple(dict.fromkeys(rank.host for rank in ranks)),
        "devices": tuple(rank.device for rank in ranks if rank.device.strip() not in ("", _NAMELESS)),
        "groups": len(groups),
        "group_hosts": len({rank.host for rank in ranks if rank.group == largest}),
    }


def _without_log(line: str, hosts: set[str]) -> str:
    if "NCCL " not in line:
        return _RCCL_BANNER.sub("", line)
    if log := _LOG_LINE.search(line):
        own = max((host for host in hosts if log[1].endswith(host)), key=len, default=log[1])
        return line[: log.start()] + log[1].removesuffix(own)
    return re.sub(r"NCCL version .*|^.*NCCL (?:INFO|WARN).*", "", line)


def _table(output: str, hosts: set[str]) -> tuple[list[str], list[NcclRow], list[str]]:
    """The header, the rows, and the lines that look like rows and cannot be read."""
    header: list[str] = []
    cells: list[list[str]] = []
    strange, is_open = [], False
    for whole in output.splitlines():
        line = _INNER_PREFIX.sub(" ", _TIMESTAMP.sub("", _without_log(whole, hosts)))
        numbers = count_numbers(line)
        if found := _HEADER.search(line):
            header, is_open = found[1].split(), True
        elif "Out of bounds values" in line:
            is_open = False  # Another tool's output may follow.
        elif found := _ROW.search(line) or (re.match(r"\s*\d+\s+\d+\s+[a-z]", line) if is_open else None):
            cells.append(line[found.start() :].split())
        elif cells and numbers == len(line.split()) and len(cells[-1]) + numbers <= len(header):
            cells[-1] += line.split()  # The rest of a row that a log line has cut in two.
        elif is_open and is_like_a_row(line):
            strange.append(line)
    rows = []
    for tokens in cells:
        try:
            rows.append(_row(tokens, header))
        except (ValueError, StopIteration, ArithmeticError):
            strange.append(" ".join(tokens))
    return header, rows, strange


def _test(output: str, banner: str | None, assigned: dict[str, str]) -> NcclTest:
    listed = {int(number): _Rank(*rest) for number, *rest in _RANK.findall(output)}
    layout = _layout(list(listed.values()))
    if sorted(listed) != list(range(len(listed))):
        layout["ranks"] = 0
    header, rows, strange = _table(output, set(layout["hosts"]))
    average = re.search(rf"Avg bus bandwidth\s*:\s*({NUMBER})[ \t]*(FAILED)?", output)
    footer = re.search(r"Out of bounds values\s*:\s*(\d+) (OK|FAILED)", output)
    program = first(r"Collective test \w+: (\w+)", output)
    return NcclTest(
        collective=_collective(program, banner, header, rows, layout["ranks"]),
        rows=tuple(rows),
        average_busbw=float(average[1]) if average else None,
        out_of_bounds=max(int(footer[1]), footer[2] == "FAILED") if footer else None,
        failures=_failures(output),
        damage=unread(strange) or (None if rows and footer and average else _CUT_OFF),
        below_own_minimum=bool(average and average[2]),
        warnings=parse_warnings(output),
        transports=tuple(parse_transports(output)),
        over_mnnvl=used_mnnvl(output),
        without_gpudirect=hosts_without_gpudirect(output),
        skipped=not rows and bool(footer) and "is not a power of 2, skipping" in output,
        environment=assigned | set_by_environment(output),
        is_rccl=is_rccl(output),
        **layout,
    )


def _failures(output: str) -> tuple[str, ...]:
    """A bare 'Test failure' is only the way up the stack, if another line names the error."""
    lines = [brief(line) for line in output.splitlines() if _FAILURE.search(line)]
    return tuple([line for line in lines if "Test failure" not in line] or lines)


class _Run:
    """The lines of one run, as they are gathered."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.own = 0  # How many of them are surely its own. Those after them may lead up to the next run.
        self.opening = -1  # The latest of _OPENINGS that it has had.
        self.has_rows = self.has_failed = self.says_failed = self.is_closed = False
        self.banner: str | None = None
        self.assigned: dict[str, str] = {}  # In the lines that lead up to it.

    def takes(self, opening: int | None, line: str) -> bool:
        if opening is not None:
            return opening > self.opening and not (self.has_failed or self.is_closed)
        if self.says_failed and "Test failure" in line:  # Each rank's way out, after wrong results.
            return True
        return not self.is_closed or not (_FAILURE.search(line) or "Out of bounds values" in line)

    def hand_over(self) -> list[str]:
        """The lines that lead up to the next run. NCCL's warnings stay with one that broke off, and may tell why."""
        rest = range(self.own, len(self.lines))
        start = next((n for n in rest if names_in(self.lines[n])), len(self.lines))
        if self.is_closed:
            start = self.own
        elif self.has_failed or self.has_rows:
            start = 1 + max((n for n in range(self.own, start) if "NCCL WARN" in self.lines[n]), default=self.own - 1)
        self.lines, others = self.lines[:start], self.lines[start:]
        return others

    def add(self, opening: int | None, line: str) -> None:
        has_failed, is_row = bool(_FAILURE.search(line)), bool(_ROW.search(line))
        closes = "Avg bus bandwidth" in line or "Collective test concluded" in line
        if opening is not None or has_failed or closes or "Out of bounds values" in line or is_row:
            if not self.own:
                names = next(filter(None, map(names_in, reversed(self.lines))), set())
                self.banner = names.pop() if len(names) == 1 else None
                self.assigned = assigned_in(self.lines)
            self.own = len(self.lines) + 1
        self.lines.append(line)
        self.opening = self.opening if opening is None else opening
        self.has_rows |= is_row
        self.has_failed |= has_failed
        self.says_failed |= line.startswith("#") and line.rstrip().endswith("FAILED")
        self.is_closed |= closes


def _from_text(output: str) -> list[NcclTest]:
    runs = [_Run([])]
    for line in filter(str.strip, output.splitlines()):
        opening = next((n for n, pattern in enumerate(_OPENINGS) if pattern.search(line)), None)
        if not runs[-1].takes(opening, line):
            runs.append(_Run(runs[-1].hand_over()))
        runs[-1].add(opening, line)
    texts = ((run, "\n".join(run.lines)) for run in runs)
    return [
        _test(text, run.banner, run.assigned)
        for run, text in texts
        if run.opening >= 0 or run.has_failed or "Out of bounds values" in text
    ]


def _json_row(result: dict[str, Any]) -> NcclRow:
    in_place = result["in_place"]
    ways = [result.get("out_of_place") or in_place, in_place]
    checked = [int(way["nwrong"]) for way in ways if way.get("nwrong") is not None]
    size_bytes, algbw, busbw = int(result["size"]), float(ways[0]["alg_bw"]), float(ways[0]["bus_bw"])
    labels = tuple(filter(None, (str(result.get(key, "")).strip() for key in ("type", "redop", "root"))))
    marks = Marks(size_bytes, int(result.get("count", 0)), labels, busbw / algbw if algbw > 0.5 else None, None)
    return NcclRow(size_bytes, busbw, float(in_place["bus_bw"]), sum(checked) if checked else None, marks)


def _json_ranks(config: dict[str, Any]) -> list[_Rank]:
    """It lists only the first GPU of each process."""
    per_process = min(int(config.get("nthreads", 1)) * int(config.get("ngpus", 1)), 1024)
    processes = [
        _Rank(str(each.get("group", 0)), str(each["hostname"]), str(each.get("device_info", "")))
        for each in config.get("devices", [])
    ]
    return [rank for rank in processes for _ in range(per_process)]


def _json_test(document: dict[str, Any], damage: str | None = None) -> NcclTest:
    rows, strange = [], []
    for result in document.get("results", []):
        try:
            rows.append(_json_row(result))
        except (ValueError, TypeError, LookupError, ArithmeticError):
            strange.append(str(result))
    layout = _layout(_json_ranks(document.get("config", {})))
    program = first(r"(\w+_perf(?:_mpi)?)$", str((document.get("args") or [""])[0]))
    bounds = document.get("out_of_bounds")
    average: dict[str, Any] = next((value for key, value in document.items() if key.startswith("average_bus_band")), {})
    rate = next((float(value) for key, value in average.items() if key.startswith("band")), None)
    return NcclTest(
        collective=_collective(program, None, [], rows, layout["ranks"]),
        rows=tuple(rows),
        average_busbw=rate,
        out_of_bounds=max(int(bounds["count"]), bounds.get("okay") in (False, "false")) if bounds else None,
        failures=(),
        damage=damage or unread(strange) or (None if rows and bounds and average else _CUT_OFF),
        below_own_minimum=average.get("okay") in (False, "false"),
        warnings=tuple(brief(str(said)) for said in document.get("errors", []) if said),
        environment=assigned_in(map(str, document.get("env") or [])),
        **layout,
    )


def _salvaged(part: str) -> NcclTest:
    document = {
        "args": [first(r'"args"\s*:\s*\[\s*"([^"]*)"', part) or ""],
        "config": next((each or {} for each, _ in json_objects(part, r'\{\s*"nthreads"')), {}),
        "results": [each for each, _ in json_objects(part, r'\{\s*"size"') if each],
    }
    return _json_test(document, "it is not a whole JSON document: it is cut off, or damaged")


def _from_json(output: str) -> Iterator[NcclTest]:
    """A document that is cut off ends where the next begins."""
    starts, end = [found.start() for found in re.finditer(_JSON, output)], 0
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        if start < end:
            continue
        try:
            document, end = json.JSONDecoder().raw_decode(output, start)
        except json.JSONDecodeError:
            yield _salvaged(output[start:following])
        else:
            yield _json_test(document)


@parser("nccl-tests")
def parse_nccl_tests(output: str) -> list[NcclTest]:
    output = without_prefixes(output)
    tests = list(_from_json(output)) if re.search(r'"(?:nthreads|bus_bw|args)"\s*:', output) else []
    if not (tests := tests + _from_text(output)):
        raise ParseError(
            "not the output of nccl-tests: it has neither the table's header nor the JSON of -J. "
            "We read all that `all_reduce_perf -b 8 -e 8G -f 2 -g 8` prints"
        )
    return tests
