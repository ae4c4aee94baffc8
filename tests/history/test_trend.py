"""The rule for a decline, on the noise of real GPUs."""

import csv
import gzip
from collections import defaultdict

import numpy as np
import pytest

from pytest_gpuaccept.history.falls import OF_A_NOISY_RATE, OF_A_RATE
from pytest_gpuaccept.history.trend import FEWEST_COLUMNS, medians, noise, trend

FIGURES_OF_A_NODE = 100


def fallen(table, least=OF_A_RATE):
    table = np.pad(np.array(table), ((0, 0), (FEWEST_COLUMNS, 0)), constant_values=np.nan)
    table = table[:, -max(table.shape[1] - FEWEST_COLUMNS, FEWEST_COLUMNS) :]
    return trend(table, noise(table), least).has_fallen


def ever_fallen(table, least=OF_A_RATE):
    """If somebody looks after every run."""
    return np.any([fallen(table[:, :runs], least) for runs in range(2, table.shape[1] + 1)], axis=0)


def real_series(fleets, name):
    by_gpu = defaultdict(list)
    with gzip.open(fleets / f"{name}-agg.csv.gz", "rt") as file:
        for row in (row for row in csv.DictReader(file) if row["cabinet"] != "-1"):
            by_gpu[row["uuid"]].append((float(row.get("ts") or row["reps"]), -np.log(float(row["perf"]))))
    return [np.array([value for _, value in sorted(own)]) for own in by_gpu.values()]


def assert_sharp_and_quiet(scatter):
    steady = ever_fallen(scatter((300 * FIGURES_OF_A_NODE, 52)))
    assert steady.reshape(300, -1).any(axis=1).mean() < 0.01
    for steady_weeks in (0, 20):
        table = scatter((2000, steady_weeks + 5))
        table[:200, -5:] += np.log(1 - 0.02 * np.arange(5))
        assert fallen(table)[:200].mean() >= 0.99
        assert not fallen(table)[200:].any()


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0.0015, 0.005])
def test_a_loss_of_two_percent_a_week_is_named_by_the_fifth_run_and_steady_nodes_are_not(sigma):
    generator = np.random.default_rng(0)
    assert_sharp_and_quiet(lambda shape: generator.normal(0, sigma, shape))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sgemm-longhorn", "pagerank-longhorn"])
def test_the_same_with_the_scatter_of_real_gpus(fleets, name):
    scatter = np.concatenate([own - own.mean() for own in real_series(fleets, name) if len(own) >= 5])
    generator = np.random.default_rng(0)
    assert_sharp_and_quiet(lambda shape: generator.choice(scatter, shape))


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("sgemm-longhorn", OF_A_RATE),
        ("pagerank-longhorn", OF_A_RATE),
        ("frontera-resnet", OF_A_NOISY_RATE),
        ("resnet-longhorn", OF_A_NOISY_RATE),
    ],
)
def test_no_gpu_of_the_real_fleets_is_named_after_any_of_its_runs(fleets, name, least):
    series = real_series(fleets, name)
    assert len(series) > 100
    for runs in range(2, max(map(len, series)) + 1):
        table = [np.pad(own[:runs], (max(runs - len(own), 0), 0), constant_values=np.nan) for own in series]
        assert not fallen(table, least).any()


@pytest.mark.parametrize(
    ("percent", "is_named"),
    [
        ([100, 97, 94, 91], True),
        ([100, 100, 100, 95, 95, 95], True),
        ([100, 100, 100, 88, 88], True),
        ([100, 88, 88], True),
        ([100, 100, *[94] * 30], True),
        ([90, 90, 90, 100, 100, 100, 94, 94, 94], True),
        ([100 - 0.2 * week for week in range(30)], True),
        ([100, 100, 100, 100, 70], False),
        ([100, 100, 100, 95, 95], False),
        ([106, 100, 100, 100], False),
        ([100, 100, 109, 100, 100, 100, 100], False),
        ([100, 96, 92, 88, 84, 100], False),
        ([100, 100, 100, 97, 97, 97], False),
        ([90, 93, 96, 99, 102], False),
    ],
)
def test_what_is_a_decline(percent, is_named):
    assert fallen(np.log([percent, *[[100] * len(percent)] * 3])).tolist() == [is_named, False, False, False]


def test_a_part_that_always_scatters_is_held_to_its_own_noise():
    table = np.random.default_rng(1).normal(0, 0.0015, (100, 40))
    table[0] = np.resize([0.03, 0, -0.03, 0.01, -0.02], 40)
    table[:2, -3:] = -0.06
    assert np.flatnonzero(fallen(table)).tolist() == [1]


def test_medians_skip_what_is_missing():
    found = medians(np.array([[np.nan, 3, 1], [5, 1, 2], [np.nan] * 3]))
    assert found[:2].tolist() == [2, 2]
    assert np.isnan(found[2])
