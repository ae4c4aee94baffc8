"""The soak of a simulated fleet: what the ranks report and the agents read. It takes no time, and has its own clock."""

import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pytest_gpuaccept.core.facts import Counters, Driver, GpuStatus, Nic
from pytest_gpuaccept.fleet.transport.order import OUT, Ranks
from pytest_gpuaccept.fleet.transport.readings import READINGS, Reading, Readings
from pytest_gpuaccept.loads.model import Details, Result, Series
from pytest_gpuaccept.parsers.kernel_log import scan_kernel_log
from pytest_gpuaccept.record.folder import RESULT
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.runs.journal import NODES
from pytest_gpuaccept.simulation.fleet_faults import Faults

_START_S, _STEP_S, _STALL_S = 30, 0.02, 45
_BAD_JOB = 2  # Of a node's jobs, counted from 1: the one in which its fault begins.
_ERRORS_IN_A_JOB = 60
_OLD_COUNTS = {"symbol_error": 7, "link_downed": 1, "link_error_recovery": 0, "port_rcv_errors": 0}
_LOGGED = {
    "nvidia": "kernel: NVRM: Xid (PCI:{}): 48, pid=1, An uncorrectable double bit error (DBE) has been detected on GPU",
    "amd": "kernel: amdgpu {}.0: socket: 0, die: 0, 1 new uncorrectable hardware errors detected in umc block",
}


@dataclass
class SimulatedSoak:
    faults: Faults
    _jobs: Counter[str] = field(default_factory=Counter)  # By host: how many it has begun.
    _nodes: dict[str, NodeIdentity] = field(default_factory=dict)
    _number: int = 0
    _began: float = 0  # The latest round.
    _ends: float = field(default_factory=time.time)

    def _having(self, fault: str, hosts: Sequence[str], *, once: bool = False) -> list[str]:
        jobs = {host: self._jobs[host] for host in self.faults.having(fault, hosts)}
        return [host for host, job in jobs.items() if job == _BAD_JOB or (job > _BAD_JOB and not once)]

    def dead(self, hosts: Sequence[str]) -> list[str]:
        return self._having("dies-in-soak", hosts)

    def begin(self, ranks: Ranks) -> None:
        self._jobs.update(list(ranks.slots))
        if ranks.arguments["number"] != self._number:
            self._number, self._began = ranks.arguments["number"], self._ends
            self._ends += _START_S + ranks.arguments["seconds"]

    @property
    def _midway(self) -> float:
        return (self._began + self._ends) / 2

    def _flaps(self, host: str) -> bool:
        has_fault = any(name.partition("=")[0] == "flapping-cable" for name in self.faults.of_nodes[host])
        return has_fault and self._jobs[host] >= _BAD_JOB

    def result(self, ranks: Ranks, gb_per_s: float) -> Result:
        hosts, seconds = list(ranks.slots), ranks.arguments["seconds"]
        stalls = self._having("stalls-in-soak", hosts) or any(map(self._flaps, hosts))
        details: Details = {"loaded_s": seconds + _STEP_S, "usual_step_s": _STEP_S, "ended_at": self._ends}
        details |= {"longest_step_s": _STALL_S if stalls else 3 * _STEP_S, "longest_step_at": self._midway}
        if self._having("corrupts-in-soak", hosts) or self._having("corrupts-once-in-soak", hosts, once=True):
            return Result({}, details | {"ended_at": self._midway}, "1 of the allreduce's elements arrived wrong")
        rate = gb_per_s * random.Random(f"{hosts} {self._number}").uniform(0.98, 1.01)
        if self._having("slows-in-soak", hosts):
            rate /= 10
        return Result({"rate": Series([[rate]])}, details)

    def _reading(self, host: str, node: NodeIdentity, jobs: int, at: float) -> Reading:
        """When the node has been through that many jobs."""
        bad_jobs, nics = max(0, jobs - _BAD_JOB + 1), []
        ports = sorted(node.nics, key=lambda nic: nic.pci_address or "")
        flapping, noisy = (self.faults.rails(name, host, len(ports)) for name in ("flapping-cable", "noisy-cable"))
        for n, port in enumerate(ports):
            counts = Counter(link_downed=2 * bad_jobs * (n in flapping))
            counts["symbol_error"] = _ERRORS_IN_A_JOB * jobs * (n in noisy)
            counters = {} if port.kind == "efa" else {name: old + counts[name] for name, old in _OLD_COUNTS.items()}
            nics.append(Nic(port.name, "infiniband", state="ACTIVE", counters=counters))
        errors = bad_jobs * len(self.faults.having("ecc-in-soak", [host]))
        vendor = node.gpu_vendor
        gpus = [
            GpuStatus(n, uuid=gpu.uuid, uncorrected_errors=errors * (n == 0), vendor=vendor)
            for n, gpu in enumerate(node.gpus)
        ]
        lines = [_LOGGED[vendor].format((gpu.pci_address or "").removesuffix(".0")) for gpu in node.gpus[:1]] * errors
        events = list(scan_kernel_log(["\n".join(lines) + "\n"], live=True).events.values()) if lines else []
        return Reading(at, Counters(Driver(gpus=tuple(gpus), vendor=vendor), nics=tuple(nics)), events)

    def files(self, host: str, run_folder: Path, *, of_a_job: bool) -> Mapping[str, bytes]:
        """The agent's readings. The parts are those that the simulated node has shown."""
        if host not in self._nodes:
            self._nodes[host] = read_record(run_folder / NODES / host / RESULT).node
        node, jobs = self._nodes[host], self._jobs[host]
        readings = Readings([self._reading(host, node, jobs, self._ends)])
        if of_a_job:
            readings.taken.insert(0, before := self._reading(host, node, jobs - 1, self._began))
            pairs = zip(before.counters.nics, readings.taken[1].counters.nics, strict=True)
            readings.changed_at = {old.name: self._midway for old, new in pairs if old != new}
        return {f"{OUT}/{READINGS}": msgspec.json.encode(readings)}
