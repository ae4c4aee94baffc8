"""The jobs across nodes as runs: what a journal says of each host, and of the fleet as a whole."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import HIDDEN
from pytest_gpuaccept.record.fleet import JOURNAL, Task, ends_of
from pytest_gpuaccept.record.folder import RESULT
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import LINK, Check, Record, SkuIdentity
from pytest_gpuaccept.runs.journal import GIVEN, NODES, RAIL_ROUTE, WHOLE_RAIL, Journal, Settings, trusted_journal
from pytest_gpuaccept.runs.reading import Found
from pytest_gpuaccept.runs.run import Run, is_failure, measured_ids
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.plan import burn_in_option

WHOLE = "fleet"  # Stands for the host of a check that is no one node's.
_REPEATED = ("via", "plan", "sku", "fabric", "rails", "siblings", "simulate", "python", "image")


def checks_of(journal: Journal) -> list[Check]:
    """Those that are no one node's. The stages of pairs, rails and racks draw their own conclusions."""
    jobs = (task for task in journal.tasks.values() if task.kind not in ("pair", "rail", "rack"))
    return [*journal.checks.values(), *(task.check for task in jobs if task.check)]


def hosts_of(check: Check, journal: Journal) -> list[str]:
    """Those that took part in a check that is no one node's."""
    if ends := ends_of(check):
        return ends
    tasks = [task for task in (*journal.earlier_tasks, *journal.tasks.values()) if task.check]
    if CheckId.parse(check.id).subject == "efficiency":
        own = [task for task in tasks if task.series == check.part]
    else:
        own = [task for task in tasks if task.folder in check.evidence or (task.check and task.check.id == check.id)]
    return list(dict.fromkeys(host for task in own for host in task.hosts))


def repeats(task: Task, check: Check, hosts: Collection[str]) -> bool:
    """Whether that job has passed what the failed check, of those hosts, measured."""
    name, subject = CheckId.parse(check.id)
    if name in (RAIL_ROUTE, WHOLE_RAIL):
        has_rail = any(w.gbit_per_s and f"rail{w.rail}" in subject.split("-") for w in task.writes)
        return has_rail and (name == WHOLE_RAIL or set(task.hosts) == set(hosts))
    if not task.value or not task.check or task.check.is_bad:
        return False
    if name in ("fabric.pairs", "fabric.hosts"):
        return task.kind == "pair"
    is_alike = task.kind == "pair" if name == LINK else task.check.name == name and subject != "efficiency"
    return is_alike and set(hosts) <= set(task.hosts)


def _passes(journal: Journal, failures: Sequence[tuple[Check, list[str]]], found: Collection[str]) -> Iterator[Check]:
    """A healthy link has no check, and a job among other nodes has another id. Their tasks show that they passed."""
    for check, hosts in {check.id: (check, hosts) for check, hosts in failures if check.id not in found}.values():
        jobs = (task.check for task in journal.tasks.values() if repeats(task, check, hosts))
        if job := next(jobs, None):
            passed = Check(check.id, check.component, "passed", message=job.message, part=check.part, of_fleet=True)
            yield replace(passed, measurements=job.measurements if check.link_ends else [], evidence=job.evidence)


def _command(folder: Path, journal: Journal, *, is_moved_aside: bool) -> str:
    """That tests again what the run in `folder` found."""
    if not is_moved_aside:
        return shlex.join(["gpuaccept", "fleet", "retest", str(folder), "--whole"])
    settings, words = journal.settings, ["gpuaccept", "fleet", "run", f"--out={folder.parent}"]
    valued = [("hosts", fold(settings.hosts)), *((name, getattr(settings, name) or "") for name in _REPEATED)]
    if settings.timeout_s:
        valued.append(("timeout", f"{settings.timeout_s:g}s"))
    if settings.pod_template:
        valued.append(("pod-template", "YOUR_FILE"))
    lists = {"checks": settings.checks, "setup": settings.setup, "site-arg": settings.site_arguments}
    valued += [(name, each) for name, values in lists.items() for each in values]
    words += [f"--{name}={folder / each if each.startswith(f'{GIVEN}/') else each}" for name, each in valued if each]
    if settings.burn_in_s:
        words.append(burn_in_option(settings.burn_in_s, "--burn-in"))
    words += [f"--{name}" for name in ("strict", "hpl") if getattr(settings, name)]
    if settings.pytest_arguments:
        words += ["--", *settings.pytest_arguments]
    return shlex.join(word.replace(HIDDEN, "YOURS") for word in words)


def journals_of(found: Found) -> tuple[dict[Path, Journal], list[Path]]:
    """By folder, those that were moved aside first. And the folders of those of them that cannot be read."""
    journals, lost = {}, []
    for folder in found.moved_aside:
        try:
            journals[folder] = trusted_journal(folder)
        except BadInput:
            lost.append(folder)
    return journals | {folder: trusted_journal(folder) for folder in found.journals}, lost


def ever_failed_as_a_whole(journal: Journal) -> Iterator[tuple[Check, list[str]]]:
    """The failures that are no one node's, in any attempt. Each with its hosts."""
    shared = (*journal.earlier_findings.get("", ()), *checks_of(journal))
    return ((check, hosts_of(check, journal)) for check in shared if is_failure(check))


def ever_failed(journals: Collection[Journal]) -> Iterator[tuple[Check, list[str]]]:
    """Between nodes, in any attempt. Each with its hosts."""
    for journal in journals:
        yield from ever_failed_as_a_whole(journal)
        for host in journal.settings.hosts:
            own = (*journal.earlier_findings.get(host, ()), *journal.findings.get(host, {}).values())
            yield from ((check, [host]) for check in own if is_failure(check))


