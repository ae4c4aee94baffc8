"""Whether enough other work ran during a load to explain a slow result. A monitoring daemon is not enough."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, some
from pytest_gpuaccept.core.vendor import Vendor
from pytest_gpuaccept.judge.finding import Finding, error
from pytest_gpuaccept.probes.usage import Usage
from pytest_gpuaccept.rules.gpu_health import BUSY_UTILISATION_PERCENT
from pytest_gpuaccept.rules.parts import Gpu

BUSY_HOST = Fault("busy-host")
_WHEN_IDLE = "See with `top` what else runs, another acceptance run included, and run again on the idle node."
_SHORTEST_S = 1.0
_SERIES = 4  # A load measures at most so many series in turn, and other work may have met just one.
_ROUNDING_S = 0.05  # The kernel counts in hundredths of a second.
_LEAST_CPUS = 0.25  # A process that shares a CPU with one of our threads gets half of it.
_LEAST_DISK_BYTES_PER_S, _LEAST_DISK_SHARE = 10e6, 0.25
_WORKING_PERCENT = 10
_HELD_BYTES = 600 << 20  # Twice what a driver takes for itself at rest.


class Exposure(NamedTuple):
    """How other work on the CPUs reaches a load."""

    share: float  # Of the CPUs: what it must take, beyond a quarter of one CPU.
    through_memory: bool  # Then it also counts on CPUs that this run was not granted.


# The slowest thread sets the pace of a load on all cores. One that needs a single core mostly finds a free one.
ALL_CORES, ALL_CORES_AND_MEMORY = Exposure(0.01, False), Exposure(0.01, True)
ONE_CORE, MEMORY = Exposure(0.04, False), Exposure(0.04, True)


def stretches(readings: Sequence[Usage], timed_from: int) -> list[Usage]:
    """What was used in each stretch of the timed part. If that part is too short to tell, its set-up counts too."""
    timed = readings[timed_from:]
    if len(timed) < 2 or timed[-1].at_s - timed[0].at_s < _SHORTEST_S:
        whole = [readings[-1].since(readings[0])] if readings else []
        return [used for used in whole if used.at_s > 0]
    length_s, found, end = max(_SHORTEST_S, (timed[-1].at_s - timed[0].at_s) / _SERIES), [], 0
    for start in timed:
        while end < len(timed) and timed[end].at_s - start.at_s < length_s:
            end += 1
        if end < len(timed):
            found.append(timed[end].since(start))
    return found


def _rates(used: Sequence[Usage], exposure: Exposure) -> Iterator[tuple[float, float]]:
    """How many CPUs other processes kept busy, and how many the hypervisor took."""
    for each in used:
        busy_s = each.busy_s if exposure.through_memory else each.granted_busy_s
        if each.own_s >= 0:  # Otherwise one of our processes ended unseen, and took its count along.
            yield max(0, busy_s - each.own_s - _ROUNDING_S) / each.at_s, each.stolen_s / each.at_s


def on_cpus(used: Sequence[Usage], exposure: Exposure, online: int, granted: int) -> Finding | None:
    cpus = online if exposure.through_memory else granted
    busy, stolen = max(_rates(used, exposure), key=sum, default=(0, 0))
    if busy + stolen < _LEAST_CPUS + exposure.share * cpus:
        return None
    if stolen > busy:
        message = f"The hypervisor gave {stolen:.1f} of {cpus} CPUs to others during the load (steal time)."
        action = "Run it again. If the steal time in `top` stays, ask the provider for CPUs that are not shared."
        return error("setup", message, action, BUSY_HOST)
    return error(
        "setup", f"Other work kept {busy + stolen:.1f} of {cpus} CPUs busy during the load.", _WHEN_IDLE, BUSY_HOST
    )


def on_disks(used: Sequence[Usage]) -> Finding | None:
    rates = [
        others / each.at_s
        for each in used
        if (others := each.disk_bytes - each.own_disk_bytes) >= _LEAST_DISK_SHARE * each.own_disk_bytes > 0
    ]
    if (rate := max(rates, default=0)) < _LEAST_DISK_BYTES_PER_S:
        return None
    action = "See with `iotop` what else uses the disks, and run again on the idle node."
    return error("setup", f"Other work moved {rate / 1e6:.0f} MB/s on the disks during the load.", action, BUSY_HOST)


class Users(NamedTuple):
    """One look at a GPU under our load."""

    percent: Mapping[int, int | None]  # By pid, as the driver lists them.
    own: Collection[int]  # This run's pids. In a container, the driver knows those processes by others.
    at_first: Collection[int]  # Those that held the GPU, idle, before the run.
    most_own: int  # How many of this run's processes can hold the GPU. Only one of them works on it.

    def other_pids(self, *, copying: bool) -> list[int]:
        """The pids among which somebody else's work must be. Utilisation says nothing of those that only copy."""
        others = {pid: percent for pid, percent in self.percent.items() if pid not in self.own}
        recognised = len(others) < len(self.percent)
        working = [pid for pid, percent in others.items() if (percent or 0) >= _WORKING_PERCENT]
        if len(working) > (0 if recognised else 1):
            return working
        new = [pid for pid, percent in others.items() if pid not in self.at_first and (copying or percent is None)]
        may_be_ours = 0 if recognised else self.most_own
        return new if len(new) > may_be_ours else []


def on_gpu(name: str, looks: Sequence[Users], vendor: Vendor, *, copying: bool) -> Finding | None:
    """It takes a third of the looks, so that a passing query explains nothing."""
    shared = [other_pids for look in looks if (other_pids := look.other_pids(copying=copying))]
    if not shared or 3 * len(shared) < len(looks):
        return None
    listed = some(map(str, sorted({pid for other_pids in shared for pid in other_pids})))
    message = (
        f"Another process used {name} in {len(shared)} of {len(looks)} samples during the load "
        f"({vendor.reader}'s pids: {listed})."
    )
    action = (
        f"See with `{vendor.advice.overview}` what else uses the GPU, another acceptance run included, "
        "and run again without it."
    )
    return error("setup", message, action, Fault("busy", name))


def held_before(gpu: Gpu) -> Finding | None:
    """Where the driver does not say who works, a program that held the GPU before the run may have begun to."""
    percent, used = gpu.status.utilisation_percent or 0, gpu.status.memory_used_bytes or 0
    if gpu.vendor.tells_use_by_process or (percent < _WORKING_PERCENT and used < _HELD_BYTES):
        return None
    message = (
        f"Another process held {gpu.name} before the run ({percent}% utilised, {binary_size(used)} in use), "
        "and may have worked during the load."
    )
    action = f"See with `{gpu.vendor.advice.overview}` what else uses the GPU, and run again without it."
    return error("setup", message, action, Fault("busy", gpu.name))


def on_uplink(gpu: Gpu, gpus: Sequence[Gpu]) -> Finding | None:
    """A busy GPU that shares its way to the host: behind one PCIe switch, or on one NUMA node where none shows."""

    def is_neighbour(other: Gpu) -> bool:
        if gpu.pci and gpu.pci.upstream and other.pci:
            return not set(gpu.pci.upstream).isdisjoint(other.pci.upstream)
        return other.numa_node == gpu.numa_node

    for other in gpus:
        is_busy = (other.status.utilisation_percent or 0) >= BUSY_UTILISATION_PERCENT
        if is_busy and other is not gpu and is_neighbour(other):
            message = f"{other.name} is busy with other work, and may share its link to the host."
            return error(
                "setup", message, "Wait for that job or drain the node, and run again.", Fault("busy", other.name)
            )
    return None
