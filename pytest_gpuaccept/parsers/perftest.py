"""perftest's bandwidth and latency tools, such as ib_write_bw and ib_write_lat: their tables, and --out_json."""

import json
import math
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers import NUMBER, first, parser
from pytest_gpuaccept.parsers.lines import count_numbers, is_like_a_row, json_objects, unread, without_prefixes

# Old builds say MB/sec and mean MiB/sec.
_GBIT_PER_S = {"Gb": 1.0, "MB": 2**20 * 8 / 1e9, "MiB": 2**20 * 8 / 1e9}
_TITLE = re.compile(r"^[ \t]*(\w[\w ]{0,60} (?:BW|Latency) Test)", re.MULTILINE)
_COLUMN = re.compile(r"#\w+|tps average|\S[^\[]*\[[^\]]*\]")
_ON_GPU = re.compile(r'initializing CUDA|cuMemAlloc|allocated GPU buffer|cuda_device"?\s*:')
_ERROR = r"^(.*(?:[Cc]ompletion with [Ee]rror|Failed status|Couldn't|Unable to|Failed to|Found Incompatibility).*)"
REFUSAL = r"^ *Couldn't (?:allocate MR|create IB resources)|^ *Unable to init the socket connection"  # Only its own.
_FIRST_REFUSAL = re.compile(
    r"Couldn't (?:connect to|allocate MR)|IB device \S+ not found|Did not detect devices|Port number \d+ state is"
)
_BEFORE_THE_TITLE = re.compile(
    rf"{_FIRST_REFUSAL.pattern}|Couldn't (?:create IB resources|get context)"
    r"|Unable to (?:init the socket|find the Infini)|Completion with error at"
)
_RULE, _NOT_CLOSED = "-" * 20, "it is cut off: the table has no closing rule"
_STATUS = r"Failed status(?:-[^(\n]*\(| )(\d+)"
_END_OF_JSON = re.compile(r"(?<=\})[\s,]*\}|^(?=-{20})", re.MULTILINE)


class Perftest(Struct, frozen=True):
    device: str
    operation: str  # write, read, send, or other
    bidirectional: bool
    gpu_memory: bool
    is_latency: bool
    rows: tuple[tuple[int, float], ...]  # The size of message, and the average: in Gb/s, or in us for a latency.
    damage: str | None
    error: str | None = None
    status: int | None = None  # The ibv_wc_status of a transfer that failed.
    over_ethernet: bool = False
    gid_index: int | None = None
    below_own_limit: str | None = None  # What it says of --limit_bw or --limit_msgrate.

    @property
    def transfer_failed(self) -> bool:
        return self.status is not None or "completion with error" in (self.error or "").lower()

    @property
    def gbit_per_s(self) -> dict[int, float]:
        """The slowest row of each size."""
        return {} if self.is_latency else dict(sorted(self.rows, key=lambda row: (row[0], -row[1])))


def _row(line: str, columns: list[str]) -> tuple[int, float]:
    cells = dict(zip(columns, line.split(), strict=False))
    if len(cells) < len(columns) or count_numbers(line) < len(columns):
        raise ValueError("too few columns")
    for name, cell in cells.items():
        if unit := first(r"^BW average\[(\w+)/sec\]", name):
            return int(cells["#bytes"]), float(cell) * _GBIT_PER_S[unit]
    return int(cells["#bytes"]), float(cells.get("t_avg[usec]") or cells["t_typical[usec]"])


def _table(output: str) -> tuple[list[tuple[int, float]], str | None]:
    columns: list[str] = []
    rows: list[tuple[int, float]] = []
    strange: list[str] = []
    closed = False
    for line in output.splitlines():
        if "#bytes" in line:
            columns, closed = _COLUMN.findall(line[line.index("#bytes") :]), False
        elif line.lstrip().startswith(_RULE):
            closed = bool(rows or strange)
        elif (
            columns and is_like_a_row(line) and (not closed or count_numbers(line) == len(line.split()) == len(columns))
        ):
            try:
                rows.append(_row(line, columns))
            except (ValueError, LookupError):
                strange.append(line)
    if strange or closed:
        return rows, unread(strange)
    return rows, _NOT_CLOSED if rows else "it is cut off: it holds no row"


def _run(title: str, output: str, gpu_memory: bool, rows: list[tuple[int, float]], damage: str | None) -> Perftest:
    """The settings have the same names in the table's heading and in the JSON, but for underscores and quotes."""
    status = first(_STATUS, output)
    gid_index = first(r'GID[ _]index"?\s*: ?(\d+)', output)
    refusal = _BEFORE_THE_TITLE.search(output)
    return Perftest(
        first(r'Device"?\s*: ?"?([^\s",]+)', output) or "unknown",
        first(r"(write|read|send)", title.lower()) or "other",
        "bidirectional" in title.lower(),
        gpu_memory,
        "Latency" in title or bool(re.search(r"t_(?:avg|typical)", output)),
        tuple(rows),
        damage,
        first(r"^(.*Failed status.*)", output) or first(_ERROR, output) or (refusal[0] if refusal else None),
        int(status) if status else None,
        first(r'Link[ _]type"?\s*: ?"?(\w+)', output) == "Ethernet",
        int(gid_index) if gid_index else None,
        first(r"Error: (.* is below .*limit)", output),
    )


