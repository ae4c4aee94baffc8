"""When a later run has measured a failed check again, at least as hard."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.record.contract import Clause, Judged
from pytest_gpuaccept.record.identity import GpuIdentity, NicIdentity
from pytest_gpuaccept.record.model import Effort, SkuIdentity
from pytest_gpuaccept.runs.again import forgotten_sku, id_in, is_due_to_the_sku, shortfall
from tests.helpers.built_runs import (
    BURN_IN,
    COPY,
    GRANT,
    OTHER_SKU,
    RATE,
    WIDTH,
    XID,
    check,
    failed,
    node,
    rate,
    run,
    says,
)

DCGM, SOAK, OUTLIER = "dcgm.diag[gpu0]", "fabric.soak[node]", "fleet.outlier[node]"
LOST, SWAP, REBOOT = "run.lost[node]", "run.swap[gpu0]", "run.reboot[node]"
HARD = Effort(min_time_s=2, burn_in_s=60, dcgm_level=3, soak_s=120)
KILLED, UNTESTED = {"unfinished": "killed"}, "has not been tested since"
IB0 = node(nics=[NicIdentity("ib0")])


def failure(found, *others, **keys):
    return run(found, *others, **keys).failure(found)


@pytest.mark.parametrize(
    ("then", "now", "option"),
    [
        ({}, {"sku_sha256": "sku-1", "gpus": None}, None),
        ({"sku_sha256": ""}, {"sku": "other"}, None),
        ({}, {"sku": "other"}, "--gpuaccept-sku with SKU ours"),
        ({}, {"sku": "other", "edition": 2}, "--gpuaccept-sku"),
        ({}, {"sku": "other", "sku_named": True, "gpus": None}, None),
        ({"sku": "unlisted"}, {}, None),
        ({}, {}, None),
        ({"sku_named": True}, {}, "--gpuaccept-sku"),
        ({"sku_named": True}, {"edition": 2}, None),
        ({"sku_named": True, "edition": 2}, {}, "--gpuaccept-sku"),
        ({}, {"gpus": None}, "--gpuaccept-gpus 2"),
        ({"gpus": None}, {"gpus": None}, None),
    ],
)
def test_another_sku_counts_only_if_somebody_chose_it(then, now, option):
    terms = run().terms

    assert says(forgotten_sku(replace(terms, **then), replace(terms, **{"sku_sha256": "sku-2"} | now)), option)


@pytest.mark.parametrize(
    ("ids", "keys", "found"),
    [
        ([f"site_{COPY}"], {}, f"site_{COPY}"),
        ([f"site_{COPY}", COPY], {}, COPY),
        ([RATE], {}, COPY),
        ([f"site_{COPY}"], {"sku": SkuIdentity(edition=1)}, COPY),
        ([f"site_{COPY}"], {"plan": "other"}, COPY),
        ([f"site_{COPY}"], KILLED, COPY),
    ],
)
def test_a_later_edition_may_have_taken_the_name_of_a_sites_check(ids, keys, found):
    later = run(*map(check, ids), **{"sku": SkuIdentity(edition=2)} | keys)

    assert id_in(later, failed(), run().terms) == found


@pytest.mark.parametrize(
    ("then", "now", "measured", "found"),
    [
        ("a", "b", "b", "b"),
        ("a", "bc", "c", "c"),
        ("a", "b", "", "a"),
        ("a", "ab", "b", "a"),
        ("ab", "b", "b", "a"),
        ("", "b", "b", "a"),
    ],
)
def test_a_part_that_is_gone_is_measured_under_the_name_of_a_new_one(then, now, measured, found):
    before, since = (node(nics=[*map(NicIdentity, names)]) for names in (then, now))
    later = run(*(check(f"rdma.loopback[{name}]") for name in measured), node=since)

    assert id_in(later, failed("rdma.loopback[a]"), run(node=before).terms) == f"rdma.loopback[{found}]"


@pytest.mark.parametrize(
    ("later", "why"),
    [
        (run(check(COPY)), None),
        (run(failed()), None),
        (run(check(RATE)), UNTESTED),
        (run(check(COPY), damage="cut"), "the later record is damaged"),
        (run(check(COPY), sku=SkuIdentity("other", "sku-2")), "it takes --gpuaccept-sku"),
    ],
)
def test_a_failure_has_to_be_measured_again(later, why):
    assert says(shortfall(failure(failed()), later), why)


@pytest.mark.parametrize(
    ("check_id", "gpus", "why"),
    [
        (DCGM, node(gpu_vendor="amd"), "AMD's GPUs, which lack that check"),
        (COPY, node(gpu_vendor="amd"), UNTESTED),
        (DCGM, node(gpu_vendor="amd", gpus=[GpuIdentity("gpu0")]), UNTESTED),
    ],
)
def test_another_vendors_gpus_lack_some_checks(check_id, gpus, why):
    assert why in shortfall(failure(failed(check_id)), run(node=gpus))


@pytest.mark.parametrize(
    ("check_id", "effort", "why"),
    [
        *((each, {}, None) for each in (COPY, DCGM, BURN_IN, SOAK)),
        (COPY, {"min_time_s": 1.9}, "a min_time of 2 s"),
        (COPY, {"min_time_s": 2.1, "burn_in_s": 0, "dcgm_level": 0, "soak_s": 0}, None),
        ("fabric.allreduce[node]", {"min_time_s": 1.9}, "a min_time of 2 s"),
        (WIDTH, {"min_time_s": 0}, None),
        ("ours.fans[node]", {"min_time_s": 0}, None),
        ("toolchain.nvcc[node]", {"min_time_s": 0}, None),
        (DCGM, {"dcgm_level": 2}, "DCGM at level 3"),
        (DCGM, {"dcgm_level": 4, "min_time_s": 0}, None),
        (BURN_IN, {"burn_in_s": 59}, "a burn-in of 1 min"),
        (BURN_IN, {"burn_in_s": 61, "min_time_s": 0}, None),
        (SOAK, {"soak_s": 119}, "a soak of 2 min"),
        (SOAK, {"soak_s": 121}, None),
    ],
)
def test_only_the_effort_of_its_own_load_counts(check_id, effort, why):
    later = run(check(check_id), effort=replace(HARD, **effort))

    assert says(shortfall(failure(failed(check_id), effort=HARD), later), why)


@pytest.mark.parametrize("check_id", [XID, OUTLIER])
@pytest.mark.parametrize(
    ("loads", "effort", "why"),
    [
        ([COPY, DCGM], {}, None),
        ([COPY, DCGM, RATE], {}, None),
        ([COPY], {}, "has to see the loads of dcgm.diag"),
        ([COPY, DCGM], {"dcgm_level": 2}, "DCGM at level 3"),
    ],
)
def test_a_look_back_has_to_see_the_same_loads(check_id, loads, effort, why):
    later = run(check(check_id), *map(check, loads), effort=replace(HARD, **effort))

    assert says(shortfall(failure(failed(check_id), check(COPY), check(DCGM), effort=HARD), later), why)


@pytest.mark.parametrize(
    ("found", "then", "now", "why"),
    [
        (failed(measurements=rate(5)), "robust", "cnp", "the robust rule"),
        (failed(OUTLIER), "robust", "cnp", "the robust rule"),
        (failed(), "robust", "cnp", None),
        (failed(OUTLIER), "cnp", "cnp", None),
        (failed(OUTLIER), "cnp", "robust", None),
        (failed(OUTLIER), "robust", "robust", None),
    ],
)
def test_a_figure_takes_as_hard_a_rule_for_siblings(found, then, now, why):
    later = run(found, effort=Effort(siblings=now))

    assert says(shortfall(failure(found, effort=Effort(siblings=then)), later), why)


@pytest.mark.parametrize(
    "harder", [{"strict": True}, {"effort": Effort(require=("dcgm",))}, {"effort": Effort(fail_on_warnings=("image",))}]
)
def test_a_warning_settles_nothing_under_a_milder_judgement(harder):
    warns, waived = check(COPY, "warning"), check(COPY, "waived", waiver=replace(GRANT, instead_of="warning"))
    strictly = failure(failed(), **harder)

    assert "still warns" in shortfall(strictly, run(warns))
    assert "still warns" in shortfall(strictly, run(waived))
    assert shortfall(strictly, run(check(COPY))) is None
    assert shortfall(strictly, run(warns, **harder)) is None
    assert shortfall(failure(failed()), run(warns, **harder)) is None


@pytest.mark.parametrize(
    ("later", "why"),
    [
        (run(check(COPY, measurements=rate(20))), None),
        (run(check(COPY, measurements=rate(20, judged=False))), "pcie.h2d was not judged again"),
        (run(check(COPY)), "pcie.h2d was not judged again"),
        (run(failed()), None),
        (run(check(COPY, of_fleet=True)), None),
        (run(check(COPY), sku=OTHER_SKU), None),
    ],
)
def test_a_figure_has_to_be_judged_again(later, why):
    assert says(shortfall(failure(failed(measurements=rate(5))), later), why)


@pytest.mark.parametrize(
    ("measured", "length_s", "why"), [(BURN_IN, 60, None), (BURN_IN, 59, "a burn-in of"), (COPY, 60, "a whole burn-in")]
)
def test_a_reboot_takes_a_whole_burn_in(measured, length_s, why):
    later = run(check(measured), effort=Effort(burn_in_s=length_s))

    assert says(shortfall(failure(failed(REBOOT), effort=HARD), later), why)


@pytest.mark.parametrize("debt", [LOST, SWAP])
@pytest.mark.parametrize(
    ("earlier", "then", "now", "why"),
    [
        (WIDTH, {}, {}, None),
        (WIDTH, {}, {"effort": replace(HARD, burn_in_s=59)}, "a burn-in of"),
        (WIDTH, {"plan": "none"}, {}, None),
        (WIDTH, {}, {"plan": "other"}, "it takes its plan"),
        (WIDTH, {}, {"partial": ["one GPU"]}, "it takes its plan"),
        (WIDTH, {}, {"plan_sha256": "edited"}, "it takes its plan"),
        (WIDTH, {}, {"plan_sha256": "of the next release", "sku": SkuIdentity("ours", "sku-1", edition=2)}, None),
        (WIDTH, {"plan_sha256": ""}, {}, None),
        (WIDTH, {"plan_sha256": ""}, {"effort": replace(HARD, min_time_s=1.9)}, "it takes its plan"),
        (WIDTH, {"plan_sha256": ""}, {"effort": replace(HARD, dcgm_level=2)}, "it takes its plan"),
        (COPY, {}, {"plan_sha256": "edited"}, None),
        (RATE, {}, {"plan_sha256": "edited"}, "has to see the loads of matmul.rate"),
        (COPY, {}, {"plan": "other"}, None),
        (COPY, {}, KILLED, "it takes its plan"),
        (RATE, {}, {"plan": "other"}, "has to see the loads of matmul.rate"),
    ],
)
def test_a_lost_record_or_a_swap_takes_the_plan_or_all_its_loads(debt, earlier, then, now, why):
    later = run(check(COPY), **{"effort": HARD} | now)

    assert says(shortfall(failure(failed(debt), check(earlier), effort=HARD, **then), later), why)


PORT = failed("rdma.loopback[ib0]")
UNMET = failed("inventory.memory[node]", clauses=[Judged("memory", "1", False), Judged("cpu", "2", True)])


def with_clause(key):
    return replace(OTHER_SKU, clauses=[Clause(key, "2")])


@pytest.mark.parametrize(
    ("found", "keys", "why"),
    [
        (PORT, {}, None),
        (PORT, {"sku": SkuIdentity("ours", "sku-1")}, UNTESTED),
        (PORT, {"node": IB0}, UNTESTED),
        (PORT, {"plan_sha256": "plan-2"}, UNTESTED),
        (PORT, KILLED, UNTESTED),
        (PORT, {"sku": replace(OTHER_SKU, undeclared=["GPU count"])}, None),
        (failed("rdma.loopback[ib7]"), {}, UNTESTED),
        (failed("matmul.rate[gpu1]"), {"node": node(uuids="A"), "plan_sha256": "plan-2"}, None),
        (failed(COPY), {"node": node(uuids=""), "sku": replace(OTHER_SKU, undeclared=["GPU count"])}, UNTESTED),
        (UNMET, {}, None),
        (UNMET, {"sku": with_clause("cpu")}, None),
        (UNMET, {"sku": with_clause("memory")}, UNTESTED),
    ],
)
def test_another_sku_lifts_what_it_no_longer_asks_for(found, keys, why):
    later = run(check(RATE), **{"sku": OTHER_SKU} | keys)

    assert says(shortfall(failure(found, node=IB0), later), why)


SLOW = failed(measurements=rate(5, warn=15))


@pytest.mark.parametrize(
    ("found", "then", "again", "is_due"),
    [
        (failed(), {}, check(RATE), True),
        (failed(), {"sku": OTHER_SKU}, check(RATE), False),
        (failed(), {"sku": SkuIdentity()}, check(RATE), False),
        *((failed(each), {}, check(RATE), False) for each in (LOST, SWAP, REBOOT)),
        (failed(), {}, check(COPY), False),
        (failed(clauses=UNMET.clauses), {}, check(COPY), True),
        (failed(UNMET.id), {}, check(UNMET.id), True),
        (SLOW, {}, check(COPY), True),
        (SLOW, {}, check(COPY, measurements=rate(9.9, 1)), True),
        (SLOW, {}, check(COPY, measurements=rate(10, 1)), False),
        (SLOW, {"strict": True}, check(COPY, measurements=rate(10, 1)), True),
        (SLOW, {"strict": True}, check(COPY, measurements=rate(15, 1)), False),
        (SLOW, {"effort": Effort(fail_on_warnings=("hardware",))}, check(COPY, measurements=rate(10, 1)), True),
        (SLOW, {"effort": Effort(fail_on_warnings=("image",))}, check(COPY, measurements=rate(10, 1)), False),
    ],
)
def test_a_pass_is_due_to_the_sku_unless_it_meets_the_old_limit_too(found, then, again, is_due):
    assert is_due_to_the_sku(failure(found, **then), run(again, sku=OTHER_SKU)) is is_due
