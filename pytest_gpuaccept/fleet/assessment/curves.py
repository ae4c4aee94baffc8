"""What the training stages show: which are abnormal, how each model scales, and why it stops doing so. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pytest_gpuaccept.record.fleet import Curve, Outlier, ScalePoint, StageResult, Task
from pytest_gpuaccept.record.model import Check, Measurement, Record

_GOOD_PERCENT = 85  # Where the plan sets no limit: below this, a cause is looked for.
_TELLING = 0.4  # The share of the lost time that a cause must account for.


def _aspect(task: Task, name: str) -> float | None:
    entries = task.check.measurements if task.check else []
    return next((entry.value for entry in entries if entry.metric.endswith(f".{name}")), None)


def _cause(own: Measurement, base: Measurement, communication: float, base_communication: float) -> tuple[str, str]:
    """Each GPU has the same work at every scale, so all the lost time is in a longer step."""
    details = own.details
    step_ms, compute_ms = float(details["step_ms"]), float(details["compute_ms"])
    lost_ms = step_ms - float(base.details["step_ms"])
    share = (
        f"Communication takes {communication:.0f}% of a step, against {base_communication:.0f}% at the smallest scale"
    )
    waiting_ms = (communication * step_ms - base_communication * float(base.details["step_ms"])) / 100
    if names := details.get("stragglers"):
        slowest_ms = float(details["slowest_compute_ms"])
        return (
            f"A straggler: all wait for {names}, which computes for {slowest_ms:.0f} ms, not {compute_ms:.0f} ms.",
            "Check its clocks, power and temperature under load, or leave its node out of the stage.",
        )
    if "NET/Socket" in str(details.get("transport")):
        return (
            f"The transport: NCCL went over TCP sockets. {share}.",
            "Use an RDMA fabric. If there is one, install its libraries and check NCCL's settings.",
        )
    if waiting_ms > _TELLING * lost_ms:
        return (
            f"{share} (over {details.get('transport')}).",
            "If the allreduce sweep sags at this scale too, look at the switches' uplinks. If not, raise `batch`.",
        )
    if compute_ms - (base_compute_ms := float(base.details["compute_ms"])) > _TELLING * lost_ms:
        return (
            f"Compute itself is slower: {compute_ms:.0f} ms a step, against {base_compute_ms:.0f} ms.",
            "Look for a power cap or heat that shows only when many nodes work, and for other jobs on the nodes.",
        )
    return (
        f"Undecided: no straggler stands out. {share}.",
        "Run it again with more `steps`, or under `gpuaccept profile`.",
    )


def _curve(series: str, tasks: list[tuple[Task, Measurement, float]]) -> Curve:
    first, base, base_rate = tasks[0]
    least = base.details.get("min_efficiency_percent")
    curve = Curve(series, base.metric, base.unit, float(least) if least else None)
    for task, entry, rate in tasks:
        ideal, communication = base_rate * task.ranks / first.ranks, _aspect(task, "communication")
        scores = math.log2(rate / base_rate), math.log2(task.ranks / first.ranks)
        figures = rate, ideal, *scores, 100 * rate / ideal, communication, _aspect(task, "mfu")
        curve.points.append(point := ScalePoint(task.id, task.ranks, len(task.hosts), *figures))
        if point.efficiency_percent < (curve.min_efficiency_percent or _GOOD_PERCENT) or "stragglers" in entry.details:
            point.cause, point.action = _cause(entry, base, communication or 0, _aspect(first, "communication") or 0)
    return curve


def curves(tasks: Iterable[Task]) -> list[Curve]:
    """Of the jobs that completed. Of two runs' jobs at one scale, the later counts."""
    series: dict[str, dict[int, tuple[Task, Measurement, float]]] = defaultdict(dict)
    for task in tasks:
        if (task.kind, task.state) == ("training", "completed") and task.check and task.value:
            series[task.series][task.ranks] = task, task.check.measurements[0], task.value
    return [_curve(name, [own[ranks] for ranks in sorted(own)]) for name, own in series.items()]


def _status(check: Check, stands_out: bool) -> str | None:
    """A job that did not fit, or lacked its libraries, says nothing against the node."""
    if check.is_bad:
        return (
            "suspected"
            if check.cause == "hardware" or (check.fault_kind == "load" and not check.fault_part)
            else "not_run"
        )
    return "warning" if stands_out or (check.outcome == "warning" and not check.not_examined) else None


def stages(records: Mapping[str, Record], outliers: Sequence[Outlier]) -> list[StageResult]:
    """MatMul on every GPU and each model on every node, where the nodes have trained any."""
    hosts: dict[str, set[str]] = defaultdict(set)
    parts: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    standing_out = {(each.hostname, each.component, each.metric) for each in outliers}
    for host, record in records.items():
        for check in record.checks:
            if check.id.startswith(("matmul.", "models.")) and not check.blocked and check.outcome != "skipped":
                hosts[stage := "MatMul" if check.id.startswith("matmul.") else check.name].add(host)
                odd = any((host, check.component, entry.metric) in standing_out for entry in check.measurements)
                if status := _status(check, odd):
                    parts[stage, status][host if check.component == "node" else f"{host}/{check.component}"] = None
    if hosts.keys() <= {"MatMul"}:
        return []
    results = []
    for stage in hosts:
        suspected, not_run = list(parts[stage, "suspected"]), list(parts[stage, "not_run"])
        warned = [part for part in parts[stage, "warning"] if part not in suspected]
        results.append(StageResult(stage, len(hosts[stage]), bool(suspected or warned), suspected, warned, not_run))
    return results
