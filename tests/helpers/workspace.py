"""What the tests of all that follows a verdict share: small runs in named folders, and the command."""

import json
import subprocess
from pathlib import Path

import pytest

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.fleet.launchers import direct
from tests.helpers.cloned_runs import answering_in_this_process
from tests.helpers.runs import Finished, consistent, scratch_in_memory
from tests.helpers.services import program

A100 = "azure-nd96asr-v4"
RECORDS = Path(__file__).parents[1] / "data/records"
SMALL = "checks: [inventory.gpu_count, health.pcie_width, pcie.host_to_device, gpu.memory_bandwidth]\n"
H2D = "pcie.host_to_device[gpu3]"


class Workspace:
    def __init__(self, pytester, capsys):
        self.pytester, self.path, self._capsys = pytester, pytester.path, capsys
        self.write("small.yaml", SMALL)
        self.write("host.yaml", "checks: [inventory.cpu]\n")

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)
        return name

    def pytest(self, out, *arguments, html=False):
        plugins = [] if html else ["-p", "no:html"]
        options = ["--gpuaccept", f"--gpuaccept-out={out}", "-p", "no:hypothesispytest", *plugins]
        result = self.pytester.runpytest_inprocess(*options, *map(str, arguments))
        self._capsys.readouterr()
        output = " ".join(" ".join(result.outlines + result.errlines).split())
        return consistent(Finished(int(result.ret), output, self.path / out))

    def run(self, out, faults="", *arguments, plan="small.yaml", node=A100, html=False):
        simulate = f"--gpuaccept-simulate={node}:{faults}".rstrip(":")
        with scratch_in_memory():
            return self.pytest(out, simulate, f"--gpuaccept-plan={plan}", *arguments, html=html)

    def real(self, out, *arguments):
        """This machine, and no simulation."""
        has_sku = any(str(each).startswith("--gpuaccept-sku") for each in arguments)
        sku = [] if has_sku else ["--gpuaccept-sku=cpu-only"]
        return self.pytest(out, *sku, "--gpuaccept-plan=host.yaml", *arguments)

    def cli(self, *arguments, out="out"):
        code = main([str(argument) for argument in arguments])
        return Finished(code, "".join(self._capsys.readouterr()), self.path / out)

    def key(self, name="key"):
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", self.path / name], check=True)
        return name

    def waivers(self, **keys):
        entry = {"node": "*", "check": H2D, "reason": "A riser is on order", "approver": "Head of operations"}
        self.write("waivers.yaml", json.dumps({"waivers": [entry | {"expires": "2999-01-31"} | keys]}))
        return "--gpuaccept-waivers=waivers.yaml"


@pytest.fixture
def workspace(pytester, capsys, monkeypatch):
    for name in ("PYTEST_XDIST_WORKER", "GPUACCEPT_HOSTNAME", "SLURMD_NODENAME"):
        monkeypatch.delenv(name, raising=False)
    return Workspace(pytester, capsys)


@pytest.fixture
def nodes_in_process(workspace, monkeypatch):
    """A rehearsal's nodes run their checks here, which saves starting Python for each."""
    monkeypatch.setattr(direct, "Local", answering_in_this_process(workspace.pytester))
