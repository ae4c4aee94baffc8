"""From the looks at a job to its diagnosis. The host is blamed only while a GPU of the job waits."""

from collections.abc import Sequence
from statistics import fmean, quantiles
from typing import NamedTuple

from pytest_gpuaccept.core.text import binary_size, counted, duration, ranges, some
from pytest_gpuaccept.monitor.diagnosis import causes
from pytest_gpuaccept.monitor.diagnosis.causes import IN_USE_PERCENT, Stalls
from pytest_gpuaccept.monitor.diagnosis.model import Cause, Diagnosis, Look, Problem, Setting

BUSY_PERCENT = 85
LEAST_LOOKS, LEAST_S = 20, 3
_UNUSED_PERCENT = 2  # Some frameworks open every GPU, and use one.
_USUAL_START_S = 120


def _utilisations(looks: Sequence[Look], name: str) -> list[int]:
    return [percent for look in looks if (percent := look.gpus[name].sample.utilisation_percent) is not None]


def _span_s(looks: Sequence[Look]) -> float:
    return looks[-1].at_s - looks[0].at_s if looks else 0


def _gpus_of_the_job(looks: Sequence[Look], setting: Setting, notes: list[str]) -> list[str]:
    if held := [name for name in setting.gpus if any(look.gpus[name].held for look in looks)]:
        return held
    # Within a container the driver gives the host's pids, or none.
    guessed = [
        name
        for name, gpu in setting.gpus.items()
        if any(_utilisations(looks, name))
        and (setting.joined or (gpu.utilisation_percent or 0) < IN_USE_PERCENT)
        and all(other.load is None for look in looks for other in look.gpus[name].neighbours)
    ]
    if guessed:
        notes.append(
            "The driver names none of the job's processes, as happens within a container. The job is assumed to use "
            f"{some(guessed)}, and it is unknown whether it shares a GPU."
        )
    return guessed


def _working_time(looks: Sequence[Look], names: Sequence[str], notes: list[str]) -> Sequence[Look]:
    """Without the job's start and end, when no GPU is expected to work; unless those are most of a long job."""
    active = [n for n, look in enumerate(looks) if any(look.gpus[name].sample.utilisation_percent for name in names)]
    inner = looks[active[0] : active[-1] + 1] if active else looks
    if (outside_s := _span_s(looks) - _span_s(inner)) > max(_USUAL_START_S, _span_s(inner)):
        return looks
    if outside_s > max(1, _span_s(looks) / 10):
        notes.append(f"{duration(outside_s)} before and after the GPU's work were left out.")
    return inner


def _of_gpu(looks: Sequence[Look], name: str) -> str:
    if len(percents := _utilisations(looks, name)) < 2:
        return f"{name}: its utilisation cannot be read."
    low, *_, high = quantiles(percents, n=20, method="inclusive")
    swing = f", swinging from {low:.0f}% to {high:.0f}%" if high - low >= 10 else ""
    return f"{name}: {fmean(percents):.0f}% busy{swing}."


def _of_host(looks: Sequence[Look], setting: Setting) -> list[str]:
    whole = Stalls.throughout(looks)
    quota = whole.usual(lambda look: look.quota_cpus)
    cpus = f" of {len(whole.cpus)} ({ranges(whole.cpus)})" if whole.cpus else ""
    if quota:
        cpus += f", with a quota of {quota:g}"
    readable = any(look.host.read_bytes_per_s is not None for look in looks)
    reads = f"{binary_size(whole.mean(lambda look: look.read_bytes_per_s or 0))} a second" if readable else "unknown"
    remote = some(f"{mount.point} ({mount.kind})" for mount in setting.remote_mounts)
    return [
        f"CPUs: {whole.running:.1f} in use{cpus}. Threads queued for one: {whole.queued:.1f}. "
        f"Busiest thread: {min(1, whole.mean(lambda look: look.busiest)):.0%}.",
        f"Reads: {reads}. It waited for data in {whole.mean(lambda look: bool(look.waits)):.0%} of the samples."
        + (f" Remote storage in use: {remote}." if remote else ""),
        f"Swap: {binary_size(max(look.host.swapped_bytes for look in looks))} at most."
        + (f" Memory limit: {binary_size(setting.memory_limit_bytes)}." if setting.memory_limit_bytes else ""),
        f"From {counted(len(looks), 'sample')} over {duration(_span_s(looks))}.",
    ]


def _why_undecidable(names: Sequence[str], looks: Sequence[Look], setting: Setting) -> str | None:
    """Why nothing can be said of the job's GPUs."""
    if not setting.gpus:
        return "no GPU could be watched"
    if setting.launcher and not any(look.gpus[name].held for look in looks for name in names):
        return (
            f"the processes that {setting.launcher} started were not found. Run `gpuaccept diagnose` inside, "
            "or name one of them with --pid"
        )
    if not names:
        return "the job was not seen to use a GPU"
    if all(len(_utilisations(looks, name)) < len(looks) / 2 for name in names):
        return "its GPU's utilisation cannot be read, as under MIG or after a GPU is lost"
    return None


