"""The simulated node's serials, slots, DIMMs, disks, storage NICs and BMC, as sysfs and the tools show them."""

import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gpuaccept.probes.identity import UDEV_DMI
from pytest_gpuaccept.probes.tools import Command, Completed
from pytest_gpuaccept.simulation.world import PciPart, World, allowed_version

DMI = "sys/class/dmi/id"
BMC_VERSION = "sys/bus/platform/devices/ipmi_bmc.0/firmware_revision"
PROGRAMS = ("smartctl", "ipmitool", "ofed_info")
Files = Iterator[tuple[str, object]]
_SOUND_DISK = {
    "critical_warning": 0,
    "temperature": 35,
    "available_spare": 100,
    "available_spare_threshold": 10,
    "percentage_used": 1,
    "media_errors": 0,
}
_SOUND_SENSORS = (
    "Inlet Temp | 01h | ok | 7.1 | 22 degrees C",
    "Fan 1 | 30h | ok | 29.1 | 9100 RPM",
    "PSU 1 | 60h | ok | 10.1 | Presence detected",
)


def serial(world: World, part: str) -> str:
    return f"SIM{zlib.crc32(f'{world.seed} {part}'.encode()):010d}"


def guid(world: World, nic: PciPart) -> str:
    number = zlib.crc32(f"{world.seed} {nic.name}".encode())
    return f"0200:0000:{number >> 16:04x}:{number & 0xFFFF:04x}"


def dimms(world: World) -> tuple[int, int, int]:
    """Those of a healthy node: their number, the bytes of each, and their MT/s."""
    memory = world.sku.declared.memory
    count = memory.dimms or 32
    return count, math.ceil((memory.total or 256 << 30) / count / 2**30) << 30, int(memory.speed or 4800)


def udev_dimms(count: int, size_bytes: int, speed: int) -> str:
    keys = {"SIZE": size_bytes, "LOCATOR": "DIMM_{n}", "CONFIGURED_SPEED_MTS": speed}
    return "\n".join(
        f"E:MEMORY_DEVICE_{n}_{key}={value}".format(n=n) for n in range(count) for key, value in keys.items()
    )


def _disks(world: World) -> Files:
    sizes: Sequence[float] = world.sku.declared.disks.size or (3_840_755_982_336,)
    for n in range(world.nvme):
        identity = {"model": "Simulated NVMe", "serial": serial(world, f"nvme{n}"), "firmware_rev": "1.0.6"}
        yield from ((f"sys/class/nvme/nvme{n}/{name}", value) for name, value in identity.items())
        yield f"sys/block/nvme{n}n1/size", int(sizes[n % len(sizes)]) // 512
        yield f"dev/nvme{n}", ""


def storage_port(world: World, n: int) -> tuple[str, str]:
    """Its folder in sys/class, and that of its adapter."""
    nics = world.sku.declared.storage_nics
    kind, stem = ("net", "storage") if nics.kind == "ethernet" else ("infiniband", "mlx5_storage")
    name, address = nics.names[n] if nics.names else f"{stem}{n}", nics.pci[n] if nics.pci else f"0000:ee:{n:02x}.0"
    return f"sys/class/{kind}/{name}", f"sys/devices/storage/{address}"


def _storage_nics(world: World) -> Files:
    nics = world.sku.declared.storage_nics
    files: dict[str, object] = {"operstate": "up", "speed": int((nics.rate or 100) * 1000)}
    if nics.kind != "ethernet":
        files = {
            "fw_ver": allowed_version(nics.firmware, "22.39.1002"),
            "ports/1/state": "4: ACTIVE",
            "ports/1/rate": f"{nics.rate or 100:g} Gb/sec (4X)",
            "ports/1/link_layer": "Ethernet" if nics.kind == "roce" else "InfiniBand",
        }
    for n in range(world.storage_nics):
        port, adapter = storage_port(world, n)
        yield f"{adapter}/vendor", "0x15b3"
        yield from ((f"{port}/{name}", value) for name, value in files.items())


def inventory_files(world: World, libraries: str) -> Files:
    firmware, software = world.sku.declared.firmware, world.sku.declared.software
    yield from ((f"{DMI}/{name}_serial", serial(world, name)) for name in ("chassis", "board"))
    yield f"{DMI}/bios_version", allowed_version(firmware.bios, "1.4.2")
    yield BMC_VERSION, ".".join([*re.findall(r"\d+", allowed_version(firmware.bmc, "2.10")), "0", "0"][:2])
    yield "dev/ipmi0", ""
    yield UDEV_DMI, udev_dimms(*dimms(world))
    yield "proc/sys/kernel/osrelease", world.kernel
    yield f"lib/modules/{world.kernel}/modules.dep", ""
    release = allowed_version(software.rdma_core, "50.0")
    yield f"{libraries}/libibverbs.so.1.14.{release if '.' in release else f'{release}.0'}", ""
    for n, part in enumerate((*world.gpus, *world.nics), 1):
        yield f"sys/bus/pci/slots/{n}/address", part.address.partition(".")[0]
    yield from _disks(world)
    yield from _storage_nics(world)


def inventory_links(world: World) -> Iterator[tuple[str, str]]:
    yield from ((f"sys/block/nvme{n}n1/device", f"sys/class/nvme/nvme{n}") for n in range(world.nvme))
    for n in range(world.storage_nics):
        port, adapter = storage_port(world, n)
        yield f"{port}/device", adapter


def _smartctl(world: World, argv: Sequence[str], loaded: bool) -> Completed:
    name = Path(argv[-1]).name
    changes = world.disk_health.get(name, {}) | (world.disk_health_after.get(name, {}) if loaded else {})
    report: dict[str, object] = {"model_name": "Simulated NVMe", "serial_number": serial(world, name)}
    if "error" in changes:
        said = f"Read NVMe SMART/Health Information failed: {changes['error']}"
        return Completed(argv, 4, json.dumps(report | {"smartctl": {"messages": [{"string": said}]}}))
    report |= {"smartctl": {}, "nvme_smart_health_information_log": _SOUND_DISK | changes}
    return Completed(argv, 8 if changes.get("critical_warning") else 0, json.dumps(report, indent=1))


def _ipmitool(world: World, command: Command, loaded: bool) -> Completed:
    if "sdr" in command.argv:
        return Completed(command.argv, 0, "\n".join((*_SOUND_SENSORS, *world.bmc_sensors)))
    events = [*world.bmc_events, *(world.bmc_events_after if loaded else ())]
    lines = [f"{n:4x} | 01/01/2025 | 12:00:{n % 60:02d} | {event}" for n, event in enumerate(events, 1)]
    return Completed(command.argv, 0, "\n".join(lines), "" if lines else "SEL has no entries")


def run(world: World, command: Command, *, loaded: bool) -> Completed:
    """`loaded` is true from the first load on."""
    program = Path(command.argv[0]).name
    if program == "smartctl":
        return _smartctl(world, command.argv, loaded)
    if program == "ipmitool":
        return _ipmitool(world, command, loaded)
    ofed = allowed_version(world.sku.declared.software.ofed, "24.10-1.1.4.0")
    return Completed(command.argv, 0, world.tools.get(program) or f"MLNX_OFED_LINUX-{ofed}:")
