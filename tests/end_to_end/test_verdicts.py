"""The real suites on simulated nodes: who is accepted, and who is blamed."""

import pytest

from pytest_gpuaccept.cli import main

A100 = "azure-nd96asr-v4"
SMALL = "azure-nc48ads-a100-v4"


def test_a_healthy_node_is_accepted_with_the_fixed_keys(gpuaccept):
    run = gpuaccept(simulate=A100)
    record, entry = run.record, run.measurement("pcie.host_to_device[gpu3]")

    assert (run.code, record["schema_version"], record["verdict"], record["causes"], record["simulated"]) == (
        0,
        1,
        "accepted",
        [],
        True,
    )
    assert (record["sku"]["name"], len(record["sku"]["sha256"])) == (A100, 64)
    assert (entry["metric"], entry["unit"], entry["min"], entry["judged"]) == ("pcie.h2d", "GB/s", 21.04, True)
    assert len(entry["samples"]) >= 5 and entry["spread_percent"] > 0
    assert [gpu["numa_node"] for gpu in record["node"]["gpus"]] == [1, 1, 0, 0, 3, 3, 2, 2]
    assert (
        run.measurement("nccl.allreduce[node]")["details"].items()
        >= {"transport": "P2P", "size_bytes": 8 << 30, "ranks": 8}.items()
    )
    assert run.output.splitlines()[-3:] == [
        "Not examined: the PCIe path.",
        "Certificate: out/report.html",
        f"ACCEPTED (SIMULATED): simulated-node, 8 x A100 SXM4 40GB, plan standard, SKU {A100}.",
    ]


def test_a_vanished_gpu_is_a_failed_check_not_one_fewer(gpuaccept):
    healthy = gpuaccept(simulate=A100, plan="quick").checks
    run = gpuaccept(simulate=f"{A100}:missing-gpu=1", plan="quick")

    assert run.checks.keys() == healthy.keys()
    assert {check["component"] for check in run.checks.values() if check["outcome"] in ("failed", "error")} == {
        "gpu1",
        "node",
    }
    assert run.record["node"]["gpus"][2]["pci_address"] == "0003:00:00.0"


@pytest.mark.slow
def test_two_faults_are_two_findings(gpuaccept):
    run = gpuaccept(simulate=f"{A100}:remap-failed=1,small-shm", plan="quick")

    assert (len(run.findings()), run.record["causes"]) == (2, ["hardware", "image"])


@pytest.mark.slow
def test_the_simulated_node_is_held_to_the_named_sku(gpuaccept):
    run = gpuaccept(simulate=A100, sku="Standard_ND96isr_H100_v5", plan="quick")

    assert run.verdict == "rejected" and "needs NVIDIA H100" in run.checks["inventory.gpu_model[gpu0]"]["message"]


def test_no_gpu_and_no_sku_is_never_accepted(gpuaccept, pytester):
    pytester.mkdir("root").joinpath("sys").mkdir()
    run = gpuaccept("--gpuaccept-sysroot=root", plan="quick")

    assert run.code == 10 and "cpu-only" in run.checks["inventory.gpu_count[node]"]["action"]


def test_cpu_only_on_a_host_with_gpus_warns(gpuaccept):
    run = gpuaccept(simulate=SMALL, sku="cpu-only", plan="quick")

    assert (
        run.verdict == "accepted" and "not examined" in run.findings("warning")["inventory.gpu_count[node]"]["message"]
    )


def test_a_declared_count_catches_what_an_unlisted_node_would_hide(gpuaccept):
    hidden = gpuaccept(simulate="l40s:missing-gpu", plan="quick")
    declared = gpuaccept("--gpuaccept-gpus=4", simulate="l40s:missing-gpu", plan="quick")

    assert hidden.verdict == "accepted" and "count not declared" in hidden.output.splitlines()[-1]
    assert list(declared.findings()) == ["inventory.gpu_present[gpu3]"] and "count not declared" not in declared.output


@pytest.mark.slow
def test_a_gpu_without_limits_is_incomplete_and_a_draft_mends_that(gpuaccept, pytester, capsys):
    run = gpuaccept("--gpuaccept-gpus=1", simulate="t4:wrong-gpu,old-driver")
    [finding] = run.findings().values()
    assert run.code == 10 and "sku draft" in finding["action"]
    assert run.measurement("matmul.rate[gpu0-fp16]")["judged"] is False

    capsys.readouterr()
    assert main(["sku", "draft", "out"]) == 0
    pytester.makefile(".yaml", draft=capsys.readouterr().out)
    assert gpuaccept("--gpuaccept-gpus=1", simulate="t4:wrong-gpu,old-driver", sku="draft.yaml").verdict == "accepted"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("declared", "fault"), [("{pcie_width: 8}", "x8-by-design"), ("{nvlinks: 6}", "12-of-18-nvlinks")]
)
def test_what_is_by_design_does_not_even_warn_once_it_is_declared(gpuaccept, pytester, declared, fault):
    pytester.makefile(".yaml", ours=f"extends: {A100}\ngpus: {declared}")

    assert (
        gpuaccept("--gpuaccept-strict", simulate=f"{A100}:{fault}", sku="ours.yaml", plan="quick").verdict == "accepted"
    )


