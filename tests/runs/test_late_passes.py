"""What explains a pass after a failure, and how one is marked."""

import pytest

from pytest_gpuaccept.record.identity import GpuIdentity
from pytest_gpuaccept.runs.late_passes import is_explained, marked_flaky, marked_repaired
from tests.helpers.built_runs import COPY, GRANT, OTHER_SKU, check, failed, node, rate, record

OTHER_GPU, UNREAD = {"node": node(uuids="AC")}, {"node": node(uuids=[None, "B"])}


def with_vbios(version):
    return {"node": node(gpus=[GpuIdentity("gpu0", uuid="A", vbios=version)])}


@pytest.mark.parametrize(
    ("before", "then", "now", "explains"),
    [
        (failed(), {}, {}, False),
        (failed(), {}, {"node": node(software={"driver": "580"})}, True),
        (failed(), with_vbios("1"), with_vbios("2"), True),
        (failed(), with_vbios(None), with_vbios("2"), False),
        (failed(), {}, {"plan": "other"}, False),
        (failed(cause="setup"), {}, {"plan": "other"}, True),
        (failed(cause="setup"), {}, {}, False),
        (failed(), {}, {"node": node(uuids="CB")}, True),
        (failed(), {}, OTHER_GPU, False),
        (failed(), UNREAD, {}, False),
        (failed(), UNREAD, {"node": node(uuids=[None, "C"])}, True),
        (failed("nccl.allreduce[node]"), {}, OTHER_GPU, True),
        (failed("nccl.allreduce[node]"), {}, {}, False),
        (failed("p2p.fastest_peer[gpu0]"), {}, OTHER_GPU, True),
        (failed("health.nvlinks[gpu0]"), {}, OTHER_GPU, True),
        (failed("health.gpu_counters[gpu0]"), {}, OTHER_GPU, True),
        (failed(), {}, {"sku": OTHER_SKU}, True),
        (failed(flaky=True), {}, {"sku": OTHER_SKU}, False),
    ],
)
def test_which_change_explains_a_late_pass(before, then, now, explains):
    assert is_explained(before, record(**then), record(**now), None) is explains


@pytest.mark.parametrize(
    ("earlier", "explains"), [(rate(5), True), (rate(4.9), False), (rate(None), True), (rate(1, metric="other"), True)]
)
def test_another_sku_explains_it_unless_the_earlier_value_misses_its_limit_too(earlier, explains):
    again = check(COPY, measurements=rate(20, least=5))

    assert is_explained(failed(measurements=earlier), record(), record(sku=OTHER_SKU), again) is explains


@pytest.mark.parametrize(("before", "said"), [(failed(), "Slow."), (failed(earlier_message="First."), "First.")])
def test_a_mark_keeps_what_was_first_found(before, said):
    now = check(COPY, message="Fast.")
    flaky = marked_flaky(before, now, fails=False)

    assert marked_repaired(before, now, "riser") == check(COPY, message="Fast.", repaired="riser", earlier_message=said)
    assert flaky.earlier_message == said and flaky.message.endswith(f"Before: {said} Now: Fast.")


@pytest.mark.parametrize(("fails", "outcome"), [(False, "warning"), (True, "failed")])
@pytest.mark.parametrize(("earlier", "cause"), [("image", "image"), (None, "hardware")])
def test_a_flaky_check_has_the_cause_of_its_failure(fails, outcome, earlier, cause):
    flaky = marked_flaky(failed(cause=earlier), check(COPY, waiver=GRANT, besides_limits=[]), fails=fails)

    assert (flaky.outcome, flaky.cause, flaky.flaky, flaky.waiver) == (outcome, cause, True, None)
    assert [(each.outcome, each.by_strictness) for each in flaky.besides_limits] == [(outcome, fails)]


@pytest.mark.parametrize(("earlier", "key"), [(None, None), ("gpu0:lost", "flaky:gpu0:lost"), ("flaky:a", "flaky:a")])
def test_its_fault_is_called_flaky_once(earlier, key):
    flaky = marked_flaky(failed(fault_key=earlier), check(COPY), fails=False)

    assert (flaky.fault_key, flaky.besides_limits) == (key, None)


@pytest.mark.parametrize("mark", ["wrong_answers", "no_result"])
@pytest.mark.parametrize(("then", "now", "kept"), [(False, False, False), (True, False, True), (False, True, True)])
def test_it_keeps_what_no_waiver_covers(mark, then, now, kept):
    assert getattr(marked_flaky(failed(**{mark: then}), check(COPY, **{mark: now}), fails=False), mark) is kept
