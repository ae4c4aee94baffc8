"""The host against its SKU, on both sides of each limit."""

import pytest

from pytest_gpuaccept.core.facts import Allocation, Cpu, Gap, GpuStatus, Image, Nic, Node, NumaNode, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import failed
from pytest_gpuaccept.rules import host
from pytest_gpuaccept.rules.parts import NumaSlot, Port, expected_gpus, withheld
from tests.helpers.parts import (
    FAILED,
    GIB,
    IMAGE_FAILED,
    PASSED,
    SETUP_ERROR,
    SETUP_FAILED,
    SETUP_WARNING,
    SKIPPED,
    WARNING,
    address,
    clauses,
    node_with,
    sku_with,
    status_of,
    verdict,
)

A, B = address(0), address(1)
TPU = PciDevice("0000:09:00.0", 0x1AE0, 0x0062)
CPU = Cpu("AMD EPYC 7V12", (0, 1, 2, 3), 1, ((0, 1), (2, 3)))
NUMA = (NumaNode(0, (0, 1), distances=(10, 32, 80)), NumaNode(1, (2, 3), distances=(32, 10, 80)), NumaNode(2))


def booted(*arguments, **fields):
    return Node(**{"cpu": CPU, "numa_nodes": NUMA, "image": Image(kernel_arguments=arguments)} | fields)


def met(found):
    return {key: is_met for key, (_, is_met) in clauses(found).items()}


def granted(count):
    return {"allocation": Allocation(device_evidence="a cgroup", granted_gpus=count)}


def with_a_nameless_gpu(kind, lost=None):
    return {"gpus": [status_of(), GpuStatus(1, lost, gaps={"uuid": Gap(kind)})], **granted(1)}


COUNTED, MISCOUNTED = {"gpus.count": True}, {"gpus.count": False}


@pytest.mark.parametrize(
    ("node", "declared", "expected", "words", "judged"),
    [
        ({}, {"count": 2}, PASSED, "2 on the PCI bus, 2 in NVML.", COUNTED),
        ({}, {}, PASSED, "count not declared", COUNTED),
        ({}, {"count": 2, "pci": (A, B)}, PASSED, "2 in NVML", COUNTED | {"gpus.pci": True}),
        ({}, {"count": 1}, SETUP_FAILED, "2 GPUs, but the SKU has 1", MISCOUNTED),
        ({}, {"count": 3}, FAILED, "2 of 3 GPUs", MISCOUNTED),
        ({"gpus": 0}, {"count": 2}, IMAGE_FAILED, "0 of 2 GPUs", {}),
        ({"bus": 0}, {"count": 2}, PASSED, "2 in NVML.", COUNTED),
        ({"bus": 0}, {}, SETUP_WARNING, "NVML's 2 GPUs", {}),
        ({"bus": 0, "gpus": 0}, {}, SETUP_ERROR, "No GPU was found", {}),
        ({"gpus": 1, **granted(1)}, {"count": 2}, PASSED, "1 in NVML", {}),
        ({"gpus": 0, **granted(None)}, {"count": 2}, PASSED, "0 in NVML", {}),
        ({"gpus": 1, **granted(1)}, {"count": 2, "model": "h100-sxm"}, SETUP_FAILED, "1 of 2 GPUs", MISCOUNTED),
        ({"bus": 0, "gpus": [status_of(pci_address=None)], **granted(1)}, {"count": 1}, PASSED, "1 in NVML", COUNTED),
        (granted(3), {"count": 2}, PASSED, "2 in NVML", COUNTED),
        ({"bus": 3, "gpus": 1, **granted(2)}, {}, SETUP_ERROR, "reads 1 GPU, fewer than were granted", {}),
        (with_a_nameless_gpu("no permission"), {}, PASSED, "2 in NVML", {}),
        (with_a_nameless_gpu("no permission", "lost"), {}, SETUP_ERROR, "reads 1 GPU,", {}),
        (with_a_nameless_gpu("failed"), {}, SETUP_ERROR, "reads 1 GPU,", {}),
        ({"bus": 0, "gpus": 0}, {"count": 0}, PASSED, "No GPU, as declared", {}),
        ({"bus": 0}, {"count": 0}, SETUP_WARNING, "has 2 NVIDIA GPUs.", {}),
        ({}, {"count": 0}, SETUP_WARNING, "2 NVIDIA GPUs (10de:2330)", {}),
    ],
)
def test_the_number_of_gpus(node, declared, expected, words, judged):
    node, sku = node_with(**node), sku_with(gpus=declared)
    found = host.gpu_count(node, sku, expected_gpus(node, sku))

    assert (verdict(found), met(found)) == (expected, judged) and words in found.message
    assert ("PCI bus," in found.message) <= bool(node.pci)


