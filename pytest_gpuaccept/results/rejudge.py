"""Judges a record's measurements by another SKU's limits. What else a check found stands."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.text import binary_size, printable, some
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.judge.check_builder import CheckBuilder
from pytest_gpuaccept.judge.clauses import sku_identity
from pytest_gpuaccept.judge.coverage import note_unused_limits
from pytest_gpuaccept.judge.finding import NO_LIMITS, Finding, error, finding_of
from pytest_gpuaccept.judge.measurement import (
    LIMIT_OF,
    ceiling_by_sku,
    imported_limit,
    is_impossible,
    is_near_enough,
    judge,
    missed_under,
    with_limit,
)
from pytest_gpuaccept.judge.unrecognised import UNRECOGNISED, signs_in, unrecognised
from pytest_gpuaccept.judge.waivers import granted, today, unwaived
from pytest_gpuaccept.record.folder import EVIDENCE, PLAN_FILE, REJUDGED_COPY, RESULT, SUMS, RunFolder
from pytest_gpuaccept.record.model import Check, Measurement, Record, Rejudged, Remark
from pytest_gpuaccept.record.plain_files import MOST_RECORD_BYTES, read_plain, require_plain
from pytest_gpuaccept.record.seal import sha256_of
from pytest_gpuaccept.record.upgrade import upgraded_facts
from pytest_gpuaccept.results.rejudge_clauses import AGAIN, Clauses
from pytest_gpuaccept.rules.attachment import found_links
from pytest_gpuaccept.rules.parts import Gpu, expected_gpus
from pytest_gpuaccept.runs.node import History
from pytest_gpuaccept.runs.reading import stored_plan, stored_sku
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.runs.writing import Publisher
from pytest_gpuaccept.spec import units
from pytest_gpuaccept.spec.choice import NoSku, Signs, choose
from pytest_gpuaccept.spec.derived import FROM_LINKS, UNKNOWN_LINKS, Links
from pytest_gpuaccept.spec.gpu_model import GpuModel
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.lint import lint
from pytest_gpuaccept.spec.metrics import METRICS, SITE_PREFIX, fault_of
from pytest_gpuaccept.spec.nvls import limit_as_measured
from pytest_gpuaccept.spec.sku import EDITION, SKUS, Sku, load_sku
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.spec.sku_folder import SkuFolder
from pytest_gpuaccept.spec.wear import WEAR

_SLOW = "Run it again on the node. If it is still short of the limit, have the part examined."
_NEED_A_LIMIT = ("matmul.", "pcie.")  # As in a run.
_NEED_ONE_OVER_NVLINK = ("p2p.", "nccl.allreduce.")
_OF_EARLIER_ATTEMPTS = ("flaky", "repaired", "earlier_message", "carried_from")
_KEPT = ("duration_s", "wrong_answers", "no_result", "cut_short", "clauses", "explanation", *_OF_EARLIER_ATTEMPTS)


def _as_a_finding(remark: Remark) -> Finding:
    found = Finding(remark.outcome, remark.message, remark.cause, remark.action, remark.fault)
    return replace(found, by_strictness=remark.by_strictness, by_siblings=remark.by_siblings)


def _besides_limits(check: Check) -> list[Finding]:
    if check.besides_limits is not None:
        return [_as_a_finding(remark) for remark in check.besides_limits]
    return [] if check.outcome == "passed" else [replace(finding_of(check), fault=check.fault)]


def _in_unit_of(entry: Measurement, limit: Limit) -> Limit:
    try:
        scale = units.convert(1.0, limit.unit, entry.unit)
    except ValueError as problem:
        raise BadInput(f"{limit.origin}: {entry.metric} was measured in '{entry.unit}': {problem}") from None
    low, high, warn = (each and each * scale for each in (limit.min, limit.max, limit.warn))
    return replace(limit, min=low, max=high, warn=warn)


@dataclass
class _Rejudger:
    record: Record
    sku: Sku
    former: Sku | None
    links: dict[str, Links] | None  # None where the evidence no longer tells.
    gpus: Sequence[Gpu]

    def _limit(self, check: Check, metric: str) -> Limit | None:
        links = self.links or {}
        return self.sku.limit(metric, self._model(check), links.get(check.component, links.get("node", UNKNOWN_LINKS)))

    def _model(self, check: Check) -> GpuModel | None:
        """Of the check's GPU, or else of the node's first."""
        known = [gpu for gpu in self.record.node.gpus if any(gpu.signs)]
        gpu = next((gpu for gpu in known if gpu.name == check.component), known[0] if known else None)
        if gpu is None:
            return self.sku.gpu_model
        as_found = next((each.model_for_limits for each in self.gpus if each.uuid == gpu.uuid), None)
        return self.sku.model_of(*gpu.signs) or as_found

    def _with_ceiling(self, check: Check, entry: Measurement) -> Measurement:
        """This SKU may know a physical peak that the run did not. A value that was impossible stays so."""
        if self.record.imported:
            ceiling = ceiling_by_sku(self.sku, entry.metric)
        else:
            ceiling = next((gpu.ceiling(entry.metric) for gpu in self.gpus if gpu.name == check.component), None)
        if entry.value and is_impossible(entry.value, ceiling) and not is_impossible(entry.value, entry.ceiling):
            return replace(entry, ceiling=ceiling)
        return entry

    def _has_its_size(self, entry: Measurement, limit: Limit) -> bool:
        size_bytes = entry.details.get("size_bytes")
        if self.record.imported and limit.size_bytes and isinstance(size_bytes, int):
            return is_near_enough(size_bytes, limit.size_bytes)
        return limit.size_bytes in (None, size_bytes)

    def _limit_of(self, check: Check, entry: Measurement) -> Limit | None:
        """For the way in which it was measured."""
        if LIMIT_OF in entry.details:
            return imported_limit(self.sku, entry.metric, entry.details)
        limit = self._limit(check, entry.metric)
        if limit and limit.derived and not self._has_its_size(entry, limit):
            limit = self._limit(check, "burn_in.allreduce")  # The same links' limit for smaller messages.
        return limit_as_measured(self.sku, self._model(check), entry.metric, limit, entry.details)

    def _keeps_its_limit(self, entry: Measurement, limit: Limit | None) -> bool:
        """What was derived from the links that were found cannot be derived again without them."""
        if self.links is not None or not entry.derived or entry.metric not in FROM_LINKS:
            return False
        if entry.metric in self.sku.limits or (limit and not limit.derived):
            return False
        model, former_model = (
            each.gpu_model and each.gpu_model.declared for each in (self.sku, self.former or self.sku)
        )
        return model in (None, former_model)

    def _entry(self, check: Check, entry: Measurement) -> tuple[Measurement, Finding | None]:
        """With this SKU's limit, or with the reason why that cannot be applied."""
        if entry.not_judged_because:
            return entry, missed_under(self.sku, entry)
        entry = self._with_ceiling(check, entry)
        limit = self._limit_of(check, entry)
        if self._keeps_its_limit(entry, limit):
            return entry, None
        if limit and limit.size_bytes and not self._has_its_size(entry, limit):
            message = f"{entry.metric} has its limit at {binary_size(limit.size_bytes)}, and was not measured there."
            return with_limit(entry, None), error("setup", message, AGAIN)
        return with_limit(entry, limit and _in_unit_of(entry, limit)), None

    def _judged(self, check: Check, entry: Measurement) -> Finding:
        """The reason that the run gave for a shortfall still keeps the blame from the hardware."""
        if (found := judge(entry)).cause != "hardware":
            return found
        if check.explanation:
            outcome = "error" if check.outcome == "error" and found.is_bad else found.outcome
            message = f"{found.message} Likely because: {check.explanation}"
            return Finding(outcome, message, check.cause, check.action, check.fault, of_limit=True)
        return replace(found, fault=fault_of(check.component, entry.metric))

    def _unlimited(self, check: Check, entries: list[Measurement]) -> Iterator[Finding]:
        """Lifting every limit must not pass a GPU whose speed then nothing judges."""
        comparable = [entry for entry in entries if not entry.not_judged_because and entry.metric != "p2p.slowest"]
        unjudged = [entry.metric for entry in comparable if not entry.judged and not self.record.imported]
        gpus = self.sku.declared.gpus
        found = (self.links or {}).get("node", UNKNOWN_LINKS)
        over_nvlink = found.nvlinks or gpus.nvlinks or gpus.nvswitch or check.fault == NO_LIMITS
        needed = _NEED_A_LIMIT + _NEED_ONE_OVER_NVLINK if over_nvlink else _NEED_A_LIMIT
        for family in (each for each in needed if any(metric.startswith(each) for metric in unjudged)):
            if not any(self._limit(check, metric) for metric in METRICS if metric.startswith(family)):
                message = f"This SKU has no {family[:-1]} limit, so the GPU's speed cannot be judged."
                yield error("setup", message, "Give it one, as `gpuaccept sku draft` does.", NO_LIMITS)

    def _built_anew(self, check: Check, again: list[tuple[Measurement, Finding | None]]) -> Check:
        action = _SLOW if check.fault == NO_LIMITS else check.action or _SLOW
        builder = CheckBuilder(check.id, check.component, check.title, action, check.part, self.record.strict)
        builder.fail_on_warnings = self.record.fail_on_warnings
        builder.measurements, builder.evidence = [entry for entry, _ in again], [*check.evidence]
        for entry, problem in again:
            if entry.judged or entry.metric not in WEAR:
                builder.add(problem or self._judged(check, entry))
        builder.findings += [
            each for each in _besides_limits(check) if each.fault != NO_LIMITS and each not in builder.findings
        ]
        builder.findings += self._unlimited(check, builder.measurements)
        if check.cut_short and not any(found.is_bad for found in builder.findings):
            message = "It is within this limit, but the site's check ended there, and the rest of it never ran."
            builder.add(error("setup", message, AGAIN))
        return builder.check()

    def check(self, check: Check) -> Check:
        if check.of_fleet:  # What the tests between nodes found stands.
            return check
        again = [self._entry(check, entry) for entry in check.measurements]
        if [entry for entry, problem in again if not problem] == check.measurements:
            return check
        judged = replace(self._built_anew(check, again), **{key: getattr(check, key) for key in _KEPT})
        if judged.outcome == check.outcome:  # A limit on wear reaches checks that could not do their own work.
            judged.blocked, judged.not_examined, judged.needs = check.blocked, check.not_examined, check.needs
        return judged

    def notes(self, checks: list[Check]) -> Iterator[str]:
        before = {entry.metric for _, entry in self.record.measurements if entry.judged}
        now = {entry.metric for check in checks for entry in check.measurements if entry.judged}
        own = [m for m, limit in self.sku.limits.items() if limit and m.startswith(SITE_PREFIX)]
        failed = {check.id for check in self.record.checks if check.outcome == "failed"}
        if passing := [check.id for check in checks if check.id in failed and not check.is_bad]:
            yield f"{some(passing, 4)} failed under SKU {self.record.sku.name}. That is lifted under this SKU."
        if lifted := sorted(before - now):
            yield f"This SKU has no limit for {some(lifted)}, which the run had judged."
        if unused := [metric for metric in own if metric not in now]:
            yield f"This SKU has limits for {some(unused)}, which the run did not measure."
        yield from lint(self.sku)


