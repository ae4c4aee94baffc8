"""What a retest keeps, what it says of a late pass, and what a repair's note explains."""

import json
from datetime import date
from pathlib import Path

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.judge.repairs import repair_note
from pytest_gpuaccept.record.identity import GpuIdentity, NodeIdentity
from pytest_gpuaccept.record.model import Check, Record, SkuIdentity
from pytest_gpuaccept.runs.node import History
from pytest_gpuaccept.runs.reading import run_of
from pytest_gpuaccept.runs.retest import Planned, plan_retest
from tests.helpers.workspace import A100, H2D

LOADS = {
    H2D: "pcie",
    "health.pcie_width[gpu3]": None,
    "matmul.rate[gpu3]": "matmul",
    "nccl.allreduce[node]": "nccl",
    "dcgm.run[node]": "dcgm",
    "models.training[node]": "training",
    "stream.node[node]": "stream",
    "stream.numa[numa0]": "stream.numa",
    "latency.memory[numa0]": "latency",
    "rdma.loopback[ib0]": "rdma",
    "disk.rate[node]": "disk",
}


def check(check_id, outcome="passed", **keys):
    return Check(check_id, check_id.partition("[")[2][:-1], outcome, **keys)


def record(*checks, uuid="A", host="n", repaired=None):
    node = NodeIdentity(host, gpus=[GpuIdentity("gpu3", uuid=uuid)])
    sku = SkuIdentity("ours", "0")
    return Record(node=node, sku=sku, plan_sha256="0", unfinished=None, checks=[*checks], repaired=repaired)


def retested(earlier, now):
    History(Path(), [run_of(earlier, Path("earlier/result.json"))]).settle(now, (), date.min, marks_flaky=True)
    return now


@pytest.mark.parametrize(
    ("failed", "cause", "kept"),
    [
        (H2D, "hardware", {"stream", "stream.numa", "latency", "rdma", "disk"}),
        ("health.pcie_width[gpu3]", "hardware", {"stream", "stream.numa", "latency", "rdma", "disk"}),
        ("stream.numa[numa0]", "hardware", {"pcie", "matmul", "rdma"}),
        ("nccl.allreduce[node]", "hardware", set()),
        (H2D, "setup", set(LOADS.values()) - {"pcie", None}),
    ],
)
def test_no_figure_of_a_part_that_failed_is_carried_forward(failed, cause, kept):
    checks = [check(each, "failed", cause=cause) if each == failed else check(each) for each in LOADS]
    planned = {each: Planned(load, looks_back=False) for each, load in LOADS.items()}

    assert {LOADS[each] for each in plan_retest(record(*checks), record(), "").to_carry(planned)} == kept
    assert not plan_retest(record(*checks), record(repaired="reseated"), "").to_carry(planned)


@pytest.mark.parametrize(
    ("now", "changes", "status"),
    [
        (check(H2D), {}, ["repaired"]),
        (check(H2D), {"uuid": "swapped"}, ["repaired"]),
        (check(H2D), {"host": "another", "uuid": "B"}, ["passed"]),
        (check(H2D, "warning"), {}, ["warning"]),
        (check(H2D, "failed"), {}, ["failed"]),
        (check(H2D, "skipped"), {}, ["skipped", "error"]),
        (check(H2D, "warning", not_examined=True), {}, ["not examined", "error"]),
    ],
)
def test_only_a_new_measurement_makes_a_check_repaired(now, changes, status):
    again = retested(record(check(H2D, "failed")), record(now, repaired="reseated", **changes))

    assert [each.status for each in again.checks] == status


def test_a_repair_that_did_not_help_explains_no_later_pass():
    statuses, earlier = [], record(check(H2D, "failed"))
    for outcome, note in [("failed", "reseated"), ("passed", None), ("passed", "new riser"), ("passed", None)] * 2:
        earlier = retested(earlier, record(check(H2D, outcome), repaired=note))
        statuses += (each.status for each in earlier.checks)

    assert statuses == ["failed", "flaky", "repaired", "repaired"] * 2