@pytest.mark.parametrize(("bus", "gpus", "words"), [(1, 0, "own SKU"), (0, 1, "own SKU"), ([TPU], 0, "maker's tools")])
def test_the_advice_for_a_cpu_only_sku_fits_what_the_host_has(bus, gpus, words):
    assert words in host.gpu_count(node_with(bus, gpus), sku_with(gpus={"count": 0}), ()).action


@pytest.mark.parametrize(
    ("found", "declared", "arguments", "unsourced", "expected", "judged"),
    [
        (0, 0, (), (), PASSED, True),
        (1, 0, (), (), FAILED, False),
        (1, 0, ("nosmt",), (), FAILED, False),
        (1, 0, ("numa=off",), (), IMAGE_FAILED, False),
        (1, 0, (), ["gpus.numa"], WARNING, False),
        (None, 0, (), (), SETUP_WARNING, None),
        (1, None, (), (), SKIPPED, None),
    ],
)
def test_a_parts_numa_node(found, declared, arguments, unsourced, expected, judged):
    finding = host.affinity(booted(*arguments), sku_with(unsourced), "gpus.numa", found, declared)

    assert (verdict(finding), met(finding).get("gpus.numa")) == (expected, judged)
    assert "None" not in finding.message and "memory module" not in finding.action


@pytest.mark.parametrize(
    ("declared", "fault"),
    [
        ({"numa": {"count": 2}, "cpu": {"count": 4}}, None),
        ({"numa": {"count": 4}}, Fault("layout")),
        ({"numa": {"count": 4}, "unsourced": ["numa"]}, Fault("layout")),
        ({"cpu": {"count": 8}}, Fault("layout")),
    ],
)
def test_a_wrong_layout_is_one_fault(declared, fault):
    assert host.layout_fault(booted(), sku_with(**declared)) == fault


def port(kind="infiniband", **fields):
    return Port("ib0", Nic("ib0", kind), A, **fields)


GONE = Port("ib1", None, absence=failed("hardware", "Gone."))
WITHHELD = Port("ib2", None, absence=withheld("a pod", False))
ONE = {"count": 1, "kind": "infiniband"}


@pytest.mark.parametrize(
    ("ports", "declared", "expected", "words", "judged"),
    [
        ([port()], {}, SKIPPED, "1 RDMA port", ""),
        ([], {}, SKIPPED, "0 RDMA ports", ""),
        ([port()], ONE, PASSED, "1 fabric port", "kind count"),
        ([port()], ONE | {"kind": "rdma"}, PASSED, "1 fabric port", "kind count"),
        ([port("efa")], ONE, PASSED, "1 fabric port", "count"),
        ([port()], ONE | {"pci": (A,), "names": ("ib9",)}, PASSED, "1 fabric port", "kind pci count"),
        ([port()], ONE | {"pci": (B,), "names": ("ib0",)}, PASSED, "1 fabric port", "kind names count"),
        ([port(doubt="two are alike")], ONE, SETUP_WARNING, "two are alike", ""),
        ([port(), WITHHELD, GONE], ONE | {"count": 3}, FAILED, "1 fabric port, needs 3", "count"),
    ],
)
def test_the_number_of_ports(ports, declared, expected, words, judged):
    found = host.port_count(sku_with(nics=declared), ports)

    assert verdict(found) == expected and words in found.message
    assert met(found) == {f"nics.{key}": expected == PASSED for key in judged.split()}


