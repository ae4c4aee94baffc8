"""The image's versions, limits and NCCL settings."""

import pytest

from pytest_gpuaccept.core.facts import Image, Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.rules import image
from pytest_gpuaccept.spec.sku_file import Nics
from tests.helpers.gists import clauses, gist, sku_of, sku_with


@pytest.mark.parametrize(
    ("text", "version", "expected", "words", "judged"),
    [
        ("name: any", "2.4", "passed", "torch 2.4.", "2.4"),
        ("name: any", None, "skipped", "No torch.", None),
        ("software: {torch: '>=2.5'}", "2.5", "passed", "torch 2.5.", "2.5"),
        ("software: {torch: '>=2.5'}", "2.4", "failed image", "is 2.4, needs >=2.5", "2.4"),
        ("software: {torch: '>=2.5'}", None, "failed image", "is not there", "not there"),
        ("software: {torch: '>=2.5'}\nunsourced: [software.torch]", "2.4", "warning image", "unsourced", "2.4"),
    ],
)
def test_a_version_and_its_range(text, version, expected, words, judged):
    found = image.in_range(sku_of(text), "torch", "torch", version)

    assert gist(found) == expected and words in found.message
    assert clauses(found) == ([("software.torch", judged, expected == "passed")] if judged else [])


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (None, "warning setup"),
        (0, "failed image"),
        (2**34 - 1, "failed image"),
        (2**34, "passed"),
        (float("inf"), "passed"),
    ],
)
def test_16_gib_must_be_lockable(limit, expected):
    found = image.memlock(Node(image=Image(memlock_bytes=limit)))

    assert (gist(found), found.fault) == (expected, None if expected == "passed" else Fault("memlock"))


@pytest.mark.parametrize(
    ("size", "expected", "words"),
    [(None, "passed", "no small limit"), (2**28 - 1, "failed image", "too little"), (2**28, "passed", "256 MiB.")],
)
def test_shared_memory_must_hold_256_mib(size, expected, words):
    found = image.shared_memory(Node(image=Image(shm_bytes=size)))

    assert gist(found) == expected and words in found.message


def judged(setting, kind=None, count=8, links=False, switch=False, addresses=(), **facts):
    name, value = setting.split("=")
    node = Node(image=Image(nccl_settings={name: value}, nccl_setting_origins={name: "nccl.conf"}, **facts))
    return image.nccl_settings(node, sku_with(nics=Nics(kind, count if kind else None)), addresses, links, switch)


@pytest.mark.parametrize(
    ("setting", "node", "expected"),
    [
        ("NCCL_P2P_DISABLE=1", {"links": True}, "failed image"),
        ("NCCL_P2P_DISABLE=1", {}, "warning image"),
        ("NCCL_P2P_DISABLE=0", {"links": True}, "passed"),
        ("NCCL_P2P_LEVEL=loc", {"links": True}, "failed image"),
        ("NCCL_P2P_LEVEL=0", {}, "warning image"),
        ("NCCL_P2P_LEVEL=NVL", {}, "passed"),
        ("NCCL_SHM_DISABLE=1", {}, "failed image"),
        ("NCCL_SHM_DISABLE=1", {"links": True}, "warning image"),
        ("NCCL_NVLS_ENABLE=0", {"switch": True}, "failed image"),
        ("NCCL_NVLS_ENABLE=0", {}, "passed"),
        ("NCCL_IB_DISABLE=1", {"kind": "roce"}, "failed image"),
        ("NCCL_IB_DISABLE=1", {"kind": "efa"}, "warning image"),
        ("NCCL_IB_DISABLE=1", {}, "warning image"),
        ("NCCL_NET=Socket", {"kind": "efa"}, "failed image"),
        ("NCCL_NET=Socket", {"kind": "ethernet"}, "warning image"),
        ("NCCL_NET=Socket", {"kind": "roce", "count": 0}, "warning image"),
    ],
)
def test_a_disabled_transport_fails_where_the_node_depends_on_it(setting, node, expected):
    found = judged(setting, **node)

    assert gist(found) == expected
    assert expected == "passed" or (
        f"{setting} (from nccl.conf)" in found.message and found.fault == Fault("nccl-settings")
    )


@pytest.mark.parametrize(
    ("facts", "addresses", "expected", "words"),
    [
        ({}, ["a"], "passed", "No setting"),
        ({"nccl_topology_gpus": ("a", "b")}, ["a", None], "passed", "No setting"),
        ({"nccl_topology_gpus": ("a",)}, list("edcba"), "failed image", "the GPUs at b, c, d and 1 more."),
        ({"nccl_topology_problem": "it is missing"}, ["a"], "failed image", "is wrong: it is missing."),
    ],
)
def test_a_topology_file_must_describe_this_machine(facts, addresses, expected, words):
    found = judged("NCCL_TOPO_FILE=topo.xml", addresses=addresses, **facts)

    assert gist(found) == expected and words in found.message
