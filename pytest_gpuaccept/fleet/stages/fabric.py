"""Allreduce between nodes: pairs to find what is bad, then ever more nodes to prove the rest."""

from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.text import binary_size, counted
from pytest_gpuaccept.fleet.running.engine import Reply, Work
from pytest_gpuaccept.fleet.stages import jobs, routes
from pytest_gpuaccept.fleet.stages.jobs import NodeGroup, NoResult
from pytest_gpuaccept.fleet.stages.locate import Pair
from pytest_gpuaccept.fleet.stages.pair_findings import SHARED_ACTION, Conclusion, PairFindings
from pytest_gpuaccept.judge.finding import error, not_examined, wrong_answers
from pytest_gpuaccept.judge.measurement import judge, measurement
from pytest_gpuaccept.loads.model import CPU_MESSAGE_BYTES, GPU_MESSAGE_BYTES, Goal, disjoint_rounds
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.model import LINK, Check
from pytest_gpuaccept.rules import nccl_causes
from pytest_gpuaccept.rules.slow_figures import explained
from pytest_gpuaccept.runs.journal import OF_FABRIC, OPEN
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.plan import Plan

_GPU_START_S, _CPU_START_S = 30, 8
_MOST_ROUNDS = 12
_GPU_WEIGHT = 10  # Of the plan's times. Pairs do not start in the same instant, and should still overlap.


def usual_s(plan: Plan, on_gpus: bool) -> float:
    """Of one job."""
    return _GPU_START_S + _GPU_WEIGHT * plan.min_s if on_gpus else _CPU_START_S + plan.min_s


def _metric(group: NodeGroup, nodes: int, route: routes.Route) -> tuple[str, Limit | None]:
    if nodes == 1:
        model = group.sku.model_of(group.any.device_id, group.any.product)
        return "nccl.allreduce.busbw", group.sku.limit("nccl.allreduce.busbw", model)
    return group.any.metric(route.metric), routes.limit_of(route, group, nodes)


def allreduce(group: NodeGroup, task: Task, check_id: str, route: routes.Route = routes.ANY) -> Work:
    members = [group.members[host] for host in task.hosts]
    metric, limit = _metric(group, len(members), route)
    on_gpus, task.ranks = group.any.on_gpus, sum(len(member.slots) for member in members)
    size_bytes = (limit and limit.size_bytes) or (GPU_MESSAGE_BYTES if on_gpus else CPU_MESSAGE_BYTES)
    weight = _GPU_WEIGHT if on_gpus else 1
    goal = Goal(weight * group.plan.min_s, weight * group.plan.max_s, limit.bound if limit else None)

    def judged(replies: dict[str, Reply]) -> Check:
        results = jobs.results_of("allreduce", members, replies)
        if wrong := next((result.wrong for result in results.values() if result.wrong), None):
            raise NoResult(wrong_answers(f"Wrong answers: {wrong}.", "Take it out of service."))
        first, (carrier, problem) = next(iter(results.values())), jobs.transport(members, replies)
        if not problem and (missed := route.missed_in(replies, group.sku)):
            raise NoResult(missed)
        if limit and first.details["size_bytes"] != size_bytes:
            message = f"Its limit is for {binary_size(size_bytes)}, which did not fit into free memory."
            raise NoResult(error("setup", message, "Free the GPUs' memory, or lower the limit's size."))
        if remark := jobs.shared_machine(replies):
            group.journal.checks["fabric.hosts[fleet]"] = group.check("fabric.hosts[fleet]", remark)
        details: dict[str, str | float] = {**first.details, "nodes": len(members), "transport": carrier}
        lacking = jobs.without_gpudirect(replies)
        details |= nccl_causes.gpudirect_details(lacking)
        entry = measurement(metric, first.series["rate"].attempts, limit, details=details)
        task.blamed = problem.blamed if problem else []
        found = explained(
            replace(judge(entry), action=SHARED_ACTION), nccl_causes.no_gpudirect(lacking, group.any.vendor)
        )
        return group.check(check_id, problem.finding if problem else found, measurements=[entry])

    def on_end(replies: dict[str, Reply], _: str) -> None:
        try:
            group.set_result(task, judged(replies))
        except NoResult as no_result:
            task.blamed = no_result.blamed
            group.set_result(task, group.check(check_id, no_result.finding))

    arguments = {"collective": "allreduce", "sweep": [], "size_bytes": size_bytes, "goal": goal}
    limit_s = group.limit_s(usual_s(group.plan, on_gpus))
    order = jobs.ranks_order(members, "collectives:run", arguments, limit_s)
    return Work(task, replace(order, env=route.env), on_end)


