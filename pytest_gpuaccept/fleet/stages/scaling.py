"""A plan's stages with `gpus`: one model on ever more of the healthy nodes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_gpuaccept.core.text import counted
from pytest_gpuaccept.fleet.assessment import curves
from pytest_gpuaccept.fleet.running.engine import Reply, Work
from pytest_gpuaccept.fleet.stages import jobs
from pytest_gpuaccept.fleet.stages.jobs import Member, NodeGroup, NoResult
from pytest_gpuaccept.judge.finding import Finding, error, failed, not_examined
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.rules.training import assess
from pytest_gpuaccept.runs.journal import OPEN
from pytest_gpuaccept.spec import workloads
from pytest_gpuaccept.spec.plan import Plan
from pytest_gpuaccept.spec.stages import Numbered, Stage
from pytest_gpuaccept.spec.workloads import Training

_USUAL_PRECISIONS, _USUAL_TFLOPS = ("bf16",), 312  # For the estimate, which comes before any node has told its GPU.


def stages_of(plan: Plan) -> list[Numbered]:
    return [each for each in plan.stages if each.stage.gpus]


def _placed(scales: Sequence[int], slots: int, nodes: int) -> Iterator[tuple[int, range]]:
    """Each scale with its nodes' positions. Small jobs lie side by side for as long as there is room."""
    start = 0
    for gpus in scales:
        count = math.ceil(gpus / slots)
        start = 0 if start + count > nodes else start
        yield gpus, range(start, start + count)
        start += count


def usual_s(plan: Plan, hosts: Sequence[str], gpus: int) -> float:
    total_s = 0.0
    for _, stage in stages_of(plan):
        nodes = sum(map(stage.includes_node, hosts))
        placed = _placed(workloads.scales(stage.gpus, nodes * (gpus or 1)), gpus or 1, nodes)
        one_s = workloads.estimate_s(stage.training(gpus or 1, _USUAL_PRECISIONS if gpus else None), _USUAL_TFLOPS)
        total_s += one_s * sum(places.start == 0 for _, places in placed)
    return total_s


@dataclass
class _ScalingStage:
    group: NodeGroup
    stage: Stage
    series: str

    def _id(self, component: str) -> str:
        return f"scaling.{self.series.replace('-', '_')}[{component}]"

    def _members(self, task: Task) -> list[Member]:
        """The last node may give only some of its GPUs."""
        every, slots = [self.group.members[host] for host in task.hosts], len(self.group.any.slots)
        return [
            replace(member, slots=dict(list(member.slots.items())[: task.ranks - n * slots]))
            for n, member in enumerate(every)
        ]

    def _blame(self, task: Task, names: Sequence[str], finding: Finding) -> None:
        for host in dict.fromkeys(name.partition("/")[0] for name in names):
            task.blamed.append(host)
            check = self.group.check(self._id("node"), finding)
            earlier = self.group.journal.findings.get(host, {}).get(check.id)
            if not (earlier and earlier.is_bad):
                check.evidence = [task.folder] if task.folder else []
                self.group.journal.find(host, check)

    def _judge(self, task: Task, training: Training, peak_tflops: float | None, replies: dict[str, Reply]) -> None:
        members = self._members(task)
        results = jobs.results_of("training", members, replies)
        found = assess(training, results, on_gpus=self.group.any.on_gpus, peak_tflops=peak_tflops)
        carrier, problem = jobs.transport(members, replies)
        found.measurements[0].details |= {"nodes": len(members), "transport": carrier, "title": training.title}
        if self.stage.min_efficiency:
            found.measurements[0].details["min_efficiency_percent"] = float(self.stage.min_efficiency)
        for finding in found.findings:
            area = finding.fault.kind if finding.fault else ""
            self._blame(task, {"answers": found.faulty, "slow": found.stragglers}.get(area, ()), finding)
        findings = [*found.findings, *([problem.finding] if problem else [])]
        check = self.group.check(self._id(f"{task.ranks}gpus"), *findings, measurements=found.measurements)
        self.group.set_result(task, check)
        if any(finding.is_bad for finding in found.findings):  # Its throughput is that of a job that went wrong.
            task.state = "failed"

    def _work(self, task: Task) -> Work | None:
        group, member, check_id = self.group, self.group.any, self._id(f"{task.ranks}gpus")
        model = group.sku.model_of(member.device_id, member.product)
        declared = model.precisions if model else None
        training = self.stage.training(task.ranks, declared or member.precisions if member.on_gpus else None)
        peak_tflops = model.peaks.get(f"matmul.{training.precision}") if model else None
        if why := workloads.misfit(training, member.memory_bytes or math.inf, declared):
            misfit = error("setup", why, "Change that stage in a plan of your own.")
            group.set_result(task, group.check(check_id, misfit))
            group.engine.on_change(task)
            return None

        def on_end(replies: dict[str, Reply], _: str) -> None:
            try:
                self._judge(task, training, peak_tflops, replies)
            except NoResult as no_result:
                group.set_result(task, group.check(check_id, no_result.finding))

        limit_s = group.limit_s(2 * workloads.estimate_s(training, peak_tflops))
        return Work(task, jobs.ranks_order(self._members(task), "training:run", training.arguments, limit_s), on_end)

    def _check_efficiency(self, tasks: list[Task]) -> None:
        if not (least := self.stage.min_efficiency):
            return
        points = [point for curve in curves.curves(tasks) for point in curve.points]
        findings = [
            failed(
                "hardware",
                f"Efficiency {point.efficiency_percent:.1f}% at {point.gpus} GPUs, needs >= {least:g}%. {point.cause}",
                point.action or "",
            )
            for point in points
            if point.efficiency_percent < least
        ]
        if len(points) < 2:
            findings = [not_examined("scaling", "efficiency takes two scales, and fewer ran.", "Run it on more nodes.")]
        check = self.group.check(self._id("efficiency"), *findings)
        check.part = self.series
        self.group.journal.checks[check.id] = check

    def run(self) -> None:
        group = self.group
        pool = [member.host for member in group.healthy() if self.stage.includes_node(member.host)]
        group.journal.checks.pop(self._id("fleet"), None)  # A node may have joined since.
        if not pool and any(map(self.stage.includes_node, group.members)):
            found = error("setup", f"No healthy node was left to train {self.stage.model} on.", "Fix them, and retest.")
            group.journal.checks[self._id("fleet")] = group.check(self._id("fleet"), found)
        slots, works = len(group.any.slots), []
        for gpus, places in _placed(workloads.scales(self.stage.gpus, len(pool) * slots), slots, len(pool)):
            task = group.engine.add_task(Task(f"{self.series}-{gpus}", "training", series=self.series, ranks=gpus))
            if task.state == "pending":
                task.hosts = [pool[place] for place in places]
            if task.state in OPEN and (work := self._work(task)):
                works.append(work)
        if works:
            counts = ", ".join(str(work.task.ranks) for work in works)
            group.engine.say(f"{self.stage.model}: GPU counts {counts}, from {counted(len(pool), 'healthy node')}")
        group.engine.run(works)
        if pool:
            self._check_efficiency([task for task in group.journal.tasks.values() if task.series == self.series])


def run_scaling(group: NodeGroup) -> None:
    stages = stages_of(group.plan)
    for number, stage in stages:
        twice = sum(other.stage.model == stage.model for other in stages) > 1
        name = f"{stage.model}-stage{number}" if twice else stage.model
        _ScalingStage(group, stage, f"{name}{group.suffix}").run()
