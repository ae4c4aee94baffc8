import pytest

from pytest_gpuaccept.fleet.launchers import direct
from tests.helpers.cloned_runs import A100, answering_with_clones, clone
from tests.helpers.fleets import judged


@pytest.fixture
def rehearse(cli, original, monkeypatch):
    """The nodes' own runs are clones of one. All that is between them runs as in any rehearsal."""
    monkeypatch.setattr(direct, "Local", answering_with_clones(original(A100, "quick")))

    def run(nodes, *faults, more=("--plan=quick", "--fabric=pairs")):
        named = [f"--fault={fault}" for fault in faults]
        return judged(cli("fleet", "run", f"--hosts=n[1-{nodes}]", f"--simulate={A100}", "--out=out", *named, *more))

    return run


@pytest.fixture
def put(original, tmp_path):
    def cloned(*hosts, change=lambda record: None, run=(A100,), folder="{host}"):
        for host in hosts:
            clone(original(*run), tmp_path / "in" / folder.format(host=host), host, change)

    return cloned


@pytest.fixture
def report(cli):
    return lambda *arguments: judged(cli("fleet", "report", "in", "--out=out", *arguments))
