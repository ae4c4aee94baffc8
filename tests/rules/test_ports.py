"""Which ports are the fabric's, and which of them a container may use."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.facts import CONNECTX_7, Allocation, Driver, GpuStatus, Nic, Node, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.rules.ports import expected_ports
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import Nics, SkuFile, StorageNics
from tests.helpers.gists import gist, sku_with

UNLISTED = Sku(SkuFile())


def port(name, address, rate=100, kind="infiniband", **facts):
    return Nic(name, kind, state="ACTIVE", rate_gbit_per_s=rate, pci_address=address, **facts)


def node_of(nics, capability=(10, 0), **facts):
    bus = tuple(PciDevice(nic.pci_address, *CONNECTX_7) for nic in nics)
    return Node(Driver(gpus=(GpuStatus(0, capability=capability),)), bus, tuple(nics), **facts)


def four(rate=100, **facts):
    return [port(f"mlx5_{n}", f"0000:06:00.{n}", rate, **facts) for n in range(4)]


@pytest.mark.parametrize(
    ("node", "count"),
    [
        (node_of(four()), 0),
        (node_of(four(400)), 4),
        (node_of(four(), (9, 0)), 4),
        (node_of(four(manages_nvswitch=False)), 4),
        (node_of(four()[:2]), 2),
        (node_of(four(board_id="MT_0000001121")[:2]), 0),
        (node_of([*four(manages_nvswitch=True)[:1], *four(manages_nvswitch=False)[1:]]), 0),
        (node_of([four()[0], port("rdmap79s0", "0000:4f:00.0", 400, "efa")]), 1),
        (node_of([port("mlx5_8", "7870:00:02.0", kind="roce")], platform="azure"), 0),
        (node_of([port("mlx5_8", "7870:00:02.0", kind="roce")]), 1),
    ],
    ids=["look", "fast", "hopper", "unmarked", "two ports", "board id", "one marked", "efa", "azure", "roce"],
)
def test_ports_outside_the_fabric_are_left_out(node, count):
    assert len(expected_ports(node, UNLISTED)) == count


def test_such_a_port_does_not_stand_in_for_a_missing_one():
    node = node_of([*four(), port("mlx5_an0", "0000:07:00.0", kind="roce"), port("mlx5_9", "0000:18:00.0", 400)])

    ports = expected_ports(node, Sku(SkuFile(nics=Nics("rdma", 2))))

    assert [(each.name, each.absence and each.absence.cause) for each in ports] == [
        ("mlx5_9", None),
        ("nic1", "hardware"),
    ]


@pytest.mark.parametrize(
    ("verbs", "evidence", "cause"),
    [
        ("cannot open", "the container's device files", "setup"),
        ("not loaded", "the container's device files", "setup"),
        ("cannot open", "SLURM_JOB_GPUS=0", "setup"),
        ("not loaded", "SLURM_JOB_GPUS=0", "image"),
        ("cannot open", None, "image"),
    ],
)
def test_a_missing_verbs_device_is_withheld_only_on_evidence(verbs, evidence, cause):
    node = node_of([port("mlx5_0", "0000:18:00.0", verbs=verbs)], allocation=Allocation(device_evidence=evidence))

    [found] = expected_ports(node, Sku(SkuFile(nics=Nics("rdma", 1))))

    assert ((found.absence or found.unusable).cause, found.withheld) == (cause, cause == "setup")


def test_a_container_is_judged_on_the_ports_that_it_was_given(gpuaccept):
    run = gpuaccept("--gpuaccept-allocation", "-m", "rdma", simulate="dgx-h100:port-not-granted", plan="full")

    assert (run.verdict, run.findings("failed", "error", "warning")) == ("partial", {}), run.output
    assert [run.checks[f"rdma.loopback[mlx5_{n}-host]"]["outcome"] for n in (2, 3)] == ["passed", "skipped"]


@pytest.mark.parametrize(("plan", "verdict"), [("quick", "accepted"), ("full", "incomplete")])
def test_a_port_that_no_sku_declares_is_missed_only_by_a_plan_that_loads_it(gpuaccept, plan, verdict):
    run = gpuaccept(simulate="dgx-h100:port-not-granted,12-of-18-nvlinks", plan=plan)

    assert (run.verdict, run.record["sku"]["name"]) == (verdict, "unlisted"), run.output


def nic(number, rate=400, kind="infiniband", **facts):
    return replace(port(f"p{number}", f"a{number}", rate, kind), **facts)


def host_of(*nics, near=(), bus=None, evidence=None):
    """The adapters at the addresses `near` share a switch with a GPU."""
    addresses = [each.pci_address for each in nics] if bus is None else bus
    adapters = [PciDevice(at, *CONNECTX_7, 0x020700, upstream=("switch",) if at in near else ()) for at in addresses]
    gpu = PciDevice("gpu", 0x10DE, 0x2330, 0x030200, upstream=("switch",))
    return Node(pci=(gpu, *adapters), nics=nics, allocation=Allocation(device_evidence=evidence))


@pytest.mark.parametrize(
    ("node", "rate", "names", "doubt"),
    [
        (host_of(nic(0), nic(1), nic(2)), 400, "p0 p1", None),
        (host_of(nic(0, state="DOWN"), nic(1, 100), nic(2)), None, "p1 p2", "p0 left out"),
        (host_of(nic(0, 399), nic(1), nic(2)), 400, "p1 p2", "p0 left out"),
        (host_of(nic(0, None), nic(1), nic(2)), 400, "p1 p2", "p0 left out"),
        (host_of(nic(0, None), nic(1), nic(2)), None, "p1 p2", None),
        (host_of(nic(0, 100, "roce"), nic(1), nic(2)), 400, "p1 p2", None),
        (host_of(nic(0), nic(1, verbs="usable"), nic(2, verbs="usable")), 400, "p1 p2", None),
        (host_of(nic(0), nic(1, state="DOWN"), nic(2), near=("a1", "a2")), 400, "p1 p2", None),
        (host_of(nic(0), nic(1), nic(2), near=("a2",)), 400, "p0 p2", "p0 counted, but not on"),
        (host_of(nic(0), nic(1), near=("a1",)), 400, "p0 p1", None),
        (host_of(nic(0, kind="ethernet"), nic(1)), 400, "p1 nic1", None),
    ],
)
def test_with_only_a_count_the_likeliest_ports_are_taken(node, rate, names, doubt):
    ports = expected_ports(node, sku_with(nics=Nics("rdma", 2, rate)))

    assert [each.name for each in ports] == names.split()
    assert all(each.doubt.startswith(doubt) if doubt else each.doubt is None for each in ports)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"pci": ("a1", "a0"), "numa": (1, 0)}, [("p1", "a1", 1), ("p0", "a0", 0)]),
        ({"pci": ("a1", "gone")}, [("p1", "a1", None), ("nic1", "gone", None)]),
        ({"pci": ("a1", "gone"), "names": ("x", "y")}, [("p1", "a1", None), ("y", "gone", None)]),
        ({"pci": ("b0", "b1"), "names": ("p1", "y"), "numa": (1, 0)}, [("p1", "a1", 1), ("y", None, 0)]),
        ({"pci": ("b0", "b1"), "numa": (1, 0)}, [("p0", "a0", None), ("p1", "a1", None)]),
    ],
)
def test_addresses_count_before_names_unless_all_have_moved(keys, expected):
    ports = expected_ports(host_of(nic(0), nic(1)), sku_with(nics=Nics("rdma", 2, **keys)))

    assert [(each.name, each.pci_address, each.expected_numa_node) for each in ports] == expected
    assert all(each.declared and bool(each.nic) != bool(each.absence) for each in ports)


@pytest.mark.parametrize(
    ("declared", "names"),
    [
        ("rdma", ["p0", "p1"]),
        ("infiniband", ["p0"]),
        ("roce", ["p1"]),
        ("ethernet", ["p1", "p2", "mlx5_an0"]),
        ("efa", ["p3"]),
    ],
)
def test_the_kinds_that_count_as_the_declared_one(declared, names):
    kinds = ("infiniband", "roce", "ethernet", "efa")
    node = host_of(*(nic(n, kind=kind) for n, kind in enumerate(kinds)), nic(4, kind="roce", name="mlx5_an0"))

    assert [each.name for each in expected_ports(node, sku_with(nics=Nics(declared, 5))) if each.nic] == names


def test_without_a_count_the_rdma_ports_are_listed_but_not_those_for_storage():
    node = host_of(nic(0, verbs="not loaded"), nic(1), nic(2, kind="ethernet"))

    [found] = expected_ports(node, sku_with(storage_nics=StorageNics("rdma", 1, names=("p1",))))

    assert (found.name, found.declared, gist(found.unusable)) == ("p0", False, "failed image")


AZURES = nic(0, kind="roce", name="mlx5_an0")


def test_a_port_outside_the_fabric_counts_if_the_sku_gives_its_address():
    assert expected_ports(host_of(AZURES), sku_with(nics=Nics("rdma", 1, pci=("a0",))))[0].nic == AZURES


@pytest.mark.parametrize(
    ("node", "pci", "expected", "fault", "words"),
    [
        (host_of(nic(0)), (), "failed hardware", "nic1:lost", "port is missing"),
        (host_of(nic(0), evidence="cgroup"), (), "failed hardware", "nic1:lost", "port is missing"),
        (host_of(nic(0)), ("a0", "a1"), "failed hardware", "nic1:lost", "Nothing is at a1"),
        (host_of(nic(0), bus=("a0", "a1")), ("a0", "a1"), "failed hardware", "nic1:lost", "a1 presents no port"),
        (host_of(bus=("a1",)), ("a0", "a1"), "failed image", "nic-driver", "no driver"),
        (host_of(bus=("a0",)), ("a0", "a1"), "failed hardware", "no-nic", "Nothing is at a1"),
        (host_of(bus=("a0",)), (), "failed image", "nic-driver", "no driver"),
        (host_of(AZURES), (), "failed hardware", "no-nic", "port is missing"),
        (host_of(evidence="slurm"), (), "failed hardware", "no-nic", "port is missing"),
        (host_of(evidence="cgroup"), (), "error setup", "allocation", "shows no fabric port; cgroup"),
    ],
)
def test_whose_fault_a_missing_port_is(node, pci, expected, fault, words):
    found = expected_ports(node, sku_with(nics=Nics("rdma", 2, pci=pci)))[1].absence

    assert (gist(found), str(found.fault)) == (expected, fault) and words in found.message


@pytest.mark.parametrize(
    ("verbs", "kind", "allowed", "absence", "unusable", "words"),
    [
        ("usable", "rdma", False, None, None, None),
        ("not loaded", "ethernet", False, None, None, None),
        ("not loaded", "rdma", False, None, "failed image", "modprobe"),
        ("cannot open", "rdma", False, None, "failed image", "udev rules"),
        ("not in this container", "rdma", False, "error setup", None, None),
        ("not in this container", "rdma", True, "skipped", None, None),
    ],
)
def test_a_port_without_its_verbs_device(verbs, kind, allowed, absence, unusable, words):
    [found] = expected_ports(host_of(nic(0, kind="roce", verbs=verbs)), sku_with(nics=Nics(kind, 1)), allowed)

    assert (gist(found.absence), gist(found.unusable), found.nic is None) == (absence, unusable, bool(absence))
    assert not words or (words in found.unusable.action and found.unusable.fault == Fault("uverbs"))
