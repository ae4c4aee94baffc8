"""`gpuaccept fleet run`, `retest` and `report`"""

import argparse
import shutil
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.cli.launching import hosts_of, launching_of
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.assessment.node_labels import Marking
from pytest_gpuaccept.fleet.commands import Ending, FleetCommand
from pytest_gpuaccept.fleet.launchers.base import Launcher
from pytest_gpuaccept.fleet.running.control import launcher_of
from pytest_gpuaccept.fleet.running.progress import say
from pytest_gpuaccept.fleet.transport.input_files import InputFiles
from pytest_gpuaccept.record.fleet import JOURNAL
from pytest_gpuaccept.record.verdict import EXIT_INTERRUPTED
from pytest_gpuaccept.reports.fleet_summary import summary
from pytest_gpuaccept.runs.journal import Settings
from pytest_gpuaccept.simulation.fleet import SimulatedFleet
from pytest_gpuaccept.spec.plan import burn_in_length


def _launcher(settings: Settings, given: InputFiles) -> Launcher:
    if settings.faults and not settings.simulate:
        raise BadInput("--fault is for a rehearsal. Add --simulate SKU.")
    return SimulatedFleet(launcher_of(settings), settings, given) if settings.simulate else launcher_of(settings)


def _command(options: argparse.Namespace) -> FleetCommand:
    typed = {name: value for name in Settings.__struct_fields__ if (value := getattr(options, name, None))}
    marking = Marking(options.label, options.taint) if options.label or options.taint else None
    typed |= launching_of(options)
    if getattr(options, "burn_in", None) is not None:
        typed["burn_in_s"] = burn_in_length(options.burn_in, "--burn-in")
    return FleetCommand(typed, _launcher, options.sign, options.scheduler, options.drain, marking)


def _print(options: argparse.Namespace, ending: Ending, out: Path) -> int:
    shown = replace(ending.fleet, commands=[]) if options.drain else ending.fleet
    *lines, verdict = summary(shown, out, shutil.get_terminal_size((120, 24)).columns)
    say("\n".join(["", *lines, *ending.drained, verdict]))
    return ending.fleet.exit_code if ending.finished else EXIT_INTERRUPTED


def run(options: argparse.Namespace) -> int:
    if options.resume and ((options.out / JOURNAL).exists() or not (options.hosts or options.selector)):
        return _print(options, _command(options).go_on(options.out), options.out)
    return _print(options, _command(options).start(options.out, hosts_of(options)), options.out)


def retest(options: argparse.Namespace) -> int:
    ending = _command(options).go_on(options.folder, retest=True, whole=options.whole, repaired=options.repaired)
    return _print(options, ending, options.folder)


def report(options: argparse.Namespace) -> int:
    out = options.out or options.folder
    return _print(options, _command(options).report(options.folder, out), out)
