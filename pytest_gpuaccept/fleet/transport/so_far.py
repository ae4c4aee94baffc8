"""Sends a burn-in's record home as it goes. A node that crashes sends nothing at the end, and its folder is lost."""

import base64
import binascii
import contextlib
import math
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_gpuaccept.record.burn_in import BurnIn, Progress
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.record.plain_files import MOST_RECORD_BYTES

_BYTES_IN_A_LINE = 510
_LEAST_GAP_S, _GAP_SHARE = 60, 0.25  # Of the time done. The launcher keeps every copy, so they get rarer.
_BEGIN, _PIECE, _END, _PROGRESS = "<", "+", ">", "="  # Each line's text starts with one.


class _Outcome(Struct, frozen=True):
    id: str
    outcome: str


class _Glance(Struct):
    checks: list[_Outcome] = []
    burn_in: BurnIn | None = None


@dataclass
class Sender:
    """The whole record when there is news, and now and then. In between, only how far the burn-in has got."""

    file: Path
    _written_ns: int = 0
    _news: object = None
    _due: float = -math.inf

    def _if_changed(self) -> bytes | None:
        with contextlib.suppress(OSError):
            if (written_ns := self.file.stat().st_mtime_ns) != self._written_ns:
                self._written_ns = written_ns
                return self.file.read_bytes()
        return None

    def texts(self) -> Iterator[str]:
        if not (content := self._if_changed()):
            return
        try:
            glance = msgspec.json.decode(content, type=_Glance)
        except msgspec.DecodeError:
            return
        if not (burn_in := glance.burn_in):
            return
        news = (
            burn_in.state,
            burn_in.marks,
            {each for each in glance.checks if each.outcome not in ("passed", "skipped")},
        )
        if news == self._news and time.monotonic() < self._due:
            yield _PROGRESS + msgspec.json.encode(burn_in.progress).decode()
            return
        self._news, self._due = news, time.monotonic() + max(_LEAST_GAP_S, _GAP_SHARE * burn_in.progress.done_s)
        packed = zlib.compress(content)
        yield _BEGIN
        for start in range(0, len(packed), _BYTES_IN_A_LINE):
            yield _PIECE + base64.b64encode(packed[start : start + _BYTES_IN_A_LINE]).decode()
        yield _END


@dataclass
class Receiver:
    _arriving: bytearray = field(default_factory=bytearray)
    _whole: bytes = b""  # The last copy that arrived undamaged.
    _progress: Progress | None = None

    def take(self, text: str) -> None:
        kind, rest = text[:1], text[1:].strip()
        with contextlib.suppress(binascii.Error, msgspec.DecodeError, zlib.error, ValueError):
            if kind == _BEGIN:
                self._arriving.clear()
            elif kind == _PIECE:
                self._arriving += base64.b64decode(rest)
            elif kind == _PROGRESS:
                self._progress = msgspec.json.decode(rest, type=Progress)
            elif kind == _END:
                (unpacker := zlib.decompressobj()).decompress(self._arriving, MOST_RECORD_BYTES)
                if unpacker.eof:
                    self._whole, self._progress = bytes(self._arriving), None

    def record(self) -> Record | None:
        """Never one that passes: that must come with its files."""
        try:
            record = msgspec.json.decode(zlib.decompress(self._whole), type=Record)
        except (zlib.error, msgspec.DecodeError):
            return None
        if not (record.burn_in and record.exit_code):
            return None
        record.burn_in.progress = self._progress or record.burn_in.progress
        for check in record.checks:
            check.evidence = []  # It stayed on the node.
        return record
