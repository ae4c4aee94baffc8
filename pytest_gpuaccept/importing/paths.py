"""Reads the nodes' names off the paths: a name is the piece of a path that differs between like files."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from pytest_gpuaccept.importing.names import OF_A_WHOLE_NODE, Piece, are_gpus, pieces_of
from pytest_gpuaccept.importing.shares import Share

# How sure it is that a piece is a host's name.
_GROUP, _WORD, _NUMBERED, _LIKE_A_HOST, _IN_CONTENT = range(5)


class Name(NamedTuple):
    text: str
    is_folder: bool
    is_a_guess: bool  # Nothing but its place says that it is a host's.


@dataclass(eq=False)
class _Path:
    share: Share
    pieces: list[Piece]

    def shape_to(self, n: int) -> tuple[str, ...]:
        return tuple(each.shape for each in self.pieces[: n + 1])

    @property
    def is_of_a_whole_node(self) -> bool:
        return not OF_A_WHOLE_NODE.isdisjoint(self.share.tools)

    @property
    def is_blank(self) -> bool:
        """As a node leaves it that did not answer."""
        return not self.share.tools and (self.share.is_empty or self.share.has_failed)


def shared_folders(shares: Sequence[Share]) -> tuple[str, ...]:
    levels = zip(*(each.file.name.parts[:-1] for each in shares), strict=False)
    return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def parts_of(share: Share, depth: int) -> tuple[str, ...]:
    """Below the first `depth` folders. The name of a file that is of several hosts is not one node's."""
    parts = share.file.name.parts[depth:]
    return parts[:-1] if share.is_rest or share.is_a_job else parts


def _path_of(share: Share, depth: int) -> _Path:
    folders = len(share.file.name.parts) - depth - (not share.file.is_hollow)
    parts = enumerate(parts_of(share, depth))
    return _Path(share, [piece for n, part in parts for piece in pieces_of(part, share.tools, is_folder=n < folders)])


class _Layout:
    """The paths of the files that hold a tool's output, as a tree of their pieces."""

    def __init__(self, judged: Sequence[_Path], others: Sequence[_Path]) -> None:
        self._judged = judged
        self._hosts = {path.share.host.lower() for path in judged if path.share.host}
        self._of_tool = Counter(tool for path in judged for tool in path.share.tools)
        self._with_piece = Counter(
            (tool, text) for path in judged for tool in path.share.tools for text in {each.text for each in path.pieces}
        )
        self._alike: dict[tuple[str, ...], set[str]] = defaultdict(set)  # By their place and their shape.
        self._parents: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        self._tools: dict[str, set[str]] = defaultdict(set)  # By shape.
        for path in (*judged, *others):
            for n, piece in enumerate(path.pieces[: None if path.share.tools else 1]):
                self._alike[path.shape_to(n)].add(piece.text)
                self._parents[piece.text].add(tuple(each.text for each in path.pieces[:n]))
                self._tools[piece.shape].update(path.share.tools)
        self._firsts = {path.pieces[0].text if path.pieces else "" for path in judged}
        self._blanks = [path for path in others if path.is_blank and path.pieces]

    def _siblings(self, path: _Path, n: int) -> set[str]:
        """The pieces at its place that differ from it only in their numbers, and itself."""
        return self._alike[path.shape_to(n)]

    def _has_a_blank_twin(self, path: _Path) -> bool:
        """Where only one node answered, the like file is an empty one."""
        first = path.pieces[0]
        twins = (blank for blank in self._blanks if blank.pieces[0].is_folder == first.is_folder)
        return len(self._firsts) == 1 and any(
            twin.pieces[0] != first and twin.pieces[1:] in ([], path.pieces[1:]) for twin in twins
        )

    def _differs(self, path: _Path, n: int) -> bool:
        piece, siblings = path.pieces[n], self._siblings(path, n)
        if are_gpus(siblings, self._tools[piece.shape]):
            return False
        lacked = any(self._with_piece[tool, piece.text] < self._of_tool[tool] for tool in path.share.tools)
        return lacked or len(siblings) > 1 or (n == 0 and self._has_a_blank_twin(path))

    def _sureness(self, path: _Path, n: int) -> int:
        piece = path.pieces[n]
        if piece.text.lower().partition(".")[0] in self._hosts:
            return _IN_CONTENT
        if piece.is_a_group:
            return _GROUP
        if piece.is_like_a_host:
            return _LIKE_A_HOST
        # The files in each node's folder may be numbered too, but then all nodes have the same ones.
        is_within_a_node = n > 0 and (not path.is_of_a_whole_node or len(self._parents[piece.text]) > 1)
        is_numbered = len(self._siblings(path, n)) > 1
        return _NUMBERED if is_numbered and (piece.is_folder or not is_within_a_node) else _WORD

    def _place_of_name(self, path: _Path) -> tuple[int, int] | None:
        """With its sureness. Of equally sure pieces it is the first, unless a later one can be a node within it."""
        places = [(n, self._sureness(path, n)) for n in range(len(path.pieces)) if self._differs(path, n)]
        if not places:
            return None
        best = max(sureness for _, sureness in places)
        equal = [place for place in places if place[1] == best]
        return equal[-1] if _WORD < best < _IN_CONTENT and path.is_of_a_whole_node else equal[0]

    def names(self) -> dict[Share, Name]:
        places = {path: place for path in self._judged if (place := self._place_of_name(path))}

        def groups_above(path: _Path, n: int) -> tuple[str, ...]:
            outer = (m for m in range(n) if path.pieces[m].is_a_group or len(self._siblings(path, m)) > 1)
            return tuple(path.pieces[m].text for m in outer)

        groups = defaultdict(set)
        for path, (n, _) in places.items():
            groups[path.pieces[n].text].add(groups_above(path, n))
        repeats = any(len(own - {()}) > 1 for own in groups.values())  # As tray01 does in each rack.
        names = {}
        for path, (n, sureness) in places.items():
            text = "-".join((*(groups_above(path, n) if repeats else ()), path.pieces[n].text))
            names[path.share] = Name(text, path.pieces[n].is_folder, sureness <= _WORD)
        return names


