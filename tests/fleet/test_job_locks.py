"""Jobs across nodes take the load lock. The nodes are this machine, and differ only by their names."""

import contextlib
import os
import sys

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.load_lock import LoadLock
from pytest_gpuaccept.fleet.launchers.direct import Child, DirectLaunch, Local
from pytest_gpuaccept.fleet.running.engine import Engine, Work
from pytest_gpuaccept.fleet.stages import hpl, jobs
from pytest_gpuaccept.fleet.transport.order import HOST_VARIABLE, LOCAL_RANK, MpiOrder, Order, Shell, Slot
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.runs.journal import Journal, Settings
from pytest_gpuaccept.spec.plan import load_plan
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.rail_jobs import job_of

GPUS = {"n1": ["GPU-a", "GPU-b"], "n2": ["GPU-c", "GPU-d"]}
FREE_PARTS = """
import os
from pytest_gpuaccept.core.load_lock import LoadLock
own = {"n1": "ab", "n2": "cd"}[host := os.environ["GPUACCEPT_HOSTNAME"]]
print(host, "free:", [part for part in [f"host {host}", *(f"gpu GPU-{n}" for n in own)] if LoadLock([part]).take()])
"""


class WithMpi(Local):
    """Starts the first rank of each node."""

    has_mpi = True

    def start(self, hosts, order, folder):
        if not isinstance(order, MpiOrder):
            return super().start(hosts, order, folder)
        ranks = {host: self.shell.mpi_rank(order, f"export {HOST_VARIABLE}={host}; {LOCAL_RANK}=0") for host in hosts}
        return DirectLaunch([Child(argv, "", folder / f"{host}.out") for host, argv in ranks.items()])


def engine_in(folder):
    return Engine(WithMpi(Shell(sys.executable)), Journal(settings=Settings(hosts=list(GPUS))), folder)


def run(order, folder):
    """The replies, and all that was printed."""
    ended = []
    engine_in(folder).run([Work(Task("job", "rail", list(GPUS)), order, lambda *own: ended.extend(own))])
    replies, output = ended
    return replies, output + "".join(reply.log for reply in replies.values())


@contextlib.contextmanager
def held(part):
    lock = LoadLock([part])
    assert lock.take()
    try:
        yield
    finally:
        lock.release()


@pytest.fixture(params=["rails", "hpl"])
def order(request):
    """Its program says which parts of its node are free."""
    if request.param == "hpl":
        return MpiOrder(120, [sys.executable, "-c", FREE_PARTS], 2, gpus=GPUS)
    return replace(job_of(n1=["nic"], n2=["nic"]).order(120, GPUS), arguments=["-c", FREE_PARTS])


def test_a_job_holds_each_of_its_nodes_until_it_ends(order, tmp_path):
    with held("host n3"):
        replies, printed = run(order, tmp_path)

    assert "n1 free: []" in printed and "n2 free: []" in printed and not jobs.not_started(replies)
    lock = LoadLock(["host n1", "host n2", "gpu GPU-a", "gpu GPU-d"])
    assert lock.take()
    lock.release()


@pytest.mark.parametrize("part", ["host n2", "gpu GPU-d"])
def test_a_job_does_not_start_beside_another_load(order, tmp_path, part):
    with held(part):
        replies, printed = run(order, tmp_path)

    found = jobs.not_started(replies)
    assert (found.outcome, found.cause) == ("error", "setup") and "n2 free" not in printed
    assert "n2: another gpuaccept run is loading it" in found.message and "retest" in found.action


def test_a_job_waits_for_the_lock_of_one_that_was_cut_off(tmp_path):
    """As over ssh, the load on n2 outlasts its connection. It ends once the next job has started there."""
    engine, ended, lock = engine_in(tmp_path), [], LoadLock(["host n2"])
    cut_off = Order(120, ["-c", "import os, signal; os.kill(os.getppid(), signal.SIGKILL)"])
    engine.run([Work(Task("first", "rail", ["n2"]), cut_off, lambda *_: None)])
    assert lock.take()

    def release_after_hello(_):
        if any(b" hello " in spool.read_bytes() for spool in tmp_path.glob("tasks/second/*.out")):
            lock.release()

    engine.on_change = release_after_hello
    order = Order(120, ["-c", "pass"], locked={"n2": []})
    engine.run([Work(Task("second", "rail", ["n2"]), order, lambda replies, _: ended.append(replies["n2"]))])

    assert not ended[0].problem and ended[0].end.code == 0


def members(**slots):
    return {
        host: jobs.Member(host, "127.0.0.1", "t4", None, None, own, 16 << 30, 2, False) for host, own in slots.items()
    }


def test_ranks_without_gpus_do_not_start_beside_another_load(tmp_path):
    both = list(members(n1={"cpu0": Slot()}, n2={"cpu0": Slot()}).values())

    with held("host n1"), held("host n2"):
        replies, _ = run(jobs.ranks_order(both, "collectives:run", {}, 120), tmp_path)

    assert "n[1-2]: another gpuaccept run is loading it" in jobs.not_started(replies).message


@pytest.fixture
def hpl_on_gpus(tmp_path, monkeypatch):
    """Runs the stage, and returns its check."""
    (program := tmp_path / "hpl.sh").write_text("#!/bin/sh\necho CUDA error: out of memory")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    own = members(**{host: {f"gpu{n}": Slot(uuid) for n, uuid in enumerate(uuids)} for host, uuids in GPUS.items()})

    def stage():
        hpl.run_hpl(group := jobs.NodeGroup(engine_in(tmp_path), load_plan("quick"), load_sku("t4"), own))
        return group.journal.tasks["hpl-2"].check

    return stage


def test_hpl_beside_another_load_is_the_set_ups_fault(hpl_on_gpus):
    with held("gpu GPU-c"):
        check = hpl_on_gpus()

    assert (check.outcome, check.cause) == ("error", "setup") and "n2: another gpuaccept run" in check.message


def test_hpl_whose_ranks_all_land_on_one_machine_is_not_judged(hpl_on_gpus):
    check = hpl_on_gpus()

    assert (check.outcome, check.cause) == ("error", "setup")
    assert "not distinct machines" in check.message and "mpiexec" in check.action
