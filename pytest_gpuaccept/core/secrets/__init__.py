"""Keeps passwords, tokens and keys out of what is stored or printed."""

import io
import os
import re
import shlex
from collections.abc import Collection, Iterable

from pytest_gpuaccept.core.secrets.forms import holds_a_secret, is_secret, secrets_in
from pytest_gpuaccept.core.secrets.known import SHORTEST_TOKEN, begin_with, is_path, remember, secret_values, spelled
from pytest_gpuaccept.core.secrets.pieces import HIDDEN, pieces_in, wholes_in, without
from pytest_gpuaccept.core.text import decoded, without_colour

__all__ = [
    "HIDDEN",
    "begin_with",
    "hide",
    "holds_a_secret",
    "is_secret",
    "redact",
    "redact_bytes",
    "redacted_command",
    "remember",
    "secret_values",
    "spells_out_a_secret",
]


def _known_in(text: str, values: Collection[str]) -> list[tuple[int, int]]:
    return [*wholes_in(text, values), *pieces_in(text, values)]


def hide(text: str, values: Collection[str]) -> str:
    """Without these values, and without any 8 characters of them."""
    return without(text, _known_in(text, values))


def _shows_the_environment(text: str) -> bool:
    """As a failed `assert "X" in os.environ` does, or the output of `env`."""
    if "environ({" in text or ("PATH=" in text and f"PATH={os.environ.get('PATH')}" in text):
        return True
    entries = re.findall(r"""["'](\w+)["']: ["']([^"']{1,8})""", text) if "{" in text else ()
    return any(name.isupper() and os.environ.get(name, "").startswith(start) for name, start in entries)


def redact(text: str, values: Collection[str] | None = None) -> str:
    """Without the known secrets, and without those that the text itself marks as such."""
    marked = secrets_in(text)
    # It may show them again, bare or cut short. Of a whole environment, no name tells which values are harmless.
    others = {text[start:end] for start, end in marked if end - start >= SHORTEST_TOKEN}
    others = {value for value in others if not is_path(value) and HIDDEN not in value}
    if _shows_the_environment(text):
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


def spells_out_a_secret(source: str) -> bool:
    """Of a program. In `password=password` or f"Bearer {token}" it only passes one on."""
    for start, end in secrets_in(source):
        is_literal = source[start - 1] in "\"'" or re.search(r"\d", source[start:end])
        if is_literal and not re.match(r"[\w.]*[(\[]|[^{]*\{\w[^}]*\}|\$|%s", source[start:end]):
            return True
    return any(pieces_in(source, secret_values()))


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
