"""The nodes' side of a test of the rails."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_gpuaccept.core.facts import Nic
from pytest_gpuaccept.fleet.stages.rail_replies import writes_of
from pytest_gpuaccept.fleet.transport import rail_job
from pytest_gpuaccept.fleet.transport.rail_job import run_job, write_command
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.probes.tools import Command, Completed, InstalledTools
from pytest_gpuaccept.simulation.tools import perftest_table
from tests.helpers.rail_jobs import job_of, rates_through
from tests.helpers.services import program


class Answering:
    """Tools that print what `answers` holds for their name. A write on the NIC `gone` fails at once."""

    def __init__(self, **answers):
        self.answers, self.ran = answers, []

    def which(self, name):
        return name if name in self.answers else None

    def run(self, command):
        self.ran.append(list(command.argv))
        if "gone" in command.argv:
            return [Completed(command.argv, 1, "", " Unable to find the Infiniband/RoCE device")]
        return [Completed(command.argv, 0, self.answers[command.argv[0]])]


def both(job, folder, *tools):
    with ThreadPoolExecutor() as pool:
        reports = pool.map(lambda host, own: run_job(job, host, folder, Sysroot(folder), own), job.ends, tools)
        return dict(zip(job.ends, reports, strict=True))


@pytest.mark.slow
def test_both_directions_are_measured_and_come_home(tmp_path):
    assert rates_through("local", tmp_path) == [[200, 100]]


def test_a_nic_that_fails_at_once_does_not_spoil_the_next_rail(tmp_path):
    job = job_of(n1=["gone", "mlx5_1"], n2=["mlx5_0", "other_name"])
    tools = [Answering(ib_write_bw=perftest_table("mlx5", 390)) for _ in job.ends]

    first, second = writes_of([0, 1], both(job, tmp_path, *tools), None)

    assert "Unable to find" in first.problem.message and first.problem.cause == "setup"
    assert second.gbit_per_s == [390, 390]
    ports = [[argv[argv.index("-p") + 1] for argv in own.ran] for own in tools]
    assert ports[0] == ports[1] and [argv[-1] == "127.0.0.1" for argv in tools[0].ran] == [True, False] * 2


def test_a_node_without_perftest_does_not_keep_its_partner_waiting(tmp_path):
    reports = both(job_of(n1=["a"], n2=["a"]), tmp_path, having := Answering(ib_write_bw=""), Answering())

    assert [(each.has_perftest, each.problem) for each in reports.values()] == [(True, None), (False, None)]
    assert not having.ran


@pytest.mark.parametrize("host", ["n1", "n2"])
def test_a_partner_that_never_comes_is_reported(host, tmp_path, monkeypatch):
    monkeypatch.setattr(rail_job, "_MEET_S", 0.05)

    report = run_job(job_of(n1=["a"], n2=["a"]), host, tmp_path, Sysroot(tmp_path), Answering(ib_write_bw=""))

    assert "no TCP connection" in report.problem and not report.sent


def test_the_real_perftest_takes_our_options():
    site = {"NCCL_IB_TC": "106", "NCCL_IB_SL": "1", "NCCL_IB_PKEY": "1"}
    argv = write_command(program("ib_write_bw"), Nic("no_such_nic:2", "roce", 2, gid_index=3), 20000, site)

    [done] = InstalledTools(os.environ).run(Command(argv))

    assert "-d no_such_nic -i 2" in (line := " ".join(argv)) and "-x 3 --tclass=106" in line
    assert "Unable to find the Infiniband/RoCE device" in done.stderr and "Parser" not in done.stderr
