"""Launches that are a scheduler's jobs. They outlive the controller, and a later one can adopt them."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_gpuaccept.fleet.launchers.base import Launch, Launcher, LaunchState, NodeState, Refused

SPOOL = "job.out"
JOB_NAME = "gpuaccept"
_ASK_EVERY_S = (1.0, 15.0)  # Just after a submission, and when all has long been quiet.


class JobStatus(NamedTuple):
    state: LaunchState
    reason: str | None = None  # Why it is queued, in the scheduler's own words.
    is_hopeless: bool = False  # The scheduler says that it will never start.


@dataclass
class Scheduler(Launcher):
    """Asks about all of its jobs at once, and seldom."""

    node_states: dict[str, NodeState] = field(default_factory=dict)
    _jobs: dict[str, JobStatus] = field(default_factory=dict)
    _asked: float = 0
    _submitted: float = 0
    has_mpi = True

    def look_up(self, job_ids: Sequence[str]) -> dict[str, JobStatus]:
        """Raises Refused. A job that is not in the answer is left as it was."""
        raise NotImplementedError

    def cancel(self, job_id: str) -> None:
        raise NotImplementedError

    def adopt(self, job_id: str) -> Launch:
        self._jobs[job_id], self._submitted = JobStatus("queued"), time.monotonic()
        return BatchJob(self, job_id)

    def status(self, job_id: str) -> JobStatus:
        now, (soonest_s, latest_s) = time.monotonic(), _ASK_EVERY_S
        if now - self._asked > min(latest_s, max(soonest_s, (now - self._submitted) / 20)):
            with contextlib.suppress(Refused):  # A scheduler that is restarting has not lost the jobs.
                self._jobs |= self.look_up(
                    [name for name, job in self._jobs.items() if job.state != "ended"] or [job_id]
                )
            self._asked = time.monotonic()
        return self._jobs[job_id]


@dataclass
class BatchJob:
    scheduler: Scheduler
    job_id: str

    def status(self) -> JobStatus:
        return self.scheduler.status(self.job_id)

    def progress(self) -> LaunchState:
        return self.status().state

    def ask_to_end(self) -> None:
        with contextlib.suppress(Refused):  # It has just ended, or its time limit will end it.
            self.scheduler.cancel(self.job_id)

    abandon = ask_to_end


def slack_s(hosts: int) -> int:
    """The agents' own limit must come first, so that their files come home. Under PBS they do so one at a time."""
    return 120 + hosts // 4


def wall_time(limit_s: float, hosts: int) -> str:
    minutes, seconds = divmod(int(limit_s + slack_s(hosts)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
