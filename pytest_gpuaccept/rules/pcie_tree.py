"""The GPUs and fabric NICs on the PCI bus, and the bridges above them."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Nic, Node, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, not_required
from pytest_gpuaccept.rules.links import is_c2c
from pytest_gpuaccept.rules.parts import Gpu, Port

# Makers of the bridges that hypervisors present: QEMU (also as Texas Instruments), VMware, Amazon and Google.
_EMULATED_VENDORS = (0x1B36, 0x104C, 0x15AD, 0x1D0F, 0x1AE0)
NO_PARTS = "There is no GPU or fabric NIC on the PCI bus."
HIDDEN = "the PCIe bridges, ACS and the IOMMU are hidden or emulated, as in a virtual machine."


@dataclass(frozen=True)
class Endpoint:
    """A GPU or a fabric NIC."""

    name: str
    device: PciDevice
    bridges: tuple[PciDevice, ...]  # From the root port down.
    hidden: bool  # Its real bridges cannot be seen, as in a virtual machine.
    gpu: Gpu | None = None
    nic: Nic | None = None
    declared: bool = False  # A NIC that the SKU counts among the fabric's.

    @property
    def slot(self) -> PciDevice | None:
        """The bridge right above it."""
        return None if self.hidden else self.bridges[-1]

    @property
    def is_c2c(self) -> bool:
        return self.gpu is not None and is_c2c(self.gpu)


def endpoints(node: Node, gpus: Sequence[Gpu], ports: Sequence[Port]) -> tuple[Endpoint, ...]:
    """Those that are on the bus, and were granted."""
    bus = {device.address: device for device in node.pci}

    def endpoint(name: str, device: PciDevice, gpu: Gpu | None = None, port: Port | None = None) -> Endpoint:
        bridges = tuple(bus.get(address, PciDevice(address)) for address in device.upstream)
        emulated = node.virtual or any(bridge.vendor in _EMULATED_VENDORS for bridge in bridges)
        nic, declared = (port.nic, port.declared) if port else (None, False)
        return Endpoint(name, device, bridges, emulated or not bridges, gpu, nic, declared)

    found = [endpoint(gpu.name, gpu.pci, gpu=gpu) for gpu in gpus if gpu.pci and not gpu.withheld]
    for port in ports:
        if port.nic and port.pci_address in bus and not port.withheld and (port.declared or port.nic.is_up):
            found.append(endpoint(port.name, bus[port.pci_address], port=port))
    return tuple(found)


def unseen(message: str, action: str = "Run the check on the host, or ask its provider.") -> Finding:
    """Each reason is said once in the notes."""
    return replace(not_required("pcie-path", message, action), fault=Fault("unexamined", detail=message))
