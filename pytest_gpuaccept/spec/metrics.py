"""Every load of the shipped checks, and every metric that they record. The metrics' names are public and stable."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.spec.wear import WEAR

Area = Literal["one thread", "cores", "storage", "host", "host link", "between GPUs", "GPU"]
Causes = Literal[
    "none", "host", "governor", "cores", "data folder", "host link", "peers", "collective", "NICs", "GPUDirect", "HPL",
    "GPU", "GPU clocks", "burn-in clocks",
]  # fmt: skip
Cpus = Literal["one core", "memory", "all cores", "all cores and memory"]


class Load(NamedTuple):
    """How it is run, and how long that takes."""

    function: str  # 'module:function' in loads/. Empty if it runs a vendor's tool.
    setup_s: float
    weight: float = 0  # Scales the plan's sampling times.
    series: int | Literal["each round of pairs"] = 1  # They are measured in turn.
    limited: int | None = None  # How many of them go on longer when near their limit. By default all.
    step_s: float = 0  # The shortest that one sample can be.
    least_s: float = 0  # On a GPU it samples for this long, whatever the plan says.
    tries: int = 1  # A slow result is tried this often, and the best counts.
    cpu_setup_s: float | None = None  # On a cpu-only node, where there is no GPU to start.
    needs: Literal["nothing", "a GPU", "two GPUs", "two GPUs or none", "data_path"] = "nothing"
    runs: Literal["once", "for each GPU", "for each NUMA node"] = "once"  # One after the other.
    arguments: Mapping[str, object] = {}  # For `gpu_loads.measure` to pass, beside `device` and `goal`.


class OtherWork(NamedTuple):
    """Which work of other people can slow a result."""

    cpus: Cpus | None = None
    disks: bool = False
    gpus: bool = True
    copying: bool = False
    during: tuple[str, ...] = ()  # Patterns of the loads and tools that give the result. By default its own load.


class Family(NamedTuple):
    """What the metrics of one load have in common."""

    load: str | None  # Its key in LOADS. None if no load on one node gives them.
    area: Area  # Under which `gpuaccept diff` explains a change.
    fault: str  # Slow results that one fault would explain share this key, as does the health check that would see it.
    causes: Causes  # Where bench/explain.py looks for a reason before the hardware is blamed.
    slowed_by: OtherWork | None
    noisy: bool = False  # It depends on what else the host is doing, so `gpuaccept diff` allows three times as much.
    of_all_gpus: bool = False  # The whole node's result, which goes by the limit of its GPUs' model.
    on_cpus: bool = False  # Only a cpu-only node measures it.
    plausible: tuple[float, float] = (0, math.inf)  # A limit outside these has the wrong unit or prefix.

    def cpu_only(self, cpus: Cpus = "all cores and memory") -> "Family":
        """The same load on the CPUs of a node without GPUs."""
        slowed_by = self.slowed_by and OtherWork(cpus, during=self.slowed_by.during)
        return Family(self.load, "host", self.fault, "host", slowed_by, noisy=True, on_cpus=True)


class Metric(NamedTuple):
    unit: str
    meaning: str
    check: str  # SUITE.CHECK that measures it.
    family: Family
    typical: float | None = None  # What a simulated part gives, if simulation/figures.py has no better figure.
    higher_is_better: bool = True
    aside: bool = (
        False  # It describes a job of any model, or a part's age. So its values are neither pooled nor compared.
    )
    must_match_siblings: bool = False  # A part that is far behind its siblings fails, and does not only warn.
    at_power_cap: bool = False  # Its samples swing with the power controller. So its value is their mean.


PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")
CPU_PRECISIONS = ("fp64", "fp32")
STREAM_KERNELS = ("copy", "scale", "add", "triad")
NCCL_TESTS = {
    "allreduce": "all_reduce_perf",
    "allgather": "all_gather_perf",
    "reducescatter": "reduce_scatter_perf",
    "broadcast": "broadcast_perf",
    "alltoall": "alltoall_perf",
}
"""Each collective, with the program of nccl-tests that measures it."""
COLLECTIVES = tuple(NCCL_TESTS)
SITE_PREFIX = "site."
CONDITIONS = ("size", "size_bytes", "ranks", "nodes", "batch", "sequence", "image", "precision", "shards")
"""The details of a measurement that must be equal for two figures to be compared."""
FABRIC_ALLREDUCE, FABRIC_HPL, FABRIC_RAIL = "fabric.allreduce", "fabric.hpl", "fabric.rail"  # Only a fleet runs these.
FABRIC_BUSBW = "fabric.allreduce.busbw"
RACK_NVLINK_ALLREDUCE, RACK_NIC_ALLREDUCE = "fabric.nvlink.allreduce.busbw", "fabric.nic.allreduce.busbw"
BURSTS = {precision: f"matmul.burst.{precision}" for precision in PRECISIONS}
CAPPED = "reaches its power cap"  # The detail of a burst on such a card.
TRIAD_ARRAY_BYTES = 1 << 30  # More on a GPU with a large cache.
STEADY_S = 3.0
"""A GPU's power may be the mean of the last second, so a load by whose power a GPU is judged must last several."""
POWER_CYCLE_S = 1.4
"""At its power cap an H100 dips about once a second. The one published trace repeats within this time."""

