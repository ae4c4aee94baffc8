"""Jobs across nodes: who takes part, and whether the job that ran is the job that was asked for."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from pytest_gpuaccept.core.children import Failure, last_words
from pytest_gpuaccept.core.text import brief, parse_ranges
from pytest_gpuaccept.core.vendor import DEFAULT_VENDOR, Vendor, vendor_named
from pytest_gpuaccept.fleet.running.engine import Engine, Reply
from pytest_gpuaccept.fleet.transport.order import OUT, Order, Ranks, Slot
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import Finding, error, failed, warning
from pytest_gpuaccept.loads.model import Result
from pytest_gpuaccept.loads.rank import RankReport
from pytest_gpuaccept.parsers.nccl_log import hosts_without_gpudirect, parse_transports, used_mnnvl
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.identity import GpuIdentity, NicIdentity, RackPlace
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.rules import error_messages, nccl_causes, pod
from pytest_gpuaccept.runs.journal import Journal
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.metrics import PRECISIONS
from pytest_gpuaccept.spec.plan import Plan
from pytest_gpuaccept.spec.sku import Sku

_PORTS = range(20_000, 30_000)  # Below those that the kernel hands out.
_LOOPBACK = re.compile(r"127\.[\d.]+|::1|localhost")
# The libfabric plugin has one name in the `via` lines, whatever carries it.
_TCP_PROVIDER = re.compile(r"NET/OFI Selected provider is (?:tcp|sockets|net)\b", re.IGNORECASE)
FIREWALL = "Check that the nodes reach each other on any TCP port, and read the task's logs."
NO_RDMA = "Install the RDMA libraries (libibverbs and its provider, or the EFA plugin), and check NCCL's settings."
START_S = 180  # For every node to start torch and NCCL, and to meet.


@dataclass(frozen=True)
class Member:
    """A node that has passed its own checks."""

    host: str
    address: str
    sku: str
    product: str | None
    device_id: int | None
    slots: Mapping[str, Slot]  # By the name of the GPU; a node without one has the slot 'cpu0'.
    memory_bytes: int  # Of one slot.
    cpus: int
    has_rdma: bool
    precisions: frozenset[str] = frozenset()  # Those that its own run measured.
    rails: Sequence[NicIdentity] = ()
    near: Mapping[int | None, tuple[int, ...]] = field(default_factory=dict)  # The CPUs of each NUMA node.
    rack: RackPlace | None = None
    mnnvl_off: bool = False  # By the site's own setting.
    gpus: Sequence[GpuIdentity] = ()
    ports: Sequence[NicIdentity] = ()  # Those of the fabric that are up, of any kind.
    gpu_vendor: str = DEFAULT_VENDOR

    @property
    def vendor(self) -> Vendor:
        return vendor_named(self.gpu_vendor)

    @property
    def domain(self) -> str | None:
        return self.rack.domain if self.rack else None

    @property
    def on_gpus(self) -> bool:
        return "cpu0" not in self.slots

    @property
    def uuids(self) -> list[str]:
        return [slot.gpu for slot in self.slots.values() if slot.gpu]

    @property
    def kind(self) -> tuple[str, str | None, int]:
        return self.sku, self.product, len(self.slots)

    def metric(self, name: str) -> str:
        return name if self.on_gpus else f"cpu.{name}"


def rails_of(record: Record) -> list[NicIdentity]:
    """By PCI position, since the same NIC may have another name on another node."""
    ports = (nic for nic in record.node.nics if nic.kind in ("infiniband", "roce"))
    return sorted(ports, key=lambda nic: (nic.pci_address or "", nic.name))


def member_of(host: str, address: str, record: Record) -> Member:
    node = record.node
    gpus = [gpu for gpu in node.gpus if gpu.state == "present"]
    near: dict[int | None, tuple[int, ...]] = {numa.id: parse_ranges(numa.cpus) for numa in node.numa_nodes}
    slots = {gpu.name: Slot(gpu.uuid, near.get(gpu.numa_node or 0, ()), gpu.numa_node) for gpu in gpus}
    measured = {entry.metric.removeprefix("matmul.") for _, entry in record.measurements}
    return Member(
        host,
        address,
        record.sku.name,
        gpus[0].product if gpus else None,
        gpus[0].signs[0] if gpus else None,
        slots or {"cpu0": Slot()},
        min((gpu.memory_bytes or 0 for gpu in gpus), default=node.memory_bytes or 0),
        node.cpu_count or 1,
        any(nic.is_up and nic.kind != "ethernet" for nic in node.nics),
        frozenset(measured.intersection(PRECISIONS)),
        rails=rails_of(record),
        near=near,
        rack=node.rack,
        mnnvl_off=node.software.get("NCCL_MNNVL_ENABLE") == "0",
        gpus=gpus,
        ports=[nic for nic in node.nics if nic.is_up],
        gpu_vendor=node.vendor.name,
    )


@dataclass
class NodeGroup:
    """Nodes of the same SKU that have passed so far, and what every test between them needs."""

    engine: Engine
    plan: Plan
    sku: Sku
    members: dict[str, Member]
    suffix: str = ""  # Tells its tasks from those of other kinds of node.

    @property
    def journal(self) -> Journal:
        return self.engine.journal

    @property
    def any(self) -> Member:
        return next(iter(self.members.values()))

    def healthy(self) -> list[Member]:
        """Those that no test between nodes has failed, less one end of each bad link."""
        found = self.journal.findings
        hosts = {host for host in self.members if not any(check.is_bad for check in found.get(host, {}).values())}
        for ends in self.journal.bad_links():
            if hosts >= set(ends):
                hosts.remove(ends[1])
        return [member for host, member in self.members.items() if host in hosts]

    def limit_s(self, usual_s: float) -> float:
        return self.journal.settings.timeout_s or START_S + self.plan.deadline_s + 3 * usual_s

    def check(self, check_id: str, *findings: Finding, measurements: Sequence[Measurement] = ()) -> Check:
        strict, required = self.journal.settings.strict, {*self.plan.declared.require, *self.sku.declared.require}
        failing = self.plan.declared.fail_on_warnings
        check = check_of(
            check_id, *findings, measurements=measurements, strict=strict, required=required, fail_on_warnings=failing
        )
        if self.journal.settings.via == "kubernetes":
            pod.fit_between_nodes(check)
        return check

    def set_result(self, task: Task, check: Check) -> None:
        check.evidence = [task.folder] if task.folder else []
        task.check, task.note = check, brief(check.message, 200)
        task.state = "completed" if check.measurements else "failed"


def by_rank(members: Sequence[Member]) -> list[Member]:
    """All meet at the first. That must not be the controller's own node, if ssh reached it over loopback."""
    return sorted(members, key=lambda member: bool(_LOOPBACK.fullmatch(member.address)))


