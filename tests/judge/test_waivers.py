"""When a waiver holds, and what is said of one that does not."""

from datetime import date

import pytest

from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.judge.waivers import granted, remarks, today, unambiguous, unwaived, waived, waived_record
from pytest_gpuaccept.record.model import Measurement, Remark, Waived
from pytest_gpuaccept.spec.values import Quantity
from pytest_gpuaccept.spec.waivers import Waiver, WaiverEntry
from tests.helpers.judged_records import check, record

DAY = date(2030, 1, 1)
ID = "pcie.link[gpu3]"


def waiver(pattern=ID, node="n1", expires="2030-01-31", origin="w.yaml:2", **bounds):
    typed = {key: Quantity(bound) for key, bound in bounds.items()}
    return Waiver(WaiverEntry((node,), pattern, "On order", "Operations", expires, **typed), origin)


def rate(value, **limit):
    return Measurement("pcie.h2d", value, "GB/s", min=20, judged=True, **limit)


def latency(value):
    return Measurement("memory.latency", value, "ns", max=100, judged=True, higher_is_better=False)


def assert_objection(found, given, why):
    """None where the waiver holds."""
    after = waived(found, [given], "n1", DAY)
    said = remarks([given], {"n1": [after]}, DAY)
    if why is None:
        assert (after.outcome, said) == ("waived", [])
    else:
        assert after == found and f"does not cover {found.id}: {why}" in said[0]


@pytest.mark.parametrize(
    ("entries", "bounds", "why"),
    [
        ([rate(12)], {"min": "12 GB/s"}, None),
        ([rate(11.99)], {"min": "12 GB/s"}, "pcie.h2d 11.99 GB/s is beyond"),
        ([rate(12)], {"min": "12000 MB/s"}, None),
        ([rate(11.99)], {"min": "12000 MB/s"}, "pcie.h2d 11.99 GB/s is beyond"),
        ([rate(12)], {"max": "15 GB/s"}, "pcie.h2d needs a 'min'"),
        ([rate(12)], {"min": "1 TFLOPS"}, "its bound does not fit pcie.h2d"),
        ([rate(15)], {"min": "12 GB/s", "max": "15 GB/s"}, None),
        ([rate(15.01)], {"min": "12 GB/s", "max": "15 GB/s"}, "pcie.h2d 15.01 GB/s is beyond"),
        ([latency(150)], {"max": "150 ns"}, None),
        ([latency(150.1)], {"max": "150 ns"}, "memory.latency 150.1 ns is beyond"),
        ([latency(150)], {"min": "1 ns"}, "memory.latency needs a 'max'"),
        ([latency(9999)], {}, None),
        ([rate(31, max=30)], {"max": "31 GB/s"}, None),
        ([rate(32, max=30)], {"max": "31 GB/s"}, "pcie.h2d 32 GB/s is beyond"),
        ([rate(31, max=30)], {"min": "12 GB/s"}, "pcie.h2d needs a 'max'"),
        ([rate(30, max=30)], {"min": "12 GB/s"}, None),
        ([rate(12, max=30)], {"min": "12 GB/s"}, None),
        ([rate(12), rate(11)], {"min": "12 GB/s"}, "pcie.h2d 11 GB/s is beyond"),
        ([rate(12), latency(50)], {"min": "12 GB/s"}, None),
        ([rate(25)], {"min": "26 GB/s"}, "pcie.h2d 25 GB/s is beyond"),
        ([], {"min": "12 GB/s"}, "it has a bound, and the check measured no value"),
        ([], {"max": "12 GB/s"}, "it has a bound, and the check measured no value"),
        ([Measurement("wear.pcie_replays", 3, "replays")], {"min": "1"}, "it has a bound, and the check measured no"),
    ],
)
def test_a_waiver_holds_only_within_its_bounds(entries, bounds, why):
    assert_objection(check(ID, "failed", measurements=entries), waiver(**bounds), why)


@pytest.mark.parametrize(
    ("other", "bounds", "why"),
    [
        (Remark("failed", ""), {"min": "12 GB/s"}, "it has a bound, and the check also failed on something else"),
        (Remark("failed", ""), {}, None),
        (Remark("warning", ""), {"min": "12 GB/s"}, None),
        (Remark("failed", "", by_strictness=True), {"min": "12 GB/s"}, None),
        (Remark("failed", "", by_siblings=True), {"min": "12 GB/s"}, None),
        (Remark("error", ""), {}, "what could not be measured"),
    ],
)
def test_a_waiver_with_a_bound_covers_no_other_failure(other, bounds, why):
    assert_objection(check(ID, "failed", measurements=[rate(12)], besides_limits=[other]), waiver(**bounds), why)


@pytest.mark.parametrize(
    ("found", "why"),
    [
        (check(ID, "failed"), None),
        (check(ID, "warning"), None),
        (check(ID, "failed", fault_key="gpu3:pcie"), None),
        (check(ID, "error"), "what could not be measured"),
        (check(ID, "failed", blocked=True), "what could not be measured"),
        (check(ID, "warning", not_examined=True), "what could not be measured"),
        (check(ID, "failed", no_result=True), "what could not be measured"),
        (check(ID, "failed", fault_key="gpu3:lost"), "what could not be measured"),
        (check(ID, "failed", measurements=[rate(12), rate(None)]), "what could not be measured"),
        (check(ID, "failed", wrong_answers=True), "wrong answers"),
        (check("dcgm.diag[gpu3-memory]", "failed", cause="hardware"), "wrong answers"),
        (check("dcgm.diag[gpu3-memtest]", "failed", cause="hardware"), "wrong answers"),
        (check("dcgm.diag[gpu3-memory]", "failed", cause="image"), None),
        (check("dcgm.diag[gpu3-memory]", "warning", cause="hardware"), None),
        (check("dcgm.diag[gpu3-pcie]", "failed", cause="hardware"), None),
        (check("site.diag[gpu3-memory]", "failed", cause="hardware"), None),
    ],
)
def test_no_waiver_covers_wrong_answers_or_what_was_not_measured(found, why):
    assert_objection(found, waiver(found.id), why)


