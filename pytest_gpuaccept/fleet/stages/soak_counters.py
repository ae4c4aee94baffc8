"""What a node's counters show of the soak, by the rules of its own run. Pure."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.facts import Counters, GpuStatus, Nic
from pytest_gpuaccept.core.text import brief, some
from pytest_gpuaccept.fleet.stages.jobs import Member
from pytest_gpuaccept.fleet.transport.readings import Reading
from pytest_gpuaccept.judge.finding import Finding, error, failed, noted, passed, worst
from pytest_gpuaccept.parsers.kernel_log import KernelLog
from pytest_gpuaccept.rules import gpu_health, host, kernel_events, links, parts
from pytest_gpuaccept.runs.journal import OF_SOAK_COUNTERS, SOAK_COUNTERS, SOAK_PORT


class OfPart(NamedTuple):
    check_id: str
    finding: Finding
    label: str = ""


def _names(reading: Reading) -> set[str]:
    return {nic.name for nic in reading.counters.nics}


def _has_other_ports(member: Member, reading: Reading) -> bool:
    """As many as in the node's own run, but not the same. With SR-IOV, each pod gets whichever are free."""
    rdma = [nic for nic in reading.counters.nics if nic.kind != "ethernet"]
    return len(rdma) == len(member.ports) and not _names(reading).issuperset(port.name for port in member.ports)


def _hides_ports(member: Member, reading: Reading) -> bool:
    """Not one is there. A job that is shown another sys/ than the node's own run has lost no hardware."""
    if not member.ports or _has_other_ports(member, reading):
        return False
    return _names(reading).isdisjoint(port.name for port in member.ports)


def _ports(member: Member, before: Reading, after: Reading) -> list[Nic]:
    """Those of the fabric that were up in the node's own run. Without any, the jobs go over plain Ethernet."""
    found = {nic.name: nic for nic in before.counters.nics}
    if not member.ports:
        return [nic for nic in found.values() if nic.kind == "ethernet" and nic.is_up]
    if _hides_ports(member, before):
        return []
    if _has_other_ports(member, before) or _has_other_ports(member, after):
        return [nic for nic in found.values() if nic.kind != "ethernet" and nic.name in _names(after)]
    known = (found.get(port.name) or Nic(port.name, "infiniband") for port in member.ports)
    return [
        replace(nic, state="ACTIVE", pci_address=port.pci_address, rate_gbit_per_s=port.rate_gbit_per_s)
        for nic, port in zip(known, member.ports, strict=True)
    ]


def _new_events(before: Reading, after: Reading) -> KernelLog:
    log = KernelLog(live=True)
    if isinstance(before.events, str) or isinstance(after.events, str) or before.only_ports:
        return log
    known = {(event.kind, event.code, event.address): event for event in before.events}
    for event in after.events:
        old = known.get(key := (event.kind, event.code, event.address))
        if old is None:
            log.events[key] = event
        elif event.lines > old.lines:
            fatal_lines = max(0, event.fatal_lines - old.fatal_lines)
            log.events[key] = dataclasses.replace(event, lines=event.lines - old.lines, fatal_lines=fatal_lines)
    return log.since(KernelLog())


def _of_port(before: Nic, after: Reading, log: KernelLog, whole_s: float) -> Finding:
    now = next((nic for nic in after.counters.nics if nic.name == before.name), None)
    findings = [links.port_growth(before, now, whole_s), kernel_events.of_nic(log, before.name, before.pci_address)]
    if now and now.is_up and 0 < (now.rate_gbit_per_s or 0) < (before.rate_gbit_per_s or 0):
        message = f"The link fell from {before.rate_gbit_per_s:g} to {now.rate_gbit_per_s:g} Gb/s."
        findings.append(failed("hardware", message, links.CABLE))
    # A clean log must not hide that the counters were not examined.
    return worst([found for found in findings if found.outcome != "passed"] or findings)


