"""`gpuaccept diff`, `verify --rejudge` and `sku draft`: what is made of stored measurements."""

import json
import re
import shutil

import pytest

from pytest_gpuaccept.judge.measurement import measurement
from pytest_gpuaccept.results.shifts import judged
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.workspace import A100, H2D


@pytest.mark.slow
def test_diff_is_quiet_on_healthy_nodes_and_names_a_slower_gpu_and_a_changed_driver(workspace, monkeypatch):
    workspace.run("good", plan="standard")
    monkeypatch.setenv("GPUACCEPT_HOSTNAME", "other")  # With noise and serials of its own.
    workspace.run("other", plan="standard")
    workspace.run("slow", "straggler,other-driver", plan="standard")

    quiet = workspace.cli("diff", "good", "other")
    assert quiet.code == 0 and len(quiet.output.splitlines()) == 4
    assert re.search(r"NO REGRESSION \(SIMULATED\): (\d{3}) of \1 measurements within noise", quiet.output)

    slow = workspace.cli("diff", "other", "slow")
    assert slow.code == 1 and "driver: 580.105.08 -> 580.95.05" in slow.output
    assert re.findall(r"WORSE +(\S+) +(\S+) .* (\S+%)", slow.output) == [("matmul.bf16", "gpu3", "-10.0%")]
    assert "It differs in driver" in slow.output
    assert workspace.cli("diff", "slow", "other").code == 0


@pytest.mark.slow
def test_diff_of_hardware_failures_and_lost_checks(workspace):
    workspace.run("good")
    workspace.run("swapped", "swapped-gpu,other-driver")
    workspace.run("narrow", "pcie-x8")
    workspace.run("less", "", "-k", "not pcie")
    workspace.real("real")

    assert (
        "gpu3 serial: SIM0000000003 ->" in (done := workspace.cli("diff", "good", "swapped")).output and done.code == 0
    )
    assert (
        "says why: The PCIe link is x8" in (done := workspace.cli("diff", "good", "narrow")).output and done.code == 1
    )
    assert "Done in A but not in B" in (done := workspace.cli("diff", "good", "less")).output and done.code == 1
    for arguments in (["real"], ["absent"], ["good", "--tolerance", "much"]):
        assert workspace.cli("diff", "good", *arguments).code == 4


def test_diff_tells_why_a_cluster_is_slower_than_a_desktop(workspace, monkeypatch):
    plan = workspace.write("feed.yaml", "checks: [host.single_thread, host.small_files, gpu.memory_bandwidth]")
    workspace.run("desktop", node="rtx-4090", plan=plan)
    monkeypatch.setenv("GPUACCEPT_HOSTNAME", "cluster")
    workspace.run("cluster", "slow-core", node="rtx-4090", plan=plan)

    reasons = workspace.cli("diff", "desktop", "cluster").output.partition("Where B is slower")[2]
    assert "One CPU thread" in reasons and "The GPU itself" not in reasons


@pytest.mark.parametrize(
    ("metric", "after", "judgement"),
    [
        ("pcie.h2d", [97, 97, 97], "noise"),
        ("pcie.h2d", [89, 90, 91], "worse"),
        ("pcie.h2d", [60, 90, 120], "noise"),
        ("pcie.h2d", [110, 111, 112], "better"),
        ("hpl.rmax", [90], "worse"),
        ("gpu.launch.latency", [130, 131, 132], "worse"),
        ("site.fan", [50], "moved"),
    ],
)
def test_noise_is_told_from_change(metric, after, judgement):
    assert judged(measurement(metric, [[99, 100, 101]], None), measurement(metric, [after], None)) == judgement


def rejudged(workspace, folder, text):
    workspace.write("contract.yaml", f"extends: {A100}\nname: contract\n{text}")
    return workspace.cli("verify", folder, "--rejudge", "contract.yaml", "--out", "out")


def test_stored_measurements_are_judged_under_other_limits(workspace):
    before = workspace.run("run", "slow-h2d")
    value, sums = before.measurement(H2D)["value"], (before.folder / "SHA256SUMS").read_text()

    lax = rejudged(workspace, "run", "limits: {pcie.h2d: {min: 10 GB/s}}")
    assert (lax.code, lax.measurement(H2D)["value"], lax.measurement(H2D)["min"]) == (0, value, 10)
    assert "REJUDGED" in lax.record["summary"] and lax.record["rejudged"]["verdict"] == "rejected"
    assert lax.record["started"] == before.record["started"] and (lax.folder / "resolved-plan.yaml").exists()

    harsh = rejudged(workspace, "run", "limits: {pcie.h2d: {min: 27 GB/s}}")
    assert harsh.code == 1 and len(harsh.findings()) == 8
    assert rejudged(workspace, "run", "limits: {pcie.h2d: {min: 10 GB/s}}\ncpu: {count: 8}").verdict == "incomplete"
    assert all("whole:" in workspace.cli("verify", name).output for name in ("run", "out"))
    assert (before.folder / "SHA256SUMS").read_text() == sums


