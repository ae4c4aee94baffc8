"""The host against its SKU: CPUs, memory, NUMA nodes, disks, and the counts of parts."""

from collections.abc import Sequence

from pytest_gpuaccept.core.accelerators import accelerators_on, described
from pytest_gpuaccept.core.facts import Node, NumaNode
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, counted, ranges, some
from pytest_gpuaccept.judge.finding import Finding, error, failed, not_examined, noted, passed, skipped, warning, worst
from pytest_gpuaccept.rules.gpu_health import corrected
from pytest_gpuaccept.rules.links import MANY_ERRORS
from pytest_gpuaccept.rules.parts import NOT_DECLARED, Gpu, NumaSlot, Port
from pytest_gpuaccept.rules.ports import kinds_of
from pytest_gpuaccept.spec.sku import Sku

LAYOUT, HOST_MEMORY, NO_GPU = Fault("layout"), Fault("host-memory"), Fault("no-gpu")
AS_REQUIRED = "as required"
_NUMA_MEMORY_TOLERANCE = 0.1
_ORDERED = "Check that this is the SKU that was ordered, and its firmware settings."
_OWN_TOOLS = "This plugin cannot examine them. Test them with their maker's tools."
DIMM_ACTION = "Read the BMC's log for the memory module, and have it reseated or replaced."


def _differs(
    node: Node, sku: Sku, key: str, message: str, fault: Fault | None, arguments: tuple[str, ...] = ()
) -> Finding:
    """A part that is not as declared: the image's doing, if one of these kernel arguments is set."""
    message = f"{message} ({sku.origin(key)})."
    found = (each for each in node.image.kernel_arguments if any(word in each for word in arguments))
    if argument := next(found, None):
        return failed(
            "image", f"{message} The kernel was booted with {argument}.", "Remove that kernel argument.", fault
        )
    action = DIMM_ACTION if fault == HOST_MEMORY else _ORDERED
    return failed("hardware", message, action, fault).unless_unsourced(sku.is_firm(key))


def _unreadable(what: str) -> Finding:
    return error(
        "setup",
        f"{what} cannot be read.",
        "Mount the host's /sys and /proc, or pass --gpuaccept-sysroot.",
        Fault("no-bus"),
    )


def without_a_gpu(node: Node) -> str:
    """The advice where no GPU was found, and no SKU was named."""
    if others := accelerators_on(node.pci):
        return f"This host has {described(others)}. {_OWN_TOOLS}"
    return (
        "For a host that is meant to have none, pass --gpuaccept-sku cpu-only. "
        "Otherwise name its SKU, so that missing GPUs are reported."
    )


def _cpu_only(node: Node, sku: Sku) -> Finding:
    found = accelerators_on(node.pci)
    what = described(found)
    if node.driver.gpus and not found:  # A sandbox shows no PCI bus.
        what = counted(len(node.driver.gpus), f"{node.vendor.maker} GPU")
    elif not found:
        return passed("No GPU, as declared.")
    has_gpus = node.gpus_on_bus or node.driver.gpus
    action = "Name the node's own SKU, or leave out --gpuaccept-sku." if has_gpus else _OWN_TOOLS
    return warning("setup", f"The SKU is {sku.name}, but this host has {what}. They were not examined.", action)


def other_accelerators(node: Node, sku: Sku) -> Finding | None:
    """Besides the GPUs that are judged. Whoever has declared their count has said what the node is for."""
    if not (others := [each for each in accelerators_on(node.pci) if each.vendor != node.vendor.pci_vendor]):
        return None
    message = f"This host also has {described(others)}. They were not examined."
    if sku.declared.gpus.count is not None:
        return noted(message)
    return warning(
        "setup",
        message,
        "If they do not matter, name the node's SKU, or say with --gpuaccept-gpus how many GPUs it has.",
    )


def gpu_count(node: Node, sku: Sku, gpus: Sequence[Gpu]) -> Finding:
    if sku.cpu_only:
        return _cpu_only(node, sku)
    if not gpus:
        return error("setup", "No GPU was found, and no SKU was named.", without_a_gpu(node), NO_GPU)
    found, others = _own_gpus(node, sku, gpus), other_accelerators(node, sku)
    return worst([found, others]) if others else found


