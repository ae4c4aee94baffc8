"""The command that a failure prints."""

import os
import re
import shlex
import subprocess

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Record, Rejudged, SkuIdentity, read_record
from pytest_gpuaccept.record.scrub import scrub
from pytest_gpuaccept.reports.rerun import command

RECORD = Record(node=NodeIdentity("n1"), command=["pytest", "--gpuaccept", "our checks"])
SITE = """
import pytest
@pytest.mark.parametrize("path", ["/it's $HOME", "/data"])
def test_mount(path): assert path == "/data"
"""


def failed(*ids, **fields):
    return [Check(each, "node", "failed", **fields) for each in ids]


def test_the_printed_command_finds_the_same_and_leaves_the_stored_result_alone(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.mkdir("our checks").joinpath("test_site.py").write_text(SITE)
    sku = pytester.makefile(".yaml", ours="extends: azure-nc48ads-a100-v4")
    plan = pytester.makefile(".yaml", short="checks: [pcie.host_to_device]")
    options = f"--gpuaccept-sku={sku}", f"--gpuaccept-plan={plan}", "--gpuaccept-strict", "--tb=short"
    first = pytester.runpytest(
        "--gpuaccept", "--gpuaccept-simulate=azure-nc48ads-a100-v4:slow-h2d=1", *options, "our checks"
    )
    latest = pytester.path / "gpuaccept-results/latest"
    record, stored = read_record(latest / "result.json"), {f: f.read_bytes() for f in latest.glob("*.*")}
    assert [check.id for check in record.findings] == ["pcie.host_to_device[gpu1]", "site.mount[node-/it's $HOME]"]
    for check in record.findings:
        assert command(record, [check]) in first.stdout.str().partition("1 passed")[0].partition("FAILURES")[2]
    assert len(re.findall("Run again: ", (latest / "junit.xml").read_text())) == 2
    sku.unlink()
    plan.unlink()

    scratch = pytester.mkdir("scratch")
    subprocess.run(
        ["sh", "-c", command(record, record.findings)], env=os.environ | {"TMPDIR": str(scratch)}, check=False
    )

    [again] = map(read_record, scratch.glob("*/result.json"))
    assert [(c.id, c.outcome) for c in again.checks] == [(c.id, c.outcome) for c in record.findings]
    assert (again.sku.sha256, again.plan_sha256, again.strict) == (record.sku.sha256, record.plan_sha256, True)
    assert {file: file.read_bytes() for file in latest.glob("*.*")} == stored
    assert len(list(latest.parent.iterdir())) == 2


def test_a_check_that_applies_only_beside_a_load_fails_again(gpuaccept):
    node = "dgx-h100:low-memlock,x8-by-design"  # Unlisted, so only the plan asks for RDMA.
    *_, option, expression, _ = shlex.split(command(RECORD, failed("software.memlock[node]")))

    assert [*gpuaccept(option, expression, simulate=node, plan="standard").findings()] == ["software.memlock[node]"]


@pytest.mark.parametrize(
    ("checks", "selection"),
    [
        (failed("pcie.link[gpu0]", "gpu.memory[gpu3]"), ["-k", "pcie.link[gpu0] or gpu.memory[gpu3]"]),
        (failed(*(f"pcie.link[gpu{n}]" for n in range(8))), ["-k", "pcie.link"]),
        (failed(*(f"site.check{n}[node]" for n in range(9))), []),
        (failed("health.under_load[gpu0]"), []),  # Without the loads it would pass.
        (failed("pcie.link[gpu0]", "run.retest[node]"), ["-k", "pcie.link[gpu0]"]),
    ],
)
def test_it_selects_no_more_than_it_takes(checks, selection):
    assert shlex.split(command(RECORD, checks))[:-1] == [*RECORD.command, *selection]


@pytest.mark.parametrize(
    "checks",
    [
        failed("run.retest[node]", "fleet.retest[node]"),  # Their next step is a command.
        failed("burn_in.answers[gpu0]", command="gpuaccept repeat"),
        failed("fabric.link[n1+n2]", "pcie.link[gpu0]", of_fleet=True),
        failed("site.collect[node]"),
    ],
)
def test_some_checks_have_none(checks):
    assert command(RECORD, checks) == ""


def test_a_record_that_no_such_run_made_has_none():
    checks = failed("pcie.link[gpu0]")
    rejudged = replace(RECORD, rejudged=Rejudged("", "rejected", SkuIdentity(), ""))

    assert command(replace(RECORD, command=[], imported=True), checks) == command(rejudged, checks) == ""


def test_it_holds_no_secret():
    record = replace(RECORD, command=["pytest", "--gpuaccept", "/mnt/hunter2hunter2/checks"])
    scrub(record, ["hunter2hunter2"])

    assert "hunter2" not in str(record) and command(record, failed("pcie.link[gpu0]")) == ""
