"""The page that a vendor reads first. It prints on one sheet, however much is wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.text import binary_size, brief, figure, some
from pytest_gpuaccept.judge.contract import clause_of, hosts_of
from pytest_gpuaccept.judge.measurement import misses
from pytest_gpuaccept.record.contract import requirement
from pytest_gpuaccept.record.fleet import Fleet, FleetNode
from pytest_gpuaccept.record.folder import EVIDENCE
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Measurement, Record, SkuIdentity
from pytest_gpuaccept.reports import reproduce, wording
from pytest_gpuaccept.reports.certificate import render_template
from pytest_gpuaccept.reports.findings import heading, merged
from pytest_gpuaccept.reports.signing import title

MOST_IN_FULL = 4


class Basis(IntEnum):
    """What a claim rests on, the strongest first."""

    CONTRACT = 0
    FAULT = 1  # Such as an ECC error, which needs no limit.
    SHIPPED_LIMIT = 2
    DERIVED_LIMIT = 3


class _Lead(NamedTuple):
    """The check that a claim is told by: the finding itself, or one of its consequences."""

    basis: Basis
    check: Check
    breach: str = ""
    entry: Measurement | None = None


@dataclass(frozen=True)
class Claim:
    """One finding, or several identical ones, as the vendor needs it."""

    check: Check
    heading: str
    basis: Basis
    breach: str  # The contract's clause against what was found. Empty if no clause covers it.
    facts: dict[str, str]
    commands: list[str]
    evidence: list[str]


def _leads(record: Record, check: Check) -> Iterator[_Lead]:
    clauses = record.sku.clauses or []
    unmet = {judged.key: judged.found for judged in check.clauses if not judged.met}
    for stated in (each for each in clauses if each.key in unmet):
        yield _Lead(Basis.CONTRACT, check, f"{title(stated)}: required {stated.required}, found {unmet[stated.key]}.")
    missed = sorted((entry for entry in check.measurements if any(misses(entry))), key=misses, reverse=True)
    for entry in missed:
        clause = clause_of(entry, clauses)
        has_firm_bound = entry.min is not None or entry.max is not None
        if clause and not clause.shipped and (misses(entry)[0] or not has_firm_bound):
            source = f" ({clause.source})" if clause.source else ""
            breach = f"{entry.metric} {clause.required}{source}: measured {entry}."
            yield _Lead(Basis.CONTRACT, check, breach, entry)
        else:
            yield _Lead(Basis.DERIVED_LIMIT if entry.derived else Basis.SHIPPED_LIMIT, check, "", entry)
    if not missed:
        yield _Lead(Basis.FAULT, check, "", next(iter(check.performance), None))


def _lead(record: Record, finding: Check) -> _Lead:
    ran = [each for each in record.consequences(finding) if not each.blocked and each.is_bad == finding.is_bad]
    leads = [lead for each in (finding, *ran) for lead in _leads(record, each)]
    return min(leads, key=lambda lead: lead.basis)


def _siblings(record: Record, check: Check, entry: Measurement) -> str:
    values = [
        own.value
        for other, own in record.measurements
        if own.metric == entry.metric and own.value is not None and other.id != check.id
        if other.kind == check.kind
    ]
    if len(values) < 2:
        return f"{figure(values[0])} {entry.unit}" if values else ""
    span = f"{figure(min(values))} to {figure(max(values))}"
    return f"{figure(median(values))} {entry.unit}, the median of {len(values)} ({span})"


def _disks(node: NodeIdentity, check: Check) -> dict[str, str | None]:
    if check.name == "health.nvme":
        for disk in node.disks:
            if disk.serial in check.part.split():  # By its serial: the controller nvme0 need not be that of nvme0n1.
                return {"Model": disk.model, "Serial": disk.serial, "Firmware": disk.firmware}
    if check.name.startswith(("disk.", "inventory.nvme", "inventory.disk")):
        return {"Disks found": ", ".join(f"{each.name} {each.serial or ''}".strip() for each in node.disks)}
    return {}


def _part(node: NodeIdentity, check: Check) -> dict[str, str | None]:
    gpu = next((gpu for gpu in node.gpus if gpu.name == check.component), None)
    nic = next((nic for nic in (*node.nics, *node.other_nics) if nic.name == check.component), None)
    facts: dict[str, str | None] = {"Part": check.part if check.component == "fleet" else check.component}
    if gpu:
        facts |= {"Model": gpu.product, "Serial": gpu.serial or "not readable", "UUID": gpu.uuid, "VBIOS": gpu.vbios}
    if nic:
        facts |= {"Kind": nic.kind, "GUID": nic.guid, "Firmware": nic.firmware, "Cable": nic.cable_serial}
    facts |= _disks(node, check)
    if part := gpu or nic:
        home = "" if part.numa_node is None else f", NUMA node {part.numa_node}"
        facts |= {"Slot": part.slot, "Address": f"PCI {part.pci_address or 'unknown'}{home}"}
    return facts


def _job(entry: Measurement) -> str:
    if "ranks" not in entry.details or not isinstance(size := entry.details.get("size_bytes"), int):
        return ""
    over = f", over {entry.details['transport']}" if "transport" in entry.details else ""
    return f"messages of {binary_size(size)}, {entry.details['ranks']} ranks{over}"


def _parts(node: NodeIdentity, alike: list[Check]) -> dict[str, str]:
    parts = [_part(node, check) for check in alike]
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: ", ".join(dict.fromkeys(filter(None, (part.get(name) for part in parts)))) for name in names}


def _siblings_that_pass(record: Record, alike: list[Check]) -> str:
    check, own = alike[0], {each.component for each in alike}
    others = [other for other in record.checks if other.name == check.name and other.component not in own]
    siblings = {other.component for other in others}
    healthy = siblings - {other.component for other in others if other.is_bad or other.consequence_of == check.id}
    return f"{len(healthy)} of {len(siblings)} pass" if siblings else ""


def _facts(record: Record, alike: list[Check], lead: _Lead) -> dict[str, str]:
    check, facts = alike[0], _parts(record.node, alike)
    if entry := lead.entry:
        facts["Measured"], facts["Size"] = f"{entry.metric} {entry}", _job(entry)
        facts["Siblings"] = _siblings(record, lead.check, entry)
        if entry.judged and not lead.breach:
            # An earlier release did not record whose limit it was.
            whose = "Limit" if record.sku.clauses is None and not entry.derived else "Test's limit"
            facts[whose] = f"{requirement(entry)} ({brief(entry.source or '', 110)})"
    elif check.component not in ("node", "fleet"):
        facts["Siblings"] = _siblings_that_pass(record, alike)
    facts["Also fails"] = some((other.id for other in record.consequences(check) if not other.blocked), 2)
    return {name: text for name, text in facts.items() if text}


def _software(node: NodeIdentity) -> dict[str, str]:
    """The record has any vendor's collectives under `nccl`."""
    collectives = node.vendor.collectives.lower()
    return {collectives if name == "nccl" else name: version for name, version in node.software.items()}


