"""Judges what the kernel log holds."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.judge.finding import Finding, error, failed, not_examined, passed, warning, worst
from pytest_gpuaccept.parsers.kernel_log import NO_ADDRESS, Event, KernelLog
from pytest_gpuaccept.parsers.kernel_message import NO_DRIVER, Part
from pytest_gpuaccept.parsers.kernel_messages import MESSAGES, VENDOR_OF_ROW
from pytest_gpuaccept.record.model import SEVERITY, Outcome
from pytest_gpuaccept.rules.host import HOST_MEMORY
from pytest_gpuaccept.rules.links import CABLE, FLAPS_LIMIT
from pytest_gpuaccept.rules.parts import REBOOT
from pytest_gpuaccept.rules.xid_table import (
    IMEX,
    IMEX_ACTION,
    REBOOT_ACTION,
    SXIDS,
    UNKNOWN_SXID,
    UNKNOWN_XID,
    XIDS,
    Code,
)

_FLAPS_WARN = 3
_RECOVERY_XID = 154
_PROGRAMS_ON_ONE_SM = 3
_RANK = {name: rank for rank, name in enumerate(MESSAGES)}  # The table names a cause before its consequences.


def unreadable(reason: str, *, sandboxed: bool = False) -> Finding:
    action = (
        "Run as root, or let users read it: `sudo sysctl kernel.dmesg_restrict=0`. A container needs --cap-add SYSLOG."
    )
    if sandboxed:
        action = "Only the provider can read the host's log. Ask for it if a GPU misbehaves."
    return not_examined("kernel-log", f"the kernel log cannot be read ({reason}).", action)


def _code(event: Event) -> Code:
    if event.kind == "sxid":
        code = SXIDS.get(event.code, UNKNOWN_SXID)
        return UNKNOWN_SXID if event.fatal_lines and code.outcome == "passed" else code
    return XIDS.get(event.code, UNKNOWN_XID)


def _subject(event: Event) -> str:
    return f"{event.kind} {event.code} {event.address}"


def _of_xid(event: Event, component: str) -> Finding:
    code = _code(event)
    name = f"SXid {event.code}" if event.kind == "sxid" else f"Xid {event.code}"
    message = f"{name} on {event.address}, {counted(event.lines, 'line')}: {code.meaning}."
    outcome = "failed" if event.fatal_lines and code.outcome == "warning" and code.cause == "hardware" else code.outcome
    if event.asks_for_reboot:  # A program can cause this too. A fault of the hardware has an Xid of its own.
        return failed("setup", f'{message} "{event.line}"', REBOOT_ACTION, REBOOT)
    if event.asks_only_for_imex:
        return warning("setup", f'{message} "{event.line}"', IMEX_ACTION, Fault(IMEX))
    if event.code == 45 and "caused by previous Xid" in event.line:
        return warning(
            "setup",
            f'{message} It names an earlier Xid: "{event.line}"',
            "Find that Xid in the full log.",
            Fault("xid", component),
        )
    if outcome != "passed":
        message += f' "{event.line}"'
    return Finding(outcome, message, code.cause, code.action, Fault(code.area, component))


def _of_message(event: Event, fault: Fault | None, at_worst: Outcome | None = None) -> Finding:
    row = MESSAGES[event.kind]
    outcomes: list[Outcome] = [row.severity, at_worst or row.severity]
    if event.lines < row.warns_from:
        outcomes.append("passed")
    if event.lines < row.fails_from:
        outcomes.append("warning")
    outcome = min(outcomes, key=SEVERITY.__getitem__)
    where = "" if event.address == NO_ADDRESS else f" on {event.address}"
    message = f"Logged {counted(event.lines, 'time')}{where}: {row.meaning}."
    if outcome == "passed":
        return passed(message)
    return Finding(outcome, f'{message} "{event.line}"', row.cause, row.action, fault).about(_subject(event))


def _live_limit(log: KernelLog, event: Event) -> Outcome | None:
    return MESSAGES[event.kind].live if log.live else None


def _during_run(event: Event, outcome: Outcome, fault: Fault) -> Finding:
    """Our own loads are known to be sound, so what fails under them is the hardware's."""
    row = MESSAGES[event.kind]
    message = f'Logged during the run on {event.address}: {row.meaning}. "{event.line}"'
    cause = "hardware" if outcome == "failed" else row.cause
    return Finding(outcome, message, cause, row.action, fault).about(_subject(event))


