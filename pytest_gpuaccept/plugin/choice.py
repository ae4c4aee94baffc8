"""What -k, --deselect and ids among the arguments choose. pytest alone would take gpu1 for a piece of gpu10."""

import argparse
import re
from dataclasses import dataclass

import pytest

from pytest_gpuaccept.plugin.ids import Ids, ids_among, looks_like_an_id, paths_among
from pytest_gpuaccept.plugin.pytest_internals import evaluate, has_keyword, has_markers

# A word with a dot. Its brackets may hold a list, with commas and spaces that pytest would refuse.
_DOTTED = r"[^\s()\[]+\.[^\s()\[]+(?:\[[^\]]*\][^\s()]*)?"


@dataclass(frozen=True)
class Unmatched:
    """An id that names no check."""

    word: str
    is_wanted: bool  # And not only to be left out.


class Keywords:
    """An expression of -k. Its ids are exact, and its other words mean what they always do in pytest."""

    def __init__(self, expression: str, ids: Ids) -> None:
        self._ids = ids
        self._found: dict[str, tuple[str, set[pytest.Item]]] = {}  # By the word that stands in for each id.
        # A site's parameter may hold anything, brackets too.
        known = sorted({each for each in ids.spellings() if each in expression}, key=len, reverse=True)
        words = "|".join([*map(re.escape, known), _DOTTED])
        self._expression = re.sub(rf"(?<![^\s(])(?:{words})(?![^\s)])", self._stand_in, expression)

    def _stand_in(self, found: re.Match[str]) -> str:
        word = found[0]
        items = self._ids.named_by(word)
        if not items and (not looks_like_an_id(word) or any(has_keyword(item, word) for item in self._ids.checks)):
            return word
        stand_in = re.sub(r"[^\w:+.\[\]/-]", "_", word)  # pytest shows it, if the expression is wrong.
        while stand_in in self._found:
            stand_in += "_"
        self._found[stand_in] = word, items
        return stand_in

    @property
    def has_ids(self) -> bool:
        return bool(self._found)

    def selects(self, item: pytest.Item) -> bool:
        def holds(word: str, **named: object) -> bool:
            return item in self._found[word][1] if word in self._found else has_keyword(item, word, **named)

        return evaluate(self._expression, holds)

    def unmatched(self) -> list[Unmatched]:
        return [Unmatched(word, not self._is_negated(key)) for key, (word, items) in self._found.items() if not items]

    def _is_negated(self, stand_in: str) -> bool:
        negated, in_brackets = False, [False]
        for token in re.findall(r"[()]|[^\s()]+", self._expression):
            if token == stand_in:
                break
            if token == "(":
                in_brackets.append(negated)
            elif token == ")":
                in_brackets.pop()
            negated = not negated if token == "not" else in_brackets[-1]
        return negated


class Choice:
    """Of one set of options: those that were typed, or all that are in force."""

    def __init__(self, options: argparse.Namespace, ids: Ids) -> None:
        self._keyword, self._markers = options.keyword, options.markexpr
        self._keywords = Keywords(options.keyword, ids)
        self._picked = {word: ids.named_by(word) for word in ids_among(options.file_or_dir)}
        if self._picked:  # Beside those, a site's `file.py::test` is asked for too.
            self._picked |= {word: ids.named_by(word) for word in paths_among(options.file_or_dir) if "::" in word}
        self._deselected = {word: self._deselected_by(word, ids) for word in options.deselect or ()}

    @staticmethod
    def _deselected_by(word: str, ids: Ids) -> set[pytest.Item]:
        """What is no whole id is the start of some, as always in pytest."""
        return ids.named_by(word) or {item for item in ids.checks if item.nodeid.startswith(word)}

    @property
    def has_ids(self) -> bool:
        return bool(self._keywords.has_ids or self._picked or self._deselected)

    def dropped_by(self, item: pytest.Item) -> str | None:
        if self._picked and not any(item in items for items in self._picked.values()):
            return "the ids among the arguments"
        if not self._keywords.selects(item):
            return f"-k '{self._keyword}'"
        if not has_markers(item, self._markers):
            return f"-m '{self._markers}'"
        return "--deselect" if any(item in items for items in self._deselected.values()) else None

    def unmatched(self) -> list[Unmatched]:
        return [
            *(Unmatched(word, is_wanted=True) for word, items in self._picked.items() if not items),
            *self._keywords.unmatched(),
            *(Unmatched(word, is_wanted=False) for word, items in self._deselected.items() if not items),
        ]
