"""One torch process for each GPU: which GPUs may be loaded, and running a load on them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from pytest_gpuaccept.bench import other_load, timing
from pytest_gpuaccept.bench.bench import Bench, Device, Run, once, result_or_finding, status_in
from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import NO_LIMITS, Finding, Stop, error, failed, wrong_answers
from pytest_gpuaccept.judge.measurement import is_impossible
from pytest_gpuaccept.judge.siblings import FAR_BEHIND, far_behind, outliers
from pytest_gpuaccept.loads.model import Answer, Details, Job, Placement, Result
from pytest_gpuaccept.rules import error_messages, gpu_health
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.metrics import BURSTS, LOADS, METRICS, fault_of

Outcomes = Mapping[str, Result | Finding]
"""By component: its result, or why it has none."""
TORCH_BUILD = "torch.json"
_HANGS_ALLOWED = 2


def host_placement(bench: Bench, name: str = "host") -> Placement:
    grant = bench.node.allocation
    cores = [threads[0] for threads in bench.node.cpu.cores if threads[0] in grant.cpus] or list(grant.cpus)
    threads = str(max(1, min(len(cores), int(grant.cpu_quota or len(cores)))))
    return Placement(name, env=(("OMP_NUM_THREADS", threads), ("MKL_NUM_THREADS", threads)))


def _placement(bench: Bench, gpu: Gpu, among: Sequence[Gpu]) -> Placement:
    visible = tuple(other.uuid for other in among if other.uuid)
    return Placement(gpu.name, bench.cpus_of(gpu.numa_node), gpu.numa_node, gpu.uuid, visible)


def job_of(bench: Bench, load: str, placement: Placement, arguments: dict[str, Any], extra_s: float = 0) -> Job:
    return Job(placement, LOADS[load].function, arguments, timing.deadline_s(bench, load) + extra_s)


def run_jobs(bench: Bench, load: str, jobs: Sequence[Job], loaded: Sequence[Gpu] | None = None) -> list[Answer]:
    """Run jobs side by side, and watch their GPUs; or the `loaded` ones, if one job loads several."""

    def tick(timed: list[Job]) -> None:
        uuids = {job.placement.gpu for job in timed}
        gpus = [gpu for gpu in loaded or bench.present_gpus if gpu.uuid in uuids or (loaded and timed)]
        bench.observe(load, gpus)
        watch.look(gpus, timed=bool(timed))

    with other_load.OtherLoadWatch(bench, load) as watch:
        return bench.machine.loads.run(jobs, tick)


def unfit(gpu: Gpu) -> Finding | None:
    """Why a GPU must not be loaded at all."""
    if reason := gpu.absence or gpu.vendor.not_whole(gpu):
        return reason
    others = gpu_health.other_processes(gpu)
    return others if others.fault == Fault("busy", gpu.name) else None


def unread_architecture(gpu: Gpu) -> Finding:
    message = f"{gpu.vendor.reader} does not give the GPU's architecture."
    return error("setup", message, f"Try `{gpu.vendor.advice.details}`.", Fault("unread", detail=gpu.uuid))


def _build_jobs(bench: Bench) -> list[Job]:
    """One for every GPU's worker, so that they all start torch side by side."""
    gpus = [gpu for gpu in bench.gpus if not unfit(gpu)]
    placements = [_placement(bench, gpu, gpus) for gpu in gpus] or [host_placement(bench)]
    return [job_of(bench, "torch", placement, {}) for placement in placements]


def start_torch(bench: Bench) -> None:
    """Its import is the longest wait of a short run, so it goes on beside the first checks. No GPU is touched yet."""
    for job in _build_jobs(bench):
        bench.machine.loads.begin(job)


@once
def torch_build(bench: Bench) -> Details:
    answers = run_jobs(bench, "torch", _build_jobs(bench))
    if result := next((answer for answer in answers if isinstance(answer, Result)), None):
        bench.keep(TORCH_BUILD, result.details)
        return result.details
    assert isinstance(answers[0], Failure)
    found = error_messages.of_failure(answers[0], "torch", "node", siblings_fine=False)
    if answers[0].kind in ("raised", "crashed"):
        action = "Run `pip install torch`."
        if not bench.sku.cpu_only:
            action = bench.vendor.install_torch(bench.node, bench.sku, bench.present_gpus)
        found = failed("image", f"torch cannot be imported: {answers[0].message[-400:]}", action, error_messages.TORCH)
    raise Stop(found)


@dataclass
class GpuWorkers:
    placements: dict[str, Placement] = field(default_factory=dict)
    excluded: dict[str, Finding] = field(default_factory=dict)
    hangs: Counter[str] = field(default_factory=Counter)


