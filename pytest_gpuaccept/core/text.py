"""Text as people and machines really hand it over."""

import io
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput

_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_CHUNK_CHARACTERS = 1 << 20
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def decoded(source: io.RawIOBase | io.BytesIO, sample_bytes: int = 4 << 20) -> Iterator[str]:
    """Stream bytes as text with plain newlines. The first `sample_bytes` decide the encoding."""
    import chardet  # Here, since every child process imports this module and reads no such file.

    with io.BufferedReader(source, sample_bytes + 1) as raw:
        found = chardet.detect(
            raw.peek(), max_bytes=sample_bytes, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
        )
        # It names no encoding for what looks binary, as a log with the zeros of a crash does.
        with io.TextIOWrapper(raw, found["encoding"] or "utf-8", "replace") as stream:
            while chunk := stream.read(_CHUNK_CHARACTERS):
                yield chunk.replace("\xa0", " ")  # Pasted from a web page.


def chunks(path: Path, sample_bytes: int = 4 << 20) -> Iterator[str]:
    """Stream a user's file as text."""
    try:
        yield from decoded(io.FileIO(path), sample_bytes)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from error


def read(path: Path, max_characters: int) -> str:
    """A user's whole file, refused as soon as it passes the limit."""
    text = ""
    for chunk in chunks(path, max_characters):
        text += chunk
        if len(text) > max_characters:
            raise BadInput(f"{path}: larger than the limit of {max_characters // 1024} KiB. Is it the right file?")
    return text


def without_colour(text: str) -> str:
    return _ANSI.sub("", text)


def printable(text: str) -> str:
    """Text that is safe in XML, JSON and a terminal: control characters are spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], without_colour(text))


def brief(text: str, width: int = 400) -> str:
    """One line of bounded length."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 3] + "..."


def figure(value: float) -> str:
    """Four significant digits, without an exponent for large values."""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def binary_size(size_bytes: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size_bytes >= scale:
            return f"{figure(size_bytes / scale)} {unit}"
    return f"{size_bytes:.0f} B"


def duration(seconds: float) -> str:
    if seconds < 180:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def exact_time(seconds: float) -> str:
    """In the largest unit of which it is a whole number, so that it can be typed again."""
    if seconds % 3600 == 0:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 60:.0f} min" if seconds % 60 == 0 else f"{seconds:.13g} s"


def lapse(seconds: float) -> str:
    """As exactly as it takes to find a moment in a log."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def spoken_time(utc: str) -> str:
    """A record's time, for a sentence."""
    return utc.replace("T", " ").replace("Z", " UTC")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def some(names: Iterable[str], most: int = 8) -> str:
    """A comma-separated list that stays short."""
    every = list(names)
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def parse_ranges(text: str) -> tuple[int, ...]:
    """The kernel's list format: '0-3,8'. Raises ValueError on anything else."""
    numbers: set[int] = set()
    for part in filter(None, text.replace(" ", "").split(",")):
        found = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise ValueError(f"'{text}' is not a list such as 0-23,48-71")
        numbers.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return tuple(sorted(numbers))


def ranges(numbers: Iterable[int]) -> str:
    """The inverse of `parse_ranges`."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def pci_address(text: str) -> str:
    """Any tool's spelling of a PCI address, in that of sysfs. Raises ValueError."""
    found = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?", text.strip().lower())
    if not found:
        raise ValueError(f"'{text}' is not a PCI address such as 0000:3b:00.0")
    return f"{int(found[1] or '0', 16):04x}:{found[2]}:{found[3]}.{found[4] or 0}"


def columns(rows: Iterable[Sequence[str]], separator: str = "  ", right_aligned: int = 0) -> list[str]:
    """A line for each row, with the cells below each other. The first `right_aligned` columns are of numbers."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    layout = separator.join(f"{{:{'>' if n < right_aligned else '<'}{width}}}" for n, width in enumerate(widths))
    return [layout.format(*row).rstrip() for row in cells]


def wrap(text: str, width: int, indent: str = "", later_indent: str = "    ") -> list[str]:
    """Lines for a terminal. Paths and options stay in one piece."""
    wrapper = textwrap.TextWrapper(max(width, 60), indent, later_indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))


def sentence(phrase: str) -> str:
    return f"{phrase[:1].upper()}{phrase[1:].rstrip('.')}."


def natural_order(names: Iterable[str]) -> list[str]:
    """gpu2 before gpu10."""
    return sorted(names, key=lambda name: (re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name))
