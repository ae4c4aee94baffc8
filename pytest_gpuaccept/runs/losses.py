"""What shows that a record or a journal was lost, and what the other files still tell of it."""

import contextlib
import html
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.record.fleet import FLEET, JOURNAL, Attempt, FleetNode, read_fleet
from pytest_gpuaccept.record.folder import EVIDENCE, JUNIT, PLAN_FILE, REPORT, RESULT, SKU_FILE, SUMS
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Record, SkuIdentity
from pytest_gpuaccept.record.plain_files import MOST_RECORD_BYTES, is_plain, is_within, read_plain
from pytest_gpuaccept.record.seal import listed_digests
from pytest_gpuaccept.runs.journal import GIVEN, NODES, TASKS
from pytest_gpuaccept.runs.order import MOVED_ASIDE, place_of
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.recognise import UNLISTED

_FACTS = f"{EVIDENCE}/node.json"
_JUNIT_OF_A_NODE = re.compile(rb'<testsuites name="gpuaccept[ A-Z]*"')  # A fleet's has the word "fleet" there.
_CASE = re.compile(rb'<testcase [^>]* name="([^"]{1,300})"[^>]*>\s*(<failure |<system-out>WAIVED|<skipped |<error )?')


def _content(folder: Path, name: str) -> bytes:
    with contextlib.suppress(OSError):
        if is_within(folder, name):
            return read_plain(folder / name, MOST_RECORD_BYTES)
    return b""


def _first(content: bytes, pattern: str) -> str | None:
    found = re.search((pattern % r'"([^"\\]{1,253})"').encode(), content)
    return printable(found[1].decode(errors="replace")) if found else None


def _sku(name: str | None, sha256: str | None) -> SkuIdentity:
    return SkuIdentity(name or "none", sha256 or "", named=name not in (None, UNLISTED))


def _cases_in(junit: bytes) -> tuple[frozenset[str], list[Check]]:
    """The ids of the checks that ran, and the checks that failed, waived or not."""
    cases = {printable(html.unescape(name.decode(errors="replace"))): ending for name, ending in _CASE.findall(junit)}
    measured = frozenset(name for name, ending in cases.items() if ending != b"<skipped ")
    failed = (name for name, ending in cases.items() if ending in (b"<failure ", b"<system-out>WAIVED"))
    checks = [Check(each, CheckId.parse(each).subject.partition("-")[0], "failed", no_result=True) for each in failed]
    return measured, checks


def remains_of(file: Path, why: str) -> Run:
    """The host, the time, the terms and the failures of a run whose record is damaged or gone."""
    record, junit, facts = (_content(file.parent, name) for name in (RESULT, JUNIT, _FACTS))

    def in_junit(name: str) -> str | None:
        return html.unescape(_first(junit, f'<property name="{name}" value=%s') or "") or None

    host = _first(record, '"hostname": ?%s') or in_junit("hostname") or _first(facts, '"hostname": ?%s')
    dated = next(each for each in (file, *file.parents) if os.path.lexists(each))
    measured, failed = _cases_in(junit)
    remains = Record(
        node=NodeIdentity(host or printable(re.sub(r"^\d{8}T\d{6}Z-", "", place_of(file.absolute()).parent.name))),
        started=_first(record, '"started": ?%s') or _first(junit, " timestamp=%s") or utc(dated.lstat().st_mtime),
        plan=_first(record, '"plan": ?%s') or in_junit("plan") or "none",
        sku=_sku(in_junit("sku"), in_junit("sku.sha256")),
        simulated=bool(re.search(rb'"simulated": ?true', record)) or in_junit("simulated") == "true",
        checks=failed,
    )
    return Run(file, remains, measured, damage=printable(why.removeprefix(f"{file}: ")))


def unless_a_copy(file: Path, present: Collection[str], known: Collection[tuple[str, str]]) -> Run | None:
    """The run whose record is missing there. None if that lies elsewhere: by its digest, or else its host and start."""
    run, digest = remains_of(file, "it is missing"), listed_digests(file.parent, RESULT).get(RESULT)
    is_elsewhere = digest in present if digest else (run.host, run.record.started) in known
    return None if is_elsewhere else run


def held_a_node_run(folder: Path, names: Collection[str]) -> bool:
    """By the other files that a run leaves. `names` are those in the folder."""
    if len({REPORT, EVIDENCE, SKU_FILE, PLAN_FILE}.intersection(names)) > 1:
        return True
    if SUMS in names and RESULT in listed_digests(folder, RESULT):
        return True
    if EVIDENCE in names and _content(folder, _FACTS):
        return True
    return JUNIT in names and bool(_JUNIT_OF_A_NODE.search(_content(folder, JUNIT)[:1000]))


def held_a_fleet_run(folder: Path, names: Collection[str]) -> bool:
    if JOURNAL in names or (NODES in names and (TASKS in names or GIVEN in names)):
        return True
    # A report that was moved aside lists the journal too, which has stayed where it was.
    return SUMS in names and not MOVED_ASIDE.fullmatch(folder.name) and JOURNAL in listed_digests(folder, JOURNAL)


def _reported_attempts(folder: Path) -> dict[str, tuple[FleetNode, Attempt]]:
    """By the names of their records."""
    try:
        nodes = read_fleet(folder / FLEET).nodes
    except BadInput:
        return {}
    return {attempt.record: (node, attempt) for node in nodes for attempt in node.attempts}


def _complete_by_the_report(remains: Record, node: FleetNode, attempt: Attempt) -> None:
    """A report has the terms and the findings only of a node's latest attempt."""
    remains.node.hostname, remains.simulated = node.hostname, node.simulated
    remains.started, remains.verdict = attempt.started, attempt.verdict
    if node.record == attempt.record:
        remains.plan, remains.sku = node.plan or "none", _sku(node.sku, node.sku_sha256)
        remains.checks = node.findings


def lost_since_sealed(folder: Path, home: Path, present: Collection[str]) -> Iterator[tuple[str, Run]]:
    """The records that a report's seal lists from `home`, and whose digests are not `present`. Each with its digest.

    A later run moves a record, so places do not count.
    """
    listed = listed_digests(folder, RESULT, FLEET, JOURNAL)
    lost = {name: digest for name, digest in listed.items() if Path(name).name == RESULT and digest not in present}
    if not lost or FLEET not in listed:
        return
    reported = _reported_attempts(folder)
    old_runs = [Path(name).parent for name in listed if Path(name).name == JOURNAL]
    for name, digest in lost.items():
        remains = Record(node=NodeIdentity(printable(place_of(home.absolute() / name).parent.name)), verdict="rejected")
        remains.started = utc((folder / SUMS).lstat().st_mtime)
        if name in reported:
            _complete_by_the_report(remains, *reported[name])
        why = printable(f"it is missing or was replaced since {folder / SUMS} listed it")
        is_history = any(Path(name).is_relative_to(run) and MOVED_ASIDE.fullmatch(run.name) for run in old_runs)
        yield digest, Run(home / name, remains, damage=why, is_history=is_history)


def lost_journals(folder: Path) -> list[Path]:
    """The folders of the earlier fleet runs that this folder's seal lists, and that are gone."""
    if MOVED_ASIDE.fullmatch(folder.name):  # Its names are of the folder that it was moved from.
        return []
    names = (Path(name) for name in listed_digests(folder, JOURNAL) if name != JOURNAL and is_within(folder, name))
    return [folder / n.parent for n in names if MOVED_ASIDE.fullmatch(n.parent.name) and not is_plain(folder / n)]
