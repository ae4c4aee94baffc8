"""What NVML says of a healthy simulated GPU at rest."""

import uuid
from collections.abc import Sequence
from itertools import cycle
from typing import Any

from pytest_gpuaccept.spec.sku import Sku

_MEMORY_BUS_BITS = 5120
_BLACKWELL = (10, 0)
_WITH_HBM = ((6, 0), (7, 0), (8, 0), (9, 0), (10, 0), (10, 3))  # By compute capability.
MEMORY_TEMPERATURE = "Field:82"
_GPU_END, _SWITCH_END = 0, 2
_MOST_NVLINKS = 18
_NO_BIT_ERRORS = 15 << 8 | 255
_OLDER_NVLINK_COUNTERS = {f"NvLinkErrorCounter:{counter}": 0 for counter in range(3)}
_NVLINK_5_FIELDS = {f"Field:{field}": 0 for field in (*range(206, 216), 219, 221)}
_NVLINK_5_FIELDS |= {"Field:220": _NO_BIT_ERRORS, "Field:222": _NO_BIT_ERRORS}
# As a GB200 gives it: bandwidth, routes and access all "false", which is 2.
HEALTHY_FABRIC = {"state": 3, "status": 0, "healthMask": 0b10_10_10_10, "healthSummary": 1}


def designed_link(sku: Sku) -> tuple[int, int]:
    assert sku.gpu_model
    gpus, model = sku.declared.gpus, sku.gpu_model.declared
    return gpus.pcie_generation or model.pcie_generation or 5, gpus.pcie_width or model.pcie_width or 16


def is_switched(sku: Sku) -> bool:
    """Where the SKU does not say: a full board of eight, or a Grace Blackwell tray of four."""
    gpus = sku.declared.gpus
    if gpus.nvswitch is not None or sku.gpu_model is None:
        return bool(gpus.nvswitch)
    model = sku.gpu_model.declared
    if (model.nvlinks or 0) < 12:
        return False
    if model.c2c:
        return _capability(sku) >= _BLACKWELL and (gpus.count or 0) >= 4
    return (gpus.count or 0) >= 8


def shows_switch_on_bus(sku: Sku) -> bool:
    return is_switched(sku) and _capability(sku) < _BLACKWELL


def runs_fabric_manager(sku: Sku) -> bool:
    """A Grace tray's switches are in other trays, and so is their manager."""
    return is_switched(sku) and not (sku.gpu_model and sku.gpu_model.declared.c2c)


def _capability(sku: Sku) -> tuple[int, int]:
    declared = sku.gpu_model.declared.capability if sku.gpu_model else None
    return declared.pair if declared else (8, 0)


def nvlink_table(up: int, of: int) -> dict[str, Any]:
    return {f"NvLinkState:{link}": int(link < up) for link in range(of)}


def _peers(sku: Sku, index: int, count: int) -> list[int]:
    """Of a GPU with no switch: all others on a board of four, those of a hybrid cube mesh, or its bridge's."""
    assert sku.gpu_model
    peers = sku.gpu_model.nvlink_peers(count)
    if is_switched(sku):
        return []
    if count == peers + 1:
        return [other for other in range(count) if other != index]
    if (count, peers) == (8, 4):
        return [index ^ bits for bits in (3, 4, 1, 2)]
    return [index ^ 1] if peers == 1 and count % 2 == 0 else []


def far_ends(sku: Sku, index: int, addresses: Sequence[str]) -> dict[str, Any]:
    ends = [{"busId": addresses[peer].upper().zfill(16)} for peer in _peers(sku, index, len(addresses))]
    return {f"NvLinkRemotePciInfo:{link}": end for link, end in zip(range(_MOST_NVLINKS), cycle(ends))}


def identity(sku: Sku, index: int, seed: str) -> dict[str, str]:
    """A GPU's UUID and serial."""
    unique = uuid.uuid5(uuid.NAMESPACE_OID, f"{seed}{sku.name} {index}")
    return {"UUID": f"GPU-{unique}", "Serial": f"SIM{unique.int % 10**10 if seed else index:010}"}


