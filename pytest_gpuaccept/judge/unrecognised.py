"""The check of a node for which a site's folder has no SKU, or several."""

from pytest_gpuaccept.judge.check_builder import CheckBuilder
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.spec.choice import NoSku, Signs
from pytest_gpuaccept.spec.hosts import is_host_name

UNRECOGNISED = "run.sku[node]"


def unrecognised(why: NoSku) -> Check:
    builder = CheckBuilder(UNRECOGNISED, "node", "One file of the folder of SKUs recognises the node.")
    builder.add(error("setup", why.message, why.action))
    return builder.check()


def signs_in(record: Record) -> Signs:
    """Of a node whose facts are not at hand. An import may not know its name."""
    name = record.node.hostname
    return Signs(name if is_host_name(name) else None, {gpu.signs for gpu in record.node.gpus if any(gpu.signs)})
