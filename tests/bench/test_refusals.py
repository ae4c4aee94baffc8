"""A tool that is installed and gives no result is never taken for an absent one, or for a fault of the hardware."""

import html
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.bench.tools import read_output
from pytest_gpuaccept.judge.finding import Stop, failed
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.rules import bmc
from pytest_gpuaccept.simulation.catalogue import CATALOGUE
from pytest_gpuaccept.simulation.catalogue.entry import oddity
from pytest_gpuaccept.simulation.effects import every, nic, node, part
from pytest_gpuaccept.simulation.tools import lacks_library

NODE = "azure-nd96asr-v4"
LOOPBACK = "extends: standard\nexclude: [software, health, cables, stream, latency, pcie, gpu, p2p, matmul, nccl, dcgm]"
# Every tool that a node's run starts: a plan that starts it, and the tool that it would prefer.
TOOLS = {
    "mlxlink": ("checks: [cables]", None),
    "mstlink": ("checks: [inventory.gpu_count, cables]", "mlxlink"),
    "smartctl": ("checks: [health.nvme]", None),
    "nvme": ("checks: [inventory.gpu_count, health.nvme]", "smartctl"),
    "ipmitool": ("checks: [health.bmc*, gpu.launch_latency]", None),
    "dmesg": ("checks: [health.kernel_log]", None),
    "journalctl": ("checks: [health.kernel_log]", None),
    "modinfo": ("checks: [software.driver]", None),
    "nv-fabricmanager": ("checks: [software.fabric_manager]", None),
    "ofed_info": ("checks: [software.ofed]", None),
    "ib_write_bw": (LOOPBACK, None),
    "dcgmi": ("checks: [dcgm]", None),
    "nvcc": ("checks: [toolchain]", None),
    "nsys": ("checks: [toolchain]", None),
    "nvbandwidth": ("checks: [vendor.nvbandwidth*]", None),
    "all_reduce_perf": ("checks: [vendor.nccl_tests]", None),
    "mpirun": ("checks: [vendor.hpl]", None),
}
USAGE = "  --some-option   what it does\n" * 40
REFUSALS = {  # The exit code, all that it says, and the words that matter.
    "library": (*lacks_library("tool", "libgone.so.1"), "libgone.so.1"),
    "option": (1, f"tool: unrecognized option '--ours'\n{USAGE}", "unrecognized option '--ours'"),
    "other": (1, "the frobnicator is stuck\n", "the frobnicator is stuck"),
}


@pytest.fixture
def refusing(workspace, monkeypatch):
    def run(tool, code, said, *options, plan_keys="", faults=""):
        plan, preferred = TOOLS[tool]
        effect = node(refusals={tool: (code, said)}, tools={preferred: None} if preferred else {})
        monkeypatch.setitem(CATALOGUE, "refusal", oddity("refusal", "", effect))
        if tool in ("dmesg", "journalctl"):
            monkeypatch.setattr(Sysroot, "is_this_machine", True)
            faults += ",unreadable-kernel-log"
        sku = NODE
        if tool == "ofed_info":
            sku = workspace.write("sku.yaml", f"extends: {NODE}\nsoftware: {{ofed: '>=24.10'}}")
        plan = workspace.write("plan.yaml", f"{plan}\n{plan_keys}")
        return workspace.run("out", f"refusal,{faults}", *options, plan=plan, node=sku)

    return run


def cases():
    """Each is a whole run, so the quick tests try every tool in one way."""
    for n, tool in enumerate(TOOLS):
        for m, how in enumerate(REFUSALS):
            yield pytest.param(tool, how, marks=() if m == n % len(REFUSALS) else pytest.mark.slow)


@pytest.mark.parametrize(("tool", "how"), list(cases()))
def test_a_refusal_is_said_beside_the_verdict_and_no_strict_run_passes(refusing, tool, how):
    code, said, words = REFUSALS[how]

    run = refusing(tool, code, said, "--gpuaccept-strict")

    assert run.code != 0 and run.record["causes"] in (["image"], ["setup"]), run.output
    note = next((note for note in run.record["notes"] if "An installed tool gave no result" in note), "")
    assert tool in note and words in note, run.output
    first_screen = run.html.partition("<header")[2].partition("<h2")[0]
    assert words in html.unescape(re.sub(r"<[^>]*>", "", first_screen))
    assert "".join(note.split()) in "".join(run.output.split())


@pytest.mark.parametrize(
    ("tool", "needs"),
    [("mstlink", "mlxlink"), ("nvme", "nvme-health"), ("ipmitool", "bmc"), ("ib_write_bw", "perftest")],
)
@pytest.mark.parametrize("required", [False, True])
def test_the_refusal_of_an_optional_tool_warns_once_unless_it_is_required(refusing, tool, needs, required):
    run = refusing(tool, *REFUSALS["option"][:2], plan_keys=f"require: [{needs}]" if required else "")

    [found] = run.findings("failed", "error", "warning").values()
    assert found["cause"] == "setup" and f"Install a current {tool}" in found["action"]
    assert (found["outcome"], run.code == 0) == (("error", False) if required else ("warning", True))


