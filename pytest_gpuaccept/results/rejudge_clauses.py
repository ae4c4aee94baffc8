"""Holds a stored node to another SKU's clauses: by a live run's rules, where the stored facts answer them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.judge.check_builder import CheckBuilder, check_of
from pytest_gpuaccept.judge.finding import Finding, error
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.rules import dimms, gpu_health, host, links, peer_traffic, storage, versions
from pytest_gpuaccept.rules.attachment import usual_host
from pytest_gpuaccept.rules.parts import expected_gpus
from pytest_gpuaccept.rules.pcie_tree import endpoints
from pytest_gpuaccept.rules.ports import expected_ports
from pytest_gpuaccept.spec.plan import Plan
from pytest_gpuaccept.spec.provenance import values_of
from pytest_gpuaccept.spec.sku import Sku

AGAIN = "Run the plan on the node with this SKU."
_NO_CLAUSES = ("limits.", "by_scale.", "recognise.", "unsourced", "require")
_OF_LIMITS = tuple(f"gpu_model.{key}" for key in ("limits.", "peaks.", "relatives", "unsourced", "lower_bounds"))
Rule = Callable[[], dict[str, Finding]]  # By component.


def changed_keys(new: Sku, former: Sku) -> dict[str, bool]:
    """Those in which the two differ. Each with whether only a new run can tell that the node meets the new one."""
    ours, theirs = values_of(new), values_of(former)
    unsourced = {*new.declared.unsourced} ^ {*former.declared.unsourced}
    found = {
        f"require: {need}": True for need in new.declared.require if not {need, "all"} & {*former.declared.require}
    }
    for key in (key for key in ours.fingerprints | theirs.fingerprints if not key.startswith(_NO_CLAUSES + _OF_LIMITS)):
        if ours.fingerprints.get(key) == theirs.fingerprints.get(key) and unsourced.isdisjoint(
            (key, key.split(".")[0])
        ):
            continue
        if not key.startswith("gpu_model."):
            found[key] = key in ours.fingerprints or key == "disks.path"
        elif key in ours.own | theirs.own:
            found[key] = True
    if found.get("memory.tolerance") is False and "memory.total" in ours.fingerprints:  # The default may be narrower.
        found["memory.tolerance"] = True
    return found


def _rules(node: Node, record: Record, sku: Sku) -> dict[tuple[str, ...], tuple[str, Rule]]:
    """By the keys that it judges: each check that needs nothing but the facts which a run keeps."""
    every, ports = expected_gpus(node, sku), expected_ports(node, sku)
    gpus, ends = [gpu for gpu in every if not gpu.absence], endpoints(node, every, ports)

    def if_stated(key: str, rule: Callable[[], Finding]) -> Rule:
        return lambda: {"node": rule()} if sku.value(key) else {}

    def version(key: str, found: dict[str, str | None]) -> Rule:
        return lambda: {part: versions.version(sku, key, each) for part, each in found.items() if sku.value(key)}

    of_storage = tuple(f"storage_nics.{key}" for key in sku.declared.storage_nics.__struct_fields__)
    by_version: dict[str, tuple[str, dict[str, str | None]]] = {
        "firmware.vbios": ("inventory.vbios", {gpu.name: gpu.vbios for gpu in gpus}),
        "firmware.nic": ("inventory.nic_firmware", {port.name: port.nic.firmware for port in ports if port.nic}),
        "firmware.bios": ("inventory.bios", {"node": node.board.bios_version}),
        "firmware.bmc": ("inventory.bmc_firmware", {"node": record.node.bmc_version}),
        "software.kernel": ("software.kernel", {"node": node.image.kernel}),
        "software.ofed": ("software.ofed", {"node": node.image.ofed}),
        "software.rdma_core": ("software.rdma_core", {"node": node.image.rdma_core}),
    }
    return {
        **{(key,): (name, version(key, found)) for key, (name, found) in by_version.items()},
        ("memory.dimms",): ("inventory.dimm_count", if_stated("memory.dimms", lambda: dimms.count(node, sku))),
        ("memory.speed",): ("inventory.dimm_speed", if_stated("memory.speed", lambda: dimms.speed(node, sku))),
        ("disks.size", "disks.nvme"): (
            "inventory.disk_size",
            if_stated("disks.size", lambda: storage.disk_size(node, sku)),
        ),
        ("disks.nvme",): ("inventory.nvme_count", lambda: {"node": host.nvme_count(node, sku)}),
        of_storage: (
            "inventory.storage_nics",
            if_stated("storage_nics.count", lambda: storage.storage_nics(node, sku, ports)),
        ),
        ("platform.acs",): ("health.acs", lambda: {"node": peer_traffic.acs(ends, sku)}),
        ("platform.iommu",): ("health.iommu", lambda: {"node": peer_traffic.iommu(ends, sku)}),
        ("gpus.ecc",): ("health.ecc_mode", lambda: {gpu.name: gpu_health.ecc_mode(gpu, sku) for gpu in gpus}),
        ("gpus.nvlinks", "gpus.nvswitch"): (
            node.vendor.links_check,
            lambda: {gpu.name: node.vendor.links(gpu, sku, every) for gpu in gpus},
        ),
        ("gpus.pcie_width", "gpus.pcie_generation"): (
            "health.pcie_width",
            lambda: {gpu.name: links.pcie_width(gpu, sku, usual_host(node, sku)) for gpu in gpus},
        ),
    }


def _rules_of_parts(node: Node, sku: Sku) -> dict[tuple[str, ...], dict[str, dict[str, Finding]]]:
    """By the keys that they judge: the findings of each check, by component."""
    with_cpus = [numa for numa in node.numa_nodes if numa.cpus]
    return {
        ("gpus.count", "gpus.pci"): {
            "inventory.gpu_count": {"node": host.gpu_count(node, sku, expected_gpus(node, sku))}
        },
        ("cpu.count",): {"inventory.cpu": {"node": host.cpus(node, sku)}},
        ("memory.total", "numa.count"): {
            "inventory.memory_size": {"node": host.memory_size(node, sku)},
            "inventory.dimm_balance": {"node": dimms.balance(node, sku)},
            "inventory.numa_count": {"node": host.numa_count(node, sku)},
            "inventory.numa_memory": {numa.name: host.numa_memory(node, sku, numa) for numa in with_cpus},
        },
    }


@dataclass
class Clauses:
    record: Record
    sku: Sku
    former: Sku
    plan: Plan | None  # None for the first records, as are the facts.
    node: Node | None

    def __post_init__(self) -> None:
        self.changed = {} if self.record.imported else changed_keys(self.sku, self.former)
        self.unchecked = {key for key, takes_a_run in self.changed.items() if takes_a_run}
        self.answered: set[str] = set()  # The keys that the facts answer,
        self.judged_again: set[str] = set()  # and the names of their checks.

    def _was_run(self, name: str) -> bool:
        is_left_out = any(entry.name == name for entry in self.record.left_out)
        return not is_left_out and (self.plan is None or self.plan.includes(name))

    def _put(self, name: str, findings: dict[str, Finding], checks: dict[str, Check]) -> None:
        required = {*self.sku.declared.require, *(self.plan.declared.require if self.plan else ())}
        stored = {
            key: checks.pop(key) for key, check in list(checks.items()) if check.name == name and not check.blocked
        }
        for part, finding in findings.items():
            was = stored.get(f"{name}[{part}]") or Check(f"{name}[{part}]", part, "passed")
            builder = CheckBuilder(was.id, part, was.title, AGAIN, was.part, self.record.strict, required)
            builder.fail_on_warnings = self.record.fail_on_warnings
            builder.add(finding)
            checks[was.id] = builder.check()
        self.judged_again.add(name)

    def _by_its_parts(self, node: Node, checks: dict[str, Check]) -> None:
        """Parts that only the new SKU states, as a draft does. If they are those that were found, the run stands."""
        found = [(gpu.name, gpu.uuid) for gpu in expected_gpus(node, self.sku)]
        has_same_gpus = found == [(gpu.name, gpu.uuid) for gpu in self.record.node.gpus]
        if not has_same_gpus or self.sku.is_only_gpus or self.former.is_only_gpus:
            return
        for keys, by_name in _rules_of_parts(node, self.sku).items():
            changed = self.changed.keys() & keys
            if not changed or any(map(self.former.value, changed)):
                continue
            is_met = all(each.outcome in ("passed", "skipped") for own in by_name.values() for each in own.values())
            if not is_met or any(check.is_bad or check.blocked for check in checks.values() if check.name in by_name):
                continue
            for name in filter(self._was_run, by_name):
                self._put(name, by_name[name], checks)
            self.answered |= changed

    def _by_the_facts(self, node: Node, checks: dict[str, Check]) -> None:
        self._by_its_parts(node, checks)
        for keys, (name, rule) in _rules(node, self.record, self.sku).items():
            if self.changed.keys().isdisjoint(keys) or not self._was_run(name):
                continue
            self._put(name, rule(), checks)
            self.answered |= {key for key in keys if not key.startswith("gpus.")}  # Those bear on the loads too.
        self.unchecked -= self.answered
        tested = {port.name for port in expected_ports(node, self.former)}
        if new := [port.name for port in expected_ports(node, self.sku) if port.nic and port.name not in tested]:
            self.unchecked.add(f"the ports {some(new, 3)}")
        if not self.record.node.gpus and expected_gpus(node, self.sku):
            self.unchecked.add("the GPUs")

    def _of_the_model(self) -> Iterator[Check]:
        model, gpus = self.sku.gpu_model, [gpu for gpu in self.record.node.gpus if any(gpu.signs)]
        others = {gpu.product or gpu.name for gpu in gpus if model and not model.describes(*gpu.signs)}
        if model and others and self.former.declared.gpus.model != model.name:
            message = f"These are the limits of a {model.name}, and the run measured {some(sorted(others))}."
            yield check_of("rejudge.gpu_model[node]", error("setup", message, "Name a SKU for that GPU."))
        if gpus and not others:
            self.unchecked.discard("gpus.model")  # The record shows it.

    def _in_doubt(self, checks: list[Check]) -> Iterator[Check]:
        """A failure that may depend on a key which has changed is neither failed nor passed, nor what came with it."""
        sections = {key.split(".")[0] for key in self.changed.keys() - self.answered}

        def may_depend(check: Check) -> bool:
            cited = {judged.key.split(".")[0] for judged in check.clauses if not judged.met}
            return bool(sections & cited if cited else sections and check.id.startswith(("inventory.", "software.")))

        failed = [c for c in checks if c.outcome == "failed" and not c.performance and c.name not in self.judged_again]
        faults = {check.fault_key or check.id for check in failed if may_depend(check)}
        for check in checks:
            if (check.fault_key or check.id) in faults and check in failed:
                message = f"It failed under SKU {self.former.name}, which asks for something else: {check.message}"
                check = replace(check, outcome="error", cause="setup", message=message, action=AGAIN, clauses=[])
            yield check

    def applied(self, stored: list[Check]) -> list[Check]:
        checks = {check.id: check for check in stored}
        if self.node and self.changed:
            self._by_the_facts(self.node, checks)
        found = list(self._in_doubt(list(checks.values())))
        found += self._of_the_model()
        for check in found:
            check.clauses = [judged for judged in check.clauses if not (judged.met and judged.key in self.unchecked)]
        if self.unchecked:
            message = f"The SKU asks for what the run did not check: {some(sorted(self.unchecked))}."
            found.append(check_of("rejudge.inventory[node]", error("setup", message, AGAIN)))
        return found
