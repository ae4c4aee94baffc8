"""Compares two runs, tells noise from change, and describes what changed and what may explain it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, columns, counted, some
from pytest_gpuaccept.judge.changes import Change, changes, is_another_plan
from pytest_gpuaccept.judge.finding import NO_LIMITS
from pytest_gpuaccept.judge.waivers import unwaived
from pytest_gpuaccept.record.model import SEVERITY, Check, Measurement, Record
from pytest_gpuaccept.results.by_part import EVERY_FIGURE, Figure, Place, part_rows
from pytest_gpuaccept.results.shifts import TOLERANCE, Shift, judged
from pytest_gpuaccept.results.wear_growth import Growth, wear_growth
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.metrics import CONDITIONS, Area, family_of
from pytest_gpuaccept.spec.wear import GPU_TEMPERATURE, WEAR

_MOST_FINDINGS = 12
_HOST = "CPU|CPU count|NUMA nodes|platform|kernel"
_GPU = "model|VBIOS|driver|torch|cuda|rocm|power limit"
# For each kind of result: what it means for a job, and the differences that can explain it.
_AREAS: dict[Area, tuple[str, str]] = {
    "one thread": ("One CPU thread, which runs Python and launches every kernel", f"{_HOST}|torch"),
    "cores": ("The CPU cores that feed each GPU", "CPU count|GPU count"),
    "storage": ("Storage, from which the data loader reads", "NVMe count|platform|kernel|os"),
    "host": ("The host's CPUs and memory", f"{_HOST}|torch"),
    "host link": ("Copies between host and GPU", "model|NUMA node|platform|CPU|driver|kernel"),
    "between GPUs": ("Traffic between GPUs", r"model|GPU count|driver|nccl|fabric manager|NCCL_\w+|link|firmware"),
    "GPU": ("The GPU itself", _GPU),
}


@dataclass
class Comparison:
    shifts: list[Shift] = field(default_factory=list)  # Those beyond noise.
    within_noise: int = 0
    newly_bad: list[Check] = field(default_factory=list)
    newly_warned: list[Check] = field(default_factory=list)
    better: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # Checks that the first run did, and the second did not.
    gained: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)  # Checks that the two runs were not meant to measure alike.
    wear: list[Growth] = field(default_factory=list)
    unfinished: str | None = None
    other_plan: bool = False

    @property
    def worse(self) -> list[Shift]:
        return [shift for shift in self.shifts if shift.judgement == "worse"]

    @property
    def worn(self) -> list[Growth]:
        return [growth for growth in self.wear if growth.is_notable]

    @property
    def is_regression(self) -> bool:
        """What was not measured has not been shown to be as good."""
        return bool(self.worse or self.worn or self.newly_bad or self.lost or self.unfinished)


def _was_done(check: Check | None) -> bool:
    return check is not None and check.outcome not in ("skipped", "error") and not check.not_examined


def has_valid_figures(check: Check) -> bool:
    """An error marks a figure that cannot be trusted, unless it only lacks a limit."""
    return check.outcome != "error" or check.fault == NO_LIMITS


def _values(check: Check | None) -> dict[tuple[str, str, int], Measurement]:
    """By metric, unit, and number among the check's figures of that metric."""
    if check is None or not has_valid_figures(check):
        return {}
    values, seen = {}, Counter[str]()
    for entry in check.measurements:
        seen[entry.metric] += 1
        if entry.metric not in WEAR and entry.value is not None:
            values[entry.metric, entry.unit, seen[entry.metric]] = entry
    return values


def _severity(check: Check | None) -> int:
    return max(SEVERITY[unwaived(check).outcome] if check else 0, SEVERITY["passed"])


def _beyond_its_plan(before: Record, after: Record) -> set[str]:
    """The first run's checks that the second was not meant to do. One that it lacks for a single part is not such."""
    meant = {check.kind for check in after.checks}
    if is_another_plan(before, after):  # It may skip a variant on every part, as `standard` does of the loopback.
        done = {check.name for check in after.checks if _was_done(check)}
        meant = {c.kind for c in after.checks if c.outcome != "skipped" or c.not_examined or c.name not in done}
    left_out = {entry.id for entry in after.left_out if not entry.by_user}
    chosen = {entry.id for entry in after.left_out if entry.by_user}
    return chosen | {check.id for check in before.checks if check.kind not in meant and check.id not in left_out}


def _is_measured_alike(before: Measurement, after: Measurement) -> bool:
    return all(before.details.get(key) == after.details.get(key) for key in CONDITIONS)


