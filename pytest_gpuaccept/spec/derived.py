"""The limits of a GPU model that its file does not state. See docs/methods/limits.md."""

import math
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.spec.limits import OF_A_PEAK, OF_ANOTHER_METHOD, OF_FEW_MACHINES, Limit, Shares, derive
from pytest_gpuaccept.spec.metrics import BURSTS, COLLECTIVES, PRECISIONS

if TYPE_CHECKING:
    from pytest_gpuaccept.spec.gpu_model import GpuModel

OF_ANOTHER_PRECISION = Shares(0.75, 0.6)
LONG_OF_A_BURST, LONG_OF_A_BURST_AT_LOW_POWER = Shares(0.7, 0.62), Shares(0.5, 0.4)
BURN_IN_OF_A_TRIAD = Shares(0.75, 0.65)
OF_A_DECLARED_LINK = Shares(0.56, 0.48)
OF_A_FOUND_LINK = Shares(0.56, 0.36)  # A link of the generation before may lie above the GPU's switch.
PAIR_OF_NVLINKS = Shares(0.7, 0.6)
ALLREDUCE_OF_A_SWITCH, OTHERS_OF_A_SWITCH = Shares(0.7, 0.66), Shares(0.58, 0.47)
ALLREDUCE_OF_NVLINKS, OTHERS_OF_NVLINKS = Shares(0.55, 0.45), Shares(0.48, 0.38)
COLLECTIVE_OF_THE_HOST_LINK = Shares(0.3, 0.15)

HOST_COPIES = ("pcie.h2d", "pcie.d2h", "pcie.bidirectional")
PAIRS = ("p2p.fastest", "p2p.slowest")
ALLREDUCE = "nccl.allreduce.busbw"
OVER_ALL_GPUS = ("burn_in.allreduce", *(f"nccl.{name}.busbw" for name in COLLECTIVES))
FROM_LINKS = (*HOST_COPIES, *PAIRS, *OVER_ALL_GPUS)
_LONG_LOADS = {f"matmul.{precision}": precision for precision in PRECISIONS} | {"burn_in.matmul": "fp16"}
_NEWEST_MEASURED_GENERATION = 5  # The published copies of Gen6 GPUs all went through Gen5 hosts.
_SWITCH_MESSAGE_BYTES = 8 << 30
_LEAST_GPUS_TO_FILL_A_SWITCH = 4
_LARGEST_FULL_MESH = 4  # Without a switch, no more GPUs than these all reach each other directly.


class Links(NamedTuple):
    """How a GPU is attached: to the host, and to the others among the node's `gpus`."""

    generation: int | None = None
    width: int | None = None
    generation_declared: bool = False
    nvlinks: int = 0  # Those that are up.
    nvswitch: bool = False
    gpus: int | None = None
    peers: int | None = None  # How many devices its NVLinks lead to, if the driver tells.
    of_the_host: Limit | None = None  # For copies, where the SKU is silent on a host that a shipped one describes.


UNKNOWN_LINKS = Links()


_TWINS = {BURSTS["fp16"]: BURSTS["bf16"], BURSTS["bf16"]: BURSTS["fp16"]}  # The same units multiply both.


def _no_sharper_than(limit: Limit, shares: Shares) -> Shares:
    """A card that reaches its cap within a burst fails far below its reference. So must what follows from that."""
    assert limit.reference
    return Shares(shares.warn, min(shares.fail, round((limit.min or limit.reference) / limit.reference, 2)))


def _of_the_peak(model: "GpuModel", metric: str) -> Limit | None:
    """By the share of its peak that the nearest published figure is, or else by the bare peak."""
    if (peak := model.peak(metric)) is None:
        return None
    origin, firm = model.origin_of_peak(metric), model.has_firm_peak(metric)
    nearest = [(model, _TWINS[metric], OF_ANOTHER_METHOD)] if metric in _TWINS else []
    nearest += [(relative, metric, OF_ANOTHER_METHOD) for relative in model.relatives]
    if metric in BURSTS.values():
        models = (model, *model.relatives)
        nearest += [(each, BURSTS[half], OF_ANOTHER_PRECISION) for each in models for half in ("fp16", "bf16")]
    for measured, its_metric, shares in nearest:
        limit, its_peak = measured.limits.get(its_metric), measured.peak(its_metric)
        if limit and limit.reference and its_peak:
            share = min(1.0, limit.reference / its_peak)
            what = f"the {share:.0%} of the peak that {measured.name} reaches in {its_metric}"
            derived = derive(metric, share * peak, _no_sharper_than(limit, shares), what, origin, firm=firm)
            return replace(derived, reference=share * peak)
    shares = OF_A_PEAK
    if metric != "gpu.memory.triad" and model.is_low_power:
        shares = Shares(OF_A_PEAK.warn / 2, OF_A_PEAK.fail / 2)
    return derive(metric, peak, shares, "the datasheet peak", origin, firm=firm)


def _of_a_shorter_load(model: "GpuModel", metric: str, shorter: str, shares: Shares) -> Limit | None:
    short = model.limit(shorter)
    if short and short.reference:
        if shares == LONG_OF_A_BURST:
            scale = _no_sharper_than(short, OF_FEW_MACHINES).fail / OF_FEW_MACHINES.fail
            shares = Shares(round(scale * shares.warn, 2), round(scale * shares.fail, 2))
        return derive(metric, short.reference, shares, f"a healthy {shorter}", short.origin, firm=short.min is not None)
    return _of_the_peak(model, metric)