def some_port() -> int:
    return random.choice(_PORTS)


def ranks_order(members: Sequence[Member], load: str, arguments: dict[str, Any], limit_s: float) -> Order:
    members = by_rank(members)
    slots = {member.host: list(member.slots.values()) for member in members}
    meeting = members[0].address, some_port(), members[-1].address
    return Order(limit_s, ranks=Ranks(load, arguments, slots, *meeting))


class NoResult(Exception):
    """The job gave no result that could be judged."""

    def __init__(self, finding: Finding, blamed: Sequence[str] = ()) -> None:
        self.finding, self.blamed = finding, list(blamed)


def reports_in(reply: Reply) -> list[RankReport]:
    try:
        files = (reply.folder / OUT).glob("rank-*.json")
        return sorted((msgspec.json.decode(f.read_bytes(), type=RankReport) for f in files), key=lambda r: r.rank)
    except msgspec.DecodeError:
        return []


def not_started(replies: Mapping[str, Reply]) -> Finding | None:
    """The scheduler or a node kept the job from starting. What the other nodes then saw says nothing about them."""
    problems = {host: reply.problem for host, reply in replies.items() if reply.problem and reply.never_started}
    if not problems:
        return None
    first = next(iter(problems.values()))
    hosts = fold(host for host, problem in problems.items() if problem == first)
    return error("setup", f"The job did not start. {hosts}: {first.sentence}", first.fix)


def _failures(replies: Mapping[str, Reply], reports: Mapping[str, list[RankReport]]) -> list[tuple[str, Failure]]:
    """Each with its host. First what the ranks report, then the crashes, the hangs, and what NCCL logged of them."""
    failures = [(host, each.failure) for host, own in reports.items() for each in own if each.failure]
    for host, reply in replies.items():
        if reply.end and reply.end.code and not reply.end.cut_short:
            failures.append((host, Failure("crashed", brief(last_words(reply.log), 600))))
    for host, reply in replies.items():
        if reply.end and reply.end.cut_short:
            failures.append((host, Failure("hung", reply.end.cut_short)))
    if not failures:
        return []
    for host, reply in replies.items():
        if said := nccl_causes.failure_in([reply.log]):
            failures.append((host, said))
    return failures


def _failure(load: str, replies: Mapping[str, Reply], reports: Mapping[str, list[RankReport]]) -> Finding | None:
    """Healthy ranks fail along with the bad one, so the most specific failure is reported, and nobody is blamed."""
    failures = _failures(replies, reports)
    known = [(host, failure) for host, failure in failures if error_messages.is_known(failure)]
    problems = [(host, reply.problem) for host, reply in replies.items() if reply.problem]
    if problems and not known:
        hosts, first = fold(host for host, _ in problems), problems[0][1]
        return error("setup", f"The {load} gave no result. {hosts}: {first.sentence}", first.fix)
    if not failures:
        return None
    host, failure = (known or failures)[0]
    found = error_messages.of_failure(failure._replace(message=f"on {host}, {failure.message}"), load, "node", False)
    return found if known else msgspec.structs.replace(found, action=FIREWALL)


