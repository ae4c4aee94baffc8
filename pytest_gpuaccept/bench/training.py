"""A plan's model stages on one node: which jobs there are, and running each."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.bench import explain
from pytest_gpuaccept.bench.accept import Accept
from pytest_gpuaccept.bench.bench import Bench, once
from pytest_gpuaccept.bench.group_loads import members, partial_group, run_group, transports_of
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted
from pytest_gpuaccept.judge.finding import Finding, Stop, error, failed, passed
from pytest_gpuaccept.loads.model import Placement, Result
from pytest_gpuaccept.rules.host import without_a_gpu
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.rules.training import TrainingResult, assess
from pytest_gpuaccept.spec import workloads
from pytest_gpuaccept.spec.metrics import LOADS
from pytest_gpuaccept.spec.stages import MODEL_CHECKS, Stage
from pytest_gpuaccept.spec.workloads import Training

LOAD = "training"
_CPU_RANKS = 2
_ONE_THREAD = (("OMP_NUM_THREADS", "1"), ("MKL_NUM_THREADS", "1"))  # More would only fight over a tiny network.
_PATIENCE = 5  # Times the estimate, which rests on a guess at the GPU's speed.


@dataclass(frozen=True)
class ModelJob:
    """One model at one scale."""

    number: int
    stage: Stage
    ranks: int
    label: str = ""  # Tells it from the other jobs of its model.


def _granted(bench: Bench) -> list[Gpu]:
    return [gpu for gpu in bench.gpus if not gpu.withheld]


def _size(bench: Bench) -> int:
    return _CPU_RANKS if bench.sku.cpu_only else max(1, len(_granted(bench)))


def _scales(bench: Bench, stage: Stage) -> tuple[int, ...]:
    return workloads.scales(stage.gpus, _size(bench))


def jobs(bench: Bench, check: str) -> list[ModelJob]:
    stages = [(n, stage) for n, stage in bench.plan.stages if stage.model and MODEL_CHECKS[stage.model] == check]
    found, seen = [], set()
    for number, stage in stages:
        for ranks in _scales(bench, stage):
            words = [f"{ranks}gpus"] if ranks < _size(bench) else []
            if ranks in seen:
                words.append(f"stage{number}")
            found.append(ModelJob(number, stage, ranks, "-".join(words)))
            seen.add(ranks)
    return found


def _precisions(gpus: Iterable[Gpu]) -> frozenset[str]:
    """Those for which all of them have units, as far as is known."""
    known = [gpu.precisions for gpu in gpus if gpu.precisions]
    return frozenset.intersection(*known) if known else frozenset()


def _training(bench: Bench, job: ModelJob) -> Training:
    return job.stage.training(job.ranks, None if bench.sku.cpu_only else _precisions(bench.present_gpus))


def _peak_tflops(bench: Bench, training: Training) -> float | None:
    gpu = next(iter(bench.present_gpus), None)
    model = gpu.true_model if gpu else None
    return model.peaks.get(f"matmul.{training.precision}") if model else None


def estimate_s(bench: Bench, job: ModelJob) -> int:
    training = _training(bench, job)
    return workloads.estimate_s(training, _peak_tflops(bench, training))


def misfit(bench: Bench, job: ModelJob) -> str | None:
    """Known before any load starts."""
    gpus = _granted(bench)[: job.ranks]
    memory_bytes = min((gpu.memory_bytes for gpu in gpus if gpu.memory_bytes), default=math.inf)
    return workloads.misfit(_training(bench, job), memory_bytes, _precisions(gpus))


def _suspected(found: Finding) -> Finding:
    """A job that failed for no known reason puts its node under suspicion."""
    if re.search(r"\b[A-Z]+ out of memory", found.message):  # torch's words, after its runtime's name.
        return replace(found, action="Free the GPUs' memory, or lower 'batch' in the plan's stage.", blocked=False)
    if found.fault != Fault("load", detail=LOAD):
        return replace(found, blocked=False)
    return replace(found, message=f"{found.message} The node is suspected faulty.", blocked=False)


def _results(bench: Bench, job: ModelJob, placements: dict[str, Placement]) -> dict[str, Result]:
    """On GPUs in processes of its own, as across nodes: earlier loads have changed torch's settings, and hold memory.

    The CPUs' tiny jobs share two processes, since the imports take longer than the training.
    """
    arguments = _training(bench, job).arguments
    deadline_s = bench.plan.deadline_s + _PATIENCE * estimate_s(bench, job)
    ended = () if bench.sku.cpu_only else None
    bench.machine.loads.close(ended)
    try:
        return run_group(bench, LOAD, LOADS[LOAD].function, placements, lambda _: arguments, deadline_s)
    except Stop as stop:
        assert stop.finding
        raise Stop(_suspected(stop.finding).citing(*_logs(bench, placements))) from None
    finally:
        bench.machine.loads.close(ended)


def _logs(bench: Bench, placements: dict[str, Placement]) -> list[str]:
    logs = (bench.folder.evidence / f"load-{each.name}.log" for each in placements.values())
    return [f"evidence/{log.name}" for log in logs if log.exists() and log.stat().st_size]


def _explained(bench: Bench, metric: str, found: Finding, stragglers: tuple[str, ...]) -> Finding:
    """A lowered power limit or a setting of NCCL slows a job too."""
    if found.cause != "hardware" or found.wrong_answers:
        return found
    if bench.sku.cpu_only:  # Its two processes share the same CPUs.
        return replace(found, cause="setup", action="See what else runs on this node.") if stragglers else found
    gpus = [gpu for gpu in bench.present_gpus if gpu.name in stragglers] or bench.present_gpus
    reasons = [
        *(explain.of_shortfall(bench, metric, gpu) for gpu in gpus),
        None if stragglers else explain.of_group(bench),
    ]
    if reason := next(filter(None, reasons), None):
        message = f"{found.message} Likely because: {reason.message}"
        found = replace(found, outcome="error") if reason.outcome == "error" and found.is_bad else found
        return replace(explain.blamed_on(reason, found, message), explanation=reason.message)
    return found


def _labels(bench: Bench, found: Finding, assessment: TrainingResult) -> str:
    """The check is the node's, so it is the message that must identify a GPU."""
    names = assessment.faulty if found.wrong_answers else ()
    if found.outcome == "warning" and not found.of_limit:
        names = assessment.stragglers
    return "".join(f" {gpu.name} is {gpu.label}." for gpu in bench.present_gpus if gpu.name in names)


