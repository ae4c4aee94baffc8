"""The shape of history.json. Keys may be added; none is ever renamed or removed."""

from typing import Literal

from msgspec import Struct

from pytest_gpuaccept import __version__
from pytest_gpuaccept.record.model import Verdict

HISTORY_VERSION = 1
HISTORY, HISTORY_PAGE, PARTS_TABLE = "history.json", "history.html", "parts.csv"
Kind = Literal[
    "declining",
    "wear",
    "failed after repair",
    "repeated failures",
    "failing",
    "between nodes",
    "returned part",
    "software",
    "whole fleet",
    "no result",
    "not tested",
]
"""In the order in which they are shown."""


class PartName(Struct, frozen=True):
    component: str
    serial: str | None

    def __str__(self) -> str:
        return f"{self.component} (serial {self.serial})" if self.serial else self.component


class Attention(Struct, kw_only=True):
    """Something that needs it."""

    kind: Kind
    hosts: list[str] = []
    parts: list[PartName] = []  # The worst first.
    metric: str | None = None
    message: str
    action: str
    last_seen: str = ""  # The start of the last run that showed it.
    worse: bool = False  # It makes the command exit 1.


class Problem(Struct):
    kind: Literal["damaged", "unsealed", "not read", "left out", "wrong clock"]
    path: str
    why: str
    hostname: str | None = None


class Event(Struct):
    on: str
    kind: Literal["repair", "driver", "software", "swap", "failure"]
    text: str


class NodeSummary(Struct, kw_only=True):
    hostname: str
    origin: str
    verdict: Verdict  # That stands after all its runs.
    sku: str
    runs: int
    failed_runs: int
    first_seen: str
    last_seen: str
    events: list[Event] = []


class Asset(Struct, kw_only=True):
    """One part in one place. Its fields are the columns of parts.csv."""

    host: str
    slot: str | None
    model: str | None
    serial: str | None
    firmware: str | None
    first_seen: str
    last_seen: str
    kind: str
    component: str
    status: Literal["present", "missing", "removed"]
    origin: str


class History(Struct, kw_only=True):
    schema_version: int = HISTORY_VERSION
    version: str = __version__
    written: str
    exit_code: int = 0
    summary: str = ""
    simulated: bool
    imported: bool  # True if all nodes are.
    runs: int
    first_run: str
    last_run: str
    attention: list[Attention]
    unconfirmed: list[Attention]  # Far worse in the latest run, and in that one only.
    problems: list[Problem]
    nodes: list[NodeSummary]
    parts: list[Asset]
