"""What stands before the lines: the host that pdsh or clush names, a rank, a time, or anything else.

`State: Active` looks just like the line of a host named State. So a prefix is believed only once it has stood before
something known: the sign of a tool, a line of the kernel's, or a shell's error.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache

from pytest_gpuaccept.importing.reading import failures, logs
from pytest_gpuaccept.importing.reading.block import Block
from pytest_gpuaccept.importing.reading.forms import NCCL_TESTS, sign_in
from pytest_gpuaccept.parsers import bug_report
from pytest_gpuaccept.parsers.blocks import words_in
from pytest_gpuaccept.parsers.lines import CLOCK, without_prefixes
from pytest_gpuaccept.spec.hosts import MAX_HOSTS, expand, shape_of

# A label is a file as grep names it, a host, a device or a pod. Each one's lines are read apart from the others'.
_FILE = r"[\w./-]+\.(?:log|txt|out|json|xml)|(?!/dev/)[\w./-]*/[\w.-]+"
_HOST_LIST = r"[\w.-]+(?:\[\d+[,-][\d,-]+\][\w.-]*|,[A-Za-z][\w.-]*)+"
_POD = r"\[[\w.:@-]+/[\w./:@-]+\]"
_LABEL = rf"(?:({_FILE}):|(?:\[?{CLOCK}\]? )?(?:([\w./@-]+|{_HOST_LIST}):|({_POD})| +(\d+):)(?: |$))"
_LABELLED = re.compile(_LABEL, re.MULTILINE)
_NO_LABELS = re.compile(
    r"(?:\S*/|-)?(?:ba|z|da|k|c|s)?sh|kernel|NVRM|NVML|sudo|clush|pdsh@.*|(?i:error|warning)|.*\.sh"
)
_RULE, _NAMES = r"-{15,16} *\n", r"(\S+)(?: \(\d+\))? *\n"
_GATHERED = rf"{_RULE}{_NAMES}{_RULE}"  # Of `clush -b` and dshbak.
_HALF_A_HEADING = re.compile(rf"^(?:{_GATHERED}|({_RULE}(?:{_NAMES})?))\Z", re.MULTILINE)
# What stands above each node's output, by a word that it holds. One that tells of a failure is a line of that output.
_HEADINGS = {
    "-" * 15: _GATHERED,
    " | ": r"(?=(\S+) \| (?:CHANGED|SUCCESS|FAILED|UNREACHABLE))(?:.* >>\n)?",  # Ansible
    "] ": r"(?=\[\d+\] [\d:]{8} \[(?:SUCCESS|FAILURE)\] (?:\S+@)?([\w.-]+))(?:.*SUCCESS.*\n)?",  # pssh
    "==> ": r"==> (\S+) <==\n",  # head and tail
}
# These count only for a host that is expected: a name alone, and a prompt.
_OF_A_LISTED_HOST = r"[^\w\n]{0,40}(?:(?i:host|node)\W{1,3})?(\w[\w.-]*)[^\w\n]{0,40}\n|(?=\[?\w+@([\w.-]+)[: ].*[#$] )"
_MOST_PREFIXES, _STRAY_LINES = 16, 3


def _label_of(line: str) -> tuple[str, str]:
    """With the rest of the line."""
    if (found := _LABELLED.match(line)) and not _NO_LABELS.fullmatch(label := "".join(found.groups(""))):
        return label, line[found.end() :]
    return "", line


@lru_cache(maxsize=MAX_HOSTS)
def is_a_file(source: str) -> bool:
    return re.fullmatch(_FILE, source) is not None


def hosts_in(source: str) -> tuple[str, ...]:
    """A heading or a remark of clush may name several."""
    try:
        return expand(source)
    except ValueError:
        return ()


def with_whole_headings(blocks: Iterable[str]) -> Iterator[str]:
    """The last lines of a block go to the next one, if they may be the start of a heading."""
    half = ""
    for each in blocks:
        block = half + each
        found = _HALF_A_HEADING.search(block, max(0, len(block) - 4096))
        half = (found[2] or "") if found else ""
        yield block.removesuffix(half)
    yield half


class Prefixes:
    """Of one file."""

    def __init__(self, expected: Collection[str] = ()) -> None:
        self._expected = frozenset(expected)
        self._labels: set[str] = set()
        self._shapes: set[str] = set()  # Of the labels. Where n1 is one, so is n2.
        self._ranks: set[str] = set()
        self._others: dict[str, re.Pattern[str]] = {}
        self._heading = ""

    def _add_label(self, label: str) -> None:
        """srun's ranks are read apart only once two of them have printed an output."""
        self._ranks.update([label] if label.isdecimal() else ())
        if label and (not label.isdecimal() or len(self._ranks) > 1):
            self._labels.add(label)
            self._shapes.add(shape_of(label))

    def _is_label(self, label: str) -> bool:
        return label in self._labels or label in self._expected or shape_of(label) in self._shapes

    def _learn_other(self, before: str, neighbours: Sequence[str]) -> None:
        """A line of prose may end in a sign too, but the lines around it start otherwise."""
        pattern = re.sub(r"(?:\\ )*\d+", r" *\\d+", re.escape(before.rstrip()))
        pattern += r"(?: |$|(?=\t))" if before.rstrip()[-1].isalnum() else " ?"
        if pattern in self._others or len(self._others) >= _MOST_PREFIXES:
            return
        if any(re.match(pattern, without_prefixes(_label_of(line)[1])) for line in neighbours):
            self._others[pattern] = re.compile(pattern)

    def _learn_from(self, line: str, earlier: str, later: str, words: Sequence[str]) -> None:
        label, rest = _label_of(line)
        rest = without_prefixes(rest)
        form, start = sign_in(rest, words) or (None, rest.find(bug_report.START))
        if start < 0:
            failure = failures.failure_in(rest)
            if failure and failure.kind != "gpu" and not is_a_file(label) and not label.isdecimal():
                self._add_label(label)
            return
        if form and form.tool == NCCL_TESTS and (label.isdecimal() or sign_in(line, words) == (form, 0)):
            return  # The ranks of one job print one log, and nccl-tests itself puts the host before its errors.
        before = re.split(r'\[?\{|"', rest[:start])[0][:200]
        is_one_line = form is not None and (form.is_error or rest.endswith("}"))
        if not before.strip() and (is_one_line or not later or _LABELLED.match(later)):
            self._add_label(label)
        elif before.strip() and not (form and form.is_error):
            self._learn_other(before, (earlier, later))

    def _has_new_labels(self, block: Block) -> bool:
        labels = map(_label_of, block.others)
        new = [rest for label, rest in labels if label and not self._is_label(label)]
        return bool(new and self._labels) or any(map(logs.KERNEL_LINE.match, new))

    def learn(self, block: Block) -> None:
        if not block.words and not self._has_new_labels(block):
            return
        lines = [line for line in block.text.splitlines() if line.strip()]
        for n, line in enumerate(lines):
            label, rest = _label_of(line)
            if label and logs.KERNEL_LINE.match(rest):
                self._add_label(label)
            if any(word in line for word in block.words):
                self._learn_from(line, lines[n - 1] if n else "", "".join(lines[n + 1 : n + 2]), block.words)
        # Where every line has a label, a host that printed nothing known is one too.
        if self._labels and sum(not _LABELLED.match(line) for line in lines) <= _STRAY_LINES < len(lines):
            labels = [_label_of(line)[0] for line in lines]
            if 2 * sum(map(self._is_label, labels)) > len(labels):
                self._labels.update(label for label in labels if label and not label.istitle())

    def _headings(self, block: Block) -> list[tuple[int, int, str]]:
        """Each with its start, its end and its name."""
        patterns = [_HEADINGS[word] for word in words_in("\n".join(block.others), _HEADINGS)]
        found = [
            (*each.span(), each[1])
            for pattern in patterns
            for each in re.finditer(f"(?m)^{pattern}", block.text)
            if hosts_in(each[1]) or is_a_file(each[1])
        ]
        if len(self._expected) > 1 and not found and block.others:
            named = (
                (*each.span(), each[1] or each[2]) for each in re.finditer(f"(?m)^(?:{_OF_A_LISTED_HOST})", block.text)
            )
            found = [each for each in named if each[2] in self._expected]
        return sorted(found)

    def _by_heading(self, block: Block) -> Iterator[tuple[str, str]]:
        at = 0
        for start, end, name in self._headings(block):
            yield self._heading, block.text[at:start]
            self._heading, at = name, end
        yield self._heading, block.text[at:]

    def _source_of(self, line: str, heading: str) -> tuple[str, str]:
        head, _, rest = line.partition(": ")
        if head in self._labels and not heading and not is_a_file(head):  # As below, but quick.
            return head, rest
        if remark := failures.REMARK.match(line):
            return remark[1], line
        label, rest = _label_of(line)
        if label and self._is_label(label) and (not heading or (hosts_in(label) and not label.isdecimal())):
            self._labels.add(label)
            return label, rest
        if len(self._expected) > 1 and (logged := logs.SYSLOG_HOST.match(line)) and logged[1] in self._expected:
            return logged[1], line
        return heading, line

    def sources(self, block: Block) -> Iterator[tuple[str, str]]:
        """Its stretches in order, each with the label or the heading that it stands under, and without that."""
        has_labels = self._labels or self._expected or any(map(failures.REMARK.match, block.others))
        for heading, text in self._by_heading(block):
            if not has_labels:
                yield heading, text
                continue
            *lines, last = text.split("\n")
            by_source = defaultdict(list)
            for line in [f"{line}\n" for line in lines] + [last]:
                source, rest = self._source_of(line, heading)
                by_source[source].append(rest)
            yield from ((source, "".join(own)) for source, own in by_source.items())

    def bare(self, line: str) -> str:
        """Without a time, a rank, or another prefix that is no label."""
        line = without_prefixes(line)
        for pattern in self._others.values():
            if found := pattern.match(line):
                return without_prefixes(line[found.end() :])
        return line

    def bare_lines(self, block: str) -> str:
        return "\n".join(map(self.bare, block.split("\n"))) if self._others else block
