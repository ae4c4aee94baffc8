"""Disk sizes and storage NICs against the SKU."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Allocation, Disk, Nic, Node
from pytest_gpuaccept.rules import host, storage
from pytest_gpuaccept.rules.parts import Port
from pytest_gpuaccept.rules.ports import expected_ports
from pytest_gpuaccept.spec.sku_file import Disks, StorageNics
from tests.helpers.gists import clauses, gist, sku_of, sku_with


@pytest.mark.parametrize(
    ("declared", "gigabytes", "outcome"),
    [
        ("nvme: 2, size: 3.84 TB", (480, 3840, 3840), "passed"),
        ("nvme: 2, size: 3.5 TiB", (3840, 3840), "passed"),
        ("nvme: 2, size: 3.84 TB", (480, 3200, 7680), "failed"),
        ("size: 3.84 TB", (480, 3840), "failed"),
        ("nvme: 3, size: [3.84 TB, 960 GB, 3.84 TB]", (3840, 3840, 960), "passed"),
        ("nvme: 3, size: [3.84 TB, 960 GB, 3.84 TB]", (3840, 960, 960), "failed"),
        ("size: 3.84 TB", (3840, None), "error"),
        ("size: 3.84 TB", (), "error"),
    ],
)
def test_disk_sizes(declared, gigabytes, outcome):
    disks = tuple(Disk(f"nvme{n}n1", size_bytes=size and size * 10**9) for n, size in enumerate(gigabytes))
    assert storage.disk_size(Node(disks=disks), sku_of(f"disks: {{{declared}}}")).outcome == outcome


def test_neither_group_of_ports_stands_in_for_the_other():
    ports = [Nic(f"mlx5_{n}", "infiniband", state="ACTIVE", rate_gbit_per_s=400, firmware="28.1") for n in range(3)]

    def judged(nics, keys="names: mlx5_2", **facts):
        sku = sku_of(f"nics: {{kind: rdma, count: 2}}\nstorage_nics: {{kind: rdma, count: 1, {keys}}}")
        fabric = expected_ports(node := Node(nics=tuple(nics), **facts), sku)
        return host.port_count(sku, fabric).outcome, storage.storage_nics(node, sku, fabric).outcome

    assert judged(ports) == judged(ports, "rate: 400 Gb/s, firmware: 28.1") == ("passed", "passed")
    assert judged(ports[1:]) == ("failed", "passed")
    assert judged(ports[:2]) == judged(ports[:2], "rate: 400 Gb/s") == ("passed", "failed")
    assert judged(ports, "rate: 800 Gb/s") == judged(ports, "firmware: 28.2") == ("passed", "failed")
    assert judged([*ports[:2], replace(ports[2], state="DOWN")]) == ("passed", "failed")
    assert judged([*ports[:2], replace(ports[2], rate_gbit_per_s=None)], "names: mlx5_2, rate: 400")[1] == "error"
    assert judged(ports[:2], allocation=Allocation(device_evidence="a container"))[1] == "error"


@pytest.mark.parametrize(("state", "met"), [("down", {True, False}), (None, set())])
def test_one_sound_storage_port_does_not_meet_the_rate_for_both(state, met):
    nics = (Nic("eth0", "ethernet", state="up", rate_gbit_per_s=100), Nic("eth1", "ethernet", state=state))
    found = storage.storage_nics(Node(nics=nics), sku_of("storage_nics: {kind: ethernet, count: 2, rate: 100}"), ())
    assert {judged.met for judged in found.clauses if judged.key == "storage_nics.rate"} == met


@pytest.mark.parametrize(
    ("gigabytes", "unsourced", "expected", "judged"),
    [
        ((990, 2000, 100), (), "passed", [("disks.size", "0.99 TB, 2 TB", True)]),
        ((989, 2000), (), "failed hardware", [("disks.size", "0.989 TB", False)]),
        ((989, 2000), ("disks",), "warning hardware", [("disks.size", "0.989 TB", False)]),
        ((1000,), (), "passed", [("disks.size", "1 TB", True)]),
        ((None,), (), "error setup", []),
    ],
)
def test_a_disk_may_be_one_percent_smaller(gigabytes, unsourced, expected, judged):
    disks = tuple(Disk("nvme0n1", serial="S1", size_bytes=size and size * 10**9) for size in gigabytes)

    found = storage.disk_size(Node(disks=disks), sku_with(disks=Disks(2, size=(10**12,)), unsourced=unsourced))

    assert (gist(found), clauses(found)) == (expected, judged)
    assert ("serial S1" in found.message) == (found.cause == "hardware")


def nic(name, rate=100, kind="roce", state="ACTIVE", **facts):
    return Nic(name, kind, state=state, rate_gbit_per_s=rate, **facts)


MANAGER = nic("a", kind="infiniband", pci_address="0000:06:00.0", manages_nvswitch=True)


@pytest.mark.parametrize(
    ("nics", "keys", "fabric", "chosen"),
    [
        ((nic("a", 400, state="DOWN"), nic("b", None)), {}, (), "b"),
        ((nic("a", None), nic("b", 200), nic("c")), {}, (), "b"),
        ((nic("a", kind="ethernet"), nic("b")), {}, (), "b"),
        ((nic("a"), nic("b")), {}, (Port("a", None),), "b"),
        ((nic("a"), nic("b")), {}, (Port("a", None, declared=False),), "a"),
        ((nic("a"), nic("b", pci_address="here")), {"pci": ("here",)}, (), "b"),
        ((nic("a"), nic("b", interfaces=("eth1",))), {"names": ("eth1",)}, (), "b"),
        ((MANAGER, nic("b", kind="infiniband")), {}, (), "b"),
        ((MANAGER, nic("b")), {"names": ("a",)}, (), "a"),
        ((nic("mlx5_an0"),), {}, (), "mlx5_an0"),
    ],
)
def test_which_port_is_taken_for_storage(nics, keys, fabric, chosen):
    sku = sku_with(storage_nics=StorageNics("rdma", 1, **keys))

    assert [each.name for each in storage.storage_ports(Node(nics=nics), sku, fabric)] == [chosen]


@pytest.mark.parametrize(
    ("nics", "keys", "expected", "words", "judged"),
    [
        ((nic("a", None),), {}, "passed", "1 storage port. a (roce)", "count kind"),
        ((nic("a", pci_address="here"),), {"pci": ("here",), "rate": 100}, "passed", "a (here)", "count kind pci rate"),
        ((nic("a"),), {"names": ("b",)}, "failed hardware", "Not found: b.", "count"),
        ((nic("a", None),), {"names": ("a",), "pci": ("here",)}, "failed hardware", "Not found: here.", "count"),
        ((), {}, "failed hardware", "0 storage ports of the kind roce, needs 1", "count"),
        ((nic("a", state="DOWN"),), {}, "failed hardware", "DOWN", "count kind"),
        ((nic("a", None),), {"rate": 100}, "error setup", "reports no rate", ""),
    ],
)
def test_the_keys_that_storage_ports_are_held_to(nics, keys, expected, words, judged):
    found = storage.storage_nics(Node(nics=nics), sku_with(storage_nics=StorageNics("roce", 1, **keys)), ())

    assert gist(found) == expected and words in found.message
    assert sorted(each.key.removeprefix("storage_nics.") for each in found.clauses) == judged.split()


def test_in_a_container_a_missing_storage_port_is_not_the_hardwares_fault():
    node = Node(allocation=Allocation(device_evidence="a container"))

    assert gist(storage.storage_nics(node, sku_with(storage_nics=StorageNics("roce", 1)), ())) == "error setup"
