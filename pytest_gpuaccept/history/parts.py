"""The parts of a node, as a run found them."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.runs.parts import serial_of
from pytest_gpuaccept.runs.run import controller_of
from pytest_gpuaccept.spec.wear import PartKind


class Part(NamedTuple):
    kind: PartKind | Literal["board"]  # The part of the kind "node" is the chassis.
    component: str  # As the checks name it.
    slot: str | None  # The physical one, or else the PCI address.
    model: str | None
    serial: str | None
    firmware: str | None

    @property
    def place(self) -> tuple[str, str]:
        """Where it is in its node. The numbers of GPUs shift when one is lost, and those of disks with any boot."""
        if self.kind == "gpu":
            return self.kind, self.slot or self.component
        if self.kind == "nvme":
            return self.kind, self.serial or self.component
        return self.kind, self.component


def _gpus(node: NodeIdentity) -> Iterator[Part]:
    slots = [gpu.slot for gpu in node.gpus]
    for gpu in (gpu for gpu in node.gpus if gpu.product or serial_of(gpu)):
        slot = gpu.slot if slots.count(gpu.slot) == 1 else None  # The GPUs of a tray may share one.
        yield Part("gpu", gpu.name, slot or gpu.pci_address, gpu.product, serial_of(gpu), gpu.vbios)


def _nics_and_cables(node: NodeIdentity) -> Iterator[Part]:
    for nic in (nic for nic in (*node.nics, *node.other_nics) if nic.kind):
        slot = nic.slot or nic.pci_address
        model = f"{nic.kind}, {nic.rate_gbit_per_s:g} Gb/s" if nic.is_up and nic.rate_gbit_per_s else nic.kind
        yield Part("nic", nic.name, slot, model, nic.guid, nic.firmware)
        if nic.cable_serial:
            yield Part("cable", nic.name, slot, None, nic.cable_serial, None)


def _disks(node: NodeIdentity) -> Iterator[Part]:
    disks = {controller_of(disk): disk for disk in node.disks}  # One with several namespaces is one part.
    serials = Counter(disk.serial for disk in disks.values())
    for name, disk in disks.items():
        serial = disk.serial if serials[disk.serial] == 1 else None  # A VM may give all its disks the same.
        yield Part("nvme", name, None, disk.model, serial, disk.firmware)


def _found(node: NodeIdentity) -> Iterator[Part]:
    yield Part("node", "node", None, node.product, node.chassis_serial, node.bios_version)
    if node.board_serial:
        yield Part("board", "board", None, None, node.board_serial, node.bmc_version)
    yield from _gpus(node)
    yield from _nics_and_cables(node)
    yield from _disks(node)


def parts_of(node: NodeIdentity) -> list[Part]:
    """Those that answered."""
    return list({(part.kind, part.component): part for part in _found(node)}.values())
