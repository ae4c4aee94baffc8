"""The GPUs and NUMA nodes that a SKU expects, joined with those that were found."""

from dataclasses import replace

import pytest

from pytest_gpuaccept.core.facts import Allocation, Driver, Gap, GpuStatus, NumaNode, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.rules import parts
from pytest_gpuaccept.rules.parts import Gpu, Port, expected_gpus
from tests.helpers.parts import (
    FAILED,
    H100,
    H100_NAME,
    IMAGE_FAILED,
    PASSED,
    SETUP_ERROR,
    SETUP_FAILED,
    SETUP_WARNING,
    SKIPPED,
    address,
    clauses,
    gpu_with,
    node_with,
    on_the_bus,
    sku_with,
    status_of,
    verdict,
)

A, B, C = map(address, range(3))
BRIDGE = PciDevice("0000:00:01.0")
TWO = {"count": 2}
ONE_GRANTED = Allocation(device_evidence="a cgroup", granted_gpus=1)
FIRST_SELECTED = Allocation(selection={"CUDA_VISIBLE_DEVICES": "GPU-0"})
REBOOT = "Node Reboot Required"


def nameless(kind):
    return GpuStatus(1, gaps={"uuid": Gap(kind)})


def second(status=None, **on_bus):
    """A node's first GPU is healthy. This is its second."""
    return {"bus": [on_the_bus(), on_the_bus(1, **on_bus)], "gpus": [status_of(), *filter(None, [status])]}


@pytest.mark.parametrize(
    ("node", "declared", "expected"),
    [
        ({}, {}, [A, B]),
        ({}, {"count": 0}, []),
        ({}, {"count": 1}, [A, B]),
        ({}, {"count": 3}, [A, B, None]),
        ({"bus": 0, "gpus": 0}, {}, []),
        ({"bus": 0}, {}, [A, B]),
        ({"bus": 0, "gpus": [nameless("failed")]}, {}, [None]),
        ({}, {"count": 3, "pci": (C, B, A)}, [C, B, A]),
        ({}, {"count": 1, "pci": (B,)}, [B, A]),
        ({}, {"count": 2, "pci": (B, A)}, [B, A]),
        ({}, {"count": 2, "pci": (B, C)}, [A, B]),
    ],
)
def test_the_addresses_are_the_skus_if_they_fit(node, declared, expected):
    assert [gpu.pci_address for gpu in expected_gpus(node_with(**node), sku_with(gpus=declared))] == expected


@pytest.mark.parametrize(
    ("node", "expected", "fault", "words"),
    [
        ({"bus": 0, "gpus": 0}, SETUP_ERROR, "no-bus", "Neither"),
        ({"bus": 0, "gpus": 1}, SETUP_FAILED, "too-few-gpus", "lists only 1 GPU"),
        ({"bus": [BRIDGE], "gpus": 0}, FAILED, "no-gpu", "no NVIDIA GPU at all"),
        ({"bus": [BRIDGE], "gpus": 1}, FAILED, "no-gpu", "in the SKU.$"),
        ({"bus": 1, "gpus": 0}, FAILED, "no-gpu", "in the SKU.$"),
        ({"driver": Driver("not loaded")}, IMAGE_FAILED, "driver", "not loaded"),
        ({"gpus": 0}, IMAGE_FAILED, "driver", "initialised none"),
        (second(driver="vfio-pci"), IMAGE_FAILED, "held-by:vfio-pci", "holds it"),
        (second(), FAILED, "gpu1:lost", "did not initialise it"),
        (second(driver=None), FAILED, "gpu1:lost", "did not initialise it"),
        (second(status_of(1, lost="GPU is lost")), FAILED, "gpu1:lost", 'says "GPU is lost"'),
        (second(status_of(1, recovery="GPU Reset")), FAILED, "gpu1:lost", "asks for a recovery"),
        (second(status_of(1, recovery=REBOOT)), SETUP_FAILED, "reboot", "asks for a recovery"),
        (second(nameless("no permission")), SETUP_ERROR, "device-files", "may not open"),
        (second(nameless("failed")), ("error", "hardware"), "gpu1:lost", "cannot read the GPU: failed"),
        (second(nameless("failed"), driver=None), ("error", "hardware"), "gpu1:lost", "cannot read"),
        (second(nameless("failed"), driver="vfio-pci"), IMAGE_FAILED, "held-by:vfio-pci", "holds it"),
        ({"bus": 1, "gpus": [status_of(), nameless("failed")]}, FAILED, "no-gpu", "is missing"),
        ({"bus": 0, "gpus": [nameless("failed")] * 2}, SETUP_ERROR, "gpu1:lost", "cannot read"),
    ],
)
def test_why_a_gpu_cannot_be_examined(node, expected, fault, words):
    gpu = expected_gpus(node_with(**node), sku_with(gpus=TWO))[1]

    assert (verdict(gpu.presence), str(gpu.presence.fault)) == (expected, fault)
    assert words in gpu.presence.message + "$" and not gpu.withheld


