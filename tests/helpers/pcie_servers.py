"""A small server's PCI bus, to change."""

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import GpuStatus, Nic, Node, PciDevice, PciLink
from pytest_gpuaccept.rules.parts import Gpu, Port
from pytest_gpuaccept.rules.pcie_tree import endpoints
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.vendors.nvidia.vendor import VENDOR as NVIDIA

FULL, NARROW, OLDER, IDLE = PciLink(5, 16), PciLink(5, 8), PciLink(4, 16), PciLink(1, 16)
UNLISTED = Sku(SkuFile())


def ends_of(bus, *, kind="infiniband", rate=400, nvlinks=(), declared=True, **facts):
    gpus = [device for device in bus if NVIDIA.is_gpu(device)]
    nics = [device for device in bus if device.vendor == 0x15B3 and device.is_nic]
    ports = [Nic(f"nic{n}", kind, 1, "ACTIVE", None, rate, device.address) for n, device in enumerate(nics)]
    return endpoints(
        Node(pci=tuple(bus), **facts),
        [Gpu(n, device.address, GpuStatus(n, nvlinks=nvlinks), device) for n, device in enumerate(gpus)],
        [Port(nic.name, nic, nic.pci_address, declared=declared) for nic in ports],
    )


def server(switches=2, **changes):
    """Below rootN and switchN: gpuN at gpuportN, and nicN at nicportN. `changes` are by those names."""
    bus = []
    for n in range(switches):
        for kind, vendor, class_code in (("gpu", NVIDIA.pci_vendor, 0x030200), ("nic", 0x15B3, 0x020700)):
            path = (f"root{n}", f"switch{n}", f"{kind}port{n}")
            bus += [PciDevice(name, upstream=path[:depth]) for depth, name in enumerate(path)]
            bus.append(PciDevice(f"{kind}{n}", vendor, 1, class_code, upstream=path))
    healthy = {"link": FULL, "best_link": FULL, "acs_redirects": False, "iommu": "passthrough"}
    return {each.address: replace(each, **healthy | changes.get(each.address, {})) for each in bus}.values()


def uplink(link, best=FULL, numbers=(0,)):
    return {f"{end}{n}": {"link": link, "best_link": best} for end in ("root", "switch") for n in numbers}


def everywhere(**facts):
    return {device.address: facts for device in server()}
