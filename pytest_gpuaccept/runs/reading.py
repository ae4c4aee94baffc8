"""Finds every run below a folder, however it got there, and checks each against its seal."""

import contextlib
import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.record.fleet import JOURNAL
from pytest_gpuaccept.record.folder import ATTEMPT_COPY, EARLIER, EVIDENCE, PLAN_FILE, RESULT, SKU_FILE, SUMS
from pytest_gpuaccept.record.model import Effort, Record, SkuIdentity, record_in
from pytest_gpuaccept.record.plain_files import MOST_RECORD_BYTES, is_plain, is_within, require_plain
from pytest_gpuaccept.record.seal import listed_digests, why_untrusted
from pytest_gpuaccept.record.stored import read_stored
from pytest_gpuaccept.record.verdict import verdict_of, without_the_fleet
from pytest_gpuaccept.runs import losses
from pytest_gpuaccept.runs.journal import GIVEN, TASKS
from pytest_gpuaccept.runs.order import MOVED_ASIDE, as_moved_aside, in_order, place_of
from pytest_gpuaccept.runs.run import Run, effort_of, measured_ids
from pytest_gpuaccept.runs.slim import Slimmer
from pytest_gpuaccept.spec.flat import require_flat
from pytest_gpuaccept.spec.plan import PLANS, Plan, load_plan
from pytest_gpuaccept.spec.recognise import UNLISTED
from pytest_gpuaccept.spec.sku import Sku, load_sku_file

CutDown = Callable[[Run], None]  # Drops from a run that has just been read what the reader will not need.
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.zst", ".zip")
_EFFORTS: dict[str, Effort] = {}  # By the digest of a plan. A fleet's nodes all have the same.


def stored_sku(folder: Path) -> Sku | None:
    """A run's own copy. The first records had none."""
    require_plain(folder, [SKU_FILE])
    return load_sku_file(require_flat(folder / SKU_FILE)) if (folder / SKU_FILE).exists() else None


def stored_plan(folder: Path) -> Plan | None:
    require_plain(folder, [PLAN_FILE])
    return load_plan(str(require_flat(folder.absolute() / PLAN_FILE))) if (folder / PLAN_FILE).exists() else None


def _plan_of(record: Record, folder: Path) -> Plan | None:
    if record.plan not in PLANS.files:
        return stored_plan(folder)
    plan = load_plan(record.plan)
    with contextlib.suppress(BadInput):  # Only its copy has the length that an option gave.
        if plan.has_burn_in and (copy := stored_plan(folder)):
            return plan.with_burn_in(copy.burn_in_s)
    return plan


def _effort_by_plan(record: Record, folder: Path) -> Effort | None:
    """Earlier releases did not record it, and a record may be lost."""
    if known := _EFFORTS.get(record.plan_sha256):
        return known
    with contextlib.suppress(BadInput):
        if plan := _plan_of(record, folder):
            return _EFFORTS.setdefault(record.plan_sha256, effort_of(plan)) if record.plan_sha256 else effort_of(plan)
    return None


def _complete_by_its_copies(remains: Record, folder: Path) -> None:
    with contextlib.suppress(BadInput):
        if remains.plan == "none" and (plan := stored_plan(folder)):
            remains.plan = printable(plan.declared.name)
        if not remains.sku.sha256 and (sku := stored_sku(folder)):
            remains.sku = SkuIdentity(printable(sku.name), sku.sha256, named=sku.name != UNLISTED)
        remains.simulated = remains.simulated or is_plain(folder / EVIDENCE / "SIMULATED.txt")
    remains.effort = remains.effort or _effort_by_plan(remains, folder)


def _contradiction(record: Record) -> str | None:
    """Of its checks and its verdict. A record that has only the fixed keys gets the rest from that verdict."""
    verdict = verdict_of(record)
    if record.verdict == "incomplete" and verdict in ("accepted", "partial"):
        record.unfinished = "its record says so"
    elif (record.verdict, verdict) == ("partial", "accepted"):
        record.partial = ["Its record says that it is partial"]
    elif record.verdict != verdict:
        return f"it says {record.verdict}, where its checks say {verdict}"
    return None


def run_of(record: Record, file: Path, sha256: str | None = None) -> Run:
    own = replace(without_the_fleet(record))
    own.effort = own.effort or _effort_by_plan(own, file.parent)
    run = Run(file, own, measured_ids(own.checks), [check for check in record.checks if check.of_fleet], sha256)
    named = (*record.follows, *(each.record_sha256 for each in (*record.attempts, record.rejudged) if each))
    run.follows = dict.fromkeys(named, "")
    return run


