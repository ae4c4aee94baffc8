"""A draft's limits: those that follow from the sample, but never a looser one than the used SKU's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import counted, figure
from pytest_gpuaccept.judge.measurement import judge, misses, with_limit
from pytest_gpuaccept.judge.waivers import unwaived
from pytest_gpuaccept.record.model import Check, Measurement
from pytest_gpuaccept.results.diff import has_valid_figures
from pytest_gpuaccept.results.draft.bounds import (
    as_applied,
    bounds_of,
    can_be_met,
    entry_of,
    hardest,
    is_as_hard,
    severity,
)
from pytest_gpuaccept.results.draft.margins import Margins, Reading, how_margins_are_set, margins
from pytest_gpuaccept.results.draft.sample import RUN_FIRST, Sample
from pytest_gpuaccept.results.draft.text import Draft, Key
from pytest_gpuaccept.rules.host_speed import SLOWEST_HEALTHY_CORE
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.derived import FROM_LINKS
from pytest_gpuaccept.spec.gpu_model import GpuModel
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.metrics import FABRIC_BUSBW, METRICS
from pytest_gpuaccept.spec.nvls import limit_as_measured
from pytest_gpuaccept.spec.provenance import values_of
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.wear import WEAR

_OF_THE_GPUS = ("matmul.", "gpu.memory.", "lu.", "burn_in.", "pcie.", "p2p.", "nccl.")
# A run applies this only where the SKU has no limit.
_BUILT_IN = {"host.single_thread": [Limit("Gop/s", "any healthy server", "built in", warn=SLOWEST_HEALTHY_CORE)]}


class _Measured(NamedTuple):
    host: str
    check: Check
    entry: Measurement

    @property
    def reading(self) -> Reading:
        outcome = unwaived(self.check).outcome
        is_sound = outcome in ("passed", "error")  # One that erred only lacked a limit.
        return Reading(self.host, self.check.id, self.entry.value or 0, is_sound, outcome == "failed")


def _figures(runs: Iterable[Run]) -> Iterator[_Measured]:
    """Those that a limit can judge."""
    for run in runs:
        for check, entry in run.record.measurements:
            if entry.value is not None and has_valid_figures(check) and not entry.not_judged_because:
                yield _Measured(run.host, check, entry)


def _is_fair(limit: Limit, own: Limit, measured: Sequence[_Measured]) -> bool:
    """Whether no part is held to what the SKU asks only of others: of a faster link, or of allreduce with NVLS."""
    missing = (each.entry for each in measured if any(misses(with_limit(each.entry, limit))))
    return all(severity(each, limit) <= max(severity(each, own), severity(each, as_applied(each))) for each in missing)


def _source(own: Limit, limit: Limit, asked: Sequence[Limit]) -> str:
    for key in ("min", "max", "warn"):
        if (bound := getattr(limit, key)) != getattr(own, key):
            kept = next(each for each in asked if bound in bounds_of(each))
            return f"{own.source}; {key} is kept from: {kept.source}"
    return own.source


@dataclass
class LimitDrafter:
    text: Draft
    used: Sku
    sample: Sample
    _drafted: list[str] = field(default_factory=list)
    _kept: list[str] = field(default_factory=list)
    _slow: set[str] = field(default_factory=set)

    @property
    def _model(self) -> GpuModel | None:
        gpus = self.sample.records[0].node.gpus
        return self.used.model_of(*gpus[0].signs) if gpus else self.used.gpu_model

    @property
    def _section(self) -> Key:
        """With limits of its own, a SKU of rented GPUs would expect the whole host. So they are its model's."""
        return ("gpu_model", "limits") if self.used.is_only_gpus and "gpu_model" in self.text.values else ("limits",)

    @property
    def _measured_on(self) -> str:
        records = self.sample.records
        who = records[0].node.hostname if len(records) == 1 else counted(len(records), "node")
        return f"{records[0].label} {who}, {max(each.started for each in records)[:10]}".strip()

    def _is_draftable(self, metric: str) -> bool:
        known = METRICS.get(metric)
        if known is None or metric in WEAR or known.aside or known.unit in ("C", "%"):
            return False
        return not self.used.is_only_gpus or metric.startswith(_OF_THE_GPUS)

    def _asked(self, metric: str, measured: Sequence[_Measured]) -> list[Limit]:
        """Every limit that a stated one would replace."""
        applied = dict.fromkeys(as_applied(each.entry) for each in measured)
        asked = list(filter(None, (self.used.limit(metric, self._model), *applied)))
        if not asked:
            return _BUILT_IN.get(metric, [])
        with_nvls = {"transport": "NVLS", "ranks": len(self.sample.records[0].node.gpus)}
        return [*asked, limit_as_measured(self.used, self._model, metric, asked[0], with_nvls) or asked[0]]

    def _say_if_short(self, metric: str, measured: Sequence[_Measured]) -> None:
        """Of the limit that it was held to, or of its model's where the SKU asks for less."""
        usual = sorted((each.entry for each in measured), key=lambda entry: entry.value or 0)[len(measured) // 2]
        limit, advice = as_applied(usual), "That limit is kept. If it is wrong for these nodes, change it by hand."
        if not any(misses(usual)):
            limit = self._model.limit(metric) if self._model else None
            advice = "A healthy GPU of its model reaches that."
            if limit and limit.derived and metric in FROM_LINKS:  # It depends on the links, which only the run knew.
                return
        fails, warns = misses(held := with_limit(usual, limit))
        if limit and (fails or warns):
            bound = figure((limit.bound if fails else limit.warn) or 0)
            self.text.warn(f"{metric} is itself short of {bound} {limit.unit}, at {usual} ({held.source}). {advice}")

    def _say_how(self, metric: str, measured: Sequence[_Measured], found: Margins, limit: Limit) -> None:
        key, values = (*self._section, metric), [each.entry.value or 0 for each in measured]
        if len(values) > 1:
            self.text.comment(f"{len(values)} values, from {figure(min(values))} to {figure(max(values))}.", key)
        sign = 1 if limit.higher_is_better else -1
        if found.slow and sign * found.fail_by_spread > sign * (limit.bound or 0):
            self.text.comment(
                f"Without {fold(found.slow)}, it could fail at about {figure(found.fail_by_spread)}.", key
            )
            self._slow.update(found.slow)

    def _add(self, metric: str, measured: Sequence[_Measured]) -> None:
        self._say_if_short(metric, measured)
        sizes = {each.entry.details.get("size_bytes") for each in measured} if metric.endswith(".busbw") else {None}
        if len(sizes) > 1:
            self.text.warn(f"{metric} is not drafted, since the nodes measured it at different sizes.")
            return
        known, asked = METRICS[metric], self._asked(metric, measured)
        found = margins([each.reading for each in measured], known)
        low, high = (found.fail, None) if known.higher_is_better else (None, found.fail)
        own = Limit(known.unit, self._measured_on, "", low, high, found.warn, found.usual, known.higher_is_better)
        limit = hardest([own, *asked])
        is_sharper = not (asked and is_as_hard(hardest(asked), own))
        if not (is_sharper and can_be_met(limit) and _is_fair(limit, own, measured)):
            self._kept.append(metric)
            return
        size = sizes.pop() or (asked[0].size_bytes if asked else None)
        stated = replace(limit, source=_source(own, limit, asked), size_bytes=int(size) if size else None)
        self.text.section(*self._section)[metric] = entry_of(stated)
        self._drafted.append(metric)
        self._say_how(metric, measured, found, limit)

    def _keep_derived(self, drafted: Sku) -> Iterator[str]:
        """Limits that follow from the drafted ones, and would fall with them. Gives their keys."""
        for metric in (metric for metric in METRICS if metric not in self._drafted):
            was, now = (sku.limit(metric, self._model) for sku in (self.used, drafted))
            if metric == FABRIC_BUSBW and metric not in drafted.limits:
                was, now = self.used.over_the_nics(), drafted.over_the_nics()
            if not is_as_hard(now, was):
                self.text.section(*self._section)[metric] = entry_of(was)
                self.text.comment("As it was derived before.", (*self._section, metric))
                yield ".".join((*self._section, metric))

    def _keep_jobs_passing(self, drafted: Sku) -> Iterator[str]:
        """A limit across nodes may also rise with the drafted values, beyond what the sample's own jobs reached."""
        for job in self.sample.jobs:
            nodes = len(job.hosts)
            if nodes < 2 or not job.check:
                continue
            for entry in job.check.measurements:
                was, now = (sku.limit_at(entry.metric, nodes) for sku in (self.used, drafted))
                if severity(entry, now) > severity(entry, was):
                    self.text.section("by_scale", f"{nodes}-{nodes}")[entry.metric] = entry_of(was or as_applied(entry))
                    yield f"by_scale.{nodes}-{nodes}"

    def _keep_what_follows(self) -> None:
        drafted = self.text.loaded()
        keys = [*self._keep_derived(drafted)]
        if self.used.is_only_gpus:
            return
        if scales := [*self._keep_jobs_passing(drafted)]:
            self.text.comment("The sample's jobs missed the limits that would follow from this file.", ("by_scale",))
        # They are not the user's own, which a strict run would have to measure.
        if inherited := {*keys, *scales}:
            fingerprints = values_of(self.text.loaded()).fingerprints
            self.text.section("shipped").update({key: fingerprints[key] for key in sorted(inherited)})

    def _count(self) -> None:
        drafted = self.text.loaded()
        limits = {metric: drafted.limit(metric, self._model) for metric in self._drafted}
        hosts = defaultdict(set)
        for host, _, entry in _figures(self.sample.of_the_kind):
            held = with_limit(entry, limits[entry.metric]) if entry.metric in limits else entry
            hosts[judge(held).outcome].add(host)
        self.text.count(len(self.sample.of_the_kind), hosts["warning"] - hosts["failed"], hosts["failed"])

    def add_limits(self) -> None:
        measured = defaultdict(list)
        for each in _figures(self.sample.runs):
            if each.entry.value and self._is_draftable(each.entry.metric):
                measured[each.entry.metric].append(each)
        if not measured:
            raise BadInput(f"that run measured nothing on a node. {RUN_FIRST}")
        self.text.comment(how_margins_are_set(len(self.sample.runs)))
        for metric, own in measured.items():
            self._add(metric, own)
        if self._kept:
            self.text.comment(f"Left as they were, since a drafted limit would loosen them: {', '.join(self._kept)}")
        if self._slow:
            self.text.warn(
                f"some limits fail later than the spread allows, so that these stay accepted: {fold(self._slow)}. "
                "For sharper ones, name the other nodes with --hosts."
            )
        self._keep_what_follows()
        self._count()
