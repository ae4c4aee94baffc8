"""The control of a run: stopping and dropping its tasks, and not waiting for a late node."""

import contextlib
import math
import threading
from types import SimpleNamespace

import pytest

from pytest_gpuaccept.fleet.launchers import direct
from pytest_gpuaccept.fleet.launchers.direct import Local
from pytest_gpuaccept.fleet.running import engine
from pytest_gpuaccept.fleet.running.control import EVERYTHING, has_controller, in_control, request, take_requests
from pytest_gpuaccept.fleet.stages import nodes
from pytest_gpuaccept.fleet.transport import agent, wire
from pytest_gpuaccept.fleet.transport.order import Order, Shell
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.seal import inspect, seal
from pytest_gpuaccept.runs.journal import Journal, Settings, read_journal
from tests.helpers.cloned_runs import A100, answering_with_clones
from tests.helpers.clusters import eventually
from tests.helpers.fleets import Controller, judged

SIMULATED = ("fleet", "run", "--out=out", f"--simulate={A100}")


@pytest.mark.slow
def test_one_task_is_stopped_and_another_dropped(cli, node_faults, tmp_path):
    node_faults.set(n1="hung", n2="hung")
    with Controller(
        tmp_path, "--hosts=n[1-3]", "--via=local", "--fanout=1", "--fabric=off", *node_faults.arguments
    ) as own:
        eventually(lambda: node_faults.runs_of("n1"), own.output)
        status = cli("fleet", "status", "out").output
        assert "is going on" in cli("fleet", "run", "--resume", "--out=out").output
        assert "there is no task n7" in cli("fleet", "stop", "out", "n7").output
        assert [cli("fleet", "drop", "out", "n2").code, cli("fleet", "stop", "out", "n1").code] == [0, 0]
        run = own.ended()

    assert "2 pending, 1 running" in status and run.code == 10
    assert [task["state"] for task in run.tasks.values()] == ["stopped", "dropped", "completed"]

    node_faults.set(n1="sound")
    assert "--plan differs from the run" in cli("fleet", "run", "--resume", "--out=out", "--plan=full").output
    run = judged(cli("fleet", "run", "--resume", "--out=out"))

    assert list(run.verdicts.values()) == ["accepted", "incomplete", "accepted"] and not node_faults.runs_of("n2")


def test_a_request_that_comes_as_the_run_ends_does_not_break_its_seal(tmp_path):
    (tmp_path / "file").touch()
    request(tmp_path, EVERYTHING, "stopped")
    seal(tmp_path)

    assert take_requests(tmp_path) and inspect(tmp_path).problems == []


@contextlib.contextmanager
def over_and_over(action):
    done = threading.Event()

    def repeat():
        while not done.wait(0.0001):
            action()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_no_request_is_lost_or_refused_while_the_controller_takes_others(tmp_path):
    asked, taken = {f"node-n{number}.example": "dropped" for number in range(1000)}, {}

    with over_and_over(lambda: taken.update(take_requests(tmp_path))):
        for task, state in asked.items():
            request(tmp_path, task, state)

    assert taken | take_requests(tmp_path) == asked and not list(tmp_path.iterdir())


def test_one_who_asks_for_the_status_is_not_taken_for_a_controller(tmp_path):
    with over_and_over(lambda: has_controller(tmp_path)):
        for _ in range(500):
            with in_control(tmp_path):
                assert has_controller(tmp_path)


@pytest.mark.parametrize(
    ("states", "expected_s"),
    [
        ("completed completed running", 360),
        ("completed completed failed failed running", 360),
        ("completed completed running pending", math.inf),
        ("failed failed running", math.inf),
    ],
)
def test_a_node_is_late_only_once_most_have_shown_what_is_usual(states, expected_s):
    tasks = [Task("t", "node", state=state, duration_s=100 * n) for n, state in enumerate(states.split(), 1)]

    assert nodes.patience_s(tasks) == expected_s


