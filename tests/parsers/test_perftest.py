"""Recorded output of perftest."""

import pytest

from pytest_gpuaccept.parsers import perftest


def test_perftest(manifest):
    both, roce = (perftest.parse_perftest(text) for _, text, _ in manifest("perftest"))

    assert [run.gbit_per_s for run in both] == [{8388608: pytest.approx(24056.72 * 2**20 * 8 / 1e9)}] * 2
    assert [run.gbit_per_s for run in roce] == [{1048576: 99.61}]
