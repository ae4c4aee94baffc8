"""Imports of benchmarks: no row is lost, a terrible figure is no pass, and the cause is the right one."""

import json
import random

import pytest

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.importing import benchmarks, health, network
from pytest_gpuaccept.importing.tools import TOOLS
from pytest_gpuaccept.reports import terminal
from pytest_gpuaccept.rules import error_messages
from tests.helpers import tool_outputs as out
from tests.helpers.imported import imported, judged, sku_named
from tests.helpers.tool_outputs import GIB, MIB, nccl, nccl_row

NCCL, PERFTEST, DCGM = network.nccl_tests, network.perftest, health.dcgm
BANNER = "HPLinpack 2.3  --  High-Performance Linpack benchmark\n"
NVBANDWIDTH, BANDWIDTH_TEST, STREAM, HPL = (
    benchmarks.nvbandwidth,
    benchmarks.bandwidth_test,
    benchmarks.stream,
    benchmarks.hpl,
)
DGX, AZURE = "dgx-h100", "azure-nd96asr-v4"
FAST, SLOW = nccl_row(8 * GIB, 470), nccl_row(8 * GIB, 120)
LOG = "n0:7:9 [0] NCCL INFO Connected all rings\n"
COMPLETION = "n1:7:9 [1] net_ib.cc:12 NCCL WARN NET/IB: Got completion from peer 192.0.2.1<5> with {}, vendor err 81\n"
STOPPED = nccl().partition("# Out of")[0] + "{}n1: Test NCCL failure common.cu:303 'remote process exited'\n"
NARROW = "GPU 0 is running at PCI link width {}X, which is below the minimum allowed link generation of 16"


def result(record):
    """The verdict with its first cause, or 'clean'."""
    if not record.findings:
        return "clean"
    return f"{'warns' if record.verdict == 'partial' else record.verdict} {record.findings[0].cause}"


def failed_transfer(status, **settings):
    return out.perftest(end=f" Completion with error at client\n Failed status{status}: wr_id 0\n", **settings)


def backwards(document):
    return json.dumps(json.loads(document, object_pairs_hook=lambda pairs: dict(reversed(pairs))))


BOTH_WAYS = "RDMA_Write Bidirectional BW"
PERFTEST_JSON = json.dumps(
    {"test_info": {"test": "RDMA_Write_BW_Test"}, "results": {"MsgSize": 65536, "BW_average": 90, "MsgRate": 0.17}}
)

