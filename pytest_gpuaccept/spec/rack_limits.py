"""The limits of allreduce between the trays of an NVL72 rack. See docs/methods/limits.md."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pytest_gpuaccept.spec.derived import ALLREDUCE
from pytest_gpuaccept.spec.limits import OF_A_PEAK, Limit, Shares, derive
from pytest_gpuaccept.spec.metrics import RACK_NIC_ALLREDUCE, RACK_NVLINK_ALLREDUCE

if TYPE_CHECKING:
    from pytest_gpuaccept.spec.sku import Sku

RACK_OF_NVLINKS = Shares(0.88, 0.75)
RACK_OF_INFINIBAND = Shares(0.85, 0.75)
_LEAST_MEASURED_TRAYS = 16
_FASTEST_MEASURED_GBIT_PER_S = 400
_MESSAGE_BYTES = 8 << 30


def _over_nvlink(sku: "Sku", trays: int) -> Limit | None:
    """The rate rises with the number of trays. Where none is published, they must do as well as one tray alone."""
    model = sku.gpu_model
    if model is None or not model.declared.nvlink_total or trays < _LEAST_MEASURED_TRAYS:
        alone = sku.limit(ALLREDUCE)
        return alone and replace(alone, source=f"that of one tray: {alone.source}", derived=True)
    origin = model.tree.find("nvlink_total").origin
    limit = derive(RACK_NVLINK_ALLREDUCE, model.declared.nvlink_total, RACK_OF_NVLINKS, "the NVLinks' peak", origin)
    return replace(limit, size_bytes=_MESSAGE_BYTES)


def _over_nics(sku: "Sku") -> Limit | None:
    nics = sku.declared.nics
    if not nics.count or not nics.rate:
        return None
    rate = min(nics.rate, _FASTEST_MEASURED_GBIT_PER_S)
    shares = RACK_OF_INFINIBAND if nics.kind == "infiniband" else OF_A_PEAK
    what, origin = f"the rate of {nics.count} NICs at {rate:g} Gb/s", sku.origin("nics.rate")
    limit = derive(RACK_NIC_ALLREDUCE, nics.count * rate / 8, shares, what, origin, firm=nics.kind != "ethernet")
    return replace(limit, size_bytes=_MESSAGE_BYTES)


def of_found_nics(rates_gbit_per_s: Sequence[float]) -> Limit:
    """Where no SKU declares the NICs. Some of those found may be for storage, so it only warns."""
    peak = sum(min(rate, _FASTEST_MEASURED_GBIT_PER_S) for rate in rates_gbit_per_s) / 8
    what = f"the rate of {len(rates_gbit_per_s)} NICs that were found"
    return derive(RACK_NIC_ALLREDUCE, peak, OF_A_PEAK, what, "the node's record", firm=False)


def derived(sku: "Sku", metric: str, trays: int) -> Limit | None:
    if metric == RACK_NVLINK_ALLREDUCE:
        return _over_nvlink(sku, trays)
    return _over_nics(sku) if metric == RACK_NIC_ALLREDUCE else None
