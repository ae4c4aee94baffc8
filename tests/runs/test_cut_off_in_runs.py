"""A burn-in that does not reach its end: what it leaves, and what the next run makes of that."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pytest_gpuaccept.bench import burn_in
from pytest_gpuaccept.fleet.transport import wire
from pytest_gpuaccept.fleet.transport.so_far import Sender
from pytest_gpuaccept.plugin import recorder
from pytest_gpuaccept.record.locks import sole_writer
from pytest_gpuaccept.record.model import Boot
from tests.helpers.fleets import judged
from tests.helpers.runs import Finished, scratch_in_memory

NODE, XID = "azure-nc24ads-a100-v4", "health.xid[gpu0]"
PLAN = "checks: [inventory.gpu_count, health.xid, burn_in]\nburn_in: 90 s\n"
SAID = "was cut off after 50 s of 90 s: its run never ended. The node has"
# Once the file `armed` is gone, the node has another boot id. The processes that are ended are this run's own.
CUT = """
import os, pathlib, signal, time
from pytest_gpuaccept.bench import burn_in
from pytest_gpuaccept.fleet.transport.wire import Listener
from pytest_gpuaccept.plugin import recorder
from pytest_gpuaccept.record.model import Boot, read_record

home, host = pathlib.Path({home!r}), os.environ.get("GPUACCEPT_HOSTNAME")
run_round, burn_in._KEEP_EVERY_S = burn_in.run_round, 0
recorder._boot = lambda: Boot("first" if (home / "armed").exists() else "second", 100)

def what_is_safe(bench):
    if not host:
        is_on_the_page = "after 50 s of" in (bench.folder.path / "report.html").read_text()
        return is_on_the_page and read_record(bench.folder.path / "result.json")
    [folder] = home.glob("out/tasks/node-*")
    (listener := Listener([host], folder)).catch_up()
    return listener.outputs[host].so_far.record()

def until_the_cut(bench, placements, number, seconds):
    while number == 6 and (home / "armed").exists():
        if (record := what_is_safe(bench)) and record.burn_in.progress.done_s == 50:
            (home / "armed").unlink()
            for pid in [os.getppid(), os.getpid()] if host else [os.getpid()]:
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.1)
    return run_round(bench, placements, number, seconds)

