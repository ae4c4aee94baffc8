"""A measurement against its limit."""

import math

import pytest

from pytest_gpuaccept.judge.measurement import (
    ceiling_by_sku,
    imported_limit,
    is_impossible,
    is_large_enough,
    is_near_enough,
    judge,
    measurement,
    missed_under,
    misses,
    value_of,
    with_limit,
)
from pytest_gpuaccept.record.model import Measurement
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.sku import Sku, load_sku
from pytest_gpuaccept.spec.sku_file import Gpus, Nics, SkuFile

GIB = 2**30
NCCL, FABRIC = "nccl.allreduce.busbw", "fabric.allreduce.busbw"


def limit(**bounds):
    return Limit("GB/s", "a contract", "ours.yaml:3", **bounds)


RATE, LATENCY = limit(min=20, warn=24, max=40), limit(max=200, warn=150, higher_is_better=False)
SKU = Sku(SkuFile("ours", gpus=Gpus(count=8)), limits={NCCL: limit(min=300, warn=400), FABRIC: limit(min=100)})


@pytest.mark.parametrize(
    ("metric", "value", "bounds", "outcome", "says", "missed"),
    [
        ("pcie.h2d", 19.99, RATE, "failed", "19.99 GB/s, needs >= 20 GB/s (ours.yaml:3; a contract).", (True, True)),
        ("pcie.h2d", 20, RATE, "warning", "should be >= 24 GB/s", (False, True)),
        ("pcie.h2d", 23.99, RATE, "warning", "should be >= 24 GB/s", (False, True)),
        ("pcie.h2d", 24, RATE, "passed", "24 GB/s.", (False, False)),
        ("pcie.h2d", 40, RATE, "passed", "40 GB/s.", (False, False)),
        ("pcie.h2d", 40.01, RATE, "failed", "needs <= 40 GB/s", (True, False)),
        ("pcie.h2d", 19.99999, RATE, "failed", "19.99999 GB/s, needs >= 20 GB/s", (True, True)),
        ("pcie.h2d", 19.123456, RATE, "failed", "19.12 GB/s, needs", (True, True)),
        ("pcie.h2d", 1, limit(warn=24), "warning", "should be >= 24 GB/s", (False, True)),
        ("pcie.h2d", 1, None, "passed", "1 GB/s, not judged.", (False, False)),
        ("memory.latency", 100, LATENCY, "passed", "100 ns.", (False, False)),
        ("memory.latency", 150, LATENCY, "passed", "150 ns.", (False, False)),
        ("memory.latency", 150.1, LATENCY, "warning", "should be <= 150 ns", (False, True)),
        ("memory.latency", 200, LATENCY, "warning", "should be <= 150 ns", (False, True)),
        ("memory.latency", 200.1, LATENCY, "failed", "needs <= 200 ns", (True, True)),
        ("site.fan", 6, limit(max=5), "failed", "site.fan 6, needs <= 5 (", (True, False)),
    ],
)
def test_a_value_at_its_bound_meets_it(metric, value, bounds, outcome, says, missed):
    entry = measurement(metric, [[value]], bounds)
    found = judge(entry)

    assert (found.outcome, found.cause) == (outcome, None if outcome == "passed" else "hardware")
    assert says in found.message and found.of_limit and not found.action and misses(entry) == missed


@pytest.mark.parametrize(
    ("metric", "value", "ceiling", "says"),
    [
        ("pcie.h2d", 0.001, None, None),
        ("pcie.h2d", 0, None, "has no valid value"),
        ("pcie.h2d", math.nan, None, "has no valid value"),
        ("site.fan", math.inf, None, "has no valid value"),
        ("site.fan", 0, None, None),
        ("burn_in.sag", -1, None, None),
        ("gpu.temperature", 0, None, None),
        ("wear.remapped_rows", 0, None, None),
        ("pcie.h2d", 11, 10, None),
        ("pcie.h2d", 11.01, 10, "over 10% above the physical peak of 10 GB/s"),
        ("pcie.h2d", 11.01, 0, None),
    ],
)
def test_a_value_that_cannot_be_true_is_an_error_of_the_setup(metric, value, ceiling, says):
    entry = measurement(metric, [[value]], limit(min=-5), ceiling=ceiling)
    found = judge(entry)

    assert (found.outcome, found.cause, entry.judged) == (("error", "setup", False) if says else ("passed", None, True))
    assert (says or metric) in found.message


def test_nothing_is_missed_without_a_value_nor_impossible_without_a_ceiling():
    assert misses(Measurement("pcie.h2d", None, "GB/s", min=20, warn=24)) == (False, False)
    assert not is_impossible(1e9, None)


@pytest.mark.parametrize(
    ("metric", "bounds", "outcome", "cause", "says"),
    [
        ("pcie.h2d", limit(min=33, beyond_peak=32), "error", "setup", "No such node can do more than 32 GB/s"),
        ("pcie.h2d", limit(min=32, warn=33, beyond_peak=32), "failed", "hardware", "needs >= 32"),
        ("pcie.h2d", limit(min=20, warn=33, beyond_peak=32), "warning", "setup", "No such node"),
        ("pcie.h2d", limit(max=20), "error", "setup", "it takes a 'min'"),
        ("pcie.h2d", limit(max=20, warn=10), "failed", "hardware", "needs <= 20"),
        ("memory.latency", limit(min=30, higher_is_better=False), "error", "setup", "it takes a 'max'"),
        ("memory.latency", limit(max=20, higher_is_better=False), "failed", "hardware", "needs <= 20"),
    ],
)
def test_a_limit_that_a_healthy_part_would_miss_blames_no_hardware(metric, bounds, outcome, cause, says):
    found = judge(measurement(metric, [[25]], bounds))

    assert (found.outcome, found.cause, found.of_limit) == (outcome, cause, True) and says in found.message
    assert (str(found.fault) == "no-limits") == ("Correct that limit" in found.action) == (cause == "setup")


