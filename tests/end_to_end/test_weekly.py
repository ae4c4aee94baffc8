"""The scripts of docs/guides/weekly.md under a real Slurm. Only paths, hosts and the plan are replaced."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import pytest

from tests.helpers.clusters import SlurmWithGres, Sshd, eventually
from tests.helpers.docs import blocks
from tests.helpers.fleets import FinishedFleet
from tests.helpers.services import program

pytestmark = pytest.mark.service

# Notes what Slurm's script hands to pytest. A file named after the node says which machine to simulate.
PYTEST = """#!/bin/sh
echo "$SLURMD_NODENAME $SLURM_SCRIPT_CONTEXT ${{CUDA_VISIBLE_DEVICES-unset}} ${{SLURM_JOB_GPUS-unset}}" >>{root}/calls
while [ -e {root}/held ]; do sleep 0.1; done
[ -e {root}/$SLURMD_NODENAME.machine ] || exit 4
export GPUACCEPT_HOSTNAME=$SLURMD_NODENAME
exec {python} -m pytest -p no:hypothesispytest "$@" --gpuaccept-simulate="$(cat {root}/$SLURMD_NODENAME.machine)"
"""


class Site:
    """The files of the page, below one folder."""

    def __init__(self, root, replaced):
        self.root, self.shared, self.bin = root, root / "shared", root / "bin"
        self._replaced = replaced | {"/shared/gpuaccept": self.shared, "/var/log/": f"{root}/$SLURMD_NODENAME/"}
        self._replaced |= {"/etc/gpuaccept": f"{root}/$SLURMD_NODENAME/etc", "/run/": f"{root}/$SLURMD_NODENAME/run/"}
        self._replaced |= {"/opt/gpuaccept/bin": self.bin, "/usr/local/sbin": self.bin}
        (self.shared / "skus").mkdir(parents=True)
        self.bin.mkdir()
        self.install("gpuaccept", f'#!/bin/sh\nexec {sys.executable} -m pytest_gpuaccept "$@"\n')
        self.install("logger", f'#!/bin/sh\necho "$SLURMD_NODENAME $*" >>{root}/syslog\n')
        for text in self.blocks("yaml"):
            (self.shared / text.split()[1]).write_text(text)
        for text in self.blocks("sh"):
            if text.startswith("#!"):
                self.install(text.split()[2], text)
        [preparation] = [text for text in self.blocks("sh") if text.startswith("cd ")]
        subprocess.run(["bash", "-ec", preparation], check=True)

    def blocks(self, language):
        def local(text):
            return re.sub("|".join(map(re.escape, self._replaced)), lambda found: str(self._replaced[found[0]]), text)

        return list(map(local, blocks("guides/weekly.md", language)))

    def install(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def simulate(self, **machines):
        for node, machine in machines.items():
            (self.root / f"{node}.machine").write_text(machine)

    def calls(self):
        return (self.root / "calls").read_text().splitlines()

    def logs(self, node):
        return self.root / node / "gpuaccept-health"

    def work(self, node):
        return self.root / node / "run/gpuaccept-health"

    def last(self, node):
        return json.loads((self.work(node) / "last/node/result.json").read_text())

    def syslog(self, node):
        return [line for line in (self.root / "syslog").read_text().splitlines() if line.startswith(f"{node} ")]

    def fetch(self, node):
        return subprocess.run([self.bin / "gpuaccept-fetch", node], capture_output=True, text=True, check=False)

    def waive(self, node, check):
        waiver = f"node: {node}, check: {check}, reason: On order, approver: Operations, expires: 2099-01-31"
        (self.shared / "waivers.yaml").write_text(f"waivers: [{{{waiver}}}]")

    def kept(self, node):
        return list(self.logs(node).glob("drained-*"))


@contextlib.contextmanager
def slurm_with(settings):
    class Configured(SlurmWithGres):
        def _configure(self):
            super()._configure()
            with (self.folder / "slurm.conf").open("a") as conf:  # Of two such lines, Slurm takes the last.
                conf.write(settings.replace("SchedulerParameters=", "SchedulerParameters=batch_sched_delay=0,"))

    program("sbatch")
    with tempfile.TemporaryDirectory() as folder, Configured(Path(folder, "slurm")) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("SLURM", "PYTEST_XDIST"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path, {"gpu[01-16]": "n[1-4]", "timeout -k 10 40": 'timeout -k 10 "${LIMIT_S:-600}"'})
    site.install("pytest", PYTEST.format(root=tmp_path, python=sys.executable))
    site.simulate(n1="dgx-h100")
    assert site.fetch("n1").returncode == 0
    for node in ("n2", "n3", "n4"):
        shutil.copytree(tmp_path / "n1/etc", tmp_path / node / "etc")
    (tmp_path / "calls").unlink()
    return site


def submit(slurm, node, line):
    return slurm.run("sbatch", "--parsable", f"-w{node}", "--gres=gpu:1", f"--wrap={line}").stdout.strip()


def test_the_prolog_and_epilog_drain_a_sick_node_for_its_part_and_no_other(site, cli, monkeypatch):
    with slurm_with(*site.blocks("ini")) as slurm:
        monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
        at_start = site.last("n1")  # slurmd has run the health check.
        assert (at_start["verdict"], at_start["sku"]["name"]) == ("accepted", "training")

        site.simulate(n1="dgx-h100:busy-gpu", n2="dgx-h100:ecc-errors", n3="dgx-h100", n4="dgx-h100:nic-down")
        submit(slurm, "n1", "touch beside-another")
        requeued = submit(slurm, "n2", "touch on-a-sick-node")
        submit(slurm, "n3", "echo dgx-h100:missing-gpu >n3.machine")
        weekly = cli("fleet", "run", "--hosts=n4", "--via=slurm", "--out=out")
        eventually(lambda: slurm.run("squeue", "-h", "-o%i %T").stdout == f"{requeued} PENDING\n", slurm.logs)

        assert slurm.state_and_reason("n1") == ("idle", "none") and Path("beside-another").exists()
        assert (site.last("n1")["verdict"], site.kept("n1")) == ("incomplete", [])
        assert "software.cuda[gpu0]" in [each["id"] for each in site.last("n1")["left_out"]]
        assert "n1 prolog_slurmd unset unset" in site.calls() and "n1 epilog_slurmd unset unset" in site.calls()

        gpu = site.last("n2")["node"]["gpus"][3]
        reason = f"gpuaccept: gpu3 health.ecc_errors, serial {gpu['serial']}, {gpu['pci_address']}"
        assert slurm.state_and_reason("n2") == ("drained", reason) and not Path("on-a-sick-node").exists()
        assert "gpuaccept: gpu3 heal " in slurm.run("sinfo", "-R").stdout
        assert "Priority=0" not in slurm.run("scontrol", "show", "job", requeued).stdout  # It is not held.
        [kept] = site.kept("n2")
        assert "REJECTED" in (kept / "log").read_text() and (kept / "node/report.html").exists()

        assert slurm.state_and_reason("n3") == ("drained", "gpuaccept: some gpu inventory.gpu_present")

        assert weekly.code == 10 and "drained in Slurm" in weekly.output and "inventory.nic_link" in weekly.output


def test_the_health_check_keeps_a_reason_shares_a_run_and_never_resumes(site):
    with slurm_with("") as slurm:

        def start(node, **more):
            return subprocess.Popen(site.bin / "gpuaccept-health", env=slurm.env | {"SLURMD_NODENAME": node} | more)

        site.simulate(n1="dgx-h100:inforom", n2="dgx-h100:inforom", n4="no-such-machine")
        (site.root / "held").touch()
        first = start("n1")
        eventually((site.root / "calls").exists, "the first check")
        second = start("n1")
        assert start("n3", LIMIT_S="0.5").wait() == 1
        (site.root / "held").unlink()

        assert (first.wait(), second.wait(), [call[:2] for call in site.calls()].count("n1")) == (1, 1, 1)
        assert slurm.state_and_reason("n3") == ("drained", "gpuaccept: timed out")

        slurm.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=fan, ticket 77")
        drained = slurm.state_and_reason("n1")
        site.waive("n1", "health.inforom")
        assert site.fetch("n1").returncode == 0

        assert [each.wait() for each in [start("n1"), start("n2"), start("n4")]] == [0, 1, 0]
        assert slurm.state_and_reason("n1") == drained and drained[1].startswith("gpuaccept: gpu3 health.inforom")
        assert slurm.state_and_reason("n2") == ("drained", "fan, ticket 77")
        assert (len(site.kept("n1")), site.kept("n2")) == (1, [])
        assert slurm.state_and_reason("n4") == ("idle", "none")
        assert "no-such-machine" in (site.work("n4") / "last/log").read_text()
        [said] = site.syslog("n4")
        assert "not fully checked" in said and "no-such-machine" in said


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("waivers.yaml", "waivers: [", "waivers.yaml:"),
        ("skus/storage.yaml", "extend: cpu-only", "storage.yaml:"),
        ("skus/training.yaml", "{extends: dgx-h100, recognise: {hosts: n2}}", "No SKU file recognises n1"),
    ],
)
def test_a_node_refuses_files_that_would_turn_its_prolog_off(site, file, text, said):
    before = (site.root / "n1/etc/current" / file).read_text()
    (site.shared / file).write_text(text)

    fetched = site.fetch("n1")

    assert fetched.returncode == 1 and said in fetched.stderr
    assert (site.root / "n1/etc/current" / file).read_text() == before


def test_the_health_check_needs_neither_the_shared_folder_nor_its_logs_and_says_when_it_is_off(site):
    site.simulate(n2="dgx-h100:ecc-errors", n3="dgx-h100:ecc-errors", n4="dgx-h100")
    (site.shared / "waivers.yaml").unlink()
    os.mkfifo(site.shared / "waivers.yaml")  # Whoever reads it waits for ever.
    site.logs("n2").touch()  # Nothing can be written below it.
    (site.root / "n4/etc/current/skus/training.yaml").unlink()

    with slurm_with("") as slurm:

        def check(node, first=":"):
            env = slurm.env | {"SLURMD_NODENAME": node, "LIMIT_S": "120"}
            line = ["bash", "-c", f"{first}; {site.bin}/gpuaccept-health"]
            return subprocess.run(line, env=env, capture_output=True, check=False).returncode

        assert [check("n1"), check("n2"), check("n3", "ulimit -c 0 -f 0"), check("n4")] == [0, 1, 1, 0]
        assert slurm.state_and_reason("n1") == slurm.state_and_reason("n4") == ("idle", "none")
        assert slurm.state_and_reason("n2")[1].startswith("gpuaccept: gpu3 health.ecc_errors")
        assert slurm.state_and_reason("n3") == ("drained", "gpuaccept: setup cannot write to /run")

    [sick], [unlisted] = site.syslog("n2"), site.syslog("n4")
    assert "health.ecc_errors" in sick and not site.syslog("n1")
    assert "not fully checked" in unlisted and "run.sku[node]" in unlisted


def test_the_weekly_run_drains_a_node_and_only_a_repair_brings_it_back(tmp_path, node_faults):
    _, _, _, plan, _, checks = node_faults.arguments
    replaced = {"gpu[01-16],store[1-2]": "n[1-3]", "store[1-2]": "n[1-3]"}
    replaced["--plan standard"] = f"--plan {plan} --checks {checks}"
    site = Site(tmp_path, replaced | {"--via slurm": "--via slurm --site-arg=--partition=all"})
    site.install("pytest", f'#!/bin/sh\nexec {sys.executable} -m pytest "$@"\n')
    (old := site.shared / "results/2020-01-05").mkdir()
    (old / "notes").write_text("of long ago")
    os.utime(old, (time.time() - 92 * 86400,) * 2)
    node_faults.set(n2="faulty")

    with slurm_with("") as slurm, Sshd(tmp_path / "sshd") as sshd:
        slurm.run("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=on loan")
        weekly = slurm.run(site.bin / "gpuaccept-weekly")
        [week] = (site.shared / "results").iterdir()
        run = FinishedFleet(weekly.returncode, weekly.stdout + weekly.stderr, week)

        assert (run.code, run.verdicts) == (0, {"n1": "accepted", "n2": "rejected", "n3": "incomplete"}), run.output
        assert run.nodes["n1"]["sku"] == "storage" and (site.shared / "history/history.html").exists()
        assert slurm.state_and_reason("n2") == ("drained", "gpuaccept: setup fault.fault[node]")
        with tarfile.open(site.shared / "archive/2020-01-05.tar.gz") as archive:
            assert "./2020-01-05/notes" in archive.getnames()

        def resume(node, note, week=week.name):
            done = slurm.run(site.bin / "gpuaccept-resume", week, node, note)
            print(done.stdout, done.stderr)
            return done.returncode, slurm.state_and_reason(node)[0].rstrip("*")  # Until slurmd has answered.

        site.install("ssh", f'#!/bin/sh\nexec {program("ssh")} -F {sshd.config} "$@"\n')
        [to_all_nodes] = [text for text in site.blocks("sh") if text.startswith("sinfo ")]
        fetched = slurm.run("bash", "-c", f"PATH={site.bin}:$PATH; {to_all_nodes}")
        assert fetched.returncode and "No SKU file recognises n4" in fetched.stderr
        assert [path.parts[-3] for path in sorted(tmp_path.glob("n?/etc/current"))] == ["n1", "n2", "n3"]

        assert resume("n2", "Looked at it") == (1, "drained") and len(node_faults.runs_of("n2")) == 2

        # As if the prolog had drained it. This retest is refused, and the week's own pass must not do instead.
        slurm.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=gpuaccept: timed out")
        assert resume("n1", " ") == (1, "drained")

        node_faults.set(n2="sound")
        assert resume("n2", "A new fan; it's $(touch pwned)") == (0, "idle")
        assert json.loads((week / "nodes/n2/result.json").read_text())["repaired"] == "A new fan; it's $(touch pwned)"
        assert not list(tmp_path.rglob("pwned"))
        assert [len(node_faults.runs_of(node)) for node in ("n1", "n2", "n3")] == [1, 3, 0]  # No other was loaded.
        assert FinishedFleet(0, "", week).verdicts == {"n1": "accepted", "n2": "accepted", "n3": "incomplete"}

        node_faults.set(n1="faulty")
        site.waive("n1", "fault.fault")
        assert resume("n1", "It has a waiver now") == (0, "idle")
        assert "fault.fault" in (tmp_path / "n1/etc/current/waivers.yaml").read_text()  # Its prolog knows that too.

        slurm.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=gpuaccept: setup fault.fault[node]")
        (site.shared / "waivers.yaml").write_text("waivers: []")
        assert resume("n1", "Its waiver was withdrawn") == (1, "drained")

        node_faults.set(n1="sound")
        usual = (sku := site.shared / "skus/storage.yaml").read_text()
        sku.write_text(f"{usual}memory: {{total: 64 TiB}}\n")
        assert resume("n1", "A new fan") == resume("n1", "A new fan", "alone") == (1, "drained")

        sku.write_text(f"{usual}cpu: {{count: {os.cpu_count()}}}\n")
        assert resume("n1", "More memory", "alone") == (0, "idle")
        latest = max((site.shared / "results").glob("*-n1"))
        assert json.loads((latest / "nodes/n1/result.json").read_text())["repaired"] == "More memory"
