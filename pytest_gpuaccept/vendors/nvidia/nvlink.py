"""NVLink, and the NVSwitch fabric."""

from collections.abc import Sequence

from pytest_gpuaccept.core.facts import Fabric, GpuStatus
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, ranges
from pytest_gpuaccept.judge.finding import Finding, failed, passed, skipped, warning, worst
from pytest_gpuaccept.rules.gpu_health import (
    corrected,
    growths,
    links_lost,
    new_errors,
    no_longer_readable,
    reading,
    rule,
    unread,
)
from pytest_gpuaccept.rules.links import FEWER_LINKS, is_c2c
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.sku import Sku

NVLINK_CRC_PER_S_FAIL = 100  # DCGM's limit.
# Google's limits for GB200 and GB300. DCGM dropped its tighter ones, which failed healthy racks.
NVLINK_EFFECTIVE_BER_FAIL, NVLINK_SYMBOL_BER_WARN = 1e-9, 1e-25
# DCGM's health watch fails on any growth of these. A remote error began on another link, so it only warns.
_SERIOUS_NVLINK_ERRORS = (
    "recovery", "failed recovery", "symbol", "receive", "general receive", "link integrity", "malformed packet",
    "buffer overrun",
)  # fmt: skip
FABRIC = Fault("fabric")
FABRIC_MANAGER = (
    "Install nvidia-fabricmanager in the driver's own version, and run `sudo systemctl enable --now "
    "nvidia-fabricmanager`."
)
_NVLINK = "Reboot. If it stays, have the GPU board or its NVLink bridge examined."


def behind_switch(gpu: Gpu) -> bool:
    """Whether its NVLinks that are up end at an NVSwitch. Blackwell boards and many VMs show none on the PCI bus."""
    status = gpu.status
    if not any(status.nvlinks or ()):
        return False
    if status.nvlinks_end_at_switch is not None:
        return status.nvlinks_end_at_switch
    return status.fabric is not None


def awaits_fabric(gpu: Gpu) -> bool:
    return gpu.status.fabric is not None and gpu.status.fabric.state != "completed"


def shows_switch(gpu: Gpu) -> bool:
    """Until the fabric is up, a GPU may have no link up, and show its switches only by waiting for them."""
    return behind_switch(gpu) or awaits_fabric(gpu)


def growth(gpu: Gpu, after: GpuStatus, seconds: float) -> list[Finding]:
    before, nvlink = gpu.status, Fault("nvlink", gpu.name)
    findings = no_longer_readable(before, after, "nvlinks", "nvlink_errors", "nvlink_bit_error_rates", "fabric")
    if after.nvlinks is not None and (down := links_lost(before.nvlinks, after.nvlinks)):
        findings.append(failed("hardware", f"{counted(down, 'NVLink')} went down during the run.", _NVLINK, nvlink))
    if errors := growths(before.nvlink_errors, after.nvlink_errors):
        allowed_crc = NVLINK_CRC_PER_S_FAIL * max(1, seconds)
        fails = any(errors[kind] for kind in _SERIOUS_NVLINK_ERRORS) or errors["crc"] > allowed_crc
        found = (failed if fails else warning)("hardware", new_errors("NVLink errors", errors), _NVLINK, nvlink)
        findings.append(found if fails else corrected(errors.total(), seconds, found))
    if after.nvlink_bit_error_rates != before.nvlink_bit_error_rates:
        findings += _bit_errors(gpu, after)
    if after.fabric and after.fabric != before.fabric:
        findings.append(_fabric_health(gpu, after.fabric))
    return findings


