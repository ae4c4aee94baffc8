"""Faults that only a load shows."""

from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.errors import NoModelLibrary
from pytest_gpuaccept.simulation import effects as e
from pytest_gpuaccept.simulation.catalogue.entry import H100, UNLISTED, Entry, oddity, of_setup, under_load, warns
from pytest_gpuaccept.simulation.effects import Effect, all_of, every, gpu, host, nic, node, numa, part, slow
from pytest_gpuaccept.simulation.loads import FLIPPED_BIT
from pytest_gpuaccept.simulation.tools import HANGS, lacks_library
from pytest_gpuaccept.simulation.training import DRIFT, NAN
from pytest_gpuaccept.simulation.world import World

_BERT = "models.bert_base[node]"
_NO_TRANSFORMERS = Failure.of(NoModelLibrary("transformers, of pytest-gpuaccept[models], is not installed"))
_KILLED = Failure("killed", "its process was killed, as the kernel does when memory runs out")

FAULTS = [
    under_load("slow-gpu", "A GPU computes at half speed", e.slow_compute(0.45), "matmul.rate[gpu3-fp64]"),
    under_load(
        "slow-memory", "One NUMA node's memory is slow", slow(numa, 0.6, "stream"), "stream.numa_bandwidth[numa3-triad]"
    ),
    under_load(
        "slow-host-memory", "The whole node's memory is slow", slow(host, 0.7, "stream"), "stream.bandwidth[node-triad]"
    ),
    under_load(
        "stream-wrong",
        "STREAM does not validate",
        part(host, wrong={"stream": "3 elements of STREAM's arrays hold wrong values"}),
        "stream.bandwidth[node-copy]",
    ),
    under_load(
        "slow-h2d", "Copies to a GPU are slow on a good link", slow(gpu, 0.5, "pcie.h2d"), "pcie.host_to_device[gpu3]"
    ),
    under_load(
        "slow-d2h", "Copies from a GPU are slow on a good link", slow(gpu, 0.5, "pcie.d2h"), "pcie.device_to_host[gpu3]"
    ),
    under_load(
        "slow-both-ways",
        "A link chokes when both directions are used",
        slow(gpu, 0.2, "pcie.bidirectional"),
        "pcie.both_ways[gpu3]",
    ),
    under_load(
        "copy-corrupts",
        "Data changes between host and GPU",
        part(gpu, wrong={"copies:host": "data changed on its way (h2d)"}),
        "pcie.link[gpu3]",
    ),
    under_load("slow-gpu-memory", "A GPU's memory is slow", slow(gpu, 0.6, "gpu.memory"), "gpu.memory_bandwidth[gpu3]"),
    under_load(
        "bad-memory-cell",
        "GPU memory does not keep a pattern",
        part(gpu, wrong={"memory:pattern": "1 words of memory did not keep what was written"}),
        "gpu.memory_pattern[gpu3]",
    ),
    under_load("slow-p2p", "A GPU is slow with every peer", slow(gpu, 0.5, "p2p", "nccl"), "p2p.fastest_peer[gpu3]"),
    under_load("slow-pair", "One pair of GPUs is slow", e.slow_pair, "p2p.slowest_pair[node]"),
    under_load(
        "p2p-corrupts",
        "Data changes on its way to one GPU",
        part(gpu, wrong={"copies:peers": "damaged"}),
        "p2p.fastest_peer[gpu3]",
    ),
    under_load(
        "wrong-products",
        "A GPU's products differ from one to the next",
        part(gpu, wrong={"matmul": "1 of 412 products differ from the first, on the same input"}),
        "matmul.rate[gpu3-fp64]",
    ),
    under_load(
        "odd-products",
        "A GPU's products repeat, but differ from its siblings'",
        part(gpu, odd_bits=True),
        "matmul.rate[gpu3-fp64]",
    ),
    of_setup(
        "impossible-rate", "A rate above the physical peak", slow(gpu, 2, "matmul.bf16"), "matmul.rate[gpu3-bf16]"
    ),
    under_load(
        "matmul-hangs",
        "Matmul never ends on one GPU",
        part(gpu, failures={"matmul": e.HUNG}),
        "matmul.rate[gpu3-fp64]",
        verdict="incomplete",
    ),
    under_load(
        "matmul-aborts",
        "Matmul aborts on one GPU",
        part(gpu, failures={"matmul": Failure("crashed", "its process ended with signal 6 (Aborted)")}),
        "matmul.rate[gpu3-fp64]",
        verdict="incomplete",
    ),
    of_setup(
        "out-of-memory",
        "The kernel kills a load for lack of memory",
        part(gpu, failures={"memory:pattern": _KILLED}),
        "gpu.memory_pattern[gpu3]",
    ),
    under_load(
        "slow-allreduce", "Allreduce is slow, with healthy links", slow(host, 0.6, "nccl"), "nccl.allreduce[node]"
    ),
    under_load(
        "wrong-sums",
        "Allreduce gives wrong sums",
        part(gpu, wrong={"collectives": "96 elements of the allreduce arrived wrong"}),
        "nccl.allreduce[node]",
    ),
    of_setup(
        "allreduce-hangs", "Allreduce never ends", part(gpu, failures={"collectives": e.HUNG}), "nccl.allreduce[node]"
    ),
    under_load(
        "dcgm-memory",
        "DCGM finds a memory error",
        e.dcgm_says("memory", "Fail", "A memory mismatch was detected", 58),
        "dcgm.diag[gpu3-memory]",
    ),
    of_setup("dcgm-hangs", "DCGM never ends", node(tools={"dcgmi": HANGS}), "dcgm.run[node]"),
    of_setup(
        "dcgm-skips",
        "DCGM skips a test that the plan requires",
        every("gpus", e.dcgm_says("memory", "Skip")),
        "dcgm.diag[gpu0-memory]",
        "full",
    ),
    under_load(
        "slow-alltoall",
        "All-to-all alone is slow",
        slow(host, 0.5, "nccl.alltoall"),
        "nccl.collective[node-alltoall]",
        plan="full",
    ),
    under_load(
        "slow-nic",
        "A NIC is slow in loopback",
        slow(nic, 0.5, "rdma", "nccl.nic"),
        "rdma.loopback[mlx5_ib3-host]",
        plan="full",
    ),
    under_load(
        "slow-gpudirect",
        "A NIC is slow from GPU memory alone",
        slow(nic, 0.4, "rdma.gpu"),
        "rdma.loopback[mlx5_ib3-gpu]",
        plan="full",
    ),
    under_load(
        "slow-nic-allreduce",
        "Allreduce over the NICs is slow",
        slow(host, 0.5, "nccl.nic"),
        "rdma.allreduce[node]",
        plan="full",
    ),
    under_load(
        "lu-residual",
        "An LU solve misses HPL's residual test",
        part(gpu, wrong={"lu": "1 of 7 solves miss HPL's residual test (4.1e+08, limit 16)"}),
        "hpl.lu[gpu3]",
        plan="full",
    ),
    under_load(
        "disk-errors",
        "The disk gives I/O errors",
        part(host, failures={"disk": Failure("raised", "OSError: [Errno 5] Input/output error")}),
        "disk.rate[node-sequential.read]",
        plan="full",
    ),
    under_load(
        "hpl-residual",
        "The real HPL fails its residual test",
        part(host, wrong={"hpl": "FAILED"}),
        "vendor.hpl[node]",
        plan="vendor",
    ),
    under_load(
        "nvbandwidth-mismatch",
        "nvbandwidth finds changed data",
        node(tools={"nvbandwidth": "nvbandwidth Version: SIMULATED\n Invalid value when checking the pattern"}),
        "vendor.nvbandwidth_results[node]",
        plan="vendor",
    ),
    under_load(
        "nccl-tests-aborts",
        "nccl-tests does not start",
        node(refusals={"all_reduce_perf": lacks_library("all_reduce_perf", "libnccl.so.2")}),
        "vendor.nccl_tests[node-allreduce]",
        "image",
        plan="vendor",
    ),
    under_load(
        "wrong-when-hot",
        "A GPU computes wrong answers in the burn-in",
        part(gpu, wrong={"burn_in": FLIPPED_BIT}),
        "burn_in.gpu_answers[gpu3]",
        plan="burn-in",
    ),
    under_load(
        "outvoted-when-hot",
        "A GPU repeats its own answer in the burn-in, but its siblings have another",
        part(gpu, odd_bits=True),
        "burn_in.gpu_answers[gpu3]",
        plan="burn-in",
    ),
]


