"""Reads YAML into a tree that remembers lines, and builds typed values from that tree.

Scalars stay text until their type is known: YAML's own guesses would turn the PCI address
0001:00:00.0 into a number of seconds, and driver 535.10 into 535.1.
"""

import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import yaml

from pytest_gpuaccept.core import text
from pytest_gpuaccept.core.errors import BadInput, suggestion
from pytest_gpuaccept.core.shipped import PACKAGE, THRESHOLDS
from pytest_gpuaccept.spec import origins, units

MAX_CHARACTERS = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 20_000  # Counted with every alias expanded.
MOST_MISTAKES = 100  # That are reported at once.

_TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels. Flatten it."
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
T = TypeVar("T")


@dataclass(frozen=True)
class Tree:
    value: "str | list[Tree] | dict[str, Tree] | None"
    file: Path
    line: int
    size: int = 1
    height: int = 1
    shipped_parent: str | None = None  # Of a whole file: the first shipped one in its chain of `extends`, or itself.
    copied_from: str | None = None  # In a run's copy: the origin that it had in the user's file.

    def error(self, message: str, *, unknown_name: bool = False) -> "Mistakes":
        return Mistakes([Mistake(self, message, unknown_name)])

    @property
    def origin(self) -> str:
        if self.copied_from:
            return self.copied_from
        return f"{self.file.name}:{self.line}" if self.line else self.file.name

    def origins(self, path: str = "") -> dict[str, str]:
        """Its own, and by their paths those of the values in it that differ from the one around them."""
        found = {path: self.origin}
        for key, part in enumerate(self.value) if isinstance(self.value, list) else self.entries.items():
            found |= part.origins(f"{path}/{key}")
            if part.origin == self.origin:
                del found[f"{path}/{key}"]
        return found

    def with_origins(self, listed: Mapping[str, str], path: str = "", around: str | None = None) -> "Tree":
        own, value = listed.get(path, around), self.value
        if isinstance(value, list):
            value = [part.with_origins(listed, f"{path}/{n}", own) for n, part in enumerate(value)]
        elif isinstance(value, dict):
            value = {key: part.with_origins(listed, f"{path}/{key}", own) for key, part in value.items()}
        return replace(self, value=value, copied_from=own)

    @property
    def entries(self) -> "dict[str, Tree]":
        return self.value if isinstance(self.value, dict) else {}

    def find(self, *keys: str) -> "Tree":
        """The deepest value along the keys that exists."""
        return self.entries[keys[0]].find(*keys[1:]) if keys and keys[0] in self.entries else self


@dataclass(frozen=True)
class Mistake:
    place: Tree
    message: str
    unknown_name: bool = False  # Of a key or a metric.

    def __str__(self) -> str:
        where = self.place.copied_from or f"{self.place.file}:{self.place.line}"
        return f"{where}: {self.message}"


class Mistakes(BadInput):
    """One or more, each on a line."""

    def __init__(self, every: list[Mistake]) -> None:
        super().__init__("\n".join(map(str, every[:MOST_MISTAKES])))
        self.every = every[:MOST_MISTAKES]


def each_of(steps: Iterable[Callable[[], T]]) -> list[T]:
    """Their results. A mistake in one step does not hide those of the others."""
    results: list[T] = []
    found: list[Mistake] = []
    for step in steps:
        try:
            results.append(step())
        except Mistakes as mistakes:
            found += mistakes.every
        if len(found) >= MOST_MISTAKES:
            break
    if found:
        raise Mistakes(found)
    return results


