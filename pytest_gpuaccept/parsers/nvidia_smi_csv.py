"""`nvidia-smi --query-gpu` and `--query-remapped-rows`. Each row is put as the XML would have it, and read as that."""

import csv
import re
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.parsers import parser
from pytest_gpuaccept.parsers.lines import unread
from pytest_gpuaccept.parsers.nvidia_smi import CLOCK_EVENTS, LOST, SmiPart, status_of

_LINK, _REASON = "pci/pci_gpu_link_info/", "clocks_event_reasons/clocks_event_reason_"
_FABRIC_HEALTH = (
    "summary", "bandwidth", "route_recovery_in_progress", "route_unhealthy", "access_timeout_recovery",
    "incorrect_configuration", "partition_assigned",
)  # fmt: skip
_IDENTITY = {
    "name": "product_name",
    "uuid": "uuid",
    "serial": "serial",
    "pci.bus_id": "pci/pci_bus_id",
    "pci.device_id": "pci/pci_device_id",
    "vbios_version": "vbios_version",
}
_FLAGS = {
    "remapped_rows.pending": "remapped_rows/remapped_row_pending",
    "remapped_rows.failure": "remapped_rows/remapped_row_failure",
    "retired_pages.pending": "retired_pages/pending_retirement",
    "ecc.errors.uncorrected.aggregate.sram.thresholdexceeded": "ecc_errors/aggregate/sram_threshold_exceeded",
    "reset_status.reset_required": "gpu_reset_status/reset_required",
}
_PATHS = {
    **_IDENTITY,
    **_FLAGS,
    "memory.total": "fb_memory_usage/total",
    "persistence_mode": "persistence_mode",
    "mig.mode.current": "mig_mode/current_mig",
    "ecc.mode.current": "ecc_mode/current_ecc",
    "ecc.errors.corrected.aggregate.total": "ecc_errors/aggregate/all_correctable",
    "gpu_recovery_action": "gpu_recovery_action",
    "inforom.checksum_validation": "inforom_validation",
    "remapped_rows.correctable": "remapped_rows/remapped_row_corr",
    "remapped_rows.uncorrectable": "remapped_rows/remapped_row_unc",
    "retired_pages.single_bit_ecc.count": "retired_pages/multiple_single_bit_retirement/retired_count",
    "retired_pages.double_bit.count": "retired_pages/double_bit_retirement/retired_count",
    "pcie.link.gen.max": _LINK + "pcie_gen/max_link_gen",
    "pcie.link.width.current": _LINK + "link_widths/current_link_width",
    "pcie.link.width.max": _LINK + "link_widths/max_link_width",
    "enforced.power.limit": "power_readings/enforced_power_limit",
    "power.limit": "power_readings/power_limit",
    "power.default_limit": "power_readings/default_power_limit",
    "temperature.gpu": "temperature/gpu_temp",
    "fabric.state": "fabric/state",
    "fabric.status": "fabric/status",
    **{f"fabric.health.{name}": f"fabric/health/{name}" for name in _FABRIC_HEALTH},
    **{f"clocks_event_reasons.{name}": _REASON + name for name in CLOCK_EVENTS},
}
_ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_serial": "serial",
    "gpu_bus_id": "pci.bus_id",
    "retired_pages.sbe": "retired_pages.single_bit_ecc.count",
    "retired_pages.dbe": "retired_pages.double_bit.count",
}
_EVENT_MASK = "clocks_event_reasons.active"
_UNCORRECTED = "ecc.errors.uncorrected."
_UNJUDGED = ("utilization.", "memory.", "power.", "clocks.", "clocks_event_", "ecc.", "pcie.", "temperature.", "fan.")
_OF_OTHER_QUERIES = {"pid", "process_name", "used_gpu_memory", "retired_pages.address", "retired_pages.cause"}
_COLUMN = re.compile(r"([A-Za-z][\w.]*)(?: \[[^\]]{1,10}\])?")
_VALUE = re.compile(
    r"-?\d[\d.,:/ -]*(?:[A-Za-z%]{1,3})?|0x\w+|[\dA-Fa-f][\dA-Fa-f.:]+\.[\dA-Fa-f]+|\[.*\]|N/A|P\d+|GPU-\S+|"
    r"Yes|No|None|(?:En|Dis)abled|(?:Not )?Active|Default|Completed|In Progress|Not Started|Success|(?:Unh|H)ealthy|"
    r"(?:GPU |Drain and )?Reset|(?:Node )?Reboot|Drain P2P|Recover IMEX Domain|True|False|Full|Degraded|"
    r"Limited Capacity|(?i:valid|corrupted)|(?:NVIDIA|Tesla|Quadro|GeForce|GRID|TITAN|A100)\b.*"
)
_WORDS = re.compile(r"[A-Z][\w ]{0,40}")
_LONGEST_LINE, _LONGEST_CELL = 20_000, 100
_MOST_UNNAMED = 16  # More rows than a node has GPUs are samples over time.
_ANY_GPU = ""  # Whose such samples are.


