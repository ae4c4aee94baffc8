"""RDMA writes in loopback, through perftest.

Where perftest is optional, as in `standard`, the test is brief: one kind of memory, and ports side by side. Only a good
figure counts from that. Any other is measured again alone, so no NIC is blamed for what it shares with another.
"""

import contextlib
import dataclasses
import math
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.bench import explain
from pytest_gpuaccept.bench.bench import Bench, Run, once
from pytest_gpuaccept.bench.identity import numa_node_of
from pytest_gpuaccept.bench.tools import drive, run_tools, stopped, tool_path, visible
from pytest_gpuaccept.bench.workers import unfit
from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import NOT_EXAMINED, Finding, Stop, not_examined, not_required, noted, skipped
from pytest_gpuaccept.loads.model import Series
from pytest_gpuaccept.parsers.perftest import Perftest, parse_perftest
from pytest_gpuaccept.probes.local import free_port
from pytest_gpuaccept.probes.tools import Command
from pytest_gpuaccept.rules import tool_output
from pytest_gpuaccept.rules.error_messages import LIBRARY
from pytest_gpuaccept.rules.parts import Gpu, Port
from pytest_gpuaccept.rules.refusal import unusable
from pytest_gpuaccept.spec.own_limits import own_limits

_BRIEF_S = 1
_SET_UP_S = {"host": 1.5, "gpu": 3.5}  # Around the timed writes. For GPU memory, perftest starts CUDA.
_START_S = 0.25  # Ports that run side by side are started in turn.
_GOOD_SHARE = 0.9  # Of the line rate, where there is no limit.


class _Writer(NamedTuple):
    """All that it takes to write through one port."""

    port: Port
    argv: tuple[str, ...]
    gpus: tuple[Gpu, ...]


def _nearest_gpu(bench: Bench, port: Port) -> Gpu:
    """Behind the same PCIe switch, or else on the same NUMA node; dealt out in order among equals."""
    above = next((set(device.upstream) for device in bench.node.pci if device.address == port.pci_address), set[str]())

    def closeness(gpu: Gpu) -> tuple[int, bool]:
        numa_node = gpu.numa_node if gpu.pci else gpu.expected_numa_node
        return len(above & set(gpu.pci.upstream if gpu.pci else ())), numa_node == numa_node_of(port)

    best = max(map(closeness, bench.gpus))
    near = [gpu for gpu in bench.gpus if closeness(gpu) == best]
    gpu = near[bench.ports.index(port) % len(near)]
    if found := unfit(gpu):
        raise Stop(found, blocked=True)
    return gpu


def gpu_options(node: Node, usage: str) -> list[str]:
    """For GPU memory, by what perftest's `usage` lists."""
    if (peer := node.vendor.peer_memory(node, running=True)).is_bad:
        raise Stop(peer, blocked=True)
    options = node.vendor.perftest_options(node)
    if (option := options[-1].partition("=")[0]) not in usage:
        action = f"Install a perftest that is built with {option}."
        raise Stop(not_examined("perftest", f"this perftest has no {option}.", action, Fault("perftest-cuda")))
    return options


@once
def _usage(bench: Bench, tool: str) -> str:
    [done] = bench.machine.probes.tools.run(Command([tool, "--help"]))
    if not done.stdout.strip():  # It exits with 1 after its usage too.
        raise Stop(stopped(done))
    return done.stdout


def _writer(bench: Bench, port: Port, memory: str) -> _Writer:
    nic = port.nic
    assert nic
    in_use = nic.kind in ("infiniband", "roce") and (port.declared or nic.is_up)
    if not in_use or (memory == "gpu" and not bench.gpus):
        also = ", and a GPU" if memory == "gpu" else ""
        raise Stop(skipped(f"It needs an InfiniBand or RoCE port that is in use{also}."))
    if reason := explain.of_port(bench, port):
        raise Stop(reason, blocked=True)
    tool = tool_path(bench, "perftest", "ib_write_bw", "perftest")
    argv = [tool, "-d", nic.name.partition(":")[0], "-i", str(nic.port), "-s", str(8 << 20), "-F", "--report_gbits"]
    if nic.gid_index is not None:
        argv += ["-x", str(nic.gid_index)]
    gpus = (_nearest_gpu(bench, port),) if memory == "gpu" else ()
    if gpus:
        argv += gpu_options(bench.node, _usage(bench, tool))
    return _Writer(port, tuple(argv), gpus)


