"""Finds a file by name or by path, and applies its chain of `extends`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput, suggestion
from pytest_gpuaccept.spec import yamlfile
from pytest_gpuaccept.spec.yamlfile import Tree

MAX_PARENTS = 16
_NOT_INHERITED = ("name", "aliases", "description", "extends")


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "-", name.strip().lower())


def _items(tree: Tree | None) -> list[Tree]:
    if tree is None or tree.value is None:
        return []
    return tree.value if isinstance(tree.value, list) else [tree]


def _inherit(parent: Tree, child: Tree) -> Tree:
    """Sections merge key by key. What a key holds, a limit included, is replaced whole."""
    entries = {key: tree for key, tree in parent.entries.items() if key not in _NOT_INHERITED}
    given = set(child.entries)
    for key, tree in child.entries.items():
        given |= {f"{key}.{inner}" for inner in tree.entries}
        if key in entries and isinstance(entries[key].value, dict) and not isinstance(tree.value, str | list):
            tree = replace(tree, value=entries[key].entries | tree.entries)
        entries[key] = tree
    if "unsourced" in parent.entries:
        # A figure that the child states itself is no longer the parent's guess.
        kept = [item for item in _items(parent.entries["unsourced"]) if str(item.value) not in given]
        entries["unsourced"] = replace(entries["unsourced"], value=kept + _items(child.entries.get("unsourced")))
    return replace(child, value=entries, shipped_parent=parent.shipped_parent)


@dataclass(eq=False)
class SpecFolder:
    """The shipped files of one kind."""

    noun: str
    folder: Path
    schema: type
    read: Callable[[Path], Tree] = yamlfile.read
    complete: Callable[[Tree, Path], Tree] | None = None  # Adds to each of these files, once it has inherited.

    @cached_property
    def files(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted(self.folder.glob("*.yaml"))}

    @cached_property
    def _aliases(self) -> dict[str, Path]:
        return {
            _folded(str(alias.value)): path
            for path in self.files.values()
            for alias in _items(yamlfile.read(path).entries.get("aliases"))
        }

    def find(self, reference: str, beside: Path = Path()) -> Path | None:
        """A shipped name wins over a file of the same name; a path has a slash or a suffix."""
        if shipped := self.files.get(_folded(reference)) or self._aliases.get(_folded(reference)):
            return shipped
        for suffix in ("", ".yaml", ".yml"):
            try:
                path = beside / Path(reference + suffix).expanduser()
                if path.exists() and not path.is_dir():
                    return path
            except (OSError, RuntimeError, ValueError):
                return None
        return None

    def unknown(self, reference: str) -> str:
        return f"'{reference}' is neither a shipped {self.noun} nor a file. {suggestion(reference, self.files)}"

    def locate(self, reference: str) -> Path:
        if path := self.find(reference):
            return path
        raise BadInput(self.unknown(reference))

    def follow(self, pointer: Tree) -> Path:
        """The file that a value in another file names."""
        shared = {path.stem: path for path in self.folder.glob("shared/*.yaml")}  # Only there to be extended.
        if path := self.find(str(pointer.value), pointer.file.parent) or shared.get(str(pointer.value)):
            return path
        raise pointer.error(self.unknown(str(pointer.value)))

    def tree(self, path: Path, children: tuple[Path, ...] = ()) -> Tree:
        tree = self._with_parents(path, children)
        if self.files.get(path.stem) != path:
            return tree
        return replace(self.complete(tree, path) if self.complete else tree, shipped_parent=path.stem)

    def _with_parents(self, path: Path, children: tuple[Path, ...]) -> Tree:
        tree = self.read(path)
        tree.entries.setdefault("name", Tree(path.stem, path, 1))
        yamlfile.build(tree, self.schema)  # A slip in a parent is an error even where a child overrides it.
        pointer = tree.entries.get("extends")
        if pointer is None or pointer.value is None:
            return tree
        parent, chain = self.follow(pointer), (*children, path.resolve())
        if parent.resolve() in chain:
            loop = " -> ".join(link.name for link in (*chain, parent))
            raise pointer.error(f"'extends' runs in a loop: {loop}. Remove one of them.")
        if len(chain) > MAX_PARENTS:
            raise pointer.error(f"'extends' goes through more than {MAX_PARENTS} files. Merge some.")
        return _inherit(self.tree(parent, chain), tree)
