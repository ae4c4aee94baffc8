"""A plan that makes the hardware's warnings fail, and asks nothing else of the node."""

import pytest

SMALL = "azure-nc48ads-a100-v4"
PLAN = "checks: [software, health.kernel_log, pcie.host_to_device]\n"


@pytest.fixture
def plans(pytester):
    pytester.makefile(".yaml", mild=PLAN, gate=f"{PLAN}fail_on_warnings: [hardware]\n")


def test_only_warnings_of_that_cause_fail_and_a_milder_plan_does_not_lift_them(gpuaccept, plans):
    node = f"{SMALL}:all-pcie-at=85,persistence-off,unreadable-kernel-log"
    run = gpuaccept(simulate=node, plan="gate.yaml")

    assert (run.code, run.record["causes"]) == (1, ["hardware"])
    assert [*run.findings()] == ["pcie.host_to_device[gpu0]", "pcie.host_to_device[gpu1]"]
    assert all("fails on warnings of the hardware" in check["message"] for check in run.findings().values())
    assert {check["cause"] for check in run.findings("warning").values()} == {"image", "setup"}
    assert gpuaccept(simulate=node, plan="mild.yaml").code != 0


def test_without_it_the_node_is_accepted_with_its_warnings(gpuaccept, plans):
    run = gpuaccept(simulate=f"{SMALL}:all-pcie-at=85", plan="mild.yaml")

    assert run.code == 0
    assert run.output.splitlines()[-1].startswith("ACCEPTED with 2 warnings (SIMULATED): simulated-node, 2 x A100 PCIe")
