"""Seals a folder with a SHA256SUMS that stock `sha256sum -c` reads, and tells whether a seal is whole."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_gpuaccept.core.text import printable, some
from pytest_gpuaccept.record import signature
from pytest_gpuaccept.record.fleet import FLEET, JOURNAL
from pytest_gpuaccept.record.folder import (
    EARLIER,
    LOCK,
    PLAN_FILE,
    REQUEST,
    RESULT,
    RUN_FILES,
    SEAL_FILES,
    SIGNATURE,
    SIGNER,
    SUMS,
    write_whole,
)
from pytest_gpuaccept.record.plain_files import MOST_BYTES, MOST_RECORD_BYTES, is_plain, is_within, read_plain, walk
from pytest_gpuaccept.record.signature import check_key

__all__ = ["SEAL_FILES", "SUMS", "Inspection", "check_key", "inspect", "seal", "sealed_digests", "sha256_of", "unseal"]

MOST_OTHER_FILES, MOST_OTHER_BYTES = 2000, 256 << 20
_MOST_KEY_BYTES = 1 << 16
_MOST_BYTES_OF = {RESULT: MOST_RECORD_BYTES, FLEET: MOST_BYTES, JOURNAL: MOST_BYTES}
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}
_LINE = re.compile(r"\\?([0-9a-f]{64})  (?:\./)?(.+)")
_ANY_LINE = re.compile(rb"(?m)^([0-9a-f]{64}) [ *](?:\./)?([^\0\r\n]+)")  # As `sha256sum` may write it.


def sha256_of(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - Path objects would double the time for a fleet.
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def _spelled(sums: Mapping[str, str]) -> bytes:
    lines = []
    for name, digest in sorted(sums.items()):
        escaped = "./-" if name == "-" else re.sub(r"[\\\n\r]", lambda found: _ESCAPES[found[0]], name)
        mark = "\\" if "\\" in escaped else ""
        lines.append(f"{mark}{digest}  {escaped}\n")
    return os.fsencode("".join(lines))


def _parsed(content: bytes) -> dict[str, str] | None:
    """None unless it is, to the byte, what `seal` writes."""
    lines = filter(None, map(_LINE.fullmatch, os.fsdecode(content).split("\n")))
    sums = {re.sub(r"\\[\\nr]", lambda found: _UNESCAPES[found[0]], line[2]): line[1] for line in lines}
    return sums if sums and _spelled(sums) == content else None


def _walk(folder: Path, wanted: Iterable[str] | None = None) -> Iterator[tuple[str, int | None]]:
    """A record that is too large to be read counts as no plain file, since hashing it could take hours."""
    for name, size in walk(folder, wanted):
        last = name.rpartition("/")[2]
        if size and size > _MOST_BYTES_OF.get(last, size):
            yield name, None
        elif size != 0 or not (last == LOCK or last.startswith(REQUEST)):
            yield name, size


def _being_written(folder: Path) -> set[str]:
    """Such as the log that `tee` keeps. It would change after the seal, and then nothing could repair that."""
    prefix, names = f"{folder.resolve()}/", set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            for number in ("1", "2") if process.name == str(os.getpid()) else os.listdir(process / "fd"):  # noqa: PTH208
                with contextlib.suppress(OSError):
                    target = os.readlink(link := f"{process}/fd/{number}")  # noqa: PTH115
                    if target.startswith(prefix) and os.lstat(link).st_mode & stat.S_IWUSR:
                        names.add(target.removeprefix(prefix))
    return names


def _if_modest(entries: Iterable[tuple[str, int | None]]) -> dict[str, int | None] | None:
    sizes, total = {}, 0
    for name, size in entries:
        sizes[name], total = size, total + (size or 0)
        if len(sizes) > MOST_OTHER_FILES or total > MOST_OTHER_BYTES:
            return None
    return sizes


def _matching(names: set[str], patterns: Collection[str]) -> set[str]:
    return {name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)}


def _sums(folder: Path, own: Collection[str] | None) -> tuple[dict[str, str], list[str]]:
    """The digests, and what has none."""
    top = {path.name for path in folder.iterdir()} - {SUMS, SIGNATURE}
    ours = top if own is None else _matching(top, (*own, SIGNER))
    left_out = []
    if (others := _if_modest(_walk(folder, top - ours))) is None:
        left_out = [f"{name} (the other files are too many or too large)" for name in sorted(top - ours)]
        others = {}
    growing = _being_written(folder) if others or own is None else set()
    sums = {}
    for name, size in (*_walk(folder, ours), *others.items()):
        if size is None:
            left_out.append(f"{name} (no plain file)")
        elif name in growing:
            left_out.append(f"{name} (still being written)")
        elif name in others and not os.access(folder / name, os.R_OK):
            left_out.append(f"{name} (unreadable)")
        else:
            sums[name] = sha256_of(f"{folder}/{name}")
    return sums, left_out


def unseal(folder: Path) -> None:
    for name in SEAL_FILES:
        (folder / name).unlink(missing_ok=True)


def seal(folder: Path, key: Path | None = None, own: Collection[str] | None = None) -> str | None:
    """Seal all that the folder holds, anew. Returns a word for the user if something was left out. Raises OSError.

    `own` has patterns for the top-level names that must be sealed whatever their size. By default all must.
    """
    unseal(folder)
    try:
        if key:  # Sealed with the rest, so that the signature cannot be taken away unnoticed.
            write_whole(folder / SIGNER, f"{signature.public_key_of(signature.sign(b'', key))}\n".encode())
        sums, left_out = _sums(folder, own)
        content = _spelled(sums)
        if key:
            write_whole(folder / SIGNATURE, signature.sign(content, key))
        write_whole(folder / SUMS, content)
    except OSError:
        with contextlib.suppress(OSError):
            unseal(folder)
        raise
    advice = "`gpuaccept verify` refuses the folder while it holds those. Give results a folder of their own."
    return printable(f"Not sealed: {some(left_out, 3)}. {advice}") if left_out else None


@dataclass
class Inspection:
    """A seal is whole if it has no problems."""

    problems: list[str]
    sums: dict[str, str] = field(default_factory=dict)
    signer: str | None = None  # The fingerprint of the key that made a valid signature.


def sealed_digests(folder: Path) -> dict[str, str] | None:
    """What its seal lists: nothing if that is damaged, and None if there is no seal."""
    try:
        return _parsed(read_plain(folder / SUMS)) or {}
    except OSError:
        return {} if os.path.lexists(folder / SUMS) else None


def listed_digests(folder: Path, *file_names: str) -> dict[str, str]:
    """What its seal says of the files of those names, at any depth. It may be cut short, or be made by hand."""
    try:
        content = read_plain(folder / SUMS)
    except OSError:
        return {}
    wanted = tuple(map(os.fsencode, file_names))
    lines = (line for line in _ANY_LINE.finditer(content) if line[2].rpartition(b"/")[2] in wanted)
    return {os.fsdecode(line[2]): line[1].decode() for line in lines}


def why_untrusted(file: Path, sha256: str, *, passes: bool) -> str | None:
    """Of a run's record, by the seal beside it. A record that `passes` must be in that seal, if its run made one."""
    if (sealed := listed_digests(file.parent, file.name).get(file.name)) not in (None, sha256):
        return f"it was changed after its run was sealed (see {SUMS})"
    was_sealed = any(os.path.lexists(file.with_name(name)) for name in (*SEAL_FILES, PLAN_FILE))
    if passes and not sealed and was_sealed and file.name == RESULT:
        return f"its seal, {SUMS}, is missing or damaged"
    return None


