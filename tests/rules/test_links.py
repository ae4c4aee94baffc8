"""A GPU's PCIe link and the NICs' ports, on both sides of each limit."""

from dataclasses import replace

import pytest

from pytest_gpuaccept.core.facts import Gap, Nic, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.rules import links
from pytest_gpuaccept.rules.clocks import Observed
from pytest_gpuaccept.rules.parts import Port
from tests.helpers.parts import (
    FAILED,
    PASSED,
    SETUP_ERROR,
    SETUP_FAILED,
    SETUP_WARNING,
    SKIPPED,
    WARNING,
    address,
    clauses,
    gpu_with,
    on_the_bus,
    sku_with,
    status_of,
    verdict,
    verdicts,
)

X16, GEN5 = {"pcie_width": 16}, {"pcie_generation": 5}
NOT_REQUIRED = ("skipped", "setup")


@pytest.mark.parametrize(
    ("readings", "declared", "unsourced", "expected", "words"),
    [
        (X16, X16, (), PASSED, "x16"),
        (X16, {}, (), PASSED, "x16"),
        ({"pcie_width": 8}, X16, (), FAILED, "x8, needs x16"),
        ({"pcie_width": 8}, X16, ["gpus.pcie_width"], WARNING, "unsourced"),
        ({"pcie_width": 8}, {"pcie_width": 8}, (), PASSED, "x8"),
        ({"pcie_width": 8, "pcie_max_width": 8}, {}, (), WARNING, "x16 is possible"),
        ({"pcie_width": 4, "pcie_max_width": 8, "model": None}, {}, (), WARNING, "x8 is possible"),
        ({"pcie_width": 4, "model": None}, {}, (), PASSED, "x4"),
        (X16 | {"pcie_max_generation": 4}, GEN5, (), FAILED, "Gen4 at most, needs Gen5"),
        (X16 | {"pcie_max_generation": 5}, GEN5, (), PASSED, "Gen5"),
        (X16, GEN5, (), PASSED, "x16"),
        ({"pcie_width": 0}, X16, (), SKIPPED, "does not report"),
        ({"pcie_width": 1, "model": "gb200"}, X16, (), SKIPPED, "C2C"),
        ({"pcie_width": 1, "c2c_links": (44.7,)}, X16, (), SKIPPED, "C2C"),
    ],
)
def test_the_link_at_rest(readings, declared, unsourced, expected, words):
    found = links.pcie_width(gpu_with(**readings), sku_with(unsourced, gpus=declared))

    assert verdict(found) == expected and words in found.message


@pytest.mark.parametrize(("width", "met"), [(16, True), (8, False)])
def test_the_bus_gives_the_width_where_the_driver_does_not(width, met):
    found = links.pcie_width(replace(gpu_with(), pci=on_the_bus(link_width=width)), sku_with(gpus=X16))

    assert clauses(found) == {"gpus.pcie_width": (str(width), met)}


def test_a_narrow_link_is_normal_on_a_host_that_is_built_so():
    gpu, host = gpu_with(pcie_width=8, pcie_max_width=16), sku_with(gpus={"pcie_width": 8})

    assert verdict(links.pcie_width(gpu, sku_with(), host)) == PASSED
    assert verdict(links.pcie_under_load(gpu, sku_with(), Observed(pcie_generation=5, pcie_width=8), host)) == PASSED


@pytest.mark.parametrize(
    ("generation", "width", "declared", "unlike", "expected"),
    [
        (5, 16, X16 | GEN5, {}, PASSED),
        (4, 16, GEN5, {}, FAILED),
        (5, 8, X16, {}, FAILED),
        (4, 16, {}, {}, WARNING),
        (5, 8, {}, {}, WARNING),
        (None, 16, {}, {}, SETUP_ERROR),
        (5, None, {}, {}, SETUP_ERROR),
        (None, None, {}, {"pcie_width": None}, SKIPPED),
        (1, 1, X16, {"model": "gb200"}, SKIPPED),
    ],
)
def test_the_link_during_a_copy(generation, width, declared, unlike, expected):
    gpu = gpu_with(**X16 | {"pcie_max_width": 16, "pcie_max_generation": 5} | unlike)
    seen = Observed(pcie_generation=generation, pcie_width=width)

    assert verdict(links.pcie_under_load(gpu, sku_with(gpus=declared), seen)) == expected


