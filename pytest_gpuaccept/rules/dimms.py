"""The memory modules against the SKU, and the signs of a missing one that the size of the RAM does not show."""

from collections import Counter

from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, counted, some
from pytest_gpuaccept.judge.finding import Finding, error, failed, noted, passed, skipped, warning
from pytest_gpuaccept.rules.advice import is_vm
from pytest_gpuaccept.rules.host import DIMM_ACTION, HOST_MEMORY, layout_fault
from pytest_gpuaccept.spec.sku import Sku

# A NUMA node that lacks a module of 16 GiB, or one of 24 equal modules. The kernel keeps a few GiB of one node.
_LEAST_GAP_BYTES, _LEAST_GAP_SHARE = 14 << 30, 0.035
_SAME_TOTAL = 0.005
_MOST_OF_TOTAL = 1.1  # With the gap filled. A SKU may say 2 TB for 2 TiB.


def _unreadable(sku: Sku, key: str, why: str) -> Finding:
    action = "Run as root on the machine itself. With systemd 248 or later, any user can read them."
    return error("setup", f"The SKU declares {key} ({sku.origin(key)}), but {why}.", action, Fault("dimms"))


def _not_listed(node: Node, sku: Sku, key: str) -> Finding | None:
    return None if node.board.dimms else _unreadable(sku, key, "the firmware's list of DIMMs cannot be read")


def count(node: Node, sku: Sku) -> Finding:
    key, dimms = "memory.dimms", node.board.dimms
    if unreadable := _not_listed(node, sku, key):
        return unreadable
    sizes = Counter(binary_size(dimm.size_bytes) if dimm.size_bytes else "unknown size" for dimm in dimms)
    found = f"{counted(len(dimms), 'DIMM')} ({some(f'{number} of {size}' for size, number in sizes.items())})"
    if len(dimms) == sku.declared.memory.dimms:
        return passed(f"{found}.").judging(key, len(dimms))
    other = failed("hardware", f"{found}, needs {sku.value(key)} ({sku.origin(key)}).", DIMM_ACTION, HOST_MEMORY)
    return other.unless_unsourced(sku.is_firm(key)).judging(key, len(dimms))


def speed(node: Node, sku: Sku) -> Finding:
    """The speed at which they run, which can be below the one on their label."""
    key, dimms = "memory.speed", node.board.dimms
    if unreadable := _not_listed(node, sku, key):
        return unreadable
    wanted, speeds = sku.value(key), [dimm.speed_mt_per_s for dimm in dimms if dimm.speed_mt_per_s]
    least = wanted - 1  # Firmware rounds 2666.67 either way.
    if slow := [dimm.slot or "one" for dimm in dimms if dimm.speed_mt_per_s and dimm.speed_mt_per_s < least]:
        which = "The DIMMs run" if len(slow) == len(dimms) else f"Of the DIMMs, {some(slow)} run"
        message = f"{which} at {min(speeds)} MT/s, needs {wanted:g} MT/s ({sku.origin(key)})."
        action = "Check the modules' part numbers, which slots they are in, and the memory speed in the BIOS."
        found = failed("hardware", message, action).unless_unsourced(sku.is_firm(key))
    elif len(speeds) < len(dimms):
        return _unreadable(sku, key, "the firmware does not say how fast every DIMM runs")
    else:
        found = passed(f"The DIMMs run at {min(speeds)} MT/s.")
    return found.judging(key, f"{min(speeds)} MT/s")


def _listed_bytes(node: Node) -> int | None:
    """MemTotal can count more than the DIMMs, such as the GPUs' memory on Grace. Then they say nothing of it."""
    sizes = [dimm.size_bytes or 0 for dimm in node.board.dimms]
    return sum(sizes) if all(sizes) and sum(sizes) >= (node.memory_bytes or 1) else None


def _gaps(node: Node) -> dict[str, int]:
    """By NUMA node: how much less it has than the largest."""
    shares = {numa.name: numa.memory_bytes for numa in node.numa_nodes if numa.cpus and numa.memory_bytes}
    most = max(shares.values(), default=0)
    least_gap = max(_LEAST_GAP_BYTES, _LEAST_GAP_SHARE * most)
    return {name: most - size for name, size in shares.items() if most - size >= least_gap}


def balance(node: Node, sku: Sku) -> Finding:
    """One of 32 modules is 3% of the RAM, which a tolerance can hide."""
    total = sku.declared.memory.total
    if is_vm(node):
        return skipped("A VM's memory is not made of DIMMs.")
    if not total or not node.memory_bytes:
        return skipped("The size of the RAM is not known.")
    if abs(total - node.memory_bytes) <= _SAME_TOTAL * total:  # Such a SKU describes this very layout.
        return passed("The RAM has the SKU's very size.")
    listed, gaps = _listed_bytes(node), _gaps(node)
    signs = [f"{name} has {binary_size(gap)} less than the largest NUMA node" for name, gap in gaps.items()]
    if listed and listed < total:
        signs.insert(
            0, f"the firmware lists {counted(len(node.board.dimms), 'DIMM')} with {binary_size(listed)} in all"
        )
    elif not gaps:
        return passed("Nothing points to a missing DIMM.")
    elif listed or node.memory_bytes + min(gaps.values()) > _MOST_OF_TOTAL * total:
        return noted(f"The RAM is uneven, but the SKU's size needs no more DIMMs: {'; '.join(signs)}.")
    action = f"{DIMM_ACTION} To reject such a node, declare memory.dimms in the SKU."
    return warning(
        "hardware", f"A DIMM may be missing: {'; '.join(signs)}.", action, layout_fault(node, sku) or HOST_MEMORY
    )
