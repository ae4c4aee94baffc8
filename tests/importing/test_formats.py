"""What a node says of itself, in the forms that people send."""

import gzip
import random
import re

import pytest

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.spec.sku import Sku, load_sku
from pytest_gpuaccept.spec.sku_file import Gpus, Nics, SkuFile
from tests.helpers.damage import damaged
from tests.helpers.imported import SAMPLES, judged, recognised, sample

RULE = "_" * 44
XID = "[9.0] NVRM: Xid (PCI:0000:18:00): 79, pid=1, GPU has fallen off the bus.\n"
BOOT = "[0.0] Linux version 6.8.0\n"


def field(label, old, new):
    """The edit of a value in `nvidia-smi -q`."""
    line = next(line for line in sample("smi-query").splitlines() if label in line and line.endswith(f": {old}"))
    return line, line.removesuffix(old) + new


def sku_of(gpus=None, ports=None):
    return Sku(SkuFile(gpus=Gpus(count=gpus), nics=Nics("infiniband", ports, 400) if ports else Nics()))


def bug_report(dmesg=BOOT, *sections):
    start = "Start of NVIDIA bug report log file.\n\nuname: Linux n7.example.org 6.8.0\n"
    parts = (start, "*** /etc/issue\nDebian\n", f"dmesg:\n\n{dmesg}", *sections, "End of NVIDIA bug report log file.\n")
    return "".join(f"{RULE}\n\n{part}" for part in parts)


def found(record):
    return [f"{check.outcome} {check.cause} {check.id}" for check in record.findings if "table]" not in check.id]


HEALTHY = ["smi-query", "smi-table", "smi-nvlink", "smi-topo", "ibstat", "gpu-burn", "smartctl", "mlxlink"]
LAST_PROGRESS = "2520 (51100 Gflop/s)   errors: 0 - 0 "
NO_HANDLE = "Unable to determine the device handle for "
WORN_OUT = """{"smartctl": {}, "nvme_smart_health_information_log": {"critical_warning": 0, "media_errors": 0,
 "available_spare": 1, "available_spare_threshold": 10, "percentage_used": 3}}"""
