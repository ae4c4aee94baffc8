"""Runs tasks side by side on disjoint nodes, each under its deadlines, and keeps the journal."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuaccept.core.secrets import redact
from pytest_gpuaccept.core.signals import handle_stop_signals
from pytest_gpuaccept.core.text import brief, duration, printable
from pytest_gpuaccept.fleet.launchers.base import Launch, Launcher, Problem, Refused
from pytest_gpuaccept.fleet.launchers.batch import BatchJob, slack_s
from pytest_gpuaccept.fleet.running import progress
from pytest_gpuaccept.fleet.running.control import EVERYTHING, Request, save_journal, take_requests
from pytest_gpuaccept.fleet.running.no_answer import problem_with
from pytest_gpuaccept.fleet.transport.order import LOG, MpiOrder, Order
from pytest_gpuaccept.fleet.transport.wire import End, Hello, Listener
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.folder import new_folder
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.record.verdict import EXIT_INTERRUPTED
from pytest_gpuaccept.runs.journal import OPEN, TASKS, Journal
from pytest_gpuaccept.spec.hosts import fold

_TICK_S, _SAVE_EVERY_S = 0.05, 0.2
_SILENCE_S = 90  # An agent speaks every few seconds.
_ENDING_S = 25  # For a node to end its work and send what it has.
_PARTNER_S = 5  # For the other ranks to say what they saw.
_SURVEY_EVERY_S = 15
_LATE_OUTPUT_S = 3  # A network file system shows a job's output a little after its end.
_PASS_ON = "Pass what the site requires, such as a queue or an account, with --site-arg."


class Interrupted(Exception):
    """The whole run was stopped, and its tasks have ended."""


@dataclass
class Reply:
    """What came back from one host: its files, or why there are none."""

    folder: Path
    hello: Hello | None = None
    end: End | None = None
    problem: Problem | None = None
    so_far: Record | None = None  # With a problem: what had arrived of its burn-in.
    never_started: bool = False  # The problem is that the scheduler or the node would not start the work.
    was_stopped: bool = False  # On the user's request.

    @property
    def log(self) -> str:
        return (self.folder / LOG).read_text("utf-8", "replace") if (self.folder / LOG).exists() else ""


@dataclass
class Work:
    """`on_end` gets the replies and the launcher's own output. It sets the task's state, and may add more work."""

    task: Task
    order: Order | MpiOrder
    on_end: Callable[[dict[str, Reply], str], Iterable["Work"] | None]


@dataclass
class _Active:
    work: Work
    launch: Launch | None
    folder: Path
    listener: Listener
    since: float = field(default_factory=time.monotonic)  # Of being queued, then of running.
    submitted: float = field(default_factory=time.monotonic)
    is_running: bool = False
    ends: float = math.inf
    partner_failed: float | None = None
    given_up: str | None = None
    request: Request | None = None
    refusal: Problem | None = None
    queued_for: str | None = None  # The scheduler's reason.

    def end(self, within_s: float) -> None:
        self.ends = min(self.ends, time.monotonic() + within_s)
        if self.launch:
            self.launch.ask_to_end()

    def end_after_its_partner(self, now: float) -> None:
        """The job has failed on one of its nodes."""
        self.partner_failed = self.partner_failed or now
        if now - self.partner_failed > _PARTNER_S and not self.given_up:
            self.given_up = "it was ended, because the job had failed on another node"
            self.end(_ENDING_S)  # In good order, so that the others' logs arrive.


def _ran_to_its_end(listener: Listener) -> bool:
    """A scheduler signals all of a job's processes, so the work may end before its agent has heard of that."""
    ends = [said.end for said in listener.outputs.values()]
    return all(end and not end.cut_short and end.code >= 0 and end.code != EXIT_INTERRUPTED for end in ends)


