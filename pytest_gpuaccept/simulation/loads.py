"""Stands in for the load runner: seeded samples near the healthy figures, drawn by the real sampler."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.loads.burn_in_model import Burnt, Trial
from pytest_gpuaccept.loads.model import Answer, Details, Goal, Job, Placement, Result, Series, Tick
from pytest_gpuaccept.loads.sampling import measure_together
from pytest_gpuaccept.simulation import training
from pytest_gpuaccept.simulation.figures import Figures
from pytest_gpuaccept.simulation.power_cycle import PowerCycle, out_of_phase
from pytest_gpuaccept.simulation.tree import NodeTree
from pytest_gpuaccept.simulation.world import Part, SimulatedGpu, World
from pytest_gpuaccept.spec.metrics import BURSTS, LOADS, METRICS
from pytest_gpuaccept.spec.workloads import Training

_NOISE = 0.004
_TICKS, _ROUNDS_READ_IN_FULL = 6, 2
FLIPPED_BIT = "element [512, 77] is 0x42f60100, not 0x42f60000 (123.001953125 for 123.0): bit 8 differs"


def _series(value: float, goal: Goal, seed: str, stutters: bool = False, cycle: PowerCycle | None = None) -> Series:
    """With a `cycle`, `value` is its mean, as in the published figures."""
    noise, seconds, steps = random.Random(seed), goal.min_s / 29.5, itertools.count()

    def step() -> tuple[float, list[float]]:
        share = cycle.share(next(steps) * seconds, seconds) / cycle.mean_share if cycle else 1.0
        if stutters and noise.random() < 0.25:
            share *= 0.75
        return seconds, [value * share * noise.gauss(1, _NOISE)]

    return measure_together(step, goal)[0]


def _ticks(job: Job) -> int:
    """How often its GPUs are read. A burn-in has many rounds, and each reading takes milliseconds."""
    if job.load.startswith("burn_in:") and job.arguments.get("number", 0) > _ROUNDS_READ_IN_FULL:
        return int(job.load == LOADS["burn_in"].function)
    return 0 if job.load.startswith("probe:") else _TICKS


class SimulatedLoads:
    def __init__(self, world: World, tree: NodeTree) -> None:
        self._world, self._tree = world, tree
        self._bursts: Counter[tuple[str, str]] = Counter()

    def generation(self, placements: Iterable[Placement]) -> str:
        return "simulated"

    def begin(self, job: Job) -> None:
        """Simulated loads take no time, so there is nothing to overlap."""

    def close(self, placements: Iterable[Placement] | None = None) -> None:
        """There are no processes."""

    def run(self, jobs: Sequence[Job], tick: Tick) -> list[Answer]:
        if ticks := _ticks(jobs[0]) if jobs else 0:
            self._tree.enter("loading")
            for _ in range(ticks):
                tick(list(jobs))
            self._tree.enter("after")
        answers = [self._answer(job) for job in jobs]
        failure = next((each for each in answers if isinstance(each, Failure)), None)
        if failure and any(job.group for job in jobs):
            others = failure if failure.kind == "hung" else Failure("abandoned", "another rank failed")
            return [each if isinstance(each, Failure) else others for each in answers]
        return answers

    def _gpu(self, uuid: str | None) -> SimulatedGpu | None:
        return next((gpu for gpu in self._world.gpus if gpu.idle["UUID"] == uuid), None)

    def _part(self, job: Job) -> Part:
        world = self._world
        if job.load == "single_thread:run":
            nodes = zip(world.numa, world.numa_cpus.values(), strict=False)
            return next(numa for numa, cpus in nodes if job.arguments["cpu"] in cpus)
        homes = {home for _, home in job.arguments.get("layouts", [[]])[0]} or {job.arguments.get("numa_node")}
        home = homes.pop() if len(homes) == 1 else None
        if home in world.numa_cpus and (len(world.numa_cpus) > 1 or job.load == "latency:run"):
            return world.numa[list(world.numa_cpus).index(home)]
        return self._gpu(job.placement.gpu) or world.host

    def _in_its_words(self, failure: Failure) -> Failure:
        if self._world.is_amd:
            return failure._replace(message=failure.message.replace("CUDA error", "HIP error"))
        return failure

    def _answer(self, job: Job) -> Answer:
        part = self._part(job)
        for start, failure in (self._world.host.failures | part.failures).items():
            if job.load.startswith(start) and (start or job.load != "probe:build"):
                return self._in_its_words(failure)
        wrong = next((how for start, how in part.wrong.items() if job.load.startswith(start)), None)
        stand_in = getattr(self, f"_{job.load.replace(':', '_')}", self._one_series)
        result: Result = stand_in(job, part, **job.arguments)
        tells_it_itself = job.load.startswith(("copies:peers", "training:run", "burn_in:"))
        return result if tells_it_itself else replace(result, wrong=wrong)

    def _one(self, metric: str, part: Part, goal: Goal, job: Job, scale: float = 1) -> Series:
        if not job.placement.gpu and f"cpu.{metric}" in METRICS:
            metric = f"cpu.{metric}"
        value, seed = self._world.figure(metric, part) * scale, f"{part.name} {metric}"
        if not (isinstance(part, SimulatedGpu) and METRICS[metric].at_power_cap):
            return _series(value, goal, seed)
        cycle = out_of_phase(self._world.seed + seed) if part.power_cycles else None
        return _series(value, goal, seed, part.stutters, cycle)

    def _one_series(self, job: Job, part: Part, goal: Goal, **_: Any) -> Result:
        """For every load that has no stand-in below. It must have one metric, beside that for the CPUs."""
        [metric] = (
            name
            for name, about in METRICS.items()
            if about.family.load and LOADS[about.family.load].function == job.load and not about.family.on_cpus
        )
        return Result({"rate": self._one(metric, part, goal, job)})

    def _probe_build(self, job: Job, part: Part) -> Result:
        return Result(details=self._world.torch)

    def _probe_first_kernel(self, job: Job, part: Part, **_: Any) -> Result:
        return Result()

    def _stream_run(
        self, job: Job, part: Part, layouts: list[list[Any]], array_bytes: int, goals: dict[str, Goal]
    ) -> Result:
        load = "stream" if part is self._world.host else "stream.numa"
        # The whole node waits for its slowest NUMA node.
        scale = min(numa.speed.get("stream", 1) for numa in self._world.numa) if load == "stream" else 1
        series = {kernel: self._one(f"{load}.{kernel}", part, goal, job, scale) for kernel, goal in goals.items()}
        return Result(series, {"threads": len(layouts[-1]), "array_bytes": array_bytes})

    def _latency_run(self, job: Job, part: Part, goal: Goal, **_: Any) -> Result:
        return Result({"ns": self._one("memory.latency", part, goal, job)})

    def _of_host(self, metric: str, part: Part, goal: Goal) -> Series:
        return _series(self._world.figure(metric, part), goal, f"{self._world.seed}{part.name} {metric}")

    def _single_thread_run(self, job: Job, part: Part, cpu: int, goal: Goal) -> Result:
        return Result({"rate": self._of_host("host.single_thread", part, goal)}, {"cpu": cpu})

    def _small_files_run(self, job: Job, part: Part, data: str, scratch: str, most_s: float) -> Result:
        goal = Goal(most_s, most_s)
        series = {place: self._of_host(f"host.small_files.{place}", part, goal) for place in ("data", "scratch")}
        return Result(series, {"data": data, "scratch": scratch, "files": 400, "same_file_system": False})

    def _disk_run(self, job: Job, part: Part, goals: dict[str, Goal], **_: Any) -> Result:
        return Result({name: self._one(f"disk.{name}", part, goal, job) for name, goal in goals.items()})

    def _digests(self, part: Part, size: int) -> Details:
        odd = isinstance(part, SimulatedGpu) and part.odd_bits
        return {"size": size, "input_digest": "simulated", "product_digest": "odd" if odd else "simulated"}

    def _matmul_run(self, job: Job, part: Part, precision: str, size: int, goal: Goal, **_: Any) -> Result:
        return Result({"rate": self._one(f"matmul.{precision}", part, goal, job)}, self._digests(part, size))

    def _matmul_burst(self, job: Job, part: Part, precision: str, sizes: list[int], **_: Any) -> Result:
        details = self._digests(part, sizes[-1])
        details["best_size"] = details["largest_size"] = details.pop("size")
        rate = self._world.figure(BURSTS[precision], part)
        self._bursts[part.name, precision] += 1
        if isinstance(part, SimulatedGpu) and self._bursts[part.name, precision] <= part.disturbed_bursts:
            rate /= 2
        return Result({"rate": Series([[rate]])}, details)

    def _lu_run(self, job: Job, part: Part, size: int, goal: Goal, **_: Any) -> Result:
        return Result({"rate": self._one("lu.fp64", part, goal, job)}, {"size": size})

    def _copies_host(self, job: Job, part: Part, goals: dict[str, Goal], **_: Any) -> Result:
        family = "pcie" if "bidirectional" in goals else "pcie.all"
        return Result({way: self._one(f"{family}.{way}", part, goal, job) for way, goal in goals.items()})

    def _copies_peers(
        self, job: Job, part: Part, devices: list[str], rounds: list[list[tuple[int, int]]], goal: Goal, **_: Any
    ) -> Result:
        gpus = [gpu for device in devices if (gpu := self._gpu(job.placement.visible[int(device.partition(":")[2])]))]
        series, damaged = {}, []
        for a, b in (pair for pairs in rounds for pair in pairs):
            scale = 0.4 if (gpus[a].name, gpus[b].name) in self._world.slow_pairs else 1
            value = min(self._world.figure("p2p.fastest", gpu) for gpu in (gpus[a], gpus[b]))
            series[f"{a}>{b}"] = _series(value * scale, goal, f"{a}>{b}")
            if "copies:peers" in gpus[b].wrong:
                damaged.append(f"{a}>{b}")
        return Result(series, {"damaged": " ".join(damaged)})

    def _memory_pattern(self, job: Job, part: SimulatedGpu, **_: Any) -> Result:
        return Result(details={"tested_bytes": max(0, part.idle["MemoryInfo"]["free"] - (2 << 30))})

    def _collectives_run(
        self, job: Job, part: Part, collective: str, sweep: list[int], size_bytes: int, ranks: int, goal: Goal, **_: Any
    ) -> Result:
        world, over_nics = self._world, bool(job.placement.env and job.placement.gpu)
        backend = "nccl" if job.placement.gpu else "gloo"
        metric = f"{'nccl.nic' if over_nics else backend}.{collective}.busbw"
        parts: list[Part] = [*(world.nics if over_nics else world.gpus), world.host]
        slowest = min(parts, key=lambda each: world.figure(metric, each))
        with_nvls = world.figures.uses_nvls and ranks == len(world.gpus)
        figures = world.figures if with_nvls else Figures(world.sku, nvls_allowed=False)
        rate = self._one(metric, slowest, goal, job, figures.healthy(metric) / world.figures.healthy(metric))
        series = {str(size): Series([[rate.median * size / (size + 6e6)]]) for size in sweep if size < size_bytes}
        via = "P2P/IPC" if world.is_amd else "P2P/CUMEM"
        if over_nics:
            via = "NET/IB/0/GDRDMA"
        if world.transport and over_nics == world.transport.startswith("NET"):
            via = world.transport
        log = f"simulated:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via {via}\n"
        if with_nvls and via == "P2P/CUMEM":
            log += f"simulated:1:1 [0] NCCL INFO NVLS comm 0x55d0 headRank 0 nHeads {ranks} buffSize 1048576\n"
        return Result(series | {"rate": rate}, {"size_bytes": size_bytes, "ranks": ranks}, log=log)

    def _training_run(
        self, job: Job, part: Part, device: str, store: str, rank: int, ranks: int, **arguments: Any
    ) -> Result:
        world = self._world
        parts = [self._gpu(uuid) or world.host for uuid in job.placement.visible[:ranks]] or [Part("cpu")] * ranks
        speeds = [world.host.speed.get("training", 1) * each.speed.get("training", 1) for each in parts]
        slowdowns = {n: 1 / speed for n, speed in enumerate(speeds)}
        results = training.results(
            world.sku.gpu_model, Training(**arguments), ranks, slowdowns=slowdowns, seed=world.seed
        )
        for n, each in enumerate(parts):
            if how := each.wrong.get("training"):
                results = training.with_nan(results, n) if how == training.NAN else training.with_drift(results, n)
        return results[rank]

    def _burn_in_heat(
        self, job: Job, part: Part, size: int, ranks: int, number: int, seconds: float, **_: Any
    ) -> Burnt:
        sag = max(0.85, 1 - 0.03 * (number - 1)) if isinstance(part, SimulatedGpu) and part.sags else 1
        noise, prefix = random.Random(f"{part.name} {number}"), "" if job.placement.gpu else "cpu."
        series = {}
        for kind in ("matmul", "memory", "allreduce") if ranks > 1 else ("matmul", "memory"):
            figure = self._world.figure(f"{prefix}burn_in.{kind}", part)
            series[kind] = Series([[figure * noise.gauss(sag if kind == "matmul" else 1, _NOISE)]])
        kernel = f"matmul.{job.arguments['precision']}"
        checked = {kernel: int(series["matmul"].median * seconds / (2 * size**3 / 1e12))}
        return Burnt(series, {"size": size}, checked=checked, elapsed_s=seconds)

    def _burn_in_variety(
        self, job: Job, part: Part, number: int, seconds: float, sizes: dict[str, int], **_: Any
    ) -> Burnt:
        trial = Trial("matmul.fp32", sizes["matmul.fp32"], number, "wide")
        return replace(self._burn_in_repeat(job, part, trial), checked=dict.fromkeys(sizes, 3), elapsed_s=seconds)

    def _burn_in_repeat(self, job: Job, part: Part, trial: Trial, against: str | None = None, **_: Any) -> Burnt:
        if how := part.wrong.get("burn_in"):
            return Burnt(wrong=f"in run 2 of 3, the product differs from that of its repeats: {how}", failed=trial)
        is_odd = isinstance(part, SimulatedGpu) and part.odd_bits
        if is_odd and against:
            return Burnt(wrong=f"the product differs from theirs: {FLIPPED_BIT}", failed=trial)
        return Burnt(digests={trial: "odd" if is_odd else "simulated"})
