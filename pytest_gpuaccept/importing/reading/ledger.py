"""The account of one source's lines. Each is claimed by a tool's form, is a line of a log, or is counted as unread."""

import re
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_gpuaccept.importing.reading import logs
from pytest_gpuaccept.importing.reading.block import LARGE, Block
from pytest_gpuaccept.importing.reading.failures import Failure, failure_in
from pytest_gpuaccept.importing.reading.forms import GPU_BURN, GPU_CSV, GPU_LIST, JSON_LINE, LISTS_A_GPU, Form, sign_in
from pytest_gpuaccept.importing.reading.not_read import LIKE_NVIDIAS_TABLE
from pytest_gpuaccept.parsers.kernel_log import KernelScanner

MAX_CHARACTERS = 64 << 20  # Of one tool's output. Logs are streamed.
_LOOK_BACK = 2000  # Lines. The first sign of an output need not be its first line.
_STRAY = 3  # So many foreign lines in a row end the look back.
_AFTER, _BEFORE = 20, 5  # The unclaimed lines that a reader sees too: they may be its errors, or the command.
_MOST_FAILURES = 20
_BRACES = re.compile(r'"(?:[^"\\]|\\.)*"?|[{}]')
_OPENS_JSON = re.compile(r"\s*(?:\S+: )?\[?\s*\{")
_UNQUOTED_JSON = re.compile(r"\s*\w+: ")  # Of old builds of perftest.


@dataclass
class Output:
    """All that one source holds of a tool, as text or as JSON. It is kept compressed, since a fleet sends many."""

    tool: str
    characters: int = 0
    ends_mid_line: bool = False
    _pieces: list[bytes] = field(default_factory=list)

    def add(self, text: str) -> None:
        self.characters += len(text)
        if not self.is_too_large:
            self._pieces.append(zlib.compress(text.encode(errors="replace"), 1))

    @property
    def is_too_large(self) -> bool:
        return self.characters > MAX_CHARACTERS

    @property
    def text(self) -> str:
        text = "".join(zlib.decompress(piece).decode() for piece in self._pieces)
        return text.removesuffix("\n") if self.ends_mid_line else text


class _Unclaimed(NamedTuple):
    line: str
    is_logged: bool  # It has the stamp of the system's log.


def _depth_after(line: str, depth: int) -> tuple[int, str]:
    """Of JSON's braces. With what follows on the line where a document ends, as after `cat` without a last newline."""
    if "{" not in line and "}" not in line:
        return depth, ""
    for found in _BRACES.finditer(line):
        depth += {"{": 1, "}": -1}.get(found[0], 0)
        if found[0] == "}" and depth == 0 and line[found.end() :].strip(" \t,]"):
            return depth, line[found.end() :].lstrip(" \t,]")
    return depth, ""


def _commas(line: str) -> int:
    return sum(map(line.count, ",;\t"))


def _start_of_json(lines: Sequence[str], form: Form) -> int:
    """Where the document starts that is still open after these lines."""
    start = depth = 0
    for n, line in enumerate(lines):
        if line.startswith("{") and depth and not lines[n - 1].rstrip().endswith(("[", ",", ":")):
            start, depth = n, 0  # The one before it is cut off.
        depth = max(0, _depth_after(line, depth)[0])
        is_json = not line.strip() or form.claims(line) or (depth and _UNQUOTED_JSON.match(line))
        if not is_json or (depth == 0 and line.strip() != "["):
            start, depth = n + 1, 0
    return start


def _start_of_text(lines: Sequence[str], form: Form) -> int:
    start, strays = len(lines), 0
    for n in reversed(range(len(lines))):
        if lines[n].strip() and form.claims(lines[n]):
            start, strays = n, 0
        elif lines[n].strip() and (strays := strays + 1) >= _STRAY:
            break
    return start


