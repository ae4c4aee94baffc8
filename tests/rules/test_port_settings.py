"""Partition keys, GIDs, MTUs and retransmits, from sysfs to the finding."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Image, Nic
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.probes.nics import read_nics
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.rules import port_settings
from pytest_gpuaccept.rules.parts import Port
from tests.helpers.gists import gist

LINK_LOCAL, IPV4 = "fe80:0000:0000:0000:0a00:27ff:fe00:0001", "0000:0000:0000:0000:0000:ffff:0a00:0001"
V1, V2 = "IB/RoCE v1", "RoCE v2"
USUAL = {0: (LINK_LOCAL, V1), 1: (LINK_LOCAL, V2), 2: (IPV4, V1), 3: (IPV4, V2)}
NO_ADDRESS = {0: USUAL[0], 1: USUAL[1]}


@pytest.fixture
def read(tmp_path):
    def port(layer, files):
        own = {"state": "4: ACTIVE", "link_layer": layer} | files
        tree = {f"sys/class/infiniband/mlx5_0/ports/1/{name}": text for name, text in own.items()}
        for name, text in (tree | {"sys/class/net/eth0.7/mtu": "4200"}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        [nic] = read_nics(Sysroot(tmp_path), ())
        return nic

    return port


def gid_files(gids):
    files = {f"gids/{n}": ":".join(["0000"] * 8) for n in range(12)}
    for n, (address, version) in gids.items():
        files |= {f"gids/{n}": address, f"gid_attrs/types/{n}": version, f"gid_attrs/ndevs/{n}": "eth0.7"}
    return files


def judged(nic, *siblings, declared=True, **settings):
    ports = [Port(each.name, each, declared=declared) for each in (nic, *siblings)]
    return port_settings.settings(ports[0], nic, ports, Image(nccl_settings=settings))


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        (["0xffff", "0x0000"], "passed"),
        (["0x7fff", "0x0000", "0x8003"], "passed"),
        (["0x0000", "0x7fff"], "failed"),
        (["0x8000", "0x0003"], "failed"),
        ([], "skipped"),
    ],
)
def test_a_port_needs_a_full_membership(read, keys, outcome):
    assert judged(read("InfiniBand", {f"pkeys/{n}": key for n, key in enumerate(keys)})).outcome == outcome


def test_an_undeclared_port_without_one_is_noted_only_if_no_other_has_one():
    storage = Nic("mlx5_0", "infiniband", state="ACTIVE", partition_keys=(0x7FFF,))

    assert "no partition" in judged(storage, declared=False).note
    assert judged(storage, replace(storage, partition_keys=(0xFFFF,)), declared=False).outcome == "skipped"


@pytest.mark.parametrize(
    ("gids", "named", "index", "outcome"),
    [
        (USUAL, "", 3, "passed"),
        (USUAL, "3", 3, "passed"),
        (USUAL, "-1", 3, "passed"),
        (USUAL, "2", 3, "noted"),
        (USUAL, "1", 3, "noted"),
        (NO_ADDRESS | {10: (IPV4, V2)}, "3", 10, "failed"),
        (NO_ADDRESS | {3: ("fd00:0:0:0:0:0:0:1", V2), 5: (IPV4, V2)}, "3", 5, "passed"),
        (NO_ADDRESS, "", None, "noted"),
        (NO_ADDRESS, "3", None, "failed"),
        ({}, "3", None, "skipped"),
    ],
)
def test_the_gid_that_jobs_should_use(read, gids, named, index, outcome):
    nic = read("Ethernet", gid_files(gids))

    found = judged(nic, NCCL_IB_GID_INDEX=named)

    assert (nic.gid_index, "noted" if found.note else found.outcome) == (index, outcome) and found.cause != "hardware"
    assert not judged(nic, declared=False, NCCL_IB_GID_INDEX=named).is_bad


def test_a_rail_is_compared_with_the_other_rails_and_not_with_a_port_for_storage(read):
    jumbo = read("Ethernet", gid_files(USUAL))
    rail = replace(jumbo, mtu=1500, gids={0: "link-local"}, gid_index=None)
    ports = [Port("rail", rail, declared=True), Port("storage", jumbo, declared=False)]

    assert port_settings.settings(ports[0], rail, ports, Image()).outcome == "passed"
    assert judged(replace(rail, mtu=4200), jumbo).outcome == "warning"


def test_the_mtu_is_that_of_the_gids_interface_and_counts_as_rdma_sees_it(read):
    nic = read("Ethernet", gid_files(USUAL))

    assert nic.mtu == 4200 and judged(nic, replace(nic, mtu=9000)).outcome == "passed"
    assert judged(replace(nic, mtu=4096), nic).outcome == "warning"
    assert judged(replace(nic, mtu=1500)).outcome == "passed"


@pytest.mark.parametrize(
    ("counter", "new", "outcomes"),
    [
        ("local_ack_timeout_err", 0, []),
        ("local_ack_timeout_err", 50, ["passed"]),
        ("local_ack_timeout_err", 70, ["warning"]),
        ("packet_seq_err", 70, ["passed"]),
        ("packet_seq_err", 700, ["warning"]),
    ],
)
def test_retransmits_are_judged_by_their_rate_during_the_run(read, counter, new, outcomes):
    before, after = (read("Ethernet", {f"hw_counters/{counter}": count}) for count in (10**6, 10**6 + new))

    assert [found.outcome for found in port_settings.retransmits(Port("p", before), before, after, 60)] == outcomes


def roce(name="p", gids=None, gid_index=3, **facts):
    kinds = {1: "RoCE v1 IPv4", 3: "RoCE v2 IPv4"} if gids is None else gids
    return Nic(name, "roce", state="ACTIVE", gids=kinds, gid_index=gid_index, **facts)


def infiniband(*keys):
    return Nic("p", "infiniband", state="ACTIVE", partition_keys=keys)


FLAT = roce(gids={1: "RoCE v1 IPv4"}, gid_index=None)


@pytest.mark.parametrize(
    ("nics", "named", "expected", "fault", "undeclared", "words"),
    [
        ([infiniband(0x7FFF, 0x8003)], "", "passed", None, "passed", "partition 0x8003."),
        ([replace(infiniband(), partition_keys=None)], "", "skipped", None, "skipped", "no partition keys"),
        ([roce(gids={}, gid_index=None)], "3", "skipped", None, "skipped", "shows no GID"),
        ([infiniband()], "", "failed setup", "partition", "noted", "Its keys: none."),
        ([replace(infiniband(), state="DOWN")], "", "skipped", None, "skipped", "that is up"),
        ([replace(roce(), kind="efa")], "", "skipped", None, "skipped", "that is up"),
        ([roce()], "3", "passed", None, "passed", "GID 3 is RoCE v2 IPv4."),
        ([roce()], "1", "noted", None, "skipped", "only in a flat network"),
        ([roce()], "2", "failed image", "gid-index", "skipped", "empty slot"),
        ([FLAT], "2", "failed setup", "roce-address", "skipped", "empty slot"),
        ([FLAT], "1", "noted", None, "skipped", "No rail has one"),
        (
            [FLAT, roce(gids={0: "RoCE v2 IPv4"}, gid_index=0)],
            "",
            "warning setup",
            "roce-address",
            "skipped",
            "Other rails",
        ),
        ([FLAT, replace(roce(), state="DOWN")], "", "noted", None, "skipped", "No rail has one"),
        ([FLAT, replace(roce(), kind="infiniband")], "", "noted", None, "skipped", "No rail has one"),
        ([roce(mtu=4191), roce("q", mtu=4192), roce()], "", "warning setup", "roce-mtu", "skipped", "q has MTU 4192"),
        ([roce(mtu=4192), roce("q", mtu=9000)], "", "passed", None, "passed", "gives RDMA 4096 bytes"),
    ],
)
def test_whose_fault_a_setting_is(nics, named, expected, fault, undeclared, words):
    found = judged(*nics, NCCL_IB_GID_INDEX=named)

    assert (gist(found), found.fault) == (expected, fault and Fault(fault)) and words in found.message
    assert gist(judged(*nics, declared=False, NCCL_IB_GID_INDEX=named)) == undeclared


@pytest.mark.parametrize(("gids", "expected", "needs"), [({}, "skipped setup", "gids"), (None, "passed", None)])
def test_a_pod_that_sees_no_gid_has_not_examined_them(gids, expected, needs):
    nic = roce(gids=gids)

    found = port_settings.settings(Port("p", nic), nic, [Port("gone", None)], Image(in_pod=True))

    assert (gist(found), found.needs) == (expected, needs)


@pytest.mark.parametrize(
    ("least", "mtu", "below"),
    [(4192, 4096, 2048), (2144, 2048, 1024), (1120, 1024, 512), (608, 512, 256), (352, 256, 0)],
)
def test_the_headers_take_96_bytes_of_the_mtu(least, mtu, below):
    assert (port_settings.rdma_mtu(least), port_settings.rdma_mtu(least - 1)) == (mtu, below)


@pytest.mark.parametrize(
    ("counter", "seconds", "most"),
    [("local_ack_timeout_err", 60, 60), ("packet_seq_err", 60, 600), ("packet_seq_err", 1, 100)],
)
@pytest.mark.parametrize(
    ("driver", "tool", "within"), [(None, "mlnx_qos", ["passed"]), ("bnxt_re", "dcb pfc show", [])]
)
def test_the_edges_of_retransmits(counter, seconds, most, driver, tool, within):
    before = roce(retransmits={counter: 0}, other_driver=driver)

    def after(count, declared=True):
        now = replace(before, retransmits={counter: count})
        return list(port_settings.retransmits(Port("p", before, declared=declared), before, now, seconds))

    [found] = after(most + 1)
    assert (gist(found), found.fault) == ("warning setup", Fault("roce-retransmits")) and tool in found.action
    assert list(map(gist, after(most))) == list(map(gist, after(most + 1, declared=False))) == within
    assert not list(port_settings.retransmits(Port("p", before), before, None, seconds))
