"""`gpuaccept profile`"""

import argparse
from collections.abc import Callable
from pathlib import Path

from pytest_gpuaccept.cli.launching import add_hosts, add_launching, hosts_of, launching_of
from pytest_gpuaccept.cli.monitor import command_of
from pytest_gpuaccept.core.errors import BadInput

_USUAL_LIMIT_S = 3600


def _on_hosts(options: argparse.Namespace, command: list[str]) -> int:
    """Each host's report is copied to DIR/HOST. The exit code is the highest."""
    from pytest_gpuaccept.fleet.running.single_orders import fetch_from_each
    from pytest_gpuaccept.fleet.transport.order import OUT_FOLDER, Order
    from pytest_gpuaccept.runs.journal import Settings

    settings = Settings(hosts=hosts_of(options), **launching_of(options))
    own = [f"--out={OUT_FOLDER}", f"--top={options.top}", *(f"--nsys={each}" for each in options.nsys)]
    arguments = ["-m", "pytest_gpuaccept", "profile", *own, "--", *command]
    order = Order(settings.timeout_s or _USUAL_LIMIT_S, arguments, folder=str(Path.cwd()))
    return fetch_from_each(settings, order, options.out)


def _profile(options: argparse.Namespace) -> int:
    from pytest_gpuaccept.monitor.profiling import profile

    if not (command := command_of(options)):
        raise BadInput("name the command to profile: gpuaccept profile --out DIR -- COMMAND...")
    if options.top < 1:
        raise BadInput("--top must be 1 or more.")
    if options.hosts or launching_of(options):
        return _on_hosts(options, command)
    return profile(command, options.out, options.nsys, options.top)


def add_to(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_command(
        "profile",
        help="run a command under Nsight Systems, and list its top kernels and copies",
        usage="%(prog)s --out DIR [--top N] [--nsys=OPTION] [--hosts LIST [--via LAUNCHER]] -- COMMAND...",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the report and its summary")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="how many kernels to list (default: 10)")
    parser.add_argument(
        "--nsys", action="append", default=[], metavar="OPTION", help="for `nsys profile`, as in --nsys=--delay=60"
    )
    add_hosts(parser, "run it there, for an hour at most, and copy the report here")
    add_launching(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND")
    parser.set_defaults(run=_profile)
