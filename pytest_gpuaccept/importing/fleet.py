"""Judges the files of several nodes, and the jobs between them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from pytest_gpuaccept.core.text import brief, counted, printable, some
from pytest_gpuaccept.importing.choosing import enter_choice, sku_for
from pytest_gpuaccept.importing.jobs import judge_jobs
from pytest_gpuaccept.importing.names import Hosts
from pytest_gpuaccept.importing.node import NODE, NodeImport, lines_not_read, not_judged
from pytest_gpuaccept.importing.nodes import TO_SETTLE, Grouping, node_name
from pytest_gpuaccept.importing.paths import shared_folders
from pytest_gpuaccept.importing.reading.forms import NCCL_TESTS
from pytest_gpuaccept.importing.shares import Share
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.spec.choice import NoSku
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_folder import SkuFolder

UNASSIGNED = "unassigned"
_MOST_LAYOUTS, _MOST_FILES = 24, 6


def _every_share(grouping: Grouping) -> list[Share]:
    return [share for own in (*grouping.nodes.values(), grouping.unassigned) for share in own]


def _of_no_node(grouping: Grouping) -> list[Share]:
    """Those with something to judge."""
    jobs = set(grouping.jobs)
    return [
        share
        for share in grouping.unassigned
        if share.file.damage or (set(share.tools) - {NCCL_TESTS} if share in jobs else share.tools or share.has_failed)
    ]


def grouping_lines(grouping: Grouping) -> Iterator[str]:
    """Whose each file is. In a large fleet, the nodes whose paths differ only in their name share a line."""
    depth, jobs = len(shared_folders(_every_share(grouping))), set(grouping.jobs)
    layouts: dict[str, list[str]] = defaultdict(list)
    for node, shares in {**grouping.nodes, UNASSIGNED: _of_no_node(grouping)}.items():
        paths = ["/".join(share.file.name.parts[depth:]) for share in shares]
        if len(grouping.nodes) > _MOST_LAYOUTS:
            paths = [path.replace(node, "NODE") for path in paths]
        if paths or node != UNASSIGNED:
            layouts[some(dict.fromkeys(paths), _MOST_FILES) or "no file of its own"].append(node)
    yield f"The files are of {counted(len(grouping.nodes), 'node')}:"
    for layout, nodes in list(layouts.items())[:_MOST_LAYOUTS]:
        yield printable(f"  {brief(fold(nodes), 200)}: {layout}")
    if len(layouts) > _MOST_LAYOUTS:
        yield f"  ... and {len(layouts) - _MOST_LAYOUTS} more. Each node's certificate lists its files."
    if jobs:
        names = ("/".join(share.file.name.parts[depth:]) for share in grouping.jobs)
        yield printable(f"  Jobs, which name their nodes: {some(names, _MOST_FILES)}")


def notes_of(grouping: Grouping) -> list[str]:
    notes = [*grouping.notes, *not_judged(grouping.unassigned), lines_not_read(_every_share(grouping))]
    if names := [str(share.file.name) for share in _of_no_node(grouping)]:
        notes.append(
            printable(f"'{UNASSIGNED}' is no node, but the files of no known node: {some(names)}. {TO_SETTLE}")
        )
    return notes


def _without_a_sku(shares: Sequence[Share], jobs: Collection[Share]) -> Record:
    (node := NodeImport.of(shares, None, jobs)).judge()
    return node.record


def _jobs_by_node(jobs: Sequence[Share], hosts: Hosts) -> defaultdict[str, list[Share]]:
    took_part = defaultdict(list)
    for share in jobs:
        for name in {node_name(host, hosts) for run in share.runs for host in run}:
            took_part[name].append(share)
    return took_part


def _like_judged(grouping: Grouping) -> set[Share]:
    """The files whose name, but for the node's, is that of a file with output."""
    roles = {each: each.file.name.name.replace(name, "") for name, own in grouping.nodes.items() for each in own}
    judged = {role for share, role in roles.items() if share.tools and not share.node}
    return {share for share, role in roles.items() if role in judged}


def import_fleet(grouping: Grouping, named: Sku | SkuFolder | None) -> tuple[dict[str, NodeImport], list[Check]]:
    """Each node, and the checks that are no one node's. Files of no known node are judged together, as one more."""
    jobs, hosts = set(grouping.jobs), Hosts(grouping.nodes)
    took_part = _jobs_by_node(grouping.jobs, hosts)
    choices: dict[str, Sku | NoSku] = {}

    def held_to_its_sku(name: str | None, shares: Sequence[Share], in_jobs: Sequence[Share] = ()) -> NodeImport:
        if not isinstance(named, SkuFolder):
            return NodeImport.of(shares, named, jobs, in_jobs)
        chosen = sku_for(named, name, lambda: _without_a_sku(shares, jobs))
        choices[name or UNASSIGNED] = chosen
        return NodeImport.of(shares, chosen if isinstance(chosen, Sku) else None, jobs, in_jobs)

    nodes = {name: held_to_its_sku(name, own, took_part[name]) for name, own in grouping.nodes.items()}
    if shares := _of_no_node(grouping):
        nodes[UNASSIGNED] = held_to_its_sku(None, [*grouping.nodes.get(UNASSIGNED, ()), *shares])
    for node in nodes.values():
        node.judge()
    outputs = [(str(share.file.name), text) for share in grouping.jobs for text in share.nccl_texts or [""]]
    builders = {name: nodes[name].builder for name in grouping.nodes}
    of_no_node = judge_jobs(builders, outputs, lambda host: node_name(host, hosts)) if outputs else []
    like_judged = _like_judged(grouping)
    for name, node in nodes.items():
        for said in grouping.conflicts.get(name, ()):
            action = "Find out which node it is from. Then move it to that node's folder, or rename it."
            node.builder.finding(NODE, "node", error("setup", f"It is not clear whose file this is. {said}", action))
        node.account(like_judged)
        node.finish(name)
        if name in choices:
            enter_choice(node, choices[name])
    return nodes, of_no_node
