"""Recorded output of nvbandwidth and bandwidthTest."""

import pytest

from pytest_gpuaccept.parsers import copies


def test_nvbandwidth(manifest):
    host, peers, broken = (copies.parse_nvbandwidth(text) for _, text, _ in manifest("nvbandwidth"))
    cells = [cell for row in peers.testcases[0].matrix for cell in row if cell]

    assert [(min(case.matrix[0]), len(case.matrix[0])) for case in host.testcases] == [(23.9, 8), (26.25, 8)]
    assert (len(cells), min(cells), max(cells), len(peers.devices)) == (56, 797.65, 798.25, 8)
    assert broken.mismatch and len(broken.devices) == 8 and not broken.testcases[0].matrix


def test_bandwidth_test(manifest):
    quick, shmoo = (copies.parse_bandwidth_test(text) for _, text, _ in manifest("cuda-bandwidthtest"))

    assert [(each.gb_per_s, each.devices) for each in quick.transfers] == [
        (pytest.approx(rate), 2) for rate in (9.2547, 9.6861, 155.9858)
    ]
    assert (len(shmoo.transfers), shmoo.transfers[-1].size_bytes, shmoo.transfers[-1].gb_per_s) == (
        81,
        68_000_000,
        12.4,
    )
    assert quick.passed and shmoo.passed