def _first_kernels(bench: Bench, placements: dict[str, Placement]) -> dict[str, Answer]:
    deadline_s = timing.deadline_s(bench, "torch")
    jobs = [
        Job(each, "probe:first_kernel", {"device": each.device, "uuid": each.gpu}, deadline_s)
        for each in placements.values()
    ]
    return dict(zip(placements, run_jobs(bench, "torch", jobs), strict=True))


def _refusals(bench: Bench, gpus: Sequence[Gpu]) -> dict[str, Finding]:
    """Why torch runs no kernel on some of these GPUs."""
    build = result_or_finding(torch_build, bench)
    if isinstance(build, Finding):
        return {gpu.name: build for gpu in gpus}
    suspicion = bench.vendor.torch_fits(bench.node, bench.sku, bench.present_gpus, build, proven=False)
    if bench.vendor.runtime.lower() not in build:
        return {gpu.name: suspicion for gpu in gpus}
    answers = _first_kernels(bench, {gpu.name: _placement(bench, gpu, gpus) for gpu in gpus})
    if len(gpus) > 1 and any(isinstance(answer, Failure) for answer in answers.values()):
        # One sick GPU can keep the runtime from starting for all that see it. Alone, each answers for itself.
        bench.machine.loads.close()
        answers = _first_kernels(bench, {gpu.name: _placement(bench, gpu, [gpu]) for gpu in gpus})
        bench.machine.loads.close()
    refusals = {}
    for name, outcome in outcomes_of(bench, "first kernel", answers).items():
        if isinstance(outcome, Finding):
            refusals[name] = suspicion if suspicion.is_bad and outcome.cause != "hardware" else outcome
    return refusals


@once
def gpu_workers(bench: Bench) -> GpuWorkers:
    """The GPUs on which torch has run a kernel, and for each of the others, why not."""
    if bench.sku.cpu_only:
        if isinstance(build := result_or_finding(torch_build, bench), Finding):
            return GpuWorkers({}, {"node": build})
        return GpuWorkers({"node": host_placement(bench)})
    excluded = {gpu.name: found for gpu in bench.gpus if (found := unfit(gpu))}
    if gpus := [gpu for gpu in bench.gpus if gpu.name not in excluded]:
        excluded |= _refusals(bench, gpus)
    fit = [gpu for gpu in gpus if gpu.name not in excluded]
    return GpuWorkers({gpu.name: _placement(bench, gpu, fit) for gpu in fit}, excluded)


def torch_fits(bench: Bench) -> Finding:
    """Whether torch's build suits the GPUs and the driver. A kernel that ran proves it."""
    build, workers = torch_build(bench), gpu_workers(bench)
    refused = any(found.fault == error_messages.TORCH for found in workers.excluded.values())
    proven = bool(workers.placements) and not refused
    return bench.vendor.torch_fits(bench.node, bench.sku, bench.present_gpus, build, proven=proven)


def lost_since(bench: Bench, names: Sequence[str]) -> dict[str, Finding]:
    """After a load has failed: those of these GPUs that the driver has lost."""
    gpus = [gpu for gpu in bench.present_gpus if gpu.name in names]
    counters = bench.machine.probes.counters() if gpus else bench.node
    states = {gpu.name: result_or_finding(status_in, counters, gpu) for gpu in gpus}
    return {name: state for name, state in states.items() if isinstance(state, Finding)}


def wrong_answer(bench: Bench, component: str, how: str) -> Finding:
    on_a_gpu = component.startswith("gpu")
    action = bench.vendor.advice.field_diagnostic if on_a_gpu else "Have the memory and the CPUs tested."
    return wrong_answers(
        f"Wrong answers: {how}.", f"Take the node out of service. {action}", Fault("answers", component)
    )


def outcomes_of(bench: Bench, load: str, answers: Mapping[str, Answer]) -> dict[str, Result | Finding]:
    failures = [name for name, answer in answers.items() if isinstance(answer, Failure)]
    lost = lost_since(bench, failures)
    siblings_fine = len(failures) <= len(answers) / 2 and all(name.startswith("gpu") for name in answers)
    outcomes: dict[str, Result | Finding] = {}
    for name, answer in answers.items():
        if isinstance(answer, Failure):
            outcomes[name] = lost.get(name) or error_messages.of_failure(answer, load, name, siblings_fine)
        else:
            outcomes[name] = wrong_answer(bench, name, answer.wrong) if answer.wrong else answer
    return outcomes


