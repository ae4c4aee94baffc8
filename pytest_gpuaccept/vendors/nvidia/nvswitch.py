"""The NVSwitches of a node: whether it has any, their Fabric Manager, and the adapter that manages them."""

from collections.abc import Mapping, Sequence

from packaging.version import Version

from pytest_gpuaccept.core.facts import CONNECTX_7, Image, Nic, Node
from pytest_gpuaccept.judge.finding import Finding, failed, passed, skipped
from pytest_gpuaccept.rules.parts import Gpu, expected_gpus
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.vendors.nvidia.cuda import BLACKWELL
from pytest_gpuaccept.vendors.nvidia.driver import driver_version
from pytest_gpuaccept.vendors.nvidia.nvlink import FABRIC, FABRIC_MANAGER, awaits_fabric, behind_switch, shows_switch

_BRIDGE_BOARD_IDS = ("MT_0000001121", "NVD0000000079")  # As seen on B200 and B300 boards.
_BRIDGE_FUNCTIONS, _BRIDGE_GBIT_PER_S = 4, 100


def has_nvswitch(node: Node, sku: Sku) -> bool:
    if (declared := sku.declared.gpus.nvswitch) is not None:
        return declared
    if any(map(node.vendor.is_switch, node.pci)):
        return True
    return any(map(shows_switch, expected_gpus(node, sku)))


def needs_fabric_manager(node: Node, sku: Sku) -> bool:
    """A Grace tray's switches are in other trays of the rack, and Fabric Manager runs there."""
    models = [sku.gpu_model, *(gpu.model for gpu in expected_gpus(node, sku))]
    on_grace = any(model and model.declared.c2c for model in models) or any(gpu.c2c_links for gpu in node.driver.gpus)
    return has_nvswitch(node, sku) and not on_grace


def is_managed_from_outside(node: Node, sku: Sku) -> bool:
    """The fabric is up, with neither a switch nor its manager in sight: the VM's host keeps both."""
    if node.image.fabric_manager_running or any(map(node.vendor.is_switch, node.pci)):
        return False
    gpus = expected_gpus(node, sku)
    return any(map(behind_switch, gpus)) and not any(map(awaits_fabric, gpus))


def _no_fabric(message: str) -> Finding:
    return failed("image", message, FABRIC_MANAGER, FABRIC)


def _trouble(image: Image) -> str:
    if image.fabric_manager_running:
        return "has not brought the fabric up"
    return "is not running" if image.fabric_manager else "is not installed"


def fabric_manager(node: Node, sku: Sku, cuda_works: bool | None) -> Finding:
    """`cuda_works` is None where no GPU could be tried."""
    if not has_nvswitch(node, sku):
        return skipped("There is no NVSwitch.")
    if not needs_fabric_manager(node, sku):
        return skipped("Fabric Manager runs on the rack's switch trays, not here.")
    if cuda_works is not False and is_managed_from_outside(node, sku):
        return passed("No Fabric Manager is seen here, but the fabric is up, so the host runs one.")
    installed, driver = node.image.fabric_manager, driver_version(node)
    if installed and driver and Version(installed) != Version(driver):
        return _no_fabric(f"Fabric Manager is {installed}, but the driver is {driver}; they must be equal.")
    if node.image.fabric_manager_running and cuda_works is not False:
        return passed(f"Fabric Manager {installed or ''} is running.".replace("  ", " "))
    if cuda_works:
        return passed("No Fabric Manager is seen here, but CUDA starts, so the host runs one.")
    if cuda_works is None and installed:
        return passed(f"Fabric Manager {installed} is installed.")
    if cuda_works is None and node.allocation.device_evidence and node.driver.gpus:
        return skipped("The host's Fabric Manager cannot be seen from here.")
    return _no_fabric(f"Fabric Manager {_trouble(node.image)}, and CUDA cannot start on an NVSwitch node without it.")


def is_starting(node: Node, sku: Sku, gpus: Sequence[Gpu]) -> bool:
    manager_is_local = needs_fabric_manager(node, sku) and not is_managed_from_outside(node, sku)
    manager_is_late = bool(node.image.fabric_manager) and not node.image.fabric_manager_running
    return any(map(awaits_fabric, gpus)) or (manager_is_local and manager_is_late)


def _slot(nic: Nic) -> str:
    return (nic.pci_address or nic.name).rpartition(".")[0] or nic.name


def manages_nvswitch(nic: Nic, node: Node) -> bool:
    """An HGX B200 or B300 board reaches its switches through a ConnectX-7. Only some of its functions are marked."""
    functions = [other for other in node.nics if other.kind == "infiniband" and _slot(other) == _slot(nic)]
    if marks := [other.manages_nvswitch for other in functions if other.manages_nvswitch is not None]:
        return any(marks)
    # Only root can read the mark. Others must go by the look of the adapter.
    if nic.board_id in _BRIDGE_BOARD_IDS:
        return True
    on_blackwell = any((gpu.capability or (0, 0)) >= BLACKWELL for gpu in node.driver.gpus)
    return on_blackwell and _looks_like_the_bridge(nic, functions, node)


def _looks_like_the_bridge(nic: Nic, functions: Sequence[Nic], node: Node) -> bool:
    connectx_7 = {device.address for device in node.pci if (device.vendor, device.device) == CONNECTX_7}
    slow = [other for other in functions if (other.rate_gbit_per_s or 0) <= _BRIDGE_GBIT_PER_S]
    alike = [other for other in slow if other.pci_address in connectx_7]
    # A machine whose fabric is EFA has no other use for InfiniBand, and may show fewer of the functions.
    beside_efa = any(other.kind == "efa" for other in node.nics)
    return nic in alike and (len(alike) == _BRIDGE_FUNCTIONS or beside_efa)


def switch_bridge_among(nics: Sequence[Nic], cards: Mapping[str, str | None], sku: Sku) -> Sequence[Nic]:
    """The same adapter, in a list without PCI addresses. `cards` has what tells each port's card, if anything does."""
    model = sku.gpu_model
    if model is None or model.declared.c2c or not sku.declared.gpus.nvswitch:
        return ()
    is_blackwell = model.declared.capability is not None and model.declared.capability.pair >= BLACKWELL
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
