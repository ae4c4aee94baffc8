"""Nodes with no more facts than their GPUs, their platform and their allocation."""

from pytest_gpuaccept.core.facts import Cpu, Driver, GpuStatus, Node, PciDevice
from pytest_gpuaccept.probes.allocation import read_allocation
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.vendors.nvidia.vendor import VENDOR as NVIDIA

EIGHT_CPUS = Cpu(online=tuple(range(8)))
UNLISTED = Sku(SkuFile())


def machine(ids=(), platform=None, product=None, cpu="", cpus=8, seen=None, environ=None):
    bus = tuple(
        PciDevice(f"0000:{n:02x}:00.0", 0x10DE, each, 0x030200, driver="nvidia") for n, each in enumerate(ids, 1)
    )
    gpus = tuple(GpuStatus(n, None, d.address, d.device, f"GPU-{n}{n}") for n, d in enumerate(bus[:seen]))
    allocation = read_allocation(Sysroot() / "nonexistent", environ or {}, EIGHT_CPUS, NVIDIA)
    return Node(
        Driver(gpus=gpus),
        bus or (PciDevice("0000:00:00.0"),),
        platform=platform,
        product=product,
        cpu=Cpu(cpu, tuple(range(cpus))),
        allocation=allocation,
    )
