"""Imports of the PCI bus, the ports, the cables and the disks."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Driver, GpuStatus, Nic, Node, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, without_colour
from pytest_gpuaccept.core.vendor import Vendor, vendors
from pytest_gpuaccept.importing.builder import FILE, ImportBuilder
from pytest_gpuaccept.importing.coverage import gpu_count, whole_or_not
from pytest_gpuaccept.importing.several import each_parsed
from pytest_gpuaccept.judge.finding import Finding, error, not_examined, noted, passed, warning
from pytest_gpuaccept.parsers import first
from pytest_gpuaccept.parsers.ibstat import Listing, parse_ibstat, parse_ibstatus
from pytest_gpuaccept.parsers.ibv_devinfo import parse_ibv_devinfo
from pytest_gpuaccept.parsers.lspci import ends_well, lspci_outputs, parse_lspci
from pytest_gpuaccept.parsers.mlxlink import PortReport, parse_mlxlink, port_outputs
from pytest_gpuaccept.parsers.nvme import disk_outputs, parse_disk
from pytest_gpuaccept.probes.pci import with_whole_modules
from pytest_gpuaccept.record.identity import NicIdentity
from pytest_gpuaccept.rules import cables, gpu_health, host, links, nvme, pcie_path, peer_traffic, wear
from pytest_gpuaccept.rules.parts import Gpu, Port, lost
from pytest_gpuaccept.rules.pcie_tree import endpoints
from pytest_gpuaccept.rules.ports import expected_ports, kinds_of
from pytest_gpuaccept.spec.gpu_model import PCIE_GB_PER_S_PER_LANE
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.vendors.nvidia.nvswitch import switch_bridge_among

_INFINIBAND_CLASS = 0x0207
_RDMA_KINDS = ("infiniband", "roce", "rdma")
_NO_SKU = Sku(SkuFile())


def _gpus_on(bus: Sequence[PciDevice], sku: Sku, vendor: Vendor) -> list[Gpu]:
    found = list(filter(vendor.is_gpu, bus))
    declared: tuple[str, ...] = sku.declared.gpus.pci
    by_sku = all(device.address in declared for device in found)
    best_links = {device.address: device.best_link for device in bus}
    gpus = []
    for position, device in enumerate(found):
        index = declared.index(device.address) if by_sku else position
        ends = filter(None, map(best_links.get, (device.address, *device.upstream[-1:])))
        status = GpuStatus(
            index,
            pci_address=device.address,
            device_id=device.device,
            vendor=vendor.name,
            product=f"{vendor.maker} GPU",
            pcie_max_generation=min((end.generation for end in ends), default=None) if device.best_link else None,
            pcie_max_width=device.best_link.width if device.best_link else None,
        )
        absence = None if device.answers else lost(f"gpu{index}", "it reads as all ones on the PCI bus")
        gpus.append(Gpu(index, device.address, status, device, sku.model_of(device.device, None), absence=absence))
    return gpus


def _model(gpu: Gpu, sku: Sku) -> Finding:
    if gpu.device_id is None and sku.gpu_model:
        return not_examined("topology", "lspci shows the GPU's name, but not its id.", "Ask for `sudo lspci -nnvvv`.")
    return gpu_health.model(gpu, sku)


def _adapter(device: PciDevice) -> Nic:
    """lspci does not show the port, so it is taken to need all that its card can carry."""
    best = device.best_link
    rate = PCIE_GB_PER_S_PER_LANE[best.generation] * best.width * 8 if best else None
    is_infiniband = (device.class_code or 0) >> 8 == _INFINIBAND_CLASS
    return Nic(device.address, "infiniband" if is_infiniband else "roce", 1, "ACTIVE", None, rate, device.address)


def _adapters_on(bus: Sequence[PciDevice], sku: Sku) -> tuple[Nic, ...]:
    """Other makers' NICs serve storage and management too. They count where a RoCE fabric has most ports of theirs."""
    adapters = list(filter(links.is_rdma_adapter, bus))
    makers = Counter(device.vendor for device in adapters)
    maker: int | None = links.MELLANOX
    if sku.declared.nics.kind in ("roce", "rdma") and makers[maker] < (sku.declared.nics.count or 0):
        maker = max((maker, *makers), key=makers.__getitem__)
    return tuple(_adapter(device) for device in adapters if device.vendor == maker)


