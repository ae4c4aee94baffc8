"""Expect, then discover: the parts that the SKU declares, joined with what was found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from pytest_gpuaccept.core.facts import Driver, GpuStatus, Nic, Node, NumaNode, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief, counted
from pytest_gpuaccept.core.vendor import GPU_READINGS, Vendor, vendor_named
from pytest_gpuaccept.judge.finding import Finding, error, failed, not_examined, passed, skipped
from pytest_gpuaccept.record.identity import GpuIdentity
from pytest_gpuaccept.spec.gpu_model import GpuModel
from pytest_gpuaccept.spec.sku import Sku

ALLOCATION, DRIVER, REBOOT = Fault("allocation"), Fault("driver"), Fault("reboot")
_WHOLE_NODE = (
    "Take the whole node (Slurm: --exclusive --mem=0 --gpus-per-node=N; Docker: all GPUs, and no CPU limit), "
    "and unset {variable}. If you rented only these GPUs, pass --gpuaccept-sku MODEL --gpuaccept-gpus N. "
    "Or pass --gpuaccept-allocation to judge only what was granted."
)
_POWER_CYCLE = "Power-cycle the machine. If the GPU is gone again, have it reseated or replaced."


@dataclass(frozen=True)
class Gpu:
    """One expected GPU. `absence` says why it cannot be examined, if it cannot."""

    index: int
    pci_address: str | None
    status: GpuStatus
    pci: PciDevice | None = None
    model: GpuModel | None = field(default=None, repr=False)
    numa_node: int | None = None
    expected_numa_node: int | None = None
    absence: Finding | None = None
    bystander: bool = False  # It is healthy, but another GPU's loss keeps it from use until a reboot.
    slot: str | None = None
    page_cache_bytes: int = 0  # The most that Linux may hold of it, where its memory is a NUMA node of the host.

    @property
    def name(self) -> str:
        return f"gpu{self.index}"

    @property
    def vendor(self) -> Vendor:
        return vendor_named(self.status.vendor)

    @property
    def uuid(self) -> str | None:
        return self.status.uuid

    @property
    def serial(self) -> str | None:
        return self.status.serial

    @property
    def vbios(self) -> str | None:
        return self.status.vbios

    @property
    def product(self) -> str | None:
        return self.status.product

    @property
    def memory_bytes(self) -> int | None:
        return self.status.memory_bytes

    @property
    def device_id(self) -> int | None:
        return self.status.device_id or (self.pci.device if self.pci else None)

    @property
    def nvlinks_up(self) -> int:
        return sum(self.status.nvlinks or ())

    @property
    def kind(self) -> int | str | None:
        """GPUs of one model share it."""
        return self.device_id or self.product

    @property
    def handle(self) -> str:
        """By which the vendor's tools take it."""
        return self.pci_address or self.uuid or str(self.index)

    @property
    def true_model(self) -> GpuModel | None:
        """The model that it should be, if it is."""
        return self.model if self.model and self.model.describes(self.device_id, self.product) else None

    @cached_property
    def model_for_limits(self) -> GpuModel:
        return self.model or self.vendor.reported_model(self.status)

    @property
    def precisions(self) -> frozenset[str] | None:
        """Those for which it has units. None if that cannot be read."""
        return self.vendor.precisions(self.status)

    def ceiling(self, metric: str) -> float | None:
        """What it cannot exceed."""
        return self.true_model.ceiling(metric, self.status.max_sm_clock_mhz) if self.true_model else None

    @property
    def withheld(self) -> bool:
        return self.absence is not None and self.absence.fault == ALLOCATION

    @property
    def presence(self) -> Finding:
        if self.absence and not self.bystander:
            return self.absence
        if (gap := self.status.gaps.get("recovery")) and gap.kind == "failed":
            message = f"whether the driver asks for a reset cannot be read ({gap.detail})."
            return not_examined(GPU_READINGS, message, f"Look for Recovery Action in `{self.vendor.advice.details}`.")
        return passed(f"{self.product}.")

    @property
    def label(self) -> str:
        serial = self.serial and f"serial {self.serial}"
        return ", ".join(filter(None, (self.pci_address, self.uuid, serial)))

    @property
    def identity(self) -> GpuIdentity:
        unseen = "unreadable" if self.pci or self.uuid else "missing"
        absent = "withheld" if self.withheld else unseen
        return GpuIdentity(
            self.name,
            absent if self.absence and not self.bystander else "present",
            self.product,
            self.pci_address,
            self.uuid,
            self.serial,
            self.vbios,
            f"{self.device_id:04x}" if self.device_id else None,
            self.memory_bytes,
            self.expected_numa_node if self.numa_node is None else self.numa_node,
            self.slot,
            model=self.model.title if self.model and self.model.is_called(self.device_id, self.product) else None,
        )


