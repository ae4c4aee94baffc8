"""The PCIe links that a GPU's own readings do not show: the uplinks of switches, and each NIC's link.

Healthy servers have many links below their best rate. What counts is whether a link carries what its parts need.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import PciDevice, PciLink, least_link
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.judge.finding import Finding, failed, noted, passed, skipped, warning, worst
from pytest_gpuaccept.rules.pcie_tree import HIDDEN, NO_PARTS, Endpoint, unseen
from pytest_gpuaccept.spec.gpu_model import PCIE_GB_PER_S_PER_LANE
from pytest_gpuaccept.spec.sku import Sku

ADVISED_READ_REQUEST_BYTES = 4096  # sichek's. The usual default is 512, so it is only noted.
_ROUNDING = 1.01  # Twice the lanes of the generation before are as good.
_RESEAT_UPLINK = (
    "Power-cycle the machine. If it stays, check that port's settings in the BIOS, "
    "and have the cable or board between the two bridges reseated."
)
_RESEAT_NIC = "Power-cycle the machine. If it stays, have the adapter reseated, or moved to a slot that suits it."


def _gb_per_s(link: PciLink) -> float:
    return PCIE_GB_PER_S_PER_LANE[link.generation] * link.width


def _needed_gb_per_s(end: Endpoint, sku: Sku) -> float:
    """A GPU can fill its own link. A NIC needs its port's rate, unless the card itself cannot take that much."""
    if end.nic:
        rate = sku.declared.nics.rate or end.nic.rate_gbit_per_s or 0
        card = end.device.best_link or end.device.link
        return min(rate / 8, _gb_per_s(card)) if card else 0
    own = least_link(end.device.best_link or end.device.link, end.bridges[-1].best_link)
    gpus = sku.declared.gpus
    return _gb_per_s(PciLink(gpus.pcie_generation or own.generation, gpus.pcie_width or own.width)) if own else 0


@dataclass
class Uplink:
    """The link from a switch to the port above it."""

    port: PciDevice
    switch: PciDevice
    behind: list[Endpoint] = field(default_factory=list)

    @property
    def best(self) -> PciLink | None:
        return least_link(*(end.best_link or end.link for end in (self.port, self.switch)))

    @property
    def serves_gpus(self) -> bool:
        return any(end.gpu for end in self.behind)

    @property
    def kind(self) -> object:
        """Equal for uplinks that were built alike."""
        return self.port.device, self.switch.device, sorted(end.device.device or 0 for end in self.behind if end.gpu)

    @property
    def at_rest(self) -> PciLink | None:
        """The speed of a link to idle GPUs may drop, so their best one stands in for it."""
        link, best = least_link(self.port.link, self.switch.link), self.best
        return PciLink(best.generation, link.width) if link and best and self.serves_gpus else link

    def __str__(self) -> str:
        return f"The PCIe link from bridge {self.port.address} to switch {self.switch.address}"


def uplinks(ends: Sequence[Endpoint]) -> list[Uplink]:
    """From a part upwards, the bridges alternate: a switch's downstream port, then its upstream port."""
    found: dict[str, Uplink] = {}
    for end in ends:
        if not end.hidden and not end.is_c2c:
            for switch, port in zip(end.bridges[-2::-2], end.bridges[-3::-2], strict=False):
                found.setdefault(switch.address, Uplink(port, switch)).behind.append(end)
    return list(found.values())


def _declaring_key(end: Endpoint, link: PciLink, sku: Sku) -> str | None:
    """The key by which the SKU says what this part needs: first the one that this link misses."""
    gpus, nics = sku.declared.gpus, sku.declared.nics
    if end.nic:
        keys: dict[str, object] = {"nics.rate": nics.rate}
    else:
        keys = {"gpus.pcie_width": gpus.pcie_width, "gpus.pcie_generation": gpus.pcie_generation}
        if link.width >= (gpus.pcie_width or 0):
            keys = dict(reversed(keys.items()))
    return next((key for key, value in keys.items() if value and sku.is_firm(key)), None)


def _carries(link: PciLink, end: Endpoint, sku: Sku) -> bool:
    return _gb_per_s(link) * _ROUNDING >= _needed_gb_per_s(end, sku)


