"""nccl-tests and perftest as sites run them: many runs in one log, without names, and with their causes in the log."""

import itertools
from types import SimpleNamespace

import pytest

from pytest_gpuaccept.bench import group_loads
from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.importing import network
from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.rules import error_messages
from tests.helpers import tool_outputs as out
from tests.helpers.imported import imported as by_reader
from tests.helpers.nccl_logs import NO_GPUDIRECT, NVLS_ERROR, abort, opening, run, said
from tests.helpers.tool_outputs import GIB

NCCL, PERFTEST = network.nccl_tests, network.perftest
ONE, TEN = ["n1"], [f"n{n}" for n in range(10)]


def imported(text, sku="dgx-h100", tool=NCCL):
    return by_reader(tool, text, sku)


def found(text, sku="dgx-h100", tool=NCCL):
    checks = imported(text, sku, tool).checks
    return {f"{c.outcome} {c.cause}" for c in checks if c.cause and not c.id.startswith("import.gpu_")}


def test_only_like_runs_are_compared():
    rates = {"all_gather": 365, "alltoall": 48, "gather": 93, "scatter": 325, "reduce": 360, "broadcast": 250}

    assert not found("".join(run(program, rate) for program, rate in rates.items()), None)
    assert found(run("alltoall", 90) + run("alltoall", 48), None) == {"warning hardware"}


def run_with(setting, rate, hosts=ONE, *, logged=False):
    if not logged:
        return f"mpirun -x {setting} ./all_reduce_perf\n" + run("all_reduce", rate, hosts)
    line = setting.replace("=", " set by environment to ")
    return run("all_reduce", rate, hosts, log="".join(said(host, line) for host in hosts))


@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.parametrize(
    ("setting", "hosts", "rate", "result"),
    [
        ("NCCL_ALGO=Tree", ONE, 260, None),
        ("NCCL_ALGO=Tree", ONE, 150, "warning setup"),
        ("NCCL_ALGO=Tree", ONE, 20, "failed setup"),
        ("NCCL_ALGO=Ring", ONE, 365, None),
        ("NCCL_ALGO=Ring", ONE, 20, "failed hardware"),
        ("NCCL_PROTO=LL", ONE, 150, "warning setup"),
        ("NCCL_PROTO=Simple", ONE, 260, "failed hardware"),
        ("NCCL_PROTO=^LL128", ONE, 260, "failed hardware"),
        ("NCCL_NVLS_ENABLE=0", ONE, 365, None),
        ("NCCL_P2P_DISABLE=1", ONE, 20, "failed setup"),
        ("NCCL_P2P_DISABLE=0", ONE, 20, "failed hardware"),
        ("NCCL_IB_DISABLE=1", ONE, 20, "failed hardware"),
        ("NCCL_IB_DISABLE=1", TEN[:2], 5, "failed setup"),
    ],
)
def test_a_run_with_other_settings_is_no_sibling_and_is_still_bounded(setting, hosts, rate, result, logged):
    text = run_with(setting, rate, hosts, logged=logged) + run("all_reduce", 470, hosts)

    assert found(text) == ({result} if result else set())


def test_only_a_setting_of_the_run_counts():
    slow = run("all_reduce", 260, ONE)
    on_one_host = said("n1", "NCCL_ALGO set by environment to Tree") + said("n2", "Using network IB")

    assert found(f"# export NCCL_ALGO=Tree\n{slow}Next, try NCCL_ALGO=Tree\n") == {"failed hardware"}
    assert found(run("all_reduce", 60, log=on_one_host)) == {"failed hardware"}
    assert found(run_with("NCCL_ALGO=Ring", 365) + run_with("NCCL_ALGO=RING", 260)) == {"warning hardware"}


@pytest.mark.parametrize("hosts", [ONE, TEN[:2]])
@pytest.mark.parametrize(("rate", "verdict"), [(470, "partial"), (7, "incomplete")])
def test_a_slow_run_that_was_imported_without_a_sku_does_not_pass_one_later(cli, tmp_path, hosts, rate, verdict):
    (tmp_path / "sent").write_text(run("all_reduce", rate, hosts))
    cli("import", "nccl-tests", "sent", "--out", "first")
    cli("verify", "first", "--rejudge", "dgx-h100", "--out", "again")

    assert read_record(tmp_path / "again/result.json").verdict == verdict


