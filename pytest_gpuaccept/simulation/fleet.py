"""A simulated fleet. Each node really runs pytest on a simulated node; jobs across nodes are answered here."""

import itertools
import random
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.fleet.launchers.base import Launch, Launcher, LaunchState, NodeState, Problem
from pytest_gpuaccept.fleet.stages import soak_job
from pytest_gpuaccept.fleet.transport import wire
from pytest_gpuaccept.fleet.transport.input_files import InputFiles, located, stored_folder
from pytest_gpuaccept.fleet.transport.order import LOG, OUT, MpiOrder, Order, Ranks
from pytest_gpuaccept.fleet.transport.rail_job import JOB, RailJob
from pytest_gpuaccept.loads.model import Result, Series
from pytest_gpuaccept.loads.rank import RankReport
from pytest_gpuaccept.runs.journal import Settings
from pytest_gpuaccept.simulation import racks, training
from pytest_gpuaccept.simulation.catalogue import apply_faults
from pytest_gpuaccept.simulation.fleet_faults import OF_RAILS, Faults
from pytest_gpuaccept.simulation.kinds import files_of
from pytest_gpuaccept.simulation.machine import world_of
from pytest_gpuaccept.simulation.rails import SLOW_SHARE, SimulatedRails
from pytest_gpuaccept.simulation.soak import SimulatedSoak
from pytest_gpuaccept.simulation.world import World
from pytest_gpuaccept.spec.metrics import RACK_NIC_ALLREDUCE, RACK_NVLINK_ALLREDUCE
from pytest_gpuaccept.spec.workloads import Training

_SOCKETS_GB_PER_S, _HANG_S, _STRAGGLING = 2.4, 2.0, 1.3


@dataclass
class _Finished:
    """A launch whose output is all there."""

    state: LaunchState = "ended"
    job_id: str | None = None

    def progress(self) -> LaunchState:
        return self.state

    def ask_to_end(self) -> None:
        self.state = "ended"

    abandon = ask_to_end


class _Kind(NamedTuple):
    """Of machine. Each has a fabric of its own."""

    reference: str  # As its nodes are told it.
    world: World
    rails: SimulatedRails


def _references(run_folder: Path, simulated: str, hosts: Sequence[str]) -> dict[str, str]:
    if folder := stored_folder(run_folder, simulated):
        return {host: f"{simulated}/{file.name}" for host, file in files_of(folder, hosts).items()}
    return dict.fromkeys(hosts, simulated)


