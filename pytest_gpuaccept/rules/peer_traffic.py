"""ACS and the IOMMU, which can slow or stop the traffic between a GPU and its peers. Both are settings, not faults."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import combinations

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import IommuMode, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.judge.finding import Finding, failed, passed, skipped, warning
from pytest_gpuaccept.rules.pcie_tree import HIDDEN, NO_PARTS, Endpoint, unseen
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import AcsMode

ACS, IOMMU = "platform.acs", "platform.iommu"  # Keys of the SKU, and of the faults.
_ACS_OFF = (
    "Turn ACS off in the BIOS, or until the next boot with `sudo setpci -s BRIDGE ECAP_ACS+6.w=0000`. "
    "Under Secure Boot setpci cannot write: boot with pci=disable_acs_redir=BRIDGE instead. "
    "If it is on by intent, declare `platform: {acs: on}` in the SKU."
)
_IOMMU_SETTINGS = {
    "passthrough": "Boot with iommu=pt (on Arm: iommu.passthrough=1), and with the IOMMU on in the BIOS.",
    "off": "Boot with intel_iommu=off or amd_iommu=off, or turn the IOMMU off in the BIOS.",
    "translated": "Turn the IOMMU on in the BIOS, and boot with iommu.passthrough=0 (on Intel also intel_iommu=on).",
}
Pair = tuple[Endpoint, Endpoint]


def _pairs(ends: Sequence[Endpoint]) -> Iterator[Pair]:
    """Each GPU with every other part. On a node without GPUs, its NICs with each other."""
    has_gpus = any(end.gpu for end in ends)
    return (pair for pair in combinations(ends, 2) if not has_gpus or any(end.gpu for end in pair))


def _talk_over_pcie(pair: Pair) -> bool:
    """On bare metal. Virtual machines and Grace modules need ACS and the IOMMU."""
    gpus = [end.gpu for end in pair if end.gpu]
    if not gpus or any(end.hidden or end.is_c2c for end in pair):
        return False
    if nic := pair[0].nic or pair[1].nic:
        # Every ConnectX on Ethernet offers RoCE, used or not.
        return any(end.declared for end in pair) if nic.kind == "roce" else nic.kind != "ethernet"
    return not all(gpu.nvlinks_up or gpu.absence or gpu.status.mig for gpu in gpus)


def _crossed(pair: Pair) -> list[PciDevice]:
    """The bridges between two parts: all that lie above only one of them."""
    first, second = (end.bridges for end in pair)
    shared = set(pair[0].device.upstream) & set(pair[1].device.upstream)
    return [bridge for bridge in (*first, *second) if bridge.address not in shared]


def _bridges(pairs: Iterator[Pair]) -> list[PciDevice]:
    return list({bridge.address: bridge for pair in pairs for bridge in _crossed(pair)}.values())


def _share_a_switch(pair: Pair) -> bool:
    """Other traffic goes through the CPU in any case."""
    return not set(pair[0].device.upstream).isdisjoint(pair[1].device.upstream)


def _redirecting(bridges: Sequence[PciDevice], ends: Sequence[Endpoint]) -> str:
    on = [bridge.address for bridge in bridges if bridge.acs_redirects]
    behind = some(end.name for end in ends if not set(on).isdisjoint(end.device.upstream))
    return f"ACS redirects peer traffic to the CPU on {counted(len(on), 'bridge')}: {some(on)}. Behind: {behind}."


def _unread(found: Finding, key: str, declared: object, sku: Sku) -> Finding:
    """A SKU that states the setting requires that it can be read."""
    if not declared or not sku.is_firm(key):
        return found
    return replace(found, outcome="error", message=f"{found.message} The SKU asks for {key} ({sku.origin(key)}).")


def acs_mode(ends: Sequence[Endpoint]) -> AcsMode | None:
    bridges = _bridges(_pairs(ends))
    if any(bridge.acs_redirects for bridge in bridges):
        return "on"
    all_read = all(bridge.acs_redirects is not None for bridge in bridges) and not any(end.hidden for end in ends)
    return "off" if bridges and all_read else None


def _acs_harm(ends: Sequence[Endpoint]) -> Finding | None:
    harmed = _bridges(pair for pair in _pairs(ends) if _talk_over_pcie(pair) and _share_a_switch(pair))
    if not any(bridge.acs_redirects for bridge in harmed):
        return None
    return warning("setup", f"{_redirecting(harmed, ends)} That can slow or hang GPUDirect.", _ACS_OFF, Fault(ACS))


def acs(ends: Sequence[Endpoint], sku: Sku) -> Finding:
    declared, mode = sku.declared.platform.acs, acs_mode(ends)
    bridges, hidden = _bridges(_pairs(ends)), any(end.hidden for end in ends)
    if len(ends) < 2 or not (bridges or hidden):
        return skipped("No peer traffic crosses a PCIe bridge.")
    if mode is None:
        why = unseen(HIDDEN) if hidden else unseen("only root can read ACS.", "Run as root, or with CAP_SYS_ADMIN.")
        return _unread(why, ACS, declared, sku)
    if mode == "on":
        message = _redirecting(bridges, ends)
    else:
        message = f"ACS redirects nothing on the {counted(len(bridges), 'bridge')} that peer traffic crosses."
    if declared and mode != declared:
        action = _ACS_OFF if declared == "off" else "Turn ACS and the IOMMU on in the BIOS."
        message += f" The SKU needs it {declared} ({sku.origin(ACS)})."
        return failed("setup", message, action, Fault(ACS)).unless_unsourced(sku.is_firm(ACS)).judging(ACS, mode)
    if not declared and (harm := _acs_harm(ends)):
        return harm
    return passed(message).judging(ACS, mode)


def _iommu(end: Endpoint) -> IommuMode | None:
    """That a virtual machine has none says nothing of its host."""
    return None if end.hidden and end.device.iommu == "off" else end.device.iommu


def iommu_modes(ends: Sequence[Endpoint]) -> list[IommuMode]:
    """Empty unless every part's mode is known."""
    modes = [mode for end in ends if (mode := _iommu(end))]
    return sorted(set(modes)) if len(modes) == len(ends) else []


