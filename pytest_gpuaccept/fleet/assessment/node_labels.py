"""Writes verdicts to Kubernetes nodes, as labels and a taint. No taint is ever removed."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.fleet.assessment.drain_reason import reason_for
from pytest_gpuaccept.fleet.launchers.base import Refused
from pytest_gpuaccept.fleet.launchers.kubernetes.kubectl import Json, Kubectl, at
from pytest_gpuaccept.fleet.launchers.kubernetes.manifest import REJECTED_TAINT
from pytest_gpuaccept.record.fleet import FleetNode
from pytest_gpuaccept.runs.order import is_in_the_future
from pytest_gpuaccept.spec.hosts import is_host_name

VERDICT, TIME, PLAN = "gpuaccept/verdict", "gpuaccept/time", "gpuaccept/plan"
_TRIES = 3  # The node may change between our reading and our writing.


def _label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", text)[:63].strip("._-")


def _time(started: str | None) -> str:
    return _label_value((started or "").replace("+00:00", "Z"))


@dataclass(frozen=True)
class Marking:
    labels: bool
    taints: bool
    just_tested: bool = False  # The command has run the tests itself.

    def _is_outdated(self, node: FleetNode, labelled: str) -> bool:
        """Whether the label is of a later test. Clocks decide only for a test that is not among the node's runs."""
        if not labelled or labelled in (_time(attempt.started) for attempt in node.attempts):
            return False
        if node.verdict == "accepted":
            return labelled > _time(node.started) or (is_in_the_future(node.started or "") and not self.just_tested)
        return labelled > _time(node.started) and labelled <= _time(utc()) and not self.just_tested

    def change(self, current: Json, node: FleetNode) -> tuple[Json, str]:
        """The merge patch for the node's object, and what to say of it."""
        time = _time(node.started)
        if self._is_outdated(node, latest := at(current, "metadata", "labels", TIME) or ""):
            return {}, f"left alone, since it is labelled with a later test ({latest})"
        # The list of taints is replaced whole. With its version, the server refuses that if somebody has added one.
        patch: Json = {"metadata": {"resourceVersion": current["metadata"]["resourceVersion"]}}
        done, notes, taints = [], [], at(current, "spec", "taints") or []
        if self.labels:
            patch["metadata"]["labels"] = {VERDICT: node.verdict, TIME: time, PLAN: _label_value(node.plan or "")}
            done.append(f"labelled {node.verdict}")
        if any(taint["key"] == REJECTED_TAINT for taint in taints):
            lift = f", until you run `kubectl taint node {node.hostname} {REJECTED_TAINT}-`"
            notes.append(f"its taint {REJECTED_TAINT} stays{lift if node.verdict == 'accepted' else ''}")
        elif self.taints and reason_for(node.findings):
            patch["spec"] = {"taints": [*taints, {"key": REJECTED_TAINT, "effect": "NoSchedule"}]}
            done.append(f"tainted {REJECTED_TAINT}:NoSchedule")
        elif self.taints and node.verdict == "rejected":
            notes.append("not tainted, since only the container is at fault")
        return patch if done else {}, "; ".join([*done, *notes])

    def _mark(self, kubectl: Kubectl, node: FleetNode) -> str:
        if node.simulated or node.imported:
            return f"{'simulated' if node.simulated else 'imported'}, so it was left alone"
        for tries_left in reversed(range(_TRIES)):
            patch, said = self.change(kubectl.get("node", node.hostname), node)
            try:
                if patch:
                    kubectl.run("patch", "node", node.hostname, "--type=merge", f"--patch={json.dumps(patch)}")
                break
            except Refused as refusal:
                if not tries_left or "(Conflict)" not in str(refusal):
                    raise
        return said

    def apply(self, kubectl: Kubectl, nodes: Iterable[FleetNode]) -> Iterator[str]:
        """For each node, a line that says what was done."""
        for node in (each for each in nodes if is_host_name(each.hostname)):
            try:
                said = self._mark(kubectl, node)
            except Refused as refusal:
                said = f"not changed: {refusal}"
            if said:
                yield f"{node.hostname}: {said}"
