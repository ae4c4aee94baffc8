"""A SKU file from the record of one run, or from those of a fleet."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, counted, figure, printable
from pytest_gpuaccept.judge.finding import NO_LIMITS
from pytest_gpuaccept.judge.waivers import unwaived
from pytest_gpuaccept.record.fleet import FLEET, read_fleet
from pytest_gpuaccept.record.folder import RESULT
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.results.diff import has_valid_figures
from pytest_gpuaccept.results.draft_inventory import inventory
from pytest_gpuaccept.results.folders import folder_of, is_fleet, run_at
from pytest_gpuaccept.runs.parts import kind_of
from pytest_gpuaccept.runs.reading import search
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, shipped_model_of
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.limits import REFERENCE_FAIL
from pytest_gpuaccept.spec.metrics import METRICS

_OF_THE_GPUS = ("matmul.", "gpu.memory.", "lu.", "burn_in.", "pcie.", "p2p.", "nccl.")


@dataclass
class Draft:
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # They are among the lines too, as comments.

    def comment(self, text: str, indent: str = "") -> None:
        self.lines.append(f"{indent}# {printable(brief(text))}")

    def warn(self, text: str, indent: str = "") -> None:
        self.warnings.append(f"WARNING: {text}")
        self.comment(self.warnings[-1], indent)


def _platform(record: Record) -> list[str]:
    """A setting that drew a warning is no model for other nodes."""
    sound = {check.name for check in record.checks if check.outcome == "passed"}
    lines = []
    if record.node.acs and "health.acs" in sound:
        lines.append(f"  acs: {json.dumps(record.node.acs)}  # With this, every run needs root.")
    if record.node.iommu and "health.iommu" in sound:
        lines.append(f"  iommu: {json.dumps(record.node.iommu)}")
    return ["platform:", *lines] if lines else []


def _expected(metric: str, entries: list[Measurement], record: Record) -> tuple[float, str] | None:
    """The most that is asked of it: by the GPU's model, or by the SKU that it was held to."""
    first = entries[0]
    model = shipped_model_of(*record.node.gpus[0].signs) if record.node.gpus else None
    asked = [(first.warn or first.min or first.max, "that it was held to")]
    # A copy's rate depends on the slot too, which only the run knew.
    if model and (limit := model.limit(metric)) and not (limit.derived and metric.startswith("pcie.")):
        asked.insert(0, (limit.warn or limit.bound, f"that a healthy {model.name} should reach"))
    known = [(bound, words) for bound, words in asked if bound]
    hardest = max if first.higher_is_better else min
    return hardest(known, key=lambda each: each[0], default=None)


def _add_limit(text: Draft, metric: str, every: list[Measurement], record: Record, source: str) -> None:
    [(size_bytes, _)] = Counter(entry.details.get("size_bytes") for entry in every).most_common(1)
    entries = [entry for entry in every if entry.details.get("size_bytes") == size_bytes]
    values, first = sorted(entry.value or 0 for entry in entries), entries[0]
    centre, sign = median(values), 1 if first.higher_is_better else -1
    if len(values) > 1:
        text.comment(f"{len(values)} values, from {figure(values[0])} to {figure(values[-1])}.", "  ")
    if (expected := _expected(metric, entries, record)) and sign * centre < sign * expected[0]:
        text.warn(f"{metric} is itself short of the {figure(expected[0])} {first.unit} {expected[1]}.", "  ")
    if short := sum(sign * (centre - value) > REFERENCE_FAIL * centre for value in values):
        text.warn(f"{metric}: {short} of these values would fail this limit.", "  ")
    size = f", size: {int(size_bytes) >> 20} MiB" if metric.endswith(".busbw") and size_bytes else ""
    text.lines.append(f"  {metric}: {{reference: {centre:.4g} {first.unit}{size}, source: {json.dumps(source)}}}")


def _rented(record: Record) -> list[str]:
    """The file of a GPU model, since the next host may be another."""
    return [f"extends: {record.sku.name}  # Use this file with --gpuaccept-gpus {len(record.node.gpus)}."]


def _usual_inventory(text: Draft, records: Sequence[Record]) -> list[str]:
    inventories = [inventory(record) + _platform(record) for record in records]
    usual = Counter(map(_without_sizes, inventories)).most_common(1)[0][0]
    if any(check.name == "inventory.dimm_balance" for record in records for check in record.findings):
        text.warn("a DIMM may be missing from the sample. Check the figures under `memory`.")
    return next(each for each in inventories if _without_sizes(each) == usual)


