"""Slurm: steps of the allocation that we are in, or else a job for each task."""

import contextlib
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuaccept.fleet.launchers.base import Launch, NodeState, Problem, Refused, ask, require
from pytest_gpuaccept.fleet.launchers.batch import JOB_NAME, SPOOL, JobStatus, Scheduler, wall_time
from pytest_gpuaccept.fleet.launchers.direct import Child, DirectLaunch
from pytest_gpuaccept.fleet.transport.order import HOST_VARIABLE, LOCAL_RANK, MpiOrder, Order
from pytest_gpuaccept.spec.hosts import expand

_UNUSABLE = r"DRAIN|\bDOWN|FAIL|INVAL|FUTURE"  # A cloud's node may be POWERING_DOWN or POWERED_DOWN, and still serve.
# srun takes these from the allocation. They count GPUs for the whole job or for each of its tasks, and fit no step.
_OF_THE_JOB = ("GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK", "NTASKS_PER_GPU")
_BINDINGS = ("GPU_BIND", "TRES_BIND")
# With any of these, srun ignores --whole and grants a step only that many CPUs. Each release reads some of them.
_CPU_COUNTS = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_CPUS_PER_GPU")
_QUEUED = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD")
_NAMED = f'export {HOST_VARIABLE}="$SLURMD_NODENAME"\n'
_PLACED = f"{_NAMED}{LOCAL_RANK}=$SLURM_LOCALID"


def _literally(path: Path) -> str:
    """Slurm reads a file's whole path as a pattern. With a backslash in it, it only drops those that stand alone."""
    return str(path).replace("\\", "\\\\") if "\\" in str(path) else str(path).replace("%", "%%")


