"""`gpuaccept history`"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import counted, printable
from pytest_gpuaccept.record.fleet import FLEET, JOURNAL
from pytest_gpuaccept.record.folder import RESULT, SUMS, write_whole
from pytest_gpuaccept.record.history import HISTORY_PAGE
from pytest_gpuaccept.runs.slim import without_collecting


def _refuse_among_results(path: Path, option: str) -> None:
    for folder in (path.resolve(), *path.resolve().parents):
        if any((folder / name).is_file() for name in (RESULT, FLEET, JOURNAL)) and (folder / SUMS).exists():
            raise BadInput(f"{path} is within {folder}, whose seal that would break. Name another place with {option}.")


def _history(options: argparse.Namespace) -> int:
    # Here, since no other command needs numpy.
    from pytest_gpuaccept.history import database, intake, outputs, review

    if not options.paths and not (options.db and options.db.exists()):
        raise BadInput("name the folders that hold the results, or with --db a database that has read them.")
    if missing := [path for path in options.paths if not path.exists()]:
        raise BadInput(f"{missing[0]}: there is no such folder.")
    _refuse_among_results(options.out, "--out")
    if options.db:
        _refuse_among_results(options.db, "--db")
    with without_collecting(), database.opened(options.db) as opened:
        taken = intake.take_in(options.paths, opened)
        with opened.transaction(writes=False):
            found = review.review(opened, taken.problems, options.node, options.serial)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        for name, content in outputs.files_of(found).items():
            write_whole(options.out / name, content)
    except OSError as error:
        raise BadInput(f"cannot write the history to {options.out}: {error.strerror}.") from None
    lines = list(outputs.describe(found, shutil.get_terminal_size((120, 24)).columns))
    if options.db:
        lines.append(f"Database: {options.db}, with {counted(taken.new_runs, 'new run')}")
    print(printable("\n".join([*lines, f"Page: {options.out / HISTORY_PAGE}", found.history.summary])))
    return found.history.exit_code


def add_to(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    about = "what needs attention in many runs over time; exit 1 if something got worse"
    add = (command := add_command("history", help=about, description=about)).add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="folders with runs anywhere below them")
    add("--db", type=Path, metavar="FILE", help="an SQLite file that keeps every run that was read")
    add("--node", metavar="HOST", help="show only this node, with all its figures")
    add("--serial", metavar="SERIAL", help="show only this part, wherever it has been")
    add("--out", type=Path, default=Path(), metavar="DIR", help="for the page and the tables (default: here)")
    command.set_defaults(run=_history)
