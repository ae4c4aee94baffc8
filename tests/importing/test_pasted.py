"""What people paste most: parts of nvidia-smi's output, p2pBandwidthLatencyTest, and several outputs in one text."""

import itertools
import random
import re

import pytest

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.importing.benchmarks import bandwidth_test, hpl, nvbandwidth, stream
from pytest_gpuaccept.importing.gpu_burn import gpu_burn
from pytest_gpuaccept.importing.nvidia_smi import nvidia_smi
from pytest_gpuaccept.importing.p2p import p2p_test
from tests.helpers import tool_outputs as out
from tests.helpers.damage import damaged
from tests.helpers.imported import SAMPLES, sample
from tests.helpers.imported import imported as by_reader

SKUS = {
    "two": "name: two\ngpus: {model: h100-sxm, count: 2}\n",
    "three": "name: three\ngpus: {model: h100-sxm, count: 3}\n",
    "four": "name: four\ngpus: {model: h100-sxm, count: 4, nvlinks: 18, nvswitch: true}\n",
}
H100, PROMPT = "NVIDIA H100 80GB HBM3", "me@n1:~$ sleep 1\n"


def field(label, value, text=None):
    """A value of the last GPU of `-q -d`."""
    text = text or sample("smi-sections")
    *_, last = re.finditer(rf"{label} +: (.*)", text)
    return text[: last.start(1)] + value + text[last.end(1) :]


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skus")
    for name, text in SKUS.items():
        (folder / f"{name}.yaml").write_text(text)
    return lambda reader, text, sku=None: by_reader(reader, text, str(folder / f"{sku}.yaml") if sku in SKUS else sku)


def found(record):
    return [f"{check.outcome} {check.cause} {check.id}" for check in record.findings if not check.not_examined]


def failures(record):
    return {(check.name, check.component, check.cause) for check in record.checks if check.outcome == "failed"}


LIST, SECTIONS, CSV, COUNTERS = map(sample, ("smi-list", "smi-sections", "smi-csv", "smi-nvlink-errors"))
HEADING, _, SECOND_GPU = re.split(r"(?=GPU 0000)", SECTIONS)
MIG = "  MIG 3g.40gb     Device  0: (UUID: MIG-00000000-0000-0000-0000-000000000000)\n"
NO_HANDLE = "Unable to determine the device handle for gpu 0000:38:00.0: Unknown Error\n"
BLACKWELL = (
    "GPU 0: NVIDIA B200 (UUID: GPU-0)\n\t Link 0: Tx packets: 99\n\t Link 0: Link recovery failed events: {}\n"
    "\t Link 0: Effective BER: {}\n\t Link 0: FEC Errors - 0: 123456\n"
)
PERFORMANCE = (
    "GPU 00000000:18:00.0\n    Performance State : P0\n    Clocks Throttle Reasons\n        HW Slowdown : {}\n"
    "        SW Thermal Slowdown : Not Active\n"
)
POWER = "GPU 00000000:18:00.0\n    Power Readings\n        Power Limit : {} W\n        Default Power Limit : 400.00 W"
PAGES = "GPU 00000000:18:00.0\n    Retired Pages\n        Double Bit ECC : 1\n        Pending Page Blacklist : {}"
EVENTS, CALM, BRAKE = "index, clocks_throttle_reasons.active\n", "0, 0x0000000000000004\n", "0, 0x0000000000000080\n"
NO_UNITS = re.sub(r"(?<=\d) (MiB|W)", "", CSV)
FIRST_OF_QUERY = sample("smi-query").partition("GPU 00000000:28")[0]
QUERY_OF_ONE = "$ nvidia-smi -q -i 0\n" + FIRST_OF_QUERY
INCOMPLETE = "error setup import.file[node]"

