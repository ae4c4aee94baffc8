"""The output of `ibstat` and of `ibstatus`, as the facts that sysfs gives."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Nic, NicKind
from pytest_gpuaccept.parsers import first, parser

ADAPTER = r"^[ \t]*CA:? '([\w.:-]+)'[ \t]*$"
IBSTATUS_PORT = r"^[ \t]*Infiniband device '([\w.:-]+)' port (\d{1,3}) status:[ \t]*$"
KINDS: dict[str | None, NicKind] = {"InfiniBand": "infiniband", "IB": "infiniband", "Ethernet": "roce"}
_STATES = {"Active": "ACTIVE", "Down": "DOWN", "Initializing": "INIT", "Armed": "ARMED"}
_HEADING_LOST = "the heading of its first adapter is lost"


class Adapter(NamedTuple):
    name: str
    ports: tuple[Nic, ...]
    is_whole: bool
    type: str | None = None  # Such as MT4129.
    system_guid: str | None = None  # The functions of one card share it.


@dataclass
class Listing:
    """What one run of the tool showed."""

    adapters: dict[str, Adapter]
    damage: str | None = None

    @property
    def nics(self) -> list[Nic]:
        return [nic for adapter in self.adapters.values() for nic in adapter.ports]


def port_name(adapter: str, number: int) -> str:
    return adapter if number == 1 else f"{adapter}:{number}"


def listings(adapters: Iterable[Adapter], damage: str | None) -> list[Listing]:
    """An adapter that comes again begins the output of another run."""
    found = [Listing({}, damage)]
    for adapter in adapters:
        if adapter.name in found[-1].adapters:
            found.append(Listing({}))
        found[-1].adapters[adapter.name] = adapter
        if not adapter.is_whole:
            found[-1].damage = f"the ports of {adapter.name} are cut off, or have a line that was not understood"
    return found


def _port(adapter: str, number: int, text: str, firmware: str | None) -> Nic | None:
    state, kind = _STATES.get(first(r"^[ \t]*State: (.*)", text) or ""), KINDS.get(first(r"Link layer: (\w+)", text))
    rate = first(r"^[ \t]*Rate: (\d+\.?\d*)(?: \(\w+\))? *$", text)
    if not (state and kind and rate) or text.count("Physical state: ") > 1:
        return None
    physical, guid = first(r"Physical state: (.*)", text), first(r"Port GUID: (\S+)", text)
    return Nic(port_name(adapter, number), kind, number, state, physical, float(rate), firmware=firmware, guid=guid)


def _adapter(name: str, text: str) -> Adapter:
    about, *ports = re.split(r"^[ \t]*Port (\d{1,3}):[ \t]*$", text, flags=re.MULTILINE)
    firmware = first(r"Firmware version: (.*)", about)
    read = [_port(name, int(number), each, firmware) for number, each in zip(ports[::2], ports[1::2], strict=True)]
    is_whole = all(read) and len(read) == int(first(r"Number of ports: (\d+)", about) or 1)
    system_guid = first(r"System image GUID: (\S+)", about)
    return Adapter(name, tuple(filter(None, read)), is_whole, first(r"CA type: (.*)", about), system_guid)


@parser("ibstat")
def parse_ibstat(output: str) -> list[Listing]:
    before, *fields = re.split(ADAPTER, output, flags=re.MULTILINE)
    if not fields:
        raise ParseError("it lists no adapter. Save the output of `ibstat`, without arguments")
    return listings(map(_adapter, fields[::2], fields[1::2]), _HEADING_LOST if "Physical state:" in before else None)


def _ibstatus_port(adapter: str, number: str, text: str) -> Adapter:
    name, kind = port_name(adapter, int(number)), KINDS.get(first(r"link_layer:[ \t]+(\w+)", text))
    state, rate = first(r"^[ \t]*state:[ \t]+\d: (\w+)", text), first(r"^[ \t]*rate:[ \t]+(\d+\.?\d*) Gb/sec", text)
    if not (state and kind) or text.count("phys state:") > 1:
        return Adapter(name, (), is_whole=False)
    physical = first(r"phys state:[ \t]+\d: (\w+)", text)
    return Adapter(name, (Nic(name, kind, int(number), state, physical, float(rate) if rate else None),), is_whole=True)


@parser("ibstatus")
def parse_ibstatus(output: str) -> list[Listing]:
    before, *fields = re.split(IBSTATUS_PORT, output, flags=re.MULTILINE)
    if not fields:
        raise ParseError("it lists no port. Save the output of `ibstatus`, without arguments")
    ports = map(_ibstatus_port, fields[::3], fields[1::3], fields[2::3])
    return listings(ports, _HEADING_LOST if "phys state:" in before else None)
