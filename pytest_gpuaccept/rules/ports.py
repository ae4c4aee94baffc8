"""Which of a node's ports are the compute fabric's, and which of those this process can use."""

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Nic, Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.judge.finding import Finding, failed
from pytest_gpuaccept.rules.links import is_rdma_adapter
from pytest_gpuaccept.rules.parts import ALLOCATION, Port, whole_node, withheld
from pytest_gpuaccept.spec.sku import Sku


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


def _missing_port(name: str, address: str | None, node: Node, allocation_allowed: bool, none_found: bool) -> Finding:
    on_bus = any(device.address == address for device in node.pci)
    others = {nic.pci_address for nic in node.nics if is_outside_fabric(nic, node)}
    adapters = any(is_rdma_adapter(device) and device.address not in others for device in node.pci)
    if none_found and in_container(node):
        evidence = f"the container shows no fabric port; {node.allocation.device_evidence}"
        return withheld(evidence, allocation_allowed, whole_node(node))
    if none_found and (on_bus or (address is None and adapters)):
        action = "Install and load the adapters' RDMA driver (mlx5_ib, bnxt_re, ionic_rdma or efa) in the image."
        return failed(
            "image", "The adapters are on the PCI bus, but no driver presents a port.", action, Fault("nic-driver")
        )
    where = f"The adapter at {address} presents no port." if on_bus else f"Nothing is at {address} on the PCI bus."
    action = "Power-cycle the machine. If it is still gone, have the adapter reseated or replaced."
    message = where if address else "A fabric port is missing."
    return failed("hardware", message, action, Fault("no-nic") if none_found else Fault("lost", name))


def _likely_fabric(node: Node, of_kind: list[Nic], count: int, rate: float | None) -> tuple[list[Nic], str | None]:
    """Where only a count is declared: the ports that share a PCIe switch with a GPU, or else the best ones.

    With them, the sign that a spare port may stand in for a dead one, if there is any.
    """
    switches = {bridge for device in node.gpus_on_bus for bridge in device.upstream}
    beside_gpus = {device.address for device in node.pci if switches & set(device.upstream)}
    near = [nic for nic in of_kind if nic.pci_address in beside_gpus]
    candidates = near if len(near) >= count else of_kind
    ranked = sorted(
        candidates, key=lambda nic: (not nic.is_up, -(nic.rate_gbit_per_s or 0), nic not in near, nic.verbs != "usable")
    )
    best, rest = ranked[:count], ranked[count:]
    kinds = {nic.kind for nic in best}
    weak = [
        nic.name for nic in rest if nic.kind in kinds and (not nic.is_up or (nic.rate_gbit_per_s or 0) < (rate or 0))
    ]
    if near and rest and (far := [nic.name for nic in best if nic not in near]):
        return best, f"{some(far)} counted, but not on a GPU's PCIe switch as the others are"
    return best, f"{some(weak)} left out as down or slow" if weak else None


def kinds_of(declared: str | None) -> tuple[str | None, ...]:
    """The kinds of port that count as the one that a SKU names."""
    return {"rdma": ("infiniband", "roce"), "ethernet": ("ethernet", "roce")}.get(declared or "", (declared,))


def expected_ports(node: Node, sku: Sku, allocation_allowed: bool = False) -> tuple[Port, ...]:
    nics = sku.declared.nics
    node = replace(node, nics=tuple(nic for nic in node.nics if not sku.declared.storage_nics.names_port(nic)))
    if nics.count is None:
        return tuple(
            Port(nic.name, nic, nic.pci_address, declared=False, unusable=_without_verbs(nic, node, allocation_allowed))
            for nic in node.nics
            if nic.kind != "ethernet" and not is_outside_fabric(nic, node)
        )
    kinds = kinds_of(nics.kind)
    uses_rdma = nics.kind != "ethernet"
    outside = [
        nic for nic in node.nics if uses_rdma and nic.pci_address not in nics.pci and is_outside_fabric(nic, node)
    ]
    of_kind = [nic for nic in node.nics if nic.kind in kinds and nic not in outside]
    by_address = {nic.pci_address: nic for nic in reversed(of_kind)}
    chosen: list[Nic | None]
    doubt = None
    by_position = bool(nics.pci) and (not of_kind or any(address in by_address for address in nics.pci))
    if by_position:
        chosen = [by_address.get(address) for address in nics.pci]
    elif nics.names:
        chosen = [next((nic for nic in node.nics if nic.name == name), None) for name in nics.names]
    else:
        best, doubt = _likely_fabric(node, of_kind, nics.count, nics.rate)
        chosen = [*(nic for nic in of_kind if nic in best), *[None] * (nics.count - len(best))]
    ports = []
    for index, nic in enumerate(chosen):
        if nic:
            name, address = nic.name, nic.pci_address
        else:
            name = nics.names[index] if nics.names else f"nic{index}"
            address = nics.pci[index] if by_position else None
        numa = nics.numa[index] if nics.numa and (by_position or nics.names) else None
        absence = None if nic else _missing_port(name, address, node, allocation_allowed, not of_kind)
        unusable = _without_verbs(nic, node, allocation_allowed) if nic and uses_rdma else None
        if unusable and unusable.fault == ALLOCATION:
            ports.append(Port(name, None, address, True, numa, unusable, doubt))
        else:
            ports.append(Port(name, nic, address, True, numa, absence, doubt, unusable))
    return tuple(ports)
