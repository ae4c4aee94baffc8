"""What became of each part of a node, and of its links."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.record.model import SEVERITY, Cause, Check, Measurement, Record
from pytest_gpuaccept.record.verdict import still_standing

# The last part of a fault's key, which says where it lies. See `fault_of`.
HOST_LINK, NVLINK = "pcie", "nvlink"
_BETWEEN_GPUS = (Fault("fabric"), Fault("nvswitch"), Fault("sxid"), Fault("nvlink", "node"), Fault("nccl", "node"))
_MARKS = {"passed": "✓", "failed": "✕", "error": "?", "warning": "!", "waived": "!"}
_OF_THE_IMAGE = {"image": " (image)", "setup": " (setup)"}


class State(NamedTuple):
    kind: str = "passed"  # An outcome, "affected" or "unknown". It chooses the colour.
    words: str = ""  # Empty where all is well.
    cause: Cause | None = None

    @property
    def mark(self) -> str:
        return _MARKS.get(self.kind, "")


_UNKNOWN = State("unknown", "not measured")
_AFFECTED = State("affected", "affected")


def state_of(checks: Iterable[Check], when: str = "") -> State:
    """By the worst of them. A part that the image keeps from working must not look broken, nor the reverse."""
    worst = max(checks, key=lambda check: (SEVERITY[check.outcome], check.cause == "hardware"), default=None)
    if worst is None or worst.outcome in ("passed", "skipped"):
        return State()
    return State(worst.outcome, worst.status + when + _OF_THE_IMAGE.get(worst.cause or "", ""), worst.cause)


def shares_the_finding(check: Check, finding: Check) -> bool:
    """Whether a consequence is the same fault on another part, as with a driver that no GPU has."""
    return check.name == finding.name and not check.blocked and finding.fault_part in (None, "node")


def _is_far_end(check: Check, finding: Check) -> bool:
    return check.name == finding.name and finding.fault == Fault(NVLINK, finding.component)


def slowest_pair(check: Check) -> Measurement | None:
    """The figure of two GPUs, where it is not known which of them is at fault."""
    if check.fault_part != "node":
        return None
    return next((entry for entry in check.measurements if "pair" in entry.details), None)


def part_at_fault(check: Check) -> str | None:
    """None if the finding is about the node as a whole."""
    if check.switches:
        return f"PCIe switch {some(check.switches, 4)}"
    if check.component != "node":
        return check.component
    if check.fault_part and check.fault_part != "node":
        return check.fault_part
    if pair := slowest_pair(check):
        return str(pair.details["pair"])
    return None


class PartStates:
    """A part is marked for a finding on it, and not for what follows from a fault elsewhere."""

    def __init__(self, record: Record) -> None:
        self._findings = {check.id: check for check in record.findings if not check.is_gap}
        self._own: dict[str, list[Check]] = defaultdict(list)
        self._blamed: dict[str, list[Check]] = defaultdict(list)
        for check in record.checks:
            self._own[check.component].append(check)
            if (finding := self._findings.get(check.consequence_of or "")) and shares_the_finding(check, finding):
                self._blamed[check.component].append(check)
        for check in self._findings.values():
            for part in {check.component, check.fault_part or check.component}:
                self._blamed[part].append(check)
        self._far_ends = {  # By GPU: the finding on another GPU's link, which ends at this one.
            check.component: finding
            for check in record.checks
            if (finding := self._findings.get(check.consequence_of or "")) and _is_far_end(check, finding)
        }
        self._standing = still_standing(record)
        self._owing = {failure.check.component for failure in record.owed}

    def part(self, name: str) -> State:
        blamed = self._blamed.get(name, [])
        earlier = [check for check in self._standing if name in (check.component, check.fault_part)]
        if earlier and not any(check.is_bad for check in blamed):
            return state_of(earlier, " earlier")
        if blamed:
            return state_of(blamed)
        if name in self._far_ends:
            return _AFFECTED
        own = self._own.get(name, [])
        if any(check.consequence_of and not check.blocked and not check.is_gap for check in own):
            return _AFFECTED
        is_owed = name in self._owing or any(check.blocked and check.is_bad for check in own)
        if is_owed or not any(check.outcome == "passed" for check in own):
            return _UNKNOWN
        return State()

    def link(self, name: str, kind: str) -> State:
        """`kind` is HOST_LINK or NVLINK."""
        found = [check for check in self._findings.values() if check.fault == Fault(kind, name)]
        if kind == NVLINK and name in self._far_ends:
            found.append(self._far_ends[name])
        return state_of([*found, *(check for check, _ in self.slow_pairs(name) if kind == NVLINK)])

    def slow_pairs(self, name: str) -> list[tuple[Check, Measurement]]:
        """The findings on pairs that this GPU is in."""
        pairs = ((check, slowest_pair(check)) for check in self._findings.values())
        return [(check, entry) for check, entry in pairs if entry and name in str(entry.details["pair"]).split()]

    def uplink(self, switch: str) -> State:
        return state_of(check for check in self._findings.values() if switch in check.switches)

    def between_gpus(self) -> State:
        return state_of(check for check in self._findings.values() if check.fault in _BETWEEN_GPUS)

    def figures(self, name: str, *metrics: str) -> list[Measurement]:
        """Those of a part's measurements that have a value, in the order of `metrics`."""
        own = (entry for check in self._own.get(name, ()) for entry in check.measurements if entry.value is not None)
        return sorted((entry for entry in own if entry.metric in metrics), key=lambda each: metrics.index(each.metric))
