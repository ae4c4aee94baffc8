"""Reads a versioned JSON file that some release has written."""

from codecs import BOM_UTF8
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.plain_files import MOST_BYTES, read_plain
from pytest_gpuaccept.record.upgrade import upgraded

T = TypeVar("T")
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Version(Struct):
    schema_version: int
    version: str = "0"  # Of the release. Fleet journals before 0.3 do not say, nor records with only the fixed keys.


def _decoded(content: bytes, kind: type[T], release: str) -> T:
    stored = msgspec.json.decode(content, type=kind)  # First, so that only a valid file is upgraded.
    newer = upgraded(content, release)
    return stored if newer is content else msgspec.json.decode(newer, type=kind)


def decode_stored(content: bytes, kind: type[T]) -> T:
    """Raises one of UNREADABLE."""
    content = content.removeprefix(BOM_UTF8)
    return _decoded(content, kind, msgspec.json.decode(content, type=_Version).version)


def read_stored(path: Path, most_bytes: int = MOST_BYTES) -> bytes:
    try:
        return read_plain(path, most_bytes)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    except MemoryError:
        raise BadInput(f"{path}: cannot be read: it does not fit into memory") from None


def parse_stored(content: bytes, path: Path, kind: type[T], noun: str, newest: int) -> T:
    try:
        content = content.removeprefix(BOM_UTF8)
        if (stated := msgspec.json.decode(content, type=_Version)).schema_version > newest:
            version = stated.schema_version
            raise BadInput(f"{path}: a {noun} of version {version}, from a newer release. Upgrade pytest-gpuaccept.")
        return _decoded(content, kind, stated.version)
    except MemoryError:
        raise BadInput(f"{path}: cannot be read: it does not fit into memory") from None
    except UNREADABLE as error:
        raise BadInput(f"{path}: not a whole {noun}: {error}") from None
