"""Recorded output of HPL reads as its manifest says."""

import re

from pytest_gpuaccept.parsers import hpl


def test_hpl(manifest):
    for name, text, expected in manifest("hpl"):
        output = hpl.parse_hpl(text)
        rows = [
            list(map(float, row))
            for row in re.findall(r"N=(\d+) NB=(\d+) PxQ=(\d)x(\d) time (\S+) s, (\S+) Gflops", expected)
        ]
        assert [[run.n, run.nb, run.p, run.q, run.seconds, run.gflops] for run in output.runs] == rows
        assert [(run.residual, run.passed) for run in output.runs] == [
            (float(a), b == "PASSED") for a, b in re.findall(r"(\S+) (PASSED|FAILED)", expected)
        ]
        assert (output.on_gpus, output.damage) == ("nvidia" in name, None)