LOADS = {
    "torch": Load("probe:build", 8, cpu_setup_s=1.5),
    "stream": Load("stream:run", 2, 0.75, series=4, limited=1, cpu_setup_s=1.0),
    "stream.numa": Load("stream:run", 1.5, 0.5, series=4, limited=1, runs="for each NUMA node"),
    "latency": Load("latency:run", 0.6, 0.5, runs="for each NUMA node"),
    "host.thread": Load("single_thread:run", 0.2, 0.1, runs="for each NUMA node"),
    "host.files": Load("small_files:run", 3, needs="data_path"),
    # One GPU at a time: those behind one switch share its uplink.
    "pcie": Load("copies:host", 0.4, 0.4, series=3, needs="a GPU", runs="for each GPU"),
    "pcie.all": Load("copies:host", 1, 1, series=2, limited=0, needs="two GPUs"),
    "gpu.memory": Load("memory:bandwidth", 0.3, 1, needs="a GPU", arguments={"array_bytes": TRIAD_ARRAY_BYTES}),
    "gpu.pattern": Load("memory:pattern", 3, needs="a GPU"),
    "gpu.launch": Load("memory:launch", 0.1, 0.5, needs="a GPU"),
    "p2p": Load("copies:peers", 5.5, 0.25, series="each round of pairs", needs="two GPUs"),
    "matmul": Load("matmul:run", 0.4, 1.5, step_s=0.02, least_s=POWER_CYCLE_S, cpu_setup_s=0.2),
    "matmul.clocks": Load("matmul:run", 0.4, 1.5, step_s=0.02, least_s=STEADY_S),  # It gives the rate of fp16 too.
    "matmul.burst": Load("matmul:burst", 2.5, tries=3),
    "hpl": Load("lu:run", 1.5, 1, step_s=0.7),
    "nccl": Load("collectives:run", 5.5, 1, step_s=0.07, cpu_setup_s=3.0, needs="two GPUs or none"),
    "disk": Load("disk:run", 3, 1, series=4, limited=0),
    "rdma": Load("", 0),  # bench/rdma.py knows how long it takes.
    "vendor.nccl_tests": Load("", 25, needs="two GPUs"),
    "vendor.nvbandwidth": Load("", 30, needs="a GPU"),
    "vendor.hpl": Load("", 90),
    "toolchain.build": Load("", 3, needs="a GPU"),
    "toolchain.run": Load("", 3, needs="a GPU"),
    "toolchain.profile": Load("", 8, needs="a GPU"),
    # The plan sets how long these three take.
    "dcgm": Load("", 0, needs="a GPU"),
    "burn_in": Load("burn_in:heat", 5.5),
    "training": Load("training:run", 0),
}