class SimulatedFleet(Launcher):
    """Stands beneath the engine. The nodes' own runs go through `real`."""

    def __init__(self, real: Launcher, settings: Settings, given: InputFiles) -> None:
        assert settings.simulate
        super().__init__(real.shell)
        self.real, self.fanout = real, real.fanout
        self.faults = Faults()
        for typed in settings.faults:
            self.faults.add(typed, settings.hosts)
        self.soak = SimulatedSoak(self.faults)
        hosts_by_reference = defaultdict(list)
        self.kinds: dict[str, _Kind] = {}  # By host.
        with tempfile.TemporaryDirectory() as scratch:
            given.save(Path(scratch))
            for host, reference in _references(Path(scratch), settings.simulate, settings.hosts).items():
                hosts_by_reference[reference].append(host)
            for reference, hosts in hosts_by_reference.items():
                self.kinds |= dict.fromkeys(hosts, self._kind(reference, located(Path(scratch), reference), hosts))

    def _kind(self, reference: str, here: str, hosts: Sequence[str]) -> _Kind:
        """A slip in a fault shows before any node starts."""
        for own in {self.faults.within(host) for host in hosts}:
            apply_faults(world_of(here, None)[0], own)
        world = world_of(here, None)[0]
        rails = SimulatedRails(world, hosts, self.faults)
        for name, host in itertools.product(OF_RAILS, hosts):
            rails.having(name, [host])
        return _Kind(reference, world, rails)

    @property
    def fanout_for_estimate(self) -> int:
        return Launcher.fanout  # The estimate is that of real nodes.

    def survey(self, hosts: Sequence[str]) -> dict[str, NodeState]:
        return self.real.survey(hosts)

    def adopt(self, job_id: str) -> Launch | None:
        return self.real.adopt(job_id)

    def start(self, hosts: Sequence[str], order: Order | MpiOrder, folder: Path) -> Launch:
        assert isinstance(order, Order)
        host = hosts[0]
        if order.ranks:
            self._across_nodes(order.ranks, order.limit_s, folder, order.env)
        elif order.counters:
            if not self.soak.dead(hosts):
                self._write_output(host, folder, self.soak.files(host, folder.parent.parent, of_a_job=False))
        elif JOB in order.files:
            job = msgspec.json.decode(order.files[JOB], type=RailJob)
            for each in hosts:
                if self.faults.having("fabric-hang", hosts):
                    self._write_output(each, folder, {}, f"it had not finished after {order.limit_s:.0f} s")
                else:
                    self._write_output(each, folder, self.kinds[each].rails.files(job, each, folder.parent.parent))
        elif self.faults.having("dead", hosts):
            return _Finished()
        elif not order.arguments:
            self._write_output(host, folder, {})
        elif self.faults.having("hung", hosts) and "--collect-only" not in order.arguments:
            order.limit_s = min(order.limit_s, _HANG_S)  # A rehearsal need not wait for the real limit.
            (folder / f"{host}.out").write_bytes(self._hello(host))
            return _Finished("running")
        else:
            simulate = f"--gpuaccept-simulate={self.kinds[host].reference}:{self.faults.within(host)}"
            return self.real.start(hosts, replace(order, arguments=[*order.arguments, simulate]), folder)
        return _Finished()

    def explain(self, host: str, output: str) -> Problem | None:
        dead = Problem("the connection timed out (SIMULATED)", "Check that it is powered on.")
        return dead if self.faults.having("dead", [host]) else self.real.explain(host, output)

    def why_not_started(self, host: str) -> Problem | None:
        return self.real.why_not_started(host)

    def close(self) -> None:
        self.real.close()

    def gpus_of(self, host: str, hello: wire.Hello) -> int:
        return len(self.kinds[host].world.gpus)

    def _hello(self, host: str) -> bytes:
        return wire.line(host, "hello", wire.Hello(host, len(self.kinds[host].world.gpus), f"simulated {host}"))

    def _write_output(self, host: str, folder: Path, files: Mapping[str, bytes], cut_short: str | None = None) -> None:
        with tempfile.TemporaryDirectory() as home:
            Path(home, OUT).mkdir()
            for name, content in files.items():
                Path(home, name).write_bytes(content)
            lines = wire.closing_lines(host, Path(home), int(bool(cut_short)), cut_short)
            (folder / f"{host}.out").write_bytes(b"".join([self._hello(host), *lines]))

    def _over_nvlink(self, hosts: Sequence[str], env: Mapping[str, str]) -> bool:
        is_off = env.get("NCCL_MNNVL_ENABLE") == "0" or self.faults.having("no-mnnvl", hosts)
        return racks.in_one_rack(self.kinds[hosts[0]].world.sku, hosts) and not is_off

    def _bus_gb_per_s(self, hosts: Sequence[str], env: Mapping[str, str]) -> float:
        _, world, rails = self.kinds[hosts[0]]
        if self._over_nvlink(hosts, env):
            rate = world.figures.healthy(RACK_NVLINK_ALLREDUCE)
            return rate / 2 if self.faults.having("slow-tray", hosts) else rate
        metric = "fabric.allreduce.busbw" if world.gpus else "cpu.fabric.allreduce.busbw"
        if env.get("NCCL_MNNVL_ENABLE") == "0":
            metric = RACK_NIC_ALLREDUCE
        if len(hosts) == 1:
            return world.figures.healthy("nccl.allreduce.busbw" if world.gpus else "gloo.allreduce.busbw")
        rate = world.figures.healthy(metric)
        rate *= 1 - 0.004 * len(hosts).bit_length()
        if self.faults.having("slow-fabric", hosts):
            rate /= 2
        if self.faults.having("no-gpudirect", hosts):
            rate /= 4
        if rails.having("slow-rail", hosts):  # A ring goes at the rate of its slowest rail.
            rate *= SLOW_SHARE
        if any(link <= set(hosts) for link in self.faults.slow_links):
            rate /= 3
        return min(rate, _SOCKETS_GB_PER_S) if self.faults.having("sockets", hosts) else rate

    def _results(self, ranks: Ranks, env: Mapping[str, str]) -> list[Result]:
        hosts, count = list(ranks.slots), sum(map(len, ranks.slots.values()))
        rate, noise = self._bus_gb_per_s(hosts, env), random.Random(" ".join(hosts))
        if ranks.load == "training:run":
            return self._training(ranks, rate)
        if ranks.load == soak_job.LOAD:
            self.soak.begin(ranks)
            return [self.soak.result(ranks, rate)] * count
        level = rate * noise.uniform(0.99, 1.01)
        series = {"rate": Series([[level * noise.gauss(1, 0.004) for _ in range(30)]])}
        wrong = "4096 elements of the allreduce arrived wrong" if self.faults.having("fabric-corrupt", hosts) else None
        return [Result(series, {"size_bytes": ranks.arguments["size_bytes"], "ranks": count}, wrong)] * count

    def _training(self, ranks: Ranks, bus_gb_per_s: float) -> list[Result]:
        hosts, slots = list(ranks.slots), max(map(len, ranks.slots.values()))
        slow = {slots * hosts.index(host): _STRAGGLING for host in self.faults.having("straggler-at-scale", hosts)}
        count, job = sum(map(len, ranks.slots.values())), Training(**ranks.arguments)
        model = self.kinds[hosts[0]].world.sku.gpu_model
        made = training.results(model, job, count, len(hosts), bus_gb_per_s, slow, " ".join(hosts))
        corrupt = self.faults.having("fabric-corrupt", hosts)
        return training.with_drift(made, slots * hosts.index(corrupt[0])) if corrupt else made

    def _across_nodes(self, ranks: Ranks, limit_s: float, folder: Path, env: Mapping[str, str]) -> None:
        hosts = list(ranks.slots)
        results, rank = self._results(ranks, env), 0
        for host, slots in ranks.slots.items():
            if self.faults.having("fabric-hang", hosts):
                self._write_output(host, folder, {}, f"it had not finished after {limit_s:.0f} s")
                continue
            if dead := self.soak.dead(hosts):
                if host in dead:
                    (folder / f"{host}.out").write_bytes(self._hello(host))
                else:
                    readings = self.soak.files(host, folder.parent.parent, of_a_job=True)
                    self._write_output(host, folder, readings, "it was stopped")
                continue
            network = "NET/Socket/0" if self.faults.having("sockets", [host]) else "NET/IB/0/GDRDMA"
            network = "NET/IB/0" if self.faults.having("no-gpudirect", [host]) else network
            network = "P2P/MNNVL" if self._over_nvlink(hosts, env) else network
            via = "P2P/CUMEM" if len(hosts) == 1 else network
            files = {LOG: f"SIMULATED {host}:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via {via}\n".encode()}
            for slot in slots:
                files[f"{OUT}/rank-{rank}.json"] = msgspec.json.encode(
                    RankReport(rank, len(results), slot.gpu, results[rank])
                )
                rank += 1
            if ranks.load == soak_job.LOAD:
                files |= self.soak.files(host, folder.parent.parent, of_a_job=True)
            self._write_output(host, folder, files)
