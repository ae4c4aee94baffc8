"""Reads the nodes' names off the paths: a name is the piece of a path that differs between like files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple

from pytest_gpuaccept.importing.names import Hosts, Piece, pieces_of, without_endings
from pytest_gpuaccept.importing.shares import Share, are_gpus


class Sureness(IntEnum):
    """That a piece is a host's name."""

    GROUP = 0  # rack1
    WORD = 1  # ash
    NUMBERED = 2  # a01 beside a02
    LIKE_A_HOST = 3  # node1
    KNOWN = 4  # From --hosts, or from the file's content.


class Name(NamedTuple):
    text: str
    place: int  # Among the path's pieces.
    sureness: Sureness


@dataclass(eq=False)
class FilePath:
    share: Share
    text: str  # Below the folders that all files share.
    pieces: list[Piece]

    def shape_to(self, n: int) -> tuple[str, ...]:
        return tuple(each.shape for each in self.pieces[: n + 1])

    def without(self, n: int) -> str:
        """The same for the like files of two nodes, if that piece is their name."""
        return self.text.replace(self.pieces[n].text, "")


def shared_folders(shares: Sequence[Share]) -> tuple[str, ...]:
    levels = zip(*(each.file.name.parts[:-1] for each in shares), strict=False)
    return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def pieces_in(part: str, share: Share, known: Hosts, *, is_folder: bool) -> list[Piece]:
    """A known host is a piece whatever it looks like. In a file's name, it may stand among other words."""
    pieces = pieces_of(part, share.tools, is_folder=is_folder)
    if any(known.named(piece.text) for piece in pieces):
        return pieces
    host = known.named(without_endings(part)) or (share.host and Hosts([share.host]).within(part))
    if not host and not is_folder and (within := known.within(part)):
        host = None if re.search(rf"{re.escape(within)}-\d", part, re.IGNORECASE) else within
    return [Piece(host, is_folder)] if host else pieces


def path_of(share: Share, depth: int, known: Hosts) -> FilePath:
    """Below the first `depth` folders. The name of a file that is of several hosts is not one node's."""
    *folders, own = share.file.name.parts[depth:] or ("",)
    pieces = [piece for folder in folders for piece in pieces_in(folder, share, known, is_folder=True)]
    if not share.is_rest and not share.is_a_job:
        pieces += pieces_in(own, share, known, is_folder=share.file.is_hollow)
    return FilePath(share, "/".join((*folders, own)), pieces)


class Layout:
    """The paths of all files, held against each other."""

    def __init__(self, paths: Sequence[FilePath], known: Hosts) -> None:
        self._known, self._judged = known, [path for path in paths if path.share.tools]
        self._blanks = [path for path in paths if path.share.is_blank and path.pieces]
        self._firsts = {tuple(path.pieces[:1]) for path in self._judged}
        self._of_kind = Counter(kind for path in self._judged for kind in path.share.kinds)
        self._with_piece = Counter(
            (kind, text) for path in self._judged for kind in path.share.kinds for text in {p.text for p in path.pieces}
        )
        self._siblings: dict[tuple[str, ...], set[str]] = defaultdict(set)  # They differ only in their numbers.
        self._parents: dict[str, set[tuple[Piece, ...]]] = defaultdict(set)
        below = defaultdict(list)
        for path in paths:
            for n, piece in enumerate(path.pieces[: None if path.share.tools else 1]):
                self._siblings[path.shape_to(n)].add(piece.text)
                self._parents[piece.text].add(tuple(path.pieces[:n]))
                below[path.shape_to(n)].append(path.share)
        self._of_gpus = {shape for shape, names in self._siblings.items() if are_gpus(names, below[shape])}

    def _has_a_blank_twin(self, path: FilePath) -> bool:
        """Where only one node answered, the like file is an empty one."""
        return len(self._firsts) == 1 and any(
            blank.pieces[0] != path.pieces[0]
            and (blank.without(0) == path.without(0) or (blank.share.file.is_hollow and path.pieces[0].is_folder))
            for blank in self._blanks
        )

    def _differs(self, path: FilePath, n: int) -> bool:
        piece = path.pieces[n]
        if path.shape_to(n) in self._of_gpus:
            return False
        if any(self._with_piece[kind, piece.text] < self._of_kind[kind] for kind in path.share.kinds):
            return True
        if n and path.pieces[n - 1].is_a_group and piece.is_like_a_host and self._differs(path, n - 1):
            return True  # As rack1/tray01 does from rack2/tray01.
        # n1/ and n2/ are nodes even if they hold different tools' output.
        if len(self._siblings[path.shape_to(n)]) > 1 and (
            piece.is_folder or piece.is_like_a_host or piece.shape == "n0"
        ):
            return True
        return n == 0 and self._has_a_blank_twin(path)

    def _sureness(self, path: FilePath, n: int) -> Sureness | None:
        """None for a piece that is no node's name."""
        piece, share = path.pieces[n], path.share
        known = self._known.named(piece.text)
        if known and share.host and known == self._known.named(share.host):
            return Sureness.KNOWN
        if not known and not self._differs(path, n):
            return None
        if not piece.is_folder and not share.is_of_a_whole_node and any(self._differs(path, m) for m in range(n)):
            # A benchmark's file is often named after its peer, or after the count of nodes.
            return Sureness.NUMBERED if known or piece.is_like_a_host else Sureness.WORD
        if known or (piece.is_folder and piece.shape in self._known.shapes):
            return Sureness.KNOWN
        if piece.is_a_group:
            return Sureness.GROUP
        if piece.is_like_a_host:
            return Sureness.LIKE_A_HOST
        is_in_every_folder = not piece.is_folder and len(self._parents[piece.text]) > 1
        is_numbered = len(self._siblings[path.shape_to(n)]) > 1
        return Sureness.NUMBERED if is_numbered and not is_in_every_folder else Sureness.WORD

    def _surest(self, path: FilePath) -> Name | None:
        """Of equally sure pieces the outermost, unless each inner one lies in only one place, as a rack's nodes do."""
        rated = ((n, self._sureness(path, n)) for n in range(len(path.pieces)))
        names = [Name(path.pieces[n].text, n, sureness) for n, sureness in rated if sureness is not None]
        best = [name for name in names if name.sureness == max(each.sureness for each in names)]
        if len(best) > 1 and Sureness.WORD < best[0].sureness < Sureness.KNOWN and path.share.is_of_a_whole_node:
            return best[-1] if len(self._parents[best[-1].text]) == 1 else best[0]
        return best[0] if best else None

    def names(self) -> dict[FilePath, Name]:
        names = {path: name for path in self._judged if (name := self._surest(path))}
        racks = defaultdict(set)
        for path, name in names.items():
            racks[name.text].add(_racks_above(path, name.place))
        repeats = any(len(own - {()}) > 1 for own in racks.values())  # As tray01 does in each rack.
        for path, name in names.items():
            with_racks = "-".join((*_racks_above(path, name.place), name.text))
            if repeats or self._known.named(with_racks):
                names[path] = name._replace(text=with_racks)
        return _without_topics(names)