_ON_DISKS = OtherWork("one core", disks=True, gpus=False)
_STREAM = Family("stream", "host", "stream", "host", OtherWork("all cores and memory"), plausible=(1, 20_000))
_LATENCY = Family("latency", "host", "stream", "host", OtherWork("memory"), noisy=True)
_THREAD = Family("host.thread", "one thread", "host", "governor", None)
_CORES = Family(None, "cores", "host", "cores", None)
_FILES = Family("host.files", "storage", "host", "none", _ON_DISKS, noisy=True)
_COPY = Family(
    "pcie",
    "host link",
    "pcie",
    "host link",
    OtherWork("memory", copying=True, during=("pcie", "tool:nvbandwidth")),
)
_ALL_COPY = Family("pcie.all", "host link", "pcie", "host link", OtherWork("memory", copying=True))
_GPU_MEMORY = Family("gpu.memory", "GPU", "slow", "GPU clocks", OtherWork())
_LAUNCH = Family("gpu.launch", "one thread", "slow", "GPU", OtherWork("one core"), noisy=True)
_HEAT = Family(None, "GPU", "slow", "GPU", None)
_P2P = Family(
    "p2p", "between GPUs", "nvlink", "peers", OtherWork(copying=True), of_all_gpus=True, plausible=(0, 20_000)
)
_MATMUL = Family("matmul", "GPU", "slow", "GPU clocks", OtherWork(during=("matmul*",)))
_LU = Family("hpl", "GPU", "slow", "GPU clocks", OtherWork())
_HPL = Family("vendor.hpl", "GPU", "hpl", "HPL", OtherWork("memory", during=("tool:hpl",)))
_NCCL = Family(
    "nccl", "between GPUs", "nccl", "collective", OtherWork(during=("nccl", "tool:nccl-tests-*")),
    of_all_gpus=True, plausible=(1, 20_000),
)  # fmt: skip
_GLOO = _NCCL.cpu_only()._replace(fault="gloo", causes="none")
_FABRIC = Family(None, "between GPUs", "fabric", "none", None)
_RDMA = Family("rdma", "between GPUs", "link", "none", None)
_GPU_RDMA = _RDMA._replace(causes="GPUDirect")
_HOST_RDMA = _RDMA._replace(slowed_by=OtherWork("memory", gpus=False, during=("tool:rdma-*-host",)))
_DISK = Family("disk", "storage", "disk", "none", _ON_DISKS, noisy=True)
_BURN_IN = Family("burn_in", "GPU", "slow", "burn-in clocks", OtherWork(during=("burn-in",)))
_BURN_IN_GROUP = _BURN_IN._replace(area="between GPUs", causes="collective", of_all_gpus=True)
_CPU_BURN_IN = _BURN_IN.cpu_only()
_WEAR = Family(None, "GPU", "wear", "none", None)
_TRAINING = Family("training", "GPU", "training", "GPU", OtherWork("one core"))

_gb_per_s, _tflops = partial(Metric, "GB/s"), partial(Metric, "TFLOPS")
_lower_is_better, _compared = partial(Metric, higher_is_better=False), partial(Metric, must_match_siblings=True)


def _collectives(backend: str, where: str, family: Family, typical: float) -> dict[str, Metric]:
    checks = dict.fromkeys(COLLECTIVES, "nccl.collective") | {"allreduce": "nccl.allreduce"}
    return {
        f"{backend}.{name}.busbw": _gb_per_s(f"Bus bandwidth of {name} {where}", check, family, typical)
        for name, check in checks.items()
    }


def training_prefix(tiny: bool, on_gpus: bool) -> str:
    if not on_gpus:
        return "cpu.training.tiny"
    return "training.tiny" if tiny else "training"


def _training(tiny: bool, on_gpus: bool) -> dict[str, Metric]:
    family = _TRAINING if on_gpus else _TRAINING.cpu_only("all cores")
    size, ranks = "tiny " if tiny else "", "GPUs" if on_gpus else "CPU processes"
    metrics = {
        name: Metric(unit, f"Training {size}{title} on all of the job's {ranks}", f"models.{name}", family)
        for name, unit, title in (
            ("bert_base", "samples/s", "BERT-base"),
            ("llama_7b", "tokens/s", "LLaMA"),
            ("swin", "samples/s", "Swin Transformer"),
            ("stable_diffusion", "samples/s", "Stable Diffusion"),
            ("unet", "samples/s", "UNet"),
        )
    }
    aspect = partial(Metric, check="models.bert_base", family=family, higher_is_better=False, aside=True)
    metrics["step_spread"] = aspect("%", "The robust deviation of the step time, over its median")
    metrics["peak_memory"] = aspect("GiB", "The most memory that one rank held")
    metrics["communication"] = aspect("%", "The share of a step in which even the slowest rank waits")
    if on_gpus:
        metrics["energy"] = aspect("J/sample", "The GPUs' energy in the timed steps")
    if not tiny:
        meaning = "Model FLOPs utilisation: the model's arithmetic over the GPUs' peak"
        metrics["mfu"] = aspect("%", meaning, higher_is_better=True)
    return {f"{training_prefix(tiny, on_gpus)}.{name}": metric for name, metric in metrics.items()}


