"""The C2C links, which join a GPU to its Grace CPU in place of PCIe."""

from collections.abc import Sequence

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, ranges
from pytest_gpuaccept.judge.finding import Finding, failed, passed, warning, worst
from pytest_gpuaccept.rules.gpu_health import growths, links_lost, new_errors, no_longer_readable, reading, rule, unread
from pytest_gpuaccept.rules.links import MANY_ERRORS
from pytest_gpuaccept.rules.parts import Gpu

# As `nvidia-smi c2c -s` shows them on GH200 and GB300. They are no specification, so alone they only warn.
_USUAL_LINKS = {9: 10, 10: 5}  # By the major compute capability.
_USUAL_GB_PER_S = 44.7
_SLOW = 0.9
_ACTION = "Power-cycle the machine. If it stays, have the Grace module replaced."


def _fault(gpu: Gpu) -> Fault:
    return Fault("pcie", gpu.name)  # That of the link to the host, whatever its kind.


def _rates_up(status: GpuStatus) -> list[float]:
    return [rate for rate in status.c2c_links or () if rate is not None]


@rule
def links(gpu: Gpu, gpus: Sequence[Gpu]) -> Finding:
    status, fault = gpu.status, _fault(gpu)
    every, up = reading(status, "c2c_links", status.c2c_links), _rates_up(status)
    siblings = [_rates_up(other.status) for other in gpus if other.kind == gpu.kind]
    down = ranges(link for link, rate in enumerate(every) if rate is None)
    seen = f"{counted(len(up), 'C2C link')} up" + (f" (down: {down})" if down else "")
    usual = _USUAL_LINKS.get(status.capability[0], len(every)) if status.capability else len(every)
    if len(up) < (most := max(map(len, siblings))):
        return failed("hardware", f"{seen}, but another GPU of this model has {most}.", _ACTION, fault)
    if len(up) < usual:
        return (failed if down else warning)("hardware", f"{seen}, where {usual} are usual.", _ACTION, fault)
    slowest, fastest = min(up), max(rate for rates in siblings for rate in rates)
    if slowest < _SLOW * fastest:
        message = f"A C2C link runs at {slowest:.1f} GB/s, where another runs at {fastest:.1f} GB/s."
        return failed("hardware", message, _ACTION, fault)
    if slowest < _SLOW * _USUAL_GB_PER_S:
        message = f"The C2C links run at {slowest:.1f} GB/s, where {_USUAL_GB_PER_S} GB/s is usual."
        return warning("hardware", message, _ACTION, fault)
    findings = [passed(f"{seen}, at {slowest:.1f} GB/s each.")]
    if status.c2c_errors is None:
        findings.append(unread(status, "c2c_errors"))
    return worst(findings)


def growth(gpu: Gpu, after: GpuStatus) -> list[Finding]:
    """The link corrects its errors by replay, and NVIDIA gives no limit for them. So many of them only warn."""
    before = gpu.status
    findings = no_longer_readable(before, after, "c2c_links", "c2c_errors")
    if after.c2c_links is not None and (down := links_lost(before.c2c_links, after.c2c_links)):
        message = f"{counted(down, 'C2C link')} went down during the run."
        findings.append(failed("hardware", message, _ACTION, _fault(gpu)))
    errors = growths(before.c2c_errors, after.c2c_errors)
    if max(errors.values(), default=0) >= MANY_ERRORS:
        message = new_errors("C2C errors", errors)
        findings.append(
            warning("hardware", message, "If they go on in a burn-in, have the module examined.", _fault(gpu))
        )
    return findings