def _failed_start(log: KernelLog, event: Event, found: Finding) -> Finding:
    """Why a GPU never starts: by the driver's own word, or because it alone of several does not."""
    kinds = [each.kind for each in log.events.values() if VENDOR_OF_ROW.get(each.kind) == VENDOR_OF_ROW[event.kind]]
    if why := next((row for row in MESSAGES.values() if row.area == NO_DRIVER and row.name in kinds), None):
        return replace(found, cause=why.cause, action=why.action, fault=Fault(NO_DRIVER))
    if found.outcome == "failed" and kinds.count("init") == 1 and "one-of-several" in kinds:
        return replace(found, cause="hardware", action=MESSAGES["fallen"].action)
    return found


def _finding(log: KernelLog, event: Event, component: str) -> Finding:
    """An event of one GPU."""
    if event.kind not in MESSAGES:
        return _of_xid(event, component).about(_subject(event))
    row = MESSAGES[event.kind]
    fault = Fault(row.area or "xid", component)
    if row.during_run and (event.kind, event.code, event.address) in log.during_run:
        return _during_run(event, row.during_run, fault)
    found = _of_message(event, fault, _live_limit(log, event))
    did_not_start = row.area == "lost" and row.cause == "setup"
    return _failed_start(log, event, found) if did_not_start and not log.live else found


def _events(log: KernelLog, part: Part, address: str | None) -> list[Event]:
    events = [event for event in log.events.values() if event.part in (part, "device") and event.address == address]
    has_79 = any(event.code == 79 for event in events)
    return [event for event in events if not (has_79 and event.kind == "fallen")]


def _suspect_sms(log: KernelLog, component: str, address: str | None) -> Iterator[Finding]:
    """A program's bug shows on whichever SMs run it. So at least two of the programs must have faulted nowhere else."""
    programs = log.sm_faults.sms_by_program.get(address or "", {})
    everyone = Counter(sm for sms in programs.values() for sm in sms)
    only_there = Counter(sm for sms in programs.values() if len(sms) == 1 for sm in sms)
    suspects = [sm for sm, count in only_there.most_common() if count >= 2 and everyone[sm] >= _PROGRAMS_ON_ONE_SM]
    for sm in suspects[:4]:
        names = [name for name, sms in programs.items() if sm in sms]
        message = f"Xid 13 on {address}: {len(names)} different programs had an exception on ({sm}): {some(names)}."
        action = "That points to the GPU, not to a program. Run the burn-in plan, and have the GPU examined."
        yield warning("hardware", message, action, Fault("xid", component)).about(sm)


def addresses_of(log: KernelLog, part: Part) -> list[str]:
    return sorted({event.address for event in log.events.values() if event.part == part})


def first_broken(log: KernelLog, addresses: Collection[str | None]) -> str | None:
    """Of these GPUs, the one whose own fault can explain a request for a reboot. One that was lost comes first."""
    faults = [
        (found.fault, event.address)
        for event in log.events.values()
        if event.part == "gpu" and event.address in addresses and event.code != _RECOVERY_XID
        if (found := _finding(log, event, "gpu")).outcome == "failed" and found.cause == "hardware"
    ]
    return min(faults, key=lambda each: each[0] != Fault("lost", "gpu"))[1] if faults else None


def of_gpu(
    log: KernelLog, component: str, address: str | None, broken: str | None = None, lost_fault: Fault | None = None
) -> Finding:
    """When one GPU breaks, the driver logs Xid 154 on all.

    With `lost_fault`, which has been reported, that Xid goes under it. Without it, but with the address of a
    `broken` GPU, it is only noted: that GPU's own check may come later, and must be the finding.
    """
    findings = []
    for event in sorted(_events(log, "gpu", address), key=lambda event: event.code == _RECOVERY_XID):
        found = _finding(log, event, component)
        if event.code == _RECOVERY_XID and lost_fault == Fault("lost", component):
            found = replace(found, fault=lost_fault)
        elif event.asks_for_reboot and lost_fault:
            found = replace(found, cause="hardware", fault=lost_fault).blocking()
        elif event.asks_for_reboot and broken not in (None, address):
            found = passed(f"Xid {event.code} asks for a reboot, after the fault of the GPU at {broken}.")
        findings.append(found)
    findings += _suspect_sms(log, component, address)
    return worst(findings or [passed("Its driver logged no fault.")])