FAULTS = [
    (sample("smi-query", field("Failure", "No", "Yes")), "failed hardware health.row_remaps[gpu1]"),
    (sample("smi-query", field("Pending", "No", "Yes")), "failed hardware health.row_remaps[gpu1]"),
    (sample("smi-query", field("SEC-DED", "0", "2")), "failed hardware health.ecc_errors[gpu1]"),
    (sample("smi-query", field("Threshold", "No", "Yes")), "failed hardware health.sram[gpu1]"),
    (sample("smi-query", field("Brake", "Not Active", "Active")), "failed hardware health.idle_clocks[gpu1]"),
    (sample("smi-query", field("Summary", "Healthy", "Unhealthy")), "failed hardware health.fabric[gpu1]"),
    (sample("smi-query", field("Action", "None", "Reset")), "failed hardware inventory.gpu_present[gpu1]"),
    (sample("smi-query", field("Current Power", "700.00 W", "300.00 W")), "failed image health.power_limit[gpu1]"),
    (sample("smi-query", field("Current", "16x", "8x")), "warning hardware health.pcie_width[gpu1]"),
    (sample("smi-query", ("Failure Occurred", "Fail")), "error setup import.file[node]"),
    (sample("smi-query").replace("\n    ", "\n").replace("\n    ", "\n"), "error setup import.file[node]"),
    (sample("smi-table", (" 0 |", " 3 |")), "failed hardware health.ecc_errors[gpu1]"),
    (sample("smi-table", ("71W", "ERR!"), ("31C", "ERR!")), "failed hardware inventory.gpu_present[gpu1]"),
    (sample("smi-table", ("N/A ", "ERR!")), "warning hardware inventory.gpu_present[gpu1]"),
    (sample("smi-table", ("700W", "350W")), "warning image health.power_limit[gpu1]"),
    (sample("smi-table", ("81559", "40000")), "failed hardware inventory.gpu_memory[gpu1]"),
    (sample("smi-table", ("Disabled", "Enabled")), "error setup health.mig_mode[gpu1]"),
    (sample("smi-table", (" On ", " ?? ")), "error setup import.file[node]"),
    (sample("smi-table") + "WARNING: infoROM is corrupted at gpu 0000:28:00.0", "failed hardware health.inforom[gpu1]"),
    (sample("smi-nvlink", ("25.781 GB/s", "<inactive>")), "failed hardware health.nvlinks[gpu1]"),
    (sample("smi-nvlink", ("25.781", "12.5")), "warning hardware health.nvlinks[gpu1]"),
    (sample("smi-nvlink") + "\t Link 2: Recovery Errors: 4\n", "warning hardware health.nvlinks[gpu1]"),
    (sample("smi-nvlink", ("25.781 GB/s", "fast")), "error setup import.file[node]"),
    (sample("smi-nvlink", ("\t Link 5: 25.781 GB/s\n", "")), "error setup import.file[node]"),
    (
        sample("smi-topo", ("NV18\tNV18\t X", "NV16\tNV16\t X")).replace("NV18\t0-47", "NV16\t0-47"),
        "failed hardware health.nvlinks[gpu2]",
    ),
    (sample("smi-topo", ("NV18", "N?18")), "error setup import.file[node]"),
    (f"{NO_HANDLE}GPU 0000:3B:00.0: GPU is lost.  Reboot", "failed hardware inventory.gpu_present[0000:3b:00.0]"),
    (f"{NO_HANDLE}GPU3: 0000:3B:00.0: Unknown Error", "failed hardware inventory.gpu_present[0000:3b:00.0]"),
    (f"{NO_HANDLE}GPU 2: Insufficient Permissions", "error setup inventory.gpu_present[gpu2]"),
    ("Failed to initialize NVML: Driver/library version mismatch", "failed image software.driver[node]"),
    ("NVIDIA-SMI has failed because it couldn't communicate", "failed image software.driver[node]"),
    ("Failed to initialize NVML: Unknown Error", "error setup software.driver[node]"),
    (f"{BOOT}$ nvidia-smi\n{NO_HANDLE}GPU0: Unknown Error\n", "failed hardware inventory.gpu_present[gpu0]"),
    ("No devices were found", "failed setup software.driver[node]"),
    (sample("ibstat", ("Active", "Down"), ("LinkUp", "Polling")), "warning setup inventory.nic_link[mlx5_1]"),
    (sample("ibstat", ("Active", "Act1ve")), "error setup import.file[node]"),
    (sample("gpu-burn", ("OK", "FAULTY")), "failed hardware vendor.gpu_burn_results[gpu1]"),
    (sample("gpu-burn", ("0 - 0 ", "0 - 7  (WARNING!)")), "failed hardware vendor.gpu_burn_results[gpu1]"),
    (sample("gpu-burn", ("- 280", "- 0"), ("2520", "0")), "error setup vendor.gpu_burn_results[gpu1]"),
    (sample("gpu-burn", ("2520", "280")), "error setup vendor.gpu_burn_results[gpu1]"),
    (
        sample("gpu-burn", (LAST_PROGRESS, "-1 (0 Gflop/s)   errors: 0 - -1  (DIED!)"), ("OK", "FAULTY")),
        "error setup vendor.gpu_burn_results[gpu1]",
    ),
    ("Tested 1 GPUs:\n\tGPU 0: OK\n", "error setup vendor.gpu_burn_results[gpu0]"),
    (sample("gpu-burn", ("51100", "20000")), "warning hardware vendor.gpu_burn_results[gpu1]"),
    (sample("gpu-burn", ("560 (", "5?0 (")), "error setup import.file[node]"),
    (sample("gpu-burn", ("OK", "FAULTY")) + sample("gpu-burn"), "failed hardware vendor.gpu_burn_results[gpu1]"),
    (sample("smartctl") + sample("smartctl", ("0x00", "0x04")), "failed hardware health.nvme[disk-run2]"),
    (f"```\n{WORN_OUT}\n```\n", "failed hardware health.nvme[disk]"),
    (bug_report(XID), "failed hardware health.xid[0000:18:00.0]"),
    (bug_report().rpartition(RULE)[0], "error setup import.file[node-run2]"),
]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_sample_has_no_finding(sent, name):
    record = sent(sample(name))

    assert (record.verdict, found(record)) == ("partial", [])


@pytest.mark.parametrize("name", HEALTHY)
def test_a_prefix_of_pdsh_changes_nothing(sent, name):
    prefixed = "".join(f"n1: {line}\n" for line in sample(name).splitlines())

    assert sent(prefixed).checks == sent(sample(name)).checks


def manager_log(*lines):
    return "".join(f"[Mar 03 2026 10:00:00] [{level}] [tid 7] {said}\n" for level, said in lines)


