"""Loads on each GPU, or on the CPUs of a cpu-only node."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec.structs import replace as amended

from pytest_gpuaccept.bench import timing
from pytest_gpuaccept.bench.bench import Bench, Device, Run, once
from pytest_gpuaccept.bench.host_loads import begin_disk
from pytest_gpuaccept.bench.workers import (
    Outcomes,
    on_devices,
    result_of,
    run_of,
    unlimited,
    unread_architecture,
    wrong_answer,
)
from pytest_gpuaccept.core.facts import PciLink
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.judge.finding import Finding, Stop, error, skipped
from pytest_gpuaccept.judge.siblings import majority
from pytest_gpuaccept.loads.model import Goal, Result
from pytest_gpuaccept.rules.clocks import Observed
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.metrics import BURSTS, CAPPED, CPU_PRECISIONS, LOADS, METRICS

COPY_BYTES = 256 << 20
BURST_SIZES = (1024, 2048, 4096, 8192, 10240)  # Those of the published bursts.
_LONGEST_PRODUCT_S = 0.1
_CACHES_IN_AN_ARRAY = 16
_DIRECTIONS = ("h2d", "d2h", "bidirectional")


def _goal(bench: Bench, metric: str, device: Device) -> Goal:
    return timing.goal(bench, _load_of(metric), bench.limit(device.metric(metric), device.gpu))


def _load_of(metric: str) -> str:
    load = METRICS[metric].family.load
    assert load, f"no load measures {metric}"
    return load


def beyond_its_cache(gpu: Gpu, array_bytes: int) -> int:
    """The size of an array of which the GPU's last cache holds too little to matter."""
    return max(array_bytes, _CACHES_IN_AN_ARRAY * int(gpu.model_for_limits.declared.cache or 0))


@once
def _on_all_devices(bench: Bench, metric: str) -> Outcomes:
    def arguments(device: Device) -> dict[str, Any]:
        given: dict[str, Any] = {
            **LOADS[load].arguments,
            "goal": timing.goal(bench, load, bench.limit(metric, device.gpu)),
        }
        if device.gpu and "array_bytes" in given:
            given["array_bytes"] = beyond_its_cache(device.gpu, given["array_bytes"])
        return given

    return on_devices(bench, load := _load_of(metric), arguments)


def measure(bench: Bench, device: Device | Gpu, metric: str) -> Run:
    """For a load that takes `device` and `goal`, and returns one series. It runs once, on all devices together."""
    outcomes = _on_all_devices(bench, metric)
    [key] = result_of(outcomes, device.name).series
    return run_of(bench, outcomes, device.name, key, None if METRICS[metric].family.noisy else metric)


def peak_tflops(gpu: Gpu, precision: str) -> float:
    """Where it is not known, it is safest to expect slow fp64."""
    return gpu.model_for_limits.peaks.get(f"matmul.{precision}", 0.5 if precision == "fp64" else 10)


def matmul_size(bench: Bench, device: Device, precision: str) -> int:
    """8192, as the published figures use; less where one product would take a good part of a second."""
    if device.gpu is None:
        return (1024, 2048, 4096)[bisect_right((8, 32), len(bench.node.allocation.cpus))]
    return (2048, 4096, 8192)[bisect_right((2, 30), peak_tflops(device.gpu, precision))]


def _has(device: Device, precision: str) -> bool:
    if device.gpu is None:
        return precision in CPU_PRECISIONS
    return precision in (device.gpu.precisions or CPU_PRECISIONS)


def _with_agreement(bench: Bench, outcomes: Outcomes) -> Outcomes:
    """GPUs of one model give the same bits for the same input. The few that do not are wrong."""
    models = {gpu.name: gpu.kind for gpu in bench.gpus}
    results = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Result)}
    groups = {name: (models.get(name), result.details["input_digest"]) for name, result in results.items()}
    judged: dict[str, Result | Finding] = dict(outcomes)
    for name, result in results.items():
        same_input = [other.details["product_digest"] for key, other in results.items() if groups[key] == groups[name]]
        if (usual := majority(same_input)) is None:
            message = "The GPUs computed different products from the same input, and no majority says which is wrong."
            judged[name] = error("hardware", message, bench.vendor.advice.find_the_wrong_gpu, Fault("disagreement"))
        elif result.details["product_digest"] != usual:
            how = f"its product differs from that of {same_input.count(usual)} siblings, on the same input"
            judged[name] = wrong_answer(bench, name, how)
    return judged