def _take_over_effort(record: Record, settings: Settings) -> None:
    """What the fleet's options set, and the node's record does not show."""
    if not record.effort:
        return
    if settings.siblings:
        record.effort = replace(record.effort, siblings=settings.siblings)
    if settings.burn_in_s and not record.plan_sha256:  # Its files are lost.
        record.effort = replace(record.effort, burn_in_s=settings.burn_in_s)


def _enter_earlier_failures(failures: Sequence[Check], own: Sequence[Run]) -> None:
    """Into the last attempt that saw the node before the latest. If there is none, the latest owes them."""
    *before, last = own
    if tested := [run for run in before if run.record.sku.sha256]:
        tested[-1].with_others += failures
    else:
        last.record.owed = [*last.record.owed, *map(last.failure, failures)]


@dataclass
class Account:
    """Every run below a folder."""

    found: Found
    journals: dict[Path, Journal]
    by_host: dict[str, list[Run]]  # Also the hosts that only a run which was moved aside had.

    def __post_init__(self) -> None:
        for run in (run for runs in self.by_host.values() for run in runs):
            run.with_others = [replace(check, evidence=[]) for check in run.with_others]
        for folder, journal in self.journals.items():
            command = _command(folder, journal, is_moved_aside=folder in self.found.moved_aside)
            for host in journal.settings.hosts:
                if own := self._runs_in(folder, host):
                    self._enter(journal, host, own, command)

    def _runs_in(self, folder: Path, host: str) -> list[Run]:
        """Where they are all lost, the journal still shows that there was one."""
        journal, runs = self.journals[folder], self.by_host.get(host, [])
        simulated, task = bool(journal.settings.simulate), journal.tasks.get(f"node-{host}")
        own = [run for run in runs if run.path.is_relative_to(folder / NODES)]
        if not own and folder not in self.found.moved_aside:  # Somebody has put its folder elsewhere.
            own = runs[-1:]
        elif not own and task and task.state == "completed":
            record = Record(node=NodeIdentity(host), simulated=simulated)
            own = [Run(folder / NODES / host / RESULT, record, damage="it is missing", is_history=True)]
            self.by_host[host] = [*own, *runs]
        return [run for run in own if run.record.simulated == simulated or run.damage]

    def _enter(self, journal: Journal, host: str, own: list[Run], command: str) -> None:
        """The journal knows better than what a report has entered in the records."""
        now, before = journal.findings.get(host, {}), journal.earlier_findings.get(host, [])
        known, last = {*now, *(check.id for check in before)}, own[-1]
        for run in own:
            run.fleet_command, run.with_others = command, [c for c in run.with_others if c.id not in known]
            _take_over_effort(run.record, journal.settings)
        last.with_others += (replace(check, of_fleet=True) for check in now.values())
        if task := journal.tasks.get(f"node-{host}"):
            last.record.repaired = last.record.repaired or task.repaired
        failed = [replace(check, of_fleet=True) for check in before if is_failure(check)]
        _enter_earlier_failures(failed, own)
        earlier = self.by_host[host][: self.by_host[host].index(last)]
        failed += (check for run in earlier for check in run.with_others if is_failure(check))
        last.with_others += _passes(journal, [(check, [host]) for check in failed], now)

    def _of_the_whole(self, folder: Path) -> Run:
        """Under the terms of its nodes."""
        journal = self.journals[folder]
        settings, own = journal.settings, (self._runs_in(folder, host) for host in journal.settings.hosts)
        members = [runs[-1] for runs in own if runs]
        usual = max(members, key=lambda run: run.record.sku.sha256, default=None)
        terms = usual.record if usual else Record(node=NodeIdentity(WHOLE))
        sku = SkuIdentity(
            terms.sku.name if settings.sku else "of each node", terms.sku.sha256, named=bool(settings.sku)
        )
        record = Record(node=NodeIdentity(WHOLE), sku=sku, started=terms.started, effort=terms.effort)
        record.simulated, record.strict, record.checks = bool(settings.simulate), settings.strict, checks_of(journal)
        command = _command(folder, journal, is_moved_aside=folder in self.found.moved_aside)
        return Run(folder / JOURNAL, record, measured_ids(record.checks), fleet_command=command)

    def of_the_whole(self, folder: Path) -> list[Run]:
        """The run in that folder, after those whose place it took. What needs a node that has left is not asked."""
        folders = [
            *(each for each in self.found.moved_aside if each.parent == folder and each in self.journals),
            folder,
        ]
        present, runs = set(self.journals[folder].settings.hosts), []
        failures: list[tuple[Check, list[str]]] = []

        def still_asked(checks: Sequence[Check], n: int) -> Iterator[Check]:
            repairs = [repair for each in folders[n + 1 :] for repair in self.journals[each].repairs]
            for check in checks:
                hosts = hosts_of(check, self.journals[folders[n]]) if is_failure(check) else []
                if len(left := [host for host in hosts if host in present]) >= min(2, len(hosts)):
                    if is_failure(check):
                        failures.append((check, left))
                    note = next((repair.note for repair in repairs if repair.bears_on(hosts)), None)
                    yield replace(check, repaired=check.repaired or note)

        for n, each in enumerate(folders):
            journal, run = self.journals[each], self._of_the_whole(each)
            before = [check for check in journal.earlier_findings.get("", ()) if is_failure(check)]
            run.record.owed = [run.failure(check) for check in still_asked(before, n)]
            run.with_others += _passes(journal, failures, {check.id for check in run.record.checks})
            run.record.checks = list(still_asked(run.record.checks, n))
            runs.append(run)
        return runs
