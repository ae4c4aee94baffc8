"""One RDMA write, the switch ports, and the cabling."""

import gzip
import json
import random
import re
from collections import defaultdict

import pytest

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers.switch_ports import guid_number, parse_ibnetdiscover, parse_lldp
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.rules.rails import miscabled, rate_of_write
from pytest_gpuaccept.simulation.tools import perftest_table

SERVER = Completed(["ib_write_bw"], 0)
TWO_PORTS = """Ca\t2 "H-00000000000000a1"\t\t# "localhost HCA-1"
[1](a2) \t"S-00000000000000b1"[7]\t\t# lid 5 lmc 0 "Quantum Mellanox Technologies" lid 2 4xHDR
[2](a3) \t"S-00000000000000b2"[9]\t\t# lid 6 lmc 0 "MF0;leaf-b:MQM8700/U1" lid 3 2xHDR
"""


def cabled(nodes, leaf_of, rails=8):
    return {f"n{n}": tuple(str(leaf_of(n, rail)) for rail in range(rails)) for n in range(nodes)}


def by_rail(node, rail):
    return f"{node // 16}-{rail}"


@pytest.fixture
def real_fabric(recorded):
    return gzip.decompress((recorded / "ibnetdiscover/ndr-40-switches.txt.gz").read_bytes()).decode()


def test_the_recorded_fabric_reads_as_its_manifest_says(real_fabric):
    ports = parse_ibnetdiscover(real_fabric)

    assert len(ports) == 582 and {port.rate for port in ports.values()} == {"4xNDR"}
    assert len({port.switch_id for port in ports.values()}) == 40
    assert len({port.switch for port in ports.values() if port.switch.startswith("leaf")}) == 31
    assert ports[guid_number("e09d:7303:007a:5a68"), 1][1:3] == ("leaf01", "17")


def test_in_the_recorded_fabric_one_node_has_two_cables_swapped(real_fabric):
    """Its HCA-5 is on the leaf that has the HCA-6 of thirteen others, and the other way round."""
    ports, leaves = parse_ibnetdiscover(real_fabric), defaultdict(list)
    adapters = re.findall(r'^Ca.*"H-(\w+)".*"(node\d+) (\S+)"', real_fabric, re.MULTILINE)
    for guid, host, _ in sorted(adapters, key=lambda each: each[2]):
        leaves[host].append(ports[guid_number(guid), 1].switch)
    nodes = {host: tuple(own) for host, own in leaves.items() if len(own) == 4}

    assert len(nodes) > 100 and miscabled(nodes) == {"node029": {2: "leaf05", 3: "leaf04"}}


def test_the_recorded_list_of_ports_has_three_hosts_and_no_slow_link(recorded):
    ports = parse_ibnetdiscover((recorded / "ibnetdiscover/ports-format-selected-lines.txt").read_text())

    assert [(port.port, port.rate) for port in ports.values()] == [("10", "4xEDR"), ("11", "4xEDR"), ("35", "4xEDR")]


def test_the_recorded_neighbours(recorded):
    heard = parse_lldp((recorded / "lldp/two-ports.json").read_text())

    assert len(heard) == 2 and heard["eth0"][1:3] == ("switch2", "FourHundredGigE1/0/98")


@pytest.mark.parametrize(
    ("name", "gbit_per_s"),
    [("ib-write-bw-roce-gbits-duration.txt", 99.61), ("ib-write-bw-8m-client-and-server.log", 24056.72 / 119.209)],
)
def test_the_recorded_writes(recorded, name, gbit_per_s):
    client = Completed(["ib_write_bw"], 0, (recorded / "perftest" / name).read_text())

    assert rate_of_write(client, SERVER) == pytest.approx(gbit_per_s, rel=1e-4)


@pytest.mark.parametrize(
    ("code", "stdout", "stderr", "outcome", "cause"),
    [
        (
            1,
            " RDMA_Write BW Test\n",
            " Completion with error at client\n Failed status 12: wr_id 0",
            "failed",
            "hardware",
        ),
        (0, perftest_table("mlx5_0", 0), "", "failed", "hardware"),
        (None, perftest_table("mlx5_0", 390).rstrip("-\n"), "", "error", "setup"),
        (1, "", "Couldn't connect to 127.0.0.1:18515", "error", "setup"),
    ],
)
def test_a_write_without_a_figure_never_passes(code, stdout, stderr, outcome, cause):
    found = rate_of_write(Completed(["ib_write_bw"], code, stdout, stderr), SERVER)

    assert (found.outcome, found.cause) == (outcome, cause)


def test_each_port_of_an_adapter_has_its_own_switch_and_an_unmanaged_one_is_named_by_its_guid():
    ports = parse_ibnetdiscover(TWO_PORTS)

    assert ports[0xA1, 1].switch.endswith("0x00000000000000b1") and ports[0xA1, 2][1:] == ("leaf-b", "9", "2xHDR")