@dataclass
class _Comparer:
    """Enters into `found` what has become of each check: `was` is the first run's, and `now` the second's."""

    found: Comparison
    new: dict[str, Check]  # By id.
    unplanned: set[str]
    tolerance: float
    common: bool

    def figures(self, was: Check, now: Check) -> None:
        found, values = self.found, _values(now)
        both = [(entry, values[key]) for key, entry in _values(was).items() if key in values]
        if self.common and found.other_plan and not all(_is_measured_alike(a, b) for a, b in both):
            found.not_compared.append(now.id)
            return
        root = self.new.get(now.consequence_of or "")
        for a, b in both:
            shift = Shift(now, a, b, judged(a, b, self.tolerance), root.component if root else "")
            if shift.judgement == "noise":
                found.within_noise += 1
            else:
                found.shifts.append(shift)

    def outcome(self, was: Check | None, now: Check) -> None:
        was_as_bad = was and SEVERITY[was.outcome] >= SEVERITY[now.outcome]
        if now.is_bad and not was_as_bad:
            self.found.newly_bad.append(now)
        elif _severity(now) > _severity(was):
            self.found.newly_warned.append(now)
        elif was and _was_done(now) and _severity(now) < _severity(was) and not was.consequence_of:
            self.found.better.append(now.id)

    def coverage(self, check_id: str, was: Check | None, now: Check | None) -> None:
        found = self.found
        has_lost_figures = _values(was).keys() - _values(now).keys()
        if has_lost_figures or (_was_done(was) and not _was_done(now)):
            if check_id in self.unplanned:
                found.not_compared.append(check_id)
            elif now not in found.newly_bad:
                found.lost.append(check_id)
        elif _was_done(now) and not was and now not in found.newly_bad:
            (found.not_compared if self.common else found.gained).append(check_id)


def _not_said_as_wear(shifts: list[Shift], wear: list[Growth]) -> list[Shift]:
    said = {("gpu.temperature", each.component) for each in wear if each.metric == GPU_TEMPERATURE}
    return [shift for shift in shifts if (shift.after.metric, shift.check.component) not in said]


def compare(before: Record, after: Record, tolerance: float = TOLERANCE, *, common: bool = False) -> Comparison:
    """With `common`, only what both runs were meant to measure, and in the same way. Any new failure still counts."""
    if before.simulated != after.simulated:
        raise BadInput("one run is simulated and the other is real. Their figures cannot be compared.")
    found = Comparison(unfinished=after.unfinished, other_plan=is_another_plan(before, after))
    unplanned = {check.id for check in before.checks if check.of_fleet}  # A fleet enters only what is wrong.
    if common:
        unplanned |= _beyond_its_plan(before, after)
    old, new = ({check.id: check for check in record.checks} for record in (before, after))
    comparer = _Comparer(found, new, unplanned, tolerance, common)
    for check_id in old | new:
        was, now = old.get(check_id), new.get(check_id)
        if was and now:
            comparer.figures(was, now)
        if now:
            comparer.outcome(was, now)
        comparer.coverage(check_id, was, now)
    found.wear = wear_growth(before, after)
    found.shifts = _not_said_as_wear(found.shifts, found.wear)
    return found


def _grouped(found: Iterable[Change]) -> Iterator[str]:
    """Parts that changed alike share a line."""
    alike = defaultdict(list)
    for change in found:
        alike[change.component == "node", change.what, change.before, change.after].append(change.component)
    for (of_node, what, before, after), parts in alike.items():
        yield f"{'' if of_node else fold(parts) + ' '}{what}: {before} -> {after}"


def _power_limits(before: Record, after: Record) -> Iterator[Change]:
    old, new = (
        {gpu.name: gpu.limits.get("power_w") for gpu in r.telemetry.gpus} if r.telemetry else {}
        for r in (before, after)
    )
    for name, watts in new.items():
        if watts and (was := old.get(name)) and was != watts:
            yield Change("software", name, "power limit", f"{was:g} W", f"{watts:g} W")


def differences(before: Record, after: Record) -> list[Change]:
    return [*changes(before.node, after.node), *_power_limits(before, after)]


def some_checks(ids: Collection[str]) -> str:
    """Many are named without their parts."""
    return some(dict.fromkeys(CheckId.parse(each).name for each in ids) if len(ids) > 6 else ids, 6)


def _measurements(shifts: Collection[Shift], *, verbose: bool) -> list[str]:
    """A line for each part, or with `verbose` for each of its figures. Parts that moved alike share it."""

    def line(word: str, each: Figure, places: list[Place], more: str = "") -> tuple[str, ...]:
        remarks = ", ".join(filter(None, (each.first.how, more)))
        return word, each.metric, fold(part for _, part in places), each.values, each.change, remarks

    lines, is_folded = [], False
    for word in ("WORSE", "better", "moved"):
        for row in part_rows(("", shift) for shift in shifts if shift.judgement == word.lower()):
            if verbose:
                lines += [line(word, each, each.places) for each in (row.lead, *row.others)]
            else:
                lines.append(line(word, row.lead, row.places, row.more))
                is_folded = is_folded or bool(row.others)
    return [*columns(lines), *([EVERY_FIGURE] if is_folded else [])]