def test_a_gpu_that_is_missing_from_its_declared_address_is_lost():
    _, gpu = expected_gpus(node_with(1, 1), sku_with(gpus=TWO | {"pci": (A, B)}))

    assert (verdict(gpu.absence), gpu.absence.fault) == (FAILED, Fault("lost", "gpu1")) and B in gpu.absence.message


@pytest.mark.parametrize(
    ("node", "grant", "by_default", "if_allowed"),
    [
        (second(), ONE_GRANTED, SETUP_ERROR, SKIPPED),
        (second(nameless("failed")), ONE_GRANTED, SETUP_ERROR, SKIPPED),
        (second(), Allocation(device_evidence="a cgroup"), SETUP_ERROR, SKIPPED),
        (second(), Allocation(device_evidence="a cgroup", granted_gpus=2), FAILED, FAILED),
        (second(driver=None), ONE_GRANTED, FAILED, SKIPPED),
        (second(driver=None) | {"gpus": 0}, ONE_GRANTED, SETUP_ERROR, SKIPPED),
        ({"bus": 1, "gpus": 0}, ONE_GRANTED, SETUP_ERROR, SKIPPED),
        ({}, ONE_GRANTED, None, None),
        ({}, FIRST_SELECTED, SETUP_ERROR, SKIPPED),
        ({}, Allocation(selection={"CUDA_VISIBLE_DEVICES": "1"}), None, None),
        (second(status_of(1, lost="lost")), FIRST_SELECTED, FAILED, SKIPPED),
        (second(nameless("failed")), FIRST_SELECTED, ("error", "hardware"), ("error", "hardware")),
    ],
)
def test_a_gpu_that_was_not_granted_is_withheld(node, grant, by_default, if_allowed):
    node, sku = node_with(**node, allocation=grant), sku_with(gpus=TWO)

    for gpu, expected in ((expected_gpus(node, sku)[1], by_default), (expected_gpus(node, sku, True)[1], if_allowed)):
        assert (verdict(gpu.absence), gpu.withheld) == (expected, expected in (SETUP_ERROR, SKIPPED))


def test_an_only_gpu_can_be_withheld_too():
    node = node_with(1, 0, allocation=Allocation(device_evidence="a cgroup"))

    assert expected_gpus(node, sku_with())[0].absence.not_granted == "a cgroup"


@pytest.mark.parametrize(("count", "expected"), [(1, [None]), (2, [None, SETUP_FAILED])])
def test_rented_gpus_are_numbered_as_the_job_sees_them(count, expected):
    node = node_with(3, 3, allocation=Allocation(selection={"CUDA_VISIBLE_DEVICES": "2"}))
    gpus = expected_gpus(node, sku_with(gpus={"model": "h100-sxm", "count": count}))

    assert [verdict(gpu.absence) for gpu in gpus] == expected and (gpus[0].name, gpus[0].pci_address) == ("gpu0", C)
    assert parts.neighbours(node, gpus) == {A, B}
    for gpu in gpus[1:]:
        assert "1 GPU (CUDA_VISIBLE_DEVICES=2), needs 2" in gpu.absence.message
        assert clauses(gpu.absence) == {"gpus.count": ("1", False)}


