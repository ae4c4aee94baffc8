"""An NVMe disk's health. A sound disk has error-log entries and unsafe shutdowns, so those are not judged."""

from collections.abc import Iterator

from pytest_gpuaccept.core.text import brief, counted
from pytest_gpuaccept.judge.finding import Finding, failed, not_required, passed, warning, worst
from pytest_gpuaccept.parsers.nvme import DiskHealth, HealthLog
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.rules.refusal import refused

_REPLACE = "Have the disk replaced. Find it by its serial, since its name can change with a reboot."
_TOO_HOT = 1 << 1
_WARNING_BITS = {
    1 << 0: "its spare blocks run out",
    _TOO_HOT: "its temperature is out of range",
    1 << 2: "its reliability is degraded",
    1 << 3: "it has become read-only",
    1 << 4: "its power-loss protection has failed",
    1 << 5: "its persistent memory region has become read-only or unreliable",
}


def described(model: str | None, serial: str | None) -> str:
    return f"The disk with serial {serial or 'unknown'}" + (f" ({model})" if model else "")


def _faults(disk: str, log: HealthLog, earlier: HealthLog | None) -> Iterator[Finding]:
    if bits := log.critical_warning:
        meaning = ", and ".join(text for bit, text in _WARNING_BITS.items() if bits & bit) or "of an unknown kind"
        action = "Check the fans, and the air flow over the disk." if bits == _TOO_HOT else _REPLACE
        yield failed("hardware", f"{disk} gives the critical warning {bits:#04x}: {meaning}.", action)
    if log.spare_percent < log.spare_threshold_percent:
        message = f"{disk} has {log.spare_percent}% of its spare blocks left, needs {log.spare_threshold_percent}%."
        yield failed("hardware", message, _REPLACE)
    if earlier and (grown := log.media_errors - earlier.media_errors) > 0:
        yield failed("hardware", f"{disk} had {counted(grown, 'media error')} during the run.", _REPLACE)
    elif log.media_errors:
        message = f"{disk} has had {counted(log.media_errors, 'unrecovered media error')} in its life."
        yield warning("hardware", message, "Read the whole disk once. If the count grows, have the disk replaced.")
    if log.used_percent >= 100:
        yield warning("hardware", f"{disk} has used {log.used_percent}% of its rated life.", _REPLACE)


def _no_log(now: DiskHealth, done: Completed | None) -> Finding:
    problem = brief(now.problem)
    if done and not now.refusal:
        return refused("nvme-health", done, None if now.problem == done.complaint else problem)
    action = "Install smartmontools or nvme-cli, and run as root."
    return not_required("nvme-health", f"the health log cannot be read: {problem}.", action)


def health(disk: str, now: DiskHealth, earlier: DiskHealth | None = None, done: Completed | None = None) -> Finding:
    """`disk` is from `described`, `earlier` the reading from before the loads, and `done` the run that gave `now`."""
    before = earlier.log if earlier else None
    if log := now.log:
        heat = "" if log.temperature_c is None else f", {log.temperature_c} C"
        state = f"{log.used_percent}% of its life used, {counted(log.media_errors, 'media error')} so far{heat}"
        findings = [passed(f"{disk}: {state}."), *_faults(disk, log, before)]
        if before and before.critical_warning & ~log.critical_warning:  # A warning that has gone still counts.
            findings += _faults(disk, before, None)
        return worst(findings)
    problem = brief(now.problem)
    if now.refusal == "error":
        return failed("hardware", f"{disk} refuses to give its health log: {problem}.", _REPLACE)
    if not before:
        return _no_log(now, done)
    message = f"{disk} gave its health log before the loads, but not after them: {problem}."
    silent = warning("hardware", message, "Look for the disk in the kernel log, and run again.")
    return worst([_no_log(now, done) if done and done.cannot_start else silent, *_faults(disk, before, None)])


def lost(disk: str, state: str | None) -> Finding:
    """The kernel has given up on the controller, or no longer shows it."""
    message = f"{disk} is {state}, says the kernel." if state else f"{disk} disappeared during the run."
    return failed("hardware", message, "Look for the disk in the kernel log, and have it reseated or replaced.")
