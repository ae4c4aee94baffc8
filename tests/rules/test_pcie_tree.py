"""Which parts are followed up the PCI bus, and whose bridges are real."""

import pytest

from pytest_gpuaccept.core.facts import GpuStatus, Nic, Node, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.rules.parts import Gpu, Port
from pytest_gpuaccept.rules.pcie_tree import endpoints, unseen
from tests.helpers.gists import gist
from tests.helpers.pcie_servers import ends_of, server


@pytest.mark.parametrize(
    ("changes", "virtual", "hidden"),
    [
        ({}, False, False),
        ({}, True, True),
        ({"gpu0": {"upstream": ()}}, False, True),
        ({"root0": {"vendor": 0x8086}}, False, False),
        *(({"root0": {"vendor": vendor}}, False, True) for vendor in (0x1B36, 0x104C, 0x15AD, 0x1D0F, 0x1AE0)),
    ],
)
def test_a_hypervisors_bridges_hide_the_real_ones(changes, virtual, hidden):
    gpu, _ = ends_of(server(1, **changes), virtual=virtual)

    assert (gpu.hidden, gpu.slot and gpu.slot.address) == (hidden, None if hidden else "gpuport0")


NOT_GRANTED = error("setup", "", fault=Fault("allocation"))
UP, DOWN = Nic("p", "roce", state="ACTIVE"), Nic("p", "roce", state="DOWN")
DEVICE = PciDevice("a", upstream=("unlisted",))


@pytest.mark.parametrize(
    ("port", "declared"),
    [
        (Port("p", DOWN, "a"), [True]),
        (Port("p", UP, "a", declared=False), [False]),
        (Port("p", DOWN, "a", declared=False), []),
        (Port("p", None, "a"), []),
        (Port("p", UP, "elsewhere"), []),
        (Port("p", UP, "a", unusable=NOT_GRANTED), []),
    ],
)
def test_a_port_counts_if_it_is_granted_and_either_declared_or_up(port, declared):
    assert [end.declared for end in endpoints(Node(pci=(DEVICE,)), [], [port])] == declared


@pytest.mark.parametrize(
    ("gpu", "c2c"),
    [
        (Gpu(0, "a", GpuStatus(0), DEVICE), [False]),
        (Gpu(0, "a", GpuStatus(0, c2c_links=(44.7,)), DEVICE), [True]),
        (Gpu(0, "a", GpuStatus(0)), []),
        (Gpu(0, "a", GpuStatus(0), DEVICE, absence=NOT_GRANTED), []),
    ],
)
def test_a_gpu_counts_if_it_is_granted_and_on_the_bus(gpu, c2c):
    ends = endpoints(Node(), [gpu], [])

    assert [end.is_c2c for end in ends] == c2c and not any(end.declared for end in ends)


def test_each_reason_for_not_looking_is_a_fault_of_its_own():
    found = unseen("why.")

    assert (gist(found), found.needs, str(found.fault)) == ("skipped setup", "pcie-path", "unexamined:why.")
