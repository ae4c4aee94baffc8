"""What the soak has shown of each node. It goes into the journal as it happens, so that a resumed run has it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import mean

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief, counted, duration, figure
from pytest_gpuaccept.fleet.stages import soak_rates, soak_rounds
from pytest_gpuaccept.fleet.stages.jobs import NodeGroup
from pytest_gpuaccept.fleet.stages.locate import PairResults
from pytest_gpuaccept.fleet.stages.rail_findings import where
from pytest_gpuaccept.fleet.stages.soak_counters import OfPart
from pytest_gpuaccept.judge.finding import Finding, error, finding_of, passed, warning
from pytest_gpuaccept.record.fleet import RailEnd, Soak, SoakEvent
from pytest_gpuaccept.record.model import SEVERITY, Check
from pytest_gpuaccept.runs.journal import OF_SOAK, OF_SOAK_COUNTERS, SOAK_COUNTERS, SOAK_PORT, Journal, SoakFault
from pytest_gpuaccept.spec.hosts import fold

RETEST = "Run `gpuaccept fleet retest`, which soaks it again with healthy partners."
GO_ON = "When that is mended, go on with `gpuaccept fleet run --resume`."
_MOST_EVENTS = 300
_ROUTE = "Trace the route between them (`ibtracert`), and read the counters of the switches on it. Then retest."
_FABRIC = "Read the logs of the switches and of the subnet manager at that time. Then run `gpuaccept fleet retest`."
_TITLES = {
    OF_SOAK: "Checked collectives with changing partners run for the plan's time, without a stall or a wrong element.",
    OF_SOAK_COUNTERS: "After the soak, the counters of the ports and the GPUs and the kernel log show nothing new.",
}


def _told(fault: SoakFault) -> str:
    return f"At {fault.at}, in round {fault.round} with {fault.partner}: {fault.check.message}"


def _gravest(faults: Iterable[SoakFault]) -> SoakFault:
    return max(faults, key=lambda fault: (fault.check.wrong_answers, SEVERITY[fault.check.outcome]))


def _with_cable(message: str, label: str, cable: RailEnd) -> tuple[str, str]:
    if cable.cable_serial or cable.switch:
        message += f" This is {where(cable)}."
    if cable.cable_serial:
        label = ", ".join(filter(None, (label, f"cable {cable.cable_serial}")))
    return message, label


@dataclass
class SoakFindings:
    journal: Journal
    soak: Soak
    groups: dict[str, NodeGroup]  # By host.

    def event(self, at: str, number: int, hosts: list[str], found: Finding, part: str = "") -> None:
        if len(self.soak.events) < _MOST_EVENTS:
            self.soak.events.append(SoakEvent(at, number, hosts, part, found.outcome, brief(found.message, 300)))
        else:
            self.soak.events_left_out += 1

    def find(self, host: str, check_id: str, *findings: Finding, evidence: Iterable[str | None] = ()) -> Check:
        check = self.groups[host].check(check_id, *findings)
        check.component, check.title = CheckId.parse(check_id).subject, _TITLES.get(check_id, "")
        check.evidence = [folder for folder in evidence if folder][:8]
        self.journal.find(host, check)
        return check

    def _cable(self, host: str, nic: str) -> RailEnd:
        """The rails know its switch too."""
        serial = next((port.cable_serial for port in self.groups[host].members[host].ports if port.name == nic), None)
        return next((end for end in self.journal.rails.get(host, ()) if end.nic == nic), RailEnd(nic, None, serial))

    def of_part(self, host: str, seen: OfPart, at: str, number: int, folder: str | None) -> None:
        """Keeps the worst that a part has shown, with the time of its first sign."""
        check_id, found, label = seen
        name, part = CheckId.parse(check_id)
        own, before = self.journal.soaked[host], self.journal.findings.get(host, {}).get(check_id)
        if found.outcome in ("passed", "skipped") and not found.needs:
            return
        if before and SEVERITY[before.outcome] > SEVERITY[self.groups[host].check(check_id, found).outcome]:
            return
        if found.needs:
            self.find(host, check_id, found)
            return
        if check_id not in own.first_signs or (before and found.is_bad and not before.is_bad):
            self.event(at, number, [host], found, "" if part == "node" else part)
        since = own.first_signs.setdefault(check_id, f"{at}, in round {number}")
        message = f"First seen at {since} of the soak: {found.message}"
        if name == SOAK_PORT:
            message, label = _with_cable(message, label, self._cable(host, part))
        evidence = before.evidence if before and before.is_bad and before.evidence else [folder]
        found = replace(found, message=message, fault=Fault("soak", detail=part))
        self.find(host, check_id, found, evidence=evidence).part = label

    def leave(self, host: str, found: Finding, evidence: Iterable[str | None] = ()) -> Check:
        """It has not had its time, so no waiver covers a failure. A job that failed before is not forgotten."""
        own = self.journal.soaked[host]
        own.has_left = True
        if own.faults:
            fault = _gravest(own.faults)
            message = f"{found.message} Before that, a job had failed. {_told(fault)}"
            found = replace(found, message=message, wrong_answers=found.wrong_answers or fault.check.wrong_answers)
        found = replace(found, no_result=found.no_result or found.outcome == "failed" or bool(own.faults))
        message = f"{found.message} It left the soak after {duration(own.load_s)} of {duration(self.soak.asked_s)}."
        return self.find(host, OF_SOAK, replace(found, message=message), evidence=evidence)

    def _clear_partners(self, host: str, faults: Iterable[SoakFault]) -> None:
        for fault in faults:
            theirs = self.journal.soaked[fault.partner]
            before = len(theirs.faults)
            theirs.faults = [each for each in theirs.faults if (each.partner, each.round) != (host, fault.round)]
            if len(theirs.faults) == before:  # A retest has forgotten that job.
                continue
            theirs.failed_in_a_row = 0
            if not (theirs.faults or theirs.has_left):
                self.journal.findings.get(fault.partner, {}).pop(OF_SOAK, None)

    def explain_latest_jobs(self, host: str) -> None:
        """The node has died, or shown a broken part. What broke its jobs just before was not its partners."""
        own = self.journal.soaked[host]
        self._clear_partners(host, [fault for fault in own.latest_faults if not fault.check.wrong_answers])
        for partner in own.interrupted:
            self.journal.soaked[partner].interrupted.pop(host, None)

    def _mark_fabric_wide_faults(self) -> None:
        """A switch that restarts stalls all pairs, which says nothing of any node. It spoils no element, though."""
        faults = [each for own in self.journal.soaked.values() for each in own.faults if not each.check.wrong_answers]
        nodes_by_round = Counter(fault.round for fault in faults)
        for fault in faults:
            pairs = self.soak.rounds[fault.round - 1].pairs
            if pairs > 1 and nodes_by_round[fault.round] == 2 * pairs:
                fault.is_fabric_wide = True

    def _name(self, host: str, results: PairResults) -> None:
        """A single wrong element may still be the partner's, whatever else is wrong with this node."""
        own = self.journal.soaked[host]
        faults, fault = own.faults, _gravest(own.faults)
        partners = brief(fold(results.good_partners(host)), 120)
        message = f"It fails with {partners}, which pass with other nodes. {_told(fault)}"
        own.faults, own.failed_in_a_row = [], 0
        self.leave(host, replace(finding_of(fault.check), message=message, no_result=True), [f.folder for f in faults])
        corrupts = len({each.partner for each in faults if each.check.wrong_answers}) > 1
        explained = [each for each in faults if corrupts or not each.check.wrong_answers]
        self._clear_partners(host, [each for each in explained if each.partner not in results.bad])

    def locate(self) -> None:
        """A node that is found leaves the soak, and its partners are cleared of the jobs that failed with it.

        Whoever else has had a failed job is undecided at once, so that this stands if the run goes no further.
        """
        soaked = self.journal.soaked
        self._mark_fabric_wide_faults()
        results = soak_rounds.search(soaked)
        for host in (host for host in results.bad if host in self.groups):
            self._name(host, results)
        results = soak_rounds.search(soaked)
        for host in (host for host in self.groups if soaked[host].faults and not soaked[host].has_left):
            folders = [fault.folder for fault in soaked[host].faults]
            self.find(host, OF_SOAK, self._undecided(host, results), evidence=folders)

    def _undecided(self, host: str, results: PairResults) -> Finding:
        """One of the two is healthy, or both are. So neither passes, and the hardware of neither is blamed."""
        faults = self.journal.soaked[host].faults
        fault, partners = _gravest(faults), {each.partner for each in faults}
        ends = {host, fault.partner}
        pass_with_others = all(self.journal.soaked[end].partners.keys() - ends for end in ends)
        if all(each.is_fabric_wide for each in faults):
            why, action = "all pairs failed at once, so suspect what they share", _FABRIC
        elif pass_with_others and ends in map(set, results.bad_links):
            why, action = "both pass with other nodes and failed twice with each other, so suspect the route", _ROUTE
        elif host in results.good:
            why = f"{counted(len(faults), 'job')} failed, with {brief(fold(partners), 120)}, and its other jobs passed"
            why, action = f"{why}. That does not show which side is at fault", RETEST
        else:
            why = f"it fails with {brief(fold(partners), 120)}, and had too few healthy partners to find the cause"
            action = f"Soak it among more nodes. {fault.check.action if fault.check.cause != 'hardware' else ''}"
        found = error("setup", f"Undecided: {why}. {_told(fault)}", action.strip())
        return replace(found, no_result=True, wrong_answers=fault.check.wrong_answers)

    def _of_traffic(self, host: str) -> list[Finding]:
        own, asked_s = self.journal.soaked[host], self.soak.asked_s
        if own.load_s < asked_s:
            short = f"It was soaked for only {duration(own.load_s)} of {duration(asked_s)}: no partner was left."
            return [error("setup", short, RETEST)]
        rate = f", at {figure(mean(job.gb_per_s for job in own.jobs))} GB/s" if own.jobs else ""
        partners = counted(len(own.partners), "partner")
        findings = [passed(f"Soaked for {duration(own.load_s)} with {partners}{rate}. No stall, and no wrong element.")]
        if own.interrupted:
            first_at = min(own.interrupted.values())
            message = f"The soak was interrupted from outside, first at {first_at}. The time was made up."
            findings.append(warning("setup", message, "Look for preemption, a lost connection, or a frozen node."))
        if own.came_back_at:
            message = f"It went away once, and was back at {own.came_back_at} without a reboot. The time was made up."
            findings.append(warning("setup", message, "Look for a lost connection, or a frozen node."))
        return findings

    def by_kind(self) -> list[list[str]]:
        """The hosts that can be partners."""
        kinds = defaultdict(list)
        for host, group in self.groups.items():
            kinds[group.suffix].append(host)
        return list(kinds.values())

    def broken(self) -> set[str]:
        """The hosts that have left, or have a part that failed."""
        hosts = {host for host in self.groups if self.journal.soaked[host].has_left}
        for host, own in self.journal.findings.items():
            if any(check.name in (SOAK_PORT, SOAK_COUNTERS) and check.outcome == "failed" for check in own.values()):
                hosts.add(host)
        return hosts

    def _of_rates(self) -> dict[str, list[Finding]]:
        broken = self.broken()
        findings: dict[str, list[Finding]] = {}
        for hosts in self.by_kind():
            findings |= soak_rates.findings_of({host: self.journal.soaked[host].jobs for host in hosts}, broken)
        return findings

    def _lift(self, check_id: str, host: str) -> None:
        """A part had failed in an earlier soak. A whole soak in which it shows nothing new lifts that."""
        if host not in self.groups:
            return
        own, now = self.journal.soaked[host], self.journal.findings.get(host, {}).get(check_id)
        if own.load_s < self.soak.asked_s or not own.is_counted:
            return
        if now is None:
            self.find(host, check_id, passed("Nothing new in this soak."))
        elif now.outcome == "skipped":  # What had failed is watched on every port.
            self.find(host, check_id, replace(passed("Nothing new in this soak."), note=now.message))

    def conclude(self, failed_before: Iterable[tuple[Check, list[str]]]) -> None:
        """Of the nodes that have stayed to the end. A part that is found well has a check only if it was not before."""
        soaked, of_rates = self.journal.soaked, self._of_rates()
        for host in (host for host in self.groups if not (soaked[host].has_left or soaked[host].faults)):
            self.find(host, OF_SOAK, *of_rates[host], *self._of_traffic(host))
            # Only its own retest lifts that, and until then it is nobody's partner.
            soaked[host].has_left = any(found.outcome == "failed" for found in of_rates[host])
        for check, hosts in failed_before:
            if check.name in (SOAK_PORT, SOAK_COUNTERS):
                self._lift(check.id, hosts[0])
