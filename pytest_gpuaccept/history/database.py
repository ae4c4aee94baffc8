"""The SQLite file. It is a stored format: a change to tables.sql needs a new version, and a migration."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.history.entry import Entry, Layout

VERSION = 1
_APPLICATION_ID = 0x47505541  # "GPUA"
_WAIT_S = 600  # For another command that is writing.


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _sha256(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()


class _Worth(NamedTuple):
    """Of a run's copies the best is kept, in this order."""

    amendments: int  # By its fleet.
    is_in_its_fleet: bool
    is_sealed: bool


class FleetRun(NamedTuple):
    """Known by the digests of its nodes' first and last records."""

    first_run: str
    last_run: str
    tasks: int  # In all attempts. Of two copies, the one with more is the later.
    failed: object
    jobs: object


class Folder(NamedTuple):
    path: str
    fingerprint: str
    entries: list[Entry]
    fleet_runs: list[FleetRun]
    problems: list[str]


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.sql = connection
        self._layouts: dict[Layout, int] = {}

    def one(self, query: str, *values: object) -> object:
        """The first value of the first row, or None."""
        return (self.sql.execute(query, values).fetchone() or [None])[0]

    @contextlib.contextmanager
    def transaction(self, *, writes: bool) -> Iterator[None]:
        """A kill leaves all of it or none."""
        with self.sql:
            self.sql.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield

    def _insert(self, table: str, **values: object) -> int:
        marks = ", ".join("?" * len(values))
        query = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})"
        return self.sql.execute(query, list(values.values())).lastrowid or 0

    def _hardware(self, entry: Entry) -> int:
        node = entry.hardware
        if isinstance(
            known := self.one("SELECT id FROM hardware WHERE sha256 = ?", key := _sha256([entry.kind, node])), int
        ):
            return known
        new = self._insert("hardware", sha256=key, kind=entry.kind, identity=_json(node))
        self.sql.executemany("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?, ?)", ((new, *part) for part in entry.parts))
        return new

    def _layout(self, layout: Layout) -> int:
        if layout in self._layouts:
            return self._layouts[layout]
        measured = sorted(layout.measured)
        key = _sha256([layout.columns, measured, layout.clauses])
        if not isinstance(found := self.one("SELECT id FROM layouts WHERE sha256 = ?", key), int):
            found = self._insert("layouts", sha256=key, measured=_json(measured), clauses=_json(layout.clauses))
            rows = ((found, position, *column) for position, column in enumerate(layout.columns))
            self.sql.executemany("INSERT INTO columns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        return self._layouts.setdefault(layout, found)

    def _has_a_better_copy(self, entry: Entry) -> bool:
        columns = "json_array_length(record, '$.replaces') - 1, fleet_command IS NOT NULL, sealed"
        stored = self.sql.execute(f"SELECT {columns} FROM runs WHERE sha256 = ?", [entry.sha256]).fetchone()
        run = entry.run
        return bool(stored) and _Worth(*stored) > _Worth(
            len(run.record.replaces), bool(run.fleet_command), run.is_sealed
        )

    def _forget_earlier_readings(self, entry: Entry, folder: str) -> None:
        """Of the same damage in a folder that has moved, or of the same run while it was still going."""
        run = entry.run
        same = "DELETE FROM runs WHERE host = :host AND started = :started AND plan = :plan AND "
        values = {"host": run.host, "started": run.record.started, "plan": run.record.plan}
        if run.damage:
            self.sql.execute(
                same + "damage = :damage AND folder <> :folder", values | {"damage": run.damage, "folder": folder}
            )
        else:
            self.sql.execute(same + "NOT finished AND NOT sealed AND damage IS NULL", values)

    def _add(self, entry: Entry, folder: str) -> bool:
        """Returns whether it is new."""
        if self._has_a_better_copy(entry):
            return False
        run, record = entry.run, entry.record
        known_as = self.one("SELECT id FROM runs WHERE sha256 = ?", entry.sha256)
        self.sql.execute("DELETE FROM runs WHERE id = ?", [known_as])
        self._forget_earlier_readings(entry, folder)
        number = self._insert(
            "runs",
            id=known_as,
            sha256=entry.sha256,
            host=run.host,
            started=record.started,
            misdated=entry.misdated,
            origin=record.label.lower() or "measured",
            verdict=entry.verdict,
            plan=record.plan,
            sku=record.sku.name,
            repaired=record.repaired,
            folder=folder,
            path=printable(str(run.path)),
            finished=not record.unfinished,
            sealed=run.is_sealed,
            damage=run.damage,
            compared=entry.compared,
            fleet_command=run.fleet_command and printable(run.fleet_command),
            hardware=self._hardware(entry),
            layout=self._layout(entry.layout),
            software=_json(entry.software),
            record=_json(record),
        )
        if not run.damage:
            self._insert("figures", run=number, list=_json(entry.figures.tolist()))
        return known_as is None and not run.damage

    def store(self, folder: Folder) -> int:
        """As it is now, within a transaction. Its whole runs of before stay. Returns how many are new."""
        self.sql.execute("DELETE FROM runs WHERE folder = ? AND damage IS NOT NULL", [folder.path])
        self.sql.execute(
            "REPLACE INTO folders VALUES (?, ?, ?)", [folder.path, folder.fingerprint, _json(folder.problems)]
        )
        for first, last, tasks, failed, jobs in folder.fleet_runs:
            if not self.one("SELECT tasks > ? FROM fleet_runs WHERE first_run = ?", tasks, first):
                row = first, last, tasks, _json(failed), _json(jobs)
                self.sql.execute("REPLACE INTO fleet_runs VALUES (?, ?, ?, ?, ?)", row)
        return sum(self._add(entry, folder.path) for entry in folder.entries)

    def fingerprint(self, folder: str) -> object:
        return self.one("SELECT fingerprint FROM folders WHERE path = ?", folder)

    def digests_from(self, folder: str) -> set[str]:
        query = "SELECT value FROM runs, json_each(record, '$.replaces') WHERE folder = ?"
        return {digest for (digest,) in self.sql.execute(query, [folder])}

    def _is_empty(self) -> bool:
        return not self.one("SELECT count(*) FROM sqlite_master") and not self.one("PRAGMA application_id")

    def prepare(self, name: str) -> None:
        if self._is_empty():
            with self.transaction(writes=True):
                if self._is_empty():  # Another command may have been first.
                    for statement in Path(__file__).with_name("tables.sql").read_text().split(";\n"):
                        self.sql.execute(statement)
                    self.sql.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    self.sql.execute(f"PRAGMA user_version = {VERSION}")
        if self.one("PRAGMA application_id") != _APPLICATION_ID:
            raise BadInput(f"{name} is another program's database. Name another file with --db.")
        if (version := self.one("PRAGMA user_version")) != VERSION:
            raise BadInput(f"{name}: a history of version {version}, from a newer release. Upgrade pytest-gpuaccept.")
        self.sql.execute("PRAGMA foreign_keys = ON")


@contextlib.contextmanager
def opened(file: Path | None) -> Iterator[Database]:
    """Without a file, a temporary one."""
    name = str(file or "the temporary database")
    try:
        if file and not file.parent.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(file.absolute() if file else "", timeout=_WAIT_S, isolation_level=None)
        with contextlib.closing(connection):
            (database := Database(connection)).prepare(name)
            yield database
    except (sqlite3.Error, msgspec.DecodeError) as error:
        raise BadInput(f"{name}: cannot be used as a history: {error}.") from None
