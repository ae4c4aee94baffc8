"""xGMI links that are lost during a run."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.vendors.amd import xgmi
from tests.helpers.parts import gpu_with


@pytest.mark.parametrize(("after", "is_lost"), [((True, True, False, True), False), ((True, False, False), True)])
def test_a_slot_whose_state_becomes_known_is_no_lost_link(after, is_lost):
    gpu = gpu_with(vendor="amd", link_states=(True, False, True))

    assert any(found.is_bad for found in xgmi.growth(gpu, replace(gpu.status, link_states=after), 1)) == is_lost
