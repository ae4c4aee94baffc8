"""A site with a small node or a fleet of them, its own files, and a clock that can be wrong."""

import json
import shlex
import time
from dataclasses import dataclass

import pytest

from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.fleet.launchers import direct
from pytest_gpuaccept.runs import writing
from tests.helpers.cloned_runs import answering_in_this_process

NODE = "azure-nc24ads-a100-v4"
ECC, COPY, MEMORY = "health.ecc_mode[gpu0]", "pcie.host_to_device[gpu0]", "gpu.memory_bandwidth[gpu0]"
DCGM, FAN, FABRIC = "dcgm.diag[gpu0-memory]", "site.fan[node]", "fabric.allreduce[node]"
FAULTS = {ECC: "ecc-off", COPY: "slow-h2d", MEMORY: "all-gpu-memory-at=90", DCGM: "dcgm-memory", FABRIC: "slow-fabric"}
_LOADS = "checks: [inventory.gpu_count, health.ecc_mode, pcie.host_to_device, gpu.memory_bandwidth, dcgm]"
_SKU = f"extends: {NODE}\nlimits: {{{{fabric.allreduce.busbw: {{{{min: 1.5}}}}, {{}}}}}}"
FILES = {
    "look.yaml": "checks: [inventory.gpu_count]",
    "short.yaml": _LOADS,
    "long.yaml": f"{_LOADS}\nmin_time: 2 s",
    "node.yaml": _SKU.format("site.none: none"),
    "harsh.yaml": _SKU.format("gpu.memory.triad: {min: 1450}"),
    "lax.yaml": _SKU.format("pcie.h2d: {min: 1}"),
    "site/test_site.py": "import os\ndef test_fan(machine): assert machine.hostname != os.environ['BROKEN_FAN']",
}


@dataclass(frozen=True)
class Options:
    plan: str = "short"
    sku: str | None = None
    has_checks: bool = False
    dcgm_level: int = 2
    leaves_out_copies: bool = False
    fabric: bool = False
    waived: tuple[str, ...] = ()
    strict: bool = False


class Site:
    """The node that may have faults is n2. Its results, or those of its fleet, are in the folder `out`."""

    def __init__(self, workspace, monkeypatch):
        self.workspace, self.patch, self.out = workspace, monkeypatch, workspace.path / "out"
        self.faults, self.clock_ahead_s = set(), 0
        for name, text in FILES.items():
            workspace.write(name, text)
        monkeypatch.setattr(direct, "Local", answering_in_this_process(workspace.pytester))
        monkeypatch.setattr(writing, "utc", lambda: utc(time.time() + self.clock_ahead_s))

    def _faults(self, *, in_fleet):
        self.patch.setenv("BROKEN_FAN", "n2" if FAN in self.faults else "")
        known = sorted(self.faults - {FAN} - (set() if in_fleet else {FABRIC}))
        return ",".join(FAULTS.get(each, each) for each in known)

    def waivers(self, ids):
        terms = {
            "node": "n2",
            "reason": "A part is on order",
            "approver": "Head of operations",
            "expires": "2999-01-01",
        }
        return self.workspace.write("waivers.yaml", json.dumps({"waivers": [terms | {"check": each} for each in ids]}))

    def _for_pytest(self, options):
        chosen = ["-k", "not host_to_device"] if options.leaves_out_copies else []
        return chosen + ([f"--gpuaccept-dcgm-level={options.dcgm_level}"] if options.plan != "look" else [])

    def _named(self, options, prefix):
        named = {"plan": f"{options.plan}.yaml", "sku": options.sku and f"{options.sku}.yaml"}
        named["waivers"] = self.waivers(options.waived) if options.waived else None
        words = [f"{prefix}{name}={value}" for name, value in named.items() if value]
        return words + [f"{prefix}strict"] * options.strict

    def node(self, options, *more, out="out"):
        words = [*self._named(options, "--gpuaccept-"), *self._for_pytest(options), *["site"] * options.has_checks]
        return self._pytest(f"--gpuaccept-out={out}", *words, *more, out=out)

    def _pytest(self, *words, out):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GPUACCEPT_HOSTNAME", "n2")
            simulate = f"--gpuaccept-simulate=node.yaml:{self._faults(in_fleet=False)}".rstrip(":")
            return self.workspace.pytest(out, *words, simulate)

    def _fleet(self, *words, for_pytest=()):
        fault = f"--fault=n2:{self._faults(in_fleet=True) or 'none'}"
        return self.workspace.cli(
            "fleet", *words, "--fault=n2:none", fault, *(["--", *for_pytest] if for_pytest else [])
        )

    def fleet(self, options, *more):
        words = [*self._named(options, "--"), f"--fabric={'pairs' if options.fabric else 'off'}"]
        words += ["--checks=site"] * options.has_checks
        terms = "--out=out", "--hosts=n[1-3]", "--simulate=node.yaml"
        return self._fleet("run", *terms, *words, *more, for_pytest=self._for_pytest(options))

    def fleet_retest(self, *more):
        return self._fleet("retest", "out", "--hosts=n2", *more)

    def next_step(self):
        """The command that the result in `out` gives."""
        if (self.out / "fleet.json").exists():
            fleet = json.loads((self.out / "fleet.json").read_text())
            checks = [*(check for node in fleet["nodes"] for check in node["findings"]), *fleet["checks"]]
        else:
            checks = json.loads((self.out / "result.json").read_text())["checks"]
        actions = [check["action"] for check in checks if ".retest[" in check["id"]]
        assert actions, checks
        return actions[0].partition(": ")[2]

    def follow_advice(self):
        program, *words = shlex.split(self.next_step())
        if program == "pytest":
            return self._pytest(*words[1:], out="out")
        words, for_pytest = (
            (words[: words.index("--")], words[words.index("--") + 1 :]) if "--" in words else (words, ())
        )
        return self._fleet(*words[1:], for_pytest=for_pytest)


@pytest.fixture
def site(workspace, monkeypatch):
    return Site(workspace, monkeypatch)
