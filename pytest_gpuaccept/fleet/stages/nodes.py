"""The first stage: each node's preflight, and at once its own `pytest --gpuaccept`."""

import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.once import pytest_values
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.fleet.launchers.base import NodeState, Problem, Refused
from pytest_gpuaccept.fleet.running.engine import Engine, Reply, Work
from pytest_gpuaccept.fleet.transport.estimate import ESTIMATE_FILE, ESTIMATE_VARIABLE, Estimate
from pytest_gpuaccept.fleet.transport.input_files import SKU_FOLDER
from pytest_gpuaccept.fleet.transport.order import OUT, OUT_FOLDER, Order
from pytest_gpuaccept.fleet.transport.wire import End
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.folder import RESULT, RunFolder, set_aside
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Record, read_record
from pytest_gpuaccept.record.verdict import EXIT_INTERRUPTED
from pytest_gpuaccept.runs.journal import LAUNCH, NODES, OPEN
from pytest_gpuaccept.runs.reading import read_run
from pytest_gpuaccept.runs.writing import Publisher
from pytest_gpuaccept.spec.plan import IN_FLEET, Plan, burn_in_option

PREFLIGHT_S = 300
_UNKNOWN_LIMIT_S = 8 * 3600
_GRACE_S = 60


def _limit_s(longest_s: float | None) -> float:
    """Far beyond every deadline within the run, DCGM's included, so that the node reports its own hangs."""
    return _UNKNOWN_LIMIT_S if longest_s is None else 5 * longest_s + 1200


def node_limit_s(longest_s: float | None, plan: Plan) -> float:
    """A burn-in keeps to its time. Five times a day would be more than most queues allow."""
    burn_in_s = plan.burn_in_s if plan.has_burn_in else 0
    if longest_s is not None and longest_s > burn_in_s:
        longest_s -= burn_in_s
    return _limit_s(longest_s) + 1.5 * burn_in_s


def patience_s(tasks: list[Task]) -> float:
    """How long a node may take before the others go on without it. Most must have shown what is usual."""
    taken_s = [task.duration_s or 0 for task in tasks if task.state == "completed"]
    still_open = sum(task.state in OPEN for task in tasks)
    return 1.5 * max(taken_s) + _GRACE_S if len(taken_s) > still_open else math.inf


def survey(engine: Engine, hosts: list[str]) -> dict[str, NodeState]:
    """The hosts, as their scheduler sees them."""
    try:
        node_states = engine.launcher.survey(hosts)
    except Refused as refusal:
        raise BadInput(f"the scheduler does not answer: {refusal}") from None
    engine.journal.addresses |= {host: each.address for host, each in node_states.items() if each.address}
    return node_states


def _to_retest_from(file: Path) -> bytes | None:
    """The node's own part of its record. Nothing is carried forward from one that is damaged."""
    if (run := read_run(file)).damage:
        return None
    own = replace(run.record, owed=[failure for failure in run.record.owed if not failure.check.of_fleet])
    return msgspec.json.encode(own) if own.replaces else file.read_bytes()


def _was_cut_off(file: Path) -> bool:
    """Then the node is told of that run, so that its own page says so. It still repeats everything."""
    burn_in = read_run(file).record.burn_in if file.exists() else None
    return bool(burn_in and burn_in.is_cut_off)


