"""The shape of result.json. Keys may be added; none is ever renamed or removed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from pytest_gpuaccept import __version__
from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.shipped import WEAR_PREFIX, shipped_checks
from pytest_gpuaccept.core.text import exact_time, figure
from pytest_gpuaccept.record.burn_in import BurnIn
from pytest_gpuaccept.record.contract import Clause, Judged
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.plain_files import MOST_RECORD_BYTES
from pytest_gpuaccept.record.stored import parse_stored, read_stored
from pytest_gpuaccept.record.telemetry import Telemetry
from pytest_gpuaccept.record.upgrade import is_before

SCHEMA_VERSION = 1
LINK = "fabric.link"

Outcome = Literal["passed", "warning", "failed", "error", "skipped", "waived"]
Cause = Literal["hardware", "image", "setup"]
SoftwareOf = Literal["container", "host"]
Verdict = Literal["accepted", "partial", "rejected", "incomplete"]
SEVERITY: dict[Outcome, int] = {"skipped": 0, "passed": 1, "waived": 2, "warning": 3, "error": 4, "failed": 5}


def plan_title(plan: str, burn_in_s: float) -> str:
    """An option sets the length, so the name alone does not say how hard the plan was."""
    return f"{plan} (burn-in {exact_time(burn_in_s)})" if burn_in_s else plan


def label_of(simulated: bool, imported: bool) -> str:
    if simulated:
        return "SIMULATED"
    return "IMPORTED" if imported else ""


class Measurement(Struct):
    metric: str
    value: float | None  # The median; of a long matmul, the mean. None where it was not a number.
    unit: str
    min: float | None = None
    max: float | None = None
    warn: float | None = None
    judged: bool = False
    higher_is_better: bool = True
    source: str | None = None
    derived: bool = False
    spread_percent: float | None = None
    samples: list[float] = []
    attempts: list[dict[str, float]] = []  # Of a borderline result: each one's value and number of samples.
    details: dict[str, str | int | float | bool] = {}
    beyond_peak: float | None = None  # The most that the node can do, where the limit asks for more.
    ceiling: float | None = None  # What the hardware cannot exceed. Far above it, the measurement is wrong.
    not_judged_because: str | None = None  # Why no limit applies to it. The details say so too.

    def __str__(self) -> str:
        return "no value" if self.value is None else f"{figure(self.value)} {self.unit}".strip()


class Remark(Struct):
    """What a check found apart from holding a value to its limit."""

    outcome: Outcome
    message: str
    cause: Cause | None = None
    action: str = ""
    fault_key: str | None = field(default=None, name="fault")
    by_strictness: bool = False  # A warning that counts for more, because the run is strict.
    by_siblings: bool = False  # It comes from comparing the value with those of the same kind of part.

    @property
    def fault(self) -> Fault | None:
        return Fault.parse(self.fault_key) if self.fault_key else None


class Waived(Struct):
    """The waiver under which a check's finding does not count."""

    reason: str
    approver: str
    expires: str  # Its last day, in UTC.
    origin: str = ""
    min: str | None = None
    max: str | None = None
    instead_of: Outcome = "failed"