def test_a_note_is_one_line_without_secrets():
    assert repair_note(" reset the BMC,\n PASSWORD=hunter22 \x07", "") == r"reset the BMC, PASSWORD=[hidden] \x07"
    for typed in ("", " \n", "x" * 1001):
        with pytest.raises(BadInput):
            repair_note(typed, "--repaired")


def test_a_repaired_check_passes_a_strict_retest_and_every_report_has_the_note(workspace):
    workspace.run("out", "slow-h2d", "--gpuaccept-strict")
    run = workspace.run("out", "", "--gpuaccept-strict", "--gpuaccept-retest=out", "--gpuaccept-repaired=new <riser>")

    assert (run.code, run.checks[H2D]["repaired"], run.record["repaired"]) == (0, "new <riser>", "new <riser>")
    assert not any(check["carried_from"] or check["flaky"] for check in run.checks.values())
    assert f"Repair: new <riser>. Repaired: {H2D}." in run.output and "Repaired: 1 check." in run.output
    assert "REPAIRED: " in (run.folder / "junit.xml").read_text()
    for name in ("junit.xml", "report.html"):
        assert "Repair: new &lt;riser&gt;" in (run.folder / name).read_text()


def carried(run):
    return {key.partition("[")[0] for key, check in run.checks.items() if check["carried_from"]}


def test_a_retest_repeats_what_failed_and_a_late_pass_stays_flaky(workspace):
    first = workspace.run("out", "slow-h2d")
    ids, content = [*first.checks], (first.folder / "result.json").read_bytes()

    second = workspace.run("out", "slow-h2d", "--gpuaccept-retest=out")
    assert second.code == 1 and not carried(second) and [*second.checks] == ids

    for earlier in (2, 3):
        run = workspace.run("out", "", "--gpuaccept-retest=out")
        assert (run.code, len(run.record["attempts"])) == (0, earlier)
        assert [key for key, check in run.checks.items() if check["flaky"]] == [H2D]
        assert f"FLAKY {H2D}" in run.output and "Flaky: 1 check" in run.record["summary"]
        assert run.checks[H2D]["message"].count("Before: pcie.h2d 13.52") == 1
    kept = [file.read_bytes() for file in run.folder.glob("earlier-*/result.json")]
    assert len(kept) == 3 and content in kept


def test_a_late_pass_fails_a_strict_run(workspace):
    workspace.run("first", "slow-h2d", "--gpuaccept-strict")
    run = workspace.run("out", "", "--gpuaccept-retest=first", "--gpuaccept-strict")

    assert run.code == 1 and run.checks[H2D]["flaky"]


@pytest.mark.parametrize(
    ("change", "says"),
    [("swapped-gpu", "gpu3's serial changed from SIM0000000003 to SIM"), ("other-driver", "driver changed from")],
)
def test_after_a_change_the_whole_plan_runs_again(workspace, change, says):
    workspace.run("first", "slow-h2d")
    run = workspace.run("out", change, "--gpuaccept-retest=first")

    assert run.code == 0 and not carried(run) and "Flaky" not in run.record["summary"]
    assert "the whole plan was required" in run.output and says in run.output


@pytest.mark.slow
@pytest.mark.parametrize(("least", "flaky"), [(20, True), (10, False)])
def test_another_sku_explains_a_late_pass_only_if_the_earlier_value_meets_it(workspace, least, flaky):
    workspace.run("first", "slow-h2d")
    workspace.write("ours.yaml", f"extends: {A100}\nlimits: {{pcie.h2d: {{min: {least} GB/s}}}}")

    assert (
        workspace.run("out", "", "--gpuaccept-retest=first", "--gpuaccept-sku=ours.yaml").checks[H2D]["flaky"] == flaky
    )