# The tool, its output, the SKU, the result, and words that the findings hold.
CASES = {
    "nccl healthy": (NCCL, nccl(nccl_row(MIB, 40), nccl_row(128 * MIB, 390), FAST), DGX, "clean", ""),
    "nccl with only a model": (NCCL, nccl(FAST), "h100-sxm", "clean", ""),
    "nccl slow with only a model": (NCCL, nccl(nccl_row(8 * GIB, 20)), "h100-sxm", "warns hardware", "generous"),
    "nccl JSON in another order": (NCCL, backwards(out.nccl_json(120)), DGX, "rejected hardware", "120"),
    "perftest JSON in another order": (PERFTEST, backwards(PERFTEST_JSON), AZURE, "rejected hardware", "90"),
    "perftest JSON in quotes": (PERFTEST, PERFTEST_JSON.replace("90", '"90"'), AZURE, "rejected hardware", "90"),
    "perftest slow both ways": (
        PERFTEST,
        out.perftest(110, title=BOTH_WAYS, size_bytes=8 * MIB),
        DGX,
        "warns hardware",
        "generous",
    ),
    "nccl log between rows": (NCCL, nccl(FAST, f"[2026-01-01 10:00:00] {LOG}", SLOW), DGX, "rejected hardware", "120"),
    "nccl log within a row": (NCCL, nccl(SLOW.replace("  0  ", f"  0{LOG}  ", 1)), DGX, "rejected hardware", "120"),
    "nccl earlier row": (NCCL, nccl(SLOW, FAST), DGX, "rejected hardware", "120"),
    "nccl earlier row, no SKU": (NCCL, nccl(SLOW, FAST), None, "warns hardware", "1 of 2 rows"),
    "nccl second run": (NCCL, nccl(FAST) + nccl(SLOW), None, "warns hardware", "74% slower"),
    "nccl second run never began": (
        NCCL,
        nccl(FAST) + "# Collective test starting: x_perf\n",
        DGX,
        "incomplete setup",
        "cut off",
    ),
    "nccl unread rows": (NCCL, nccl(*[FAST.replace(".", ",")] * 2, FAST), DGX, "incomplete setup", "2 lines"),
    "nccl FAILED": (NCCL, nccl(FAST, average="470 FAILED"), None, "rejected hardware", "NCCL_TESTS_MIN_BW"),
    "nccl slow and cut": (NCCL, nccl(SLOW).partition("# Out")[0], DGX, "rejected hardware", "120"),
    "nccl slow in place": (NCCL, nccl(nccl_row(8 * GIB, 470, 20)), DGX, "rejected hardware", "in place"),
    "nccl terrible at another size": (NCCL, nccl(nccl_row(128 * MIB, 9)), DGX, "rejected hardware", "generous"),
    "nccl slow at another size": (NCCL, nccl(nccl_row(4 * GIB, 150)), DGX, "warns hardware", "generous"),
    "nccl across nodes": (NCCL, nccl(FAST, hosts=2), DGX, "clean", ""),
    "nccl slow across nodes": (NCCL, nccl(nccl_row(GIB, 5), hosts=2), DGX, "rejected hardware", "NICs' rate"),
    "nccl one GPU a node": (NCCL, nccl(nccl_row(GIB, 45), gpus=1, hosts=2), DGX, "warns setup", "covers 1 GPU"),
    "nccl over sockets": (
        NCCL,
        nccl("n0:7:9 [0] NCCL INFO Channel 00 via NET/Socket/0\n", nccl_row(GIB, 5), hosts=2),
        DGX,
        "rejected image",
        "TCP",
    ),
    "nccl groups": (NCCL, nccl(nccl_row(8 * GIB, 300), groups=4), DGX, "clean", ""),
    "nccl slow groups": (NCCL, nccl(nccl_row(8 * GIB, 9), groups=4), DGX, "warns hardware", "generous"),
    "nccl fewer GPUs": (NCCL, nccl(FAST, gpus=7), DGX, "warns setup", "covers 7 GPUs"),
    "nccl table only": (
        NCCL,
        "#  size" + nccl(FAST).partition("#  size")[2],
        DGX,
        "warns setup",
        "rates are those of 8",
    ),
    "nccl JSON": (NCCL, out.nccl_json(470), DGX, "clean", ""),
    "nccl JSON slow": (NCCL, out.nccl_json(120), DGX, "rejected hardware", "120"),
    "nccl JSON wrong": (NCCL, out.nccl_json(470, wrong=3), None, "rejected hardware", "wrong results"),
    "nccl JSON FAILED": (NCCL, out.nccl_json(470, okay=False), None, "rejected hardware", "MIN_BW"),
    "nccl status 4": (NCCL, STOPPED.format(COMPLETION.format("error 4")), None, "rejected image", "ACS"),
    "nccl status 12": (NCCL, STOPPED.format(COMPLETION.format("status=12")), None, "incomplete setup", "GID"),
    "nccl unknown cause": (NCCL, STOPPED.format(""), None, "incomplete setup", "does not show the cause"),
    "perftest dips": (PERFTEST, out.perftest(42, 196), AZURE, "rejected hardware", "42"),
    "perftest dips, no SKU": (PERFTEST, out.perftest(42, 196), None, "warns hardware", "1 of 2 rows"),
    "perftest slow sibling": (
        PERFTEST,
        out.perftest(196) + out.perftest(99, nic="mlx5_1"),
        None,
        "warns hardware",
        "49%",
    ),
    "perftest unread row": (PERFTEST, out.perftest("4,2", 196), None, "incomplete setup", "1 line"),
    "perftest own limit": (
        PERFTEST,
        out.perftest(9) + "Error: BW result is below bw limit\n",
        None,
        "rejected hardware",
        "bw limit",
    ),
    "perftest later run fails": (
        PERFTEST,
        out.perftest(196) + "Couldn't connect to n2:18515\n",
        None,
        "incomplete setup",
        "n2",
    ),
    "perftest never began": (PERFTEST, "Couldn't connect to n2:18515\n", None, "incomplete setup", "n2"),
    "perftest terrible read": (PERFTEST, out.perftest(9, title="RDMA_Read BW"), AZURE, "warns hardware", "generous"),
    "perftest small messages": (PERFTEST, out.perftest(90, size_bytes=4096), AZURE, "clean", ""),
    "perftest JSON": (PERFTEST, out.perftest_json(196, 0.374), AZURE, "clean", ""),
    "perftest JSON in MiB": (PERFTEST, out.perftest_json(3125, 0.05), AZURE, "rejected hardware", "26.21 Gb/s"),
    "perftest old JSON": (PERFTEST, out.perftest_json(26, 0.05).replace('"', ""), AZURE, "rejected hardware", "26"),
    "perftest JSON on one line": (
        PERFTEST,
        "".join(out.perftest_json(26, 0.05).split()),
        AZURE,
        "rejected hardware",
        "mlx5_0",
    ),
    "perftest latency": (PERFTEST, out.perftest_latency(1.2), AZURE, "clean", ""),
    "perftest terrible latency": (PERFTEST, out.perftest_latency(900), AZURE, "warns hardware", "900 us"),
    "perftest status 4": (
        PERFTEST,
        out.CUDA + failed_transfer("-local protection error (4)"),
        None,
        "rejected image",
        "ACS",
    ),
    "perftest RoCE": (PERFTEST, failed_transfer(" 12", link="Ethernet"), None, "rejected setup", "GID"),
    "perftest options": (PERFTEST, failed_transfer(" 9"), None, "rejected setup", "same options"),
    "perftest unknown cause": (PERFTEST, failed_transfer(" 5"), None, "rejected setup", "does not show the cause"),
    "nvbandwidth slow sibling": (NVBANDWIDTH, out.nvbandwidth(14, 55, 55), None, "warns hardware", "75% slower"),
    "nvbandwidth other test": (
        NVBANDWIDTH,
        out.nvbandwidth(55, 14, test="host_to_device_memcpy_sm"),
        None,
        "warns hardware",
        "gpu1",
    ),
    "nvbandwidth fewer GPUs": (NVBANDWIDTH, out.nvbandwidth(*[55] * 7), DGX, "warns setup", "covers 7"),
    "nvbandwidth twice": (NVBANDWIDTH, out.nvbandwidth(*[55] * 8) * 2, DGX, "clean", ""),
    "bandwidthTest second GPU": (
        BANDWIDTH_TEST,
        out.bandwidth_test(55) + out.bandwidth_test(6, gpu=1),
        DGX,
        "rejected hardware",
        "gpu1",
    ),
    "bandwidthTest later FAIL": (
        BANDWIDTH_TEST,
        out.bandwidth_test(55) + out.bandwidth_test(55, result="FAIL"),
        None,
        "rejected setup",
        "FAIL",
    ),
    "bandwidthTest log line": (
        BANDWIDTH_TEST,
        out.bandwidth_test(6, between="a remark\n"),
        DGX,
        "rejected hardware",
        "6 GB/s",
    ),
    "bandwidthTest unread row": (BANDWIDTH_TEST, out.bandwidth_test("6,1"), None, "incomplete setup", "1 line"),
    "bandwidthTest pageable": (BANDWIDTH_TEST, out.bandwidth_test(9, memory="PAGEABLE"), DGX, "clean", ""),
    "bandwidthTest terrible": (
        BANDWIDTH_TEST,
        out.bandwidth_test(0.4, memory="PAGEABLE"),
        DGX,
        "warns hardware",
        "generous",
    ),
    "stream few threads": (STREAM, out.stream(12000, threads=1), DGX, "clean", ""),
    "stream terrible": (STREAM, out.stream(3000, threads=16), DGX, "warns hardware", "generous"),
    "stream slow GPU": (
        STREAM,
        out.stream(3e6, gpu=0) + out.stream(2e6, gpu=1),
        None,
        "rejected hardware",
        "33% slower",
    ),
    "stream unread row": (STREAM, out.stream(3e5) + "Triad: inf 0 0 0\n", None, "incomplete setup", "1 line"),
    "hpl slow run": (HPL, out.hpl(3e5, 1e5), None, "warns hardware", "67% slower"),
    "hpl unread row": (HPL, out.hpl(3e5, "nan"), None, "incomplete setup", "1 line"),
    "hpl started again": (HPL, f"{BANNER}{out.hpl(3e5)}{BANNER}", None, "incomplete setup", "holds no result"),
    "hpl within hpcc": (HPL, f"{BANNER}Begin of HPL section.\n{BANNER}{out.hpl(3e5)}", DGX, "clean", ""),
    "hpl fewer GPUs": (HPL, out.hpl(1.6e5, p=2), DGX, "warns setup", "covers 4"),
    "hpl-mxp": (HPL, out.hpl_mxp(), DGX, "clean", ""),
    "hpl-mxp FAILED": (
        HPL,
        out.hpl_mxp() + out.hpl_mxp("9.1E+03 ...... FAILED"),
        None,
        "rejected hardware",
        "residual",
    ),
    "dcgm iterations": (DCGM, out.dcgm_iterations(*[out.dcgm_document(gpus=8)] * 2), DGX, "clean", ""),
    "dcgm later iteration": (
        DCGM,
        out.dcgm_iterations(out.dcgm_document(), out.dcgm_document("PCIe replays"), overall="Fail"),
        None,
        "rejected hardware",
        "replays",
    ),
    "dcgm overall Fail": (
        DCGM,
        out.dcgm_iterations(out.dcgm_document(), None, overall="Fail"),
        None,
        "incomplete setup",
        "overall",
    ),
    "dcgm tables": (DCGM, out.dcgm_tables(2, 2, "Passed all 2 runs of the diagnostic\n"), None, "clean", ""),
    "dcgm stopped": (DCGM, out.dcgm_tables(2, 3), None, "incomplete setup", "2 of 3 iterations"),
    "dcgm aborted": (
        DCGM,
        out.dcgm_tables(1, 3, "Aborting the iterative runs: Timeout\n"),
        None,
        "incomplete setup",
        "Timeout",
    ),
    "dcgm fewer GPUs": (DCGM, json.dumps(out.dcgm_document(gpus=7)), DGX, "warns setup", "covers 7"),
    "dcgm x8 by design": (DCGM, json.dumps(out.dcgm_document(NARROW.format(8))), "aws-g5-xlarge", "clean", ""),
    "dcgm x4": (DCGM, json.dumps(out.dcgm_document(NARROW.format(4))), "aws-g5-xlarge", "rejected hardware", "4X"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_of_each_kind(name):
    tool, text, sku, expected, words = CASES[name]

    record = imported(tool, text, sku)

    assert result(record) == expected
    assert words in " ".join(f"{check.id} {check.message} {check.action}" for check in record.findings)


@pytest.mark.parametrize(
    "prefix", ["", "0: ", "[0] ", "[1,0]<stdout>:", "n0: ", "[pod/a/b] ", "2026-01-01T10:00:00.1Z "]
)
def test_a_launchers_prefix_changes_nothing(tmp_path, prefix):
    names = {each.judge: name for name, each in TOOLS.items()}
    for name, (tool, text, sku, expected, _) in CASES.items():
        if text.count("\n") > 3:
            (tmp_path / "sent").write_text("".join(prefix + line for line in text.splitlines(keepends=True)))
            assert result(judged(names[tool], tmp_path / "sent", sku and sku_named(sku))) == expected, name


def test_a_job_log_with_several_tools_reads_as_each_alone():
    outputs = {
        NCCL: nccl(FAST),
        NVBANDWIDTH: out.nvbandwidth(55, 55),
        PERFTEST: out.perftest(196),
        BANDWIDTH_TEST: out.bandwidth_test(55),
        STREAM: out.stream(3e5),
        DCGM: out.dcgm_tables(1, 1) + "| N/A   30C    P0  | 0MiB / 81559MiB |\n",
        HPL: out.hpl(3e5),
    }
    for order in (list(outputs.values()), list(outputs.values())[::-1]):
        for tool, alone in outputs.items():
            assert imported(tool, "".join(order)).checks == imported(tool, alone).checks


@pytest.mark.parametrize(
    ("tool", "text", "figures"),
    [
        (HPL, out.hpl_mxp() + out.hpl(3e5), {"hpl.rmax": (300, "TFLOPS"), "hpl.mxp.rmax": (1200, "TFLOPS")}),
        (PERFTEST, out.perftest_latency(1.2), {"rdma.host.send.latency": (1.2, "us")}),
        (
            PERFTEST,
            out.perftest(196) + out.CUDA + out.perftest(90),
            {"rdma.host.write": (196, "Gb/s"), "rdma.gpu.write": (90, "Gb/s")},
        ),
    ],
)
def test_runs_with_other_settings_have_their_own_metric(tool, text, figures):
    assert {entry.metric: (entry.value, entry.unit) for _, entry in imported(tool, text).measurements} == figures


def test_an_allreduce_at_the_speed_of_a_ring_fails_only_where_its_log_shows_nvls():
    table, nvls = nccl(nccl_row(8 * GIB, 365)), "n0:7:9 [0] NCCL INFO NVLS comm 0x55d0 headRank 0 nHeads 8\n"

    assert result(imported(network.nccl_tests, LOG + table, "hgx-h100")) == "clean"
    assert result(imported(network.nccl_tests, LOG + nvls + table, "hgx-h100")) == "rejected hardware"


def test_several_hosts_go_by_scale_also_when_judged_again(cli, tmp_path):
    (tmp_path / "sent").write_text(nccl(nccl_row(8 * GIB, 185), hosts=2).replace(out.H100, "NVIDIA A100"))

    first = cli("import", "nccl-tests", "sent", "--sku", AZURE, "--out", "out")
    entry = first.measurement("vendor.nccl_tests[node-allreduce]")
    first.folder.rename(tmp_path / "first")
    again = cli("verify", "first", "--rejudge", AZURE, "--out", "out")

    assert (first.code, entry["metric"], entry["min"]) == (0, "nccl.allreduce.busbw", pytest.approx(153))
    assert (again.code, again.measurement("vendor.nccl_tests[node-allreduce]")) == (0, entry)


def test_the_terminal_shows_each_figure_and_why_it_was_not_judged(tmp_path):
    record = imported(PERFTEST, out.perftest(195) + out.perftest(380, title="RDMA_Write Bidirectional BW"), AZURE)

    shown = "\n".join(line for line, _ in terminal.summary(record, tmp_path, 120))

    assert "195 Gb/s  mlx5_0, at 64 KiB  fails below 153" in shown
    assert "380 Gb/s  mlx5_0, at 64 KiB\n    Not judged: the limit is for one direction" in shown


def test_a_live_load_shares_the_rule_for_a_failed_completion():
    found = error_messages.recognise(COMPLETION.format("status=IBV_WC_LOC_PROT_ERR(4)"), "")

    assert (found.cause, found.fault) == ("image", Fault("gpudirect"))


FAULTY = [
    "nccl JSON wrong",
    "nccl JSON slow",
    "perftest JSON in MiB",
    "perftest terrible latency",
    "dcgm later iteration",
]


@pytest.mark.parametrize(
    ("tool", "text", "sku"),
    [*(CASES[name][:3] for name in FAULTY), (HPL, out.hpl_mxp("9.1E+03 ...... FAILED"), None)],
    ids=[*FAULTY, "hpl-mxp"],
)
def test_no_cut_of_a_faulty_nodes_output_is_clean_and_no_damage_crashes(tool, text, sku):
    def read(content):
        try:
            return result(imported(tool, content, sku))
        except ParseError:
            return "refused"

    assert [at for at in range(len(text)) if read(text[:at]) == "clean"] == []
    chance = random.Random(3)
    for _ in range(200):
        at, junk = chance.randrange(len(text)), "".join(chance.choices('\0{}[]":,-.09e \n', k=chance.randint(0, 3)))
        assert not read(text[:at] + junk + text[at + chance.randint(1, 5) :]).startswith("accepted")
