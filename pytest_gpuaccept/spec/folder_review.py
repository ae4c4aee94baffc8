"""Finds what is wrong between the files of a folder of SKUs, for `gpuaccept sku check`."""

from collections.abc import Iterator
from itertools import combinations

from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.spec.choice import has_signs, listing
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.recognise import names_product
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_folder import SkuFolder


def _asks_no_more(one: Sku, other: Sku) -> bool:
    """Whether a machine with the other's platform, product and CPU has those of the one too."""
    ours, theirs = one.declared.recognise, other.declared.recognise
    if ours.platform not in (None, theirs.platform):
        return False
    if ours.product and not names_product(ours.product, theirs.product):
        return False
    return not ours.cpu or ours.cpu.lower() in (theirs.cpu or "").lower()


def _takes_the_nodes_of(one: Sku, other: Sku) -> bool:
    """Whether a file without a list recognises the healthy nodes of another file."""
    signs = one.declared.recognise
    if signs.hosts or not _asks_no_more(one, other):
        return False
    if signs.platform and not signs.product and one.declared.cpu != other.declared.cpu:  # Told apart by their size.
        return False
    if other.cpu_only:  # Such a node looks like one that has lost all its GPUs.
        return True
    if one.gpu_model is None:
        return not one.cpu_only
    return bool(other.gpu_model and {*one.gpu_model.declared.pci_ids} & {*other.gpu_model.declared.pci_ids})


def problems_of(folder: SkuFolder) -> Iterator[str]:
    """Each would make nodes incomplete, or leave a file unused."""
    for file, sku in folder.skus.items():
        if not has_signs(sku):
            yield f"{file}: it recognises no node. Add its nodes, as in 'recognise: {{hosts: \"gpu[01-16]\"}}'."
    recognising = [(file, sku) for file, sku in folder.skus.items() if has_signs(sku)]
    for (first, one), (second, other) in combinations(recognising, 2):
        if _takes_the_nodes_of(one, other) or _takes_the_nodes_of(other, one):
            yield f"{first} and {second.name} recognise the same nodes. Give each its own recognise.hosts."
        elif _asks_no_more(one, other) or _asks_no_more(other, one):
            names = (name for each in one.declared.recognise.hosts for name in each.names)
            if both := [name for name in names if second in listing(folder, name)]:
                yield f"{first} and {second.name} both list {brief(fold(both), 200)}. Leave each host in one list."