@once
def _assessed(bench: Bench, job: ModelJob) -> tuple[TrainingResult, list[str]]:
    if not (bench.gpus or bench.sku.cpu_only):
        raise Stop(error("setup", "There is no GPU to train on.", without_a_gpu(bench.node)))
    if why := misfit(bench, job):
        raise Stop(error("setup", why, "Change that stage in a plan of your own, or run it on more GPUs."))
    placements = dict(list(members(bench, least=1).items())[: job.ranks])
    if bench.sku.cpu_only:
        placements = {name: replace(each, env=_ONE_THREAD) for name, each in placements.items()}
    training, results = _training(bench, job), _results(bench, job, placements)
    not_judged_because = partial_group(bench) or ("it ran on a part of the node" if job.ranks < _size(bench) else None)
    assessment = assess(
        training,
        results,
        on_gpus=not bench.sku.cpu_only,
        peak_tflops=_peak_tflops(bench, training),
        limit=bench.limit,
        not_judged_because=not_judged_because,
    )
    details = assessment.measurements[0].details
    details |= {"stage": job.number, "collectives_over": ", ".join(transports_of(bench, results)) or "not logged"}
    return assessment, _logs(bench, placements)


def _scaling(bench: Bench, job: ModelJob, assessment: TrainingResult) -> list[Finding]:
    """Against the stage's smallest job on this node."""
    least, (first, *larger) = job.stage.min_efficiency, _scales(bench, job.stage)
    if job.ranks == first:
        if least and not larger:
            return [passed("Only one scale fits this node, so min_efficiency was not judged.")]
        return []
    assert job.stage.model
    smallest = next(each for each in jobs(bench, MODEL_CHECKS[job.stage.model]) if each.stage is job.stage)
    try:
        base, own = _assessed(bench, smallest)[0].measurements[0], assessment.measurements[0]
    except Stop as stop:
        return [stop.finding.blocking()] if least and stop.finding else []
    assert base.value and own.value
    percent = own.details["efficiency_percent"] = round(100 * (own.value / job.ranks) / (base.value / first), 1)
    message = f"Scaling from {counted(first, 'GPU')} to {job.ranks} is {percent}% efficient"
    if least is None or percent >= least:
        return [passed(f"{message}.")]
    action = "Run the standard plan for the links between the GPUs. If they are healthy, try a larger 'batch'."
    message += f", needs >= {least:g}%. Communication takes {assessment.communication_share:.0%} of a step."
    return [failed("hardware", message, action)]


def train(bench: Bench, job: ModelJob, accept: Accept) -> None:
    assessment, logs = _assessed(bench, job)
    findings = [*assessment.findings, *_scaling(bench, job, assessment)]
    accept.measured(assessment.measurements, logs)
    reported = []
    for found in findings:
        explained = _explained(bench, assessment.measurements[0].metric, found, assessment.stragglers)
        reported.append(replace(explained, message=explained.message + _labels(bench, found, assessment)))
    accept.finding(*reported)
