"""What a node says to the controller: tagged lines on its standard output, among whatever else is printed there.

Every launcher carries standard output home, so none needs a shared file system or a port of ours.
"""

import base64
import binascii
import hashlib
import re
import tarfile
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from typing import IO

import msgspec
from msgspec import Struct

from pytest_gpuaccept.fleet.transport.so_far import Receiver

TAG = "@gpuaccept"
_LINE = re.compile(rf"{TAG} (\S+) (hello|beat|so-far|data|end|trouble) ?(.*)".encode())
ENDED_WELL = ' end {"code":0,'  # By which a shell can tell it from the last line.
_BYTES_IN_A_LINE = 510  # srun breaks lines at 1 KiB, and the name of the host takes up to 253 characters.
_OTHER_LINES_KEPT = 20_000


class Hello(Struct):
    address: str  # At which the other nodes reach it.
    gpus: int = 0
    boot_id: str | None = None


class End(Struct):
    code: int
    sha256: str
    cut_short: str | None = None


def line(host: str, kind: str, payload: Struct | str = "") -> bytes:
    text = payload if isinstance(payload, str) else msgspec.json.encode(payload).decode()
    return f"{TAG} {host} {kind} {text}\n".encode()


def closing_lines(host: str, folder: Path, code: int, cut_short: str | None = None) -> Iterator[bytes]:
    """The folder's files, and the last word."""
    digest = hashlib.sha256()
    with tempfile.TemporaryFile() as packed:
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=4) as archive:
            archive.add(folder, ".")
        packed.seek(0)
        while chunk := packed.read(_BYTES_IN_A_LINE):
            digest.update(chunk)
            yield line(host, "data", base64.b64encode(chunk).decode())
    yield line(host, "end", End(code, digest.hexdigest(), cut_short))


@dataclass
class HostOutput:
    """What one host has said so far."""

    hello: Hello | None = None
    end: End | None = None
    trouble: str | None = None  # Why our agent could not start there.
    so_far: Receiver = field(default_factory=Receiver)
    heard: float = field(default_factory=time.monotonic)
    packed: IO[bytes] = field(default_factory=lambda: tempfile.SpooledTemporaryFile(1 << 20))  # noqa: SIM115

    def unpack(self, into: Path) -> bool:
        """Whether its files arrived whole."""
        digest = hashlib.sha256()
        with self.packed:
            self.packed.seek(0)
            while chunk := self.packed.read(1 << 20):
                digest.update(chunk)
            if self.end is None or self.end.sha256 != digest.hexdigest():
                return False
            self.packed.seek(0)
            try:
                with tarfile.open(fileobj=self.packed) as archive:
                    _extract(archive, into)
            except (tarfile.TarError, EOFError):
                return False
        return True


def _extract(archive: tarfile.TarFile, into: Path) -> None:
    """Plain files only, and none outside the folder, whatever the node sent."""
    for member in archive:
        name = PurePosixPath(member.name)
        is_inside = not name.is_absolute() and ".." not in name.parts
        if member.isfile() and is_inside and (content := archive.extractfile(member)):
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            with (into / name).open("wb") as file:
                copyfileobj(content, file)


class Listener:
    """Follows the files that a task's output goes to."""

    def __init__(self, hosts: list[str], folder: Path) -> None:
        self.outputs = {host: HostOutput() for host in hosts}
        self.other_lines: deque[str] = deque(maxlen=_OTHER_LINES_KEPT)
        self._folder = folder
        self._read: dict[Path, int] = {}

    def _read_line(self, text: bytes) -> None:
        found = _LINE.search(text)
        said = self.outputs.get(found[1].decode(errors="replace")) if found else None
        if not found or not said:
            self.other_lines.append(text.decode(errors="replace").rstrip()[:2000])
            return
        said.heard = time.monotonic()
        try:
            if found[2] == b"hello":
                said.hello = msgspec.json.decode(found[3], type=Hello)
            elif found[2] == b"so-far":
                said.so_far.take(found[3].decode(errors="replace"))
            elif found[2] == b"data":
                said.packed.write(base64.b64decode(found[3]))
            elif found[2] == b"end":
                said.end = msgspec.json.decode(found[3], type=End)
            elif found[2] == b"trouble":
                said.trouble = found[3].decode(errors="replace").strip()
        except (msgspec.DecodeError, binascii.Error):
            self.other_lines.append(f"A line from {found[1].decode()} was damaged.")

    def catch_up(self, *, to_the_end: bool = False) -> None:
        for spool in self._folder.glob("*.out"):
            with spool.open("rb") as file:
                file.seek(self._read.setdefault(spool, 0))
                for said in file:
                    if not said.endswith(b"\n") and not to_the_end:
                        break  # Its rest may arrive at any moment, and would be taken for a line of its own.
                    self._read[spool] += len(said)
                    self._read_line(said)