def _bit_errors(gpu: Gpu, status: GpuStatus) -> list[Finding]:
    rates, fault = status.nvlink_bit_error_rates or {}, Fault("nvlink", gpu.name)
    if (rate := rates.get("effective", 0)) > NVLINK_EFFECTIVE_BER_FAIL:
        message = f"An NVLink's effective bit error rate is {rate:.1e}, needs <= {NVLINK_EFFECTIVE_BER_FAIL:.0e}."
        return [failed("hardware", message, _NVLINK, fault)]
    if (rate := rates.get("symbol", 0)) > NVLINK_SYMBOL_BER_WARN:  # An average that may be old. New errors fail.
        message = f"An NVLink's symbol bit error rate is {rate:.1e}, should be <= {NVLINK_SYMBOL_BER_WARN:.0e}."
        return [warning("hardware", message, _NVLINK, fault)]
    return []


@rule
def nvlinks(gpu: Gpu, sku: Sku, gpus: Sequence[Gpu]) -> Finding:
    """Their number, and then their errors."""
    status, count = gpu.status, _nvlink_count(gpu, sku, gpus)
    if count.outcome == "skipped" or count.is_bad:
        return count
    findings = [count, *_bit_errors(gpu, status)]
    findings += [
        unread(status, name) for name in ("nvlink_errors", "nvlink_bit_error_rates") if getattr(status, name) is None
    ]
    if failures := (status.nvlink_errors or {}).get("failed recovery"):
        message = f"NVLinks failed to recover {failures} times since the driver was loaded."
        findings.append(failed("hardware", message, _NVLINK, Fault("nvlink", gpu.name)))
    elif recoveries := (status.nvlink_errors or {}).get("recovery"):
        message = f"NVLinks had to recover {recoveries} times since the driver was loaded."
        findings.append(warning("hardware", message, _NVLINK, Fault("nvlink", gpu.name)))
    return worst(findings)


def _links_up(links: Sequence[bool]) -> str:
    up, down = sum(links), ranges(link for link, is_up in enumerate(links) if not is_up)
    return ("1 NVLink is up" if up == 1 else f"{up} NVLinks are up") + (f" (down: {down})" if down and up else "")


def _fault_of_direct_links(gpu: Gpu, gpus: Sequence[Gpu]) -> Fault:
    """Wired to each other, a dead GPU takes its neighbours' links along."""
    dead = next((other.absence for other in gpus if other.absence and other.absence.outcome == "failed"), None)
    return dead.fault if dead and dead.fault else Fault("nvlink", gpu.name)


def _fewer_than_usual(gpu: Gpu, gpus: Sequence[Gpu], seen: str, fault: Fault) -> Finding | None:
    """Where the SKU gives no number: against the GPU's siblings, and then against its model."""
    best = max(other.nvlinks_up for other in gpus if other.kind == gpu.kind)
    on_board = gpu.model.declared.nvlinks if gpu.model else None
    if gpu.nvlinks_up < best:
        # On one board all GPUs are wired alike. Bridges are optional.
        message = f"{seen}, but another GPU of this model has {best}."
        return (failed if on_board else warning)("hardware", message, _NVLINK, fault)
    if on_board and gpu.nvlinks_up < on_board and len(gpus) > 1:
        action = "Some boards and VMs are built this way. To have it judged, declare gpus.nvlinks in a SKU file."
        return warning("hardware", f"{seen}, of the {on_board} that this model has.", action, FEWER_LINKS)
    return None


def _nvlink_count(gpu: Gpu, sku: Sku, gpus: Sequence[Gpu]) -> Finding:
    expected = sku.declared.gpus.nvlinks
    if expected == 0:
        return skipped("The SKU uses no NVLink.")
    if any(other.status.mig for other in gpus):
        return skipped("MIG turns NVLink off.")
    up, seen = gpu.nvlinks_up, _links_up(reading(gpu.status, "nvlinks", gpu.status.nvlinks))
    switched = sku.declared.gpus.nvswitch or any(map(shows_switch, gpus))
    none_up = not any(other.nvlinks_up for other in gpus)
    if switched and none_up and (expected or awaits_fabric(gpu)):
        untrained = _fabric_is_down(gpu, "No GPU has an NVLink up, so the links have not been trained.")
        return untrained.judging("gpus.nvlinks", up).judging("gpus.nvswitch", "no link is up")
    fault = Fault("nvlink", gpu.name) if switched else _fault_of_direct_links(gpu, gpus)
    if expected and up < expected:
        message = f"{seen}, needs {expected} ({sku.origin('gpus.nvlinks')})."
        short = failed("hardware", message, _NVLINK, fault).unless_unsourced(sku.is_firm("gpus.nvlinks"))
        return short.judging("gpus.nvlinks", up)
    if not expected and (fewer := _fewer_than_usual(gpu, gpus, seen, fault)):
        return fewer
    if not up:
        return skipped("No NVLink is in use.")
    return worst([passed(f"{seen}.").judging("gpus.nvlinks", up), _far_end(gpu, sku)])