@once
def _matmul(bench: Bench, precision: str) -> Outcomes:
    def arguments(device: Device) -> dict[str, Any] | None:
        if not _has(device, precision):
            return None
        goal = timing.goal(bench, load, bench.limit(device.metric(f"matmul.{precision}"), device.gpu))
        return {"precision": precision, "size": matmul_size(bench, device, precision), "goal": goal}

    if not bench.sku.cpu_only:
        begin_disk(bench)
    load = timing.load_of_matmul(precision)
    return _with_agreement(bench, on_devices(bench, load, arguments))


def _require(device: Device, precision: str) -> None:
    if device.gpu and device.gpu.absence:
        raise Stop(device.gpu.absence, blocked=True)
    if device.gpu and device.gpu.precisions is None and precision not in CPU_PRECISIONS:
        raise Stop(unread_architecture(device.gpu))
    if not _has(device, precision):
        raise Stop(skipped(f"This {'GPU has no units for' if device.gpu else 'node has no GPU for'} {precision}."))


def no_room() -> Finding:
    """Small matrices are slow on a healthy GPU."""
    action = "Free the GPU's memory. If it holds page cache, `sync; sudo sysctl vm.drop_caches=1` frees that."
    return error("setup", "Too little of the GPU's memory is free for matrices of full size.", action, Fault("no-room"))


def _cramped(run: Run) -> Run:
    return replace(run, not_judged_because="the matrices had to be smaller", remark=no_room(), lag=None)


def matmul(bench: Bench, device: Device, precision: str) -> Run:
    _require(device, precision)
    run = run_of(bench, _matmul(bench, precision), device.name, "rate", device.metric(f"matmul.{precision}"))
    if device.gpu and int(run.details["size"]) < matmul_size(bench, device, precision):
        return _cramped(run)
    return replace(run, remark=unlimited(bench, device.gpu, "matmul"))


def _burst_sizes(gpu: Gpu, precision: str) -> list[int]:
    most_teraflop = _LONGEST_PRODUCT_S * peak_tflops(gpu, precision)
    return [size for size in BURST_SIZES if 2 * size**3 / 1e12 <= most_teraflop] or [BURST_SIZES[0]]


def _one_burst(bench: Bench, precision: str) -> Outcomes:
    def arguments(device: Device) -> dict[str, Any] | None:
        assert device.gpu
        return (
            {"precision": precision, "sizes": _burst_sizes(device.gpu, precision)} if _has(device, precision) else None
        )

    return _with_agreement(bench, on_devices(bench, "matmul.burst", arguments))


def _best_of(tries: Sequence[Result | Finding]) -> Result | Finding:
    """A wrong answer or a crash in any try stands."""
    if problem := next((each for each in tries if isinstance(each, Finding)), None):
        return problem
    results = [each for each in tries if isinstance(each, Result)]
    best = max(results, key=lambda each: each.series["rate"].median)
    if len(results) == 1:
        return best
    rates = ", ".join(figure(each.series["rate"].median) for each in results)
    return amended(best, details=best.details | {"best of": rates})


def _burst_of(bench: Bench, outcomes: Outcomes, gpu: Gpu, precision: str) -> Run:
    run = run_of(bench, outcomes, gpu.name, "rate", BURSTS[precision], simultaneous=False)
    return replace(run, details=run.details | {CAPPED: True}) if gpu.model_for_limits.is_capped_in_burst else run


def _would_warn(bench: Bench, outcomes: Outcomes, gpu: Gpu, precision: str) -> bool:
    if not isinstance(outcomes.get(gpu.name), Result):
        return False
    run, limit = _burst_of(bench, outcomes, gpu, precision), bench.limit(BURSTS[precision], gpu)
    return bool(run.lag) or (limit is not None and run.series.median < (limit.warn or limit.min or 0))


@once
def _bursts(bench: Bench, precision: str) -> Outcomes:
    """A burst is over in milliseconds, so anything can slow one. Before it counts against a GPU, all try again."""
    tries: dict[str, list[Result | Finding]] = defaultdict(list)
    for _ in range(LOADS["matmul.burst"].tries):
        for name, outcome in _one_burst(bench, precision).items():
            tries[name].append(outcome)
        best = {name: _best_of(own) for name, own in tries.items()}
        if not any(_would_warn(bench, best, gpu, precision) for gpu in bench.gpus):
            break
    return best


def burst(bench: Bench, gpu: Gpu, precision: str) -> Run:
    _require(Device(gpu.name, gpu), precision)
    run = _burst_of(bench, _bursts(bench, precision), gpu, precision)
    return run if int(run.details["largest_size"]) == _burst_sizes(gpu, precision)[-1] else _cramped(run)


