"""Allreduce between nodes: pairs to find what is bad, then ever more nodes to prove the rest."""

from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.core.text import binary_size, counted, figure
from pytest_gpuaccept.fleet.running.engine import Reply, Work
from pytest_gpuaccept.fleet.stages import jobs, routes
from pytest_gpuaccept.fleet.stages.jobs import NodeGroup, NoResult
from pytest_gpuaccept.fleet.stages.locate import Pair, PairResults, Trial
from pytest_gpuaccept.judge.finding import Finding, error, finding_of, not_examined, passed, warning, wrong_answers
from pytest_gpuaccept.judge.measurement import judge, measurement
from pytest_gpuaccept.loads.model import CPU_MESSAGE_BYTES, GPU_MESSAGE_BYTES, Goal, disjoint_rounds
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.model import LINK, SEVERITY, Check, Outcome
from pytest_gpuaccept.runs.journal import OF_FABRIC, OPEN
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.limits import REFERENCE_FAIL, Limit
from pytest_gpuaccept.spec.plan import Plan

_GPU_START_S, _CPU_START_S = 30, 8
_MOST_ROUNDS = 12
_PAIRS_FOR_A_MEDIAN = 4
_CLEARLY_SLOWER = 0.05
_GPU_WEIGHT = 10  # Of the plan's times. Pairs do not start in the same instant, and should still overlap.
_NODE_ACTION = "Read its ports' counters (`ibstat`, `mlxlink`), and have its cables and switch ports examined."
_LINK_ACTION = "Trace the route between them (`ibtracert`), and read the counters of the switches on it."
_SHARED_ACTION = "Look at what the nodes share: the switches' uplinks and routing, and NCCL's settings and topology."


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
        entry = measurement(metric, first.series["rate"].attempts, limit, details=details)
        task.blamed = problem.blamed if problem else []
        found = problem.finding if problem else replace(judge(entry), action=_SHARED_ACTION)
        return group.check(check_id, found, measurements=[entry])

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

    def _findings(self) -> list[tuple[Task, Finding | None]]:
        """Each pair that has ended, with what is wrong. One far below the others is wrong even within its limit."""
        done = [(task, task.check) for task in self.tasks if task.check]
        values = [task.value for task, check in done if task.value and not check.is_bad]
        usual = median(values) if len(values) >= _PAIRS_FOR_A_MEDIAN else 0

        def wrong(task: Task, check: Check) -> Finding | None:
            if check.is_bad:
                return finding_of(check)
            if task.value and task.value < usual * (1 - REFERENCE_FAIL):
                slower = f"{1 - task.value / usual:.0%} slower than the other pairs' {figure(usual)} GB/s"
                return warning("hardware", f"{check.message} It is {slower}.")
            return None

        return [(task, wrong(task, check)) for task, check in done]

    def results(self) -> PairResults:
        trials = [Trial((t.hosts[0], t.hosts[1]), not found, tuple(t.blamed)) for t, found in self._findings()]
        return PairResults(self.hosts, trials)

    def slow(self) -> list[Pair]:
        """The slowest first, with those that passed narrowly, and without those that their own logs explain."""
        tasks = [task for task, found in self._findings() if found or (task.check and task.check.outcome == "warning")]
        slow = sorted((task.value, task.hosts) for task in tasks if task.value and not task.blamed)
        return [(a, b) for _, (a, b) in slow]

    def run(self, pairs: Sequence[Pair]) -> None:
        number = 1 + max((task.round for task in self.tasks), default=0)
        for a, b in pairs:
            self.group.engine.add_task(Task(f"pair-{number}-{a}-{b}", "pair", [a, b], round=number))
        if pairs:
            self.group.engine.say(f"fabric, round {number}: {counted(len(pairs), 'pair')}")
        ours = [task for task in self.tasks if self.group.members.keys() >= set(task.hosts) and not task.check]
        route = routes.of_pairs(self.group)
        self.group.engine.run(allreduce(self.group, t, f"fabric.pair[{'+'.join(t.hosts)}]", route) for t in ours)

    def _like_the_rest(self, wrong: list[tuple[Task, Finding]]) -> float | None:
        """The healthy pairs' rate, if the node reached about that. Then the whole fabric is at its limit."""
        healthy = [task.value for task, found in self._findings() if task.value and not found]
        best = max((task.value or 0 for task, _ in wrong), default=0)
        return median(healthy) if healthy and best > median(healthy) * (1 - _CLEARLY_SLOWER) else None

    def _of_node(self, host: str, results: PairResults, own: list[tuple[Task, Finding | None]]) -> Check:
        def mildest(chosen: list[tuple[Task, Finding]]) -> tuple[Task, Finding]:
            return min(chosen, key=lambda each: SEVERITY[each[1].outcome])

        wrong = [(task, found) for task, found in own if found]
        if direct := [(task, found) for task, found in wrong if host in task.blamed]:
            task, found = direct[0]
        elif host in results.good:
            task = max((task for task, found in own if not found), key=lambda task: task.value or 0)
            found = passed(f"{figure(task.value or 0)} GB/s with {fold(set(task.hosts) - {host})}.")
        elif host in results.bad and (usual := self._like_the_rest(wrong)):
            task, found = mildest(wrong)
            message = f"Undecided: it misses its limit, but healthy pairs also reach only {figure(usual)} GB/s. "
            found = error("hardware", message + found.message, _SHARED_ACTION)
        elif host in results.bad:
            good_partners = results.good_partners(host)
            task, found = mildest([each for each in wrong if set(each[0].hosts) & set(good_partners)])
            message = f"It fails with {fold(good_partners)}, which pass with other nodes. {found.message}"
            found = replace(found, message=message, action=_NODE_ACTION if task.value else found.action)
        elif wrong:
            task, found = mildest(wrong)
            partners = fold(results.by_host[host])
            message = f"Undecided: it fails with {partners}, and had too few healthy partners to find the cause. "
            outcome: Outcome = "error" if found.is_bad else "warning"
            action = f"Test it among more nodes. {found.action}"
            found = replace(found, outcome=outcome, message=message + found.message, action=action)
        else:
            return self.group.check(OF_FABRIC, error("setup", "No pair with it was tested.", "Go on with --resume."))
        check = self.group.check(OF_FABRIC, found, measurements=task.check.measurements if task.check else [])
        check.evidence = [task.folder for task, found in own if task.folder and (found or not check.is_bad)][:8]
        return check

    def _of_link(self, pair: Pair, found: Finding) -> None:
        tries = [task for task in self.tasks if {*task.hosts} == {*pair}]
        slowest = min(tries, key=lambda task: task.value or 0).check
        check_id, measurements = f"{LINK}[{'+'.join(pair)}]", slowest.measurements if slowest else []
        check = self.group.check(check_id, found, measurements=measurements)
        check.part, check.evidence = " and ".join(pair), [task.folder for task in tries if task.folder]
        self.group.journal.checks[check.id] = check

    def conclude(self) -> None:
        results, findings, journal = self.results(), self._findings(), self.group.journal
        by_host: dict[str, list[tuple[Task, Finding | None]]] = {host: [] for host in self.hosts}
        for task, found in findings:
            for host in by_host.keys() & task.hosts:
                by_host[host].append((task, found))
        for host, own in by_host.items():
            journal.find(host, self._of_node(host, results, own))
        of_pair = {frozenset(task.hosts): found for task, found in findings if found}
        lasting = {  # Wrong answers and uncorrectable errors, as against a rate.
            frozenset(task.hosts): found
            for task, found in findings
            if found and (found.outcome, found.cause) == ("failed", "hardware") and not task.value
        }
        for pair in results.bad_links:
            found = of_pair[frozenset(pair)]
            message = f"The link is at fault: both pass with other nodes, and fail with each other. {found.message}"
            action = _LINK_ACTION if found.cause == "hardware" else found.action
            self._of_link(pair, replace(found, message=message, action=action))
        for pair in results.doubtful_links:
            message = f"Undecided: they failed once, and were not tried again. {of_pair[frozenset(pair)].message}"
            self._of_link(pair, error("setup", message, "Run `gpuaccept fleet retest`."))
        for pair in results.flaky_links:
            found = of_pair[frozenset(pair)]
            if corrupt := lasting.get(frozenset(pair)):
                message = f"It happened once, and a good second try does not undo that. {corrupt.message}"
                action = "Run the burn-in plan on both, then retest."
                self._of_link(pair, replace(corrupt, message=message, action=action))
            else:
                message = f"Flaky: they failed once, and passed when tried again. {found.message}"
                flaky = warning(found.cause or "hardware", message, _LINK_ACTION)
                self._of_link(pair, replace(flaky, wrong_answers=found.wrong_answers, no_result=found.no_result))
        marginal = [task for task, found in findings if not found and task.check and task.check.outcome == "warning"]
        if marginal and (first := marginal[0].check):
            message = (
                f"{counted(len(marginal), 'pair')} passed narrowly, such as {fold(marginal[0].hosts)}: {first.message}"
            )
            check_id = f"fabric.pairs[fleet{self.group.suffix}]"
            journal.checks[check_id] = self.group.check(check_id, warning("hardware", message, _SHARED_ACTION))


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
        for numbers in disjoint_rounds(len(pairs.hosts))[::2] if every_pair else ():
            named, tried = [(pairs.hosts[a], pairs.hosts[b]) for a, b in numbers], pairs.results().by_host
            pairs.run([(a, b) for a, b in named if b not in tried[a]])
        links = sorted({(ends[0], ends[1]) for check, ends in suspects if check.link_ends})
        for _ in range(_MOST_ROUNDS):
            results = pairs.results()
            untried = [(a, b) for a, b in links if results.good >= {a, b} and b not in results.by_host[a]]
            if not (chosen := results.next_round() or untried):
                break
            pairs.run(chosen)
    finally:
        pairs.conclude()
    return pairs.slow()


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
