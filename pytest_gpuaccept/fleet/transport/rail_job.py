"""One node's half of a test of the rails between two nodes: `python -m ...rail_job JOB OUT`.

The rails run one at a time and one way at a time, since NICs may share a PCIe uplink or a NUMA node's memory. A TCP
connection keeps the two nodes in step, so that a rail that fails does not make the next one fail too.
"""

import contextlib
import io
import os
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Nic
from pytest_gpuaccept.fleet.transport.order import HOST_VARIABLE, OUT_FOLDER, Order
from pytest_gpuaccept.parsers.switch_ports import guid_number, parse_ibnetdiscover, parse_lldp
from pytest_gpuaccept.probes.local import free_port
from pytest_gpuaccept.probes.nics import read_nics
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.probes.tools import Command, Completed, InstalledTools, Tools
from pytest_gpuaccept.rules.refusal import next_step

JOB, REPORT, LLDP, TOPOLOGY = "rail-job.json", "rails.json", "lldp.json", "ibnetdiscover-{}.txt"
WRITE_S = 2
OVERRUN_S = 20  # Of one ib_write_bw, before it counts as hung.
DISCOVER_S = 60  # For all runs of ibnetdiscover on one node.
_MEET_S = 120
_CONNECT_S = 10
# On the site's own class, service level and partition, the writes get the treatment that its jobs get.
_AS_NCCL = {"NCCL_IB_TC": "--tclass", "NCCL_IB_SL": "--sl", "NCCL_IB_PKEY": "--pkey_index"}
_NEEDS = {
    "lldpctl": "Start lldpd, and run as root or as a user who may ask it (on Debian, one in the group adm).",
    "ibnetdiscover": "It needs root or access to /dev/infiniband/umad*, the module ib_umad, and a port on a switch "
    "that is not a VM's virtual function.",
}


class End(Struct):
    """One node's NIC on a rail."""

    rail: int
    nic: str
    cpus: tuple[int, ...] = ()  # Those of its NUMA node.


class RailJob(Struct):
    ends: dict[str, list[End]]  # Of both hosts, rail by rail. They meet at the first.
    address: str
    port: int
    discover: bool = False  # Also run ibnetdiscover. It sweeps the whole fabric, so few jobs do.

    def order(self, limit_s: float, gpus: Mapping[str, list[str]] | None = None) -> Order:
        """`gpus` has each host's UUIDs, for the load lock."""
        module = "pytest_gpuaccept.fleet.transport.rail_job"
        locked = {host: (gpus or {}).get(host, []) for host in self.ends}
        return Order(limit_s, ["-m", module, JOB, OUT_FOLDER], {JOB: msgspec.json.encode(self)}, locked=locked)


class Refusal(Struct):
    """Of a tool that is installed, and did not tell the switch ports."""

    tool: str
    said: str
    action: str


class RailReport(Struct):
    has_perftest: bool = True
    problem: str | None = None  # Why the two nodes did not get through all rails.
    sent: dict[int, Completed] = {}  # By rail: the ib_write_bw that wrote,
    received: dict[int, Completed] = {}  # and the one that was written to.
    interfaces: dict[str, tuple[str, ...]] = {}  # By NIC.
    refusals: list[Refusal] = []


def write_command(tool: str, nic: Nic, tcp_port: int, environ: Mapping[str, str]) -> list[str]:
    """For the end that is written to. The end that writes adds the other's address."""
    argv = [tool, "-d", nic.name.partition(":")[0], "-i", str(nic.port), "-q", "2", "-D", str(WRITE_S)]
    argv += ["-F", "--report_gbits", "-p", str(tcp_port)]
    if nic.gid_index is not None:
        argv += ["-x", str(nic.gid_index)]
    return argv + [f"{option}={environ[name]}" for name, option in _AS_NCCL.items() if environ.get(name, "").isdigit()]


def run_end(tools: Tools, argv: list[str], cpus: tuple[int, ...] = (), peer: str | None = None) -> Completed:
    """Writes to `peer`, or else waits to be written to. perftest's client gives up if its server is not yet there."""
    until = time.monotonic() + _CONNECT_S
    while True:
        [done] = tools.run(Command([*argv, peer] if peer else argv, WRITE_S + OVERRUN_S, cpus=cpus))
        if "Couldn't connect to" not in done.stdout + done.stderr or time.monotonic() > until:
            return done
        tools.pause(0.1)


def _connection(job: RailJob, is_first: bool) -> socket.socket:
    """IPv4, as perftest's own connection is."""
    if is_first:
        # Debian resolves a host's own name to a loopback address, so only a literal one restricts where we listen.
        with socket.create_server((job.address if job.address.startswith("127.") else "", job.port)) as server:
            server.settimeout(_MEET_S)
            return server.accept()[0]
    address, until = socket.gethostbyname(job.address), time.monotonic() + _MEET_S
    while True:
        try:
            return socket.create_connection((address, job.port), _MEET_S)
        except ConnectionRefusedError:
            if time.monotonic() > until:
                raise
            time.sleep(0.1)


