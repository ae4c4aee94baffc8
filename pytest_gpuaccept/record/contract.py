"""The contract within the records: what a SKU requires, and what became of it."""

from typing import Literal, Protocol

from msgspec import Struct

from pytest_gpuaccept.core.text import figure

ClauseState = Literal["met", "warning", "waived", "not measured", "not met"]


class Clause(Struct, frozen=True):
    """One thing that the SKU requires."""

    key: str  # A key of the SKU file, such as nics.rate; or a metric.
    required: str
    source: str = ""
    is_limit: bool = False
    shipped: bool = False  # The limit comes with the package, and is not of the user's own file.
    nodes: tuple[int, int] | None = None  # The sizes of job that it is for, if it is one of `by_scale`.


class Judged(Struct, frozen=True):
    """A check compared the node with this key of the SKU."""

    key: str
    found: str
    met: bool


class ClauseResult(Struct):
    clause: Clause
    state: ClauseState
    worst: str = ""
    where: str = ""
    not_measured_on: str = ""  # Where it was judged elsewhere.
    why_it_warns: str = ""  # Of a figure that keeps to what is required.


class Contract(Struct):
    """The nodes of one SKU against it."""

    sku: str
    sku_sha256: str
    description: str = ""
    source: str = ""
    hosts: list[str] = []
    results: list[ClauseResult] = []
    lists_inventory: bool = True  # Records of earlier releases do not say what their SKU declared.
    is_own: bool = False  # The user wrote the SKU.


class Bounds(Protocol):
    """A limit, or a measurement that was held to one."""

    @property
    def min(self) -> float | None: ...
    @property
    def max(self) -> float | None: ...
    @property
    def warn(self) -> float | None: ...
    @property
    def unit(self) -> str: ...
    @property
    def higher_is_better(self) -> bool: ...


def requirement(limit: Bounds) -> str:
    bounds = {"at least": limit.min, "at most": limit.max}
    if limit.min is None and limit.max is None:
        bounds = {"should be at least" if limit.higher_is_better else "should be at most": limit.warn}
    stated = (f"{words} {figure(bound)} {limit.unit}".strip() for words, bound in bounds.items() if bound is not None)
    return " and ".join(stated) or "no limit"