def _gpu_counts(node: Node) -> str:
    in_the_driver = f"{len(node.driver.gpus)} in {node.vendor.reader}"
    return f"{len(node.gpus_on_bus)} on the PCI bus, {in_the_driver}" if node.pci else in_the_driver


def _unusable_gpus(node: Node, gpus: Sequence[Gpu]) -> Finding | None:
    absence = next((gpu.absence for gpu in gpus if gpu.absence and not (gpu.withheld or gpu.bystander)), None)
    if absence is None:
        return None
    usable = sum(gpu.absence is None for gpu in gpus)
    message = f"{usable} of {len(gpus)} GPUs can be used ({_gpu_counts(node)})."
    found = Finding(absence.outcome, message, absence.cause, absence.action, absence.fault)
    # Without its driver a GPU cannot be used, but it was delivered.
    return found.judging("gpus.count", usable) if absence.cause == "hardware" or absence.clauses else found


def _fewer_than_granted(node: Node, gpus: Sequence[Gpu]) -> Finding | None:
    """A GPU that does not even give its address looks like one of those that are withheld."""
    grant = node.allocation
    if not grant.device_evidence:
        return None
    unidentified = [gpu for gpu in node.driver.gpus if not (gpu.pci_address or gpu.uuid)]
    named = len(node.driver.gpus) - len(unidentified)
    unresponsive = any(gpu.lost or gpu.gaps["uuid"].kind == "failed" for gpu in unidentified)
    if not unresponsive and named >= min(grant.granted_gpus or 0, len(gpus)):
        return None
    message = f"{node.vendor.reader} reads {counted(named, 'GPU')}, fewer than were granted ({grant.device_evidence})."
    return error("setup", message, "Run on the whole node, to see whether one is lost.")


def _own_gpus(node: Node, sku: Sku, gpus: Sequence[Gpu]) -> Finding:
    expected = sku.declared.gpus.count
    if unusable := _unusable_gpus(node, gpus):
        return unusable
    if expected is not None and len(gpus) > expected:
        message = f"{len(gpus)} GPUs, but the SKU has {expected} ({sku.origin('gpus.count')})."
        return failed("setup", message, "Name the right SKU.").judging("gpus.count", len(gpus))
    if too_few := _fewer_than_granted(node, gpus):
        return too_few
    if not node.pci and expected is None:
        usable = sum(gpu.absence is None for gpu in gpus)
        message = f"the PCI bus cannot be read, to confirm {node.vendor.reader}'s {usable} GPUs."
        action = "Say how many there should be with --gpuaccept-gpus, or pass --gpuaccept-sysroot."
        return not_examined("topology", message, action)
    found = passed(_gpu_counts(node) + ("; count not declared." if expected is None else "."))
    if any(gpu.withheld for gpu in gpus):
        return found
    if tuple(gpu.pci_address for gpu in gpus) == sku.declared.gpus.pci:
        found = found.judging("gpus.pci", AS_REQUIRED)
    return found.judging("gpus.count", len(gpus))


def affinity(node: Node, sku: Sku, key: str, found: int | None, expected: int | None) -> Finding:
    """`key` is gpus.numa or nics.numa."""
    if expected is None:
        return skipped(f"On NUMA node {'unknown' if found is None else found}; the SKU does not declare it.")
    if found is None:
        action = "This is normal on some VMs, and the loads then follow the SKU. Give NCCL the SKU's topology file."
        return not_examined("topology", "the kernel does not say which NUMA node it is on.", action)
    if found != expected:
        message = f"It is on NUMA node {found}, needs {expected}"
        return _differs(node, sku, key, message, layout_fault(node, sku), ("numa=",)).judging(key, found)
    return passed(f"On NUMA node {found}.").judging(key, AS_REQUIRED)


def layout_fault(node: Node, sku: Sku) -> Fault | None:
    """With the wrong number of nodes or CPUs, everything that is counted by node is off too."""
    return LAYOUT if numa_count(node, sku).outcome in ("failed", "warning") or cpus(node, sku).is_bad else None