def _exchange(line: io.BufferedRWPair, number: int) -> int:
    """Returns the other node's number, once that node has come this far."""
    line.write(number.to_bytes(2, "big"))
    line.flush()
    if len(answer := line.read(2)) < 2:
        raise ConnectionError("the other node went away")
    return int.from_bytes(answer, "big")


def _run_rails(job: RailJob, host: str, nics: Mapping[str, Nic], tools: Tools, report: RailReport) -> None:
    tool, is_first = tools.which("ib_write_bw"), host == next(iter(job.ends))
    report.has_perftest = bool(tool)
    with _connection(job, is_first) as connection, connection.makefile("rwb") as line:
        connection.settimeout(_MEET_S)
        peer = connection.getpeername()[0]
        if not _exchange(line, int(bool(tool))) or not tool:
            return
        for end in job.ends[host]:
            nic = nics.get(end.nic) or Nic(end.nic, "infiniband")  # If it has vanished, perftest says so.
            for writes in (is_first, not is_first):
                theirs = _exchange(line, ours := free_port())
                argv = write_command(tool, nic, theirs if writes else ours, os.environ)
                done = run_end(tools, argv, end.cpus, peer if writes else None)
                (report.sent if writes else report.received)[end.rail] = done
                print("$", *done.argv, f"\n{done.stdout}{done.stderr}", flush=True)


def _installed(name: str, root: Sysroot, tools: Tools) -> str | None:
    """Also if this user may not run it: Debian lets only root and the group adm run lldpctl."""
    if found := tools.which(name):
        return found
    return str((root / f"usr/sbin/{name}").path) if root.exists(f"usr/sbin/{name}") else None


def _refusals(name: str, done: Completed, parse: Callable[[str], object]) -> list[Refusal]:
    """Empty if it gave a listing."""
    if done.returncode != 0:
        is_broken = done.lacks_a_library or done.rejects_options
        return [Refusal(name, done.complaint, next_step(done) if is_broken else _NEEDS[name])]
    try:
        parse(done.stdout)
    except ParseError as error:
        return [Refusal(name, str(error), _NEEDS[name])]
    return []


def _discover(tool: str, nics: Sequence[Nic], out: Path, tools: Tools) -> list[Refusal]:
    """Rails may be subnets of their own, so each port that no listing holds yet is asked in turn."""
    seen: set[tuple[int, int]] = set()
    refusals = []
    until = time.monotonic() + DISCOVER_S
    for number, nic in enumerate(nics):
        left_s = until - time.monotonic()
        if nic.kind == "infiniband" and nic.guid and (guid_number(nic.guid), nic.port) not in seen and left_s > 0:
            [done] = tools.run(Command([tool, "-C", nic.name.partition(":")[0], "-P", str(nic.port)], left_s))
            (out / TOPOLOGY.format(number)).write_text(done.stdout + done.stderr, "utf-8")
            refusals += _refusals("ibnetdiscover", done, parse_ibnetdiscover)
            with contextlib.suppress(ParseError):
                seen.update(parse_ibnetdiscover(done.stdout))
    return refusals


def list_switch_ports(nics: Sequence[Nic], out: Path, root: Sysroot, tools: Tools, *, discover: bool) -> list[Refusal]:
    """Writes the tools' listings into `out`."""
    refusals = []
    if any(nic.kind == "roce" for nic in nics) and (tool := _installed("lldpctl", root, tools)):
        [done] = tools.run(Command([tool, "-f", "json"]))
        (out / LLDP).write_text(done.stdout, "utf-8")
        refusals += _refusals("lldpctl", done, parse_lldp)
    if discover and (tool := _installed("ibnetdiscover", root, tools)):
        refusals += _discover(tool, nics, out, tools)
    return refusals


def run_job(job: RailJob, host: str, out: Path, root: Sysroot, tools: Tools) -> RailReport:
    """Both hosts call it with the same job, in any order."""
    own = {end.nic for end in job.ends[host]}
    nics = {nic.name: nic for nic in read_nics(root, ()) if nic.name in own}
    report = RailReport(interfaces={name: nic.interfaces for name, nic in nics.items()})
    try:
        _run_rails(job, host, nics, tools, report)
    except OSError as error:
        report.problem = f"no TCP connection through {job.address}, port {job.port}: {error}"
    report.refusals = list_switch_ports(list(nics.values()), out, root, tools, discover=job.discover)
    (out / REPORT).write_bytes(msgspec.json.encode(report))
    return report


if __name__ == "__main__":
    given = msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=RailJob)
    run_job(given, os.environ[HOST_VARIABLE], Path(sys.argv[2]), Sysroot(), InstalledTools(os.environ))
