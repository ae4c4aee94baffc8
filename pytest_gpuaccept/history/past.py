"""The database's runs as `runs` knows them again, by node and in order."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.core.text import natural_order
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.history.clocks import DAY_S, YEAR_DAYS, time_or_zero
from pytest_gpuaccept.history.database import Database
from pytest_gpuaccept.history.entry import Column, Layout
from pytest_gpuaccept.record.contract import Clause
from pytest_gpuaccept.record.history import Problem
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Record, Verdict
from pytest_gpuaccept.runs.order import in_order, is_in_the_future
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.hosts import without_domain

_RUNS = """SELECT id, sha256, path, verdict, sealed, damage, compared, fleet_command, hardware, layout, software, record
FROM runs ORDER BY id"""


@dataclass(eq=False, slots=True)
class PastRun:
    id: int  # In the database.
    run: Run
    verdict: Verdict
    compared: int
    hardware: int
    layout: int
    software: int  # Its place in `Past.software`.
    time_s: float = 0  # Never before that of the run that it follows, whatever the node's clock said.
    number: int = 0  # Its place in `Past.runs`.

    @property
    def on(self) -> str:
        return utc(self.time_s)

    @property
    def day(self) -> str:
        return self.on[:10]

    @property
    def saw_the_node(self) -> bool:
        return bool(self.run.measured) and not self.run.damage


@dataclass(eq=False)
class Node:
    """Imported runs are another node's than the measured ones of that name, since nobody knows when they ran."""

    host: str
    origin: str
    runs: list[PastRun]  # Oldest first.


