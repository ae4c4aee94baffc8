"""`gpuaccept diff`"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.record.fleet import FLEET
from pytest_gpuaccept.record.folder import RESULT, write_whole
from pytest_gpuaccept.record.verdict import EXIT_OK, EXIT_REJECTED
from pytest_gpuaccept.results.diff import compare, describe
from pytest_gpuaccept.results.drift import drift
from pytest_gpuaccept.results.drift_report import DRIFT_PAGE, describe_drift, render_drift_page
from pytest_gpuaccept.results.folders import folder_of, refuse_within, run_at
from pytest_gpuaccept.results.shifts import TOLERANCE
from pytest_gpuaccept.spec import units


def _tolerance(typed: str) -> float:
    try:
        return units.parse(typed, "%") / 100
    except ValueError:
        raise BadInput(f"--tolerance: '{typed}' is not a percentage of zero or more. Write it like 5.") from None


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line).replace("\n", "\\n"))


def _is_one_node(given: Path) -> bool:
    """Any other folder is searched for records, as by `gpuaccept fleet report`."""
    return (folder_of(given) / RESULT).exists() or (given.is_file() and given.name != FLEET)


def _diff_fleets(options: argparse.Namespace) -> int:
    before, after, tolerance = folder_of(options.before), folder_of(options.after), _tolerance(options.tolerance)
    for folder in (before, after) if options.out else ():
        refuse_within(options.out, folder)
    found = drift(before, after, tolerance, common=options.common)
    *lines, verdict = describe_drift(found, verbose=options.verbose)
    if options.out:
        try:
            options.out.mkdir(parents=True, exist_ok=True)
            write_whole(options.out / DRIFT_PAGE, render_drift_page(found, tolerance))
        except OSError as error:
            raise BadInput(f"cannot write the page to {options.out}: {error.strerror}.") from None
        lines.append(f"Page: {options.out / DRIFT_PAGE}")
    _print([*lines, verdict])
    return EXIT_REJECTED if found.is_regression else EXIT_OK


def _diff(options: argparse.Namespace) -> int:
    if _is_one_node(options.before) != _is_one_node(options.after):
        other = options.after if _is_one_node(options.before) else options.before
        raise BadInput(
            f"{other} has no {RESULT} of its own. A and B must both be fleets, or both be one node's folder."
        )
    if not _is_one_node(options.before):
        return _diff_fleets(options)
    before, after = run_at(options.before), run_at(options.after)
    if not before.checks:
        raise BadInput(f"{options.before} holds no checks to compare with: {before.unfinished or before.summary}")
    if options.out:
        raise BadInput("--out writes the page of two fleets, and these are single nodes. Leave it out.")
    found = compare(before, after, _tolerance(options.tolerance), common=options.common)
    _print(describe(before, after, found, verbose=options.verbose))
    return EXIT_REJECTED if found.is_regression else EXIT_OK


def add_to(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    about = "what changed between two runs of a node or a fleet; exit 1 if the second is worse"
    add = (command := add_command("diff", help=about, description=about)).add_argument
    add("before", type=Path, metavar="A", help="the folder of the run to compare with, such as the last good image's")
    add("after", type=Path, metavar="B")
    add("--tolerance", default=f"{100 * TOLERANCE:g}", metavar="PERCENT", help="less is noise (default: %(default)s)")
    add("--common", action="store_true", help="compare only what both runs' plans measure")
    add("-v", "--verbose", action="store_true", help="a line for each figure that moved, not only for each part")
    add("--out", type=Path, metavar="DIR", help=f"for two fleets: also write the page DIR/{DRIFT_PAGE}")
    command.set_defaults(run=_diff)
