"""Rejudging holds stored measurements to limits exactly as a run does."""

import json

import pytest

from pytest_gpuaccept.record.fleet import read_fleet
from tests.helpers.workspace import A100, H2D, RECORDS

PLAN = "checks: [health.pcie_width, health.power_limit, pcie.host_to_device, gpu.memory_bandwidth, matmul.rate]"
COPIES = (RECORDS.parent / "samples/bandwidthtest.txt").read_text()


def rejudged(workspace, sku, folder="first"):
    return workspace.cli("verify", folder, "--rejudge", sku, "--out", "out")


@pytest.mark.parametrize(
    "fault", ["", "slow-h2d", "pcie-x8", "copy-corrupts", "matmul-hangs", "power-limit", "impossible-rate"]
)
@pytest.mark.slow
def test_its_own_sku_changes_nothing(workspace, fault):
    first = workspace.run("first", fault, plan=workspace.write("plan.yaml", PLAN))
    again = rejudged(workspace, A100)

    assert bool(first.findings()) == bool(fault)
    assert (again.code, again.verdict, again.checks) == (first.code, first.verdict, first.checks)


@pytest.mark.usefixtures("nodes_in_process")
def test_its_own_sku_changes_nothing_in_a_fleet(workspace):
    plan = workspace.write("plan.yaml", "checks: [pcie.host_to_device]\nfabric: pairs")
    sku = workspace.write(
        "sku.yaml", "extends: aws-g5-xlarge\nlimits: {pcie.h2d: {min: 10}, fabric.allreduce.busbw: {min: 1.5}}"
    )
    options = ["--hosts=gpu[1-4]", "--simulate=aws-g5-xlarge", "--fault=gpu2:slow-h2d", "--fault=gpu4:slow-fabric"]
    assert workspace.cli("fleet", "run", *options, "--sku", sku, "--plan", plan, "--out", "first").code == 1
    assert rejudged(workspace, "first/given/sku/sku.yaml").code == 1

    first, again = (read_fleet(workspace.path / name / "fleet.json") for name in ("first", "out"))
    assert (again.summary, again.findings) == (first.summary, first.findings)
    assert [node.verdict for node in again.nodes] == ["accepted", "rejected", "accepted", "rejected"]


def test_no_limit_passes_a_value_above_the_physical_peak(workspace):
    first = workspace.run("first", "impossible-rate", plan=workspace.write("plan.yaml", PLAN))
    [(check_id, check)] = [(key, each) for key, each in first.checks.items() if "physical peak" in each["message"]][:1]
    metric = check["measurements"][0]["metric"]
    again = rejudged(workspace, workspace.write("lax.yaml", f"extends: {A100}\nlimits: {{{metric}: {{min: 1}}}}"))

    assert (again.code, again.checks[check_id]["message"]) == (10, check["message"])
    assert again.measurement(check_id)["min"] == 1 and not again.measurement(check_id)["judged"]


def test_an_import_is_held_to_the_peak_of_the_new_sku(workspace):
    workspace.write("copies.txt", COPIES.replace("6.3", "900.0"))
    assert workspace.cli("import", "bandwidthtest", "copies.txt", "--out", "first").code == 0
    direct = workspace.cli("import", "bandwidthtest", "copies.txt", "--sku", A100, "--out", "direct", out="direct")
    again = rejudged(workspace, A100)

    check_id = "vendor.bandwidthtest[gpu2-h2d]"
    assert again.code == direct.code == 10 and "above the physical peak" in again.checks[check_id]["message"]
    assert again.measurement(check_id) == direct.measurement(check_id)


def test_the_explanation_of_a_slow_result_still_keeps_the_blame_from_the_hardware(workspace):
    first = workspace.run("first", "power-limit", plan=workspace.write("plan.yaml", PLAN))
    check_id, check = next((key, each) for key, each in first.checks.items() if each["explanation"])
    metric = check["measurements"][0]["metric"]
    least = check["measurements"][0]["value"] * 1.01
    again = rejudged(workspace, workspace.write("sku.yaml", f"extends: {A100}\nlimits: {{{metric}: {{min: {least}}}}}"))

    now = again.checks[check_id]
    assert (now["outcome"], now["explanation"]) == ("failed", check["explanation"])
    assert now["cause"] == check["cause"] != "hardware"


def test_a_flaky_check_keeps_its_wrong_answers_through_a_retest_and_a_rejudgement(workspace):
    workspace.run("zero", "copy-corrupts")
    first = workspace.run("first", "", "--gpuaccept-retest=zero", workspace.waivers())
    again = rejudged(workspace, workspace.write("lax.yaml", f"extends: {A100}\nlimits: {{pcie.h2d: {{min: 1}}}}"))

    assert "wrong answers cannot be waived" in json.dumps(first.record["notes"])
    for check in (first.checks[H2D], again.checks[H2D]):
        assert (check["outcome"], check["flaky"], check["wrong_answers"]) == ("warning", True, True)
        assert check["earlier_message"].startswith("Wrong answers")
