"""What stands in a fleet's report of a node that was tested more than once."""

import pytest

from tests.helpers.cloned_runs import A100
from tests.helpers.record_changes import at, failing, left_out, serial


def test_the_latest_attempt_counts_and_a_late_pass_is_flaky(put, report):
    put("n1", change=failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z"), folder="z/{host}")
    put("n2", change=at("2020-01-01T00:00:00Z"), folder="z/{host}")
    put("n1")
    put("n2", change=failing("pcie.host_to_device[gpu3]"))

    run = report()

    assert run.verdicts == {"n1": "accepted", "n2": "rejected"} and run.nodes["n1"]["flaky"]
    assert [attempt["verdict"] for attempt in run.nodes["n1"]["attempts"]] == ["rejected", "accepted"]


@pytest.mark.parametrize(("failed", "is_flaky"), [("gpu3", False), ("gpu5", True)])
def test_a_swap_explains_only_the_late_pass_of_the_gpu_that_was_swapped(put, report, failed, is_flaky):
    def before(record):
        serial("777", failing(f"pcie.host_to_device[{failed}]", started="2020-01-01T00:00:00Z"))(record)
        record.node.gpus[3].uuid = "GPU-gone"

    put("n1", change=before, folder="old")
    put("n1")

    assert report().nodes["n1"]["flaky"] == is_flaky


@pytest.mark.parametrize(("gb_per_s", "is_flaky"), [(24.0, False), (5.0, True)])
def test_another_sku_explains_a_late_pass_only_if_the_old_value_meets_it(put, report, gb_per_s, is_flaky):
    def before(record):
        failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z")(record)
        next(c for c in record.checks if c.id == "pcie.host_to_device[gpu3]").measurements[0].value = gb_per_s
        record.sku.sha256 = "0" * 64

    put("n1", change=before, folder="old")
    put("n1")

    assert report().nodes["n1"]["flaky"] == is_flaky


def test_a_smaller_plan_does_not_wash_a_failure_away(put, report):
    put("n1", change=failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z"), folder="old")
    put("n1", run=(A100, "quick"))

    assert "--gpuaccept-plan=standard" in report().findings("n1")["fleet.retest[node]"]["action"]


def unexamined(record):
    check = next(check for check in record.checks if check.id == "pcie.host_to_device[gpu3]")
    check.outcome, check.cause, check.not_examined = "warning", "setup", True


@pytest.mark.parametrize("later", [left_out, unexamined])
def test_nor_does_a_run_of_the_same_plan_that_did_not_look(put, report, later):
    put("n1", change=failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z"), folder="old")
    put("n1", change=later)

    run = report()

    assert run.code == 10 and "fleet.retest[node]" in run.findings("n1") and not run.nodes["n1"]["flaky"]


def test_of_two_machines_with_one_name_the_healthy_one_does_not_stand_for_both(put, report):
    def lasting(started, then):
        return lambda record: (then(record), at(started)(record), setattr(record, "duration_s", 240.0))

    put("ubuntu", change=lasting("2020-01-01T00:00:00Z", serial("1", failing("pcie.host_to_device[gpu3]"))), folder="a")
    put("ubuntu", change=lasting("2020-01-01T00:03:00Z", serial("2")), folder="b")
    assert "Two machines" in report().findings("ubuntu")["fleet.serials[node]"]["message"]

    put("ubuntu", change=lasting("2020-01-01T00:04:00Z", serial("2")), folder="b")
    assert report().code == 0
