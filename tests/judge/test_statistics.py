"""Sampling, the verdict on a measurement, siblings, and the burn-in's bounded trace."""

import itertools
import math
import random

import pytest

from pytest_gpuaccept.bench.burn_in_course import MOST_POINTS, Trace
from pytest_gpuaccept.core.stats import median_interval
from pytest_gpuaccept.judge.measurement import judge, measurement
from pytest_gpuaccept.judge.siblings import outliers
from pytest_gpuaccept.loads.model import Goal, disjoint_rounds
from pytest_gpuaccept.loads.sampling import measure_latency, measure_together
from pytest_gpuaccept.spec.limits import Limit

LIMIT = Limit("GB/s", "a contract", "ours.yaml:3", min=21.0, warn=24.0)


def sampled(values, limit):
    values = iter(values)
    return measure_together(lambda: (1 / 64, [next(values)]), Goal(1, 2, limit))[0]


def test_a_clear_result_takes_the_least_time():
    assert [len(attempt) for attempt in sampled(itertools.cycle([99, 101]), 50).attempts] == [64]


def test_a_borderline_result_takes_the_longest_time_twice():
    assert [len(attempt) for attempt in sampled(itertools.cycle([99, 101]), 100).attempts] == [128, 128]


def test_warming_up_lasts_until_the_rate_is_steady():
    assert set(sampled(itertools.chain(range(10, 100, 5), itertools.repeat(100)), None).samples) == {100}


def test_a_latency_is_sampled_against_its_own_limit():
    times = itertools.cycle([0.0099, 0.0101])
    series = measure_latency(lambda repeats: repeats * next(times), 1000, 1e6, Goal(0.1, 0.2, limit=10))

    assert (len(series.attempts), series.median) == (2, pytest.approx(10, rel=0.02))


def test_the_interval_holds_the_true_median_95_times_in_100():
    chance = random.Random(0)
    intervals = [median_interval([chance.expovariate(1) for _ in range(30)]) for _ in range(2000)]

    assert 0.94 < sum(low <= math.log(2) <= high for low, high in intervals) / 2000 < 0.995


@pytest.mark.parametrize(
    ("samples", "outcome"),
    [
        ([24], "passed"),
        ([21], "warning"),
        ([20.999999], "failed"),
        ([1, 25, 26], "passed"),
        ([34.6], "passed"),
        ([34.7], "error"),
        ([25, math.nan, 25], "error"),
        ([math.inf], "error"),
        ([0], "error"),
        ([-3], "error"),
        ([], "error"),
    ],
)
def test_the_median_is_judged_and_nonsense_never_passes(samples, outcome):
    assert judge(measurement("pcie.h2d", [samples], LIMIT, ceiling=31.5)).outcome == outcome


def test_a_failure_shows_value_limit_and_source_even_when_they_round_alike():
    message = judge(measurement("pcie.h2d", [[20.9999]], LIMIT)).message

    assert message == "pcie.h2d 20.9999 GB/s, needs >= 21 GB/s (ours.yaml:3; a contract)."


def test_both_attempts_are_on_record_and_both_count():
    entry = measurement("pcie.h2d", [[20, 20, 20], [22, 22]], LIMIT)

    assert (entry.value, entry.attempts) == (20, [{"value": 20, "samples": 3}, {"value": 22, "samples": 2}])


def gpus(chance, count=8, slow=0, by=0.1, share=1.0):
    levels = [chance.gauss(1, 0.01) for _ in range(count)]
    return {
        f"gpu{n}": [
            level * chance.gauss(1, 0.01) * (1 - by if n < slow and chance.random() < share else 1) for _ in range(100)
        ]
        for n, level in enumerate(levels)
    }


def test_one_of_eight_slow_by_a_tenth_is_caught_and_the_healthy_are_not_flagged():
    chance = random.Random(1)
    found = [outliers(gpus(chance, slow=1)) for _ in range(500)]

    assert sum("gpu0" in each for each in found) >= 0.99 * 500
    assert sum(len(each.keys() - {"gpu0"}) for each in found) < 0.002 * 7 * 500


def test_the_cnp_rule_misses_half_speed_among_eight_and_sees_a_tenth_among_a_thousand():
    chance = random.Random(2)

    assert outliers(gpus(chance, slow=1, by=0.5), "cnp") == {}
    assert set(outliers(gpus(chance, 1024, slow=8), "cnp")) >= {f"gpu{n}" for n in range(8)}


def test_the_cnp_rule_needs_over_five_percent_of_iterations_and_looks_both_ways():
    steady = {f"gpu{n}": [1.0] * 100 for n in range(40)}

    assert outliers(steady | {"odd": [2.0] * 5 + [1.0] * 95}, "cnp") == {}
    assert list(outliers(steady | {"odd": [2.0] * 6 + [1.0] * 94}, "cnp")) == ["odd"]
    assert outliers(steady | {"odd": [0.971] * 100}, "cnp") == {}


def test_slowness_now_and_then_is_caught():
    assert list(outliers(gpus(random.Random(3), slow=1, by=0.15, share=0.15))) == ["gpu0"]


def test_dips_that_all_share_and_a_fast_gpu_are_not_flagged():
    rates = {
        name: [rate * (0.5 if n % 5 == 0 else 1) for n, rate in enumerate(own)]
        for name, own in gpus(random.Random(4)).items()
    }
    rates["gpu7"] = [rate * 1.3 for rate in rates["gpu7"]]

    assert outliers(rates) == {}


def test_two_gpus_and_latencies_are_compared_too():
    assert list(outliers({"a": [100.0] * 9, "b": [80.0] * 9})) == ["b"]
    assert list(outliers({"a": [100.0] * 9, "b": [80.0] * 9}, higher_is_better=False)) == ["a"]


@pytest.mark.parametrize("count", range(2, 10))
def test_rounds_hold_every_ordered_pair_once_and_nobody_twice(count):
    rounds = disjoint_rounds(count)

    assert sorted(pair for pairs in rounds for pair in pairs) == list(itertools.permutations(range(count), 2))
    assert all(len({gpu for pair in pairs for gpu in pair}) == 2 * len(pairs) == count // 2 * 2 for pairs in rounds)


def test_a_week_of_burn_in_keeps_its_shape_in_bounded_room():
    trace = Trace()
    for n in range(60_480):
        trace.add(100 - n / 6048)

    assert MOST_POINTS / 2 <= len(trace.points) < MOST_POINTS
    assert (trace.points[0], trace.points[-1]) == pytest.approx((100, 90), abs=0.1)
