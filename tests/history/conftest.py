import functools
import json

import pytest

from tests.helpers.cloned_runs import simulated_run
from tests.helpers.histories import Weeks

PLAN = """name: weekly
checks: [inventory.gpu_count, health.pcie_width, pcie.host_to_device, gpu.memory_bandwidth, matmul.rate, nccl.allreduce,
         cables, health.under_load, health.gpu_counters, health.nic_counters, health.nvme]
"""


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    (plan := (top := tmp_path_factory.mktemp("history")) / "weekly.yaml").write_text(PLAN)
    return simulated_run(top / "original", "dgx-h100", plan)


@pytest.fixture
def weeks(original, workspace):
    """Takes their number. The runs go below `results`."""
    return functools.partial(Weeks, original, workspace.path / "results")


@pytest.fixture
def history(workspace):
    """Runs the command, by default on `results`."""

    def run(*arguments):
        done = workspace.cli("history", *(arguments or ["results"]), "--out", "out")
        assert done.code in (0, 1), done.output
        found = json.loads((workspace.path / "out/history.json").read_text())
        assert found["exit_code"] == done.code
        found["named"] = {(each["kind"], *each["hosts"]) for each in found["attention"]}
        found["verdicts"] = {node["hostname"]: node["verdict"] for node in found["nodes"]}
        return found | {"output": " ".join(done.output.split())}

    return run
