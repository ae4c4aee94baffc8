"""`dcgmi diag`, versions 2 to 4, as JSON or as a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.parsers import first, parser
from pytest_gpuaccept.parsers.lines import json_objects, unread, without_prefixes
from pytest_gpuaccept.parsers.pieces import whole_objects

ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
TABLE_ROW = re.compile(r"^[ \t]*\|.*\|", re.MULTILINE)
_STATUSES = ("skip", "pass", "warn", "fail")  # From least to most telling.
_RENAMED = {"gpu_memory": "memory", "eud_test": "eud", "memory_test": "memtest"}
_CELL_WIDTH = 45
_WHAT_WE_READ = "We read all that `dcgmi diag -r 3` prints, with or without -j"
BUSY_EXIT_CODES = (217, 222, 202)
"""A diag is already running; a resource is in use; the engine is paused."""
_ENGINE_BUSY = re.compile(r"diag instance is already running|resource is in use|while DCGM is paused", re.IGNORECASE)
# Their error ids also stand for real faults, so only the words tell.
_GPU_BUSY = re.compile(r"(?<!Failed to get the )memory copy utilization|busy or unavailable", re.IGNORECASE)


class DcgmError(Struct, frozen=True):
    text: str
    id: int | None = None
    severity: int | None = None
    category: int | None = None

    @property
    def busy(self) -> bool:
        """Other work held the GPU, or DCGM's own previous test still did."""
        return bool(_GPU_BUSY.search(self.text) or _ENGINE_BUSY.search(self.text))


class DcgmResult(Struct, frozen=True):
    """`test` is the name that version 4 uses; `title` is the one printed. No `gpu` means the whole run."""

    test: str
    title: str
    gpu: int | None
    status: str
    errors: tuple[DcgmError, ...] = ()
    info: tuple[str, ...] = ()


class DcgmRun(Struct, frozen=True):
    results: tuple[DcgmResult, ...] = ()
    version: str | None = None
    driver: str | None = None
    device_ids: tuple[str, ...] = ()
    runtime_error: str | None = None
    damage: str | None = None
    refused: bool = False  # The runtime error says that DCGM was busy.
    serials: tuple[str, ...] = ()  # Of the GPUs that it tested, where it knows them.

    @property
    def busy(self) -> bool:
        return self.refused or any(error.busy for result in self.results for error in result.errors)


def _test_name(category: str, title: str) -> str:
    name = re.sub(r"\W+", "_", title.strip().lower())
    return "software" if category.lower() == "deployment" else _RENAMED.get(name, name)


def _status(word: object) -> str:
    if (status := str(word).strip().lower()) not in _STATUSES:
        raise ValueError(f"unknown status {word!r}")
    return status


def _listed(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item not in (None, "")]


def _json_errors(entry: dict[str, Any]) -> tuple[DcgmError, ...]:
    errors = []
    for item in _listed(entry.get("warnings")):
        fields = item if isinstance(item, dict) else entry
        text = item.get("warning", item.get("warnings")) if isinstance(item, dict) else item
        numbers = [fields.get(key) for key in ("error_id", "error_severity", "error_category")]
        errors.append(DcgmError(str(text), *(None if number is None else int(number) for number in numbers)))
    return tuple(errors)


