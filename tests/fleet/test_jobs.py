"""Jobs across nodes: where the ranks meet, and what their replies show."""

import json
from dataclasses import replace

import pytest

from pytest_gpuaccept.fleet.launchers.direct import Local
from pytest_gpuaccept.fleet.running import engine
from pytest_gpuaccept.fleet.running.engine import Reply
from pytest_gpuaccept.fleet.stages import jobs
from pytest_gpuaccept.fleet.stages.jobs import Member, NoResult
from pytest_gpuaccept.fleet.transport import agent, wire
from pytest_gpuaccept.fleet.transport.order import Order, Shell, Slot
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.runs.journal import Journal, Settings
from tests.helpers.cloned_runs import A100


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


def test_a_job_that_used_no_network_proves_nothing_of_the_fabric(tmp_path):
    line = "n1:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] [send] via {}\n"

    assert jobs.transport(*job(tmp_path / "a", logs=[line.format("NET/IB/0/GDRDMA")] * 2))[1] is None
    assert "no network" in jobs.transport(*job(tmp_path / "b", logs=[line.format("SHM/direct")] * 2))[1].finding.message
