"""What the ranks of one training job show. Names are 'gpu0' on a node, and 'HOST/gpu0' in a fleet."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.stats import robust_sigma
from pytest_gpuaccept.core.text import figure, some
from pytest_gpuaccept.judge.finding import Finding, error, warning, wrong_answers
from pytest_gpuaccept.judge.measurement import ABOVE_PEAK, judge, measurement
from pytest_gpuaccept.judge.siblings import outliers
from pytest_gpuaccept.loads.model import Details, Result
from pytest_gpuaccept.record.model import Measurement
from pytest_gpuaccept.rules.error_messages import FIELD_DIAGNOSTIC
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.workloads import Training

Results = Mapping[str, Result]
"""By name, in the order of the ranks."""
# How much longer than the others a straggler computes. CPUs, and a tiny network's launches, are far less steady.
_SLOWER, _SLOWER_TINY = 0.05, 1.5
_LAST_LOSSES = 5
_UNKNOWN = {
    "peak_memory": "a rank did not report its memory",
    "mfu": "the GPUs' peak in this precision is not known",
    "energy": "a GPU has no energy counter, or the steps took under 2 s",
}
_OUT_OF_SERVICE = f"Take the node out of service. {FIELD_DIAGNOSTIC}"


class Blame(NamedTuple):
    """A finding, and the ranks that the job's own evidence points at."""

    finding: Finding
    names: tuple[str, ...] = ()


class TrainingResult(NamedTuple):
    measurements: list[Measurement]  # The throughput comes first. What is unknown is absent.
    findings: list[Finding]
    faulty: tuple[str, ...]  # Ranks that computed wrong answers.
    stragglers: tuple[str, ...]
    communication_share: float  # From 0 to 1.


def _each(results: Results, series: str) -> dict[str, list[float]]:
    return {name: result.series[series].samples for name, result in results.items()}


def step_times(results: Results) -> list[float]:
    """Of the job. The ranks keep in step, and differ only in where they draw the line between two."""
    return [fmean(row) for row in zip(*_each(results, "step_s").values(), strict=True)]


def communication_share(results: Results) -> float:
    """The share of a step in which even the slowest rank did not compute. Waiting for a straggler is not in it."""
    slowest = map(max, zip(*_each(results, "compute_s").values(), strict=True))
    return max(0.0, median(1 - compute / step for compute, step in zip(slowest, step_times(results), strict=True)))


def _fault(names: tuple[str, ...], area: str) -> Fault:
    return Fault(area, names[0] if len(names) == 1 else "node")


def loss_is_finite(training: Training, results: Results) -> Blame | None:
    """A bad rank spoils all the others with its next gradient, so only those that were first are named."""
    reached = {name: len(losses) for name, losses in _each(results, "loss").items()}
    if (step := min(reached.values())) == training.warmup + training.steps:
        return None
    first = tuple(name for name, count in reached.items() if count == step)
    message = f"The loss of {training.title} was not finite in step {step + 1}"
    # The same weights fail everywhere, or the numbers overflow.
    may_be_the_job = step == 0 or training.precision == "fp16"
    if len(first) <= len(results) / 2 or (len(results) == 1 and not may_be_the_job):
        found = wrong_answers(f"{message}, first on {some(first)}.", _OUT_OF_SERVICE, _fault(first, "answers"))
        return Blame(found, first)
    message += ", on all ranks at once." if len(first) == len(results) else f", on {len(first)} ranks at once."
    if may_be_the_job:
        action = "Try another 'precision' in the plan's stage, and other versions of torch and the model's library."
        return Blame(error("setup", message, action, Fault("loss", "training")))
    action = "Find the GPU with the burn-in plan. If other nodes do the same, suspect the image."
    return Blame(wrong_answers(message, action, Fault("answers", "node")))


def _losses(results: Results) -> list[float]:
    return [fmean(row) for row in zip(*_each(results, "loss").values(), strict=False)]


