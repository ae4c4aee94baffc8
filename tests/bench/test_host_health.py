"""When the disks and the BMC are asked, and what their absence means."""

from types import SimpleNamespace

import pytest

from pytest_gpuaccept.bench import host_health
from pytest_gpuaccept.probes.sysroot import Sysroot

SMALL = "azure-nc24ads-a100-v4"
CHECKS = ("health.nvme[nvme0]", "health.bmc_events[node]", "health.bmc_sensors[node]")
PLAN = "checks: [health.nvme, health.bmc_*, inventory.cpu%s]\nrequire: [%s]"


@pytest.mark.parametrize(
    ("fault", "load", "required", "outcomes"),
    [
        ("stopped-fan", "", "", ("passed", "skipped", "skipped")),
        ("no-host-tools", ", gpu.launch_latency", "all", ("skipped",) * 3),
        ("no-host-tools", "", "nvme-health, bmc", ("error",) * 3),
    ],
)
def test_a_tool_is_required_only_by_name_and_the_bmc_stays_out_of_quick(workspace, fault, load, required, outcomes):
    plan = workspace.write("plan.yaml", PLAN % (load, required))
    run = workspace.run("out", fault, "--gpuaccept-strict", plan=plan, node=SMALL)
    assert tuple(run.checks[check]["outcome"] for check in CHECKS) == outcomes, run.output
    assert run.code == (10 if "error" in outcomes else 0)


def test_an_uncorrected_error_of_no_dimm_is_not_pinned_on_one_with_a_corrected_error(tmp_path):
    (dimm := tmp_path / "sys/devices/system/edac/mc/mc1/dimm0").mkdir(parents=True)
    for name, content in {"dimm_label": "CPU1_A1", "dimm_ce_count": "1", "dimm_ue_count": "0"}.items():
        (dimm / name).write_text(content)

    def message(uncorrected):
        node = SimpleNamespace(edac={"corrected": 1, "uncorrected": uncorrected})
        machine = SimpleNamespace(probes=SimpleNamespace(root=Sysroot(tmp_path)))
        return host_health.memory_errors(
            SimpleNamespace(node=node, machine=machine, length_s=1), lambda _: node
        ).message

    assert "CPU1_A1" in message(0) and "CPU1_A1" not in message(1)
