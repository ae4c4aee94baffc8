"""Gathers the measurements and findings of one check into its entry of the record."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.fault import key_of
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.judge.finding import Finding, passed, worst
from pytest_gpuaccept.record.model import Cause, Check, Measurement, Remark

STRICT = "Warnings fail in a strict run."
_MAX_MESSAGE = 4000


@dataclass
class CheckBuilder:
    id: str
    component: str
    title: str = ""
    action: str = ""  # For findings that bring none of their own.
    part: str = ""
    strict: bool = False
    required: Collection[str] = ()
    fail_on_warnings: Collection[Cause] = ()
    cause: Cause | None = None  # Of all that it finds, where a site's check names one.
    findings: list[Finding] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    cut_short: bool = False
    is_waived: Callable[[Check], bool] | None = None

    def _is_required(self, finding: Finding) -> bool:
        """Of something that was not examined. What is skipped must be required by name."""
        if finding.outcome == "warning" and finding.needs:
            return self.strict or "all" in self.required or finding.needs in self.required
        return finding.outcome == "skipped" and finding.needs in self.required

    def add(self, finding: Finding) -> Finding:
        """Returns the finding as it counts in this run."""
        if self.cause and finding.outcome in ("failed", "warning") and not finding.blocked:
            finding = replace(finding, cause=self.cause)
        warns = finding.outcome == "warning" and not finding.needs
        if self._is_required(finding):
            finding = replace(finding, outcome="error", message=f"{finding.message} This run requires it.")
        elif warns and self.strict:
            finding = replace(finding, outcome="failed", message=f"{finding.message} {STRICT}", by_strictness=True)
        elif warns and finding.cause in self.fail_on_warnings:
            message = f"{finding.message} This plan fails on warnings of the {finding.cause}."
            finding = replace(finding, outcome="failed", message=message, by_strictness=True)
        self.findings.append(finding)
        self.evidence += finding.evidence
        return finding

    def would_fail(self, finding: Finding) -> bool:
        """Whether a finding that warns, or is worse, keeps the node from being accepted."""
        return finding.is_bad or self.strict or finding.cause in self.fail_on_warnings

    @property
    def goes_on(self) -> bool:
        """After a value that a waiver covers, the rest of the check must still run."""
        return bool(self.is_waived and self.is_waived(self.check()))

    def _besides_limits(self) -> list[Remark] | None:
        if not any(found.of_limit for found in self.findings):
            return None
        return [
            Remark(
                found.outcome,
                printable(found.message[:_MAX_MESSAGE]),
                found.cause,
                printable(found.action),
                key_of(found.fault),
                found.by_strictness,
                found.by_siblings,
            )
            for found in self.findings
            if not found.of_limit and found.outcome not in ("passed", "skipped")
        ]

    def check(self) -> Check:
        final = worst(self.findings or [passed("")])
        troubled = final.outcome not in ("passed", "skipped")
        return Check(
            printable(self.id),
            printable(self.component),
            final.outcome,
            final.cause if troubled else None,
            printable(final.message[:_MAX_MESSAGE]),
            printable(final.action or self.action or "Read the evidence, and run the check again.") if troubled else "",
            self.measurements,
            printable(self.title),
            printable(self.part),
            not_examined=final.needs is not None,
            fault_key=key_of(final.fault),
            blocked=final.blocked,
            evidence=list(dict.fromkeys(self.evidence)),
            besides_limits=self._besides_limits(),
            wrong_answers=final.wrong_answers,
            no_result=final.no_result,
            cut_short=self.cut_short,
            explanation=final.explanation and printable(final.explanation),
            clauses=list(final.clauses),
            software_of=final.software_of,
            command=final.command and printable(final.command),
            needs=final.needs,
            switches=tuple(dict.fromkeys(each.switch for each in final.parts or (final,) if each.switch)),
            note=final.note and printable(final.note[:_MAX_MESSAGE]),
        )


def check_of(
    check_id: str,
    *findings: Finding,
    measurements: Sequence[Measurement] = (),
    strict: bool = False,
    required: Collection[str] = (),
    fail_on_warnings: Collection[Cause] = (),
) -> Check:
    """A check that a fleet makes of a node, or of the fleet as a whole."""
    whose = "node" if CheckId.parse(check_id).subject == "node" else "fleet"
    builder = CheckBuilder(check_id, whose, strict=strict, required=required, fail_on_warnings=fail_on_warnings)
    builder.measurements += measurements
    for finding in findings:
        builder.add(finding)
    return builder.check()