def _cells(line: str, delimiter: str) -> list[str]:
    """A spreadsheet quotes cells, fills rows up with empty ones, and may take a whole line for one cell."""
    line = line.strip("\ufeff ;\t").replace("\0", "")[:_LONGEST_LINE]
    if line.count('"') == 2 and line.startswith('"') and line.endswith('"'):
        line = line[1:-1]
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _columns(cells: list[str]) -> list[str] | None:
    """The fields that a header names, or None if it is no header of ours."""
    found = [_COLUMN.fullmatch(cell) for cell in cells]
    if not all(found):
        return None
    names = [each[1].lower().replace("clocks_throttle_", "clocks_event_") for each in found if each]
    names = [_ALIASES.get(name, name) for name in names]
    is_ours = any(name in _PATHS or name == "driver_version" or name.startswith(_UNJUDGED) for name in names)
    return names if is_ours and not _OF_OTHER_QUERIES & set(names) else None


def _looks_like_values(cells: list[str]) -> bool:
    values = sum(bool(_VALUE.fullmatch(cell[:_LONGEST_CELL])) for cell in cells)
    return values > 0 and 2 * values >= len(cells)


def _put(gpu: Element, path: str, text: str) -> None:
    for tag in path.split("/"):
        child = gpu.find(tag)
        gpu = SubElement(gpu, tag) if child is None else child
    gpu.text = text


def _uncorrected(row: dict[str, str], period: str) -> str | None:
    """The columns overlap, and the total may be left out. So the largest counts."""
    cells = [cell for name, cell in row.items() if name.startswith(_UNCORRECTED + period) and name not in _FLAGS]
    shown = [cell for cell in cells if cell.strip("[]") not in ("N/A", "Not Supported")]
    largest = max((int(cell) for cell in shown if cell.isdecimal()), default=0)
    if largest or all(cell.isdecimal() for cell in shown):
        return str(largest) if shown else None
    return next(cell for cell in shown if not cell.isdecimal())


def _put_clock_events(gpu: Element, mask: str) -> None:
    """Those that have no column of their own."""
    bits = int(mask, 16) if re.fullmatch("0x[0-9A-Fa-f]{16}|0", mask) else None
    for name, bit in CLOCK_EVENTS.items():
        if gpu.find(_REASON + name) is not None:
            continue
        if bits is None:
            _put(gpu, _REASON + name, "unreadable")
        else:
            _put(gpu, _REASON + name, "Active" if bits & bit else "Not Active")


def _element(row: dict[str, str]) -> Element:
    gpu = Element("gpu")
    if "fabric.state" not in row and "N/A" not in row.get("fabric.health.summary", "N/A"):
        row = {"fabric.state": "Completed", "fabric.status": "Success", **row}  # Only then is there a summary.
    for name, cell in row.items():
        if name in _FLAGS:
            _put(gpu, _FLAGS[name], {"0": "No", "1": "Yes"}.get(cell, cell))
        elif name in _PATHS and not (name in _IDENTITY and cell.startswith("[")):
            _put(gpu, _PATHS[name], re.sub(r"(?<=\d),(?=\d\d?(?: |$))", ".", cell))  # A decimal comma.
        elif LOST.search(cell) and not name.startswith("pci."):  # Some sandboxes hide the PCI address so.
            SubElement(gpu, "other").text = cell
    if (mask := row.get(_EVENT_MASK)) and "N/A" not in mask and "Not Supported" not in mask:
        _put_clock_events(gpu, mask)
    for period in ("volatile", "aggregate"):
        if count := _uncorrected(row, period):
            _put(gpu, f"ecc_errors/{period}/all_uncorrectable", count)
    return gpu


def _is_read(name: str, cell: str) -> bool:
    return name in _PATHS or name == _EVENT_MASK or name.startswith(_UNCORRECTED) or cell.startswith("[")


