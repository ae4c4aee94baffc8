"""From checks to a verdict."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Protocol

from msgspec.structs import replace

from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.core.vendor import VENDORS
from pytest_gpuaccept.record.identity import GpuIdentity
from pytest_gpuaccept.record.model import SEVERITY, Check, Failure, Record, UnusedLimit, Verdict

VERDICTS: tuple[Verdict, ...] = ("rejected", "incomplete", "partial", "accepted")  # Worst first.
EXIT_OK, EXIT_REJECTED, EXIT_INTERRUPTED, EXIT_BAD_INPUT, EXIT_INCOMPLETE = 0, 1, 2, 4, 10
PASSED_OVER = "accelerators not examined"
_GPU_COUNT = "inventory.gpu_count[node]"


def exit_code_of(verdict: Verdict, *, strict: bool) -> int:
    """Of a node or a fleet."""
    if verdict == "accepted" or (verdict == "partial" and not strict):
        return EXIT_OK
    return EXIT_REJECTED if verdict == "rejected" else EXIT_INCOMPLETE


def add_check(record: Record, check: Check) -> None:
    """The first check to see a fault is the finding, and the later ones go under it. Of two tries, the worse stays."""
    if earlier := next((other for other in record.checks if other.id == check.id), None):
        if SEVERITY[earlier.outcome] >= SEVERITY[check.outcome]:
            return
        check.measurements = check.measurements or earlier.measurements
        record.checks.remove(earlier)
    _append(record, check)


def _append(record: Record, check: Check) -> None:
    if check.fault_key and SEVERITY[check.outcome] > SEVERITY["waived"]:
        for root in record.findings:
            if check.fault_key in (root.fault_key, root.id) and (
                SEVERITY[root.outcome] >= SEVERITY[check.outcome] or (check.blocked and root.is_bad)
            ):
                check.consequence_of, check.cause = root.id, root.cause
                if check.blocked and check.is_bad:
                    check.outcome = "error"
                break
        else:
            _take_over_warnings(record, check)
    record.checks.append(check)


def _take_over_warnings(record: Record, check: Check) -> None:
    """A part's fault that first only warned, and now fails, is still one finding."""
    if check.outcome != "failed":
        return
    same = (each for each in record.findings if (each.fault, each.component) == (check.fault, check.component))
    warned = {each.id for each in same if each.outcome == "warning"}
    for each in record.checks:
        if each.id in warned or each.consequence_of in warned:
            each.consequence_of = check.id


def regroup(record: Record) -> None:
    """After outcomes have changed: tell anew which checks are findings, and which follow from them."""
    checks, record.checks = record.checks, []
    for check in checks:
        _append(record, replace(check, consequence_of=None))


def unmeasured(limits: Collection[UnusedLimit]) -> list[str]:
    """The sentence that names them, if there are any."""
    return [f"the SKU has limits that were not measured: {', '.join(map(str, limits))}"] if limits else []


def why_incomplete(record: Record) -> list[str]:
    """What keeps the run from being complete, besides checks that erred."""
    reasons = [record.unfinished] if record.unfinished else []
    for by in dict.fromkeys(entry.by for entry in record.left_out if not entry.by_user):
        ids = [entry.id for entry in record.left_out if entry.by == by]
        reasons.append(f"{counted(len(ids), 'required check')} left out by {by}: {some(ids, 4)}")
    if record.strict:
        reasons += unmeasured(record.unused_limits)
    examined = any(check.outcome != "skipped" and not check.not_examined for check in record.checks)
    return reasons or ([] if examined else ["nothing was measured"])


def why_partial(record: Record) -> list[str]:
    """Why the run is partial."""
    chosen = [entry for entry in record.left_out if entry.by_user]
    ways = " and ".join(dict.fromkeys(entry.by for entry in chosen))
    names = some(dict.fromkeys(entry.name for entry in chosen), 5)
    return record.partial + ([f"{counted(len(chosen), 'check')} left out by {ways}: {names}"] if chosen else [])


def verdict_of(record: Record) -> Verdict:
    outcomes = {check.outcome for check in record.checks}
    if "failed" in outcomes:
        return "rejected"
    if "error" in outcomes or why_incomplete(record):
        return "incomplete"
    return "partial" if why_partial(record) else "accepted"


def without_the_fleet(record: Record) -> Record:
    """As the node's own run left it."""
    if not any(check.of_fleet for check in record.checks):
        return record
    conclude(own := replace(record, checks=[check for check in record.checks if not check.of_fleet]))
    return own


def outcome_counts(record: Record) -> str:
    own = Counter(check.status for check in record.checks if not check.consequence_of)
    following = sum(bool(check.consequence_of) for check in record.checks)
    parts = [
        f"{own['failed']} failed",
        f"{own['error']} could not be measured",
        counted(own["warning"], "warning"),
        f"{own['flaky']} flaky",
        f"{own['not examined']} not examined",
        counted(following, "consequence"),
        f"{own['waived']} waived",
        f"{own['repaired']} repaired",
        f"{own['passed']} passed",
        f"{own['skipped']} not applicable",
    ]
    return ", ".join(part for part in parts if not part.startswith("0 ")) or "no checks"


