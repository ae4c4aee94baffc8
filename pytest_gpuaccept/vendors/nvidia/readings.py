"""What is asked of NVML. Runs in a child: a wedged driver blocks its caller for good."""

import contextlib
import time
from collections.abc import Callable
from ctypes import byref
from pathlib import Path
from typing import Any, Literal

import pynvml

from pytest_gpuaccept.core.facts import HARMFUL_CLOCK_EVENTS, Driver, GpuProcess, GpuSample, GpuStatus, Remaps
from pytest_gpuaccept.core.text import pci_address
from pytest_gpuaccept.vendors.nvidia.nvml_links import LINK_READINGS
from pytest_gpuaccept.vendors.nvidia.nvml_query import (
    CORRUPT_INFOROM,
    Handle,
    either,
    field_values,
    gap_of,
    get,
    new_struct,
)

_LOST = (8, 15, 16)  # No external power, fallen off the bus, needs a reset.
_START_PROBLEMS: dict[int, Literal["no library", "not loaded", "mismatch", "no permission"]] = {
    4: "no permission",
    9: "not loaded",
    12: "no library",
    17: "no permission",  # Blocked by the operating system: a device cgroup.
    18: "mismatch",
}
_EMPTY_BYTES = 1 << 30  # The driver reserves most of this.
_SM_CLOCK, _MEMORY_CLOCK = 1, 2  # nvmlClockType_t
_RECENT_S = 1.5
_MEMORY_TEMPERATURE_FIELD, _RECOVERY_FIELD = 82, 230
_RECOVERIES = {
    0: None,
    1: "Reset",
    2: "Reboot",
    3: "Drain P2P",
    4: "Drain and Reset",
    5: "Recover IMEX Domain",
    6: "Bus Reset",
    7: "System Reboot",
}


def _lasting(read: Callable[[], int], matters: Callable[[int], int], keep: Callable[[int, int], int]) -> int:
    """A reading that blips is repeated over half a second, and only what stays is kept."""
    value = read()
    for _ in range(5):
        if matters(value):
            time.sleep(0.1)
            value = keep(value, read())
    return value


def _utilisation(gpu: Handle) -> int:
    """A driver that has just started scrubs the memory, which shows as use of an empty GPU for some seconds."""
    for _ in range(10):
        percent = _lasting(lambda: get("UtilizationRates", gpu).gpu, bool, min)
        if not percent or get("MemoryInfo", gpu).used > _EMPTY_BYTES:
            break
    return percent


def _clock_events(gpu: Handle) -> int:
    """NVML's bits have the numbers of `Throttle`."""
    return int(either("CurrentClocksEventReasons", "CurrentClocksThrottleReasons", gpu))


def _temperature(gpu: Handle) -> int:
    return int(either("TemperatureV", "Temperature", gpu, 0))


def _memory_temperature(gpu: Handle) -> int | None:
    """Zero is no temperature of a GPU at work, so it is taken for a missing sensor."""
    return field_values(gpu, _MEMORY_TEMPERATURE_FIELD)[0] or None


def _processes(gpu: Handle) -> tuple[GpuProcess, ...]:
    found = {
        process.pid: GpuProcess(process.pid, memory_bytes=process.usedGpuMemory)
        for kind in ("Compute", "Graphics")
        for process in either(f"{kind}RunningProcesses_v3", f"{kind}RunningProcesses_v2", gpu)
    }
    return tuple(found.values())


def _repair_pending(gpu: Handle) -> bool:
    """Blackwell can swap a whole memory channel or a TPC for a spare, at the next reset."""
    try:
        return any(get("RepairStatus", gpu))
    except pynvml.NVMLError as error:
        if gap_of(error).kind == "failed":
            raise
        return False


def _remaps(gpu: Handle) -> Remaps:
    correctable, uncorrectable, pending, failed = get("RemappedRows", gpu)
    return Remaps(correctable, uncorrectable, bool(pending) or (not failed and _repair_pending(gpu)), bool(failed))


def _recovery(gpu: Handle) -> str | None:
    [action] = field_values(gpu, _RECOVERY_FIELD)
    return _RECOVERIES.get(action, f"action {action}")


