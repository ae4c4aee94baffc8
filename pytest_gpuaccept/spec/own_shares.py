"""The derived limits of a vendor that has shares of its own. docs/methods/limits.md gives the figures behind them."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from pytest_gpuaccept.spec.derived import ALLREDUCE, FROM_LINKS, PAIRS, Links, through_the_host
from pytest_gpuaccept.spec.limits import (
    OF_A_MAKERS_PROGRAM,
    OF_ANOTHER_METHOD,
    WIDE,
    Limit,
    OwnShares,
    Shares,
    derive,
    share_of,
)
from pytest_gpuaccept.spec.metrics import peak_key

if TYPE_CHECKING:
    from pytest_gpuaccept.spec.gpu_model import GpuModel


def _of_a_peak(metric: str, peak: float, least: float, margins: Shares, what: str, origin: str, firm: bool) -> Limit:
    """`least` is the share of the peak that a healthy GPU reaches."""
    shares = Shares(round(least * margins.warn, 2), round(least * margins.fail, 2))
    limit = derive(metric, peak, shares, f"{what}; {WIDE}", origin, firm=firm)
    return replace(limit, reference=share_of(peak, least))


def _of_one_gpu(model: "GpuModel", metric: str, shares: OwnShares) -> Limit | None:
    key = peak_key(metric)
    if key in model.limits and metric.startswith("burn_in."):
        same_load = model.limits[key]
        return same_load and replace(same_load, source=f"derived: as {key} ({same_load.source})", derived=True)
    if key == "matmul.tf32" or (peak := model.peak(metric)) is None:  # torch may run tf32 as fp32.
        return None
    least = shares.memory if key == "gpu.memory.triad" else shares.matmul
    what = "its peak" if model.declared.pci_ids else "the peak of such a GPU, whose model is not shipped"
    what += f", going by {model.vendor.maker}'s other figures"
    firm = model.has_firm_peak(metric) and key != "matmul.fp8"  # Some releases have no fast kernel for fp8.
    return _of_a_peak(metric, peak, least, OF_A_MAKERS_PROGRAM, what, model.origin_of_peak(metric), firm)


def _between_gpus(model: "GpuModel", metric: str, links: Links, shares: OwnShares) -> Limit | None:
    """One link counts for each peer, and only the links among the GPUs that are judged."""
    rate, peers = model.declared.nvlink_rate, min(links.nvlinks, links.peers or links.nvlinks)
    others = links.gpus - 1 if links.gpus else peers
    if not (rate and peers and others):
        return None
    if peers < others and metric != "p2p.fastest":
        return through_the_host(model, metric, links)
    count, least = (1, shares.pair) if metric in PAIRS else (others, shares.collective)
    is_published = model.is_full_mesh and metric in (*PAIRS, ALLREDUCE)
    margins = OF_ANOTHER_METHOD if is_published else OF_A_MAKERS_PROGRAM
    what = f"the peak of {count} {model.vendor.link}{'s' if count > 1 else ''}"
    origin, firm = model.tree.find("nvlink_rate").origin, model.is_firm("nvlink_rate")
    return _of_a_peak(metric, count * rate, least, margins, what, origin, firm)


def limit_of(model: "GpuModel", metric: str, links: Links, shares: OwnShares) -> Limit | None:
    return _between_gpus(model, metric, links, shares) if metric in FROM_LINKS else _of_one_gpu(model, metric, shares)