def earlier_failures(failures: Iterable[Failure]) -> list[Check]:
    """Their checks, each with the cause that it had. Without consequences, and without what only lacks a run."""
    checks = {failure.check.id: failure.check for failure in failures}
    own = (check for check in checks.values() if check.consequence_of not in checks)
    return [replace(check, measurements=[]) for check in own if check.is_bad and not check.id.startswith("run.")]


def still_standing(record: Record) -> list[Check]:
    """The failures of earlier runs that were neither measured again nor waived."""
    waived = {check.id for check in record.checks if check.waiver}
    return earlier_failures(failure for failure in record.owed if failure.check.id not in waived)


class Result(Protocol):
    """A node's record, or a fleet's."""

    verdict: Verdict

    @property
    def warnings(self) -> list[Check]: ...


def verdict_words(record: Result) -> str:
    """Such as "ACCEPTED with 8 warnings". "REJECTED with 1 warning" would read as if that were the reason."""
    if record.verdict in ("accepted", "partial") and (warnings := record.warnings):
        return f"{record.verdict.upper()} with {counted(len(warnings), 'warning')}"
    return record.verdict.upper()


def also_warns(record: Result) -> str:
    """The sentence for the warnings that `verdict_words` leaves out, after a space. Empty if there are none."""
    if record.verdict in ("rejected", "incomplete") and (warnings := record.warnings):
        return f" Also {counted(len(warnings), 'warning')}."
    return ""


def tone(record: Result) -> str:
    """Which colour the verdict has."""
    return "warning" if record.verdict == "accepted" and record.warnings else record.verdict


def _without_maker(product: str) -> str:
    maker, _, rest = product.partition(" ")
    return rest if maker.lower() in VENDORS and rest else product


def count_gpus(gpus: Iterable[GpuIdentity]) -> str:
    """Such as "8 x H100 SXM", or "7 x H100 SXM (1 missing)". It names what was found, whatever was expected."""
    found: Counter[str] = Counter()
    absent: Counter[str] = Counter()
    for gpu in gpus:
        if gpu.state in ("missing", "withheld"):
            absent[gpu.state] += 1
        else:
            found[gpu.model or _without_maker(gpu.product or "unidentified GPU")] += 1
    words = " + ".join(f"{count:,} x {name}" for name, count in found.most_common()) or "no GPU"
    gone = ", ".join(f"{count:,} {state}" for state, count in absent.items())
    return f"{words} ({gone})" if gone else words


def gpus_words(record: Record) -> str:
    """Empty where nobody has looked for them: in an import without a list of GPUs, or before the run began."""
    if not record.node.gpus and (record.imported or not record.node.cpu):
        return ""
    if not record.node.gpus:
        if any(entry.id == _GPU_COUNT for entry in record.left_out):
            return ""
        # Where no GPU is expected, that check objects only to accelerators that the host has.
        if any(check.id == _GPU_COUNT and check.outcome in ("warning", "failed", "waived") for check in record.checks):
            return PASSED_OVER
    return count_gpus(record.node.gpus)


def _summary(record: Record) -> str:
    labels = ", ".join(filter(None, (record.label, "REJUDGED" if record.rejudged else "")))
    subject = [record.node.hostname, gpus_words(record), f"plan {record.plan_title}", f"SKU {record.sku.name}"]
    if "GPU count" in record.sku.undeclared and not record.imported:
        subject.append("count not declared")
    line = f"{verdict_words(record)}{f' ({labels})' if labels else ''}: {', '.join(filter(None, subject))}."
    if record.causes:
        line += f" Cause: {', '.join(record.causes)}."
    if standing := [f"{check.id} ({check.cause})" for check in still_standing(record)]:
        line += f" Still stands from an earlier run: {some(standing, 2)}."
    line += also_warns(record)
    caveats = {
        "Waived": sum(bool(check.waiver) for check in record.checks),
        "Flaky": sum(check.flaky for check in record.checks),
        "Repaired": sum(bool(check.repaired) for check in record.checks),
    }
    return line + "".join(f" {word}: {counted(number, 'check')}." for word, number in caveats.items() if number)


def conclude(record: Record, exit_code: int | None = None) -> None:
    """Set the verdict and all that follows from it. `exit_code` is for a run that was interrupted or refused."""
    record.verdict = verdict_of(record)
    record.causes = sorted({check.cause for check in record.checks if check.is_bad and check.cause})
    if record.verdict == "incomplete" and not record.causes:
        record.causes = ["setup"]
    record.exit_code = exit_code or exit_code_of(record.verdict, strict=record.strict)
    record.summary = _summary(record)
