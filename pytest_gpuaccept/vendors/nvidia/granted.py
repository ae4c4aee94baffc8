"""Which of NVIDIA's GPUs a process was granted."""

import re

from pytest_gpuaccept.core.facts import GpuStatus, Node

VISIBLE, ORDER, BUS_ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PCI_BUS_ID"
_MAJOR = 195  # Of the device files.


def by_cgroup(rules: str) -> int | None:
    if re.search(rf"^a|^c {_MAJOR}:\* r", rules, re.MULTILINE):
        return None
    return sum(int(minor) < 254 for minor in re.findall(rf"^c {_MAJOR}:(\d+) r", rules, re.MULTILINE))


def _named_by(entry: str, gpus: list[GpuStatus]) -> GpuStatus | None:
    """The GPU with that number, or the only one whose UUID starts that way."""
    if entry.isdecimal():
        return gpus[int(entry)] if int(entry) < len(gpus) else None
    named = [gpu for gpu in gpus if entry.startswith("GPU-") and (gpu.uuid or "").startswith(entry)]
    return named[0] if len(named) == 1 else None


def _numbers_are_ambiguous(node: Node, gpus: list[GpuStatus]) -> bool:
    """Among different GPUs CUDA counts the fastest first, so a number does not say which one is meant."""
    kinds = {gpu.device_id or gpu.product for gpu in gpus}
    return len(kinds) > 1 and node.allocation.selection.get(ORDER) != BUS_ORDER


def by_cuda(node: Node) -> set[str | None] | None:
    """The UUIDs that CUDA_VISIBLE_DEVICES leaves, read as CUDA reads it. None if it is not set."""
    if (value := node.allocation.selection.get(VISIBLE)) is None:
        return None
    gpus = [gpu for gpu in node.driver.gpus if gpu.uuid]
    granted: list[GpuStatus] = []
    for entry in map(str.strip, value.split(",")):
        if entry.startswith("MIG-"):
            return {gpu.uuid for gpu in gpus if gpu.mig}
        if (chosen := _named_by(entry, gpus)) is None:
            break
        if chosen in granted:
            return set()
        granted.append(chosen)
    picks_some_by_number = re.match(r"\s*\d", value) and len(granted) < len(gpus)
    if picks_some_by_number and _numbers_are_ambiguous(node, gpus):
        return set()
    return {gpu.uuid for gpu in granted}
