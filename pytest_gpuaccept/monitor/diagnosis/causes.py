"""The rules. Each names one cause with its evidence and its remedy, or nothing."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from pytest_gpuaccept.core.facts import HARMFUL_CLOCK_EVENTS, GpuSample, GpuStatus, Throttle
from pytest_gpuaccept.core.text import binary_size, counted, figure, ranges, some
from pytest_gpuaccept.core.vendor import vendor_named
from pytest_gpuaccept.monitor.diagnosis.model import Cause, CauseName, Look, Neighbour, Problem, Setting
from pytest_gpuaccept.probes.job_threads import SATURATED, HostLook

Key = TypeVar("Key", bound=Hashable)
OFTEN = 0.25  # Of the looks, or of a quota's periods.
IN_USE_PERCENT = 10
_SHARES_PERCENT = 5
_WORKS = 0.1  # CPUs. Whatever feeds a GPU takes this much.
_LOWERED = 0.8  # Of the default power limit, or of the highest clock.
_SWAP_INS_PER_S = 50
_OTHER_SOCKET = 20  # The kernel's NUMA distance. Nodes of one socket are nearer.
_MORE_CPUS = {
    "Slurm": "Ask Slurm for more: --cpus-per-task={cpus}, for sbatch and for srun.",
    "PBS": "Ask PBS for more: -l select=1:ncpus={cpus}:ngpus=...",
    None: "Give it {cpus} CPUs or more (taskset, docker run --cpuset-cpus, a larger machine).",
}
_FAULTS: dict[CauseName, str] = {"degraded-link": "a link of {} is degraded", "gpu-errors": "there are errors on {}"}
_MORE_MEMORY = {"Slurm": " (--mem)", "PBS": " (-l select=1:mem=...)", None: ""}


@dataclass(frozen=True)
class Stalls:
    """The host while the GPU had nothing to do: each look counts as much as the GPU was idle in it."""

    looks: Sequence[tuple[HostLook, float]]
    time: str = "the GPU's idle time"

    @classmethod
    def throughout(cls, looks: Sequence[Look]) -> "Stalls":
        return cls([(look.host, 1) for look in looks], "the time")

    def mean(self, of: Callable[[HostLook], float]) -> float:
        return sum(of(look) * weight for look, weight in self.looks) / sum(weight for _, weight in self.looks)

    def usual(self, of: Callable[[HostLook], Key]) -> Key | None:
        """The commonest value that is not empty."""
        weights: dict[Key, float] = {}
        for look, weight in self.looks:
            if value := of(look):
                weights[value] = weights.get(value, 0) + weight
        return max(weights, key=weights.__getitem__, default=None)

    @property
    def running(self) -> float:
        return self.mean(lambda look: look.running)

    @property
    def queued(self) -> float:
        return self.mean(lambda look: look.queued)

    @property
    def cpus(self) -> tuple[int, ...]:
        return self.usual(lambda look: look.cpus) or ()


def profiler(setting: Setting) -> str:
    """The command that profiles a job on these GPUs."""
    others = (vendor_named(gpu.vendor).other_profiler for gpu in setting.gpus.values())
    return next(others, None) or "gpuaccept profile"


def _share_with(events: int, samples: Sequence[GpuSample]) -> float:
    return sum(bool((sample.clock_events or 0) & events) for sample in samples) / (len(samples) or 1)


def _harmful_events(busy: Sequence[GpuSample]) -> tuple[str, str] | None:
    """The evidence and the remedy, as from the next two."""
    if (share := _share_with(sum(HARMFUL_CLOCK_EVENTS), busy)) < OFTEN:
        return None
    events = some(words for bit, words in HARMFUL_CLOCK_EVENTS.items() if _share_with(bit, busy))
    evidence = f"In {share:.0%} of its busy samples: {events}."
    if hottest := max(sample.temperature_c or 0 for sample in busy):
        evidence += f" It reached {hottest} °C."
    remedy = "Use another node, and have this one's cooling and power supply checked: `pytest --gpuaccept` shows it."
    return evidence, remedy


def _lowered_power_limit(busy: Sequence[GpuSample], gpu: GpuStatus) -> tuple[str, str] | None:
    limit_w, default_w = gpu.power_limit_w or math.inf, gpu.default_power_limit_w or 0
    is_lowered = limit_w < _LOWERED * default_w
    if not is_lowered or (share := _share_with(Throttle.POWER_CAP, busy)) < 2 * OFTEN:
        return None
    evidence = (
        f"Its power limit is {figure(limit_w)} W where {figure(default_w)} W is the default, "
        f"and held it back in {share:.0%} of its busy samples."
    )
    vendor = vendor_named(gpu.vendor)
    command = vendor.advice.set_power_limit.format(gpu=vendor.handle(gpu.uuid, gpu.pci_address), watts=round(default_w))
    return evidence, f"Ask the operator about the limit: `{command}` lifts it."


def _locked_clock(busy: Sequence[GpuSample], gpu: GpuStatus, clock_mhz: float | None) -> tuple[str, str] | None:
    is_held_down = clock_mhz and gpu.max_sm_clock_mhz and clock_mhz < _LOWERED * gpu.max_sm_clock_mhz
    if not is_held_down or (share := _share_with(Throttle.APPLICATION_CLOCKS, busy)) < 2 * OFTEN:
        return None
    evidence = f"A setting held its clock down in {share:.0%} of its busy samples."
    vendor = vendor_named(gpu.vendor)
    command = vendor.advice.unlock_clocks.format(gpu=vendor.handle(gpu.uuid, gpu.pci_address))
    return evidence, f"Ask the operator to reset the clocks: {command}."


def throttled_gpu(looks: Sequence[Look], name: str, setting: Setting) -> Cause | None:
    gpu = setting.gpus[name]
    busy = [sample for look in looks if (sample := look.gpus[name].sample).utilisation_percent]
    clock_mhz = _mean(sample.sm_clock_mhz for sample in busy if sample.sm_clock_mhz)
    found = _harmful_events(busy) or _lowered_power_limit(busy, gpu) or _locked_clock(busy, gpu, clock_mhz)
    if not found:
        return None
    reason, remedy = found
    evidence = [reason]
    if clock_mhz and gpu.max_sm_clock_mhz:
        evidence.append(f"Its core clock was {clock_mhz:.0f} of {gpu.max_sm_clock_mhz} MHz.")
    return Cause("throttled-gpu", f"{name} is throttled", evidence, remedy)


def faulty_gpus(problems: Sequence[Problem], names: Sequence[str]) -> Iterator[Cause]:
    for cause, summary in _FAULTS.items():
        if own := [problem for problem in problems if problem.cause == cause and problem.part in names]:
            parts = some(list(dict.fromkeys(problem.part for problem in own)))
            evidence = [f"{problem.part}: {problem.message}" for problem in own]
            actions = " ".join(dict.fromkeys(problem.action for problem in own))
            remedy = f"Try another GPU or node, and tell the operator: `pytest --gpuaccept` judges this one. {actions}"
            yield Cause(cause, summary.format(parts), evidence, remedy)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def neighbours(looks: Sequence[Look], name: str) -> list[Neighbour]:
    """Those that were often beside the job, with their mean load. Where the driver's pids are not ours, none shows."""
    seen: dict[int, list[Neighbour]] = {}
    for look in looks:
        if look.gpus[name].held:
            for other in look.gpus[name].neighbours:
                seen.setdefault(other.pid, []).append(other)
    return [
        Neighbour(pid, times[0].name, _mean(each.load for each in times), _mean(each.gpu_percent for each in times))
        for pid, times in seen.items()
        if len(times) >= OFTEN * len(looks)
    ]


