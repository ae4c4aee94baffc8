"""Recorded output of DCGM reads as its manifest says."""

from collections import Counter

import pytest

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers import dcgm

# Results that pass, are skipped, and warn or fail; errors; whether it is whole.
DCGM = {
    "edited-v2-r1-persistence-fail-env-warn.json": (7, 0, 2, 0, True),
    "edited-v3-r2-cuda-library-fail-wrong-shape.json": (10, 0, 1, 1, False),
    "old-r1-pass-no-closing-rule.txt": (9, 0, 0, 0, False),
    "v2-r1-pass.json": (9, 0, 0, 0, True),
    "v3-one-gpu-of-eight-fails-fragment.txt": (7, 0, 1, 1, False),
    "v3-r1-pass.json": (9, 0, 0, 0, True),
    "v3-r3-pass-eud-skipped.json": (15, 1, 0, 0, True),
    "v3.1.0-nvvs-raw-8gpu-null-entries.txt": (80, 0, 0, 0, True),
    "v3.3.3-r2-8xa100-pass.txt": (9 + 16, 0, 0, 0, True),
    "v3.3.8-r3-8xh100-fabric-manager-down.txt": (9, 24, 8, 8, True),
    "v3.3.9-r3-two-tables-all-hardware-skipped.txt": (18, 24, 0, 0, True),
    "v4-8gpu-one-test-fragment.txt": (8, 0, 0, 0, False),
    "v4.2.3-r2-4gpu-pcie-fail-all-gpus-pass.txt": (12, 0, 1, 4, False),
    "v4.2.3-r2-gb10-persistence-off-plugins-skipped.json": (0, 2, 1, 1, True),
    "v4.4.1-r2-8xb200-pcie-fail-under-slurm.txt": (24, 0, 1, 1, True),
    "v4.5.2-r2-gb10-persistence-off-hardware-pass.json": (2, 0, 1, 1, True),
}


def test_dcgm(manifest):
    for name, text, expected in manifest("dcgmi-diag"):
        if expected.startswith("ERROR"):
            with pytest.raises(ParseError, match="Unable to connect"):
                dcgm.parse_dcgm(text)
            continue
        run = dcgm.parse_dcgm(text)
        statuses = Counter(result.status for result in run.results)
        errors = sum(len(result.errors) for result in run.results)
        assert (
            statuses["pass"],
            statuses["skip"],
            statuses["warn"] + statuses["fail"],
            errors,
            not run.damage,
        ) == DCGM[name], name


def test_dcgm_details(recorded):
    def read(name):
        return dcgm.parse_dcgm((recorded / "dcgmi-diag" / name).read_text())

    table, document = read("v3.3.3-r2-8xa100-pass.txt"), read("v4.5.2-r2-gb10-persistence-off-hardware-pass.json")
    failed = read("v3-one-gpu-of-eight-fails-fragment.txt").results[-1]

    assert (table.version, table.driver, table.device_ids) == ("3.3.3", "535.104.12", ("20b2",) * 8)
    assert (document.version, document.driver) == ("4.5.2", "580.82.09")
    assert (document.results[0].errors[0].id, document.results[0].errors[0].severity) == (29, 5)
    assert "58.62" in document.results[2].info[0]
    assert (failed.test, failed.gpu) == ("memory", 0) and "13.3 seconds started" in failed.errors[0].text


def test_dcgm_discovery():
    listing = (
        "| 3      | Name: NVIDIA A100   |\n|        | PCI Bus ID: 00000000:07:00.0 |\n|        | Device UUID: "
        "GPU-ab-cd |\n+---+\n| 0  |\n"
    )

    assert dcgm.parse_discovery(listing) == {"GPU-ab-cd": 3}


@pytest.mark.parametrize("iteration", ["{}", "null"])
def test_an_iteration_without_a_result_is_damage(iteration):
    assert dcgm.parse_dcgm(f'{{"iterations": [{{"DCGM Diagnostic": {{}}}}, {iteration}]}}').damage