def _host_link(model: "GpuModel", links: Links) -> tuple[float | None, str]:
    """Its peak in one direction, and the key of the model's file that it rests on."""
    generation = links.generation or model.declared.pcie_generation
    if generation and not links.generation_declared:
        generation = min(generation, _NEWEST_MEASURED_GENERATION)
    return model.link_peak(generation, links.width), "c2c" if model.declared.c2c else "pcie_generation"


def _host_copy(model: "GpuModel", metric: str, links: Links) -> Limit | None:
    """Copying both ways is held to one direction's peak: many healthy hosts manage little more."""
    peak, key = _host_link(model, links)
    if peak is None:
        return None
    shares, what = OF_A_DECLARED_LINK, "the link's peak"
    if not links.generation_declared and not model.declared.c2c:
        shares, what = OF_A_FOUND_LINK, "the peak of the GPU's own link (declare a slower one in a SKU file)"
    limit = derive(metric, peak, shares, what, model.tree.find(key).origin, firm=model.is_firm(key))
    return min(filter(None, (limit, links.of_the_host)), key=lambda each: each.warn or 0)


def _reaches_all(model: "GpuModel", links: Links) -> bool:
    """Whether NVLinks join all the GPUs of a node with no switch. A bridge is known to join only two."""
    peers = links.peers or (1 if model.is_bridged else model.nvlink_peers(links.gpus))
    is_mesh = not model.is_bridged and peers > 1
    return is_mesh or (links.gpus or math.inf) <= peers + 1


def _pair(model: "GpuModel", metric: str, links: Links) -> Limit | None:
    nvlinks = links.nvlinks
    if not links.nvswitch:
        peers = links.peers or model.nvlink_peers(links.gpus)
        if metric == "p2p.fastest":
            nvlinks = math.ceil(nvlinks / peers)
        elif _reaches_all(model, links) and (links.gpus or math.inf) <= min(peers + 1, _LARGEST_FULL_MESH):
            nvlinks //= peers
        else:
            return None  # Some pairs go through the host.
    return _of_nvlinks(model, metric, nvlinks, links, PAIR_OF_NVLINKS)


def _collective(model: "GpuModel", metric: str, links: Links) -> Limit | None:
    gpus = links.gpus or _LEAST_GPUS_TO_FILL_A_SWITCH
    if links.nvswitch and gpus >= _LEAST_GPUS_TO_FILL_A_SWITCH:
        if metric != ALLREDUCE:
            return _of_nvlinks(model, metric, links.nvlinks, links, OTHERS_OF_A_SWITCH)
        limit = _of_nvlinks(model, metric, links.nvlinks, links, ALLREDUCE_OF_A_SWITCH)
        return limit and replace(limit, size_bytes=_SWITCH_MESSAGE_BYTES)
    shares = ALLREDUCE_OF_NVLINKS if metric == ALLREDUCE else OTHERS_OF_NVLINKS
    if links.nvswitch:
        return _of_nvlinks(model, metric, links.nvlinks, links, shares)
    peers = links.peers or model.nvlink_peers(gpus)
    if _reaches_all(model, links._replace(gpus=gpus)):
        if metric == "nccl.alltoall.busbw" and gpus > _LARGEST_FULL_MESH:
            return None  # Much of it takes two hops, and no figure is published.
        return _of_nvlinks(model, metric, links.nvlinks * min(gpus - 1, peers) / peers, links, shares)
    return through_the_host(model, metric, links)


def through_the_host(model: "GpuModel", metric: str, links: Links) -> Limit | None:
    """A collective among GPUs that their links do not all join."""
    peak, key = _host_link(model, links)
    if metric != ALLREDUCE or peak is None:
        return None
    what = "the host link, which joins the bridged groups"
    return derive(metric, peak, COLLECTIVE_OF_THE_HOST_LINK, what, model.tree.find(key).origin)


def _of_nvlinks(model: "GpuModel", metric: str, nvlinks: float, links: Links, shares: Shares) -> Limit | None:
    declared = model.declared
    if declared.nvlink_rate:
        key, peak = "nvlink_rate", nvlinks * declared.nvlink_rate
    elif declared.nvlink_total:
        key, peak = "nvlink_total", nvlinks * declared.nvlink_total / (declared.nvlinks or links.nvlinks)
    else:
        return None
    if not peak:
        return None
    what = f"the peak of {nvlinks:.3g} {model.vendor.link}s"
    return derive(metric, peak, shares, what, model.tree.find(key).origin, firm=model.is_firm(key))


def limit_of(model: "GpuModel", metric: str, links: Links) -> Limit | None:
    if metric in HOST_COPIES:
        return _host_copy(model, metric, links)
    if metric in FROM_LINKS:
        if not links.nvlinks or links.gpus == 1:
            return None
        return _pair(model, metric, links) if metric in PAIRS else _collective(model, metric, links)
    if metric in _LONG_LOADS:
        shares = LONG_OF_A_BURST_AT_LOW_POWER if model.is_low_power else LONG_OF_A_BURST
        return _of_a_shorter_load(model, metric, BURSTS[_LONG_LOADS[metric]], shares)
    if metric == "burn_in.memory":
        return _of_a_shorter_load(model, metric, "gpu.memory.triad", BURN_IN_OF_A_TRIAD)
    return _of_the_peak(model, metric)
