"""The check of a node for which a site's folder has no SKU, or several."""

from pytest_gpuaccept.judge.check_builder import CheckBuilder
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.spec.choice import NoSku

UNRECOGNISED = "run.sku[node]"


def unrecognised(why: NoSku) -> Check:
    builder = CheckBuilder(UNRECOGNISED, "node", "One file of the folder of SKUs recognises the node.")
    builder.add(error("setup", why.message, why.action))
    return builder.check()
