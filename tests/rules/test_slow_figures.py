"""Figures that were not measured as their limits assume."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import failed, passed, warning
from pytest_gpuaccept.rules import slow_figures
from pytest_gpuaccept.spec.limits import Limit
from tests.helpers.gists import gist


def limit(**bounds):
    return Limit("GB/s", "", "", **bounds)


@pytest.mark.parametrize(
    ("given", "half"),
    [
        (None, None),
        (limit(), None),
        (limit(min=80), 40),
        (limit(warn=60), 30),
        (limit(max=80, higher_is_better=False), None),
    ],
)
def test_only_a_floor_gives_a_bound(given, half):
    assert (slow_figures.bound_of(given, 0.5), slow_figures.bound_of(given)) == (half, half and 2 * half)


def test_a_fixed_time_for_each_message_lowers_the_rate():
    assert slow_figures.at_size(100, 2 * 10**9, 0.03) == pytest.approx(40)
    assert slow_figures.at_size(100, 2000, 0.03, 1000) == pytest.approx(40)


@pytest.mark.parametrize(
    ("value", "expected", "outcome"), [(30, 120, None), (29.9, 120, "warning hardware"), (0, None, None)]
)
def test_any_run_warns_below_a_quarter(value, expected, outcome):
    found = slow_figures.too_slow("It", value, "GB/s", expected)

    assert gist(found) == outcome and (not found or "bound of 30 GB/s" in found.message)


@pytest.mark.parametrize(
    ("value", "given", "expected", "bound"),
    [
        (80, limit(min=1), None, None),
        (79.9, limit(min=1), "warning hardware", 80),
        (30, limit(min=1), "warning hardware", 80),
        (29.9, limit(min=1), "failed hardware", 30),
        (29.9, limit(warn=1), "warning hardware", 80),
    ],
)
def test_another_size_warns_below_two_thirds_and_fails_below_a_quarter(value, given, expected, bound):
    found = slow_figures.too_slow_for_its_size("It", value, given, 120)

    assert gist(found) == expected and (not found or f"bound of {bound} GB/s" in found.message)


@pytest.mark.parametrize("rates", [[], [100], [100, 85]])
def test_rows_within_15_percent_are_steady(rates):
    assert slow_figures.unsteady(rates, "GB/s") is None


def test_slower_rows_warn():
    found = slow_figures.unsteady([84.9, 100, 50], "GB/s")

    assert (gist(found), found.by_siblings) == ("warning hardware", True)
    assert found.message == "2 of 3 rows of this size are slow: 50 GB/s beside 100 GB/s."


def test_a_reason_takes_the_blame_but_leaves_the_outcome():
    slow = warning("hardware", "Slow.", "Replace it.", Fault("link"))
    reason = replace(failed("image", "Sockets.", "Use RDMA.", Fault("net")), explanation="Why.")

    assert slow_figures.explained(slow, reason) == replace(reason, outcome="warning", message="Slow. Sockets.")
    assert slow_figures.explained(slow, None) == slow
    assert slow_figures.explained(passed("Fast."), reason) == passed("Fast.")


@pytest.mark.parametrize(("fails", "expected"), [(True, "failed hardware"), (False, "warning hardware")])
def test_a_part_behind_its_siblings(fails, expected):
    found = slow_figures.behind_siblings(0.2, fails=fails)

    assert (gist(found), found.by_siblings) == (expected, True) and found.message.startswith("It is 20% slower")