def has_figures_for(record: Record, sku: Sku) -> bool:
    """Wear counts only where one of the two SKUs limits it."""
    is_limited = any(sku.limit(entry.metric) for _, entry in record.measurements if entry.metric in WEAR)
    return is_limited or any(check.performance for check in record.checks)


def rejudge(record: Record, folder: Path, sku: Sku, earlier: list[Run], *, in_fleet: bool = False) -> Record:
    """`folder` is the one that holds the record. The failures of the `earlier` runs may still stand."""
    if not has_figures_for(record, sku):
        raise BadInput(f"that run, of plan {record.plan}, measured nothing that a limit could judge.")
    former, node = _former(record, folder, sku), stored_facts(folder)
    links = found_links(node, sku, expected_gpus(node, former or sku)) if node else None
    # Limits that were kept are as old as they were.
    edition = EDITION if links or not record.node.gpus or record.imported else record.sku.edition
    rejudger = _Rejudger(record, sku, former, links, expected_gpus(node, sku) if node else ())
    checks = [rejudger.check(replace(unwaived(check))) for check in record.checks if check.id != UNRECOGNISED]
    checks = Clauses(record, sku, former or Sku(SkuFile()), stored_plan(folder), node).applied(checks)
    again = replace(
        record,
        checks=checks,
        sku=replace(sku_identity(sku), named=True, undeclared=record.sku.undeclared, edition=edition),
        notes=[*record.notes, *map(printable, rejudger.notes(checks))],
        rejudged=Rejudged(sha256_of(folder / RESULT), record.verdict, record.sku, utc()),
    )
    if not (folder / SUMS).exists():
        again.notes.append("The record that was judged again had no seal.")
    host = record.node.hostname
    History(folder, earlier).settle(again, granted(record.checks, host), today())
    note_unused_limits(again, sku, in_fleet=in_fleet or bool(record.limits_for_the_fleet))
    return again


