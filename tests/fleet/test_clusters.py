"""Fleets through a real Slurm and a real sshd. The nodes are this machine, and gloo carries their collectives."""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from pytest_gpuaccept.core.load_lock import LoadLock
from tests.helpers import slow_rank
from tests.helpers.clusters import NODES, Slurm, SlurmWithGres, Sshd, eventually, has_ended
from tests.helpers.fleets import Controller, FinishedFleet, judged
from tests.helpers.rail_jobs import rates_through
from tests.helpers.services import program
from tests.helpers.stand_ins import NSYS_SCRIPT

pytestmark = pytest.mark.service

AWKWARD = 'it\'s $(touch pwned) `touch pwned`; "a b" \\ *'


@pytest.fixture(autouse=True)
def outside_any_job(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM", "PBS_", "PYTEST_XDIST"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def slurm(monkeypatch):
    program("sbatch")
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory() as folder, Slurm(Path(folder, "slurm")) as cluster:
        monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
        yield cluster


@pytest.fixture
def sshd(tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        yield server


@pytest.mark.parametrize("via", ["slurm", "sshd"])
def test_a_fleet_with_a_killed_and_a_hung_node_is_stopped_resumed_and_drained(
    via, request, slurm, node_faults, cli, tmp_path
):
    cluster = request.getfixturevalue(via)
    node_faults.set(n3="killed", n4="hung")

    with Controller(tmp_path, "--hosts", "n[1-4]", *cluster.arguments, *node_faults.arguments) as controller:
        expected = {"node-n1": "completed", "node-n2": "completed", "node-n3": "failed", "node-n4": "running"}
        eventually(lambda: controller.states() == expected and node_faults.runs_of("n4"), controller.output)
        assert "1 running, 2 completed, 1 failed. It is running." in cli("fleet", "status", "out").output
        assert cli("fleet", "stop", "out").code == 0
        stopped = controller.ended()

    assert (stopped.code, stopped.fleet["verdict"], stopped.tasks["node-n4"]["state"]) == (2, "incomplete", "stopped")
    assert stopped.output.index("estimated duration") < stopped.output.index("n1 accepted")
    assert "went away" in stopped.findings("n3")["fleet.launch[node]"]["message"]
    assert stopped.having("accepted") == []  # Nobody has been tested with another yet.
    eventually(lambda: has_ended(node_faults.runs_of("n4")[0]), "the end of the hung run", 30)

    node_faults.set(n3="faulty")
    run = judged(cli("fleet", "run", "--resume", "--out=out", "--timeout=40", "--drain", "--scheduler=slurm"))

    assert run.verdicts == {"n1": "accepted", "n2": "accepted", "n3": "rejected", "n4": "incomplete"}, run.output
    assert [len(node_faults.runs_of(node)) for node in NODES] == [1, 1, 2, 2]
    assert "had not finished after 40 s" in run.findings("n4")["fleet.launch[node]"]["message"]
    assert has_ended(node_faults.runs_of("n4")[1])
    [entry] = run.tasks["pair-1-n1-n2"]["check"]["measurements"]
    assert entry["metric"] == "cpu.fabric.allreduce.busbw" and entry["value"] > 0
    assert (entry["details"]["ranks"], entry["details"]["transport"]) == (2, "gloo")
    assert "not distinct machines" in run.checks["fabric.hosts[fleet]"]["message"]
    assert json.loads((run.folder / "nodes/n1/result.json").read_text())["node"]["hostname"] == "n1"
    assert slurm.state_and_reason("n3") == ("drained", "gpuaccept: setup fault.fault[node]")
    assert slurm.state_and_reason("n4")[1] == "none"


def test_the_rails_are_measured_in_a_slurm_job(slurm, tmp_path):
    assert rates_through("slurm", tmp_path) == [[200, 100]]


def test_the_rails_are_measured_through_ssh(sshd, tmp_path):
    assert rates_through("ssh", tmp_path, f"-F{sshd.config}") == [[200, 100]]


def test_jobs_outlive_their_controller_and_the_next_one_adopts_them(slurm, node_faults, cli, tmp_path):
    node_faults.set(n2="hung")
    with Controller(
        tmp_path, "--hosts", "n[1-2]", "--fabric=off", *slurm.arguments, *node_faults.arguments
    ) as controller:
        eventually(
            lambda: controller.states().get("node-n1") == "completed" and node_faults.runs_of("n2"), controller.output
        )

    assert "No controller is running" in cli("fleet", "status", "out").output
    assert json.loads((tmp_path / "out/fleet.json").read_text())["verdict"] == "incomplete"
    assert "may be running" in cli("fleet", "run", "--hosts=n1", "--out=out", *slurm.arguments).output
    node_faults.set(n2="sound")
    run = judged(cli("fleet", "run", "--resume", "--out=out"))

    assert run.verdicts == {"n1": "accepted", "n2": "accepted"}, run.output
    assert [len(node_faults.runs_of(node)) for node in ("n1", "n2")] == [1, 1]


def test_what_ssh_carried_ends_with_its_controller_and_is_run_again(sshd, node_faults, cli, tmp_path):
    node_faults.set(n2="hung")
    with Controller(
        tmp_path, "--hosts", "n[1-2]", "--fabric=off", *sshd.arguments, *node_faults.arguments
    ) as controller:
        eventually(
            lambda: controller.states().get("node-n1") == "completed" and node_faults.runs_of("n2"), controller.output
        )

    eventually(lambda: has_ended(node_faults.runs_of("n2")[0]), "the end of the orphaned run", 60)
    node_faults.set(n2="sound")
    run = judged(cli("fleet", "run", "--resume", "--out=out"))

    assert run.verdicts == {"n1": "accepted", "n2": "accepted"}, run.output
    assert [len(node_faults.runs_of(node)) for node in ("n1", "n2")] == [1, 2]


def test_a_drained_node_is_reported_and_anothers_reason_is_kept(slurm, node_faults, cli):
    slurm.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=fan, ticket 77")

    preflight = cli("fleet", "preflight", "--hosts=n[1-2],n9", *slurm.arguments)

    assert preflight.code == 10
    assert "n2: it is drained in Slurm" in preflight.output and "fan, ticket 77" in preflight.output
    assert "n9: Slurm does not know it" in preflight.output and "1 of 3 hosts ready" in preflight.output

    node_faults.set(n1="faulty", n2="faulty")
    run = judged(
        cli("fleet", "run", "--hosts=n[1-2]", "--via=local", "--out=out", "--scheduler=slurm", *node_faults.arguments)
    )

    assert "scontrol update NodeName=n1 State=DRAIN 'Reason=gpuaccept: setup fault.fault[node]'" in run.output
    assert slurm.state_and_reason("n1") == ("idle", "none")

    drained = cli("fleet", "report", "out", "--drain", "--scheduler=slurm")

    assert "n1: drained" in drained.output and "its reason was kept" in drained.output
    assert slurm.state_and_reason("n2") == ("drained", "fan, ticket 77")


def test_a_job_that_slurm_refuses_is_the_set_ups_fault(slurm, node_faults, cli):
    run = judged(cli("fleet", "run", "--hosts=n1", "--out=out", *slurm.arguments, "--site-arg=--partition=nowhere"))
    found = run.findings("n1")["fleet.launch[node]"]

    assert (run.code, found["cause"]) == (10, "setup") and "partition" in found["message"]


def test_a_job_that_slurm_keeps_waiting_says_why(slurm, cli):
    slurm.run("scontrol", "update", "PartitionName=all", "MaxTime=1")

    run = judged(cli("fleet", "run", "--hosts=n1", "--out=out", *slurm.arguments, "--queue-timeout=8"))

    assert "the job for n1 is queued (Slurm: PartitionTimeLimit)" in run.output
    found = run.findings("n1")["fleet.launch[node]"]
    assert found["cause"] == "setup" and "still queued after 8 s (Slurm: PartitionTimeLimit)" in found["message"]
    eventually(lambda: not slurm.jobs(), "the job's removal")


def test_hpl_does_not_start_beside_another_load(slurm, node_faults, cli, tmp_path):
    (xhpl := tmp_path / "xhpl").write_text("#!/bin/sh\nsleep 999\n")  # As a rank waits for the others.
    xhpl.chmod(0o755)
    own = ("--hpl", "--fabric=off", "--python", sys.executable, "--setup", f"PATH={shlex.quote(str(tmp_path))}:$PATH")
    other_run = LoadLock(["host n2"])
    assert other_run.take()
    try:
        run = judged(cli("fleet", "run", "--hosts=n[1-2]", "--out=out", *own, *slurm.arguments, *node_faults.arguments))
    finally:
        other_run.release()

    found = run.checks["fabric.hpl[2]"]
    assert (run.code, found["cause"]) == (10, "setup") and "n2: another gpuaccept run" in found["message"]


def test_inside_an_allocation_its_nodes_run_hpl_through_slurms_mpi_launch(slurm, node_faults, tmp_path):
    # hpcc holds netlib's HPL, under other file names.
    (xhpl := tmp_path / "xhpl").write_text(
        f"#!/bin/sh\nln -s HPL.dat hpccinf.txt\n{program('hpcc')} || exit\n"
        "if [ $SLURM_PROCID = 0 ]; then cat hpccoutf.txt; fi\n"
    )
    xhpl.chmod(0o755)
    (tmp_path / "small.yaml").write_text("checks: [inventory]\nmin_time: 0.002 s\n")
    mpi = "OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1 PMIX_MCA_gds=hash"
    setup = f"export PATH={shlex.quote(str(tmp_path))}:$PATH {mpi}"
    own = ["--out=out", "--hpl", "--fabric=off", "--setup", setup, "--python", sys.executable]
    argv = ["salloc", "-N2", sys.executable, "-m", "pytest_gpuaccept", "fleet", "run", *own, *slurm.arguments]

    done = subprocess.run(
        [*argv, *node_faults.arguments],
        cwd=tmp_path,
        env=os.environ | {"SLURM_MPI_TYPE": "pmix"},
        capture_output=True,
        text=True,
        timeout=280,
    )
    run = judged(FinishedFleet(done.returncode, done.stdout + done.stderr, tmp_path / "out"))

    assert run.verdicts == {"n1": "accepted", "n2": "accepted"} and run.code == 0, run.output
    [entry] = run.checks["fabric.hpl[2]"]["measurements"]
    details = entry["details"]
    assert details["P"] * details["Q"] == 2 and 0 < details["residual"] < 16 and entry["value"] > 0
    assert not any(task["job_id"] for task in run.tasks.values())


def test_each_node_gets_its_gpus_and_cpus_however_the_allocation_counted_them(monkeypatch):
    program("sbatch")
    monkeypatch.setenv("SRUN_CPUS_PER_TASK", "1")  # As job scripts for Slurm 22.05 do.
    preflight = [
        sys.executable,
        "-m",
        "pytest_gpuaccept",
        "fleet",
        "preflight",
        "--via=slurm",
        "--python",
        sys.executable,
    ]
    preflight += ["--setup", 'test "$CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE" = "0,1 2"']
    with tempfile.TemporaryDirectory() as folder, SlurmWithGres(Path(folder, "slurm")) as cluster:
        for asked in (
            "--gpus=4 --cpus-per-gpu=1",
            "--ntasks-per-node=2 --gpus-per-task=1",
            "--gpus=4 --ntasks-per-gpu=1",
            "--exclusive --cpus-per-task=1",
        ):
            done = cluster.run("salloc", "-N2", f"--chdir={folder}", *asked.split(), *preflight)

            assert "2 of 2 hosts ready" in done.stdout, (asked, done.stdout, done.stderr)


def test_the_preflight_says_what_is_wrong_with_each_host(sshd, cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        direct = "  HostName 127.0.0.1\n  ProxyJump none\n  ConnectTimeout 2"
        sshd.configure(
            f"Host mute\n{direct}\n  Port {mute.getsockname()[1]}\n"
            f"Host closed\n{direct}\n  Port {closed.getsockname()[1]}\n"
            "Host unknown\n  HostKeyAlias elsewhere\nHost unjumped\n  ProxyJump none\n"
        )
        hosts = "--hosts=n1,mute,closed,unknown,refusing,unjumped"
        run = cli("fleet", "preflight", hosts, *sshd.arguments, "--site-arg=-oConnectTimeout=5")

    assert run.code == 10 and "1 of 6 hosts ready" in run.output
    for said in (
        "mute: the connection timed out",
        "closed: it refused the connection",
        "unknown: its host key is unknown",
        "refusing: it refused the key",
        "ssh-copy-id refusing",
        "unjumped: it refused the key",
    ):
        assert said in run.output


@pytest.mark.parametrize(("via", "name"), [("slurm", AWKWARD), ("slurm", "100%n"), ("sshd", AWKWARD)], ids=list("abc"))
def test_arguments_reach_the_node_as_text_and_a_profile_comes_home(via, name, request, cli, tmp_path):
    cluster = request.getfixturevalue(via)
    (folder := tmp_path / name).mkdir()
    (python := folder / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (nsys := tmp_path / "nsys").write_text(NSYS_SCRIPT)
    for each in (python, nsys):
        each.chmod(0o755)
    setup = f"export STYLE=2024 PATH={shlex.quote(str(tmp_path))}:$PATH"
    reaching = [*cluster.arguments, "--python", python, "--setup", setup]

    run = cli("profile", "--out", folder / "%j", "--hosts=n[1-2]", *reaching, "--", "printf", "<%s>", AWKWARD)

    assert run.code == 0, run.output
    assert run.output.count(f"<{AWKWARD}>") == run.output.count("gemm<float, 2>") == 2
    assert [len(list((folder / "%j" / node).glob("*.nsys-rep"))) for node in ("n1", "n2")] == [1, 1]
    assert not [*tmp_path.rglob("pwned"), *Path.home().glob("pwned")]


def test_dist_each_gives_a_certificate_for_each_node(sshd, node_faults, pytester):
    node_faults.set(n2="faulty")
    specs = [f"--tx=ssh=-F {sshd.config} {node}//python={sys.executable}" for node in ("n1", "n2")]
    _, sku, _, plan, _, checks = node_faults.arguments

    done = pytester.runpytest_subprocess(
        "--gpuaccept", "--dist=each", *specs, f"--gpuaccept-sku={sku}", f"--gpuaccept-plan={plan}", checks,
        "--gpuaccept-out=out", "--junitxml=all.xml",
    )  # fmt: skip
    run = judged(FinishedFleet(done.ret, done.stdout.str(), pytester.path / "out"))

    assert (run.code, run.verdicts) == (1, {"n1": "accepted", "n2": "rejected"})
    assert "REJECTED" in (run.folder / run.nodes["n2"]["certificate"]).read_text()
    assert "ACCEPTED" in (run.folder / run.nodes["n1"]["certificate"]).read_text()
    assert "n2 fault.fault[node]" in (pytester.path / "all.xml").read_text()


@pytest.mark.skipif(torch.__version__ < "2.7", reason="FSDP2 on CPUs takes torch 2.7")
def test_a_tiny_llm_plan_on_slurm_names_the_rank_that_is_really_slowed(slurm, cli, tmp_path):
    brief = "size: tiny, batch: 2, steps: 10, warmup: 2"
    (tmp_path / "tiny.yaml").write_text(
        "extends: llm\nchecks: [inventory]\nfabric: off\nmin_time: 0.02 s\n"
        f"stages: [{{checks: [matmul]}}, {{model: bert-base, {brief}}}, {{model: llama-7b, gpus: [1, 2], {brief}}}]"
    )

    with slow_rank.slowed(GPUACCEPT_HOSTNAME="n2", LOCAL_RANK=0) as caught:
        run = judged(
            cli("fleet", "run", "--hosts=n[1-2]", "--out=out", "--plan=tiny.yaml", "--sku=cpu-only", "--via=slurm")
        )

    assert caught and run.tasks["llama-7b-2"]["blamed"] == ["n2"], run.output
    assert [host for host in run.nodes if "scaling.llama_7b[node]" in run.findings(host)] == ["n2"]
    [curve] = run.fleet["scaling"]
    assert [point["gpus"] for point in curve["points"]] == [1, 2] and "tiny" in curve["metric"]
    assert "A straggler: all wait for n2/cpu0" in curve["points"][1]["cause"]