def test_a_lost_gpu_is_why_the_others_ask_for_a_reboot():
    node = node_with(3, [status_of(recovery=REBOOT), status_of(1, lost="lost"), status_of(2)])
    asking, lost, sound = expected_gpus(node, sku_with())

    assert (verdict(asking.absence), asking.absence.fault) == (FAILED, lost.absence.fault) and asking.absence.blocked
    assert (verdict(asking.presence), asking.identity.state) == (PASSED, "present")
    assert [gpu.bystander for gpu in (asking, lost, sound)] == [True, False, False]


@pytest.mark.parametrize(
    ("asked", "lost", "expected"),
    [(None, "lost", None), (REBOOT, "lost", None), (REBOOT, None, SETUP_FAILED), ("GPU Reset", "lost", FAILED)],
)
def test_only_a_reboot_follows_from_a_loss(asked, lost, expected):
    driver = Driver(gpus=(status_of(recovery=asked), status_of(1, lost=lost)))

    assert verdict(parts.recovery("gpu0", driver.gpus[0], driver)) == expected


@pytest.mark.parametrize(
    ("on_bus", "declared", "with_cpus", "expected"),
    [
        (0, {"numa": (0, 1)}, 2, (0, 1)),
        (None, {"numa": (0, 1)}, 2, (1, 1)),
        (2, {"numa": (0, 1)}, 2, (1, 1)),
        (None, {"numa": (0, 1), "pci": (A, B)}, 2, (1, 1)),
        (None, {"numa": (0, 1), "pci": (A, C)}, 2, (None, None)),
        (None, {"numa": (0, 1, 1), "count": 3}, 2, (None, None)),
        (None, {"numa": (0, 1)}, 1, (0, 1)),
        (None, {}, 2, (None, None)),
    ],
)
def test_a_gpus_numa_node_is_the_kernels_or_the_skus_or_the_only_one(on_bus, declared, with_cpus, expected):
    numa = tuple(NumaNode(n, (n,) if n < with_cpus else ()) for n in range(3))
    node = node_with(**second(status_of(1), numa_node=on_bus), numa_nodes=numa)
    gpu = expected_gpus(node, sku_with(gpus=TWO | declared))[1]

    assert (gpu.numa_node, gpu.expected_numa_node) == expected


@pytest.mark.parametrize(
    ("readings", "model", "cached", "expected"),
    [({}, None, 5, 0), ({"c2c_links": (44.7,)}, None, 5, 5), ({}, "gb200", 5, 5), ({}, "gb200", None, 0)],
)
def test_only_on_grace_does_linux_cache_files_in_a_gpu(readings, model, cached, expected):
    numa = (NumaNode(0, (0,), page_cache_bytes=9), NumaNode(1, page_cache_bytes=cached))
    [gpu] = expected_gpus(node_with(1, [status_of(**readings)], numa_nodes=numa), sku_with(gpus={"model": model}))

    assert gpu.page_cache_bytes == expected


@pytest.mark.parametrize(
    ("node", "state", "device_id"),
    [
        ({}, "present", "2330"),
        (second(), "unreadable", "2330"),
        ({"bus": 0, "gpus": [status_of(), status_of(1, lost="lost")]}, "unreadable", "2330"),
        (second() | {"allocation": ONE_GRANTED}, "withheld", "2330"),
        ({"bus": 1, "gpus": 1}, "missing", None),
    ],
)
def test_what_the_record_says_of_a_gpu(node, state, device_id):
    gpu = expected_gpus(node_with(**node, slots={B: "7"}), sku_with(gpus=TWO))[1]

    assert (gpu.identity.state, gpu.identity.device_id) == (state, device_id)
    assert (gpu.identity.model, gpu.slot) == (("H100 SXM", "7") if device_id else (None, None))


