"""`mlxlink -m -c` and its open build mstlink, as JSON or as text."""

import json
import re
from typing import Any, NamedTuple

from msgspec import Struct

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import NicKind
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.parsers import NUMBER, first, parser
from pytest_gpuaccept.parsers.pieces import cut_at, json_and_text

_NO_ERRORS = 1e-250  # A link without errors reads 15E-255.
_NO_INFORMATION = 1023  # A status that mlxlink shows as it shows 0.
_LANE_GBIT_PER_S = {
    "SDR": 2.5, "DDR": 5, "QDR": 10, "FDR10": 10, "FDR": 14, "EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200,
}  # fmt: skip
_HEADING = re.compile(r"^[ \t]*Operational Info\b", re.MULTILINE)
_COMMAND = re.compile(r"\bm(?:lx|st)link\b.{0,200}? (?:-d|--device)[ =](?:\S*/)?([\w:.-]+)")
_ERROR_FIELDS = {
    "raw": ("Raw Physical BER", "Raw Physical Errors Per Lane"),
    "effective": ("Effective Physical BER", "Effective Physical Errors"),
    "symbol": ("Symbol BER", "Symbol Errors"),
}


class Levels(NamedTuple):
    """A reading of each lane, and the module's own limits for it."""

    lanes: tuple[float, ...]
    limits: tuple[float, float] | None = None


class BitErrors(NamedTuple):
    """Since the counters were last cleared."""

    rate: float | None
    total: int | None


class PortReport(Struct, frozen=True):
    state: str
    width: int | None = None
    status_opcode: int | None = None
    recommendation: str | None = None
    serial: str | None = None
    part_number: str | None = None
    minutes_since_clear: float | None = None
    errors: dict[str, BitErrors] = {}  # Raw ones, before correction; effective and symbol ones, after it.
    light_dbm: dict[str, Levels] = {}  # Rx and Tx. A copper cable has none.
    temperature_c: Levels | None = None
    kind: NicKind | None = None
    gbit_per_s: float | None = None  # Of all its lanes.


class PortOutput(NamedTuple):
    text: str
    name: str | None  # Only the command line before the output gives it.


def _text_of(value: Any) -> str:
    """Lanes come as a list or as one string, by the field and the version."""
    return ",".join(map(str, value.get("values", ()))) if isinstance(value, dict) else str(value)


def _json_fields(output: str) -> dict[str, str]:
    document = json.JSONDecoder().raw_decode(output)[0]
    if (status := document.get("status", {})).get("code") and not document.get("result"):
        raise ParseError(f"mlxlink failed: {brief(str(status.get('message')), 200)}")
    sections = document["result"]["output"].values()
    return {name: _text_of(value) for each in sections if isinstance(each, dict) for name, value in each.items()}


def _fields(output: str) -> dict[str, str]:
    if len(re.findall(r'(?:^[ \t]*|")Operational Info\b', output, re.MULTILINE)) > 1:
        raise ParseError("the output of mlxlink is of several ports")
    if not _HEADING.search(output) and (start := re.search(r"^[ \t]*\{", output, re.MULTILINE)):
        return _json_fields(output[start.end() - 1 :])  # Error text can precede it.
    lines = (line.partition(":") for line in reversed(output.splitlines()))  # Other output may follow.
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


def _levels(text: str) -> Levels | None:
    """Such as `3.583,3.253 [-9.914..6.999]`. A lane without any light may read -inf."""
    values, _, bracket = text.partition("[")
    lanes = tuple(float(each) for each in re.findall(rf"{NUMBER}|-inf", values))
    limits = [float(each) for each in re.findall(r"-?\d+(?:\.\d+)?", bracket)]
    if len(limits) == 2 and limits[0] < limits[1]:
        return Levels(lanes, (limits[0], limits[1])) if lanes else None
    return Levels(lanes) if any(lanes) else None  # A cable without sensors reads zeros.