def _without_topics(names: dict[Share, Name]) -> dict[Share, Name]:
    """n1-gpus.txt and n1-ports.txt are of n1. But n1-a and n1-b are two nodes, if both have a kernel log."""
    by_stem: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for share, name in names.items():
        stem = name.text if name.is_folder else re.sub(r"(?<=\d)(?:[-.][A-Za-z]+)+$", "", name.text)
        by_stem[stem][name.text].update(OF_A_WHOLE_NODE.intersection(share.tools))
        by_stem[stem][name.text].update(["its own"] if share.host == name.text != stem else ())
    stems: dict[str, str] = {}
    for stem, own in by_stem.items():
        if len(own) > 1 and max(Counter(tool for tools in own.values() for tool in tools).values(), default=1) == 1:
            stems |= dict.fromkeys(own, stem)
    return {share: name._replace(text=stems.get(name.text, name.text)) for share, name in names.items()}


def _without_settings(names: dict[Share, Name]) -> dict[Share, Name]:
    """Plain words in the names of files, as in ring.log and tree.log, are no hosts if the files are of one machine."""
    guessed = {share: name for share, name in names.items() if name.is_a_guess and not name.is_folder}
    machines = {share.host or share.gpus for share in guessed}
    if len(machines) == 1 and all(machines) and len(guessed) > 1:
        return {share: name for share, name in names.items() if share not in guessed}
    return names


def _of_silent_nodes(others: Sequence[_Path], judged: Sequence[_Path], names: dict[Share, Name]) -> dict[Share, Name]:
    """The files without any output that lie where the nodes' files do."""
    places = set()
    for path in (path for path in judged if path.share in names):
        text = names[path.share].text
        for n, piece in enumerate(path.pieces):
            if text == piece.text or text.endswith(f"-{piece.text}") or piece.text.startswith(f"{text}-"):
                outer = tuple(each.shape for each in path.pieces[:n])
                places.add((outer, piece.shape, piece.is_folder, text != piece.text and text.endswith(piece.text)))
    found = {}
    for path in others:
        for outer, shape, is_folder, has_groups in sorted(places):
            n = len(outer)
            if len(path.pieces) > n and tuple(each.shape for each in path.pieces[:n]) == outer:
                piece = path.pieces[n]
                if piece.shape == shape or (path.is_blank and piece.is_folder == is_folder):
                    text = "-".join(each.text for each in path.pieces[0 if has_groups else n : n + 1])
                    found[path.share] = Name(text, piece.is_folder, is_a_guess=True)
    return found


def names_in_paths(shares: Sequence[Share], depth: int) -> dict[Share, Name]:
    """Of those whose path has one below the first `depth` folders."""
    paths = [_path_of(share, depth) for share in shares]
    judged, others = [each for each in paths if each.share.tools], [each for each in paths if not each.share.tools]
    if not judged:
        first = {each.share: each.pieces[0] for each in others if each.pieces and each.is_blank}
        return {share: Name(*piece, is_a_guess=True) for share, piece in first.items() if len(set(first.values())) > 1}
    names = _without_settings(_without_topics(_Layout(judged, others).names()))
    return names | _of_silent_nodes(others, judged, names)
