"""A simulated port's partition keys and GIDs, and what mlxlink says of its cable."""

import json
import re
import zlib

from pytest_gpuaccept.probes.tools import Command, Completed
from pytest_gpuaccept.simulation.world import PciPart, World

LINK_LOCAL, NO_GID = "fe80:0000:0000:0000:0200:00ff:fe00:0001", ":".join(["0000"] * 8)
IPV4 = "0000:0000:0000:0000:0000:ffff:c000:0201"
VIRTUAL_FUNCTION = "0x101c"


def gid(index: int, address: str, version: str = "RoCE v2") -> dict[str, str]:
    """Files below the port's folder."""
    return {f"gids/{index}": address, f"gid_attrs/types/{index}": version}


def settings(layer: str) -> dict[str, str]:
    if layer == "InfiniBand":
        return {"pkeys/0": "0xffff", "pkeys/1": "0x0000"}
    if layer != "Ethernet":
        return {}
    files = {"hw_counters/local_ack_timeout_err": "0", "hw_counters/roce_adp_retrans": "0"}
    for index, address in enumerate((LINK_LOCAL, LINK_LOCAL, IPV4, IPV4)):
        files |= gid(index, address, "RoCE v2" if index % 2 else "IB/RoCE v1")
    return files


def cable_serial(world: World, nic: PciPart) -> str:
    return f"SIMCABLE{zlib.crc32(f'{world.seed} {nic.address}'.encode()):08X}"


def mlxlink(world: World, command: Command, *, after_loads: bool) -> Completed:
    """It opens a PCI address, or an RDMA device by a name such as the driver gives. A function has one port."""
    argv = command.argv
    device = argv[argv.index("-d") + 1]

    def refusal(said: str, before: str = "") -> Completed:
        return Completed(argv, 1, "\x1b[31m \n\x1b[0m \n", f"{before}-E- {said}\n")

    is_name = re.match(r"(mlx[45]_|mthca)[0-9a-f]", device)
    nic = next((nic for nic in world.nics if device == (nic.name if is_name else nic.address)), None)
    if nic is None:
        return refusal(
            f'Failed to open device: "{device}", Invalid argument', f"Unable to parse device name {device}\n"
        )
    if nic.files.get("device") == VIRTUAL_FUNCTION:
        return refusal("Device is not supported")
    if "-p" in argv and (port := argv[argv.index("-p") + 1]) != "1":
        return refusal(f"Please Provide the Physical Device of Port {port}")
    return Completed(argv, 0, _cable_report(world, nic, after_loads))


def _cable_report(world: World, nic: PciPart, after_loads: bool) -> str:
    is_down = any(name.endswith("/state") and "DOWN" in text for name, text in nic.files.items())
    sections = {
        "Operational Info": {"State": "Polling" if is_down else "Active", "Width": "4x"},
        "Troubleshooting Info": {
            "Status Opcode": "2" if is_down else "0",
            "Recommendation": "Negotiation failure" if is_down else "No issue was observed",
        },
        "Physical Counters and BER Info": {
            "Time Since Last Clear [Min]": "1443.0" if after_loads else "1440.0",
            "Effective Physical Errors": "0",
            "Effective Physical BER": "15E-255",
            "Raw Physical BER": "6E-10",
            "Raw Physical Errors Per Lane": "2600000,4100000,1900000,1800000",
        },
        "Module Info": {
            "Vendor Part Number": "SIMULATED",
            "Vendor Serial Number": cable_serial(world, nic),
            "Temperature [C]": "52 [-10..80]",
            "Rx Power Current [dBm]": "1.9,2.3,1.6,2.1 [-8.5..6]",
            "Tx Power Current [dBm]": "1.4,1.7,1.5,1.2 [-6.5..6]",
        },
    }
    changes = nic.cable | nic.cable_after if after_loads else nic.cable
    output = {title: {name: changes.get(name, text) for name, text in own.items()} for title, own in sections.items()}
    return json.dumps({"result": {"output": output}, "status": {"code": 0, "message": "success"}}, indent=1)
