"""Parts against their siblings, at each bound of docs/methods/judging.md."""

import math

import pytest

from pytest_gpuaccept.judge.siblings import behind, far_behind, majority, outliers


def steady(*levels):
    return {f"gpu{n}": [level] * 100 for n, level in enumerate(levels)}


def dipping(count, to, of=100):
    return [to] * count + [100] * (of - count)


def says(words):
    """What is found of gpu0, and of no other."""
    return {"gpu0": words} if words else {}


@pytest.mark.parametrize(
    ("levels", "words"),
    [
        ((96, 100, 100), None),
        ((95.9, 100, 100), "4% slower than its siblings"),
        ((94.1, 99, 100, 101, 101), None),
        ((94, 99, 100, 101, 101), "6% slower than its siblings"),
        ((93.1, 100, 110), None),
        ((92.9, 100, 110), "7% slower than its siblings"),
        ((93.1, 100), None),
        ((92.9, 100), "7% slower than its siblings"),
        ((100, 100, 200), None),
        ((1,), None),
        ((), None),
    ],
)
def test_always_slower_is_four_deviations_but_from_4_to_7_percent(levels, words):
    assert outliers(steady(*levels)) == outliers(steady(*levels), simultaneous=False) == says(words)


@pytest.mark.parametrize(
    ("own", "others", "words"),
    [
        (dipping(6, 93.9), [dipping(0, 0)] * 2, "over 6% slower than its siblings in 6 of 100 iterations"),
        (dipping(6, 94), [dipping(0, 0)] * 2, None),
        (dipping(5, 50), [dipping(0, 0)] * 2, None),
        (dipping(3, 50, 20), [dipping(0, 0, 20)] * 2, "over 6% slower than its siblings in 3 of 20 iterations"),
        (dipping(2, 50, 20), [dipping(0, 0, 20)] * 2, None),
        (dipping(6, 93.9), [dipping(0, 0)], "over 6% slower than its siblings in 6 of 100 iterations"),
        (dipping(20, 50), [dipping(20, 50), dipping(0, 0)], None),
        (dipping(0, 0), [dipping(20, 150)] * 2, None),
        (dipping(9, 50), [dipping(4, 50)[::-1]], None),
        (dipping(10, 50), [dipping(4, 50)[::-1]], "over 6% slower than its siblings in 10 of 100 iterations"),
        (dipping(9, 50), [dipping(4, 50)[::-1], dipping(0, 0)], None),
    ],
)
def test_sometimes_slower_is_5_percent_more_dips_than_the_others(own, others, words):
    rates = {f"gpu{n}": each for n, each in enumerate([own, *others])}

    assert outliers(rates) == says(words)
    assert outliers(rates, simultaneous=False) == {}


@pytest.mark.parametrize(("dip", "is_found"), [(86, False), (85, True)])
def test_a_dip_must_be_five_times_the_noise(dip, is_found):
    """The noise is 1.4826 times 2%."""
    rates = {f"gpu{n}": [(98, 100, 102)[(n + step) % 3] for step in range(90)] for n in range(9)}
    rates["gpu0"][:18:3] = [dip] * 6

    assert outliers(rates) == says(is_found and "over 15% slower than its siblings in 6 of 90 iterations")


def test_a_latency_is_slower_when_it_is_higher_and_the_others_have_a_name():
    found = outliers(steady(125, 100, 100), higher_is_better=False, others="the rest")

    assert found == says("20% slower than the rest")


def test_a_part_that_is_both_is_called_always_slower():
    assert outliers(steady(1, 200, 200) | {"gpu0": dipping(10, 50)}) == says("50% slower than its siblings")


@pytest.mark.parametrize(
    ("own", "others", "words"),
    [
        (dipping(40, 89), [dipping(0, 0)] * 2, None),
        (dipping(6, 85.1), [dipping(0, 0)] * 2, None),
        (dipping(6, 84.9), [dipping(0, 0)] * 2, "over 15% slower than its siblings in 6 of 100 iterations"),
        (dipping(5, 50), [dipping(0, 0)] * 2, None),
        (dipping(3, 80, 20), [dipping(0, 0, 20)], "over 15% slower than its siblings in 3 of 20 iterations"),
        (dipping(2, 80, 20), [dipping(0, 0, 20)], None),
        (dipping(6, 62.5), [dipping(10, 75)] * 2, None),
        (dipping(6, 62), [dipping(10, 75)] * 2, "over 38% slower than its siblings in 6 of 100 iterations"),
        (dipping(9, 80), [dipping(5, 80)] * 2, None),
        (dipping(8, 80), [dipping(2, 80)] * 2, "over 15% slower than its siblings in 8 of 100 iterations"),
        (dipping(60, 90), [dipping(0, 0)] * 2, None),
        (dipping(70, 90), [dipping(0, 0)] * 2, "7% slower than its siblings"),
        (dipping(75, 95), [dipping(0, 0)] * 2, None),
        (dipping(76, 95), [dipping(0, 0)] * 2, "5% slower than its siblings"),
    ],
)
def test_at_the_power_cap_the_quartile_the_mean_and_deep_dips_count(own, others, words):
    assert outliers({f"gpu{n}": each for n, each in enumerate([own, *others])}, at_power_cap=True) == says(words)


@pytest.mark.parametrize(
    ("own", "others", "count"),
    [
        (dipping(6, 97), [100] * 40, 0),
        (dipping(6, 96.9), [100] * 40, 6),
        (dipping(6, 103.1), [100] * 40, 6),
        (dipping(5, 50), [100] * 40, 0),
        (dipping(100, 50), [100] * 13, 0),
        (dipping(100, 50), [100] * 14, 100),
    ],
)
def test_the_cnp_rule_is_3_percent_or_four_deviations_in_over_5_percent_of_the_iterations(own, others, count):
    found = outliers(steady(0, *others) | {"gpu0": own}, "cnp", others="the GPUs")

    assert found == says(count and f"outside the GPUs' band in {count} of 100 iterations (the cnp rule)")


@pytest.mark.parametrize("invalid", [[], [0], [-1], [100, math.inf], [100, math.nan]])
def test_a_part_without_valid_samples_is_not_compared(invalid):
    rates = steady(0.25, 0.5) | {"gpu2": invalid}

    assert (outliers(rates), far_behind(rates)) == (says("50% slower than its siblings"), {"gpu0": 0.5})


@pytest.mark.parametrize(
    ("levels", "lags"),
    [
        ((85, 100), {"gpu0": 0.15}),
        ((85.4, 100), {"gpu0": 0.15}),
        ((85.6, 100), {}),
        ((80, 90, 110), {"gpu0": 0.2}),
        ((50, 60, 100, 100), {"gpu0": 0.5, "gpu1": 0.4}),
        ((1,), {}),
    ],
)
def test_far_behind_is_15_percent_below_the_median_of_the_others(levels, lags):
    assert far_behind(steady(*levels)) == lags


def test_at_the_power_cap_the_mean_is_far_behind():
    rates = {"gpu0": dipping(40, 50), "gpu1": dipping(0, 0)}

    assert (far_behind(rates), far_behind(rates, at_power_cap=True)) == ({}, {"gpu0": 0.2})


def test_a_caller_can_name_another_share():
    assert behind({"a": 75, "b": 76, "c": 100, "d": 100}, 0.25) == {"a": 0.25}


@pytest.mark.parametrize(("answers", "usual"), [("a", "a"), ("ab", None), ("baa", "a"), ("aabc", None), ("aaabc", "a")])
def test_a_majority_is_more_than_half(answers, usual):
    assert majority(answers) == usual
