"""STREAM: McCalpin's own, and NVIDIA's for GPU memory."""

import re

from msgspec import Struct

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers import NUMBER, first, parser
from pytest_gpuaccept.parsers.lines import unread, without_prefixes

_KERNEL = re.compile(r"^.*\b(?:Copy|Scale|Add|Triad):[ \t]+\S.*", re.MULTILINE)
_ROW = re.compile(rf"(Copy|Scale|Add|Triad):[ \t]+({NUMBER})(?:[ \t]+{NUMBER}){{3}}")
_HEADER = re.compile(r"^[ \t]*Function[ \t].*Rate", re.MULTILINE)


class StreamRun(Struct, frozen=True):
    gb_per_s: dict[str, float]
    validated: bool | None  # None where it does not say.
    threads: int | None
    gpu: int | None  # The device, if the arrays were in GPU memory.
    damage: str | None
    array_bytes: int | None


def _gb_per_s(output: str) -> dict[str, float]:
    rows = sorted(_ROW.findall(output), key=lambda row: -float(row[1]))  # Of a kernel's rows, the slowest counts.
    per_gb = 1.0 if re.search(r"^[ \t]*Function.*GB/s", output, re.MULTILINE) else 1e3
    slowest = {kernel.lower(): float(rate) / per_gb for kernel, rate in rows}
    return {kernel: slowest[kernel] for kernel in ("copy", "scale", "add", "triad") if kernel in slowest}


def _validated(output: str) -> bool | None:
    if re.search("Failed Validation", output, re.IGNORECASE):
        return False
    return True if "Solution Validates" in output else None


def _damage(output: str, rates: dict[str, float], on_gpu: bool) -> str | None:
    if strange := [line for line in _KERNEL.findall(output) if not _ROW.search(line)]:
        return unread(strange)
    expected = (first(r"^STREAM tests:(.*)", output) or "copy scale add triad").lower().split()
    if not rates or set(expected) - set(rates):
        return "it is cut off: a kernel's row is missing"
    if not on_gpu and output.count("Solution Validates") < max(1, len(_HEADER.findall(output))):
        return "it is cut off: the line on validation is missing"
    return None


def _run(output: str) -> StreamRun:
    rates = _gb_per_s(output)
    on_gpu = "implementation in CUDA" in output or "supporting CUDA" in output or "Device Selected" in output
    threads = first(r"Number of Threads counted = (\d+)", output) or first(r"Threads requested = (\d+)", output)
    damage = _damage(output, rates, on_gpu)
    gpu = int(first(r"Device Selected (\d+)", output) or 0) if on_gpu else None
    mebibytes = first(rf"Memory per array = ({NUMBER}) MiB", output)
    array_bytes = int(float(mebibytes) * 2**20) if mebibytes else None
    return StreamRun(rates, _validated(output), int(threads) if threads else None, gpu, damage, array_bytes)


def _by_device(output: str) -> list[str]:
    """NVIDIA's STREAM may measure several GPUs below one banner."""
    banner, *devices = re.split(r"^(?= *Device Selected)", output, flags=re.MULTILINE)
    if not devices or _KERNEL.search(banner):
        return [banner, *devices]
    return [banner + devices[0], *devices[1:]]


@parser("STREAM")
def parse_stream(output: str) -> list[StreamRun]:
    before, *starts = re.split(r"^(?=STREAM version|NVIDIA-STREAM )", without_prefixes(output), flags=re.MULTILINE)
    if _HEADER.search(before) or "Device Selected" in before or (starts and _KERNEL.search(before)):
        starts.insert(0, before)
    if not starts:
        raise ParseError("not the output of STREAM. We read all that `stream` or NVIDIA's `stream_test` prints")
    return [_run(run) for start in starts for run in _by_device(start)]