@dataclass(frozen=True)
class Port:
    """One expected port of the fabric; or, where the SKU declares none, one RDMA port that was found."""

    name: str
    nic: Nic | None
    pci_address: str | None = None
    declared: bool = True
    expected_numa_node: int | None = None
    absence: Finding | None = None
    doubt: str | None = None  # Why the ports that were taken for the fabric's may be the wrong ones.
    unusable: Finding | None = None  # Why no load can use it, though its state can be read.

    @property
    def withheld(self) -> bool:
        return any(reason and reason.fault == ALLOCATION for reason in (self.absence, self.unusable))

    @property
    def label(self) -> str:
        return self.pci_address or ""


@dataclass(frozen=True)
class NumaSlot:
    """One expected NUMA node with CPUs."""

    name: str
    position: int
    found: NumaNode | None
    label: str = ""


def whole_node(node: Node) -> str:
    """How to get it."""
    return _WHOLE_NODE.format(variable=node.vendor.selecting[0])


def _ask_for_all(node: Node) -> str:
    return f"Check what the job asked for, and {node.vendor.selecting[0]}. If both are right, tell the provider."


def withheld(evidence: str, allowed: bool, action: str = "") -> Finding:
    """`allowed` is --gpuaccept-allocation."""
    if allowed:
        return Finding("skipped", f"Not granted to this job ({evidence}).", fault=ALLOCATION, not_granted=evidence)
    message = f"This job has only part of the node ({evidence})."
    return Finding("error", message, "setup", action, ALLOCATION, not_granted=evidence)


def lost(name: str, why: str) -> Finding:
    return failed("hardware", f"The GPU is lost: {why}.", _POWER_CYCLE, Fault("lost", name))


def recovery(name: str, status: GpuStatus, driver: Driver) -> Finding | None:
    """What the driver asks for. When one GPU is lost, it asks all others for a reboot: no fault of theirs."""
    asked = vendor_named(status.vendor).recovery(name, status)
    follows_a_loss = asked and asked.fault == REBOOT and any(other.lost for other in driver.gpus)
    return None if follows_a_loss else asked


def _addresses(node: Node, sku: Sku) -> tuple[list[str | None], bool]:
    """Each GPU's address in order, and whether that order is certain."""
    found = {device.address for device in node.gpus_on_bus}
    found |= {gpu.pci_address for gpu in node.driver.gpus if gpu.pci_address}
    declared = sku.declared.gpus.pci
    in_order: list[str | None] = [*sorted(found, key=lambda address: (len(address), address))]
    if declared and (found <= set(declared) or found >= set(declared)):
        return [*declared, *(address for address in in_order if address not in declared)], True
    count = max(sku.declared.gpus.count or 0, len(node.driver.gpus))
    return in_order + [None] * (count - len(found)), len(found) == count and not declared


def _unseen(name: str, address: str | None, pci: PciDevice | None, node: Node) -> Finding:
    """A GPU of which the driver knows nothing."""
    vendor = node.vendor
    if not node.pci and not node.driver.gpus:
        message = f"Neither the PCI bus nor {vendor.reader} can be read, so no GPU can be seen."
        action = "Mount the host's /sys, or pass --gpuaccept-sysroot."
        return error("setup", message, action, Fault("no-bus"))
    if not node.pci:
        message = (
            f"{vendor.reader} lists only {counted(len(node.driver.gpus), 'GPU')}. The PCI bus cannot be read, "
            "so it is not known whether the rest are lost or were not granted."
        )
        return failed("setup", message, _ask_for_all(node), Fault("too-few-gpus"))
    if pci is None:
        message = f"Nothing is at {address} on the PCI bus."
        if not address:
            message = "A GPU is missing from the PCI bus. To learn which one, declare gpus.pci in the SKU."
        if not node.gpus_on_bus and not node.driver.gpus:
            return failed(
                "hardware", f"{message} The bus has no {vendor.maker} GPU at all.", _POWER_CYCLE, Fault("no-gpu")
            )
        return failed("hardware", message, _POWER_CYCLE, Fault("lost", name) if address else Fault("no-gpu"))
    if problem := vendor.driver_problem(node):
        return problem
    if pci.driver not in (None, vendor.module):
        action = f"Keep {pci.driver} from claiming it, in /etc/modprobe.d or on the kernel's command line."
        return failed(
            "image", f"The GPU is on the bus, but {pci.driver} holds it.", action, Fault("held-by", detail=pci.driver)
        )
    if not node.driver.gpus:
        message = " ".join(filter(None, ("Driver", node.driver.version, "initialised none of the GPUs on the bus.")))
        return failed("image", message, vendor.advice.none_initialised, DRIVER)
    message = "The GPU is on the bus, but the driver did not initialise it, as it did the others."
    return failed("hardware", message, _POWER_CYCLE, Fault("lost", name))


