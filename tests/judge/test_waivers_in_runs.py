"""Files of waivers, and runs of one node with them."""

from datetime import date
from pathlib import Path

import pytest

from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import failed
from pytest_gpuaccept.judge.waivers import waived
from pytest_gpuaccept.parsers.dcgm import DcgmError, DcgmResult, DcgmRun
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.rules.error_messages import of_failure
from pytest_gpuaccept.rules.tool_output import aborted
from pytest_gpuaccept.spec.waivers import load_waivers
from pytest_gpuaccept.vendors.nvidia import dcgm
from tests.helpers.workspace import H2D

FILE = """\
waivers:
  - node: gpu[01-04]
    check: pcie.link[gpu3]
    reason: A riser is on order
    approver: Head of operations
    expires: 2030-01-31
"""


def loaded(tmp_path, text=FILE, encoding="utf-8"):
    (tmp_path / "waivers.yaml").write_bytes(text.encode(encoding))
    return load_waivers(tmp_path / "waivers.yaml")


def outcome_with_waiver(tmp_path, found, check="pcie.link[gpu3]", strict=False):
    waivers = loaded(tmp_path, FILE.replace("pcie.link[gpu3]", check))
    return waived(check_of(check, found, strict=strict), waivers, "gpu01", date(2030, 1, 1)).outcome


@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["serial", "xdist"])
def test_a_waived_check_runs_and_shows_its_real_value(workspace, workers):
    run = workspace.run("out", "slow-h2d", workspace.waivers(min="12 GB/s", reason="<b>Riser</b> & co"), *workers)

    assert (run.code, run.verdict, run.checks[H2D]["outcome"]) == (0, "accepted", "waived")
    assert run.measurement(H2D)["value"] == pytest.approx(13.5, abs=0.2) and run.measurement(H2D)["min"] > 20
    assert "Waived: 1 check" in run.record["summary"] and not run.record["notes"]
    assert "Waived by Head of operations until 2999-01-31" in run.output
    assert "&lt;b&gt;Riser" in run.html and "<b>Riser" not in run.html
    assert "WAIVED" in run.junit.find(f".//testcase[@name='{H2D}']/system-out").text


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"expires": "2020-01-31"}, "expired on 2020-01-31, and waives nothing"),
        ({"min": "14 GB/s"}, "beyond even the waiver's bound"),
        ({"min": "1 TFLOPS"}, "its bound does not fit"),
        ({"max": "99 GB/s"}, "needs a 'min'"),
        ({"node": "another"}, "is unused: no such node here"),
        ({"check": "pcie.host_to_device[gpu2]"}, "is unused: nothing there needs it"),
    ],
)
def test_a_waiver_that_does_not_hold_is_reported(workspace, keys, says):
    run = workspace.run("out", "slow-h2d", workspace.waivers(**keys))

    assert (run.code, run.checks[H2D]["outcome"]) == (1, "failed")
    assert says in run.output


@pytest.mark.parametrize(
    ("fault", "check", "code", "says"),
    [
        ("copy-corrupts", "pcie.host_to_device", 1, "wrong answers cannot be waived"),
        ("wrong-products", "matmul.rate", 1, "wrong answers cannot be waived"),
        ("stream-wrong", "stream.bandwidth", 1, "wrong answers cannot be waived"),
        ("hpl-residual", "vendor.hpl", 1, "wrong answers cannot be waived"),
        ("nvbandwidth-mismatch", "vendor.nvbandwidth_results", 1, "wrong answers cannot be waived"),
        ("lu-residual", "hpl.lu", 1, "wrong answers cannot be waived"),
        ("dcgm-memory", "dcgm.diag", 1, "wrong answers cannot be waived"),
        ("matmul-hangs", "matmul.rate", 10, "could not be measured cannot be waived"),
    ],
)
def test_what_no_waiver_covers(workspace, fault, check, code, says):
    run = workspace.run(
        "out", fault, workspace.waivers(check=check), plan=workspace.write("one.yaml", f"checks: [{check}]")
    )

    assert run.code == code and says in run.output


@pytest.mark.parametrize(
    ("test", "says", "outcome"),
    [
        ("memtest", "", "failed"),
        ("diagnostic", "Found 4 faulty memory elements on GPU 3.", "failed"),
        ("pcie", "GPU 3 unsuccessfully wrote data in a peer-to-peer test.", "failed"),
        ("memory_bandwidth", "GPU 3 only achieved 900 GB/s.", "waived"),
    ],
)
def test_a_waiver_does_not_cover_corrupt_data_that_dcgm_found(tmp_path, test, says, outcome):
    run = DcgmRun((DcgmResult(test, test, 3, "fail", (DcgmError(says),)),))

    assert outcome_with_waiver(tmp_path, dcgm.of_test(run, test, 3, "gpu3"), f"dcgm.diag[gpu3-{test}]") == outcome


@pytest.mark.parametrize(("strict", "outcome"), [(True, "failed"), (False, "waived")])
def test_a_memory_tests_warning_cannot_be_waived_where_it_fails_the_run(tmp_path, strict, outcome):
    found = dcgm.of_test(DcgmRun((DcgmResult("memtest", "memtest", 3, "warn"),)), "memtest", 3, "gpu3")

    assert outcome_with_waiver(tmp_path, found, "dcgm.diag[gpu3-memtest]", strict) == outcome


