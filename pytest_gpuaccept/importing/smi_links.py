"""The forms of nvidia-smi that show NVLinks: `nvlink -s`, `nvlink -e` and `topo -m`."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import GpuStatus, Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.smi_findings import ASK_FOR_XML, EXAMINE, SmiFindings
from pytest_gpuaccept.judge.finding import Finding, failed, not_examined, noted, passed, warning
from pytest_gpuaccept.parsers.nvidia_smi_links import Nvlinks, Topology
from pytest_gpuaccept.record.identity import GpuIdentity
from pytest_gpuaccept.rules import host
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.vendors.nvidia import nvlink

_NVLINKS = "health.nvlinks"


def _are_other_gpus(known: Sequence[GpuIdentity], statuses: Sequence[GpuStatus]) -> bool:
    for field in ("uuid", "product"):
        theirs, ours = ({getattr(gpu, field) for gpu in gpus} - {None} for gpus in (known, statuses))
        if theirs and ours and not any("..." in name for name in theirs):  # The table shortens long names.
            return not theirs & ours
    return False


def _with_mig(builder: ImportBuilder, statuses: Sequence[GpuStatus]) -> list[GpuStatus]:
    """MIG turns a GPU's NVLinks off. Another output may have shown that it is on."""
    all_have_links = len(statuses) > 1 and all(any(status.nvlinks or ()) for status in statuses)
    mig = None if all_have_links or _are_other_gpus(builder.record.node.gpus, statuses) else builder.mig
    return [replace(status, mig=status.mig or mig) for status in statuses]


def _unless_mig(gpus: Sequence[Gpu], found: Finding) -> Finding:
    """With no link up at all, the forms that show links look the same whether MIG is on or the fabric is down."""
    if not found.is_bad or any(gpu.nvlinks_up or gpu.status.mig is not None for gpu in gpus):
        return found
    message = f"{found.message} MIG also turns NVLink off, and this output does not show whether it is on."
    return replace(found, message=message, action=f"{ASK_FOR_XML} If MIG is off: {found.action}")


def _is_alone_and_dead(gpu: Gpu, sku: Sku, gpus: Sequence[Gpu]) -> bool:
    """The rule compares a GPU with the others. Here they are left out, but its number shows that there are some."""
    alike = [other for other in gpus if other.kind == gpu.kind]
    if any(other.nvlinks_up or other.status.mig for other in alike):
        return False
    is_wired = gpu.model is not None and not gpu.model.is_bridged and sku.declared.gpus.nvlinks != 0
    shown_before = sum(other.index < gpu.index for other in (alike if len(alike) == 1 else gpus))
    return is_wired and gpu.index > shown_before


def _states(gpu: Gpu, sku: Sku, gpus: Sequence[Gpu], log: Nvlinks) -> Iterator[Finding]:
    fault = Fault("nvlink", gpu.name)
    if _is_alone_and_dead(gpu, sku, gpus):
        action = "Unless MIG is on, reboot. If it stays, have the GPU board examined."
        yield failed("hardware", "All of its NVLinks are inactive.", action, fault)
    else:
        yield _unless_mig(gpus, nvlink.nvlinks(gpu, sku, gpus))
    alike = (other for other in gpus if other.kind == gpu.kind)
    fastest = max((rate for other in alike for rate in log.gb_per_s.get(other.index, ())), default=0)
    if (slowest := min(log.gb_per_s[gpu.index], default=fastest)) < fastest:
        message = f"An NVLink runs at {slowest:g} GB/s, where others run at {fastest:g} GB/s."
        yield warning("hardware", message, EXAMINE, fault)


def _counters(gpu: Gpu, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """`nvlink -e` does not say which links are up. With nothing to compare their number to, the rule judges errors."""
    alone = Gpu(gpu.index, None, replace(gpu.status, mig=None))
    found = nvlink.nvlinks(alone, Sku(SkuFile()), [alone])
    if found.outcome not in ("passed", "skipped"):
        yield found
    elif errors := ", ".join(f"{count} {kind}" for kind, count in (gpu.status.nvlink_errors or {}).items() if count):
        yield noted(f"{gpu.name} has NVLink errors of unknown age: {errors}. See whether they grow under load.")
    else:
        yield passed(f"No errors on {counted(gpu.nvlinks_up, 'NVLink')}.")
    if gpu.nvlinks_up < (most := max(other.nvlinks_up for other in gpus if other.kind == gpu.kind)):
        message = f"the other NVLinks. It has counters for {gpu.nvlinks_up}, and another GPU for {most}."
        yield not_examined("nvml", message, "Ask for the output of `nvidia-smi nvlink -s`.", Fault("nvlink-counters"))


def judge_nvlinks(findings: SmiFindings, log: Nvlinks, *, are_counted: bool) -> None:
    """`are_counted` says that another form in the same text lists all GPUs."""
    gpus = findings.named_gpus(_with_mig(findings.builder, log.gpus))
    findings.whole_or_not("nvidia-smi nvlink", log.damage, len(gpus))
    if not log.damage and not are_counted:
        findings.gpu_count("nvidia-smi nvlink", len(gpus), lists_all=False)
    for gpu in gpus:
        if gpu.index in log.gb_per_s:
            for found in _states(gpu, findings.builder.sku, gpus, log):
                findings.of_gpu(_NVLINKS, gpu, found)
        elif gpu.nvlinks_up:
            for found in _counters(gpu, gpus):
                findings.of_gpu(_NVLINKS, gpu, found)
        findings.worn(gpu, gpu.status)


def judge_topology(findings: SmiFindings, matrix: Topology) -> None:
    sku, gpus = findings.builder.sku, findings.named_gpus(_with_mig(findings.builder, matrix.gpus))
    findings.whole_or_not("nvidia-smi topo -m", matrix.damage, len(gpus))
    if matrix.damage:  # A GPU's links are counted from all of its peers.
        return
    findings.gpu_count("nvidia-smi topo -m", matrix.columns, lists_all=True)
    is_whole_node = matrix.columns >= (sku.declared.gpus.count or 0)
    most = max(gpu.nvlinks_up for gpu in gpus)
    for gpu in gpus:
        switched = gpu.status.nvlinks_end_at_switch
        if len(gpus) > 1 and (is_whole_node or switched):
            found = _unless_mig(gpus, nvlink.nvlinks(gpu, sku, gpus))
            if switched and gpu.nvlinks_up < most and found.outcome == "warning":  # No bridge is optional there.
                found = replace(found, outcome="failed")
            findings.of_gpu(_NVLINKS, gpu, found)
        if is_whole_node and gpu.index < len(sku.declared.gpus.numa):
            numa, expected = matrix.numa_nodes.get(gpu.index), sku.declared.gpus.numa[gpu.index]
            findings.of_gpu("inventory.gpu_affinity", gpu, host.affinity(Node(), sku, "gpus.numa", numa, expected))
