"""The inputs that an import once got wrong. CASES.tsv gives each one's right result in words."""

import csv
import json
from typing import NamedTuple

import pytest

from tests.helpers.runs import consistent


class Right(NamedTuple):
    verdict: str
    findings: tuple[str, ...] = ()  # All of them: outcome, cause and component.
    says: tuple[str, ...] = ()  # In their messages and actions.
    figures: tuple[tuple[str, float], ...] = ()  # All of them, where they matter.


def one(verdict, finding, *says):
    return Right(verdict, (finding,), says)


def busbw(**rates):
    return tuple((f"nccl.{collective}.busbw", rate) for collective, rate in rates.items())


PAIRS = "pairs-slow-alltoall"
FATAL, DOUBTFUL = ("0000:2a", "0000:3a", "0000:ab", "0009:01"), ("0000:5d", "0000:9a", "0000:ba")
RIGHT = {
    "nccl-hypercube-unnamed.log": one("partial", "warning setup node", "hypercube"),
    "nccl-unlike-collectives.log": Right(
        "partial", figures=busbw(allgather=365, alltoall=48, gather=93, scatter=325, reduce=360)
    ),
    "nccl-sendrecv-two-ranks.log": Right(
        "partial", ("warning hardware node", "warning setup node"), ("12.8",), busbw(sendrecv=12.8)
    ),
    "nccl-rank-prefix.log": Right("partial", figures=busbw(allreduce=5.31)),
    "gdr-disabled.log": one("rejected", "failed image node", "GPUDirect RDMA"),
    "nvls-fm-restarted.log": one("incomplete", "error image node", "Fabric Manager"),
    "journal-fm-mismatch.log": one("rejected", "failed image node", "Fabric Manager", "535.161.08"),
    "dcgm-xid145-nonfatal": Right("partial", ("warning hardware 0008:01:00.0", "warning hardware gpu0"), ("145",)),
    "dcgm-binary-permissions.json": one("rejected", "failed image gpu0", "permissions"),
    "dcgm-slow-gpu-passes.json": one("partial", "warning hardware gpu0", "65%"),
    "smi-q-row-remapper.txt": Right("rejected", ("failed hardware gpu0", "warning setup node"), ("pending",)),
    "xid13-same-sm.log": one("partial", "warning hardware 0000:3b:00.0", "5 different programs"),
    "xid-new-fatal-codes.log": Right(
        "rejected",
        (*(f"failed hardware {bus}:00.0" for bus in FATAL), *(f"warning hardware {bus}:00.0" for bus in DOUBTFUL)),
    ),
    "xid-informational.log": Right("partial"),
    "nvrm-platform-noise.log": Right("partial"),
    "aer-nonfatal-no-callback.log": one("partial", "warning hardware node", "cannot recover"),
    "ibstat-b200-bridge.txt": one("rejected", "failed hardware mlx5_9"),
    "mlxlink-half-width.txt": Right("rejected", ("failed hardware nic", "warning setup nic"), ("100 Gb/s", "200")),
    "mlxlink-opcode-1023.json": Right("partial"),
    "perftest-status10-size-mismatch.txt": one("incomplete", "error setup mlx5_0", "same options"),
    "smartctl-media-errors.json": one("partial", "warning hardware nvme0", "9 "),
    "nvbandwidth-sum-only.txt": one("incomplete", "error setup node", "whole output"),
}


@pytest.fixture(scope="module")
def cases(failing):
    """The arguments of each."""
    with (failing / "CASES.tsv").open(newline="") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    return {row["file"]: [failing / row["file"], *(["--sku", row["sku"]] if row["sku"] else [])] for row in rows}


def test_every_case_has_its_right_result_here(cases):
    assert cases.keys() == {*RIGHT, PAIRS}


@pytest.mark.parametrize("name", RIGHT)
def test_a_case(cli, cases, name):
    right = RIGHT[name]

    run = consistent(cli("import", *cases[name], "--out", "out"))

    checks = run.record["checks"]
    findings = [each for each in checks if each["cause"] and not each["consequence_of"]]
    figures = tuple((entry["metric"], entry["value"]) for each in checks for entry in each["measurements"])
    said = " ".join(f"{each['message']} {each['action']}" for each in findings)
    assert run.verdict == right.verdict
    assert (
        tuple(sorted(f"{each['outcome']} {each['cause']} {each['component']}" for each in findings)) == right.findings
    )
    assert [words for words in right.says if words not in said] == []
    assert figures == (right.figures or figures)
    assert "Lines that nobody read: 0." in run.record["notes"]


def test_the_node_in_every_slow_pair_is_named(cli, cases):
    run = cli("import", *cases[PAIRS], "--out", "out")

    fleet = json.loads((run.folder / "fleet.json").read_text())
    findings = {node["hostname"]: [each["message"] for each in node["findings"]] for node in fleet["nodes"]}
    [said] = findings.pop("cn05")
    assert run.code == 1 and "71% slower" in said
    assert findings == {"cn01": [], "cn02": [], "cn03": [], "cn04": []}
    assert [(each["outcome"], "24 GB/s" in each["message"]) for each in fleet["checks"]] == [("warning", True)]
