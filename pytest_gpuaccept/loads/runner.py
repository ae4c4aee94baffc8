"""Runs jobs in worker processes, under deadlines."""

import os
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.children import READY, Call, Failure, Worker
from pytest_gpuaccept.core.vendor import Vendor
from pytest_gpuaccept.loads.model import Answer, Job, Placement, Tick

_TICK_S = 0.05
_GROUP_GRACE_S = 3  # For the other ranks to say what they saw.
# These would change what is measured, and the result would be blamed on the hardware.
MISLEADING = (
    "NCCL_DEBUG_FILE",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    # With these, torch sleeps after each collective, or checks it.
    "TORCH_NCCL_BLOCKING_WAIT",
    "NCCL_BLOCKING_WAIT",
    "TORCH_NCCL_NAN_CHECK",
    "TORCH_DISTRIBUTED_DEBUG",
    # With these, the ranks of a NUMA node all run on its first core.
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
)


def for_measuring(environ: Mapping[str, str], vendor: Vendor) -> dict[str, str]:
    return {key: value for key, value in environ.items() if key not in (*MISLEADING, *vendor.misleading)}


@dataclass
class _Batch:
    jobs: Sequence[Job]
    workers: list[Worker]
    ends: list[float]
    answers: dict[int, Answer] = field(default_factory=dict)
    waiting: set[int] = field(default_factory=set)
    timed: set[int] = field(default_factory=set)

    @property
    def pending(self) -> list[int]:
        return [n for n in range(len(self.jobs)) if n not in self.answers]

    def _group_of(self, n: int) -> list[int]:
        group = self.jobs[n].group
        return [other for other, job in enumerate(self.jobs) if group and job.group == group]

    def _settle(self, n: int, answer: Answer) -> None:
        self.answers[n] = answer if isinstance(answer, Failure) else replace(answer, log=self.workers[n].output())
        if isinstance(answer, Failure):
            self.workers[n].close()  # After an error of the GPU the process is of no more use.
            for other in self._group_of(n):
                self.ends[other] = min(self.ends[other], time.monotonic() + _GROUP_GRACE_S)

    def advance(self) -> None:
        readable = wait([self.workers[n].connection for n in self.pending], _TICK_S)
        for n in self.pending:
            worker, now = self.workers[n], time.monotonic()
            others = [self.answers.get(other) for other in self._group_of(n)]
            abandoned = any(isinstance(other, Failure) and other.kind != "hung" for other in others)
            if worker.connection in readable:
                if (answer := worker.receive()) == READY:
                    self.waiting.add(n)
                else:
                    self._settle(n, answer)
            elif now > self.ends[n] and abandoned:
                self._settle(n, Failure("abandoned", "another rank failed"))
            elif now > self.ends[n] and n not in self.waiting:
                self._settle(n, worker.give_up(self.jobs[n].deadline_s))
        # A job that waits for a sibling that hangs is not the one at fault: its time starts again.
        if self.waiting and self.waiting >= set(self.pending):
            for n in self.pending:
                self.ends[n] = time.monotonic() + self.jobs[n].deadline_s
                if any(isinstance(self.answers.get(other), Failure) for other in self._group_of(n)):
                    self._settle(n, Failure("abandoned", "another rank failed"))
                else:
                    self.workers[n].send(READY)
            self.timed |= self.waiting
            self.waiting.clear()


class ProcessRunner:
    def __init__(self, environ: Mapping[str, str], logs: Path, vendor: Vendor) -> None:
        self._environ = for_measuring(environ, vendor)
        self._logs, self._vendor = logs, vendor
        self._workers: dict[Placement, Worker] = {}
        self._begun: dict[Placement, tuple[str, Worker]] = {}  # With the load that it is at.

    def _worker(self, placement: Placement) -> Worker:
        if placement not in self._workers or not self._workers[placement].alive:
            threads = str(1 if placement.gpu else len(placement.cpus) or len(os.sched_getaffinity(0)))
            env = {
                # Every rank is on this node, so they meet on loopback unless the image says otherwise.
                "NCCL_SOCKET_IFNAME": "lo",
                **self._environ,
                "GLOO_SOCKET_IFNAME": "lo",
                **self._vendor.showing(placement.visible),
                "NCCL_DEBUG": "INFO",
                "NCCL_DEBUG_FILE": "",  # Unset, that of nccl.conf would count, and take the log away.
                "NCCL_DEBUG_SUBSYS": "INIT,ENV",
                "OMP_NUM_THREADS": threads,
                "MKL_NUM_THREADS": threads,
                **dict(placement.env),
            }
            setup = Call(f"{__package__}.binding:bind", {"cpus": placement.cpus, "numa_node": placement.numa_node})
            self._workers[placement] = Worker(env, self._logs / f"load-{placement.name}.log", setup)
        return self._workers[placement]

    def generation(self, placements: Iterable[Placement]) -> str:
        return uuid.uuid5(uuid.NAMESPACE_OID, " ".join(self._worker(each).id for each in placements)).hex

    def begin(self, job: Job) -> None:
        if job.placement in self._begun:  # Nobody has collected that job, and its answer must not pass for this one's.
            self.close([job.placement])
        worker = self._worker(job.placement)
        worker.send(Call(job.load if "." in job.load else f"{__package__}.{job.load}", job.arguments))
        self._begun[job.placement] = job.load, worker

    def run(self, jobs: Sequence[Job], tick: Tick) -> list[Answer]:
        for job in jobs:
            if job.placement not in self._begun or self._begun[job.placement][0] != job.load:
                self.begin(job)
        workers = [self._begun.pop(job.placement)[1] for job in jobs]
        batch = _Batch(jobs, workers, [time.monotonic() + job.deadline_s for job in jobs])
        told: list[Job] = []
        next_tick = 0.0
        try:
            while batch.pending:
                batch.advance()
                timed = [jobs[n] for n in batch.pending if n in batch.timed]
                # Copies wait for each other a hundred times a second, and must not wait for a reading each time.
                if timed != told or time.monotonic() >= next_tick:
                    tick(timed)
                    told, next_tick = timed, time.monotonic() + _TICK_S
        finally:
            self.close(jobs[n].placement for n in batch.pending)
        return [batch.answers[n] for n in range(len(jobs))]

    def close(self, placements: Iterable[Placement] | None = None) -> None:
        for placement in list(self._workers if placements is None else placements):
            self._begun.pop(placement, None)
            if worker := self._workers.pop(placement, None):
                worker.close()
