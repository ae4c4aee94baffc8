"""Is every part there that the SKU declares?"""

import pytest

from pytest_gpuaccept.bench import host_health
from pytest_gpuaccept.bench.accept import Accept
from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.core.facts import Nic, Node, NumaNode
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import passed
from pytest_gpuaccept.rules import dimms, gpu_health, host, links, port_settings, storage, versions
from pytest_gpuaccept.rules.parts import Gpu, NumaSlot, Port, whole_node, withheld
from pytest_gpuaccept.spec.sku import Sku

pytestmark = pytest.mark.inventory


@pytest.mark.gpuaccept(when="first")
def test_allocation(bench: Bench, accept: Accept) -> None:
    """The run has the whole node; or, if the SKU is only a GPU model, all the GPUs that it is to judge."""
    if not bench.withheld:
        accept.finding(passed("Nothing is withheld."))
    elif bench.sku.is_only_gpus and not any(gpu.withheld for gpu in bench.gpus):
        accept.finding(passed(f"Nothing is expected of the host, of which this job has a part ({bench.withheld})."))
    else:
        accept.finding(withheld(bench.withheld, bench.allocation_allowed, whole_node(bench.node)))


def test_gpu_present(expected_gpu: Gpu, accept: Accept) -> None:
    """The GPU is on the PCI bus, has the driver, and answers it."""
    accept.finding(expected_gpu.presence)


def test_gpu_count(node: Node, sku: Sku, bench: Bench, accept: Accept) -> None:
    """The SKU, the PCI bus and the driver agree on the number of GPUs."""
    accept.finding(host.gpu_count(node, sku, bench.gpus))


def test_gpu_model(gpu: Gpu, sku: Sku, accept: Accept) -> None:
    """The GPU's PCI id is that of the SKU's model. Where the id cannot be read, its exact name is."""
    accept.finding(gpu_health.model(gpu, sku))


def test_gpu_memory(gpu: Gpu, sku: Sku, accept: Accept) -> None:
    """The GPU has its model's memory."""
    accept.finding(gpu_health.memory_size(gpu, sku))


def test_cpu(whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The CPUs are of the SKU's model and number."""
    accept.finding(host.cpus(whole_host, sku))


def test_memory_size(whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The host has the SKU's RAM."""
    accept.finding(host.memory_size(whole_host, sku))


@pytest.mark.gpuaccept(clause="memory.dimms")
def test_dimm_count(whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The host has the SKU's number of DIMMs, if it declares one."""
    accept.finding(dimms.count(whole_host, sku))


@pytest.mark.gpuaccept(clause="memory.speed")
def test_dimm_speed(whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The DIMMs run at the SKU's speed, if it declares one."""
    accept.finding(dimms.speed(whole_host, sku))


def test_numa_count(whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The host has the SKU's number of NUMA nodes with CPUs."""
    accept.finding(host.numa_count(whole_host, sku))


def test_numa_cpus(numa_node: NumaNode, expected_numa: NumaSlot, whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The NUMA node has the CPUs that the SKU gives it."""
    accept.finding(host.numa_cpus(whole_host, sku, expected_numa, numa_node))


def test_numa_memory(numa_node: NumaNode, whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The NUMA node has its share of the RAM."""
    accept.finding(host.numa_memory(whole_host, sku, numa_node))


def test_numa_distances(
    numa_node: NumaNode, expected_numa: NumaSlot, whole_host: Node, sku: Sku, accept: Accept
) -> None:
    """The NUMA node is as far from the others as the SKU says."""
    accept.finding(host.numa_distances(whole_host, sku, expected_numa, numa_node))


@pytest.mark.gpuaccept(clause="memory.total")
def test_dimm_balance(whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The DIMMs add up to the SKU's RAM, and no NUMA node lacks a DIMM's worth of it."""
    accept.finding(dimms.balance(whole_host, sku))


def test_gpu_affinity(gpu: Gpu, node: Node, sku: Sku, accept: Accept) -> None:
    """The GPU sits on the NUMA node that the SKU says."""
    found = gpu.pci.numa_node if gpu.pci else None
    accept.finding(host.affinity(node, sku, "gpus.numa", found, gpu.expected_numa_node))


def test_nic_present(expected_port: Port, accept: Accept) -> None:
    """The fabric port is there. One that the SKU declares also has its uverbs device."""
    unusable = expected_port.unusable if expected_port.declared else None
    accept.finding(expected_port.absence or unusable or passed("Present."))


def test_nic_count(sku: Sku, bench: Bench, accept: Accept) -> None:
    """The node has the SKU's number of fabric ports."""
    accept.finding(host.port_count(sku, bench.ports))


def test_nic_link(nic: Nic, expected_port: Port, sku: Sku, accept: Accept) -> None:
    """The port is active, at the SKU's rate."""
    accept.finding(links.port_link(expected_port, nic, sku))


def test_nic_settings(nic: Nic, expected_port: Port, bench: Bench, accept: Accept) -> None:
    """Jobs can use the port: it has an InfiniBand partition, or a RoCE v2 address and its siblings' MTU."""
    accept.finding(port_settings.settings(expected_port, nic, bench.ports, bench.node.image))


def test_nic_affinity(nic: Nic, expected_port: Port, node: Node, sku: Sku, accept: Accept) -> None:
    """The NIC sits on the NUMA node that the SKU says."""
    accept.finding(host.affinity(node, sku, "nics.numa", nic.numa_node, expected_port.expected_numa_node))


def test_nvme_count(whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The host has the SKU's local NVMe disks."""
    accept.finding(host.nvme_count(whole_host, sku))


@pytest.mark.gpuaccept(clause="disks.size")
def test_disk_size(whole_host: Node, sku: Sku, accept: Accept) -> None:
    """The local NVMe disks have the SKU's size, if it declares one."""
    accept.finding(storage.disk_size(whole_host, sku))


@pytest.mark.gpuaccept(clause="storage_nics.count")
def test_storage_nics(whole_host: Node, sku: Sku, bench: Bench, accept: Accept) -> None:
    """The SKU's storage ports, if it declares any, are there and active at its rate."""
    accept.finding(storage.storage_nics(whole_host, sku, bench.ports))


@pytest.mark.gpuaccept(clause="firmware.vbios")
def test_vbios(gpu: Gpu, sku: Sku, accept: Accept) -> None:
    """The GPU has the SKU's VBIOS, if it declares one."""
    accept.finding(versions.version(sku, "firmware.vbios", gpu.vbios, Fault("vbios", gpu.name)))


@pytest.mark.gpuaccept(clause="firmware.nic")
def test_nic_firmware(nic: Nic, sku: Sku, accept: Accept) -> None:
    """The NIC has the SKU's firmware, if it declares one."""
    accept.finding(versions.version(sku, "firmware.nic", nic.firmware))


@pytest.mark.gpuaccept(clause="firmware.bios")
def test_bios(node: Node, sku: Sku, accept: Accept) -> None:
    """The host has the SKU's BIOS, if it declares one."""
    accept.finding(versions.version(sku, "firmware.bios", node.board.bios_version))


@pytest.mark.gpuaccept(clause="firmware.bmc")
def test_bmc_firmware(sku: Sku, bench: Bench, accept: Accept) -> None:
    """The BMC has the SKU's firmware, if it declares one."""
    accept.finding(versions.version(sku, "firmware.bmc", host_health.bmc_version(bench)))
