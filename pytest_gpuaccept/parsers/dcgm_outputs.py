"""Finds each run of `dcgmi diag` in a text that may hold several, as JSON and as tables."""

import re
from collections.abc import Iterator
from typing import Any

from pytest_gpuaccept.parsers.dcgm import ROOTS, TABLE_ROW
from pytest_gpuaccept.parsers.pieces import cut_at, json_and_text

_PART_OF_JSON = re.compile(
    r'"(?:DCGM (?:GPU )?Diagnostic|Overall Result|test_categories)"|"iterations"\s*:\s*\['
    r'|"status"\s*:\s*"(?i:pass|fail|warn|skip)"'
)
_JSON_KEY = re.compile(r'"(?:DCGM (?:GPU )?Diagnostic"|[\w ]{1,40}"\s*:)')
_RULE = r"[ \t]*\+-+\+-+\+[ \t]*\n"
_RESULT = r"\| (?:GPU ?\d+: )?(?:Pass|Fail|Warn|Skip)\b"
_HEADING = re.compile(rf"^(?:{_RULE})?[ \t]*\| Diagnostic +\| Result", re.MULTILINE)
_GREETING = re.compile("Successfully ran diagnostic")
_ITERATION = re.compile(r"Running iteration (\d{1,9}) of")
_OWN_ROW = re.compile(rf"\| Diagnostic +\| Result|{_RESULT}")
# A table's closing rule, with rows after it that were pasted without their heading.
_BEFORE_LOOSE_ROWS = re.compile(
    rf"^{_RULE}(?=(?:(?![ \t]*[|+]).*\n)*(?:[ \t]*[|+]-+ +\w.*\n)?[ \t]*\|[^|\n]*{_RESULT})", re.MULTILINE
)
_OWN_ERROR = re.compile(r"^Error: .*(?i:host engine|diag|dcgm|xid).*\n?", re.MULTILINE)


def _is_a_document(value: dict[str, Any]) -> bool:
    return any(root in value for root in ROOTS) or isinstance(value.get("iterations"), list)


def _table_starts(text: str) -> Iterator[int]:
    """The tables of one run with --iterations stay together."""
    end = 0
    for heading in _HEADING.finditer(text):
        announced = list(_ITERATION.finditer(text, end, heading.start()))
        if not announced:
            greetings = [found.start() for found in _GREETING.finditer(text, end, heading.start())]
            yield from greetings or [heading.start()]
        elif announced[-1][1] == "1":
            yield announced[-1].start()
        end = heading.end()


def _without_json(text: str) -> str:
    lines = text.splitlines(keepends=True)
    return "".join(line for line in lines if TABLE_ROW.match(line) or not _JSON_KEY.search(line))


def _in_text(text: str) -> Iterator[str]:
    starts = {*_table_starts(text), *(rule.end() for rule in _BEFORE_LOOSE_ROWS.finditer(text))}
    for piece in cut_at(text, sorted(starts)):
        if _PART_OF_JSON.search(piece):
            yield TABLE_ROW.sub("", piece)
        if _OWN_ROW.search(piece):
            yield _without_json(piece)
        elif errors := _OWN_ERROR.findall(piece):
            yield "".join(errors)


def dcgm_outputs(output: str) -> list[str]:
    """What looks like no run at all is left whole, for the parser to say so."""
    outputs: list[str] = []
    for text, document in json_and_text(output, _is_a_document):
        outputs += _in_text(text)
        if document:
            outputs.append(document)
    return outputs or [output]
