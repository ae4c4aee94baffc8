"""Keeps passwords, tokens and keys out of what is stored or printed."""

import io
import os
import re
import shlex
from collections.abc import Collection, Iterable

from pytest_gpuaccept.core.secrets.forms import holds_a_secret, is_secret, secrets_in
from pytest_gpuaccept.core.secrets.known import (
    SHORTEST_TOKEN,
    begin_with,
    remember,
    secret_values,
    spelled,
    worth_hiding,
)
from pytest_gpuaccept.core.secrets.pieces import HIDDEN, pieces_in, wholes_in, without
from pytest_gpuaccept.core.text import decoded, without_colour

__all__ = [
    "HIDDEN",
    "SHORTEST_TOKEN",
    "begin_with",
    "hide",
    "holds_a_secret",
    "is_secret",
    "redact",
    "redact_bytes",
    "redacted_command",
    "remember",
    "secret_values",
]


def _known_in(text: str, values: Collection[str]) -> list[tuple[int, int]]:
    return [*wholes_in(text, values), *pieces_in(text, values)]


def hide(text: str, values: Collection[str]) -> str:
    """Without these values, and without any 8 characters of them."""
    return without(text, _known_in(text, values))


def _shows_the_environment(text: str) -> bool:
    """As a failed `assert "X" in os.environ` does, or the output of `env`."""
    if "environ({" in text:
        return True
    if "PATH" in text and any(f"PATH{sign}{os.environ.get('PATH')}" in text for sign in ("=", "': '", '": "')):
        return True
    if "{'" not in text or "..." not in text:
        return False
    names = [*os.environ] or [""]  # A shortened copy still begins with the first name, in its own order or sorted.
    return any(f"{{'{name}': '" in text for name in (names[0], min(names)))


def redact(text: str, values: Collection[str] | None = None) -> str:
    """Without the known secrets, and without those that the text itself marks as such."""
    marked = secrets_in(text)
    # It may show them again, bare or cut short. Of a whole environment, no name tells which values are harmless.
    others = set(worth_hiding(text[start:end] for start, end in marked if end - start >= SHORTEST_TOKEN))
    if _shows_the_environment(text):
        marked += (whole.span(1) for whole in re.finditer(r"(?m)environ\(\{(.+?)(?:\}\)|$)", text))
        others |= spelled(os.environ.get(name, "") for name in os.environ)
    known = _known_in(text, secret_values() if values is None else values)
    return without(text, [*marked, *known, *(pieces_in(text, others) if others else ())])


def redact_bytes(content: bytes, values: Collection[str] | None = None) -> bytes:
    """All else stays as it is, to the byte. But UTF-16 or coloured text with a secret in it becomes plain UTF-8."""
    if b"\0" in content or b"\x1b" in content:
        text = without_colour("".join(decoded(io.BytesIO(content), len(content)))).replace("\0", "")
        if (clean := redact(text, values)) != text:
            return clean.encode()
    return redact(content.decode(errors="surrogateescape"), values).encode(errors="surrogateescape")


def redacted_command(argv: Iterable[str]) -> str:
    """A command line for a report. The word after an option such as --password is hidden, however short it is."""
    typed, words, hidden = list(argv), [], False
    values = secret_values(argv=typed)
    for word in typed:
        name, equals, _ = word.partition("=")
        whole = equals and re.fullmatch(r"[\w-]+", name) and is_secret(name)
        shown = f"{name}={HIDDEN}" if whole else redact(word, values)
        words.append(HIDDEN if hidden else shown)
        hidden = word.startswith("-") and not equals and is_secret(word)
    return shlex.join(words)