@pytest.mark.parametrize(
    ("outcome", "given", "says"),
    [
        ("failed", waiver(expires="2029-12-31"), "expired on 2029-12-31, and waives nothing."),
        ("failed", waiver(node="n2", expires="2029-12-31"), "expired on 2029-12-31, and waives nothing."),
        ("failed", waiver(node="n2"), "is unused: no such node here."),
        ("failed", waiver("pcie.link[gpu2]"), "is unused: no such check found anything."),
        ("passed", waiver(), "is unused: nothing there needs it."),
        ("skipped", waiver(), "is unused: nothing there needs it."),
    ],
)
def test_a_waiver_that_waives_nothing_is_named(outcome, given, says):
    found, entry = check(ID, outcome), given.declared

    assert waived(found, [given], "n1", DAY) == found
    assert remarks([given], {"n1": [found]}, DAY) == [
        f"The waiver of {entry.check} on {entry.node[0]} (w.yaml:2) {says}"
    ]


def test_a_waiver_holds_on_its_last_day_in_utc():
    assert_objection(check(ID, "failed"), waiver(expires="2030-01-01"), None)
    assert utc()[:10] <= today().isoformat() <= utc()[:10]


def test_a_remark_names_three_checks_of_the_waivers_own_nodes():
    checks = {"n1": [check(f"a.b[gpu{n}]", "error") for n in range(4)], "n2": [check("a.b[gpu7]", "error")]}

    assert "cover a.b[gpu0], a.b[gpu1], a.b[gpu2] and 1 more:" in remarks([waiver("a.b")], checks, DAY)[0]


def test_the_first_waiver_that_holds_is_stored_and_the_next_is_unused():
    given = [waiver(min="13", origin="first"), waiver(min="12", max="15", origin="second"), waiver(origin="third")]
    after = waived(check(ID, "warning", measurements=[rate(12)], consequence_of="a.b[node]"), given, "n1", DAY)

    assert after.waiver == Waived("On order", "Operations", "2030-01-31", "second", "12", "15", "warning")
    assert after.consequence_of is None
    assert [line.partition("(")[2] for line in remarks(given[1:], {"n1": [after]}, DAY)] == [
        "third) is unused: nothing there needs it."
    ]


@pytest.mark.parametrize("outcome", ["failed", "warning"])
def test_a_withdrawn_waiver_gives_the_outcome_back(outcome):
    found = check(ID, outcome)
    after = waived(found, [waiver()], "n1", DAY)

    assert unwaived(after) == waived(after, [], "n1", DAY) == unwaived(found) == found


@pytest.mark.parametrize("bounds", [{}, {"min": "12"}, {"min": "12", "max": "15"}])
def test_a_stored_waiver_stays_in_force_with_its_bounds(bounds):
    after = waived(check(ID, "failed", measurements=[rate(12)]), [waiver(**bounds)], "n1", DAY)

    assert granted([check("a.b[node]"), after], "n1") == [waiver(**bounds)]


@pytest.mark.parametrize(
    ("pattern", "own", "is_ambiguous"),
    [
        ("pcie.host_to_device", "site_pcie.host_to_device[gpu3]", True),
        ("pcie.host_to_device[gpu3]", "site_pcie.host_to_device[gpu3-x]", True),
        ("pcie.host_to_device[gpu2]", "site_pcie.host_to_device[gpu3]", False),
        ("pcie.*", "site_pcie.host_to_device[gpu3]", False),
        ("site_pcie.host_to_device", "site_pcie.host_to_device[gpu3]", False),
        ("pcie.host_to_device", "pcie.host_to_device[gpu3]", False),
        ("rack.fan", "site_rack.fan[node]", False),
    ],
)
def test_a_waiver_that_may_mean_a_shipped_check_or_the_sites_waives_neither(pattern, own, is_ambiguous):
    given = [waiver(pattern)]

    assert (not unambiguous(given, [own])) == is_ambiguous
    assert (f"which is called {own}" in remarks(given, {"n1": [check(own)]}, DAY)[0]) == is_ambiguous


@pytest.mark.parametrize(("before", "after"), [(1, 0), (10, 0), (2, 2), (4, 4)])
def test_a_waiver_draws_the_verdict_again_but_an_interrupted_run_keeps_its_code(before, after):
    run = record(check(ID, "failed"), verdict="rejected", exit_code=before)
    again = waived_record(run, [waiver()], DAY)

    assert (again.verdict, again.exit_code, run.verdict) == ("accepted", after, "rejected")
    assert waived_record(run, [], DAY) is run


def test_the_consequence_of_a_waived_finding_becomes_a_finding():
    follows = check("pcie.speed[gpu3]", "failed", fault_key="gpu3:pcie", consequence_of=ID)
    again = waived_record(record(check(ID, "failed", fault_key="gpu3:pcie"), follows), [waiver()], DAY)

    assert (again.verdict, again.checks[1].consequence_of) == ("rejected", None)