def _listed(counters: Counters, uuid: str | None) -> GpuStatus | None:
    return next((status for status in counters.driver.gpus if status.uuid == uuid), None)


def _of_gpu(name: str, gpu: parts.Gpu, before: Reading, after: Reading, whole_s: float) -> list[Finding]:
    status, driver = _listed(after.counters, gpu.uuid), after.counters.driver
    if not status or status.lost:
        why = status.lost if status else f"{gpu.vendor.reader} lacks it"
        return [parts.lost(name, f"it disappeared during the soak ({why})")]
    asked = parts.recovery(name, status, driver)
    buses = before.counters.pci, after.counters.pci
    too_fast = [found for found in links.link_growth(gpu, status, buses, after.at - before.at) if found.is_bad]
    return [
        *filter(None, [asked]),
        *gpu_health.memory_growth(gpu, status),
        *(too_fast or links.link_growth(gpu, status, buses, whole_s)),
    ]


def _of_gpus(member: Member, before: Reading, after: Reading, log: KernelLog, whole_s: float) -> Iterator[OfPart]:
    broken = kernel_events.first_broken(log, [each.pci_address for each in member.gpus])
    is_readable = before.counters.driver.gpus and not (before.counters.driver.problem or after.counters.driver.problem)
    for index, known in enumerate(member.gpus):
        status = _listed(before.counters, known.uuid) or GpuStatus(index, uuid=known.uuid, vendor=member.gpu_vendor)
        gpu = parts.Gpu(index, known.pci_address, replace(status, serial=known.serial))
        findings = [kernel_events.of_gpu(log, known.name, known.pci_address, broken)]
        if is_readable:
            findings += _of_gpu(known.name, gpu, before, after, whole_s)
        yield OfPart(str(CheckId(SOAK_COUNTERS, known.name)), worst(findings), gpu.label)


def _of_node(member: Member, before: Reading, after: Reading, log: KernelLog, whole_s: float) -> Finding:
    gpus, nics = {gpu.pci_address: gpu.name for gpu in member.gpus}, _ports(member, before, after)
    logged = kernel_events.of_node(log, gpus, [nic.pci_address for nic in nics])
    findings = [passed("No error counter grew.")]
    if logged.outcome != "passed":
        findings.append(logged)
    if before.counters.edac != after.counters.edac:
        findings.append(host.memory_errors(before.counters.edac, after.counters.edac, seconds=whole_s))
    for reading in (before, after):
        if isinstance(reading.events, str):
            findings.append(kernel_events.unreadable(reading.events))
        if member.on_gpus and (driver := reading.counters.driver).problem:
            why = brief(driver.detail, 200)
            message = f"The GPUs' counters cannot be read: {member.vendor.reader} does not start ({why})."
            findings.append(error("setup", message, "Read the kernel log, reboot, and retest the node."))
    if _hides_ports(member, before) or (member.on_gpus and not before.counters.driver.gpus):
        message = "The job was shown none of the node's ports or none of its GPUs, so their counters were not read."
        findings.append(error("setup", message, "Give the jobs across nodes the devices that the node's own run had."))
    if blind := [nic.name for nic in nics if not (nic.counters or nic.other_driver)]:
        findings.append(noted(f"Only the state of {some(blind, 4)} was watched: no error counter is readable there."))
    return worst(findings)


def growth(member: Member, before: Reading, after: Reading, soak_s: float = 0) -> Iterator[OfPart]:
    """For each port, for each GPU, and for the rest of the node. A stray error is held against the whole `soak_s`."""
    log, whole_s = _new_events(before, after), max(soak_s, after.at - before.at)
    for nic in _ports(member, before, after):
        yield OfPart(str(CheckId(SOAK_PORT, nic.name)), _of_port(nic, after, log, whole_s), nic.pci_address or "")
    if not (before.only_ports or after.only_ports):
        yield from _of_gpus(member, before, after, log, whole_s)
        yield OfPart(OF_SOAK_COUNTERS, _of_node(member, before, after, log, whole_s))
