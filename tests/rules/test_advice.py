"""The next step fits the machine."""

import re
from pathlib import Path

import pytest

from pytest_gpuaccept.core.facts import GpuStatus, Node
from pytest_gpuaccept.parsers.dcgm import DcgmResult, DcgmRun
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.rules.advice import fitted, is_vm
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.simulation.catalogue import CATALOGUE
from pytest_gpuaccept.simulation.catalogue.entry import oddity
from pytest_gpuaccept.simulation.effects import every, port
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, load_gpu_model
from pytest_gpuaccept.vendors.nvidia import dcgm

HOME = Path(__file__).parents[2]


def advice(model_name, node, cause="hardware", fault="gpu0:pcie"):
    model = load_gpu_model(GPU_MODELS.files[model_name])
    gpu = Gpu(0, None, GpuStatus(0, device_id=int(model.declared.pci_ids[0], 16)), model=model)
    return fitted(
        Check("pcie.host_to_device[gpu0]", "gpu0", "failed", cause, action="Look.", fault_key=fault), node, gpu
    )


@pytest.mark.parametrize(
    ("model", "node", "words"),
    [
        ("h100-sxm", Node(platform="dgx"), ["baseboard"]),
        ("a100-sxm4-80gb", Node(platform="aws", product="p4d.metal"), ["baseboard"]),
        ("h100-pcie", Node(), ["riser"]),
        ("h100-pcie", Node(virtual=True), ["redeploy"]),
        ("gb200", Node(), []),
        ("h100-pcie", Node(platform="azure"), ["redeploy"]),
        ("h100-sxm", Node(platform="aws", product="p5.48xlarge"), ["redeploy"]),
    ],
)
def test_only_a_card_has_a_riser_and_only_a_vm_is_redeployed(model, node, words):
    assert re.findall("baseboard|riser|redeploy", advice(model, node)) == words


def test_other_faults_keep_their_advice():
    assert advice("h100-pcie", Node(), fault="gpu0:matmul") == "Look."
    assert advice("h100-pcie", Node(platform="azure"), cause="image") == "Look."


@pytest.mark.parametrize(
    ("platform", "product", "expected"),
    [("google", None, True), ("aws", None, True), ("aws", "p4d.metal", False), ("oracle", None, False)],
)
def test_the_platform_can_tell_a_vm(platform, product, expected):
    assert is_vm(Node(platform=platform, product=product)) == expected


@pytest.mark.parametrize(
    ("name", "outcome", "cause", "needs", "virtual", "redeploy"),
    [
        ("health.nic_counters", "warning", "setup", "port-counters", True, True),
        ("health.nic_counters", "warning", "setup", "port-counters", False, False),
        ("health.nic_counters", "warning", "hardware", None, True, False),
        ("health.kernel_log", "warning", "setup", "kernel-log", True, False),
        ("health.kernel_log", "error", "hardware", None, True, False),
        ("health.kernel_log", "failed", "hardware", None, True, True),
    ],
)
def test_a_vm_is_redeployed_for_failed_hardware_or_a_full_counter(name, outcome, cause, needs, virtual, redeploy):
    check = Check(f"{name}[ib0]", "ib0", outcome, cause, action="Look.", not_examined=needs)

    assert ("redeploy" in fitted(check, Node(virtual=virtual), None)) == redeploy


def test_the_mounting_is_known_only_of_a_gpu_of_a_known_model():
    check = Check("pcie.host_to_device[gpu0]", "gpu0", "failed", "hardware", action="Look.", fault_key="gpu0:pcie")

    assert fitted(check, Node(), Gpu(0, None, GpuStatus(0))) == fitted(check, Node(), None) == "Look."


def test_no_rule_or_check_words_such_advice_itself():
    folders = ("suites", "pytest_gpuaccept/rules", "pytest_gpuaccept/bench")
    files = [file for folder in folders for file in (HOME / folder).glob("*.py")]

    assert [file.name for file in files if re.search(r"\briser|redeploy", file.read_text())] == ["advice.py"]


@pytest.mark.parametrize(("version", "upgrade"), [("4.3.1", True), ("4.4.1", False), ("4.10.0", False), (None, True)])
def test_a_test_that_dcgm_skips_can_be_run_in_generic_mode(version, upgrade):
    found = dcgm.of_test(DcgmRun((DcgmResult("pcie", "pcie", 0, "skip"),), version), "pcie", 0, "gpu0")

    assert "`dcgmi diag -r pcie -j -p generic_mode=True`" in found.action
    assert ("4.4.1 or later" in found.action) == upgrade


def test_a_skip_that_dcgm_explains_is_not_put_down_to_an_unknown_gpu():
    result = DcgmResult("memory", "memory", 0, "skip", info=("ECC is not enabled on GPU 0",))
    found = dcgm.of_test(DcgmRun((result,), "4.4.1"), "memory", 0, "gpu0")

    assert "ECC is not enabled" in found.message and "generic_mode" not in found.action


def test_the_tenant_of_a_vm_is_not_left_to_clear_a_counter(workspace, monkeypatch):
    full = oddity("full", "", every("nics", port(counters_symbol_error=65535)))
    monkeypatch.setitem(CATALOGUE, "full", full)
    plan = workspace.write("plan.yaml", "checks: [health.nic_counters, gpu.launch_latency]")
    findings = workspace.run("out", "full", plan=plan).findings("warning")

    assert findings and all("This is a VM" in found["action"] for found in findings.values())
