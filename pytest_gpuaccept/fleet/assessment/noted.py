"""What a fleet's report says beside the verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.record.fleet import FleetNode
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.reports import wording
from pytest_gpuaccept.runs.journal import Journal
from pytest_gpuaccept.runs.run import Run, is_failure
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


def of_gone(latest_runs: Iterable[Run]) -> Iterator[str]:
    """Of the hosts that only an earlier run in the folder had."""
    if failed := [run.host for run in latest_runs if run.damage or any(map(is_failure, run.checks))]:
        yield f"{brief(fold(failed), 300)} did not pass an earlier run in this folder, and took no part in this one."


def of_unlike_terms(records: Iterable[Record], nodes: Iterable[FleetNode]) -> Iterator[str]:
    versions = {(record.sku.name, record.sku.sha256) for record in records if record.sku.sha256}
    for name, count in Counter(name for name, _ in versions).items():
        if count > 1:
            yield f"Nodes were held to {count} different versions of SKU {name}."
    plans = Counter(node.plan_title for node in nodes if node.plan)
    if len(plans) > 1:
        yield f"Nodes ran different plans: {', '.join(f'{plan} ({count})' for plan, count in plans.items())}."