def loss_falls(training: Training, results: Results) -> Blame | None:
    losses = _losses(results)
    if (last := median(losses[-_LAST_LOSSES:])) < losses[0]:
        return None
    message = f"{training.title} did not learn its repeated batch: the loss went from {losses[0]:.4g} to {last:.4g}."
    action = "Run it with the default parameters. If only this node fails to learn, run the burn-in plan on it."
    return Blame(error("setup", message, action, Fault("loss", "training")))


def _minority(digests: Mapping[str, object]) -> tuple[str, ...]:
    """Those who differ from a majority, if there is one."""
    [(usual, count)] = Counter(digests.values()).most_common(1)
    return tuple(name for name, digest in digests.items() if digest != usual and 2 * count > len(digests))


def replicas_agree(training: Training, results: Results) -> Blame | None:
    """A shard is compared with the same shard of the other copies first: a bad one spoils its whole copy."""
    whole = {name: result.details["whole_digest"] for name, result in results.items()}
    if len(set(whole.values())) == 1:
        return None
    by_shard: dict[int, dict[str, object]] = defaultdict(dict)
    for rank, (name, result) in enumerate(results.items()):
        by_shard[rank % (training.shards or 1)][name] = result.details["own_digest"]
    message = f"After the same steps, the weights of {training.title} differ"
    if odd := tuple(name for own in by_shard.values() for name in _minority(own)) or _minority(whole):
        found = wrong_answers(f"{message} on {some(odd)}.", _OUT_OF_SERVICE, _fault(odd, "answers"))
        return Blame(found, odd)
    action = "Find the GPU with the burn-in plan."
    return Blame(wrong_answers(f"{message} between the ranks, with no majority.", action, Fault("answers", "node")))


def stragglers(training: Training, results: Results) -> Blame | None:
    """By compute time alone. The others' steps take just as long, since they wait for it."""
    compute = _each(results, "compute_s")
    means = {name: fmean(times) for name, times in compute.items()}
    usual = median(means.values()) if len(means) > 2 else min(means.values())
    rates = {name: [1 / max(time, 1e-9) for time in times] for name, times in compute.items()}
    bound = usual * (1 + (_SLOWER_TINY if training.size == "tiny" else _SLOWER))
    slow = tuple(sorted((name for name in outliers(rates) if means[name] > bound), key=lambda name: -means[name]))
    if not slow:
        return None
    times = some((f"{figure(1e3 * means[name])} ms on {name}" for name in slow), 4)
    message = (
        f"{'A straggler holds' if len(slow) == 1 else 'Stragglers hold'} {training.title} back: a step's compute "
        f"takes {times}, where the others take {figure(1e3 * usual)} ms and then wait."
    )
    action = "Check its clocks, power and temperature under load, and what else runs on the CPUs that feed it."
    return Blame(warning("hardware", message, action, _fault(slow, "slow")), slow)


def _aspects(training: Training, results: Results, peak_tflops: float | None) -> dict[str, float | None]:
    steps = step_times(results)

    def of_all(key: str) -> list[float]:
        known = [float(result.details[key]) for result in results.values() if key in result.details]
        return known if len(known) == len(results) else []

    energy_j, peaks = of_all("energy_j"), of_all("peak_bytes")
    samples = training.batch * len(results) * len(steps)
    return {
        "step_spread": 100 * robust_sigma(steps) / median(steps),
        "peak_memory": max(peaks) / 2**30 if peaks else None,
        "mfu": 100 * training.flop / median(steps) / (peak_tflops * 1e12) if training.flop and peak_tflops else None,
        "energy": sum(energy_j) / samples if energy_j else None,
        "communication": 100 * communication_share(results) if len(results) > 1 else None,
    }


