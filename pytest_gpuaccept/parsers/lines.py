"""What the parsers of benchmarks share: the prefixes that launchers put on lines, and lines that were not read."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_gpuaccept.core.text import brief, counted

CLOCK = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,:Z+-]*"
# A time, then the rank as srun, MPICH, torchrun or Open MPI 5 gives it.
_PREFIX = re.compile(
    rf"^(?:\[{CLOCK}\] ?|{CLOCK} )?(?: *\d+:(?: |$)|\[(?:rank|default)?\d+\]:? ?|\[\S+\]<std(?:out|err)>: ?){{0,2}}",
    re.MULTILINE,
)


def without_prefixes(output: str) -> str:
    return _PREFIX.sub("", output)


def count_numbers(line: str) -> int:
    return sum(bool(re.fullmatch(r"-?\d[\d.,]*(?:e[-+]?\d+)?|N/A|-?nan|inf", word)) for word in line.split())


def is_like_a_row(line: str) -> bool:
    numbers = count_numbers(line)
    return numbers >= 3 and 2 * numbers > len(line.split())


def unread(lines: Sequence[str]) -> str | None:
    """The damage, if there are lines that look like data and were not understood."""
    if not lines:
        return None
    return f"{counted(len(lines), 'line')} of data cannot be read, starting with '{brief(lines[0], 140)}'"


def json_objects(output: str, opening: str) -> Iterator[tuple[dict[str, Any] | None, int]]:
    """Each JSON object that opens so, with its place, or None for one that is broken. Text may stand around them."""
    end = 0
    for found in re.finditer(opening, output):
        if found.start() >= end:
            try:
                value, end = json.JSONDecoder().raw_decode(output, found.start())
            except json.JSONDecodeError:
                yield None, found.start()
                return
            yield value, found.start()
