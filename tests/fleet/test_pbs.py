"""`--via pbs`, against stand-ins. No real PBS has run this."""

import json
import os

import pytest

from pytest_gpuaccept.fleet.running.control import save_journal
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.runs.journal import Journal, Settings, read_journal
from tests.helpers.clusters import eventually, has_ended
from tests.helpers.fleets import Controller, judged
from tests.helpers.rail_jobs import rates_through
from tests.helpers.stand_ins import PBS_SCRIPT


@pytest.fixture
def pbs(tmp_path, monkeypatch):
    """The server's state."""
    (state := tmp_path / "pbs/state").mkdir(parents=True)
    node = {"Mom": "127.0.0.1", "state": "free", "resources_available.ncpus": 96, "resources_available.ngpus": 8}
    nodes = {
        "n1": node | {"resources_available.mem": "990gb"},
        "n2": node,
        "n3": node,
        "n4": node | {"state": "offline", "comment": "fan"},
    }
    (state / "nodes").write_text(json.dumps(nodes | {"n5": node | {"comment": "on loan"}}))
    for name in ("qsub", "qstat", "qdel", "pbsnodes", "pbsdsh"):
        (state.parent / name).write_text(PBS_SCRIPT)
        (state.parent / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{state.parent}:{os.environ['PATH']}")
    return state


@pytest.mark.slow
def test_a_fleet_is_tested_in_whole_node_jobs_and_the_bad_are_taken_offline(pbs, node_faults, cli):
    node_faults.set(n3="faulty", n5="faulty")
    own = ("--site-arg=-q", "--site-arg=gpu", "--drain")

    run = judged(cli("fleet", "run", "--hosts=n[1-5]", "--via=pbs", "--out=out", *own, *node_faults.arguments))

    assert list(run.verdicts.values()) == ["accepted", "accepted", "rejected", "incomplete", "rejected"], run.output
    assert "offline in PBS (fan)" in run.findings("n4")["fleet.launch[node]"]["message"]
    pair = run.tasks["pair-1-n1-n2"]
    assert pair["check"]["measurements"][0]["details"]["ranks"] == 2
    asked = json.loads((pbs / pair["job_id"] / "arguments").read_text())
    assert "select=1:host=n1:ncpus=96:mpiprocs=1:ngpus=8:mem=990gb+1:host=n2:ncpus=96:mpiprocs=1:ngpus=8" in asked
    assert "place=scatter:exclhost" in asked and asked[-2:] == ["-q", "gpu"]
    nodes = json.loads((pbs / "nodes").read_text())
    assert [(nodes[name]["state"], nodes[name].get("comment")) for name in ("n2", "n3", "n4", "n5")] == [
        ("free", None),
        ("offline", "gpuaccept: fault.fault[node]"),
        ("offline", "fan"),
        ("offline", "on loan"),
    ]


def test_stop_deletes_the_jobs_of_a_controller_that_died(pbs, node_faults, cli, tmp_path):
    node_faults.set(n1="hung")
    with Controller(tmp_path, "--hosts=n1", "--via=pbs", *node_faults.arguments) as controller:
        eventually(lambda: node_faults.runs_of("n1"), controller.output)
        # The job can start before a slow disk has taken its id.
        eventually(lambda: controller.states().get("node-n1") == "running", controller.output)

    assert "1 stopped" in cli("fleet", "stop", "out").output
    eventually(lambda: has_ended(node_faults.runs_of("n1")[0]), "the end of the job", 40)


def test_stop_does_not_call_a_job_stopped_that_could_not_be_deleted(pbs, cli, tmp_path):
    (pbs.parent / "qdel").write_text("#!/bin/sh\necho qdel: Unauthorized Request >&2; exit 1")
    (out := tmp_path / "out").mkdir()
    task = Task("node-n1", "node", ["n1"], state="running", job_id="1.server")
    save_journal(Journal(settings=Settings(hosts=["n1"], via="pbs"), tasks={task.id: task}), out)

    run = cli("fleet", "stop", "out")

    assert run.code == 4 and "job 1.server" in run.output and "Unauthorized" in run.output
    assert read_journal(out).tasks[task.id].state == "running"


def test_a_refused_job_says_why(pbs, cli):
    run = cli("fleet", "preflight", "--hosts=n1,n9", "--via=pbs", "--site-arg=-qnone")

    assert run.code == 10 and "n1: its job was refused (qsub: Unknown queue)" in run.output
    assert "n9: PBS does not know it" in run.output


@pytest.mark.slow
def test_the_rails_are_measured_in_a_job_on_two_nodes(pbs, tmp_path):
    assert rates_through("pbs", tmp_path) == [[200, 100]]