def _claim(record: Record, alike: list[Check]) -> Claim:
    check, lead = alike[0], _lead(record, alike[0])
    facts, name = _facts(record, alike, lead), heading(alike)
    if lead.entry and lead.check is not check and check.performance:  # The finding is only a weaker limit's.
        also = [check.id, *(each.id for each in record.consequences(check) if each is not lead.check and each.is_bad)]
        facts["Also fails"], check, name = some(also, 2), lead.check, lead.check.id
    evidence = dict.fromkeys(path for each in (lead.check, *alike) for path in each.evidence)
    paths = [f"{'results' if path.startswith(EVIDENCE) else 'fleet'}/{path}" for path in evidence]
    return Claim(check, name, lead.basis, lead.breach, facts, reproduce.commands(record, check), paths)


def claims(record: Record) -> list[Claim]:
    """The most severe first; among those the breaches of the contract, and then the hardware's."""
    found = [_claim(record, alike) for alike in merged(each for each in record.findings if not each.not_examined)]
    return sorted(found, key=lambda c: (not c.check.is_bad, not c.breach, c.check.cause != "hardware", c.basis))


def _with_chassis(node: FleetNode) -> str:
    return f"{node.hostname} (chassis {node.chassis_serial})" if node.chassis_serial else node.hostname


def _sku_of(fleet: Fleet, nodes: list[FleetNode]) -> SkuIdentity:
    sku = some(dict.fromkeys(node.sku for node in nodes if node.sku)) or "none"
    for contract in fleet.contracts:
        if contract.sku == sku and contract.lists_inventory:
            clauses = [result.clause for result in contract.results]
            return SkuIdentity(sku, description=contract.description, source=contract.source, clauses=clauses)
    return SkuIdentity(sku)


def record_between_nodes(fleet: Fleet, checks: list[Check], name: str = "between the nodes") -> Record:
    """The findings that are no one node's, with the plan, the SKU and the chassis of the nodes that they concern."""
    by_host = {node.hostname: node for node in fleet.nodes}
    named, hosts = [], set()
    for check in checks:
        nodes = [by_host[host] for host in hosts_of(check, fleet) if host in by_host]
        hosts |= {node.hostname for node in nodes}
        named.append(replace(check, part=some(map(_with_chassis, nodes), 4)))
    nodes = [node for node in fleet.nodes if node.hostname in hosts or not hosts]
    plan = some(dict.fromkeys(node.plan for node in nodes if node.plan)) or "none"
    blank = Record(node=NodeIdentity(name), simulated=fleet.simulated, started=fleet.written, unfinished=None)
    return replace(blank, plan=plan, sku=_sku_of(fleet, nodes), checks=named)


def render_claims(record: Record, contents: list[str]) -> bytes:
    """`contents` says what lies beside the page."""
    values = {"claims": claims(record), "most": MOST_IN_FULL, "contents": contents}
    return render_template("claim.html", record=record, node=record.node, **values).encode(errors="replace")


def render_claims_text(record: Record, contents: list[str]) -> bytes:
    """Every finding in full, for pasting into a ticket."""
    node = record.node
    lines = [*([wording.LABELS[record.label]] if record.label else []), record.summary, f"Started {record.started}."]
    about = {"SKU": record.sku.description, "Source": record.sku.source, "Machine": node.product}
    lines += (f"{name}: {text}" for name, text in (about | wording.identity(node) | _software(node)).items() if text)
    lines += filter(None, [wording.needs_root(node)])
    for claim in claims(record):
        check = claim.check
        lines += ("", f"{check.status.upper()} {claim.heading} (cause: {check.cause})")
        if claim.breach:
            lines.append(f"  Contract: {claim.breach}")
        lines += (f"  {name}: {text}" for name, text in claim.facts.items())
        lines += (f"  Found: {check.message}", *(f"  Evidence: {path}" for path in claim.evidence))
        lines += (f"  {'          ' if n else 'Reproduce:'} {command}" for n, command in enumerate(claim.commands))
    return "\n".join([*lines, "", *contents, ""]).encode(errors="replace")
