"""Splits what lies below a folder into the folders that can be read alone: each fleet's, and each single node's."""

from collections.abc import Collection
from itertools import takewhile
from pathlib import Path

from pytest_gpuaccept.record.fleet import FLEET
from pytest_gpuaccept.runs.order import MOVED_ASIDE
from pytest_gpuaccept.runs.reading import Found

Names = tuple[str, ...]


def _below(top: Path, folder: Path) -> Names:
    """Up to the first `earlier-` folder, since what was moved aside belongs to the folder that it was in."""
    return tuple(takewhile(lambda name: not MOVED_ASIDE.fullmatch(name), folder.parts[len(top.parts) :]))


def _outermost(names: Names, among: Collection[Names]) -> Names | None:
    return next((names[:n] for n in range(len(names) + 1) if names[:n] in among), None)


def homes(found: Found) -> list[Found]:
    """A report that somebody made across several fleet runs belongs to none of them, and is left out."""
    top = found.top
    fleet_runs = {_below(top, folder) for folder in (*found.journals, *found.moved_aside)}
    above_those = {names[:n] for names in fleet_runs for n in range(len(names))} - fleet_runs
    reports = {_below(top, folder) for folder in found.seals if (folder / FLEET).exists()}
    fleets = fleet_runs | (reports - above_those)
    split: dict[Names, Found] = {}

    def home_of(folder: Path) -> Found:
        names = _below(top, folder)
        if (of_fleet := _outermost(names, fleets)) is not None:
            names = of_fleet
        if names not in split:
            split[names] = Found(top.joinpath(*names))
        return split[names]

    for file in found.records:
        home_of(file.parent).records.append(file)
    for file in found.emptied:
        home_of(file.parent).emptied.append(file)
    for folder in found.journals:
        home_of(folder).journals.append(folder)
    for folder in found.moved_aside:
        home_of(folder).moved_aside.append(folder)
    for folder in found.seals:
        if _outermost(_below(top, folder), fleets) is not None:
            home_of(folder).seals.append(folder)
    return list(split.values())
