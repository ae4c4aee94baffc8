"""Faults that were seen during a burn-in."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import error, failed, not_examined, noted, passed, skipped, warning, worst
from pytest_gpuaccept.judge.sightings import Moment, Sightings, with_remark
from pytest_gpuaccept.record.burn_in import Mark

HEAT = Fault("hot", "gpu0")
EARLY, LATE = Moment(61, "2030-01-01T10:00:00Z"), Moment(600, "2030-01-01T10:09:00Z")
SEEN = "First seen at 2030-01-01 10:00:00 UTC, 1 min 1 s into the burn-in."
GONE = "It no longer showed at the end."
FAIL, WARN = failed("hardware", "F.", fault=HEAT), warning("hardware", "W.", fault=HEAT)
NOTE, PASS, ERROR = replace(noted("N."), fault=HEAT), passed("P."), error("setup", "E.")
OTHER, GAP = failed("hardware", "O."), not_examined("bmc", "G.")


def after(*findings, moment=EARLY):
    sightings = Sightings()
    for found in findings:
        sightings.add("a.b", found, moment)
    return sightings


@pytest.mark.parametrize(
    ("before", "found", "is_new"),
    [
        ([], FAIL, True),
        ([], WARN, True),
        ([], NOTE, True),
        ([], PASS, False),
        ([], ERROR, False),
        ([], GAP, False),
        ([], skipped("S."), False),
        ([FAIL], replace(FAIL, message="Twice."), False),
        ([FAIL], FAIL.about("fan"), True),
        ([FAIL], OTHER, True),
        ([WARN], FAIL, True),
        ([FAIL], worst([FAIL, WARN]), True),
        ([FAIL.about(str(n)) for n in range(11)], FAIL, True),
        ([FAIL.about(str(n)) for n in range(12)], FAIL, False),
        ([FAIL.about(str(n)) for n in range(12)], WARN, True),
    ],
)
def test_a_fault_is_new_once_and_twelve_of_a_kind_are_kept(before, found, is_new):
    assert after(*before).add("a.b", found, LATE) is is_new


def test_a_fault_keeps_its_first_time_and_evidence_and_its_last_words():
    sightings = Sightings()
    sightings.add("a.b", FAIL, EARLY, ("first.log",))
    sightings.add("a.b", replace(FAIL, message="Twice."), LATE, ("second.log",))

    assert sightings.so_far() == {"a.b": [replace(FAIL, message=f"Twice. {SEEN}", evidence=("first.log",))]}
    assert sightings.with_last_look("a.b", FAIL.citing("last.log"))[0].evidence == ("first.log", "last.log")


@pytest.mark.parametrize(
    ("found", "moment", "messages", "is_marked"),
    [
        (FAIL, EARLY, [f"F. {SEEN}"], True),
        (FAIL, None, ["F."], False),
        (NOTE, EARLY, [], False),
        (worst([NOTE, WARN]), EARLY, [f"W. {SEEN}", f"N. {SEEN}"], True),
        (worst([FAIL, FAIL, replace(FAIL, message="Also.")]), None, ["F. Also."], False),
    ],
)
def test_only_what_began_in_the_burn_in_and_will_not_pass_is_marked(found, moment, messages, is_marked):
    sightings = after(found, moment=moment)

    assert [each.message for each in sightings.so_far().get("a.b", [])] == messages
    assert list(sightings.marks()) == [(HEAT, Mark(61, "2030-01-01T10:00:00Z", "a.b"))] * is_marked


@pytest.mark.parametrize(
    ("before", "last", "messages"),
    [
        ([], worst([FAIL, WARN]), ["F. W."]),
        ([FAIL], replace(FAIL, message="Now."), [f"Now. {SEEN}"]),
        ([FAIL], PASS, [f"F. {SEEN} {GONE}", "P."]),
        ([FAIL], OTHER, [f"F. {SEEN} {GONE}", "O."]),
        ([FAIL], worst([FAIL, OTHER]), [f"F. {SEEN}", "O."]),
        ([FAIL], WARN, [f"F. {SEEN}", "W."]),
        ([FAIL], ERROR, [f"F. {SEEN}", "E."]),
        ([FAIL], GAP, [f"F. {SEEN}", "Not examined: G."]),
        ([FAIL], OTHER.blocking(), [f"F. {SEEN}", "O."]),
        ([WARN], replace(GAP, fault=HEAT), [f"W. {SEEN}", "Not examined: G."]),
        ([NOTE], NOTE, [f"N. {SEEN}"]),
        ([NOTE], PASS, [f"N. {SEEN} {GONE}", "P."]),
        ([NOTE], FAIL, ["F."]),
        ([NOTE, WARN, FAIL], FAIL, [f"W. {SEEN}", f"F. {SEEN}"]),
    ],
)
def test_a_fault_still_counts_at_the_last_look(before, last, messages):
    assert [each.message for each in after(*before).with_last_look("a.b", last)] == messages


def test_a_remark_is_added_to_the_note_too():
    found = with_remark(worst([NOTE, WARN]), "R.")

    assert (found.message, found.note, found.parts) == ("W. R.", "N. R.", ())
    assert with_remark(WARN, "R.").note is None