def _details(training: Training, results: Results) -> Details:
    first, steps, losses = next(iter(results.values())).details, step_times(results), _losses(results)
    compute = {name: median(times) for name, times in _each(results, "compute_s").items()}
    slowest = max(compute, key=compute.__getitem__)
    details: Details = {
        **{training.workload.length_key if key == "length" else key: each for key, each in training.arguments.items()},
        "ranks": len(results),
        "parallelism": "FSDP2" if training.shards else "DDP",
        "optimizer": "AdamW",
        **{key: first[key] for key in ("parameters", "torch", "library") if key in first},
        "step_ms": round(1e3 * median(steps), 2),
        "longest_step_ms": round(1e3 * max(steps), 2),
        "compute_ms": round(1e3 * median(compute.values()), 2),
        "slowest_rank": slowest,
        "slowest_compute_ms": round(1e3 * compute[slowest], 2),
    }
    if all("energy_j" in result.details for result in results.values()):
        details["energy_kwh"] = round(sum(float(each.details["energy_j"]) for each in results.values()) / 3.6e6, 6)
    if losses:
        details |= {"first_loss": round(losses[0], 4), "last_loss": round(losses[-1], 4)}
    return details


def _throughput(
    training: Training, results: Results, metric: str, limit: Limit | None, mfu: float | None, why_not: str | None
) -> Measurement:
    """It has a ceiling only where it is impossibly high. `why_not` says why it is not judged."""
    rates = [training.work * len(results) / seconds for seconds in step_times(results)]
    ceiling = median(rates) * 100 / mfu if mfu and mfu > 100 * ABOVE_PEAK else None
    entry = measurement(metric, [rates], limit, ceiling=ceiling, not_judged_because=why_not)
    entry.details |= _details(training, results)
    return entry


def _limit_without_a_value(metric: str, aspect: str) -> Finding:
    action = "Remove that limit from the SKU file"
    if aspect == "energy":
        action += ", or raise the stage's 'steps'"
    return error("setup", f"{metric} has a limit, but no value: {_UNKNOWN[aspect]}.", f"{action}.")


def _put_down_to(straggler: Finding, found: Finding) -> Finding:
    """It is why the job is slow, so the two are one fault."""
    return replace(found, action=straggler.action, fault=straggler.fault) if found.cause == "hardware" else found


def _names(blame: Blame | None) -> tuple[str, ...]:
    return blame.names if blame else ()


def assess(
    training: Training,
    results: Results,
    *,
    on_gpus: bool,
    peak_tflops: float | None = None,
    limit: Callable[[str], Limit | None] = lambda metric: None,
    not_judged_because: str | None = None,
) -> TrainingResult:
    """`peak_tflops` is one GPU's datasheet peak in the job's precision.

    `limit` gives the limit of a metric, unless `not_judged_because` says why none applies to this job.
    """
    invalid = loss_is_finite(training, results) or replicas_agree(training, results) or loss_falls(training, results)
    slow = stragglers(training, results)
    why_not = not_judged_because or (invalid and "the training went wrong")
    aspects = _aspects(training, results, peak_tflops)
    metrics = {aspect: training.metric(on_gpus, aspect) for aspect in aspects}
    rate = training.metric(on_gpus)
    throughput = _throughput(training, results, rate, limit(rate), aspects["mfu"], why_not)
    others = [
        measurement(metrics[aspect], [[value]], limit(metrics[aspect]), not_judged_because=why_not)
        for aspect, value in aspects.items()
        if value is not None
    ]
    judged = [judge(throughput), *(judge(entry) for entry in others if entry.judged)]
    if not why_not:
        unknown = [aspect for aspect in _UNKNOWN if aspects[aspect] is None]
        judged += [_limit_without_a_value(metrics[aspect], aspect) for aspect in unknown if limit(metrics[aspect])]
    if slow:
        throughput.details["stragglers"] = some(slow.names)
        judged = [_put_down_to(slow.finding, found) for found in judged]
    findings = [blame.finding for blame in (invalid, slow) if blame] + judged
    return TrainingResult([throughput, *others], findings, _names(invalid), _names(slow), communication_share(results))
