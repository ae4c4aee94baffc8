"""What the first screen of a node's page says: the findings, each with its parts, and the headline figures."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_gpuaccept.core.text import brief, some
from pytest_gpuaccept.judge.measurement import misses
from pytest_gpuaccept.record.headlines import Headline, headlines
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.reports import rerun, wording
from pytest_gpuaccept.reports.charts import axis_top, limits_of
from pytest_gpuaccept.reports.part_states import State, part_at_fault, shares_the_finding, state_of
from pytest_gpuaccept.reports.plain_names import plain_name
from pytest_gpuaccept.spec.hosts import fold

_THE_NODE = "the node"


class Subject(NamedTuple):
    """One of the parts of a finding."""

    name: str
    identity: str
    found: str  # What was found on it, unless the finding's message says so.


class Card(NamedTuple):
    """The findings of one check that have the same next step."""

    checks: list[Check]
    parts: str
    message: str
    subjects: list[Subject]
    command: str
    sources: list[str]  # Of the limits that were missed.
    evidence: list[str]
    consequences: list[Check]

    @property
    def mark(self) -> str:
        return state_of(self.checks).mark

    @property
    def is_wordy(self) -> bool:
        return any(len(subject.found) > 20 for subject in self.subjects)


class Gauge(NamedTuple):
    """A headline figure. Its places are in percent of the scale."""

    name: str
    entry: Measurement
    where: str
    state: State
    length: int
    others: list[int]  # The figures of the other parts.
    limits: list[tuple[str, int]]


def _missed(check: Check) -> list[Measurement]:
    return [entry for entry in check.measurements if any(misses(entry))]


def _message(check: Check) -> str:
    """With the metric in plain words, and without the source of its limit, which is a fold away."""
    message = check.message
    for entry in check.measurements:
        message = message.replace(f" ({entry.source})", "") if entry.source else message
        message = message.replace(f"{entry.metric} {entry}", f"{plain_name(entry.metric)}: {entry}")
    if check.is_behind_siblings and len(check.performance) == 1 and not _missed(check):
        [entry] = check.performance
        return f"{plain_name(entry.metric)}: {entry}. {message}"  # The message does not say at what it is slow.
    return message


def _identity(check: Check, node: NodeIdentity) -> str:
    """By what a technician finds the part. Where there is a serial, the UUID is left to the table of GPUs."""
    gpu = next((gpu for gpu in node.gpus if gpu.name == check.component), None)
    nic = next((nic for nic in node.nics if nic.name == check.component), None)
    words = check.part.split(", ")
    if gpu and gpu.serial and gpu.uuid in words:
        words = [word for word in reversed(words) if word != gpu.uuid]
    if nic and nic.guid:
        words.append(f"GUID {nic.guid}")
    if (part := gpu or nic) and part.slot:
        words.append(f"slot {part.slot}")
    if check.component == "node" and not check.part and check.cause == "hardware" and node.chassis_serial:
        words.append(f"chassis serial {node.chassis_serial}")
    return ", ".join(filter(None, words))


def _name(check: Check) -> str:
    if check.asks_for_a_run:
        return "an earlier run"
    return part_at_fault(check) or {"image": "the image", "setup": "the set-up"}.get(check.cause or "", _THE_NODE)


def _subjects(checks: Sequence[Check], node: NodeIdentity) -> list[Subject]:
    are_alike = len({_message(check) for check in checks}) == 1
    subjects = []
    for check in checks:
        found = ", ".join(map(str, _missed(check)))
        if not found or check.explanation != checks[0].explanation:
            found = "" if check is checks[0] else _message(check)
        subjects.append(Subject(_name(check), _identity(check, node), "" if are_alike else found))
    return list(dict.fromkeys(subjects))


def _names(subjects: Iterable[Subject]) -> str:
    """Many are folded, as in gpu[0-7]."""
    names = list(dict.fromkeys(subject.name for subject in subjects))
    are_numbered = all(re.fullmatch(r"\w+\d", name) for name in names)
    return brief(fold(names), 80) if len(names) > 4 and are_numbered else some(names, 6)


def _card(findings: list[Check], record: Record) -> Card:
    checks, consequences = list(findings), list[Check]()
    for finding in findings:
        for check in record.consequences(finding):
            is_alike = shares_the_finding(check, finding) and check.action == finding.action
            (checks if is_alike else consequences).append(check)
    subjects, message = _subjects(checks, record.node), _message(checks[0])
    if any(subject.found for subject in subjects):
        message = f"{subjects[0].name}: {message}"
    return Card(
        checks,
        _names(subjects),
        message,
        subjects,
        rerun.command(record, findings),
        list(dict.fromkeys(entry.source for check in checks for entry in _missed(check) if entry.source)),
        list(dict.fromkeys(path for check in checks for path in check.evidence)),
        consequences,
    )


def cards(findings: Iterable[Check], record: Record) -> list[Card]:
    """The order stays."""
    alike = defaultdict(list)
    for check in findings:
        alike[check.name, check.status, check.cause, check.action, wording.waiver(check)].append(check)
    return [_card(own, record) for own in alike.values()]


def parts_to_see(shown: Sequence[Card]) -> str:
    """Those of the worst findings. Nothing, if the heading of the only finding names them just below."""
    worst = [card for card in shown if card.checks[0].is_bad] or [card for card in shown if card.checks[0].warns]
    of_parts = (card for card in worst if card.checks[0].cause == "hardware")
    subjects = (subject for card in of_parts for subject in card.subjects if subject.name != _THE_NODE)
    return _names(subjects) if len(shown) > 1 else ""


def _gauge(line: Headline, values: Sequence[float]) -> Gauge:
    entry, limits = line.entry, limits_of(line.entry)
    top = axis_top([*values, *(limit for _, limit in limits)])

    def place(value: float) -> int:
        return max(0, round(100 * value / top))

    length, state = place(entry.value or 0), state_of([line.check])
    where = f"{line.check.component}, lowest of {line.parts}" if line.parts > 1 else line.check.component
    return Gauge(
        plain_name(entry.metric),
        entry,
        "" if where == "node" else where,
        State(state.kind, line.check.status) if state.words else State("passed" if entry.judged else "unknown"),
        length,
        sorted(set(map(place, values)) - {length}),
        [(kind, place(limit)) for kind, limit in limits],
    )


def gauges(record: Record) -> list[Gauge]:
    values = defaultdict(list)
    for _, entry in record.measurements:
        if entry.value is not None:
            values[entry.metric].append(entry.value)
    return [_gauge(line, values[line.entry.metric]) for line in headlines(record)]
