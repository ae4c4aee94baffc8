"""Errors that users are meant to read."""

import difflib
from collections.abc import Iterable

EXIT_INTERNAL_ERROR = 3  # As pytest's. The other exit codes go with the verdicts.


class BadInput(Exception):
    """An option or a file cannot be used. Ends the program with exit code 4."""


class ParseError(Exception):
    """A tool's output is empty, damaged or of another kind."""


def suggestion(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the nearest known word. If none is near, it is `otherwise`, or offers all of them."""
    choices = sorted(known)
    if near := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{near[0]}'?"
    return otherwise or f"Choose from: {', '.join(choices)}."


class NoModelLibrary(Exception):
    """transformers or diffusers is not installed."""


class UnfitModelLibrary(Exception):
    """It is installed, and does not work with this torch."""


class NoFsdpOnCpus(Exception):
    """This torch is too old for that."""
