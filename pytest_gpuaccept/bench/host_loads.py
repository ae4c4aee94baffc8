"""Loads on the host: STREAM, memory latency, the disk, one core's speed, and reads of small files."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from pytest_gpuaccept.bench import other_load, timing
from pytest_gpuaccept.bench.bench import Bench, Run, once, result_or_finding
from pytest_gpuaccept.bench.workers import Outcomes, host_placement, job_of, outcomes_of, result_of, run_jobs, run_of
from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.facts import Cpu, NumaNode
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, brief, counted
from pytest_gpuaccept.judge.finding import Finding, Stop, error, failed, not_examined, skipped, wrong_answers
from pytest_gpuaccept.loads.model import Job, Placement, Result, Series
from pytest_gpuaccept.probes import local
from pytest_gpuaccept.probes.cpufreq import read_clock_policies
from pytest_gpuaccept.rules import host_speed
from pytest_gpuaccept.rules.parts import whole_node, withheld
from pytest_gpuaccept.spec.metrics import STREAM_KERNELS

DISK_PATTERNS = ("sequential.read", "sequential.write", "random.read", "random.write")
DISK_THREADS, DISK_FILE_BYTES = 16, 2 << 30
_LEAST_ARRAY_BYTES = 256 << 20  # A VM may not tell the truth about its caches.
_MEMORY_SHARE = 0.6


def cache_bytes(cpu: Cpu, cpus: Collection[int]) -> int:
    return sum(cache.size_bytes for cache in cpu.caches if not set(cache.cpus).isdisjoint(cpus))


def thread_layouts(cpu: Cpu, cpus: Collection[int], quota: float | None = None) -> list[list[int]]:
    """A thread on every core; and on half and a third of the cores of each last-level cache."""
    cores = [granted[0] for threads in cpu.cores if (granted := [n for n in threads if n in cpus])]
    last_level = max((cache.level for cache in cpu.caches), default=0)
    cache_of = {n: cache.cpus for cache in cpu.caches if cache.level == last_level for n in cache.cpus}
    groups = defaultdict(list)
    for core in cores:
        groups[cache_of.get(core)].append(core)
    layouts: list[list[int]] = []
    for share in (1, 2, 3) if len(cores) >= 8 else (1,):
        chosen = [
            [group[n * len(group) // count] for n in range(count)]
            for group in groups.values()
            for count in [max(1, len(group) // share)]
        ]
        # Dealt out cache by cache, so that a quota cuts every cache alike.
        dealt = [core for turn in zip_longest(*chosen) for core in turn if core is not None]
        if (layout := sorted(dealt[: max(1, int(quota or len(dealt)))])) not in layouts:
            layouts.append(layout)
    return layouts


def usable_cpus(bench: Bench, numa: NumaNode | None, *, with_memory: bool = True) -> list[int]:
    grant = bench.node.allocation
    cpus = [n for n in grant.cpus if numa is None or n in numa.cpus]
    if with_memory and numa and numa.memory_bytes == 0:
        raise Stop(skipped("This NUMA node has no memory of its own."))
    if not cpus and grant.cpu_evidence:
        raise Stop(withheld(grant.cpu_evidence, bench.part_of_host_will_do, whole_node(bench.node)), blocked=True)
    if not cpus:
        raise Stop(
            error("setup", "No CPU of it can be used.", "Check isolcpus, and that /sys is mounted.", Fault("no-bus"))
        )
    return cpus


def _array_bytes(bench: Bench, cpus: list[int], numa: NumaNode | None, arrays: int) -> int:
    needed = 4 * cache_bytes(bench.node.cpu, cpus)
    sizes = (bench.node.allocation.memory_bytes, numa.memory_bytes if numa else None)
    room = int(_MEMORY_SHARE * min((size for size in sizes if size is not None), default=1 << 40) / arrays)
    if room < max(needed, 1 << 20):
        message = (
            f"Arrays of four times the cache need {binary_size(arrays * needed)}, and that much memory is not free."
        )
        raise Stop(error("setup", message, "Free memory, or raise the job's limit.", Fault("no-memory")))
    return min(room, max(needed, _LEAST_ARRAY_BYTES))


def _partial(bench: Bench, numa: NumaNode | None) -> str | None:
    """Why a limit for the whole does not apply."""
    grant = bench.node.allocation
    whole = (
        numa is not None and set(numa.cpus) <= set(grant.cpus) and (grant.cpu_quota or len(numa.cpus)) >= len(numa.cpus)
    )
    return None if whole else grant.cpu_evidence


def _one(bench: Bench, load: str, component: str, **arguments: object) -> Result | Finding:
    job = job_of(bench, load, host_placement(bench), arguments)
    return outcomes_of(bench, load, {component: run_jobs(bench, load, [job])[0]})[component]


def _stream(bench: Bench, numa: NumaNode | None) -> Result | Finding:
    load, cpus = "stream.numa" if numa else "stream", usable_cpus(bench, numa)
    home = {n: node.id for node in bench.node.numa_nodes if node.memory_bytes for n in node.cpus}
    layouts = thread_layouts(bench.node.cpu, cpus, bench.node.allocation.cpu_quota)
    bindings = [[(cpu, home.get(cpu)) for cpu in layout] for layout in layouts]
    goals = {kernel: timing.goal(bench, load, bench.limit(f"{load}.{kernel}")) for kernel in STREAM_KERNELS}
    array_bytes = _array_bytes(bench, cpus, numa, arrays=3)
    return _one(bench, load, numa.name if numa else "node", layouts=bindings, array_bytes=array_bytes, goals=goals)


def _latency(bench: Bench, numa: NumaNode) -> Result | Finding:
    cpu = usable_cpus(bench, numa)[-1]  # The first CPU takes most interrupts.
    goal = timing.goal(bench, "latency", bench.limit("memory.latency"))
    array_bytes = _array_bytes(bench, [cpu], numa, arrays=2)
    return _one(bench, "latency", numa.name, cpu=cpu, numa_node=numa.id, array_bytes=array_bytes, goal=goal)


@once
def _whole_stream(bench: Bench) -> Result | Finding:
    return _stream(bench, None)


@once
def _each_numa_node(bench: Bench, measure: Callable[[Bench, NumaNode], Result | Finding]) -> Outcomes:
    nodes = [slot.found for slot in bench.numa_slots if slot.found]
    if measure is _stream and len(nodes) == 1:
        return {nodes[0].name: result_or_finding(_whole_stream, bench)}
    return {numa.name: result_or_finding(measure, bench, numa) for numa in nodes}


def stream(bench: Bench, kernel: str, numa: NumaNode | None = None) -> Run:
    partial = _partial(bench, numa)
    if numa is None:
        return replace(run_of(bench, {"node": _whole_stream(bench)}, "node", kernel), not_judged_because=partial)
    compared = "stream.numa.triad" if kernel == "triad" and not bench.node.allocation.cpu_evidence else None
    run = run_of(bench, _each_numa_node(bench, _stream), numa.name, kernel, compared, simultaneous=False)
    return replace(run, not_judged_because=partial)


def latency(bench: Bench, numa: NumaNode) -> Run:
    return run_of(bench, _each_numa_node(bench, _latency), numa.name, "ns", "memory.latency", simultaneous=False)


def disk_folder(bench: Bench) -> tuple[Path, str | None]:
    """The folder to measure, and why the SKU's limits do not apply to it."""
    files, declared = bench.machine.probes.root.files, bench.sku.declared.disks.path
    if named := bench.plan.declared.disk_path:
        other = f"the SKU's limits are for {declared}" if declared not in (None, named) else None
        return (files / str(Path(named).expanduser().absolute())).path, other
    if not declared:
        return local.temporary_folder(), None
    if local.is_writable((files / declared).path):
        return (files / declared).path, None
    return local.temporary_folder(), f"the SKU's limits are for {declared}, where this user cannot write"


