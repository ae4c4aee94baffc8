"""One round of the burn-in on all devices, and who is to blame if an answer was wrong."""

from typing import NamedTuple

from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.bench.gpu_loads import matmul_size, with_agreement
from pytest_gpuaccept.bench.group_loads import members, run_group
from pytest_gpuaccept.bench.workers import wrong_answer
from pytest_gpuaccept.judge.finding import Finding, wrong_answers
from pytest_gpuaccept.loads.model import CPU_MESSAGE_BYTES, Details, Placement, Result
from pytest_gpuaccept.spec.metrics import LOADS, TRIAD_ARRAY_BYTES


class Round(NamedTuple):
    rates: dict[str, dict[str, float]]  # By device: those of matmul, memory and, with two ranks, allreduce.
    failures: dict[str, Finding]  # By GPU, or "node". They end the burn-in.
    checked: dict[str, int] = {}  # By kernel: how many results each device had checked.
    refused: dict[str, str] = {}  # The kernels that this build of torch does not have for these GPUs, with its words.
    shares: dict[str, Details] = {}  # By device: the percent of the round that went to each kind of work.


def placements_of(bench: Bench) -> dict[str, Placement]:
    placements = members(bench, least=1)
    if not bench.sku.cpu_only:
        return placements
    # Two processes share the cores, so that there is a collective.
    threads = str(max(1, int(dict(placements["cpu0"].env)["OMP_NUM_THREADS"]) // 2))
    return {
        name: Placement(f"burn-in-{name}", env=tuple((key, threads) for key, _ in each.env))
        for name, each in placements.items()
    }


def _failures(bench: Bench, results: dict[str, Result]) -> dict[str, Finding]:
    own = {name: wrong_answer(name, result.wrong) if result.wrong else result for name, result in results.items()}
    found = {name: outcome for name, outcome in with_agreement(bench, own).items() if isinstance(outcome, Finding)}
    if not found and any(result.details["wrong_sums"] for result in results.values()):
        found["node"] = wrong_answers(
            "Wrong answers: an allreduce gave wrong sums.", "Take the node out of service.", "node:answers"
        )
    return found


def run_round(bench: Bench, placements: dict[str, Placement], number: int, seconds: float) -> Round:
    """`number` counts from 1. Raises Stop if a worker fails."""
    devices = {device.name: device for device in bench.devices}

    def arguments(name: str) -> dict[str, object]:
        if name in devices:
            size = matmul_size(bench, devices[name], "fp16")
            return {"precision": "fp16", "size": size, "array_bytes": TRIAD_ARRAY_BYTES, "seconds": seconds}
        return {"precision": "fp32", "size": 512, "array_bytes": CPU_MESSAGE_BYTES, "seconds": seconds}

    deadline_s = bench.plan.deadline_s + 2 * seconds
    results = run_group(bench, "burn-in", LOADS["burn_in"].function, placements, arguments, deadline_s)
    rated = {"node": results["cpu0"]} if bench.sku.cpu_only else results
    rates = {name: {key: series.median for key, series in result.series.items()} for name, result in rated.items()}
    return Round(rates, _failures(bench, results))
