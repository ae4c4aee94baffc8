"""Nothing is left unjudged in silence."""

import re

import pytest

from pytest_gpuaccept.core.shipped import shipped_checks
from pytest_gpuaccept.spec.flat import flattened
from pytest_gpuaccept.spec.metrics import METRICS
from pytest_gpuaccept.spec.own_limits import BY_A_FLEET, measured_by, own_limits
from pytest_gpuaccept.spec.sku import load_sku, shipped_skus
from tests.helpers.fleets import judged

NODE = "azure-nc24ads-a100-v4"
HPL = "hpl.rmax (contract.yaml:3; plan vendor measures it)"


def contract(workspace, *limits, node=NODE):
    return "--gpuaccept-sku=" + workspace.write("contract.yaml", "\n  ".join([f"extends: {node}\nlimits:", *limits]))


@pytest.mark.slow
def test_a_contracts_limit_that_the_plan_does_not_measure_is_named_and_a_strict_run_is_incomplete(workspace):
    sku = contract(workspace, "hpl.rmax: {min: 10}", "pcie.h2d: {min: 20}")

    lenient = workspace.run("lenient", "", sku, node=NODE, plan="standard")
    strict = workspace.run("strict", "", sku, "--gpuaccept-strict", node=NODE, plan="standard")
    whole = workspace.run("whole", "", sku, "--gpuaccept-strict", node=NODE, plan="vendor")

    assert [run.verdict for run in (lenient, strict, whole)] == ["accepted", "incomplete", "accepted"]
    assert all(HPL in text for run in (lenient, strict) for text in (run.output, run.html))
    assert [each["metric"] for each in strict.record["unused_limits"]] == ["hpl.rmax"]
    assert not whole.record["unused_limits"]


def test_it_is_named_on_a_rejected_node_too_but_not_where_its_check_went_wrong(workspace):
    run = workspace.run(
        "out", "copy-corrupts", contract(workspace, "hpl.rmax: {min: 10}", "pcie.h2d: {min: 20}"), node=NODE
    )

    assert run.verdict == "rejected" and [each["metric"] for each in run.record["unused_limits"]] == ["hpl.rmax"]


def test_a_limit_whose_check_does_not_apply_is_named(workspace):
    plan = workspace.write("plan.yaml", "checks: [inventory.cpu, nccl.allreduce]")
    run = workspace.run(
        "out", "", contract(workspace, "nccl.allreduce.busbw: {min: 99}"), "--gpuaccept-strict", node=NODE, plan=plan
    )

    assert run.verdict == "incomplete" and "its check gave no figure" in run.output


def test_a_rejudgement_names_it_too(workspace):
    workspace.run("out", "", "--gpuaccept-strict", node=NODE)
    contract(workspace, "hpl.rmax: {min: 10}")

    again = workspace.cli("verify", "out", "--rejudge", "contract.yaml", "--out", "again", out="again")

    assert (again.code, again.verdict) == (10, "incomplete") and HPL in " ".join(again.output.split())


@pytest.mark.slow
@pytest.mark.parametrize(("options", "code"), [(["--fabric=pairs"], 0), (["--fabric=off"], 10)])
def test_a_limit_across_nodes_is_left_to_the_fleet_which_must_measure_it(workspace, options, code):
    workspace.write("contract.yaml", "extends: azure-nd40rs-v2\nby_scale: {2-8: {fabric.allreduce.busbw: {min: 9}}}")
    command = ["fleet", "run", "--hosts=n[1-2]", "--simulate=contract.yaml", "--plan=host.yaml", "--out=out"]

    run = judged(workspace.cli(*command, "--strict", *options))

    assert (run.code, run.having("accepted")) == (code, ["n1", "n2"])
    assert ("fleet.limits[fleet]" in run.checks) == bool(code)


def test_what_a_file_inherits_is_not_the_users_own_even_in_a_fleets_flat_copy(tmp_path):
    for sku in shipped_skus():
        (file := tmp_path / "flat.yaml").write_text(flattened(sku))
        assert own_limits(load_sku(str(file))) == {}, sku.name
    file.write_text(flattened(load_sku("azure-nd96asr-v4")).replace("'300.0'", "'310.0'"))
    assert list(own_limits(load_sku(str(file)))) == ["stream.triad"]


def test_every_metric_names_a_check_that_exists():
    assert {metric.check for metric in METRICS.values()} <= {*shipped_checks(), *BY_A_FLEET}
    assert [measured_by(metric) for metric in ("disk.random.read", "burn_in.sag", "fabric.hpl.rmax")] == [
        "plan full",
        "plan burn-in",
        "`gpuaccept fleet run --hpl`",
    ]


@pytest.mark.slow
def test_every_metric_is_measured_by_the_check_that_it_names(gpuaccept):
    run = gpuaccept(simulate="azure-nd96isr-h100-v5", plan="vendor")
    found = {(entry["metric"], key.partition("[")[0]) for key, c in run.checks.items() for entry in c["measurements"]}

    assert len(found) > 40 and {(metric, METRICS[metric].check) for metric, _ in found} <= found


def test_the_terminal_shows_the_headline_figures_and_names_one_without_a_limit(gpuaccept):
    run = gpuaccept("-v", simulate="h100-sxm:straggler=1")

    assert re.search(r"matmul.burst.bf16 +7\d\d\S* TFLOPS +gpu1, lowest of 2 +fails below 587.2, warns", run.output)
    assert re.search(r"stream.triad .* no limit", run.output)
    assert all("No limit, so not judged: stream.triad." in text for text in (run.output, run.html))