def _differences(sealed: Mapping[str, str], found: Mapping[str, str | None]) -> list[str]:
    kinds = {
        "changed": [name for name, digest in sealed.items() if found.get(name, digest) != digest],
        "removed": [name for name in sealed if name not in found],
        "added, or never sealed": [name for name in found if name not in sealed],
    }
    return [printable(f"{kind}: {some(names)}") for kind, names in kinds.items() if names]


def _left_behind(folder: Path, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """A run that was moved aside has left behind whatever else its folder held. Each with its digest."""
    for name in names:
        if name.partition("/")[0] not in RUN_FILES and is_within(folder, name) and is_plain(folder / name):
            yield name, sha256_of(folder / name)


def _found(folder: Path, sealed: Mapping[str, str]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for name, size in _walk(folder):
        if name not in (SUMS, SIGNATURE) or size is None:
            found[name] = None
        if name in sealed and size is not None:
            with contextlib.suppress(OSError):
                found[name] = sha256_of(f"{folder}/{name}")
    if folder.name.startswith(EARLIER):
        found.update(_left_behind(folder.parent, sealed.keys() - found.keys()))
    return found


def _signer(folder: Path, content: bytes, declared: bool) -> tuple[str | None, list[str]]:
    if not is_plain(folder / SIGNATURE):
        return None, [f"removed: {SIGNATURE}"] if declared else []
    key = signature.public_key_of(read_plain(folder / SIGNATURE, _MOST_KEY_BYTES))
    if not key or not signature.is_valid(content, folder / SIGNATURE):
        return None, [f"{SIGNATURE} is no signature of this {SUMS}"]
    if declared and is_plain(folder / SIGNER) and read_plain(folder / SIGNER, _MOST_KEY_BYTES) != f"{key}\n".encode():
        return None, [f"{SIGNATURE} was made by another key than {SIGNER}"]
    return signature.fingerprint(key), []


def inspect(folder: Path, known: Mapping[str, str] | None = None) -> Inspection:
    """`known` holds the digest of every file below the folder, where an outer seal has just been found whole."""
    try:
        if not os.path.lexists(folder / SUMS):
            return Inspection([f"there is no {SUMS}: the run did not end, or is from a release that did not seal"])
        if (sealed := _parsed(content := read_plain(folder / SUMS))) is None:
            return Inspection([f"changed: {SUMS}"])
        if known is None:
            found = _found(folder.resolve(), sealed)
        else:
            found = {name: known[name] for name in known.keys() - {SUMS, SIGNATURE}}
        signer, problems = _signer(folder, content, SIGNER in sealed)
    except OSError as error:
        return Inspection([printable(f"cannot be read: {error.filename}: {error.strerror}")])
    return Inspection(_differences(sealed, found) + problems, sealed, signer)
