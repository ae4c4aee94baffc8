"""How findings count in a run, and what the record keeps of them."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.check_builder import CheckBuilder, check_of
from pytest_gpuaccept.judge.finding import error, failed, not_examined, not_required, passed, skipped, warning
from pytest_gpuaccept.record.contract import Judged
from pytest_gpuaccept.record.model import Check, Measurement, Remark

PASS, SKIP = passed("P."), skipped("S.")
WARN, FAIL, ERROR = warning("image", "W."), failed("hardware", "F."), error("setup", "E.")
GAP, OPTIONAL = not_examined("dcgm", "G."), not_required("dcgm", "G.")


def builder(**settings):
    return CheckBuilder("a.b[gpu0]", "gpu0", **settings)


def built(*findings, **settings):
    own = builder(**settings)
    for finding in findings:
        own.add(finding)
    return own.check()


@pytest.mark.parametrize(
    ("found", "settings", "outcome", "added"),
    [
        (WARN, {}, "warning", ""),
        (WARN, {"strict": True}, "failed", " Warnings fail in a strict run."),
        (WARN, {"strict": True, "fail_on_warnings": ["image"]}, "failed", " Warnings fail in a strict run."),
        (WARN, {"fail_on_warnings": ["image"]}, "failed", " This plan fails on warnings of the image."),
        (WARN, {"fail_on_warnings": ["hardware"]}, "warning", ""),
        (WARN, {"required": ["all"]}, "warning", ""),
        (GAP, {}, "warning", ""),
        (GAP, {"strict": True}, "error", " This run requires it."),
        (GAP, {"required": ["all"]}, "error", " This run requires it."),
        (GAP, {"required": ["dcgm"]}, "error", " This run requires it."),
        (GAP, {"required": ["bmc"]}, "warning", ""),
        (GAP, {"fail_on_warnings": ["setup"]}, "warning", ""),
        (OPTIONAL, {"strict": True, "required": ["all"]}, "skipped", ""),
        (OPTIONAL, {"required": ["dcgm"]}, "error", " This run requires it."),
        (replace(GAP, outcome="failed"), {"required": ["dcgm"]}, "failed", ""),
        (SKIP, {"strict": True, "required": ["all"]}, "skipped", ""),
        (PASS, {"strict": True}, "passed", ""),
        (ERROR, {"strict": True, "fail_on_warnings": ["setup"]}, "error", ""),
    ],
)
def test_strictness_and_the_plan_say_what_a_finding_counts_for(found, settings, outcome, added):
    counts = builder(**settings).add(found)

    assert (counts.outcome, counts.message) == (outcome, found.message + added)
    assert counts.by_strictness == (found is WARN and outcome == "failed")
    assert check_of("a.b[node]", found, **settings).outcome == outcome


@pytest.mark.parametrize(
    ("found", "cause"),
    [(FAIL, "image"), (warning("setup", ""), "image"), (ERROR, "setup"), (FAIL.blocking(), "hardware"), (PASS, None)],
)
def test_a_sites_cause_is_for_what_its_check_found_itself(found, cause):
    assert builder(cause="image").add(found).cause == cause


@pytest.mark.parametrize(
    ("found", "settings", "fails"),
    [
        (WARN, {}, False),
        (FAIL, {}, True),
        (ERROR, {}, True),
        (WARN, {"strict": True}, True),
        (WARN, {"fail_on_warnings": ["image"]}, True),
        (WARN, {"fail_on_warnings": ["hardware"]}, False),
    ],
)
def test_what_would_keep_the_node_from_being_accepted(found, settings, fails):
    assert builder(**settings).would_fail(found) == fails


@pytest.mark.parametrize(("is_waived", "goes_on"), [(None, False), (lambda _: False, False), (lambda _: True, True)])
def test_a_check_goes_on_only_under_a_waiver(is_waived, goes_on):
    assert builder(is_waived=is_waived).goes_on is goes_on


@pytest.mark.parametrize(
    ("found", "own", "cause", "action"),
    [
        (failed("hardware", "", "Reseat it."), "Call us.", "hardware", "Reseat it."),
        (WARN, "Call us.", "image", "Call us."),
        (ERROR, "", "setup", "Read the evidence, and run the check again."),
        (OPTIONAL, "Call us.", None, ""),
        (PASS, "Call us.", None, ""),
    ],
)
def test_only_trouble_has_a_cause_and_an_action(found, own, cause, action):
    check = built(found, action=own)

    assert (check.cause, check.action) == (cause, action)


def test_a_check_without_findings_passes():
    assert built() == Check("a.b[gpu0]", "gpu0", "passed")


def test_the_record_keeps_the_marks_of_a_finding():
    marks = {"blocked": True, "wrong_answers": True, "no_result": True, "software_of": "host", "needs": "dcgm"}
    marks |= {"explanation": "Busy.", "command": "run", "note": "Odd."}
    found = replace(FAIL.judging("key", 1), fault=Fault("lost", "gpu0"), switch="s1", **marks)
    check = built(found, title="Title", part="Part", cut_short=True)

    assert {name: getattr(check, name) for name in marks} == marks
    assert (check.fault_key, check.switches, check.clauses) == ("gpu0:lost", ("s1",), [Judged("key", "1", False)])
    assert (check.title, check.part, check.cut_short, check.not_examined) == ("Title", "Part", True, True)


def test_evidence_and_switches_of_all_findings_are_listed_once():
    check = built(replace(FAIL, switch="s1").citing("a"), replace(WARN, switch="s2").citing("a", "b"), ERROR)

    assert (check.evidence, check.switches) == (["a", "b"], ("s1", "s2"))


@pytest.mark.parametrize(
    ("findings", "besides"),
    [
        ([WARN], None),
        ([replace(FAIL, of_limit=True), PASS, SKIP], []),
        (
            [replace(PASS, of_limit=True), replace(WARN, by_siblings=True, action="A.", fault=Fault("slow"))],
            [Remark("warning", "W.", "image", "A.", "slow", by_siblings=True)],
        ),
    ],
)
def test_what_was_found_besides_a_limit_is_kept_apart(findings, besides):
    assert built(*findings).besides_limits == besides


def test_long_texts_are_cut_at_4000_characters():
    check = built(replace(FAIL, message="m" * 4001, note="n" * 4001), replace(PASS, of_limit=True))

    assert len(check.message) == len(check.note) == len(check.besides_limits[0].message) == 4000


@pytest.mark.parametrize(("check_id", "whose"), [("fleet.speed[node]", "node"), ("fabric.link[n1+n2]", "fleet")])
def test_a_fleets_check_is_a_nodes_or_its_own(check_id, whose):
    entry = Measurement("site.fan", 1, "")
    check = check_of(check_id, WARN, measurements=[entry])

    assert (check.component, check.outcome, check.measurements) == (whose, "warning", [entry])
