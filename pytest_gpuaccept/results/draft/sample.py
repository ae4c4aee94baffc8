"""The nodes that a draft is made from."""

import shlex
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.judge.finding import NO_LIMITS
from pytest_gpuaccept.judge.measurement import misses
from pytest_gpuaccept.judge.waivers import unwaived
from pytest_gpuaccept.record.fleet import FLEET, Fleet, Task, read_fleet
from pytest_gpuaccept.record.folder import RESULT
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.results.draft.text import Draft
from pytest_gpuaccept.results.folders import folder_of, is_fleet, record_file, run_at
from pytest_gpuaccept.runs.parts import kind_of
from pytest_gpuaccept.runs.reading import run_of, search
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.wear import WEAR

RUN_FIRST = "Run `pytest --gpuaccept` first, with the plan standard or a longer one, and name its folder."


@dataclass
class Sample:
    runs: list[Run]  # The latest of each node that is a model for others.
    of_the_kind: list[Run]  # With those that were left out as bad, or were not chosen.
    jobs: list[Task] = field(default_factory=list)  # Across those nodes.

    @property
    def records(self) -> list[Record]:
        return [run.record for run in self.runs]


def _is_only_slow(check: Check) -> bool:
    """Whether a check failed for its figure, by a limit or by its siblings, and for nothing else."""
    remarks = [each for each in check.besides_limits or () if each.outcome == "failed"]
    if check.wrong_answers or not all(each.by_siblings for each in remarks):
        return False
    return bool(remarks) or any(misses(entry)[0] for entry in check.measurements if entry.metric not in WEAR)


def _broken(record: Record) -> Check | None:
    failed = (check for check in map(unwaived, record.findings) if check.outcome == "failed")
    return next((check for check in failed if not _is_only_slow(check)), None)


def _is_healthy(run: Run) -> bool:
    return not any(unwaived(check).is_bad and check.fault != NO_LIMITS for check in run.record.checks)


def _has_results(run: Run) -> bool:
    has_figures = any(check.performance for check in run.record.checks)
    return has_figures and not (run.damage or run.is_history or run.record.imported)


def _kinds(runs: Collection[Run]) -> list[list[Run]]:
    """The most common first, and real nodes before others. Two files of one name are two SKUs."""
    groups = defaultdict(list)
    for run in runs:
        groups[kind_of(run.record), run.record.sku.sha256].append(run)
    return sorted(groups.values(), key=lambda group: (group[0].record.simulated, -len(group)))


def _is_asked_for(run: Run, sku: str | None, hosts: Collection[str]) -> bool:
    return sku in (None, run.record.sku.name) and (not hosts or run.host in hosts)


def _none_asked_for(runs: Collection[Run]) -> BadInput:
    kinds = (f"{group[0].record.sku.name} on {fold(run.host for run in group)}" for group in _kinds(runs))
    return BadInput(f"no node with results fits --sku and --hosts. There is {some(kinds)}.")


def _say_other_kinds(text: Draft, kinds: list[list[Run]], drafted: Record) -> None:
    for group in kinds:
        record, hosts = group[0].record, fold(run.host for run in group)
        if record.sku.name != drafted.sku.name:
            option = shlex.join(["--sku", record.sku.name])
            text.warn(f"left out as another SKU: {hosts}. Draft from them with {option}.")
            continue
        why = "held to another version of the SKU" if kind_of(record) == kind_of(drafted) else kind_of(record)
        option = shlex.join(["--hosts", hosts])
        text.warn(f"left out as another kind ({why}), which this file may not fit. Draft from them with {option}.")


def _without_the_bad(text: Draft, runs: list[Run], rejected: set[str]) -> list[Run]:
    fit = [run for run in runs if not _broken(run.record) and not run.record.unfinished]
    if not fit:
        raise BadInput(f"every node of the kind {kind_of(runs[0].record)} has a fault, so none is a model for others.")
    healthy = [run for run in fit if _is_healthy(run) and run.host not in rejected]
    if healthy and 2 * sum(map(_is_healthy, fit)) >= len(fit):
        return healthy
    text.warn("most nodes missed a limit, so slow ones were not left out.")
    return fit


def _rejected(fleet: Fleet, runs: Collection[Run]) -> set[str]:
    by_the_report = {node.hostname for node in fleet.nodes if node.verdict == "rejected"}
    return by_the_report | {run.host for run in runs if any(check.outcome == "failed" for check in run.with_others)}


def _hosts(runs: Collection[Run]) -> set[str]:
    return {run.host for run in runs}


def _of_fleet(text: Draft, folder: Path, sku: str | None, hosts: Collection[str]) -> Sample:
    latest = {host: runs[-1] for host, runs in search(folder).by_host().items()}
    whole = [run for run in latest.values() if _has_results(run)]
    if not whole:
        raise BadInput(f"no run below {folder} measured anything. {RUN_FIRST}")
    if not (asked := [run for run in whole if _is_asked_for(run, sku, hosts)]):
        raise _none_asked_for(whole)
    candidates, kinds = _kinds(asked)[0], _kinds(whole)
    [of_the_kind] = [group for group in kinds if candidates[0] in group]
    fleet = read_fleet(folder / FLEET) if (folder / FLEET).exists() else Fleet()
    chosen = _without_the_bad(text, candidates, _rejected(fleet, whole))

    text.comment(f"Drafted from {counted(len(chosen), 'node')}: {kind_of(chosen[0].record)}")
    left_out = {
        "as bad": _hosts({*candidates} - {*chosen}),
        "by --hosts": _hosts({*of_the_kind} - {*candidates}),
        "without results": {*latest, *hosts} - _hosts(whole),
    }
    for why, names in left_out.items():
        if names:
            text.comment(f"Left out {why}: {fold(names)}")
    _say_other_kinds(text, [group for group in kinds if group is not of_the_kind], chosen[0].record)
    names = _hosts(chosen)
    return Sample(chosen, of_the_kind, [task for task in fleet.tasks if names >= {*task.hosts}])


def _of_run(text: Draft, results: Path, sku: str | None, hosts: Collection[str]) -> Sample:
    record = run_at(results)
    run = run_of(record, record_file(results))
    if not _is_asked_for(run, sku, hosts):
        raise _none_asked_for([run])
    if failure := _broken(record):
        raise BadInput(f"that node failed {failure.id}, so it is no model for others. Draft from a healthy one.")
    if not _has_results(run):
        raise BadInput(f"that run measured nothing on a node. {RUN_FIRST}")
    text.comment(f"Drafted from one run: {record.summary}")
    return Sample([run], [run])


def sample_of(text: Draft, results: Path, sku: str | None, hosts: Collection[str]) -> Sample:
    """Of one kind and one SKU. The draft is told which nodes were left out."""
    if not results.exists():
        raise BadInput(f"{results}: there is no such folder. {RUN_FIRST}")
    if is_fleet(results) or (results.is_dir() and not (results / RESULT).exists()):
        return _of_fleet(text, folder_of(results), sku, hosts)
    return _of_run(text, results, sku, hosts)