def port_count(sku: Sku, ports: Sequence[Port]) -> Finding:
    if sku.declared.firmware.nic and not ports:
        message = f"The SKU declares firmware.nic ({sku.origin('firmware.nic')}), but no fabric port was found."
        return error("setup", message, "Declare the ports under `nics`, so that missing ones are reported.")
    if sku.declared.nics.count is None:
        return skipped(f"{counted(len(ports), 'RDMA port')}; the SKU declares no count.")
    if absence := next((port.absence for port in sorted(ports, key=lambda port: port.withheld) if port.absence), None):
        found = sum(port.nic is not None for port in ports)
        message = f"{counted(found, 'fabric port')}, needs {len(ports)} ({sku.origin('nics.count')})."
        short = Finding(absence.outcome, message, absence.cause, absence.action, absence.fault)
        return short.judging("nics.count", found)
    if doubt := next((port.doubt for port in ports if port.doubt), None):
        message = f"{counted(len(ports), 'port')} counted as fabric ports, but a spare may hide a dead one: {doubt}."
        return warning("setup", message, "Name the fabric's ports under nics.pci or nics.names in a SKU file.")
    return _as_declared(passed(f"{counted(len(ports), 'fabric port')}."), sku, ports)


def _as_declared(found: Finding, sku: Sku, ports: Sequence[Port]) -> Finding:
    """All ports are there. They were picked by one of these keys, which says nothing of the others."""
    declared, kinds = sku.declared.nics, {port.nic.kind for port in ports if port.nic}
    if kinds <= set(kinds_of(declared.kind)):
        found = found.judging("nics.kind", ", ".join(sorted(kinds)))
    if tuple(port.pci_address for port in ports) == declared.pci:
        found = found.judging("nics.pci", AS_REQUIRED)
    if tuple(port.name for port in ports) == declared.names:
        found = found.judging("nics.names", AS_REQUIRED)
    return found.judging("nics.count", len(ports))


def cpus(node: Node, sku: Sku) -> Finding:
    cpu, declared = node.cpu, sku.declared.cpu
    if not cpu.online:
        return _unreadable("The list of CPUs")
    findings = [passed(f"{cpu.model}: {counted(len(cpu.online), 'CPU')}, {counted(len(cpu.cores), 'core')}.")]
    for key, found in {"count": len(cpu.online), "cores": len(cpu.cores), "sockets": cpu.sockets}.items():
        expected, what = getattr(declared, key), "CPUs" if key == "count" else key
        if expected is not None and found is not None:
            differs = _differs(node, sku, f"cpu.{key}", f"{found} {what}, needs {expected}", LAYOUT, ("nosmt", "cpus="))
            findings.append((passed("") if found == expected else differs).judging(f"cpu.{key}", found))
    if declared.model:
        differs = _differs(node, sku, "cpu.model", f"The CPU is {cpu.model}, needs {declared.model}", LAYOUT)
        fits = declared.model.lower() in cpu.model.lower()
        findings.append((passed("") if fits else differs).judging("cpu.model", cpu.model))
    return worst(findings)


def memory_size(node: Node, sku: Sku) -> Finding:
    declared = sku.declared.memory
    if node.memory_bytes is None:
        return _unreadable("/proc/meminfo")
    if declared.total is None:
        return skipped(f"{binary_size(node.memory_bytes)}; the SKU declares no size.")
    least = declared.total * (1 - declared.tolerance_percent / 100)
    size = binary_size(node.memory_bytes)
    if node.memory_bytes < least:
        message = f"{size} of RAM, needs {binary_size(least)}"
        return _differs(node, sku, "memory.total", message, HOST_MEMORY, ("mem=",)).judging("memory.total", size)
    return passed(f"{size}.").judging("memory.total", size)


def numa_count(node: Node, sku: Sku) -> Finding:
    found, expected = sum(bool(numa.cpus) for numa in node.numa_nodes), sku.declared.numa.count
    if expected is None:
        return skipped(f"{counted(found, 'node')} with CPUs; the SKU declares no count.")
    if not node.numa_nodes:
        return _unreadable("The NUMA layout")
    if found != expected:
        message = f"{counted(found, 'NUMA node')} with CPUs, needs {expected}"
        return _differs(node, sku, "numa.count", message, LAYOUT, ("numa=", "cpus=")).judging("numa.count", found)
    return passed(f"{counted(found, 'node')} with CPUs.").judging("numa.count", found)


