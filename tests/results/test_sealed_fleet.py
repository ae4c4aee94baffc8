"""`verify`, `--rejudge`, `bundle` and `sku draft` on a fleet's folder."""

import json
import shutil
import subprocess

import pytest

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.fleet.running.control import EVERYTHING, request
from pytest_gpuaccept.record.seal import seal
from tests.helpers.bundles import unpacked
from tests.helpers.docs import validate
from tests.helpers.services import program

SKU = "extends: aws-g5-xlarge\nname: ours\nlimits: {{pcie.h2d: {{min: {}}}, fabric.allreduce.busbw: {{min: {}}}}}"


@pytest.fixture(scope="module")
def delivery(tmp_path_factory):
    """gpu2 fails by itself, and gpu4 only with others."""
    home = tmp_path_factory.mktemp("delivery")
    (home / "ours.yaml").write_text(SKU.format(10, 1.5))
    (home / "plan.yaml").write_text("checks: [pcie.host_to_device]\nfabric: pairs")
    terms = ["--sku", str(home / "ours.yaml"), "--plan", str(home / "plan.yaml"), "--out", str(home / "fleet")]
    faults = ["--fault", "gpu2:slow-h2d", "--fault", "gpu4:slow-fabric"]
    assert main(["fleet", "run", "--hosts", "gpu[1-4]", "--simulate", "aws-g5-xlarge", *terms, *faults]) == 1
    return home / "fleet"


@pytest.fixture
def fleet(workspace, delivery):
    """A copy as CI services make them: without hidden files."""
    return shutil.copytree(delivery, workspace.path / "fleet", ignore=shutil.ignore_patterns(".*"))


def verdicts(folder):
    return {node["hostname"]: node["verdict"] for node in json.loads((folder / "fleet.json").read_text())["nodes"]}


def test_a_fleets_seal_outlasts_its_commands_and_shows_a_change_to_any_node(workspace, fleet):
    assert workspace.cli("fleet", "status", "fleet").code == workspace.cli("fleet", "stop", "fleet").code == 0
    subprocess.run([program("sha256sum"), "-c", "--strict", "--quiet", "SHA256SUMS"], cwd=fleet, check=True)
    done = workspace.cli("verify", "fleet", "--require-plan", "full")
    assert done.code == 1 and "whole:" in done.output and "gpu[1-4]: its plan is plan, not full" in done.output
    validate(json.loads((fleet / "fleet.json").read_text()), "fleet")

    workspace.write("fleet/nodes/gpu1/evidence/node.json", "{}")
    assert "changed: nodes/gpu1/evidence/node.json" in workspace.cli("verify", "fleet").output
    seal(fleet)
    assert "gpu1: its own seal is broken" in workspace.cli("verify", "fleet").output


def test_a_stop_that_comes_while_the_report_is_written_leaves_the_seal_whole(workspace, fleet):
    request(fleet, EVERYTHING, "stopped")
    workspace.cli("fleet", "report", "fleet")

    assert workspace.cli("fleet", "stop", "fleet").code == 0 and "whole:" in workspace.cli("verify", "fleet").output


def test_a_real_accepted_fleet_verifies(workspace, monkeypatch):
    for host in ("n1", "n2"):
        monkeypatch.setenv("GPUACCEPT_HOSTNAME", host)
        workspace.real(f"all/{host}")
    assert workspace.cli("fleet", "report", "all", "--sign", workspace.key()).code == 0
    assert workspace.cli("verify", "all", "--require-signer", "key.pub", "--max-age", "1h", "--this-node").code == 0

    workspace.cli("fleet", "report", "all", "--out", "report")
    assert workspace.cli("verify", "report").code == 0
    workspace.write("all/n1/evidence/node.json", "{}")
    assert "n1: its own seal is broken" in (done := workspace.cli("verify", "report")).output and done.code == 1
    workspace.real("all/n2")
    assert "n2: its record is not the one" in (done := workspace.cli("verify", "report")).output and done.code == 1


def test_a_fleet_is_judged_again_and_what_failed_between_nodes_stands(workspace, fleet):
    workspace.cli("verify", "fleet", "--rejudge", workspace.write("lax.yaml", SKU.format(5, 1.5)), "--out", "lax")
    assert [*verdicts(workspace.path / "lax").values()] == [
        "accepted",
        "incomplete",
        "accepted",
        "rejected",
    ]  # No pair ran.
    assert all("whole:" in workspace.cli("verify", name).output for name in ("fleet", "lax"))

    harsh = workspace.cli(
        "verify", "fleet", "--rejudge", workspace.write("harsh.yaml", SKU.format(10, 3)), "--out", "harsh"
    )
    assert "would judge these jobs across nodes otherwise" in harsh.output
    assert workspace.cli("verify", "fleet", "--rejudge", "lax.yaml", "--out", "lax").code == 4


def test_a_rejudged_fleet_keeps_the_waivers_of_its_report(workspace, fleet):
    workspace.waivers(node="gpu2", check="pcie.host_to_device", min="5 GB/s")
    workspace.cli("fleet", "report", "fleet", "--waivers", "waivers.yaml")
    workspace.cli("verify", "fleet", "--rejudge", workspace.write("sku.yaml", SKU.format(9, 1.5)), "--out", "again")

    assert "gpu2: pcie.host_to_device[gpu0]: Waived by" in workspace.cli("verify", "again").output


def test_the_bundle_and_the_draft_know_the_rejected_nodes(workspace, fleet):
    files = unpacked(workspace, "fleet")

    assert {name.partition("/")[0] for name in files} == {"gpu2", "gpu4", "index.txt", "SHA256SUMS"}
    assert b"nvbandwidth" in files["gpu2/summary.txt"] and b"all_reduce_perf" in files["gpu4/summary.txt"]
    assert any(name.startswith("gpu4/fleet/tasks/pair-") for name in files)
    assert "Left out as bad: gpu[2,4]" in workspace.cli("sku", "draft", "fleet").output
    assert "NO REGRESSION" in workspace.cli("diff", "fleet", "fleet").output