@dataclass
class Past:
    nodes: list[Node] = field(default_factory=list)
    runs: list[PastRun] = field(default_factory=list)  # Of all nodes, oldest first.
    kinds: dict[int, str] = field(default_factory=dict)  # By hardware.
    layouts: dict[int, Layout] = field(default_factory=dict)
    software: list[dict[str, str]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    end_s: float = 0  # The start of the latest run. What is recent is counted from here, and not from today.

    def is_within(self, days: float, run: PastRun) -> bool:
        return run.time_s >= self.end_s - days * DAY_S


def _layouts(database: Database) -> dict[int, Layout]:
    columns = defaultdict(list)
    shared: dict[Column, Column] = {}  # Layouts differ in little, so they share what is equal.
    for layout, _, *values in database.sql.execute("SELECT * FROM columns ORDER BY layout, position"):
        column = Column(*values)
        columns[layout].append(shared.setdefault(column, column))
    return {
        number: Layout(tuple(columns[number]), frozenset(msgspec.json.decode(ids)), tuple(msgspec.json.decode(keys)))
        for number, ids, keys in database.sql.execute("SELECT id, measured, clauses FROM layouts")
    }


def _without_words(check: Check, known: dict[str, Check]) -> Check:
    """Of a warning, `standing` needs only the outcome and the figures. Every run of a fleet may have the same ones."""
    if check.outcome != "warning" or check.waiver:
        return check
    bare = Check(check.id, check.component, "warning", measurements=check.measurements)
    return bare if check.measurements else known.setdefault(check.id, bare)


def _stored_runs(database: Database, past: Past) -> list[PastRun]:
    hardware = {}
    for number, kind, identity in database.sql.execute("SELECT id, kind, identity FROM hardware"):
        past.kinds[number], hardware[number] = kind, msgspec.json.decode(identity, type=NodeIdentity)
    clauses = {number: [Clause(key, "") for key in layout.clauses] for number, layout in past.layouts.items()}
    versions: dict[str, int] = {}
    warnings: dict[str, Check] = {}
    runs, decode = [], msgspec.json.Decoder(Record).decode
    for row in database.sql.execute(_RUNS):
        number, sha256, path, verdict, sealed, damage, compared, command, parts, layout, software, content = row
        record = decode(content)
        record.node, record.sku.clauses = replace(hardware[parts], hostname=record.node.hostname), clauses[layout]
        of_fleet = [check for check in record.checks if check.of_fleet]
        record.checks = [_without_words(check, warnings) for check in record.checks if not check.of_fleet]
        run = Run(Path(path), record, past.layouts[layout].measured, of_fleet, sha256, damage, bool(sealed))
        run.follows, run.fleet_command = dict.fromkeys(record.follows, ""), command
        version = versions.setdefault(software, len(versions))
        runs.append(PastRun(number, run, verdict, compared, parts, layout, version))
    past.software = [msgspec.json.decode(text) for text in versions]
    return runs


def _problems(database: Database, runs: list[PastRun]) -> list[Problem]:
    found: list[Problem] = []
    for path, problems in database.sql.execute("SELECT path, problems FROM folders WHERE problems <> '[]'"):
        found += (Problem("damaged", path, why) for why in msgspec.json.decode(problems))
    whole = {(each.run.host, each.run.record.started) for each in runs if not each.run.damage}
    query = "SELECT folder, path, host, started, damage FROM runs WHERE NOT sealed OR damage IS NOT NULL ORDER BY id"
    for folder, path, host, started, damage in database.sql.execute(query):
        if not damage:
            why = "Nothing shows that it is as it was written. Its figures are used."
            found.append(Problem("unsealed", path, why, host))
        elif (host, started) not in whole or os.path.lexists(folder):  # Or it has moved, and was read whole there.
            found.append(Problem("damaged", path, f"Its figures are not used: {damage}.", host))
    return found


def _wrong_clocks(database: Database, runs: list[PastRun]) -> Iterator[Problem]:
    for path, host, said, taken in database.sql.execute(
        "SELECT path, host, misdated, started FROM runs WHERE misdated IS NOT NULL"
    ):
        yield Problem("wrong clock", path, f"It is dated {said}. It is taken to be of {taken[:10]}.", host)
    by_clock, now = (
        sorted((each.run for each in runs if not each.run.damage), key=lambda run: run.record.started),
        utc(),
    )
    for run in by_clock:
        if run.record.started > now and is_in_the_future(run.record.started):
            yield Problem("wrong clock", str(run.path), f"It is dated {run.record.started}.", run.host)
    for run, following in pairwise(by_clock[:2] if len(by_clock) > 2 else ()):
        if time_or_zero(following.record.started) - time_or_zero(run.record.started) > YEAR_DAYS * DAY_S:
            why = (
                f"It is dated {run.record.started}, over a year before any other run. If that is wrong, test it again."
            )
            yield Problem("wrong clock", str(run.path), why, run.host)


def _ordered(runs: list[PastRun], now_s: float) -> list[PastRun]:
    """A damaged copy of a run that is here whole tells nothing more."""
    whole = {each.run.record.started for each in runs if not each.run.damage}
    by_run = {each.run: each for each in runs if not (each.run.damage and each.run.record.started in whole)}
    for record in (run.record for run in by_run):
        if record.boot:  # Every VM that is restored from one snapshot has its boot id, and about its uptime.
            record.boot.id += f" {record.started[:10]}"
    ordered = [by_run[run] for run in in_order(list(by_run), by_place=False)]
    for each in ordered:
        each.time_s = time_or_zero(each.run.record.started)
    for later, earlier in pairwise(reversed(ordered)):
        if later.time_s <= now_s < earlier.time_s or not earlier.time_s:
            earlier.time_s = later.time_s
    for earlier, later in pairwise(ordered):
        later.time_s = max(earlier.time_s, later.time_s)
    return ordered


def _without_rehearsals(runs: list[PastRun], problems: list[Problem]) -> list[PastRun]:
    """Unless there is nothing else."""
    if not any(not each.run.record.label and not each.run.damage for each in runs):
        return runs
    for run in (each.run for each in runs if each.run.record.simulated):
        problems.append(Problem("left out", str(run.path), "It is simulated, and lies among real runs.", run.host))
    return [each for each in runs if not each.run.record.simulated]


def _without_rejudgements(runs: list[PastRun], problems: list[Problem]) -> list[PastRun]:
    """One may be a mere trial, and measures nothing. It stands in only for a run that is not here."""
    digests, kept = {digest for each in runs for digest in each.run.record.replaces}, []
    for each in runs:
        if (source := each.run.record.rejudged) and source.record_sha256 in digests:
            why = f"It is a rejudgement, with the verdict {each.verdict}. The run itself counts."
            problems.append(Problem("left out", str(each.run.path), why, each.run.host))
        else:
            kept.append(each)
    return kept


def _by_host(runs: list[PastRun]) -> dict[str, list[PastRun]]:
    """A short name is the same node's as the one long name that begins with it. The node has its latest name."""
    long_names = defaultdict(set)
    for host in {each.run.host for each in runs}:
        if host != without_domain(host):
            long_names[without_domain(host)].add(host)
    same = {short: next(iter(names)) for short, names in long_names.items() if len(names) == 1}
    groups = defaultdict(list)
    for each in runs:
        groups[same.get(each.run.host, each.run.host)].append(each)
    found = {max(own, key=lambda each: each.run.record.started).run.host: own for own in groups.values()}
    for host, own in found.items():
        for each in own:
            each.run.record.node.hostname = host
    return found


def _by_origin(runs: list[PastRun]) -> dict[str, list[PastRun]]:
    """What is left of a damaged run may not tell. Then it goes with the node's other runs."""
    labels = {each.run.record.label for each in runs if not each.run.damage}
    found = defaultdict(list)
    for each in runs:
        record = each.run.record
        if each.run.damage and labels and record.label not in labels and not record.label:
            record.simulated, record.imported = "SIMULATED" in labels, "SIMULATED" not in labels
        found[record.label.lower() or "measured"].append(each)
    return found


def read_past(database: Database) -> Past:
    past, now_s = Past(layouts=_layouts(database)), time.time()
    runs = _stored_runs(database, past)
    past.problems = [*_problems(database, runs), *_wrong_clocks(database, runs)]
    by_host = _by_host(_without_rejudgements(_without_rehearsals(runs, past.problems), past.problems))
    for host in natural_order(by_host):
        past.nodes += (Node(host, origin, _ordered(own, now_s)) for origin, own in _by_origin(by_host[host]).items())
    past.runs = sorted((each for node in past.nodes for each in node.runs), key=lambda each: each.time_s)
    for number, each in enumerate(past.runs):
        each.number = number
    times = [each.time_s for each in past.runs if not each.run.damage] or [each.time_s for each in past.runs]
    past.end_s = max((each for each in times if each <= now_s + DAY_S), default=max(times, default=0))
    return past
