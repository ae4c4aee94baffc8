"""Judges a fleet again under another SKU: a copy of its folder, in which each node's latest run is rejudged."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.fleet.assessment import imported_jobs
from pytest_gpuaccept.fleet.assessment.assess import ReportOptions
from pytest_gpuaccept.fleet.assessment.publish import OF_A_REPORT, publish
from pytest_gpuaccept.fleet.running.control import write_journal
from pytest_gpuaccept.fleet.transport.input_files import InputFiles
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.judge.measurement import LIMIT_OF, imported_limit, judge, missed_under, with_limit
from pytest_gpuaccept.judge.waivers import granted
from pytest_gpuaccept.record.fleet import FLEET, JOURNAL, Fleet, Task, read_fleet
from pytest_gpuaccept.record.model import Check, Measurement, read_record
from pytest_gpuaccept.results.rejudge import has_figures_for, rejudge, rejudge_without_sku, save, sku_of_run
from pytest_gpuaccept.runs.journal import read_journal
from pytest_gpuaccept.spec.choice import NoSku
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_folder import load_sku_or_folder

_ID = "rejudge.between_nodes[fleet]"


def _distinct(skus: Iterable[Sku]) -> list[Sku]:
    return list({sku.name: sku for sku in skus}.values())


def _overturned(tasks: Iterable[Task], sku: Sku) -> Iterator[str]:
    """The jobs across nodes that this SKU would judge differently. Whom to blame would then take new jobs."""
    for task in tasks:
        if not task.check or task.kind not in ("pair", "sweep", "hpl", "rail", "rack"):
            continue
        for entry in task.check.measurements:
            nodes = len(task.hosts)
            limit = sku.limit_at(entry.metric, nodes) or (sku.limit(entry.metric) if nodes == 1 else None)
            if task.kind == "rail" and entry.derived and not limit:  # It came from the other NICs, not from the SKU.
                continue
            again = judge(with_limit(entry, limit))
            other_size = limit and limit.size_bytes not in (None, entry.details.get("size_bytes"))
            if other_size or again.is_bad != judge(entry).is_bad:
                yield task.id


def _hold_run_to(out: Path, reference: str, skus: Mapping[str, Sku]) -> None:
    """A retest of the copy is held to the new SKU too."""
    journal, given = read_journal(out), InputFiles()
    journal.settings.sku = given.sku(reference)
    journal.checks.pop(_ID, None)
    said = []
    for sku in _distinct(skus.values()):
        hosts = {host for host, own in skus.items() if own is sku}
        tasks = (task for task in journal.tasks.values() if not hosts.isdisjoint(task.hosts))
        if ids := list(dict.fromkeys(_overturned(tasks, sku))):
            said.append(f"SKU {sku.name} would judge these jobs across nodes otherwise: {some(ids, 4)}.")
    if said:
        journal.checks[_ID] = check_of(_ID, error("setup", " ".join(said), "Run the fleet with this SKU."))
    journal.note("Rejudged from stored measurements. What the tests between nodes found stands.")
    given.save(out)
    write_journal(journal, out)


def _would_fail(sku: Sku, entry: Measurement) -> bool:
    if found := missed_under(sku, entry):
        return found.is_bad
    if LIMIT_OF not in entry.details:
        return False
    return judge(with_limit(entry, imported_limit(sku, entry.metric, entry.details))).is_bad


def _skus_of_job(check: Check, skus: Mapping[str, Sku]) -> list[Sku]:
    """An imported job's id names its ends, or its first node. One that names none may be of any SKU."""
    hosts = check.link_ends or [host for host in skus if f"nodes-{host}-to-" in check.id]
    own = _distinct(skus[host] for host in hosts or skus if host in skus)
    return [] if hosts and len(own) > 1 else own


def _of_an_import(fleet: Fleet, skus: Mapping[str, Sku]) -> list[Check]:
    """What it found between nodes stands, and a job that only its new SKU would fail is named."""
    checks = [check for check in imported_jobs.of_report(fleet) if check.id != _ID]
    failing = defaultdict(list)
    for check in (check for check in checks if not check.is_bad):
        for sku in _skus_of_job(check, skus):
            if any(_would_fail(sku, entry) for entry in check.measurements):
                failing[sku.name].append(check.id)
    if said := [f"SKU {name} would fail these jobs across nodes: {some(ids, 4)}." for name, ids in failing.items()]:
        checks.append(check_of(_ID, error("setup", " ".join(said), "Import the files with this SKU.")))
    return checks


def _records(fleet: Fleet, folder: Path) -> list[Path]:
    """Within the folder."""
    names = [Path(node.record) for node in fleet.nodes if node.record and (node.sku_sha256 or fleet.imported)]
    if any(name.is_absolute() or ".." in name.parts for name in names):
        raise BadInput(
            f"the records lie outside {folder}. Run `gpuaccept fleet report` on their folder, and name that."
        )
    return names


def rejudge_fleet(folder: Path, reference: str, out: Path, key: Path | None) -> Fleet:
    fleet, named = read_fleet(folder / FLEET), load_sku_or_folder(reference)
    skus = {node.hostname: named for node in fleet.nodes} if isinstance(named, Sku) else {}  # By host.
    names = _records(fleet, folder)
    if out.exists() and any(out.iterdir()):
        raise BadInput(f"{out} is not empty. Name a new folder with --out.")
    try:
        shutil.copytree(
            folder, out, ignore=lambda here, _: OF_A_REPORT if Path(here) == folder else (), dirs_exist_ok=True
        )
        for name in names:
            record, source = read_record(folder / name), (folder / name).parent
            if isinstance(sku := sku_of_run(named, record, source), NoSku):
                save(rejudge_without_sku(record, source, sku, []), source, sku, (out / name).parent, None)
                continue
            skus[record.node.hostname] = sku
            if has_figures_for(record, sku):
                save(rejudge(record, source, sku, [], in_fleet=True), source, sku, (out / name).parent, None)
        if (out / JOURNAL).exists():
            _hold_run_to(out, reference, skus)
    except OSError as problem:
        raise BadInput(f"cannot write the results: {problem}") from None
    # Their file may have been given to the report alone.
    waivers = [waiver for host, check in fleet.findings for waiver in granted([check], host)]
    options = ReportOptions([node.hostname for node in fleet.nodes], waivers=waivers or None)
    options.siblings = "cnp" if fleet.siblings == "cnp" else None
    options.checks = _of_an_import(fleet, skus)
    return publish(out, out, options, key)