def on_devices(bench: Bench, load: str, arguments: Callable[[Device], dict[str, Any] | None]) -> Outcomes:
    """Run a load on every device that may be loaded, and for which `arguments` gives any."""
    workers = gpu_workers(bench)
    jobs = {
        device.name: job_of(bench, load, placement, {"device": placement.device, **given})
        for device in bench.devices
        if (placement := workers.placements.get(device.name))
        and device.name not in workers.excluded
        and (given := arguments(device)) is not None
    }
    batches = [[job] for job in jobs.values()] if LOADS[load].runs == "for each GPU" else [list(jobs.values())]
    answers = dict(zip(jobs, (answer for batch in batches for answer in run_jobs(bench, load, batch)), strict=True))
    outcomes = outcomes_of(bench, load, answers)
    blocked = {name: found.blocking() for name, found in workers.excluded.items()}
    for name, answer in answers.items():
        if isinstance(answer, Failure) and answer.kind == "hung":
            workers.hangs[name] += 1
        outcome = outcomes[name]
        if isinstance(outcome, Finding) and (
            outcome.fault == Fault("lost", name) or workers.hangs[name] >= _HANGS_ALLOWED
        ):
            workers.excluded[name] = outcome  # Every further load would only wait for its deadline.
    return blocked | outcomes


def result_of(outcomes: Outcomes, component: str) -> Result:
    if isinstance(outcome := outcomes[component], Finding):
        raise Stop(outcome)
    return outcome


def run_of(
    bench: Bench, outcomes: Outcomes, component: str, key: str, metric: str | None = None, *, simultaneous: bool = True
) -> Run:
    """A component's series. With `metric`, it is compared with others of the same kind."""
    result = result_of(outcomes, component)
    worker = component if component.startswith("gpu") else "host"
    evidence = (f"evidence/load-{worker}.log",) if result.log else ()
    by_width = metric and METRICS[metric].family.area == "host link"
    kinds: dict[str, object] = {gpu.name: (gpu.kind, gpu.status.pcie_width if by_width else 0) for gpu in bench.gpus}
    kinds |= {slot.name: len(slot.found.cpus) for slot in bench.numa_slots if slot.found}
    siblings = {
        name: other.series[key].samples
        for name, other in outcomes.items()
        if isinstance(other, Result)
        and kinds.get(name) == kinds.get(component)
        and other.details.get("size") == result.details.get("size")
    }
    lag = _lag(bench, siblings, component, metric, simultaneous=simultaneous) if metric else None
    return Run(result.series[key], result.details, evidence, lag=lag)


def _is_a_capped_burst(bench: Bench, component: str, metric: str) -> bool:
    """Its figure rests on the few milliseconds before the cap acts, in which healthy cards differ."""
    capped = {gpu.name for gpu in bench.gpus if gpu.model_for_limits.is_capped_in_burst}
    return metric in BURSTS.values() and component in capped


def _lag(
    bench: Bench, siblings: dict[str, list[float]], component: str, metric: str, *, simultaneous: bool
) -> Finding | None:
    about, fault = METRICS[metric], fault_of(component, metric)
    action = "Run it again. If it is still slower than the others, have it examined."
    # A sibling with an impossible figure would make a healthy part look slow.
    too_fast = {
        gpu.name
        for gpu in bench.gpus
        if gpu.name in siblings and is_impossible(median(siblings[gpu.name]), gpu.ceiling(metric))
    }
    siblings = {name: samples for name, samples in siblings.items() if name not in too_fast}
    must_match = about.must_match_siblings and not _is_a_capped_burst(bench, component, metric)
    if must_match and (share := far_behind(siblings, at_power_cap=about.at_power_cap).get(component)):
        message = f"It is {share:.0%} slower than its siblings, and fails from {FAR_BEHIND:.0%}."
        return Finding("failed", message, "hardware", action, fault, by_siblings=True)
    found = outliers(
        siblings,
        bench.plan.declared.siblings,
        higher_is_better=about.higher_is_better,
        simultaneous=simultaneous,
        at_power_cap=about.at_power_cap,
    )
    if component in found:
        return Finding("warning", f"It is {found[component]}.", "hardware", action, fault, by_siblings=True)
    return None


def unlimited(bench: Bench, gpu: Gpu | None, family: str) -> Finding | None:
    """An error if nothing at all judges this family of metrics on this GPU; without one, on the node's GPUs."""
    if bench.sku.cpu_only or any(bench.limit(metric, gpu) for metric in METRICS if metric.startswith(f"{family}.")):
        return None
    product = (gpu or bench.present_gpus[0]).product
    message = f"No {family} limit is known for {product}, so its speed cannot be judged."
    action = "Run `gpuaccept sku draft` on the results of a node that you trust, and pass its file to --gpuaccept-sku."
    return error("setup", message, action, NO_LIMITS)