def _far_end(gpu: Gpu, sku: Sku) -> Finding:
    """Of links that are up. Only the driver's own word that they end elsewhere counts against a switch."""
    key, status = "gpus.nvswitch", gpu.status
    if behind_switch(gpu):
        return passed("").judging(key, "yes")
    if not sku.declared.gpus.nvswitch or status.nvlinks_end_at_switch is None or status.fabric:
        return passed("")
    message = f"The NVLinks do not end at an NVSwitch, which the SKU requires ({sku.origin(key)})."
    direct = failed("setup", message, "Compare the machine with the order, or name the right SKU.", Fault("nvswitch"))
    return direct.unless_unsourced(sku.is_firm(key)).judging(key, "no")


def _fabric_is_down(gpu: Gpu, message: str) -> Finding:
    if is_c2c(gpu):
        action = "Check that the rack's switch trays and their Fabric Manager are up, then restart this tray."
        return failed("setup", message, action, FABRIC)
    return failed("image", message, f"{FABRIC_MANAGER} At boot, give it time with --gpuaccept-wait.", FABRIC)


def _fabric_health(gpu: Gpu, state: Fabric) -> Finding:
    """A registration that has completed says nothing of the fabric's health."""
    if state.state != "completed":
        return _fabric_is_down(gpu, f"Registration with the NVSwitch fabric is {state.state}.")
    fault = Fault("nvlink", gpu.name)
    where = "Fabric Manager's log on the switch trays" if is_c2c(gpu) else "/var/log/fabricmanager.log"
    action = f"Read {where}, and reboot. If it stays, have the GPU and its switches examined."
    if state.misconfiguration:
        message = f"The NVSwitch fabric reports a wrong configuration: {state.misconfiguration}."
        if "insufficient" in state.misconfiguration.lower():  # Too few of its links are up.
            return failed("hardware", message, action, fault)
        return failed("setup", message, f"Read {where}, and have the fabric's configuration corrected.", FABRIC)
    if state.error:
        return failed("hardware", f"Registration with the NVSwitch fabric failed: {state.error}.", action, fault)
    signs = f"It reports {', '.join(state.symptoms)}." if state.symptoms else ""
    if state.summary in ("unhealthy", "limited capacity"):
        message = f"The NVSwitch fabric's health is: {state.summary}. {signs}".strip()
        return failed("hardware", message, action, fault)
    recovers = "a route recovery" in state.symptoms or "an access timeout recovery" in state.symptoms
    impaired = "degraded bandwidth" in state.symptoms or "an unhealthy route" in state.symptoms
    if impaired or (recovers and state.summary != "healthy"):  # DCGM fails on all four.
        return failed("hardware", f"The NVSwitch fabric is impaired. {signs}", action, fault)
    if state.symptoms:
        action = f"Run again in a few minutes. If it stays, read {where}."
        return warning("setup", f"The NVSwitch fabric is not stable yet. {signs}", action, FABRIC)
    return passed("Registered with the fabric" + (", which is healthy." if state.summary else "."))


@rule
def fabric(gpu: Gpu) -> Finding:
    return _fabric_health(gpu, reading(gpu.status, "fabric", gpu.status.fabric))