# The text, the SKU, and the finding.
SMI = {
    "list": (LIST, "two", None),
    "list that may be cut": (LIST, "three", "error setup inventory.gpu_count[node]"),
    "list of another model": (
        sample("smi-list", (H100, "NVIDIA L40S")),
        "two",
        "failed hardware inventory.gpu_model[gpu1]",
    ),
    "list with an unknown name": (
        sample("smi-list", (H100, "NVIDIA Graphics Device")),
        "two",
        "warning setup inventory.gpu_model[gpu1]",
    ),
    "list with MIG": (LIST + MIG, "two", "error setup health.mig_mode[gpu1]"),
    "list with a lost GPU": (LIST + NO_HANDLE, "three", "failed hardware inventory.gpu_present[0000:38:00.0]"),
    "list and one GPU's links": (LIST + sample("smi-nvlink").partition("GPU 1")[0], None, None),
    "sections": (SECTIONS, "two", None),
    "sections of too few GPUs": (SECTIONS, "three", "failed hardware inventory.gpu_count[node]"),
    "sections with -i": (HEADING + SECOND_GPU, "two", None),
    "pending remap": (field("Pending", "Yes   <=="), "two", "failed hardware health.row_remaps[gpu1]"),
    "pending remap with -i": (
        field("Pending", "Yes", HEADING + SECOND_GPU),
        "two",
        "failed hardware health.row_remaps[0000:28:00.0]",
    ),
    "a foreign line among sections": (
        field("Pending", "Yes").replace("    Remapped", f"{PROMPT}    Remapped"),
        None,
        "failed hardware health.row_remaps[gpu1]",
    ),
    "ECC errors": (field("Parity", "2"), None, "failed hardware health.ecc_errors[gpu1]"),
    "past its margin": (
        field("GPU T.Limit Temp", "-3 C", field("Current Temp", "90 C")),
        None,
        "failed hardware health.idle_clocks[gpu1]",
    ),
    "sections cut": (SECTIONS.rpartition("    Remapped")[0], None, INCOMPLETE),
    "whole query cut": (sample("smi-query").partition("    MIG")[0], None, INCOMPLETE),
    "whole query with -i": (QUERY_OF_ONE, "two", None),
    "slowdown with -i": (
        field("HW Slowdown", "Active", QUERY_OF_ONE),
        "two",
        "failed hardware health.idle_clocks[0000:18:00.0]",
    ),
    "whole query cut after a GPU": ("$ nvidia-smi -q\n" + FIRST_OF_QUERY, "two", INCOMPLETE),
    "whole query that may be cut": (FIRST_OF_QUERY, "two", INCOMPLETE),
    "performance": (PERFORMANCE.format("Not Active"), None, None),
    "slowdown": (PERFORMANCE.format("Active"), None, "failed hardware health.idle_clocks[0000:18:00.0]"),
    "power": (POWER.format("400.00"), None, None),
    "power cap": (POWER.format("250.00"), None, "failed image health.power_limit[0000:18:00.0]"),
    "power cap of a new driver": (
        "GPU 00000000:18:00.0\n    GPU Power Readings\n        GPU Ceiling Power Limit\n"
        "            Current Power Limit : 300.00 W\n            Default Power Limit : 700.00 W\n",
        None,
        "failed image health.power_limit[0000:18:00.0]",
    ),
    "pages": (PAGES.format("No"), None, None),
    "pending page": (PAGES.format("Yes"), None, "failed hardware health.retired_pages[0000:18:00.0]"),
    "csv": (CSV, "two", None),
    "csv without units": (NO_UNITS, "two", None),
    "csv from a spreadsheet": ("\ufeff" + CSV.replace(", ", ";").replace(".00 W", ",00 W"), "two", None),
    "csv in quotes": (
        re.sub(r"[^,\n]+", r'"\g<0>"', sample("smi-csv", (", 0, 16", ", 4, 16"))).replace("\n", ",,\r\n"),
        "two",
        "failed hardware health.ecc_errors[gpu1]",
    ),
    "csv not supported": (sample("smi-csv", (", 0, 16", ", [N/A], [Not Supported]")), "two", None),
    "csv reset": (
        sample("smi-csv", (" 31,", " [GPU requires reset],")),
        "two",
        "failed hardware inventory.gpu_present[gpu1]",
    ),
    "csv reset in another column": (
        "index, utilization.gpu [%]\n0, [GPU requires reset]\n",
        None,
        "failed hardware inventory.gpu_present[gpu0]",
    ),
    "csv of one column": (
        "gpu_recovery_action\nReset\nNone\n",
        "two",
        "failed hardware inventory.gpu_present[gpu0]",
    ),
    "csv with an unknown value": ("gpu_recovery_action\nNone\nSomething New\nNone\n", None, INCOMPLETE),
    "csv narrow link": (sample("smi-csv", (", 16", ", 8")), "two", "warning hardware health.pcie_width[gpu1]"),
    "csv hot": (sample("smi-csv", (" 31,", " 95,")), "two", "warning hardware health.idle_clocks[gpu1]"),
    "csv cut in a number": (CSV[:-2], None, INCOMPLETE),
    "csv row lacks cells": (sample("smi-csv", (", 0, 16", "")), None, INCOMPLETE),
    "csv header alone": (CSV.splitlines()[0], None, INCOMPLETE),
    "csv and rows of another query": (EVENTS + CALM + "$ nvidia-smi --query-gpu=...\n0, 128\n", None, INCOMPLETE),
    "csv and processes": (CSV + "pid, process_name, used_gpu_memory [MiB]\n77, python, 900 MiB\n", "two", None),
    "csv lifetime errors": (
        "ecc.errors.uncorrected.aggregate.total, index\n3, 0\n",
        None,
        "warning hardware health.ecc_errors[gpu0]",
    ),
    "samples": (EVENTS + CALM * 6000, None, None),
    "one bad sample": (EVENTS + CALM * 9 + BRAKE + CALM, None, "warning hardware health.idle_clocks[gpu0]"),
    "many bad samples": (EVENTS + (CALM + BRAKE) * 5, None, "failed hardware health.idle_clocks[gpu0]"),
    "remapped rows": (sample("smi-remapped-rows"), "two", None),
    "rows of too few GPUs": (sample("smi-remapped-rows"), "three", "error setup inventory.gpu_count[node]"),
    "rows that name no GPU": ("temperature.gpu, power.draw [W]\n" + "40, 70.00 W\n" * 6, "two", None),
    "failed remap as a number": (
        sample("smi-remapped-rows", ("No, No", "0, 1")),
        "two",
        "failed hardware health.row_remaps[gpu1]",
    ),
    "counters": (COUNTERS, "two", None),
    "counters of fewer links": (COUNTERS.rpartition("\t Link 1: Replay")[0], "two", None),
    "recoveries": (
        sample("smi-nvlink-errors", ("Recovery Errors: 0", "Recovery Errors: 2")),
        "two",
        "warning hardware health.nvlinks[gpu1]",
    ),
    "unreadable counter": (sample("smi-nvlink-errors", ("Errors: 0", "Errors: ?")), None, INCOMPLETE),
    "new counters": (BLACKWELL.format(0, "15e-255"), None, None),
    "failed recovery": (BLACKWELL.format(1, "15e-255"), None, "failed hardware health.nvlinks[gpu0]"),
    "bit errors": (BLACKWELL.format(0, "2e-7"), None, "failed hardware health.nvlinks[gpu0]"),
    "links without a heading": ("\t Link 0: 25 GB/s\n", None, INCOMPLETE),
    "links of two GPUs in turn": ("".join(re.split("(?=GPU 1)", sample("smi-nvlink"))[::-1]), None, None),
    "two matrices": (sample("smi-topo") * 2, None, None),
    "a table in a loop": ("".join(sample("smi-table", ("71W", f"{n}W")) for n in range(600)), "two", None),
}


