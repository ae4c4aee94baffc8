"""The image gate: whether the installed software agrees with itself, the GPU and the SKU."""

from collections.abc import Collection, Iterator

from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, some
from pytest_gpuaccept.judge.finding import Finding, failed, not_examined, passed, skipped, warning, worst
from pytest_gpuaccept.rules.error_messages import MEMLOCK, MORE_MEMLOCK, MORE_SHM, SHARED_MEMORY
from pytest_gpuaccept.spec.sku import Sku

NCCL_SETTINGS, PEER_MEMORY = Fault("nccl-settings"), Fault("peer-memory")
LEAST_SHM_BYTES, LEAST_MEMLOCK_BYTES = 256 << 20, 16 << 30


def in_range(sku: Sku, key: str, what: str, version: str | None) -> Finding:
    wanted = getattr(sku.declared.software, key)
    if wanted is None and not version:
        return skipped(f"No {what}.")
    if wanted is None or (version and wanted.admits(version)):
        return passed(f"{what} {version}.").judging(f"software.{key}", version)
    message = f"{what} is {version or 'not there'}, needs {wanted} ({sku.origin(f'software.{key}')})."
    action = f"Install a {what} within that range."
    outside = failed("image", message, action).unless_unsourced(sku.is_firm(f"software.{key}"))
    return outside.judging(f"software.{key}", version or "not there")


def memlock(node: Node) -> Finding:
    if (limit := node.image.memlock_bytes) is None:
        return not_examined("topology", "the limit on locked memory cannot be read.", MORE_MEMLOCK, MEMLOCK)
    if limit < LEAST_MEMLOCK_BYTES:
        return failed(
            "image", f"Only {binary_size(limit)} may be locked, and RDMA locks all its buffers.", MORE_MEMLOCK, MEMLOCK
        )
    return passed("Enough memory may be locked.")


def shared_memory(node: Node) -> Finding:
    size = node.image.shm_bytes
    if size is not None and size < LEAST_SHM_BYTES:
        return failed("image", f"/dev/shm holds {binary_size(size)}, too little for NCCL.", MORE_SHM, SHARED_MEMORY)
    return passed(f"/dev/shm holds {binary_size(size)}." if size else "/dev/shm has no small limit.")


def _disabled_transports(node: Node, sku: Sku, has_links: bool, reduces_in_switch: bool) -> Iterator[Finding]:
    has_rdma = bool(sku.declared.nics.count) and sku.declared.nics.kind != "ethernet"
    # Setting, the values that disable, what is lost, and whether this node depends on it.
    for name, values, transport, needed in (
        ("NCCL_P2P_DISABLE", ("1",), "direct GPU-to-GPU transfers", has_links),
        ("NCCL_P2P_LEVEL", ("0", "LOC"), "direct GPU-to-GPU transfers", has_links),
        ("NCCL_SHM_DISABLE", ("1",), "transfers through shared memory", not has_links),
        ("NCCL_NVLS_ENABLE", ("0",) if reduces_in_switch else (), "reduction in the GPUs' switch", True),
        ("NCCL_IB_DISABLE", ("1",), "InfiniBand and RoCE", has_rdma and sku.declared.nics.kind != "efa"),
        ("NCCL_NET", ("SOCKET",), "RDMA", has_rdma),
    ):
        if (value := node.image.nccl_settings.get(name, "")).upper() in values:
            origin = node.image.nccl_setting_origins[name]
            report = failed if needed else warning
            message = f"{name}={value} (from {origin}) disables {transport}."
            yield report("image", message, f"Remove {name} from {origin}.", NCCL_SETTINGS)


def nccl_settings(
    node: Node, sku: Sku, addresses: Collection[str | None], has_links: bool, reduces_in_switch: bool
) -> Finding:
    image = node.image
    findings = [
        passed("No setting disables a transport."),
        *_disabled_transports(node, sku, has_links, reduces_in_switch),
    ]
    problem, listed = image.nccl_topology_problem, image.nccl_topology_gpus
    if listed and (unlisted := sorted(address for address in addresses if address and address not in listed)):
        problem = f"it describes another machine, without the GPUs at {some(unlisted, 3)}"
    if problem:
        origin = image.nccl_setting_origins["NCCL_TOPO_FILE"]
        message = f"NCCL_TOPO_FILE={image.nccl_settings['NCCL_TOPO_FILE']} (from {origin}) is wrong: {problem}."
        findings.append(
            failed("image", message, f"Name this SKU's own topology file in {origin}, or unset it.", NCCL_SETTINGS)
        )
    return worst(findings)
