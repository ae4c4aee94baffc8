"""Which switch port each cable ends at: from ibnetdiscover on InfiniBand, and from lldpctl on Ethernet."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers import parser

_ADAPTER = re.compile(r'^Ca\s+\d+ "H-(\w+)".*\n((?:\[.*\n?)*)', re.MULTILINE)
_ITS_PORT = re.compile(
    r'^\[(?P<own>\d+)\]\S*\s+"S-(?P<id>\w+)"\[(?P<port>\d+)\].*?#.*?"(?P<name>.*)" lid \d+ (?P<rate>\S+)', re.MULTILINE
)
_LINE_OF_PORTS = re.compile(  # Of `ibnetdiscover -p`.
    r"^CA\s+\d+\s+(?P<own>\d+) 0x(?P<guid>\w+)\s+(?P<rate>\d+x \S+) - SW\s+\d+\s+(?P<port>\d+) 0x(?P<id>\w+) "
    r"\( '.*' - '(?P<name>.*)' \)",
    re.MULTILINE,
)


class SwitchPort(NamedTuple):
    switch_id: str  # Its GUID or chassis id. Names need not be unique.
    switch: str
    port: str
    rate: str | None = None


def guid_number(guid: str) -> int:
    """sysfs writes e09d:7303:007a:4bd8, and ibnetdiscover the same without colons."""
    return int(guid.replace(":", ""), 16)


def _switch_port(found: re.Match[str]) -> SwitchPort:
    managed = re.fullmatch(r"MF0;([^:]+):.*", found["name"])
    name = managed[1] if managed else f"{found['name']} 0x{found['id']}".strip()  # Unmanaged ones all have one name.
    return SwitchPort(found["id"], name, found["port"], found["rate"].replace(" ", ""))


@parser("ibnetdiscover")
def parse_ibnetdiscover(output: str) -> dict[tuple[int, int], SwitchPort]:
    """By each adapter's GUID and port number. Its description often holds no host name, so that is not used."""
    ends = [(guid, found) for guid, ports in _ADAPTER.findall(output) for found in _ITS_PORT.finditer(ports)]
    ends += [(found["guid"], found) for found in _LINE_OF_PORTS.finditer(output)]
    if not ends:
        raise ParseError("the output of ibnetdiscover lists no adapter on a switch")
    return {(guid_number(guid), int(found["own"])): _switch_port(found) for guid, found in ends}


def _neighbours(listed: Any) -> Iterator[tuple[str, Any]]:
    """A lone interface comes without the list."""
    for each in listed if isinstance(listed, list) else [listed]:
        yield from each.items()


def _chassis(chassis: Any) -> tuple[str, str]:
    """Its id and its name. If it has a name, that is the only key, and the rest lies below it."""
    if "value" in chassis.get("id", {}):
        return str(chassis["id"]["value"]), ""
    [(name, rest)] = chassis.items()
    return str(rest["id"]["value"]), name


def _port_name(port: Any) -> str:
    """Where the id is a MAC address or an index, the name on the switch's front is usually in the description."""
    port_id, description = str(port["id"]["value"]), port.get("descr")
    if description and port["id"].get("type") == "mac":
        return str(description)
    if description and description != port_id and port_id.isdigit():
        return f"{port_id} ({description})"
    return port_id


@parser("lldpctl")
def parse_lldp(output: str) -> dict[str, SwitchPort]:
    """Of `lldpctl -f json`, by interface. One that hears several neighbours is left out."""
    heard: dict[str, list[SwitchPort]] = {}
    for interface, neighbour in _neighbours(json.loads(output)["lldp"].get("interface", [])):
        chassis_id, name = _chassis(neighbour["chassis"])
        found = SwitchPort(chassis_id, name or chassis_id, _port_name(neighbour["port"]))
        heard.setdefault(interface, []).append(found)
    return {interface: own[0] for interface, own in heard.items() if len(own) == 1}