@pytest.mark.parametrize("name", SMI)
def test_nvidia_smi(imported, name):
    text, sku, finding = SMI[name]
    record = imported(nvidia_smi, text, sku)

    assert found(record) == ([finding] if finding else [])
    assert finding or record.verdict == "partial"


def test_what_the_parts_do_not_show_is_said_once(imported):
    [check] = imported(nvidia_smi, HEADING + SECOND_GPU + POWER.format("400.00").replace(":18", ":28")).findings

    assert check.not_examined and "throttling" in check.message and "1 other GPU" in check.message
    assert "ECC" not in check.message and "power" not in check.message


def test_a_query_of_one_gpu_says_so(imported):
    assert "1 other GPU" in imported(nvidia_smi, QUERY_OF_ONE, "two").findings[0].message


@pytest.mark.parametrize("column", ["temperature.gpu", "ecc.errors.uncorrected.volatile.total"])
def test_an_unreadable_value_is_quoted(imported, column):
    message = imported(nvidia_smi, f"index, {column}\n0, [Unknown Error]\n").findings[0].message

    assert re.search(r"unreadable value: '\[?Unknown Error", message)


@pytest.mark.parametrize("text", [CSV.partition("\n")[2], "".join(f"N1: {line}\n" for line in LIST.splitlines())])
def test_what_shows_no_gpu_is_refused(imported, text):
    with pytest.raises(ParseError):
        imported(nvidia_smi, text)


