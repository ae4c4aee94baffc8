"""The clauses of a contract beyond the parts: drafted, met, rejudged, and offered to a site's checks."""

import pytest

CONTRACT = """
extends: dgx-h100
memory: {dimms: 32, speed: 4400 MT/s}
disks: {size: 3.84 TB}
storage_nics: {kind: roce, count: 2, rate: 200 Gb/s, firmware: 28.40}
firmware: {vbios: ">=96.00.9F", nic: [28.39.1002], bios: 2.1a, bmc: 24.05}
software: {kernel: ">5.15,<6", ofed: 23.10, rdma_core: 39.0}
"""
PLAN = "checks: [inventory, software.kernel, software.ofed, software.rdma_core, gpu.memory_bandwidth]"
SITE = """
def test_identity(machine, gpus, nics):
    assert (machine.bios_version, machine.bmc_version, len(machine.dimms)) == ("2.1a", "24.05", 32)
    assert machine.chassis_serial and machine.disks[0].serial and machine.software["ofed"] == "23.10"
    assert (gpus[0].vbios, gpus[0].slot) == ("96.00.9F", "1") and nics[0].guid and nics[0].slot
"""


@pytest.mark.slow
def test_a_draft_has_every_clause_and_stored_results_are_held_to_them(workspace):
    workspace.write("plan.yaml", PLAN)
    workspace.write("with-bmc.yaml", PLAN.replace("[", "[health, "))
    site = workspace.write("site/test_site.py", SITE)
    run = workspace.run(
        "run", "", "--gpuaccept-strict", site, plan="plan.yaml", node=workspace.write("c.yaml", CONTRACT)
    )
    assert run.code == 0, run.output
    judged = {clause["key"] for check in run.checks.values() for clause in check["clauses"] if clause["met"]}
    stated = {clause["key"] for clause in run.record["sku"]["clauses"] if not clause["is_limit"]}
    assert {key for key in stated if key.startswith(("storage", "firm", "mem", "disks.s"))} <= judged

    workspace.run("bare", "", "--gpuaccept-sku=dgx-h100", plan="with-bmc.yaml", node="c.yaml")
    drafted = workspace.cli("sku", "draft", "bare").output
    for line in (
        "storage_nics:\n  kind: roce\n  count: 2\n  rate: 200 Gb/s\n  names: [mlx5_storage0, mlx5_storage1]",
        *("dimms: 32", "speed: 4400 MT/s", "size: 3840 GB", 'vbios: "96.00.9F"', 'nic: "28.39.1002"', 'bios: "2.1a"'),
        *('bmc: "24.05"', 'kernel: "5.16"', 'ofed: "23.10"', 'rdma_core: "39.0"'),
    ):
        assert line in drafted
    assert workspace.cli("sku", "check", workspace.write("draft.yaml", drafted)).code == 0

    for bios, code in (("2.1", 1), ('">=2.1"', 0)):
        sku = workspace.write("new.yaml", f"extends: c.yaml\nfirmware: {{bios: {bios}}}")
        assert workspace.cli("verify", "run", "--rejudge", sku, "--out", f"again{code}").code == code


@pytest.mark.slow
def test_a_rejudgement_passes_newly_stated_parts_only_if_the_node_has_them(workspace):
    workspace.write("plan.yaml", "checks: [inventory, gpu.memory_bandwidth]")
    workspace.run("run", "", "--gpuaccept-sku=hgx-h100", plan="plan.yaml", node="dgx-h100")
    cases = {
        "cpu: {count: 224}\nnuma: {count: 2}\nmemory: {total: 2 TiB}": 0,
        "cpu: {count: 448}": 10,
        "numa: {count: 4}": 10,
        "memory: {total: 4 TiB}": 10,
    }

    for number, (parts, code) in enumerate(cases.items()):
        sku = workspace.write("new.yaml", f"extends: hgx-h100\n{parts}")
        assert workspace.cli("verify", "run", "--rejudge", sku, "--out", f"again{number}").code == code, parts
