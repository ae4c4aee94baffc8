"""Phrases that every report shares."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator

from pytest_gpuaccept.core.text import binary_size, counted, duration, figure, sentence, some
from pytest_gpuaccept.record import asides
from pytest_gpuaccept.record.headlines import headlines
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Measurement, Record, Waived
from pytest_gpuaccept.record.telemetry import Telemetry
from pytest_gpuaccept.record.verdict import unmeasured, why_incomplete, why_partial

LABELS = {
    "SIMULATED": "SIMULATED: a rehearsal on a simulated node. No hardware was measured.",
    "IMPORTED": "IMPORTED: judged from another tool's output. Nothing was measured here.",
}
ENERGY_METHODS = {
    "counter": "by the energy counter",
    "power": "from power over time",
    "counter and power": "by the energy counter and from power over time",
}
_NEEDED = {
    "bmc": "the BMC",
    "dcgm": "DCGM's tests",
    "disk": "the disk's speed",
    "governor": "the CPUs' governor",
    "hpl": "HPL",
    "kernel-log": "the kernel log",
    "mlxlink": "the cables",
    "nccl-tests": "nccl-tests",
    "nvbandwidth": "nvbandwidth",
    "nvcc": "nvcc",
    "nsys": "nsys",
    "nvme-health": "the disks' health",
    "pcie-path": "the PCIe path",
    "perftest": "the NICs' speed",
    "port-counters": "the ports' error counters",
    "site": "the SKU's limits for your own checks",
}


def waived_bounds(grant: Waived, lead: str = ", ") -> str:
    bounds = (("down to", grant.min), ("up to", grant.max))
    return "".join(f"{lead}{words} {bound}" for words, bound in bounds if bound)


def waiver(check: Check) -> str:
    if not (grant := check.waiver):
        return ""
    return f"Waived by {grant.approver} until {grant.expires}{waived_bounds(grant)} ({grant.origin}): {grant.reason}"


def step_width(check: Check, width: int) -> int:
    """A command stays on one line, since half of it would run if it were pasted."""
    return sys.maxsize if check.asks_for_a_run or check.command else width


def repair(subject: str, note: str, check_ids: Collection[str]) -> str:
    """With the checks that had gone wrong, and have passed since."""
    return f"{subject}: {note.rstrip('.')}." + (f" Repaired: {some(check_ids, 4)}." if check_ids else "")


def identity(node: NodeIdentity) -> dict[str, str]:
    """What a vendor knows the machine by, as far as it could be read."""
    known = {"Chassis serial": node.chassis_serial, "Board serial": node.board_serial, "BIOS": node.bios_version}
    known["BMC"] = node.bmc_version
    if node.rack and node.rack.slot is not None:
        known["Rack"] = f"{node.rack.chassis_serial}, slot {node.rack.slot}"
    return {name: text for name, text in known.items() if text}


def dimms(node: NodeIdentity) -> str:
    """Such as "16 x 64 GiB at 4800 MT/s"."""
    kinds = Counter((dimm.size_bytes or 0, dimm.speed_mt_per_s) for dimm in node.dimms)
    return ", ".join(
        f"{count} x {binary_size(size)}" + (f" at {speed} MT/s" if speed else "")
        for (size, speed), count in kinds.items()
    )


def needs_root(node: NodeIdentity) -> str:
    return f"Only root can read: {', '.join(node.needs_root)}. Run as root to record that." if node.needs_root else ""


def limits(entry: Measurement) -> str:
    relation = "below" if entry.higher_is_better else "above"
    bounds = (("fails below", entry.min), ("fails above", entry.max), (f"warns {relation}", entry.warn))
    return ", ".join(f"{words} {figure(bound)}" for words, bound in bounds if bound is not None) or "no limit"


def _history(record: Record) -> Iterator[str]:
    if source := record.rejudged:
        yield (
            f"A rejudgement, made on {source.on[:10]}, of the run of {record.started}, which was {source.verdict} "
            f"under SKU {source.sku.name} (its result.json has the SHA-256 {source.record_sha256}). "
            "The node was not touched."
        )
    if record.attempts:
        before = (f"{each.verdict} at {each.started}" for each in reversed(record.attempts))
        yield f"Attempt {len(record.attempts) + 1}. Before it: {some(before, 3)}."
    waived = {check.id for check in record.checks if check.waiver}
    if standing := dict.fromkeys(each.check.id for each in record.owed if each.check.id not in waived):
        yield f"Still stands from an earlier run: {some(standing, 4)}."
    for note in record.repairs:
        ids = [check.id for check in record.checks if check.repaired == note]
        yield repair("Repair", note, ids)


def remarks(record: Record) -> list[str]:
    """What a reader of the verdict must know besides the findings."""
    reasons = dict.fromkeys(why_incomplete(record) + why_partial(record) + unmeasured(record.unused_limits))
    return [*map(sentence, reasons), *_history(record), *record.notes]


def urgent_remarks(record: Record) -> list[str]:
    """Without what the checks only note."""
    minor = {*asides.not_required(record.checks), *asides.harmless(record.checks)}
    return [line for line in remarks(record) if line not in minor]


def not_examined(record: Record) -> str:
    """One sentence for all that the verdict does not speak for. Empty if there is nothing."""
    gaps = [_NEEDED.get(check.needs or "", check.name) for check in record.checks if check.is_gap]
    parts = [some(dict.fromkeys(gaps), 8)] if gaps else []
    if record.sku.undeclared:
        parts.append(f"{some(record.sku.undeclared, 2)}, which the SKU does not declare")
    return f"Not examined: {'; '.join(parts)}." if parts else ""


def coverage(record: Record) -> list[str]:
    """How much of the node the verdict speaks for."""
    entries = [entry for check in record.checks for entry in check.performance]
    lines = []
    if entries:
        unjudged, derived = (sum(not entry.judged for entry in entries), sum(entry.derived for entry in entries))
        lines.append(
            f"{counted(len(entries), 'measurement')}: {len(entries) - unjudged} judged"
            + (f" ({derived} by derived limits)" if derived else "")
            + f", {unjudged} without a limit."
        )
    if unjudged_headlines := [line.entry.metric for line in headlines(record) if not line.is_limited]:
        lines.append(f"No limit, so not judged: {', '.join(unjudged_headlines)}.")
    if record.sku.undeclared:
        lines.append(f"Not declared, so not judged: {', '.join(record.sku.undeclared)}.")
    return lines


def energy(kwh: float | None, *, complete: bool = True) -> str:
    if kwh is None:
        return "unknown"
    amount = f"{figure(kwh)} kWh" if kwh >= 1 else f"{figure(kwh * 1000)} Wh"
    return amount if complete else f"at least {amount}"


def grams(telemetry: Telemetry) -> str:
    if telemetry.carbon.grams is None:
        return "unknown"
    return f"{'' if telemetry.energy_complete else 'at least '}{figure(telemetry.carbon.grams)} g CO2"


def carbon(telemetry: Telemetry) -> str:
    found = telemetry.carbon
    if found.g_per_kwh is None:
        return f"unknown ({found.source})"
    return f"{grams(telemetry)}, at {figure(found.g_per_kwh)} g/kWh ({found.source})"


def telemetry_problems(telemetry: Telemetry) -> list[str]:
    """What went wrong while the GPUs were watched. None of it bears on a verdict."""
    lines = [
        f"{gpu.name} gave no reading from {duration(gpu.silent_since_s)} on."
        for gpu in telemetry.gpus
        if gpu.silent_since_s is not None
    ]
    if (export := telemetry.export) and export.lines_lost:
        total = export.lines_lost + export.lines_sent
        lines.append(f"Export: {export.lines_lost} of {total} lines did not reach {export.url}: {export.problem}.")
    return lines


def consumption(telemetry: Telemetry | None) -> list[str]:
    if telemetry is None:
        return []
    used = energy(telemetry.energy_kwh, complete=telemetry.energy_complete)
    if telemetry.energy_method:
        used += f" in {duration(telemetry.duration_s)}, {ENERGY_METHODS[telemetry.energy_method]}"
    emitted = f" Carbon: {carbon(telemetry)}." if telemetry.carbon.was_asked_for else ""
    return [f"GPU energy: {used}.{emitted}", *telemetry_problems(telemetry)]
