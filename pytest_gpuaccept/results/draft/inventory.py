"""What a draft adds to the used SKU's clauses. Each is one that every node of the sample meets."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.record.identity import NicIdentity, NodeIdentity
from pytest_gpuaccept.results.draft.sample import Sample
from pytest_gpuaccept.results.draft.text import Draft, spelled
from pytest_gpuaccept.results.rejudge import stored_facts
from pytest_gpuaccept.rules import pcie_path, port_settings
from pytest_gpuaccept.rules.parts import expected_gpus
from pytest_gpuaccept.rules.pcie_tree import endpoints
from pytest_gpuaccept.rules.ports import expected_ports
from pytest_gpuaccept.runs.reading import stored_plan
from pytest_gpuaccept.spec.choice import has_signs
from pytest_gpuaccept.spec.gpu_model import shipped_model_of
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.plan import Plan
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.versions import VendorVersion

_LOOSEN = 'Drafted versions are exactly those that were found. Widen each to a range such as ">=2.4", or remove it.'
_EVEN_MEMORY = 0.95  # Of an equal share, on each NUMA node.
_SAME_MEMORY = 0.98
_CHECK_OF = {
    "storage_nics": "inventory.storage_nics",
    "memory.dimms": "inventory.dimm_count",
    "memory.speed": "inventory.dimm_speed",
    "disks.nvme": "inventory.nvme_count",
    "disks.size": "inventory.disk_size",
    "firmware.vbios": "inventory.vbios",
    "firmware.nic": "inventory.nic_firmware",
    "firmware.bios": "inventory.bios",
    "firmware.bmc": "inventory.bmc_firmware",
    **{name: name for name in ("software.kernel", "software.ofed", "software.rdma_core")},
}
Ports = Callable[[NodeIdentity], list[NicIdentity]]


def _largest_group(nics: Iterable[NicIdentity]) -> list[NicIdentity]:
    """Of the active ports that have one kind and rate. Of two equal groups, the faster."""
    groups = defaultdict(list)
    for nic in nics:
        if nic.is_up:
            groups[nic.kind, nic.rate_gbit_per_s].append(nic)
    return max(groups.values(), key=lambda group: (len(group), group[0].rate_gbit_per_s or 0), default=[])


def _fabric(node: NodeIdentity) -> list[NicIdentity]:
    """Without the ports that no job could use, which would fail once they are declared."""
    has_partitions = any(nic.partition_keys for nic in node.nics)

    def is_set_up(nic: NicIdentity) -> bool:
        if nic.kind == "roce":
            return nic.gid_index is not None
        return nic.kind != "infiniband" or bool(nic.partition_keys) or not has_partitions

    return _largest_group(filter(is_set_up, node.nics))


def _kind_of_ports(group: list[NicIdentity]) -> dict[str, Any]:
    if not group:
        return {}
    rate = f"{group[0].rate_gbit_per_s:g} Gb/s" if group[0].rate_gbit_per_s else "none"
    return {"kind": group[0].kind, "count": len(group), "rate": rate}


def _model(node: NodeIdentity) -> str | None:
    models = [shipped_model_of(*gpu.signs) for gpu in node.gpus]
    return models[0].name if models and models[0] and all(each is models[0] for each in models) else None


def _has_even_memory(node: NodeIdentity) -> bool:
    """With a total and a count, a SKU expects an equal share on each NUMA node."""
    shares = [numa.memory_bytes or 0 for numa in node.numa_nodes if numa.cpus]
    return bool(shares) and min(shares) * len(shares) >= _EVEN_MEMORY * (node.memory_bytes or 0)


def _faults_its_ports(node: Node, sku: Sku) -> bool:
    ports = expected_ports(node, sku)
    ends = endpoints(node, expected_gpus(node, sku), ports)
    found = [pcie_path.uplinks_at_rest(ends, sku)]
    for port, nic in ((port, port.nic) for port in ports if port.nic):
        found += (port_settings.settings(port, nic, ports, node.image), pcie_path.nic_link(nic.name, ends, sku))
    return any(port.absence or port.unusable for port in ports) or any(each.is_bad for each in found)


@dataclass
class InventoryDrafter:
    text: Draft
    used: Sku
    sample: Sample

    @property
    def _nodes(self) -> list[NodeIdentity]:
        return [record.node for record in self.sample.records]

    @cached_property
    def _plan(self) -> Plan | None:
        return stored_plan(self.sample.runs[0].path.parent)

    def _was_planned(self, check: str) -> bool:
        is_left_out = any(entry.name == check for entry in self.sample.records[0].left_out)
        return not is_left_out and (self._plan is None or self._plan.includes(check))

    def _is_open(self, key: str) -> bool:
        """What the SKU states stays, and so does a `none`. Nor is a clause added that the run would not have judged."""
        if (check := _CHECK_OF.get(key)) and not self._was_planned(check):
            return False
        section, _, name = key.partition(".")
        stated = self.used.tree.entries.get(section) if self.used.tree else None
        return stated is None or (bool(name) and name not in stated.entries and self.used.is_firm(key))

    def _add(self, key: str, value: Any, comment: str = "") -> None:
        if value and self._is_open(key):
            *section, name = path = tuple(key.split("."))
            self.text.section(*section)[name] = value
            if comment:
                self.text.comment(comment, path)

    def _hosts_by(self, value_of: Callable[[NodeIdentity], Any]) -> list[list[str]]:
        """Those that have the same value, the largest group first."""
        groups = defaultdict(list)
        for node in self._nodes:
            groups[repr(value_of(node))].append(node.hostname)
        return sorted(groups.values(), key=len, reverse=True)

    def _shared(self, key: str, value_of: Callable[[NodeIdentity], Any]) -> Any:
        if not self._is_open(key):
            return None
        _, *others = self._hosts_by(value_of)
        if not others:
            return value_of(self._nodes[0])
        self.text.warn(
            f"{key} is left out, since the nodes differ. Look at {fold(h for each in others for h in each)}."
        )
        return None

    def _add_shared(self, key: str, value_of: Callable[[NodeIdentity], Any], comment: str = "") -> None:
        self._add(key, self._shared(key, value_of), comment)

    def _least(self, key: str, value_of: Callable[[NodeIdentity], int | None], alike: float = 1) -> int:
        values = {node.hostname: value_of(node) or 0 for node in self._nodes}
        most = max(values.values())
        if self._is_open(key) and (less := [host for host, value in values.items() if value < alike * most]):
            self.text.warn(f"{key} asks no more than every node shows. These show less than others: {fold(less)}.")
        return min(values.values())

    def _ports(self, section: str, group_of: Ports) -> dict[str, Any] | None:
        """Told by their names, or else by their addresses."""
        if not (kind := self._shared(section, lambda node: _kind_of_ports(group_of(node)))):
            return None
        groups = [group_of(node) for node in self._nodes]
        for key, sign in (("names", "name"), ("pci", "pci_address")):
            first, *others = ([getattr(nic, sign) for nic in group] for group in groups)
            if all(first) and len({*first}) == len(first) and all({*each} == {*first} for each in others):
                return {**kind, key: first}
        if section == "nics" and all(len(node.nics) == kind["count"] for node in self._nodes):
            return dict(kind)
        self.text.warn(f"{section} is left out, since the ports' names and addresses differ from node to node.")
        return None

    def _add_gpus(self) -> None:
        self._add_shared("gpus.model", _model)
        self._add_shared("gpus.count", lambda node: len(node.gpus))
        addresses = [gpu.pci_address for gpu in self._nodes[0].gpus]
        if all(addresses) and len(self._hosts_by(lambda node: [gpu.pci_address for gpu in node.gpus])) == 1:
            self._add("gpus.pci", addresses, "Remove it if your other nodes differ.")

    def _add_host(self) -> None:
        declared, is_even = self.used.declared, all(map(_has_even_memory, self._nodes))
        if self._is_open("cpu"):
            self._add_shared("cpu.count", lambda node: node.cpu_count)
        if is_even and self._is_open("numa") and not declared.memory.total:
            self._add_shared("numa.count", lambda node: sum(bool(numa.cpus) for numa in node.numa_nodes))
        if is_even or not declared.numa.count:
            total = self._least("memory.total", lambda node: node.memory_bytes, _SAME_MEMORY)
            self._add("memory.total", total and f"{total >> 20} MiB")

    def _declare_nics(self, ports: dict[str, Any]) -> bool:
        """Declared ports are held to more rules. Some machines are built with uplinks below the ports' rate."""
        nodes = list(filter(None, (stored_facts(run.path.parent) for run in self.sample.runs)))
        for stated in (ports, ports | {"rate": "none"}):
            self.text.values["nics"] = stated
            sku = self.text.loaded()
            if not any(_faults_its_ports(node, sku) for node in nodes):
                return True
        del self.text.values["nics"]
        return False

    def _add_nics(self, *, declare: bool) -> None:
        ports = self._ports("nics", _fabric)
        is_declared = bool(declare and ports and self._declare_nics(ports))
        if ports and not is_declared:
            self.text.comment(f"To hold the nodes to their ports, add this and run them again: nics: {spelled(ports)}")

        def others(node: NodeIdentity) -> list[NicIdentity]:
            fabric = _fabric(node) if is_declared else node.nics
            return _largest_group(n for n in (*node.nics, *node.other_nics) if n not in fabric and n.kind != "efa")

        self._add("storage_nics", self._ports("storage_nics", others))

    def _add_dimms(self) -> None:
        if any(check.name == "inventory.dimm_balance" for record in self.sample.records for check in record.findings):
            self.text.warn("a DIMM may be missing from the sample. Check the figures under `memory`.")
        self._add_shared("memory.dimms", lambda node: len(node.dimms), "Before systemd 248, only root can read this.")
        speed = self._least("memory.speed", lambda n: min((dimm.speed_mt_per_s or 0 for dimm in n.dimms), default=0))
        self._add("memory.speed", speed and f"{speed} MT/s")

    def _add_disks(self) -> None:
        count = self.used.declared.disks.nvme
        if self._is_open("disks.nvme"):
            count = self._least("disks.nvme", lambda node: node.nvme_count)
            self._add("disks.nvme", count)
        of_nodes = [sorted(disk.size_bytes or 0 for disk in node.disks) for node in self._nodes]
        if not all(sizes and sizes[0] >= 10**9 for sizes in of_nodes):
            return
        if count and all(len(sizes) >= count for sizes in of_nodes):  # The largest ones count.
            least = [min(each) for each in zip(*(sizes[-count:] for sizes in of_nodes), strict=True)]
        else:
            least = [min(sizes[0] for sizes in of_nodes)]
        typed = [f"{size // 10**9} GB" for size in least]
        self._add("disks.size", typed if len({*typed}) > 1 else typed[0])

    def _add_versions(self, key: str, found_on: Callable[[NodeIdentity], Sequence[str | None]]) -> None:
        """Nothing, unless every part has a version that a SKU file can hold."""
        versions = sorted({version or "" for node in self._nodes for version in found_on(node) or [None]})
        if "unknown" not in versions and all(map(VendorVersion.is_plain, versions)):
            self._add(key, versions if len(versions) > 1 else versions[0])
            _, *others = self._hosts_by(lambda node: sorted(set(map(str, found_on(node)))))
            if others and self._is_open(key):
                odd = fold(host for hosts in others for host in hosts)
                self.text.warn(f"{key} also allows what only {odd} had. Remove that version if it is not wanted.")

    def _passed_everywhere(self, name: str) -> bool:
        """A setting that drew a warning is no model for other nodes."""
        return all(
            run.has_measured(f"{name}[node]") and all(check.name != name for check in run.record.findings)
            for run in self.sample.runs
        )

    def _add_platform(self) -> None:
        if self._passed_everywhere("health.acs"):
            self._add_shared("platform.acs", lambda node: node.acs, "With this, every run needs root.")
        if self._passed_everywhere("health.iommu"):
            self._add_shared("platform.iommu", lambda node: node.iommu)

    def add_clauses(self) -> None:
        if self.used.is_only_gpus:  # The next host may be another.
            return
        # The GPUs' model, the CPUs and the RAM also decide which nodes a file recognises.
        may_add_parts = not has_signs(self.used) and not self.used.cpu_only
        is_unlisted = may_add_parts and self.used.gpu_model is None
        if is_unlisted:
            self._add_gpus()
        if may_add_parts:
            self._add_host()
        self._add_nics(declare=is_unlisted)
        self._add_dimms()
        self._add_disks()
        self._add_versions("firmware.vbios", lambda node: [gpu.vbios for gpu in node.gpus])
        self._add_versions("firmware.nic", lambda node: [nic.firmware for nic in node.nics])
        self._add_versions("firmware.bios", lambda node: [node.bios_version])
        self._add_versions("firmware.bmc", lambda node: [node.bmc_version])
        self._add_versions("software.kernel", lambda node: [node.software.get("kernel")])
        self._add_versions("software.ofed", lambda node: [node.software.get("ofed")])
        self._add_versions("software.rdma_core", lambda node: [node.software.get("rdma-core")])
        self._add_platform()
        if section := next((name for name in self.text.values if name in ("firmware", "software")), None):
            self.text.comment(_LOOSEN, (section,))
