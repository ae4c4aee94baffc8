"""Opens a journal's tasks again: to go on with a run, or to repeat what failed. Every attempt is kept."""

from collections.abc import Collection, Sequence

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.fleet.running.repairs import note_on_earlier_findings
from pytest_gpuaccept.record.fleet import RailWrite, Repair, Task
from pytest_gpuaccept.runs.journal import (
    LAUNCH,
    OF_SOAK,
    OF_SOAK_COUNTERS,
    RAIL,
    RAIL_ROUTE,
    WHOLE_RAIL,
    Journal,
    Soaked,
)
from pytest_gpuaccept.runs.run import is_failure


def _reopen(task: Task) -> None:
    task.state, task.job_id, task.note = "pending", None, ""


def _reopen_soak(journal: Journal, host: str) -> None:
    """What the set-up has kept from being done. That says nothing against the node."""
    found = journal.findings.get(host, {})
    for check in [found[key] for key in (OF_SOAK, OF_SOAK_COUNTERS) if key in found]:
        if check.outcome == "error" and not check.consequence_of and not is_failure(check):
            del found[check.id]
            if own := journal.soaked.get(host):
                own.has_left, own.is_counted = own.has_left and check.id != OF_SOAK, False
                own.first_signs.pop(check.id, None)


def resume(journal: Journal, hosts: Collection[str]) -> None:
    """What was stopped on these hosts, or gave no result there. A node that was judged is not tested again."""
    journal.finished = False
    for host in hosts:
        _reopen_soak(journal, host)
    for task in list(journal.tasks.values()):
        if task.kind == "preflight":
            del journal.tasks[task.id]
        elif task.kind != "node":
            if task.state == "stopped":
                _reopen(task)
        elif task.hosts[0] in hosts:
            if task.state in ("stopped", "failed"):
                _reopen(task)
        elif task.state == "pending" or (task.state == "running" and not task.job_id):
            task.state = "stopped"  # Its controller died. Only a batch job outlives that.


def _archive(journal: Journal, task: Task) -> None:
    journal.earlier_tasks.append(journal.tasks.pop(task.id))
    if task.check and task.check.is_bad and task.kind not in ("pair", "rail", "rack"):
        journal.earlier_findings.setdefault("", []).append(task.check)


def _node_again(journal: Journal, task: Task, repairs: Sequence[Repair], *, whole: bool, is_anew: bool) -> None:
    """Any part of a node that failed with others may have been worked on, so none of its figures is kept."""
    [host] = task.hosts
    found = [check for check in journal.findings.pop(host, {}).values() if check.is_bad and check.id != LAUNCH]
    journal.earlier_findings.setdefault(host, []).extend(found)
    note = "; ".join(repair.note for repair in repairs if repair.bears_on([host]))
    if not note and task.state != "completed":  # The run that was to follow the repair gave no result.
        note = task.repaired or ""
    whole = whole or (not note and (is_anew or any(check.cause == "hardware" for check in found)))
    if before := journal.soaked.get(host):
        partners = dict.fromkeys([*before.to_meet, *(fault.partner for fault in before.faults)])
        journal.soaked[host] = Soaked(is_retested=True, to_meet=list(partners))
    _archive(journal, task)
    journal.tasks[task.id] = Task(task.id, "node", [host], series="" if whole else "retest", repaired=note or None)


def _pairs_again(journal: Journal, hosts: Collection[str], links: list[set[str]]) -> None:
    """Both ends of a link are known to be good, so nothing else would pair them."""
    once_bad = [set(check.link_ends) for check in journal.earlier_findings[""]]
    paired = []
    for task in [task for task in journal.tasks.values() if task.kind == "pair"]:
        ends = set(task.hosts)
        if ends in links or not ends.isdisjoint(hosts):
            _archive(journal, task)
            if ends in links + once_bad and ends not in paired:
                paired.append(ends)
                journal.tasks[task.id] = Task(task.id, "pair", task.hosts, round=task.round)


def _rails_again(journal: Journal, hosts: Collection[str], links: list[set[str]], fabric_failed: bool) -> None:
    """A pair that failed through the fabric's fault is repeated. One with a bad NIC waits for that node's retest."""
    at_fault = {
        host for host, own in journal.findings.items() if any(c.is_bad and c.name == RAIL for c in own.values())
    }
    for host in hosts:
        journal.rails.pop(host, None)
    for task in [task for task in journal.tasks.values() if task.kind == "rail"]:
        failed = bool(task.check and task.check.is_bad) and at_fault.isdisjoint(task.hosts)
        if set(task.hosts) in links or (fabric_failed and failed):
            _archive(journal, task)
            writes = [RailWrite(write.rail) for write in task.writes]
            journal.tasks[task.id] = Task(task.id, "rail", task.hosts, round=task.round, writes=writes)
        elif task.state != "completed" or not set(task.hosts).isdisjoint(hosts):
            _archive(journal, task)


def _soak_again(journal: Journal, link: Repair) -> None:
    """A new cable has had no soak. Its ends begin with each other, and their own runs stand."""
    for host, other in (link.hosts, link.hosts[::-1]):
        if (own := journal.soaked.get(host)) and not own.has_left:
            own.load_s, own.jobs, own.partners = 0, [], {}
            own.to_meet = list(dict.fromkeys([other, *own.to_meet]))
            if (before := journal.findings.get(host, {}).get(OF_SOAK)) and not before.is_bad:
                del journal.findings[host][OF_SOAK]


def _is_involved(task: Task, hosts: Collection[str], repairs: Sequence[Repair]) -> bool:
    return any(host in hosts for host in task.hosts) or any(repair.bears_on(task.hosts) for repair in repairs)


def _has_passed(task: Task, inefficient_series: Collection[str]) -> bool:
    return task.check is not None and not task.check.is_bad and task.series not in inefficient_series


def retest(
    journal: Journal, hosts: Collection[str], *, whole: bool, repairs: Sequence[Repair] = (), anew: Collection[str] = ()
) -> None:
    """These nodes, all that they did with others, all that failed between nodes, and all that used a mended link.

    Those in `anew` repeat everything, as a node that was repaired does anyway.
    """
    resume(journal, hosts)  # Another node may have given no result because somebody is using it.
    bad = [check for check in journal.checks.values() if check.is_bad]
    links = [set(ends) for ends in (*journal.bad_links(), *(each.hosts for each in repairs if each.is_link))]
    inefficient = {check.part for check in bad if CheckId.parse(check.id).subject == "efficiency"}
    journal.earlier_findings.setdefault("", []).extend(bad)
    journal.checks, journal.notes = {}, []  # The stages find them again.
    _pairs_again(journal, hosts, links)
    _rails_again(journal, hosts, links, any(check.name in (RAIL_ROUTE, WHOLE_RAIL) for check in bad))
    for task in [task for task in journal.tasks.values() if task.kind not in ("pair", "rail")]:
        is_involved = _is_involved(task, hosts, repairs)
        if task.kind == "node":
            if is_involved:
                _node_again(journal, task, repairs, whole=whole, is_anew=task.hosts[0] in anew)
        elif task.state != "dropped" and (is_involved or not _has_passed(task, inefficient)):
            _archive(journal, task)
    for repair in repairs:
        note_on_earlier_findings(journal, repair)
        if repair.is_link:
            _soak_again(journal, repair)
