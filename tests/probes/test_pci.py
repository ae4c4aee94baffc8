"""The PCI bus of saved trees."""

from pytest_gpuaccept.core.vendor import vendors
from pytest_gpuaccept.probes import host
from pytest_gpuaccept.probes.pci import read_pci
from pytest_gpuaccept.vendors.nvidia.vendor import VENDOR as NVIDIA


def test_accelerators_of_another_vendor_are_no_gpus(saved):
    bus = read_pci(root := saved("2socket-8-accelerators-2-hca-all-on-node0"))

    assert [device.numa_node for device in bus if device.vendor == 0x1BCF] == [0] * 8
    assert [(d.address, d.numa_node, d.link_width) for d in bus if d.vendor == 0x15B3] == [
        ("0000:1a:00.0", 0, 16),
        ("0000:3e:00.0", 0, 16),
    ]
    assert not any(vendor.is_gpu(device) for device in bus for vendor in vendors())
    assert (host.read_cpu(root).sockets, len(host.read_cpu(root).cores)) == (2, 16)


def test_numa_node_minus_one_is_unknown(saved):
    [gpu] = [device for device in read_pci(saved("vm-one-nvidia-gpu-numa-minus-one")) if NVIDIA.is_gpu(device)]

    assert (gpu.address, gpu.numa_node, gpu.link_width) == ("0000:06:00.0", None, None)