def _sram_threshold_exceeded(gpu: Handle) -> bool:
    status = new_struct("c_nvmlEccSramErrorStatus_v1_t")
    get("SramEccErrorStatus", gpu, byref(status))
    return bool(status.bThresholdExceeded)


def _unrepairable_memory(gpu: Handle) -> bool:
    """nvml.h has the flag as the first word, where pynvml puts a version. So pynvml's own call would always say no."""
    status = new_struct("c_nvmlUnrepairableMemory_v1_t")
    version = status.version
    if code := pynvml._nvmlGetFunctionPointer("nvmlDeviceGetUnrepairableMemoryFlag_v1")(gpu, byref(status)):
        raise pynvml.NVMLError(code)
    return bool(status.unrepairableMemory if status.version == version else status.version)


def _inforom_valid(gpu: Handle) -> bool:
    try:
        pynvml.nvmlDeviceValidateInforom(gpu)
    except pynvml.NVMLError as error:
        if error.value != CORRUPT_INFOROM:
            raise
        return False
    return True


def _simple(name: str, *arguments: int) -> Callable[[Handle], Any]:
    return lambda gpu: get(name, gpu, *arguments)


_STATUS: dict[str, Callable[[Handle], Any]] = {
    "pci_address": lambda gpu: pci_address(get("PciInfo", gpu).busId),
    "device_id": lambda gpu: get("PciInfo", gpu).pciDeviceId >> 16,
    "uuid": _simple("UUID"),
    "product": _simple("Name"),
    "serial": _simple("Serial"),
    "vbios": _simple("VbiosVersion"),
    "capability": _simple("CudaComputeCapability"),
    "cores": _simple("NumGpuCores"),
    "memory_bus_bits": _simple("MemoryBusWidth"),
    "memory_bytes": lambda gpu: get("MemoryInfo", gpu).total,
    "memory_used_bytes": lambda gpu: get("MemoryInfo", gpu).used,
    "utilisation_percent": _utilisation,
    "processes": _processes,
    "persistence": lambda gpu: bool(get("PersistenceMode", gpu)),
    "mig": lambda gpu: bool(get("MigMode", gpu)[0]),
    "ecc": lambda gpu: bool(get("EccMode", gpu)[0]),
    "corrected_errors": _simple("TotalEccErrors", 0, 0),  # Error type, then volatile (0) or lifetime (1).
    "uncorrected_errors": _simple("TotalEccErrors", 1, 0),
    "lifetime_corrected_errors": _simple("TotalEccErrors", 0, 1),
    "lifetime_uncorrected_errors": _simple("TotalEccErrors", 1, 1),
    "recovery": _recovery,
    "remaps": _remaps,
    "unrepairable_memory": _unrepairable_memory,
    "retired_pages": lambda gpu: sum(len(get("RetiredPages", gpu, cause)) for cause in (0, 1)),
    "retirement_pending": lambda gpu: bool(get("RetiredPagesPendingStatus", gpu)),
    "sram_threshold_exceeded": _sram_threshold_exceeded,
    "inforom_valid": _inforom_valid,
    "pcie_max_generation": _simple("MaxPcieLinkGeneration"),
    "pcie_width": _simple("CurrPcieLinkWidth"),
    "pcie_max_width": _simple("MaxPcieLinkWidth"),
    "pcie_replays": _simple("PcieReplayCounter"),
    **LINK_READINGS,
    "power_limit_w": lambda gpu: get("EnforcedPowerLimit", gpu) / 1000,
    "default_power_limit_w": lambda gpu: get("PowerManagementDefaultLimit", gpu) / 1000,
    "temperature_c": _temperature,
    "slowdown_temperature_c": _simple("TemperatureThreshold", 1),
    "max_sm_clock_mhz": _simple("MaxClockInfo", _SM_CLOCK),
    "max_memory_clock_mhz": _simple("MaxClockInfo", _MEMORY_CLOCK),
    "clock_events": lambda gpu: _lasting(
        lambda: _clock_events(gpu), lambda bits: bits & sum(HARMFUL_CLOCK_EVENTS), lambda old, new: old & new
    ),
}
_ONLY_AT_REST = ("inforom_valid", "clock_events")  # The one reads the flash, and the other may wait.
_SAMPLE: dict[str, Callable[[Handle], Any]] = {
    "temperature_c": _temperature,
    "clock_events": _clock_events,
    "pcie_generation": _simple("CurrPcieLinkGeneration"),
    "pcie_width": _simple("CurrPcieLinkWidth"),
    "utilisation_percent": lambda gpu: get("UtilizationRates", gpu).gpu,
    "power_w": lambda gpu: get("PowerUsage", gpu) / 1000,
    "memory_used_bytes": lambda gpu: get("MemoryInfo", gpu).used,
    "sm_clock_mhz": _simple("ClockInfo", _SM_CLOCK),
    "memory_clock_mhz": _simple("ClockInfo", _MEMORY_CLOCK),
    "energy_mj": _simple("TotalEnergyConsumption"),
    "memory_temperature_c": _memory_temperature,
}