@dataclass
class NodeStage:
    engine: Engine
    plan: Plan
    files: dict[str, bytes]  # The user's own.
    on_estimate: Callable[[Estimate, int], None]  # With one node's estimate, and its GPUs.
    _longest_s: float | None = None  # By the first estimate.
    _own_longest_s: dict[str, float] = field(default_factory=dict)  # By host, where nodes of several kinds give theirs.
    _states: dict[str, NodeState] = field(default_factory=dict)

    def __post_init__(self) -> None:
        settings = self.engine.journal.settings
        named = {"plan": settings.plan, "sku": settings.sku, "waivers": settings.waivers}
        among_arguments = pytest_values(settings.pytest_arguments)  # A node would refuse the option twice.
        named = {option: value for option, value in named.items() if f"--gpuaccept-{option}" not in among_arguments}
        arguments = [
            *("-m", "pytest", "--gpuaccept", f"--gpuaccept-out={OUT_FOLDER}", "-q", "-p", "no:cacheprovider"),
            *(f"--gpuaccept-{option}={value}" for option, value in named.items() if value),
            *([burn_in_option(settings.burn_in_s)] if settings.burn_in_s else []),
            *(["--gpuaccept-strict"] if settings.strict else []),
            *settings.checks,
            *settings.pytest_arguments,
        ]
        self._order = Order(0, arguments, self.files, {} if settings.alone else {IN_FLEET: "1"})
        limit_s = min(PREFLIGHT_S, settings.timeout_s or PREFLIGHT_S)
        env = self._order.env | {ESTIMATE_VARIABLE: f"{OUT_FOLDER}/{ESTIMATE_FILE}"}
        self._preflight = Order(limit_s, [*arguments, "--collect-only"], self.files, env)

    @property
    def _is_mixed(self) -> bool:
        """One kind's estimate says nothing of another's. A host without GPUs would set too short a time limit."""
        return self.engine.journal.settings.sku == SKU_FOLDER

    def _home(self, host: str) -> Path:
        """The node's folder, free for a new attempt."""
        (self.engine.folder / NODES).mkdir(exist_ok=True)
        set_aside(self.engine.folder / NODES, [host])
        self.engine.journal.findings.get(host, {}).pop(LAUNCH, None)
        return self.engine.folder / NODES / host

    def _without_a_record(self, task: Task, problem: Problem) -> None:
        """A record of our own, so that the node is incomplete in any report, and no earlier attempt stands for it."""
        [host] = task.hosts
        task.state, task.note = "failed", f"{problem.sentence} {problem.fix}"
        check = check_of(LAUNCH, error("setup", f"No result: {problem.sentence}", problem.fix))
        simulated = self.engine.journal.settings.simulate is not None
        record = Record(node=NodeIdentity(host), plan=self.plan.name, simulated=simulated, checks=[check])
        record.unfinished = None
        Publisher(record, RunFolder.create(self._home(host), host)).finish()

    def _cut_off(self, task: Task, problem: Problem, record: Record) -> None:
        """It went away in its burn-in. Its record stands as it last arrived."""
        [host] = task.hosts
        task.state, task.note = "failed", f"{problem.sentence} {problem.fix}"
        Publisher(record, RunFolder.create(self._home(host), host), is_anothers=True).finish()
        found = error("setup", f"Its burn-in was cut off: {problem.sentence}", problem.fix)
        self.engine.journal.find(host, check_of(LAUNCH, found))

    def _arrive(self, task: Task, reply: Reply) -> None:
        if reply.problem and reply.so_far:
            return self._cut_off(task, reply.problem, reply.so_far)
        if reply.problem or not reply.end:
            return self._without_a_record(task, reply.problem or Problem("it sent nothing", "Try again."))
        try:
            record = read_record(reply.folder / OUT / RESULT)
        except BadInput:
            how = reply.end.cut_short or f"pytest exited with {reply.end.code}"
            what = f"{how}, and left no record: {brief(reply.log[-400:])}"
            return self._without_a_record(task, Problem(what, f"Read the log in {task.folder}."))
        (reply.folder / OUT).rename(self._home(task.hosts[0]))
        return self._with_a_record(task, record, reply.end)

    def _with_a_record(self, task: Task, record: Record, end: End) -> None:
        host = task.hosts[0]
        first = next((check for check in record.findings if check.is_bad), None)
        why = f"{first.id} ({first.cause})" if first else record.unfinished
        task.state, task.note = "completed", ": ".join(filter(None, (record.verdict, why)))
        cut_short = end.cut_short or ("it was interrupted" if end.code == EXIT_INTERRUPTED else None)
        if cut_short or end.code != record.exit_code:
            how = cut_short or f"pytest ended with {end.code}, where its record says {record.exit_code}"
            task.state, task.note = "failed", how
            found = error(
                "setup", f"Its run did not end well: {how}.", f"Read the log in {task.folder}, and try again."
            )
            self.engine.journal.find(host, check_of(LAUNCH, found))
        elif short := self._states[host].shortfall:
            if not record.exit_code:
                task.note = f"incomplete: {short.what}"
            found = error("setup", f"It cannot be accepted: {short.sentence}", short.fix)
            self.engine.journal.find(host, check_of(LAUNCH, found))

    def _node_work(self, task: Task) -> Work:
        longest_s = self._own_longest_s.get(task.hosts[0]) if self._is_mixed else self._longest_s
        limit_s = self.engine.journal.settings.timeout_s or node_limit_s(longest_s, self.plan)
        order = replace(self._order, limit_s=limit_s)
        file = self.engine.folder / NODES / task.hosts[0] / RESULT
        if (task.series == "retest" or _was_cut_off(file)) and (earlier := _to_retest_from(file)):
            order.files = order.files | {f"earlier/{RESULT}": earlier}
            order.arguments = [*order.arguments, "--gpuaccept-retest=earlier"]
        if task.repaired:
            order.arguments = [*order.arguments, f"--gpuaccept-repaired={task.repaired}"]
        return Work(task, order, lambda replies, _: self._arrive(task, replies[task.hosts[0]]))

    def _take_estimate(self, host: str, reply: Reply) -> None:
        if not reply.hello:
            return
        try:
            estimate = msgspec.json.decode((reply.folder / OUT / ESTIMATE_FILE).read_bytes(), type=Estimate)
        except (OSError, msgspec.DecodeError):  # pytest did not start there. The node's own run will say why.
            return
        self._own_longest_s[host] = estimate.longest_s
        if self._longest_s is not None:
            return
        self._longest_s = estimate.longest_s
        if not self._is_mixed:
            self._preflight.arguments, self._preflight.files = [], {}  # The others need only answer.
        self.on_estimate(estimate, self.engine.launcher.gpus_of(host, reply.hello))

    def _preflight_work(self, node_task: Task) -> Work:
        [host], journal = node_task.hosts, self.engine.journal
        task = journal.tasks[f"preflight-{host}"] = Task(f"preflight-{host}", "preflight", [host])

        def on_end(replies: dict[str, Reply], _: str) -> Iterator[Work]:
            reply = replies[host]
            task.state = "failed" if reply.problem else "completed"
            if reply.problem and node_task.state == "pending" and not self.engine.stopping:
                self._without_a_record(node_task, reply.problem)
                self.engine.on_change(node_task)
            elif reply.hello and not reply.problem:
                journal.addresses.setdefault(host, reply.hello.address)
                self._take_estimate(host, reply)
                yield self._node_work(node_task)
            shutil.rmtree(reply.folder, ignore_errors=True)
            del journal.tasks[task.id]  # What it found is in the node's own task.

        return Work(task, self._preflight, on_end)

    def run(self, *, patient: bool) -> None:
        """Unless it is `patient`, the engine may leave the last few nodes behind."""
        tasks = [task for task in self.engine.journal.tasks.values() if task.kind == "node"]
        self._states = survey(self.engine, [task.hosts[0] for task in tasks])
        works = []
        for task in [task for task in tasks if task.state in OPEN]:
            if task.state == "running":
                works.append(self._node_work(task))
            elif problem := self._states[task.hosts[0]].unusable:
                self._without_a_record(task, problem)
                self.engine.on_change(task)
            else:
                works.append(self._preflight_work(task))
        self.engine.run(works, lambda: math.inf if patient else patience_s(tasks))
