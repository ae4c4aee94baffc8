"""Remembers when each fault was first seen during a burn-in, so that it still counts when it has gone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import lapse, spoken_time
from pytest_gpuaccept.judge.finding import Finding
from pytest_gpuaccept.record.burn_in import Mark
from pytest_gpuaccept.record.model import Outcome

MOST_OF_A_KIND = 12  # For each check and outcome. A check's message has no room for more.


class Moment(NamedTuple):
    at_s: float  # Into the burn-in.
    utc: str

    def __str__(self) -> str:
        return f"{spoken_time(self.utc)}, {lapse(self.at_s)} into the burn-in"


class _Key(NamedTuple):
    fault: Fault | None
    subject: str | None
    outcome: Outcome


@dataclass
class _Sighting:
    finding: Finding  # As it read last, since its counts may grow.
    first: Moment | None  # None if it was there before the burn-in.
    evidence: tuple[str, ...]


def _is_a_fault(found: Finding) -> bool:
    """Whether a source can be read is for the last look to say."""
    return not found.needs and (found.outcome in ("failed", "warning") or bool(found.note))


def _key(found: Finding) -> _Key:
    return _Key(found.fault, found.subject, found.outcome)


def _faults_in(found: Finding) -> dict[_Key, Finding]:
    faults: dict[_Key, Finding] = {}
    for each in filter(_is_a_fault, found.parts or (found,)):
        alike = faults.setdefault(_key(each), each)
        if each.message not in alike.message:
            faults[_key(each)] = replace(alike, message=f"{alike.message} {each.message}")
    return faults


def with_remark(found: Finding, remark: str) -> Finding:
    return replace(found, message=f"{found.message} {remark}", note=found.note and f"{found.note} {remark}", parts=())


def _dated(sighting: _Sighting) -> Finding:
    found = sighting.finding.citing(*sighting.evidence)
    return with_remark(found, f"First seen at {sighting.first}.") if sighting.first else found


@dataclass
class Sightings:
    _by_check: dict[str, dict[_Key, _Sighting]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, check_id: str, found: Finding, moment: Moment | None, evidence: tuple[str, ...] = ()) -> bool:
        """One more look by that check. Returns whether it shows a new fault."""
        known, is_new = self._by_check[check_id], False
        for key, fault in _faults_in(found).items():
            if key in known:
                known[key].finding = fault
            elif sum(other.outcome == key.outcome for other in known) < MOST_OF_A_KIND:
                known[key], is_new = _Sighting(fault, moment, evidence), True
        return is_new

    def so_far(self) -> dict[str, list[Finding]]:
        """Of the checks that will not pass, by id."""
        return {
            check_id: [_dated(each) for each in known.values()]
            for check_id, known in self._by_check.items()
            if any(key.outcome != "passed" for key in known)
        }

    def marks(self) -> Iterator[tuple[Fault | None, Mark]]:
        """Each with its fault."""
        for check_id, known in self._by_check.items():
            for key, each in known.items():
                if each.first and key.outcome != "passed":
                    yield key.fault, Mark(*each.first, check_id)

    def with_last_look(self, check_id: str, last: Finding) -> list[Finding]:
        """All that the check has found, the earliest first."""
        if not (known := self._by_check.get(check_id)):
            return [last]
        now = _faults_in(last)
        still_shown = {(key.fault, key.subject) for key in now}
        could_see = not (last.needs or last.blocked or last.outcome == "error")
        findings = []
        for key, sighting in known.items():
            if key.outcome == "passed" and key not in now and (key.fault, key.subject) in still_shown:
                continue  # What was only noted has become worse.
            found = _dated(_Sighting(now.get(key, sighting.finding), sighting.first, sighting.evidence))
            is_gone = could_see and (key.fault, key.subject) not in still_shown
            findings.append(with_remark(found, "It no longer showed at the end.") if is_gone else found)
        findings += (each for each in last.parts or (last,) if not (_is_a_fault(each) and _key(each) in known))
        return [findings[0].citing(*findings[0].evidence, *last.evidence), *findings[1:]]
