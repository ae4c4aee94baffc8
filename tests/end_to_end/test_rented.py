"""Machines as people rent them: a few GPUs of a host, a sandbox, and a model that is not shipped."""

import re

import pytest

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.rules import gpu_health
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.sku import load_sku

H100 = "azure-nd96isr-h100-v5"
TWO = "--gpuaccept-gpus=2"
EVERYTHING = "failed", "error", "warning"


def test_a_container_with_the_two_gpus_that_were_rented_is_accepted_even_by_a_strict_run(gpuaccept):
    run = gpuaccept(TWO, "--gpuaccept-strict", simulate=f"{H100}:rented-pair", sku="h100-sxm")

    assert (run.verdict, run.record["sku"]["name"]) == ("accepted", "h100-sxm"), run.output
    gpus = [(gpu["name"], gpu["pci_address"]) for gpu in run.record["node"]["gpus"]]
    assert gpus == [("gpu0", "000b:00:00.0"), ("gpu1", "000c:00:00.0")]
    judged = ["matmul.rate[gpu1-bf16]", "pcie.host_to_device[gpu1]", "p2p.fastest_peer[gpu1]", "nccl.allreduce[node]"]
    assert all(run.measurement(check)["judged"] for check in judged)


@pytest.mark.parametrize(
    ("faults", "sku", "gpus", "verdict", "finding", "cause"),
    [
        ("rented-pair,slow-gpu=7", "h100-sxm", 2, "rejected", "matmul.rate[gpu1-fp64]", "hardware"),
        ("rented-pair,all-pcie-at=30", "h100-sxm", 2, "rejected", "pcie.host_to_device[gpu0]", "hardware"),
        ("rented-pair,xid-gsp=7", "h100-sxm", 2, "rejected", "health.xid[gpu1]", "hardware"),
        ("rented-pair", "h200", 2, "rejected", "inventory.gpu_model[gpu0]", "hardware"),
        ("rented-pair", "h100-sxm", 4, "rejected", "inventory.gpu_present[gpu2]", "setup"),
        ("rented-pair,no-pci-address", "h100-sxm", 4, "rejected", "inventory.gpu_present[gpu2]", "setup"),
        ("no-pci-address,missing-gpu", "h100-sxm", 8, "rejected", "inventory.gpu_present[gpu7]", "setup"),
        ("rented-pair", "h100-sxm", 1, "rejected", "inventory.gpu_count[node]", "setup"),
        ("", "h100-sxm", 2, "rejected", "inventory.gpu_count[node]", "setup"),
        ("rented-pair", "h100-sxm", None, "incomplete", "inventory.allocation[node]", "setup"),
        (
            "two-gpus-granted,four-cpus-granted,all-pcie-at=30",
            "h100-sxm",
            2,
            "incomplete",
            "pcie.host_to_device[gpu0]",
            "setup",
        ),
    ],
)
def test_the_model_the_count_and_the_gpus_themselves_are_still_judged(
    gpuaccept, faults, sku, gpus, verdict, finding, cause
):
    count = [f"--gpuaccept-gpus={gpus}"] if gpus else []
    run = gpuaccept(*count, simulate=f"{H100}:{faults}", sku=sku)

    assert (run.verdict, run.findings()[finding]["cause"]) == (verdict, cause), run.output


@pytest.mark.parametrize(
    "faults", ["rented-pair,xid-gsp=2", "rented-pair,missing-gpu=2", "two-gpus-granted,four-cpus-granted"]
)
def test_what_ails_the_rest_of_the_host_does_not_count(gpuaccept, faults):
    run = gpuaccept(TWO, simulate=f"{H100}:{faults}", sku="h100-sxm")

    assert (run.verdict, run.findings(*EVERYTHING)) == ("accepted", {}), run.output


@pytest.mark.parametrize(
    ("node", "model", "gpus"),
    [
        ("aws-p5-48xlarge:rented-pair", "h100-sxm", 2),
        ("aws-g6e-xlarge", "l40s", 1),
        ("aws-p4d-24xlarge", "a100-sxm4-40gb", 8),
    ],
)
def test_a_host_link_that_is_slow_by_design_is_not_held_against_the_gpus(gpuaccept, node, model, gpus):
    run = gpuaccept(f"--gpuaccept-gpus={gpus}", simulate=node, sku=model)

    assert (run.verdict, run.findings(*EVERYTHING)) == ("accepted", {}), run.output


def test_two_of_four_bridged_cards_may_not_be_bridged_to_each_other(gpuaccept):
    run = gpuaccept(TWO, simulate="azure-nc96ads-a100-v4:rented-pair,all-nvlink-at=8", sku="a100-pcie-80gb")

    assert run.verdict == "accepted" and not run.measurement("p2p.fastest_peer[gpu0]")["judged"], run.output


