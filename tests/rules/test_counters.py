"""Counters that stop at their largest value, or are reset."""

import pytest

from pytest_gpuaccept.core.facts import Nic
from pytest_gpuaccept.rules import host, links

LARGEST = {
    "symbol_error": 65535,
    "port_rcv_errors": 65535,
    "link_error_recovery": 255,
    "link_downed": 255,
    "local_link_integrity_errors": 15,
    "excessive_buffer_overrun_errors": 15,
}


def port(kind="infiniband", **counters):
    return Nic("ibp26s0", kind, state="ACTIVE", counters=counters)


@pytest.mark.parametrize(("name", "largest"), LARGEST.items())
def test_a_full_counter_warns_and_cannot_show_that_no_error_came(name, largest):
    full = port(**{name: largest})

    old, new = links.port_errors(full), links.port_growth(full, full)

    assert old.outcome == "warning" and f"{largest} or more" in old.message
    assert (new.outcome, new.fault) == ("warning", old.fault) and new.needs
    assert "perfquery -R -C ibp26s0 -P 1" in new.action


@pytest.mark.parametrize(("name", "largest"), LARGEST.items())
def test_a_counter_that_fills_up_during_the_run_fails(name, largest):
    found = links.port_growth(port(**{name: largest - 2}), port(**{name: largest}))

    assert found.outcome == "failed" and f"{name} 2 or more" in found.message


@pytest.mark.parametrize(("errors", "outcome", "is_measured"), [(3, "warning", False), (100, "failed", True)])
def test_the_other_counters_are_judged_beside_a_full_one(errors, outcome, is_measured):
    found = links.port_growth(port(link_downed=255, symbol_error=0), port(link_downed=255, symbol_error=errors))

    assert (found.outcome, found.needs is None) == (outcome, is_measured) and f"symbol_error {errors}" in found.message


def test_a_counter_that_can_still_count_is_not_full():
    for nic in (port(local_link_integrity_errors=14), port("ethernet", link_downed=255)):
        assert links.port_growth(nic, nic).outcome == "passed"
    assert links.port_errors(port(local_link_integrity_errors=14)).outcome == "passed"


@pytest.mark.parametrize(
    ("before", "after", "outcome", "words"),
    [
        ((0, 2), (0, 0), "failed", "2 uncorrected"),
        ((500, 0), (120, 0), "failed", "120 of them"),
        ((5, 0), (0, 0), "passed", "0 of"),
    ],
)
def test_a_reset_of_the_memory_controllers_counters_undoes_no_error(before, after, outcome, words):
    readings = (dict(zip(("corrected", "uncorrected"), counts, strict=True)) for counts in (before, after))

    found = host.memory_errors(*readings, ["CPU0_B1"])

    assert found.outcome == outcome and words in found.message and "CPU0_B1" in found.message