def _optional_features(sku: Sku) -> dict[str, Any]:
    """What only some models answer."""
    assert sku.gpu_model
    model, capability = sku.gpu_model.declared, _capability(sku)
    table: dict[str, Any] = {}
    if capability in _WITH_HBM:
        table[MEMORY_TEMPERATURE] = 37
    if model.ecc:
        table |= {"EccMode": [1, 1], "TotalEccErrors": 0}
        if capability >= (8, 0):
            table |= {"RemappedRows": [0, 0, 0, 0], "SramEccErrorStatus": {"bThresholdExceeded": 0}, "MigMode": [0, 0]}
        else:
            table |= {"RetiredPages": [], "RetiredPagesPendingStatus": 0}
    if capability >= (9, 0) and is_switched(sku):
        table["GpuFabricInfoV"] = HEALTHY_FABRIC if capability >= _BLACKWELL else {"state": 3, "status": 0}
    if capability >= _BLACKWELL and model.ecc:
        table["UnrepairableMemoryFlag"] = {"version": 0}  # As nvml.h lays it out: the flag is the first word.
    if model.c2c:
        table |= {"Field:170": 5 if capability >= _BLACKWELL else 10, "Field:171": 1, "Field:172": 44712}
        table |= {f"Field:{field}": 0 for field in (231, 232, 233)}
    return table


def idle_table(sku: Sku, address: str) -> dict[str, Any]:
    assert sku.gpu_model
    model, gpus = sku.gpu_model.declared, sku.declared.gpus
    capability, (generation, width) = _capability(sku), designed_link(sku)
    links = gpus.nvlinks if gpus.nvlinks is not None else model.nvlinks or 0
    memory, milliwatts = int(model.memory or 96 << 30), int((model.power or 600) * 1000)
    peaks, mhz = sku.gpu_model.peaks, int(model.rated_clock or 1500)
    memory_mhz = round(peaks.get("gpu.memory.triad", 1555) * 1000 * 8 / 2 / _MEMORY_BUS_BITS)
    table: dict[str, Any] = {
        "PciInfo": {"busId": address.upper().zfill(16), "pciDeviceId": int(model.pci_ids[0], 16) << 16 | 0x10DE},
        "Name": model.product,
        "VbiosVersion": "92.00.45.00.03",
        "CudaComputeCapability": list(capability),
        "MemoryInfo": {"total": memory, "used": 500 << 20, "free": memory - (500 << 20)},
        "UtilizationRates": {"gpu": 0},
        "ComputeRunningProcesses": [],
        "GraphicsRunningProcesses": [],
        "PersistenceMode": 1,
        "ValidateInforom": [],
        "Field:230": 0,
        "MaxPcieLinkGeneration": generation,
        "CurrPcieLinkGeneration": generation,
        "MaxPcieLinkWidth": model.pcie_width or 16,
        "CurrPcieLinkWidth": width,
        "PcieReplayCounter": 0,
        "EnforcedPowerLimit": milliwatts,
        "PowerManagementDefaultLimit": milliwatts,
        "Temperature": 33,
        "TemperatureV": {"temperature": 33},
        "TemperatureThreshold": 89,
        "NumGpuCores": round(peaks.get("matmul.fp32", 30) * 1e6 / 2 / mhz),
        "MemoryBusWidth": _MEMORY_BUS_BITS,
        "MaxClockInfo": mhz,
        "MaxClockInfo:2": memory_mhz,
        "ClockInfo:1": 210,
        "ClockInfo:2": memory_mhz,
        "PowerUsage": milliwatts // 7,
        "TotalEnergyConsumption": {"resets_s": []},
        "CurrentClocksEventReasons": 1,
        "CurrentClocksThrottleReasons": 1,
        **nvlink_table(links, links),
        "NvLinkRemoteDeviceType": _SWITCH_END if is_switched(sku) else _GPU_END,
        **(_NVLINK_5_FIELDS if capability >= _BLACKWELL else _OLDER_NVLINK_COUNTERS),
    }
    return table | _optional_features(sku)