@pytest.mark.parametrize(("widths", "warnings"), [((2, 4, 8), 0), ((8, 2), 0), ((2, 4), 1)])
def test_any_file_of_a_node_may_hold_the_run_on_all_gpus(cli, tmp_path, widths, warnings):
    (tmp_path / "sent").mkdir()
    for n, gpus in enumerate(widths):
        (tmp_path / f"sent/run{n}.log").write_text(run("all_reduce", 470, ONE, gpus))
    cli("import", "sent", "--sku", "dgx-h100", "--out", "out")

    findings = read_record(tmp_path / "out/result.json").findings
    assert [check.name for check in findings] == ["import.gpu_count"] * warnings


def test_wrong_values_of_hypercube_alone_are_not_the_hardwares():
    assert found(run("hypercube", 400, ONE, wrong=9)) == {"warning setup"}
    assert found("== hypercube_perf ==\n" + run("all_gather", 400, ONE, wrong=9)) == {"failed hardware"}


@pytest.mark.parametrize(
    ("sweep", "judged_at", "verdict"),
    [
        ({4: 470, 16: 475}, 16, "partial"),
        ({4: 250, 16: 255}, 16, "rejected"),
        ({1: 245, 4: 250}, 4, "rejected"),
        ({1: 245, 2: 250}, None, "partial"),
    ],
)
def test_a_sweep_that_skips_the_limits_size_is_judged_by_its_nearest_row(sweep, judged_at, verdict):
    record = imported(run("all_reduce", {size * GIB: rate for size, rate in sweep.items()}, ONE))
    [(_, entry)] = record.measurements

    assert (record.verdict, entry.details["size_bytes"] // GIB if entry.judged else None) == (verdict, judged_at)


@pytest.mark.parametrize(
    ("program", "hosts", "gpus", "healthy", "warns", "fails"),
    [
        ("alltoall", TEN[:2], 8, 39, 24, 7),
        ("alltoall", TEN[:2], 1, 36, 13, None),
        ("alltoall", TEN, 8, 50, 15, 7),
        ("sendrecv", TEN[:2], 8, 39, 14, 5),
        ("sendrecv", TEN[:2], 1, 26.6, 12.8, None),
        ("sendrecv", TEN, 8, 15, 10, 5),
        ("gather", TEN[:2], 8, 90, 24, 7),
        ("scatter", TEN[:2], 8, 236, 24, 7),
        ("all_reduce", TEN[:2], 1, 46, 12.8, None),
        *((program, TEN[:2], 8, 201, 150, 100) for program in ("all_gather", "reduce_scatter", "broadcast", "reduce")),
    ],
)
def test_each_collective_has_a_limit_across_nodes(program, hosts, gpus, healthy, warns, fails):
    def at(rate):
        return found(f"{program}_perf\n" + run(program, rate, hosts, gpus))

    assert (at(healthy), at(warns)) == (set(), {"warning hardware"})
    assert at(fails or 1) == {"failed hardware" if fails else "warning hardware"}


def test_these_limits_hold_when_judged_again(cli, tmp_path):
    sweep = run("all_reduce", {4 * GIB: 250, 16 * GIB: 255}, ONE)
    (tmp_path / "sent").write_text(run("alltoall", 7) + sweep + run("all_gather", 50, log=said("n1", *NO_GPUDIRECT)))

    cli("import", "nccl-tests", "sent", "--sku", "dgx-h100", "--out", "out").folder.rename(tmp_path / "first")
    again = cli("verify", "first", "--rejudge", "azure-nd96isr-h100-v5", "--out", "out")

    causes = {name: again.checks[f"vendor.nccl_tests[node-{name}]"] for name in ("alltoall", "allreduce", "allgather")}
    assert [(check["outcome"], check["cause"]) for check in causes.values()] == [
        ("failed", "hardware"),
        ("failed", "hardware"),
        ("failed", "image"),
    ]


FAR = "GPU Direct RDMA Disabled for GPU 7000 / HCA 3 (distance 8 > 4)"
ALL_FAR = [f"GPU Direct RDMA Disabled for GPU {n}000 / HCA {n} (distance 7 > 4)" for n in range(8)]
CAPABLE = [line.replace("Disabled", "Enabled") for line in NO_GPUDIRECT]
CHANNEL = "Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (NO_GPUDIRECT, "image"),
        ([FAR, CHANNEL], "image"),
        ([FAR], "hardware"),
        (ALL_FAR, "image"),
        ([*CAPABLE, *ALL_FAR], "image"),
        ([*CAPABLE, *ALL_FAR[:4]], "hardware"),
        ([*ALL_FAR, "GPU Direct RDMA Enabled for GPU 1000 / HCA 0 (distance 4 <= 4), read 1"], "hardware"),
        ([FAR, CHANNEL, f"{CHANNEL}/GDRDMA"], "hardware"),
        ([NO_GPUDIRECT[0], "NET/IB : GPU Direct RDMA Enabled for HCA 1 'mlx5_1'"], "hardware"),
    ],
)
def test_gpudirect_explains_a_slow_job_only_if_a_host_has_none(lines, cause):
    log = said("n2", *lines)

    assert found(run("all_reduce", 10, log=log)) == {f"failed {cause}"}
    assert not found(run("all_reduce", 350, log=log))


