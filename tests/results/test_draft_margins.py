"""Where a draft warns and fails, by what its nodes measured: in made-up fleets, and in real clusters."""

import random
from operator import itemgetter
from statistics import median

import pytest

from pytest_gpuaccept.results.draft.margins import Reading, margins
from pytest_gpuaccept.spec.metrics import METRICS
from tests.helpers.real_fleets import rates_in

RATE, NOISY_RATE, TIME = METRICS["matmul.fp16"], METRICS["disk.random.read"], METRICS["memory.latency"]
REJECTED = ("resnet-ls6", "c316-8"), ("resnet-ls6", "c317-12")


def fleet(nodes, spread=0.0, slow=(), slots=(100,) * 8, seed=0):
    """The first nodes run at the shares in `slow`."""
    noise, shares = random.Random(seed), [*slow, *[1] * nodes]
    return [
        Reading(f"n{node}", f"gpu{slot}", rate * shares[node] * noise.gauss(1, spread))
        for node in range(nodes)
        for slot, rate in enumerate(slots)
    ]


@pytest.mark.parametrize(
    ("nodes", "metric", "warn", "fail"),
    [
        (1, RATE, 90, 80),
        (2, RATE, 90, 80),
        (3, RATE, 95, 85),
        (7, RATE, 95, 85),
        (8, RATE, 96, 93),
        (1, NOISY_RATE, 80, 60),
        (8, NOISY_RATE, 92, 86),
        (1, TIME, 120, 140),
        (8, TIME, 108, 114),
    ],
)
def test_equal_nodes_give_limits_as_sharp_as_their_number_allows(nodes, metric, warn, fail):
    assert margins(fleet(nodes), metric) == (100, warn, fail, fail, [])


def test_few_nodes_go_by_their_lowest_healthy_figure():
    readings = [*fleet(3, slow=[0.96]), Reading("n1", "gpu8", 88, passed=False)]

    assert margins(readings, RATE)[1:3] == pytest.approx((0.95 * 96, 0.85 * 96))


def test_a_wider_spread_gives_wider_margins():
    narrow, wide = (margins(fleet(100, spread), RATE) for spread in (0.005, 0.03))

    assert narrow.fail == pytest.approx(93, abs=0.2)
    assert 85 < wide.warn < 89 and 80 < wide.fail < 84


def test_a_few_slow_nodes_do_not_move_the_warning_and_do_not_fail():
    found = margins(fleet(20, slow=[0.88, 0.9, 0.9]), RATE)

    assert (found.warn, found.fail_by_spread, found.slow) == (96, 93, ["n0", "n1", "n2"])
    assert found.fail == pytest.approx(0.98 * 88)


def test_a_part_that_failed_moves_nothing():
    readings = [*fleet(20), Reading("n1", "gpu0", 50, passed=False, failed=True)]

    assert margins(readings, RATE) == (100, 96, 93, 93, [])


def test_many_slower_nodes_are_the_fleets_spread():
    found = margins(fleet(20, slow=[0.9] * 6), RATE)

    assert found.warn == pytest.approx(0.98 * 90) and not found.slow


@pytest.mark.parametrize("nodes", [1, 4, 30])
def test_slots_that_differ_by_design_go_by_the_slowest(nodes):
    assert margins(fleet(nodes, slots=[55] * 6 + [27] * 2), RATE) == margins(fleet(nodes, slots=[27] * 8), RATE)


@pytest.mark.parametrize("metric", [RATE, TIME], ids=["rate", "time"])
@pytest.mark.parametrize("nodes", [1, 3, 8, 30, 300])
@pytest.mark.parametrize("spread", [0.003, 0.01, 0.02])
def test_a_second_run_of_a_healthy_fleet_draws_no_warning(metric, nodes, spread):
    """Parts differ by `spread`, and each repeats itself within 0.3%."""
    sign, warned = 1 if metric.higher_is_better else -1, 0
    for seed in range(20):
        noise, parts = random.Random(seed), fleet(nodes, spread, seed=seed)
        first, second = ([each._replace(value=each.value * noise.gauss(1, 0.003)) for each in parts] for _ in range(2))
        found = margins(first, metric)
        known = {each.host for each in first if sign * each.value < sign * found.warn}
        assert len(known) <= nodes / 50
        assert all(sign * each.value >= sign * found.fail for each in second)
        warned += len({each.host for each in second if sign * each.value < sign * found.warn} - known)

    assert warned == 0


def readings_of(fleets, name, time_of=median):
    """Without the two nodes that their fleet rejects."""
    rates = rates_in(fleets / f"{name}-agg.csv.gz", time_of)
    if "resnet" in name:  # One job on all of a node's GPUs, at the pace of the slowest.
        rates = {node: {"node": min(own.values())} for node, own in rates.items()}
    accepted = {node: own for node, own in rates.items() if (name, node) not in REJECTED}
    return [Reading(node, gpu, rate) for node, own in accepted.items() for gpu, rate in own.items()]


def nodes_below(bound, readings):
    return len({each.host for each in readings if each.value < bound})


@pytest.mark.parametrize(
    ("name", "nodes", "percents", "warning"),
    [
        ("sgemm-longhorn", 80, [6.9, 10.3, 10.3], 2),
        ("pagerank-longhorn", 43, [4.0, 7.0, 7.0], 0),
        ("resnet-ls6", 71, [8.8, 10.6, 10.6], 0),
        ("resnet-longhorn", 84, [8.6, 12.0, 12.0], 3),
        ("frontera-resnet", 74, [5.1, 7.0, 14.1], 5),
    ],
)
def test_real_clusters(fleets, name, nodes, percents, warning):
    """How far below the median it warns, could fail by the spread, and fails. docs/validation.md has the table."""
    readings = readings_of(fleets, name)

    found, centre = margins(readings, RATE), median(each.value for each in readings)

    below = [round(100 * (1 - bound / centre), 1) for bound in (found.warn, found.fail_by_spread, found.fail)]
    assert (len({each.host for each in readings}), below, nodes_below(found.warn, readings)) == (
        nodes,
        percents,
        warning,
    )
    assert nodes_below(found.fail, readings) == 0


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("sgemm-longhorn", (1, 1, 0)),
        ("pagerank-longhorn", (0, 0, 0)),
        ("resnet-longhorn", (4, 0, 0)),
        ("frontera-resnet", (5, 5, 0)),
    ],
)
def test_real_clusters_measured_again(fleets, name, counts):
    """Drafted from each GPU's first row: the nodes that warn then, and those that warn and fail by their last."""
    first, last = (readings_of(fleets, name, itemgetter(row)) for row in (0, -1))

    found = margins(first, RATE)

    assert (nodes_below(found.warn, first), nodes_below(found.warn, last), nodes_below(found.fail, last)) == counts
