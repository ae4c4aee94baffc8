"""Recorded output of STREAM reads as its manifest says."""

import pytest

from pytest_gpuaccept.parsers import stream
from tests.helpers.manifests import numbers


def test_stream(manifest):
    for name, text, expected in manifest("stream"):
        [run] = stream.parse_stream(text)
        assert [1e3 * rate for rate in run.gb_per_s.values()] == pytest.approx(
            numbers(r"Copy (\S+), Scale (\S+), Add (\S+), Triad (\S+) ", expected)
        )
        assert (run.validated, run.gpu, run.damage) == ((None, 0, None) if "gpu" in name else (True, None, None))
