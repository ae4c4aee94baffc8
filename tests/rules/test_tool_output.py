"""Whether a benchmark's output is complete and its answers right."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.parsers import copies
from pytest_gpuaccept.parsers.copies import BandwidthTest, Nvbandwidth, Transfer
from pytest_gpuaccept.parsers.hpl import Hpl, HplRun
from pytest_gpuaccept.parsers.nccl import NcclRow, NcclTest
from pytest_gpuaccept.parsers.nccl_collective import Marks
from pytest_gpuaccept.parsers.perftest import Perftest
from pytest_gpuaccept.parsers.stream import StreamRun
from pytest_gpuaccept.rules import tool_output
from tests.helpers.gists import gist


def row(wrong=0, factor=None):
    return NcclRow(1 << 20, 100, 100, wrong, Marks(1 << 20, 1, (), factor, None))


def nccl(**changes):
    return replace(NcclTest("allreduce", 2, ("n1",), (), (row(),), 100, 0, (), None), **changes)


ECC, NO_SHM, TIMED_OUT = "uncorrectable ECC", "/dev/shm is full", "Got completion with error 12"


@pytest.mark.parametrize(
    ("changes", "expected", "words"),
    [
        ({}, ["passed"], "2 ranks on 1 host; the results are right."),
        ({"groups": 2}, ["passed"], "2 groups of 2 ranks"),
        ({"rows": (row(None), row())}, ["passed"], "2 ranks"),
        ({"rows": (row(None),)}, ["warning setup"], "2 ranks on 1 host; the results were not checked"),
        ({"ranks": 1}, ["error setup"], "It ran on one rank"),
        ({"ranks": 0}, ["warning setup"], "The number of ranks is unknown"),
        (
            {"ranks": 0, "hosts": (), "rows": (row(factor=1.75),)},
            ["warning setup"],
            "The output lists no ranks. Its rates are those of 8",
        ),
        ({"skipped": True, "damage": "cut"}, ["skipped"], "hypercube_perf skipped itself"),
        ({"below_own_minimum": True}, ["failed hardware"], "nccl-tests says FAILED"),
        ({"rows": (row(), row(1))}, ["failed hardware"], "allreduce gave wrong results at 1 MiB."),
        ({"out_of_bounds": 1}, ["failed hardware"], "allreduce gave wrong results."),
        ({"out_of_bounds": 1, "damage": "cut"}, ["failed hardware", "error setup"], "allreduce gave"),
        ({"out_of_bounds": 1, "collective": "hypercube"}, ["warning setup"], "hypercube_perf reports"),
        (
            {"out_of_bounds": 1, "collective": "hypercube", "damage": "cut"},
            ["error setup", "warning setup"],
            "The output",
        ),
        ({"warnings": (TIMED_OUT,)}, ["warning setup"], "It ended well"),
        ({"warnings": (ECC,)}, ["passed"], "2 ranks"),
        ({"damage": "cut", "rows": ()}, ["error setup"], "The output of nccl-tests is incomplete: cut."),
        ({"damage": "cut", "warnings": ("odd",)}, ["error setup"], "The output of"),
        ({"damage": "cut", "warnings": ("odd",), "rows": ()}, ["error setup"], "nccl-tests stopped: odd"),
        ({"damage": "cut", "warnings": (ECC,)}, ["failed hardware"], "nccl-tests stopped"),
        ({"failures": ("first", "second"), "warnings": ("odd",)}, ["error setup"], "nccl-tests stopped: first odd"),
        (
            {"failures": (ECC, f"{ECC} again", NO_SHM)},
            ["failed hardware", "failed image"],
            f"nccl-tests stopped: {ECC}",
        ),
        (
            {"failures": ("first",), "warnings": (ECC, NO_SHM, TIMED_OUT)},
            ["failed hardware", "error setup"],
            "nccl-tests stopped: first",
        ),
    ],
)
def test_nccl_tests(changes, expected, words):
    findings, first = tool_output.nccl_findings(nccl(**changes)), tool_output.nccl_test(nccl(**changes))

    assert list(map(gist, findings)) == expected and first.message.startswith(words)
    assert (first.wrong_answers, first.no_result) == ("allreduce gave" in words, "stopped" in words)


RAN, WAIVED, CUT = copies.Testcase("a"), copies.Testcase("b", waived=True), copies.Testcase("c", problem="cut")
COPIED = BandwidthTest({}, (Transfer("h2d", 1, 50, True, 1),), True, None)
STREAMED = StreamRun({}, True, None, None, None, None)
SOLVED, UNSOLVED = HplRun(1, 1, 1, 1, 1, 1, 0.1, True), HplRun(1, 1, 1, 1, 1, 1, 99, False)


@pytest.mark.parametrize(
    ("rule", "run", "expected", "words", "wrong"),
    [
        ("nvbandwidth", Nvbandwidth((), (), (RAN, RAN, WAIVED)), "passed", "2 tests ran", False),
        ("nvbandwidth", Nvbandwidth((), (), (WAIVED,)), "error setup", "waived every test", False),
        ("nvbandwidth", Nvbandwidth((), (), (RAN, CUT)), "error setup", "in c, cut", False),
        ("nvbandwidth", Nvbandwidth((), (), (CUT,), error=ECC), "failed hardware", "stopped", False),
        ("nvbandwidth", Nvbandwidth((), (), (), "a bit", "odd"), "failed hardware", "Data changed", True),
        ("bandwidth_test", COPIED, "passed", "PASS", False),
        ("bandwidth_test", replace(COPIED, error="odd", passed=False), "error setup", "stopped: odd", False),
        ("bandwidth_test", replace(COPIED, passed=False, damage="torn"), "failed setup", "FAIL", False),
        ("bandwidth_test", replace(COPIED, damage="torn"), "error setup", "torn", False),
        ("bandwidth_test", replace(COPIED, passed=None), "error setup", "cut off", False),
        ("bandwidth_test", replace(COPIED, transfers=()), "error setup", "cut off", False),
        ("stream", STREAMED, "passed", "solution validates", False),
        ("stream", replace(STREAMED, validated=None), "passed", "does not validate", False),
        ("stream", replace(STREAMED, damage="torn"), "error setup", "torn", False),
        ("stream", replace(STREAMED, validated=False, damage="torn"), "failed hardware", "failed its validation", True),
        ("hpl", Hpl((SOLVED,), False, 0, None), "passed", "1 run passed", False),
        ("hpl", Hpl((replace(SOLVED, passed=None),), False, 0, "torn"), "error setup", "torn", False),
        (
            "hpl",
            Hpl((SOLVED, UNSOLVED), False, 0, "torn"),
            "failed hardware",
            "1 run failed HPL's residual test (residual 99,",
            True,
        ),
        ("hpl", Hpl((SOLVED,), False, 2, None), "failed hardware", "2 runs failed HPL's residual test.", True),
    ],
)
def test_the_other_benchmarks(rule, run, expected, words, wrong):
    found = getattr(tool_output, rule)(run)

    assert (gist(found), found.wrong_answers) == (expected, wrong) and words in found.message
    assert not wrong or found.fault == Fault("answers", rule)


SWEEP, LINK = ((1024, 10), (2048, 20)), Fault("link", "mlx5_0")


@pytest.mark.parametrize(
    ("changes", "expected", "fault", "words"),
    [
        ({}, "passed", None, "RDMA write."),
        ({"device": "unknown"}, "warning setup", None, "which NIC"),
        ({"error": "odd"}, "warning setup", None, "also says: odd"),
        ({"damage": "cut"}, "error setup", None, "incomplete: cut"),
        ({"damage": "cut", "error": "odd"}, "error setup", None, "stopped: odd"),
        ({"below_own_limit": "too slow", "damage": "cut"}, "failed hardware", LINK, "says: too slow"),
        *(({"status": status}, "failed image", Fault("gpudirect"), "one of the ends") for status in (4, 10, 11)),
        ({"status": 11, "rows": SWEEP, "gpu_memory": True}, "failed image", Fault("gpudirect"), "the GPU's memory"),
        ({"status": 10, "rows": SWEEP}, "error setup", None, "worked up to 2 KiB"),
        *(({"status": status}, "failed setup", None, "the same options") for status in (1, 2, 9, 13)),
        ({"status": 12}, "failed hardware", LINK, "stopped answering"),
        ({"status": 12, "over_ethernet": True}, "failed setup", None, "do not match. Give"),
        ({"status": 12, "over_ethernet": True, "gid_index": 0}, "failed setup", None, "GID index 0."),
        ({"status": 19, "over_ethernet": True}, "failed hardware", LINK, "kernel log, and reboot"),
        ({"status": 5}, "failed setup", None, "does not show the cause"),
        ({"error": "Completion with error."}, "failed setup", None, "failed: Completion with error. This"),
    ],
)
def test_perftest(changes, expected, fault, words):
    run = replace(Perftest("mlx5_0", "write", False, False, False, SWEEP[:1], None), **changes)

    found = tool_output.perftest(run)

    assert (gist(found), found.fault) == (expected, fault) and words in f"{found.message} {found.action}"
    assert found.no_result == words.startswith(("stopped:", "worked up to"))
