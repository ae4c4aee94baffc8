"""The links of any node: a GPU's PCIe, and the NICs' ports."""

import shlex
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import GpuStatus, Nic, PciDevice
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import (
    Finding,
    error,
    failed,
    not_examined,
    not_required,
    passed,
    skipped,
    warning,
    worst,
)
from pytest_gpuaccept.rules.clocks import Observed
from pytest_gpuaccept.rules.gpu_health import (
    corrected,
    growth,
    growths,
    new_errors,
    no_longer_readable,
    no_samples,
    reading,
    rule,
    unread,
)
from pytest_gpuaccept.rules.parts import Gpu, Port
from pytest_gpuaccept.spec.sku import Sku

PCIE_REPLAYS_FAIL = 80  # DCGM's limit for one test. A longer run may have that many in every ten minutes.
FLAPS_LIMIT = 5  # Azure's health checks, for one port within a day.
FLAP_COUNTERS = ("link_downed", "link_error_recovery")
MANY_ERRORS = 100
# InfiniBand's counters stop at their largest value. The widths are in Linux's drivers/infiniband/core/sysfs.c.
_PORT_COUNTER_BITS = {
    "symbol_error": 16, "port_rcv_errors": 16, "link_error_recovery": 8, "link_downed": 8,
    "local_link_integrity_errors": 4, "excessive_buffer_overrun_errors": 4,
}  # fmt: skip
MELLANOX, _AMAZON, _PENSANDO, _BROADCOM = 0x15B3, 0x1D0F, 0x1DD8, 0x14E4
_THOR = (0x1750, 0x1751, 0x1752, 0x1760)  # Broadcom's for fabrics. Many boards have a slower port of its make.
FEWER_LINKS = Fault("nvlinks")  # The fault of GPUs that all have fewer links up than their model has.
_RESEAT = "Power-cycle the machine. If it stays, have the GPU reseated."
CABLE = "Have the cable and both transceivers cleaned, reseated or replaced."
_C2C = skipped("Host traffic takes the C2C link, not PCIe.")


def is_c2c(gpu: Gpu) -> bool:
    return bool(gpu.status.c2c_links) or (gpu.model is not None and gpu.model.declared.c2c is not None)


def _link(gpu: Gpu, sku: Sku, key: str, found: int, possible: int | None, shown: str) -> Finding:
    """One property of the link. `shown` formats its value."""
    expected, fault = getattr(sku.declared.gpus, key), Fault("pcie", gpu.name)
    if expected and found < expected:
        message = (
            f"The PCIe link is {shown.format(found)}, needs {shown.format(expected)} ({sku.origin(f'gpus.{key}')})."
        )
        short = failed("hardware", message, _RESEAT, fault).unless_unsourced(sku.is_firm(f"gpus.{key}"))
        return short.judging(f"gpus.{key}", found)
    if not expected and possible and found < possible:
        message = f"The PCIe link is {shown.format(found)}, where {shown.format(possible)} is possible."
        action = f"Many machines are built this way. To have it judged, declare gpus.{key} in a SKU file."
        return warning("hardware", message, action, fault)
    return passed(f"{shown.format(found)}.").judging(f"gpus.{key}", found)


def _usual_width(usual_host: Sku | None) -> int | None:
    return usual_host.declared.gpus.pcie_width if usual_host else None


@rule
def pcie_width(gpu: Gpu, sku: Sku, usual_host: Sku | None = None) -> Finding:
    """At rest. The current generation is not read: an idle link drops to Gen1."""
    if is_c2c(gpu):
        return _C2C
    status = gpu.status
    width = reading(status, "pcie_width", status.pcie_width or (gpu.pci and gpu.pci.link_width) or None)
    card = gpu.model.declared.pcie_width if gpu.model else None
    findings = [_link(gpu, sku, "pcie_width", width, _usual_width(usual_host) or card or status.pcie_max_width, "x{}")]
    if status.pcie_max_generation:
        findings.append(_link(gpu, sku, "pcie_generation", status.pcie_max_generation, None, "Gen{} at most"))
    return worst(findings)


@rule
def pcie_under_load(gpu: Gpu, sku: Sku, seen: Observed, usual_host: Sku | None = None) -> Finding:
    if is_c2c(gpu):
        return _C2C
    if not (seen.pcie_generation and seen.pcie_width):
        reading(gpu.status, "pcie_width", gpu.status.pcie_width)
        return no_samples(gpu, "of the link during the copy")
    generation = _link(gpu, sku, "pcie_generation", seen.pcie_generation, gpu.status.pcie_max_generation, "Gen{}")
    width = _link(gpu, sku, "pcie_width", seen.pcie_width, _usual_width(usual_host) or gpu.status.pcie_max_width, "x{}")
    return worst([generation, width])