@pytest.mark.parametrize(("ports", "expected"), [([], SETUP_ERROR), ([port()], SKIPPED)])
def test_a_clause_on_the_nics_firmware_needs_a_port(ports, expected):
    assert verdict(host.port_count(sku_with(firmware={"nic": ("28.39",)}), ports)) == expected


@pytest.mark.parametrize(
    ("declared", "arguments", "expected", "words"),
    [
        ({}, (), PASSED, "4 CPUs, 2 cores"),
        ({"count": 4, "cores": 2, "sockets": 1, "model": "epyc"}, (), PASSED, "4 CPUs"),
        ({"count": 5}, (), FAILED, "4 CPUs, needs 5"),
        ({"count": 3}, (), FAILED, "4 CPUs, needs 3"),
        ({"cores": 4}, (), FAILED, "2 cores, needs 4"),
        ({"sockets": 2}, (), FAILED, "1 sockets, needs 2"),
        ({"model": "Xeon"}, ("nosmt",), FAILED, "needs Xeon"),
        ({"count": 8}, ("nosmt",), IMAGE_FAILED, "booted with nosmt"),
        ({"count": 8}, ("maxcpus=4",), IMAGE_FAILED, "booted with maxcpus=4"),
    ],
)
def test_the_cpus(declared, arguments, expected, words):
    found = host.cpus(booted(*arguments), sku_with(cpu=declared))

    assert verdict(found) == expected and words in found.message
    assert met(found) == {f"cpu.{key}": expected == PASSED for key in declared}


def test_cpus_that_cannot_be_read_are_not_judged():
    sku = sku_with(cpu={"sockets": 2})

    assert verdict(host.cpus(Node(), sku)) == SETUP_ERROR
    assert clauses(host.cpus(Node(cpu=Cpu(online=(0,))), sku)) == {}


@pytest.mark.parametrize(
    ("size", "declared", "arguments", "expected", "judged"),
    [
        (97 * GIB, {}, (), PASSED, True),
        (97 * GIB - 1, {}, (), FAILED, False),
        (50 * GIB, {"tolerance": 50}, (), PASSED, True),
        (50 * GIB - 1, {"tolerance": 50}, (), FAILED, False),
        (GIB, {}, ("mem=1G",), IMAGE_FAILED, False),
        (GIB, {"total": None}, (), SKIPPED, None),
        (None, {}, (), SETUP_ERROR, None),
    ],
)
def test_the_memory_may_be_3_percent_short(size, declared, arguments, expected, judged):
    found = host.memory_size(booted(*arguments, memory_bytes=size), sku_with(memory={"total": 100 * GIB} | declared))

    assert (verdict(found), met(found).get("memory.total")) == (expected, judged)
    assert ("memory module" in found.action) == (expected == FAILED)


@pytest.mark.parametrize(
    ("node", "count", "expected", "judged"),
    [
        (booted(), 2, PASSED, True),
        (booted(), 1, FAILED, False),
        (booted(), 3, FAILED, False),
        (booted("numa=off"), 3, IMAGE_FAILED, False),
        (booted(), None, SKIPPED, None),
        (Node(), 2, SETUP_ERROR, None),
    ],
)
def test_only_numa_nodes_with_cpus_count(node, count, expected, judged):
    found = host.numa_count(node, sku_with(numa={"count": count}))

    assert (verdict(found), met(found).get("numa.count")) == (expected, judged)