def test_a_model_serves_wherever_a_sku_is_taken(workspace):
    options = "--gpuaccept-sku=h100-sxm", TWO
    workspace.run("first", "rented-pair,slow-h2d=7", *options, node=H100)

    forgot = workspace.run("out", "rented-pair", options[0], "--gpuaccept-retest=first", node=H100)
    again = workspace.run("second", "rented-pair", *options, "--gpuaccept-retest=first", node=H100)
    rejudged = workspace.cli("verify", "second", "--rejudge", "h100-sxm", "--out", "out")

    assert forgot.code == 4 and "--gpuaccept-gpus 2" in forgot.output
    assert (again.verdict, rejudged.verdict) == ("accepted", "accepted")
    assert "its SKU" not in workspace.cli("verify", "second", "--require-sku", "h100-sxm").output
    assert "its SKU is h100-sxm, not h200" in workspace.cli("verify", "second", "--require-sku", "h200").output


def test_a_rented_gpu_that_fell_off_the_bus_shows_its_xid_and_no_smaller_count_clears_it(workspace):
    run = workspace.run("first", "rented-pair,lost-gpu=7", "--gpuaccept-sku=h100-sxm", TWO, node=H100, plan="quick")
    options = "--gpuaccept-sku=h100-sxm", "--gpuaccept-gpus=1", "--gpuaccept-retest=first"
    again = workspace.run("second", "rented-pair,lost-gpu=7", *options, node=H100, plan="quick")

    assert "hardware" in run.record["causes"] and "Xid 79" in run.output
    assert again.code == 4 and "--gpuaccept-gpus 2" in again.output


def test_a_draft_from_rented_gpus_accepts_them_again_and_is_sharper(workspace):
    def run(name, sku):
        return workspace.run(name, "rented-pair", f"--gpuaccept-sku={sku}", TWO, node=H100, plan="standard")

    shipped = run("first", "h100-sxm")
    ours = workspace.write("ours.yaml", workspace.cli("sku", "draft", "first").output)
    drafted, check = run("second", ours), "pcie.host_to_device[gpu0]"

    assert (drafted.verdict, drafted.findings(*EVERYTHING)) == ("accepted", {}), drafted.output
    assert drafted.measurement(check)["min"] > shipped.measurement(check)["min"]


def test_sku_show_has_the_limit_with_nvls_too(cli):
    assert re.search(r"nccl.allreduce.busbw .*with NVLS +402.1", cli("sku", "show", "hgx-h100").output)


@pytest.mark.usefixtures("nodes_in_process")
def test_a_fleet_of_rented_gpus(cli):
    fleet = "fleet", "run", "--hosts=n[1-2]", "--simulate=hgx-h100", "--plan=quick", "--sku=h100-sxm", "--out=out"

    assert cli(*fleet, "--fault=n[1-2]:rented-pair", "--", TWO).code == 0


def test_a_users_own_model_file_serves_too(gpuaccept, pytester):
    model = pytester.makefile(".yaml", mine="extends: l4\nlimits: {gpu.memory.triad: {min: 280 GB/s}}")

    assert set(gpuaccept(TWO, simulate="l4", sku=model).findings()) == {f"gpu.memory_bandwidth[gpu{n}]" for n in (0, 1)}


@pytest.mark.parametrize("node", [H100, "aws-p5-48xlarge", "hgx-h200", "l4", "rtx-5090"])
def test_under_gvisor_a_gpu_is_known_by_its_name_and_the_made_up_log_proves_nothing(gpuaccept, node):
    run = gpuaccept(f"--gpuaccept-gpus={2 if node in ('l4', 'rtx-5090') else 8}", simulate=f"{node}:no-pci-address")

    assert run.verdict == "accepted", run.output
    assert list(run.findings(*EVERYTHING)) == ["health.xid[gpu0]"] and "made-up log" in run.html
    assert "the kernel log" in next(line for line in run.output.splitlines() if line.startswith("Not examined: "))
    assert "published.csv" in run.measurement("matmul.burst[gpu0-bf16]")["source"]


@pytest.mark.parametrize(
    ("faults", "finding"),
    [
        ("no-pci-address,slow-gpu", "matmul.rate[gpu3-fp64]"),
        ("all-gpu-memory-at=70,no-pci-address", "gpu.memory_bandwidth[gpu0]"),
        ("no-pci-address,wrong-gpu", "inventory.gpu_model[gpu3]"),
        ("no-pci-address,unknown-model,all-matmul-at=35", "matmul.rate[gpu0-fp32]"),
        ("unknown-model,slow-gpu", "matmul.rate[gpu3-fp64]"),
        ("unknown-model,all-gpu-memory-at=50", "gpu.memory_bandwidth[gpu0]"),
        ("unknown-model,all-pcie-at=35", "pcie.host_to_device[gpu0]"),
        ("unknown-model,all-nvlink-at=55", "p2p.fastest_peer[gpu0]"),
        ("power-cycle,slow-gpu", "matmul.rate[gpu3-fp64]"),
    ],
)
def test_the_oddities_hide_no_fault(gpuaccept, faults, finding):
    sku = "h100-sxm" if "wrong-gpu" in faults else None
    run = gpuaccept("--gpuaccept-gpus=8", simulate=f"{H100}:{faults}", sku=sku)

    assert (run.verdict, run.findings()[finding]["cause"]) == ("rejected", "hardware"), run.output