def _described(uplink: Uplink, link: PciLink, best: PciLink, fastest: PciLink) -> str:
    message = f"{uplink} is {link}"
    if _gb_per_s(link) < _gb_per_s(best):
        message += f", where {best} is possible"
    if fastest != link:
        message += f", while others like it are {fastest}"
    return f"{message}. Behind it: {some(end.name for end in uplink.behind)}."


def _uplink(uplink: Uplink, link: PciLink, others: list[PciLink], sku: Sku, fault: Fault) -> Finding:
    """`others` are the links of the uplinks that were built like it."""
    starved = [end for end in uplink.behind if not _carries(link, end, sku)]
    if not starved:
        return passed("")
    best, fastest = uplink.best or link, max([link, *others], key=_gb_per_s)
    degraded, stands_out = _gb_per_s(link) < _gb_per_s(best), fastest != link
    key = next(filter(None, (_declaring_key(end, link, sku) for end in starved)), None)
    too_narrow = any(end.gpu for end in starved) and link.width < (sku.declared.gpus.pcie_width or 0)
    message = _described(uplink, link, best, fastest)
    if key and (degraded or stands_out or too_narrow):
        message += f" That is too little for {key} ({sku.origin(key)})."
        return failed("hardware", message, _RESEAT_UPLINK, fault).judging(key, f"an uplink at {link}")
    if degraded and stands_out:
        return failed("hardware", message, _RESEAT_UPLINK, fault)
    if degraded and not others:
        action = "Some machines are built this way. To have it judged, declare gpus.pcie_width and nics.rate in a SKU."
        return noted(f"{message} {action}")
    return passed(f"{message} The machine seems to be built this way.")


def _judged(measured: list[tuple[Uplink, PciLink]], sku: Sku, fault: Fault) -> dict[str, Finding]:
    """By the address of each switch."""
    findings = {}
    for uplink, link in measured:
        others = [theirs for other, theirs in measured if other is not uplink and other.kind == uplink.kind]
        found = _uplink(uplink, link, others, sku, fault)
        findings[uplink.switch.address] = replace(found, switch=uplink.switch.address) if found.is_bad else found
    return findings


def _at_rest(every: list[Uplink], sku: Sku) -> dict[str, Finding]:
    return _judged([(uplink, link) for uplink in every if (link := uplink.at_rest)], sku, Fault("pcie-uplink"))


def _under_load(every: list[Uplink], sku: Sku, seen: Mapping[str, PciLink]) -> dict[str, Finding]:
    measured = [(each, least_link(seen.get(each.port.address), seen.get(each.switch.address))) for each in every]
    findings = _judged([(uplink, link) for uplink, link in measured if link], sku, Fault("pcie-uplink-under-load"))
    # What was already wrong at rest is the same fault.
    known = {switch: found for switch, found in _at_rest(every, sku).items() if found.outcome == "failed"}
    new = {switch: found for switch, found in findings.items() if switch not in known and found.outcome != "passed"}
    return new or findings | known


def without_uplinks(ends: Sequence[Endpoint]) -> Finding | None:
    """Why there is none to judge."""
    if not ends:
        return skipped(NO_PARTS)
    if uplinks(ends):
        return None
    return unseen(HIDDEN) if any(end.hidden for end in ends) else skipped("No PCIe switch lies on their paths.")


def _summary(findings: dict[str, Finding], every: list[Uplink]) -> Finding:
    if not findings:
        return unseen("the bridges do not report their links.")
    read = counted(len(findings), "uplink") + (f" of {len(every)}" if len(findings) < len(every) else "")
    return worst([passed(f"Read {read}."), *findings.values()])


def _fatal_errors(name: str, ends: Sequence[PciDevice], action: str, fault: Fault) -> list[Finding]:
    count = sum(end.aer.get("fatal", 0) for end in ends)
    message = f"{name} has had {counted(count, 'fatal error')} (AER) since boot."
    return [failed("hardware", message, action, fault)] if count else []


