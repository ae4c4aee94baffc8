"""The files behind the paths that a user names: in folders, in archives, and compressed.

A member of an archive is written under a number of ours, never under its own name. So none can leave the folder.
"""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, Any

from pytest_gpuaccept.core import text
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import SHORTEST_TOKEN, redact, secret_values
from pytest_gpuaccept.record.fleet import FLEET
from pytest_gpuaccept.record.folder import JUNIT, RESULT

# For each archive or compressed file, with all that is inside it.
MAX_BYTES, MAX_MEMBERS, MAX_DEPTH = 2 << 30, 20_000, 3
_BLOCK = 1 << 20
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_LINK = "Links, pipes and devices are not read"


def _too_much(name: object, limit: str) -> BadInput:
    return BadInput(f"{name}: it unpacks to more than the limit of {limit}. Unpack it yourself, and name the folder.")


@contextlib.contextmanager
def _in_scratch() -> Iterator[None]:
    """An error here is this machine's, and says nothing of what was sent."""
    try:
        yield
    except OSError as error:
        where = os.environ.get("TMPDIR") or "the folder for temporary files"
        raise BadInput(f"cannot unpack into {where}: {error.strerror}. Set TMPDIR to a folder with room.") from None


@contextlib.contextmanager
def scratch_paths() -> Iterator[Iterator[Path]]:
    """Paths for unpacked files. Their folder is made when the first is needed, and removed afterwards."""
    with contextlib.ExitStack() as folders:

        def numbered() -> Iterator[Path]:
            with _in_scratch():
                folder = folders.enter_context(tempfile.TemporaryDirectory(prefix="gpuaccept-import-"))
            yield from (Path(folder, str(number)) for number in count())

        yield numbered()


def _write(path: Path, block: bytes) -> None:
    with _in_scratch(), path.open("ab") as copy:
        copy.write(block)


@dataclass(eq=False)
class SentFile:
    name: PurePosixPath  # As the user knows it. An archive counts as a folder.
    path: Path
    left_out: str | None = None  # Why it is not read at all.
    damage: str | None = None  # Known once it has been read.
    is_hollow: bool = False  # A folder or an archive with nothing in it.

    def __post_init__(self) -> None:
        """wget names a file after its URL, token and all. A short password might be a node's name."""
        tokens = [value for value in secret_values() if len(value) >= SHORTEST_TOKEN]
        self.name = PurePosixPath(*(redact(part, tokens) for part in self.name.parts))

    def chunks(self) -> Iterator[str]:
        return text.decoded(_Content(self))

    def start(self, size_bytes: int) -> bytes:
        with io.BufferedReader(_Content(self)) as content:
            return content.read(size_bytes)


class _Content(io.RawIOBase):
    """A file's bytes, decompressed. Damage ends them early, so that what came before it can still be judged."""

    def __init__(self, file: SentFile) -> None:
        self._file, self._so_far, self._ended, self._open = file, 0, False, contextlib.ExitStack()
        try:
            self._stream = self._open.enter_context(io.BufferedReader(io.FileIO(file.path)))
            start = self._stream.peek(8)
        except OSError as error:
            raise BadInput(f"{file.path}: cannot be read: {error.strerror}") from None
        decompress = next((each for magic, each in _COMPRESSIONS.items() if start.startswith(magic)), None)
        self.is_compressed = decompress is not None
        if decompress:
            self._stream = self._open.enter_context(decompress(self._stream))

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._open.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        filled = 0
        while filled < len(buffer) and not self._ended:
            try:
                block = self._stream.read1(min(len(buffer) - filled, _BLOCK))
            except _DAMAGE as error:
                block, self._file.damage = b"", f"it is cut off or damaged ({error})"
            buffer[filled : filled + len(block)] = block
            filled, self._ended = filled + len(block), not block
        self._so_far += filled
        if self.is_compressed and self._so_far > MAX_BYTES:
            raise _too_much(self._file.name, text.binary_size(MAX_BYTES))
        return filled


def decompressed_bytes(file: SentFile) -> int:
    """0 if it is not compressed. Counting is quick, so a file past the limit is refused before any of it is judged."""
    with _Content(file) as content:
        return sum(map(len, iter(lambda: content.read(_BLOCK), b""))) if content.is_compressed else 0


def is_archive(start: bytes) -> bool:
    return start.startswith(b"PK\x03\x04") or start[257:262] == b"ustar"


