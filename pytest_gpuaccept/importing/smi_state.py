"""The forms of nvidia-smi that show the GPUs' state: a whole query, a part of one, and the table."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Driver, GpuStatus, Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.importing.smi_findings import ASK_FOR_XML, EXAMINE, PRESENT, SmiFindings, UnnumberedGpu
from pytest_gpuaccept.judge.finding import Finding, failed, passed, warning
from pytest_gpuaccept.parsers.nvidia_smi import SmiLog, SmiPart
from pytest_gpuaccept.parsers.nvidia_smi_text import SmiTable
from pytest_gpuaccept.rules import clocks, gpu_health, image, links
from pytest_gpuaccept.rules.parts import Gpu, expected_gpus, lost
from pytest_gpuaccept.spec.gpu_model import shipped_model_of
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.vendors.nvidia import health, nvlink, recovery

_HOT_C = 90  # Most data-centre GPUs slow down near it. Only -q shows where this one does.
_CLOCKS = "health.idle_clocks"


def _state(gpu: Gpu, sku: Sku) -> dict[str, Finding]:
    """What the table shows too."""
    return {
        "inventory.gpu_memory": gpu_health.memory_size(gpu, sku) if not gpu.status.mig else passed("MIG is on."),
        "software.persistence_mode": health.persistence(gpu),
        "health.mig_mode": health.mig(gpu),
        "health.ecc_mode": gpu_health.ecc_mode(gpu, sku),
        "health.ecc_errors": gpu_health.ecc_errors(gpu),
        "health.inforom": health.inforom(gpu),
    }


def _checks(gpu: Gpu, sku: Sku, gpus: Sequence[Gpu]) -> dict[str, Finding]:
    return {
        "inventory.gpu_model": gpu_health.model(gpu, sku),
        "health.row_remaps": health.row_remaps(gpu),
        "health.retired_pages": health.retired_pages(gpu),
        "health.sram": health.sram(gpu),
        **_state(gpu, sku),
        "health.vbios": gpu_health.vbios(gpu, gpus),
        "health.power_limit": gpu_health.power_limit(gpu),
        _CLOCKS: clocks.idle_clocks(gpu),
        "health.pcie_width": links.pcie_width(gpu, sku),
        "health.pcie_errors": links.pcie_errors(gpu, ()),
        "health.fabric": nvlink.fabric(gpu),
    }


def _by_usual_figures(gpu: Gpu) -> Iterator[tuple[str, Finding]]:
    """Where the output gives a reading without this GPU's own limit for it."""
    status = gpu.status
    if status.slowdown_temperature_c is None and (status.temperature_c or 0) >= _HOT_C:
        message = f"It is at {status.temperature_c} C, where most GPUs slow down."
        yield _CLOCKS, warning("hardware", message, f"{ASK_FOR_XML} Have the cooling checked.")
    cap, usual = status.power_limit_w, gpu.model and gpu.model.declared.power
    if status.default_power_limit_w is None and cap and usual and cap < usual:
        message = f"The power limit is {cap:.0f} W, where this model usually has {usual:.0f} W."
        yield "health.power_limit", warning("image", message, ASK_FOR_XML)


def _driver(findings: SmiFindings, driver: Driver) -> None:
    builder = findings.builder
    versions = {"driver": driver.version, "driver cuda": driver.cuda_version}
    if modes := [gpu.mig for gpu in driver.gpus if gpu.mig is not None]:
        builder.mig = builder.mig or any(modes)
    builder.record.node.software |= {name: version for name, version in versions.items() if version}
    if driver.version:
        findings.add("software.driver", "node", image.in_range(builder.sku, "driver", "driver", driver.version))


def judge_query(findings: SmiFindings, log: SmiLog) -> None:
    node, sku = Node(log.driver), findings.builder.sku
    # A file that leaves GPUs out does not show that they are missing.
    gpus = expected_gpus(node, Sku(SkuFile(), gpu_model=sku.gpu_model) if log.damage or sku.cpu_only else sku)
    findings.builder.record.node.gpus = [gpu.identity for gpu in gpus]
    findings.whole_or_not("nvidia-smi", log.damage, len(log.driver.gpus))
    if len(gpus) > (sku.declared.gpus.count or 0):
        findings.gpu_count("nvidia-smi", len(gpus), lists_all=True)
    _driver(findings, log.driver)
    for gpu in gpus:
        findings.of_gpu(PRESENT, gpu, gpu.presence)
        if not gpu.absence or gpu.bystander:
            for check, found in _checks(gpu, sku, gpus).items():
                findings.of_gpu(check, gpu, found)
        findings.worn(gpu, gpu.status)


