"""What the RDMA writes between nodes say of each NIC, of each route, and of a rail as a whole."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.fleet.stages.jobs import NodeGroup
from pytest_gpuaccept.fleet.stages.locate import Pair
from pytest_gpuaccept.fleet.stages.rail_trials import RailTrials, Result
from pytest_gpuaccept.judge.finding import Finding, error, noted, warning
from pytest_gpuaccept.record.fleet import RailEnd
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.runs.journal import RAIL, RAIL_ROUTE, WHOLE_RAIL
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.limits import REFERENCE_FAIL, REFERENCE_WARN

JOB_FAILED = Fault("rail job")  # The fault of a write whose whole job gave no result,
NOT_STARTED = Fault("rail job not started")  # and of one whose job did not even start.
_OF_THE_JOB = (JOB_FAILED, NOT_STARTED)
_PAIRS_FOR_A_RAIL = 3  # With fewer, one bad NIC can be in all of them.
_CABLE = "Reseat and clean that cable at both ends. If that does not help, swap it, then try another switch port."
_ROUTE = "Trace the route between these NICs (`ibtracert`), and read the counters of the switches on it."
_SHARED = "Look at what this rail's NICs share: its leaf switches, their firmware, and the NICs' PCIe links."
_LOGS = "Read the output of ib_write_bw in the evidence."


def where(end: RailEnd) -> str:
    """What a technician needs to find it."""
    cable = f"cable {end.cable_serial}" if end.cable_serial else "its cable"
    return f"{cable} to port {end.switch_port} of switch {end.switch}" if end.switch else cable


def _best(results: list[Result]) -> Result:
    return max(results, key=lambda each: (each.value, each.found.cause == "hardware"))


@dataclass
class RailFindings:
    """Of one rail, on which some pair has given a figure."""

    group: NodeGroup
    trials: RailTrials
    rail: int
    is_asked: bool  # The run asked for the rails by name.

    def __post_init__(self) -> None:
        self.results = self.trials.results[self.rail]
        self.located = self.trials.located(self.rail, self.trials.hosts[self.rail])
        self.usual = self.trials.usual[self.rail]
        self.is_slow_everywhere = not self.located.good and len(self.results) > _PAIRS_FOR_A_RAIL

    def _check(self, check_id: CheckId, found: Finding, shown: Result, results: list[Result]) -> Check:
        check = self.group.check(
            str(check_id), replace(found, fault=None), measurements=[shown.entry] if shown.entry else []
        )
        check.evidence = [each.task.folder for each in results if each.task.folder][:8]
        return check

    def _of_good_nic(self, best: Result, end: RailEnd) -> Finding:
        found = best.found
        if best.entry and best.entry.judged and best.value < self.usual * (1 - REFERENCE_FAIL):
            found = warning("hardware", f"{found.message} The other NICs reach {figure(self.usual)} Gb/s.")
        if found.outcome == "passed":
            return found
        return replace(found, message=f"Rail {self.rail}, {where(end)}: {found.message}", action=_CABLE)

    def _of_suspect(self, host: str, best: Result, end: RailEnd) -> Finding:
        found, subject = best.found, f"Rail {self.rail}, {where(end)}:"
        if host not in self.located.bad:
            partners = fold(self.located.by_host[host])
            message = (
                f"{subject} undecided. It fails with {partners}, and had too few healthy partners. {found.message}"
            )
            return error(found.cause or "setup", message, "Test it among more nodes, or examine both cables.")
        if best.value > self.usual * (1 - REFERENCE_WARN):
            message = f"{subject} undecided. Healthy NICs also reach only {figure(self.usual)} Gb/s. {found.message}"
            return error("hardware", message, _SHARED)
        partners = fold(self.located.good_partners(host))
        message = f"{subject} it fails with {partners}, which pass with other nodes. {found.message}"
        return replace(found, message=message, action=_CABLE if found.cause == "hardware" else _LOGS)

    def of_nic(self, host: str, end: RailEnd) -> Check | None:
        """Also sets the end's rate. None if it was not tested, or if the rail as a whole is at fault."""
        own = [each for each in self.results if host in each.task.hosts and each.found.fault not in _OF_THE_JOB]
        if not own:
            return None
        best = _best(own)
        end.gbit_per_s = best.value or None
        if self.is_slow_everywhere:
            return None
        found = self._of_good_nic(best, end) if host in self.located.good else self._of_suspect(host, best, end)
        check = self._check(CheckId(RAIL, end.nic), found, best, own)
        check.component, check.part = end.nic, end.pci_address or ""
        return check

    def _of_route(self, pair: Pair) -> Check:
        own = [each for each in self.results if set(each.task.hosts) == set(pair)]
        wrong = _best([each for each in own if each.found.is_bad])
        if pair in self.located.bad_links:
            message = f"The route is at fault: both NICs pass with other nodes. {wrong.found.message}"
            found = replace(wrong.found, message=message, action=_ROUTE)
        elif pair in self.located.doubtful_links:
            message = f"Undecided: they failed once, and were not tried again. {wrong.found.message}"
            found = error("setup", message, "Run `gpuaccept fleet retest`.")
        else:
            message = f"Flaky: they failed once, and passed when tried again. {wrong.found.message}"
            found = warning(wrong.found.cause or "hardware", message, _ROUTE)
        check = self._check(CheckId(RAIL_ROUTE, f"{'+'.join(pair)}-rail{self.rail}"), found, wrong, own)
        check.part = " and ".join(pair)
        return check

    def of_fleet(self) -> Iterator[Check]:
        if self.is_slow_everywhere:
            best = _best(self.results)
            message = f"No pair passes on rail {self.rail}, so no NIC is blamed. At best: {best.found.message}"
            found = replace(best.found, message=message, action=_SHARED)
            if best.entry and best.entry.derived:  # The nodes may be built that way.
                found = replace(found, outcome="warning") if self.is_asked else noted(message)
            check = self._check(CheckId(WHOLE_RAIL, f"rail{self.rail}{self.group.suffix}"), found, best, self.results)
            yield replace(check, part=f"rail{self.rail}")
        located = self.located
        for pair in (*located.bad_links, *located.doubtful_links, *located.flaky_links):
            wrong = (each for each in self.results if set(each.task.hosts) == set(pair) and each.found.is_bad)
            if any(each.found.fault not in _OF_THE_JOB for each in wrong):  # Such a job says nothing of a route.
                yield self._of_route(pair)
