"""What differs between two looks at a node."""

import pytest

from pytest_gpuaccept.judge.changes import changes, is_another_plan
from pytest_gpuaccept.record.identity import (
    DimmIdentity,
    DiskIdentity,
    GpuIdentity,
    NicIdentity,
    NodeIdentity,
    NumaIdentity,
)
from tests.helpers.judged_records import record

GIB = 2**30


def node(**fields):
    return NodeIdentity("n1", **fields)


def gpu(**fields):
    return node(gpus=[GpuIdentity("gpu0", **fields)])


def nic(**fields):
    return node(nics=[NicIdentity("ib0", **fields)])


def disks(*serials, firmware=None):
    return node(disks=[DiskIdentity(f"nvme{n}", serial=each, firmware=firmware) for n, each in enumerate(serials)])


def told(before, after):
    return [f"{change.kind}: {change}" for change in changes(before, after)]


@pytest.mark.parametrize(
    ("make", "key", "subject", "is_always_read"),
    [
        (node, "platform", "hardware: platform", True),
        (node, "product", "hardware: platform", True),
        (node, "cpu", "hardware: CPU", True),
        (node, "cpu_count", "hardware: CPU count", True),
        (node, "nvme_count", "hardware: NVMe count", True),
        (node, "chassis_serial", "serial: chassis serial", False),
        (node, "board_serial", "serial: board serial", False),
        (node, "bios_version", "software: BIOS", False),
        (node, "bmc_version", "software: BMC", False),
        (gpu, "serial", "serial: gpu0's serial", True),
        (gpu, "uuid", "serial: gpu0's UUID", True),
        (gpu, "pci_address", "serial: gpu0's PCI address", True),
        (gpu, "slot", "serial: gpu0's slot", False),
        (gpu, "product", "hardware: gpu0's model", True),
        (gpu, "numa_node", "hardware: gpu0's NUMA node", True),
        (gpu, "vbios", "software: gpu0's VBIOS", True),
        (nic, "guid", "serial: ib0's GUID", False),
        (nic, "cable_serial", "serial: ib0's cable serial", False),
        (nic, "slot", "serial: ib0's slot", False),
        (nic, "firmware", "software: ib0's firmware", True),
    ],
)
def test_what_is_not_always_read_has_not_changed_by_being_absent(make, key, subject, is_always_read):
    one, other = make(**{key: "1"}), make(**{key: "2"})

    assert (told(one, one), told(one, other)) == ([], [f"{subject} changed from 1 to 2"])
    assert told(one, make()) == [f"{subject} changed from 1 to none"] * is_always_read
    assert told(make(), one) == [f"{subject} changed from none to 1"] * is_always_read


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (node(memory_bytes=100 * GIB), node(memory_bytes=99 * GIB), []),
        (node(memory_bytes=100 * GIB), node(memory_bytes=101 * GIB), []),
        (node(memory_bytes=100 * GIB), node(memory_bytes=99 * GIB - 1), ["memory changed from 100 GiB to 99 GiB"]),
        (gpu(memory_bytes=GIB), gpu(memory_bytes=2 * GIB), ["gpu0's memory changed from 1 GiB to 2 GiB"]),
        (node(memory_bytes=GIB), node(), ["memory changed from 1 GiB to none"]),
        (node(), node(memory_bytes=GIB), ["memory changed from none to 1 GiB"]),
        (node(cpu_count=200), node(cpu_count=199), ["CPU count changed from 200 to 199"]),
        (node(), node(numa_nodes=[NumaIdentity(0, "0-3"), NumaIdentity(1, "")]), ["NUMA nodes changed from 0 to 1"]),
        (node(dimms=[DimmIdentity()] * 2), node(dimms=[DimmIdentity()]), ["DIMM count changed from 2 to 1"]),
        (node(dimms=[DimmIdentity()]), node(), []),
        (gpu(serial="1"), node(), ["GPU count changed from 1 to 0"]),
        (gpu(), gpu(state="lost"), ["GPU count changed from 1 to 0", "gpu0's state changed from present to lost"]),
        (nic(), nic(kind="roce"), ["NIC count changed from 0 to 1", "ib0's kind changed from none to roce"]),
    ],
)
def test_changes_of_the_hardware(before, after, expected):
    assert told(before, after) == [f"hardware: {each}" for each in expected]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (nic(is_up=True, rate_gbit_per_s=400), nic(), ["link: ib0's link changed from 400 Gb/s to down"]),
        (nic(), nic(is_up=True), ["link: ib0's link changed from down to 0 Gb/s"]),
        (
            node(),
            node(software={"cuda": "13", "ofed": "1", "rdma-core": "1"}),
            ["software: cuda changed from none to 13"],
        ),
        (disks("A", "B"), disks("B", "A"), []),
        (disks("A", "B"), disks("C", "A"), ["serial: nvme0's serial changed from B to C"]),
        (disks("A"), disks("A", "B"), []),
        (disks("A"), disks(None), []),
        (disks("A", firmware="1"), disks("A", firmware="2"), ["software: nvme0's firmware changed from 1 to 2"]),
        (disks("A", firmware="1"), disks("A", firmware="1"), []),
        (disks("A", firmware="1"), disks("A"), []),
        (disks("A"), disks("A", firmware="2"), []),
    ],
)
def test_changes_of_links_software_and_disks(before, after, expected):
    assert told(before, after) == expected


@pytest.mark.parametrize(
    ("name", "digest", "is_another"),
    [("full", "a", False), ("full", "", False), ("full", "b", True), ("quick", "", True)],
)
def test_a_plan_is_told_by_its_name_and_where_known_by_its_digest(name, digest, is_another):
    assert is_another_plan(record(plan=name, plan_sha256=digest), record(plan="full", plan_sha256="a")) == is_another