def _fallback(hosts: Sequence[str], collectives: str) -> NoResult:
    message = f"{collectives} fell back to TCP sockets on {fold(hosts)}, although RDMA ports are up there."
    return NoResult(failed("image", message, NO_RDMA), hosts)


def _mismatch(members: Sequence[Member], replies: Mapping[str, Reply]) -> NoResult | None:
    """A node on sockets cannot talk to one on RDMA, so the job hangs or breaks before any channel is logged."""
    on_tcp = {}
    for member in members:
        if network := re.search(r"NCCL INFO Using network (\w+)", log := replies[member.host].log):
            on_tcp[member.host] = network[1] == "Socket" or bool(_TCP_PROVIDER.search(log))
    fallen = [member.host for member in members if member.has_rdma and on_tcp.get(member.host)]
    return _fallback(fallen, members[0].vendor.collectives) if fallen and not all(on_tcp.values()) else None


def _require_ranks(reports: Sequence[RankReport], asked: int) -> None:
    if [(report.rank, report.ranks) for report in reports] != [(rank, asked) for rank in range(asked)]:
        sizes = " or ".join(sorted({str(report.ranks) for report in reports})) or "no"
        message = f"{asked} ranks were asked for, but {len(reports)} answered, from a group of {sizes} ranks."
        raise NoResult(error("setup", message, "Read the task's logs, and check that no wrapper changes torchrun."))


def results_of(load: str, members: Sequence[Member], replies: Mapping[str, Reply]) -> dict[str, Result]:
    """By HOST/SLOT, in the order of the ranks. Raises NoResult."""
    if found := not_started(replies):
        raise NoResult(found)
    members = by_rank(members)
    reports = {member.host: reports_in(replies[member.host]) for member in members}
    if found := _failure(load, replies, reports):
        raise _mismatch(members, replies) or NoResult(found)
    names = [f"{member.host}/{slot}" for member in members for slot in member.slots]
    every = [report for own in reports.values() for report in own]
    _require_ranks(every, len(names))
    if members[0].on_gpus and len({report.gpu for report in every}) < len(every):
        raise NoResult(_one_machine(list(replies)))
    if members[0].on_gpus and (same := _sharing_a_kernel(replies)):
        raise NoResult(_one_machine(same))
    return {name: report.result for name, report in zip(names, every, strict=True) if report.result}


def _sharing_a_kernel(replies: Mapping[str, Reply]) -> list[str]:
    boots = [reply.hello and reply.hello.boot_id for reply in replies.values()]
    return [host for host, boot in zip(replies, boots, strict=True) if boot and boots.count(boot) > 1]


def _one_machine(hosts: Sequence[str]) -> Finding:
    message = f"{fold(hosts)} are not distinct machines, so the fabric between them was not measured."
    return error("setup", message, "Check the host list, the ssh config and DNS for two names of one machine.")


def shared_machine(replies: Mapping[str, Reply]) -> Finding | None:
    """Hosts without GPUs may share one, as in a test of the set-up. That is said, and not held against them."""
    same = _sharing_a_kernel(replies)
    return warning("setup", (found := _one_machine(same)).message, found.action) if same else None


def without_gpudirect(replies: Mapping[str, Reply]) -> list[str]:
    """NCCL may know a host by another name, so each log counts for the host that it came from."""
    return [host for host, reply in replies.items() if hosts_without_gpudirect(reply.log)]


def _transports_in(log: str) -> list[str]:
    names = parse_transports(log)
    if any("Libfabric" in name for name in names) and _TCP_PROVIDER.search(log):
        names.append("NET/Socket")
    return names


def transport(members: Sequence[Member], replies: Mapping[str, Reply]) -> tuple[str, NoResult | None]:
    """What carried the data, and what is wrong with that. Each process picks its own network, so each log counts."""
    if not members[0].on_gpus:
        return "gloo", None
    logs = {member.host: replies[member.host].log for member in members}
    seen = {host: _transports_in(log) for host, log in logs.items()}
    every = sorted({name for own in seen.values() for name in own})
    collectives = members[0].vendor.collectives
    problem, over_nvlink = None, any(map(used_mnnvl, logs.values()))
    if fallen := [member.host for member in members if member.has_rdma and "NET/Socket" in seen[member.host]]:
        problem = _fallback(fallen, collectives)
    elif len(members) > 1 and not over_nvlink and not any(n.startswith(("NET/", "COLLNET")) for n in every):
        problem = NoResult(error("setup", f"{collectives}'s log shows no network in use.", "Read the task's logs."))
    return ", ".join(every) or "not logged", problem
