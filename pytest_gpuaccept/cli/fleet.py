"""The options of `gpuaccept fleet`. What it does is imported only when it runs."""

import argparse
import importlib
from collections.abc import Callable
from pathlib import Path

from pytest_gpuaccept.cli.launching import add_hosts, add_launching, add_site_arguments
from pytest_gpuaccept.core.once import Once

_HOSTS = "such as 'gpu[001-128]'. Default within a job: its nodes"


def _command(add_command: Callable[..., argparse.ArgumentParser], target: str, meaning: str) -> argparse.ArgumentParser:
    module, name = target.split(":")
    parser = add_command(name, help=meaning, description=f"{meaning[0].upper()}{meaning[1:]}.")
    parser.set_defaults(run=lambda options: getattr(importlib.import_module(f"{__package__}.{module}"), name)(options))
    return parser


def _add_judging(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the verdict").add_argument
    add("--siblings", choices=("robust", "cnp"), help="the rule for outliers. Default: the plan's")
    add("--waivers", action=Once, type=Path, metavar="FILE", help="signed-off exceptions")
    add("--sign", type=Path, metavar="KEY", help="sign the folder's seal with this SSH key")
    add("--scheduler", choices=("slurm", "pbs", "kubernetes"), help="whose commands take a node out of service")
    add("--drain", action="store_true", help="run those commands for the unfit nodes")
    add("--label", action="store_true", help="label the Kubernetes nodes with their verdict, plan and time")
    add("--taint", action="store_true", help="taint the unfit Kubernetes nodes")


def _add_for_nodes(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--checks", type=Path, action="append", default=[], metavar="PATH", help="your own checks, sent to the nodes")
    meaning = "in a rehearsal, as in gpu[003,017]:slow-fabric. `gpuaccept faults` lists them"
    add("--fault", action="append", default=[], dest="faults", metavar="HOSTS:FAULT", help=meaning)
    add("pytest_arguments", nargs="*", default=[], metavar="-- ARG", help="further arguments for each node's pytest")


def _add_run(parser: argparse.ArgumentParser) -> None:
    add_hosts(parser, _HOSTS)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the nodes' results and the report")
    add("--plan", metavar="NAME|FILE", help="default: standard")
    add("--burn-in", action=Once, metavar="TIME", help="how long the plan's burn-in and soak each last, such as 8h")
    add("--sku", action=Once, metavar="NAME|FILE|DIR", help="or a folder of SKUs. Default: a shipped one")
    add("--strict", action="store_true", help="warnings fail, and everything in the plan is required")
    add("--fabric", choices=("pairs", "all-pairs", "off"), help="how to test between nodes. Default: the plan's")
    rails = "whose rails to test with ib_write_bw. Default: all in the plan full, otherwise slow-pairs"
    add("--rails", choices=("all", "slow-pairs", "off"), help=rails)
    add("--hpl", action="store_true", help="also run HPL across the healthy nodes, through the scheduler's MPI launch")
    add("--resume", action="store_true", help="go on with the run in DIR")
    add("--simulate", metavar="SKU|DIR", help="rehearse on a simulated fleet")
    _add_for_nodes(parser)


def add_to(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    fleet = add_command("fleet", help="accept many nodes, through SSH, Slurm, PBS or Kubernetes")
    add = fleet.add_subparsers(required=True, metavar="COMMAND").add_parser

    _add_run(run := _command(add, "fleet_run:run", "test every node, and then the fabric between them"))
    retest = _command(add, "fleet_run:retest", "repeat what failed in a run, and keep every attempt")
    retest.add_argument("folder", type=Path, metavar="DIR")
    add_hosts(retest, "default: the nodes that were rejected or are incomplete")
    retest.add_argument("--whole", action="store_true", help="run the whole plan on them, not only what failed")
    repaired = "what was done to those nodes, or with 'A+B: NOTE' to the link between two. Give it for each repair"
    retest.add_argument("--repaired", action="append", default=[], metavar="'HOSTS: NOTE'", help=repaired)
    retest.add_argument("--sku", action=Once, metavar="DIR", help="the run's SKUs, with other hosts or new files")
    _add_for_nodes(retest)

    report = _command(add, "fleet_run:report", "judge every result.json below a folder")
    report.add_argument("folder", type=Path, metavar="DIR")
    report.add_argument("--out", type=Path, metavar="OUT", help="default: DIR")
    add_hosts(report, "the nodes that must be there")

    reason = _command(add, "fleet_reason:reason", "print why a node should be out of service, or nothing")
    reason.add_argument("folder", type=Path, metavar="DIR", help="one node's results")

    preflight = _command(add, "fleet_control:preflight", "try every connection, and say what is wrong")
    add_hosts(preflight, _HOSTS)
    for parser in (run, preflight):
        parser.add_argument(
            "--selector", action=Once, metavar="LABELS", help="instead of --hosts: the Kubernetes nodes that match"
        )
    for parser in (run, retest, preflight):
        add_launching(parser)
    for parser in (run, retest, report):
        _add_judging(parser)

    _command(add, "fleet_control:status", "list the tasks of a run").add_argument("folder", type=Path, metavar="DIR")
    stop = _command(add, "fleet_control:stop", "end a run, or some of its tasks, on the nodes too")
    drop = _command(add, "fleet_control:drop", "end tasks for good, so that --resume leaves them out")
    for parser, count in ((stop, "*"), (drop, "+")):
        parser.add_argument("folder", type=Path, metavar="DIR")
        parser.add_argument("tasks", nargs=count, metavar="TASK", help="as `gpuaccept fleet status` names them")
    for parser in (report, stop, drop):
        add_site_arguments(parser.add_argument, "for kubectl, if the run's own are asked for again")
