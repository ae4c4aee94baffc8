"""What counts as a failure and as a result, and the terms of a run."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.record.identity import DiskIdentity, NicIdentity, NumaIdentity
from pytest_gpuaccept.record.model import Effort, LeftOut, SkuIdentity
from pytest_gpuaccept.runs.run import effort_of, is_failure, measured_ids
from pytest_gpuaccept.spec.plan import load_plan
from tests.helpers.built_runs import BURN_IN, COPY, GRANT, RATE, WIDTH, burn_in, check, day, failed, node, put, run

COUNTERS = "health.nic_counters[ib0]"


@pytest.mark.parametrize(
    ("found", "counts"),
    [
        (check(COPY), False),
        (check(COPY, "warning", cause="hardware"), False),
        (failed(), True),
        (failed(cause="setup"), True),
        (check(COPY, "waived", waiver=GRANT), True),
        (check(COPY, "waived", waiver=replace(GRANT, instead_of="warning")), False),
        (failed(not_examined=True), False),
        (failed(blocked=True), True),
        (failed(consequence_of=RATE), True),
        (failed(blocked=True, consequence_of=RATE), False),
        (failed("fleet.flaky[node]"), False),
        (check(COPY, "error", cause="setup"), False),
        (check(COPY, "error", cause="image"), True),
        (check(COPY, "error", cause="setup", no_result=True), True),
        (check("ours.fans[node]", "error", cause="setup"), True),
        (check("ours.collect[node]", "error", cause="setup"), False),
        (check("run.retest[node]", "error", cause="setup"), False),
        (check("fabric.allreduce[node]", "error", cause="setup"), False),
    ],
)
def test_what_is_a_failure(found, counts):
    assert bool(is_failure(found)) is counts


@pytest.mark.parametrize(
    ("found", "counts"),
    [
        (check(COPY), True),
        (failed(), True),
        (check(COPY, carried_from=day(1)), False),
        (failed(blocked=True), False),
        (check(COPY, "warning", fault_key="xfail:known"), False),
        (check(COPY, "warning", not_examined=True), False),
        (check(COPY, "error", cause="setup"), False),
        (check(COPY, "error", cause="hardware"), True),
        (check(COPY, "skipped", needs="port-counters"), False),
        (check(COUNTERS, "skipped"), False),
        (check(COUNTERS, "skipped", needs="port-counters"), True),
    ],
)
def test_what_is_a_result(found, counts):
    assert measured_ids([found]) == ({found.id} if counts else set())


@pytest.mark.parametrize(
    ("made", "is_whole"),
    [
        (run(failed()), True),
        (run(), False),
        (run(failed(), damage="cut"), False),
        (run(failed(), unfinished="killed"), False),
        (run(failed(), left_out=[LeftOut(RATE, "-k", True)]), False),
        (run(failed(), partial=["one GPU"]), False),
    ],
)
def test_a_whole_run(made, is_whole):
    assert made.is_whole is is_whole


def test_its_checks_are_without_those_that_tell_of_earlier_runs():
    owed = [run().failure(failed(each)) for each in (COPY, WIDTH)]
    carried = [check(each, carried_from=day(1)) for each in (COPY, RATE)]
    others = [check("fleet.retest[node]", "error"), check("fabric.rails[node]")]
    made = run(*carried, check(WIDTH), check("run.retest[node]", "error"), owed=owed, with_others=others)

    assert [each.id for each in made.checks] == [RATE, WIDTH, "fabric.rails[node]"]
    assert [made.has_measured(each.id) for each in made.checks] == [False, True, True]
    assert (made.result(WIDTH), made.result(COPY)) == (check(WIDTH), None)


@pytest.mark.parametrize(
    ("keys", "gpus"), [({}, 2), ({"damage": "cut"}, None), ({"sku": SkuIdentity(undeclared=["GPU count"])}, None)]
)
def test_only_a_declared_count_of_gpus_is_among_the_terms(keys, gpus):
    assert run(**keys).terms.gpus == gpus


def test_the_parts_have_the_names_that_checks_give_them():
    parts = node(nics=[NicIdentity("ib0")], numa_nodes=[NumaIdentity(1, "0")], disks=[DiskIdentity("nvme10n1")])

    assert run(node=parts).terms.parts == ("gpu0", "gpu1", "ib0", "numa1", "nvme10")


@pytest.mark.parametrize(
    ("keys", "of_the_run", "of_a_failure"),
    [
        ({}, False, False),
        ({"burn_in": burn_in("completed")}, True, True),
        ({"burn_in": burn_in("completed"), "unfinished": "killed"}, False, True),
        ({"burn_in": burn_in("stopped")}, False, True),
    ],
)
def test_only_a_whole_burn_in_is_a_load_but_any_may_have_caused_a_failure(keys, of_the_run, of_a_failure):
    made = run(check(RATE), check(WIDTH), **keys)
    loads = {False: ("matmul.rate",), True: ("burn_in.rate", "matmul.rate")}

    assert (made.terms.loads, made.failure(failed()).terms.loads) == (loads[of_the_run], loads[of_a_failure])


def test_a_burn_in_is_listed_once():
    assert run(check(BURN_IN), burn_in=burn_in("completed")).terms.loads == ("burn_in.rate",)


def test_a_failure_has_neither_waiver_nor_evidence():
    failure = run(on=3).failure(check(COPY, "waived", waiver=GRANT, evidence=["log"]))

    assert (failure.check, failure.started) == (check(COPY, "failed"), day(3))


def test_the_command_is_the_fleets_if_one_ran_it():
    alone, member = run(plan="quick", effort=None), run()
    member.fleet_command = "gpuaccept fleet retest"

    assert (alone.terms.command, alone.terms.is_fleet_run) == ("pytest --gpuaccept --gpuaccept-plan=quick", False)
    assert (member.terms.command, member.terms.is_fleet_run) == ("gpuaccept fleet retest", True)
    assert alone.terms.effort == Effort()


def test_the_effort_of_a_plan(tmp_path):
    text = "checks: [dcgm]\nmin_time: 2 s\nburn_in: 60 s\ndcgm_level: 3\nsiblings: cnp\nrequire: [dcgm]\nsoak: true\n"
    plan = load_plan(str(put(tmp_path / "plan.yaml", text + "fail_on_warnings: [image]")))

    assert effort_of(plan) == Effort(2, 60, 3, ("dcgm",), "cnp", soak_s=60, fail_on_warnings=("image",))
