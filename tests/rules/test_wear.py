"""A part's counters and levels as measurements."""

import pytest

from pytest_gpuaccept.core.facts import Gap, Nic, Remaps
from pytest_gpuaccept.parsers.mlxlink import BitErrors, PortReport
from pytest_gpuaccept.parsers.nvme import HealthLog
from pytest_gpuaccept.rules import wear
from pytest_gpuaccept.rules.clocks import Observed
from pytest_gpuaccept.spec.limits import Limit
from tests.helpers.parts import FAILED, PASSED, on_the_bus, status_of, verdicts


def figures(entries):
    return {entry.metric.removeprefix("wear."): entry.value for entry in entries}


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ({}, {}),
        ({"remaps": Remaps(1, 2, False, False), "retired_pages": 0}, {"remapped_rows": 3, "retired_pages": 0}),
        ({"pcie_replays": 2**127}, {"pcie_replays": 2**127}),
        ({"pcie_replays": 2**128}, {}),
        ({"corrected_errors": 1, "lifetime_corrected_errors": 5}, {"corrected_ecc_errors": 5}),
        (
            {"corrected_errors": 1, "gaps": {"lifetime_corrected_errors": Gap("unsupported")}},
            {"corrected_ecc_errors": 1},
        ),
        ({"corrected_errors": 1, "gaps": {"lifetime_corrected_errors": Gap("failed")}}, {}),
        ({"nvlink_errors": {"replay": 1, "crc": 2, "corrected": 4}}, {"nvlink_replays": 7}),
        ({"nvlink_errors": {"recovery": 1, "symbol": 2, "remote receive": 4}}, {"nvlink_errors": 3}),
        ({"nvlink_bit_error_rates": {"effective": 1e-12, "symbol": 1e-20}}, {"nvlink_ber": 1e-12}),
    ],
)
def test_what_a_gpu_does_not_give_is_left_out(readings, expected):
    assert figures(wear.of_gpu(status_of(**readings))) == expected


def test_an_entry_has_its_serial_and_no_samples():
    [entry] = wear.of_gpu(status_of(serial="7"), [on_the_bus(aer={"correctable": 3, "fatal": 1})])

    assert (entry.metric, entry.value, entry.details, entry.samples) == ("wear.pcie_errors", 3, {"serial": "7"}, [])


@pytest.mark.parametrize(("counted", "covers"), [(None, "2 links"), (3, "3 links")])
def test_a_sum_says_how_many_links_it_covers(counted, covers):
    status = status_of(nvlinks=(True, True, False), nvlinks_with_counters=counted, nvlink_errors={"crc": 0})

    assert wear.of_gpu(status)[0].details["covers"] == covers


def test_the_heat_is_the_highest_of_all_loads():
    loads = {
        "a": Observed(temperature_c=70, memory_temperature_c=60),
        "b": Observed(temperature_c=50, memory_temperature_c=80),
    }

    assert figures(wear.of_heat(status_of(), loads | {"c": Observed()})) == {
        "gpu_temperature": 70,
        "hbm_temperature": 80,
    }


def test_a_ports_flaps_are_summed_apart_from_its_errors():
    counters = {"link_downed": 1, "link_error_recovery": 2, "symbol_error": 4}

    assert figures(wear.of_port(Nic("ib0", "infiniband", counters=counters))) == {"port_errors": 4, "link_downs": 3}
    assert wear.of_port(Nic("ib0", "infiniband")) == []


@pytest.mark.parametrize(
    ("state", "expected"), [("Active", {"raw_ber": 1e-8, "effective_ber": 1e-15}), ("Polling", {})]
)
def test_only_a_link_that_is_up_has_an_error_rate(state, expected):
    report = PortReport(state, errors={"raw": BitErrors(1e-8, 0), "effective": BitErrors(1e-15, 0)})

    assert figures(wear.of_cable(report)) == expected


def test_disks_and_the_hosts_memory():
    assert figures(wear.of_disk("7", HealthLog(0, 90, 10, 3, 1))) == {
        "nvme_used": 3,
        "nvme_spare": 90,
        "nvme_media_errors": 1,
    }
    assert figures(wear.of_host_memory({"corrected": 2, "uncorrected": 1})) == {"host_memory_errors": 2}
    assert wear.of_disk("7", None) == wear.of_host_memory(None) == []


@pytest.mark.parametrize(("most", "expected"), [(None, []), (2, [PASSED]), (1, [FAILED])])
def test_only_a_sites_own_limit_judges_wear(most, expected):
    limit = most and Limit("errors", "an order", "ours.yaml", max=most, higher_is_better=False)
    [entry], findings = wear.with_limits(wear.of_host_memory({"corrected": 2}), lambda metric: limit)

    assert (entry.max, verdicts(findings)) == (most, expected)
