"""Recognising the SKU by what was discovered."""

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.spec.recognise import recognise
from tests.helpers.bare_nodes import machine


@pytest.mark.parametrize(
    ("node", "name"),
    [
        (machine([0x20B0], "azure", cpu="AMD EPYC 7V12", cpus=96), "azure-nd96asr-v4"),
        (machine([0x20B0] * 8, "azure", cpu="AMD EPYC 7V12", cpus=94), "azure-nd96asr-v4"),
        (machine([0x20B2] * 7, "azure", cpu="AMD EPYC 7V12", cpus=96), "azure-nd96amsr-a100-v4"),
        (machine([0x20B5], "azure", cpu="AMD EPYC 7V13", cpus=96), "azure-nc96ads-a100-v4"),
        (machine([0x1EB8] * 4, "azure", cpu="AMD EPYC 7V12", cpus=64), "unlisted"),
        (machine([], "azure", cpu="Xeon Platinum 8168", cpus=8), "unlisted"),
        (machine([0x20B0] * 8, None, cpu="AMD EPYC 7V12", cpus=96), "unlisted"),
        (machine([], "aws", "p4d.24xlarge"), "aws-p4d-24xlarge"),
        (machine([0x20B2] * 8, "aws", "p4de.24xlarge"), "aws-p4de-24xlarge"),
        (machine([0x20B2] * 8, "aws", "p4dx.24xlarge"), "unlisted"),
        (machine([0x20B0], "google", cpus=12), "unlisted"),
        (machine([], "google", cpus=96), "unlisted"),
        *((machine([0x2330], "dgx", product), "dgx-h100") for product in ("DGXH100", "NVIDIA DGX H100", "DGX-H100")),
    ],
)
def test_recognition(node, name):
    assert recognise(node).name == name


def test_a_tie_lists_the_candidates():
    with pytest.raises(BadInput, match="azure-nd96amsr-a100-v4, azure-nd96asr-v4"):
        recognise(machine([], "azure", cpu="AMD EPYC 7V12", cpus=96))
