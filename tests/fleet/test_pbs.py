"""`--via pbs`, against stand-ins that follow OpenPBS's source."""

import json
import os
import random
import sys

import pytest

from pytest_gpuaccept.fleet.launchers.batch import JobStatus
from pytest_gpuaccept.fleet.launchers.pbs import Pbs
from pytest_gpuaccept.fleet.running import engine
from pytest_gpuaccept.fleet.running.control import save_journal
from pytest_gpuaccept.fleet.running.engine import Engine, Work
from pytest_gpuaccept.fleet.transport.order import OUT, OUT_FOLDER, MpiOrder, Order, Shell
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.runs.journal import Journal, Settings, read_journal
from tests.helpers.clusters import eventually, has_ended
from tests.helpers.fleets import Controller, judged
from tests.helpers.rail_jobs import rates_through
from tests.helpers.stand_ins import PBS_SCRIPT

CPUS, GPUS, MEMORY = (f"resources_available.{name}" for name in ("ncpus", "ngpus", "mem"))


def vnode(mom, **more):
    return {"Mom": f"127.0.0.{mom}", "state": "free", CPUS: 96, GPUS: 8, **more}


@pytest.fixture
def pbs(tmp_path, monkeypatch):
    """The server's state. n6 has a vnode for each socket, as the cgroups hook can make them."""
    (state := tmp_path / "pbs/state").mkdir(parents=True)
    socket = vnode(6, **{CPUS: 48, GPUS: 4, MEMORY: "12340900kb"})
    nodes = {
        "n1": vnode(1, **{MEMORY: "24681180kb"}),
        "n2": vnode(2),
        "n3": vnode(3, **{MEMORY: "990gb"}),
        "n4": vnode(4, state="offline", comment="fan"),
        "n5": vnode(5, comment="on loan"),
        "n6": vnode(6, **{CPUS: 0, GPUS: 0, MEMORY: "0kb"}),
        "n6[0]": socket,
        "n6[1]": socket,
        "n7.lab.test": vnode(7),
    }
    (state / "nodes").write_text(json.dumps(nodes))
    (state / ".profile").write_text(f"export PATH={state.parent}:$PATH FROM_PROFILE=yes\n")
    for name in ("qsub", "qstat", "qdel", "pbsnodes", "pbsdsh"):
        (state.parent / name).write_text(PBS_SCRIPT)
        (state.parent / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{state.parent}:{os.environ['PATH']}")
    return state


def change(pbs, name, **attributes):
    nodes = json.loads((pbs / "nodes").read_text())
    nodes[name] |= attributes
    (pbs / "nodes").write_text(json.dumps(nodes))


def one_job(folder, hosts, code, *setup, files=None):
    """The replies to one Python program, whose argument is the folder that is sent home."""
    launcher, replies = Pbs(Shell(sys.executable, setup)), {}
    launcher.survey(hosts)
    order = Order(120, ["-c", f"import os, pathlib, sys, time; {code}", OUT_FOLDER], files or {})
    work = Work(Task("job", "pair", hosts), order, lambda own, _: replies.update(own))
    Engine(launcher, Journal(settings=Settings(hosts=hosts, queue_timeout_s=60)), folder).run([work])
    return replies


@pytest.mark.parametrize(
    ("host", "chunk"),
    [
        ("n1", "vnode=n1:ncpus=96:mpiprocs=1:ngpus=8:mem=24102mb"),
        ("n6", "host=n6:ncpus=96:mpiprocs=1:ngpus=8:mem=24102mb"),
        ("n7.lab.test", "vnode=n7.lab.test:ncpus=96:mpiprocs=1:ngpus=8"),
        ("n7", "vnode=n7.lab.test:ncpus=96:mpiprocs=1:ngpus=8"),
    ],
)
def test_a_job_asks_for_all_that_the_scheduler_can_give(pbs, cli, host, chunk):
    run = cli("fleet", "preflight", f"--hosts={host}", "--via=pbs", "--queue-timeout=20")

    assert "1 of 1 host ready" in run.output
    assert f"select=1:{chunk}" in json.loads((pbs / "1.server/arguments").read_text())


def test_a_host_is_unusable_if_one_of_its_vnodes_is(pbs, cli):
    change(pbs, "n6[1]", state="offline", comment="DIMM")

    assert (
        "n6: it is offline in PBS (DIMM)"
        in cli("fleet", "preflight", "--hosts=n6", "--via=pbs", "--queue-timeout=0.1").output
    )


def test_large_orders_and_results_of_several_nodes_arrive_whole(pbs, tmp_path):
    sent = random.Random(0).randbytes(200 << 10)
    code = "pathlib.Path(sys.argv[1], 'back').write_bytes(pathlib.Path('sent').read_bytes())"

    replies = one_job(tmp_path, ["n2", "n3", "n5"], code, files={"sent": sent})

    assert [reply.problem for reply in replies.values()] == [None] * 3
    assert all((reply.folder / OUT / "back").read_bytes() == sent for reply in replies.values())
    assert not list(tmp_path.rglob("launcher.txt"))


@pytest.mark.parametrize("hosts", [["n2"], ["n2", "n3"]])
@pytest.mark.parametrize(("setup", "threads"), [((), "None"), (("export OMP_NUM_THREADS=96",), "96")])
def test_a_task_has_the_users_environment_and_not_the_thread_count_of_pbs(pbs, tmp_path, hosts, setup, threads):
    replies = one_job(tmp_path, hosts, "print(*map(os.environ.get, ['OMP_NUM_THREADS', 'FROM_PROFILE']))", *setup)

    assert [reply.log.split() for reply in replies.values()] == [[threads, "yes"]] * len(hosts)


def test_a_job_that_fails_on_one_node_is_ended_on_the_others_and_their_logs_arrive(pbs, tmp_path):
    code = f"ready = pathlib.Path({str(tmp_path / 'ready')!r})\n"
    code += (
        "if os.environ['GPUACCEPT_HOSTNAME'] == 'n2': print('waiting', flush=True); ready.touch(); time.sleep(999)\n"
    )
    code += "while not ready.exists(): time.sleep(0.1)\nsys.exit('no route')"

    replies = one_job(tmp_path, ["n2", "n3"], code)

    assert (replies["n3"].end.code, replies["n3"].log) == (1, "no route\n")
    assert (replies["n2"].end.cut_short, replies["n2"].log) == ("it was stopped", "waiting\n")


@pytest.mark.parametrize("meanwhile", ["queued", "running"])
def test_a_job_that_is_given_up_names_the_node_that_went_down(pbs, tmp_path, monkeypatch, meanwhile):
    monkeypatch.setattr(engine, "_SURVEY_EVERY_S", 0)
    launcher, hosts, replies = Pbs(Shell()), ["n2", "n3"], {}
    launcher.survey(hosts)
    monkeypatch.setattr(launcher, "look_up", lambda jobs: dict.fromkeys(jobs, JobStatus(meanwhile)))
    change(pbs, "n3", state="down", comment="node down: communication closed")

    work = Work(Task("job", "pair", hosts), Order(0.1), lambda own, _: replies.update(own))
    Engine(launcher, Journal(settings=Settings(hosts=hosts)), tmp_path).run([work])

    assert "it needs n3, and it is down in PBS (node down: communication closed)" in replies["n2"].problem.what


@pytest.mark.parametrize(
    "comment",
    [
        "Can Never Run: Insufficient amount of queue resource: ngpus (R: 8 A: 4 T: 4), and more than fits into a line",
        "job held, too many failed attempts to run",
    ],
)
def test_a_job_that_cannot_run_is_given_up_with_the_schedulers_reason(pbs, cli, comment):
    (pbs / "comment").write_text(comment)

    run = judged(cli("fleet", "run", "--hosts=n2", "--via=pbs", "--out=out", "--queue-timeout=20"))

    found = run.findings("n2")["fleet.launch[node]"]
    assert (run.code, found["cause"]) == (10, "setup") and f"cannot start (PBS: {comment})" in found["message"]
    assert (pbs / "1.server/finished").exists()


def test_a_job_that_is_queued_again_and_again_is_given_up(pbs, tmp_path, monkeypatch):
    (pbs / "comment").write_text("Not Running: the node did not take it")
    launcher, ended = Pbs(Shell()), []
    launcher.survey(["n2"])
    states = iter(["queued", "queued", "running"] * 200)  # Each wait is far shorter than the timeout.
    monkeypatch.setattr(launcher, "status", lambda _: JobStatus(next(states, "ended")))
    work = Work(Task("job", "node", ["n2"]), Order(60), lambda replies, _: ended.append(replies["n2"]))

    Engine(launcher, Journal(settings=Settings(hosts=["n2"], queue_timeout_s=1)), tmp_path).run([work])

    assert "still queued after 1 s" in ended[0].problem.what


def test_a_job_that_waits_says_why_meanwhile_and_in_the_end(pbs, cli, tmp_path):
    change(pbs, "n2", state="job-exclusive")
    reason = "PBS: Not Running: Insufficient amount of resource: ncpus (R: 96 A: 0 T: 96)"

    with Controller(tmp_path, "--hosts=n2", "--via=pbs") as controller:
        eventually(lambda: reason in cli("fleet", "status", "out").output, controller.output)
        assert controller.output().count(reason) == 1
    waited = cli("fleet", "preflight", "--hosts=n2", "--via=pbs", "--queue-timeout=3").output

    assert f"for n2 is queued ({reason})" in waited and f"still queued after 3 s ({reason})" in waited
    assert "--queue-timeout" in waited and "kernel log" not in waited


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
    assert "select=1:vnode=n1:ncpus=96:mpiprocs=1:ngpus=8:mem=24102mb+1:vnode=n2:ncpus=96:mpiprocs=1:ngpus=8" in asked
    assert "place=scatter:exclhost" in asked and asked[-2:] == ["-q", "gpu"]
    nodes = json.loads((pbs / "nodes").read_text())
    assert [(nodes[name]["state"], nodes[name].get("comment")) for name in ("n2", "n3", "n4", "n5")] == [
        ("free", None),
        ("offline", "gpuaccept: setup fault.fault[node]"),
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


def test_mpi_ranks_are_spread_over_the_nodes_and_the_first_on_each_holds_its_lock(pbs, tmp_path):
    """This mpiexec is an Open MPI that knows nothing of PBS."""
    (mpiexec := pbs.parent / "mpiexec").write_text(
        '#!/bin/bash\nmapfile -t hosts <"${OMPI_MCA_orte_default_hostfile:-/dev/null}"\n'
        'for ((n = 0; n < $2; n++)); do ON=${hosts[n]} OMPI_COMM_WORLD_RANK=$n "${@:3}"; done\n'
    )
    mpiexec.chmod(0o755)
    code = "import os; from pytest_gpuaccept.core.load_lock import LoadLock; on = os.environ['ON']; "
    code += "print(on, 'free' if LoadLock([f'host {on}']).take() else 'held', os.environ.get('OMP_NUM_THREADS'))"
    launcher, hosts, printed = Pbs(Shell(sys.executable)), ["n3", "n2"], []
    launcher.survey(hosts)
    order = MpiOrder(120, [sys.executable, "-c", code], 2)

    work = Work(Task("hpl", "hpl", hosts), order, lambda _, output: printed.extend(output.splitlines()))
    Engine(launcher, Journal(settings=Settings(hosts=hosts)), tmp_path).run([work])

    assert printed == ["n3 held None", "n3 free None", "n2 held None", "n2 free None"]  # They ran one at a time.