def uplinks_at_rest(ends: Sequence[Endpoint], sku: Sku) -> Finding:
    every = uplinks(ends)
    findings = [without_uplinks(ends) or _summary(_at_rest(every, sku), every)]
    for uplink in every:
        name = f"{uplink}, above {some(end.name for end in uplink.behind)},"
        fatal = _fatal_errors(name, (uplink.port, uplink.switch), _RESEAT_UPLINK, Fault("pcie-uplink"))
        findings += [replace(found, switch=uplink.switch.address) for found in fatal]
    return worst(findings)


def uplinks_under_load(ends: Sequence[Endpoint], sku: Sku, seen: Mapping[str, PciLink]) -> Finding:
    """`seen` is the best link of each bridge while a GPU behind it was copying."""
    every = [uplink for uplink in uplinks(ends) if uplink.serves_gpus]
    return _summary(_under_load(every, sku, seen), every)


def slow_uplink(name: str, ends: Sequence[Endpoint], sku: Sku, seen: Mapping[str, PciLink]) -> Finding | None:
    """The failed uplink above a part, which explains why the part is slow."""
    every = uplinks(ends)
    above = [uplink.switch.address for uplink in every if any(end.name == name for end in uplink.behind)]
    views = _at_rest(every, sku), _under_load(every, sku, seen)
    findings = (view[switch] for view in views for switch in above if switch in view)
    return next((found for found in findings if found.outcome == "failed"), None)


def _has_faster_sibling(card: PciDevice, link: PciLink, ends: Sequence[Endpoint]) -> bool:
    alike = (other.device.link for other in ends if other.nic and other.device.device == card.device)
    return any(other and _gb_per_s(other) > _gb_per_s(link) for other in alike)


def _sufficient_nic_link(card: PciDevice, link: PciLink) -> Finding:
    if card.link and card.read_request_bytes not in (None, ADVISED_READ_REQUEST_BYTES):
        return passed(f"{link}. MaxReadReq is {card.read_request_bytes}; {ADVISED_READ_REQUEST_BYTES} is advised.")
    return passed(f"{link}.")


def _slow_nic_link(end: Endpoint, link: PciLink, ends: Sequence[Endpoint], sku: Sku) -> Finding:
    card, slot, fault = end.device, end.slot, Fault("pcie", end.name)
    message = (
        f"The PCIe link is {link}, where the adapter can do {card.best_link}. "
        f"It carries {_gb_per_s(link) * 8:.0f} Gb/s, needs {_needed_gb_per_s(end, sku) * 8:.0f} Gb/s"
    )
    if key := _declaring_key(end, link, sku):
        return failed("hardware", f"{message} ({sku.origin(key)}).", _RESEAT_NIC, fault).judging(key, f"PCIe {link}")
    if slot and slot.best_link and link == least_link(card.best_link, slot.best_link):
        return passed(f"{message}. Its slot allows no more. To have it judged, declare nics.rate in a SKU file.")
    if _has_faster_sibling(card, link, ends):
        return warning("hardware", f"{message}. Others like it have a faster link.", _RESEAT_NIC, fault)
    return noted(f"{message}. The server may be wired that way. To have it judged, declare nics.rate in a SKU file.")


def nic_link(name: str, ends: Sequence[Endpoint], sku: Sku) -> Finding:
    """A NIC's link keeps its speed when idle."""
    end = next((end for end in ends if end.name == name and end.nic), None)
    if end is None or end.nic is None:
        return skipped("The port is not in use, or not on the PCI bus.")
    card, fault = end.device, Fault("pcie", name)
    if not card.answers:
        return failed("hardware", "The adapter has fallen off the PCI bus: it reads as all ones.", _RESEAT_NIC, fault)
    if fatal := _fatal_errors("The adapter's PCIe link", (card, *end.bridges[-1:]), _RESEAT_NIC, fault):
        return fatal[0]
    link = card.link or (end.slot.link if end.slot else None)
    if link is None or end.nic.kind == "efa":
        return unseen(HIDDEN if end.hidden else "the adapter does not report its PCIe link.")
    if _carries(link, end, sku):
        return _sufficient_nic_link(card, link)
    return _slow_nic_link(end, link, ends, sku)
