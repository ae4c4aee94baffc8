"""From the records and journals below a folder to the verdict on a fleet."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, natural_order, printable, some
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.fleet.assessment import (
    compare,
    curves,
    differences,
    drain,
    imported_jobs,
    noted,
    port_settings,
    racks,
    slow_nodes,
    suites,
    verdict_line,
)
from pytest_gpuaccept.fleet.assessment.hosts import GO_ON, Comparison, Host, conclusions
from pytest_gpuaccept.fleet.assessment.unused_limits import name_unused_limits
from pytest_gpuaccept.fleet.assessment.without_sku import possible_skus
from pytest_gpuaccept.fleet.transport.input_files import located
from pytest_gpuaccept.judge import waivers
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.contract import contracts_of, hosts_of
from pytest_gpuaccept.judge.finding import Finding, error
from pytest_gpuaccept.record.fleet import Attempt, Fleet, FleetNode, Task
from pytest_gpuaccept.record.folder import REPORT
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.record.upgrade import is_before
from pytest_gpuaccept.record.verdict import VERDICTS, exit_code_of, why_partial
from pytest_gpuaccept.runs import parts
from pytest_gpuaccept.runs.amend import OF_REJECTED_FLEET, Amendment, of_rejected_fleet
from pytest_gpuaccept.runs.between_nodes import WHOLE, Account, checks_of, journals_of
from pytest_gpuaccept.runs.journal import OF_FABRIC, OF_SOAK, Journal
from pytest_gpuaccept.runs.reading import search
from pytest_gpuaccept.runs.run import FLAKY, Run
from pytest_gpuaccept.runs.slim import Slimmer
from pytest_gpuaccept.runs.standing import Standing, standing
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.plan import SiblingRule
from pytest_gpuaccept.spec.waivers import Waiver, load_waivers

_COPY_INSTEAD = "Copy those folders in, or remove the links."
_WHOLE_FOLDER = "Report on the whole folder of that run, or test the nodes again."


@dataclass
class ReportOptions:
    """How to judge. What is not set comes from the fleet run's own journal, if there is one."""

    hosts: Sequence[str] = ()
    siblings: SiblingRule | None = None
    scheduler: drain.SchedulerName | None = None
    waivers: Sequence[Waiver] | None = None
    notes: Sequence[str] = ()
    checks: Sequence[Check] = ()  # What an import found that is no one node's. Later reports keep them.


@dataclass
class Assessment:
    fleet: Fleet
    records: dict[str, Record]  # By host, with the fleet's own checks of it.
    amendments: dict[Path, Amendment]  # For the records of a fleet run's nodes: what of that they must hold.


def _without_samples(check: Check) -> Check:
    return replace(check, measurements=[replace(entry, samples=[]) for entry in check.measurements])


def _found_a_fault(journal: Journal) -> bool:
    """One that is no one node's, in any attempt."""
    return any(check.is_bad for check in (*checks_of(journal), *journal.earlier_findings.get("", ())))


def _add_tests_with_others(node: FleetNode, host: Host, record: Record) -> None:
    passed = {check.id for check in record.checks if check.outcome == "passed"}
    if OF_FABRIC in passed:
        node.passed["fabric"] = 1
    if OF_SOAK in passed:
        node.passed["soak"] = 1
    if host.journal and bool(host.journal.settings.simulate) == record.simulated:
        node.rails = host.journal.rails.get(host.name, [])
        if soaked := host.journal.soaked.get(host.name):
            node.soaked_s, node.soak_partners = round(soaked.load_s, 1), len(soaked.partners)


