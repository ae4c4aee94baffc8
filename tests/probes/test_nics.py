"""Adapters and their ports, from sysfs."""

from pytest_gpuaccept.probes.nics import read_nics
from pytest_gpuaccept.probes.pci import read_pci


def test_an_adapter_is_joined_with_its_pci_device(saved):
    root = saved("2socket-mlx4-infiniband")
    nic = read_nics(root, read_pci(root))[0]

    assert (nic.name, nic.kind, nic.pci_address, nic.numa_node) == ("mlx4_0", "infiniband", "0000:82:00.0", 1)


def test_ports_without_device_links(saved):
    nics = read_nics(saved("h100-node-class-infiniband"), ())

    assert [(nic.name, nic.kind, nic.rate_gbit_per_s) for nic in nics] == [
        *((f"mlx5_{n}", "infiniband", 400) for n in (0, 1, 4, 5, 6, 7, 8, 9)),
        ("mlx5_bond_0", "roce", 200),
    ]
    assert all(nic.is_up and nic.physical_state == "LinkUp" for nic in nics)
    assert [nic.counters["link_downed"] for nic in nics] == [0, 255, *[0] * 7]


def test_kinds_of_port(tree):
    port = {
        "state": "4: ACTIVE",
        "rate": "2.5 Gb/sec (1X SDR)\0",
        "counters/symbol_error": "N/A (no PMA)",
        "counters/link_downed": 2,
    }
    layers = {
        "mlx5_10/ports/1": "InfiniBand",
        "mlx5_2/ports/1": "InfiniBand",
        "mlx5_2/ports/2": "Ethernet",
        "rdmap16s27/ports/1": "Unknown",
    }
    files = {
        f"sys/class/infiniband/{at}/{name}": text
        for at, layer in layers.items()
        for name, text in (port | {"link_layer": layer}).items()
    }
    files |= {"sys/class/net/eth0/device/x": "", "sys/class/net/eth0/speed": -1, "sys/class/net/lo/type": 772}

    nics = read_nics(tree(files), ())

    assert [(nic.name, nic.kind) for nic in nics] == [
        ("mlx5_2", "infiniband"),
        ("mlx5_2:2", "roce"),
        ("mlx5_10", "infiniband"),
        ("rdmap16s27", "efa"),
        ("eth0", "ethernet"),
    ]
    assert (nics[0].rate_gbit_per_s, nics[0].counters, nics[-1].rate_gbit_per_s) == (2.5, {"link_downed": 2}, None)
