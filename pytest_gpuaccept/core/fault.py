"""What is wrong, as a key that all checks share which see the same thing."""

from functools import lru_cache
from typing import NamedTuple

from pytest_gpuaccept.core.text import printable

_KINDS_WITH_A_DETAIL = {
    *("flaky", "held-by", "load", "model", "root", "soak"),
    *("tool", "unexamined", "unread", "unusable", "xfail"),
}


class Fault(NamedTuple):
    """A record spells it as `gpu3:lost` if it is a part's, as `tool:nsys` if it has a detail, or else as its kind."""

    kind: str
    part: str | None = None  # It need not be the component of the check that saw it.
    detail: str | None = None

    @classmethod
    @lru_cache(maxsize=1 << 12)
    def parse(cls, text: str) -> "Fault":
        kind, colon, detail = text.partition(":")
        if colon and kind in _KINDS_WITH_A_DETAIL:
            return cls(kind, detail=detail)
        part, _, kind = text.rpartition(":")  # A port's name may have a colon too.
        return cls(kind, part or None)

    def __str__(self) -> str:
        if self.detail is not None:
            return f"{self.kind}:{self.detail}"
        return f"{self.part}:{self.kind}" if self.part else self.kind


def key_of(fault: Fault | None) -> str | None:
    """As a record holds it."""
    return printable(str(fault)) if fault else None