def shared_gpu(looks: Sequence[Look], name: str, setting: Setting) -> Cause | None:
    """A process that only holds memory, as an idle notebook does, slows nobody."""
    gpu = setting.gpus[name]
    before = 0 if setting.joined else gpu.utilisation_percent or 0
    earlier = {process.pid for process in gpu.processes or ()} if before >= IN_USE_PERCENT else set()

    def work_of(other: Neighbour) -> str | None:
        if other.gpu_percent is not None:
            return f"keeps it {other.gpu_percent:.0f}% busy" if other.gpu_percent >= _SHARES_PERCENT else None
        if (other.load or 0) >= _WORKS:
            return f"holds it too, and uses {other.load:.0%} of a CPU"
        return "holds it too" if other.pid in earlier else None

    others = neighbours(looks, name)
    if not (evidence := [f"Process {each.pid} ({each.name}) {work}." for each in others if (work := work_of(each))]):
        return None
    if earlier:
        evidence.append(f"It was {before}% busy before the job started.")
    variable = vendor_named(gpu.vendor).selecting[0]
    remedy = f"Take a GPU of your own ({variable}, or ask the scheduler for it), or wait for the other work."
    return Cause("shared-gpu", f"{name} is shared with other work", evidence, remedy)


def _swapping(stalls: Stalls, setting: Setting) -> Cause | None:
    """Memory that lies in swap and stays there does no harm."""

    def swaps(look: HostLook) -> bool:
        return look.swapped_bytes > 0 and min(look.major_faults_per_s, look.swap_ins_per_s) >= _SWAP_INS_PER_S

    if stalls.mean(swaps) < OFTEN:
        return None
    evidence = [
        f"{binary_size(stalls.mean(lambda look: look.swapped_bytes))} of the job are in swap, and it waits for "
        f"{stalls.mean(lambda look: look.major_faults_per_s):.0f} pages a second."
    ]
    if setting.memory_limit_bytes:
        evidence.append(f"Its cgroup allows {binary_size(setting.memory_limit_bytes)}.")
    remedy = f"Give it more memory{_MORE_MEMORY[setting.scheduler]}, or use fewer workers and less prefetching."
    return Cause("swapping", "the job is swapping", evidence, remedy)


