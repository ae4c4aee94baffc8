"""Firmware and software against the versions that the SKU allows."""

import pytest

from pytest_gpuaccept.core.facts import Image
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.rules import versions
from tests.helpers.gists import clauses, gist, sku_of


@pytest.mark.parametrize(
    ("key", "typed", "admitted", "refused"),
    [
        ("firmware.vbios", "96.00.9f.00.01", "96.00.9F.00.01", "96.00.9F.00.02"),
        ("firmware.vbios", '">=96.00.74"', "96.00.9F.00.01", "96.00.5E.00.01"),
        ("firmware.vbios", '"<96.00.A0"', "96.00.99.00.01", "96.00.CF.00.01"),
        ("firmware.nic", '">=28.39, <29"', "28.100.1000", "28.9.1000"),
        ("firmware.nic", "[28.39.1002, 32.41.*]", "32.41.1000", "28.39.1004"),
        ("firmware.bios", "2.1", "2.1.4", "2.10"),
        ("firmware.bios", "2.1", "2.1", "2.1a"),
        ("firmware.bios", '">2.1"', "2.1a", "2.1.9"),
        ("firmware.bios", '">=2.8"', "3", "U46"),
        ("firmware.bios", "Hyper-V UEFI Release v4.1", "Hyper-V UEFI Release v4.1", "Hyper-V UEFI Release v4.0"),
        ("firmware.bmc", "1.10", "1.10", "1.01"),
        ("software.kernel", '">=5.15,!=6.2"', "5.15.0-1053-azure", "6.2.0-39-generic"),
        ("software.ofed", '">=23.10-2"', "24.04-0.6.6.0", "23.10-1.1.9.0"),
    ],
)
def test_versions_as_vendors_spell_them(key, typed, admitted, refused):
    sku = sku_of("{}:\n  {}: {}".format(*key.split("."), typed))
    found = [versions.version(sku, key, version) for version in (admitted, refused, None)]
    assert [each.outcome for each in found] == ["passed", "failed", "error"]
    assert found[1].cause == ("image" if key.startswith("software") else "hardware")
    assert f"{refused}, needs " in found[1].message and "(ours.yaml:2)" in found[1].message


def test_on_a_builder_the_images_kernel_counts():
    sku, image = sku_of("software: {kernel: 6.8}"), Image(kernel="5.4.0", newest_kernel="6.8.0-45")
    assert [versions.kernel(sku, image, running=running).outcome for running in (True, False)] == ["failed", "passed"]
    assert versions.kernel(sku, Image(kernel="6.8.0"), running=False).outcome == "error"


@pytest.mark.parametrize(
    ("key", "version", "unsourced", "expected", "fault", "met"),
    [
        ("firmware.bios", "2", "", "passed", None, True),
        ("firmware.bios", "3", "", "failed hardware", Fault("given"), False),
        ("firmware.bios", "3", "firmware", "warning hardware", Fault("given"), False),
        ("firmware.bios", "unknown", "", "error setup", Fault("firmware.bios"), None),
        ("software.rdma_core", "3", "", "failed image", None, False),
        ("software.rdma_core", "", "software", "error image", Fault("software.rdma_core"), None),
    ],
)
def test_whose_fault_another_version_is(key, version, unsourced, expected, fault, met):
    sku = sku_of("{}: {{{}: [1, 2]}}\nunsourced: [{}]".format(*key.split("."), unsourced))

    found = versions.version(sku, key, version, Fault("given"))

    assert (gist(found), found.fault) == (expected, fault)
    assert clauses(found) == ([] if met is None else [(key, version, met)])
