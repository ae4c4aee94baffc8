"""How the GPUs were found to be attached."""

from dataclasses import replace

import pytest

from pytest_gpuaccept.rules import attachment
from pytest_gpuaccept.rules.parts import lost
from pytest_gpuaccept.spec.derived import Links
from tests.helpers.parts import gpu_with, node_with, sku_with


def links_of(gpus, switch):
    return attachment.found_links(node_with(), sku_with(gpus={"nvswitch": switch}), gpus)


@pytest.mark.parametrize(
    ("sku", "platform", "expected"),
    [
        (replace(sku_with(), tree=None), "aws", "aws-g5-xlarge"),
        (sku_with(gpus={"model": "a10g"}), "aws", "aws-g5-xlarge"),
        (sku_with(gpus={"model": "a10g"}, cpu={"count": 4}), "aws", None),
        (sku_with(gpus={"model": "a10g"}), None, None),
    ],
)
def test_a_shipped_sku_tells_of_the_host_only_where_the_named_one_is_silent(sku, platform, expected):
    host = attachment.usual_host(node_with(0, 0, platform=platform, product="g5.xlarge"), sku)

    assert (host and host.name) == expected


@pytest.mark.parametrize(
    ("counts", "switch", "expected", "switched"),
    [([18, 12], True, [18, 18, 18], True), ([18, 12], False, [18, 12, 12], False), ([0, 0], True, [0, 0, 0], False)],
)
def test_behind_a_switch_all_gpus_must_have_the_same_links(counts, switch, expected, switched):
    found = links_of([gpu_with(n, nvlinks=(True,) * count) for n, count in enumerate(counts)], switch)

    assert [found[name].nvlinks for name in ("gpu0", "gpu1", "node")] == expected
    assert {links.nvswitch for links in found.values()} == {switched}


@pytest.mark.parametrize(("ends", "peers"), [(("a", "b"), 2), (None, 3)])
def test_the_node_is_attached_like_its_first_gpu_that_is_present(ends, peers):
    gone = replace(gpu_with(), absence=lost("gpu0", "gone"))
    first = gpu_with(1, pcie_max_generation=4, pcie_width=8, nvlinks=(True,), nvlink_ends=ends, nvlink_peers=3)

    assert links_of([gone, first, gpu_with(2, nvlinks=(True,))], False)["node"] == Links(
        4, 8, False, 1, False, 3, peers
    )
    assert links_of([gone], True) == {"gpu0": Links(gpus=1), "node": Links()}
