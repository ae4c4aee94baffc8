"""What a retest may take over from the run before it."""

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.identity import GpuIdentity, NicIdentity
from pytest_gpuaccept.record.model import Effort, Rejudged, SkuIdentity
from pytest_gpuaccept.runs.retest import Planned, plan_retest, require_same_options
from pytest_gpuaccept.spec.plan import load_plan
from tests.helpers.built_runs import (
    COPY,
    GRANT,
    OTHER_SKU,
    RATE,
    WIDTH,
    XID,
    check,
    day,
    failed,
    node,
    record,
    run,
    says,
)

LOADS = {
    COPY: "pcie",
    "pcie.host_to_device[gpu1]": "pcie",
    "matmul.rate[gpu1]": "matmul",
    "burn_in.rate[gpu1]": "burn_in",
    "nccl.allreduce[node]": "nccl",
    "disk.rate[node]": "disk",
    WIDTH: None,
}
ALL = {"pcie", "matmul", "burn_in", "nccl", "disk"}


def retest_after(*checks):
    return plan_retest(record(*checks), record(), "copy")


@pytest.mark.parametrize(
    ("found", "repeated"),
    [
        ([], set()),
        ([check(COPY, "warning", cause="hardware")], set()),
        ([failed(cause="setup")], {"pcie"}),
        ([check(COPY, "waived", cause="image", waiver=GRANT)], {"pcie"}),
        ([check(COPY, "warning", not_examined=True)], {"pcie"}),
        ([check(COPY, "warning", consequence_of=WIDTH), check(WIDTH, "warning")], set()),
        ([check(COPY, "warning", consequence_of=WIDTH), failed(WIDTH, cause="image")], {"pcie"}),
        ([failed(WIDTH)], {"pcie", "burn_in", "nccl"}),
        ([check(WIDTH, "waived", cause="hardware", waiver=GRANT)], {"pcie", "burn_in", "nccl"}),
        ([failed(WIDTH, not_examined=True)], set()),
        ([failed(WIDTH, consequence_of=XID)], set()),
        ([failed("health.nic_link[ib0]")], {"burn_in", "nccl", "disk"}),
        ([failed(WIDTH), failed("health.nic_link[ib0]")], ALL - {"matmul"}),
        ([failed("inventory.memory[node]")], ALL),
    ],
)
def test_which_loads_are_repeated(found, repeated):
    planned = {each: Planned(load, looks_back=False) for each, load in LOADS.items()}

    carried = retest_after(*map(check, LOADS), *found).to_carry(planned)

    assert carried == {each for each, load in LOADS.items() if load in ALL - repeated}


def test_a_check_that_is_new_is_run():
    assert retest_after(check(COPY)).to_carry({COPY: Planned("pcie", False), RATE: Planned("matmul", False)}) == {COPY}


@pytest.mark.parametrize(
    ("found", "repeats_all"),
    [
        ([check(XID)], False),
        ([check(XID, "warning")], False),
        ([failed(XID, cause="image", not_examined=True)], False),
        ([failed(XID, cause="image")], True),
        ([check(XID, "waived", waiver=GRANT)], True),
        ([], True),
    ],
)
def test_a_look_back_that_went_wrong_has_to_see_every_load(found, repeats_all):
    retest, planned = retest_after(check(COPY), *found), {COPY: Planned("pcie", False), XID: Planned(None, True)}

    assert retest.reason_to_repeat_all(planned) == (f"{XID} has to see every load" if repeats_all else None)
    assert retest.to_carry(planned) == (set() if repeats_all else {COPY})


@pytest.mark.parametrize(
    ("before", "now", "carried", "is_kept"),
    [
        (check(XID, "warning"), check(XID), [COPY], True),
        (check(XID, "warning"), check(XID), [], False),
        (check(XID, "warning"), check(XID, "warning"), [COPY], False),
        (check(XID, "warning"), failed(XID), [COPY], False),
        (failed(XID), check(XID), [COPY], False),
        (check(XID, "warning", consequence_of=COPY), check(XID), [COPY], False),
        (check(WIDTH, "warning"), check(WIDTH), [COPY], False),
    ],
)
def test_what_the_carried_loads_were_seen_to_do_is_kept(before, now, carried, is_kept):
    merged = {each.id: each for each in retest_after(check(COPY), before).merged([now], carried)}

    assert bool(merged[now.id].carried_from) is is_kept


def test_carried_checks_keep_their_order_and_the_day_that_measured_them():
    retest = retest_after(check(COPY), check(XID, "warning"), check(WIDTH), check(RATE, carried_from="long ago"))

    merged = retest.merged([check("ours.new[node]"), check(WIDTH)], [COPY, RATE])

    assert [(each.id, each.carried_from, each.evidence) for each in merged] == [
        (COPY, day(1), ["copy"]),
        (WIDTH, None, []),
        (RATE, "long ago", ["copy"]),
        ("ours.new[node]", None, []),
    ]