def _mode_of(mode: str, ends: Sequence[Endpoint]) -> str:
    return f"The IOMMU's mode is {mode} for {some(end.name for end in ends if _iommu(end) == mode)}."


def _iommu_harm(ends: Sequence[Endpoint]) -> Finding | None:
    talking = (end for pair in _pairs(ends) if _talk_over_pcie(pair) for end in pair)
    if any(end.is_c2c for end in ends) or not any(_iommu(end) == "translated" for end in talking):
        return None
    message = f"{_mode_of('translated', ends)} On bare metal that can slow or hang GPUDirect."
    action = "Boot with iommu=pt. If it translates by intent, declare `platform: {iommu: translated}` in the SKU."
    return warning("image", message, action, Fault(IOMMU))


def iommu(ends: Sequence[Endpoint], sku: Sku) -> Finding:
    declared = sku.declared.platform.iommu
    if not ends:
        return skipped(NO_PARTS)
    wrong = next((mode for mode in map(_iommu, ends) if mode and mode not in declared), None)
    if declared and wrong:
        message = f"{_mode_of(wrong, ends)} The SKU needs {' or '.join(declared)} ({sku.origin(IOMMU)})."
        found = failed("image", message, _IOMMU_SETTINGS[declared[0]], Fault(IOMMU))
        return found.unless_unsourced(sku.is_firm(IOMMU)).judging(IOMMU, wrong)
    if not (modes := iommu_modes(ends)):
        if any(end.hidden for end in ends):
            return _unread(unseen(HIDDEN), IOMMU, declared, sku)
        action = "Use a kernel that has /sys/kernel/iommu_groups/*/type."
        return _unread(unseen("the IOMMU's mode cannot be read.", action), IOMMU, declared, sku)
    if not declared and (harm := _iommu_harm(ends)):
        return harm
    return passed(f"The IOMMU's mode is {' and '.join(modes)}.").judging(IOMMU, ", ".join(modes))


def hindrance(ends: Sequence[Endpoint], sku: Sku) -> Finding | None:
    """The setting that explains why peer traffic over PCIe is slow."""
    ends = [dataclasses.replace(end, declared=True) for end in ends]  # What was measured is in use.
    findings = [acs(ends, sku)] if acs_mode(ends) == "on" else []
    if "translated" in iommu_modes(ends):
        findings.append(iommu(ends, sku))
    return next((found for found in findings if found.outcome in ("failed", "warning")), None)
