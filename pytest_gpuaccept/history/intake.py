"""Takes the runs below some folders into the database. A folder that has not changed is not read again."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, printable
from pytest_gpuaccept.history.database import Database
from pytest_gpuaccept.history.entry import Entry
from pytest_gpuaccept.record.fleet import FLEET, JOURNAL
from pytest_gpuaccept.record.folder import RESULT, SUMS
from pytest_gpuaccept.record.history import Problem
from pytest_gpuaccept.results.folders import folder_of
from pytest_gpuaccept.runs.between_nodes import Account
from pytest_gpuaccept.runs.homes import homes
from pytest_gpuaccept.runs.journal import NODES, Journal, trusted_journal
from pytest_gpuaccept.runs.reading import Found, search
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.hosts import fold

_RUNS_IN_A_TRANSACTION = 200  # Each one waits for the disk, and a prolog leaves thousands of folders.


class _Folder(NamedTuple):
    name: str
    fingerprint: str
    entries: list[Entry]
    problems: list[str]


@dataclass
class Intake:
    new_runs: int = 0
    problems: list[Problem] = field(default_factory=list)  # Those that are no one folder's, and so are not stored.

    def cannot_read(self, error: OSError) -> None:
        self.problems.append(
            Problem("not read", printable(str(error.filename)), f"It cannot be read: {error.strerror}.")
        )


def _fingerprint(home: Found) -> str:
    """Any write changes a file's ctime, which nobody can set back."""
    files = [*home.records, *home.emptied, *(folder / JOURNAL for folder in (*home.journals, *home.moved_aside))]
    files += [*(file.with_name(SUMS) for file in files), *(folder / SUMS for folder in home.seals)]
    digest = hashlib.sha256()
    for file in files:
        digest.update(bytes(file))
        with contextlib.suppress(OSError):
            status = file.lstat()
            digest.update(f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
    return digest.hexdigest()


def _journals(home: Found, problems: list[str]) -> dict[Path, Journal]:
    journals = {}
    for folder in (*home.moved_aside, *home.journals):
        try:
            journals[folder] = trusted_journal(folder)
        except BadInput as error:
            if folder.exists() or not home.archived:
                problems.append(printable(f"What it found between nodes is not known: {error}"))
    return journals


def _without_a_record(account: Account) -> Iterator[str]:
    for folder in (folder for folder in account.found.journals if folder in account.journals):
        journal = account.journals[folder]
        absent = [host for host in journal.settings.hosts if host not in account.by_host]
        if absent and not account.found.archived:
            yield printable(f"Its fleet run has no record of {brief(fold(absent), 300)}.")
        if not journal.finished:
            yield "Its fleet run has not finished."


def _mark_compared(entries: list[Entry], journals: dict[Path, Journal]) -> None:
    """A fleet enters its comparisons of a node only when they fail."""
    for folder in (folder for folder, journal in journals.items() if journal.finished):
        own = [each for each in entries if each.run.path.parent.parent == folder / NODES and not each.run.damage]
        kinds = Counter(entry.kind for entry in own)
        for entry in own:
            entry.compared = kinds[entry.kind]


def _read(home: Found, problems: list[str]) -> list[Entry]:
    read: dict[Run, Entry] = {}

    def cut_down(run: Run) -> None:
        read[run] = Entry(run)

    account = Account(home, _journals(home, problems), home.by_host(cut_down))
    problems += _without_a_record(account)
    entries = []
    for runs in account.by_host.values():
        own = [read.get(run) or Entry(run) for run in runs]
        for earlier, later in pairwise(entry for entry in own if entry.sha256):
            if earlier.run.record.label == later.run.record.label:
                later.follows = earlier.sha256
        entries += own
    for entry in entries:
        entry.add_what_its_fleet_found()
    _mark_compared(entries, account.journals)
    return entries


def _homes_below(paths: Sequence[Path], intake: Intake) -> Iterator[Found]:
    folders: dict[Path, None] = {}
    for path in paths:
        if path.is_file() and path.name not in (RESULT, FLEET):
            intake.problems.append(Problem("not read", printable(str(path)), "It is a file, and no folder of results."))
        else:
            folders[folder_of(path).resolve()] = None
    for folder in (folder for folder in folders if not any(parent in folders for parent in folder.parents)):
        found = search(folder, on_error=intake.cannot_read)
        for link in found.links:
            if not any(link.resolve().is_relative_to(each) for each in folders):
                why = "It is a link, and links are not followed. If it leads to results, name it too."
                intake.problems.append(Problem("not read", printable(str(link)), why))
        yield from homes(found)


def take_in(paths: Sequence[Path], database: Database) -> Intake:
    """A folder is stored together with its fingerprint. So after a kill it is either whole, or it is read again."""
    intake = Intake()
    waiting: list[_Folder] = []

    def store() -> None:
        with database.transaction(writes=True):
            intake.new_runs += sum(database.store(*folder) for folder in waiting)
        waiting.clear()

    runs = 0
    for home in _homes_below(paths, intake):
        name, fingerprint = printable(str(home.top)), _fingerprint(home)
        if database.fingerprint(name) == fingerprint:
            continue
        home.archived = database.digests_from(name)
        problems: list[str] = []
        waiting.append(_Folder(name, fingerprint, _read(home, problems), problems))
        runs += len(waiting[-1].entries)
        if runs >= _RUNS_IN_A_TRANSACTION:
            store()
            runs = 0
    if waiting:
        store()
    return intake