def _racks_above(path: FilePath, n: int) -> tuple[str, ...]:
    return tuple(each.text for each in path.pieces[:n] if each.is_a_group or path.pieces[n].is_a_slot)


def _without_topics(names: dict[FilePath, Name]) -> dict[FilePath, Name]:
    """n1-gpus.txt and n1-ports.txt are of n1. But n1-a.log and n1-b.log are two nodes, if they are alike."""
    by_stem = defaultdict(list)
    for path, name in names.items():
        is_whole = path.pieces[name.place].is_folder or name.sureness == Sureness.KNOWN
        by_stem[name.text if is_whole else re.sub(r"(?<=\d)(?:[-.][A-Za-z]+)+$", "", name.text)].append(path)
    for stem, paths in by_stem.items():
        kinds = {(kind, names[path].text) for path in paths for kind in path.share.kinds}
        if len({names[path].text for path in paths}) > 1 and len(kinds) == len({kind for kind, _ in kinds}):
            names |= {path: names[path]._replace(text=stem) for path in paths}
    return names


class _Pattern:
    """How the nodes' names lie in the paths that have one."""

    def __init__(self, names: dict[FilePath, Name]) -> None:
        named = names.items()
        self.has_racks = any(name.text.endswith(f"-{path.pieces[name.place].text}") for path, name in named)
        self._shapes = {path.shape_to(name.place) for path, name in named if re.search(r"\d", name.text)}
        self._places = {(path.shape_to(name.place)[:-1], path.pieces[name.place].is_folder) for path, name in named}
        self._like_files = {path.without(name.place) for path, name in named}
        # Beside gpu01/ and gpu02/, an empty old-stuff/ is no node.
        self._are_words = len({shape[-1] for shape in self._shapes}) != 1

    def fits(self, path: FilePath, n: int) -> bool:
        piece = path.pieces[n]
        if (path.shape_to(n)[:-1], piece.is_folder) not in self._places:
            return False
        is_like_a_file = path.without(n) in self._like_files and (piece.is_folder or self._are_words)
        is_blank_folder = path.share.is_blank and piece.is_folder and self._are_words
        return path.shape_to(n) in self._shapes or is_like_a_file or is_blank_folder or piece.is_like_a_host


def silent_nodes(paths: Sequence[FilePath], names: dict[FilePath, Name]) -> Iterator[tuple[Share, str]]:
    """The files without any output that lie as the named ones do, each with the name in its own path."""
    pattern = _Pattern(names)
    for path in (path for path in paths if not path.share.tools):
        for n, piece in enumerate(path.pieces):
            if pattern.fits(path, n):
                racks = _racks_above(path, n) if pattern.has_racks else ()
                yield path.share, "-".join((*racks, piece.text))
                break