def bus(**errors):
    return [on_the_bus(aer={"correctable": 0, "nonfatal": 0, "fatal": 0} | errors)]


def test_a_links_errors_are_those_of_its_two_ends():
    bridges = [PciDevice(name, aer={"fatal": count}) for name, count in (("root", 100), ("near", 10))]
    devices = [*bridges, on_the_bus(aer={"fatal": 1}, upstream=("root", "near")), on_the_bus(1)]

    assert links.aer_totals(address(0), devices) == {"fatal": 11}
    assert links.aer_totals(address(1), devices) is None and links.aer_totals(address(2), devices) is None


@pytest.mark.parametrize(
    ("replays", "devices", "expected"),
    [
        (500, [], PASSED),
        (None, [], SKIPPED),
        (None, bus(), PASSED),
        (0, bus(correctable=99), PASSED),
        (0, bus(correctable=100), WARNING),
        (0, bus(nonfatal=1), WARNING),
        (0, bus(fatal=1), FAILED),
    ],
)
def test_pcie_errors_from_before_the_run(replays, devices, expected):
    assert verdict(links.pcie_errors(gpu_with(pcie_replays=replays), devices)) == expected


@pytest.mark.parametrize(
    ("replays", "errors", "seconds", "expected"),
    [
        (80, {}, 10, []),
        (81, {}, 600, [FAILED]),
        (8000, {}, 60_000, []),
        (8001, {}, 60_000, [FAILED]),
        (None, {}, 10, [SETUP_ERROR]),
        (0, {"correctable": 80}, 10, [WARNING]),
        (0, {"correctable": 81}, 10, [FAILED]),
        (0, {"correctable": 1}, 3600, [PASSED]),
        (0, {"nonfatal": 1}, 3600, [FAILED]),
        (0, {"fatal": 1}, 3600, [FAILED]),
    ],
)
def test_pcie_errors_during_the_run(replays, errors, seconds, expected):
    after = status_of(pcie_replays=replays, gaps={"pcie_replays": Gap("failed")})

    assert verdicts(links.link_growth(gpu_with(pcie_replays=0), after, (bus(), bus(**errors)), seconds)) == expected


def test_an_nvlink_that_is_lost_during_the_run_is_among_the_links():
    [found] = links.link_growth(gpu_with(nvlinks=(True, True)), status_of(nvlinks=(True, False)), ([], []), 10)

    assert (verdict(found), found.fault) == (FAILED, Fault("nvlink", "gpu0"))


@pytest.mark.parametrize(
    ("vendor", "device", "class_code", "expected"),
    [
        *((vendor, 1, 0x020700, True) for vendor in (0x15B3, 0x1D0F, 0x1DD8)),
        *((0x14E4, device, 0x020000, True) for device in (0x1750, 0x1751, 0x1752, 0x1760, None)),
        (0x14E4, 0x165F, 0x020000, False),
        (0x14E4, 0x1750, 0x060400, False),
        (0x15B3, 1, 0x060400, False),
        (0x8086, 1, 0x020000, False),
    ],
)
def test_an_rdma_adapter_is_known_by_the_bus_alone(vendor, device, class_code, expected):
    assert links.is_rdma_adapter(PciDevice(address(0), vendor, device, class_code)) == expected


def nic_with(kind="infiniband", **fields):
    return Nic("mlx5_0", kind, **{"state": "ACTIVE"} | fields)


@pytest.mark.parametrize(
    ("fields", "declared", "expected", "words"),
    [
        ({"state": None}, True, SETUP_ERROR, "cannot be read"),
        ({"state": "DOWN", "physical_state": "Polling"}, True, FAILED, "DOWN/Polling."),
        ({"state": "INIT"}, True, SETUP_FAILED, "no subnet manager"),
        ({"state": "ARMED"}, True, SETUP_FAILED, "no subnet manager"),
        ({"state": "DOWN", "physical_state": "Disabled"}, True, SETUP_FAILED, "was switched off"),
        ({"state": "DOWN", "physical_state": "Disabled", "kind": "roce"}, True, FAILED, "DOWN/Disabled."),
        ({"state": "DOWN", "switched_off": "eth0", "kind": "roce"}, True, SETUP_FAILED, "its interface"),
        ({"state": "DOWN"}, False, SETUP_WARNING, "no SKU says"),
        ({"state": "DOWN", "kind": "roce"}, False, SKIPPED, "no SKU says"),
    ],
)
def test_why_a_port_is_down(fields, declared, expected, words):
    nic = nic_with(**fields)
    found = links.port_link(Port(nic.name, nic, declared=declared), nic, sku_with())

    assert verdict(found) == expected and words in found.message


