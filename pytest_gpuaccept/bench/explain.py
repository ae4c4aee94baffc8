"""Why a result may be slow. A lowered power limit or a bad setting must not be blamed on the hardware."""

from collections.abc import Iterable

from msgspec.structs import replace

from pytest_gpuaccept.bench import other_load
from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.bench.gpu_loads import clocks_during_matmul, is_on_the_far_side
from pytest_gpuaccept.bench.host_loads import governor
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, Stop, error, failed
from pytest_gpuaccept.rules import clocks, gpu_health, host, image, links, pcie_path, peer_traffic, port_settings
from pytest_gpuaccept.rules.host_speed import CPU_CLOCK
from pytest_gpuaccept.rules.parts import Gpu, Port
from pytest_gpuaccept.spec.metrics import Causes, Family, family_of


def _first_bad(findings: Iterable[Finding | None]) -> Finding | None:
    return next((found for found in findings if found and found.outcome == "failed"), None)


def blamed_on(reason: Finding, found: Finding, message: str) -> Finding:
    return replace(found, message=message, cause=reason.cause, action=reason.action, fault=reason.fault)


def nccl_settings(bench: Bench) -> Finding:
    gpus, sku = bench.present_gpus, bench.sku
    has_links = bool(sku.declared.gpus.nvlinks) or any(gpu.nvlinks_up for gpu in gpus)
    addresses = [gpu.pci_address for gpu in gpus if gpu.pci_address] or list(sku.declared.gpus.pci)
    return image.nccl_settings(
        bench.node, sku, addresses, has_links, bench.vendor.reduces_in_switch(bench.node, sku, gpus)
    )


def _gpu_links(bench: Bench, gpus: Iterable[Gpu]) -> list[Finding]:
    vendor = bench.vendor
    return [found for gpu in gpus for found in (vendor.links(gpu, bench.sku, bench.gpus), *vendor.fabric(gpu))]


def _slow_uplink(bench: Bench, part: str) -> Finding | None:
    return pcie_path.slow_uplink(part, bench.endpoints, bench.sku, bench.bridge_links)


def _hindered_peers(bench: Bench, *, over_nics: bool = False) -> Finding | None:
    """ACS and the IOMMU do not touch what goes over the GPUs' own links."""
    if over_nics or not all(gpu.nvlinks_up for gpu in bench.present_gpus):
        return peer_traffic.hindrance(bench.endpoints, bench.sku)
    return None


def of_group(bench: Bench) -> Finding | None:
    if bench.sku.cpu_only:
        return None
    settings = [nccl_settings(bench), image.shared_memory(bench.node)]
    over_pcie = [] if bench.sku.declared.gpus.nvswitch else bench.why_slow("pcie.")
    return _first_bad([*_gpu_links(bench, bench.present_gpus), *bench.why_slow("p2p."), *settings, *over_pcie])


def of_port(bench: Bench, port: Port) -> Finding | None:
    if port.nic is None:
        return port.absence
    path = pcie_path.nic_link(port.name, bench.endpoints, bench.sku), _slow_uplink(bench, port.name)
    reasons = [links.port_link(port, port.nic, bench.sku), *path, image.memlock(bench.node)]
    if port.nic.kind == "infiniband":  # RoCE's findings are about NCCL's settings, which perftest does not use.
        reasons.append(port_settings.settings(port, port.nic, bench.ports, bench.node.image))
    return port.unusable or _first_bad(reasons)


def _of_gpu(bench: Bench, gpu: Gpu, causes: Causes) -> Finding | None:
    sku, seen = bench.sku, bench.readings[gpu.name]
    if causes == "host link":
        during = links.pcie_under_load(gpu, sku, seen["pcie"], bench.usual_host) if "pcie" in seen else None
        width, numa = links.pcie_width(gpu, sku, bench.usual_host), host.numa_count(bench.node, sku)
        own_link = bench.vendor.host_link(gpu, bench.gpus)
        reason = _first_bad([width, *own_link, during, _slow_uplink(bench, gpu.name), numa])
        if reason is None and is_on_the_far_side(bench, gpu):
            message = "No CPU of the GPU's own NUMA node was granted, and from another one copies are slower."
            return error("setup", message, "Ask for CPUs beside the GPU, and run again.", Fault("far-cpus"))
        return reason
    settings = [gpu_health.model(gpu, sku), gpu_health.power_limit(gpu), clocks.idle_clocks(gpu)]
    if (reason := _first_bad([*settings, clocks.under_load(gpu, seen)])) or causes == "GPU":
        return reason
    if causes == "burn-in clocks":
        found = clocks.held_back(gpu, bench.seen_during("burn-in", gpu))
    else:
        try:  # Locked clocks must not be blamed on the GPU, so the load that shows them runs now if it has not yet.
            found = clocks.held_back(gpu, clocks_during_matmul(bench, gpu))
        except Stop:
            return None
    return found if found.fault == Fault("slow", gpu.name) else None


def _of_host(bench: Bench, load: str | None) -> Finding | None:
    node, sku = bench.node, bench.sku
    by_node = bench.why_slow("stream.numa.") if load == "stream" else []
    return _first_bad([host.cpus(node, sku), host.numa_count(node, sku), host.memory_size(node, sku), *by_node])


def _of_nics(bench: Bench) -> Finding | None:
    settings = [nccl_settings(bench), bench.vendor.peer_memory(bench.node, running=True)]
    reason = _first_bad([*settings, *bench.why_slow("rdma."), *bench.why_slow("pcie.")])
    return reason or _hindered_peers(bench, over_nics=True)


def _of_peers(bench: Bench, gpu: Gpu | None) -> Finding | None:
    if gpu:
        return _first_bad(_gpu_links(bench, [gpu])) or _hindered_peers(bench)
    return _first_bad([*_gpu_links(bench, bench.present_gpus), *bench.why_slow("p2p.")]) or _hindered_peers(bench)


def of_shortfall(bench: Bench, metric: str, gpu: Gpu | None) -> Finding | None:
    if (family := family_of(metric)) is None:
        return None
    return other_load.of_metric(bench, metric, gpu) or _usual_cause(bench, family, gpu)


def _usual_cause(bench: Bench, family: Family, gpu: Gpu | None) -> Finding | None:
    match family.causes:
        case "none":
            return None
        case "GPUDirect":
            return _hindered_peers(bench, over_nics=True)
        case "host":
            return _of_host(bench, family.load)
        case "governor":
            return found if (found := governor(bench)).fault == CPU_CLOCK else None
        case "cores":
            return _first_bad([host.cpus(bench.node, bench.sku)])
        case "data folder":
            message = "The data folder's storage is slow, which is seldom the node's fault."
            action = "Check the file server and the mount's options, or copy the data to local scratch."
            return failed("setup", message, action, Fault("data-folder"))
        case "NICs":
            return _of_nics(bench)
        case "collective":
            return of_group(bench) or _hindered_peers(bench)
        case "HPL":
            return of_group(bench) or _first_bad(bench.why_slow("matmul."))
        case "peers":
            return _of_peers(bench, gpu)
        case "host link" | "GPU" | "GPU clocks" | "burn-in clocks":
            return _of_gpu(bench, gpu, family.causes) if gpu else None
