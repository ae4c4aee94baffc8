"""Which machine a run was of, and where its GPUs were."""

import pytest

from pytest_gpuaccept.record.fleet import SharedSerial
from pytest_gpuaccept.record.identity import GpuIdentity
from pytest_gpuaccept.runs.parts import (
    are_two_machines,
    duplicate_serials,
    kind_of,
    of_one_machine,
    returned_serials,
    swaps,
)
from tests.helpers.built_runs import COPY, check, failed, node, record, run

A100 = [GpuIdentity("gpu0", product="A100")]
UNREAD = [GpuIdentity("gpu0")]


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({"node": node(cpu="Xeon")}, "ours, 2 x H100, Xeon"),
        ({"node": node(gpus=[*A100, *node().gpus, *UNREAD])}, "ours, 4 x H100"),
        ({"node": node(uuids="", cpu="Xeon")}, "ours, no GPU, Xeon"),
        ({"node": node(uuids=""), "simulated": True}, "SIMULATED, ours"),
    ],
)
def test_the_kind_of_a_node(keys, kind):
    assert kind_of(record(**keys)) == kind


@pytest.mark.parametrize(
    ("then", "now", "bears"),
    [
        (node(uuids="CD"), node(), True),
        (node("renamed", "BC"), node(), True),
        (node("n2", "CD"), node(), False),
        (node("n2", gpus=UNREAD), node(gpus=UNREAD), False),
        (node(gpus=A100), node(), True),
        (node(cpu="Xeon"), node(), True),
        (node(gpus=A100, cpu="Xeon"), node(), False),
        (node(gpus=A100, product="DGX"), node(), False),
        (node(gpus=UNREAD, cpu="Xeon"), node(), True),
        (node(cpu="Xeon"), node(gpus=UNREAD), True),
    ],
)
def test_which_earlier_run_is_of_the_same_machine(then, now, bears):
    first, last = run(node=then), run(node=now)

    assert of_one_machine([first, last]) == [first] * bears + [last]


def test_a_simulated_run_does_not_bear_on_a_real_one():
    assert len(of_one_machine([run(simulated=True), run()])) == 1


@pytest.mark.parametrize(
    ("then", "now", "swapped"),
    [("AB", "AB", []), ("AB", "AC", ["gpu1"]), ("A", "AB", []), ([None], "A", []), ("A", [None], [])],
)
def test_a_swap_takes_two_serials(then, now, swapped):
    assert list(swaps(record(node=node(uuids=then)), record(node=node(uuids=now)))) == swapped


@pytest.mark.parametrize(
    ("second", "uuids", "are_two"),
    [(30, "CD", True), (30, "AB", False), (38, "CD", True), (39, "CD", False), (12, "CD", True), (11, "CD", False)],
)
def test_two_machines_ran_at_the_same_time_with_other_gpus(second, uuids, are_two):
    one = record(started="2020-01-01T00:00:30Z", duration_s=10)
    other = record(started=f"2020-01-01T00:00:{second}Z", duration_s=20, node=node(uuids=uuids))

    assert are_two_machines(one, other) is are_two


def test_a_start_that_is_no_time_shows_no_second_machine():
    one, other = record(duration_s=10), record(started="?", duration_s=10, node=node(uuids="CD"))

    assert not are_two_machines(one, other) and not are_two_machines(other, one)


@pytest.mark.parametrize(
    ("other", "shared"),
    [
        (record(node=node("n2", "CA")), [SharedSerial("A", ["n1/gpu0", "n2/gpu1"])]),
        (record(node=node("n2", "CC")), []),
        (record(node=node("n2", [None])), []),
        (record(node=node("n2"), simulated=True), []),
    ],
)
def test_a_serial_in_two_hosts(other, shared):
    assert duplicate_serials([record(node=node(uuids=["A", None])), other]) == shared


@pytest.mark.parametrize(
    ("found", "host", "on", "is_returned"),
    [
        (failed(), "n2", 3, True),
        (failed(), "n2", 2, True),
        (failed(), "n2", 1, False),
        (failed(), "n1", 3, False),
        (failed(cause="image"), "n2", 3, False),
        (check(COPY, "warning", cause="hardware"), "n2", 3, False),
        (failed("matmul.rate[gpu1]"), "n2", 3, False),
    ],
)
def test_a_gpu_that_failed_and_is_now_in_another_host(found, host, on, is_returned):
    latest = {host: record(node=node(host, "CA"), on=on)}

    assert returned_serials([record(found, on=2)], latest) == [SharedSerial("A", ["n1/gpu0", "n2/gpu1"])] * is_returned