def clocks_during_matmul(bench: Bench, gpu: Gpu) -> Observed:
    """From the load in fp16, which is long enough for the driver's average of the power to catch up."""
    if _has(Device(gpu.name, gpu), "fp16"):
        result_of(_matmul(bench, "fp16"), gpu.name)
    else:
        result_of(_steady_fp32(bench), gpu.name)
    return bench.seen_during("matmul.clocks", gpu)


@once
def _steady_fp32(bench: Bench) -> Outcomes:
    def arguments(device: Device) -> dict[str, Any]:
        goal = timing.goal(bench, "matmul.clocks")
        return {"precision": "fp32", "size": matmul_size(bench, device, "fp32"), "goal": goal}

    return on_devices(bench, "matmul.clocks", arguments)


@once
def _lu(bench: Bench) -> Outcomes:
    def arguments(device: Device) -> dict[str, Any]:
        if device.gpu:
            size = 16384 if peak_tflops(device.gpu, "fp64") >= 5 else 6144
        else:
            size = 4096 if len(bench.node.allocation.cpus) < 16 else 12288
        return {"size": size, "goal": _goal(bench, "lu.fp64", device)}

    return on_devices(bench, "hpl", arguments)


def lu(bench: Bench, device: Device) -> Run:
    return run_of(bench, _lu(bench), device.name, "rate", device.metric("lu.fp64"), simultaneous=False)


@once
def _copies(bench: Bench) -> Outcomes:
    def arguments(device: Device) -> dict[str, Any]:
        goals = {way: _goal(bench, f"pcie.{way}", device) for way in _DIRECTIONS}
        return {"size_bytes": COPY_BYTES, "goals": goals}

    return on_devices(bench, "pcie", arguments)


def is_on_the_far_side(bench: Bench, gpu: Gpu) -> bool:
    """From the far socket a healthy GPU is slower."""
    near, grant = bench.cpus_of(gpu.numa_node), bench.node.allocation
    return bool(near and grant.cpu_evidence and set(near).isdisjoint(grant.cpus))


def _placed(bench: Bench, gpu: Gpu, run: Run) -> Run:
    if is_on_the_far_side(bench, gpu):
        if bench.sku.is_only_gpus:  # It can be accepted, so it must meet its limit even from there.
            return replace(run, lag=None)
        return replace(run, not_judged_because="no CPU of the GPU's own NUMA node was granted", remark=None, lag=None)
    return replace(run, details=run.details | {"numa_node": "unknown" if gpu.numa_node is None else gpu.numa_node})


def copy(bench: Bench, gpu: Gpu, direction: str) -> Run:
    run = run_of(bench, _copies(bench), gpu.name, direction, f"pcie.{direction}", simultaneous=False)
    return _placed(bench, gpu, replace(run, remark=unlimited(bench, gpu, "pcie")))


def link_during_copy(bench: Bench, gpu: Gpu) -> Observed:
    result_of(_copies(bench), gpu.name)
    return bench.seen_during("pcie", gpu)


def bridges_during_copies(bench: Bench) -> dict[str, PciLink]:
    outcomes = _copies(bench)
    if not bench.bridge_links:
        for name in outcomes:
            result_of(outcomes, name)
    return bench.bridge_links


@once
def _copies_at_once(bench: Bench) -> Outcomes:
    # No limit for the sampler: a GPU that went on alone would have the uplink to itself.
    goals = {way: timing.goal(bench, "pcie.all") for way in ("h2d", "d2h")}
    return on_devices(bench, "pcie.all", lambda _: {"size_bytes": COPY_BYTES, "goals": goals})


def copy_at_once(bench: Bench, gpu: Gpu, direction: str) -> Run:
    if len(bench.gpus) < 2:
        raise Stop(skipped("There is only one GPU."))
    # With a GPU out, its neighbour has an uplink to itself, and would make the others look slow.
    outcomes = _copies_at_once(bench)
    compared = f"pcie.all.{direction}" if all(isinstance(each, Result) for each in outcomes.values()) else None
    return _placed(bench, gpu, run_of(bench, outcomes, gpu.name, direction, compared, simultaneous=False))


@once
def _patterns(bench: Bench) -> Outcomes:
    return on_devices(bench, "gpu.pattern", lambda _: {})


def pattern_bytes(bench: Bench, gpu: Gpu) -> int:
    """How much memory kept every pattern."""
    return int(result_of(_patterns(bench), gpu.name).details["tested_bytes"])
