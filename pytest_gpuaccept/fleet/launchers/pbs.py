"""OpenPBS and PBS Professional: a job for each task. PBS itself carries the output home."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuaccept.fleet.launchers import pbs_script
from pytest_gpuaccept.fleet.launchers.base import Launch, NodeState, Problem, Refused, ask, attempt, require
from pytest_gpuaccept.fleet.launchers.batch import JOB_NAME, SPOOL, JobStatus, Scheduler, wall_time
from pytest_gpuaccept.fleet.transport.order import MpiOrder, Order

_UNUSABLE = {"offline", "offline_by_mom", "down", "state-unknown", "stale", "unresolvable", "maintenance"}
_HOPELESS = ("Can Never Run", "job held, too many failed attempts")
_HOST = "resources_available.host"
_BYTES = {prefix: 1024**power for power, prefix in enumerate(["", *"kmgtp"])}
_UNKNOWN = NodeState(Problem("PBS does not know it", "Spell it as `pbsnodes -a` does."))

Entries = dict[str, dict[str, str]]


def _entries(listing: str) -> Entries:
    """The long format of pbsnodes and qstat: a name, then indented `key = value` lines. A tab continues a line."""
    return {
        name.removeprefix("Job Id:").strip(): dict(re.findall(r"^ +(\S+) = (.*)$", body, re.MULTILINE))
        for name, body in re.findall(r"^(\S.*)\n((?: .*\n?)*)", listing.replace("\n\t", ""), re.MULTILINE)
    }


def _read_vnodes() -> dict[str, Entries]:
    """A machine's vnodes, by each name that it has: that of a vnode, or the `host`, which PBS cuts at the first dot."""
    machines: dict[tuple[str, str], Entries] = defaultdict(dict)
    for name, vnode in _entries(ask("pbsnodes", "-av")).items():
        machines[vnode.get(_HOST, name), vnode.get("Mom", name)][name] = vnode
    hosts = Counter(host for host, _ in machines)
    by_host = {host: vnodes for (host, _), vnodes in machines.items() if hosts[host] == 1}
    return by_host | {name: vnodes for vnodes in machines.values() for name in vnodes}


def _count(vnodes: Entries, resource: str) -> int:
    """A vnode that only shares another's resource has `@NAME` in place of a figure."""
    counts = (vnode.get(f"resources_available.{resource}", "") for vnode in vnodes.values())
    return sum(int(count) for count in counts if count.isdecimal())


def _memory_mib(vnode: dict[str, str]) -> int:
    """Rounded down, as the scheduler does for each vnode. A job that asks for the rest never runs."""
    size = re.fullmatch(r"(\d+)([kmgtp]?)b", vnode.get("resources_available.mem", "").lower())
    return int(size[1]) * _BYTES[size[2]] // _BYTES["m"] if size else 0


def _node_state(vnodes: Entries) -> NodeState:
    every = list(vnodes.values())
    mom = every[0].get("Mom", "").partition(",")[0] or None
    reason = next((vnode["comment"] for vnode in every if vnode.get("comment")), None)
    states = [vnode.get("state", "").lower() for vnode in every]
    unusable = None
    if state := next((state for state in states if _UNUSABLE & set(state.split(","))), None):
        unusable = Problem(
            f"it is {state} in PBS ({reason or 'no comment given'})",
            f"Test it with --via ssh. Whoever took it out can run `pbsnodes -r {mom}`.",
        )
    memory_mib, taken_out = sum(map(_memory_mib, every)), all("offline" in state for state in states)
    memory = f"{memory_mib}mb" if memory_mib else None
    return NodeState(unusable, reason, mom, _count(vnodes, "ncpus"), _count(vnodes, "ngpus"), taken_out, memory)


def _node_states(known: dict[str, Entries], hosts: Sequence[str]) -> dict[str, NodeState]:
    return {host: _node_state(known[host]) if host in known else _UNKNOWN for host in hosts}


def read_node_states(hosts: Sequence[str]) -> dict[str, NodeState]:
    return _node_states(_read_vnodes(), hosts)


def _selector(vnodes: Entries) -> str:
    """Only a vnode's name is sure to mean one machine, but a chunk that names one cannot take in the others."""
    name, first = next(iter(vnodes.items()))
    return f"vnode={name}" if len(vnodes) == 1 else f"host={first[_HOST]}"


def _job_status(job: dict[str, str]) -> JobStatus:
    state, comment = job.get("job_state"), job.get("comment", "")
    if state in ("F", "X", "C"):
        return JobStatus("ended")
    if state not in ("Q", "H", "W", "T"):
        return JobStatus("running")
    reason = comment or {"H": "the job is held", "W": "the job waits for its start time"}.get(state)
    return JobStatus("queued", reason and f"PBS: {reason}", comment.startswith(_HOPELESS))


@dataclass
class Pbs(Scheduler):
    _selectors: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require("qsub", "qstat", "qdel", "pbsnodes", option="--via pbs")

    def survey(self, hosts: Sequence[str]) -> dict[str, NodeState]:
        known = _read_vnodes()
        self._selectors |= {host: _selector(known[host]) for host in hosts if host in known}
        self.node_states |= (states := _node_states(known, hosts))
        return states

    def _chunk(self, host: str, ranks: int) -> str:
        node, selector = self.node_states[host], self._selectors.get(host, f"vnode={host}")
        # PBS's cgroups hook gives 256 MB to a job that names no memory, even on a host of its own.
        wanted = {"ncpus": node.cpus or 1, "mpiprocs": ranks, "ngpus": node.gpus, "mem": node.memory}
        return f"1:{selector}" + "".join(f":{name}={value}" for name, value in wanted.items() if value)

    def start(self, hosts: Sequence[str], order: Order | MpiOrder, folder: Path) -> Launch:
        ranks = order.ranks_per_node if isinstance(order, MpiOrder) else 1
        options = [
            *("-N", JOB_NAME, "-S", "/bin/bash", "-r", "n", "-j", "oe", "-o", SPOOL),
            *("-l", f"select={'+'.join(self._chunk(host, ranks) for host in hosts)}"),
            *("-l", "place=scatter:exclhost"),
        ]
        if "walltime=" not in " ".join(self.site_arguments):
            options += ["-l", f"walltime={wall_time(order.limit_s, len(hosts))}"]
        script = pbs_script.of_job(self.shell, hosts, order)
        answer = ask("qsub", *options, *self.site_arguments, script=script, cwd=folder)
        if not (submitted := re.search(r"^(\d+[\w.-]*)\s*$", answer, re.MULTILINE)):
            raise Refused(f"qsub gave no job id: {answer}")
        return self.adopt(submitted[1])

    def look_up(self, job_ids: Sequence[str]) -> dict[str, JobStatus]:
        # qstat fails if any job has gone, and names those. Only that tells them from a server that is away.
        done = attempt("qstat", "-f", *job_ids)
        gone = re.findall(r"Unknown Job Id\D*(\d+)|(\d+)\S* Job has finished", done.stderr)
        found = {unknown or finished: JobStatus("ended") for unknown, finished in gone}
        found |= {job.partition(".")[0]: _job_status(entry) for job, entry in _entries(done.stdout).items()}
        return {job: found[number] for job in job_ids if (number := job.partition(".")[0]) in found}

    def cancel(self, job_id: str) -> None:
        ask("qdel", job_id)

    def explain(self, host: str, output: str) -> Problem | None:
        if output.strip():
            return None
        return Problem(
            "its job ended without any output",
            "Check that PBS can copy a job's output to --out, whose path should have no spaces. "
            "`tracejob` shows whether PBS itself ended the job.",
        )
