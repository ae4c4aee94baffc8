"""What ib_write_bw, ibnetdiscover and lldpctl print in a simulated fleet. Its fabric is cabled by rail."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.stages.jobs import rails_of
from pytest_gpuaccept.fleet.transport.order import LOG, OUT
from pytest_gpuaccept.fleet.transport.rail_job import LLDP, REPORT, TOPOLOGY, RailJob, RailReport
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.record.folder import RESULT
from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.runs.journal import NODES
from pytest_gpuaccept.simulation.fleet_faults import Faults
from pytest_gpuaccept.simulation.tools import perftest_table
from pytest_gpuaccept.simulation.world import World

SLOW_SHARE = 0.5
_NODES_ON_A_LEAF = 32
_RETRIES_EXCEEDED = " Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81\n"


@dataclass
class SimulatedRails:
    world: World
    hosts: Sequence[str]
    faults: Faults

    def having(self, fault: str, hosts: Sequence[str]) -> list[int]:
        """The rails that have that fault on any of the hosts."""
        count = 0 if self.world.sku.declared.nics.kind in ("efa", "ethernet") else len(self.world.nics)
        return [rail for host in hosts for rail in self.faults.rails(fault, host, count)]

    def _switch_port(self, host: str, rail: int) -> tuple[int, int]:
        """The leaf's number, and the port's."""
        count, (group, place) = len(self.world.nics), divmod(self.hosts.index(host), _NODES_ON_A_LEAF)
        for first in self.having("swapped-cables", [host]):
            second = (first + 1) % count
            rail = {first: second, second: first}.get(rail, rail)
        return group * count + rail + 1, place + 1

    def _ibnetdiscover(self, run_folder: Path) -> str:
        """The GUIDs are those that the simulated nodes have shown."""
        blocks = ["# SIMULATED"]
        for host in self.hosts:
            try:
                nics = rails_of(read_record(run_folder / NODES / host / RESULT))
            except BadInput:  # It gave no record.
                continue
            for rail, nic in enumerate(nics):
                guid, (leaf, port) = (nic.guid or "0").replace(":", ""), self._switch_port(host, rail)
                peer = f'"S-{leaf:016x}"[{port}]\t\t# lid 1 lmc 0 "MF0;leaf{leaf:02}:SIMULATED/U1" lid 2 4xNDR'
                blocks.append(f'Ca\t1 "H-{guid}"\t\t# "{host} {nic.name}"\n[1]({guid}) \t{peer}\n')
        return "\n".join(blocks)

    def _lldp(self, job: RailJob, host: str) -> str:
        heard = []
        for end in job.ends[host]:
            leaf, port = self._switch_port(host, end.rail)
            chassis = {f"leaf{leaf:02}": {"id": {"type": "local", "value": f"SIMULATED {leaf}"}}}
            port_id = {"type": "ifname", "value": f"Ethernet{port}"}
            heard.append({f"eth_{end.nic}": {"via": "LLDP", "chassis": chassis, "port": {"id": port_id}}})
        return json.dumps({"lldp": {"interface": heard[0] if len(heard) == 1 else heard}})

    def _write(self, hosts: Sequence[str], rail: int, nic: str) -> Completed:
        rate = self.world.figures.healthy("fabric.rail.write") * random.Random(f"{hosts} {rail}").uniform(0.995, 1.005)
        if rail in self.having("slow-rail", hosts):
            rate *= SLOW_SHARE
        table = perftest_table(nic, rate)
        if rail in self.having("dead-rail", hosts):
            return Completed(["ib_write_bw"], 1, table.partition("#bytes")[0], _RETRIES_EXCEEDED)
        return Completed(["ib_write_bw"], 0, table)

    def files(self, job: RailJob, host: str, run_folder: Path) -> dict[str, bytes]:
        """What the host sends home."""
        hosts, ends = list(job.ends), job.ends[host]
        absent = self.faults.having("rails-without-perftest", hosts)
        writes = {} if absent else {end.rail: self._write(hosts, end.rail, end.nic) for end in ends}
        report = RailReport(host not in absent, None, writes, writes, {end.nic: (f"eth_{end.nic}",) for end in ends})
        texts = {LOG: "".join(each.stdout + each.stderr for each in writes.values())}
        if self.world.sku.declared.nics.kind == "roce":
            texts[f"{OUT}/{LLDP}"] = self._lldp(job, host)
        elif job.discover and host == hosts[0]:
            texts[f"{OUT}/{TOPOLOGY.format(0)}"] = self._ibnetdiscover(run_folder)
        return {f"{OUT}/{REPORT}": msgspec.json.encode(report)} | {name: text.encode() for name, text in texts.items()}