P2P = sample("p2p")
NO_P2P = re.sub(r"(?m)^( +\d\t).*", lambda row: row[1] + " 0" * 4, P2P)
NO_P2P = re.sub(
    r"(?m)^( +(\d)\t)(.*)", lambda row: row[1] + " 0" * int(row[2]) + " 1" + " 0" * (3 - int(row[2])), NO_P2P
)
NO_P2P = re.sub(r"\b74(\d\.)", r"5\1", re.sub(r"\b37(\d\.)", r"3\1", NO_P2P))
SLOW_GPU = re.sub(r"\b(?:373\.\d0|37\d\.30)", "200.00", P2P)
CUDA_FAILURE = P2P.partition("Unidirectional P2P=Enabled")[0] + "Cuda failure p2pBandwidthLatencyTest.cu:189: '{}'\n"
SM_COPY = "$ ./p2pBandwidthLatencyTest --sm_copy\n"
RESULTS = "vendor.p2p_results[node]"
PEERS = {
    "healthy": (P2P, "four", None),
    "healthy without a SKU": (P2P, None, None),
    "one matrix": (re.search(r"(?s)Unidirectional P2P=Enabled.*?(?=Bidi)", P2P)[0], "four", None),
    "slow pair": (sample("p2p", ("372.10", "120.00")), "four", "failed hardware vendor.p2p[node-p2p]"),
    "slow pair without a SKU": (sample("p2p", ("372.10", "120.00")), None, "warning hardware vendor.p2p[node-p2p]"),
    "slow GPU without a SKU": (SLOW_GPU, None, "warning hardware vendor.p2p[gpu3-p2p]"),
    "slow both ways": (sample("p2p", ("742.10", "50.00")), "four", "warning hardware vendor.p2p[node-both_ways]"),
    "small copies": ("$ ./p2pBandwidthLatencyTest --numElems=4096\n" + SLOW_GPU, "four", None),
    "copies by kernels": (P2P + SM_COPY + re.sub(r"\b37(\d\.)", r"24\1", P2P), "four", None),
    "slow copies by kernels": (
        SM_COPY + SLOW_GPU.replace("200.", "20."),
        "four",
        "warning hardware vendor.p2p[node-one_way]",
    ),
    "no P2P over NVLink": (NO_P2P, "four", "failed image vendor.p2p_access[node]"),
    "no P2P on desktop cards": (NO_P2P.replace(H100, "NVIDIA GeForce RTX 4090"), "rtx-4090", None),
    "cards of which some are bridged": (SLOW_GPU.replace(H100, "NVIDIA H100 PCIe"), "h100-pcie", None),
    "cards that P2P slows down": (
        sample("p2p", ("372.10", "0.50")).replace(H100, "NVIDIA L40S"),
        "l40s",
        "warning image vendor.p2p[node-p2p]",
    ),
    "ECC failure": (CUDA_FAILURE.format("uncorrectable ECC error encountered"), "four", f"failed hardware {RESULTS}"),
    "no fabric": (CUDA_FAILURE.format("system not yet initialized"), "four", f"failed image {RESULTS}"),
    "unknown failure": (CUDA_FAILURE.format("invalid argument"), "four", f"error setup {RESULTS}"),
    "cut": (P2P.partition("Bidirectional")[0], "four", f"error setup {RESULTS}"),
    "unreadable row": (sample("p2p", ("372.10", "inf")), "four", f"error setup {RESULTS}"),
    "one GPU": (
        "Bidirectional P2P=Enabled Bandwidth Matrix (GB/s)\n D\\D 0\n 0 900.10\n",
        None,
        f"error setup {RESULTS}",
    ),
}