class Ledger:
    def __init__(self, source: str, bare: Callable[[str], str]) -> None:
        self.source, self._bare = source, bare
        self.outputs: dict[tuple[str, bool], Output] = {}
        self.forms: set[Form] = set()
        self.scanner = KernelScanner()
        self.failures: dict[str, Failure] = {}
        self._sorts: Counter[tuple[str, str | None]] = Counter()
        self.claimed = self.unread = 0
        self.system_lines = 0  # Stamped ones. Without a line of the kernel's, they are unread too.
        self.has_kernel_lines = False
        self._form: Form | None = None  # That of the stretch.
        self._stretch: list[str] = []
        self._depth = 0
        self._commas = 0  # Of the last sign. A row of CSV has as many as its header.
        self._margin: str | None = None  # The least indentation of its lines, as in a mail or a Markdown file.
        self._after: list[str] = []  # The first lines since the last claim.
        self._unclaimed: deque[_Unclaimed] = deque(maxlen=_LOOK_BACK)  # And the last.
        self._ends_in_output = False
        self._is_in_other_table = False

    @property
    def is_within_output(self) -> bool:
        return self._form is not None

    def _keep_stretch(self) -> None:
        if self._form and self._stretch:
            self.forms.add(self._form)
            key = self._form.tool, self._form.is_json
            output = self.outputs.setdefault(key, Output(self._form.tool))
            output.add("".join(f"{line.removeprefix(self._margin or '')}\n" for line in self._stretch))
        self._stretch = []

    def _end_stretch(self, following: int = 0) -> None:
        """The last `following` unclaimed lines are the next stretch's."""
        self._stretch += self._after[: len(self._unclaimed) - following]
        self._keep_stretch()
        self._form, self._after = None, []

    def _take(self, line: str) -> None:
        indentation = line[: len(line) - len(line.lstrip())]
        self._margin = indentation if self._margin is None else min(indentation, self._margin, key=len)
        self.claimed += 1

    def _claim_back(self, form: Form, lines: Iterable[_Unclaimed]) -> None:
        """They go into the stretch. Those that are not the form's stay unread."""
        for line, is_logged in lines:
            self._stretch.append(line)
            if line.strip() and (form.claims(line) or (form.is_json and _UNQUOTED_JSON.match(line))):
                self._take(line)
                self.system_lines -= is_logged
                self.unread -= not is_logged
                if failure := self.failures.pop(line, None):
                    self._sorts[failure.sort] -= 1
                self._depth = _depth_after(line, self._depth)[0] if form.is_json else 0

    def _open(self, form: Form) -> None:
        lines = [each.line for each in self._unclaimed]
        start = (_start_of_json if form.is_json else _start_of_text)(lines, form)
        listed = []
        if self._form is GPU_LIST and form is GPU_BURN and not any("Link" in each for each in self._stretch):
            # gpu-burn starts with `nvidia-smi -L`. A list before that one is the user's own.
            first = max((n for n, each in enumerate(self._stretch) if each.lstrip().startswith("GPU 0:")), default=0)
            listed, self._stretch, self._after = self._stretch[first:], self._stretch[:first], []
            if not any(LISTS_A_GPU in each for each in self._stretch):
                self._stretch = []
        self._end_stretch(len(lines) - start)
        before = [] if form.is_json else lines[max(0, start - _BEFORE) : start]
        self._form, self._stretch, self._depth, self._margin = form, listed + before, 0, None
        self._claim_back(form, list(self._unclaimed)[start:])
        self._unclaimed.clear()

    def _claim(self, line: str) -> str:
        """Returns the rest of the line, if another output starts there."""
        assert self._form
        between = list(self._unclaimed)
        if len(between) > _AFTER + _BEFORE:
            self._stretch, between = self._stretch + self._after, between[-_BEFORE:]
        self._claim_back(self._form, between)
        self._after, rest = [], ""
        self._unclaimed.clear()
        if self._form.is_json:
            self._depth, rest = _depth_after(line, self._depth)
        self._stretch.append(line.removesuffix(rest))
        self._take(line)
        self._ends_in_output = True
        return rest

    def _starts_another_document(self, line: str) -> bool:
        if not (self._form and self._form.is_json and _OPENS_JSON.match(line)) or line.lstrip().startswith('"'):
            return False
        goes_on = self._stretch and self._stretch[-1].rstrip().endswith(("[", ",", ":"))
        return self._depth <= 0 or (line.startswith("{") and not goes_on)

    def _is_of_other_json(self, line: str) -> bool:
        """Of a document whose sign is still to come."""
        follows_json = self._unclaimed and re.match(JSON_LINE, self._unclaimed[-1].line.strip())
        return bool(
            _OPENS_JSON.match(line) or line.strip() == "[" or (follows_json and re.match(JSON_LINE, line.strip()))
        )

    def _is_own(self, line: str) -> bool:
        if self._form is None:
            return False
        if self._form.is_json:
            return self._form.claims(line) or (self._depth > 0 and _UNQUOTED_JSON.match(line) is not None)
        if self._is_of_other_json(line):
            return False
        if self._unclaimed and not line.strip("-= "):  # After foreign lines, a rule may open the next output.
            return False
        return self._form.claims(line) or (self._form is GPU_CSV and 0 < _commas(line) == self._commas)

    def _quotes(self, form: Form, whole: str, line: str, start: int) -> bool:
        """Whether an error within the line is only mentioned there. Otherwise a prefix stands before it."""
        if not (before := line[:start].rstrip()):
            return False
        is_early = form.may_be_early and (logs.SYSTEM_LINE.match(whole) or logs.KERNEL_LINE.match(whole))
        return bool(is_early or self._is_own(line) or not re.search(r"[:\]>|\dZ]$", before))

    def _add_failure(self, line: str, failure: Failure) -> None:
        if line not in self.failures and self._sorts[sort := failure.sort] < _MOST_FAILURES:
            self._sorts[sort] += 1
            self.failures[line] = failure

    def _leave(self, line: str, *, is_logged: bool = False) -> None:
        if len(self._after) < _AFTER:
            self._after.append(line)
        self._unclaimed.append(_Unclaimed(line, is_logged))

    def _follows_sign(self, form: Form, start: int, whole: str, line: str) -> bool:
        """Unless it is only quoted. It opens a stretch, but not if it is of the open one or an error of that tool."""
        if form.is_error and self._quotes(form, whole, line, start):
            return False
        is_own_error = form.is_error and self._form and self._form.tool == form.tool
        if form is not self._form and not is_own_error:
            self._open(form)
        self._commas = _commas(line)
        return True

    def _read(self, whole: str, line: str, words: Sequence[str]) -> str:
        if not line.strip():
            if self._unclaimed:
                self._leave("")
            elif self._form and self._stretch[-1:] != [""]:
                self._stretch.append("")
            return ""
        if self._starts_another_document(line):
            self._end_stretch()
        if self._is_in_other_table or LIKE_NVIDIAS_TABLE in line:
            self._is_in_other_table = line.lstrip().startswith(("|", "+"))
        sign = sign_in(line, () if self._is_in_other_table else words)
        if sign and self._follows_sign(*sign, whole, line):
            return self._claim(line)
        if not logs.KERNEL_LINE.match(line) and self._is_own(line):
            return self._claim(line)
        self._ends_in_output = False
        if logs.KERNEL_LINE.match(line) or logs.KERNEL_LINE.match(whole):
            self.has_kernel_lines = True
            return ""
        is_logged = logs.SYSTEM_LINE.match(whole) is not None
        self.system_lines += is_logged
        self.unread += not is_logged
        is_of_the_system = is_logged and logs.SYSTEM_LINE.match(line)  # And not of a script that writes into its log.
        if words and not is_of_the_system and (failure := failure_in(line)):
            self._add_failure(line, failure)
        self._leave(line, is_logged=is_logged)
        return ""

    def read(self, block: str, words: Sequence[str]) -> None:
        """Line by line. `words` are those of the signs and the failures in it."""
        self.scanner.feed(block)  # Whoever claims a line, an Xid in it counts.
        claimed = self.claimed
        for whole in block.removesuffix("\n").split("\n"):
            rest = self._read(whole, self._bare(whole), words)
            while rest:
                rest = self._read(rest, rest, words)
        if self.claimed == claimed and len(block) > LARGE:  # So much without a line of its own ends an output.
            self._end_stretch()
        elif len(self._stretch) > _LOOK_BACK:
            self._stretch, last = self._stretch[:-1], self._stretch[-1:]
            self._keep_stretch()
            self._stretch = last

    def count(self, block: Block) -> None:
        """For one with no output and no failure in it, or near it."""
        outline = block.outline
        self.scanner.feed(block.text, outline)
        self.has_kernel_lines = self.has_kernel_lines or logs.has_a_kernel_line(outline.text)
        not_logged = [
            line for line in block.others if not (logs.SYSTEM_LINE.match(line) or logs.KERNEL_LINE.match(line))
        ]
        self.system_lines += outline.count - sum(map(outline.repeats_of, not_logged))
        self.unread += sum(outline.repeats_of(line) for line in not_logged if line.strip())
        self._unclaimed.clear()
        self._ends_in_output = False

    def close(self) -> None:
        form, log = self._form, self.scanner.log
        is_near = self._ends_in_output or 0 < len(self._unclaimed) <= _AFTER
        self._end_stretch()
        self._unclaimed.clear()
        if form and is_near:
            self.outputs[form.tool, form.is_json].ends_mid_line = log.ends_mid_line
        if self._ends_in_output:
            log.ends_mid_line = False
