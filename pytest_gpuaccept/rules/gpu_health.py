"""A GPU's own state: memory, power limit, and who else uses it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from itertools import zip_longest
from typing import Concatenate, ParamSpec, TypeVar

from pytest_gpuaccept.core.facts import Gap, GpuStatus
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, some
from pytest_gpuaccept.core.vendor import GPU_READINGS, vendor_named
from pytest_gpuaccept.judge.finding import (
    Finding,
    Stop,
    error,
    failed,
    not_examined,
    not_required,
    noted,
    passed,
    skipped,
    warning,
)
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.sku import Sku

P = ParamSpec("P")
T = TypeVar("T")

BUSY_UTILISATION_PERCENT, BUSY_MEMORY_SHARE = 25, 0.3  # A desktop stays below both.
MEMORY_TOLERANCE = 0.07  # ECC takes a sixteenth of GDDR memory.
CORRECTED_ERRORS_WARN = 100
_HOUR_S = 3600
_WATCH_THE_COUNT = "Run the burn-in plan, and see whether the count grows."
UNREPAIRABLE = "The GPU has memory that cannot be repaired."


def reset(gpu: Gpu) -> str:
    return f"Reset the GPU (`{gpu.vendor.advice.reset.format(gpu=gpu.handle)}`) or reboot, and run again."


def unread(status: GpuStatus, name: str) -> Finding:
    """Why a reading is absent. Only what the GPU or its driver does not offer is excused."""
    gap, what = status.gaps.get(name, Gap("unsupported")), name.replace("_", " ")
    vendor = vendor_named(status.vendor)
    what = what.replace("nvlink", vendor.link)
    if gap.kind == "unsupported":
        return skipped(f"This GPU does not report {what}.")
    if gap.kind == "old driver":
        return skipped(f"This driver is too old to report {what}.")
    if gap.kind == "hidden":
        return not_required(GPU_READINGS, f"a VM is not shown the GPU's {what}.", "Ask the VM's provider.")
    if gap.kind == "unknown":
        action = (
            f"See whether `{vendor.advice.details}` shows it. A newer release of the driver, or of this plugin, may."
        )
        return not_examined(GPU_READINGS, f"{gap.detail}.", action)
    if gap.kind == "no permission":
        message = f"{vendor.reader} shows {what} only to root."
        return not_examined(GPU_READINGS, message, "Run as root, or with CAP_SYS_ADMIN.", Fault("root", detail=name))
    return error(
        "setup",
        f"Cannot read {what}: {gap.detail}.",
        f"Try `{vendor.advice.details}`, reset the GPU, and run again.",
        Fault("unread", detail=status.uuid),
    )


def unexcused_gap(status: GpuStatus, name: str) -> Finding | None:
    gap = unread(status, name)
    return gap if getattr(status, name) is None and gap.outcome != "skipped" else None


def _is_not_offered(status: GpuStatus, name: str) -> bool:
    return getattr(status, name) is None and unread(status, name).outcome == "skipped"


def no_longer_readable(before: GpuStatus, after: GpuStatus, *names: str) -> list[Finding]:
    return [unread(after, name) for name in names if getattr(after, name) is None and getattr(before, name) is not None]


def no_samples(gpu: Gpu, what: str) -> Finding:
    message = f"{gpu.vendor.reader} gave no reading {what}."
    return error("setup", message, f"Try `{gpu.vendor.advice.overview}`, and run again.", Fault("no-samples"))


def bad_memory(gpu: Gpu, message: str, action: str | None = None) -> Finding:
    return failed("hardware", message, action or gpu.vendor.advice.field_diagnostic, Fault("memory", gpu.name))


def doubtful_memory(gpu: Gpu, message: str, action: str) -> Finding:
    return warning("hardware", message, action, Fault("memory", gpu.name))


def reading(status: GpuStatus, name: str, value: T | None) -> T:
    """`value`, which is the field `name`; or the end of the rule if it is absent."""
    if value is None:
        raise Stop(unread(status, name))
    return value


def rule(judge: Callable[Concatenate[Gpu, P], Finding]) -> Callable[Concatenate[Gpu, P], Finding]:
    """Lets a rule use `reading`."""

    @wraps(judge)
    def guarded(gpu: Gpu, /, *args: P.args, **kwargs: P.kwargs) -> Finding:
        try:
            return judge(gpu, *args, **kwargs)
        except Stop as stop:
            assert stop.finding
            return stop.finding

    return guarded


@rule
def model(gpu: Gpu, sku: Sku) -> Finding:
    if gpu.device_id:
        found = f"{gpu.product} ({gpu.vendor.pci_vendor:04x}:{gpu.device_id:04x})"
    else:
        found = f"{reading(gpu.status, 'product', gpu.product)} (by its name, since the PCI id cannot be read)"
    if gpu.model is None:
        return noted(f"{found} is no shipped model, so its limits are wide. They follow from what the GPU reports.")
    if sku.gpu_model is None:
        return passed(f"{found}; the SKU declares no model.")
    if gpu.true_model:
        return passed(f"{found}.").judging("gpus.model", gpu.product)
    message = f"Found {found}, needs {sku.gpu_model.declared.product} ({sku.origin('gpus.model')})."
    action = "Check that the SKU is the one that was ordered. If it is, have the GPU exchanged."
    other = failed("hardware", message, action, Fault("model", detail=str(gpu.kind))).unless_unsourced(
        sku.is_firm("gpus.model")
    )
    return other.judging("gpus.model", found)


def lacks_memory(gpu: Gpu) -> bool:
    expected = gpu.model.declared.memory if gpu.model else None
    return bool(expected and gpu.memory_bytes and gpu.memory_bytes < expected * (1 - MEMORY_TOLERANCE))


@rule
def memory_size(gpu: Gpu, sku: Sku) -> Finding:
    size = reading(gpu.status, "memory_bytes", gpu.memory_bytes)
    if gpu.model is None or gpu.model.declared.memory is None:
        return skipped(f"{size >> 20} MiB; no size is known for this model.")
    if (split := gpu.vendor.not_whole(gpu)) and lacks_memory(gpu):
        return split
    if size and not lacks_memory(gpu):
        return passed(f"{size >> 20} MiB.")
    expected = int(gpu.model.declared.memory)
    message = f"{size >> 20} MiB of memory, needs {expected >> 20} MiB ({gpu.model.tree.find('memory').origin})."
    action = f"Check that this is a whole GPU and not a virtual slice. {gpu.vendor.advice.field_diagnostic}"
    return failed("hardware", message, action, model(gpu, sku).fault).unless_unsourced(gpu.model.is_firm("memory"))


@rule
def ecc_mode(gpu: Gpu, sku: Sku) -> Finding:
    expected, action = sku.declared.gpus.ecc, gpu.vendor.advice.turn_ecc_on.format(gpu=gpu.handle)
    if expected and _is_not_offered(gpu.status, "ecc"):
        return not_examined(
            GPU_READINGS, "the SKU expects ECC, but the GPU reports no ECC mode.", action, Fault("ecc-mode")
        )
    if reading(gpu.status, "ecc", gpu.status.ecc):
        return passed("ECC is on.").judging("gpus.ecc", "on")
    if expected:
        message = f"ECC is off, and the SKU needs it ({sku.origin('gpus.ecc')})."
        return failed("image", message, action).unless_unsourced(sku.is_firm("gpus.ecc")).judging("gpus.ecc", "off")
    usual = expected is None and gpu.model is not None and gpu.model.declared.ecc
    return warning("image", "ECC is off, so memory errors go unseen.", action) if usual else passed("ECC is off.")


@rule
def ecc_errors(gpu: Gpu) -> Finding:
    status = gpu.status
    if status.lifetime_uncorrected_errors and _is_not_offered(status, "uncorrected_errors"):
        message = f"{status.lifetime_uncorrected_errors} uncorrectable ECC errors in its lifetime, of unknown age."
        return doubtful_memory(gpu, message, _WATCH_THE_COUNT)
    if count := reading(status, "uncorrected_errors", status.uncorrected_errors):
        message = f"{count} uncorrectable ECC errors since the driver was loaded; needs 0."
        return bad_memory(gpu, message, f"{reset(gpu)} If they come back: {gpu.vendor.advice.field_diagnostic}")
    if status.lifetime_uncorrected_errors:
        message = (
            f"{status.lifetime_uncorrected_errors} uncorrectable ECC errors in its lifetime, none since "
            "the driver was loaded."
        )
        return doubtful_memory(gpu, message, _WATCH_THE_COUNT)
    return passed("No uncorrectable ECC error.")


@rule
def power_limit(gpu: Gpu) -> Finding:
    limit = reading(gpu.status, "power_limit_w", gpu.status.power_limit_w)
    default = reading(gpu.status, "default_power_limit_w", gpu.status.default_power_limit_w)
    if limit >= default - 1:
        return passed(f"{limit:.0f} W.")
    command = gpu.vendor.advice.set_power_limit.format(gpu=gpu.handle, watts=round(default))
    action = f"Run `{command}`. If it stays, the BMC or the provider caps it."
    # A Grace module shares one budget between its CPU and its GPUs.
    report = warning if gpu.model and gpu.model.declared.c2c else failed
    return report(
        "image",
        f"The power limit is {limit:.0f} W, below the default of {default:.0f} W.",
        action,
        Fault("slow", gpu.name),
    )


@rule
def vbios(gpu: Gpu, gpus: Sequence[Gpu]) -> Finding:
    version = reading(gpu.status, "vbios", gpu.status.vbios)
    versions = Counter(other.status.vbios for other in gpus if other.kind == gpu.kind and other.status.vbios)
    [(usual, count)] = versions.most_common(1)
    if version == usual:
        return passed(f"VBIOS {version}.")
    return warning(
        "hardware",
        f"VBIOS {version}, but {count} other GPUs of this model have {usual}.",
        "Have the vendor flash the same version on all GPUs.",
        Fault("vbios", gpu.name),
    )


@rule
def other_processes(gpu: Gpu) -> Finding:
    status = gpu.status
    names = some(
        f"{process.name} (pid {process.pid}, {binary_size(process.memory_bytes or 0)})"
        for process in status.processes or ()
    )
    held = sum(process.memory_bytes or 0 for process in status.processes or ())
    utilisation, used = status.utilisation_percent or 0, status.memory_used_bytes or 0
    if gpu.page_cache_bytes:  # The driver counts it as used.
        used = max(held, used - gpu.page_cache_bytes)
    if utilisation >= BUSY_UTILISATION_PERCENT or used >= BUSY_MEMORY_SHARE * (status.memory_bytes or float("inf")):
        message = (
            f"The GPU is busy: {utilisation}% utilised, {binary_size(used)} in use, by "
            f"{names or 'a process that is not visible here'}."
        )
        return error("setup", message, "Wait for that job or drain the node, and run again.", Fault("busy", gpu.name))
    if reading(status, "processes", status.processes):
        action = "Stop them for the most accurate figures. The loads use only the memory that is free."
        return warning("setup", f"Idle processes hold the GPU: {names}.", action, Fault("shared", gpu.name))
    return passed("No other process uses it.")


def links_lost(before: Iterable[object] | None, after: Iterable[object]) -> int:
    """How many were up, and are not now. Another link that has come up makes none of them good."""
    return sum(1 for was_up, is_up in zip_longest(before or (), after) if was_up and not is_up)


def growth(before: int | None, after: int | None) -> int:
    """It takes both readings: a count that could not be read at first may be of any age."""
    return 0 if before is None or after is None else max(0, after - before)


def growths(before: Mapping[str, int] | None, after: Mapping[str, int] | None) -> Counter[str]:
    """The counters that grew, and by how much."""
    return +Counter({name: growth((before or {}).get(name), count) for name, count in (after or {}).items()})


def new_errors(what: str, errors: Mapping[str, int]) -> str:
    return f"New {what} during the run: {', '.join(f'{count} {kind}' for kind, count in errors.items())}."


def corrected(count: int, seconds: float, found: Finding) -> Finding:
    """`found` warns of so many corrected errors. Healthy parts have one now and then, which a long run will meet."""
    if count > seconds // _HOUR_S:
        return found
    message = f"{found.message} That is at most one an hour."
    return Finding("passed", message, fault=found.fault, note=message)


def uncounted_errors(gpu: Gpu, after: GpuStatus) -> list[Finding]:
    """Where the driver showed no count at first, none is seen to grow. One that shows later fails, whatever its age."""
    gap = gpu.status.gaps.get("uncorrected_errors")
    if gap is None or gap.kind not in ("unknown", "hidden"):
        return []
    if after.uncorrected_errors is None:
        return [unread(gpu.status, "uncorrected_errors")]
    return [ecc_errors(replace(gpu, status=after))]


def memory_growth(gpu: Gpu, after: GpuStatus) -> list[Finding]:
    """What went wrong in its memory during the run."""
    before = gpu.status
    findings = no_longer_readable(before, after, "uncorrected_errors", "remaps", "retired_pages")
    for name in ("uncorrected_errors", "lifetime_uncorrected_errors", "retired_pages"):
        what = "retired pages" if name == "retired_pages" else "uncorrectable ECC errors"
        if grown := growth(getattr(before, name), getattr(after, name)):
            findings.append(bad_memory(gpu, f"{grown} new {what} during the run."))
    if after.unrepairable_memory and not before.unrepairable_memory:
        findings.append(bad_memory(gpu, UNREPAIRABLE))
    if before.remaps and after.remaps and after.remaps != before.remaps:
        findings.append(
            bad_memory(
                gpu,
                "A memory row went bad during the run.",
                f"{reset(gpu)} If it recurs: {gpu.vendor.advice.field_diagnostic}",
            )
        )
    if (grown := growth(before.corrected_errors, after.corrected_errors)) >= CORRECTED_ERRORS_WARN:
        action = "If they go on in a burn-in, have the GPU examined."
        findings.append(doubtful_memory(gpu, f"{grown} corrected ECC errors during the run.", action))
    return findings