def read_run(file: Path, cut_down: CutDown | None = None) -> Run:
    try:
        record = record_in(content := read_stored(file, MOST_RECORD_BYTES), file)
    except BadInput as error:
        return losses.remains_of(file, str(error))
    sha256, passes = hashlib.sha256(content).hexdigest(), record.verdict in ("accepted", "partial")
    if why := why_untrusted(file, sha256, passes=passes) or _contradiction(record):
        return losses.remains_of(file, why)
    record.node.hostname = printable(record.node.hostname)
    run = run_of(record, file, sha256)
    sealed = listed_digests(file.parent, RESULT)
    run.is_sealed = file.name in sealed
    run.follows |= {each: name for name, each in sealed.items() if name.startswith(EARLIER)}
    run.passed = dict(Counter([c.id.partition(".")[0] for c in run.record.checks if c.outcome == "passed"]))
    if cut_down:
        cut_down(run)
    return run


def _refuse(error: OSError) -> None:
    raise BadInput(f"{error.filename}: cannot be read: {error.strerror}")


def _walk(top: Path, only_its_own: bool, on_error: Callable[[OSError], None]) -> Iterator[tuple[Path, set[str]]]:
    """Each folder with all the names in it. No link is followed."""
    for name, folders, files in os.walk(top, onerror=on_error):
        names = {*folders, *files}
        own = {TASKS, GIVEN} if JOURNAL in names else set()
        if RESULT in names:
            own = {EVIDENCE}
        folders[:] = sorted(
            each for each in folders if each not in own and (not only_its_own or MOVED_ASIDE.match(each))
        )
        yield Path(name), names - own


def _may_hide_a_run(path: Path, top: Path) -> bool:
    """A link to a folder elsewhere, or to nothing. What `latest` points at is found by its own name."""
    if not path.is_symlink() or path.name == RESULT or os.path.isfile(path):  # noqa: PTH113 - It never raises.
        return False
    return not os.path.isdir(path) or not path.resolve().is_relative_to(top.resolve())  # noqa: PTH112


def _mark_lost_attempts(runs: Iterable[Run], present: Collection[str]) -> None:
    """A pass counts as damaged if an attempt before it is gone, since that may have failed."""
    for run in runs:
        gone = [name for digest, name in run.follows.items() if name and digest not in present]
        if gone and not run.record.exit_code:
            run.damage = printable(f"its seal lists an earlier attempt that is missing or damaged, {gone[0]}")


def _before_killed_retests(runs: Sequence[Run], cut_down: CutDown | None) -> list[Run]:
    """A retest that was killed has a copy of the record before it, which may lie elsewhere."""
    killed = (run for run in runs if run.record.unfinished and run.record.attempts and not run.damage)
    copies = [(run.path.parent, f"{EVIDENCE}/{ATTEMPT_COPY.format(len(run.record.attempts))}") for run in killed]
    read = (read_run(folder / name, cut_down) for folder, name in copies if is_within(folder, name))
    present = {run.sha256 for run in runs}
    return [run for run in read if not run.damage and run.sha256 not in present]