class Check(Struct):
    id: str
    component: str
    outcome: Outcome
    cause: Cause | None = None
    message: str = ""
    action: str = ""
    measurements: list[Measurement] = []
    title: str = ""
    part: str = ""
    not_examined: bool = False
    fault_key: str | None = field(default=None, name="fault")  # Checks that share it saw the same fault.
    blocked: bool = False  # The fault kept this check from running.
    consequence_of: str | None = None
    evidence: list[str] = []
    duration_s: float = 0.0
    besides_limits: list[Remark] | None = None  # None where no value was held to a limit.
    wrong_answers: bool = False  # It found a wrong result or changed data.
    no_result: bool = False  # Its load or tool crashed, hung or stopped.
    cut_short: bool = False  # A site's check that ended at a value which missed its limit. The rest of it never ran.
    explanation: str | None = None  # What else is likely to have made its figure slow.
    clauses: list[Judged] = []  # The keys of the SKU that it judged.
    note: str | None = None  # Something odd that counts against nothing.
    waiver: Waived | None = None
    flaky: bool = False  # It went wrong in an earlier attempt with the same SKU, plan and settings, and not now.
    earlier_message: str | None = None  # Of a flaky or a repaired check: what it found when it went wrong.
    repaired: str | None = None  # What was done after it went wrong in an earlier attempt.
    carried_from: str | None = None  # In a retest that did not repeat it: the start of the run that measured it.
    of_fleet: bool = False  # The node's fleet found it, and entered it after the node's own run.
    software_of: SoftwareOf | None = None  # In a pod: which of the two the cause `image` means.
    command: str | None = None  # That repeats a wrong answer of the burn-in. The action says it too.
    needs: str | None = None  # If it was not examined: for want of what, as a plan's `require` names it.
    switches: tuple[str, ...] = ()  # The addresses of the PCIe switches whose uplinks it found at fault.

    @property
    def name(self) -> str:
        """SUITE.CHECK"""
        return CheckId.parse(self.id).name

    @property
    def fault(self) -> Fault | None:
        return Fault.parse(self.fault_key) if self.fault_key else None

    @property
    def fault_kind(self) -> str | None:
        return self.fault.kind if self.fault else None

    @property
    def performance(self) -> list[Measurement]:
        """Its measurements without wear, which bears on no outcome. Wear that a site's own limit judged does stay."""
        return [entry for entry in self.measurements if entry.judged or not entry.metric.startswith(WEAR_PREFIX)]

    @property
    def is_bad(self) -> bool:
        return self.outcome in ("failed", "error")

    @property
    def is_gap(self) -> bool:
        """It examined nothing, and needed not. A tool that is installed and refused is more than that."""
        is_refusal = self.outcome == "warning" and self.note is not None
        return self.status == "not examined" and not is_refusal

    @property
    def marks(self) -> list[str]:
        """By which a technician finds its part, the serial first. A UUID is printed on no card."""
        return [mark for mark in reversed(self.part.split(", ")) if mark and not mark.startswith("GPU-")]

    @property
    def warns(self) -> bool:
        """Of something that it found."""
        return self.outcome == "warning" and not self.is_gap

    @property
    def is_only_slow(self) -> bool:
        """Of a finding: it has a figure, and neither the image nor a wrong answer is behind it."""
        return bool(self.measurements) and self.cause == "hardware" and not self.wrong_answers

    @property
    def is_behind_siblings(self) -> bool:
        return any(remark.by_siblings for remark in self.besides_limits or ())

    @property
    def fault_part(self) -> str | None:
        """The GPU or the node that its fault names. It need not be its component."""
        part = (self.fault and self.fault.part) or ""
        return part if part == "node" or (part.startswith("gpu") and part[3:].isdecimal()) else None

    @property
    def asks_for_a_run(self) -> bool:
        """It tells of earlier failures that still stand. Its action ends in the command that would settle them."""
        return self.name in ("run.retest", "fleet.retest")

    @property
    def kind(self) -> str:
        """Its id without the component, which the same check of another part shares."""
        return self.id.replace(f"[{self.component}", "[", 1)

    @property
    def link_ends(self) -> list[str]:
        """The two hosts, if it is the check of a link between nodes."""
        name, subject = CheckId.parse(self.id)
        return subject.split("+") if name == LINK else []

    @property
    def status(self) -> str:
        """Its outcome, with the kinds of pass and of warning told apart."""
        if self.outcome == "passed" and self.repaired:
            return "repaired"
        if self.outcome == "warning" and self.flaky:
            return "flaky"
        return "not examined" if self.outcome in ("warning", "skipped") and self.not_examined else self.outcome


class SkuIdentity(Struct):
    name: str = "none"
    sha256: str = ""
    recognised: bool = False
    named: bool = False  # The user chose it, by an option.
    undeclared: list[str] = []
    edition: int = 1  # Of the shipped limits. It rises with each release that changes them.
    description: str = ""
    source: str = ""
    clauses: list[Clause] | None = None  # None in the records of earlier releases.
    is_own: bool | None = None  # The user wrote it. None in the records of earlier releases.


class LeftOut(Struct):
    id: str
    by: str
    by_user: bool  # On the command line, which makes a run partial. Anything else makes it incomplete.

    @property
    def name(self) -> str:
        """SUITE.CHECK"""
        return CheckId.parse(self.id).name


class UnusedLimit(Struct, frozen=True):
    """A limit of the user's own file to which no measurement was held."""

    metric: str
    origin: str
    measured_by: str | None  # What would measure it. None if its check ran, and gave no figure that it applies to.

    def __str__(self) -> str:
        if self.measured_by:
            return f"{self.metric} ({self.origin}; {self.measured_by} measures it)"
        return f"{self.metric} ({self.origin}; its check gave no figure that the limit applies to)"


class EarlierRun(Struct):
    started: str
    verdict: Verdict
    record_sha256: str
    findings: list[str] = []  # The ids of the checks that failed or erred.
    repaired: str | None = None  # What was done to the node before it.


class Rejudged(Struct):
    """The record whose measurements were judged again."""

    record_sha256: str
    verdict: Verdict
    sku: SkuIdentity
    on: str


class Effort(Struct, frozen=True):
    """How hard a run tested."""

    min_time_s: float = 0
    burn_in_s: float = 0
    dcgm_level: int = 0
    require: tuple[str, ...] = ()
    siblings: str = "robust"
    arguments: tuple[str, ...] = ()  # Those of pytest that it takes to run the same checks, besides the SKU and plan.
    soak_s: float = 0  # What the plan asks of a fleet. A node alone has no soak.
    fail_on_warnings: tuple[Cause, ...] = ()