def numa_cpus(node: Node, sku: Sku, slot: NumaSlot, numa: NumaNode) -> Finding:
    if not (expected := sku.declared.numa.cpus[slot.position : slot.position + 1]):
        return skipped(f"CPUs {ranges(numa.cpus)}; the SKU does not declare them.")
    if ranges(numa.cpus) != expected[0]:
        message = f"It has CPUs {ranges(numa.cpus)}, needs {expected[0]}"
        differs = _differs(node, sku, "numa.cpus", message, layout_fault(node, sku), ("nosmt", "cpus=", "numa="))
        return differs.judging("numa.cpus", ranges(numa.cpus))
    return passed(f"CPUs {expected[0]}.").judging("numa.cpus", AS_REQUIRED)


def numa_memory(node: Node, sku: Sku, numa: NumaNode) -> Finding:
    total, count = sku.declared.memory.total, sku.declared.numa.count
    if numa.memory_bytes is None:
        return _unreadable("The node's memory")
    if not total or not count:
        return skipped(f"{binary_size(numa.memory_bytes)}; the SKU does not declare it.")
    least = total / count * (1 - max(_NUMA_MEMORY_TOLERANCE, (sku.declared.memory.tolerance or 0) / 100))
    if numa.memory_bytes < least:
        message = f"It has {binary_size(numa.memory_bytes)}, needs {binary_size(least)} as its share"
        fault = layout_fault(node, sku) or HOST_MEMORY
        finding = _differs(node, sku, "memory.total", message, fault, ("mem=", "numa="))
        return finding.unless_unsourced(sku.is_firm("numa.count"))
    return passed(f"{binary_size(numa.memory_bytes)}.")


def numa_distances(node: Node, sku: Sku, slot: NumaSlot, numa: NumaNode) -> Finding:
    if not (expected := sku.declared.numa.distances[slot.position : slot.position + 1]):
        return NOT_DECLARED
    found = tuple(distance for other, distance in zip(node.numa_nodes, numa.distances, strict=False) if other.cpus)
    if found != expected[0]:
        message = f"Its distances are {list(found)}, needs {list(expected[0])}"
        differs = _differs(
            node, sku, "numa.distances", message, layout_fault(node, sku) or Fault("distances"), ("numa=",)
        )
        return differs.judging("numa.distances", list(found))
    return passed(f"Distances {list(found)}.").judging("numa.distances", AS_REQUIRED)


def nvme_count(node: Node, sku: Sku) -> Finding:
    if (expected := sku.declared.disks.nvme) is None:
        return NOT_DECLARED
    if node.nvme is None:
        return _unreadable("The list of disks")
    if len(node.nvme) < expected:
        message = f"{counted(len(node.nvme), 'local NVMe disk')}, needs {expected} ({sku.origin('disks.nvme')})."
        action = "Look for the disk with `lspci` and in the kernel log, and have it reseated or replaced."
        short = failed("hardware", message, action).unless_unsourced(sku.is_firm("disks.nvme"))
        return short.judging("disks.nvme", len(node.nvme))
    return passed(f"{counted(len(node.nvme), 'local NVMe disk')}.").judging("disks.nvme", len(node.nvme))


def memory_errors(
    before: dict[str, int] | None, after: dict[str, int] | None, dimms: Sequence[str] = (), seconds: float = 0
) -> Finding:
    """`dimms` are those that have errors. Root may reset the counters at any time, which undoes no error."""
    if before is None and after is None:
        return skipped("No memory controller reports errors here (EDAC), as in most VMs.")
    if not before or not after or len(before) < 2 or len(after) < 2:
        return _unreadable("A counter of memory errors (EDAC)")
    where = f" On: {some(dimms)}." if dimms else ""
    if uncorrected := max(before["uncorrected"], after["uncorrected"]):
        message = f"{uncorrected} uncorrected errors in host memory since boot.{where}"
        return failed("hardware", message, DIMM_ACTION, HOST_MEMORY)
    was_reset = after["corrected"] < before["corrected"]
    grown = after["corrected"] if was_reset else after["corrected"] - before["corrected"]
    total = before["corrected"] + grown
    message = f"{total} corrected errors in host memory since boot, {grown} of them during the run.{where}"
    if grown >= MANY_ERRORS:
        return failed("hardware", message, DIMM_ACTION, HOST_MEMORY)
    doubtful = warning("hardware", message, DIMM_ACTION, HOST_MEMORY)
    if total >= MANY_ERRORS:
        return doubtful
    return corrected(grown, seconds, doubtful) if grown else passed(message)
