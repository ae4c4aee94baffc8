"""The limits that a user wrote, as against those that come with the package, and which plan measures each."""

from collections.abc import Iterator
from functools import cache

from pytest_gpuaccept.spec.gpu_model import shipped_gpu_models
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.metrics import FABRIC_ALLREDUCE, FABRIC_HPL, FABRIC_RAIL, METRICS
from pytest_gpuaccept.spec.plan import load_plan
from pytest_gpuaccept.spec.provenance import fingerprint, released, values_of
from pytest_gpuaccept.spec.sku import Sku, is_shipped, shipped_skus

_PLANS_BY_SIZE = ("standard", "full", "vendor", "burn-in", "llm", "vision")
BY_A_FLEET = {
    FABRIC_ALLREDUCE: "`gpuaccept fleet run`",
    FABRIC_HPL: "`gpuaccept fleet run --hpl`",
    FABRIC_RAIL: "`gpuaccept fleet run --rails all`",
}


def _stated(sku: Sku) -> Iterator[tuple[str, str, Limit]]:
    """Each with its key in the file, and its metric. Those of the GPU model count unless the SKU replaces them."""
    for typed, limits in zip(sku.declared.by_scale, sku.by_scale.values(), strict=False):
        yield from ((f"by_scale.{typed}", metric, limit) for metric, limit in limits.items() if limit)
    for metric, limit in ((sku.gpu_model.limits if sku.gpu_model else {}) | sku.limits).items():
        if limit:
            yield f"limits.{metric}" if metric in sku.limits else f"gpu_model.limits.{metric}", metric, limit


@cache
def _ever_shipped() -> set[str]:
    found = {each for names in released().values() for keys in names.values() for own in keys.values() for each in own}
    found.update(each for sku in shipped_skus() for each in values_of(sku).fingerprints.values())
    return found | {fingerprint(limit) for model in shipped_gpu_models() for limit in model.limits.values()}


def own_limits(sku: Sku) -> dict[str, Limit]:
    """Not those that were copied from a shipped file, with their figures and source."""
    if sku.tree is None or is_shipped(sku):
        return {}
    fingerprints, own, _ = values_of(sku)
    written = (each for each in _stated(sku) if each[0] in own)
    return {metric: limit for key, metric, limit in written if fingerprints[key] not in _ever_shipped()}


def measured_by(metric: str) -> str:
    """What to run to get a figure for one of the shipped metrics."""
    check = METRICS[metric].check
    if check in BY_A_FLEET:
        return BY_A_FLEET[check]
    if metric.startswith("training.tiny."):
        return "a plan with a stage of that model and `size: tiny`"
    if metric.startswith("host.small_files."):
        return "a plan that extends full, with a data_path"
    plan = next((name for name in _PLANS_BY_SIZE if load_plan(name).includes(check)), None)
    way = f"plan {plan}" if plan else f"a plan with {check}"
    return f"{way} on one node" if check.startswith("models.") else way
