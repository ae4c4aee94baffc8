"""Why a node is out of service, in the one line that a scheduler keeps."""

import shlex

import pytest

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.fleet.assessment.drain import PROGRAMS, command_lines
from pytest_gpuaccept.fleet.assessment.drain_reason import reason_for
from pytest_gpuaccept.record.fleet import FleetNode
from pytest_gpuaccept.record.model import Check
from tests.helpers.cloned_runs import A100
from tests.helpers.fleets import judged

GPU = "0000:4c:00.0, GPU-3c31cb00-56aa-53f6-888a-89aa0bb5af9d, serial 1652223001234"
ECC = Check("health.ecc_errors[gpu3]", "gpu3", "failed", "hardware", part=GPU)
ECC_OFF = Check("health.ecc_mode[gpu1]", "gpu1", "failed", "image", part=GPU)


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        (A100, ""),
        (f"{A100}:busy-gpu", ""),
        (f"{A100}:vbios", ""),
        (f"{A100}:ecc-errors", "gpu3 health.ecc_errors, serial SIM0000000003, 0004:00:00.0"),
        (f"{A100}:missing-gpu", "gpu5 inventory.gpu_present, 000c:00:00.0"),
        (f"{A100}:no-driver", "image software.driver[node]"),
        (f"{A100}:edac", "health.host_memory[node]"),
        ("azure-nc24ads-a100-v4:failing-disk", "nvme0 health.nvme, serial SIM2690934212, Simulated NVMe"),
    ],
)
def test_a_node_and_its_fleet_give_the_same_reason(gpuaccept, machine, reason, capsys):
    gpuaccept(simulate=machine, plan="quick")
    capsys.readouterr()

    assert main(["fleet", "reason", "out"]) == 0
    printed, said = capsys.readouterr()
    assert printed == (reason and f"gpuaccept: {reason}\n") and "SIMULATED" in said
    main(["fleet", "report", "out", "--out=report", "--scheduler=slurm"])
    assert (f"'Reason=gpuaccept: {reason}'" in capsys.readouterr().out) == bool(reason)


def test_a_gpu_that_hangs_under_load_takes_its_node_out(cli, tmp_path):
    (plan := tmp_path / "matmul.yaml").write_text("checks: [matmul]")
    rehearsal = (f"--simulate={A100}", "--fault=n2:matmul-hangs", f"--plan={plan}", "--fabric=off")
    run = judged(cli("fleet", "run", "--hosts=n[1-2]", *rehearsal, "--scheduler=slurm", "--out=out"))

    assert run.verdicts == {"n1": "accepted", "n2": "incomplete"}
    [command] = run.fleet["commands"]
    *_, node, _, reason = shlex.split(command)
    assert node == "NodeName=n2" and reason.removeprefix("Reason=") in cli("fleet", "reason", "out/nodes/n2").output


def test_nodes_that_the_fabric_left_undecided_stay_in_service(rehearse):
    run = rehearse(2, "n1:slow-fabric")

    assert [(node["verdict"], node["causes"]) for node in run.nodes.values()] == [("incomplete", ["hardware"])] * 2
    assert not run.fleet.get("commands")


def test_a_container_is_no_reason():
    container = Check("software.torch[node]", "node", "failed", "image", software_of="container")

    assert reason_for([container]) is None
    assert reason_for([container, ECC_OFF]) == reason_for([ECC_OFF])


def test_a_failure_that_stands_is_still_the_reason(gpuaccept, capsys):
    gpuaccept("-m", "health", simulate=f"{A100}:ecc-errors", plan="quick")
    later = gpuaccept("-m", "inventory", simulate=A100, plan="quick")

    assert (later.verdict, main(["fleet", "reason", "out"])) == ("incomplete", 0)
    assert capsys.readouterr().out.splitlines()[-1].startswith("gpuaccept: gpu3 health.ecc_errors")


def test_a_folder_without_a_record_is_bad_input(cli):
    assert cli("fleet", "reason", ".").code == 4


def test_hardware_comes_first_and_counts_even_if_it_could_not_be_measured():
    hung = Check("inventory.gpu_present[gpu2]", "gpu2", "error", "hardware", part="0000:3b:00.0")

    assert reason_for([ECC_OFF, hung]) == "gpuaccept: gpu2 inventory.gpu_present, 0000:3b:00.0, 1 more"
    assert reason_for([ECC_OFF]) == "gpuaccept: image health.ecc_mode[gpu1]"


def test_a_serial_is_whole_or_left_out():
    long = Check("site.a_check_with_a_name_that_leaves_little_room[gpu3]", "gpu3", "failed", "hardware", part=GPU)

    assert reason_for([long]) == f"gpuaccept: gpu3 {long.name}, 0000:4c:00.0"


@pytest.mark.parametrize("scheduler", PROGRAMS)
@pytest.mark.parametrize("text", ["a'b\"; $(touch x) `y` \\", "two\nlines\x1b[2J\u202e", "x" * 500])
def test_what_a_node_says_stays_one_short_line_of_text(scheduler, text):
    findings = [Check(f"site.{text}[{text}]", text, "failed", "hardware", part=f"serial {text}"), ECC]
    reason = reason_for(findings)

    line = command_lines(scheduler, [FleetNode(hostname="n1", verdict="rejected", findings=findings)])[-1]

    assert len(reason) <= 79 and reason.isascii() and reason.isprintable() and not set(reason) & set("'\"$`\\;")
    assert [word for word in shlex.split(line) if word.endswith(reason)]