def _fabric_adapters(builder: ImportBuilder, node: Node) -> list[Port]:
    nics = builder.sku.declared.nics
    ports = [port for port in expected_ports(node, _NO_SKU if nics.names else builder.sku) if port.nic]
    if nics.kind in _RDMA_KINDS and len(ports) < (nics.count or 0):
        _too_few_ports(builder, "lspci", len(ports))
    # One that no longer answers shows no rate, and so is not among the best.
    gone = {device.address for device in node.pci if not device.answers} - {port.name for port in ports}
    return ports + [Port(nic.name, nic, nic.pci_address) for nic in node.nics if nic.name in gone]


def _too_few_ports(builder: ImportBuilder, tool: str, found: int) -> None:
    sku = builder.sku
    needs = f"{sku.declared.nics.count} of the kind {sku.declared.nics.kind} ({sku.origin('nics.count')})"
    action = "An adapter is missing, or the output is not whole. Run `pytest --gpuaccept` on the node to tell which."
    message = f"{tool} shows {counted(found, 'fabric port')}, but the SKU has {needs}."
    builder.finding("inventory.nic_count", "node", error("setup", message, action, Fault("no-nic")))


def lspci(builder: ImportBuilder, output: str) -> None:
    outputs = lspci_outputs(without_colour(output))
    for n, bus in each_parsed(builder, "lspci", parse_lspci, outputs):
        _bus(builder, with_whole_modules(bus), ends_well(outputs[n]))


def _bus(builder: ImportBuilder, bus: tuple[PciDevice, ...], is_whole: bool) -> None:
    sku = builder.sku
    vendor = next((each for each in (builder.vendor, *vendors()) if any(map(each.is_gpu, bus))), builder.vendor)
    node = Node(Driver(vendor=vendor.name), pci=bus, nics=_adapters_on(bus, sku))
    gpus = _gpus_on(bus, sku, vendor)
    if others := host.other_accelerators(node, sku):
        builder.record.notes.append(others.message)
    whole_or_not(builder, "lspci", None, f"{counted(len(bus), 'device')}, {counted(len(gpus), 'GPU')}")
    is_filtered = len({device.vendor for device in bus}) < 2
    gpu_count(builder, "lspci", len(gpus), lists_all=is_whole and not is_filtered)
    if unread := [gpu for gpu in gpus if gpu.pci and not gpu.pci.link and not gpu.absence and not links.is_c2c(gpu)]:
        message = f"lspci shows no link for {counted(len(unread), 'GPU')}."
        builder.finding(FILE, "node", not_examined("pcie-path", message, "Ask for `sudo lspci -nnvvv`."), "links")
    for gpu in gpus:
        builder.finding("inventory.gpu_present", gpu.name, gpu.absence or passed("On the bus."), part=gpu.label)
        if not gpu.absence:
            builder.finding("inventory.gpu_model", gpu.name, _model(gpu, sku), part=gpu.label)
            builder.finding("health.pcie_width", gpu.name, links.pcie_width(gpu, sku), part=gpu.label)
    ports = _fabric_adapters(builder, node)
    ends = endpoints(node, [gpu for gpu in gpus if not gpu.absence], ports)
    builder.finding("health.pcie_uplinks", "node", pcie_path.uplinks_at_rest(ends, sku))
    builder.finding("health.acs", "node", peer_traffic.acs(ends, sku))
    for port in ports:
        builder.finding("health.pcie_nic", port.name, pcie_path.nic_link(port.name, ends, sku), part=port.label)


def _likely_of_the_fabric(listing: Listing, sku: Sku) -> tuple[Nic, ...]:
    """A live run finds the fabric's ports beside the GPUs. Here they are known by the type of their adapter."""
    declared, nics = sku.declared.nics, listing.nics
    if not declared.count or declared.names:
        return tuple(nics)
    adapters = {nic.name: adapter for adapter in listing.adapters.values() for nic in adapter.ports}
    types = {nic.name: adapters[nic.name].type or nic.kind for nic in nics}
    has_rates = any(nic.rate_gbit_per_s for nic in nics)
    fast = Counter(
        types[nic.name] for nic in nics if not has_rates or (nic.rate_gbit_per_s or 0) >= (declared.rate or 0)
    )
    usual = fast.most_common(1)[0][0] if fast else None
    if len(alike := [nic for nic in nics if types[nic.name] == usual]) > declared.count / 2:
        nics = alike
    bridge = switch_bridge_among(nics, {name: adapter.system_guid for name, adapter in adapters.items()}, sku)
    return tuple(nic for nic in nics if nic not in bridge)


