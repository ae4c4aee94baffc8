"""Enters what stands of a fleet's node into that node's own folder, which may be copied and read alone."""

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.judge.waivers import waived_record
from pytest_gpuaccept.record.folder import (
    EVIDENCE,
    JUNIT,
    OWN_COPY,
    REPORT,
    RESULT,
    SEAL_FILES,
    SIGNATURE,
    RunFolder,
    write_whole,
)
from pytest_gpuaccept.record.model import Check, Failure, Record, read_record
from pytest_gpuaccept.record.plain_files import is_plain, plain_files, read_plain
from pytest_gpuaccept.record.seal import inspect, seal, sealed_digests, sha256_of, unseal
from pytest_gpuaccept.record.signature import signer_of
from pytest_gpuaccept.record.verdict import conclude
from pytest_gpuaccept.reports.certificate import render_page
from pytest_gpuaccept.reports.junit import render_junit
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.waivers import Waiver

OF_REJECTED_FLEET = "fleet.rejected[node]"


class Amendment(NamedTuple):
    checks: list[Check]  # The fleet's part of the record.
    owed: list[Failure]
    waivers: Sequence[Waiver]  # In force, for the node's own checks too.
    day: date


class _ReadOnly(Exception):
    """Nothing in the node's folder was changed."""


def of_rejected_fleet(host: str, of_the_whole: Sequence[Check]) -> Iterator[Check]:
    """A warning for the two ends of a failed link, and for every node if a job across all of them failed."""
    failed = (check for check in of_the_whole if check.outcome == "failed")
    if ids := [check.id for check in failed if host in (check.link_ends or [host])]:
        message = f"Its fleet was rejected by {some(ids, 4)}. That is not blamed on this node."
        yield Check(OF_REJECTED_FLEET, "node", "warning", "hardware", message, "Read the fleet's report.")


def _shown(record: Record) -> list[object]:
    """All that a fleet may change. The same waiver may come from a file of another name."""
    grants = {c.id: replace(c.waiver, origin="") for c in record.checks if c.waiver}
    entered = [replace(check, waiver=None) for check in record.checks if check.of_fleet]
    return [grants, entered, {failure.check.id for failure in record.owed}]


def _logs(check: Check, fleet: Path) -> dict[str, Path]:
    """By the names of their copies."""
    return {f"fleet-{name.replace('/', '-')}"[:150]: fleet / name for name in plain_files(fleet, check.evidence)}


def _amended(stored: Record, file: Path, amendment: Amendment, fleet: Path) -> Record:
    own = replace(stored, checks=[check for check in Run(file, stored).checks if not check.of_fleet])
    own = waived_record(own, amendment.waivers, amendment.day)
    entered = [
        replace(check, of_fleet=True, evidence=[f"{EVIDENCE}/{name}" for name in _logs(check, fleet)])
        for check in amendment.checks
    ]
    return replace(own, checks=[*entered, *own.checks], owed=amendment.owed)


def _keep_own_files(folder: RunFolder) -> None:
    for name in (RESULT, *SEAL_FILES):
        if is_plain(folder.path / name):
            write_whole(folder.evidence / OWN_COPY.format(name), read_plain(folder.path / name))


def _amend(file: Path, amendment: Amendment, fleet: Path, key: Path | None) -> bool:
    """Returns whether that changed the record. Raises OSError.

    What the node itself wrote and sealed is kept in the evidence.
    """
    folder, stored = RunFolder(file.parent), read_record(file)
    record = _amended(stored, file, amendment, fleet)
    if _shown(record) == _shown(stored):
        return False
    if sealed_digests(folder.path) is not None and inspect(folder.path).problems:
        return False  # A new seal would hide that. As it is, `verify` refuses the folder.
    if folder.evidence.is_symlink():
        return False
    if not all(os.access(each, os.W_OK) for each in (folder.path, folder.evidence) if each.exists()):
        raise _ReadOnly
    folder.evidence.mkdir(exist_ok=True)
    if not stored.replaces:
        _keep_own_files(folder)
    for check in amendment.checks:
        for name, log in _logs(check, fleet).items():
            write_whole(folder.evidence / name, read_plain(log))
    record.replaces, record.signer = [*stored.replaces, sha256_of(file)], signer_of(key)
    conclude(record)
    unseal(folder.path)
    write_whole(file, msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")
    write_whole(folder.path / JUNIT, render_junit(record))
    write_whole(folder.path / REPORT, render_page(record, sha256_of(file)))
    seal(folder.path, key)
    return True


def amend(amendments: Mapping[Path, Amendment], fleet: Path, key: Path | None) -> tuple[bool, list[str]]:
    """Whether a record was changed, and notes for the report. Raises OSError.

    A run further down in the folder is left alone, because it has a seal of its own.
    """
    changed, signed, read_only = False, [], []
    for file, amendment in amendments.items():
        if not (home := file.parent).parents[1].samefile(fleet):
            continue
        has_own_signature = is_plain(home / SIGNATURE) and not is_plain(home / EVIDENCE / OWN_COPY.format(RESULT))
        try:
            if _amend(file, amendment, fleet, key):
                changed = True
                if has_own_signature:
                    signed.append(home.name)
        except _ReadOnly:
            read_only.append(home.name)
    notes = []
    if signed:
        kept = f"{EVIDENCE}/{OWN_COPY.format(SIGNATURE)}"
        notes.append(
            f"The folder of {fold(signed)} was sealed again with the fleet's findings. Its signature is in {kept}."
        )
    if read_only:
        notes.append(
            f"The folder of {fold(read_only)} is read-only, so its own certificate lacks the fleet's findings."
        )
    return changed, notes