def _as_notes(problems: Sequence[Problem]) -> list[str]:
    """What several parts share is said once."""
    parts: dict[str, list[str]] = {}
    for problem in problems:
        parts.setdefault(f"{problem.message} {problem.action}".strip(), []).append(problem.part)
    return [f"{some(names)}: {text}" for text, names in parts.items()]


def _why_too_few(looks: Sequence[Look]) -> str | None:
    if len(looks) >= LEAST_LOOKS and _span_s(looks) >= LEAST_S:
        return None
    return (
        f"{counted(len(looks), 'sample')} over {duration(_span_s(looks))} of work are too few. "
        f"It takes {LEAST_LOOKS}, over {LEAST_S} s or more: watch for longer, or shorten --interval"
    )


class _Usage(NamedTuple):
    """How busy the job's GPUs were."""

    mean_percent: dict[str, float]
    used: list[str]
    unread: list[str]

    @property
    def idlest(self) -> str:
        """Ranks that wait for a slow one spin in NCCL, and look busy. So the least busy GPU tells most."""
        return min(self.used, key=self.mean_percent.__getitem__)

    @property
    def waits(self) -> bool:
        return self.mean_percent[self.idlest] < BUSY_PERCENT


def _usage(looks: Sequence[Look], names: Sequence[str], notes: list[str]) -> _Usage:
    means = {name: fmean(each) for name in names if len(each := _utilisations(looks, name)) >= len(looks) / 2}
    used = [name for name, mean in means.items() if mean >= _UNUSED_PERCENT] or list(means)
    if unused := [name for name in means if name not in used]:
        notes.append(f"The job holds {some(unused)}, but does next to nothing there.")
    return _Usage(means, used, [name for name in names if name not in means])


def _causes(looks: Sequence[Look], usage: _Usage, setting: Setting, problems: Sequence[Problem]) -> list[Cause]:
    """The likeliest first."""
    used, idlest = usage.used, usage.idlest
    rules = (causes.throttled_gpu, causes.shared_gpu)
    found = [cause for rule in rules for name in used if (cause := rule(looks, name, setting))]
    if usage.waits:
        percents = [(look.host, look.gpus[idlest].sample.utilisation_percent) for look in looks]
        stalls = Stalls([(host, 100 - percent) for host, percent in percents if percent is not None])
        found += filter(None, (*causes.on_the_host(stalls, setting), causes.wrong_numa_node(stalls, used, setting)))
    return [*found, *causes.faulty_gpus(problems, used)]


def _why_in_doubt(looks: Sequence[Look], usage: _Usage, setting: Setting) -> str | None:
    """Why the job may have a bottleneck, though no cause was found."""
    if usage.waits:
        idle_percent = 100 - usage.mean_percent[usage.idlest]
        return (
            f"{usage.idlest} is idle {idle_percent:.0f}% of the time, but nothing that was watched explains it. "
            f"The job may wait for the network, a lock or another node: `{causes.profiler(setting)}` shows more"
        )
    if usage.unread:
        return f"the utilisation of {some(usage.unread)} cannot be read, as after a GPU is lost"
    others = [other for name in usage.used for other in causes.neighbours(looks, name)]
    if hidden := [other for other in others if other.load is None and other.gpu_percent is None]:
        return f"the GPU is busy, but process {hidden[0].pid}, which cannot be seen from here, uses it too"
    return None


def conclude(looks: Sequence[Look], setting: Setting, problems: Sequence[Problem] = ()) -> Diagnosis:
    notes: list[str] = []
    names = _gpus_of_the_job(looks, setting, notes)
    looks = _working_time(looks, names, notes)
    seen = [_of_gpu(looks, name) for name in names]
    if looks:
        seen += _of_host(looks, setting)

    def undecided(why: str) -> Diagnosis:
        return Diagnosis(bottleneck="undecided", summary=why, seen=seen, notes=[*notes, *_as_notes(problems)])

    if why := _why_too_few(looks):
        return undecided(why)
    if why := _why_undecidable(names, looks, setting):
        for hint in causes.on_the_host(Stalls.throughout(looks), setting):
            notes.append(f"On the host, {hint.summary}. {' '.join(hint.evidence)} {hint.remedy}")
        return undecided(why)

    usage = _usage(looks, names, notes)
    remarks = _as_notes([problem for problem in problems if not (problem.cause and problem.part in usage.used)])
    if found := _causes(looks, usage, setting, problems):
        notes += remarks
        return Diagnosis(bottleneck=found[0].name, summary=found[0].summary, causes=found, seen=seen, notes=notes)
    if why := _why_in_doubt(looks, usage, setting):
        return undecided(why)
    summary = f"the job keeps its GPUs busy. `{causes.profiler(setting)}` shows what they spend the time on"
    return Diagnosis(bottleneck="none", summary=summary, seen=seen, notes=[*notes, *remarks])
