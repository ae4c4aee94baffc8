"""Who is blamed for an xGMI link, which has two ends."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.core.fault import key_of
from pytest_gpuaccept.rules.parts import Gpu, lost
from pytest_gpuaccept.simulation.machine import world_of
from pytest_gpuaccept.vendors.amd import xgmi

PEERS = ("a", "b", "c")


def status(up, peers=PEERS):
    states = tuple(n < up for n in range(3))
    errors = {"corrected": 0, "uncorrected": 0}
    return GpuStatus(0, vendor="amd", nvlinks=states, link_states=states, nvlink_ends=peers, nvlink_errors=errors)


def judged(*ups):
    """On a node whose SKU does not declare the links. None is a GPU that is lost."""
    sku = world_of("mi300x", 4)[0].sku
    gpus = [
        Gpu(n, None, GpuStatus(n, vendor="amd"), absence=lost(f"gpu{n}", "gone"))
        if up is None
        else Gpu(n, None, status(up), model=sku.gpu_model)
        for n, up in enumerate(ups)
    ]
    findings = [xgmi.links(gpu, sku, gpus) for gpu in gpus if not gpu.absence]
    return [(found.outcome, key_of(found.fault)) for found in findings]


def test_the_gpu_that_lacks_most_links_fails_and_its_peers_do_not():
    suffers = ("skipped", None)

    assert judged(3, 2, 2, 1) == [("passed", None), suffers, suffers, ("failed", "gpu3:nvlink")]


def test_one_link_is_one_fault():
    assert judged(3, 2, 3, 2)[1::2] == [("failed", "gpu1:nvlink"), ("warning", "gpu1:nvlink")]


def test_links_to_a_lost_gpu_are_its_fault():
    assert judged(2, 2, 2, None) == [("failed", "gpu3:lost")] * 3


@pytest.mark.parametrize(
    ("after", "faults"),
    [
        (status(3), []),
        (status(2), ["xgmi-link"]),
        (status(1), ["gpu0:nvlink"]),
        (status(2, PEERS[:2]), []),
        (replace(status(1), nvlink_ends=PEERS[:2]), ["xgmi-link"]),
    ],
)
def test_links_that_go_down_during_the_run(after, faults):
    assert [key_of(found.fault) for found in xgmi.growth(Gpu(0, None, status(3)), after, 60)] == faults