def _inside(archive: SentFile, name: str) -> PurePosixPath:
    return archive.name.joinpath(*(part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")))


def _empty_folder(name: PurePosixPath, path: Path) -> SentFile:
    return SentFile(name, path, "The folder is empty", is_hollow=True)


@dataclass
class _Unpacking:
    """Of one file that the user named, or that lies in their folder."""

    name: PurePosixPath
    new_paths: Iterator[Path]
    size_bytes: int = 0
    members: int = 0

    def spend(self, size_bytes: int, members: int = 0) -> None:
        self.size_bytes, self.members = self.size_bytes + size_bytes, self.members + members
        if self.size_bytes > MAX_BYTES:
            raise _too_much(self.name, text.binary_size(MAX_BYTES))
        if self.members > MAX_MEMBERS:
            raise _too_much(self.name, f"{MAX_MEMBERS} files")

    def _member(self, archive: SentFile, name: str, content: IO[bytes] | None) -> SentFile:
        file = SentFile(_inside(archive, name), next(self.new_paths), None if content else _LINK)
        _write(file.path, b"")
        try:
            while content and (block := content.read(1 << 16)):
                _write(file.path, block)
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            file.damage = f"it is cut off or damaged ({error})"
        return file

    def _tar(self, file: SentFile) -> Iterator[SentFile]:
        with _Content(file) as content, tarfile.open(fileobj=content, mode="r|") as archive:
            for member in archive:
                self.spend(member.size, 1)
                if member.isdir():
                    yield _empty_folder(_inside(file, member.name), file.path)
                else:
                    yield self._member(file, member.name, archive.extractfile(member) if member.isfile() else None)
            rest = iter(lambda: content.read(_BLOCK), b"")
            if any(block.strip(b"\0") for block in rest):  # tarfile takes a damaged header for the end.
                raise tarfile.ReadError("a part of it cannot be read")

    def _zip(self, file: SentFile) -> Iterator[SentFile]:
        with zipfile.ZipFile(file.path) as archive:
            if "[Content_Types].xml" in archive.namelist():
                yield SentFile(file.name, file.path, "Office documents are not read")
                return
            self.spend(sum(member.file_size for member in archive.infolist()), len(archive.infolist()))
            for member in archive.infolist():
                if stat.S_ISLNK(member.external_attr >> 16):
                    yield self._member(file, member.filename, None)
                elif member.is_dir():
                    yield _empty_folder(_inside(file, member.filename), file.path)
                else:
                    with archive.open(member) as content:
                        yield self._member(file, member.filename, content)

    def files(self, file: SentFile, depth: int = 0) -> Iterator[SentFile]:
        start = b"" if file.left_out else file.start(512)
        if not is_archive(start):
            self.spend(0 if file.left_out else decompressed_bytes(file))
            yield file
            return
        if depth >= MAX_DEPTH:
            raise _too_much(self.name, f"{MAX_DEPTH} archives within each other")
        members: list[SentFile] = []
        try:
            for member in self._tar(file) if start[257:262] == b"ustar" else self._zip(file):
                members.append(member)
        except (*_DAMAGE, RuntimeError, ValueError) as error:  # RuntimeError: it needs a password.
            file.damage = f"it cannot be unpacked to its end ({error})"
        filled = {folder for member in members for folder in member.name.parents}
        for member in members:
            if not (member.is_hollow and member.name in filled):
                yield from self.files(member, depth + 1)
        if file.damage or not members:
            yield SentFile(file.name, file.path, "The archive is empty", file.damage, is_hollow=not members)


def _in_folder(top: Path) -> Iterator[SentFile]:
    def refuse(error: OSError) -> None:
        raise BadInput(f"{error.filename}: cannot be read: {error.strerror}")

    for folder, folders, names in os.walk(top, onerror=refuse):
        folders.sort()
        if JUNIT in names and (RESULT in names or FLEET in names):
            folders.clear()
            yield SentFile(PurePosixPath(folder), Path(folder), "Results of gpuaccept are for `gpuaccept verify`")
            continue
        if not names and not folders:
            yield _empty_folder(PurePosixPath(folder), Path(folder))
        for path in (Path(folder, name) for name in (*sorted(names), *folders)):
            if not stat.S_ISDIR(mode := path.lstat().st_mode):
                yield SentFile(PurePosixPath(path), path, None if stat.S_ISREG(mode) else _LINK)


def named_file(path: Path, new_paths: Iterator[Path]) -> SentFile:
    """A pipe is copied, since it can be read only once."""
    file = SentFile(PurePosixPath(path), path)
    if path.is_file() or path.is_dir():
        return file
    unpacking = _Unpacking(file.name, new_paths)
    _write(copied := next(new_paths), b"")
    with _Content(file) as content:
        while block := content.read(_BLOCK):
            unpacking.spend(len(block))
            _write(copied, block)
    return SentFile(file.name, copied, damage=file.damage)


def find_files(paths: Iterable[Path], new_paths: Iterator[Path]) -> list[SentFile]:
    """Each file once. Archives are unpacked to `new_paths`."""
    every = (_in_folder(path) if path.is_dir() else [named_file(path, new_paths)] for path in paths)
    named = {file.path.absolute(): file for files in every for file in files}
    return [member for file in named.values() for member in _Unpacking(file.name, new_paths).files(file)]