@pytest.mark.parametrize(
    ("then", "now", "why"),
    [
        ({}, {}, None),
        ({"simulated": True}, {}, "was simulated, and this one is real"),
        ({}, {"simulated": True}, "was real, and this one is simulated"),
        ({}, {"node": node("n2")}, "of another host, n1"),
        ({"sku": SkuIdentity()}, {}, "did not get as far as the node"),
        ({}, {"node": node(uuids="AC")}, "gpu1's UUID changed from B to C"),
        ({"node": node(nics=[NicIdentity("ib0")])}, {"node": node(nics=[NicIdentity("ib0", is_up=True)])}, None),
        ({}, {"plan_sha256": "plan-2"}, "the plan is not the same"),
        ({}, {"sku": OTHER_SKU}, "the SKU is not the same"),
        ({}, {"repaired": "riser"}, "a repair may have touched"),
        ({"repaired": "riser"}, {}, None),
        ({"unfinished": "killed"}, {}, "did not finish"),
        ({"partial": ["one GPU"]}, {}, "only part of the node"),
        ({"owed": [run().failure(failed())]}, {}, "still stands"),
        ({"rejudged": Rejudged("0", "accepted", OTHER_SKU, day(1))}, {}, "a rejudgement"),
        ({}, {"strict": True}, "only one of the runs is strict"),
        ({"version": "0.0.1"}, {}, "another release"),
        ({"plan_sha256": ""}, {}, "another release"),
        ({}, {"effort": Effort(dcgm_level=1)}, "the level of DCGM"),
        ({"effort": None}, {"effort": Effort(dcgm_level=1)}, None),
        ({"effort": Effort(dcgm_level=1)}, {"effort": None}, None),
    ],
)
def test_when_the_whole_plan_runs_again(then, now, why):
    assert says(plan_retest(record(**then), record(**now), "").reason_to_repeat_all({}), why)


def test_a_swap_is_named_first_and_by_its_serial_alone():
    then, now = (
        record(node=node(cpu=n, gpus=[GpuIdentity("gpu0", serial=n, uuid=n, vbios=n)])) for n in ("old", "new")
    )
    why = plan_retest(then, now, "").whole_plan

    assert why.startswith("gpu0's serial changed") and "CPU changed" in why
    assert "UUID" not in why and "VBIOS" not in why


def lacking(then, now, plan):
    try:
        require_same_options(run(**then), run(**now), plan)
    except BadInput as error:
        return str(error).partition("Add ")[2].removesuffix(".")
    return None


def counting(name, uuids, **keys):
    return {"sku": SkuIdentity(name, "sku-1", **keys), "node": node(uuids=uuids)}


@pytest.mark.parametrize(
    ("then", "now", "options"),
    [
        ({}, {}, None),
        ({"plan": "full", "strict": True}, {}, "--gpuaccept-plan with plan full and --gpuaccept-strict"),
        ({"strict": True}, {"strict": True}, None),
        ({}, {"strict": True}, None),
        ({"sku": OTHER_SKU}, {}, "--gpuaccept-sku with SKU other"),
        (counting("unlisted", "AB"), counting("unlisted", "A"), "--gpuaccept-gpus 2"),
        (counting("a10", "AB"), counting("a10", "A"), "--gpuaccept-gpus 2"),
        (counting("a10", "AB"), counting("a10", "AB"), None),
        (counting("a10", "AB"), counting("a10", ""), None),
        (counting("a10", "AB"), counting("a10", "A", undeclared=["GPU count"]), None),
        (counting("a10", "AB"), counting("ours", "A"), None),
        (counting("ours", "AB"), counting("ours", "A"), None),
    ],
)
def test_a_retest_takes_the_options_of_the_earlier_run(then, now, options):
    assert lacking(then, now, load_plan("quick")) == options


@pytest.mark.parametrize(
    ("plan", "earlier_s", "asked_s", "option"),
    [
        ("quick", 60, None, None),
        ("burn-in", 0, None, None),
        ("burn-in", 60, 60, None),
        ("burn-in", 60, 61, None),
        ("burn-in", 60, 59, "--gpuaccept-burn-in=1min"),
        ("burn-in", 60, None, "--gpuaccept-burn-in=1min"),
    ],
)
def test_another_length_will_do_only_if_it_is_longer_and_asked_for(plan, earlier_s, asked_s, option):
    assert lacking({"effort": Effort(burn_in_s=earlier_s)}, {}, load_plan(plan).with_burn_in(asked_s)) == option
