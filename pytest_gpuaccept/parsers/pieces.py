"""Takes a text apart that holds several outputs of one tool."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

_FIRST_WINDOW = 1 << 12
_LONGEST_WORD = 32  # Of JSON's numbers and constants, which a window may end within.


class JsonObject(NamedTuple):
    value: dict[str, Any]
    start: int
    end: int


def _object_at(text: str, start: int) -> JsonObject | None:
    """Decodes a growing window, since each of the decoder's errors counts all the lines before it."""
    size = _FIRST_WINDOW
    while True:
        try:
            value, length = json.JSONDecoder().raw_decode(text[start : start + size])
        except json.JSONDecodeError as error:
            needs_more = error.pos > size - _LONGEST_WORD or error.msg.startswith("Unterminated")
            if not needs_more or start + size >= len(text):
                return None
            size *= 8
        except (RecursionError, ValueError):
            return None
        else:
            return JsonObject(value, start, start + length)


def whole_objects(text: str, is_wanted: Callable[[dict[str, Any]], bool]) -> Iterator[JsonObject]:
    """Wherever they stand: in text, in an array, in another object, or in one that is cut off."""
    end = 0
    for opening in re.finditer(r'\{\s*"', text):
        if opening.start() >= end and (found := _object_at(text, opening.start())) and is_wanted(found.value):
            end = found.end
            yield found


def json_and_text(text: str, is_wanted: Callable[[dict[str, Any]], bool]) -> Iterator[tuple[str, str | None]]:
    """Each wanted object's source, with the text since the one before it. The text after the last comes with None."""
    end = 0
    for found in whole_objects(text, is_wanted):
        yield text[end : found.start], text[found.start : found.end]
        end = found.end
    yield text[end:], None


def cut_at(text: str, places: Iterable[int]) -> list[str]:
    """The places are in rising order. The first piece is what stands before them, and may be empty."""
    starts = [0, *places]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
