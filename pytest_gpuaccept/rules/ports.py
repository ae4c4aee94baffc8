"""Which of a node's ports are the compute fabric's, and which of those this process can use."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Nic, Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.judge.finding import Finding, failed
from pytest_gpuaccept.rules.links import is_rdma_adapter
from pytest_gpuaccept.rules.parts import ALLOCATION, Port, whole_node, withheld
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import Nics


class _Place(NamedTuple):
    """Where the SKU expects a port, and the port that is there."""

    name: str
    nic: Nic | None
    address: str | None = None
    numa_node: int | None = None
    doubt: str | None = None


def is_outside_fabric(nic: Nic, node: Node) -> bool:
    if nic.kind == "roce":  # Azure's accelerated networking, which only its own images name so.
        return nic.name.startswith("mlx5_an") or node.platform == "azure"
    return nic.kind == "infiniband" and node.vendor.manages_switch(nic, node)


def in_container(node: Node) -> bool:
    evidence = node.allocation.device_evidence
    return evidence is not None and "SLURM" not in evidence.upper()


def _without_verbs(nic: Nic, node: Node, allocation_allowed: bool) -> Finding | None:
    """A container sees every port of its host in sysfs, but can use only those whose device it was given."""
    if nic.verbs in (None, "usable"):
        return None
    denied = nic.verbs == "cannot open" and node.allocation.device_evidence
    if in_container(node) or nic.verbs == "not in this container" or denied:
        action = (
            "Give the container the ports' devices (Docker: --device /dev/infiniband; Kubernetes: the RDMA resource). "
            "Or pass --gpuaccept-allocation to judge only what was granted."
        )
        return withheld("a fabric port's uverbs device was not granted", allocation_allowed, action)
    if nic.verbs == "not loaded":
        action = "Run `sudo modprobe ib_uverbs`, and install rdma-core in the image."
        return failed("image", "The port has no uverbs device, so no program can use it.", action, Fault("uverbs"))
    action = "Install rdma-core in the image: its udev rules open /dev/infiniband/uverbs* to all users."
    return failed(
        "image", "The port's device in /dev/infiniband is missing, or closed to this user.", action, Fault("uverbs")
    )


def _has_fabric_adapter(node: Node) -> bool:
    others = {nic.pci_address for nic in node.nics if is_outside_fabric(nic, node)}
    return any(is_rdma_adapter(device) and device.address not in others for device in node.pci)


def _missing_port(name: str, address: str | None, node: Node, allocation_allowed: bool, none_found: bool) -> Finding:
    on_bus = any(device.address == address for device in node.pci)
    if none_found and in_container(node):
        evidence = f"the container shows no fabric port; {node.allocation.device_evidence}"
        return withheld(evidence, allocation_allowed, whole_node(node))
    if none_found and (on_bus or (address is None and _has_fabric_adapter(node))):
        action = "Install and load the adapters' RDMA driver (mlx5_ib, bnxt_re, ionic_rdma or efa) in the image."
        return failed(
            "image", "The adapters are on the PCI bus, but no driver presents a port.", action, Fault("nic-driver")
        )
    where = f"The adapter at {address} presents no port." if on_bus else f"Nothing is at {address} on the PCI bus."
    action = "Power-cycle the machine. If it is still gone, have the adapter reseated or replaced."
    message = where if address else "A fabric port is missing."
    return failed("hardware", message, action, Fault("no-nic") if none_found else Fault("lost", name))


def _beside_gpus(node: Node, nics: list[Nic]) -> list[Nic]:
    """Those that share a PCIe switch with a GPU."""
    switches = {bridge for device in node.gpus_on_bus for bridge in device.upstream}
    addresses = {device.address for device in node.pci if switches & set(device.upstream)}
    return [nic for nic in nics if nic.pci_address in addresses]


def _best_first(nics: list[Nic], near: list[Nic]) -> list[Nic]:
    return sorted(
        nics,
        key=lambda nic: (
            not nic.is_up,  # Those that are up,
            -(nic.rate_gbit_per_s or 0),  # then the fastest,
            nic not in near,  # then those beside a GPU,
            nic.verbs != "usable",  # then those that this process can use.
        ),
    )


def _is_down_or_slow(nic: Nic, rate: float | None) -> bool:
    return not nic.is_up or (nic.rate_gbit_per_s or 0) < (rate or 0)


def _doubt(best: list[Nic], rest: list[Nic], near: list[Nic], rate: float | None) -> str | None:
    """The sign that a spare port may stand in for a dead one, if there is any."""
    if near and rest and (far := [nic.name for nic in best if nic not in near]):
        return f"{some(far)} counted, but not on a GPU's PCIe switch as the others are"
    kinds = {nic.kind for nic in best}
    weak = [nic.name for nic in rest if nic.kind in kinds and _is_down_or_slow(nic, rate)]
    return f"{some(weak)} left out as down or slow" if weak else None


def _by_count(node: Node, of_kind: list[Nic], count: int, rate: float | None) -> Iterator[_Place]:
    """The ports beside the GPUs if there are enough of them, or else the best ones."""
    near = _beside_gpus(node, of_kind)
    ranked = _best_first(near if len(near) >= count else of_kind, near)
    best, rest = ranked[:count], ranked[count:]
    doubt = _doubt(best, rest, near, rate)
    for nic in of_kind:
        if nic in best:
            yield _Place(nic.name, nic, nic.pci_address, doubt=doubt)
    for index in range(len(best), count):
        yield _Place(f"nic{index}", None, doubt=doubt)


def _numa_node(nics: Nics, index: int) -> int | None:
    return nics.numa[index] if nics.numa else None


def _by_address(of_kind: list[Nic], nics: Nics) -> Iterator[_Place]:
    for index, address in enumerate(nics.pci):
        nic = next((nic for nic in of_kind if nic.pci_address == address), None)
        expected_name = nics.names[index] if nics.names else f"nic{index}"
        yield _Place(nic.name if nic else expected_name, nic, address, _numa_node(nics, index))


def _by_name(node: Node, nics: Nics) -> Iterator[_Place]:
    for index, name in enumerate(nics.names):
        nic = next((nic for nic in node.nics if nic.name == name), None)
        yield _Place(name, nic, nic.pci_address if nic else None, _numa_node(nics, index))


def _places(node: Node, of_kind: list[Nic], nics: Nics, count: int) -> Iterator[_Place]:
    """Where every port is at another address than the SKU's, its addresses do not apply."""
    if nics.pci and (not of_kind or any(nic.pci_address in nics.pci for nic in of_kind)):
        return _by_address(of_kind, nics)
    if nics.names:
        return _by_name(node, nics)
    return _by_count(node, of_kind, count, nics.rate)