def _commands(bench: Bench, writer: _Writer, seconds: int, tcp_port: int) -> list[Command]:
    argv, env = [*writer.argv, "-D", str(seconds), "-p", str(tcp_port)], visible(bench, writer.gpus)
    cpus = bench.cpus_of(numa_node_of(writer.port))
    server = Command(argv, seconds + 40, env, cpus=cpus)
    return [server, Command([*argv, "127.0.0.1"], seconds + 40, env, cpus=cpus, after_port=tcp_port)]


def _rate(table: Perftest) -> float:
    return table.gbit_per_s[max(table.gbit_per_s)]


def _run(writer: _Writer, table: Perftest, evidence: str) -> Run:
    return Run(Series([[_rate(table)]]), {"gpu": writer.gpus[0].name} if writer.gpus else {}, (evidence,))


def _alone_s(bench: Bench) -> int:
    return max(2, math.ceil(bench.plan.min_s))


def _alone(bench: Bench, writer: _Writer, memory: str) -> Run:
    load, commands = f"rdma-{writer.port.name}-{memory}", _commands(bench, writer, _alone_s(bench), free_port())
    return _run(writer, *drive(bench, load, [], commands, lambda text: parse_perftest(text)[0], tool_output.perftest))


def _writers(bench: Bench, memory: str) -> list[_Writer]:
    """Of the ports that can run. The others' own checks say why they cannot."""
    writers = []
    for port in (port for port in bench.ports if port.nic):
        with contextlib.suppress(Stop):
            writers.append(_writer(bench, port, memory))
    return writers


@once
def _brief_memory(bench: Bench) -> str:
    """GPU memory is what jobs use. But it is slower to set up, so it is taken only where a limit can judge it."""
    return "gpu" if bench.limit("rdma.gpu.write") and _writers(bench, "gpu") else "host"


def _needs(bench: Bench, writer: _Writer) -> set[object]:
    """What a port cannot share and keep its rate: the adapter, the root port, and the GPU or the NUMA node's memory."""
    address = writer.port.pci_address
    above = next((device.upstream for device in bench.node.pci if device.address == address), ())
    memory = writer.gpus[0].name if writer.gpus else numa_node_of(writer.port)
    return {address and address.rpartition(".")[0], *above[:1], memory}


@once
def _turns(bench: Bench) -> list[list[_Writer]]:
    """The ports of one turn share nothing that can be seen."""
    turns: list[list[_Writer]] = []
    for writer in _writers(bench, _brief_memory(bench)):
        needs = _needs(bench, writer)
        if free := [turn for turn in turns if all(needs.isdisjoint(_needs(bench, other)) for other in turn)]:
            free[0].append(writer)
        else:
            turns.append([writer])
    return turns


def _is_good(bench: Bench, port: Port, table: Perftest) -> bool:
    assert port.nic
    limit = bench.limit(f"rdma.{_brief_memory(bench)}.write")
    least = max(limit.min or 0, limit.warn or 0) if limit else _GOOD_SHARE * (port.nic.rate_gbit_per_s or math.inf)
    return tool_output.perftest(table).outcome == "passed" and _rate(table) >= least