def _cpu_quota(stalls: Stalls, setting: Setting) -> Cause | None:
    if (share := stalls.mean(lambda look: look.throttled_share)) < OFTEN:
        return None
    quota = stalls.usual(lambda look: look.quota_cpus) or 0
    evidence = f"Its cgroup has a quota of {figure(quota)} CPUs, and was stopped in {share:.0%} of the periods."
    remedy = (
        "Raise the quota (docker run --cpus, limits.cpu in Kubernetes, CPUQuota in systemd), and fit the workers "
        "and OMP_NUM_THREADS to it: programs count the machine's CPUs, not the quota."
    )
    return Cause("cpu-quota", "the job runs into its CPU quota", [evidence], remedy)


def _too_few_cpus(stalls: Stalls, setting: Setting) -> Cause | None:
    """One thread that fills one CPU would gain nothing from a second."""
    count, demand = len(stalls.cpus), stalls.running + stalls.queued
    if not count or demand < max(0.9 * count, 1.4):
        return None
    evidence = [
        f"It may use {counted(count, 'CPU')} ({ranges(stalls.cpus)}), and has work for {demand:.1f}.",
        f"On average {stalls.running:.1f} of its threads ran, and {stalls.queued:.1f} waited for a CPU.",
    ]
    more = _MORE_CPUS[setting.scheduler].format(cpus=max(2 * count, math.ceil(demand)))
    remedy = f"{more} Or do less on the CPU: decode and resize the data once, or on the GPU."
    return Cause("too-few-cpus", "the job has too few CPUs", evidence, remedy)


def _slow_storage(stalls: Stalls, setting: Setting) -> Cause | None:
    """Among many busy threads, one or another always reads. That holds nobody up."""
    waiting, share = stalls.mean(lambda look: len(look.waits)), stalls.mean(lambda look: bool(look.waits))
    if share < OFTEN or waiting < OFTEN * (waiting + stalls.running):
        return None
    [(wait, _)] = Counter(wait for look, _ in stalls.looks for wait in look.waits).most_common(1)
    remote = [mount for mount in ([wait.mount] if wait.mount else setting.remote_mounts) if mount.is_remote]
    what = {"file": "files", "named pipe": "a named pipe", "page": "pages of mapped files"}[wait.kind]
    where = f" on {wait.mount.point} ({wait.mount.kind})" if wait.mount else ""
    evidence = [f"In {share:.0%} of {stalls.time} it waited for {what}{where}, with {waiting:.1f} threads on average."]
    if any(look.read_bytes_per_s for look, _ in stalls.looks):
        evidence.append(
            f"Its reads came to {binary_size(stalls.mean(lambda look: look.read_bytes_per_s or 0))} a second."
        )
    evidence += [f"It reads from {mount.point}, which is remote storage ({mount.kind})." for mount in remote]
    scratch = f"local scratch ({setting.scratch})" if setting.scratch else "local scratch"
    if wait.kind == "named pipe":
        remedy = f"Speed up whatever feeds the pipe, or copy the data to {scratch} when the job starts."
    elif wait.mount and not remote:
        remedy = "Use the fastest local scratch, pack small files into large ones, and read with more workers."
    else:
        remedy = f"Copy the data to {scratch} when the job starts, and pack small files into a few large ones."
    return Cause("slow-storage", f"the job waits for {'remote' if remote else 'slow'} storage", evidence, remedy)


