"""What a rule concludes."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.record.contract import Judged
from pytest_gpuaccept.record.model import SEVERITY, Cause, Check, Outcome, SoftwareOf

NO_LIMITS = Fault("no-limits")  # The fault of a valid measurement that nothing can judge.
NOT_EXAMINED = "Not examined: "
_MOST_MESSAGES = 12


class Finding(Struct, frozen=True):
    """Findings with the same `fault` are one problem seen twice, and are reported as one."""

    outcome: Outcome
    message: str
    cause: Cause | None = None
    action: str = ""
    fault: Fault | None = None
    needs: str | None = None  # Set when something was not examined: the name by which a plan can require it.
    blocked: bool = False
    evidence: tuple[str, ...] = ()
    of_limit: bool = False  # It comes from holding a value to its limit, so another limit could change it.
    not_granted: str | None = None  # The evidence that this job was not given the part.
    by_strictness: bool = False
    by_siblings: bool = False  # It comes from comparing a value with those of the same kind of part.
    wrong_answers: bool = False
    no_result: bool = False  # A load or a tool crashed, hung or stopped.
    explanation: str | None = None  # What else is likely to have made a figure slow. The message says it too.
    clauses: tuple[Judged, ...] = ()
    software_of: SoftwareOf | None = None  # The message says it too.
    note: str | None = None  # For the record's notes.
    command: str | None = None  # That repeats a wrong answer. The action says it too.
    subject: str | None = None  # Tells it from others of the same check and fault, such as two sensors.
    switch: str | None = None  # The address of the PCIe switch whose uplink is at fault.
    parts: tuple["Finding", ...] = ()  # Those that `worst` made it of, without the plain passes.

    @property
    def is_bad(self) -> bool:
        return self.outcome in ("failed", "error")

    def blocking(self) -> "Finding":
        """As the reason why another check could not run."""
        return replace(self, blocked=True)

    def about(self, subject: str) -> "Finding":
        return replace(self, subject=subject)

    def citing(self, *evidence: str) -> "Finding":
        return replace(self, evidence=evidence)

    def judging(self, key: str, found: object) -> "Finding":
        """As the result of comparing what was `found` with that key of the SKU, for the contract's table."""
        if self.needs or self.outcome in ("skipped", "error"):
            return self
        return replace(self, clauses=(*self.clauses, Judged(key, printable(str(found)), self.outcome == "passed")))

    def unless_unsourced(self, firm: bool) -> "Finding":
        """No node fails on a figure without a source."""
        if firm or self.outcome != "failed":
            return self
        return replace(
            self, outcome="warning", message=f"{self.message} The expectation is unsourced, so it only warns."
        )


class Stop(Exception):
    """Ends a check with a finding. `blocked` means that the check itself could not run."""

    def __init__(self, finding: Finding | None = None, *, blocked: bool = False) -> None:
        super().__init__(finding.message if finding else "")
        self.finding = finding.blocking() if finding and blocked else finding


def finding_of(check: Check) -> Finding:
    """To report what a check found under another id. Its fault is not taken over."""
    found = Finding(check.outcome, check.message, check.cause, check.action)
    return replace(found, wrong_answers=check.wrong_answers, no_result=check.no_result, software_of=check.software_of)


def passed(message: str) -> Finding:
    return Finding("passed", message)


def noted(message: str) -> Finding:
    """Odd, but healthy nodes show it too. It is said in the notes, and even a strict run passes."""
    return Finding("passed", message, note=message)


def skipped(message: str) -> Finding:
    return Finding("skipped", message)


def warning(cause: Cause, message: str, action: str = "", fault: Fault | None = None) -> Finding:
    return Finding("warning", message, cause, action, fault)


def failed(cause: Cause, message: str, action: str = "", fault: Fault | None = None) -> Finding:
    return Finding("failed", message, cause, action, fault)


def wrong_answers(message: str, action: str, fault: Fault | None = None) -> Finding:
    return Finding("failed", message, "hardware", action, fault, wrong_answers=True)


def error(cause: Cause, message: str, action: str = "", fault: Fault | None = None) -> Finding:
    return Finding("error", message, cause, action, fault)


def not_examined(needs: str, message: str, action: str = "", fault: Fault | None = None) -> Finding:
    """A warning, or an error where the plan or the SKU requires `needs`."""
    return Finding(
        "warning", NOT_EXAMINED + message, "setup", action, fault or Fault("unexamined", detail=needs), needs
    )


def not_required(needs: str, message: str, action: str = "") -> Finding:
    """Not examined, which even a strict run accepts. An error where the plan or the SKU requires `needs` by name."""
    return replace(not_examined(needs, message, action), outcome="skipped")


def _worst_first(finding: Finding) -> tuple[int, bool]:
    """Of two that are as bad, what was found goes before what was not examined."""
    return -SEVERITY[finding.outcome], finding.needs is not None


def _joined_messages(ordered: list[Finding]) -> str:
    floor = min(SEVERITY[ordered[0].outcome], SEVERITY["warning"])
    messages = list(dict.fromkeys(each.message for each in ordered if SEVERITY[each.outcome] >= floor and each.message))
    if len(messages) > _MOST_MESSAGES:
        messages[_MOST_MESSAGES:] = [f"And {len(messages) - _MOST_MESSAGES} more."]
    return " ".join(messages)


def _parts_of(ordered: list[Finding]) -> tuple[Finding, ...]:
    odd = (each for each in ordered if each.outcome != "passed" or each.note)
    parts = tuple(part for each in odd for part in each.parts or (each,))
    return () if parts == (ordered[0],) else parts


def worst(findings: Iterable[Finding]) -> Finding:
    """The worst finding, with the messages of all that are as bad or at least warn."""
    ordered = sorted(findings, key=_worst_first)
    return replace(
        ordered[0],
        message=_joined_messages(ordered),
        wrong_answers=any(each.wrong_answers for each in ordered),
        no_result=any(each.no_result for each in ordered),
        explanation=next((each.explanation for each in ordered if each.explanation), None),
        note=" ".join(dict.fromkeys(each.note for each in ordered if each.note)) or None,
        clauses=tuple(dict.fromkeys(judged for each in ordered for judged in each.clauses)),
        parts=_parts_of(ordered),
    )