def aer_totals(address: str | None, bus: Sequence[PciDevice]) -> Counter[str] | None:
    """The totals of a device and of the bridge right above it, which is the other end of its link."""
    own = next((device for device in bus if device.address == address), None)
    ends = [device for device in bus if own and device.address in (address, *own.upstream[-1:]) and device.aer]
    totals = Counter[str]()
    for device in ends:
        totals.update(device.aer)  # Unlike +, this keeps a count of zero.
    return totals if ends else None


def pcie_errors(gpu: Gpu, bus: Sequence[PciDevice]) -> Finding:
    """Since boot. Healthy GPUs have a few hundred replays, so only their growth is judged."""
    fault, replays = Fault("pcie", gpu.name), gpu.status.pcie_replays
    if replays is None:
        findings = [unread(gpu.status, "pcie_replays")]
    else:
        findings = [passed(f"{replays} replays since the driver was loaded.")]
    if (aer := aer_totals(gpu.pci_address, bus)) is not None:
        findings.append(passed("No serious AER error."))
        if aer["fatal"]:
            findings.append(failed("hardware", f"{aer['fatal']} fatal PCIe errors (AER) since boot.", _RESEAT, fault))
        if aer["nonfatal"] or aer["correctable"] >= MANY_ERRORS:
            message = f"{aer['nonfatal']} non-fatal and {aer['correctable']} corrected PCIe errors (AER) since boot."
            findings.append(warning("hardware", message, _RESEAT, fault))
    return worst(findings)


def link_growth(
    gpu: Gpu, after: GpuStatus, buses: tuple[Sequence[PciDevice], Sequence[PciDevice]], seconds: float
) -> list[Finding]:
    """On PCIe, and on the vendor's own links."""
    before, pcie = gpu.status, Fault("pcie", gpu.name)
    findings = no_longer_readable(before, after, "pcie_replays")
    allowed = round(PCIE_REPLAYS_FAIL * max(1, seconds / 600))
    if (replays := growth(before.pcie_replays, after.pcie_replays)) > allowed:
        findings.append(
            failed("hardware", f"{replays} PCIe replays during the run; {allowed} are allowed.", _RESEAT, pcie)
        )
    if aer := growths(aer_totals(gpu.pci_address, buses[0]), aer_totals(gpu.pci_address, buses[1])):
        fails = aer["fatal"] or aer["nonfatal"] or aer["correctable"] > allowed
        found = (failed if fails else warning)("hardware", new_errors("PCIe errors (AER)", aer), _RESEAT, pcie)
        findings.append(found if fails else corrected(aer.total(), seconds, found))
    return findings + gpu.vendor.growth(gpu, after, seconds)


def is_rdma_adapter(device: PciDevice) -> bool:
    """By the bus alone, so also without its driver. lspci without -n shows no id of a device that it can name."""
    if device.vendor == _BROADCOM:
        return device.is_nic and device.device in (*_THOR, None)
    return device.is_nic and device.vendor in (MELLANOX, _AMAZON, _PENSANDO)


def _port_down(port: Port, nic: Nic, state: str, fault: Fault) -> Finding:
    if not port.declared:
        message = f"The port is {state}, and no SKU says whether it is in use."
        if nic.kind != "infiniband":
            return skipped(message)
        return warning("setup", message, "Declare the fabric's ports under nics in a SKU file.", fault)
    if nic.state in ("INIT", "ARMED"):
        message = f"The port is {state}: its link is up, but no subnet manager has configured it."
        action = "Check that a subnet manager runs on the fabric. At boot, give it time with --gpuaccept-wait."
        return failed("setup", message, action, Fault("subnet-manager"))
    if nic.physical_state == "Disabled" and nic.kind == "infiniband":
        action = "Enable it with `ibportstate`, and ask why it was off."
        return failed("setup", f"The port is {state}: it was switched off.", action, fault)
    if nic.switched_off:
        action = f"Run `sudo ip link set {shlex.quote(nic.switched_off)} up`, and have the image do so at boot."
        return failed("setup", f"The port is {state}: its interface is switched off.", action, fault)
    return failed("hardware", f"The port is {state}.", CABLE, fault)


def too_slow_a_port(name: str, gbit_per_s: float, sku: Sku, key: str = "nics.rate") -> Finding | None:
    expected = sku.value(key)
    if not expected or gbit_per_s >= expected:
        return None
    message = f"The link runs at {gbit_per_s:g} Gb/s, needs {expected:g} Gb/s ({sku.origin(key)})."
    return failed("hardware", message, CABLE, Fault("link", name)).unless_unsourced(sku.is_firm(key))