def test_swapping_another_gpu_does_not_explain_a_late_pass():
    def run(uuid, *checks):
        gpus = [GpuIdentity("gpu0", uuid="A"), GpuIdentity("gpu1", uuid=uuid)]
        return Record(node=NodeIdentity("n", gpus=gpus), sku=SkuIdentity("ours", "0"), checks=[*checks])

    ids = {"pcie.link[gpu0]": True, "pcie.link[gpu1]": False, "p2p.fastest_peer[gpu0]": False}
    failed, passed = ([Check(each, each[-5:-1], outcome) for each in ids] for outcome in ("failed", "passed"))
    again = retested(run("B", *failed), run("C", *passed))

    assert {check.id: check.flaky for check in again.checks if check.id in ids} == ids


@pytest.mark.parametrize("fault", ["lost-gpu", "missing-nic"])
def test_a_part_that_was_gone_and_is_back_is_flaky(workspace, fault):
    plan = workspace.write("parts.yaml", "checks: [inventory, gpu.memory_bandwidth]")
    workspace.run("first", fault, plan=plan)
    run = workspace.run("out", "", "--gpuaccept-retest=first", plan=plan)

    assert run.code == 0 and not carried(run) and "FLAKY inventory." in run.output


def test_a_retest_where_nothing_failed_looks_at_the_node_again(workspace):
    """As for a node that failed only with others."""
    workspace.run("first")
    run = workspace.run("out", "", "--gpuaccept-retest=first")
    assert run.verdict == "accepted" and carried(run) == {"pcie.host_to_device", "gpu.memory_bandwidth"}

    assert workspace.run("out", "pcie-x8", "--gpuaccept-retest=first").code == 1


def test_a_retest_cannot_wash_a_failure_away(workspace):
    workspace.write("ours.yaml", f"extends: {A100}\nname: ours")
    terms = ("--gpuaccept-sku=ours.yaml", "--gpuaccept-strict")
    workspace.run("out", "slow-h2d", *terms)

    forgetful = workspace.run("out", "", "--gpuaccept-retest=out", plan="quick")
    assert forgetful.code == 4
    assert "plan small and --gpuaccept-sku with SKU ours and --gpuaccept-strict" in forgetful.output
    choosy = workspace.run("out", "", "--gpuaccept-retest=out", *terms, "-k", "not host_to_device")
    assert choosy.code == 10 and H2D in choosy.checks["run.retest[node]"]["message"]

    file = choosy.folder / "result.json"
    file.write_text(file.read_text().replace('"error"', '"passed"'))
    assert "changed after its run was sealed" in workspace.run("next", "", "--gpuaccept-retest=out", *terms).output


def test_a_retest_needs_the_gpu_count_again(workspace):
    workspace.run("out", "missing-gpu", "--gpuaccept-gpus=4", node="l40s")
    run = workspace.run("out", "missing-gpu", "--gpuaccept-retest=out", node="l40s")

    assert run.code == 4 and "Add --gpuaccept-gpus 4" in run.output


def test_a_change_to_the_node_does_not_excuse_a_forgotten_check(workspace):
    workspace.run("first", "", workspace.write("test_site.py", "def test_fan(): assert False"), plan="host.yaml")
    run = workspace.run("out", "other-driver", "--gpuaccept-retest=first", plan="host.yaml")

    assert run.code == 10 and [each["check"]["id"] for each in run.record["owed"]] == ["site.fan[node]"]


@pytest.mark.slow
def test_a_retest_that_was_killed_does_not_hide_the_failure(workspace):
    workspace.run("first", "slow-h2d")
    killed = workspace.run("second", "", "--gpuaccept-retest=first")
    (killed.folder / "SHA256SUMS").unlink()
    unfinished = {
        "checks": killed.record["checks"][:1],
        "unfinished": "the run did not finish",
        "verdict": "incomplete",
    }
    (killed.folder / "result.json").write_text(json.dumps(killed.record | unfinished))

    assert workspace.run("out", "", "--gpuaccept-retest=second").checks[H2D]["flaky"]
