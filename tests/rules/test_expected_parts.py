"""Which of the discovered GPUs and ports are the SKU's."""

import pytest

from pytest_gpuaccept.core.facts import Nic, Node, PciDevice
from pytest_gpuaccept.rules.host import port_count
from pytest_gpuaccept.rules.parts import expected_gpus
from pytest_gpuaccept.rules.ports import expected_ports
from pytest_gpuaccept.spec.recognise import with_gpu_count
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.bare_nodes import UNLISTED, machine


def test_without_addresses_a_vanished_gpu_is_the_last_and_says_so():
    gpus = expected_gpus(machine([0x20B0] * 3), with_gpu_count(UNLISTED, 4))

    assert [gpu.absence is None for gpu in gpus] == [True, True, True, False]
    assert "To learn which one, declare gpus.pci" in gpus[3].absence.message


def test_other_addresses_than_the_skus_blame_nobody():
    assert [gpu.absence for gpu in expected_gpus(machine([0x20B0] * 8), load_sku("azure-nd96asr-v4"))] == [None] * 8


def test_a_storage_port_does_not_stand_in_for_a_dead_one_beside_a_gpu():
    gpus = [PciDevice(f"gpu{n}", 0x10DE, 0x20B2, 0x030200, upstream=(f"switch{n // 2}",)) for n in range(8)]
    adapters = [PciDevice(f"nic{n}", upstream=(f"switch{n // 2}",)) for n in range(10)]
    nics = [
        Nic(f"mlx5_{n}", "infiniband", state="DOWN" if n == 2 else "ACTIVE", pci_address=f"nic{n}") for n in range(10)
    ]

    ports = expected_ports(Node(pci=(*gpus, *adapters), nics=tuple(nics)), load_sku("dgx-a100"))

    assert [port.name for port in ports] == [f"mlx5_{n}" for n in range(8)]


@pytest.mark.parametrize(
    ("states", "beside_gpus", "doubted"),
    [
        ("UUUUUUUU", 4, None),
        ("UUUUUUUUUU", 0, None),
        ("UUUUUUUUDD", 8, None),
        ("UUDUUUUUUU", 0, "mlx5_2 left out"),
        ("UUSUUUUUUU", 0, "mlx5_2 left out"),
        ("UUUUUUUUU", 7, "mlx5_7 counted"),
    ],
)
def test_a_spare_port_that_may_hide_a_dead_one_warns(states, beside_gpus, doubted):
    """Each port is up, down or slow."""
    bus = [PciDevice("gpu", 0x10DE, 0x20B2, 0x030200, upstream=("switch",))]
    bus += [PciDevice(f"nic{n}", upstream=("switch",)) for n in range(beside_gpus)]
    kinds = {"U": ("ACTIVE", None, 200), "D": ("DOWN", None, 10), "S": ("ACTIVE", None, 50)}
    nics = [Nic(f"mlx5_{n}", "infiniband", 1, *kinds[state], f"nic{n}") for n, state in enumerate(states)]
    sku = load_sku("dgx-a100")

    found = port_count(sku, expected_ports(Node(pci=tuple(bus), nics=tuple(nics)), sku))

    assert found.outcome == ("warning" if doubted else "passed") and (doubted or "8 fabric ports") in found.message