@pytest.mark.parametrize(
    ("rate", "declared", "unsourced", "expected", "clause"),
    [
        (400, 400, (), PASSED, ("400 Gb/s", True)),
        (399, 400, (), FAILED, ("399 Gb/s", False)),
        (0, 400, (), FAILED, ("0 Gb/s", False)),
        (200, 400, ["nics.rate"], WARNING, ("200 Gb/s", False)),
        (None, 400, (), SETUP_WARNING, None),
        (None, None, (), PASSED, None),
        (10, None, (), PASSED, ("10 Gb/s", True)),
    ],
)
def test_a_ports_rate(rate, declared, unsourced, expected, clause):
    nic = nic_with(rate_gbit_per_s=rate)
    found = links.port_link(Port(nic.name, nic), nic, sku_with(unsourced, nics={"rate": declared}))

    assert (verdict(found), clauses(found).get("nics.rate")) == (expected, clause)


@pytest.mark.parametrize(("kind", "doubted"), [("efa", True), ("roce", False)])
def test_the_state_of_efa_proves_nothing(kind, doubted):
    nic = nic_with(kind)

    assert ("proves nothing" in links.port_link(Port(nic.name, nic), nic, sku_with()).message) == doubted


@pytest.mark.parametrize(
    ("fields", "expected", "action"),
    [
        ({}, SKIPPED, ""),
        ({"counters": {"link_downed": 4, "link_error_recovery": 4, "symbol_error": 99}}, PASSED, ""),
        ({"counters": {"link_downed": 5}}, WARNING, "Have the cable"),
        ({"counters": {"link_error_recovery": 5}}, WARNING, "Have the cable"),
        ({"counters": {"symbol_error": 100}}, WARNING, "Have the cable"),
        ({"counters": {"link_downed": 255}, "kind": "roce"}, WARNING, "Clear the counters with a power cycle"),
        ({"other_driver": "ionic"}, NOT_REQUIRED, "Read them with `rdma statistic show link mlx5_0/1`"),
    ],
)
def test_a_ports_old_errors_only_warn(fields, expected, action):
    found = links.port_errors(nic_with(**fields))

    assert verdict(found) == expected and found.action.startswith(action)


@pytest.mark.parametrize("driver", [None, "ionic"])
@pytest.mark.parametrize("after", [None, nic_with(state="DOWN")])
def test_a_port_that_is_lost_during_the_run_fails(after, driver):
    found = links.port_growth(nic_with(other_driver=driver), after)

    assert (verdict(found), found.fault) == (FAILED, Fault("link", "mlx5_0")) and "went down" in found.message


def test_a_port_that_was_down_before_is_not_lost():
    assert verdict(links.port_growth(nic_with(state="DOWN"), nic_with(state="DOWN"))) == PASSED


@pytest.mark.parametrize(
    ("counters", "seconds", "driver", "expected", "words"),
    [
        ({"symbol_error": 0}, 0, None, PASSED, "No new errors"),
        ({"symbol_error": 99}, 0, None, WARNING, "symbol_error 99."),
        ({"symbol_error": 100}, 0, None, FAILED, "symbol_error 100."),
        ({"symbol_error": 1}, 3600, None, PASSED, "one an hour"),
        ({"link_downed": 1}, 3600, None, FAILED, "link_downed 1"),
        ({}, 0, None, SETUP_ERROR, "no longer be read"),
        ({"symbol_error": 0}, 0, "ionic", NOT_REQUIRED, "did not change"),
        ({"symbol_error": 1}, 3600, "ionic", NOT_REQUIRED, "one an hour"),
        ({"link_downed": 255}, 0, "ionic", FAILED, "link_downed 255."),
    ],
)
def test_a_ports_new_errors(counters, seconds, driver, expected, words):
    before = nic_with(counters={"symbol_error": 0, "link_downed": 0}, other_driver=driver)
    found = links.port_growth(before, nic_with(counters=counters, other_driver=driver), seconds)

    assert verdict(found) == expected and words in found.message