def test_a_rejudgement_mends_neither_another_failure_nor_a_broken_seal(workspace):
    folder = workspace.run("run", "pcie-x8").folder
    assert [*rejudged(workspace, "run", "limits: {pcie.h2d: {min: 10 GB/s}}").findings()] == ["health.pcie_width[gpu3]"]
    assert workspace.cli("verify", "run", "--rejudge", A100, "--out", "run/within").code == 4

    shutil.rmtree(workspace.path / "out")
    for spoil in (lambda: workspace.write("run/more", ""), (folder / "SHA256SUMS").unlink):
        spoil()
        assert rejudged(workspace, "run", "").code == 1 and not (workspace.path / "out").exists()


def test_a_rejudgement_is_no_laxer_than_a_run(workspace):
    workspace.run("run", "slow-h2d")
    lifted = rejudged(workspace, "run", "limits: {pcie.h2d: none, pcie.d2h: none, pcie.bidirectional: none}")
    assert lifted.code == 10 and "no pcie limit" in lifted.checks[H2D]["message"]

    workspace.run("good")
    other = workspace.cli("verify", "good", "--rejudge", "t4", "--out", "out")
    assert other.code == 10 and "limits of a t4" in other.checks["rejudge.gpu_model[node]"]["message"]
    assert workspace.cli("verify", "good", "--rejudge", "a100-sxm4-40gb", "--out", "out").code == 0


def test_a_limit_that_no_node_could_meet_is_not_blamed_on_the_hardware(workspace):
    workspace.write("ours.yaml", f"extends: {A100}\nlimits: {{pcie.h2d: {{min: 48}}, gpu.memory.triad: {{max: 1000}}}}")
    run = workspace.run("run", "", "--gpuaccept-sku=ours.yaml")

    assert (run.code, run.record["causes"], len(run.findings())) == (10, ["setup"], 1)
    assert "No such node can do more than 31.5 GB/s" in run.checks[H2D]["message"]
    assert "faces the wrong way" in run.checks["gpu.memory_bandwidth[gpu0]"]["message"]
    assert rejudged(workspace, "run", "").code == 0
    assert rejudged(workspace, "run", "limits: {pcie.h2d: {min: 40}}").record["causes"] == ["setup"]
    assert rejudged(workspace, "run", "limits: {pcie.h2d: {min: 30, warn: 40}}").record["causes"] == ["hardware"]


def test_a_draft_holds_a_like_node_and_warns_of_a_slow_sample(workspace):
    workspace.run("good")
    workspace.write("draft.yaml", (drafted := workspace.cli("sku", "draft", "good")).output)
    assert "WARNING" not in drafted.output
    assert workspace.run("out", "", "--gpuaccept-sku=draft.yaml").code == 0
    assert workspace.run("out", "slow-gpu-memory", "--gpuaccept-sku=draft.yaml").code == 1

    workspace.run("slow", "slow-gpu-memory", node="azure-nc24ads-a100-v4")
    assert re.search(r"WARNING: gpu.memory.triad is itself short of", workspace.cli("sku", "draft", "slow").output)
    workspace.run("broken", "pcie-x8")
    assert "no model for others" in workspace.cli("sku", "draft", "broken").output
    assert "Run `pytest --gpuaccept` first" in workspace.cli("sku", "draft").output


def test_a_draft_from_a_few_nodes_goes_by_their_lowest_without_the_bad_and_the_unlike(workspace):
    good, bad = workspace.run("good").record, workspace.run("bad", "slow-h2d").record
    unlike = workspace.run("unlike", node="azure-nc24ads-a100-v4").record
    nodes = {"n1": (good, 25), "n2": (good, 26), "n3": (good, 29), "n4": (bad, 1), "n5": (bad, 1), "n6": (unlike, 9)}
    for host, (record, rate) in nodes.items():
        record["node"]["hostname"] = host
        for entry in (entry for check in record["checks"] for entry in check["measurements"]):
            entry["value"] = rate if entry["metric"] == "pcie.h2d" else entry["value"]
        workspace.write(f"all/{host}/result.json", json.dumps(record))

    workspace.write("draft.yaml", text := workspace.cli("sku", "draft", "all").output)
    limit = load_sku("draft.yaml").limits["pcie.h2d"]
    assert (limit.min, limit.warn) == pytest.approx((0.85 * 25, 0.95 * 25))
    assert "Left out as bad: n[4-5]" in text and "another SKU: n6" in text
