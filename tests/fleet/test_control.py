"""The fleet's options, its preflight, and the control of a run, with this machine as every host."""

import contextlib
import io
import json
import math
import shlex
import sys
import tarfile
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_gpuaccept.fleet.launchers import LAUNCHERS, direct, slurm
from pytest_gpuaccept.fleet.launchers.direct import Local
from pytest_gpuaccept.fleet.running import engine
from pytest_gpuaccept.fleet.running.control import EVERYTHING, has_controller, in_control, request, take_requests
from pytest_gpuaccept.fleet.running.engine import Reply
from pytest_gpuaccept.fleet.stages import jobs, nodes
from pytest_gpuaccept.fleet.stages.jobs import Member, NoResult
from pytest_gpuaccept.fleet.transport import agent, wire
from pytest_gpuaccept.fleet.transport.order import Order, Shell, Slot
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.seal import inspect, seal
from pytest_gpuaccept.runs.journal import Journal, Settings, read_journal
from pytest_gpuaccept.spec.hosts import expand
from tests.helpers.cloned_runs import A100, answering_with_clones
from tests.helpers.clusters import eventually
from tests.helpers.fleets import Controller, judged

SIMULATED = ("fleet", "run", "--out=out", f"--simulate={A100}")
REHEARSAL = (*SIMULATED, "--hosts=n[1-2]")


@pytest.mark.parametrize(
    ("typed", "hosts"),
    [
        ("n[008-010],x", ["n008", "n009", "n010", "x"]),
        ("r[0-1]b[1,3]", ["r0b1", "r0b3", "r1b1", "r1b3"]),
        ("n1\r\nn1\r\n# spare\r\nn2\r\n", ["n1", "n2"]),
    ],
)
def test_host_lists(typed, hosts):
    assert sorted(expand(typed)) == hosts