STARTED = "INFO", "Fabric Manager version 570.86.15 is running with the following configuration options"
SWITCH = "ERROR", "detected NVSwitch fatal error 20034 on fid 0 on NVSwitch pci bus id 00000000:86:00.0 port 3"
OTHER_ERROR = "ERROR", "failed to find the GPU handle 5 in the multicast team request setup 6."


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([STARTED], []),
        ([OTHER_ERROR, STARTED], []),
        ([STARTED, ("ERROR", "failed with error:WARNING Nothing to do [NV_WARN_NOTHING_TO_DO]")], []),
        ([STARTED, OTHER_ERROR], ["warning setup health.fabric_manager_log[node]"]),
        ([SWITCH, STARTED], ["failed hardware health.fabric_manager_log[node]"]),
    ],
)
def test_fabric_managers_log_alone_and_in_a_bug_report(sent, lines, expected):
    section = f"*** /var/log/fabricmanager.log\n{manager_log(*lines)}"

    assert found(sent(manager_log(*lines))) == expected
    assert found(sent(bug_report(BOOT, f"/usr/bin/nvidia-smi --query\n{sample('smi-query')}", section))) == expected


def test_a_table_with_mig_is_read_and_excuses_the_nvlinks(sent):
    table = sample("smi-table", ("   0 |", "  On |"), ("Disabled", " Enabled"))
    down = "".join(
        f"GPU {n}: NVIDIA H100 80GB HBM3 (UUID: GPU-{n})\n"
        "NVML: Unable to retrieve NVLink information as all links are inActive\n"
        for n in range(2)
    )
    sku = Sku(SkuFile(gpus=Gpus(count=2, nvlinks=18, nvswitch=True)))

    assert found(sent(table)) == ["error setup health.mig_mode[gpu1]"]
    assert not any("nvlinks" in each for each in found(sent(table + down, sku)))
    assert "MIG also turns NVLink off" in sent(down, sku).findings[0].message


def test_a_hot_gpu_in_the_table_warns(sent):
    assert found(sent(sample("smi-table", ("31C", "93C")))) == ["warning hardware health.idle_clocks[gpu1]"]


def test_one_unreadable_sensor_is_no_lost_gpu(sent):
    assert found(sent(sample("smi-table", (" 71W", "ERR!")))) == ["warning hardware inventory.gpu_present[gpu1]"]


def test_two_runs_of_the_xml_are_both_read(sent):
    xml = (SAMPLES / "nvidia-smi.xml").read_text()

    assert found(sent(xml.replace("failure>Yes", "failure>No") + xml)) == found(sent(xml)) != []


def test_gpu_burn_that_is_slow_on_every_gpu_warns(sent):
    slow = re.sub(r"\(\d+ Gflop", "(900 Gflop", sample("gpu-burn"))

    assert not found(sent(sample("gpu-burn"), load_sku("h100-sxm")))
    assert "warning hardware vendor.gpu_burn[gpu0]" in found(sent(slow, load_sku("h100-sxm")))


@pytest.mark.parametrize(("text", "finding"), FAULTS, ids=[finding for _, finding in FAULTS])
def test_each_fault_is_found(sent, text, finding):
    assert [each for each in found(sent(text)) if each != "warning setup import.file[node]"] == [finding]


def test_the_table_says_what_it_lacks_and_what_to_ask_for(sent):
    [check] = sent(sample("smi-table")).findings

    assert check.not_examined and "`nvidia-smi -q -x`" in check.action


@pytest.mark.parametrize(
    ("name", "count", "outcome"),
    [
        ("smi-table", 2, "failed hardware"),
        ("smi-topo", 3, "failed hardware"),
        ("smi-nvlink", 2, "error setup"),
        ("gpu-burn", 2, "error setup"),
    ],
)
def test_fewer_gpus_than_the_sku_has(sent, name, count, outcome):
    assert found(sent(sample(name), sku_of(count))) == []
    assert found(sent(sample(name), sku_of(count + 1))) == [f"{outcome} inventory.gpu_count[node]"]


@pytest.mark.parametrize(
    ("edits", "ports", "finding"),
    [
        ([("Active", "Down"), ("LinkUp", "Polling")], 2, "failed hardware inventory.nic_link[mlx5_1]"),
        ([("Active", "Initializing")], 2, "failed setup inventory.nic_link[mlx5_1]"),
        ([("400", "200")], 2, "failed hardware inventory.nic_link[mlx5_1]"),
        ([], 3, "error setup inventory.nic_count[node]"),
    ],
)
def test_ibstat_against_a_sku(sent, edits, ports, finding):
    assert found(sent(sample("ibstat", *edits), sku_of(ports=ports))) == [finding]