def _cuda_version() -> str | None:
    try:
        version = pynvml.nvmlSystemGetCudaDriverVersion()
    except pynvml.NVMLError:
        return None  # Only for the record: software.cuda tries CUDA itself.
    return f"{version // 1000}.{version % 1000 // 10}"


def start(root: Path) -> tuple[Driver, int]:
    """The driver, without its GPUs, and how many it counts. NVML answers for this machine, whatever the `root`."""
    try:
        pynvml.nvmlInit()
        return Driver(None, "", pynvml.nvmlSystemGetDriverVersion(), _cuda_version()), pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return Driver(_START_PROBLEMS.get(error.value, "broken"), str(error)), 0


def status(index: int, under_load: bool = False) -> GpuStatus:
    try:
        gpu = get("HandleByIndex", index)
    except pynvml.NVMLError as error:
        gap = gap_of(error)
        return GpuStatus(index, None if gap.kind == "no permission" else str(error), gaps={"uuid": gap})
    readings, gaps, lost = {}, {}, None
    for name, read in _STATUS.items():
        if under_load and name in _ONLY_AT_REST:
            continue
        try:
            readings[name] = read(gpu)
        except pynvml.NVMLError as error:
            gaps[name] = gap_of(error)
            if error.value in _LOST or (name == "uuid" and gaps[name].kind == "failed"):
                lost = str(error)
    return GpuStatus(index, lost, **readings, gaps=gaps)


def _handle(uuid: str) -> Handle:
    """The search by UUID may fail for every GPU once any is lost. That by index fails only for the lost one."""
    try:
        return get("HandleByUUID", uuid)
    except pynvml.NVMLError:
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):
                if get("UUID", gpu := get("HandleByIndex", index)) == uuid:
                    return gpu
        raise


def sample(uuids: list[str]) -> dict[str, GpuSample]:
    """What cannot be read stays None. The status that is taken after the loads says why."""
    samples = {}
    for uuid in uuids:
        readings = {}
        with contextlib.suppress(pynvml.NVMLError):
            gpu = _handle(uuid)
            for name, read in _SAMPLE.items():
                with contextlib.suppress(pynvml.NVMLError):
                    readings[name] = read(gpu)
        samples[uuid] = GpuSample(**readings)
    return samples


def _shares(gpu: Handle, pids: list[int]) -> dict[int, int | None]:
    """The driver's recent samples name only those that worked. If they name none of these, they say nothing."""
    if len(pids) < 2:
        return dict.fromkeys(pids)
    percents = dict.fromkeys(pids, 0)
    since_us = int((time.time() - _RECENT_S) * 1e6)  # The driver keeps samples that are many seconds old.
    with contextlib.suppress(pynvml.NVMLError):
        for entry in get("ProcessUtilization", gpu, since_us):
            if entry.pid in percents and entry.smUtil <= 100:
                percents[entry.pid] = max(percents[entry.pid], entry.smUtil)
    return dict(percents) if any(percents.values()) else dict.fromkeys(pids)


def users(uuids: list[str]) -> dict[str, dict[int, int | None]]:
    """The processes that compute on each GPU, with their use of it in percent. A GPU that cannot say is left out."""
    found = {}
    for uuid in uuids:
        with contextlib.suppress(pynvml.NVMLError):
            listed = either("ComputeRunningProcesses_v3", "ComputeRunningProcesses_v2", gpu := _handle(uuid))
            found[uuid] = _shares(gpu, [process.pid for process in listed])
    return found