class _Reader:
    def __init__(self, file: Path, events: Iterator[Any]) -> None:
        self.file = file
        self.events = events
        self.anchors: dict[str, Tree] = {}
        self.mistakes: list[Mistake] = []  # After which it can read on.

    def tree(self, event: Any, depth: int) -> Tree:
        here = Tree(None, self.file, event.start_mark.line + 1)
        if depth > MAX_DEPTH:
            raise here.error(_TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise here.error(f"*{event.anchor} names no finished anchor. Define &{event.anchor} above it.")
            return self.anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise here.error(f"the tag {event.tag} is not supported. Remove it, or quote the value.")
        if isinstance(event, yaml.ScalarEvent):
            empty = not event.style and event.value.lower() in ("", "~", "null")
            tree = Tree(None if empty else event.value, self.file, here.line)
        else:
            tree = self.collection(here, isinstance(event, yaml.MappingStartEvent), depth)
        if event.anchor:
            self.anchors[event.anchor] = tree
        return tree

    def collection(self, here: Tree, is_mapping: bool, depth: int) -> Tree:
        parts: list[Tree] = []
        size = height = 1
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            parts.append(self.tree(event, depth + 1))
            size, height = size + parts[-1].size, max(height, parts[-1].height + 1)
            if size > MAX_VALUES or height > MAX_DEPTH:
                raise here.error(
                    f"holds over {MAX_VALUES} values or {MAX_DEPTH} levels, aliases included. Make it smaller."
                )
        return Tree(_mapping(parts, self.mistakes) if is_mapping else parts, self.file, here.line, size, height)


def _mapping(parts: list[Tree], mistakes: list[Mistake]) -> dict[str, Tree]:
    merged: dict[str, Tree] = {}
    own: dict[str, Tree] = {}
    previous = ""
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be plain text. Check the colons and braces here.")
        if value.value is None and key.value[:1].isdigit() and previous[-1:].isdigit():
            own[key.value] = key
            mistakes.append(Mistake(key, f"'{previous},{key.value}' is ambiguous. Write the number without a comma."))
        elif first := own.get(key.value):
            mistakes.append(Mistake(key, f"'{key.value}' is given twice, first on line {first.line}. Remove one."))
        elif key.value == "<<":
            for source in reversed(value.value) if isinstance(value.value, list) else [value]:
                if not isinstance(source.value, dict):
                    raise key.error("'<<' merges mappings only. Give it the alias of a mapping.")
                merged |= source.value
        else:
            own[key.value] = Tree(value.value, key.file, key.line, value.size, value.height)
        previous = value.value if isinstance(value.value, str) else ""
    return merged | own


def read(file: Path, list_key: str | None = None) -> Tree:
    """The one mapping that a file holds. With `list_key` it may hold a bare list, which is put under that key."""
    tree, mistakes = parse(file, list_key)
    if mistakes:
        raise Mistakes(mistakes)
    return tree


def _bad_characters(file: Path, content: str) -> Iterator[Mistake]:
    for number, line in enumerate(content.split("\n"), 1):
        if "\t" in re.sub(r"""(^|\s+)#.*|"[^"]*"|'[^']*'""", "", line).rstrip():
            yield Mistake(Tree(None, file, number), "a tab. YAML needs spaces: replace it.")
        if found := re.search("[\x00-\x08\x0b-\x1f\x7f]", line):
            yield Mistake(Tree(None, file, number), f"the control character {found[0]!r}. Save the file as plain text.")
            return


def parse(file: Path, list_key: str | None = None) -> tuple[Tree, list[Mistake]]:
    """The same, with the mistakes that do not keep the rest from being read."""
    if (file.is_relative_to(THRESHOLDS) or file.is_relative_to(PACKAGE)) and file.is_file():
        return _parse_shipped(file)
    content, listed = origins.split(content_of(file))
    tree, mistakes = _parse(file, content, list_key)
    return tree.with_origins(listed) if listed else tree, mistakes


def content_of(file: Path) -> str:
    """As a YAML parser can take it."""
    content = re.sub(r"(?m)^```\w*$", "", text.read(file, MAX_CHARACTERS))  # Pasted with its Markdown fence.
    if mistakes := list(_bad_characters(file, content)):
        raise Mistakes(mistakes)
    return re.sub(r"[ \t]+$", "", content, flags=re.MULTILINE) if "\t" in content else content


@cache
def _parse_shipped(file: Path) -> tuple[Tree, list[Mistake]]:
    """Every run reads many of them, some several times, and they are UTF-8."""
    return _parse(file, file.read_text("utf-8", "replace"), None)


def _parse(file: Path, content: str, list_key: str | None) -> tuple[Tree, list[Mistake]]:
    reader = _Reader(file, yaml.parse(content, _LOADER))
    try:
        trees = [reader.tree(event, 1) for event in reader.events if isinstance(event, yaml.NodeEvent)]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or text.brief(str(error))
        if "nesting" in problem:  # libyaml looks ahead, and may meet its own limit before ours.
            raise Tree(None, file, mark.line + 1 if mark else 1).error(_TOO_DEEP) from None
        raise BadInput(
            f"{file}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}. "
            "Check the indentation, and quote text that holds ':' or '[', or starts with '>' or '*'."
        ) from None
    trees = [tree for tree in trees if tree.value is not None]
    if len(trees) > 1:
        raise trees[1].error("a second YAML document. Keep one in each file.")
    if list_key and trees and isinstance(trees[0].value, list):
        return Tree({list_key: trees[0]}, file, trees[0].line), reader.mistakes
    if not trees or not isinstance(trees[0].value, dict):
        example = f"{list_key}: []" if list_key else "name: ours"
        raise BadInput(f"{file}:1: holds no settings. Write 'key: value' lines, such as '{example}'.")
    return trees[0], reader.mistakes


def build(tree: Tree, kind: type[T]) -> T:
    return typing.cast(T, _build(tree, kind, "the file"))


def _list(tree: Tree, item_kind: Any, key: str) -> tuple[Any, ...]:
    if isinstance(tree.value, dict):
        raise tree.error(f"'{key}' must be a list. Write it like [a, b].")
    if item_kind is int and isinstance(tree.value, str) and re.search(r"[^\d.+]", tree.value.strip()):
        raise tree.error(f"'{key}' must be a list of whole numbers. Write it like [8, 16].")
    items = [tree] if isinstance(tree.value, str) else tree.value or []
    return tuple(each_of(partial(_build, item, item_kind, key) for item in items))


def _build(tree: Tree, kind: Any, key: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if tree.value in (None, "none") else _build(tree, arguments[0], key)
    if origin is tuple:
        return _list(tree, arguments[0], key)
    if origin is dict or (origin is None and issubclass(kind, msgspec.Struct)):
        if isinstance(tree.value, str | list):
            example = "key" if origin else kind.__struct_fields__[0]
            raise tree.error(f"'{key}' must hold keys. Write it like {{{example}: ...}}.")
        if origin is dict:
            values = each_of(partial(_build, part, arguments[1], name) for name, part in tree.entries.items())
            return dict(zip(tree.entries, values, strict=True))
        return _struct(tree, kind)
    if not isinstance(tree.value, str):
        raise tree.error(f"'{key}' needs a single value. Give it one, or remove the key.")
    try:
        return _scalar(tree.value.strip(), kind)
    except ValueError as error:
        raise tree.error(f"{key}: {error}") from None


@cache
def fields_of(kind: Any) -> dict[str, msgspec.structs.FieldInfo]:
    """msgspec evaluates the annotations again for each call."""
    return {field.name: field for field in msgspec.structs.fields(kind)}


def _field(tree: Tree, kind: Any, name: str) -> Any:
    fields = fields_of(kind)
    if name not in tree.entries:
        raise tree.error(f"'{name}' is missing. Add it.")
    if name not in fields:
        hint = "Put a space after the colon." if ":" in name else suggestion(name, fields)
        raise tree.entries[name].error(f"unknown key '{name}'. {hint}", unknown_name=":" not in name)
    return _build(tree.entries[name], fields[name].type, name)


def _struct(tree: Tree, kind: Any) -> Any:
    fields, names = fields_of(kind), list(tree.entries)
    if fields.keys() >= set(names):  # Otherwise a missing key is probably the one that is misspelt.
        names += [name for name, field in fields.items() if field.required and name not in names]
    return kind(**dict(zip(names, each_of(partial(_field, tree, kind, name) for name in names), strict=True)))


def _scalar(typed: str, kind: Any) -> Any:
    if kind is str:
        return typed
    if kind is int:
        if not (number := units.parse(typed, "")).is_integer() or number > 100_000:
            raise ValueError(f"'{typed}' is out of range. Write a whole number up to 100000.")
        return int(number)
    if kind is bool:
        if typed.lower() not in _BOOLEANS:
            raise ValueError(f"'{typed}' is not a yes or a no. Write true or false.")
        return _BOOLEANS[typed.lower()]
    if typing.get_origin(kind) is Literal:
        choices = {str(choice): choice for choice in typing.get_args(kind)}
        if typed.lower() not in choices:
            raise ValueError(f"'{typed}' is not known. {suggestion(typed, choices)}")
        return choices[typed.lower()]
    return kind.parse(typed)
