"""Takes rejected nodes out of service. It never resumes a node, and never overwrites a reason."""

import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from pytest_gpuaccept.fleet.launchers import pbs, slurm
from pytest_gpuaccept.fleet.launchers.base import NodeState, Refused, ask
from pytest_gpuaccept.record.fleet import FleetNode
from pytest_gpuaccept.spec.hosts import is_host_name

SchedulerName = Literal["slurm", "pbs", "kubernetes"]
PROGRAMS: dict[SchedulerName, str] = {"slurm": "scontrol", "pbs": "pbsnodes", "kubernetes": "kubectl"}
_LONGEST_COMMENT = 79  # That pbsnodes passes on.


def likely_scheduler(via: str | None) -> SchedulerName:
    named = (name for name in PROGRAMS if name == via)
    installed = (name for name, program in PROGRAMS.items() if shutil.which(program))
    return next(named, None) or next(installed, "slurm")


def is_unfit(node: FleetNode) -> bool:
    """It was rejected, and not only for what its container lacks."""
    whose = {check.software_of for check in node.findings if check.outcome == "failed"}
    return node.verdict == "rejected" and whose != {"container"}


def _rejected(nodes: Iterable[FleetNode]) -> list[FleetNode]:
    """A record's host name could be a list, an option, or Slurm's word for every node."""
    return [n for n in nodes if is_unfit(n) and is_host_name(n.hostname) and n.hostname.lower() != "all"]


def _command(scheduler: SchedulerName, node: FleetNode, for_kubectl: Sequence[str], state: NodeState) -> list[str]:
    """pbsnodes takes the name of the machine, which need not be that of its vnode."""
    first = next((check.id for check in node.findings if check.outcome == "failed"), "rejected")
    reason = f"gpuaccept: {re.sub(r'[^][A-Za-z0-9._-]', '_', first)}"[:_LONGEST_COMMENT]
    return {
        "slurm": ["scontrol", "update", f"NodeName={node.hostname}", "State=DRAIN", f"Reason={reason}"],
        "pbs": ["pbsnodes", "-o", *([] if state.reason else ["-C", reason]), state.address or node.hostname],
        "kubernetes": ["kubectl", *for_kubectl, "cordon", node.hostname],
    }[scheduler]


def command_lines(scheduler: SchedulerName, nodes: Iterable[FleetNode], for_kubectl: Sequence[str] = ()) -> list[str]:
    """For a shell. That of a simulated node is a comment, so that it does nothing when it is pasted."""
    lines = ((node, shlex.join(_command(scheduler, node, for_kubectl, NodeState()))) for node in _rejected(nodes))
    return [f"# SIMULATED: {line}" if node.simulated else line for node, line in lines]


def _drain_one(scheduler: SchedulerName, node: FleetNode, for_kubectl: Sequence[str]) -> str:
    if node.simulated:
        return "simulated, so it was left alone"
    look_up = {"slurm": slurm.read_node_states, "pbs": pbs.read_node_states}.get(scheduler)
    node_state = look_up([node.hostname])[node.hostname] if look_up else NodeState()
    if node_state.reason and node_state.taken_out:
        return f"out of service already, and its reason was kept: {node_state.reason}"
    if node_state.reason and scheduler == "slurm":  # Slurm drains only with a new reason.
        return f"not drained, since that would overwrite its reason: {node_state.reason}"
    ask(*_command(scheduler, node, for_kubectl, node_state))
    return "drained"


def drain(scheduler: SchedulerName, nodes: Iterable[FleetNode], for_kubectl: Sequence[str] = ()) -> Iterator[str]:
    """For each rejected node, a line that says what was done."""
    for node in _rejected(nodes):
        try:
            yield f"{node.hostname}: {_drain_one(scheduler, node, for_kubectl)}"
        except Refused as refusal:
            yield f"{node.hostname}: not drained: {refusal}"