@once
def _disk_job(bench: Bench) -> Job:
    folder, _ = disk_folder(bench)
    elsewhere = "Name a writable folder on local disk as disk_path in a plan file."
    if (free_bytes := local.free_bytes(folder)) is None:
        raise Stop(
            error("setup", f"{folder} is not a folder. A raw device is never written to.", elsewhere, Fault("disk"))
        )
    if (kind := bench.machine.probes.file_system(folder)) in ("tmpfs", "ramfs"):
        raise Stop(not_examined("disk", f"{folder} is in memory ({kind}), not on a disk.", elsewhere, Fault("disk")))
    if (file_bytes := min(DISK_FILE_BYTES, free_bytes // 4)) < 256 << 20:
        raise Stop(error("setup", f"{folder} has under 1 GiB free.", elsewhere, Fault("disk")))
    goals = {name: timing.goal(bench, "disk", bench.limit(f"disk.{name}")) for name in DISK_PATTERNS}
    arguments = {"folder": str(folder), "file_bytes": file_bytes, "threads": DISK_THREADS, "goals": goals}
    return job_of(bench, "disk", Placement("disk"), arguments, extra_s=file_bytes / 20e6)


@once
def begin_disk(bench: Bench) -> None:
    """Start the disk's load in the background, beside a load that stays within the GPUs."""
    if "disk" in bench.selected_loads and not other_load.has_run(bench, "disk"):
        try:
            bench.machine.loads.begin(_disk_job(bench))
        except Stop:
            return  # The disk's own checks report it.


@once
def _disk(bench: Bench) -> Outcomes:
    [answer] = run_jobs(bench, "disk", [job := _disk_job(bench)])
    bench.machine.loads.close([job.placement])
    if isinstance(answer, Failure) and "[Errno 5]" in answer.message:
        action = "Read the kernel log, and have the disk replaced."
        raise Stop(failed("hardware", f"The disk gave an I/O error: {answer.message}", action, Fault("disk")))
    if isinstance(answer, Result) and answer.wrong:
        raise Stop(wrong_answers(f"Wrong answers: {answer.wrong}.", "Have the disk replaced.", Fault("disk")))
    return outcomes_of(bench, "disk", {"node": answer})


def disk(bench: Bench, pattern: str) -> Run:
    return replace(run_of(bench, _disk(bench), "node", pattern), not_judged_because=disk_folder(bench)[1])


@once
def governor(bench: Bench) -> Finding:
    return host_speed.governor(read_clock_policies(bench.machine.probes.root, set(bench.node.allocation.cpus)))


def single_thread(bench: Bench, numa: NumaNode) -> Run:
    cpu = usable_cpus(bench, numa, with_memory=False)[-1]  # The first CPU takes most interrupts.
    limit = bench.limit("host.single_thread")
    arguments = {"cpu": cpu, "goal": timing.goal(bench, "host.thread", limit)}
    [answer] = run_jobs(bench, "host.thread", [job_of(bench, "host.thread", host_placement(bench), arguments)])
    result = result_of(outcomes_of(bench, "single thread", {numa.name: answer}), numa.name)
    slow = None if limit else host_speed.core_speed(result.series["rate"].median, numa.name)
    if slow and (setting := governor(bench)).fault == host_speed.CPU_CLOCK:
        message = f"{slow.message} Likely because: {setting.message}"
        slow = Finding("warning", message, setting.cause, setting.action, setting.fault, explanation=setting.message)
    return Run(result.series["rate"], result.details, remark=slow)


def cores_per_gpu(bench: Bench) -> Run:
    if not bench.gpus:
        raise Stop(skipped("There is no GPU."))
    if not (granted := sum(not gpu.withheld for gpu in bench.gpus)):
        raise Stop(bench.gpus[0].absence, blocked=True)
    node, cores = bench.node, host_speed.granted_cores(bench.node)
    on_the_bus = len(node.gpus_on_bus)
    remark = host_speed.cores_per_gpu(node, granted, max(len(bench.gpus), on_the_bus))
    return Run(Series([[cores / granted]]), {"cores": cores, "gpus": granted}, (), bench.withheld, remark)


@once
def _small_files(bench: Bench) -> Result:
    if not (named := bench.plan.declared.data_path):
        raise Stop(skipped("The plan has no data_path."))
    # A network file system can hang whoever touches it, so only the child does.
    data = (bench.machine.probes.root.files / str(Path(named).expanduser().absolute())).path
    arguments = {"data": str(data), "scratch": str(disk_folder(bench)[0]), "most_s": max(1.0, bench.plan.max_s)}
    [answer] = run_jobs(bench, "host.files", [job_of(bench, "host.files", host_placement(bench), arguments)])
    if isinstance(answer, Failure):
        message = f"{named} could not be read and compared with {arguments['scratch']}: {brief(answer.message)}."
        action = "Check that data_path is mounted and readable, and that disk_path is writable."
        raise Stop(error("setup", message, action, Fault("data-folder")))
    if answer.wrong:
        raise Stop(wrong_answers(f"Wrong answers: {answer.wrong}.", "Have the scratch disk tested.", Fault("disk")))
    if not answer.series:
        message = f"Only {counted(int(answer.details['files']), 'file')} could be read in {named}: too few to time."
        action = "Name a folder of training data as data_path in a plan file."
        raise Stop(error("setup", message, action, Fault("data-folder")))
    return answer


def small_files(bench: Bench, place: str) -> Run:
    """`place` is 'data' or 'scratch'."""
    result = _small_files(bench)
    if place == "scratch":
        return Run(result.series[place], result.details)
    file_system = bench.machine.probes.file_system(Path(str(result.details["data"])))
    return Run(result.series[place], result.details, remark=host_speed.data_folder(result, file_system))