def _all_at(kind: str, *metrics: str) -> Effect:
    def effect(world: World, percent: int) -> None:
        parts = getattr(world, kind)
        if not parts:
            raise IndexError(kind)
        for each in parts:
            each.speed |= dict.fromkeys(metrics, percent / 100)

    return effect


def _everywhere(name: str, what: str, effect: Effect, finding: str, percent: int) -> Entry:
    summary = f"{what} at N% of the healthy figure, as in `{name}={percent}`"
    return Entry(name, summary, effect, finding, plan="standard", default_part=percent, is_percent=True)


def _held(name: str, summary: str, bits: int, cause: str) -> Entry:
    effect = all_of(e.running_at(0.7, 0.5, bits), e.slow_compute(0.7))
    return under_load(name, summary, effect, "matmul.rate[gpu3-fp64]", cause)


# Parts that are merely slow, with no error to show for it.
SHORTFALLS = [
    _everywhere(
        "all-matmul-at",
        "Every GPU multiplies",
        _all_at("gpus", "matmul", "lu", "burn_in.matmul", "training"),
        "matmul.burst[gpu0-fp32]",
        75,
    ),
    _everywhere(
        "all-gpu-memory-at",
        "Every GPU's memory runs",
        _all_at("gpus", "gpu.memory", "burn_in.memory"),
        "gpu.memory_bandwidth[gpu0]",
        75,
    ),
    _everywhere("all-pcie-at", "Every host copy runs", _all_at("gpus", "pcie"), "pcie.host_to_device[gpu0]", 40),
    _everywhere(
        "all-nvlink-at",
        "Every pair and collective runs",
        _all_at("gpus", "p2p", "nccl", "burn_in.allreduce"),
        "p2p.fastest_peer[gpu0]",
        60,
    ),
    _everywhere(
        "all-host-memory-at",
        "Every NUMA node's memory runs",
        _all_at("numa", "stream"),
        "stream.numa_bandwidth[numa0-triad]",
        60,
    ),
    under_load(
        "behind-siblings",
        "A GPU's memory is within its limit, but 16% slower than its siblings'",
        all_of(every("gpus", slow(gpu, 1.08, "gpu.memory")), slow(gpu, 1.08 * 0.84, "gpu.memory")),
        "gpu.memory_bandwidth[gpu3]",
    ),
    under_load(
        "slow-burst",
        "A GPU is 18% slow in every try of a burst",
        slow(gpu, 0.82, "matmul.burst"),
        "matmul.burst[gpu3-fp64]",
    ),
    under_load(
        "uneven-numa",
        "On an unlisted node, one NUMA node's memory is 20% slower than the others'",
        all_of(UNLISTED, slow(numa, 0.8, "stream")),
        "stream.numa_bandwidth[numa3-triad]",
    ),
    under_load(
        "nccl-detours",
        "NCCL goes through host memory at full speed, though all GPUs share NVLink",
        e.node(transport="SHM/direct"),
        "nccl.allreduce[node]",
        "image",
    ),
    under_load(
        "nvls-at-ring-speed",
        "NCCL's log shows NVLS, but allreduce is no faster than without it",
        slow(host, 0.75, "nccl.allreduce"),
        "nccl.allreduce[node]",
    )._replace(sku=H100),
    _held("locked-clocks", "A GPU's clocks were locked low, and NVML gives no reason", 0, "image"),
    _held("application-clocks", "A GPU's application clocks were set low", 0x2, "image"),
    _held("hidden-power-cap", "A GPU is capped at half of the power limit that it shows", 0x4, "hardware"),
]
ODDITIES = [
    oddity(
        "clocks-at-the-cap",
        "At their power limit, the GPUs run at 60% of their maximum clock",
        every("gpus", e.running_at(0.6, 0.98, 0x4)),
        H100,
    ),
]


def _of_job(name: str, summary: str, effect: Effect, cause: str = "hardware", verdict: str = "rejected") -> Entry:
    return under_load(name, summary, effect, _BERT, cause, verdict, "llm")


# Faults that only real training shows.
OF_TRAINING = [
    warns(
        "training-straggler", "A GPU trains slowly, and the others wait", slow(gpu, 0.75, "training"), _BERT, plan="llm"
    ),
    _of_job("nan-loss", "The loss becomes NaN on one GPU", part(gpu, wrong={"training": NAN})),
    _of_job("replicas-differ", "One GPU ends up with other weights", part(gpu, wrong={"training": DRIFT})),
    _of_job(
        "training-crashes",
        "A training job dies of a CUDA error",
        part(gpu, failures={"training": e.cuda_error("unspecified launch failure")}),
        verdict="incomplete",
    ),
    _of_job(
        "training-hangs", "A training job never ends", part(gpu, failures={"training": e.HUNG}), "setup", "incomplete"
    ),
    _of_job(
        "no-models-extra",
        "transformers is not installed",
        part(host, failures={"training": _NO_TRANSFORMERS}),
        "setup",
        "incomplete",
    ),
]