def _number(text: str) -> float | None:
    if text in ("", "N/A"):
        return None
    if not re.fullmatch(NUMBER, text):
        raise ValueError(f"'{brief(text, 40)}' is not a number")
    return float(text)


def _bit_errors(rate_text: str, counts_text: str) -> BitErrors:
    rate, counts = _number(rate_text), re.findall(r"\d+", counts_text)
    if rate and rate < _NO_ERRORS:
        rate = 0.0
    return BitErrors(rate, sum(map(int, counts)) if counts else None)


def _speed(speed: str, lanes: int | None) -> tuple[NicKind | None, float | None]:
    """InfiniBand's speed is that of a lane, and Ethernet's that of the link."""
    if generation := first(r"^(?:IB-)?([A-Z]DR(?:10)?)$", speed):
        per_lane = _LANE_GBIT_PER_S.get(generation)
        return "infiniband", per_lane * lanes if per_lane and lanes else None
    if found := re.match(r"(?:BaseTx?)?(\d+(?:\.\d+)?)([MGT])", speed):
        return "roce", float(found[1]) * {"M": 1e-3, "G": 1, "T": 1e3}[found[2]]
    return None, None


@parser("mlxlink")
def parse_mlxlink(output: str) -> PortReport:
    fields = {name: value for name, value in _fields(output).items() if value not in ("", "N/A")}
    if "State" not in fields or "Operational Info" not in output:
        said = first(r"^-E- (.+)", output)
        raise ParseError(f"mlxlink failed: {brief(said, 200)}" if said else "the output of mlxlink has no link state")
    errors = {
        name: _bit_errors(fields.get(rate, ""), fields.get(count, "")) for name, (rate, count) in _ERROR_FIELDS.items()
    }
    light = {way: _levels(fields.get(f"{way} Power Current [dBm]", "")) for way in ("Rx", "Tx")}
    width, opcode = first(r"^(\d+)x", fields.get("Width", "")), _number(fields.get("Status Opcode", ""))
    lanes = int(width) if width else None
    if opcode == _NO_INFORMATION:
        opcode = 0
    return PortReport(
        fields["State"],
        lanes,
        None if opcode is None else int(opcode),
        fields.get("Recommendation", "").rstrip(". ") or None,
        fields.get("Vendor Serial Number", "").strip() or None,
        fields.get("Vendor Part Number", "").strip() or None,
        _number(fields.get("Time Since Last Clear [Min]", "")),
        {name: each for name, each in errors.items() if each != (None, None)},
        {way: levels for way, levels in light.items() if levels},
        _levels(fields.get("Temperature [C]", "")),
        *_speed(fields.get("Speed", ""), lanes),
    )


def _is_a_report(value: dict[str, Any]) -> bool:
    status = value.get("status")
    return isinstance(value.get("result"), dict) or (isinstance(status, dict) and "code" in status)


def port_outputs(output: str) -> list[PortOutput]:
    """Each port's output, in a text that may hold several. One without any is left whole."""
    outputs, name = [], None
    for text, document in json_and_text(output, _is_a_report):
        starts = sorted(found.start() for pattern in (_COMMAND, _HEADING) for found in pattern.finditer(text))
        pieces = cut_at(text, starts)
        for piece, following in zip(pieces, [*pieces[1:], document], strict=True):
            if command := _COMMAND.match(piece):
                name = command[1]
            has_output = following is not None and not _COMMAND.match(following)
            if _HEADING.match(piece):
                outputs.append(PortOutput(piece.partition('"Operational Info"')[0], name))
                name = None
            elif "-E- Failed to open" in piece or (not has_output and re.search(r"^-E- ", piece, re.MULTILINE)):
                outputs.append(PortOutput(piece, name))
                name = None
            if '"Operational Info"' in piece:  # JSON that is cut off.
                outputs.append(PortOutput("{" + piece[piece.index('"Operational Info"') :], name))
        if document:
            outputs.append(PortOutput(document, name))
            name = None
    return outputs or [PortOutput(output, None)]
