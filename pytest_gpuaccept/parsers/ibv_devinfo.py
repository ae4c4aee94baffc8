"""The output of `ibv_devinfo`, as the facts that sysfs gives. Only with -v does it show a port's rate."""

import re

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Nic, NicKind
from pytest_gpuaccept.parsers import first, parser
from pytest_gpuaccept.parsers.ibstat import KINDS, Adapter, Listing, listings, port_name

ADAPTER = r"^[ \t]*hca_id:[ \t]+([\w.:-]+)[ \t]*$"
_AMAZON = "0x1d0f"
_STATES = {"ACTIVE": "ACTIVE", "ACTIVE_DEFER": "ACTIVE_DEFER", "DOWN": "DOWN", "INIT": "INIT", "ARMED": "ARMED"}


def _field(name: str, text: str, value: str = r"(\S+)") -> str | None:
    return first(rf"^[ \t]*{name}:[ \t]+{value}", text)


def _port(adapter: str, number: int, text: str, about: str) -> Nic | None:
    state = _STATES.get(_field("state", text, r"PORT_(\w+) \(") or "")
    kind: NicKind | None = KINDS.get(_field("link_layer", text))
    if _field("vendor_id", about) == _AMAZON:
        kind = "efa"
    is_cut = _field("max_mr_size", about) and not _field("active_speed", text, r"(.*\))")
    if not (state and kind) or is_cut:
        return None
    lanes, per_lane = _field("active_width", text, r"(\d+)X"), _field("active_speed", text, r"(\d+\.?\d*) Gbps")
    physical = _field("phys_state", text, r"([A-Z_]+)")
    return Nic(
        port_name(adapter, number),
        kind,
        number,
        state,
        physical and physical.title().replace("_", ""),
        int(lanes) * float(per_lane) if lanes and per_lane else None,
        firmware=_field("fw_ver", about),
        board_id=_field("board_id", about),
    )


def _adapter(name: str, text: str) -> Adapter:
    about, *ports = re.split(r"^[ \t]*port:[ \t]+(\d{1,3})[ \t]*$", text, flags=re.MULTILINE)
    read = [_port(name, int(number), each, about) for number, each in zip(ports[::2], ports[1::2], strict=True)]
    is_whole = all(read) and len(read) == int(_field("phys_port_cnt", about, r"(\d+)") or 1)
    return Adapter(
        name, tuple(filter(None, read)), is_whole, _field("vendor_part_id", about), _field("sys_image_guid", about)
    )


@parser("ibv_devinfo")
def parse_ibv_devinfo(output: str) -> list[Listing]:
    before, *fields = re.split(ADAPTER, output, flags=re.MULTILINE)
    if not fields:
        raise ParseError("it lists no adapter. Save the output of `ibv_devinfo -v`")
    damage = "the heading of its first adapter is lost" if _field("state", before, r"(PORT_)") else None
    if failure := first(r"^(Failed to (?:open device|query (?:device|port \d+) props))", output):
        damage = f"it says '{failure}'"
    return listings(map(_adapter, fields[::2], fields[1::2]), damage)