def _ports(builder: ImportBuilder, tool: str, listing: Listing) -> None:
    nics, kind = listing.nics, builder.sku.declared.nics.kind
    shows_the_kind = kind in _RDMA_KINDS or any(nic.kind == kind for nic in nics)
    sku = builder.sku if shows_the_kind else _NO_SKU
    whole_or_not(builder, tool, listing.damage, counted(len(nics), "port"))
    builder.record.node.nics = [
        NicIdentity(nic.name, nic.kind, None, nic.rate_gbit_per_s, nic.firmware, is_up=nic.is_up, guid=nic.guid)
        for nic in nics
    ]
    ports = expected_ports(Node(nics=_likely_of_the_fabric(listing, sku)), sku)
    if (found := sum(port.nic is not None for port in ports)) < len(ports):
        _too_few_ports(builder, tool, found)
    else:
        builder.finding("inventory.nic_count", "node", host.port_count(sku, ports))
    for port in ports:
        if port.nic:
            link = links.port_link(port, port.nic, sku)
            if link.outcome == "skipped":  # Whoever sent this may have meant that very port.
                link = warning("setup", link.message, "Name a SKU that declares the fabric's ports.")
            elif link.needs:
                link = replace(link, action="Ask for the output of `ibv_devinfo -v` or `ibstat`.")
            builder.finding("inventory.nic_link", port.name, link)


def ibstat(builder: ImportBuilder, output: str) -> None:
    for listing in parse_ibstat(output):
        _ports(builder, "ibstat", listing)


def ibstatus(builder: ImportBuilder, output: str) -> None:
    for listing in parse_ibstatus(output):
        _ports(builder, "ibstatus", listing)


def ibv_devinfo(builder: ImportBuilder, output: str) -> None:
    for listing in parse_ibv_devinfo(output):
        _ports(builder, "ibv_devinfo", listing)


def _cable_speed(name: str | None, report: PortReport, sku: Sku, fabric_is_whole: bool) -> Finding | None:
    """A port counts as the fabric's, unless the SKU or the other ports show that it is not."""
    fabric, storage = sku.declared.nics, sku.declared.storage_nics
    if name in (*storage.names, *storage.pci):
        return cables.too_slow(name, report, sku, "storage_nics.rate")
    if fabric.kind and report.kind not in kinds_of(fabric.kind):
        return None
    slow = cables.too_slow(name or "nic", report, sku)
    if slow and fabric_is_whole and name not in (*fabric.names, *fabric.pci):
        return noted(f"{name or 'A port'} runs at {report.gbit_per_s:g} Gb/s. The fabric's ports are the others.")
    if not slow and fabric.rate and report.state == "Active" and report.gbit_per_s:
        return passed(f"The link runs at {report.gbit_per_s:g} Gb/s.")
    return slow


def mlxlink(builder: ImportBuilder, output: str) -> None:
    outputs, fabric = port_outputs(without_colour(output)), builder.sku.declared.nics
    parsed = each_parsed(builder, "mlxlink", parse_mlxlink, [each.text for each in outputs])
    reports = [(outputs[n].name, report) for n, report in parsed]
    fast = {name for name, report in reports if name and (report.gbit_per_s or 0) >= (fabric.rate or 0)}
    for name, report in reports:
        port = name or "nic"
        rates = cables.error_rates(port, report)
        if rates.outcome == "skipped":
            rates = replace(rates, outcome="warning", action="Ask for the output of `mlxlink -d DEVICE -m -c`.")
        findings = {"cables.error_rates": rates, "cables.light": cables.light(port, report)}
        fabric_is_whole = name not in fast and 0 < (fabric.count or 0) <= len(fast)
        if speed := _cable_speed(name, report, builder.sku, fabric_is_whole):
            findings["inventory.nic_link"] = speed
        for check, found in findings.items():
            fault = found.fault if found.needs or name else None  # Ports without names are not the same one.
            worn = wear.of_cable(report) if check == "cables.error_rates" else []
            builder.finding(check, port, replace(found, fault=fault), worn=worn)


def smartctl(builder: ImportBuilder, output: str) -> None:
    outputs = disk_outputs(without_colour(output))
    for n, disk in each_parsed(builder, "smartctl", parse_disk, [each.text for each in outputs]):
        found = nvme.health(nvme.described(disk.model, disk.serial), disk)
        name = first(r"(nvme\d+)", disk.device or "") or outputs[n].name or "disk"
        found = replace(found, outcome="error") if found.needs else found
        builder.finding("health.nvme", name, found, worn=wear.of_disk(disk.serial, disk.log))