@pytest.mark.parametrize(("found", "recorded"), [(0, 0), (None, 1)])
def test_the_record_has_the_numa_node_that_was_found_or_else_expected(found, recorded):
    assert replace(gpu_with(), numa_node=found, expected_numa_node=1).identity.numa_node == recorded


@pytest.mark.parametrize(("gap", "expected"), [("failed", SETUP_WARNING), ("old driver", PASSED)])
def test_a_request_for_a_reset_that_cannot_be_read(gap, expected):
    assert verdict(gpu_with(gaps={"recovery": Gap(gap)}).presence) == expected


def test_a_gpu_goes_by_the_best_of_its_names():
    whole, bare = gpu_with(serial="7", product=H100_NAME), Gpu(3, None, GpuStatus(3, product=H100_NAME))

    assert (whole.handle, whole.kind, whole.label) == (A, H100, f"{A}, GPU-0, serial 7")
    assert (bare.handle, bare.kind, bare.label) == ("3", H100_NAME, "")
    assert replace(whole, pci_address=None).handle == "GPU-0"


def test_only_its_true_model_gives_a_gpu_its_ceiling():
    true, other = gpu_with(), gpu_with(device_id=0x20B0)

    assert (true.ceiling("gpu.memory.triad"), other.ceiling("gpu.memory.triad")) == (3350, None)
    assert other.model_for_limits is other.model and other.identity.model is None


def test_a_port_is_withheld_only_by_the_allocation():
    withheld = parts.withheld("a cgroup", False)

    assert Port("ib0", None, absence=withheld).withheld and Port("ib0", None, unusable=withheld).withheld
    assert not Port("ib0", None, absence=error("setup", "")).withheld
    assert (Port("ib0", None).label, Port("ib0", None, A).label, Port("ib0", None).declared) == ("", A, True)


@pytest.mark.parametrize(
    ("ids", "count", "expected"),
    [
        ([0, 4], None, ["numa0", "numa4"]),
        ([0, 4], 1, ["numa0", "numa4"]),
        ([0, 4], 4, ["numa0", "numa4", "numa5", "numa6"]),
        ([], 1, ["numa0"]),
        ([], None, []),
    ],
)
def test_missing_numa_nodes_get_the_next_numbers(ids, count, expected):
    node = node_with(numa_nodes=(*(NumaNode(n, (n,)) for n in ids), NumaNode(9)))
    slots = parts.expected_numa_nodes(node, sku_with(numa={"count": count}))

    assert [(slot.position, slot.name) for slot in slots] == list(enumerate(expected))
    assert [slot.found.id for slot in slots if slot.found] == ids


def test_the_advice_names_the_variable_that_selects_gpus():
    node = node_with(bus=0, gpus=1)

    assert "unset CUDA_VISIBLE_DEVICES" in parts.whole_node(node)
    assert "CUDA_VISIBLE_DEVICES" in expected_gpus(node, sku_with(gpus=TWO))[1].absence.action


def test_a_neighbour_that_is_lost_is_not_the_renters_to_judge():
    node = node_with(**second(status_of(1, lost="lost")), allocation=FIRST_SELECTED)
    [gpu] = expected_gpus(node, sku_with(gpus={"model": "h100-sxm", "count": 1}))

    assert gpu.absence is None


def test_only_links_that_are_up_count():
    assert (gpu_with(nvlinks=(True, False, True)).nvlinks_up, gpu_with().nvlinks_up) == (2, 0)


def test_a_port_is_shared_by_all_checks_and_cannot_be_changed():
    with pytest.raises(AttributeError):
        Port("ib0", None).name = "ib1"