def _add_sku(text: Draft, records: Sequence[Record], source: str) -> None:
    measured = defaultdict(list)
    is_rented = records[0].sku.name in GPU_MODELS.files
    for check, entry in (pair for record in records for pair in record.measurements):
        trusted = has_valid_figures(check) and not entry.not_judged_because
        known = entry.metric in METRICS and not METRICS[entry.metric].aside
        known = known and (not is_rented or entry.metric.startswith(_OF_THE_GPUS))
        if entry.value and trusted and known and entry.unit not in ("C", "%"):
            measured[entry.metric].append(entry)
    if records[0].imported or not measured:
        raise BadInput("that run measured nothing on a node. Run `pytest --gpuaccept` first, and name its folder.")
    parts = _rented(records[0]) if is_rented else _usual_inventory(text, records)
    text.comment("Each reference is the median over those parts. A run warns 5% and fails 15% short of it.")
    text.lines += ["name: draft", *parts, "limits:"]
    for metric, entries in measured.items():
        _add_limit(text, metric, entries, records[0], brief(source))


def _without_sizes(lines: list[str]) -> tuple[str, ...]:
    return tuple(line for line in lines if not line.startswith("  total:"))


def _broken(record: Record) -> Check | None:
    """A failure that is not about speed."""
    return next((c for c in map(unwaived, record.findings) if c.outcome == "failed" and not c.measurements), None)


def _of_run(text: Draft, record: Record) -> None:
    if failure := _broken(record):
        raise BadInput(f"that node failed {failure.id}, so it is no model for others. Draft from a healthy one.")
    text.comment(f"Drafted from one run: {record.summary}")
    _add_sku(text, [record], f"{record.label} {record.node.hostname}, {record.started[:10]}")


def _is_healthy(record: Record) -> bool:
    return not record.flaky and not any(unwaived(each).is_bad and each.fault != NO_LIMITS for each in record.checks)


def _of_fleet(text: Draft, folder: Path) -> None:
    """From the latest runs of the most common kind of node, less the bad ones."""
    found = search(folder).by_host()
    whole = {host: runs[-1].record for host, runs in found.items() if not (runs[-1].damage or runs[-1].is_history)}
    whole = {host: record for host, record in whole.items() if record.measurements and not record.imported}
    if not whole:
        raise BadInput(f"no run below {folder} measured anything. Run `pytest --gpuaccept` first, and name its folder.")
    real = {host: record for host, record in whole.items() if not record.simulated} or whole
    [(kind, _)] = Counter(map(kind_of, real.values())).most_common(1)
    same_kind = {host: record for host, record in whole.items() if kind_of(record) == kind}
    fit = {host: record for host, record in same_kind.items() if not _broken(record) and not record.unfinished}
    judged = read_fleet(folder / FLEET).nodes if (folder / FLEET).exists() else ()
    rejected = {node.hostname for node in judged if node.verdict == "rejected"}  # Between nodes too.
    healthy = {host: record for host, record in fit.items() if _is_healthy(record) and host not in rejected}
    # Where most nodes miss a limit, it is the limit that is in question.
    chosen = healthy if healthy and 2 * sum(map(_is_healthy, fit.values())) >= len(fit) else fit
    if not chosen:
        raise BadInput(f"every node of the kind {kind} has a fault, so none is a model for others.")
    text.comment(f"Drafted from {counted(len(chosen), 'node')}: {kind}")
    if chosen is fit:
        text.warn("most nodes missed a limit, so slow ones were not left out.")
    if bad := same_kind.keys() - chosen.keys():
        text.comment(f"Left out as bad: {fold(bad)}")
    if others := found.keys() - same_kind.keys():
        text.comment(f"Left out as another kind of node, or without results: {fold(others)}")
    records = list(chosen.values())
    day = max(each.started for each in records)[:10]
    _add_sku(text, records, f"{records[0].label} median of {counted(len(chosen), 'node')}, {day}")


def draft(results: Path) -> Draft:
    if not results.exists():
        raise BadInput(f"{results}: there is no such folder. Run `pytest --gpuaccept` first, and name its folder.")
    text = Draft()
    if is_fleet(results) or (results.is_dir() and not (results / RESULT).exists()):
        _of_fleet(text, folder_of(results))
    else:
        _of_run(text, run_at(results))
    return text