@dataclass
class _Table:
    columns: list[str]
    delimiter: str
    rows: list[list[str]] = field(default_factory=list)
    odd: list[str] = field(default_factory=list)
    is_open: bool = True  # Until the next command. Rows after that are of a query whose header is not known.
    stray: str | None = None  # A line that is no value, in a table of one column.

    def read(self, line: str, *, may_be_cut: bool) -> None:
        cells = _cells(line, self.delimiter)
        if not _looks_like_values(cells):
            if "nvidia-smi" in line or len(self.columns) == 1:
                self.stray = line if self.is_open and _WORDS.fullmatch(line.strip()) else None
                self.is_open = False
        elif self.stray and len(cells) == 1:  # The rows go on, so that was a value which we do not know.
            self.odd.append(self.stray)
            self.rows.append(cells)
            self.is_open, self.stray = True, None
        elif self.is_open and len(cells) == len(self.columns) and not (may_be_cut and self._ends_early(cells)):
            self.rows.append(cells)
        elif len(cells) > 1 or (self.is_open and may_be_cut):
            self.odd.append(line)

    def _ends_early(self, cells: list[str]) -> bool:
        """Of a last line without its line break. Half a value could blame the GPU."""
        if self.rows:
            return self.rows[-1][-1] != cells[-1] and self.rows[-1][-1].startswith(cells[-1])
        column = self.columns[-1]
        if column == "memory.total" or column.endswith("power.limit"):
            return not cells[-1].endswith(("MiB", "W"))
        return column == "pcie.link.width.current" and cells[-1] == "1"

    def _identity(self, row: dict[str, str], place: int) -> str:
        for name in ("index", "uuid", "pci.bus_id", "serial"):
            if name in row and not row[name].startswith("["):
                return row[name]
        if row.get("count", "").isdecimal() and 0 < int(row["count"]) <= len(self.rows):
            return str(place % int(row["count"]))
        return str(place) if len(self.rows) <= _MOST_UNNAMED else _ANY_GPU

    def part(self) -> SmiPart:
        samples: dict[str, list[GpuStatus]] = {}
        statuses: dict[tuple[str, ...], GpuStatus] = {}  # Most samples repeat, and are read once.
        places: dict[str, int] = {}
        rows = [dict(zip(self.columns, cells, strict=True)) for cells in self.rows]
        for n, row in enumerate(rows):
            gpu = self._identity(row, n)
            place = places.setdefault(gpu, len(places))
            index = int(row["index"]) if row.get("index", "").isdecimal() else place
            read = {name: cell for name, cell in row.items() if _is_read(name, cell)}
            key = (str(index), *read, *read.values())
            if key not in statuses:
                statuses[key] = status_of(index, _element(read))
            samples.setdefault(gpu, []).append(statuses[key])
        first_row = rows[0] if rows else {}
        attached = int(first_row["count"]) if first_row.get("count", "").isdecimal() else None
        version = first_row.get("driver_version", "")
        return SmiPart(
            tuple(map(tuple, samples.values())),
            is_numbered="index" in self.columns or len(samples) == attached,
            attached=attached,
            version=version if version[:1].isdecimal() else None,
            damage=unread(self.odd) or (None if rows else "it has a header, but no row"),
            is_a_list=_ANY_GPU not in samples,
        )


def _header(line: str) -> _Table | None:
    for delimiter in ",;\t":
        if columns := _columns(_cells(line, delimiter)):
            return _Table(columns, delimiter)
    return None


def is_header(line: str) -> bool:
    """Other programs also write headers such as `index, name`, so this alone does not mark nvidia-smi's output."""
    return _header(line) is not None


@parser("nvidia-smi --query-gpu")
def parse_csv(output: str) -> list[SmiPart]:
    """One for each header. Without it, nothing says what a column is."""
    tables: list[_Table] = []
    lines = re.split(r"[\r\n]", output)
    for n, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        if re.match(r'[\ufeff" ]*[a-z]', line) and (table := _header(line)):
            tables.append(table)
        elif tables and re.match(r"[a-z]\w*, .*\b(?:pid|retired_pages\.address)\b|pid, ", line):
            tables.append(_Table([], ","))  # Another query, whose rows are not ours.
        elif tables and tables[-1].columns:
            tables[-1].read(line, may_be_cut=n == len(lines))
    # A single word, such as `name`, may be any program's.
    return [table.part() for table in tables if len(table.columns) > 1 or table.rows or table.odd]