class _Pairs:
    def __init__(self, group: NodeGroup) -> None:
        self.group, self.hosts = group, list(group.members)

    @property
    def tasks(self) -> list[Task]:
        every = self.group.journal.tasks.values()
        return [task for task in every if task.kind == "pair" and not self.group.members.keys().isdisjoint(task.hosts)]

    def findings(self) -> PairFindings:
        return PairFindings(self.hosts, self.tasks, self.group.any.vendor)

    def run(self, pairs: Sequence[Pair]) -> None:
        number = 1 + max((task.round for task in self.tasks), default=0)
        for a, b in pairs:
            self.group.engine.add_task(Task(f"pair-{number}-{a}-{b}", "pair", [a, b], round=number))
        if pairs:
            self.group.engine.say(f"fabric, round {number}: {counted(len(pairs), 'pair')}")
        ours = [task for task in self.tasks if self.group.members.keys() >= set(task.hosts) and not task.check]
        route = routes.of_pairs(self.group)
        self.group.engine.run(allreduce(self.group, t, f"fabric.pair[{'+'.join(t.hosts)}]", route) for t in ours)

    def _check(self, check_id: str, conclusion: Conclusion) -> Check:
        check = self.group.check(check_id, conclusion.finding, measurements=conclusion.measurements)
        check.evidence = conclusion.evidence
        return check

    def conclude(self) -> None:
        group, found = self.group, self.findings()
        untested = error("setup", "No pair with it was tested.", "Go on with --resume.")
        for host in self.hosts:
            own = found.of_node(host)
            group.journal.find(host, self._check(OF_FABRIC, own) if own else group.check(OF_FABRIC, untested))
        for pair, conclusion in found.of_links():
            check = self._check(f"{LINK}[{'+'.join(pair)}]", conclusion)
            check.part = " and ".join(pair)
            group.journal.checks[check.id] = check
        if narrow := list(found.of_narrow_passes()):
            check_id = f"fabric.pairs[fleet{group.suffix}]"
            group.journal.checks[check_id] = group.check(check_id, *narrow)


def run_pairs(group: NodeGroup, every_pair: bool, suspects: Sequence[tuple[Check, list[str]]]) -> list[Pair]:
    """Returns the pairs that were slow. The links among the `suspects` are tried too."""
    pairs = _Pairs(group)
    if len(pairs.hosts) == 1 and not pairs.tasks:
        alone = not_examined(
            "fabric", "no other node of the same SKU passed, so it had no partner.", "Test it with one."
        )
        group.journal.find(pairs.hosts[0], group.check(OF_FABRIC, alone))
        return []
    try:
        pairs.run([])  # Those that an earlier controller left.
        if every_pair:
            for numbers in disjoint_rounds(len(pairs.hosts))[::2]:
                named, tried = [(pairs.hosts[a], pairs.hosts[b]) for a, b in numbers], pairs.findings().results.by_host
                pairs.run([(a, b) for a, b in named if b not in tried[a]])
        links = sorted({(ends[0], ends[1]) for check, ends in suspects if check.link_ends})
        for _ in range(_MOST_ROUNDS):
            results = pairs.findings().results
            untried = [(a, b) for a, b in links if results.good >= {a, b} and b not in results.by_host[a]]
            if not (chosen := results.next_round() or untried):
                break
            pairs.run(chosen)
    finally:
        pairs.conclude()
    return pairs.findings().slow()


def sweep_sizes(nodes: int, slots: int) -> list[int]:
    """1, 2, 4 ... and all. One rank alone has nobody to reduce with."""
    sizes = {1 << power for power in range(nodes.bit_length())} | {nodes}
    return sorted(size for size in sizes if size * slots > 1)


def run_sweep(group: NodeGroup) -> None:
    """Each size takes in the nodes of the one before, so they run one at a time."""
    healthy = group.healthy()
    sizes = sweep_sizes(len(healthy), len(group.any.slots)) if len(healthy) > 1 else []
    works = []
    for size in sizes:
        name, hosts = f"{size}{group.suffix}", [member.host for member in healthy[:size]]
        task = group.engine.add_task(Task(f"sweep-{name}", "sweep", hosts, series=f"allreduce{group.suffix}"))
        if task.state == "pending":
            task.hosts = hosts
        if task.state in OPEN:
            works.append(allreduce(group, task, f"fabric.scale[{name}]"))
    if works:
        group.engine.say(f"fabric, sweep: {', '.join(str(len(work.task.hosts)) for work in works)} nodes")
    group.engine.run(works)
