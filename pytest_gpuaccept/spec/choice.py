"""Chooses a node's SKU from a site's folder. The number and the health of its parts play no part in that.

Otherwise a node that has lost half of its GPUs would be accepted as the smaller machine.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.text import brief, counted, printable, some
from pytest_gpuaccept.spec.hosts import HostList, without_domain
from pytest_gpuaccept.spec.recognise import GpuSigns, gpus_of, has_the_size, names_product
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_folder import SkuFolder

_MOST_REASONS = 12
_MORE_MEMORY = 1.25  # Than declared. The next size of a cloud's machines has twice as much.


class NoSku(NamedTuple):
    """Why no file of the folder is the node's, or more than one."""

    message: str
    action: str


@dataclass(frozen=True)
class Signs:
    """What is known of a node. Other tools' files tell its name and its GPUs at most."""

    hostname: str | None
    gpus: Collection[GpuSigns]
    node: Node | None = None

    @classmethod
    def of(cls, node: Node) -> "Signs":
        return cls(node.hostname, gpus_of(node), node)

    def __str__(self) -> str:
        named = sorted({product for _, product in self.gpus if product})
        gpus = named or sorted({f"PCI id {device_id:04x}" for device_id, _ in self.gpus if device_id})
        parts = [f"GPUs: {some(gpus, 3) or 'none found'}"]
        if node := self.node:
            own = [f"own hostname: {node.own_hostname}"] if node.own_hostname not in (None, self.hostname) else []
            platform = [f"platform: {node.platform}"] if node.platform else []
            parts = [*own, *platform, f"product: {node.product or 'unknown'}", f"CPU: {node.cpu.model}", *parts]
        return f"{self.hostname or 'the node'} ({'; '.join(parts)})"