METRICS: dict[str, Metric] = {
    **{
        f"stream.{k}": _gb_per_s(f"STREAM {k.title()}, the whole node", "stream.bandwidth", _STREAM, 200)
        for k in STREAM_KERNELS
    },
    **{
        f"stream.numa.{k}": _compared(
            "GB/s", f"STREAM {k.title()}, one NUMA node", "stream.numa_bandwidth", _STREAM._replace(load="stream.numa")
        )
        for k in STREAM_KERNELS
    },
    "memory.latency": _lower_is_better(
        "ns", "A dependent load from a NUMA node's own memory", "latency.memory", _LATENCY, 115
    ),
    "host.single_thread": Metric(
        "Gop/s", "Dependent operations of one thread: about its core's clock in GHz", "host.single_thread", _THREAD, 3.1
    ),
    "host.cores_per_gpu": Metric("cores", "Physical cores for each GPU", "host.cores_per_gpu", _CORES),
    "host.small_files.data": Metric(
        "files/s", "Uncached reads of up to 128 KiB from the data folder, one at a time", "host.small_files",
        _FILES._replace(causes="data folder"), 2500,
    ),
    "host.small_files.scratch": Metric(
        "files/s", "The same files from local scratch", "host.small_files", _FILES, 6000
    ),
    "pcie.h2d": _gb_per_s("Pinned host memory to one GPU", "pcie.host_to_device", _COPY, 24),
    "pcie.d2h": _gb_per_s("One GPU to pinned host memory", "pcie.device_to_host", _COPY, 24),
    "pcie.bidirectional": _gb_per_s("Both ways at once, added up", "pcie.both_ways", _COPY),
    "pcie.all.h2d": _gb_per_s("Host to one GPU while all GPUs copy", "pcie.all_at_once", _ALL_COPY),
    "pcie.all.d2h": _gb_per_s("One GPU to the host while all GPUs copy", "pcie.all_at_once", _ALL_COPY),
    "gpu.memory.triad": _compared("GB/s", "Triad in a GPU's own memory", "gpu.memory_bandwidth", _GPU_MEMORY, 800),
    "gpu.launch.latency": _lower_is_better(
        "us", "One small kernel launch through torch", "gpu.launch_latency", _LAUNCH, 4.5
    ),
    "gpu.temperature": _lower_is_better("C", "The highest GPU temperature under load", "health.under_load", _HEAT),
    "p2p.fastest": _gb_per_s("A one-way copy between a GPU and its best peer", "p2p.fastest_peer", _P2P, 22),
    "p2p.slowest": _gb_per_s("A one-way copy between the slowest pair of GPUs", "p2p.slowest_pair", _P2P),
    **{
        f"matmul.{p}": _compared(
            "TFLOPS", f"Square {p} matmul on one GPU, without a pause", "matmul.rate", _MATMUL, 20, at_power_cap=True
        )
        for p in PRECISIONS
    },
    **{
        name: _compared(
            "TFLOPS", f"A short burst of {p} matmul on one GPU, at its best size", "matmul.burst",
            _MATMUL._replace(load="matmul.burst"), 20,
        )
        for p, name in BURSTS.items()
    },
    **{
        f"cpu.matmul.{p}": _tflops(f"Square {p} matmul on the CPUs", "matmul.rate", _MATMUL.cpu_only("all cores"), 1)
        for p in CPU_PRECISIONS
    },
    "lu.fp64": _tflops("The built-in LU solve on one GPU", "hpl.lu", _LU),
    "cpu.lu.fp64": _tflops("The built-in LU solve on the CPUs", "hpl.lu", _LU.cpu_only(), 1),
    "hpl.rmax": _tflops("NVIDIA's HPL on all GPUs", "vendor.hpl", _HPL, 80),
    "cpu.hpl.rmax": _tflops("Netlib's HPL on the CPUs", "vendor.hpl", _HPL.cpu_only(), 1),
    **_collectives("nccl", "over all GPUs", _NCCL, 18),
    **_collectives("gloo", "between two CPU processes", _GLOO, 2),
    "nccl.nic.allreduce.busbw": _gb_per_s(
        "Bus bandwidth of allreduce forced over the NICs", "rdma.allreduce", _NCCL._replace(causes="NICs"), 20
    ),
    FABRIC_BUSBW: _gb_per_s(
        "Bus bandwidth of allreduce over all GPUs of several nodes", FABRIC_ALLREDUCE, _FABRIC, 2
    ),
    RACK_NVLINK_ALLREDUCE: _gb_per_s(
        "Bus bandwidth of allreduce between the trays of a rack, over NVLink", FABRIC_ALLREDUCE, _FABRIC, 840
    ),
    RACK_NIC_ALLREDUCE: _gb_per_s(
        "Bus bandwidth of allreduce between trays, with MNNVL off", FABRIC_ALLREDUCE, _FABRIC, 190
    ),
    "cpu.fabric.allreduce.busbw": _gb_per_s(
        "Bus bandwidth of gloo's allreduce between nodes", FABRIC_ALLREDUCE, _FABRIC.cpu_only(), 2
    ),
    "fabric.hpl.rmax": _tflops("NVIDIA's HPL across nodes, for each node", FABRIC_HPL, _FABRIC, 2),
    "cpu.fabric.hpl.rmax": _tflops("Netlib's HPL across nodes, for each node", FABRIC_HPL, _FABRIC.cpu_only(), 2),
    "fabric.rail.write": Metric(
        "Gb/s", "RDMA write from NIC to NIC between two nodes, in the slower direction", FABRIC_RAIL, _FABRIC, 190
    ),
    "rdma.host.write": Metric("Gb/s", "RDMA write in loopback, from host memory", "rdma.loopback", _HOST_RDMA, 190),
    "rdma.gpu.write": Metric("Gb/s", "RDMA write in loopback, from GPU memory", "rdma.loopback", _GPU_RDMA, 190),
    "disk.sequential.read": _gb_per_s("Direct reads of 1 MiB", "disk.rate", _DISK._replace(plausible=(0, 2000)), 3),
    "disk.sequential.write": _gb_per_s("Direct writes of 1 MiB", "disk.rate", _DISK._replace(plausible=(0, 2000)), 3),
    "disk.random.read": Metric("IOPS", "Direct reads of 4 KiB", "disk.rate", _DISK, 400e3),
    "disk.random.write": Metric("IOPS", "Direct writes of 4 KiB", "disk.rate", _DISK, 400e3),
    "burn_in.matmul": _compared("TFLOPS", "Matmul on one GPU during burn-in", "burn_in.rate", _BURN_IN),
    "burn_in.memory": _compared("GB/s", "Triad on one GPU during burn-in", "burn_in.rate", _BURN_IN),
    "burn_in.allreduce": _gb_per_s("Bus bandwidth of allreduce during burn-in", "burn_in.allreduce", _BURN_IN_GROUP),
    "cpu.burn_in.matmul": _tflops("Matmul in one CPU process during burn-in", "burn_in.rate", _CPU_BURN_IN, 1),
    "cpu.burn_in.memory": _gb_per_s("Triad in one CPU process during burn-in", "burn_in.rate", _CPU_BURN_IN, 20),
    "cpu.burn_in.allreduce": _gb_per_s(
        "Bus bandwidth of gloo's allreduce during burn-in", "burn_in.allreduce", _CPU_BURN_IN, 2
    ),
    "burn_in.sag": _lower_is_better("%", "How far a GPU's matmul rate fell during burn-in", "burn_in.sag", _BURN_IN),
    "cpu.burn_in.sag": _lower_is_better(
        "%", "How far the CPUs' matmul rate fell during burn-in", "burn_in.sag", _CPU_BURN_IN
    ),
    **_training(tiny=False, on_gpus=True),
    **_training(tiny=True, on_gpus=True),
    **_training(tiny=True, on_gpus=False),
    **{
        name: Metric(wear.unit, wear.meaning, wear.check, _WEAR, higher_is_better=wear.higher_is_better, aside=True)
        for name, wear in WEAR.items()
    },
}  # fmt: skip
CHECKS_WITH_OTHER_GPUS = tuple(
    {each.check for each in METRICS.values() if each.family.load and LOADS[each.family.load].needs == "two GPUs"}
)


def family_of(metric: str) -> Family | None:
    """None for a site's own metric, and for one that only an imported file has."""
    return METRICS[metric].family if metric in METRICS else None


def fault_of(component: str, metric: str) -> Fault:
    family = family_of(metric)
    return Fault(family.fault if family else metric, component)


_SAME_PEAK = {
    "burn_in.matmul": "matmul.fp16",
    "burn_in.memory": "gpu.memory.triad",
    **{burst: f"matmul.{precision}" for precision, burst in BURSTS.items()},
}


def peak_key(metric: str) -> str:
    """Under which a GPU model gives its peak."""
    return _SAME_PEAK.get(metric, metric)
