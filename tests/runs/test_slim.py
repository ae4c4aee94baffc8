"""What is left of a record that is cut down."""

import gc

import pytest

from pytest_gpuaccept.record.contract import Judged
from pytest_gpuaccept.record.model import SkuIdentity
from pytest_gpuaccept.runs.slim import Slimmer, without_collecting
from tests.helpers.built_runs import COPY, RATE, WIDTH, burn_in, check, failed, rate, run


def slim(*runs, **keys):
    slimmer = Slimmer(**keys)
    for each in runs:
        slimmer.cut_down(each)
    return [each.record for each in runs]


@pytest.mark.parametrize(
    ("found", "stays"),
    [
        (check(COPY), False),
        (check(COPY, "skipped"), False),
        (check(COPY, "skipped", blocked=True), True),
        (check(COPY, "warning"), True),
        (check(COPY, measurements=rate(20)), True),
        (check(COPY, measurements=rate(20, metric="wear.hours", judged=False)), False),
        (check(COPY, measurements=rate(20, metric="wear.hours")), True),
        (check(COPY, repaired="riser"), True),
        (check(COPY, note="Odd."), True),
        (check(f"site_{COPY}"), True),
        (check("matmul.rate[gpu1]"), True),
    ],
)
def test_which_checks_stay_besides_one_pass(found, stays):
    judging = failed(RATE, clauses=[Judged("key", "1", True)])

    (record,) = slim(run(judging, check(WIDTH), found))

    assert [each.id for each in record.checks] == [RATE, WIDTH] + [found.id] * stays


@pytest.mark.parametrize("keep_samples", [False, True])
@pytest.mark.parametrize(
    ("outcome", "repaired", "is_plain"), [("passed", None, True), ("passed", "riser", False), ("warning", None, False)]
)
def test_a_plain_pass_loses_its_text(keep_samples, outcome, repaired, is_plain):
    def found(samples, has_text):
        text = {"message": "Fast.", "part": "Serial 1", "duration_s": 1.0} if has_text else {}
        figures = rate(20, samples=samples, spread_percent=1 if has_text else None)
        return check(COPY, outcome, repaired=repaired, measurements=figures, **text)

    (record,) = slim(run(found([20], True)), keep_samples=keep_samples)

    assert record.checks == [found([20] * keep_samples, not is_plain)]


@pytest.mark.parametrize(
    "keys", [{}, {"details": {"size": 2}}, {"samples": [30]}, {"samples": []}, {"least": 11}, {"metric": "other"}]
)
def test_sharing_changes_no_figure(keys):
    usual = {"details": {"size": 1}, "samples": [20]}
    runs = [run(check(COPY, measurements=each)) for each in (rate(20, **usual), rate(30, **usual | keys))]

    first, second = (each.checks[0].measurements for each in slim(*runs, keep_samples=True))

    assert (first, second) == (rate(20, **usual), rate(30, **usual | keys))


def test_nodes_share_what_is_equal():
    runs = [run(check(WIDTH), check(COPY, measurements=rate(value, details={"size": 1}))) for value in (20, 30)]

    first, second, third = slim(*runs, run(sku=SkuIdentity("ours", "sku-1", named=True)))

    assert first.sku is second.sku and third.sku.named
    assert first.checks[0] is second.checks[0] and runs[0].measured is runs[1].measured
    assert first.checks[1].measurements[0].details is second.checks[1].measurements[0].details


def test_a_burn_in_loses_its_course():
    course = burn_in()
    course.times_s = [1]

    assert slim(run(burn_in=course))[0].burn_in == burn_in()


def test_collecting_is_as_it_was_afterwards():
    with without_collecting():
        with without_collecting():
            assert not gc.isenabled()
        assert not gc.isenabled()
    assert gc.isenabled()


def test_samples_are_dropped_unless_they_are_asked_for():
    (record,) = slim(run(check(COPY, measurements=rate(20, samples=[20]))))

    assert record.checks[0].measurements[0].samples == []
