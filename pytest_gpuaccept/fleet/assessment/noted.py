"""What a fleet's report says beside the verdict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.reports import wording
from pytest_gpuaccept.runs.journal import Journal
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.hosts import fold


def of_checks(records: Mapping[str, Record], of_fleet: Sequence[Check]) -> Iterator[str]:
    """One line for each kind of check, however many nodes show it."""
    by_name: dict[str, dict[str, str]] = defaultdict(dict)
    for host, record in records.items():
        for check in record.checks:
            if check.note:
                by_name[check.name].setdefault(host, check.note)
    for name, by_host in by_name.items():
        yield f"{name} on {brief(fold(by_host), 200)}: {brief(next(iter(by_host.values())), 300)}"
    yield from (f"{check.id}: {brief(check.note, 300)}" for check in of_fleet if check.note)


def of_repairs(runs: Iterable[Run], journals: Iterable[Journal], checks: Sequence[Check]) -> Iterator[str]:
    """A sentence for each repair, with the checks that have passed since."""
    places: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        for note in run.record.repairs:
            places[note].append(run.host)
    for repair in (repair for journal in journals for repair in journal.repairs):
        places[repair.note] += ["+".join(repair.hosts)] if repair.is_link else repair.hosts
    for note, where in places.items():
        ids = dict.fromkeys(check.id for check in checks if check.repaired == note)
        yield wording.repair(f"Repair of {fold(where)}", note, ids)


def of_hosts(notes: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """From each host's: every sentence once, with its hosts."""
    hosts = defaultdict(list)
    for host, own in notes.items():
        for note in own:
            hosts[note].append(host)
    return (f"{brief(fold(names), 200)}: {note}" for note, names in hosts.items())