def test_lldp_with_a_lone_interface_a_nameless_switch_and_two_neighbours():
    mac = {"type": "mac", "value": "02:00:00:00:00:01"}
    neighbour = {"eth1": {"chassis": {"id": mac}, "port": {"id": mac, "descr": "swp3"}}}

    assert parse_lldp(json.dumps({"lldp": {"interface": neighbour}}))["eth1"][1:3] == (mac["value"], "swp3")
    assert parse_lldp(json.dumps({"lldp": {"interface": [neighbour] * 2}})) == {} == parse_lldp('{"lldp": {}}')


@pytest.mark.parametrize("parse", [parse_ibnetdiscover, parse_lldp])
@pytest.mark.parametrize("text", ["", "ibwarn: can't open UMAD port", "[]", '{"lldp": {"interface": [{"eth0": 1}]}}'])
def test_what_is_no_listing_is_refused(parse, text):
    with pytest.raises(ParseError):
        parse(text)


@pytest.mark.parametrize(
    "leaf_of",
    [
        pytest.param(by_rail, id="groups of leaves, the last with one node"),
        pytest.param(lambda node, rail: f"{node // 16}-{rail % 4}", id="two rails on a leaf"),
        pytest.param(lambda node, rail: node // 4, id="a leaf for each rack"),
        pytest.param(lambda node, rail: (8 * node + rail) // 38, id="leaves filled in turn"),
        pytest.param(lambda node, rail: (rail // 4, (4 * node + rail % 4) // 31), id="two halves filled in turn"),
        pytest.param(lambda node, rail: (node + rail) % 8, id="rotated"),
        pytest.param(lambda node, rail: random.Random(node).sample(range(8), 8)[rail], id="shuffled"),
        pytest.param(lambda node, rail: random.Random(8 * node + rail).randrange(12), id="random"),
    ],
)
def test_no_cable_is_flagged_in_a_fabric_that_is_built_that_way(leaf_of):
    assert miscabled(cabled(49, leaf_of)) == {}


def test_cables_are_flagged_within_a_node_between_groups_and_beside_an_unknown_port():
    nodes = cabled(32, by_rail)
    nodes["n1"] = ("0-1", "0-0", *nodes["n1"][2:7], None)
    nodes["n2"], nodes["n20"] = (*nodes["n2"][:7], "1-7"), (*nodes["n20"][:7], "0-7")

    assert miscabled(nodes) == {"n1": {0: "0-0", 1: "0-1"}, "n2": {7: "0-7"}, "n20": {7: "1-7"}}


def test_two_nodes_do_not_outvote_a_third():
    assert miscabled({"n1": ("a", "b"), "n2": ("a", "b"), "n3": ("b", "a")}) == {}


@pytest.mark.parametrize(
    ("cablings", "odd", "wrong"),
    [
        ({"abc": 3}, "bac", {0: "a", 1: "b"}),
        ({"abc": 4, "cba": 1}, "bac", {0: "a", 1: "b"}),
        ({"abc": 5, "cba": 2}, "bac", None),
        ({"abc": 3, "xyz": 9}, "abx", {2: "c"}),
        ({"abcd": 3}, "abxy", None),
        ({"abcd": 3}, "abx-", {2: "c"}),
        ({"ab-": 3}, "abx", None),
        ({"abc": 3}, "---", None),
        ({"aab": 3}, "aax", None),
        ({"aab": 3}, "aba", {1: "a", 2: "b"}),
        ({"abc--": 3}, "abx--", {2: "c"}),
    ],
)
def test_three_like_nodes_and_two_thirds_must_agree(cablings, odd, wrong):
    """A letter is a leaf, and a dash an unknown one."""
    hosts = {f"{leaves}{n}": leaves for leaves, count in cablings.items() for n in range(count)} | {"odd": odd}
    nodes = {host: tuple(None if leaf == "-" else leaf for leaf in leaves) for host, leaves in hosts.items()}

    assert miscabled(nodes).get("odd") == wrong


def test_a_whole_table_gives_its_rate():
    assert rate_of_write(Completed(["ib_write_bw"], 0, perftest_table("mlx5_0", 390)), SERVER) == pytest.approx(390)


def test_a_failed_write_blames_neither_end():
    client = Completed(
        ["ib_write_bw"], 1, " RDMA_Write BW Test\n", " Completion with error at client\n Failed status 12: wr_id 0"
    )

    assert rate_of_write(client, SERVER).fault is None


@pytest.mark.parametrize(("length", "whole"), [(200, 2), (201, 0)])
def test_a_long_complaint_of_either_end_is_cut(length, whole):
    end = Completed(["x"], 1, stderr="y" * (length - len("x exited with 1: ")))

    assert rate_of_write(end, end).message.count(end.complaint) == whole