@pytest.mark.parametrize(("level", "tests"), [(1, 1), (2, 3), (3, 8), (4, 10)])
def test_dcgm_gives_one_result_for_each_test_and_gpu(gpuaccept, level, tests):
    run = gpuaccept(f"--gpuaccept-dcgm-level={level}", "-m", "dcgm", simulate=SMALL, plan="quick")

    assert sum(check.startswith("dcgm.diag[gpu1-") for check in run.checks) == tests
    assert f"diag -r {level} -j -i 0,1\n" in (run.folder / "evidence/dcgm.command.txt").read_text()


def test_a_builder_never_starts_nvml(gpuaccept):
    run = gpuaccept(simulate=f"{A100}:builder,torch-architecture", sku=A100, plan="software")

    assert not (run.folder / "evidence/nvml.log").exists()
    assert "no code for compute capability 8.0" in run.findings()["software.torch[node]"]["message"]
    assert "whl/cu126" in run.findings()["software.torch[node]"]["action"]


@pytest.mark.slow
def test_an_allocation_loads_and_judges_only_what_was_granted(gpuaccept):
    run = gpuaccept("--gpuaccept-allocation", simulate=f"{A100}:two-gpus-granted,four-cpus-granted,slow-gpu=0")
    loaded = {
        check["component"]
        for check in run.checks.values()
        if check["measurements"] and check["component"].startswith("gpu")
    }

    assert (run.code, run.verdict, loaded) == (0, "partial", {"gpu6", "gpu7"})
    assert "-i 6,7\n" in (run.folder / "evidence/dcgm.command.txt").read_text()  # NVML calls them 0 and 1.
    assert not run.measurement("stream.bandwidth[node-triad]")["judged"]
    assert not run.measurement("nccl.allreduce[node]")["judged"]
    assert run.measurement("matmul.rate[gpu7-bf16]")["judged"]


def test_under_mig_health_is_still_checked_and_no_limit_applied(gpuaccept):
    run = gpuaccept(simulate=f"{SMALL}:mig=0,mig=1")

    assert list(run.findings()) == ["health.mig_mode[gpu0]", "health.mig_mode[gpu1]"]
    assert run.checks["health.ecc_errors[gpu0]"]["outcome"] == "passed"
    of_gpus = [check for check in run.checks.values() if check["component"].startswith("gpu")]
    assert all(entry["metric"].startswith("wear.") for check in of_gpus for entry in check["measurements"])


@pytest.mark.slow
def test_other_processes_are_named(gpuaccept):
    assert "Xorg (pid 4321, 300 MiB)" in gpuaccept(simulate=f"{SMALL}:desktop", plan="quick").output


def test_a_borderline_result_is_on_record_twice(gpuaccept, pytester):
    first = gpuaccept("-k", "host_to_device", simulate=SMALL).measurement("pcie.host_to_device[gpu0]")
    pytester.makefile(".yaml", ours=f"extends: {SMALL}\nlimits:\n  pcie.h2d: {{min: {first['value']}}}")
    run = gpuaccept("-k", "host_to_device", simulate=SMALL, sku="ours.yaml")

    assert (len(first["attempts"]), len(run.measurement("pcie.host_to_device[gpu0]")["attempts"])) == (0, 2)
    assert "measured twice" in run.html


def test_the_cnp_rule_is_there_on_request(gpuaccept, pytester):
    pytester.makefile(".yaml", cnp="checks: [matmul]\nsiblings: cnp")

    assert not gpuaccept(simulate=f"{A100}:stutter", plan="cnp.yaml").findings("warning")


@pytest.mark.slow
def test_a_sag_is_reported(gpuaccept):
    run = gpuaccept(simulate=f"{SMALL}:sags=0,sags=1", plan="burn-in")

    assert list(run.findings("warning")) == ["burn_in.sag[gpu0]", "burn_in.sag[gpu1]"]
    assert run.measurement("burn_in.sag[gpu0]")["value"] == pytest.approx(12.4, abs=1)


def test_one_granted_gpu_needs_no_room_for_nccl(gpuaccept):
    assert (
        gpuaccept("--gpuaccept-allocation", simulate=f"{A100}:small-shm,visible-devices", plan="quick").verdict
        == "partial"
    )


def test_an_unlisted_nvswitch_node_is_held_to_its_nvlinks(gpuaccept):
    run = gpuaccept("-m", "p2p or nccl", simulate=f"{A100}:sparse-numa-nodes,slow-pair")

    assert (run.record["sku"]["name"], list(run.findings())) == ("unlisted", ["p2p.slowest_pair[node]"])
    assert run.measurement("nccl.allreduce[node]")["derived"]


def test_a_slower_uplink_that_nothing_declares_only_warns(gpuaccept):
    run = gpuaccept("-m", "pcie", simulate="a100-pcie-80gb:slow-h2d=0,slow-h2d=1")

    assert (run.code, len(run.findings("warning"))) == (0, 2)
    assert run.measurement("pcie.host_to_device[gpu0]")["min"] == pytest.approx(0.36 * 31.5, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("oddity", ["", "x8-by-design"], ids=["listed", "unlisted"])
def test_a_draft_holds_the_next_node_to_its_nics_and_disks(gpuaccept, pytester, capsys, oddity):
    gpuaccept(simulate=f"{A100}:{oddity}")
    capsys.readouterr()
    main(["sku", "draft", "out"])
    pytester.makefile(".yaml", draft=capsys.readouterr().out)

    run = gpuaccept(simulate=f"{A100}:{oddity},nic-rate=1,missing-nic,missing-nvme", sku="draft.yaml", plan="quick")

    assert [check.partition("[")[0] for check in run.findings()] == [
        "inventory.nic_present",
        "inventory.nic_link",
        "inventory.nvme_count",
    ]
