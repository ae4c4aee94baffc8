"""The command with which a user sees the same again. `reports/rerun.py` narrows it to some checks."""

import os
import shutil
import sys
from argparse import Namespace
from pathlib import Path

from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.plugin.ids import paths_among
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.reports.rerun import whole_run
from pytest_gpuaccept.spec.plan import IN_FLEET, PLANS
from pytest_gpuaccept.spec.sku import Sku, is_shipped

_SIMULATE = "--gpuaccept-simulate="


def _shortest(program: str) -> str:
    """The program of that name on the PATH may be that of another environment, or there may be none."""
    name = Path(program).name
    return name if shutil.which(name) == program else program


def _program() -> list[str]:
    """As this run was started. `python -m` lets a site's checks import from the working folder."""
    if Path(sys.argv[0]).name == "pytest":
        return [_shortest(sys.argv[0])]
    return [_shortest(sys.executable), "-m", "pytest"]


def _needs_files(record: Record, options: Namespace, sku: Sku) -> bool:
    has_own_sku = record.sku.named and not is_shipped(sku)
    return has_own_sku or record.plan not in PLANS.files or bool(paths_among(options.file_or_dir))


def own_command(record: Record, options: Namespace, sku: Sku, folder: Path) -> list[str]:
    """Unlike the command that settles a failure, it keeps the simulated faults, and all that limited the view."""
    in_fleet = os.environ.get(IN_FLEET) == "1"
    if in_fleet and _needs_files(record, options, sku):  # They are gone from the node when its run has ended.
        return []
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    _, *words = whole_run(record, folder, options.gpuaccept_sku if is_shipped(sku) else None)
    if options.gpuaccept_simulate:
        simulate = _SIMULATE + options.gpuaccept_simulate.removesuffix(":")
        words = [simulate if word.startswith(_SIMULATE) else word for word in words]
    if options.gpuaccept_sysroot:
        words.append(f"--gpuaccept-sysroot={options.gpuaccept_sysroot}")
    if options.gpuaccept_allocation:
        words.append("--gpuaccept-allocation")
    if options.gpuaccept_waivers and not in_fleet:  # Without them, a waived failure would stop the later stages.
        words.append(f"--gpuaccept-waivers={options.gpuaccept_waivers}")
    return [printable(word) for word in (*_program(), *words)]
