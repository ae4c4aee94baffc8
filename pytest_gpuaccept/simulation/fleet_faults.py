"""The faults of a simulated fleet, and which node has which."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.spec.hosts import expand

FLEET_FAULTS = {
    "slow-fabric": "Allreduce with any other node runs at half the rate, though each rail is fine.",
    "sockets": "NCCL falls back to TCP sockets on the node.",
    "no-gpudirect": "NCCL cannot use GPUDirect RDMA on the node, and its jobs run at a quarter of the rate.",
    "fabric-hang": "Every job across nodes hangs that the node is in.",
    "fabric-corrupt": "Sums come out wrong in every job that the node is in.",
    "slow-link": "Only between two nodes, named as A+B, the rate is a third.",
    "slow-rail=N": "NIC number N, counted from 0, reaches other nodes at half the rate. It is fine in loopback.",
    "dead-rail=N": "RDMA writes to other nodes fail on NIC number N.",
    "swapped-cables=N": "The cables of NIC number N and of the next one go to each other's leaf switch.",
    "rails-without-perftest": "The node has no ib_write_bw when its rails are tested.",
    "straggler-at-scale": "One GPU computes 30% slower, but only in training across nodes.",
    "slow-tray": "The tray of an NVL72 rack reaches the others at half the rate over NVLink.",
    "no-mnnvl": "NCCL does not use NVLink between trays in any job that the tray is in.",
    "flapping-cable=N": "In the soak, the link of NIC number N goes down and up, which stalls the node's jobs.",
    "noisy-cable=N": "In the soak, NIC number N collects symbol errors.",
    "stalls-in-soak": "From its second round on, the node's jobs of the soak pause for 45 s.",
    "slows-in-soak": "From its second round on, the node's jobs of the soak run at a tenth of the rate.",
    "corrupts-in-soak": "From its second round on, an element comes out wrong in the node's jobs of the soak.",
    "corrupts-once-in-soak": "An element comes out wrong in the node's second round of the soak, and never again.",
    "ecc-in-soak": "In the soak, gpu0 has uncorrectable ECC errors, and its driver logs them.",
    "dies-in-soak": "The node dies in its second round of the soak.",
    "dead": "The node cannot be reached.",
    "hung": "The node answers, and never ends its run.",
    "none": "Takes back the earlier faults of these hosts, as after a repair.",
}
OF_RAILS = [name.removesuffix("=N") for name in FLEET_FAULTS if name.endswith("=N")]
_USUAL_RAIL = 3


@dataclass
class Faults:
    of_nodes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    slow_links: set[frozenset[str]] = field(default_factory=set)

    def add(self, typed: str, hosts: Sequence[str]) -> None:
        """HOSTS:FAULT,... or A+B:slow-link"""
        where, _, names = typed.partition(":")
        try:
            affected = [host for end in where.split("+") for host in expand(end)]
        except ValueError as error:
            raise BadInput(f"--fault {typed}: {error} Write it like gpu[003,017]:slow-fabric.") from None
        if stranger := next((host for host in affected if host not in hosts), None):
            raise BadInput(f"--fault {typed}: {stranger} is not among --hosts.")
        for name in (each.strip().lower() for each in names.split(",")):
            if not name or (name == "slow-link") != ("+" in where) or ("+" in where and len(set(affected)) != 2):
                raise BadInput(f"--fault {typed}: write HOSTS:FAULT, or A+B:slow-link. `gpuaccept faults` lists them.")
            if name == "slow-link":
                self.slow_links.add(frozenset(affected))
            elif name == "none":
                self.slow_links = {link for link in self.slow_links if link.isdisjoint(affected)}
                self.of_nodes.update({host: [] for host in affected})
            else:
                for host in affected:
                    self.of_nodes[host].append(name)

    def within(self, host: str) -> str:
        own = (name for name in self.of_nodes[host] if name.partition("=")[0] not in OF_RAILS)
        return ",".join(name for name in own if name not in FLEET_FAULTS)

    def rails(self, name: str, host: str, count: int) -> list[int]:
        """Which of the host's `count` rails have that fault."""
        numbers = []
        for fault, given, typed in (each.partition("=") for each in self.of_nodes[host]):
            if fault == name:
                number = typed if given else str(min(_USUAL_RAIL, count - 1))
                if number not in map(str, range(count)):
                    has = f"N is from 0 to {count - 1}" if count else "this SKU has no InfiniBand or RoCE port"
                    raise BadInput(f"--fault {host}:{fault}{given}{typed}: {has}.")
                numbers.append(int(number))
        return numbers

    def having(self, name: str, hosts: Sequence[str]) -> list[str]:
        return [host for host in hosts if name in self.of_nodes[host]]
