"""Finds known secrets in a text, also where only a piece is left: pytest and other tools shorten long values."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache

HIDDEN = "[hidden]"
_PIECE = 8
# Each piece of 8 characters holds 5 that begin at a multiple of 4, so only those places need a look.
_STEP, _HINT = 4, 5
# By itself this gives nothing away, and it is in many an innocent text: a word, zeros, or a line.
_ORDINARY = re.compile(r"[\W_]?(?<![A-Za-z0-9])[A-Z]?[a-z]{6,13}(?=\d{0,4}(?![A-Za-z0-9]))[\W_]?|[\W_0]{8,}", re.ASCII)


def _runs(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


@lru_cache(maxsize=8)
def _pieces_and_hints(values: frozenset[str]) -> tuple[set[str], set[str]]:
    pieces: set[str] = set()
    for value in values:
        ordinary = {piece for part in _ORDINARY.findall(value) for piece in _runs(part, _PIECE)}
        pieces.update(set(_runs(value, _PIECE)) - ordinary)
    return pieces, {hint for value in values for hint in _runs(value, _HINT)}


def pieces_in(text: str, values: Collection[str]) -> Iterator[tuple[int, int]]:
    pieces, hints = _pieces_and_hints(frozenset(values))
    for at in range(0, len(text) if pieces else 0, _STEP):
        if text[at : at + _HINT] in hints:
            for start in range(max(0, at - _STEP + 1), at + 1):
                if text[start : start + _PIECE] in pieces:
                    yield start, start + _PIECE


def wholes_in(text: str, values: Collection[str]) -> Iterator[tuple[int, int]]:
    for value in values:
        start = text.find(value)
        while start >= 0:
            yield start, start + len(value)
            start = text.find(value, start + len(value))


def without(text: str, spans: list[tuple[int, int]]) -> str:
    """Spans that touch are hidden as one."""
    kept, end = [], -1
    for start, stop in sorted(spans):
        if start > end:
            kept.append(text[max(end, 0) : start])
        end = max(end, stop)
    return HIDDEN.join([*kept, text[max(end, 0) :]])