def kinds_of(declared: str | None) -> tuple[str | None, ...]:
    """The kinds of port that count as the one that a SKU names."""
    return {"rdma": ("infiniband", "roce"), "ethernet": ("ethernet", "roce")}.get(declared or "", (declared,))


def _of_declared_kind(node: Node, nics: Nics) -> list[Nic]:
    of_kind = [nic for nic in node.nics if nic.kind in kinds_of(nics.kind)]
    if nics.kind == "ethernet":
        return of_kind
    return [nic for nic in of_kind if nic.pci_address in nics.pci or not is_outside_fabric(nic, node)]


def _undeclared_ports(node: Node, allocation_allowed: bool) -> Iterator[Port]:
    for nic in node.nics:
        if nic.kind != "ethernet" and not is_outside_fabric(nic, node):
            unusable = _without_verbs(nic, node, allocation_allowed)
            yield Port(nic.name, nic, nic.pci_address, declared=False, unusable=unusable)


def _declared_ports(node: Node, nics: Nics, count: int, allocation_allowed: bool) -> Iterator[Port]:
    of_kind = _of_declared_kind(node, nics)
    for name, nic, address, numa_node, doubt in _places(node, of_kind, nics, count):
        absence = unusable = None
        if nic is None:
            absence = _missing_port(name, address, node, allocation_allowed, none_found=not of_kind)
        elif nics.kind != "ethernet":
            unusable = _without_verbs(nic, node, allocation_allowed)
        if unusable and unusable.fault == ALLOCATION:
            yield Port(name, None, address, expected_numa_node=numa_node, absence=unusable, doubt=doubt)
        else:
            yield Port(
                name, nic, address, expected_numa_node=numa_node, absence=absence, doubt=doubt, unusable=unusable
            )


def expected_ports(node: Node, sku: Sku, allocation_allowed: bool = False) -> tuple[Port, ...]:
    nics = sku.declared.nics
    node = replace(node, nics=tuple(nic for nic in node.nics if not sku.declared.storage_nics.names_port(nic)))
    if nics.count is None:
        return tuple(_undeclared_ports(node, allocation_allowed))
    return tuple(_declared_ports(node, nics, nics.count, allocation_allowed))