def _json_row(result: str) -> tuple[int, float]:
    values = {key: float(value) for key, value in re.findall(rf'(\w+)"?\s*:\s*"?({NUMBER})"?\s*[,}}\n]', result)}
    size = int(values["MsgSize"])
    if "BW_average" not in values:
        return size, values["t_avg"]
    # The file names no unit. The rate of messages tells which it is.
    by_messages = values["MsgRate"] * size * 8 / 1e3
    for scale in _GBIT_PER_S.values():
        if math.isclose(values["BW_average"] * scale, by_messages, rel_tol=0.5, abs_tol=0.01):
            return size, values["BW_average"] * scale
    raise ValueError("size, message rate and bandwidth disagree")


def _json_run(output: str) -> Perftest:
    """Not through a JSON reader: older builds leave out the quotes, and newer ones may leave a comma too many."""
    rows, strange = [], []
    for result in re.findall(r"MsgSize(?:(?!MsgSize)[^}])*\}?", output):
        try:
            rows.append(_json_row(result))
        except (ValueError, LookupError, ArithmeticError):
            strange.append(result)
    whole = rows and re.search(r"\}[\s,]*\}", output[output.rfind("MsgSize") :])
    damage = unread(strange) or (None if whole else "it is cut off, or the run ended without a result")
    return _run(first(r'\btest"?\s*:([^,\n]*)', output) or "", output, bool(_ON_GPU.search(output)), rows, damage)


def _without_opening_rule(text: str) -> str:
    """The rule above the next title or table must not close a table that was cut off."""
    rest, _, last = text.rstrip().rpartition("\n")
    return f"{rest}\n" if last.lstrip().startswith(_RULE) else text


def _pieces(text: str) -> Iterator[str]:
    """What follows one title may hold other runs that have none: one that never began, or a table alone."""
    lines: list[str] = []
    header = status = None
    was_refused = False
    for line in text.splitlines(keepends=True):
        own_header = line[line.index("#bytes") :].split() if "#bytes" in line else None
        own_status = first(_STATUS, line)
        is_refusal = bool(_FIRST_REFUSAL.search(line))
        is_another_table = own_header and (was_refused or header not in (None, own_header))
        is_another_failure = own_status and (was_refused or status not in (None, own_status))
        if is_another_table or is_another_failure or (is_refusal and (header or status or was_refused)):
            yield _without_opening_rule("".join(lines)) if is_another_table else "".join(lines)
            lines, header, status, was_refused = [], None, None, False
        lines.append(line)
        header, status, was_refused = own_header or header, own_status or status, was_refused or is_refusal
    yield "".join(lines)


def _runs_in(title: str, text: str, on_gpu: bool) -> Iterator[Perftest]:
    for n, piece in enumerate(_pieces(text)):
        if n == 0 and title:
            yield _run(title, piece, on_gpu, *_table(piece))
        elif "#bytes" in piece or _BEFORE_THE_TITLE.search(piece) or re.search(_STATUS, piece):
            yield _run("", piece, bool(_ON_GPU.search(piece)), *_table(piece))


def _closed_by(run: Perftest, following: Perftest | None) -> Perftest:
    """Where a client and its server share the stream, the first one's closing rule may come after the other's table."""
    if following and run.damage == _NOT_CLOSED and not following.damage and run.rows == following.rows:
        return replace(run, damage=None)
    return run


def _text_runs(output: str) -> list[Perftest]:
    parts = _TITLE.split(output)
    titles = parts[1::2]
    before, *bodies = [*map(_without_opening_rule, parts[:-1:2]), parts[-1]]
    runs = list(_runs_in("", before, on_gpu=False))
    # A run says that it uses a GPU before its table, and mostly before its title.
    all_on_gpus = output.count("initializing CUDA") >= len(titles)
    for n, (title, body, previous) in enumerate(zip(titles, bodies, (before, *bodies), strict=False)):
        since_last_table = previous.partition("#bytes")[2] if n else previous
        on_gpu = all_on_gpus or bool(_ON_GPU.search(since_last_table + body.partition("#bytes")[0]))
        runs += _runs_in(title, body, on_gpu)
    return [_closed_by(run, following) for run, following in zip(runs, [*runs[1:], None], strict=False)]


def _in_its_own_order(output: str) -> str:
    """A program that sorts the keys, as `jq -S` does, puts the results before the settings."""
    for document, start in list(json_objects(output, r'\{\s*"(?:results|test_info)"'))[::-1]:
        if document and "test_info" in document and isinstance(results := document.get("results"), dict):
            end = json.JSONDecoder().raw_decode(output, start)[1]
            if output.count("MsgSize", start, end) == 1:  # Several rows repeat their keys, and JSON keeps the last.
                results = dict(sorted(results.items(), key=lambda item: item[0] != "MsgSize"))
                ordered = json.dumps({"test_info": document["test_info"], "results": results})
                output = output[:start] + ordered + output[end:]
    return output


@parser("perftest")
def parse_perftest(output: str) -> list[Perftest]:
    """One result for each title. A client's and its server's output may share the stream."""
    text, *documents = re.split(r'test_info"?\s*:\s*\{', _in_its_own_order(without_prefixes(output)))
    runs = _text_runs(text)
    for document in documents:
        end = found.end() if (found := _END_OF_JSON.search(document)) else len(document)
        runs += [_json_run(document[:end]), *_text_runs(document[end:])]
    if not runs:
        raise ParseError(
            "not the output of perftest: it has no 'BW Test' or 'Latency Test' title, no table, and no JSON. "
            "We read all that `ib_write_bw --report_gbits` or `ib_write_lat` prints, without --output"
        )
    return runs