def test_wear_beyond_its_limit_has_its_own_advice():
    assert "more worn" in judge(measurement("wear.remapped_rows", [[3]], limit(max=2, higher_is_better=False))).action


@pytest.mark.parametrize(("metric", "value"), [("pcie.h2d", 2), ("site.fan", 2), ("matmul.bf16", 4)])
def test_the_value_is_the_median_but_at_the_power_cap_the_mean(metric, value):
    assert value_of(metric, [1, 2, 9]) == value


@pytest.mark.parametrize(
    ("attempts", "value", "samples", "spread", "both"),
    [
        ([[]], None, [], None, []),
        ([[1.23456789]], 1.23456789, [1.234568], None, []),
        ([[9, 11]], 10, [9, 11], 14.83, []),
        ([[-9, -11]], -10, [-9, -11], 14.83, []),
        ([[-1, 1]], 0, [-1, 1], None, []),
        ([[0], [0, 0]], 0, [0, 0, 0], None, [{"value": 0, "samples": 1}, {"value": 0, "samples": 2}]),
        ([[9], [math.nan]], None, [9], None, []),
    ],
)
def test_the_record_keeps_the_samples_and_their_spread(attempts, value, samples, spread, both):
    entry = measurement("site.fan", attempts, None)

    assert (entry.value, entry.samples, entry.spread_percent, entry.attempts) == (value, samples, spread, both)


@pytest.mark.parametrize(("metric", "unit", "higher"), [("site.fan", "rpm", True), ("memory.latency", "ns", False)])
def test_a_shipped_metric_has_its_own_unit_and_direction(metric, unit, higher):
    entry = measurement(metric, [[1]], None, unit="rpm")

    assert (entry.unit, entry.higher_is_better) == (unit, higher)


def test_a_value_that_says_why_it_is_not_judged_takes_no_limit():
    entry = measurement(
        "pcie.h2d", [[1]], RATE, details={"ranks": 8, "tool": "a\x1bb"}, not_judged_because="it is busy"
    )

    assert (entry.min, entry.judged, entry.not_judged_because) == (None, False, "it is busy")
    assert (entry.details["ranks"], entry.details["not judged because"]) == (8, "it is busy")
    assert "\x1b" not in entry.details["tool"]


def test_nothing_is_left_of_a_limit_that_is_taken_away():
    entry = measurement("pcie.h2d", [[25]], limit(min=20, warn=24, max=40, derived=True, beyond_peak=22))

    assert entry.derived and with_limit(entry, None) == measurement("pcie.h2d", [[25]], None)
    assert not with_limit(entry, None).derived and not with_limit(entry, None).judged


@pytest.mark.parametrize(
    ("size", "wanted", "large", "near"),
    [
        (990, 1000, True, True),
        (989, 1000, False, False),
        (2 * GIB, 4 * GIB, False, False),
        (3.9 * GIB, 6 * GIB, False, False),
        (4 * GIB, 6 * GIB, False, True),
        (7.9 * GIB, 16 * GIB, False, False),
        (8 * GIB, 16 * GIB, False, True),
    ],
)
def test_an_imported_size_may_be_trimmed_or_from_4_gib_on_be_half(size, wanted, large, near):
    assert (is_large_enough(size, wanted), is_near_enough(size, wanted)) == (large, near)


def test_the_ceiling_of_an_imported_figure_comes_from_the_sku():
    assert ceiling_by_sku(Sku(SkuFile("ours", nics=Nics(rate=400))), "rdma.gpu.write") == 800
    assert ceiling_by_sku(load_sku("h100-sxm"), "gpu.memory.triad") == 3350
    assert ceiling_by_sku(SKU, "rdma.gpu.write") is ceiling_by_sku(SKU, "gpu.memory.triad") is None


@pytest.mark.parametrize(
    ("metric", "details", "least"),
    [
        (NCCL, {}, 300),
        (NCCL, {"limit of": FABRIC, "hosts": 2, "ranks": 16}, 100),
        ("nccl.allgather.busbw", {"limit of": FABRIC, "hosts": 2, "ranks": 16}, 85),
        ("hpl.rmax", {"limit of": FABRIC, "hosts": 2}, 100),
    ],
)
def test_an_imported_job_across_nodes_takes_the_fabrics_limit(metric, details, least):
    assert imported_limit(SKU, metric, details).min == least


NO_SKU = "no SKU says how many GPUs a node has"


@pytest.mark.parametrize(
    ("value", "hosts", "ranks", "because", "outcome"),
    [
        (299, 1, 8, NO_SKU, "error"),
        (399, 1, 8, NO_SKU, "warning"),
        (400, 1, 8, NO_SKU, None),
        (299, 1, 4, NO_SKU, None),
        (99, 2, 16, NO_SKU, "error"),
        (100, 2, 16, NO_SKU, None),
        (299, 1, 8, "its messages are small", None),
        (299, 1, 8, None, None),
    ],
)
def test_a_slow_collective_that_was_imported_without_a_sku_is_no_failure(value, hosts, ranks, because, outcome):
    entry = measurement(NCCL, [[value]], None, details={"hosts": hosts, "ranks": ranks}, not_judged_because=because)
    found = missed_under(SKU, entry)

    assert (found and found.outcome) == outcome
    assert not found or (found.cause == "setup" and "imported without a SKU" in found.message)
