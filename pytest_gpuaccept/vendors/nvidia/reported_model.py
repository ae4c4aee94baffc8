"""A GPU of a model that is not shipped: its peaks, and wide limits, from what the driver reports of it."""

from pathlib import Path
from typing import NamedTuple

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.spec.gpu_model import GpuModel, GpuModelFile
from pytest_gpuaccept.spec.limits import Limit, Shares, derive
from pytest_gpuaccept.spec.metrics import BURSTS
from pytest_gpuaccept.spec.values import Bandwidth
from pytest_gpuaccept.spec.yamlfile import Tree
from pytest_gpuaccept.vendors.nvidia.cuda import precisions

# Shares of peaks at the maximum clock. docs/methods/limits.md has what the shipped models reach of theirs.
MATMUL, MEMORY = Shares(0.45, 0.38), Shares(0.6, 0.5)
FP32_OF_A_GRAPHICS_CHIP = Shares(0.22, 0.16)  # Its power cap holds so many cores far below their peak.
_ORIGIN = Tree({}, Path("NVML"), 0)
_WHAT = "the peak by what this GPU reports, since its model is not shipped"


class Generation(NamedTuple):
    """What one SM does in a clock: the least among the products of a compute capability, by their datasheets."""

    cores: int
    fp64_cores: int
    fp16_operations: int  # Of its tensor cores, dense, adding in fp32. tf32 has half as many, and fp8 twice.
    nvlink_gb_per_s: float
    fp32_shares: Shares = MATMUL


GENERATIONS = {
    (6, 0): Generation(64, 32, 0, 20),
    (6, 1): Generation(128, 4, 0, 20, FP32_OF_A_GRAPHICS_CHIP),
    (7, 0): Generation(64, 32, 1024, 25),
    (7, 5): Generation(64, 2, 0, 25, FP32_OF_A_GRAPHICS_CHIP),  # The GTX 16 series has no tensor cores.
    (8, 0): Generation(64, 32, 2048, 25),
    (9, 0): Generation(128, 2, 960, 25),  # The H20 has a quarter of the H100's, and like the H800 almost no fp64.
    (10, 0): Generation(128, 64, 8192, 50),
    (10, 3): Generation(128, 2, 8192, 50),
}
_ANY_OTHER = Generation(128, 2, 512, 14, FP32_OF_A_GRAPHICS_CHIP)
"""8.6, 8.9 and 12.0, where GeForce cards have half the others' tensor rate. It stands in for newer ones too."""


def _matmul_peaks(status: GpuStatus, generation: Generation) -> dict[str, float]:
    """By precision, in TFLOPS."""
    if not (status.cores and status.max_sm_clock_mhz and status.capability):
        return {}
    tensor = generation.fp16_operations
    operations = {"fp64": 2 * generation.fp64_cores, "fp32": 2 * generation.cores}
    operations |= {"tf32": tensor // 2, "fp16": tensor, "bf16": tensor, "fp8": 2 * tensor}
    clocks_per_s = status.cores / generation.cores * status.max_sm_clock_mhz * 1e6
    return {
        precision: count * clocks_per_s / 1e12
        for precision, count in operations.items()
        if count and precision in precisions(status.capability)
    }


def _limit(metric: str, peak: float, shares: Shares) -> Limit:
    return derive(metric, peak, shares, _WHAT, _ORIGIN.origin)


def reported_model(status: GpuStatus) -> GpuModel:
    """Its peaks are lower bounds, so it is only good for limits."""
    generation = GENERATIONS.get(status.capability or (0, 0), _ANY_OTHER)
    peaks: dict[str, float] = {}
    limits: dict[str, Limit | None] = {}
    for precision, peak in _matmul_peaks(status, generation).items():
        peaks[f"matmul.{precision}"] = peak
        shares = generation.fp32_shares if precision == "fp32" else MATMUL
        limits |= {metric: _limit(metric, peak, shares) for metric in (f"matmul.{precision}", BURSTS[precision])}
    if peak_of_fp16 := peaks.get("matmul.fp16"):
        limits["burn_in.matmul"] = _limit("burn_in.matmul", peak_of_fp16, MATMUL)
    if status.memory_bus_bits and status.max_memory_clock_mhz:
        peak = peaks["gpu.memory.triad"] = 2 * status.max_memory_clock_mhz * status.memory_bus_bits / 8 / 1000
        limits |= {metric: _limit(metric, peak, MEMORY) for metric in ("gpu.memory.triad", "burn_in.memory")}
    c2c = sum(filter(None, status.c2c_links or ()))
    declared = GpuModelFile(
        name=status.product or "unknown",
        capped_in_burst=True,  # It may be.
        c2c=Bandwidth(c2c) if c2c else None,
        nvlink_rate=Bandwidth(generation.nvlink_gb_per_s),
        nvlinks=len(status.nvlinks) if c2c and status.nvlinks else None,  # Only a module is known to be on a board.
        nvlink_peers=3,  # Where NVML does not tell: as on a board of four, which gives the lowest limit.
    )
    return GpuModel(declared, _ORIGIN, peaks, limits)