def test_a_waiver_does_not_cover_corrupt_data_that_stopped_dcgm(tmp_path):
    found = dcgm.of_run(DcgmRun(runtime_error="A memory mismatch was detected; uncorrectable ECC error"))

    assert found.outcome == outcome_with_waiver(tmp_path, found) == "failed"


@pytest.mark.parametrize(
    "found",
    [
        failed("hardware", "It went during the run.", fault=Fault("lost", "gpu3")),
        of_failure(Failure("raised", "CUDA error: uncorrectable ECC error encountered"), "hpl", "gpu3", False),
        aborted("nvbandwidth", "uncorrectable ECC error encountered"),
    ],
)
def test_a_waiver_does_not_cover_a_crash(tmp_path, found):
    assert found.outcome == outcome_with_waiver(tmp_path, found) == "failed"


@pytest.mark.parametrize("says", ["slurmd is down", "slurmd stopped: no route", "Wrong answers from the DNS server"])
def test_a_sites_check_can_be_waived_whatever_it_says(workspace, says):
    workspace.write("test_site.py", f"import pytest\ndef test_daemon(): pytest.fail({says!r})")
    run = workspace.real("out", "test_site.py", workspace.waivers(check="site.daemon"))

    assert (run.code, run.checks["site.daemon[node]"]["outcome"]) == (0, "waived")
    assert run.checks["site.daemon[node]"]["message"] == says


def test_wrong_answers_between_nodes_cannot_be_waived(workspace):
    workspace.waivers(check="fabric.allreduce")
    plan = workspace.write("plan.yaml", "checks: [inventory.gpu_count]\nfabric: pairs")
    options = ["--hosts=n[1-4]", "--simulate=aws-g5-xlarge", "--fault=n3:fabric-corrupt", "--waivers=waivers.yaml"]
    done = workspace.cli("fleet", "run", *options, "--plan", plan, "--out", "out")

    assert done.code == 1 and "wrong answers cannot be waived" in " ".join(done.output.split())


def test_what_follows_from_a_waived_fault_needs_its_own_waiver(workspace):
    run = workspace.run("out", "pcie-x8", workspace.waivers(check="health.pcie_width"))

    assert run.checks["health.pcie_width[gpu3]"]["outcome"] == "waived" and [*run.findings()] == [H2D]


def test_the_rest_of_a_waived_check_still_runs(workspace):
    workspace.write("sku.yaml", "extends: cpu-only\nlimits: {site.fan: {min: 10}}")
    workspace.write("test_site.py", "def test_fan(accept):\n accept('site.fan', 6)\n assert False, 'it also rattles'")
    run = workspace.real("out", "test_site.py", "--gpuaccept-sku=sku.yaml", workspace.waivers(check="site.fan", min=5))

    assert run.code == 1 and "it also rattles" in run.checks["site.fan[node]"]["message"]


@pytest.mark.parametrize(
    ("host", "day", "outcome"),
    [("gpu04", (2030, 1, 31), "waived"), ("gpu04", (2030, 2, 1), "failed"), ("gpu05", (2030, 1, 1), "failed")],
)
def test_a_waiver_holds_for_its_nodes_to_the_end_of_its_last_day(tmp_path, host, day, outcome):
    assert waived(Check("pcie.link[gpu3]", "gpu3", "failed"), loaded(tmp_path), host, date(*day)).outcome == outcome


@pytest.mark.parametrize("day", ["'2030-01-31'", "2030/1/31", "31.01.2030", "1/31/2030", "31 Jan 2030"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(tmp_path, day, encoding):
    typed = FILE.removeprefix("waivers:\n").replace("2030-01-31", day).replace("\n", "\r\n")

    assert loaded(tmp_path, typed, encoding)[0].declared == loaded(tmp_path)[0].declared


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("2030-01-31", "01/02/2030", ":6: .*could be 2030-01-02 or 2030-02-01"),
        ("2030-01-31", "2030-02-30", ":6: .*is not a date"),
        ("    approver: Head of operations\n", "", "'approver' is missing"),
        ("expires", "expiry", "Did you mean 'expires'"),
        ("pcie.link[gpu3]", "pcie", ":3: .*is not a check"),
        ("    reason", "    min:\n    reason", "'min' is empty"),
        ("  - node", "    node", "waivers are a list"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, old, new, says):
    with pytest.raises(BadInput, match=says):
        loaded(tmp_path, FILE.replace(old, new))


def test_the_example_in_the_docs_works(workspace, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/reference/retests.md").read_text()
    workspace.write("waivers.yaml", page.partition("# waivers.yaml")[2].partition("```")[0].replace("2030", "2999"))
    monkeypatch.setenv("GPUACCEPT_HOSTNAME", "gpu042")

    assert workspace.run("out", "slow-h2d", "--gpuaccept-waivers=waivers.yaml").checks[H2D]["outcome"] == "waived"
