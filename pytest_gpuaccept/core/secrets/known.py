"""The secrets that this process knows: those of its environment and its command line, and those that it has met."""

import html
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote, unquote

from pytest_gpuaccept.core.secrets.forms import holds_a_secret, is_secret, secrets_in
from pytest_gpuaccept.core.secrets.pieces import HIDDEN

_SHORTEST = 6  # A shorter value, such as 1 or true, would be found in innocent text.
SHORTEST_TOKEN = 16  # In a URL with no password, anything shorter is a user's name.
_met: set[str] = set()


def is_path(value: str) -> bool:
    """Also one whose file is gone. A key in base64 may begin with a slash too, but not with /home/."""
    return value.startswith("/") and os.path.lexists(Path(*Path(value).parts[:2]))


def _within(text: str) -> Iterator[str]:
    for start, end in secrets_in(text):
        value = text[start:end]
        if not text.endswith("://", 0, start):
            yield value
        elif ":" in value or len(value) >= SHORTEST_TOKEN:
            yield from (password := value.split(":", 1)[-1], unquote(password))


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()


def _in_arguments(argv: Sequence[str]) -> Iterator[str]:
    """An argument may be a command line itself, as that of --setup is."""
    for word, following in pairwise([*argv, "-"]):
        name, equals, value = word.partition("=")
        if re.fullmatch(r"[\w-]+", name) and is_secret(name):
            if equals:
                yield value
            elif name.startswith("-") and not following.startswith("-"):
                yield following
        yield from _within(word)
        if len(words := _words(word)) > 1:
            yield from _in_arguments(words)
    yield from _within(shlex.join(argv))


def _spellings(value: str) -> set[str]:
    """As it would show in a traceback, in JSON, in a page or in a URL."""
    escaped = {repr(value)[1:-1], json.dumps(value)[1:-1], html.escape(value), quote(os.fsencode(value), safe="")}
    as_id = value.encode("unicode_escape").decode()
    escaped |= {as_id, html.escape(as_id), json.dumps(as_id)[1:-1]}
    escaped |= {json.dumps(html.escape(each))[1:-1] for each in (value, as_id, repr(value)[1:-1])}
    return {value, *escaped}


def spelled(values: Iterable[str]) -> frozenset[str]:
    """Every spelling of those that are worth hiding."""
    kept = set()
    for value in map(str.strip, values):
        if value.startswith(('{"', "{\n", "{ ")):  # Of credentials in JSON, the syntax is in all other JSON too.
            kept.update(re.findall(rf'[^"\s]{{{SHORTEST_TOKEN},}}', value))
        elif len(value) >= _SHORTEST and value not in HIDDEN and HIDDEN not in value and not is_path(value):
            kept.add(value)
    return frozenset(spelling for value in kept for spelling in _spellings(value))


@lru_cache(maxsize=4096)
def _of_variable(name: str, value: str) -> frozenset[str]:
    if name == "PYTEST_ADDOPTS":
        return _of_arguments((value,))
    return spelled([value, *_within(value)] if is_secret(name) else _within(value))


@lru_cache(maxsize=16)
def _of_arguments(argv: tuple[str, ...]) -> frozenset[str]:
    return spelled(_in_arguments(argv))


def secret_values(environ: Mapping[str, str] = os.environ, argv: Sequence[str] | None = None) -> list[str]:
    """In all their spellings."""
    values = _met | _of_arguments(tuple(sys.argv[1:] if argv is None else argv))
    for name in environ:
        values |= _of_variable(name, environ.get(name, ""))  # Another thread may remove one meanwhile.
    return sorted(values)


def begin_with(argv: Sequence[str]) -> None:
    """At the start of a command. Within somebody's own program, its arguments are not those of the process."""
    _met.clear()
    _met.update(_of_arguments(tuple(argv)))


def remember(named: Mapping[str, object]) -> None:
    """The secrets among these options or variables are hidden from now on."""
    for name, value in list(named.items()):
        if not is_secret(name):
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, str | bytes) and holds_a_secret(name, os.fsdecode(each)):
                _met.update(_of_variable(name, os.fsdecode(each)))
