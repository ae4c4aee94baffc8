"""Whose GPUs a node's files are about. The advice follows from that."""

import contextlib
from collections.abc import Iterator, Sequence

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.vendor import DEFAULT_VENDOR, VENDORS, vendors
from pytest_gpuaccept.importing.reading.forms import BUG_REPORT, NCCL_TESTS
from pytest_gpuaccept.importing.reading.not_read import VENDOR_OF
from pytest_gpuaccept.importing.shares import Share
from pytest_gpuaccept.parsers.lspci import lspci_outputs, parse_lspci
from pytest_gpuaccept.parsers.nccl_log import is_rccl
from pytest_gpuaccept.spec.sku import Sku

_NVIDIA, _AMD = "nvidia", "amd"
_NVIDIAS_TOOLS = frozenset((BUG_REPORT, "nvidia-smi", "dcgm", "nvbandwidth", "gpu-burn"))


def _by_tools(shares: Sequence[Share]) -> Iterator[str]:
    for share in shares:
        if not _NVIDIAS_TOOLS.isdisjoint(share.tools):
            yield _NVIDIA
        for output in share.outputs:
            if output.tool == NCCL_TESTS and is_rccl(output.text):
                yield _AMD
            elif output.tool == "lspci":
                with contextlib.suppress(ParseError):
                    bus = parse_lspci(lspci_outputs(output.text)[0])
                    yield from (vendor.name for vendor in vendors() if any(map(vendor.is_gpu, bus)))


def _by_drivers(shares: Sequence[Share]) -> Iterator[str]:
    """An image may hold NVIDIA's driver, which then says that it found no GPU."""
    yield from (VENDOR_OF[tool] for share in shares for tool in share.not_read)
    for log in (reading.log for share in shares for reading in share.readings if reading.log):
        found_none = any(event.kind == "no-gpu" for event in log.events.values())
        yield from log.vendors - {_NVIDIA} if found_none else log.vendors


def vendor_of(shares: Sequence[Share], sku: Sku | None) -> str:
    """A log and AMD's tools count last, since they also show a desktop's graphics. The SKU breaks a tie."""
    expected = [sku.vendor.name] if sku and sku.vendor else []
    for shown in (set(_by_tools(shares)), set(expected), set(_by_drivers(shares))):
        if shown:
            return next(name for name in (*expected, *VENDORS) if name in shown)
    return DEFAULT_VENDOR