def test_lspci_finds_what_fell_off_the_bus_and_a_narrow_gpu(sent):
    text, sku = sample("lspci"), Sku(SkuFile(gpus=Gpus(count=1, pcie_width=16)))
    narrow = text.replace("2.5GT/s (downgraded), Width x16", "2.5GT/s (downgraded), Width x8")

    assert "failed hardware health.pcie_nic[0000:04:00.0]" in found(sent(text))
    assert "failed hardware health.pcie_width[gpu0]" in set(found(sent(narrow, sku))) - set(found(sent(text, sku)))


def test_every_section_of_a_bug_report_is_judged(sent, tmp_path):
    smi = "/usr/bin/nvidia-smi"
    links = sample("smi-nvlink", ("25.781 GB/s", "<inactive>"))
    text = bug_report(
        BOOT,
        "/usr/bin/lspci -nn\n\n03:00.0 3D controller [0302]: NVIDIA Corporation Device [10de:2330]\n",
        f"/usr/bin/lspci -nnDvvvxxxx\n\n{sample('lspci')}",
        f"Scanning kernel log files for NVIDIA kernel messages:\n\n  journalctl -b -1:\n{XID}",
        f"{smi} --query\n\n{sample('smi-query', field('Failure', 'No', 'Yes'))}\n"
        f"{smi} --query --unit\n\n=====NVSMI LOG=====\nDriver Version   : 580.65.06\nAttached Units   : 0\n"
        f"{smi} nvlink --remotelinkinfo\n\n{links.splitlines()[0]}\n\t Link 0: Remote Device 0000:05:00.0: Link 3\n"
        f"{smi} nvlink --status\n\n{links}",
        f"/usr/sbin/ibstat\n\n{sample('ibstat', ('Active', 'Down'))}",
        f"/usr/bin/mlxlink -d /dev/mst/mt4129_pciconf0 --amber_collect x\n{sample('mlxlink')}",
    )
    record = sent(text)

    assert {check.id for check in record.findings if check.is_bad} == {
        "health.xid[0000:18:00.0]",
        "health.row_remaps[gpu1]",
        "health.nvlinks[gpu1]",
        "health.pcie_nic[0000:04:00.0]",
    }
    assert {"inventory.nic_link[mlx5_1]", "cables.light[mt4129_pciconf0]"} < {check.id for check in record.checks}
    assert record.node.hostname == "n7"
    assert found(judged("dmesg", tmp_path / "sent")) == found(record)


def test_a_terminal_with_several_tools_is_judged_by_each(sent):
    burn = sample("gpu-burn", ("OK", "FAULTY"))
    record = sent(f"$ nvidia-smi\n{sample('smi-table')}$ ./gpu_burn\n{burn}$ ibstat\n{sample('ibstat')}$ dmesg\n{XID}")

    assert {check.name for check in record.findings if check.is_bad} == {"vendor.gpu_burn_results", "health.xid"}
    assert len(record.node.nics) == len(record.node.gpus) == 2


@pytest.mark.parametrize(
    ("tool", "text", "advice"),
    [
        ("nvidia-smi", "0, NVIDIA H200\n", "`nvidia-smi -q -x`"),
        ("nvidia-smi", "0, NVIDIA H200, 31\n", "without `noheader`"),
        ("dcgm", sample("ibstat"), "looks like the output of ibstat"),
        ("lspci", "bash: lspci: command not found\n", "`sudo lspci -nnvvv`"),
    ],
)
def test_a_refusal_says_what_to_send_instead(tmp_path, tool, text, advice):
    (tmp_path / "sent").write_text(text)
    [check] = judged(tool, tmp_path / "sent").findings

    assert check.outcome == "error" and advice in check.action