def _absence(name: str, status: GpuStatus, node: Node) -> Finding | None:
    vendor = node.vendor
    if status.lost:
        return lost(name, f'{vendor.reader} says "{status.lost}"')
    if status.uuid is None:
        gap = status.gaps["uuid"]
        if gap.kind == "no permission":
            return error(
                "setup", "This user may not open the GPU.", vendor.advice.open_the_device, Fault("device-files")
            )
        message = f"{vendor.reader} cannot read the GPU: {brief(gap.detail or gap.kind)}."
        alone = any(other.uuid for other in node.driver.gpus)
        return error("hardware" if alone else "setup", message, _POWER_CYCLE, Fault("lost", name))
    return vendor.recovery(name, status)


def _with_bystanders(gpus: list[Gpu]) -> tuple[Gpu, ...]:
    """When one GPU is lost, the driver asks for a reboot on all the others."""
    for gone in gpus:
        if gone.absence and (gone.absence.outcome, gone.absence.cause) == ("failed", "hardware"):
            message = f"The driver asks for a reboot, since {gone.name} is lost."
            reason = failed("hardware", message, gone.absence.action, gone.absence.fault).blocking()
            return tuple(
                replace(gpu, absence=reason, bystander=True) if gpu.absence and gpu.absence.fault == REBOOT else gpu
                for gpu in gpus
            )
    return tuple(gpus)


def _page_cache_bytes(node: Node, status: GpuStatus, model: GpuModel | None) -> int:
    """On a Grace module each GPU's memory is a NUMA node without CPUs."""
    if not (status.c2c_links or (model and model.declared.c2c)):
        return 0
    return max((numa.page_cache_bytes or 0 for numa in node.numa_nodes if not numa.cpus), default=0)


def _too_few_granted(node: Node, sku: Sku, usable: int, evidence: str | None) -> Finding:
    message = (
        f"This job can use {counted(usable, 'GPU')} ({evidence}), needs {sku.rented_gpus} ({sku.origin('gpus.count')})."
    )
    too_few = failed("setup", message, _ask_for_all(node), Fault("too-few-gpus")).judging("gpus.count", usable)
    return node.vendor.driver_problem(node) or too_few


def _only_the_rented(gpus: Sequence[Gpu], node: Node, sku: Sku) -> list[Gpu]:
    """The host's other GPUs are not ours to judge. Ours are numbered as torch numbers them in this job."""
    ours = [replace(gpu, index=n) for n, gpu in enumerate(gpu for gpu in gpus if not gpu.withheld)]
    evidence = next((gpu.absence.not_granted for gpu in gpus if gpu.absence and gpu.withheld), None)
    absence = _too_few_granted(node, sku, len(ours), evidence)
    missing = range(len(ours), sku.rented_gpus or 0)
    unknown = (GpuStatus(n, vendor=node.driver.vendor) for n in missing)
    return ours + [Gpu(status.index, None, status, model=sku.gpu_model, absence=absence) for status in unknown]


def expected_gpus(node: Node, sku: Sku, allocation_allowed: bool = False) -> tuple[Gpu, ...]:
    if sku.cpu_only:
        return ()
    if sku.rented_gpus:
        return _with_bystanders(_only_the_rented(list(_of_the_host(node, sku, allocation_allowed=True)), node, sku))
    return _with_bystanders(list(_of_the_host(node, sku, allocation_allowed)))