class Terms(Struct, frozen=True):
    """Under which a run found what it found."""

    plan: str
    plan_sha256: str
    sku: str
    sku_sha256: str
    sku_named: bool
    edition: int
    gpus: int | None  # The count that was declared.
    strict: bool
    effort: Effort
    loads: tuple[str, ...]  # The names of the checks whose loads ran.
    parts: tuple[str, ...]  # The names of the node's GPUs, ports, disks and NUMA nodes.
    command: str  # That repeats the run. A node's lacks --gpuaccept-out.
    is_fleet_run: bool


class Failure(Struct):
    """What went wrong in a run."""

    check: Check
    started: str
    terms: Terms


class Boot(Struct):
    """When a run began, by no clock that anybody sets."""

    id: str
    uptime_s: float


class Record(Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    verdict: Verdict = "incomplete"
    causes: list[Cause] = []
    simulated: bool = False
    imported: bool = False
    summary: str = ""
    exit_code: int = 10
    unfinished: str | None = "the run did not finish"
    partial: list[str] = []  # Why the run can certify nothing, besides checks left out.
    notes: list[str] = []
    version: str = __version__
    started: str = ""
    duration_s: float = 0.0
    node: NodeIdentity
    sku: SkuIdentity = field(default_factory=SkuIdentity)
    plan: str = "none"
    plan_sha256: str = ""
    strict: bool = False
    signer: str | None = None  # The fingerprint of the key that was to sign the seal. Only the signature proves it.
    effort: Effort | None = None  # None in the records of earlier releases.
    command: list[str] = []  # That shows the same again, from the same working folder. Without --gpuaccept-out.
    boot: Boot | None = None
    follows: list[str] = []  # The SHA-256 of the records that were the latest when it began.
    owed: list[Failure] = []  # Those of earlier runs that have not been measured again.
    attempts: list[EarlierRun] = []  # Those before a retest, oldest first.
    repaired: str | None = None  # What was done to the node before this run.
    rejudged: Rejudged | None = None
    replaces: list[str] = []  # The SHA-256 that this file had each time before its fleet changed its own checks in it.
    left_out: list[LeftOut] = []
    unused_limits: list[UnusedLimit] = []
    limits_for_the_fleet: list[UnusedLimit] = []  # Of jobs across nodes, which are for its fleet to run.
    checks: list[Check] = []
    telemetry: Telemetry | None = None
    burn_in: BurnIn | None = None

    @property
    def findings(self) -> list[Check]:
        """What went wrong or warns, worst first, without the consequences."""
        own = [c for c in self.checks if SEVERITY[c.outcome] > SEVERITY["passed"] and not c.consequence_of]
        return sorted(own, key=lambda check: -SEVERITY[check.outcome])

    @property
    def warnings(self) -> list[Check]:
        """The findings that warn of something found. What was only not examined is not among them."""
        return [check for check in self.findings if check.warns]

    @property
    def ids(self) -> Iterator[str]:
        """Of the checks that were to run."""
        yield from (check.id for check in self.checks)
        yield from (entry.id for entry in self.left_out)

    @property
    def burn_in_s(self) -> float:
        """For how long its burn-in was set. 0 if it holds none."""
        has_one = any(check.id.startswith("burn_in.") for check in self.checks)
        return self.effort.burn_in_s if self.effort and has_one else 0

    @property
    def plan_title(self) -> str:
        return plan_title(self.plan, self.burn_in_s)

    @property
    def fail_on_warnings(self) -> tuple[Cause, ...]:
        """The causes whose warnings its plan makes fail."""
        return self.effort.fail_on_warnings if self.effort else ()

    @property
    def flaky(self) -> bool:
        return any(check.flaky for check in self.checks)

    @property
    def measured_since(self) -> str:
        """The start of the oldest run whose results it holds."""
        return min([self.started, *(check.carried_from for check in self.checks if check.carried_from)])

    @property
    def repairs(self) -> list[str]:
        """What was done before this attempt and the earlier ones, oldest first."""
        notes = [*(attempt.repaired for attempt in self.attempts), self.repaired]
        return list(dict.fromkeys(filter(None, notes)))

    def consequences(self, finding: Check) -> list[Check]:
        return [check for check in self.checks if check.consequence_of == finding.id]

    @property
    def measurements(self) -> list[tuple[Check, Measurement]]:
        return [(check, measurement) for check in self.checks for measurement in check.measurements]

    @property
    def label(self) -> str:
        return label_of(self.simulated, self.imported)


def read_record(path: Path) -> Record:
    return record_in(read_stored(path, MOST_RECORD_BYTES), path)


def record_in(content: bytes, path: Path) -> Record:
    record = parse_stored(content, path, Record, "record", SCHEMA_VERSION)
    if record.effort is None and is_before(record.version, 0, 3) and not record.imported:
        record.sku.named = record.sku.named or not (record.sku.recognised or record.sku.name == "unlisted")
        for check in (check for check in record.checks if check.is_bad and check.measurements and not check.of_fleet):
            check.cut_short = check.name not in shipped_checks()
    is_before_that_plan = not record.effort.soak_s if record.effort else is_before(record.version, 0, 3)
    if record.plan == "delivery" and is_before_that_plan:  # It was a user's file, which must not pass for ours.
        record.plan = "delivery (custom)"
    return record