def _saturated_thread(stalls: Stalls, setting: Setting) -> Cause | None:
    if (busiest := stalls.mean(lambda look: look.busiest)) < SATURATED:
        return None
    count = max(1, round(stalls.mean(lambda look: look.saturated)))
    evidence = [
        f"{stalls.usual(lambda look: look.busiest_name)} was busy {min(busiest, 1):.0%} of {stalls.time}"
        + (f", and {counted(count - 1, 'other')} likewise." if count > 1 else "."),
        f"The job used {stalls.running:.1f} of its {counted(len(stalls.cpus), 'CPU')}, so more alone will not help.",
    ]
    remedy = (
        "Spread that work over processes (a data loader's num_workers), use larger batches, or take a CPU with "
        f"faster cores. `py-spy top` and `{profiler(setting)}` show what the thread does."
    )
    summary = "one thread is saturated" if count == 1 else f"{count} threads are saturated"
    return Cause("saturated-thread", summary, evidence, remedy)


def _shared_cpus(stalls: Stalls, setting: Setting) -> Cause | None:
    if stalls.queued < max(OFTEN, stalls.running / 2):
        return None
    evidence = (
        f"Its threads spent {stalls.queued / (stalls.running + stalls.queued):.0%} of their busy time waiting for a "
        f"CPU, though they used only {stalls.running:.1f} of CPUs {ranges(stalls.cpus)}."
    )
    remedy = (
        "See in `top` what else runs there, and take CPUs of your own. Check that no two threads are pinned to one."
    )
    return Cause("shared-cpus", "other work takes the job's CPUs", [evidence], remedy)


def wrong_numa_node(stalls: Stalls, names: Sequence[str], setting: Setting) -> Cause | None:
    homes = [node for node in setting.numa_nodes if node.id in map(setting.gpu_numa_nodes.get, names)]
    near = {
        cpu
        for home in homes
        for node, distance in zip(setting.numa_nodes, home.distances or [0] * len(setting.numa_nodes), strict=False)
        if node is home or 0 < distance < _OTHER_SOCKET
        for cpu in node.cpus
    }
    far = stalls.mean(lambda look: sum(load for cpu, load in look.running_on.items() if cpu not in near))
    if not near or stalls.running < _WORKS or far < 0.9 * stalls.running:
        return None
    ids = ranges(home.id for home in homes)
    evidence = (
        f"{some(names)} is on NUMA node {ids}, near CPUs {ranges(near)}, "
        f"but {far / stalls.running:.0%} of the job's CPU time was spent elsewhere."
    )
    remedy = f"Start it with `numactl --cpunodebind={ids} --membind={ids}`"
    remedy += ", or ask Slurm for --gres-flags=enforce-binding." if setting.scheduler == "Slurm" else "."
    return Cause("wrong-numa-node", "the job runs on the wrong NUMA node", [evidence], remedy)


def on_the_host(stalls: Stalls, setting: Setting) -> Iterator[Cause]:
    """What is only the consequence of another cause is left out."""
    memory, quota = _swapping(stalls, setting), _cpu_quota(stalls, setting)
    cpus = quota or _too_few_cpus(stalls, setting)  # A throttled thread counts as queued.
    storage = None if memory else _slow_storage(stalls, setting)
    # CUDA and NCCL spin while they wait, so a busy thread means little beside another cause.
    thread = None if memory or cpus or storage else _saturated_thread(stalls, setting)
    return filter(None, (memory, cpus, storage, thread, None if cpus else _shared_cpus(stalls, setting)))
