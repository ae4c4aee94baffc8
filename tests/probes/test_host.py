"""The NUMA nodes of saved trees."""

import pytest

from pytest_gpuaccept.core.text import ranges
from pytest_gpuaccept.probes import host
from pytest_gpuaccept.probes.pci import read_pci

SAVED_NUMA = {
    "2socket-8-accelerators-2-hca-all-on-node0": {0: "0-7,16-23", 1: "8-15,24-31"},
    "2socket-mlx4-infiniband": {0: "0-7", 1: "8-15"},
    "4socket-sparse-node-numbers": {
        node: f"{6 * n}-{6 * n + 5}" for n, node in enumerate((0, 1, 2, 33, 34, 45, 72, 73))
    },
    "h100-node-class-infiniband": {},
    "power9-6gpu-cpuless-gpu-memory-nodes": {0: "0-87", 8: "88-175", **dict.fromkeys(range(250, 256), "")},
    "vm-one-nvidia-gpu-numa-minus-one": {0: "0-7"},
}


@pytest.mark.parametrize("name", SAVED_NUMA)
def test_numa_nodes_of_saved_trees(saved, name):
    nodes = host.read_numa_nodes(saved(name))

    assert {node.id: ranges(node.cpus) for node in nodes} == SAVED_NUMA[name]
    assert all(len(node.distances) == len(nodes) and node.memory_bytes for node in nodes)


@pytest.mark.slow
@pytest.mark.parametrize("name", SAVED_NUMA)
def test_a_saved_tree_runs_through_the_suites_and_no_hardware_is_blamed(saved, gpuaccept, name):
    run = gpuaccept(f"--gpuaccept-sysroot={saved(name).path}", plan="quick", sku="cpu-only")

    assert "hardware" not in run.record["causes"]
    assert [numa["id"] for numa in run.record["node"]["numa_nodes"]] == list(SAVED_NUMA[name])
    assert run.checks["health.kernel_log[node]"]["not_examined"]  # This machine's log says nothing of that one.


def test_gpu_memory_nodes_and_devices_without_a_vendor(saved):
    root = saved("power9-6gpu-cpuless-gpu-memory-nodes")

    assert [node.memory_bytes for node in host.read_numa_nodes(root)[2:]] == [15728640 * 1024] * 6
    assert [(d.class_code, d.vendor, d.numa_node) for d in read_pci(root)] == [(0x030000, None, None)] * 6