@once
def _side_by_side(bench: Bench, turn: int) -> dict[str, Run]:
    """The good results, by port."""
    writers, tcp_ports = _turns(bench)[turn], set[int]()
    while len(tcp_ports) < len(writers):
        tcp_ports.add(free_port())
    pairs = [_commands(bench, writer, _BRIEF_S, tcp_ports.pop()) for writer in writers]
    load = f"rdma-turn{turn + 1}-{_brief_memory(bench)}"
    done, evidence = run_tools(bench, load, [], [command for pair in pairs for command in pair])
    good = {}
    for writer, client in zip(writers, done[1::2], strict=True):
        with contextlib.suppress(ParseError):
            table = parse_perftest(client.stdout + client.stderr)[0]
            if client.returncode == 0 and _is_good(bench, writer.port, table):
                good[writer.port.name] = _run(writer, table, evidence)
    return good


def _brief(bench: Bench, port: Port, memory: str) -> Run:
    if memory != _brief_memory(bench):
        raise Stop(skipped(f"Where perftest is optional, one kind of memory is tested: here {_brief_memory(bench)}."))
    writer = _writer(bench, port, memory)
    turn = next(
        (n for n, writers in enumerate(_turns(bench)) if any(each.port.name == port.name for each in writers)), None
    )
    good = {} if turn is None else _side_by_side(bench, turn)
    run = good.get(port.name) or _alone(bench, writer, memory)
    limit = bench.limit(f"rdma.{memory}.write")
    if limit and limit.min is None and run.series.attempts[0][0] < (limit.warn or 0):
        why = f"it is below {limit.warn:g} Gb/s ({limit.source}), but that limit only warns, and perftest is optional"
        return dataclasses.replace(run, not_judged_because=why, remark=noted(f"Not judged: {why}."))
    return run


@once
def _is_brief(bench: Bench) -> bool:
    """A limit that the user wrote asks for the whole test."""
    return _is_optional(bench) and not any(metric.startswith("rdma.") for metric in own_limits(bench.sku))


def _loopback(bench: Bench, port: Port, memory: str) -> Run:
    if _is_brief(bench):
        return _brief(bench, port, memory)
    return _alone(bench, _writer(bench, port, memory), memory)


def estimate_s(bench: Bench, memory: str) -> tuple[float, float]:
    """The usual time of all ports, and the time if each has to be measured again."""
    alone_s = _alone_s(bench) + _SET_UP_S[memory]
    if not _is_brief(bench):
        seconds = len(_writers(bench, memory)) * alone_s
        return seconds, seconds
    if memory != _brief_memory(bench):
        return 0, 0
    ports = sum(map(len, _turns(bench)))
    usual_s = len(_turns(bench)) * (_BRIEF_S + _SET_UP_S[memory] - _START_S) + ports * _START_S
    return usual_s, usual_s + ports * alone_s


def _is_optional(bench: Bench) -> bool:
    return (
        "perftest" in bench.plan.optional and "perftest" not in bench.plan.declared.require + bench.sku.declared.require
    )


def _is_set_up(bench: Bench, port: Port) -> bool:
    """A port that no SKU declares, or one without an address, may never have been meant for RDMA."""
    assert port.nic
    return port.declared and not (port.nic.is_up and port.nic.gids and port.nic.gid_index is None)


def _where_optional(bench: Bench, port: Port, found: Finding) -> Finding:
    """A set-up in which perftest cannot run is not held against the node. What it finds is. Its own failure warns."""
    could_not_run = found.blocked or found.outcome in ("warning", "error")
    is_of_set_up = could_not_run and found.cause != "hardware"
    if found.outcome == "skipped" or (_is_set_up(bench, port) and not is_of_set_up):
        return found
    message = found.message.removeprefix(NOT_EXAMINED)
    is_broken = found.fault in (LIBRARY, unusable("ib_write_bw"))
    if is_broken or (found.note and _is_set_up(bench, port)):
        refused = not_examined("perftest", message, found.action, found.fault)
        return replace(refused, cause=found.cause, note=found.note, evidence=found.evidence)
    return not_required("perftest", message, found.action).citing(*found.evidence)


def loopback(bench: Bench, port: Port, memory: str) -> Run:
    try:
        return _loopback(bench, port, memory)
    except Stop as stop:
        assert stop.finding
        if _is_optional(bench):
            raise Stop(_where_optional(bench, port, stop.finding)) from None
        raise
