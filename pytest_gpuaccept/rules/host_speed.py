"""Whether the host can feed its GPUs. These only warn: how much a job needs depends on the job."""

from collections import defaultdict
from collections.abc import Sequence

from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import figure, ranges, some
from pytest_gpuaccept.judge.finding import Finding, not_examined, passed, skipped, warning
from pytest_gpuaccept.loads.model import Result
from pytest_gpuaccept.probes.cpufreq import ClockPolicy

CPU_CLOCK = Fault("cpu-clock")
SLOWEST_HEALTHY_CORE = 1.5  # In Gop/s. Servers' base clocks start at 1.7 GHz, and their idle clocks end here.
FEW_CORES = 4
SLOW_STORAGE_RATIO, ENOUGH_FILES_PER_S = 5, 1000
# Under these drivers the CPU picks its own clock, and `powersave` is the usual, dynamic setting.
_SELF_GOVERNING = ("intel_pstate", "amd-pstate-epp", "amd_pstate_epp")
_OF_BASE, _OF_TURBO = 0.9, 0.45  # Without turbo, a healthy server runs at about half of its highest clock or more.


def _held_back(policy: ClockPolicy) -> str | None:
    if policy.governor == "powersave" and policy.driver not in _SELF_GOVERNING:
        return f"the governor powersave, which under {policy.driver or 'this driver'} holds the lowest clock"
    if policy.preference == "power":
        return "the energy preference 'power'"
    usual_mhz = _OF_BASE * policy.base_mhz if policy.base_mhz else _OF_TURBO * (policy.turbo_mhz or 0)
    held_mhz = min(filter(None, (policy.ceiling_mhz, policy.set_mhz)), default=usual_mhz)
    if held_mhz < usual_mhz:
        return f"a clock held to {held_mhz:.0f} of {policy.base_mhz or policy.turbo_mhz:.0f} MHz"
    return None


def governor(policies: Sequence[ClockPolicy]) -> Finding:
    if not policies:
        return skipped("The kernel does not govern these CPUs' clocks, as in most virtual machines.")
    held: dict[str, list[int]] = defaultdict(list)
    for policy in policies:
        if how := _held_back(policy):
            held[how] += policy.cpus
    if held:
        message = " ".join(f"CPUs {ranges(cpus)} have {how}." for how, cpus in held.items())
        action = "Run `sudo cpupower frequency-set -g performance`, and lift any cap with its option -u."
        return warning("image", message, action, CPU_CLOCK)
    if not all(policy.governor for policy in policies):
        return not_examined("governor", "scaling_governor cannot be read.", "Check that all of /sys is mounted.")
    return passed(f"Governor {some(sorted({str(policy.governor) for policy in policies}))}.")


def core_speed(rate: float, component: str) -> Finding | None:
    """For a SKU that has no limit of its own."""
    if rate >= SLOWEST_HEALTHY_CORE:
        return None
    message = f"One thread runs as if at {figure(rate)} GHz. Any healthy server reaches {SLOWEST_HEALTHY_CORE} GHz."
    action = "Check the firmware's power profile, and the BMC's log for a power cap, a failed supply or overheating."
    return warning("hardware", message, action, Fault("clock", component))


def granted_cores(node: Node) -> float:
    grant = node.allocation
    cores = sum(not set(threads).isdisjoint(grant.cpus) for threads in node.cpu.cores)
    return min(cores, grant.cpu_quota or cores)


def cores_per_gpu(node: Node, granted_gpus: int, node_gpus: int) -> Finding | None:
    """A whole node has the cores that it was built with. A job can have asked for too few."""
    own, share = granted_cores(node) / granted_gpus, len(node.cpu.cores) / node_gpus
    if not node.allocation.cpu_evidence or own > FEW_CORES or own >= share:
        return None
    message = (
        f"For each GPU this job has {figure(own)} of the node's {figure(share)} cores "
        f"({node.allocation.cpu_evidence}), which may starve its data loaders."
    )
    action = "Ask for more: --cpus-per-gpu in Slurm, ncpus in PBS, --cpus in Docker."
    return warning("setup", message, action, Fault("few-cores"))


def data_folder(result: Result, file_system: str | None) -> Finding | None:
    """Slow only counts where it is slow in itself, and where scratch is a remedy."""
    data, scratch = result.series["data"].median, result.series["scratch"].median
    if result.details["same_file_system"] or data >= ENOUGH_FILES_PER_S or data * SLOW_STORAGE_RATIO > scratch:
        return None
    kind = f" ({file_system})" if file_system else ""
    message = (
        f"Small files come {scratch / data:.0f} times as slowly from {result.details['data']}{kind} as from scratch."
    )
    action = f"Copy the data to {result.details['scratch']} when a job starts, or pack it into a few large files."
    return warning("setup", message, action, Fault("data-folder"))
