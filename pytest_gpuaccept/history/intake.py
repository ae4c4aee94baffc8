"""Takes the runs below some folders into the database. A folder that has not changed is not read again."""

import contextlib
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, printable
from pytest_gpuaccept.history.between_nodes import failed_in, jobs_in
from pytest_gpuaccept.history.clocks import date_by_its_file, date_by_their_fleet
from pytest_gpuaccept.history.database import Database, FleetRun, Folder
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


def _of_a_fleet(folder: Path, journal: Journal, entries: list[Entry]) -> FleetRun | None:
    """Also enters what its nodes' records do not tell: a fleet enters its comparisons there only when they fail."""
    own = [entry for entry in entries if entry.sha256 and entry.run.path.is_relative_to(folder / NODES)]
    date_by_their_fleet(list({entry.run.host: entry for entry in reversed(own)}.values()))
    latest = [entry for entry in own if entry.run.path.parent.parent == folder / NODES and journal.finished]
    kinds = Counter(entry.kind for entry in latest)
    for entry in latest:
        entry.compared = kinds[entry.kind]
    digests = [digest for _, digest in sorted((entry.run.record.started, entry.sha256 or "") for entry in own)]
    if not digests:
        return None
    tasks = len(journal.tasks) + len(journal.earlier_tasks)
    return FleetRun(digests[0], digests[-1], tasks, failed_in(folder, journal), jobs_in(journal))


def _read(home: Found, path: str, fingerprint: str) -> Folder:
    problems: list[str] = []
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
    fleet_runs = [_of_a_fleet(folder, journal, entries) for folder, journal in account.journals.items()]
    for entry in entries:
        entry.add_what_its_fleet_found()
        date_by_its_file(entry)
    return Folder(path, fingerprint, entries, list(filter(None, fleet_runs)), problems)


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
            if not any(Path(os.path.realpath(link)).is_relative_to(each) for each in folders):
                why = "It is a link, and links are not followed. If it leads to results, name it too."
                intake.problems.append(Problem("not read", printable(str(link)), why))
        for archive in found.archives:
            why = "It is an archive. If it holds results, unpack it."
            intake.problems.append(Problem("not read", printable(str(archive)), why))
        yield from homes(found)


def take_in(paths: Sequence[Path], database: Database) -> Intake:
    """A folder is stored together with its fingerprint. So after a kill it is either whole, or it is read again."""
    intake = Intake()
    waiting: list[Folder] = []

    def store() -> None:
        with database.transaction(writes=True):
            intake.new_runs += sum(map(database.store, waiting))
        waiting.clear()

    runs = 0
    for home in _homes_below(paths, intake):
        name, fingerprint = printable(str(home.top)), _fingerprint(home)
        if database.fingerprint(name) == fingerprint:
            continue
        home.archived = database.digests_from(name)
        waiting.append(_read(home, name, fingerprint))
        runs += len(waiting[-1].entries)
        if runs >= _RUNS_IN_A_TRANSACTION:
            store()
            runs = 0
    if waiting:
        store()
    return intake