def port_link(port: Port, nic: Nic, sku: Sku, key: str = "nics.rate") -> Finding:
    fault, state = Fault("link", port.name), "/".join(filter(None, (nic.state, nic.physical_state)))
    if nic.state is None:
        return error("setup", "The port's state cannot be read.", "Check the adapter's driver.", fault)
    if not nic.is_up:
        return _port_down(port, nic, state, fault)
    expected, rate = sku.value(key), nic.rate_gbit_per_s
    if expected and rate is None:
        return not_examined(
            "topology", "the port is up, but reports no rate.", "Measure it with the full plan.", Fault("nic-rate")
        )
    if rate is not None and (slow := too_slow_a_port(port.name, rate, sku, key)):
        return slow.judging(key, f"{rate:g} Gb/s")
    caveat = " EFA always reports this state, so it proves nothing." if nic.kind == "efa" else ""
    if not rate:
        return passed(f"{state}.{caveat}")
    return passed(f"{state} at {rate:g} Gb/s.{caveat}").judging(key, f"{rate:g} Gb/s")


def _full(nic: Nic) -> list[str]:
    """A plain Ethernet port's counters come from elsewhere, and are wide."""
    if nic.kind == "ethernet" or nic.other_driver:
        return []
    return [name for name, bits in _PORT_COUNTER_BITS.items() if nic.counters.get(name) == 2**bits - 1]


def _counts(counters: dict[str, int], full: list[str]) -> str:
    return ", ".join(f"{name} {count}{' or more' if name in full else ''}" for name, count in counters.items())


def _clearing(nic: Nic) -> str:
    reset = f"`sudo perfquery -R -C {nic.name.partition(':')[0]} -P {nic.port}`"
    how = reset if nic.kind == "infiniband" else "a power cycle"
    return f"Clear the counters with {how}, and run again."


def _unknown_counters(nic: Nic, known: str = "") -> Finding:
    """No warning, since nothing that the user could do would end it."""
    message = f"the port's error counters, since those of the driver {nic.other_driver} are not known.{known}"
    show = f"rdma statistic show link {nic.name.partition(':')[0]}/{nic.port}"
    return not_required("port-counters", message, f"Read them with `{show}` and `ethtool -S`.")


def port_errors(nic: Nic) -> Finding:
    """Since the counters were last cleared, which may be long ago: so they only warn."""
    if nic.other_driver:
        return _unknown_counters(nic)
    if not nic.counters:
        return skipped("The port has no readable error counters.")
    full = _full(nic)
    limits = {name: FLAPS_LIMIT if name in FLAP_COUNTERS else MANY_ERRORS for name in nic.counters}
    if high := {name: count for name, count in nic.counters.items() if count >= limits[name] or name in full}:
        action = f"{_clearing(nic)} If the errors come back: {CABLE}" if full else CABLE
        message = f"Errors since the counters were cleared: {_counts(high, full)}."
        return warning("hardware", message, action, Fault("link", nic.name))
    return passed("The error counters are low.")


def _new_errors(before: Nic, after: Nic, fault: Fault, seconds: float) -> Finding:
    """A counter that filled up may have missed any number of errors."""
    if not (grown := growths(before.counters, after.counters)):
        return passed("No new errors.")
    full = _full(after)
    fails = any(name in FLAP_COUNTERS or name in full or count >= MANY_ERRORS for name, count in grown.items())
    message = f"New errors during the run: {_counts(grown, full)}."
    found = (failed if fails else warning)("hardware", message, CABLE, fault)
    return found if fails else corrected(grown.total(), seconds, found)


def port_growth(before: Nic, after: Nic | None, seconds: float = 0) -> Finding:
    fault = Fault("link", before.name)
    if after is None or (before.is_up and not after.is_up):
        return failed("hardware", "The port went down during the run.", CABLE, fault)
    if before.other_driver:  # Its interface's counters can show a fault, but not that there is none.
        found = _new_errors(before, after, fault, seconds)
        if found.outcome != "passed":
            return found
        return _unknown_counters(before, f" {found.note or 'Its state did not change.'}")
    if not before.counters:
        return passed("Its state did not change. It has no readable counters.")
    if not before.counters.keys() & after.counters.keys():
        action = "Check the adapter's driver, and run again."
        return error("setup", "Its error counters can no longer be read.", action, fault)
    found = _new_errors(before, after, fault, seconds)
    if found.is_bad or not (stuck := _full(before)):
        return found
    message = f"new errors cannot show in a counter that was already full: {', '.join(stuck)}."
    blind = not_examined("port-counters", message, _clearing(before), fault)
    return replace(worst([blind, found]), needs=blind.needs)  # So it does not count as measured again.