def test_gpudirect_explains_nothing_within_one_node():
    assert found(run("all_reduce", 10, ONE, log=said("n1", *NO_GPUDIRECT))) == {"failed hardware"}


UNBOUND = "n1:7:9 [0] NCCL WARN Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2 : CUDA error 1\n"


@pytest.mark.parametrize("warning", [NVLS_ERROR, UNBOUND])
def test_an_error_of_nvls_points_to_fabric_manager(warning):
    [check] = imported(opening(ONE) + warning + abort("unhandled cuda error")).findings

    assert (check.outcome, check.cause, "Fabric Manager" in check.action) == ("error", "image", True)


def test_a_lack_of_memory_for_nvls_does_not():
    assert found(NVLS_ERROR.replace("invalid argument", "out of memory") + abort()) == {"error setup"}


def test_a_load_on_one_node_has_the_same_cause_from_its_log(tmp_path):
    (tmp_path / "load-gpu0.log").write_text(NVLS_ERROR)
    bench = SimpleNamespace(folder=SimpleNamespace(evidence=tmp_path))
    failures = {"gpu0": Failure("raised", "NCCL error: unhandled cuda error")}

    told = group_loads._with_nccls_reason(bench, failures, {"gpu0": SimpleNamespace(name="gpu0")})

    assert error_messages.of_failure(told["gpu0"], "nccl", "gpu0", siblings_fine=False).fault == Fault("nvls")


REFUSED = " Completion with error at client\n Failed status {}: wr_id 0\n"


def test_a_sweep_of_perftest_that_outgrows_the_other_end_is_the_set_ups():
    sweep = out.perftest(370, size_bytes=32768, end=" 65536  5000  0.00  381  0.7\n" + REFUSED.format(10))

    assert found(sweep, tool=PERFTEST) == {"error setup"}
    assert found(out.perftest(end=REFUSED.format(10)), tool=PERFTEST) == {"failed image"}


CUT_OFF = [run("all_reduce", 100, ONE).partition("# Out")[0], out.perftest(388, end="")]
PARTS = {
    NCCL: [
        run("all_reduce", 470, ONE),
        run("all_reduce", 100, ONE),
        CUT_OFF[0],
        run("alltoall", 90, wrong=3),
        run("hypercube", 400, ONE, wrong=3),
        said("n1", *NO_GPUDIRECT) + run("all_reduce", 10),
        opening() + NVLS_ERROR + abort("unhandled cuda error"),
        NVLS_ERROR + abort("unhandled cuda error"),
        abort("system not yet initialized"),
        abort("uncorrectable ECC error"),
        out.nccl_json(120) + "\n",
        out.nccl_json(470)[:-90] + "\n",
    ],
    PERFTEST: [
        out.perftest(390),
        out.perftest(9, nic="mlx5_1"),
        CUT_OFF[1],
        out.perftest(end=REFUSED.format(12)),
        REFUSED.format(4),
        "Couldn't connect to n2:18515\n",
        " Couldn't allocate MR\n",
        out.perftest_latency(1.2).partition("mlx5_0\n")[2],
        out.perftest_json(26, 0.05) + "\n",
    ],
}


@pytest.mark.parametrize("tool", PARTS)
def test_joined_outputs_keep_every_failure_with_its_cause(tool):
    def failures(text):
        return {each for each in found(text, "azure-nd96isr-h100-v5", tool) if not each.startswith("warning")}

    def is_kept(one, other):
        """A run that is cut off, and an error after it, are a run that stopped for that cause."""
        joined = failures(f"{one}a remark\n{other}")
        may_go = {"error setup"} if one in CUT_OFF and failures(other) else set()
        return (failures(one) - may_go) | failures(other) <= joined

    lost = [
        (first, second)
        for (first, one), (second, other) in itertools.permutations(enumerate(PARTS[tool]), 2)
        if not is_kept(one, other)
    ]

    assert lost == []