@pytest.mark.parametrize("typed", ["$(id)", "a;b'", "-oProxyCommand=x", "n[3-1]", "n[1-", "", "../x", "n[1-99999999]"])
def test_what_is_no_host_list_is_refused_before_anything_starts(cli, tmp_path, typed):
    run = cli("fleet", "run", "--out=out", "--via=local", f"--hosts={typed}")

    assert run.code == 4 and "--hosts" in run.output and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((*REHEARSAL, "--fault=n9:dead"), "n9 is not among --hosts"),
        ((*REHEARSAL, "--fault=n1:slow-gpx"), "slow-gpu"),
        ((*REHEARSAL, "--plan=nothing"), "nothing"),
        ((*REHEARSAL, "--checks=absent.py"), "absent.py does not exist"),
        ((*REHEARSAL, "--drain"), "--scheduler"),
        ((*REHEARSAL, "--timeout=soon"), "not a time"),
        (("fleet", "run", "--out=out", "--hosts=n1", "--via=local", "--fault=n1:dead"), "--simulate"),
        (("fleet", "run", "--out=out", "--resume"), "holds no fleet run"),
        (("fleet", "status", "out"), "holds no fleet run"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(cli, tmp_path, arguments, said):
    run = cli(*arguments)

    assert run.code == 4 and said in run.output and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("before", "said"),
    [
        (None, "it has no Python"),
        ("sys.version_info = (3, 8)", "its Python is too old"),
        ("sys.modules['pytest_gpuaccept'] = None", "the package is missing"),
        ("import pytest_gpuaccept as p; p.__version__ = '0.0.1'", "it has another version"),
    ],
)
def test_the_preflight_says_what_is_wrong_with_a_nodes_python(cli, tmp_path, before, said):
    if before:
        code = shlex.quote(f"import sys; {before}; exec(sys.argv.pop(1))")
        (tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -c {code} "$2" "$3"\n')
        (tmp_path / "python").chmod(0o755)

    run = cli("fleet", "preflight", "--hosts=n1", "--via=local", "--python", tmp_path / "python")

    assert run.code == 10 and f"n1: {said}" in run.output and "--python" in run.output


def test_a_set_up_line_that_fails_is_named_and_its_secret_is_not_stored(cli, tmp_path):
    lines = ("--setup=export API_TOKEN=hunter2-and-more", "--setup=echo no such module >&2; false")

    run = judged(cli("fleet", "run", "--out=out", "--hosts=n1", "--via=local", *lines))

    assert "set-up line 2 failed. It printed: no such module" in run.findings("n1")["fleet.launch[node]"]["message"]
    assert not [path for path in run.folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert "give --setup again" in cli("fleet", "run", "--out=out", "--resume").output


def test_a_nodes_time_limit_follows_its_estimate_though_it_prints_none(cli, monkeypatch):
    limits_s, start = [], Local.start

    def noting(self, hosts, order, folder):
        limits_s.append(order.limit_s)
        return start(self, hosts, order, folder)

    monkeypatch.setattr(Local, "start", noting)
    monkeypatch.setattr(wire, "_extract", without_the_log(wire._extract))

    run = judged(cli(*SIMULATED, "--hosts=n1", "--plan=quick"))

    assert run.code == 0 and "estimated duration on real nodes" in run.output
    assert limits_s[0] == nodes.PREFLIGHT_S and 1200 < limits_s[1] < nodes._UNKNOWN_LIMIT_S


def without_the_log(extract):
    def extract_and_remove(archive, into):
        extract(archive, into)
        (into / "log.txt").unlink()

    return extract_and_remove


def test_a_new_launcher_takes_one_line_of_registration(cli, monkeypatch):
    monkeypatch.setitem(LAUNCHERS, "ours", "direct:Local")

    assert "1 of 1 host ready" in cli("fleet", "preflight", "--hosts=n1", "--via=ours").output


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


def test_a_simulated_run_that_ends_as_it_starts_is_no_node_of_another_name(gpuaccept, monkeypatch):
    monkeypatch.setenv("GPUACCEPT_HOSTNAME", "n7")

    assert gpuaccept(simulate="t4", plan="absent").record["node"]["hostname"] == "n7"


@pytest.mark.slow
def test_a_delivery_goes_through_failure_retest_and_waiver_with_the_users_own_files(cli, tmp_path):
    (tmp_path / "base.yaml").write_text(f"extends: {A100}\nlimits:\n  pcie.h2d: {{min: 22 GB/s, source: contract}}")
    (tmp_path / "ours.yaml").write_text("name: ours\nextends: base.yaml")
    (tmp_path / "plan.yaml").write_text("checks: [inventory, pcie.host_to_device]\nfabric: pairs")
    (tmp_path / "w.yaml").write_text(
        "- {node: n1, check: 'pcie.host_to_device[*]', reason: known, approver: Operations, expires: 2099-01-01}"
    )

    first = judged(cli(*REHEARSAL, "--sku=ours.yaml", "--plan=plan.yaml", "--fault=n[1-2]:slow-h2d"))
    assert first.having("rejected") == ["n1", "n2"] and "contract" in first.output
    for name in ("base", "ours", "plan"):
        (tmp_path / f"{name}.yaml").unlink()
    on_paper = judged(cli("fleet", "report", "out", "--waivers=w.yaml"))
    assert on_paper.verdicts["n1"] == "incomplete" and "not been tested with other nodes" in on_paper.output
    run = judged(cli("fleet", "retest", "out", "--fault=n2:none"))

    assert run.code == 0, run.output
    assert [(node["sku"], node["flaky"], len(node["attempts"])) for node in run.nodes.values()] == [
        ("ours", False, 2),
        ("ours", True, 2),
    ]
    assert {check["outcome"] for check in run.findings("n1").values()} >= {"waived"}


def heard(tmp_path, lines):
    (tmp_path / "n1.out").write_bytes(b"Welcome\n" + b"".join(b"0: " + line for line in lines))
    (listener := wire.Listener(["n1"], tmp_path)).catch_up()
    return listener.outputs["n1"]


def test_files_arrive_among_other_output_and_only_whole(tmp_path):
    (sent := tmp_path / "sent").mkdir()
    (sent / "file").write_bytes(content := Path(sys.executable).read_bytes()[:20_000])
    (sent / "link").symlink_to("/etc/passwd")
    lines = list(wire.closing_lines("n1", sent, 0))

    assert not heard(tmp_path, lines[1:]).unpack(tmp_path / "cut") and not (tmp_path / "cut").exists()
    assert heard(tmp_path, lines).unpack(tmp_path / "got")
    assert {path.name: path.read_bytes() for path in (tmp_path / "got").iterdir()} == {"file": content}


def test_a_node_cannot_write_outside_its_folder(tmp_path):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name in ("../above", str(tmp_path / "absolute"), "inside"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    packed.seek(0)

    wire._extract(tarfile.open(fileobj=packed), tmp_path / "got")  # noqa: SIM115

    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["inside"]


def job(tmp_path, ranks=2, gpus="ab", boots="ab", logs=("", "")):
    """Two hosts with a GPU each, and what they answered."""
    members, replies = [], {}
    for rank, host in enumerate(("n1", "n2")):
        members.append(Member(host, host, A100, "A100", 1, {"gpu0": Slot(gpus[rank])}, 1, 1, has_rdma=True))
        (out := tmp_path / host / "out").mkdir(parents=True)
        report = {"rank": rank % ranks, "ranks": ranks, "gpu": gpus[rank], "result": {"series": {}}}
        (out / "rank-0.json").write_text(json.dumps(report))
        (out.parent / "log.txt").write_text(logs[rank])
        replies[host] = Reply(out.parent, wire.Hello(host, 1, boots[rank]), wire.End(0, ""))
    return members, replies


@pytest.mark.parametrize(
    ("how", "said"),
    [({"ranks": 1}, "from a group of 1"), ({"gpus": "aa"}, "not distinct"), ({"boots": "aa"}, "not distinct")],
)
def test_a_job_that_was_not_the_one_asked_for_gives_no_result(tmp_path, how, said):
    assert list(jobs.results_of("allreduce", *job(tmp_path / "valid"))) == ["n1/gpu0", "n2/gpu0"]
    with pytest.raises(NoResult) as no_result:
        jobs.results_of("allreduce", *job(tmp_path, **how))

    assert said in no_result.value.finding.message and no_result.value.finding.cause == "setup"


def test_a_crash_is_not_put_down_to_a_plugin_that_nccl_can_do_without(tmp_path):
    log = "Segmentation fault\nn1:1:1 [0] NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file\n"
    members, replies = job(tmp_path, logs=[log, ""])
    replies["n1"].end = wire.End(-11, "")

    with pytest.raises(NoResult) as no_result:
        jobs.results_of("allreduce", members, replies)

    assert no_result.value.finding.cause == "setup" and "Segmentation fault" in no_result.value.finding.message


def test_a_node_on_sockets_is_named_though_the_job_only_hung(tmp_path):
    members, replies = job(tmp_path, logs=[f"n:1:1 [0] NCCL INFO Using network {name}\n" for name in ("IB", "Socket")])
    for reply in replies.values():
        reply.end = wire.End(-15, "", "it had not finished after 5 min")

    with pytest.raises(NoResult) as no_result:
        jobs.results_of("allreduce", members, replies)

    assert (no_result.value.blamed, no_result.value.finding.cause) == (["n2"], "image")


def test_an_error_of_nvls_in_a_log_points_to_fabric_manager(tmp_path):
    warning = "n:1:1 [0] transport/nvls.cc:158 NCCL WARN Cuda failure 1 'invalid argument'\n"
    members, replies = job(tmp_path, logs=["", warning + "a line of the traceback\n" * 50])
    for reply in replies.values():
        reply.end = wire.End(1, "", None)

    with pytest.raises(NoResult) as no_result:
        jobs.results_of("allreduce", members, replies)

    assert no_result.value.finding.cause == "image" and "Fabric Manager" in no_result.value.finding.action


@pytest.mark.parametrize("plugin", ["AWS Libfabric", "Libfabric"])
def test_the_efa_plugin_over_tcp_is_a_fallback_too(tmp_path, plugin):
    log = f"NCCL INFO NET/OFI Selected {{}}\nNCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/{plugin}/0\n"
    logs = [log.format("Provider is efa (found 4 nics)"), log.format("provider is tcp, fabric is 10.0.0.0/16")]

    assert jobs.transport(*job(tmp_path, logs=logs))[1].blamed == ["n2"]


def test_the_ranks_do_not_meet_at_the_controllers_loopback_address(tmp_path):
    (first, second), _ = job(tmp_path)
    members = [replace(first, address="127.0.1.1"), replace(second, address="192.0.2.2")]

    ranks = jobs.ranks_order(members, "collectives:run", {}, 1).ranks

    assert (ranks.address, list(ranks.slots)) == ("192.0.2.2", ["n2", "n1"])


def test_the_ranks_get_neither_a_loopback_interface_nor_settings_that_mislead(tmp_path, monkeypatch):
    """To itself, a Debian node's own name is a loopback address."""
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    monkeypatch.setattr(agent, "interface_towards", lambda address, _: "lo" if address == "n1" else "eth0")

    _, env = agent._torchrun(jobs.ranks_order(job(tmp_path)[0], "a:b", {}, 1).ranks, "n1", tmp_path, tmp_path)

    assert (env["GLOO_SOCKET_IFNAME"], env["NCCL_DEBUG_FILE"]) == ("eth0", "")
    assert "CUDA_LAUNCH_BLOCKING" not in env and "PATH" in env


def test_when_one_node_of_a_job_fails_its_partner_is_not_said_to_have_crashed(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_PARTNER_S", 0)
    code = "import os, sys, time; time.sleep(99) if os.environ['GPUACCEPT_HOSTNAME'] == 'n1' else sys.exit('no route')"
    replies, hosts = {}, ["n1", "n2"]
    work = engine.Work(Task("pair", "pair", hosts), Order(60, ["-c", code]), lambda own, _: replies.update(own))

    engine.Engine(Local(Shell()), Journal(settings=Settings(hosts=hosts)), tmp_path).run([work])

    with pytest.raises(NoResult) as no_result:
        jobs.results_of("allreduce", job(tmp_path / "members")[0], replies)
    assert "on n2, no route" in no_result.value.finding.message


@pytest.mark.parametrize(
    ("state", "usable"),
    [
        ("ALLOCATED+CLOUD+NOT_RESPONDING+POWERING_UP", True),
        ("IDLE+CLOUD+POWERING_DOWN", True),
        ("IDLE+CLOUD+POWERED_DOWN", True),
        ("DOWN+CLOUD+NOT_RESPONDING+POWERING_UP", False),
        ("IDLE+NOT_RESPONDING", False),
        ("MIXED+DRAIN", False),
    ],
)
def test_a_clouds_node_that_slurm_is_starting_is_not_down(state, usable):
    assert (slurm._node_state(f"NodeName=n1\n   State={state} ThreadsPerCore=1").unusable is None) == usable


def test_a_job_that_used_no_network_proves_nothing_of_the_fabric(tmp_path):
    line = "n1:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] [send] via {}\n"

    assert jobs.transport(*job(tmp_path / "a", logs=[line.format("NET/IB/0/GDRDMA")] * 2))[1] is None
    assert "no network" in jobs.transport(*job(tmp_path / "b", logs=[line.format("SHM/direct")] * 2))[1].finding.message