@pytest.mark.parametrize(
    ("rule", "key", "declared", "expected", "fault"),
    [
        (host.numa_cpus, "cpus", ("8-9", "2-3"), PASSED, None),
        (host.numa_cpus, "cpus", ("2-3", "2-4"), FAILED, None),
        (host.numa_cpus, "cpus", (), SKIPPED, None),
        (host.numa_distances, "distances", ((10, 12), (32, 10)), PASSED, None),
        (host.numa_distances, "distances", ((32, 10), (12, 10)), FAILED, Fault("distances")),
        (host.numa_distances, "distances", (), SKIPPED, None),
    ],
)
def test_a_numa_node_against_its_own_entry(rule, key, declared, expected, fault):
    found = rule(booted(), sku_with(numa={key: declared}), NumaSlot("numa1", 1, NUMA[1]), NUMA[1])

    assert (verdict(found), found.fault) == (expected, fault)
    assert met(found) == ({f"numa.{key}": expected == PASSED} if declared else {})


@pytest.mark.parametrize(
    ("size", "memory", "count", "unsourced", "expected", "fault"),
    [
        (90 * GIB, {}, 2, (), PASSED, None),
        (90 * GIB - 1, {}, 2, (), FAILED, Fault("host-memory")),
        (50 * GIB, {"tolerance": 50}, 2, (), PASSED, None),
        (50 * GIB - 1, {"tolerance": 50}, 2, (), FAILED, Fault("host-memory")),
        (GIB, {}, 4, (), FAILED, Fault("layout")),
        (GIB, {}, 2, ["numa.count"], WARNING, Fault("host-memory")),
        (GIB, {}, None, (), SKIPPED, None),
        (GIB, {"total": None}, 2, (), SKIPPED, None),
        (None, {}, 2, (), SETUP_ERROR, Fault("no-bus")),
    ],
)
def test_a_numa_node_has_90_percent_of_its_share(size, memory, count, unsourced, expected, fault):
    sku = sku_with(unsourced, memory={"total": 200 * GIB} | memory, numa={"count": count})
    found = host.numa_memory(booted(), sku, NumaNode(0, memory_bytes=size))

    assert (verdict(found), found.fault) == (expected, fault)


@pytest.mark.parametrize(
    ("disks", "declared", "unsourced", "expected", "judged"),
    [
        ("ab", 2, (), PASSED, True),
        ("abc", 2, (), PASSED, True),
        ("a", 2, (), FAILED, False),
        ("a", 2, ["disks"], WARNING, False),
        ("a", None, (), SKIPPED, None),
        (None, 2, (), SETUP_ERROR, None),
    ],
)
def test_the_number_of_disks(disks, declared, unsourced, expected, judged):
    found = host.nvme_count(Node(nvme=disks and tuple(disks)), sku_with(unsourced, disks={"nvme": declared}))

    assert (verdict(found), met(found).get("disks.nvme")) == (expected, judged)


def edac(corrected, uncorrected=0):
    return {"corrected": corrected, "uncorrected": uncorrected}


@pytest.mark.parametrize(
    ("before", "after", "seconds", "expected", "words"),
    [
        (None, None, 0, SKIPPED, "No memory controller"),
        (edac(0), None, 0, SETUP_ERROR, "cannot be read"),
        (None, edac(0), 0, SETUP_ERROR, "cannot be read"),
        ({"corrected": 0}, edac(0), 0, SETUP_ERROR, "cannot be read"),
        (edac(0), {"corrected": 0}, 0, SETUP_ERROR, "cannot be read"),
        (edac(0), edac(0, 1), 0, FAILED, "1 uncorrected"),
        (edac(99), edac(99), 0, PASSED, "99 corrected errors in host memory since boot, 0 of"),
        (edac(100), edac(100), 0, WARNING, "100 corrected"),
        (edac(5), edac(6), 0, WARNING, " 1 of them"),
        (edac(5), edac(6), 3600, PASSED, "one an hour"),
        (edac(99), edac(100), 3600, WARNING, "100 corrected"),
        (edac(5), edac(104), 0, WARNING, "99 of them"),
        (edac(5), edac(105), 0, FAILED, "100 of them"),
    ],
)
def test_errors_of_the_hosts_memory(before, after, seconds, expected, words):
    found = host.memory_errors(before, after, seconds=seconds)

    assert verdict(found) == expected and words in found.message and "On:" not in found.message
    assert bool(found.note) == (words == "one an hour")
