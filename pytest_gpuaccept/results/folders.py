"""The results that a command is pointed at."""

import os
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.fleet import FLEET
from pytest_gpuaccept.record.folder import RESULT
from pytest_gpuaccept.record.model import Record, read_record
from pytest_gpuaccept.record.plain_files import is_within


def folder_of(given: Path) -> Path:
    """People also name the record itself."""
    if not given.exists():
        raise BadInput(f"{given}: there is no such folder.")
    return given if given.is_dir() else given.parent


def is_fleet(given: Path) -> bool:
    return given.name == FLEET or (os.path.lexists(given / FLEET) and not os.path.lexists(given / RESULT))


def record_file(given: Path) -> Path:
    if is_fleet(given):
        raise BadInput(f"{given} holds a fleet. Name one node's folder, such as {folder_of(given) / 'nodes' / 'HOST'}.")
    if given.is_dir():
        return given / RESULT
    return Path(os.path.realpath(given)) if given.is_symlink() else given  # A link that the user names is followed.


def node_record_file(folder: Path, name: str) -> Path:
    """Where fleet.json says it is. Only a report with an --out of its own names records outside its folder."""
    name = os.path.normpath(name)
    if not name.startswith("../") and not is_within(folder, name):
        raise BadInput(f"{folder / name} leads out of {folder} or through a link, so it is not read.")
    return folder / name


def run_at(given: Path) -> Record:
    return read_record(record_file(given))


def refuse_within(out: Path, source: Path) -> None:
    if out.resolve().is_relative_to(source.resolve()):
        raise BadInput(f"{out} is within {source}, whose seal that would break. Name another folder with --out.")
