"""The options that say how to reach hosts, for `fleet` and `profile`."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytest_gpuaccept.core import text
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.once import Once
from pytest_gpuaccept.fleet.launchers import LAUNCHERS, launcher_class
from pytest_gpuaccept.spec import units
from pytest_gpuaccept.spec.hosts import expand

_MOST_CHARACTERS = 1 << 20


def host_list(typed: str) -> list[str]:
    try:
        listed = text.read(Path(typed[1:]).expanduser(), _MOST_CHARACTERS) if typed.startswith("@") else typed
        return list(expand(listed))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _seconds(typed: str) -> float:
    try:
        if seconds := units.parse(typed, "s"):
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{typed}' is not a time such as 90, 20min or 2h.")


def _count(typed: str) -> int:
    if not typed.isdecimal() or not int(typed):
        raise argparse.ArgumentTypeError(f"'{typed}' is not a number of 1 or more.")
    return int(typed)


def _pod_template(typed: str) -> dict[str, Any]:
    from pytest_gpuaccept.fleet.launchers.kubernetes.template import read_template

    return read_template(Path(typed).expanduser())


def _selected(options: argparse.Namespace) -> list[str]:
    from pytest_gpuaccept.fleet.launchers.kubernetes.kubectl import selected_nodes

    if options.via != "kubernetes" or options.hosts:
        raise BadInput("--selector needs --via kubernetes, and takes the place of --hosts.")
    return selected_nodes(options.selector, options.site_arguments or ())


def add_hosts(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--hosts", action=Once, type=host_list, metavar="LIST|@FILE", help=meaning)


def add_site_arguments(add: Callable[..., object], meaning: str) -> None:
    add("--site-arg", action="append", dest="site_arguments", metavar="ARG", help=meaning)


def add_launching(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reaching the hosts").add_argument
    add("--via", choices=tuple(LAUNCHERS), help="default: ssh. `local` is for rehearsals")
    add_site_arguments(add, "for ssh, sbatch, srun, qsub or kubectl, as in --site-arg=--partition=gpu")
    add("--image", help="for Kubernetes: the container image, which holds this package")
    add("--pod-template", type=_pod_template, metavar="FILE", help="for Kubernetes: what the site's pods need")
    add("--setup", action="append", metavar="LINE", help="a shell line to run first, such as 'module load cuda'")
    add("--python", metavar="PATH", help="the nodes' Python. Default: this one's path if they have it, else python3")
    add("--fanout", type=_count, metavar="N", help="how many tasks run at once (default: 128)")
    add("--timeout", type=_seconds, dest="timeout_s", metavar="TIME", help="for each task. Default: by its estimate")
    add("--queue-timeout", type=_seconds, dest="queue_timeout_s", metavar="TIME", help="for a queued job (default: 1h)")


def launching_of(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were typed, by their names in the settings."""
    names = (
        "via",
        "site_arguments",
        "setup",
        "python",
        "fanout",
        "timeout_s",
        "queue_timeout_s",
        "image",
        "pod_template",
    )
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def hosts_of(options: argparse.Namespace) -> list[str]:
    """Within a job, its own nodes are the default."""
    if getattr(options, "selector", None) is not None:
        return _selected(options)
    if options.hosts:
        return list(options.hosts)
    try:
        if listed := launcher_class(options.via or "ssh").hosts_of_this_job():
            return host_list(listed)
    except argparse.ArgumentTypeError as error:
        raise BadInput(f"the nodes of this job cannot be read: {error}") from None
    raise BadInput("name the nodes, as in --hosts 'gpu[001-128]'.")
