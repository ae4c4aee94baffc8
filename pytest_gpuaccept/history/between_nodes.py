"""Failures that are no one node's, such as a link's: which a fleet run found, and which still stand."""

import contextlib
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.history.clocks import YEAR_DAYS
from pytest_gpuaccept.history.database import Database
from pytest_gpuaccept.history.entry import shortened
from pytest_gpuaccept.history.item import LISTED_DAYS, Item
from pytest_gpuaccept.history.past import Past, PastRun
from pytest_gpuaccept.judge.waivers import has_expired
from pytest_gpuaccept.record.fleet import FLEET, Task, read_fleet
from pytest_gpuaccept.record.history import Attention
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.runs.between_nodes import checks_of, ever_failed_as_a_whole, repeats
from pytest_gpuaccept.runs.journal import Journal
from pytest_gpuaccept.runs.run import is_failure, measured_ids


class Failed(Struct):
    check: Check
    hosts: list[str]
    is_latest: bool  # No retest in its own folder has followed.


class Jobs(Struct):
    """What a fleet run measured between nodes."""

    passed: list[str]  # The ids of checks.
    tasks: list[Task]

    def settle(self, failed: Failed) -> bool:
        return failed.check.id in self.passed or any(repeats(task, failed.check, failed.hosts) for task in self.tasks)


def failed_in(folder: Path, journal: Journal) -> list[Failed]:
    """With the waivers of its last report."""
    found = {check.id: (check, hosts) for check, hosts in ever_failed_as_a_whole(journal)}
    latest = {check.id for check in checks_of(journal) if is_failure(check)}
    waived = {}
    with contextlib.suppress(BadInput):
        waived = {check.id: check for check in read_fleet(folder / FLEET).checks if check.waiver} if found else {}
    return [Failed(shortened(waived.get(key, check)), hosts, key in latest) for key, (check, hosts) in found.items()]


def jobs_in(journal: Journal) -> Jobs:
    """Of each task, only what tells which failure it repeats."""
    tasks = []
    for task in (task for task in journal.tasks.values() if task.writes or task.value):
        check = task.check and replace(shortened(task.check), message="", title="")
        tasks.append(Task(task.id, task.kind, task.hosts, check=check, writes=task.writes))
    return Jobs(sorted(measured_ids(check for check in checks_of(journal) if not is_failure(check))), tasks)


def _standing(database: Database, runs: dict[str, PastRun]) -> Iterator[tuple[Failed, PastRun]]:
    """`runs` are by digest."""
    rows = [row for row in database.sql.execute("SELECT first_run, last_run, failed FROM fleet_runs") if row[1] in runs]
    found: dict[str, tuple[Failed, PastRun]] = {}
    for key, last, content in sorted(rows, key=lambda row: runs[row[1]].number):
        own = msgspec.json.decode(content, type=list[Failed])
        found |= {each.check.id: (each, runs[last]) for each in own}
        if found:
            jobs = msgspec.json.decode(
                str(database.one("SELECT jobs FROM fleet_runs WHERE first_run = ?", key)), type=Jobs
            )
            failing = {each.check.id for each in own if each.is_latest}
            found = {name: each for name, each in found.items() if name in failing or not jobs.settle(each[0])}
    yield from found.values()


def between_nodes(database: Database, past: Past, today: date) -> Iterator[Item]:
    runs = {each.run.sha256: each for each in past.runs if each.run.sha256 and each.run.fleet_command}
    for failed, run in _standing(database, runs):
        check = failed.check
        if (check.waiver and not has_expired(check.waiver, today)) or not past.is_within(YEAR_DAYS, run):
            continue
        message = f"{check.id} failed on {run.day}, and has not passed since: {brief(check.message, 240)}"
        action = f"{check.action} Then test the fabric of these nodes again.".strip()
        nodes = [node for node in past.nodes if node.host in failed.hosts]
        item = Item(Attention(kind="between nodes", message=message, action=action), nodes).dated(run)
        item.attention.worse = past.is_within(LISTED_DAYS, run)
        yield item