def _json_gpus(entry: dict[str, Any]) -> list[int | None]:
    if entry.get("entity_group", "GPU") != "GPU":
        return [None]
    ids = next((entry[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in entry), "")
    return [int(number) for number in re.findall(r"\d+", str(ids))] or [None]


def _json_summary(name: str, title: str, summary: dict[str, Any], own: list[DcgmResult]) -> Iterator[DcgmResult]:
    """What it adds to the GPUs' own results. From 4.5 on, it repeats every GPU's errors."""
    seen = {error.text for result in own for error in result.errors}
    errors = tuple(error for error in _json_errors(summary) if error.text not in seen)
    status = _status(summary["status"])
    explained = any(result.errors or result.status in ("warn", "fail") for result in own)
    unexplained = status in ("warn", "fail") and not explained
    if errors or unexplained or (not own and status == "skip"):
        yield DcgmResult(name, title, None, status, errors)


def _json_test(category: str, test: dict[str, Any]) -> Iterator[DcgmResult]:
    title = test["name"]
    name = _test_name(category, title)
    own = []
    for entry in _listed(test.get("results")):
        status, errors = _status(entry["status"]), _json_errors(entry)
        info = tuple(map(str, _listed(entry.get("info"))))
        if entry.get("entity_group", "GPU") == "GPU" or errors or status in ("warn", "fail"):
            own += [DcgmResult(name, title, gpu, status, errors, info) for gpu in _json_gpus(entry)]
    yield from own
    if summary := test.get("test_summary"):
        yield from _json_summary(name, title, summary, own)


def _salvage(output: str) -> DcgmRun:
    results: list[DcgmResult] = []
    category, end = "", 0
    for test in whole_objects(
        output, lambda value: "name" in value and ("results" in value or "test_summary" in value)
    ):
        category = [category, *re.findall(r'"category"\s*:\s*"(\w+)"', output[end : test.start])][-1]
        results += _json_test(category, test.value)
        end = test.end
    return DcgmRun(tuple(results), damage="it is not a whole JSON document of DCGM: cut off, or of the wrong shape")


def _iterations(document: dict[str, Any] | None) -> list[dict[str, Any] | None]:
    """With --iterations, one document holds that of each iteration. One that gave no result is null."""
    if document and "iterations" in document:
        return _listed(document["iterations"]) or [{ROOTS[0]: {}}]
    return [document]


def _ended_by(run: DcgmRun, verdict: str | None) -> DcgmRun:
    """DCGM's own word that the iterations failed stands, even where no test shows why."""
    if verdict and not run.runtime_error and not any(each.errors or each.status == "fail" for each in run.results):
        return replace(run, runtime_error=verdict)
    return run


def _serials(about: dict[str, Any], groups: list[dict[str, Any]]) -> tuple[str, ...]:
    named = [entity.get("serial_num") for group in groups for entity in group.get("entities", [])]
    if isinstance(of_version_3 := about.get("GPU Device Serials"), dict):
        named += of_version_3.values()
    return tuple(str(serial) for serial in named if serial and str(serial).isalnum())


def _json_results(root: dict[str, Any]) -> Iterator[DcgmResult]:
    for category in _listed(root.get("test_categories")):
        for test in _listed(category.get("tests", [])):
            yield from _json_test(category["category"], test)


def _json_damage(output: str, results: list[DcgmResult], error: str | None) -> str | None:
    if not results and not error:
        return "it holds no result"
    if re.search(r'"status"\s*:\s*"(?i:fail|warn)', output) and all(r.status in ("skip", "pass") for r in results):
        return "it holds a failure in a place where DCGM writes none"
    return None


def _with_metadata(run: DcgmRun, about: dict[str, Any]) -> DcgmRun:
    groups = [group for group in about.get("entity_groups", []) if group.get("entity_group") == "GPU"]
    ids = about.get("GPU Device IDs") or [entity["device_id"] for group in groups for entity in group["entities"]]
    version, driver = (about.get(key) and str(about[key]) for key in ("version", "Driver Version Detected"))
    return replace(
        run, version=version, driver=driver, device_ids=tuple(map(str, ids)), serials=_serials(about, groups)
    )


def _with_overall_results(run: DcgmRun, outer: list[dict[str, Any] | None]) -> DcgmRun:
    for each in outer:
        if each and "iterations" in each and (overall := each.get("Overall Result")) != "Pass":
            run = _ended_by(run, f"its overall result is {overall or 'missing'}. {each.get('Warning', '')}")
    return run


def _from_json(output: str) -> DcgmRun:
    outer = [document for document, _ in json_objects(output, r'\{\s*"')]
    documents = [each or {} for document in outer for each in _iterations(document)]
    roots = [next((document[key] for key in ROOTS if key in document), None) for document in documents]
    if not documents or not all(isinstance(root, dict) for root in roots):
        return _salvage(output)
    results: list[DcgmResult] = []
    about: dict[str, Any] = {}
    errors: list[str] = []
    for document, root in zip(documents, roots, strict=True):
        assert isinstance(root, dict)
        about |= document | root
        errors += map(str, _listed((document | root).get("runtime_error")))
        results += _json_results(root)
    about |= about.get("metadata", {})
    error = " ".join(dict.fromkeys(errors)) or None
    run = DcgmRun(tuple(results), runtime_error=error, damage=_json_damage(output, results, error))
    return _with_overall_results(_with_metadata(run, about), outer)


@dataclass
class _Verdict:
    """A row that states a result, with the rows of remarks below it."""

    test: str
    title: str
    status: str
    gpus: list[int] | None
    everyone: bool
    remarks: list[list[str]] = field(default_factory=list)

    def texts(self, kinds: tuple[str, ...]) -> list[str]:
        # The table wraps in the middle of words, so a full cell continues without a space.
        return [
            brief("".join(cell.ljust(_CELL_WIDTH) for cell in cells), 2000)
            for kind, *cells in self.remarks
            if kind in kinds
        ]

    def results(self, gpu_count: int) -> Iterator[DcgmResult]:
        errors = [(first(r"^GPU ?(\d+)\b", text), DcgmError(text)) for text in self.texts(("Warning", "Error"))]
        every, info = tuple(error for _, error in errors), tuple(self.texts(("Info",)))
        gpus = self.gpus
        if not gpus and self.everyone:
            gpus = list(range(gpu_count))
        if not gpus:
            yield DcgmResult(self.test, self.title, None, self.status, every, info)
            return
        for gpu in gpus:
            own = tuple(error for about, error in errors if about in (None, str(gpu)) or len(gpus) == 1)
            if not own and self.status == "fail":  # One GPU's error ended the test for all.
                own = every
            yield DcgmResult(self.test, self.title, gpu, self.status, own, info)
        for about, error in errors:
            if about is not None and int(about) not in gpus and len(gpus) > 1:
                yield DcgmResult(self.test, self.title, int(about), "pass", (error,))


_ROW = re.compile(r"\s*\| ([^|]*)\| ?(.*?)\s*(\|?)\s*")
_SECTION = re.compile(r"\s*[|+]-+\s+(\w[\w ]*?)\s+-+\+")
_RULE = re.compile(r"\s*\+-{5,}\+-{5,}\+\s*")
_RESULT = re.compile(r"(?:(GPU|CPU) ?(\d+): )?(Pass|Fail|Warn|Skip|Not Run)(?: - (All|GPUs?: [\d, ]+))?")


class _Table:
    """The lines of DCGM's tables, as they are read."""

    def __init__(self) -> None:
        self.verdicts: list[_Verdict] = []
        self.strange: list[str] = []
        self.category = self.title = ""
        self.rules = self.headers = 0

    @property
    def is_open(self) -> bool:
        return self.rules % 2 == 1

    def read(self, line: str) -> None:
        if section := _SECTION.match(line):
            self.category, self.title = section[1], ""
        elif _RULE.fullmatch(line):
            self.rules += 1
        elif self.category == "Metadata":
            return
        elif row := _ROW.fullmatch(line):
            self._read_row(line, row[1].strip(), row[2])
        elif self.verdicts and self.is_open and "|" in line and "=====" not in line:
            self.strange.append(line)

    def _read_row(self, line: str, label: str, cell: str) -> None:
        if (label, cell.strip()) == ("Diagnostic", "Result"):
            self.headers += 1
        elif self.title and (remark := first(r"^(Warning|Error|Info)\b", label)):
            self.verdicts[-1].remarks.append([remark, cell])
        elif (label or self.title) and (result := _RESULT.fullmatch(cell.strip())):
            self.title = label or self.title
            self._add_verdict(result)
        elif self.title and not label and self.verdicts[-1].remarks:
            self.verdicts[-1].remarks[-1].append(cell)
        elif self.is_open or not self.headers:  # Outside DCGM's table, it is a row of another tool's.
            self.strange.append(line)

    def _add_verdict(self, result: re.Match[str]) -> None:
        entity, number, word, scope = result.groups()
        status = "skip" if word == "Not Run" else word.lower()
        gpus = []
        if entity != "CPU":
            gpus = [int(n) for n in re.findall(r"\d+", number or scope or "")]
        elif status not in ("warn", "fail"):
            return
        self.verdicts.append(_Verdict(_test_name(self.category, self.title), self.title, status, gpus, scope == "All"))

    def damage(self, output: str) -> str | None:
        tables = max(self.headers, output.count("Successfully ran diagnostic"), 1)
        started = re.findall(r"Running iteration (\d+) of (\d+)", output)
        if started and "Aborting the iterative runs" not in output and tables < int(started[-1][1]):
            return f"it stopped after {tables} of {started[-1][1]} iterations"
        if self.rules < 2 * tables:
            return "the table is cut off: its opening or closing rule is missing"
        return unread(self.strange)


def _errors_in(output: str) -> str | None:
    return " ".join(dict.fromkeys(re.findall(r"^Error: .*", output, re.MULTILINE))).strip() or None


def _from_table(output: str) -> DcgmRun:
    table = _Table()
    for line in output.splitlines():
        table.read(line)
    if not table.verdicts:
        raise ParseError(
            f"DCGM's table holds no result; it is cut off or of another command: {brief(output, 200)}. " + _WHAT_WE_READ
        )
    ids = tuple(re.findall(r"\w+", first(r"GPU Device IDs Detected *\|((?:.*\n *\| +\|)*[^|]*)", output) or ""))
    rows = [result for verdict in table.verdicts for result in verdict.results(len(ids))]
    itemised = {(row.test, row.status) for row in rows if row.gpu is not None}
    itemised |= {(row.test, "fail") for row in rows if row.gpu is not None and row.errors}
    # Version 4 puts a summary above the GPUs' own rows. It adds something only if they do not explain it.
    results = [row for row in rows if row.gpu is not None or row.errors or (row.test, row.status) not in itemised]
    run = DcgmRun(
        tuple(results),
        first(r"DCGM Version *\|([^|]*)", output),
        first(r"Driver Version Detected *\|([^|]*)", output),
        ids,
        _errors_in(output),
        table.damage(output),
    )
    return _ended_by(run, first(r"^(Aborting the iterative runs.*)", output))


def _with_busy(run: DcgmRun) -> DcgmRun:
    """nvbandwidth has one status for all GPUs. So where one was busy, the others fail too, without a word."""
    results = list(run.results)
    said = [error for result in results if result.test == "nvbandwidth" for error in result.errors]
    if said and all(error.busy for error in said):
        for n, each in enumerate(results):
            if (each.test, each.status) == ("nvbandwidth", "fail") and not each.errors:
                results[n] = replace(each, errors=(said[0],))
    return replace(run, results=tuple(results), refused=DcgmError(run.runtime_error or "").busy)


@parser("dcgmi diag")
def parse_dcgm(output: str) -> DcgmRun:
    output = without_prefixes(output)
    if any(f'"{root}"' in output for root in ROOTS) or re.search(r'"(?:results|Overall Result)"\s*:', output):
        return _with_busy(_from_json(output))
    if TABLE_ROW.search(output):
        return _with_busy(_from_table(output))
    if (errors := _errors_in(output)) and "XID" in errors:
        return DcgmRun(runtime_error=errors)
    raise ParseError(f"neither the JSON nor the table of dcgmi diag: {brief(output, 300)}. {_WHAT_WE_READ}")


def parse_discovery(output: str) -> dict[str, int]:
    """DCGM's id of each GPU UUID, from `dcgmi discovery -l`."""
    rows = re.findall(r"^\| (\d+) +\| Name:(?:.*\n\| +\|)+? Device UUID: (GPU-[\w-]+)", output, re.MULTILINE)
    return {uuid: int(number) for number, uuid in rows}
