"""`gpuaccept fleet retest --repaired`: reads what was done, and notes it on the earlier findings that it explains."""

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.judge.repairs import repair_note
from pytest_gpuaccept.record.fleet import Repair
from pytest_gpuaccept.runs.between_nodes import hosts_of
from pytest_gpuaccept.runs.journal import Journal
from pytest_gpuaccept.spec.hosts import expand, fold


def read_repair(typed: str, journal: Journal) -> Repair:
    """From 'HOSTS: NOTE', or 'A+B: NOTE' for the link between two nodes."""
    named, colon, note = typed.partition(":")
    if not colon or not named.strip():
        raise BadInput(f"--repaired: '{brief(typed, 80)}' names no host. Write it like 'gpu017: reseated gpu3'.")
    try:
        hosts = [host for end in named.split("+") for host in expand(end)]
    except ValueError as error:
        raise BadInput(f"--repaired: {error}") from None
    if unknown := [host for host in hosts if host not in journal.settings.hosts]:
        raise BadInput(f"--repaired: {fold(unknown)} took no part in this run.")
    every = (*journal.tasks.values(), *journal.earlier_tasks)
    pairs = [set(task.hosts) for task in every if task.kind in ("pair", "rail")]
    if "+" in named and (len(hosts) != 2 or set(hosts) not in pairs):
        raise BadInput(f"--repaired: {named.strip()} is no pair that this run tested. Name the hosts with commas.")
    return Repair(hosts, repair_note(note, "--repaired"), utc(), is_link="+" in named)


def note_on_earlier_findings(journal: Journal, repair: Repair) -> None:
    """What goes wrong later has no note, so a repair that did not help explains no later pass."""
    shared = [check for check in journal.earlier_findings.get("", ()) if repair.bears_on(hosts_of(check, journal))]
    own = [check for host in repair.hosts for check in journal.earlier_findings.get(host, ())]
    for check in (*shared, *own):
        check.repaired = check.repaired or repair.note
    journal.repairs.append(repair)
