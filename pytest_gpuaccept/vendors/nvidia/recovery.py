"""What the driver asks for after a fault. The actions bear NVIDIA's names, whose wording varies by driver."""

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, error, failed
from pytest_gpuaccept.rules.parts import REBOOT
from pytest_gpuaccept.rules.xid_table import IMEX, IMEX_ACTION, REBOOT_ACTION


def asks_for_reboot(status: GpuStatus) -> bool:
    """The request is for the whole node, so every GPU that still answers makes it."""
    return not status.lost and "Reboot" in (status.recovery or "")


def asked_for(name: str, status: GpuStatus) -> Finding | None:
    if (action := status.recovery) is None:
        return None
    message = f"The driver asks for a recovery: {action}."
    if "Reboot" in action:  # A program can cause this too.
        return failed("setup", message, REBOOT_ACTION, REBOOT)
    if "IMEX" in action:
        return failed("setup", message, IMEX_ACTION, Fault(IMEX))
    remap_waits = status.remaps is not None and (status.remaps.pending or status.remaps.failed)
    if action == "Drain and Reset" and (remap_waits or status.unrepairable_memory):
        return None  # health.row_remaps says more.
    if "Reset" in action or "Drain" in action:
        advice = "Stop every job, and reset the GPU or reboot. If it comes back, have the GPU examined."
        return failed("hardware", message, advice, Fault("lost", name))
    return error("setup", message, "Look that action up in the manual of nvidia-smi.", Fault("lost", name))
