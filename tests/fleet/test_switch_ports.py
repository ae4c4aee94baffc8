"""Where the cables end, and what is said when a tool will not tell.

The listings and the complaints are those of lldpd 1.0.16 on veth pairs, and of rdma-core 44's ibnetdiscover on ibsim.
"""

import shlex
from pathlib import Path

import msgspec
import pytest

from pytest_gpuaccept.core.facts import Nic
from pytest_gpuaccept.fleet.launchers import direct
from pytest_gpuaccept.fleet.transport.order import OUT
from pytest_gpuaccept.fleet.transport.rail_job import REPORT, RailReport, list_switch_ports
from pytest_gpuaccept.parsers.switch_ports import parse_ibnetdiscover, parse_lldp
from pytest_gpuaccept.probes import tools as tools_module
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.probes.tools import InstalledTools
from pytest_gpuaccept.simulation.rails import SimulatedRails
from tests.helpers.cloned_runs import A100, answering_with_clones
from tests.helpers.fleets import judged

DATA = Path(__file__).parents[1] / "data"
PRINTED = DATA / "switch-ports"
PLAN = str(DATA / "plans/parts.yaml")
NO_DAEMON = (
    "2026-03-03T10:00:00 [WARN/control] unable to connect to socket /run/lldpd.socket: No such file or directory"
)
NO_PORT = """ibwarn: [18960] mad_rpc_open_port: can't open UMAD port (mlx5_1:1)
./libibnetdisc/ibnetdisc.c:802; can't open MAD port (mlx5_1:1)"""
ROCE = [Nic("mlx5_0", "roce")]
INFINIBAND = [Nic(f"mlx5_{n}", "infiniband", guid=f"0000:0000:0010:000{guid}") for n, guid in enumerate((0, 3, 9))]


def test_one_neighbour_comes_without_a_list():
    heard = parse_lldp((PRINTED / "lldpctl-one.json").read_text())

    assert {interface: (end.switch, end.port) for interface, end in heard.items()} == {"eth0": ("leaf01", "swp0")}


def test_each_way_to_name_a_switch_and_its_port():
    heard = parse_lldp((PRINTED / "lldpctl-several.json").read_text())

    assert {interface: (end.switch, end.port) for interface, end in heard.items()} == {
        "eth0": ("leaf01", "swp0"),  # The port's id is a MAC address.
        "eth1": ("id", "swp1"),  # The switch's name is also a key.
        "eth2": ("leaf02", "517 (Ethernet1/3)"),  # The port's id is an index. Then eth3 has two neighbours.
        "eth4": ("02:00:00:00:00:09", "02:00:00:00:00:09"),  # It sends neither a name nor a description.
    }


def test_both_ports_of_an_adapter_are_known_by_its_node_guid():
    ends = parse_ibnetdiscover((PRINTED / "ibnetdiscover.txt").read_text())

    assert {own: (int(end.switch_id, 16), end.port) for own, end in ends.items()} == {
        (0x100000, 1): (0x200000, "1"),
        (0x100000, 2): (0x200000, "2"),
        (0x100003, 1): (0x200001, "1"),
        (0x100003, 2): (0x200001, "2"),
    }


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Asks a node that has only this tool, if any. Gives the files that it keeps, and the refusals."""
    (folder := tmp_path / "root/usr/sbin").mkdir(parents=True)
    (out := tmp_path / "out-of-the-job").mkdir()
    monkeypatch.setattr(tools_module, "_MORE_FOLDERS", ())

    def ask(nics, tool=None, *, stdout="", stderr="", code=0, mode=0o755, discover=True):
        if tool:
            says = f"printf %s {shlex.quote(stdout)}; printf %s {shlex.quote(stderr)} >&2"
            (folder / tool).write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/arguments\n{says}; exit {code}\n')
            (folder / tool).chmod(mode)
        tools = InstalledTools({"PATH": str(folder)})
        refusals = list_switch_ports(nics, out, Sysroot(tmp_path / "root"), tools, discover=discover)
        return sorted(file.name for file in out.iterdir()), refusals

    return ask


def test_a_tool_that_is_absent_or_hears_nobody_has_not_refused(node):
    assert node(ROCE + INFINIBAND) == ([], [])
    assert node(ROCE, "lldpctl", stdout='{\n  "lldp": {\n    \n  }\n}\n') == (["lldp.json"], [])


def test_ibnetdiscover_runs_once_for_each_subnet(node, tmp_path):
    listing = (PRINTED / "ibnetdiscover.txt").read_text()

    assert node(INFINIBAND, "ibnetdiscover", stdout=listing, discover=False) == ([], [])
    assert node(INFINIBAND, "ibnetdiscover", stdout=listing) == (["ibnetdiscover-0.txt", "ibnetdiscover-2.txt"], [])
    assert (tmp_path / "arguments").read_text().splitlines() == ["-C mlx5_0 -P 1", "-C mlx5_2 -P 1"]


@pytest.mark.parametrize(
    ("tool", "how", "says", "advises"),
    [
        ("lldpctl", {"stderr": NO_DAEMON, "code": 1}, "unable to connect to socket", "Start lldpd"),
        ("lldpctl", {"mode": 0o640}, "Permission denied", "adm"),  # As Debian's is, for most users.
        ("lldpctl", {"stdout": "LLDP neighbors:"}, "lldpctl", "lldpd"),
        ("ibnetdiscover", {"stderr": NO_PORT, "code": 255}, "can't open UMAD port", "root"),
        ("ibnetdiscover", {"stdout": "# Topology file"}, "no adapter on a switch", "root"),
    ],
)
def test_a_tool_that_is_installed_and_tells_nothing_is_quoted(node, tool, how, says, advises):
    _, [refusal] = node(ROCE + INFINIBAND[:1], tool, **how)

    assert refusal.tool == tool and says in refusal.said and advises in refusal.action


def test_a_refusal_is_said_once_beside_the_verdict_and_blames_no_node(node, cli, original, monkeypatch):
    _, refusals = node(ROCE, "lldpctl", stderr=NO_DAEMON, code=1)
    files = SimulatedRails.files

    def refusing(self, job, host, folder):
        sent = files(self, job, host, folder)
        report = msgspec.json.decode(sent[f"{OUT}/{REPORT}"], type=RailReport)
        report.refusals = refusals if host in ("n2", "n3") else []
        return sent | {f"{OUT}/{REPORT}": msgspec.json.encode(report)}

    monkeypatch.setattr(SimulatedRails, "files", refusing)
    monkeypatch.setattr(direct, "Local", answering_with_clones(original(A100, PLAN)))
    options = ("--hosts=n[1-4]", f"--simulate={A100}", f"--plan={PLAN}", "--out=out", "--rails=all")

    run = judged(cli("fleet", "run", *options))

    [note] = [note for note in run.fleet["notes"] if "lldpctl" in note]
    assert note.startswith("n[2-3]: ") and NO_DAEMON in note and NO_DAEMON in " ".join(run.output.split())
    assert run.code == 0 and len(run.having("accepted")) == 4

    retest = judged(cli("fleet", "retest", "out", "--hosts=n1"))

    assert sum(NO_DAEMON in note for note in retest.fleet["notes"]) == 1
