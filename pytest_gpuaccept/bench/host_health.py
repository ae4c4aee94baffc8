"""Asks the disks and the BMC how they are, before the loads and after them."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from pytest_gpuaccept.bench.bench import Bench, afterwards, once
from pytest_gpuaccept.bench.looking_back import ReadCounters
from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import NvmeController
from pytest_gpuaccept.core.shipped import shipped_loads
from pytest_gpuaccept.judge.finding import Finding, Stop, skipped
from pytest_gpuaccept.parsers.ipmitool import BmcEvent, parse_events, parse_sensors
from pytest_gpuaccept.parsers.nvme import DiskHealth
from pytest_gpuaccept.probes.bmc import list_from_bmc, read_bmc_version
from pytest_gpuaccept.probes.host import read_edac_dimms
from pytest_gpuaccept.probes.nvme import read_controllers, read_health
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.record.model import Measurement
from pytest_gpuaccept.rules import bmc, host, nvme, wear

T = TypeVar("T")
Keep = Callable[[str, str], str]  # Takes the name and the content of evidence. By default, the run's folder does.


class _Asked(NamedTuple):
    health: DiskHealth
    done: Completed | None  # None if no tool was run.
    evidence: tuple[str, ...]


@once
def _has_loads(bench: Bench) -> bool:
    return any(map(bench.plan.includes, shipped_loads()))


def _requires_bmc(bench: Bench) -> bool:
    return "bmc" in (*bench.plan.declared.require, *bench.sku.declared.require)


def _asks_bmc(bench: Bench) -> bool:
    """A BMC takes seconds to answer, which is too long for a job's prolog."""
    return _has_loads(bench) or _requires_bmc(bench)


@once
def bmc_version(bench: Bench) -> str | None:
    wanted = bench.sku.declared.firmware.bmc or _asks_bmc(bench)
    return read_bmc_version(bench.machine.probes.root) if wanted else None


@once
def _disks(bench: Bench, when: str) -> dict[str, _Asked]:
    probes, names = bench.machine.probes, [disk.name for disk in bench.node.nvme_controllers]
    asked = {}
    for name, (health, done) in read_health(probes.root, probes.tools, names).items():
        evidence = (bench.folder.keep(f"{name}-health-{when}.txt", done.stdout + done.stderr),) if done else ()
        asked[name] = _Asked(health, done, evidence)
    return asked


def disks_at_first(bench: Bench) -> dict[str, _Asked]:
    return _disks(bench, "before")


def disk_health(bench: Bench, disk: NvmeController) -> Finding:
    described, first = nvme.described(disk.model, disk.serial), disks_at_first(bench)[disk.name]
    present = read_controllers(bench.machine.probes.root) if _has_loads(bench) else bench.node.nvme_controllers
    now = next((each for each in present if each.name == disk.name), None)
    if now is None or now.state == "dead":
        return nvme.lost(described, now.state if now else None).citing(*first.evidence)
    if not (first.health.log and _has_loads(bench)):
        return nvme.health(described, first.health, done=first.done).citing(*first.evidence)
    last = _disks(bench, "after")[disk.name]
    return nvme.health(described, last.health, first.health, last.done).citing(*first.evidence, *last.evidence)


def disk_wear(bench: Bench, disk: NvmeController) -> list[Measurement]:
    """After the loads, or else as it was before them."""
    log = disks_at_first(bench)[disk.name].health.log
    if log and _has_loads(bench):
        log = _disks(bench, "after")[disk.name].health.log or log
    return wear.of_disk(disk.serial, log)


def memory_errors(bench: Bench, read: ReadCounters = afterwards) -> Finding:
    root = bench.machine.probes.root
    after = read(bench).edac
    has_uncorrected = any(counts.get("uncorrected") for counts in (bench.node.edac, after) if counts)
    dimms = read_edac_dimms(root, "ue" if has_uncorrected else "ce")
    return host.memory_errors(bench.node.edac, after, dimms, bench.length_s)


def _listed(
    bench: Bench, command: str, what: str, file: str, parse: Callable[[str], T], keep: Keep | None = None
) -> tuple[T, str, str | None]:
    """What was parsed, its evidence, and why the list may be incomplete."""
    if not _asks_bmc(bench):
        raise Stop(skipped("A plan without loads does not wait for the BMC, unless it has `require: [bmc]`."))
    done = list_from_bmc(bench.machine.probes.root, bench.machine.probes.tools, command)
    if isinstance(done, str):
        raise Stop(bmc.unreadable(what, done))
    output, complaint = f"{done.stdout}\n{done.stderr}", None if done.returncode == 0 else done.complaint
    evidence = (keep or bench.folder.keep)(file, output)
    try:
        return parse(output), evidence, complaint
    except ParseError as error:
        raise Stop(bmc.no_list(what, done, str(error)).citing(evidence)) from None


@once
def events_at_first(bench: Bench) -> tuple[tuple[BmcEvent, ...], str]:
    events, evidence, complaint = _listed(bench, "sel", "event log", "bmc-events-before.txt", parse_events)
    if complaint:  # The rest of the old events would look new.
        raise Stop(bmc.unreadable("event log", complaint))
    return events, evidence


def _unless_cut(found: Finding, what: str, complaint: str | None) -> Finding:
    return bmc.unreadable(what, complaint) if complaint and found.outcome == "passed" else found


def bmc_events(bench: Bench, keep: Keep | None = None) -> Finding:
    before, earlier = events_at_first(bench)
    after, later, complaint = _listed(bench, "sel", "event log", "bmc-events-after.txt", parse_events, keep)
    return _unless_cut(bmc.new_events(before, after, _requires_bmc(bench)), "event log", complaint).citing(
        earlier, later
    )


def bmc_sensors(bench: Bench, keep: Keep | None = None) -> Finding:
    listed, evidence, complaint = _listed(bench, "sdr", "sensors", "bmc-sensors.txt", parse_sensors, keep)
    return _unless_cut(bmc.sensors(listed, _requires_bmc(bench)), "sensors", complaint).citing(evidence)
