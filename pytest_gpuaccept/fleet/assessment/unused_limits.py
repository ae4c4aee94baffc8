"""The limits of a fleet's SKUs that nothing measured."""

from collections.abc import Iterable, Mapping

from pytest_gpuaccept.core.text import sentence
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.record.fleet import Fleet, Task
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.record.verdict import unmeasured


def _measured(tasks: Iterable[Task], by_host: Mapping[str, Record]) -> set[tuple[str, str]]:
    """Each a SKU and a metric. A job on the nodes of one SKU does not measure another SKU's limit."""
    measured = set()
    for task in tasks:
        if task.check:
            skus = {by_host[host].sku.name for host in task.hosts if host in by_host}
            measured |= {(sku, entry.metric) for sku in skus for entry in task.check.measurements}
    return measured


def name_unused_limits(fleet: Fleet, by_host: Mapping[str, Record], *, strict: bool) -> None:
    """In a note. For a strict run, a limit across nodes is also an error."""
    records, measured = by_host.values(), _measured(fleet.tasks, by_host)
    of_nodes = {(record.sku.name, each.metric): each for record in records for each in record.unused_limits}
    of_fleet = {(record.sku.name, each.metric): each for record in records for each in record.limits_for_the_fleet}
    of_fleet = {key: each for key, each in of_fleet.items() if key not in measured}
    fleet.notes += map(sentence, unmeasured(dict.fromkeys((of_nodes | of_fleet).values())))
    if of_fleet and (strict or any(record.strict for record in records)):
        [said] = unmeasured(dict.fromkeys(of_fleet.values()))
        found = error("setup", sentence(said), "Run the fleet so that it measures them, or remove those limits.")
        fleet.checks.append(check_of("fleet.limits[fleet]", found))
