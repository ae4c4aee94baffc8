"""An NVMe disk's health log, from smartctl as JSON or text, or from `nvme smart-log -o json`."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers import first, parser
from pytest_gpuaccept.parsers.pieces import cut_at, json_and_text

_KELVIN = 273
_TEXT_FIELDS = ("Available Spare", "Available Spare Threshold", "Percentage Used", "Media and Data Integrity Errors")
# In the order in which one report has them.
_LANDMARKS = re.compile(
    r"(\bsmartctl \d\.\d+ )|(^(?:Model Number|Device Model):)|(SMART/Health Information \(NVMe Log|Read NVMe SMART/H)",
    re.MULTILINE,
)
_PART_OF_JSON = re.compile(r'"(?:smartctl|json_format_version|critical_warning|avail_spare)"\s*:')
_STATUS_BITS = 0x7FF  # The status code and its type. The bits above say whether to try again.
_NOT_OFFERED = {  # The statuses of a disk that simply has no log, as a virtual one may.
    0x001: "Invalid Command Opcode",
    0x002: "Invalid Field in Command",
    0x00B: "Invalid Namespace or Format",
    0x015: "Operation Denied",
    0x109: "Invalid Log Page",
    0x286: "Access Denied",
}
_FAILED_READ = r"Read NVMe (?:SMART/Health Information|Identify Controller).* failed"
Refusal = Literal["not offered", "error"]


class HealthLog(Struct, frozen=True):
    critical_warning: int
    spare_percent: int
    spare_threshold_percent: int
    used_percent: int
    media_errors: int
    temperature_c: int | None = None


class DiskHealth(Struct, frozen=True):
    """Without a `log`, `problem` says why; and `refusal` is set if the disk itself refused."""

    log: HealthLog | None = None
    problem: str = ""
    refusal: Refusal | None = None
    device: str | None = None
    model: str | None = None
    serial: str | None = None


class DiskOutput(NamedTuple):
    text: str
    name: str | None  # Of the disk, by the command or the label right before it.


def refusal_in(message: str) -> Refusal | None:
    """Each version of each tool words it differently, but all end with the status."""
    if not (status := first(rf"(?:{_FAILED_READ}|NVMe status):.*[ (]0x([0-9a-f]{{1,4}})\)?\s*$", message)):
        return None
    return "not offered" if int(status, 16) & _STATUS_BITS in _NOT_OFFERED else "error"


def _number(value: Any) -> int:
    """nvme-cli gives large counters as text, in 2.3 with the locale's separators; and a warning with its bits."""
    if isinstance(value, str):
        return int(re.sub(r"[,.'\s]", "", value))
    return int(value["value"] if isinstance(value, dict) else value)


def _log(values: dict[str, Any], keys: tuple[str, str, str], zero_c: int) -> HealthLog:
    warning, spare, threshold, used, errors = (
        _number(values[key]) for key in ("critical_warning", *keys, "media_errors")
    )
    temperature = values.get("temperature")
    return HealthLog(warning, spare, threshold, used, errors, _number(temperature) - zero_c if temperature else None)


def _smartctl_text(output: str) -> DiskHealth:
    lines = (line.partition(":") for line in reversed(output.splitlines()))  # Other output may follow.
    fields = {name.strip(): value.strip() for name, _, value in lines}
    model, serial = fields.get("Model Number"), fields.get("Serial Number")
    if refusal := first(rf"({_FAILED_READ}.*)", output):
        return DiskHealth(None, refusal, refusal_in(refusal), None, model, serial)
    if "NVMe Log 0x02" not in output:
        raise ParseError("it holds no NVMe health log. Save the output of `sudo smartctl -xj` for an NVMe disk")
    counts = (int(re.sub(r"[,.%\s]", "", fields[name])) for name in _TEXT_FIELDS)
    spare, threshold, used, errors = counts
    log = HealthLog(int(fields["Critical Warning"], 16), spare, threshold, used, errors)
    return DiskHealth(log, model=model, serial=serial)


@parser("smartctl")
def parse_smartctl(output: str) -> DiskHealth:
    if '"smartctl"' not in output:
        return _smartctl_text(output)
    report = json.JSONDecoder().raw_decode(output, output.index("{"))[0]  # A prompt may stand around it.
    said = "\n".join(str(message["string"]) for message in report["smartctl"].get("messages", ()))
    device = report.get("device", {})
    if device.get("protocol", "NVMe") != "NVMe":
        raise ParseError("the output of smartctl is not of an NVMe disk")
    names = (device.get("name"), report.get("model_name"), report.get("serial_number"))
    name, model, serial = (str(each) if each else None for each in names)
    if values := report.get("nvme_smart_health_information_log"):
        log = _log(values, ("available_spare", "available_spare_threshold", "percentage_used"), 0)
        return DiskHealth(log, device=name, model=model, serial=serial)
    return DiskHealth(None, said or "smartctl shows no health log", refusal_in(said), name, model, serial)


@parser("nvme smart-log")
def parse_nvme_cli(output: str) -> DiskHealth:
    values = json.loads(output)
    if "error" in values:
        said = str(values["error"])
        if values.get("type") != "nvme":
            return DiskHealth(None, said, refusal_in(said))
        # From 2.5 the disk's status comes by its name, and mostly without its number.
        return DiskHealth(None, said, "not offered" if said.startswith(tuple(_NOT_OFFERED.values())) else "error")
    return DiskHealth(_log(values, ("avail_spare", "spare_thresh", "percent_used"), _KELVIN))


def parse_disk(output: str) -> DiskHealth:
    """Of either tool."""
    is_nvme_cli = output.startswith("{") and '"smartctl"' not in output
    return parse_nvme_cli(output) if is_nvme_cli else parse_smartctl(output)


def _is_a_report(value: dict[str, Any]) -> bool:
    is_refusal = "error" in value and set(value) <= {"error", "type", "value"} and "nvme" in str(value).lower()
    return isinstance(value.get("smartctl"), dict) or "avail_spare" in value or is_refusal


def _text_starts(text: str) -> Iterator[int]:
    """A report may lack its banner or its model, but has no landmark twice."""
    last = _LANDMARKS.groups
    for found in _LANDMARKS.finditer(text):
        rank = found.lastindex or 0
        if rank <= last:
            yield found.start()
        last = rank


def _name_before(text: str) -> str | None:
    last_line = text.rstrip().rpartition("\n")[2]
    return first(r"\b(nvme\d+)", last_line[-200:])


def disk_outputs(output: str) -> list[DiskOutput]:
    """Each disk's report, in a text that may hold several of either tool. One without any is left whole."""
    outputs = []
    for text, document in json_and_text(output, _is_a_report):
        pieces = cut_at(text, _text_starts(text))
        for before, piece in pairwise(pieces):
            outputs.append(DiskOutput(_PART_OF_JSON.split(piece)[0], _name_before(before)))
        if cut_off := _PART_OF_JSON.search(text):
            outputs.append(DiskOutput("{" + text[cut_off.start() :], None))
        if document:
            outputs.append(DiskOutput(document, _name_before(text)))
    return outputs or [DiskOutput(output, None)]
