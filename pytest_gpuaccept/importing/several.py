"""A text with several outputs of one tool. One that cannot be read does not hide the others."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.importing.builder import FILE, ImportBuilder
from pytest_gpuaccept.judge.finding import error

T = TypeVar("T")
_MOST_REASONS = 20


def each_parsed(
    builder: ImportBuilder, tool: str, parse: Callable[[str], T], outputs: Sequence[str]
) -> list[tuple[int, T]]:
    """Those that can be read, each with its place among `outputs`. Raises ParseError if none can."""
    parsed, reasons = [], Counter[str]()
    for n, output in enumerate(outputs):
        try:
            parsed.append((n, parse(output)))
        except ParseError as problem:
            reasons[str(problem)] += 1
    if not parsed:
        raise ParseError(next(iter(reasons)))
    for reason, count in reasons.most_common(_MOST_REASONS):
        message = f"{count} of {len(outputs)} outputs of {tool} cannot be judged: {reason.rstrip('.')}."
        builder.finding(FILE, "node", error("setup", message, "Ask for that output again, or leave it out."))
    return parsed
