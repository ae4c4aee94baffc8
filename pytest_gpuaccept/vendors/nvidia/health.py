"""What only NVIDIA's GPUs say of themselves: remapped rows, SRAM, the InfoROM, MIG, vGPU and persistence mode."""

import re

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, error, failed, passed, warning
from pytest_gpuaccept.rules.gpu_health import (
    UNREPAIRABLE,
    bad_memory,
    doubtful_memory,
    lacks_memory,
    reading,
    reset,
    rule,
    unexcused_gap,
)
from pytest_gpuaccept.rules.parts import Gpu

RETIRED_PAGES_WARN, RETIRED_PAGES_FAIL = 10, 63  # Meta's GCM; DCGM, one short of a full table.
FIELD_DIAGNOSTIC = "Have the vendor run NVIDIA's Field Diagnostic, and replace the GPU if it confirms this."
_VGPU_PROFILE = re.compile(r"-\d+[ABCQ]$")  # As in "NVIDIA A10-8Q".


@rule
def row_remaps(gpu: Gpu) -> Finding:
    if gpu.status.unrepairable_memory:
        return bad_memory(gpu, UNREPAIRABLE)
    remaps = reading(gpu.status, "remaps", gpu.status.remaps)
    if remaps.failed:
        return bad_memory(gpu, "A memory row could not be remapped.")
    if remaps.pending:
        return bad_memory(gpu, "A remap or repair is pending: the bad memory is still in use.", reset(gpu))
    message = f"{remaps.rows} rows remapped, none pending or failed."
    if remaps.rows is None:
        message = "No remap is pending or has failed."
    return unexcused_gap(gpu.status, "unrepairable_memory") or passed(message)


@rule
def retired_pages(gpu: Gpu) -> Finding:
    if gpu.status.retirement_pending:
        return bad_memory(gpu, "A page retirement is pending: the bad page is still in use.", reset(gpu))
    count = reading(gpu.status, "retired_pages", gpu.status.retired_pages)
    if count >= RETIRED_PAGES_FAIL:
        message = f"{count} pages are retired; the table is full at 64, and DCGM fails at {RETIRED_PAGES_FAIL}."
        return bad_memory(gpu, message)
    if count >= RETIRED_PAGES_WARN:
        return doubtful_memory(gpu, f"{count} pages are retired.", "Watch whether the count grows.")
    return unexcused_gap(gpu.status, "retirement_pending") or passed(f"{count} pages retired.")


@rule
def sram(gpu: Gpu) -> Finding:
    if reading(gpu.status, "sram_threshold_exceeded", gpu.status.sram_threshold_exceeded):
        return bad_memory(gpu, "Uncorrectable SRAM errors have passed NVIDIA's threshold.")
    return passed("SRAM errors are below NVIDIA's threshold.")


@rule
def inforom(gpu: Gpu) -> Finding:
    if reading(gpu.status, "inforom_valid", gpu.status.inforom_valid):
        return passed("The InfoROM is intact.")
    action = "Have the vendor reflash the InfoROM, or replace the GPU."
    return failed(
        "hardware",
        "The InfoROM is corrupt, so its record of errors cannot be trusted.",
        action,
        Fault("inforom", gpu.name),
    )


def vgpu_slice(gpu: Gpu) -> Finding | None:
    """A vGPU has the PCI id of its whole GPU, but only a share of its memory and its time."""
    if not (_VGPU_PROFILE.search(gpu.product or "") and lacks_memory(gpu)):
        return None
    message = f"{gpu.product} is a vGPU with only a share of the GPU, so the whole GPU cannot be measured."
    return error("setup", message, "Run on a whole GPU.", Fault("vgpu", gpu.name))


@rule
def mig(gpu: Gpu) -> Finding:
    if reading(gpu.status, "mig", gpu.status.mig):
        action = f"Run `sudo nvidia-smi -i {gpu.handle} -mig 0`, after removing its instances."
        return error("setup", "MIG is on, so the whole GPU cannot be measured.", action, Fault("mig", gpu.name))
    return passed("MIG is off.")


@rule
def persistence(gpu: Gpu) -> Finding:
    if reading(gpu.status, "persistence", gpu.status.persistence):
        return passed("Persistence mode is on.")
    return PERSISTENCE_OFF


PERSISTENCE_OFF = warning(
    "image",
    "Persistence mode is off, so each program waits for the driver to start.",
    "Run `sudo nvidia-smi -pm 1`, and enable nvidia-persistenced in the image.",
    Fault("persistence"),
)
