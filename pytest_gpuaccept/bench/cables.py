"""Each port's cable, through mlxlink or mstlink, before the loads and after them."""

import contextlib

import msgspec

from pytest_gpuaccept.bench.bench import Bench, afterwards, once
from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief, printable
from pytest_gpuaccept.judge.finding import Finding, Stop, not_required, skipped, worst
from pytest_gpuaccept.parsers.mlxlink import PortReport, parse_mlxlink
from pytest_gpuaccept.probes.nics import function_of_port
from pytest_gpuaccept.probes.pci_config import is_denied
from pytest_gpuaccept.probes.tools import Command, Completed
from pytest_gpuaccept.record.folder import RunFolder
from pytest_gpuaccept.record.model import Measurement, Record
from pytest_gpuaccept.rules import cables, links, wear
from pytest_gpuaccept.rules.parts import Port
from pytest_gpuaccept.rules.refusal import AS_ROOT, refused

_SERIALS = "cable-serials.json"
_MELLANOX = 0x15B3
_ACTION = "Install NVIDIA's MFT or mstflint, and run as root on the host."
# PCI device ids. 0x101E is that of every virtual function from the ConnectX-6 Dx on.
_VIRTUAL_FUNCTIONS = (0x1002, 0x1004, 0x1012, 0x1014, 0x1016, 0x1018, 0x101A, 0x101C, 0x101E)
_CONNECTX_3 = (0x1003, 0x1007)


def _has_mellanox_adapter(bench: Bench, port: Port) -> bool:
    vendor = next((device.vendor for device in bench.node.pci if device.address == port.pci_address), None)
    return port.nic is not None and port.nic.kind != "efa" and (vendor == _MELLANOX or port.name.startswith("mlx"))


def _command(tool: str, address: str) -> Command:
    """Only options that read. It refuses a name that udev gave, such as ibp26s0, and any port but the first."""
    return Command([tool, "-d", address, "-m", "-c", "--json"], deadline_s=60)


def _no_report(bench: Bench, address: str, done: Completed, problem: ParseError) -> Finding:
    model = next((device.device for device in bench.node.pci if device.address == address), None)
    if done.cannot_start or done.rejects_options:
        return refused("mlxlink", done)
    if model in _VIRTUAL_FUNCTIONS:
        message = f"the adapter is a virtual function, whose cable only the host can read. {done.complaint}."
        return not_required("mlxlink", message, "Ask the host's owner for the output of `mlxlink -m -c`.")
    if model in _CONNECTX_3:
        return not_required("mlxlink", f"mlxlink needs a ConnectX-4 or later. {done.complaint}.")
    if is_denied((bench.machine.probes.root / f"sys/bus/pci/devices/{address}/config").path):
        return not_required("mlxlink", f"only root on the host may open the adapter. {done.complaint}.", AS_ROOT)
    return refused("mlxlink", done, str(problem) if done.returncode == 0 else None)


def _report(bench: Bench, address: str, done: Completed, evidence: str) -> PortReport | Finding:
    try:
        return parse_mlxlink(done.stdout + done.stderr)
    except ParseError as problem:
        return _no_report(bench, address, done, problem).citing(evidence)


def _evidence(port: Port, when: str) -> str:
    return f"mlxlink-{port.name}-{when}.txt"


@once
def _reports(bench: Bench, when: str) -> dict[str, tuple[PortReport | Finding, str]]:
    """By port, each with its evidence file. All ports are asked at once, since each takes about a second."""
    probes = bench.machine.probes
    if not (tool := probes.tools.which("mlxlink") or probes.tools.which("mstlink")):
        raise Stop(not_required("mlxlink", "neither mlxlink nor mstlink is on the PATH.", _ACTION))
    ports = [port for port in bench.ports if _has_mellanox_adapter(bench, port)]
    functions = [(port, address) for port in ports if port.nic and (address := function_of_port(probes.root, port.nic))]
    runs = probes.tools.run(*(_command(tool, address) for _, address in functions))
    reports = {}
    for (port, address), done in zip(functions, runs, strict=True):
        evidence = bench.folder.keep(_evidence(port, when), done.stdout + done.stderr)
        reports[port.name] = _report(bench, address, done, evidence), evidence
    if when == "before":
        bench.keep(_SERIALS, {name: each.serial for name, (each, _) in reports.items() if isinstance(each, PortReport)})
    return reports


def _read(bench: Bench, port: Port, when: str) -> tuple[PortReport, str]:
    assert port.nic
    if not _has_mellanox_adapter(bench, port):
        raise Stop(skipped("mlxlink reads only NVIDIA's adapters."))
    if not port.nic.is_up and not port.declared:
        raise Stop(skipped("The port is down, and no SKU says whether it is in use."))
    if port.name not in (reports := _reports(bench, when)):
        raise Stop(not_required("mlxlink", "the port has no PCI function of its own, which mlxlink needs."))
    report, evidence = reports[port.name]
    if isinstance(report, Finding):
        raise Stop(report)
    if not port.nic.is_up and report.state != "Active":
        down = links.port_link(port, port.nic, bench.sku)
        message = f"{down.message} mlxlink says: {report.recommendation or report.state}. {cables.cable_of(report)}"
        raise Stop(msgspec.structs.replace(down, message=message).citing(evidence), blocked=True)
    return report, evidence


def light(bench: Bench, port: Port) -> Finding:
    report, evidence = _read(bench, port, "before")
    return cables.light(port.name, report).citing(evidence)


def error_rates(bench: Bench, port: Port) -> Finding:
    assert port.nic
    before, first = _read(bench, port, "before")
    afterwards(bench)
    after, second = _read(bench, port, "after")
    found = cables.error_rates(port.name, after, before, port.nic.rate_gbit_per_s or 0)
    if port.declared and (slow := cables.too_slow(port.name, after, bench.sku)):
        found = worst([slow, found])
    return found.citing(first, second)


def cable_wear(bench: Bench, port: Port) -> list[Measurement]:
    """After the loads, or else as it was before them. It asks mlxlink no more often than `error_rates` does."""
    reports = []
    with contextlib.suppress(Stop):  # `error_rates` says why.
        reports.append(_read(bench, port, "before")[0])
        afterwards(bench)
        reports.append(_read(bench, port, "after")[0])
    return wear.of_cable(reports[-1]) if reports else []


def name_cables(record: Record, folder: RunFolder) -> None:
    """Put each serial beside its port, and into every check of that port: the cable is the part to swap."""
    try:
        serials = msgspec.json.decode((folder.evidence / _SERIALS).read_bytes(), type=dict[str, str | None])
    except (OSError, msgspec.DecodeError):
        return
    for nic in record.node.nics:
        if serial := serials.get(nic.name):
            nic.cable_serial = printable(brief(serial, 64))
            for check in record.checks:
                if check.component == nic.name and not check.carried_from:
                    check.part = ", ".join(filter(None, (check.part, f"cable {nic.cable_serial}")))
