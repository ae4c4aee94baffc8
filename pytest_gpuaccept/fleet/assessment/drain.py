"""Takes unfit nodes out of service. It never resumes a node, and never overwrites a reason."""

import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from pytest_gpuaccept.fleet.assessment.drain_reason import reason_for
from pytest_gpuaccept.fleet.launchers import pbs, slurm
from pytest_gpuaccept.fleet.launchers.base import NodeState, Refused, ask
from pytest_gpuaccept.record.fleet import FleetNode
from pytest_gpuaccept.spec.hosts import is_host_name

SchedulerName = Literal["slurm", "pbs", "kubernetes"]
PROGRAMS: dict[SchedulerName, str] = {"slurm": "scontrol", "pbs": "pbsnodes", "kubernetes": "kubectl"}
_ANNOTATION = "gpuaccept/drain-reason"  # A cordon has no reason of its own.


def likely_scheduler(via: str | None) -> SchedulerName:
    named = (name for name in PROGRAMS if name == via)
    installed = (name for name, program in PROGRAMS.items() if shutil.which(program))
    return next(named, None) or next(installed, "slurm")


def _unfit(nodes: Iterable[FleetNode]) -> Iterator[tuple[FleetNode, str]]:
    """Each with its reason. A record's host name could be a list, an option, or Slurm's word for every node."""
    for node in nodes:
        if (reason := reason_for(node.findings)) and is_host_name(node.hostname) and node.hostname.lower() != "all":
            yield node, reason


def _commands(
    scheduler: SchedulerName, node: FleetNode, reason: str, for_kubectl: Sequence[str], state: NodeState
) -> list[list[str]]:
    """The first takes the node out. pbsnodes takes the name of the machine, which need not be that of its vnode."""
    if scheduler == "slurm":
        return [["scontrol", "update", f"NodeName={node.hostname}", "State=DRAIN", f"Reason={reason}"]]
    if scheduler == "pbs":
        return [["pbsnodes", "-o", *([] if state.reason else ["-C", reason]), state.address or node.hostname]]
    return [
        ["kubectl", *for_kubectl, "cordon", node.hostname],
        ["kubectl", *for_kubectl, "annotate", "--overwrite", "node", node.hostname, f"{_ANNOTATION}={reason}"],
    ]


def command_lines(scheduler: SchedulerName, nodes: Iterable[FleetNode], for_kubectl: Sequence[str] = ()) -> list[str]:
    """For a shell. That of a simulated node is a comment, so that it does nothing when it is pasted."""
    return [
        ("# SIMULATED: " if node.simulated else "") + shlex.join(command)
        for node, reason in _unfit(nodes)
        for command in _commands(scheduler, node, reason, for_kubectl, NodeState())
    ]


def _drain_one(scheduler: SchedulerName, node: FleetNode, reason: str, for_kubectl: Sequence[str]) -> str:
    if node.simulated:
        return "simulated, so it was left alone"
    look_up = {"slurm": slurm.read_node_states, "pbs": pbs.read_node_states}.get(scheduler)
    node_state = look_up([node.hostname])[node.hostname] if look_up else NodeState()
    if node_state.reason and node_state.taken_out:
        return f"out of service already, and its reason was kept: {node_state.reason}"
    if node_state.reason and scheduler == "slurm":  # Slurm drains only with a new reason.
        return f"not drained, since that would overwrite its reason: {node_state.reason}"
    take_out, *note_the_reason = _commands(scheduler, node, reason, for_kubectl, node_state)
    ask(*take_out)
    try:
        for command in note_the_reason:
            ask(*command)
    except Refused as refusal:
        return f"drained, but its reason was not noted: {refusal}"
    return "drained"


def drain(scheduler: SchedulerName, nodes: Iterable[FleetNode], for_kubectl: Sequence[str] = ()) -> Iterator[str]:
    """For each unfit node, a line that says what was done."""
    for node, reason in _unfit(nodes):
        try:
            yield f"{node.hostname}: {_drain_one(scheduler, node, reason, for_kubectl)}"
        except Refused as refusal:
            yield f"{node.hostname}: not drained: {refusal}"