# With the SKU of its machine, and the parts that are at fault.
A100, H100 = "azure-nd96asr-v4", "dgx-h100"
CAPTURES = [
    ("gpu-burn/8xa100-ok.log", None, []),
    ("ibstat/a100-infiniband-active.txt", A100, []),
    ("ibstat/h100-all-active.txt", H100, []),
    ("ibstat/h100-down-and-polling.txt", H100, ["mlx5_11", "mlx5_5"]),
    ("lspci/8xa100-azure-vm-vvv.txt.gz", A100, []),
    ("lspci/8xh100-bare-metal-vvv.txt.gz", H100, []),
    ("lspci/8xh100-bare-metal-vvv.txt.gz", None, []),
    ("mlxlink/cx7-400g-ethernet-healthy.json", None, []),
    ("nvidia-smi-nvlink/8xa100-all-up.txt", A100, []),
    ("nvidia-smi-nvlink/a100-all-links-inactive.txt", None, ["gpu6"]),
    ("nvidia-smi-nvlink/v100-inactive-links.txt", None, ["gpu3", "gpu4", "gpu5", "gpu6"]),
    ("nvidia-smi-text/8xa100-460.txt", None, []),
    ("nvidia-smi-topo/1xh200-raw-escapes.txt", None, []),
    ("nvidia-smi-topo/8xh100-one-nic.txt", H100, []),
    ("nvidia-smi-topo/p4d-8xa100.txt", "aws-p4d-24xlarge", []),
    ("smartctl/edited-nvme-no-spare.json", None, ["nvme9"]),
    ("smartctl/nvme-health-log-unreadable.json", None, ["nvme7"]),
    ("smartctl/nvme-healthy.json", None, []),
]


@pytest.mark.parametrize(("name", "sku", "faulty"), CAPTURES)
def test_the_parts_that_each_capture_blames(recorded, name, sku, faulty):
    record = recognised(recorded / name, sku and load_sku(sku))

    assert [check.component for check in record.findings if check.fault != Fault("persistence")] == faulty
    assert (record.verdict, record.causes) == (("rejected", ["hardware"]) if faulty else ("partial", []))


def cuts(text, chance, most):
    ends = [n + 1 for n, each in enumerate(text) if each == "\n"]
    every = [text[:at] for at in (*chance.sample(ends, min(most, len(ends))), *chance.sample(range(len(text)), 15))]
    # gpu-burn and `nvlink -s` start with lines of `nvidia-smi -L`, and those alone are a whole output of that.
    return [cut for cut in every if not re.fullmatch(r"GPU 0: .*\)(?:\nGPU \d: .*\))*(?:\n.*)?", cut)]


def test_no_cut_sample_of_a_faulty_node_reads_as_healthy(sent):
    """Some forms have no end mark, and then only the SKU's count shows a cut between two parts."""
    chance, sku = random.Random(3), sku_of(2, 2)
    faulty = [
        sample("smi-query", field("Failure", "No", "Yes")),
        sample("smi-table", (" 0 |", " 3 |")),
        sample("smi-nvlink", ("25.781 GB/s", "<inactive>")),
        sample("ibstat", ("Active", "Down")),
        sample("gpu-burn", ("OK", "FAULTY")),
        sample("smartctl", ("100%", "2%")),
        bug_report(XID),
    ]
    for text in faulty:
        for cut in cuts(text, chance, 40):
            assert sent(cut, sku).exit_code, cut


def test_no_cut_sample_of_a_healthy_node_blames_its_hardware(sent):
    chance = random.Random(4)
    for name in HEALTHY[:-1]:
        for cut in cuts(sample(name), chance, 40):
            assert "hardware" not in sent(cut, sku_of(3 if name == "smi-topo" else 2, 2)).causes, cut


def test_damaged_samples_raise_nothing(sent):
    chance = random.Random(5)
    report = bug_report(XID, f"/usr/sbin/ibstat\n{sample('ibstat')}")
    for text in (*map(sample, [*HEALTHY, "lspci"]), report, manager_log(STARTED, SWITCH, OTHER_ERROR)):
        for _ in range(60):
            assert sent(damaged(damaged(text, chance) or "x", chance), sku_of(2, 2)).verdict != "accepted"


@pytest.mark.slow
def test_cut_and_damaged_captures(recorded, sent):
    chance = random.Random(6)
    for name, sku_name, faulty in CAPTURES:
        content, sku = (recorded / name).read_bytes(), sku_name and load_sku(sku_name)
        text = (gzip.decompress(content) if name.endswith(".gz") else content).decode()
        if faulty and name.startswith("nvidia-smi-nvlink/v100"):
            sku = sku_of(7)
        for _ in range(3 if len(text) > 100_000 else 30):
            assert sent(damaged(text, chance), sku).verdict != "accepted"
        for cut in cuts(text, chance, 30) if faulty else ():
            assert sent(cut, sku).exit_code, (name, cut)
