"""The limits of nccl-tests across nodes, where the SKU has none. See docs/methods/limits.md."""

from msgspec.structs import replace

from pytest_gpuaccept.spec.limits import Limit, Shares, derive, share_of
from pytest_gpuaccept.spec.metrics import FABRIC_BUSBW
from pytest_gpuaccept.spec.sku import Sku

OVER_ALL_NICS = ("allreduce", "allgather", "reducescatter", "broadcast", "reduce")
RING_OF_ALLREDUCE = 0.85
# Of one GPU's share of the NICs: on two nodes, and on more. These go from GPU to GPU, and not around a ring.
_OF_ONE_NIC = {
    "alltoall": (Shares(0.6, 0.4), Shares(0.4, 0.25)),
    "gather": (Shares(0.6, 0.4), Shares(0.4, 0.25)),
    "scatter": (Shares(0.6, 0.4), Shares(0.4, 0.25)),
    "sendrecv": (Shares(0.5, 0.2), Shares(0.25, 0.15)),
}
_FASTEST_MEASURED_GBIT_PER_S = 400
_UNMEASURED_KINDS = ("efa", "ethernet")


def _scaled(limit: Limit, share: float, what: str) -> Limit:
    least, warn = (bound and share_of(bound, share) for bound in (limit.min, limit.warn))
    source = f"derived: {share:.0%} of {what} ({limit.source})"
    return Limit(limit.unit, source, limit.origin, min=least, warn=warn, size_bytes=limit.size_bytes, derived=True)


def _of_a_ring(sku: Sku, allreduce: Limit) -> Limit:
    """Allreduce can beat the NICs' rate where a switch adds up the data. The others cannot."""
    return min(filter(None, (allreduce, sku.over_the_nics())), key=lambda limit: limit.bound or 0)


def _of_one_nic(sku: Sku, collective: str, nodes: int, allreduce: Limit, firm: bool) -> Limit | None:
    nics, gpus, by_nics = sku.declared.nics, sku.declared.gpus.count, sku.over_the_nics()
    if not (nics.count and nics.rate and gpus and by_nics and by_nics.bound and allreduce.bound):
        return None
    rate = min(nics.count * nics.rate / gpus, _FASTEST_MEASURED_GBIT_PER_S) / 8
    what = "one GPU's share of the NICs' rate"
    if allreduce.bound < by_nics.bound:  # The SKU says that its fabric is slower than its NICs.
        rate, what = rate * allreduce.bound / by_nics.bound, f"{what}, lowered as the limit of allreduce is"
    on_two, on_more = _OF_ONE_NIC[collective]
    firm = firm and allreduce.min is not None and nics.kind not in _UNMEASURED_KINDS
    return derive(FABRIC_BUSBW, rate, on_two if nodes == 2 else on_more, what, sku.origin("nics.rate"), firm=firm)


def limit_of_job(sku: Sku, collective: str, allreduce_metric: str, nodes: int, ranks: int) -> Limit | None:
    """`allreduce_metric` tells the way that the job took. With only some GPUs of each node, the limit only warns."""
    allreduce = sku.limit_at(allreduce_metric, nodes)
    share = ranks / nodes / (sku.declared.gpus.count or ranks / nodes)
    if allreduce is None or (collective == "allreduce" and share >= 1):
        return allreduce
    if allreduce_metric != FABRIC_BUSBW:  # Over NVLink, nothing is published to derive from.
        return None
    limit = None
    if collective in _OF_ONE_NIC:
        limit = _of_one_nic(sku, collective, nodes, allreduce, firm=share >= 1)
    elif collective in OVER_ALL_NICS:
        limit = _scaled(_of_a_ring(sku, allreduce), RING_OF_ALLREDUCE * min(share, 1), "the limit of allreduce")
    if limit and share < 1:  # The job may have had NICs that are far from its GPUs.
        return replace(limit, min=None, warn=limit.warn or limit.min)
    return limit
