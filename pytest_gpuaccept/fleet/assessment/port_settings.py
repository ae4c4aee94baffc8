"""The settings of fabric ports that all nodes of a SKU must share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.judge.finding import Finding, warning
from pytest_gpuaccept.record.identity import NicIdentity
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.rules.port_settings import rdma_mtu
from pytest_gpuaccept.runs.parts import kind_of

Nodes = Mapping[str, list[NicIdentity]]


def _partitions(nodes: Nodes) -> Iterator[tuple[str, Finding]]:
    """Each rail may be a subnet with a key of its own, so a port needs only one key that most nodes have."""
    keys = {host: {key for nic in nics for key in nic.partition_keys} for host, nics in nodes.items()}
    counts = Counter(key for own in keys.values() for key in own)
    usual = {key for key, count in counts.items() if 2 * count > sum(map(bool, keys.values()))}
    for host, nics in nodes.items():
        if apart := [nic for nic in nics if nic.partition_keys and usual.isdisjoint(nic.partition_keys)]:
            others = f"Most nodes are in {some(sorted(usual))}." if usual else "No partition holds most nodes."
            message = f"{some(nic.name for nic in apart)}: in partition {some(apart[0].partition_keys)}. {others}"
            yield host, warning("setup", message, "Have all the nodes' ports made full members of one partition.")


def _mtus(nodes: Nodes) -> Iterator[tuple[str, Finding]]:
    """A port that differs from its own node's others is that node's finding already."""
    largest = {host: mtu for host, nics in nodes.items() if (mtu := max((nic.mtu or 0 for nic in nics), default=0))}
    best = max(largest.values(), default=0)
    for host, mtu in largest.items():
        if rdma_mtu(mtu) < rdma_mtu(best):
            message = f"Its RoCE ports have MTU {mtu}, where other nodes of its SKU have {best}."
            yield host, warning("setup", message, "Give every rail's interface and switch port the same MTU.")


def differences(records: Mapping[str, Record]) -> Iterator[tuple[str, Finding]]:
    """Each with its host. Without a SKU that declares the fabric's ports, they may be ports for anything."""
    kinds: dict[str, dict[str, list[NicIdentity]]] = defaultdict(dict)
    for host, record in records.items():
        if "NICs" not in record.sku.undeclared:
            kinds[kind_of(record)][host] = [nic for nic in record.node.nics if nic.is_up]
    for nodes in kinds.values():
        yield from _partitions(nodes)
        yield from _mtus(nodes)