@dataclass
class Found:
    """What lies below a folder."""

    top: Path
    journals: list[Path] = field(default_factory=list)  # The folders of the fleet runs, by the age of their files.
    moved_aside: list[Path] = field(default_factory=list)  # Those of the runs whose place a later one took, in order.
    links: list[Path] = field(default_factory=list)  # They may lead to results, and were not followed.
    archives: list[Path] = field(default_factory=list)  # They may hold results, and were not opened.
    records: list[Path] = field(default_factory=list)
    emptied: list[Path] = field(default_factory=list)  # The records that are missing from a run's folder.
    seals: list[Path] = field(default_factory=list)  # The other folders that have one.
    archived: Collection[str] = ()  # The digests of records that the reader has a copy of. Those are not lost.

    def _lost_since_sealed(self, whole: dict[Path, Run], damaged: set[Path], present: set[str]) -> Iterator[Run]:
        for folder in sorted(self.seals, key=lambda each: each not in self.moved_aside):
            is_old_report = folder != self.top and MOVED_ASIDE.fullmatch(folder.name) and folder not in self.moved_aside
            for digest, run in losses.lost_since_sealed(folder, folder.parent if is_old_report else folder, present):
                in_its_place = whole.get(run.path)
                is_fetched_again = in_its_place and run.record.verdict != "rejected"
                if not run.path.is_relative_to(self.top) or run.path in damaged or is_fetched_again:
                    continue
                if in_its_place and is_old_report and folder.parent in self.journals:  # A retest has put it there.
                    run.sha256, in_its_place.follows[digest] = digest, ""
                present.add(digest)
                yield run

    def _lost_from_their_places(self, whole: Iterable[Run], taken: set[Path]) -> Iterator[Run]:
        """An attempt that was moved aside shows that a later one has taken its place."""
        for run in whole:
            place = self.top / place_of(run.path.relative_to(self.top))
            if place not in taken and not self._is_history(run.path):
                taken.add(place)
                remains = replace(run.record, verdict="incomplete", checks=[], owed=[])
                yield Run(place, remains, damage="it is missing, and only an attempt that it moved aside is left")

    def _lost(self, runs: list[Run]) -> list[Run]:
        """A record that is gone counts as a damaged one, so that its host stays, and no older run stands for it."""
        whole = {run.path: run for run in runs if not run.damage}
        present = {digest for run in whole.values() for digest in (run.sha256 or "", *run.record.replaces)}
        present.update(self.archived)
        known = {(run.host, run.record.started) for run in whole.values()}
        lost = [run for file in self.emptied if (run := losses.unless_a_copy(file, present, known))]
        _mark_lost_attempts(whole.values(), present)
        damaged = {run.path for run in (*runs, *lost) if run.damage}
        present.update(listed_digests(file.parent, RESULT).get(RESULT, "") for file in damaged)  # Those are counted.
        lost += self._lost_since_sealed(whole, damaged, present)
        lost += self._lost_from_their_places(whole.values(), {run.path for run in (*runs, *lost)})
        return lost

    def _is_history(self, file: Path) -> bool:
        return any(map(file.is_relative_to, self.moved_aside))

    def runs(self, cut_down: CutDown | None = None) -> list[Run]:
        runs = [read_run(file, cut_down) for file in self.records]
        runs += self._lost(runs)
        in_place = {run.path for run in runs if not run.damage}  # Those copies are another run's.
        for run in runs:
            run.is_history = run.is_history or self._is_history(run.path)
            if run.damage and run.path not in in_place:
                _complete_by_its_copies(run.record, run.path.parent)
        return runs + _before_killed_retests(runs, cut_down)

    def by_host(self, cut_down: CutDown | None = None) -> dict[str, list[Run]]:
        """Oldest first, and real ones after others. The records are cut down: for a whole one, read its path."""
        found = defaultdict(list)
        for run in self.runs(cut_down or Slimmer().cut_down):
            found[run.host].append(run)
        return {
            host: sorted(in_order(runs), key=lambda run: not run.record.label and not run.is_history)
            for host, runs in found.items()
        }


def _enter_folder(found: Found, here: Path, names: set[str]) -> None:
    found.links += (here / name for name in sorted(names) if _may_hide_a_run(here / name, found.top))
    found.archives += (here / name for name in sorted(names) if name.endswith(_ARCHIVES))
    if losses.held_a_fleet_run(here, names):
        if here != found.top and MOVED_ASIDE.fullmatch(here.name):
            found.moved_aside.append(here)
        elif not any(map(here.is_relative_to, found.moved_aside)):
            found.journals.append(here)
    if RESULT in names:
        found.records.append(here / RESULT)
    elif losses.held_a_node_run(here, names):
        found.emptied.append(here / RESULT)
    elif SUMS in names:
        found.seals.append(here)


def search(folder: Path, *, only_its_own: bool = False, on_error: Callable[[OSError], None] = _refuse) -> Found:
    """With `only_its_own`, no further down than the runs that were moved aside."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder.")
    found = Found(folder)
    for here, names in _walk(folder, only_its_own, on_error):
        _enter_folder(found, here, names)
    found.journals.sort(key=lambda each: (each / JOURNAL).lstat().st_mtime if os.path.lexists(each / JOURNAL) else 0)
    lost = (run for each in found.seals for run in losses.lost_journals(each))
    found.moved_aside = sorted({*found.moved_aside, *lost}, key=as_moved_aside)
    return found


def runs_at(given: Path) -> list[Run]:
    """Of a node's folder, or of a record by another name. In no order."""
    if given.is_dir() or given.name == RESULT:
        return search(given if given.is_dir() else given.parent, only_its_own=True).runs()
    return [read_run(given)]
