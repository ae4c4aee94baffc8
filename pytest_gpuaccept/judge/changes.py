"""What differs between two looks at a node, or between two nodes."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from pytest_gpuaccept.core.text import binary_size
from pytest_gpuaccept.record.identity import DiskIdentity, NodeIdentity
from pytest_gpuaccept.record.model import Record

_SAME_MEMORY = 0.01  # MemTotal moves a little with every boot.
Kind = Literal["serial", "hardware", "software", "link"]
IDENTIFIERS = (
    "serial",
    "UUID",
    "GUID",
    "cable serial",
    "chassis serial",
    "board serial",
)  # Another means another part.
# An ordinary user or an earlier release may not have read these, so one that is absent has not changed.
_NOT_ALWAYS_READ = (
    "GUID",
    "cable serial",
    "chassis serial",
    "board serial",
    "BIOS",
    "slot",
    "BMC",
    "DIMM count",
    "ofed",
    "rdma-core",
)


class Change(NamedTuple):
    kind: Kind
    component: str
    what: str
    before: str
    after: str

    def __str__(self) -> str:
        subject = self.what if self.component == "node" else f"{self.component}'s {self.what}"
        return f"{subject} changed from {self.before} to {self.after}"


def _facts(node: NodeIdentity) -> Iterator[tuple[Kind, str, str, object]]:
    yield "hardware", "node", "platform", ", ".join(filter(None, (node.platform, node.product))) or None
    yield "hardware", "node", "CPU", node.cpu
    yield "hardware", "node", "CPU count", node.cpu_count
    yield "hardware", "node", "memory", node.memory_bytes
    yield "hardware", "node", "NUMA nodes", sum(bool(numa.cpus) for numa in node.numa_nodes)
    yield "hardware", "node", "NVMe count", node.nvme_count
    yield "hardware", "node", "GPU count", sum(gpu.state == "present" for gpu in node.gpus)
    yield "hardware", "node", "NIC count", sum(nic.kind is not None for nic in node.nics)
    yield "serial", "node", "chassis serial", node.chassis_serial
    yield "serial", "node", "board serial", node.board_serial
    yield "software", "node", "BIOS", node.bios_version
    yield "software", "node", "BMC", node.bmc_version
    yield "hardware", "node", "DIMM count", len(node.dimms) or None
    for gpu in node.gpus:
        yield "serial", gpu.name, "serial", gpu.serial
        yield "serial", gpu.name, "UUID", gpu.uuid
        yield "serial", gpu.name, "PCI address", gpu.pci_address
        yield "serial", gpu.name, "slot", gpu.slot
        yield "hardware", gpu.name, "state", gpu.state
        yield "hardware", gpu.name, "model", gpu.product
        yield "hardware", gpu.name, "memory", gpu.memory_bytes
        yield "hardware", gpu.name, "NUMA node", gpu.numa_node
        yield "software", gpu.name, "VBIOS", gpu.vbios
    for nic in node.nics:
        yield "serial", nic.name, "GUID", nic.guid
        yield "serial", nic.name, "cable serial", nic.cable_serial
        yield "serial", nic.name, "slot", nic.slot
        yield "hardware", nic.name, "kind", nic.kind
        yield "software", nic.name, "firmware", nic.firmware
        yield "link", nic.name, "link", f"{nic.rate_gbit_per_s or 0:g} Gb/s" if nic.is_up else "down"
    for name, version in node.software.items():
        yield "software", "node", name, version


def _spelled(what: str, value: object) -> str:
    if what == "memory" and isinstance(value, int):
        return binary_size(value)
    return "none" if value is None else str(value)


def _disk_changes(before: list[DiskIdentity], after: list[DiskIdentity]) -> Iterator[Change]:
    """By serial, since the kernel may number disks differently at each boot."""
    old, new = ({disk.serial: disk for disk in disks if disk.serial} for disks in (before, after))
    gone, added = [serial for serial in old if serial not in new], [serial for serial in new if serial not in old]
    for was, now in zip(gone, added, strict=False):
        yield Change("serial", new[now].name, "serial", was, now)
    for serial, disk in new.items():
        if serial in old and (firmware := old[serial].firmware) and disk.firmware not in (None, firmware):
            yield Change("software", disk.name, "firmware", firmware, str(disk.firmware))


def is_another_plan(earlier: Record, now: Record) -> bool:
    """The first release recorded only its name."""
    return earlier.plan != now.plan or earlier.plan_sha256 not in ("", now.plan_sha256)


def _has_changed(what: str, before: object, after: object) -> bool:
    if what in _NOT_ALWAYS_READ and None in (before, after):
        return False
    if what == "memory" and isinstance(before, int) and isinstance(after, int):
        return abs(before - after) > _SAME_MEMORY * before
    return before != after


def changes(before: NodeIdentity, after: NodeIdentity) -> list[Change]:
    """A part that only one of them has shows in the counts."""
    old, new = ({(kind, part, what): value for kind, part, what, value in _facts(node)} for node in (before, after))
    shared = {part for _, part, _ in old} & {part for _, part, _ in new}
    found = []
    for kind, part, what in old | new:
        was, now = old.get((kind, part, what)), new.get((kind, part, what))
        if part in shared and _has_changed(what, was, now):
            found.append(Change(kind, part, what, _spelled(what, was), _spelled(what, now)))
    return [*found, *_disk_changes(before.disks, after.disks)]