def _wear(grown: Iterable[Growth]) -> list[str]:
    rows = columns(
        ("WORSE" if each.is_notable else "grew", each.metric, each.component, each.figures, each.change, each.part)
        for each in grown
    )
    return [row.rstrip() for row in rows]


def _findings(checks: list[Check]) -> Iterator[str]:
    ids = {check.id for check in checks}
    own = [check for check in checks if check.consequence_of not in ids]
    for check in own[:_MOST_FINDINGS]:
        following = sum(other.consequence_of == check.id for other in checks)
        more = f" And {counted(following, 'check')} with the same cause." if following else ""
        yield f"{check.status.upper()} {check.id} ({check.cause}): {brief(check.message, 300)}{more}"
    if len(own) > _MOST_FINDINGS:
        yield f"and {len(own) - _MOST_FINDINGS} more"


def _checks(found: Comparison) -> Iterator[str]:
    yield from _findings(found.newly_bad + found.newly_warned)
    if found.unfinished:
        yield f"B is not whole: {found.unfinished}"
    lists = {"Done in A but not in B": found.lost, "Only in B": found.gained, "Better in B": found.better}
    lists["Not measured alike, so not compared"] = found.not_compared
    for words, ids in lists.items():
        if ids:
            yield f"{words}, {counted(len(ids), 'check')}: {some_checks(ids)}"
    if found.lost and found.other_plan and not found.not_compared:
        yield "The plans differ. Add --common to compare only what both measure."


def _explanations(worse: list[Shift], changed: list[Change], after: Record) -> Iterator[str]:
    by_area = defaultdict(list)
    for shift in worse:
        if family := family_of(shift.after.metric):
            by_area[_AREAS[family.area]].append(shift)
    for (meaning, reasons), own in sorted(by_area.items(), key=lambda item: -max(abs(s.share) for s in item[1])):
        parts, worst = {shift.check.component for shift in own}, max(own, key=lambda shift: abs(shift.share))
        bearing = [
            change
            for change in changed
            if re.fullmatch(reasons, change.what) and (change.component in (*parts, "node") or "node" in parts)
        ]
        why = f"It differs in {some(_grouped(bearing), 4)}." if bearing else "No difference in the records explains it."
        if root := next((c for c in after.checks if c.id == worst.check.consequence_of and not c.performance), None):
            why = f"{root.id} says why: {brief(root.message, 200)}"
        yield f"{meaning}: {worst.after.metric} is {abs(worst.share):.0%} worse on {worst.check.component}. {why}"


def _conclusion(after: Record, found: Comparison) -> str:
    counts = {
        f"{counted(len(found.worse), 'measurement')} worse": found.worse,
        f"{counted(len(found.worn), 'figure')} of wear worse": found.worn,
        f"{counted(len(found.newly_bad), 'check')} newly failed or not measured": found.newly_bad,
        f"{counted(len(found.lost), 'check')} no longer done": found.lost,
        "B did not finish": found.unfinished,
    }
    summary = [
        *(words for words, any_ in counts.items() if any_),
        f"{found.within_noise} of {counted(found.within_noise + len(found.shifts), 'measurement')} within noise",
    ]
    label = f" ({after.label})" if after.label else ""
    return f"{'REGRESSION' if found.is_regression else 'NO REGRESSION'}{label}: {', '.join(summary)}."


def describe(before: Record, after: Record, found: Comparison, *, verbose: bool = False) -> Iterator[str]:
    changed = differences(before, after)
    # Between two machines every serial differs.
    hardware = ("hardware", "link", "serial") if before.node.hostname == after.node.hostname else ("hardware", "link")
    held_to = {
        "plan": (before.plan_title, after.plan_title),
        "SKU": tuple(f"{r.sku.name} ({r.sku.sha256[:8]})" for r in (before, after)),
    }
    sections = {
        "Plan and SKU": (f"{name}: {old} -> {new}" for name, (old, new) in held_to.items() if old != new),
        "Hardware": _grouped(change for change in changed if change.kind in hardware),
        "Software": _grouped(change for change in changed if change.kind == "software"),
        "Measurements": _measurements(found.shifts, verbose=verbose),
        "Wear": _wear(found.wear),
        "Checks": _checks(found),
        "Where B is slower": _explanations(found.worse, changed, after),
    }
    yield from (f"A: {before.started} {before.summary}", f"B: {after.started} {after.summary}")
    for heading, lines in sections.items():
        if own := [f"  {line}" for line in lines]:
            yield from ("", heading, *own)
    yield from ("", _conclusion(after, found))