burn_in.run_round = until_the_cut
"""


def arm(folder):
    """Returns the environment that brings the cut into a run."""
    (folder / "cut.py").write_text(CUT.format(home=str(folder)))
    (folder / "plan.yaml").write_text(PLAN)
    (folder / "armed").touch()
    return {"PYTEST_PLUGINS": "cut", "PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """Its dated folder. An Xid came before the cut."""
    env = os.environ | arm(folder := tmp_path_factory.mktemp("killed"))
    options = ["--gpuaccept", "--gpuaccept-plan=plan.yaml", f"--gpuaccept-simulate={NODE}:midway-xid"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=folder, env=env, capture_output=True, timeout=120
    )
    assert done.returncode == -signal.SIGKILL, done.stdout
    return (folder / "gpuaccept-results/latest").resolve()


@pytest.fixture
def next_run(pytester, monkeypatch):
    pytester.makefile(".yaml", burn=PLAN, look="checks: [inventory.gpu_count, health.xid]")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)

    def run(boot, plan, *arguments):
        monkeypatch.setattr(recorder, "_boot", lambda: Boot(boot, 200))
        options = ["--gpuaccept", f"--gpuaccept-simulate={NODE}", f"--gpuaccept-plan={plan}.yaml", "-p", "no:html"]
        with scratch_in_memory():
            result = pytester.runpytest_inprocess(*options, *arguments, no_reraise_ctrlc=True)
        folder = pytester.path / ("out" if "--gpuaccept-out=out" in arguments else "gpuaccept-results/latest")
        copy = shutil.copytree(folder, Path(tempfile.mkdtemp(dir=pytester.path), "copy"))  # The next run moves it.
        return Finished(int(result.ret), " ".join(" ".join(result.outlines).split()), copy)

    return run


def owed(run):
    return [failure["check"]["id"] for failure in run.record["owed"]]


def rewritten(folder, change):
    record = json.loads((file := Path(folder, "result.json")).read_text())
    change(record)
    file.write_text(json.dumps(record))


def test_a_killed_run_leaves_its_faults_rates_and_plots(killed):
    run = Finished(0, "", killed)

    assert run.verdict == "rejected" and list(run.findings("failed")) == [XID]
    assert "40 s into the burn-in" in run.checks[XID]["message"] and run.checks[XID]["part"]
    assert "Xid" in (killed / run.checks[XID]["evidence"][0]).read_text()
    assert len(run.measurement("burn_in.rate[gpu0-matmul]")["samples"]) == 5 and run.record["telemetry"]["readings"]
    assert "Matmul rate (TFLOPS)" in run.html and "It had not ended" in run.html


@pytest.mark.parametrize("out", [["--gpuaccept-out=out"], []], ids=["one folder", "dated folders"])
def test_a_reboot_under_a_burn_in_stands_until_one_as_long_has_gone_through(killed, next_run, out):
    shutil.copytree(killed, "out" if out else f"gpuaccept-results/{killed.name}")
    first = next_run("second", "look", *out)
    shorter = next_run("second", "burn", "--gpuaccept-burn-in=10s", *out)
    whole = next_run("second", "burn", *out)

    assert first.verdict == shorter.verdict == "incomplete"
    assert set(owed(first)) == set(owed(shorter)) == {XID, "run.reboot[node]"}
    assert all(f"{SAID} rebooted since. The last readings were 62 C" in each for each in (first.output, first.html))
    assert (whole.verdict, owed(whole)) == ("accepted", [])


def test_a_kill_is_only_said_and_a_later_reboot_changes_nothing(killed, next_run):
    shutil.copytree(killed, "out")
    others = [check for check in Finished(0, "", killed).record["checks"] if check["id"] != XID]
    rewritten("out", lambda record: record.update(checks=others, verdict="incomplete"))
    first, second = (next_run(boot, "look", "--gpuaccept-out=out") for boot in ("first", "second"))

    assert first.verdict == second.verdict == "accepted" and not first.findings("warning")
    assert all(f"{SAID} not rebooted since" in each for each in (first.output, first.html))
    assert "cut off" not in second.output


def test_a_fault_stands_in_dated_folders_if_the_run_died_after_its_burn_in_had_stopped(killed, next_run):
    shutil.copytree(killed, folder := Path("gpuaccept-results", killed.name))
    rewritten(folder, lambda record: record["burn_in"].update(state="stopped"))

    assert owed(next_run("second", "look")) == [XID]


def test_a_host_whose_name_goes_on_with_a_number_hides_no_cut(killed, next_run):
    shutil.copytree(killed, Path("gpuaccept-results", killed.name))
    shutil.copytree(killed, other := Path("gpuaccept-results", f"{killed.name}-2"))
    rewritten(other, lambda record: record.update(burn_in=None, node={"hostname": "simulated-2"}))

    assert "run.reboot[node]" in owed(next_run("second", "look"))


def test_a_whole_burn_in_settles_a_reboot_also_if_its_rates_are_not_judged(killed, next_run):
    shutil.copytree(killed, "out")
    Path("answers.yaml").write_text(PLAN + "exclude: [burn_in.rate]")

    assert owed(next_run("second", "answers", "--gpuaccept-out=out")) == []


def test_a_burn_in_that_still_runs_was_not_cut_off(killed, next_run):
    shutil.copytree(killed, folder := Path("gpuaccept-results", killed.name))
    with sole_writer(folder):
        beside = next_run("first", "look")
    (folder / "result.json").touch()  # It went on.

    assert beside.verdict == "accepted" and "cut off" not in beside.output
    assert "run.reboot[node]" in owed(next_run("second", "look"))


def test_an_interrupted_burn_in_is_flushed_before_its_load_and_only_said_after_a_reboot(next_run, monkeypatch):
    flushed = []

    def interrupt(*_):
        assert {"out", "evidence", "node.json", f".result.json.{os.getpid()}"} <= set(flushed)
        raise KeyboardInterrupt

    monkeypatch.setattr(
        os, "fsync", lambda descriptor: flushed.append(Path(f"/proc/self/fd/{descriptor}").resolve().name)
    )
    monkeypatch.setattr(burn_in, "run_round", interrupt)
    assert next_run("first", "burn", "--gpuaccept-out=out").code == 2
    after = next_run("second", "look", "--gpuaccept-out=out")

    assert after.verdict == "accepted" and "after 0 s of 90 s: it was interrupted" in after.output


def test_a_copy_that_arrives_damaged_leaves_the_one_before(killed, tmp_path):
    lines = [wire.line("n1", "so-far", text) for text in Sender(killed / "result.json").texts()]
    (tmp_path / "n1.out").write_bytes(b"".join([*lines, *lines[:2], *lines[3:], *lines[:2]]))
    (listener := wire.Listener(["n1"], tmp_path)).catch_up()

    assert listener.outputs["n1"].so_far.record().findings[0].id == XID


@pytest.mark.slow
def test_a_node_of_a_fleet_that_goes_down_has_sent_its_burn_in_home(cli, tmp_path, monkeypatch):
    for name, value in arm(tmp_path).items():
        monkeypatch.setenv(name, value)
    options = ["--simulate", NODE, "--hosts", "n1", "--plan", "plan.yaml"]
    cut = judged(cli("fleet", "run", "--out", "out", *options))
    left = Finished(0, "", tmp_path / "out/nodes/n1")

    assert cut.verdicts == {"n1": "incomplete"} and left.record["burn_in"]["progress"]["done_s"] == 50
    assert "Matmul rate (TFLOPS)" in left.html
    resumed = judged(cli("fleet", "run", "--out", "out", "--resume"))
    assert resumed.verdicts == {"n1": "accepted"}
    assert all(f"{SAID} rebooted" in each for each in (" ".join(resumed.output.split()), left.html))
