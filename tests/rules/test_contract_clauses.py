"""Clauses of a SKU that nothing could check."""

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.rules import host
from tests.helpers.gists import sku_of


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('firmware: {bios: "1.4, 1.5"}', "not a version or a range"),
        ('firmware: {nic: ">="}', "not a version or a range"),
        ('firmware: {nic: "~=28.39"}', "not a version or a range"),
        ('firmware: {nic: "*"}', "not a version or a range"),
        ("extends: cpu-only\nfirmware: {vbios: 96.00}", "has no GPU"),
        ("storage_nics: {rate: 100 Gb/s}", "needs a kind and a count"),
        ("storage_nics: {kind: roce, count: 2, names: [a]}", "has 1 entries"),
        ("nics: {kind: roce, count: 1, names: a}\nstorage_nics: {kind: roce, count: 1, names: a}", "one group only"),
        ("disks: {nvme: 3, size: [1 TB, 2 TB]}", "one for each"),
        ("memory: {dimms: 0}", "is zero"),
        ("memory: {speed: 4800 GB/s}", "MT/s"),
    ],
)
def test_a_clause_that_nothing_could_check_is_refused(text, words):
    with pytest.raises(BadInput, match=words):
        sku_of(text)


def test_nic_firmware_without_any_port_does_not_pass():
    assert host.port_count(sku_of("firmware: {nic: 28.39}"), ()).outcome == "error"