@pytest.mark.parametrize("node", ["t4", "rtx-5090", "hgx-b200", "gb200"])
def test_a_model_that_is_not_shipped_is_judged_by_wide_limits_and_the_run_says_so(workspace, node):
    run = workspace.run("run", "unknown-model", node=node, plan="standard")
    again = workspace.cli("verify", "run", "--rejudge", workspace.write("empty.yaml", "name: empty"), "--out", "out")

    assert (run.verdict, run.findings(*EVERYTHING)) == ("accepted", {}), run.output
    assert "is no shipped model, so its limits are wide" in run.output
    assert again.measurement("matmul.burst[gpu0-fp32]")["min"] == run.measurement("matmul.burst[gpu0-fp32]")["min"] > 0


@pytest.mark.parametrize(("product", "cause"), [("NVIDIA A10-8Q", "setup"), ("NVIDIA A10", "hardware")])
def test_a_third_of_the_memory_is_no_fault_of_a_vgpu(product, cause):
    sku = load_sku("a10")
    gpu = Gpu(0, None, GpuStatus(0, product=product, device_id=0x2236, memory_bytes=8 << 30), model=sku.gpu_model)

    assert gpu_health.memory_size(gpu, sku).cause == cause


@pytest.mark.parametrize("faults", ["page-cache-on-gpu,busy-gpu=1", "busy-gpu=1,page-cache-on-gpu"])
def test_page_cache_hides_no_job(gpuaccept, faults):
    run = gpuaccept(simulate=f"gh200-96gb:{faults}", plan="quick")

    assert list(run.findings()) == ["health.other_processes[gpu1]"]


def test_a_burst_counts_by_the_best_of_three_but_only_if_the_first_is_slow(gpuaccept):
    run = gpuaccept("-k", "burst and (bf16 or fp32)", simulate=f"{H100}:disturbed-burst")
    tries = run.measurement("matmul.burst[gpu3-bf16]")["details"]["best of"]
    healthy = gpuaccept("-k", "burst and bf16", simulate=H100)

    assert run.findings(*EVERYTHING) == {} and len(tries.split(", ")) == 3
    assert "best of" not in healthy.measurement("matmul.burst[gpu3-bf16]")["details"]


@pytest.mark.parametrize(
    ("model", "outcome"), [("l4", "warning"), ("a100-pcie-40gb", "warning"), ("h100-sxm", "failed")]
)
def test_a_burst_behind_its_siblings_only_warns_on_a_card_that_reaches_its_cap(gpuaccept, model, outcome):
    run = gpuaccept("--gpuaccept-gpus=4", "-k", "burst and fp16", simulate=f"{model}:slow-burst")

    assert run.checks["matmul.burst[gpu3-fp16]"]["outcome"] == outcome


def test_allreduce_is_held_to_the_figure_with_nvls_only_where_it_is_used_and_no_contract_says_otherwise(workspace):
    plan = workspace.write("plan.yaml", "checks: [nccl.allreduce]")
    contract = workspace.write("ours.yaml", f"extends: {H100}\nlimits: {{nccl.allreduce.busbw: {{min: 300 GB/s}}}}")

    def least(*options, faults="", node=H100):
        return workspace.run("run", faults, *options, node=node, plan=plan).measurement("nccl.allreduce[node]")["min"]

    assert least(f"--gpuaccept-sku={contract}") == 300
    assert least(TWO, "--gpuaccept-sku=h100-sxm", faults="rented-pair") < 300
    assert least("--gpuaccept-gpus=8", node="h200") == least(faults="nvls-at-ring-speed") == pytest.approx(0.85 * 473.1)
    assert workspace.cli("verify", "run", "--rejudge", H100, "--out", "out").verdict == "rejected"


@pytest.mark.parametrize("node", [H100, "dgx-h100", "hgx-h100", "aws-p5-48xlarge"])
def test_standard_fits_into_90_seconds_on_eight_h100_by_its_budgets(pytester, node):
    options = "--gpuaccept", f"--gpuaccept-simulate={node}", "--gpuaccept-dcgm-level=0", "--collect-only", "-q"
    output = pytester.runpytest_inprocess(*options).stdout.str()

    assert int(re.search(r"estimated duration (\d+) s", output)[1]) <= 90
