"""The secrets that this process knows: those of its environment and its command line, and those that it has met."""

import html
import inspect
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import quote, unquote

from pytest_gpuaccept.core.secrets.forms import holds_a_secret, is_secret, may_be_a_secret, secrets_in
from pytest_gpuaccept.core.secrets.pieces import HIDDEN

_SHORTEST = 6  # A shorter value, such as 1 or true, would be found in innocent text.
SHORTEST_TOKEN = 16  # In a URL with no password, anything shorter is a user's name.
_LONGEST = 1 << 14  # More is data, whatever its name.
_met: set[str] = set()


def _is_path(value: str) -> bool:
    """Also an absolute one whose file is gone. A key in base64 may begin with a slash too, but not with /home/."""
    return os.path.lexists(Path(*Path(value).parts[:2]) if value.startswith("/") else value) and "/" in value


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
    escaped = {repr(value)[1:-1], json.dumps(value)[1:-1], html.escape(value), quote(value, safe="", errors="replace")}
    as_id = value.encode("unicode_escape").decode()
    escaped |= {as_id, html.escape(as_id), json.dumps(as_id)[1:-1]}
    escaped |= {json.dumps(html.escape(each))[1:-1] for each in (value, as_id, repr(value)[1:-1])}
    return {value, *escaped}


def worth_hiding(values: Iterable[str]) -> Iterator[str]:
    """Of a URL, or of credentials in JSON, only the long words. The rest is in all other URLs and JSON too."""
    for value in map(str.strip, values):
        if value in HIDDEN or HIDDEN in value:
            continue
        if value.startswith(('{"', "{\n", "{ ")):
            yield from worth_hiding(re.findall(rf'[^"\s]{{{SHORTEST_TOKEN},}}', value))
        elif url := re.fullmatch(r"\w+://[^/?]*(.*)", value):
            yield from re.findall(rf"[^/?&=]{{{SHORTEST_TOKEN},}}", url[1])
        elif len(value) >= _SHORTEST and may_be_a_secret(value) and not _is_path(value):
            yield value


def spelled(values: Iterable[str]) -> frozenset[str]:
    return frozenset(spelling for value in worth_hiding(values) for spelling in _spellings(value))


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


def _variables(holder: object, depth: int) -> Iterator[tuple[str, object]]:
    """The entries of a dictionary or the attributes of an object, and those of what it holds."""
    if isinstance(holder, ModuleType):
        return
    named = holder if isinstance(holder, dict) else inspect.getattr_static(holder, "__dict__", None) and vars(holder)
    for name, value in list(named.items()) if isinstance(named, Mapping) else ():
        if isinstance(name, str) and not name.startswith("__"):
            yield from ((name, each) for each in (value if isinstance(value, list) and is_secret(name) else [value]))
            yield from _variables(value, depth - 1) if depth else ()


def remember(named: dict[str, Any]) -> None:
    """The secrets among these options or variables are hidden from now on."""
    for name, value in _variables(named, depth=2):
        if isinstance(value, str | bytes) and len(value) <= _LONGEST and holds_a_secret(name, os.fsdecode(value)):
            _met.update(_of_variable(name, os.fsdecode(value)))
