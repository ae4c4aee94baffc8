"""Writes a fleet's report, and seals its folder."""

import hashlib
import os
from pathlib import Path

import msgspec

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.assessment.assess import ReportOptions, assess
from pytest_gpuaccept.fleet.running.control import take_requests
from pytest_gpuaccept.record.fleet import FLEET, FLEET_PAGE, FLEET_TABLE, Fleet
from pytest_gpuaccept.record.folder import JUNIT, RESULT, SEAL_FILES, set_aside, write_whole
from pytest_gpuaccept.record.seal import seal, unseal
from pytest_gpuaccept.record.signature import signer_of
from pytest_gpuaccept.reports.fleet_junit import render_fleet_junit
from pytest_gpuaccept.reports.fleet_page import render_fleet_page
from pytest_gpuaccept.reports.fleet_table import render_fleet_table
from pytest_gpuaccept.runs.amend import amend
from pytest_gpuaccept.runs.journal import OF_A_RUN
from pytest_gpuaccept.runs.slim import without_collecting

OF_A_REPORT = (FLEET, FLEET_PAGE, FLEET_TABLE, JUNIT, *SEAL_FILES)


def prepare(out: Path, *names: str) -> None:
    """The folder exists, and an earlier report, with whatever else has these names, has been moved aside."""
    if os.path.lexists(out / RESULT):
        raise BadInput(f"{out} holds one node's results. Name another folder with --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        set_aside(out, [*OF_A_REPORT, *names])
    except OSError as error:
        raise BadInput(f"cannot write the results to {out}: {error.strerror}. Name another folder.") from None


@without_collecting()
def publish(
    folder: Path,
    out: Path,
    options: ReportOptions,
    key: Path | None = None,
    *,
    sealed: bool = True,
    keep_earlier: bool = False,
) -> Fleet:
    assessment = assess(folder, out, options)
    signer = signer_of(key) if sealed else None
    if keep_earlier:
        prepare(out)
    try:
        unseal(out)
        if sealed and out.samefile(folder):
            changed, notes = amend(assessment.amendments, out, key)
            if changed:
                del assessment  # Or the fleet would be in memory twice.
                assessment = assess(folder, out, options)
            assessment.fleet.notes += notes
        fleet = assessment.fleet
        fleet.signer = signer
        write_whole(out / JUNIT, render_fleet_junit(fleet))
        write_whole(out / FLEET_TABLE, render_fleet_table(fleet, assessment.records))
        del assessment  # To make room for the seal, which may list a million files.
        content = msgspec.json.format(msgspec.json.encode(fleet), indent=1) + b"\n"
        write_whole(out / FLEET_PAGE, render_fleet_page(fleet, hashlib.sha256(content).hexdigest()))
        write_whole(out / FLEET, content)
        del content
        own = None if out.samefile(folder) else (*OF_A_REPORT, *OF_A_RUN, "earlier-*")
        if sealed:
            take_requests(out)  # They came too late.
            if remark := seal(out, key, own):
                fleet.notes.append(remark)
    except OSError as error:
        raise BadInput(f"cannot write the report to {out}: {error.strerror or error}.") from None
    return fleet
