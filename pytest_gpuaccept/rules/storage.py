"""The size of the local disks, and the second group of NICs."""

from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Nic, Node
from pytest_gpuaccept.core.text import counted, figure, some
from pytest_gpuaccept.judge.finding import Finding, error, failed, passed, worst
from pytest_gpuaccept.rules import links, versions
from pytest_gpuaccept.rules.host import AS_REQUIRED
from pytest_gpuaccept.rules.parts import Port
from pytest_gpuaccept.rules.ports import in_container, is_outside_fabric, kinds_of
from pytest_gpuaccept.spec.sku import Sku

_SAME_SIZE = 0.01  # lsblk shows a disk of 3.84 TB as 3.5T, which is a little more.


def disk_size(node: Node, sku: Sku) -> Finding:
    """The largest disks count, so a small boot disk does no harm. A missing disk is for the count to report."""
    key, declared = "disks.size", sku.declared.disks
    sized = sorted(((disk.size_bytes, disk) for disk in node.disks if disk.size_bytes is not None), key=lambda d: d[0])
    if not sized or len(sized) < len(node.disks):
        message = f"The SKU declares {key} ({sku.origin(key)}), but the size of the local NVMe disks cannot be read."
        return error("setup", message, "Look for the disks with `lsblk`. In a container, mount the host's /sys.")
    wanted = sorted(declared.size) if len(declared.size) > 1 else [*declared.size] * (declared.nvme or len(sized))
    counting = sized[-len(wanted) :]
    findings = []
    for (size, disk), least in zip(counting, wanted, strict=False):
        if size < least * (1 - _SAME_SIZE):
            message = (
                f"{disk.name} (serial {disk.serial or 'unknown'}) holds {_terabytes(size)}, "
                f"needs {_terabytes(least)} ({sku.origin(key)})."
            )
            action = "Compare its model with the order, and see with `nvme id-ctrl` whether some space is unallocated."
            small = failed("hardware", message, action).unless_unsourced(sku.is_firm(key))
            findings.append(small.judging(key, _terabytes(size)))
    sizes = some(dict.fromkeys(_terabytes(size) for size, _ in counting))
    return worst(findings) if findings else passed(f"{counted(len(counting), 'disk')} of {sizes}.").judging(key, sizes)


def _terabytes(size_bytes: float) -> str:
    return f"{figure(size_bytes / 1e12)} TB"


def storage_ports(node: Node, sku: Sku, fabric: Sequence[Port]) -> list[Nic]:
    """Those that the SKU names, or else the best ones of its kind that are not the fabric's."""
    declared = sku.declared.storage_nics
    taken = {port.name for port in fabric if port.declared}
    others = [nic for nic in node.nics if nic.kind in kinds_of(declared.kind) and nic.name not in taken]
    if declared.pci or declared.names:
        others = [nic for nic in others if declared.names_port(nic)]
    else:  # The ports that manage NVSwitches are always up, and would stand in for dead ones.
        others = [nic for nic in others if nic.kind != "infiniband" or not is_outside_fabric(nic, node)]
    return sorted(others, key=lambda nic: (not nic.is_up, -(nic.rate_gbit_per_s or 0)))[: declared.count or 0]


def _missing(node: Node, sku: Sku, found: list[Nic]) -> Finding | None:
    declared = sku.declared.storage_nics
    seen = {name for nic in found for name in (nic.name, nic.pci_address, *nic.interfaces)}
    gone = [name for name in (*declared.pci, *declared.names) if name not in seen]
    if len(found) == declared.count and not gone:
        return None
    message = (
        f"{counted(len(found), 'storage port')} of the kind {declared.kind}, needs {declared.count} "
        f"({sku.origin('storage_nics.count')})." + (f" Not found: {some(gone)}." if gone else "")
    )
    if in_container(node):
        return error("setup", message, "A container may hide them. Run on the host, or with the host's network.")
    action = "Look for the adapter with `lspci`, and check its driver. If it is gone, have it reseated or replaced."
    return failed("hardware", message, action).judging("storage_nics.count", len(found))


def _of_port(sku: Sku, nic: Nic) -> Finding:
    declared = sku.declared.storage_nics
    findings = [links.port_link(Port(nic.name, nic, nic.pci_address), nic, sku, "storage_nics.rate")]
    if declared.rate and nic.is_up and nic.rate_gbit_per_s is None:
        findings = [error("setup", "The port is up, but reports no rate.", "Look at it with `ethtool`.")]
    if declared.rate and not nic.is_up:
        findings = [findings[0].judging("storage_nics.rate", "no link")]
    if declared.firmware:
        findings.append(versions.version(sku, "storage_nics.firmware", nic.firmware))
    found = worst(findings)
    return replace(found, message=f"{nic.name} ({nic.pci_address or nic.kind}): {found.message}")


def storage_nics(node: Node, sku: Sku, fabric: Sequence[Port]) -> Finding:
    found = storage_ports(node, sku, fabric)
    complete = passed(f"{counted(len(found), 'storage port')}.").judging("storage_nics.count", len(found))
    for key in ("storage_nics.kind", "storage_nics.pci", "storage_nics.names"):
        if sku.value(key):
            complete = complete.judging(key, AS_REQUIRED)
    finding = worst([_missing(node, sku, found) or complete, *(_of_port(sku, nic) for nic in found)])
    if finding.outcome == "error":  # What the other ports meet, one that cannot be read may not.
        return replace(finding, clauses=tuple(judged for judged in finding.clauses if not judged.met))
    return finding