@pytest.mark.parametrize("stopped", [False, True], ids=["joins", "stopped"])
def test_the_others_do_not_wait_for_a_node_that_hangs(cli, original, monkeypatch, tmp_path, stopped):
    """n3 answers only once the others have been through their sweep."""
    clones = answering_with_clones(original(A100, "quick"))

    class Held(clones):
        def start(self, hosts, order, folder):
            if hosts != ["n3"] or "--collect-only" in order.arguments or not order.arguments:
                return super().start(hosts, order, folder)

            def progress():
                sweep = read_journal(tmp_path / "out").tasks.get("sweep-2")
                if not (sweep and sweep.check):
                    return "running"
                if stopped:
                    request(tmp_path / "out", EVERYTHING, "stopped")
                    return "ended" if asked else "running"
                return clones.start(self, hosts, order, folder).progress()

            return SimpleNamespace(job_id=None, progress=progress, ask_to_end=lambda: asked.append(1), abandon=list)

    asked = []
    monkeypatch.setattr(direct, "Local", Held)
    monkeypatch.setattr(nodes, "_GRACE_S", 0)

    run = judged(cli(*SIMULATED, "--hosts=n[1-3]", "--plan=quick", "--fabric=pairs", "--fanout=4", "--timeout=60"))

    assert "going on without n3" in run.output and bool(asked) == stopped
    assert run.verdicts == {"n1": "accepted", "n2": "accepted", "n3": "incomplete" if stopped else "accepted"}
    assert (run.code, run.tasks["node-n3"]["state"]) == ((2, "stopped") if stopped else (0, "completed"))
    assert ("fabric.scale[3]" in run.checks) != stopped
    if stopped:
        sums = (run.folder / "SHA256SUMS").read_bytes()
        assert cli("fleet", "stop", "out").code == 0 and inspect(run.folder).problems == []
        assert (run.folder / "SHA256SUMS").read_bytes() == sums
        assert cli("fleet", "drop", "out", "n3").code == 0 and inspect(run.folder).problems == []
        assert '"dropped"' in (run.folder / "fleet.json").read_text()


@pytest.mark.parametrize(("code", "state"), [(2, "stopped"), (-15, "stopped"), (1, "completed")])
def test_a_task_that_ended_by_the_schedulers_signal_has_not_completed(tmp_path, code, state):
    """Its agent has heard of no signal."""

    class Signalled(Local):
        def start(self, hosts, order, folder):
            request(tmp_path, EVERYTHING, "stopped")
            (home := tmp_path / "home").mkdir()

            def end():
                (folder / "n1.out").write_bytes(b"".join(wire.closing_lines("n1", home, code)))

            return SimpleNamespace(job_id="1", progress=lambda: "running", ask_to_end=end, abandon=list)

    own = engine.Engine(Signalled(Shell()), Journal(settings=Settings(hosts=["n1"], fanout=1)), tmp_path)
    first, second = (own.add_task(Task(name, "node", ["n1"])) for name in ("first", "second"))

    with pytest.raises(engine.Interrupted):
        own.run([engine.Work(t, Order(60), lambda *_: setattr(first, "state", "completed")) for t in (first, second)])

    assert (first.state, second.state) == (state, "stopped")


def test_an_agent_does_not_forget_a_signal_that_comes_just_before_a_beat(monkeypatch, tmp_path):
    monkeypatch.setattr(agent.signal, "signal", lambda *_: None)
    monkeypatch.setattr(agent, "BEAT_S", 0)
    monkeypatch.setattr(agent, "_say", lambda _: True)
    own, polls = agent._Agent("n1", Order(60), watch_stdin=False), iter([None, 0])
    monkeypatch.setattr(agent.select, "select", lambda *_: setattr(own, "cut_short", "it was stopped") or ([],))

    own._watch(SimpleNamespace(poll=lambda: next(polls)), agent.Sender(tmp_path / "result.json"))

    assert own.cut_short == "it was stopped"
