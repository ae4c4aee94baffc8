"""A node whose GPUs are all slow has no sibling to show it, and may be within its limits. Its fleet shows it. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.fleet.assessment.compare import Reading, Readings, readings_of
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import Finding, failed, finding_of, passed
from pytest_gpuaccept.judge.siblings import FAR_BEHIND, behind
from pytest_gpuaccept.judge.waivers import unwaived
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.metrics import CAPPED, METRICS

SPEED = "fleet.speed[node]"
LEAST_NODES = 8
FAR_BEHIND_IN_TRAINING = 0.25  # Nodes in service differ by up to 12% there.
_SOFTWARE = ("driver", "torch", "cuda", "rocm")
_ACTION = "Compare it with a healthy node by `gpuaccept diff`. Have its cooling and its power supply examined."


def fails_from(entry: Measurement) -> float | None:
    """How far behind the other nodes such a figure fails, if it ever does."""
    metric = entry.metric
    if metric not in METRICS or METRICS[metric].family.area != "GPU" or CAPPED in entry.details:
        return None
    if METRICS[metric].must_match_siblings:
        return FAR_BEHIND
    is_real_training = metric.startswith("training.") and not metric.startswith("training.tiny.")
    return FAR_BEHIND_IN_TRAINING if is_real_training else None


def _is_settled(own: list[Reading]) -> bool:
    """Its own checks have failed most of these figures already."""
    return 2 * sum(each.check.outcome in ("failed", "waived") for each in own) > len(own)


def _other_software(record: Record, usual: Mapping[str, str]) -> str | None:
    for name in _SOFTWARE:
        if (version := record.node.software.get(name)) and version != usual.get(name, version):
            return f"Its {name} is {version}, where most others have {usual[name]}."
    return None


def _usual_software(records: list[Record]) -> dict[str, str]:
    versions = {name: Counter(filter(None, (each.node.software.get(name) for each in records))) for name in _SOFTWARE}
    return {name: counts.most_common(1)[0][0] for name, counts in versions.items() if counts}


def _blamed(message: str, own: list[Reading], record: Record, usual: Mapping[str, str]) -> Finding:
    """On the hardware, unless the node's own run or its software gives another reason."""
    slowing = (check for check in record.findings if check.fault_kind == "slow")
    for check in (*(each.check for each in own), *slowing):
        if check.cause and check.cause != "hardware":
            return failed(check.cause, f"{message} Likely because: {check.explanation or check.message}", check.action)
    if other := _other_software(record, usual):
        return failed("image", f"{message} {other}", "Bring it to the same version, and retest it.")
    return failed("hardware", message, _ACTION)


def _by_host(group: Sequence[Reading]) -> dict[str, list[Reading]]:
    by_host = defaultdict(list)
    for each in group:
        if each.value > 0 and not each.entry.not_judged_because:
            by_host[each.host].append(each)
    return by_host


def _levels(group: Sequence[Reading]) -> dict[str, float]:
    """A node counts by the median of its GPUs."""
    return {host: median(each.value for each in own) for host, own in _by_host(group).items()}


def _how_far(entry: Measurement, levels: Mapping[str, float], host: str, lag: float) -> str:
    return (
        f"{entry.metric} {figure(levels[host])} {entry.unit} is {lag:.0%} behind the other "
        f"{len(levels) - 1} nodes of its kind, and fails from {fails_from(entry):.0%}."
    )


def far_behind(readings: Readings, records: Mapping[str, Record]) -> Iterator[tuple[str, Finding]]:
    """Each with its host."""
    for group in readings.values():
        if (least := fails_from(entry := group[0].entry)) is None:
            continue
        if len(levels := _levels(group)) < LEAST_NODES or not (lags := behind(levels, least)):
            continue
        usual, by_host = _usual_software([records[host] for host in levels]), _by_host(group)
        for host, lag in lags.items():
            if not _is_settled(by_host[host]):
                yield host, _blamed(_how_far(entry, levels, host, lag), by_host[host], records[host], usual)


def since_it_failed(runs: Sequence[Run], readings: Readings) -> Check | None:
    """Of a node that was far behind: how its newest figures compare with those that its former kind has now.

    None if it never was, if they have not all been measured again, or if no other node of its kind is left.
    """
    entered = ((n, unwaived(check)) for n, run in enumerate(runs) for check in run.with_others if check.id == SPEED)
    if not (failures := [(n, check) for n, check in entered if check.outcome == "failed"]):
        return None
    host, failure = runs[-1].host, failures[-1][1]
    slow, *since = (run.record for run in runs[failures[0][0] :])
    groups = (pair for record in since for pair in readings_of({host: record}).items())
    newest = {key[1:]: level for key, group in groups if (level := _levels(group))}  # Without the kind of node.
    compared = True
    for key, group in readings_of({host: slow}).items():
        if (least := fails_from(entry := group[0].entry)) is None or not _levels(group):
            continue
        if key[1:] not in newest:
            return None
        levels = _levels(readings.get(key, ())) | newest[key[1:]]
        if lag := behind(levels, least).get(host):
            return check_of(SPEED, replace(finding_of(failure), message=_how_far(entry, levels, host, lag)))
        compared = compared and len(levels) > 1
    return check_of(SPEED, passed("It has caught up with the others.")) if compared else None
