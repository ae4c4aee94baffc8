"""Which of a node's ports are the compute fabric's, and which of those this process can use."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import CONNECTX_7, Nic, Node
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.judge.finding import Finding, failed
from pytest_gpuaccept.rules.parts import ALLOCATION, Port, withheld
from pytest_gpuaccept.spec.sku import Sku

_BRIDGE_BOARD_IDS = ("MT_0000001121", "NVD0000000079")  # As seen on B200 and B300 boards.
_BRIDGE_FUNCTIONS, _BRIDGE_GBIT_PER_S = 4, 100


def _slot(nic: Nic) -> str:
    return (nic.pci_address or nic.name).rpartition(".")[0] or nic.name


def _manages_nvswitch(nic: Nic, node: Node) -> bool:
    """An HGX B200 or B300 board reaches its switches through a ConnectX-7. Only some of its functions are marked."""
    functions = [other for other in node.nics if other.kind == "infiniband" and _slot(other) == _slot(nic)]
    if marks := [other.manages_nvswitch for other in functions if other.manages_nvswitch is not None]:
        return any(marks)
    # Only root can read the mark. Others must go by the look of the adapter.
    if nic.board_id in _BRIDGE_BOARD_IDS:
        return True
    on_blackwell = any((gpu.capability or (0, 0)) >= (10, 0) for gpu in node.driver.gpus)
    connectx_7 = {device.address for device in node.pci if (device.vendor, device.device) == CONNECTX_7}
    slow = [other for other in functions if (other.rate_gbit_per_s or 0) <= _BRIDGE_GBIT_PER_S]
    alike = [other for other in slow if other.pci_address in connectx_7]
    # A machine whose fabric is EFA has no other use for InfiniBand, and may show fewer of the functions.
    beside_efa = any(other.kind == "efa" for other in node.nics)
    return on_blackwell and nic in alike and (len(alike) == _BRIDGE_FUNCTIONS or beside_efa)


def switch_bridge_among(nics: Sequence[Nic], cards: Mapping[str, str | None], sku: Sku) -> Sequence[Nic]:
    """The same adapter, in a list without PCI addresses. `cards` has what tells each port's card, if anything does."""
    model = sku.gpu_model
    if model is None or model.declared.c2c or not sku.declared.gpus.nvswitch:
        return ()
    is_blackwell = model.declared.capability is not None and model.declared.capability.pair >= (10, 0)
    if not is_blackwell or len(nics) <= (sku.declared.nics.count or 0):
        return ()
    slow = [nic for nic in nics if nic.kind == "infiniband" and nic.rate_gbit_per_s == _BRIDGE_GBIT_PER_S]
    for card in dict.fromkeys(cards[nic.name] for nic in slow):
        if len(functions := [nic for nic in slow if cards[nic.name] == card]) == _BRIDGE_FUNCTIONS:
            return functions
    return slow if len(slow) == _BRIDGE_FUNCTIONS else _first_neighbours(slow)


def _first_neighbours(nics: Sequence[Nic]) -> Sequence[Nic]:
    """The driver numbers a card's functions in a row."""
    by_number = {int(number): nic for nic in nics if (number := nic.name.rpartition("_")[2]).isdecimal()}
    for start in sorted(by_number):
        numbers = range(start, start + _BRIDGE_FUNCTIONS)
        if all(number in by_number for number in numbers):
            return [by_number[number] for number in numbers]
    return ()


def is_outside_fabric(nic: Nic, node: Node) -> bool:
    if nic.kind == "roce":  # Azure's accelerated networking, which only its own images name so.
        return nic.name.startswith("mlx5_an") or node.platform == "azure"
    return nic.kind == "infiniband" and _manages_nvswitch(nic, node)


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
        return failed("image", "The port has no uverbs device, so no program can use it.", action, "uverbs")
    action = "Install rdma-core in the image: its udev rules open /dev/infiniband/uverbs* to all users."
    return failed("image", "The port's device in /dev/infiniband is missing, or closed to this user.", action, "uverbs")


def _missing_port(name: str, address: str | None, node: Node, allocation_allowed: bool, none_found: bool) -> Finding:
    on_bus = any(device.address == address for device in node.pci)
    others = {nic.pci_address for nic in node.nics if is_outside_fabric(nic, node)}
    adapters = any(
        device.vendor in (0x15B3, 0x1D0F) and (device.class_code or 0) >> 16 == 0x02 and device.address not in others
        for device in node.pci
    )
    if none_found and in_container(node):
        return withheld(f"the container shows no fabric port; {node.allocation.device_evidence}", allocation_allowed)
    if none_found and (on_bus or (address is None and adapters)):
        action = "Install and load the adapters' RDMA driver (mlx5_ib, or efa) in the image."
        return failed("image", "The adapters are on the PCI bus, but no driver presents a port.", action, "nic-driver")
    where = f"The adapter at {address} presents no port." if on_bus else f"Nothing is at {address} on the PCI bus."
    action = "Power-cycle the machine. If it is still gone, have the adapter reseated or replaced."
    message = where if address else "A fabric port is missing."
    return failed("hardware", message, action, "no-nic" if none_found else f"{name}:lost")


def _likely_fabric(node: Node, of_kind: list[Nic], count: int, rate: float | None) -> tuple[list[Nic], str | None]:
    """Where only a count is declared: the ports that share a PCIe switch with a GPU, or else the best ones.

    With them, the sign that a spare port may stand in for a dead one, if there is any.
    """
    switches = {bridge for device in node.pci if device.is_gpu for bridge in device.upstream}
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
