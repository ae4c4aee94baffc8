"""A draft's values and comments, as the lines of a file."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pytest_gpuaccept.core.text import brief, counted, printable
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.sku import Sku, load_sku

Key = tuple[str, ...]
_PLAIN = re.compile(r"[A-Za-z][\w.-]*|0|[1-9]\d*|[\d.]+(e[+-]?\d+)?(%| [A-Za-z/]+)", re.ASCII)
_NO_TEXT = ("null", "on", "off", "yes", "no")  # To other readers of YAML.
_FIRST = ("name", "aliases", "description", "extends")
_LAST = ("gpu_model", "limits", "by_scale", "shipped")


def spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{spelled(key)}: {spelled(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    if value is None:
        return "null"
    if _PLAIN.fullmatch(typed := str(value)) and typed.lower() not in _NO_TEXT:
        return typed
    return yaml.safe_dump(typed, default_style='"', width=1 << 20, allow_unicode=True).strip()


def _is_a_section(key: Key) -> bool:
    return (len(key) == 1 and key != ("shipped",)) or key == ("gpu_model", "limits")


@dataclass
class Draft:
    values: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # They are among the lines too, as comments.
    outcome: str = ""  # How many nodes would warn and fail. It is a comment too.
    _comments: dict[Key, list[str]] = field(default_factory=lambda: defaultdict(list))

    def section(self, *key: str) -> dict[str, Any]:
        found = self.values
        for name in key:
            found[name] = found.get(name) or {}
            found = found[name]
        return found

    def comment(self, text: str, key: Key = ()) -> None:
        """Above that key, or at the top."""
        self._comments[key].append(printable(brief(text, 2000)))

    def warn(self, text: str) -> None:
        self.warnings.append(printable(f"WARNING: {text}"))
        self.comment(self.warnings[-1])

    def count(self, nodes: int, warning: Collection[str], failing: Collection[str]) -> None:
        warn, fail = (f" ({fold(hosts)})" if hosts else "" for hosts in (warning, failing))
        said = f"{len(warning)} would warn{warn} and {len(failing)} would fail{fail}"
        self.outcome = printable(f"By these limits, of {counted(nodes, 'node')} {said}.")
        self.comment(self.outcome)

    def _lines(self, key: Key, value: Any) -> Iterator[str]:
        indent, name = "  " * (len(key) - 1), spelled(key[-1])
        yield from (f"{indent}# {comment}" for comment in self._comments[key])
        if not (value and isinstance(value, dict) and _is_a_section(key)):
            yield f"{indent}{name}: {spelled(value)}"
            return
        yield f"{indent}{name}:"
        for inner, each in value.items():
            yield from self._lines((*key, inner), each)

    @property
    def lines(self) -> list[str]:
        order = [*_FIRST, *(name for name in self.values if name not in _FIRST + _LAST), *_LAST]
        body = (line for name in order if name in self.values for line in self._lines((name,), self.values[name]))
        return [*(f"# {comment}" for comment in self._comments[()]), *body]

    def loaded(self) -> Sku:
        """As a run would read it."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "draft.yaml")
            file.write_text("\n".join(self.lines) if self.values else "name: draft", "utf-8")
            return load_sku(str(file))