@dataclass(repr=False)  # `signal` makes the repr of a handler that it replaces, which would spell the whole journal.
class Engine:
    launcher: Launcher
    journal: Journal
    folder: Path
    on_change: Callable[[Task | None], None] = lambda task: None  # With a task that has ended, or at every tick.
    say: Callable[[str], None] = progress.say
    stopping: bool = False
    left_behind: set[str] = field(default_factory=set)  # Hosts whose tasks go on, and are not waited for.
    _cut_off: set[str] = field(default_factory=set)  # Hosts whose last agent may still be ending its load.
    _waiting: list[Work] = field(default_factory=list)
    _active: dict[str, _Active] = field(default_factory=dict)
    _reasons_said: set[str] = field(default_factory=set)
    _surveyed: float = field(default_factory=time.monotonic)

    def add_task(self, task: Task) -> Task:
        """The journal's task of that id, or else this one."""
        return self.journal.tasks.setdefault(task.id, task)

    def _start(self, work: Work) -> _Active:
        task = work.task
        if task.state == "running" and task.folder:  # An earlier controller started it, and it may have finished.
            folder = self.folder / task.folder
            adopted = self.launcher.adopt(task.job_id) if task.job_id else None
            (listener := Listener(task.hosts, folder)).catch_up()
            if adopted or _ran_to_its_end(listener):
                return _Active(work, adopted, folder, listener)
            self._tidy(folder, listener)
        (self.folder / TASKS).mkdir(exist_ok=True)
        folder = new_folder(self.folder / TASKS, task.id[:200])
        active = _Active(work, None, folder, Listener(task.hosts, folder))
        if isinstance(work.order, Order):
            work.order.waits_for_lock = not self._cut_off.isdisjoint(task.hosts)
        try:
            active.launch = self.launcher.start(task.hosts, work.order, folder)
        except Refused as refusal:
            active.refusal = Problem(f"its job was refused ({refusal})", _PASS_ON)
        task.state, task.note, task.folder = "running", "", f"{TASKS}/{folder.name}"
        task.job_id = active.launch.job_id if active.launch else None
        if task.job_id:
            save_journal(self.journal, self.folder)  # A job that the journal does not know could never be stopped.
        return active

    def _follow_in_queue(self, active: _Active, job: BatchJob) -> None:
        """Says each of the scheduler's reasons once. Gives up a job that cannot start, or has waited for too long."""
        status, timeout_s = job.status(), self.journal.settings.queue_timeout_s
        reason = active.queued_for = printable(brief(status.reason, 300)) if status.reason else active.queued_for
        if reason and reason not in self._reasons_said:
            self._reasons_said.add(reason)
            self.say(f"  the job for {brief(fold(active.work.task.hosts), 80)} is queued ({reason})")
        if status.is_hopeless:
            active.refusal = Problem(f"its job cannot start ({reason})", _PASS_ON)
        elif time.monotonic() - active.submitted > timeout_s:
            what = f"its job was still queued after {duration(timeout_s)} ({reason or 'no reason given'})"
            active.refusal = Problem(what, f"If the node is only busy, raise --queue-timeout. {_PASS_ON}")
        if active.refusal:
            active.end(0)

    def _note(self, task: Task, note: str) -> None:
        """`fleet status` lists no preflight, so the node's own task says what that waits for."""
        task.note = note
        own = self.journal.tasks.get(f"node-{task.hosts[0]}")
        if task.kind == "preflight" and own and own.state == "pending":
            own.note = note

    def _overdue(self, active: _Active) -> str | None:
        now, limit_s = time.monotonic(), active.work.order.limit_s
        if not active.is_running:
            waited_s = self.journal.settings.queue_timeout_s
            return f"its job was still queued after {duration(waited_s)}" if now - active.since > waited_s else None
        hosts = len(active.work.task.hosts)
        ending_s = slack_s(hosts) if active.work.task.job_id and hosts > 1 else _ENDING_S
        if now - active.since > limit_s + min(ending_s, limit_s):
            return f"it hangs: it had not finished after {duration(limit_s)}"
        if isinstance(active.work.order, Order) and not active.work.task.job_id:
            for host, said in active.listener.outputs.items():
                if not said.end and now - max(said.heard, active.since) > _SILENCE_S:
                    return f"it hangs: {host} has been silent for {duration(_SILENCE_S)}"
        return None

    def _give_up_if_overdue(self, active: _Active) -> None:
        if why := self._overdue(active):
            lost = self._lost_nodes([active]) if active.work.task.job_id else {}
            active.given_up = "; ".join([why, *(problem.what for problem in lost.values())])
            active.end(0)

    def _follow(self, active: _Active, now: float, *, is_running: bool) -> None:
        if active.is_running != is_running:  # PBS queues a job again that a node could not start.
            active.is_running, active.since = is_running, now
        if is_running:
            self._note(active.work.task, "")
            return
        if isinstance(active.launch, BatchJob) and not active.refusal:
            self._follow_in_queue(active, active.launch)
        self._note(active.work.task, f"queued, {active.queued_for}" if active.queued_for else "queued")

    def _has_ended(self, active: _Active) -> bool:
        state = active.launch.progress() if active.launch else "ended"
        active.listener.catch_up()
        now, outputs = time.monotonic(), active.listener.outputs.values()
        self._follow(active, now, is_running=state != "queued")
        if all(said.end or said.trouble for said in outputs):
            return True
        if state == "ended":
            active.ends = min(active.ends, now + _LATE_OUTPUT_S if active.work.task.job_id else now)
        elif any(said.trouble or (said.end and said.end.code) for said in outputs):
            active.end_after_its_partner(now)
        elif not active.request and not active.given_up:
            self._give_up_if_overdue(active)
        return now >= active.ends

    def _tidy(self, folder: Path, listener: Listener) -> str:
        """Keeps what the launcher itself printed, and returns it."""
        output = printable(redact("\n".join(listener.other_lines).strip()))
        for spool in folder.glob("*.out"):
            spool.unlink()
        if output:
            (folder / "launcher.txt").write_text(output + "\n", "utf-8")
        return output

    def _unpack(self, active: _Active) -> tuple[dict[str, Reply], str]:
        """The replies by host, and the launcher's own output."""
        hosts, outputs = active.work.task.hosts, active.listener.outputs
        missing = [host for host in hosts if not outputs[host].unpack(active.folder / host)]
        output = self._tidy(active.folder, active.listener)
        replies = {host: Reply(active.folder / host, said.hello, said.end) for host, said in outputs.items()}
        for host in missing:
            reply, said = replies[host], outputs[host]
            reply.problem = active.refusal or problem_with(host, said, output, self.launcher, active.given_up)
            reply.so_far = said.so_far.record()
            reply.never_started = bool(said.trouble or (active.refusal and not active.request))
        return replies, output

    def _collect(self, active: _Active) -> Iterable[Work]:
        task, listener = active.work.task, active.listener
        whole = all(said.end for said in listener.outputs.values())
        if active.launch and not (whole and task.job_id):
            self._release(active.launch, 1 if whole else 0)
        listener.catch_up(to_the_end=True)
        self._cut_off -= set(task.hosts)
        self._cut_off |= {host for host, said in listener.outputs.items() if not (said.end or said.trouble)}
        replies, output = self._unpack(active)
        was_stopped = bool(active.request) and not _ran_to_its_end(listener)
        for reply in replies.values():
            reply.was_stopped = was_stopped
        task.duration_s = round(time.monotonic() - active.since, 1)
        self._note(task, "")
        more = list(active.work.on_end(replies, output) or ())
        if active.request and was_stopped:
            task.state, task.note, task.check = active.request, "", None
        with contextlib.suppress(OSError):
            active.folder.rmdir()
            task.folder = None
        self.on_change(task)
        return more

    def _release(self, launch: Launch, wait_s: float) -> None:
        until = time.monotonic() + wait_s
        while time.monotonic() < until and launch.progress() != "ended":
            time.sleep(0.01)
        launch.abandon()

    def _apply_requests(self) -> None:
        requests = take_requests(self.folder)
        self.stopping |= requests.pop(EVERYTHING, None) is not None
        if self.stopping:
            for name in self._active:
                requests.setdefault(name, "stopped")
        for name, state in requests.items():
            if (active := self._active.get(name)) and active.request != state:
                active.request = state
                active.refusal = Problem(f"its task was {state}", "Go on with --resume, or retest it.")
                active.end(_ENDING_S if active.is_running else 0)
            elif not active and (task := self.journal.tasks.get(name)) and task.state in ("pending", "stopped"):
                task.state = state
                self.on_change(task)
                save_journal(self.journal, self.folder)

    def _lost_nodes(self, jobs: list[_Active]) -> dict[str, Problem]:
        """By task, for those that have a node which their scheduler can no longer use."""
        try:
            node_states = self.launcher.survey([host for each in jobs for host in each.work.task.hosts])
        except Refused:
            return {}
        lost = {}
        for task in (each.work.task for each in jobs):
            for host in task.hosts:
                if problem := node_states[host].unusable:
                    what = problem.what if len(task.hosts) == 1 else f"it needs {host}, and {problem.what}"
                    lost[task.id] = Problem(what, problem.fix)
        return lost

    def _drop_jobs_for_lost_nodes(self) -> None:
        """A job for a node that has gone down since would wait in the queue for good."""
        queued = [each for each in self._active.values() if each.work.task.job_id and not each.is_running]
        if queued and time.monotonic() - self._surveyed > _SURVEY_EVERY_S:
            for name, problem in self._lost_nodes(queued).items():
                self._active[name].refusal = problem
                self._active[name].end(0)
            self._surveyed = time.monotonic()

    def _start_what_fits(self, fanout: float) -> None:
        busy = {host for active in self._active.values() for host in active.work.task.hosts}
        left = []
        for work in self._waiting:
            if work.task.state not in OPEN or (self.stopping and not work.task.job_id):
                continue
            if len(self._active) < fanout and busy.isdisjoint(work.task.hosts):
                self._active[work.task.id] = self._start(work)
                busy.update(work.task.hosts)
            else:
                left.append(work)
        self._waiting = left

    def _is_awaited(self, work: Work) -> bool:
        return self.stopping or self.left_behind.isdisjoint(work.task.hosts)

    def _leave_behind(self, patience_s: Callable[[], float]) -> None:
        if self._active and not self._waiting:
            youngest = max(active.since for active in self._active.values())
            if time.monotonic() - youngest > patience_s():
                self.left_behind.update(host for active in self._active.values() for host in active.work.task.hosts)

    def _states(self) -> list[tuple[str, bool, str | None]]:
        """What the journal shows of the active tasks."""
        return [(name, each.is_running, each.queued_for) for name, each in self._active.items()]

    def run(
        self, works: Iterable[Work], patience_s: Callable[[], float] = lambda: math.inf, *, all_at_once: bool = False
    ) -> None:
        """Returns when all have ended, or the rest have outlasted `patience_s`. Those go on during later calls.

        Tasks that had ended before are not done again. Only --fanout limits `all_at_once`. Raises Interrupted.
        """
        fanout = self.journal.settings.fanout or (math.inf if all_at_once else self.launcher.fanout)
        self._waiting += works
        saved, unsaved = 0.0, True
        while any(map(self._is_awaited, [*self._waiting, *(active.work for active in self._active.values())])):
            self._apply_requests()
            self._drop_jobs_for_lost_nodes()
            before = self._states()
            self._start_what_fits(fanout)
            ended = [name for name, active in self._active.items() if self._has_ended(active)]
            for name in ended:
                self._waiting[:0] = self._collect(self._active.pop(name))
            unsaved |= bool(ended) or before != self._states()
            if unsaved and time.monotonic() - saved > _SAVE_EVERY_S:
                save_journal(self.journal, self.folder)
                saved, unsaved = time.monotonic(), False
            self._leave_behind(patience_s)
            self.on_change(None)
            time.sleep(0 if ended else _TICK_S)
        for task in self.journal.tasks.values():
            if self.stopping and task.state == "pending":
                task.state = "stopped"
        save_journal(self.journal, self.folder)
        if self.stopping:
            raise Interrupted

    def catch_up(self) -> None:
        """Waits for those that were left behind."""
        self.left_behind.clear()
        self.run([])

    def _on_signal(self, *_: object) -> None:
        """The first Ctrl-C ends the tasks in good order. The second does not wait."""
        if self.stopping:
            raise KeyboardInterrupt
        self.stopping = True

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """Signals stop the run. At the end, whatever still runs is given up."""
        with handle_stop_signals(self._on_signal):
            try:
                yield
            finally:
                while self._active:
                    if launch := self._active.popitem()[1].launch:
                        launch.abandon()
                self.launcher.close()