def _statuses(node: Node, addresses: Sequence[str | None], hidden_by: str | None) -> list[GpuStatus | None]:
    """The driver's word on each address. A GPU that gives no address takes the first that may be its own."""
    bus: dict[str | None, PciDevice] = {device.address: device for device in node.gpus_on_bus}
    known = {gpu.pci_address: gpu for gpu in node.driver.gpus if gpu.pci_address}
    unidentified = (gpu for gpu in node.driver.gpus if not gpu.pci_address)

    def may_be_unidentified(pci: PciDevice | None) -> bool:
        if not bus:
            return True
        return pci is not None and pci.driver in (None, node.vendor.module) and not hidden_by

    statuses = []
    for address in addresses:
        status = known.get(address or "")
        if status is None and may_be_unidentified(bus.get(address)):
            status = next(unidentified, None)
        statuses.append(status)
    return statuses


def _not_selected(status: GpuStatus, selected: set[str | None] | None, node: Node, allowed: bool) -> Finding | None:
    if not status.uuid or selected is None or status.uuid in selected:
        return None
    if status.lost and not allowed:
        return None
    selection = " ".join(f"{name}={value}" for name, value in node.allocation.selection.items())
    return withheld(selection, allowed, whole_node(node))


def _hidden(pci: PciDevice | None, node: Node, hidden_by: str | None, allocation_allowed: bool) -> Finding | None:
    """A container cannot unbind a driver, so a GPU without one is at fault whatever was granted."""
    is_unbound = pci and pci.driver is None and node.driver.gpus
    if not hidden_by or (is_unbound and not allocation_allowed):
        return None
    return withheld(hidden_by, allocation_allowed, whole_node(node))


def _numa_node(node: Node, pci: PciDevice | None, declared: int | None) -> int | None:
    """A VM often hides the affinity. The SKU's word is then the best there is for binding a load."""
    with_cpus = [numa.id for numa in node.numa_nodes if numa.cpus]
    if pci and pci.numa_node in with_cpus:
        return pci.numa_node
    if declared in with_cpus:
        return declared
    return with_cpus[0] if len(with_cpus) == 1 else None


def _of_the_host(node: Node, sku: Sku, allocation_allowed: bool) -> Iterator[Gpu]:
    addresses, certain = _addresses(node, sku)
    bus: dict[str | None, PciDevice] = {device.address: device for device in node.gpus_on_bus}
    hidden_by = node.allocation.device_evidence if (node.allocation.granted_gpus or 0) < len(addresses) else None
    homes = dict(enumerate(sku.declared.gpus.numa)) if certain else {}
    selected = node.vendor.selected(node)
    for index, (address, status) in enumerate(zip(addresses, _statuses(node, addresses, hidden_by), strict=True)):
        name, pci, home = f"gpu{index}", bus.get(address), homes.get(index)
        if status:
            absence = _not_selected(status, selected, node, allocation_allowed) or _absence(name, status, node)
        else:
            absence = _hidden(pci, node, hidden_by, allocation_allowed) or _unseen(name, address, pci, node)
            status = GpuStatus(index, vendor=node.driver.vendor)
        model = sku.model_of(status.device_id or (pci.device if pci else None), status.product)
        numa_node, slot = _numa_node(node, pci, home), node.slots.get(address or "")
        cached = _page_cache_bytes(node, status, model)
        yield Gpu(index, address, status, pci, model, numa_node, home, absence, slot=slot, page_cache_bytes=cached)


def neighbours(node: Node, gpus: Sequence[Gpu]) -> set[str]:
    """The addresses of the host's GPUs that are not among these."""
    every = {device.address for device in node.gpus_on_bus}
    every |= {gpu.pci_address for gpu in node.driver.gpus if gpu.pci_address}
    return every - {gpu.pci_address for gpu in gpus}


def expected_numa_nodes(node: Node, sku: Sku) -> tuple[NumaSlot, ...]:
    """Nodes without CPUs hold GPU or expansion memory, and are not counted."""
    found = [numa for numa in node.numa_nodes if numa.cpus]
    first_free = max((numa.id for numa in found), default=-1) + 1
    missing = range((sku.declared.numa.count or 0) - len(found))
    return (
        *(NumaSlot(numa.name, position, numa) for position, numa in enumerate(found)),
        *(NumaSlot(f"numa{first_free + n}", len(found) + n, None) for n in missing),
    )


NOT_DECLARED = skipped("The SKU does not declare it.")
