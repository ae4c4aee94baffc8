"""Chooses a node's SKU from a site's folder, by what other tools' files tell: its name, or else its GPUs."""

from collections.abc import Callable
from dataclasses import replace

from pytest_gpuaccept.importing.node import NodeImport
from pytest_gpuaccept.judge.unrecognised import signs_in, unrecognised
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.record.verdict import add_check
from pytest_gpuaccept.spec.choice import NoSku, Signs, choose, listing
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_folder import SkuFolder


def sku_for(folder: SkuFolder, name: str | None, without_a_sku: Callable[[], Record]) -> Sku | NoSku:
    """The files are read for their GPUs only if no list has the name."""
    if listing(folder, name):
        return choose(folder, Signs(name, ()))
    signs = signs_in(without_a_sku())
    return choose(folder, replace(signs, hostname=name or signs.hostname))


def enter_choice(node: NodeImport, chosen: Sku | NoSku) -> None:
    """A node without a SKU is judged as in an import without one, so that a fault in its files still shows."""
    record = node.record
    if isinstance(chosen, NoSku):
        add_check(record, unrecognised(chosen))
        return
    record.sku.recognised = True
    if not chosen.declared.recognise.hosts:
        record.notes.append(f"SKU {record.sku.name} was chosen by the GPUs alone. The files do not show the machine.")


def held_to(named: Sku | SkuFolder | None, name: str | None, judge: Callable[[Sku | None], NodeImport]) -> NodeImport:
    """Of a node that is imported by itself."""
    if not isinstance(named, SkuFolder):
        return judge(named)
    chosen = sku_for(named, name, lambda: judge(None).record)
    enter_choice(node := judge(chosen if isinstance(chosen, Sku) else None), chosen)
    return node
