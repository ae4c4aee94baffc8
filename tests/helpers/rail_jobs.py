"""One job on the rails of n1 and n2, through a real launcher and with a stand-in for ib_write_bw."""

import shlex
import sys

from pytest_gpuaccept.fleet.running.control import launcher_of
from pytest_gpuaccept.fleet.running.engine import Engine, Work
from pytest_gpuaccept.fleet.stages.rail_replies import report_of, writes_of
from pytest_gpuaccept.fleet.transport.rail_job import End, RailJob
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.runs.journal import Journal, Settings
from tests.helpers.clusters import free_ports
from tests.helpers.stand_ins import PERFTEST_SCRIPT


def job_of(**nics):
    ends = {host: [End(rail, nic) for rail, nic in enumerate(own)] for host, own in nics.items()}
    return RailJob(ends, "127.0.0.1", free_ports(1)[0])


def rates_through(via, folder, *site_arguments, image=None):
    """Should be [[200, 100]]: n1's NIC writes at 200 Gb/s, and n2's at 100."""
    (tool := folder / "ib_write_bw").write_text(PERFTEST_SCRIPT)
    tool.chmod(0o755)
    setup = [f'export PATH={shlex.quote(str(folder))}:"$PATH"']
    reaching = {"via": via, "site_arguments": site_arguments, "image": image}
    settings = Settings(hosts=["n1", "n2"], python=sys.executable, setup=setup, **reaching)
    launcher, replies = launcher_of(settings), {}
    launcher.survey(settings.hosts)
    order = job_of(n1=["nic200"], n2=["nic100"]).order(120)
    work = Work(Task("rails", "rail", settings.hosts), order, lambda own, _: replies.update(own))
    Engine(launcher, Journal(settings=settings), folder).run([work])
    launcher.close()
    reports = {host: report_of(reply) for host, reply in replies.items()}
    return [write.problem or write.gbit_per_s for write in writes_of([0], reports, None)]
