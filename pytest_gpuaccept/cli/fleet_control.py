"""`gpuaccept fleet preflight`, `status`, `stop` and `drop`"""

import argparse
from collections import defaultdict
from pathlib import Path

from pytest_gpuaccept.cli.launching import hosts_of, launching_of
from pytest_gpuaccept.cli.table import print_table
from pytest_gpuaccept.core.text import brief, counted
from pytest_gpuaccept.fleet.running.control import Request, has_controller
from pytest_gpuaccept.fleet.running.engine import Reply
from pytest_gpuaccept.fleet.running.progress import say, states
from pytest_gpuaccept.fleet.running.single_orders import on_each
from pytest_gpuaccept.fleet.running.stopping import STOPPING_S, end_tasks
from pytest_gpuaccept.fleet.stages.nodes import PREFLIGHT_S
from pytest_gpuaccept.fleet.transport.order import Order
from pytest_gpuaccept.record.verdict import EXIT_INCOMPLETE, EXIT_OK
from pytest_gpuaccept.runs.journal import Settings, read_journal
from pytest_gpuaccept.spec.hosts import fold


def preflight(options: argparse.Namespace) -> int:
    settings = Settings(hosts=hosts_of(options), **launching_of(options))
    ready = defaultdict(list)

    def arrive(host: str, reply: Reply) -> None:
        if reply.problem:
            say(f"{host}: {reply.problem.sentence}\n    {reply.problem.fix}")
        elif reply.hello:
            ready[reply.hello.gpus].append(host)

    on_each(settings, Order(settings.timeout_s or PREFLIGHT_S), Path(), arrive)
    for gpus, hosts in ready.items():
        say(f"Ready, with {counted(gpus, 'GPU')} on the PCI bus: {fold(hosts)}")
    count = sum(map(len, ready.values()))
    say(f"{count} of {counted(len(settings.hosts), 'host')} ready.")
    return EXIT_OK if count == len(settings.hosts) else EXIT_INCOMPLETE


def status(options: argparse.Namespace) -> int:
    journal, alive = read_journal(options.folder), has_controller(options.folder)
    tasks = [task for task in journal.tasks.values() if task.kind != "preflight"]
    rows = [(t.id, t.state, brief(fold(t.hosts), 40), t.job_id or "", brief(t.note, 90)) for t in tasks]
    print_table([("TASK", "STATE", "NODES", "JOB", "NOTE"), *rows])
    gone = "No controller is running. Go on with `gpuaccept fleet run --resume`."
    ended = "It has ended." if journal.finished else gone
    print(f"Tasks: {states(journal)}. {'It is running.' if alive else ended}")
    return EXIT_OK


def _end(options: argparse.Namespace, state: Request) -> int:
    if not end_tasks(options.folder, options.tasks, state, options.site_arguments or ()):
        say(f"The controller has not reacted within {STOPPING_S} s. See `gpuaccept fleet status`.")
        return EXIT_INCOMPLETE
    say(f"Tasks: {states(read_journal(options.folder))}.")
    return EXIT_OK


def stop(options: argparse.Namespace) -> int:
    return _end(options, "stopped")


def drop(options: argparse.Namespace) -> int:
    return _end(options, "dropped")
