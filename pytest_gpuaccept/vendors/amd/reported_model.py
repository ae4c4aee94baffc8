"""A GPU of a model that is not shipped: its peaks, from what the driver reports of it. The limits follow from them."""

from pathlib import Path
from typing import NamedTuple

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.spec.gpu_model import GpuModel, GpuModelFile
from pytest_gpuaccept.spec.limits import OwnShares
from pytest_gpuaccept.spec.values import Bandwidth, Size, VendorName
from pytest_gpuaccept.spec.yamlfile import Tree

SHARES = OwnShares(matmul=0.38, memory=0.65, pair=0.68, collective=0.65)  # docs/methods/limits.md has their figures.
_CORES_OF_A_UNIT = 64


class Generation(NamedTuple):
    """The least among the products of a target. The driver reports neither the memory's rate nor the links'."""

    operations: dict[str, int]  # Of one compute unit in a clock.
    memory_gb_per_s: float
    link_gb_per_s: float


_GENERATIONS = {
    "gfx908": Generation({"fp64": 64, "fp32": 256, "fp16": 1024, "bf16": 512}, 1200, 36),
    "gfx90a": Generation({"fp64": 128, "fp32": 256, "fp16": 1024, "bf16": 1024}, 1600, 50),
}
_LATER = Generation({"fp64": 128, "fp32": 256, "fp16": 2048, "bf16": 2048, "fp8": 4096}, 4000, 64)


def reported_model(status: GpuStatus) -> GpuModel:
    """Its peaks are lower bounds, so it is only good for limits."""
    generation, peaks = _GENERATIONS.get(status.target or "", _LATER), {}
    if status.target and status.cores and status.max_sm_clock_mhz:
        clocks_per_s = status.cores / _CORES_OF_A_UNIT * status.max_sm_clock_mhz * 1e6
        peaks = {f"matmul.{name}": count * clocks_per_s / 1e12 for name, count in generation.operations.items()}
        peaks["gpu.memory.triad"] = generation.memory_gb_per_s
    declared = GpuModelFile(
        name=status.product or "unknown",
        vendor=VendorName(status.vendor),
        cache=Size(256 << 20),
        capped_in_burst=True,  # It may be.
        nvlink_rate=Bandwidth(generation.link_gb_per_s),
        unsourced=("peaks.matmul.fp64",),  # A product may have had its fp64 cut down.
    )
    return GpuModel(declared, Tree({}, Path("amdgpu"), 0), peaks, {})