def _gpus_in(gres: str) -> int:
    return sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,(]+)*:(\d+)(?=[(,]|$)", gres)))


def _granted_gpus() -> dict[str, int]:
    """Of the allocation that we are in, by host."""
    details = ask("scontrol", "--details", "show", "job", os.environ["SLURM_JOB_ID"])
    lines = re.findall(r"^\s+Nodes=(\S+) .*\bGRES=(\S*)", details, re.MULTILINE)
    return {host: _gpus_in(gres) for hosts, gres in lines for host in expand(hosts)}


def _node_state(text: str) -> NodeState:
    def value(key: str) -> str:
        found = re.search(rf"\b{key}=(\S*)", text)
        return found[1] if found else ""

    noted = re.search(r"^\s*Reason=(.*)$", text, re.MULTILINE)
    name, state, reason = value("NodeName"), value("State"), noted[1].strip() if noted else None
    unusable = None
    if re.search(_UNUSABLE, state) or (re.search(r"NOT_RESPONDING|\*", state) and "POWER" not in state):
        unusable = Problem(
            f"it is {'drained' if 'DRAIN' in state else 'down'} in Slurm ({state}: {reason or 'no reason given'})",
            f"Test it with --via ssh. Whoever took it out can run `scontrol update NodeName={name} State=RESUME`.",
        )
    gpus, taken_out = _gpus_in(value("Gres")), bool(re.search(r"DRAIN|FAIL|\bDOWN", state))
    return NodeState(unusable, reason, value("NodeAddr") or None, int(value("CPUTot") or 0), gpus, taken_out)


def read_node_states(hosts: Sequence[str]) -> dict[str, NodeState]:
    # Asked by name, scontrol would stop at the first that it does not know.
    entries = re.split(r"^(?=NodeName=)", ask("scontrol", "--all", "show", "nodes"), flags=re.MULTILINE)
    known = {entry.split()[0].removeprefix("NodeName="): entry for entry in entries if entry.strip()}
    unknown = NodeState(Problem("Slurm does not know it", "Spell it as `sinfo -N` does."))
    return {host: _node_state(known[host]) if host in known else unknown for host in hosts}


def _job_status(state: str, reason: str) -> JobStatus:
    if state not in _QUEUED:
        return JobStatus("running")
    return JobStatus("queued", None if reason == "None" else f"Slurm: {reason}")


@dataclass
class Slurm(Scheduler):
    _granted: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require("srun", "sbatch", "squeue", "scancel", "scontrol", option="--via slurm")

    @staticmethod
    def hosts_of_this_job() -> str | None:
        return os.environ.get("SLURM_JOB_NODELIST") if "SLURM_JOB_ID" in os.environ else None

    def survey(self, hosts: Sequence[str]) -> dict[str, NodeState]:
        self.node_states |= read_node_states(hosts)
        granted = set(expand(listed)) if (listed := self.hosts_of_this_job()) else set(hosts)
        self._granted = _granted_gpus() if listed else {}
        outside = Problem("it is not in this allocation", "Allocate it too, or run outside the allocation.")
        return {host: self.node_states[host] if host in granted else NodeState(outside) for host in hosts}

    def _step(self, hosts: Sequence[str], order: Order | MpiOrder) -> list[str]:
        each = order.ranks_per_node if isinstance(order, MpiOrder) else 1
        return [
            *("env", *(f"--unset={name}" for name in _CPU_COUNTS), "srun"),
            f"--job-name={JOB_NAME}",
            f"--nodelist={','.join(hosts)}",
            f"--nodes={len(hosts)}",
            f"--ntasks={each * len(hosts)}",
            f"--ntasks-per-node={each}",
            "--overlap",
            "--export=ALL",
            "--kill-on-bad-exit=1",
            # An agent needs the whole node, and no MPI.
            *(() if isinstance(order, MpiOrder) else ("--whole", "--cpu-bind=none", "--mpi=none")),
        ]

    def _gres(self, gpus: int) -> list[str]:
        asks_for_gpus = any(re.match(r"--gres|--gpus|-G", word) for word in self.site_arguments)
        return [f"--gres=gpu:{gpus}"] if gpus and not asks_for_gpus else []

    def _as_step(self, hosts: Sequence[str], order: Order | MpiOrder, folder: Path) -> Launch:
        gres = self._gres(min(self._granted.get(host, 0) for host in hosts))
        without = ["env", *(f"--unset=SLURM_{name}" for name in (*_OF_THE_JOB, *_BINDINGS))] if gres else []
        step = [*without, *self._step(hosts, order), *gres, *self.site_arguments]
        if isinstance(order, MpiOrder):
            return DirectLaunch([Child([*step, *self.shell.mpi_rank(order, _PLACED)], "", folder / SPOOL)])
        script = _NAMED + self.shell.script(order, watch_stdin=True)
        return DirectLaunch([Child([*step, "bash", "-s"], script, folder / SPOOL)])

    def start(self, hosts: Sequence[str], order: Order | MpiOrder, folder: Path) -> Launch:
        if self.hosts_of_this_job():
            return self._as_step(hosts, order, folder)
        step = self._step(hosts, order)
        if isinstance(order, MpiOrder):
            body = f"exec {shlex.join([*step, *self.shell.mpi_rank(order, _PLACED)])}"
        else:
            script = _NAMED + self.shell.script(order, watch_stdin=False)
            body = f"printf %s {shlex.quote(script)} | {shlex.join(step)} bash -s"
        options = [
            *(word for word in step if word.startswith(("--job-name", "--node", "--ntasks"))),
            *("--parsable", "--exclusive", "--mem=0", "--no-requeue"),
            f"--output={_literally(folder.absolute() / SPOOL)}",
            f"--time={wall_time(order.limit_s, len(hosts))}",
            *self._gres(min(self.node_states[host].gpus for host in hosts)),
        ]
        answer = ask("sbatch", *options, *self.site_arguments, script=f"#!/bin/bash\n{body}\n", cwd=folder)
        if not (submitted := re.search(r"^(\d+)(;\S+)?\s*$", answer, re.MULTILINE)):
            raise Refused(f"sbatch gave no job id: {answer}")
        return self.adopt(submitted[1])

    def look_up(self, job_ids: Sequence[str]) -> dict[str, JobStatus]:
        # Asked by id, squeue fails once it has forgotten the job.
        listing = ask("squeue", "--all", "--noheader", f"--user={os.getuid()}", "--format=%i %T %r")
        rows = re.findall(r"^\s*(\d+) (\S+) (.*)$", listing, re.MULTILINE)
        listed = {job: _job_status(state, reason.strip()) for job, state, reason in rows}
        return {job: listed.get(job, JobStatus("ended")) for job in job_ids}

    def cancel(self, job_id: str) -> None:
        ask("scancel", job_id)

    def explain(self, host: str, output: str) -> Problem | None:
        with contextlib.suppress(Refused):  # A prolog that fails drains its node, and ends the job.
            if unusable := _node_state(ask("scontrol", "--all", "show", "node", host)).unusable:
                return unusable
        if output.strip() or self.hosts_of_this_job():
            return None
        return Problem(
            "its job ended without any output",
            "Put --out on a file system that the nodes share, or run inside `salloc`, which needs none.",
        )