@pytest.mark.parametrize(
    ("tool", "said", "faults"),
    [
        ("mstlink", '-E- Failed to open device: "0101:00:00.0", Permission denied', ""),
        ("mstlink", '-E- Failed to open device: "0101:00:00.0", Operation not permitted', ""),
        ("mstlink", "-E- Device is not supported", "virtual-functions"),
        ("nvme", "smart log: Permission denied", ""),
        ("nvme", "NVMe status: Invalid Log Page: The log page indicated is invalid(0x4109)", ""),
        ("mstlink", '-E- Failed to open device: "0101:00:00.0", Invalid argument', "virtual-functions"),
        ("ipmitool", "Get SEL Info command failed: Invalid command", ""),
        ("ipmitool", "Get SEL Info command failed: Timeout", ""),
        ("ipmitool", "Get Device ID command failed: 0xc1 Invalid command", ""),
        ("ipmitool", "Error obtaining SDR info: Node busy", ""),
    ],
)
def test_what_this_user_or_this_machine_cannot_have_is_no_refusal(refusing, tool, said, faults):
    run = refusing(tool, 1, said, faults=faults)

    assert not run.findings("failed", "error", "warning"), run.output
    assert "Not examined" in run.output and "An installed tool" not in run.output


def test_root_in_an_unprivileged_container_is_no_refusal_whatever_mstlink_says(refusing, monkeypatch):
    monkeypatch.setitem(CATALOGUE, "confined", oddity("confined", "", every("nics", part(nic, config=bytes(64)))))

    run = refusing("mstlink", 1, "-E- Failed to open device: No such file or directory", faults="confined")

    assert not run.findings("failed", "error", "warning") and "only root on the host" in run.html


def test_a_program_without_its_mpi_is_told_which_module_to_load(refusing):
    [found] = refusing("all_reduce_perf", *lacks_library("all_reduce_perf", "libmpi.so.40")).findings().values()

    assert found["cause"] == "image" and "`module load mpi/hpcx`" in found["action"]


def test_a_kernel_log_that_only_root_may_read_is_no_refusal(refusing):
    run = refusing("dmesg", 1, "dmesg: read kernel buffer failed: Operation not permitted")

    assert "kernel.dmesg_restrict=0" in run.html and "An installed tool" not in run.html + run.output


def test_a_tool_that_may_not_be_executed_is_not_taken_for_a_lack_of_root(refusing):
    [found] = refusing("mstlink", 126, "mstlink: Permission denied").findings("warning").values()

    assert found["cause"] == "image" and "Reinstall mstlink" in found["action"]


def test_a_tool_that_dies_of_a_faulty_gpu_still_blames_it(refusing):
    run = refusing("nvbandwidth", 1, "CUDA_ERROR_ECC_UNCORRECTABLE: uncorrectable ECC error encountered")

    assert run.record["causes"] == ["hardware"] and "An installed tool" not in run.output


@pytest.mark.parametrize(
    ("code", "output", "outcome"), [(None, "", "skipped"), (0, "", "skipped"), (0, "a new format", "warning")]
)
def test_a_slow_or_an_empty_bmc_is_not_ipmitools_fault(code, output, outcome):
    assert bmc.no_list("sensors", Completed(["ipmitool"], code, output), "it lists no sensor").outcome == outcome


def test_the_manual_says_how_far_each_tool_was_tried():
    table = (Path(__file__).parents[2] / "docs/validation.md").read_text().partition("## Outside tools")[2]

    for tool in TOOLS:
        assert re.search(rf"^\| [^|]*`{tool}`[^|]* \| (Run|Read|Imitated)", table, re.MULTILINE), tool


def test_a_tool_that_serves_several_checks_is_named_once(refusing):
    run = refusing("mlxlink", *REFUSALS["library"][:2])

    assert len([note for note in run.record["notes"] if "libgone.so.1" in note]) == 1


@pytest.mark.parametrize("words", ["NCCL WARN Call to ibv_modify_qp failed: Invalid argument", "unknown option 'x'"])
def test_wrong_results_stand_whatever_else_a_tool_says(words):
    done = Completed(["all_reduce_perf"], 1, "its table", words)
    wrong = replace(failed("hardware", "Wrong results."), wrong_answers=True)

    with pytest.raises(Stop) as stop:
        read_output(done, "evidence", str, lambda *_: wrong)

    assert stop.value.finding.wrong_answers and stop.value.finding.cause == "hardware"
