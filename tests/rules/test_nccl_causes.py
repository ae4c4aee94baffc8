"""What NCCL's log says of a slow or broken job."""

import pytest

from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.rules import nccl_causes
from pytest_gpuaccept.vendors.nvidia.vendor import VENDOR as NVIDIA
from tests.helpers.gists import gist


@pytest.mark.parametrize("hosts", [[], ["n1"], ["n1", "n2"]])
def test_the_hosts_without_gpudirect_are_read_back_from_a_measurement(hosts):
    assert nccl_causes.hosts_lacking_gpudirect(nccl_causes.gpudirect_details(hosts)) == hosts


@pytest.mark.parametrize(
    ("found", "fault", "words"),
    [
        (nccl_causes.no_gpudirect(["n1", "n2"], NVIDIA), Fault("gpudirect"), "every NIC of n[1-2]."),
        (nccl_causes.over_sockets(), None, "TCP sockets"),
    ],
)
def test_a_slow_path_is_the_images_fault(found, fault, words):
    assert (gist(found), found.fault) == ("failed image", fault) and words in found.explanation


def test_no_host_without_gpudirect_explains_nothing():
    assert nccl_causes.no_gpudirect([], NVIDIA) is None


COMPLETION = "NCCL WARN NET/IB : Got completion from peer with error 12"


@pytest.mark.parametrize(
    ("logs", "failure"),
    [
        ([], None),
        (["NCCL WARN Cuda failure 'out of memory'"], None),
        (["NCCL INFO Init COMPLETE", f"n1:7:7 [0] {COMPLETION}\nNCCL WARN Later"], Failure("raised", COMPLETION)),
    ],
)
def test_only_a_warning_that_ends_a_job_is_its_failure(logs, failure):
    assert nccl_causes.failure_in(logs) == failure


@pytest.mark.parametrize(("length", "is_whole"), [(200, True), (201, False)])
def test_a_long_list_of_hosts_is_cut(length, is_whole):
    assert ("n" * length in nccl_causes.no_gpudirect(["n" * length], NVIDIA).message) == is_whole