@pytest.mark.parametrize("name", PEERS)
def test_p2p(imported, name):
    text, sku, finding = PEERS[name]

    assert found(imported(p2p_test, text, sku)) == ([finding] if finding else [])


SUMS = "SUM host_to_device_memcpy_ce 440.00\nSUM device_to_host_memcpy_ce 410.00\n"


def test_the_sums_of_nvbandwidth_ask_for_the_whole_output(imported):
    record = imported(nvbandwidth, SUMS, "dgx-h100")

    assert record.verdict == "incomplete" and "Ask for the whole output" in record.findings[0].message
    assert not imported(nvbandwidth, out.nvbandwidth(*[55] * 8) + SUMS.splitlines()[0], "dgx-h100").findings


XML = (SAMPLES / "nvidia-smi.xml").read_text()
NVBANDWIDTH_JSON = (SAMPLES / "nvbandwidth.json").read_text()
NO_LINKS = (
    "GPU 6: NVIDIA A100-SXM4-80GB (UUID: GPU-6)\n"
    "NVML: Unable to retrieve NVLink information as all links are inActive\n"
)
OUTPUTS = {
    nvidia_smi: [
        *(
            XML,
            XML[:400] + "\n",
            LIST + MIG,
            COUNTERS,
            NO_LINKS,
            sample("smi-table", (" 0 |", " 3 |")),
            sample("smi-query"),
        ),
        *(
            sample("smi-nvlink", ("25.781 GB/s", "<inactive>")),
            sample("smi-topo", ("NV18", "N?18")),
            sample("smi-topo"),
        ),
        *(SMI[name][0] for name in ("pending remap", "pending remap with -i", "slowdown", "csv reset", "bit errors")),
    ],
    nvbandwidth: [
        NVBANDWIDTH_JSON,
        NVBANDWIDTH_JSON[:200] + "\n",
        out.nvbandwidth(9, 55),
        out.nvbandwidth(55, 55),
        SUMS,
    ],
    bandwidth_test: [out.bandwidth_test(55), out.bandwidth_test(6, gpu=1), out.bandwidth_test(6).partition("\n")[2]],
    stream: [out.stream(3e5), sample("stream"), out.stream(1e6, gpu=1) + out.stream(3e6, gpu=2).partition("\n")[2]],
    hpl: [out.hpl(3e5), out.hpl(5e4), sample("hpl"), out.hpl_mxp("9.1E+03 ...... FAILED"), "HPLinpack 2.3\n====\n"],
    gpu_burn: [sample("gpu-burn"), sample("gpu-burn", ("OK", "FAULTY")), sample("gpu-burn").partition("100.0%")[0]],
    p2p_test: [P2P, SLOW_GPU, NO_P2P, PEERS["cut"][0], PEERS["ECC failure"][0], PEERS["one matrix"][0]],
}


@pytest.mark.parametrize("reader", OUTPUTS, ids=lambda reader: reader.__name__)
@pytest.mark.parametrize("sku", [None, "dgx-h100"])
def test_two_outputs_keep_the_failures_of_each(imported, reader, sku):
    alone = {
        text: failures(imported(reader, text, sku)) if is_read(imported, reader, text) else set()
        for text in OUTPUTS[reader]
    }

    for first, second in itertools.permutations(alone, 2):
        together = failures(imported(reader, first + PROMPT + second, sku))
        assert alone[first] | alone[second] <= together, first + PROMPT + second


def is_read(imported, reader, text):
    try:
        imported(reader, text)
    except ParseError:
        return False
    return True


@pytest.mark.parametrize(
    ("reader", "text", "sku"),
    [*((nvidia_smi, text, "two") for text in (LIST, SECTIONS, CSV, NO_UNITS, COUNTERS)), (p2p_test, P2P, "four")],
    ids=["list", "sections", "csv", "csv without units", "counters", "p2p"],
)
def test_a_cut_blames_no_hardware_and_damage_raises_only_our_error(imported, reader, text, sku):
    chance = random.Random(7)
    for end in chance.sample(range(1, len(text)), 120):
        if is_read(imported, reader, text[:end]):
            assert all(check.cause != "hardware" for check in imported(reader, text[:end], sku).findings), text[:end]
    for _ in range(60):
        is_read(imported, reader, damaged(text, chance))
