"""What the counters and the kernel log say of a part: after the loads, or in a reading during the burn-in."""

from collections.abc import Callable

from pytest_gpuaccept.bench.bench import Bench, afterwards, kernel_log, status_in
from pytest_gpuaccept.core.facts import Counters, Nic
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, Stop, not_required, passed, skipped, worst
from pytest_gpuaccept.parsers.kernel_log import KernelLog
from pytest_gpuaccept.rules import gpu_health, kernel_events, links, port_settings
from pytest_gpuaccept.rules.parts import Gpu, Port

ReadCounters = Callable[[Bench], Counters]
ReadLog = Callable[[Bench], KernelLog]


def gpu_counters(bench: Bench, gpu: Gpu, read: ReadCounters = afterwards) -> Finding:
    if gpu.absence:
        raise Stop(gpu.absence, blocked=True)
    after = read(bench)
    status = status_in(after, gpu)
    found = [
        *gpu_health.memory_growth(gpu, status),
        *gpu_health.uncounted_errors(gpu, status),
        *links.link_growth(gpu, status, (bench.node.pci, after.pci), bench.length_s),
    ]
    return worst(found if any(each.note for each in found) else [passed("No error counter grew."), *found])


def nic_in(counters: Counters, nic: Nic) -> Nic | None:
    return next((each for each in counters.nics if each.name == nic.name), None)


def nic_counters(bench: Bench, port: Port, read: ReadCounters = afterwards) -> Finding:
    if port.nic is None:
        raise Stop(port.absence, blocked=True)
    after = nic_in(read(bench), port.nic)
    repeated = port_settings.retransmits(port, port.nic, after, bench.length_s)
    return worst([links.port_growth(port.nic, after, bench.length_s), *repeated])


def _lost_fault(bench: Bench) -> Fault | None:
    return next((gpu.absence.fault for gpu in bench.gpus if gpu.absence and gpu.absence.cause == "hardware"), None)


def xid(bench: Bench, gpu: Gpu, read: ReadLog = kernel_log) -> Finding:
    if gpu.absence and (gpu.withheld or gpu.pci_address is None):
        raise Stop(gpu.absence, blocked=True)
    log = read(bench).since(bench.log_at_start)
    if gpu.pci_address is None:
        return skipped("Its PCI address cannot be read, so health.kernel_log reports every fault of a GPU.")
    broken = kernel_events.first_broken(log, [each.pci_address for each in bench.gpus if not each.withheld])
    return kernel_events.of_gpu(log, gpu.name, gpu.pci_address, broken, _lost_fault(bench))


def node_log(bench: Bench, read: ReadLog = kernel_log) -> Finding:
    gpus = {gpu.pci_address: gpu.name for gpu in bench.gpus}
    if all(gpu.pci_address for gpu in bench.gpus):  # Or else one of them may be the rented GPU that is missing.
        gpus |= {address: address for address in bench.neighbours}
    nics = [port.pci_address for port in bench.ports]
    absence = next((gpu.absence.fault for gpu in bench.gpus if gpu.absence and gpu.absence.outcome == "failed"), None)
    return kernel_events.of_node(read(bench).since(bench.log_at_start), gpus, nics, _lost_fault(bench), absence)


def nic_log(bench: Bench, port: Port, read: ReadLog = kernel_log) -> Finding:
    if port.nic is None and (port.withheld or port.pci_address is None):
        raise Stop(port.absence, blocked=True)
    if port.pci_address is None:
        return skipped("The port is not on the PCI bus.")
    try:
        log = read(bench)
    except Stop:
        return not_required("kernel-log", "the kernel log cannot be read.")
    return kernel_events.of_nic(log, port.name, port.pci_address, port.absence.fault if port.absence else None)


def nic_flaps(bench: Bench, port: Port, read: ReadLog = kernel_log) -> Finding:
    if port.nic is None:
        raise Stop(port.absence, blocked=True)
    return kernel_events.flaps(read(bench), port.nic.name, port.nic.interfaces)