@cache
def _by_short_name(lists: tuple[HostList, ...]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for name in (name.lower() for each in lists for name in each.names):
        found.setdefault(without_domain(name), set()).add(name)
    return found


def _lists(sku: Sku, hostname: str) -> bool:
    """A name without a domain stands for that name in any domain."""
    name = hostname.lower().removesuffix(".")
    short = without_domain(name)
    listed = _by_short_name(sku.declared.recognise.hosts).get(short, set())
    return bool(listed) if name == short else not listed.isdisjoint((name, short))


def listing(folder: SkuFolder, hostname: str | None) -> list[Path]:
    """The files that have the host in their list."""
    return [file for file, sku in folder.skus.items() if hostname and _lists(sku, hostname)]


def has_signs(sku: Sku) -> bool:
    signs = sku.declared.recognise
    return bool(signs.hosts or signs.platform or signs.product or signs.cpu)


def _another_machine(sku: Sku, node: Node) -> str | None:
    signs = sku.declared.recognise
    if signs.product and not names_product(signs.product, node.product):
        return f"is for the product {signs.product}"
    if signs.platform and signs.platform != node.platform:
        return f"is for the platform {signs.platform}"
    if signs.cpu and signs.cpu.lower() not in node.cpu.model.lower():
        return f"is for the CPU {signs.cpu}"
    return None


def _another_size(sku: Sku, node: Node) -> str | None:
    """Some clouds give all their machines one product name."""
    declared = sku.declared
    if declared.recognise.product or not declared.recognise.platform:
        return None
    if (declared.cpu.count or declared.cpu.cores) and not has_the_size(sku, node):
        return f"is for another number of CPUs than {len(node.cpu.online)}"
    if declared.memory.total and (node.memory_bytes or 0) > _MORE_MEMORY * declared.memory.total:
        return "is for a machine with less memory"
    return None


def _other_gpus(sku: Sku, gpus: Collection[GpuSigns]) -> str | None:
    """A node that shows no GPU may have lost them all, so that rules out no file."""
    if gpus and sku.cpu_only:
        return "is for nodes without GPUs"
    if gpus and sku.gpu_model and not any(sku.gpu_model.describes(*gpu) for gpu in gpus):
        return f"is for {sku.gpu_model.name} GPUs"
    return None


def _why_not_an_unlisted_node(sku: Sku, signs: Signs) -> str | None:
    if not has_signs(sku):
        return "has no 'recognise'"
    if hosts := sku.declared.recognise.hosts:
        return f"is for the hosts {brief(','.join(hosts), 60)}"
    if signs.node is None:
        is_told_by_its_gpus = signs.gpus and (sku.gpu_model or sku.cpu_only)
        return (
            _other_gpus(sku, signs.gpus)
            if is_told_by_its_gpus
            else "has no 'hosts', and the output does not show the machine"
        )
    if signs.node.sandboxed:
        return "has no 'hosts', and a sandbox hides the machine"
    return _another_machine(sku, signs.node) or _other_gpus(sku, signs.gpus) or _another_size(sku, signs.node)


def _why_not_a_listed_node(sku: Sku, node: Node, gpus: Collection[GpuSigns]) -> str | None:
    """GPUs of another model fail its checks. But under a SKU without GPUs, no check would look at them."""
    return _another_machine(sku, node) or (_other_gpus(sku, gpus) if sku.cpu_only else None)


def _reasons(folder: SkuFolder, signs: Signs) -> dict[Path, str | None]:
    """Why each file is not the node's. None for one that fits."""
    node = signs.node
    reasons = {file: _why_not_an_unlisted_node(sku, signs) for file, sku in folder.skus.items()}
    files = listing(folder, signs.hostname) or listing(folder, node.own_hostname if node else None)
    if not files:
        return reasons
    if node is None:  # Only its GPUs could speak for another file.
        return dict.fromkeys(files)
    misfits = {file: why for file in files if (why := _why_not_a_listed_node(folder.skus[file], node, signs.gpus))}
    if len(misfits) == len(files):  # It is not what the site says it is, so no other file may take it.
        return {file: f"lists it, but {why}" for file, why in misfits.items()}
    return reasons | {file: misfits.get(file) for file in files}


def _may_be_listed(folder: SkuFolder, signs: Signs) -> list[Path]:
    """The files whose lists a node without a name might be in."""
    with_a_list = {file: sku for file, sku in folder.skus.items() if sku.declared.recognise.hosts}
    return [file for file, sku in with_a_list.items() if not _other_gpus(sku, signs.gpus)]


def choose(folder: SkuFolder, signs: Signs) -> Sku | NoSku:
    if signs.hostname is None and (files := _may_be_listed(folder, signs)):
        message = f"Nothing says which node this is, and {some(file.name for file in files)} may list it."
        return NoSku(printable(message), "Name the node with --hostname, or its SKU file with --sku.")
    reasons = _reasons(folder, signs)
    fitting = [file for file, why in reasons.items() if not why]
    if len(fitting) == 1:
        return folder.skus[fitting[0]]
    if fitting:
        names = some((file.name for file in fitting), _MOST_REASONS)
        message = f"{counted(len(fitting), 'SKU file')} recognise {signs}: {names}."
        action = "Leave only one that fits: give each file its own recognise.hosts."
        if all(folder.skus[file].declared.recognise.hosts for file in fitting):
            action = "Leave the node in only one file's recognise.hosts."
        elif not signs.gpus and signs.node:
            action = f"If this node should have GPUs, find out why it shows none. {action}"
        return NoSku(printable(message), action)
    said = [f"{file.name} {why}" for file, why in reasons.items()]
    said += (f"{file.name} is only a base, since it has no 'recognise' of its own" for file in folder.bases)
    more = [f"{len(said) - _MOST_REASONS} more do not fit"] if len(said) > _MOST_REASONS else []
    message = f"No SKU file recognises {signs}: {'; '.join([*said[:_MOST_REASONS], *more])}."
    return NoSku(printable(message), "Add the node to recognise.hosts in its SKU file, or write a file for it.")


def skus_by_name_alone(folder: SkuFolder, hostname: str) -> list[Sku]:
    """Those that a node may be of, when nothing else is known of it."""
    listed = [folder.skus[file] for file in listing(folder, hostname)]
    without_a_list = [sku for sku in folder.skus.values() if not sku.declared.recognise.hosts]
    return listed or without_a_list or list(folder.skus.values())