@dataclass
class _Assessor:
    out: Path
    options: ReportOptions
    account: Account
    unread: list[Check]  # What the folder holds or held, and the report could not read.
    fleet: Fleet = field(default_factory=Fleet)
    stands: dict[str, Standing] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.journals = {folder: self.account.journals[folder] for folder in self.account.found.journals}
        self.attempts = {host: runs for host, runs in self.account.by_host.items() if not runs[-1].is_history}
        self.settings = [journal.settings for journal in self.journals.values()]
        self.strict = any(each.strict for each in self.settings)
        self.waivers = self._waivers()
        self.today = waivers.today()
        self.hosts = self._hosts()
        self.whole = {name: host.runs[-1].record for name, host in self.hosts.items() if host.is_whole}
        self.of_imports: list[Check] = []
        if self.options.checks or any(run.record.imported for run in self._every_run()):
            self.of_imports = imported_jobs.checks_below(self.account.found, self.options.checks)

    def _waivers(self) -> Sequence[Waiver] | None:
        """A journal that names a file outside its folder is refused, even if the options give other waivers."""
        files = [located(folder, j.settings.waivers) for folder, j in self.journals.items() if j.settings.waivers]
        if self.options.waivers is None and files:
            return [waiver for file in files for waiver in load_waivers(Path(file))]
        return self.options.waivers

    def _hosts(self) -> dict[str, Host]:
        names = {*self.options.hosts, *(host for each in self.settings for host in each.hosts), *self.attempts}
        hosts = {name: Host(name, self._runs_of(name), None, None) for name in natural_order(names)}
        for folder, journal in self.journals.items():
            for host in (hosts[name] for name in journal.settings.hosts):
                if not host.is_in_place:  # The age of files does not survive a copy.
                    host.folder, host.journal = folder, journal
        return hosts

    def _every_run(self) -> list[Run]:
        return [run for runs in self.attempts.values() for run in runs]

    def _runs_of(self, host: str) -> list[Run]:
        return parts.of_one_machine(self.attempts[host]) if host in self.attempts else []

    def _link(self, path: Path) -> str:
        return os.path.relpath(path, self.out)

    def _of_run(self, folder: Path, check: Check) -> Check:
        return replace(_without_samples(check), evidence=[self._link(folder / each) for each in check.evidence])

    def _compare(self, readings: compare.Readings) -> None:
        fleet = self.fleet
        rule = self.options.siblings or next((each.siblings for each in self.settings if each.siblings), "robust")
        fleet.siblings, fleet.distributions = rule, compare.distributions(readings, rule)
        fleet.outliers = [outlier for each in fleet.distributions for outlier in each.outliers]
        fleet.odd_ones_out = compare.odd_ones_out(self.whole)
        fleet.returned_serials = parts.returned_serials((run.record for run in self._every_run()), self.whole)
        returned = {each.serial for each in fleet.returned_serials}
        duplicates = parts.duplicate_serials(self.whole.values())
        fleet.duplicate_serials = [each for each in duplicates if each.serial not in returned]

    def _differences(self, readings: compare.Readings) -> dict[str, dict[str, list[Finding]]]:
        """What comparing the nodes has shown, by host and check."""
        fleet, journals = self.fleet, {name: self.hosts[name].journal for name in self.whole}
        tested_together = {
            name: self.whole[name] for name, journal in journals.items() if journal and journal.tests_fabric
        }
        slow = list(slow_nodes.far_behind(readings, self.whole))
        found: dict[str, dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
        for host, check_id, finding in (
            *((name, slow_nodes.SPEED, each) for name, each in slow),
            *differences.of_outliers(fleet.outliers, self.whole, {name for name, _ in slow}),
            *differences.of_versions(fleet.odd_ones_out),
            *((host, "fleet.port_settings[node]", each) for host, each in port_settings.differences(tested_together)),
            *differences.of_serials(fleet, {name: host.folder for name, host in self.hosts.items() if host.folder}),
            *differences.of_shared_names({name: self.hosts[name].runs for name in self.whole}),
        ):
            found[host][check_id].append(finding)
        return found

    def _records(self) -> Iterator[tuple[str, Record]]:
        readings = compare.readings_of(self.whole)
        self._compare(readings)
        found = self._differences(readings)
        comparison = Comparison(len(self.whole), readings, self.fleet.siblings, self.strict)
        for name, host in self.hosts.items():
            if not host.is_whole:
                yield name, host.absent()
                continue
            record, self.stands[name] = host.judged(found[name], comparison, self.waivers, self.today)
            record.checks = [self._of_run(host.folder, c) if c.of_fleet and host.folder else c for c in record.checks]
            yield name, record

    def _without_their_run(self) -> Iterator[Check]:
        """A failed link rejects the fleet but neither of its nodes, so a copy of the nodes alone would pass."""
        marked, unmarked, with_faults = [], [], {f for f, journal in self.journals.items() if _found_a_fault(journal)}
        import_is_here = any(check.outcome == "failed" for check in self.of_imports)
        for host in (self.hosts[name] for name in self.whole):
            latest = host.runs[-1]
            is_here = import_is_here if latest.record.imported else host.folder in with_faults
            if any(check.id == OF_REJECTED_FLEET for check in latest.with_others) and not is_here:
                marked.append(host.name)
            elif not host.journal and not latest.record.imported and is_before(latest.record.version, 0, 2):
                unmarked.append(host.name)
        said = []
        if marked:
            said.append(
                f"{brief(fold(marked), 300)} took part in a fleet run that was rejected, and that run is not here."
            )
        if unmarked:
            said.append(
                f"The records of {brief(fold(unmarked), 300)} cannot show that the fabric passed: release 0.1 kept "
                "that only in the folder of the fleet run, which is not here."
            )
        if said:
            yield check_of("fleet.run[fleet]", error("setup", " ".join(said), _WHOLE_FOLDER))

    def _amendments(self, records: dict[str, Record]) -> Iterator[tuple[Path, Amendment]]:
        for name, stands in self.stands.items():
            host, record = self.hosts[name], records[name]
            if not host.is_in_place:
                continue
            checks, latest = [*host.to_enter(record), *of_rejected_fleet(name, self.fleet.checks)], host.runs[-1]
            has_waivers = any(check.waiver for check in (*record.checks, *latest.record.checks))
            if checks or has_waivers or latest.record.replaces or latest.record.owed:
                yield latest.path, Amendment(checks, stands.owed, stands.waivers, self.today)

    def _node(self, host: Host, record: Record) -> FleetNode:
        node = FleetNode(hostname=host.name, verdict=record.verdict, causes=record.causes, simulated=record.simulated)
        node.imported, node.findings = record.imported, list(map(_without_samples, record.findings))
        node.flaky = record.flaky or any(check.name == FLAKY for check in node.findings)
        if host.runs:
            latest, every = host.runs[-1], self.attempts[host.name]
            node.record, node.record_sha256, node.passed = self._link(latest.path), latest.sha256, dict(latest.passed)
            node.attempts = [Attempt(run.record.started, run.record.verdict, self._link(run.path)) for run in every]
        if host.is_whole:
            node.plan, node.sku_sha256, node.started = record.plan, record.sku.sha256, record.started
            node.burn_in_s = latest.terms.effort.burn_in_s if "burn_in" in latest.passed else record.burn_in_s
            node.sku, node.chassis_serial = record.sku.name if record.sku.sha256 else None, record.node.chassis_serial
            node.standing = self.stands[host.name].earlier_failures
            swaps = (f"{swap}." for run in host.runs for swap in parts.swaps(run.record, record).values())
            node.notes = [*dict.fromkeys(swaps), *why_partial(record)]
            node.certificate = self._link(page) if (page := latest.path.with_name(REPORT)).exists() else None
            _add_tests_with_others(node, host, record)
        return node

    def _checks_of_run(self, folder: Path, journal: Journal) -> Iterator[Check]:
        if not journal.finished:
            yield check_of("fleet.complete[fleet]", error("setup", "The run did not finish.", GO_ON))
        stands = standing(parts.of_one_machine(self.account.of_the_whole(folder)), self.waivers or (), self.today)
        self.fleet.notes += stands.notes
        if journal.finished:
            self.fleet.standing += stands.earlier_failures
        yield from (self._of_run(folder, check) for check in stands.checks if check.repaired or not check.of_fleet)
        for task in (task for task in journal.tasks.values() if task.kind not in ("node", "pair", "rail", "preflight")):
            if task.state == "stopped" and journal.finished and not task.check:
                yield check_of(f"fleet.task[{task.id}]", error("setup", f"{task.id} was stopped.", GO_ON))
        if journal.finished:
            failing = {cause for record in self.whole.values() for cause in record.fail_on_warnings}
            yield from conclusions(stands, WHOLE, folder, strict=self.strict, failing=failing)

    def _task(self, folder: Path, task: Task) -> Task:
        check = task.check and self._of_run(folder, task.check)
        return replace(task, check=check, folder=task.folder and self._link(folder / task.folder))

    def _has_imported_jobs(self) -> bool:
        of_nodes = (check for record in self.whole.values() if record.imported for check in record.checks)
        return any(check.id.startswith("fabric.") for check in (*self.of_imports, *of_nodes))

    def _take_journals(self) -> None:
        fleet = self.fleet
        for folder, journal in self.journals.items():
            fleet.checks += self._checks_of_run(folder, journal)
            fleet.tasks += (self._task(folder, task) for task in journal.tasks.values())
            fleet.notes += journal.notes
            fleet.soaks += filter(None, [journal.soak])

    def _simulated_among_real(self) -> Iterator[Check]:
        simulated = [node.hostname for node in self.fleet.nodes if node.simulated]
        if simulated and any(not record.simulated for record in self.whole.values()):
            said = f"Simulated records are among real ones: {brief(fold(simulated), 300)}."
            yield check_of("fleet.real[fleet]", error("setup", said, "Report on them separately."))

    def _waive(self, records: dict[str, Record]) -> None:
        fleet = self.fleet
        fleet.checks = [waivers.waived(check, self.waivers or (), WHOLE, self.today) for check in fleet.checks]
        checks = {host: record.checks for host, record in records.items()} | {WHOLE: fleet.checks}
        fleet.notes += waivers.remarks(self.waivers or (), checks, self.today)

    def _whole_fleet(self, records: dict[str, Record]) -> None:
        fleet = self.fleet
        self._take_journals()
        fleet.checks += [*self.of_imports, *self.unread, *self._without_their_run(), *self._simulated_among_real()]
        fleet.notes += self.options.notes
        if not self.journals and len(fleet.nodes) > 1 and not self._has_imported_jobs():
            fleet.notes.append("This folder holds no fleet run, so the report says nothing of the fabric.")
        name_unused_limits(fleet, self.whole, strict=self.strict)
        fleet.notes += noted.of_checks(records, fleet.checks)
        fleet.notes += noted.of_hosts({name: stands.notes for name, stands in self.stands.items()})
        fleet.notes += noted.of_gone(runs[-1] for name, runs in self.account.by_host.items() if name not in self.hosts)
        of_nodes = (check for record in records.values() for check in record.checks)
        repaired = [check for check in (*of_nodes, *fleet.checks) if check.repaired]
        fleet.notes += noted.of_repairs(self._every_run(), self.journals.values(), repaired)
        self._waive(records)
        fleet.notes += noted.of_unlike_terms(self.whole.values(), fleet.nodes)

    def _conclude(self) -> None:
        fleet = self.fleet
        fleet.counts = {verdict: sum(node.verdict == verdict for node in fleet.nodes) for verdict in VERDICTS}
        if dropped := [
            task.id for task in fleet.tasks if task.state == "dropped" and task.kind not in ("pair", "rail")
        ]:
            fleet.notes.append(f"Left out on request: {brief(', '.join(dropped), 300)}.")
        outcomes = {check.outcome for check in fleet.checks}
        is_partial = bool(dropped) or any(journal.skips_soak for journal in self.journals.values())
        of_fleet = {"rejected": "failed" in outcomes, "incomplete": "error" in outcomes, "partial": is_partial}
        fleet.verdict = next(verdict for verdict in VERDICTS if fleet.counts[verdict] or of_fleet.get(verdict))
        strict = self.strict or any(each.strict and each.verdict == "partial" for each in self.whole.values())
        fleet.exit_code = exit_code_of(fleet.verdict, strict=strict)
        fleet.simulated = any(node.simulated for node in fleet.nodes)
        fleet.imported = any(node.imported for node in fleet.nodes)
        fleet.gpus = verdict_line.gpus_of(self.whole.values())
        fleet.summary = verdict_line.summary_of(fleet)

    def _name_suites_not_passed(self, records: dict[str, Record]) -> None:
        between = defaultdict(list)
        for check in (check for check in (*self.fleet.checks, *self.fleet.standing) if check.outcome != "passed"):
            for host in hosts_of(check, self.fleet):
                between[host].append(check)
        for node in self.fleet.nodes:
            record = records[node.hostname]
            node.not_passed = suites.not_passed(record, between[node.hostname])
            if record.unfinished or node.hostname not in self.whole:  # What it lacks is not known.
                node.not_passed = dict.fromkeys(node.passed, "the run's record is not whole") | node.not_passed

    def assess(self) -> Assessment:
        fleet = self.fleet
        fleet.written = utc()
        records = dict(self._records())
        fleet.nodes = [self._node(self.hosts[name], record) for name, record in records.items()]
        self._whole_fleet(records)
        fleet.stages, fleet.scaling = curves.stages(self.whole, fleet.outliers), curves.curves(fleet.tasks)
        fleet.contracts = contracts_of(fleet, records, possible_skus(self.hosts, records))
        fleet.racks = racks.racks_of(self.whole, fleet.checks)
        self._name_suites_not_passed(records)
        self._conclude()
        via = self.settings[-1].via if self.settings else None
        scheduler = self.options.scheduler or drain.likely_scheduler(via)
        fleet.commands = drain.command_lines(scheduler, fleet.nodes, self.settings[-1].kubectl_arguments if via else ())
        return Assessment(fleet, records, dict(self._amendments(records)))


def assess(folder: Path, out: Path, options: ReportOptions) -> Assessment:
    """The paths in the result lead from `out`."""
    found = search(folder)
    journals, lost = journals_of(found)
    current, unread = [journals[each] for each in found.journals], []
    if lost and not (current and all(journal.tests_fabric for journal in current)):
        said = printable(f"What the earlier run in {some(map(str, lost), 3)} found between nodes cannot be read.")
        unread.append(check_of("fleet.earlier[fleet]", error("setup", said, "Restore it, or test the fabric again.")))
    links = printable(f"Links are not followed, and these may lead to results: {some(map(str, found.links), 3)}.")
    if found.links:
        unread.append(check_of("fleet.links[fleet]", error("setup", links, _COPY_INSTEAD)))
    rules = [options.siblings] if options.siblings else [journal.settings.siblings for journal in current]
    by_host = found.by_host(Slimmer(keep_samples="cnp" in rules).cut_down)
    assessor = _Assessor(out, options, Account(found, journals, by_host), unread)
    if not assessor.hosts and found.links:
        raise BadInput(f"there is no result.json below {folder}. {links} {_COPY_INSTEAD}")
    if not assessor.hosts:
        raise BadInput(f"there is no result.json below {folder}. Name the folder that holds the nodes' results.")
    return assessor.assess()