def sku_of_run(named: Sku | SkuFolder, record: Record, folder: Path) -> Sku | NoSku:
    """From a folder of SKUs, the one that recognises the node as that run found it."""
    if isinstance(named, Sku):
        return named
    node = stored_facts(folder)
    return choose(named, Signs.of(replace(node, hostname=record.node.hostname)) if node else signs_in(record))


def rejudge_without_sku(record: Record, folder: Path, why: NoSku, earlier: list[Run]) -> Record:
    """What the run found stands, but it can no longer be accepted."""
    again = replace(
        record,
        checks=[*(check for check in record.checks if check.id != UNRECOGNISED), unrecognised(why)],
        rejudged=Rejudged(sha256_of(folder / RESULT), record.verdict, record.sku, utc()),
    )
    History(folder, earlier).settle(again, granted(record.checks, record.node.hostname), today())
    return again


def _former(record: Record, folder: Path, new: Sku) -> Sku | None:
    """The SKU that the run was held to. The first records came without a copy of it."""
    require_plain(folder, [EVIDENCE])
    if (stored := stored_sku(folder)) or record.sku.sha256 == new.sha256:
        return stored or new
    return load_sku(record.sku.name) if record.sku.name in SKUS.files else None


def stored_facts(folder: Path) -> Node | None:
    """The node as the run found it."""
    try:
        content = read_plain(folder / EVIDENCE / "node.json", MOST_RECORD_BYTES)
        return msgspec.json.decode(upgraded_facts(content), type=Node)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None


def save(again: Record, folder: Path, sku: Sku | NoSku, out: Path, key: Path | None) -> str | None:
    """With the plan, the evidence and the record of the run in `folder`. Returns what `Publisher.finish` does."""
    try:
        publisher = Publisher(again, RunFolder.create(out, again.node.hostname), key=key)
        for path in (*(folder / EVIDENCE).glob("*"), folder / PLAN_FILE):
            if path.is_file() and not path.is_symlink():
                shutil.copyfile(path, publisher.folder.path / path.relative_to(folder))
        source = folder / RESULT
        publisher.folder.keep_record(REJUDGED_COPY.format(sha256_of(source)[:12]), source.read_bytes())
        publisher.save_sku_and_plan(sku if isinstance(sku, Sku) else stored_sku(folder))
        return publisher.finish()
    except OSError as problem:
        raise BadInput(f"cannot write the results: {problem}") from None