def judge_table(findings: SmiFindings, table: SmiTable) -> None:
    gpus = findings.named_gpus(table.driver.gpus)
    findings.whole_or_not("nvidia-smi", table.damage, len(gpus))
    if not table.damage:
        findings.gpu_count("nvidia-smi", len(gpus), lists_all=table.is_whole)
    _driver(findings, table.driver)
    for gpu in gpus:
        action, presence = f"{ASK_FOR_XML} {EXAMINE}", gpu.presence
        if gpu.status.index in table.other_errors:
            message = "nvidia-smi shows ERR! for its readings, so the GPU does not answer the driver."
            findings.of_gpu(PRESENT, gpu, failed("hardware", message, action, Fault("lost", gpu.name)))
            continue
        if gpu.status.index in table.sensor_errors:
            presence = warning("hardware", "nvidia-smi shows ERR! for its fan or its power draw.", action)
        findings.of_gpu(PRESENT, gpu, presence)
        for check, found in (*_state(gpu, findings.builder.sku).items(), *_by_usual_figures(gpu)):
            findings.of_gpu(check, gpu, found)


def _gpu_of(status: GpuStatus, sku: Sku, *, is_numbered: bool) -> Gpu:
    declared, model = sku.declared.gpus.pci, sku.model_of(status.device_id, status.product)
    if status.pci_address in declared:
        return Gpu(declared.index(status.pci_address), status.pci_address, status, model=model)
    return (Gpu if is_numbered else UnnumberedGpu)(status.index, status.pci_address, status, model=model)


def _shown_checks(gpu: Gpu, sku: Sku, gpus: Sequence[Gpu]) -> Iterator[tuple[str, Finding]]:
    status, checks = gpu.status, _checks(gpu, sku, gpus)
    if status.ecc is None and gpu_health.unread(status, "ecc").outcome == "skipped":
        del checks["health.ecc_mode"]  # It was not asked for, which says nothing of the GPU.
    model = checks["inventory.gpu_model"]
    if model.outcome == "failed" and not status.device_id and not shipped_model_of(None, status.product):
        # One model goes by several names, so only the name of another model is proof.
        checks["inventory.gpu_model"] = warning("setup", model.message, ASK_FOR_XML, model.fault)
    yield from checks.items()
    yield from _by_usual_figures(gpu)
    if status.temperature_c is None:
        yield _CLOCKS, gpu_health.unread(status, "temperature_c")


def _samples(findings: SmiFindings, first: Gpu, samples: Sequence[GpuStatus], gpus: Sequence[Gpu]) -> None:
    """Of one GPU."""
    events = [sample.clock_events for sample in samples if sample.clock_events is not None]
    one_is_lost = bool(findings.lost) or any(gpu.status.lost for gpu in gpus)
    for status in {id(sample): sample for sample in samples}.values():  # Equal samples are one object.
        gpu = dataclasses.replace(first, status=replace(status, clock_events=None) if len(events) > 1 else status)
        if status.lost:
            findings.of_gpu(PRESENT, first, lost(gpu.name, f'nvidia-smi says "{status.lost}"'))
            continue
        is_bystander = one_is_lost and recovery.asks_for_reboot(status)
        request = None if is_bystander else recovery.asked_for(gpu.name, status)
        presence = gpu.presence if gpu.product or gpu.presence.needs else passed("It answers the driver.")
        findings.of_gpu(PRESENT, first, request or presence)
        for check, found in _shown_checks(gpu, findings.builder.sku, gpus):
            if found.outcome != "skipped":
                findings.of_gpu(check, first, found)
    if answered := [status for status in samples if not status.lost]:
        findings.worn(first, answered[-1])
    if len(events) > 1:
        findings.of_gpu(_CLOCKS, first, clocks.sampled_clocks(first, events))


def _may_be_samples(part: SmiPart, sku: Sku) -> bool:
    """Rows that do not say whose they are, and are more than the SKU has GPUs."""
    are_named = part.is_numbered or any(gpu.uuid or gpu.pci_address or gpu.serial for gpu, *_ in part.samples)
    return not are_named and len(part.samples) > (sku.declared.gpus.count or 0)


def judge_part(findings: SmiFindings, part: SmiPart) -> None:
    """By the rules of a whole query, as far as it shows what they need."""
    sku, statuses = findings.builder.sku, tuple(samples[0] for samples in part.samples)
    # Without -i there is a row for each GPU, in their order.
    is_numbered = part.is_numbered or (part.attached is None and len(statuses) == sku.declared.gpus.count)
    gpus = [_gpu_of(status, sku, is_numbered=is_numbered) for status in statuses]
    findings.whole_or_not("nvidia-smi", part.damage, len(gpus))
    if part.attached is not None:
        findings.gpu_count("nvidia-smi", part.attached, lists_all=True)
    elif part.is_a_list and not part.damage and not _may_be_samples(part, sku):
        findings.gpu_count("nvidia-smi", len(gpus), lists_all=False)
    if is_numbered:
        findings.name_the_nodes_gpus(gpus)
    _driver(findings, Driver(None, "", part.version, part.cuda_version, statuses))
    for gpu, samples in zip(gpus, part.samples, strict=True):
        _samples(findings, gpu, samples, gpus)
