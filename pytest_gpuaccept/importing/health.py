"""Imports of what a node says of itself: DCGM, the kernel log and Fabric Manager's log."""

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, without_colour
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.several import each_parsed
from pytest_gpuaccept.judge.finding import Finding, warning, worst
from pytest_gpuaccept.parsers.dcgm import DcgmRun, parse_dcgm
from pytest_gpuaccept.parsers.dcgm_outputs import dcgm_outputs
from pytest_gpuaccept.parsers.fabric_manager import parse_fabric_manager
from pytest_gpuaccept.parsers.fabric_service import FabricService
from pytest_gpuaccept.parsers.kernel_log import NO_ADDRESS, KernelLog
from pytest_gpuaccept.parsers.lines import without_prefixes
from pytest_gpuaccept.rules import kernel_events
from pytest_gpuaccept.vendors.nvidia import dcgm as dcgm_rules
from pytest_gpuaccept.vendors.nvidia.fabric_service import of_service

_MOST_PARTS = 256


def _set_software(builder: ImportBuilder, versions: dict[str, str | None]) -> None:
    builder.record.node.software |= {name: version for name, version in versions.items() if version}


def dcgm(builder: ImportBuilder, output: str) -> None:
    outputs = dict.fromkeys(dcgm_outputs(without_prefixes(without_colour(output))))
    reported: set[tuple[str, str, Finding]] = set()
    for _, run in each_parsed(builder, "dcgmi diag", parse_dcgm, list(outputs)):
        _dcgm_run(builder, run, reported)


def _dcgm_run(builder: ImportBuilder, said: DcgmRun, reported: set[tuple[str, str, Finding]]) -> None:
    """What an earlier run has `reported` of a test is not said again."""
    run = dcgm_rules.for_sku(said, builder.sku)
    if run != said:
        builder.record.notes.append("DCGM objects to a PCIe link that is as the SKU declares it. That does not count.")
    _set_software(builder, {"dcgm": run.version, "driver": run.driver})
    hardware = [result for result in run.results if result.test != "software"]
    if hardware and all(result.status == "skip" for result in hardware):
        builder.required.add("dcgm")
        builder.record.notes.append("DCGM skipped every hardware test, so the GPUs were not tested.")
    elif not hardware:
        builder.record.notes.append("This is DCGM's level 1: it looks at the software, and puts no load on a GPU.")
    builder.expect_model(run.device_ids)
    builder.finding("dcgm.run", "node", dcgm_rules.of_run(run))
    tested = sorted({result.gpu for result in run.results if result.gpu is not None})
    gpus: list[int | None] = list(tested or range(len(run.device_ids)))
    builder.ran_on("DCGM", len(gpus))
    present = {dcgm_rules.group(result.test) for result in run.results}
    for gpu in gpus[:_MOST_PARTS] or [None]:
        component = "node" if gpu is None else f"gpu{gpu}"
        for test in filter(present.__contains__, dcgm_rules.tests_at(4)):
            found = dcgm_rules.of_test(run, test, gpu, component)
            if (component, test, found) not in reported:
                builder.finding("dcgm.diag", component, found, test)
            reported.add((component, test, found))


def fabric_manager(builder: ImportBuilder, output: str) -> None:
    log = parse_fabric_manager(output)
    findings = [of_service(log.service, builder.sku)]
    if log.sxids:
        findings.append(kernel_events.of_node(KernelLog(log.sxids, lines=output.count("\n")), {}))
    if log.errors:
        message = f"Fabric Manager logged {counted(len(log.errors), 'error')} since it last started."
        action = "The cause is not known. Ask for `nvidia-smi -q -x`, which shows whether each GPU is in the fabric."
        findings.append(warning("setup", f'{message} "{log.errors[0]}"', action))
    builder.finding("health.fabric_manager_log", "node", worst(findings))


def fabric_service(builder: ImportBuilder, service: FabricService) -> None:
    builder.finding("health.fabric_manager_log", "node", of_service(service, builder.sku))


def _without_a_desktops_lines(builder: ImportBuilder, log: KernelLog) -> KernelLog:
    vendor = builder.vendor
    foreign = [event for event in log.maybe_of_other_devices if event.vendor != vendor.name]
    if foreign and vendor.name in log.vendors:
        builder.record.notes.append(
            f"The GPUs are {vendor.maker}'s, so another driver's lines were taken to be of a desktop's graphics, "
            f'and were not judged. The first is "{foreign[0].line}"'
        )
        return log.without(foreign)
    return log


def kernel_log(builder: ImportBuilder, log: KernelLog) -> None:
    builder.record.notes.append(
        "A log speaks only for the time that it covers, and one cut between two lines looks whole."
    )
    log = _without_a_desktops_lines(builder, log)
    declared: tuple[str, ...] = builder.sku.declared.gpus.pci
    devices = [address for address in kernel_events.addresses_of(log, "device") if address in declared]
    addresses, lost = sorted({*kernel_events.addresses_of(log, "gpu"), *devices})[:_MOST_PARTS], None
    gpus: dict[str | None, str] = {
        address: f"gpu{declared.index(address)}" if address in declared else address for address in addresses
    }
    broken, explains = kernel_events.first_broken(log, addresses), None
    for address in sorted(addresses, key=lambda address: address != broken):
        component = gpus[address]
        found = kernel_events.of_gpu(log, component, address, broken, explains)
        if address == broken:
            explains = found.fault
        if found.fault == Fault("lost", component):
            lost = found.fault
        builder.finding("health.xid", component, found, part=address)
    nics = [address for address in kernel_events.addresses_of(log, "nic") if address != NO_ADDRESS][:_MOST_PARTS]
    for address in nics:
        builder.finding("health.nic_log", address, kernel_events.of_nic(log, address, address), part=address)
    builder.finding("health.kernel_log", "node", kernel_events.of_node(log, gpus, nics, lost))
    if log.fabric_service.is_known:
        fabric_service(builder, log.fabric_service)
    for interface in log.flaps:
        if (found := kernel_events.flaps(log, interface, [interface])).outcome != "passed":
            builder.finding("health.nic_flaps", interface, found)
    if log.ends_mid_line:
        found = warning("setup", "The file ends within a line, so it may be cut off.", "Ask for the whole log.")
        builder.finding("import.file", "node", found)
