"""What the process that runs the checks tells the one that keeps the record. Under xdist they differ."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from pytest_gpuaccept.record.burn_in import BurnIn
from pytest_gpuaccept.record.folder import write_whole
from pytest_gpuaccept.record.model import Check, LeftOut

T = TypeVar("T")


class UnknownId(Struct):
    """An id in the options that names no check."""

    message: str
    action: str
    is_wanted: bool  # And not only to be left out.


class Selection(Struct):
    checks: dict[str, tuple[str, str]] = {}  # By pytest's node id: the check's id and its component.
    left_out: list[LeftOut] = []
    usual_s: float = 0
    longest_s: float = 0
    misfits: list[str] = []  # Why selected training jobs cannot run here.
    in_rack: bool = False  # The node is a tray of an NVLink domain.
    unknown_ids: list[UnknownId] = []


class Interim(Struct):
    """What has been found for checks that have not ended."""

    checks: list[Check] = []
    burn_in: BurnIn | None = None


class Carried(Struct):
    """What a retest does not repeat."""

    ids: list[str] = []
    whole_plan: str | None = None  # Why it repeats everything.


@dataclass(frozen=True)
class SharedFile(Generic[T]):
    path: Path
    kind: type[T]

    def write(self, value: T) -> None:
        write_whole(self.path, msgspec.json.encode(value))

    def read(self) -> T:
        """An empty value, until one is written."""
        return msgspec.json.decode(self.path.read_bytes(), type=self.kind) if self.path.exists() else self.kind()


class SharedState:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.selection = SharedFile(folder / "selection", Selection)
        self.loads = SharedFile(folder / "loads", list[str])
        self.interim = SharedFile(folder / "interim", Interim)
        self.carried = SharedFile(folder / "carried", Carried)
