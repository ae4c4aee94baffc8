"""Findings, and the worst of several."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import (
    Finding,
    Stop,
    error,
    failed,
    finding_of,
    not_examined,
    not_required,
    noted,
    passed,
    skipped,
    warning,
    worst,
    wrong_answers,
)
from pytest_gpuaccept.record.contract import Judged
from tests.helpers.judged_records import check

LOST = Fault("lost", "gpu3")
PASS, NOTE, SKIP = passed("P."), noted("N."), skipped("S.")
WARN, FAIL, ERROR = warning("image", "W."), failed("hardware", "F."), error("setup", "E.")
GAP = not_examined("dcgm", "G.")


@pytest.mark.parametrize(
    ("found", "outcome", "cause", "is_bad", "met"),
    [
        (PASS, "passed", None, False, [True]),
        (NOTE, "passed", None, False, [True]),
        (SKIP, "skipped", None, False, []),
        (WARN, "warning", "image", False, [False]),
        (FAIL, "failed", "hardware", True, [False]),
        (ERROR, "error", "setup", True, []),
        (GAP, "warning", "setup", False, []),
        (not_required("dcgm", "G."), "skipped", "setup", False, []),
        (wrong_answers("Wrong.", ""), "failed", "hardware", True, [False]),
    ],
)
def test_only_a_comparison_that_was_made_judges_a_clause(found, outcome, cause, is_bad, met):
    assert (found.outcome, found.cause, found.is_bad) == (outcome, cause, is_bad)
    assert found.judging("gpus.count", 7).clauses == tuple(Judged("gpus.count", "7", each) for each in met)


def test_a_finding_keeps_what_is_added_to_it():
    found = FAIL.judging("a", 1).judging("b", 2).about("fan").citing("x.log")

    assert ([each.key for each in found.clauses], found.subject, found.evidence) == (["a", "b"], "fan", ("x.log",))


def test_only_wrong_answers_are_marked_as_such():
    marks = ("blocked", "of_limit", "by_strictness", "by_siblings", "wrong_answers", "no_result")

    assert [mark for mark in marks if getattr(FAIL, mark)] == []
    assert [mark for mark in marks if getattr(wrong_answers("", ""), mark)] == ["wrong_answers"]


def test_what_is_not_examined_for_want_of_one_thing_is_one_fault():
    assert (GAP.message, GAP.needs, GAP.fault) == ("Not examined: G.", "dcgm", Fault("unexamined", detail="dcgm"))
    assert not_examined("dcgm", "G.", fault=LOST).fault == LOST


@pytest.mark.parametrize(
    ("found", "firm", "outcome"),
    [(FAIL, True, "failed"), (FAIL, False, "warning"), (ERROR, False, "error"), (PASS, False, "passed")],
)
def test_no_node_fails_on_an_unsourced_figure(found, firm, outcome):
    after = found.unless_unsourced(firm)

    assert (after.outcome, "unsourced" in after.message) == (outcome, outcome == "warning")


def test_a_stop_marks_its_finding_only_if_the_check_could_not_run():
    assert (Stop(FAIL).finding, str(Stop(FAIL))) == (FAIL, "F.")
    assert Stop(FAIL, blocked=True).finding.blocked
    assert (Stop(blocked=True).finding, str(Stop())) == (None, "")


def test_a_check_is_reported_elsewhere_without_its_fault():
    marks = {"wrong_answers": True, "no_result": True, "software_of": "host"}
    found = check("a.b[node]", "failed", cause="image", message="M.", action="A.", fault_key="gpu3:lost", **marks)

    assert finding_of(found) == Finding("failed", "M.", "image", "A.", **marks)


@pytest.mark.parametrize(
    ("findings", "outcome", "cause", "message", "parts"),
    [
        ([FAIL], "failed", "hardware", "F.", ()),
        ([PASS, FAIL], "failed", "hardware", "F.", ()),
        ([PASS, WARN, ERROR, FAIL], "failed", "hardware", "F. E. W.", (FAIL, ERROR, WARN)),
        ([WARN, ERROR], "error", "setup", "E. W.", (ERROR, WARN)),
        ([GAP, WARN], "warning", "image", "W. Not examined: G.", (WARN, GAP)),
        ([NOTE, WARN], "warning", "image", "W.", (WARN, NOTE)),
        ([SKIP, PASS, NOTE], "passed", None, "P. N.", (NOTE, SKIP)),
        ([SKIP], "skipped", None, "S.", ()),
        ([passed(""), PASS, PASS], "passed", None, "P.", ()),
        ([worst([WARN, ERROR]), FAIL], "failed", "hardware", "F. E. W.", (FAIL, ERROR, WARN)),
    ],
)
def test_the_worst_finding_leads_and_says_all_that_warns(findings, outcome, cause, message, parts):
    found = worst(findings)

    assert (found.outcome, found.cause, found.message, found.parts) == (outcome, cause, message, parts)


@pytest.mark.parametrize(("count", "end"), [(12, "11 12"), (13, "11 12 And 1 more."), (15, "11 12 And 3 more.")])
def test_twelve_messages_are_kept(count, end):
    assert worst(failed("hardware", str(n + 1)) for n in range(count)).message.endswith(end)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("wrong_answers", True),
        ("no_result", True),
        ("explanation", "It is busy."),
        ("note", "It is odd."),
        ("clauses", (Judged("gpus.count", "8", True),)),
    ],
)
def test_the_worst_finding_takes_over_the_marks_of_the_others_once(name, value):
    marked = replace(WARN, **{name: value})

    assert getattr(worst([FAIL, marked, marked]), name) == value
    assert getattr(worst([FAIL, WARN]), name) == getattr(FAIL, name)


def test_a_finding_may_be_shared_and_cannot_be_changed():
    with pytest.raises(AttributeError):
        failed("hardware", "Broken.").outcome = "passed"
