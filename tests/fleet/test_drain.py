"""Which nodes are taken out of service."""

import pytest

from pytest_gpuaccept.fleet.assessment import drain
from pytest_gpuaccept.fleet.launchers.base import NodeState
from pytest_gpuaccept.record.fleet import FleetNode
from pytest_gpuaccept.record.model import Check


@pytest.mark.parametrize(("host", "is_drained"), [("all", False), ("ALL", False), ("all1", True)])
def test_a_host_named_all_is_not_drained_since_slurm_would_drain_every_node(monkeypatch, host, is_drained):
    asked = []
    monkeypatch.setattr(drain, "ask", lambda *command: asked.append(command[2]))
    monkeypatch.setattr(drain.slurm, "read_node_states", lambda hosts: dict.fromkeys(hosts, NodeState()))
    failure = Check("health.ecc_errors[gpu3]", "gpu3", "failed", "hardware")
    nodes = [FleetNode(hostname=name, verdict="rejected", findings=[failure]) for name in (host, "n2")]
    drained = [host, "n2"] if is_drained else ["n2"]

    assert list(drain.drain("slurm", nodes)) == [f"{name}: drained" for name in drained]
    assert asked == [f"NodeName={name}" for name in drained]
    assert [line.split()[2] for line in drain.command_lines("slurm", nodes)] == asked