def of_nic(log: KernelLog, component: str, address: str | None, fault: Fault | None = None) -> Finding:
    """`fault` is what has been reported of this port, if anything."""
    events = sorted(_events(log, "nic", address), key=lambda event: _RANK[event.kind])
    findings = [_of_message(event, fault or Fault("link", component), _live_limit(log, event)) for event in events]
    return worst(findings or [passed("Its driver logged no error.")])


def _of_no_part(log: KernelLog, event: Event, gpu_fault: Fault | None, lost_fault: Fault | None) -> Finding:
    """An event that no check of a GPU or a NIC reports."""
    if event.kind == "sxid":
        return replace(_finding(log, event, "node"), fault=lost_fault or Fault("sxid"))
    if event.part == "gpu":
        return replace(_finding(log, event, "node"), fault=lost_fault)
    if event.part == "device":  # Healthy machines log these for their USB and video controllers.
        return _of_message(event, None, "passed" if log.live else "warning")
    area = MESSAGES[event.kind].area
    fault_by_part = {"driver": Fault(area) if area else gpu_fault, "pcie": lost_fault, "memory": HOST_MEMORY}
    return _of_message(event, fault_by_part.get(event.part), _live_limit(log, event))


def _is_said_of_a_gpu(log: KernelLog, event: Event) -> bool:
    """Of a GPU's hang, some lines name no GPU. They add nothing to what the log says of one."""
    if event.part != "driver" or not MESSAGES[event.kind].echoes or MESSAGES[event.kind].severity == "failed":
        return False
    of_gpus = [each for each in log.events.values() if each.part == "gpu" and each.kind in MESSAGES]
    return any(each.kind == event.kind or MESSAGES[each.kind].severity == "failed" for each in of_gpus)


def _causes_first(event: Event) -> tuple[bool, int]:
    """Xids, then the table's rows in their order, and last the requests for a reboot."""
    return event.asks_for_reboot, _RANK.get(event.kind, -1)


def of_node(
    log: KernelLog,
    gpus: Mapping[str | None, str],
    nics: Collection[str | None] = (),
    lost_fault: Fault | None = None,
    absence_fault: Fault | None = None,
) -> Finding:
    """All but the events of these `gpus`, which are names by address, and of these `nics`.

    A dying GPU takes switch ports with it, so with `lost_fault` those errors go under that fault. The driver's lines
    that name no GPU go under `absence_fault`, which is why a live run cannot use some GPU, or under a GPU's own fault.
    """
    of_gpus = [of_gpu(log, name, address) for address, name in gpus.items()]
    gpu_fault = lost_fault or next((found.fault for found in of_gpus if found.outcome == "failed"), None)
    elsewhere = {"gpu": gpus, "nic": nics, "device": {*gpus, *nics}}
    findings = [passed(f"{counted(log.lines, 'line')} read.")]
    for event in sorted(log.events.values(), key=_causes_first):
        if _is_said_of_a_gpu(log, event):
            continue
        if event.part == "driver" and absence_fault:
            findings.append(_of_message(event, absence_fault))
        elif event.address not in elsewhere.get(event.part, ()):
            findings.append(_of_no_part(log, event, gpu_fault, lost_fault))
    findings.sort(key=lambda found: bool(found.fault) and found.fault in (gpu_fault, absence_fault))  # Own faults lead.
    if log.damage:
        findings.append(error("setup", f"The log is incomplete: {log.damage}.", "Save the log again."))
    return worst(findings)


def flaps(log: KernelLog, port: str, interfaces: Collection[str]) -> Finding:
    count = max((log.flaps.get(interface, 0) for interface in interfaces), default=0)
    if count < _FLAPS_WARN:
        return passed("The link does not flap.")
    message = f"The link flapped {count} times within a day; {FLAPS_LIMIT} or more fail, as in Azure's health checks."
    return (failed if count >= FLAPS_LIMIT else warning)("hardware", message, CABLE, Fault("link", port))
