"""From checks to a verdict, an exit code and its line."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.record.identity import GpuIdentity, NodeIdentity
from pytest_gpuaccept.record.model import Failure, LeftOut, Measurement, Rejudged, SkuIdentity, UnusedLimit
from pytest_gpuaccept.record.verdict import (
    add_check,
    also_warns,
    conclude,
    count_gpus,
    earlier_failures,
    gpus_words,
    outcome_counts,
    regroup,
    still_standing,
    tone,
    verdict_words,
    why_incomplete,
    why_partial,
    without_the_fleet,
)
from tests.helpers.judged_records import GRANT, check, record

PASS, SKIP = check("a.pass[node]"), check("a.skip[node]", "skipped")
FAIL, ERROR = check("a.fail[node]", "failed", cause="hardware"), check("a.error[node]", "error", cause="image")
WARN, GAP = check("a.warn[node]", "warning", cause="image"), check("a.gap[node]", "warning", not_examined=True)
WAIVED = check("a.waived[node]", "waived", cause="hardware", waiver=GRANT)
BY_USER, BY_INI = [LeftOut("a.b[gpu0]", "-k", True)], [LeftOut("a.c[gpu0]", "pytest.ini", False)]
UNUSED = [UnusedLimit("pcie.h2d", "ours.yaml:3", "plan full")]
COUNT = "inventory.gpu_count[node]"


def owed(*checks):
    return [Failure(each, "", None) for each in checks]


@pytest.mark.parametrize(
    ("run", "verdict", "code", "causes"),
    [
        (record(PASS, SKIP, WARN, GAP, WAIVED), "accepted", 0, []),
        (record(WARN), "accepted", 0, []),
        (record(PASS, strict=True), "accepted", 0, []),
        (record(PASS, unused_limits=UNUSED), "accepted", 0, []),
        (record(PASS, unused_limits=UNUSED, strict=True), "incomplete", 10, ["setup"]),
        (record(PASS, left_out=BY_USER), "partial", 0, []),
        (record(PASS, partial=["one GPU"]), "partial", 0, []),
        (record(PASS, left_out=BY_USER, strict=True), "partial", 10, []),
        (record(PASS, left_out=BY_USER + BY_INI), "incomplete", 10, ["setup"]),
        (record(PASS, unfinished="it was killed"), "incomplete", 10, ["setup"]),
        (record(PASS, ERROR), "incomplete", 10, ["image"]),
        (record(), "incomplete", 10, ["setup"]),
        (record(SKIP, GAP), "incomplete", 10, ["setup"]),
        (record(FAIL, WARN), "rejected", 1, ["hardware"]),
        (record(replace(FAIL, cause=None)), "rejected", 1, []),
        (record(ERROR, FAIL, unfinished="it was killed", left_out=BY_USER), "rejected", 1, ["hardware", "image"]),
    ],
)
def test_the_verdict_its_exit_code_and_its_causes(run, verdict, code, causes):
    conclude(run)

    assert (run.verdict, run.exit_code, run.causes) == (verdict, code, causes)


def test_an_interrupted_run_keeps_its_own_exit_code():
    conclude(run := record(FAIL), 2)

    assert (run.verdict, run.exit_code) == ("rejected", 2)


@pytest.mark.parametrize(
    ("run", "incomplete", "partial"),
    [
        (record(SKIP), ["nothing was measured"], []),
        (record(unfinished="it was killed"), ["it was killed"], []),
        (
            record(PASS, strict=True, unused_limits=UNUSED),
            ["the SKU has limits that were not measured: pcie.h2d (ours.yaml:3; plan full measures it)"],
            [],
        ),
        (
            record(left_out=[*BY_INI, *BY_USER, LeftOut("a.b[gpu1]", "-m", True)], partial=["one GPU"]),
            ["1 required check left out by pytest.ini: a.c[gpu0]"],
            ["one GPU", "2 checks left out by -k and -m: a.b"],
        ),
        (
            record(left_out=[LeftOut(name, "a plugin", False) for name in "abcde"]),
            ["5 required checks left out by a plugin: a, b, c, d and 1 more"],
            [],
        ),
        (
            record(PASS, left_out=[LeftOut(name, "-k", True) for name in "abcdef"]),
            [],
            ["6 checks left out by -k: a, b, c, d, e and 1 more"],
        ),
    ],
)
def test_the_reasons_name_what_was_left_out_and_by_whom(run, incomplete, partial):
    assert (why_incomplete(run), why_partial(run)) == (incomplete, partial)


def seen(name, outcome, fault="gpu0:pcie", part="gpu0", **fields):
    return check(f"{name}[{part}]", outcome, fault_key=fault, **fields)


def added(*checks):
    run = record()
    for each in checks:
        add_check(run, replace(each))
    return run


@pytest.mark.parametrize(
    ("checks", "grouped"),
    [
        ([seen("a", "failed"), seen("b", "failed")], "failed, failed under a"),
        ([seen("a", "failed"), seen("b", "error"), seen("c", "warning")], "failed, error under a, warning under a"),
        ([seen("a", "failed"), seen("b", "failed", "a[gpu0]")], "failed, failed under a"),
        ([seen("a", "failed"), seen("b", "failed", "gpu0:hot")], "failed, failed"),
        ([seen("a", "failed", None), seen("b", "failed", None)], "failed, failed"),
        ([seen("a", "failed"), seen("b", "waived"), seen("c", "passed")], "failed, waived, passed"),
        ([seen("a", "waived"), seen("b", "failed")], "waived, failed"),
        ([seen("a", "error"), seen("b", "failed")], "error, failed"),
        ([seen("a", "error"), seen("b", "failed"), seen("c", "error")], "error, failed, error under b"),
        ([seen("a", "error"), seen("b", "failed", blocked=True)], "error, error under a"),
        ([seen("a", "failed"), seen("b", "warning", blocked=True)], "failed, warning under a"),
        ([seen("a", "warning"), seen("b", "error", blocked=True)], "warning, error"),
        ([seen("a", "warning"), seen("b", "warning"), seen("c", "failed")], "warning under c, warning under c, failed"),
        ([seen("a", "warning"), seen("b", "failed", part="gpu1")], "warning, failed"),
        ([seen("a", "warning"), seen("b", "failed", "gpu0:hot")], "warning, failed"),
    ],
)
def test_one_fault_is_one_finding(checks, grouped):
    def words(run):
        roots = [f" under {each.consequence_of[0]}" if each.consequence_of else "" for each in run.checks]
        return ", ".join(each.outcome + root for each, root in zip(run.checks, roots, strict=True))

    regroup(stale := record(*(replace(each, consequence_of="z") for each in checks)))

    assert words(added(*checks)) == words(stale) == grouped


def test_a_consequence_has_the_cause_of_its_finding():
    assert added(seen("a", "failed", cause="image"), seen("b", "failed", cause="hardware")).checks[1].cause == "image"


@pytest.mark.parametrize(
    ("first", "second", "values", "kept"),
    [
        ("failed", "passed", [2], ("failed", [1])),
        ("failed", "failed", [2], ("failed", [1])),
        ("passed", "failed", [2], ("failed", [2])),
        ("passed", "failed", [], ("failed", [1])),
    ],
)
def test_of_two_tries_the_worse_stays(first, second, values, kept):
    earlier = check("a.b[node]", first, measurements=[Measurement("site.fan", 1, "")])
    later = check("a.b[node]", second, measurements=[Measurement("site.fan", value, "") for value in values])
    [only] = added(earlier, later).checks

    assert (only.outcome, [entry.value for entry in only.measurements]) == kept


def test_without_its_fleets_checks_a_node_has_its_own_verdict():
    own = without_the_fleet(run := record(PASS, replace(FAIL, of_fleet=True), verdict="rejected"))

    assert (own.verdict, own.checks, run.verdict) == ("accepted", [PASS], "rejected")
    assert without_the_fleet(own) is own


@pytest.mark.parametrize(
    ("checks", "words"),
    [
        ([], "no checks"),
        ([PASS] * 10, "10 passed"),
        ([SKIP, PASS, WAIVED, WARN, FAIL], "1 failed, 1 warning, 1 waived, 1 passed, 1 not applicable"),
        ([ERROR, GAP, replace(FAIL, consequence_of="a")], "1 could not be measured, 1 not examined, 1 consequence"),
        ([replace(WARN, flaky=True), replace(PASS, repaired="reseated")], "1 flaky, 1 repaired"),
    ],
)
def test_each_check_is_counted_once(checks, words):
    assert outcome_counts(record(*checks)) == words


@pytest.mark.parametrize(
    ("checks", "standing"),
    [
        ([FAIL, ERROR, WARN], [FAIL.id, ERROR.id]),
        ([FAIL, FAIL], [FAIL.id]),
        ([FAIL, replace(ERROR, consequence_of=FAIL.id)], [FAIL.id]),
        ([replace(ERROR, consequence_of=FAIL.id)], [ERROR.id]),
        ([check("run.retest[node]", "error")], []),
    ],
)
def test_earlier_failures_are_named_without_their_consequences(checks, standing):
    assert [each.id for each in earlier_failures(owed(*checks))] == standing


def test_an_earlier_failure_stands_without_its_figures_unless_it_is_waived_now():
    measured = replace(FAIL, measurements=[Measurement("site.fan", 1, "")])

    assert still_standing(record(FAIL, WAIVED, owed=owed(measured, replace(WAIVED, outcome="failed")))) == [FAIL]


@pytest.mark.parametrize(
    ("verdict", "found", "words", "also", "colour"),
    [
        ("accepted", GAP, "ACCEPTED", "", "accepted"),
        ("accepted", WARN, "ACCEPTED with 1 warning", "", "warning"),
        ("partial", WARN, "PARTIAL with 1 warning", "", "partial"),
        ("rejected", WARN, "REJECTED", " Also 1 warning.", "rejected"),
        ("incomplete", WARN, "INCOMPLETE", " Also 1 warning.", "incomplete"),
        ("rejected", FAIL, "REJECTED", "", "rejected"),
    ],
)
def test_a_warning_never_reads_as_the_reason_for_a_verdict(verdict, found, words, also, colour):
    run = record(found, verdict=verdict)

    assert (verdict_words(run), also_warns(run), tone(run)) == (words, also, colour)


def gpu(**fields):
    return GpuIdentity("gpu0", **fields)


@pytest.mark.parametrize(
    ("gpus", "words"),
    [
        ([], "no GPU"),
        ([gpu(model="H100 SXM", product="NVIDIA H100")], "1 x H100 SXM"),
        ([gpu(product="Tesla T4"), *[gpu(product="NVIDIA L4")] * 1000], "1,000 x L4 + 1 x Tesla T4"),
        ([gpu(product="NVIDIA")], "1 x NVIDIA"),
        ([gpu(state="lost"), gpu(state="missing")], "1 x unidentified GPU (1 missing)"),
        ([gpu(state="missing"), gpu(state="withheld"), gpu(state="withheld")], "no GPU (1 missing, 2 withheld)"),
    ],
)
def test_gpus_are_counted_as_they_were_found(gpus, words):
    assert count_gpus(gpus) == words


LOOKED_AT = NodeIdentity("n1", cpu="Xeon")


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (record(), ""),
        (record(node=LOOKED_AT, imported=True), ""),
        (record(node=LOOKED_AT, left_out=[LeftOut(COUNT, "-k", True)]), ""),
        (record(FAIL, check(COUNT), node=LOOKED_AT, left_out=BY_USER), "no GPU"),
        (record(check(COUNT, "error"), node=LOOKED_AT), "no GPU"),
        (record(check(COUNT, "warning"), node=LOOKED_AT), "accelerators not examined"),
        (record(check(COUNT, "failed"), node=LOOKED_AT), "accelerators not examined"),
        (record(check(COUNT, "waived"), node=LOOKED_AT), "accelerators not examined"),
        (record(check(COUNT, "failed"), node=NodeIdentity("n1", gpus=[gpu(model="L4")]), imported=True), "1 x L4"),
    ],
)
def test_no_gpu_is_said_only_where_somebody_looked(run, words):
    assert gpus_words(run) == words


NO_COUNT = SkuIdentity(undeclared=["GPU count"])
PLAIN = "n1, plan none, SKU none"


@pytest.mark.parametrize(
    ("run", "line"),
    [
        (
            record(PASS, node=LOOKED_AT, plan="full", sku=SkuIdentity("ours")),
            "ACCEPTED: n1, no GPU, plan full, SKU ours.",
        ),
        (record(PASS, sku=NO_COUNT), f"ACCEPTED: {PLAIN}, count not declared."),
        (record(PASS, sku=NO_COUNT, imported=True), f"ACCEPTED (IMPORTED): {PLAIN}."),
        (
            record(PASS, simulated=True, rejudged=Rejudged("", "accepted", NO_COUNT, "")),
            f"ACCEPTED (SIMULATED, REJUDGED): {PLAIN}.",
        ),
        (record(FAIL, ERROR, WARN), f"REJECTED: {PLAIN}. Cause: hardware, image. Also 1 warning."),
        (
            record(WAIVED, replace(WARN, flaky=True), *[replace(PASS, repaired="reseated")] * 2),
            f"ACCEPTED with 1 warning: {PLAIN}. Waived: 1 check. Flaky: 1 check. Repaired: 2 checks.",
        ),
        (
            record(ERROR, owed=owed(*(replace(FAIL, id=name) for name in "abc"))),
            f"INCOMPLETE: {PLAIN}. Cause: image. "
            "Still stands from an earlier run: a (hardware), b (hardware) and 1 more.",
        ),
    ],
)
def test_the_verdicts_line(run, line):
    conclude(run)

    assert run.summary == line
