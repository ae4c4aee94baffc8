"""Loads that need several devices: copies between GPUs, and collectives."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from msgspec.structs import replace as amended

from pytest_gpuaccept.bench import explain, timing
from pytest_gpuaccept.bench.bench import Bench, Run, once
from pytest_gpuaccept.bench.gpu_loads import COPY_BYTES
from pytest_gpuaccept.bench.workers import (
    gpu_workers,
    host_placement,
    job_of,
    lost_since,
    run_jobs,
    run_of,
    unlimited,
    wrong_answer,
)
from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, some
from pytest_gpuaccept.judge.finding import Finding, Stop, error, failed, skipped, wrong_answers
from pytest_gpuaccept.loads.model import (
    CPU_MESSAGE_BYTES,
    GPU_MESSAGE_BYTES,
    Details,
    Job,
    Placement,
    Result,
    disjoint_rounds,
)
from pytest_gpuaccept.parsers.nccl_log import hosts_without_gpudirect, parse_transports
from pytest_gpuaccept.rules import error_messages, image, nccl_causes
from pytest_gpuaccept.rules.parts import ALLOCATION, Gpu
from pytest_gpuaccept.spec.metrics import LOADS

_MEDIAN = attrgetter("median")
SWEEP_BYTES = [1 << exponent for exponent in range(16, 34, 2)]
# The runtime's other errors, such as a failed assertion or allocation, come of the software.
_OF_THE_GPU = re.compile(
    r"launch failure|illegal (instruction|memory access)|misaligned address|hardware stack"
    r"|(Memory access fault|HW Exception) by GPU"
)
_OVER_NICS = (
    ("NCCL_P2P_DISABLE", "1"),
    ("NCCL_SHM_DISABLE", "1"),
    ("NCCL_NVLS_ENABLE", "0"),
    ("NCCL_MNNVL_ENABLE", "0"),
)


def members(bench: Bench, least: int = 2) -> dict[str, Placement]:
    """Every granted GPU, or two processes on a cpu-only node. One GPU that is unfit stops the group."""
    if bench.sku.cpu_only:
        return {"cpu0": host_placement(bench), "cpu1": host_placement(bench, "host1")}
    if len(bench.gpus) < least:
        raise Stop(skipped("It needs two GPUs."))
    workers = gpu_workers(bench)
    reasons = sorted(workers.excluded.values(), key=lambda found: found.fault == ALLOCATION)
    if reasons and (reasons[0].fault != ALLOCATION or len(workers.placements) < least):
        raise Stop(reasons[0], blocked=True)
    return workers.placements


def _unlimited(bench: Bench, gpu: Gpu | None, family: str) -> Finding | None:
    """Over PCIe alone the rate depends on the host, so only the GPUs' own links must have a limit."""
    links = bench.links[gpu.name if gpu else "node"]
    return unlimited(bench, gpu, family) if links.nvlinks else None


def _all_are_linked(bench: Bench) -> bool:
    """Behind a switch or in a full mesh, any few GPUs reach each other over their own links."""
    links = bench.links["node"]
    in_a_mesh = bool(bench.present_gpus) and bench.present_gpus[0].model_for_limits.is_full_mesh
    return links.nvswitch or (in_a_mesh and links.nvlinks >= len(bench.gpus) - 1)


def _may_link_to_others(bench: Bench) -> bool:
    shares_its_host = bench.neighbours or (bench.sku.rented_gpus and bench.node.sandboxed)
    return bool(shares_its_host and bench.links["node"].nvlinks) and not _all_are_linked(bench)


def partial_group(bench: Bench) -> str | None:
    if any(gpu.withheld for gpu in bench.gpus):
        return "only some of the GPUs were granted"
    return f"their {bench.vendor.link}s may lead to GPUs that were not rented" if _may_link_to_others(bench) else None


def lone_suspect(failures: dict[str, Failure]) -> str | None:
    """The only rank whose GPU gave an error. A faulty library gives it on all, and a rank that dies to its peers."""
    suspects = [
        name
        for name, failure in failures.items()
        if _OF_THE_GPU.search(failure.message) or failure.kind in ("crashed", "killed")
    ]
    alone = len(suspects) == 1 and len(failures) > 1 and _OF_THE_GPU.search(failures[suspects[0]].message)
    return suspects[0] if alone else None


def _with_nccls_reason(
    bench: Bench, failures: dict[str, Failure], placements: dict[str, Placement]
) -> dict[str, Failure]:
    told = dict(failures)
    for name, failure in failures.items():
        log = bench.folder.evidence / f"load-{placements[name].name}.log"
        if log.exists() and (said := nccl_causes.failure_in([log.read_text(errors="replace")])):
            told[name] = failure._replace(message=f"{said.message}. {failure.message}")
    return told


def _stop_for(bench: Bench, load: str, failures: dict[str, Failure]) -> Stop:
    """Healthy ranks fail along with the bad one, so a rank is named only on other evidence."""
    if lost := lost_since(bench, list(failures) if len(failures) > 1 else [gpu.name for gpu in bench.present_gpus]):
        gpu_workers(bench).excluded.update(lost)
        return Stop(next(iter(lost.values())))
    order = ["killed", "raised", "crashed", "hung", "abandoned"]
    ranked = sorted(
        failures.items(),
        key=lambda item: (not error_messages.recognise(item[1].message, ""), order.index(item[1].kind)),
    )
    name, failure = ranked[0]
    found = error_messages.of_failure(failure, load, name, siblings_fine=False)
    if found.outcome == "error" and failure.kind != "killed" and (reason := explain.of_group(bench)):
        found = explain.blamed_on(reason, found, f"{found.message} {reason.message}")
    elif found.fault == Fault("load", detail=load) and bench.gpus and (suspect := lone_suspect(failures)):
        said = error_messages.of_failure(failures[suspect], load, suspect, siblings_fine=False).message
        label = next(gpu.label for gpu in bench.gpus if gpu.name == suspect)
        message = f"{said} Only {suspect} ({label}) had such an error, so it is suspected faulty."
        action = "Read the kernel log. Reset that GPU, and run again; if it recurs, have it examined."
        return Stop(amended(error("hardware", message, action, Fault("load", suspect)), no_result=True))
    return Stop(found, blocked=True)


def _store(bench: Bench, placements: dict[str, Placement]) -> str:
    """Where the ranks meet. After another group even the same workers meet anew, since some of them have left."""
    groups, generation = bench.groups, bench.machine.loads.generation(placements.values())
    if groups[-1:] != [generation]:
        groups.append(generation)
    return str(bench.scratch / f"store-{len(groups)}")


def run_group(
    bench: Bench,
    load: str,
    function: str,
    placements: dict[str, Placement],
    arguments: Callable[[str], dict[str, Any]],
    deadline_s: float,
) -> dict[str, Result]:
    """Run one job as a rank in each placement. The group is kept for the next load, unless this one fails."""
    store = _store(bench, placements)
    jobs = [
        Job(
            placement,
            function,
            {"device": placement.device, "store": store, "rank": rank, "ranks": len(placements), **arguments(name)},
            deadline_s,
            store,
        )
        for rank, (name, placement) in enumerate(placements.items())
    ]
    answers = dict(zip(placements, run_jobs(bench, load, jobs), strict=True))
    if failures := {name: answer for name, answer in answers.items() if isinstance(answer, Failure)}:
        bench.machine.loads.close(placements.values())
        raise _stop_for(bench, load, _with_nccls_reason(bench, failures, placements))
    return {name: answer for name, answer in answers.items() if isinstance(answer, Result)}


def transports_of(bench: Bench, results: dict[str, Result]) -> list[str]:
    return ["gloo"] if bench.sku.cpu_only else parse_transports("\n".join(each.log for each in results.values()))


def message_bytes(bench: Bench, metric: str) -> int:
    limit = bench.limit(metric)
    return (limit and limit.size_bytes) or (CPU_MESSAGE_BYTES if bench.sku.cpu_only else GPU_MESSAGE_BYTES)


def _collective(bench: Bench, name: str, metric: str, placements: dict[str, Placement]) -> tuple[Run, list[str]]:
    size_bytes = message_bytes(bench, metric)
    arguments = {
        "collective": name,
        "sweep": SWEEP_BYTES,
        "size_bytes": size_bytes,
        "goal": timing.goal(bench, "nccl", bench.limit(metric)),
    }
    deadline_s = timing.deadline_s(bench, "nccl") + size_bytes / 1e8
    results = run_group(bench, "nccl", LOADS["nccl"].function, placements, lambda _: arguments, deadline_s)
    if wrong := {rank: result.wrong for rank, result in results.items() if result.wrong}:
        action = "Take the node out of service. See whether the p2p and matmul checks name a GPU."
        action += f" {bench.vendor.advice.find_the_wrong_gpu}"
        raise Stop(
            wrong_answers(
                f"Wrong answers on {some(wrong)}: {next(iter(wrong.values()))}.", action, Fault("answers", "node")
            )
        )
    first, transports = next(iter(results.values())), transports_of(bench, results)
    details = first.details | {"transport": ", ".join(transports) or "not logged"}
    details |= {
        f"at {binary_size(int(size))}": round(series.median, 3)
        for size, series in first.series.items()
        if size != "rate"
    }
    details |= nccl_causes.gpudirect_details(hosts_without_gpudirect("\n".join(each.log for each in results.values())))
    details |= {} if bench.sku.cpu_only else bench.node.image.nccl_settings
    evidence = tuple(f"evidence/load-{placements[rank].name}.log" for rank, result in results.items() if result.log)
    run = Run(first.series["rate"], details, evidence, partial_group(bench))
    if first.details["size_bytes"] != size_bytes and bench.limit(metric) and not run.not_judged_because:
        message = (
            f"Its limit is for {binary_size(size_bytes)}, but only {binary_size(int(first.details['size_bytes']))} "
            "fit into free memory."
        )
        remark = error("setup", message, "Free the GPUs' memory, or lower the limit's size.")
        run = replace(run, not_judged_because="the size differs", remark=remark)
    return run, transports


def collective_metric(bench: Bench, name: str) -> str:
    return f"{'gloo' if bench.sku.cpu_only else 'nccl'}.{name}.busbw"


def collective(bench: Bench, name: str) -> Run:
    run, transports = _collective(bench, name, collective_metric(bench, name), members(bench))
    if _all_are_linked(bench) and (detours := [each for each in transports if each not in ("P2P", "NVLS")]):
        library = bench.vendor.collectives
        message = f"{library} sent data through {some(detours)}, on a node whose GPUs all share {bench.vendor.link}s."
        action = f"Read {library}'s log in the evidence for the reason, and check its settings and topology file."
        reason = explain.of_group(bench) or failed("image", "", action, image.NCCL_SETTINGS)
        return replace(run, remark=amended(reason, message=f"{message} {reason.message}".strip()))
    if name == "allreduce" and not run.not_judged_because:
        return replace(run, remark=_unlimited(bench, None, "nccl.allreduce"))
    return run


def allreduce_over_nics(bench: Bench) -> Run:
    ports = [port for port in bench.ports if port.declared or (port.nic and port.nic.is_up)]
    if bench.sku.cpu_only or not ports or bench.sku.declared.nics.kind == "ethernet":
        raise Stop(skipped("It needs GPUs and RDMA ports."))
    if problem := next(filter(None, (explain.of_port(bench, port) for port in ports)), None):
        raise Stop(problem, blocked=True)
    # NCCL reads its settings once, so these take processes of their own. The others make room.
    placements = {name: amended(each, name=f"{name}-nic", env=_OVER_NICS) for name, each in members(bench).items()}
    bench.machine.loads.close(members(bench).values())
    try:
        run, transports = _collective(bench, "allreduce", "nccl.nic.allreduce.busbw", placements)
    finally:
        bench.machine.loads.close(placements.values())
    library = bench.vendor.collectives
    if "NET/Socket" in transports:
        action = "Install the RDMA libraries (libibverbs and its provider, or the EFA plugin)"
        action += f", and check {library}'s settings."
        return replace(run, remark=failed("image", f"{library} fell back to TCP sockets.", action, image.NCCL_SETTINGS))
    if not any(each.startswith("NET/") for each in transports):
        remark = error("setup", f"{library}'s log shows no NIC in use.", "Read its log in the evidence.")
        return replace(run, not_judged_because="no NIC was seen in use", remark=remark)
    return run


@once
def _matrix(bench: Bench) -> tuple[Sequence[str], Result]:
    workers = gpu_workers(bench)
    placements = {name: each for name, each in workers.placements.items() if name not in workers.excluded}
    if len(placements) < 2:
        members(bench)  # Says why.
    first = next(iter(placements.values()))
    arguments = {
        "device": first.device,
        "devices": [each.device for each in placements.values()],
        "rounds": disjoint_rounds(len(placements)),
        "size_bytes": COPY_BYTES,
        "goal": timing.goal(bench, "p2p", bench.limit("p2p.slowest")),
    }
    job = job_of(bench, "p2p", first, arguments)
    loaded = [gpu for gpu in bench.gpus if gpu.name in placements]
    [answer] = run_jobs(bench, "p2p", [job], loaded)
    if isinstance(answer, Failure) and "busy or unavailable" in answer.message:
        # In the compute mode EXCLUSIVE_PROCESS, this one process needs the GPUs of all the others.
        bench.machine.loads.close(placements.values())
        [answer] = run_jobs(bench, "p2p", [job], loaded)
        bench.machine.loads.close([first])
    if isinstance(answer, Failure):
        raise _stop_for(bench, "p2p", {"node": answer})
    return list(placements), answer


def _ends(names: Sequence[str], pair: str) -> list[str]:
    return [names[int(number)] for number in pair.split(">")]


def _culprit(names: Sequence[str], result: Result) -> str | None:
    """The one GPU that is in every damaged copy, if there is one."""
    damaged = str(result.details["damaged"]).split()
    seen = Counter(name for pair in damaged for name in _ends(names, pair))
    common = [name for name, count in seen.items() if count == len(damaged)]
    return common[0] if len(common) == 1 else None


def fastest_peer(bench: Bench, gpu: Gpu) -> Run:
    """The slower direction with its best peer, so that a bad neighbour does not reflect on it."""
    if len(bench.gpus) < 2:
        raise Stop(skipped("It needs two GPUs."))
    if found := gpu_workers(bench).excluded.get(gpu.name):
        raise Stop(found, blocked=True)
    names, result = _matrix(bench)
    if _culprit(names, result) == gpu.name:
        raise Stop(wrong_answer(bench, gpu.name, "data changed in its copies with several other GPUs"))
    best: dict[str, Result] = {}
    for own, name in enumerate(names):
        sent = {peer: result.series[f"{own}>{peer}"] for peer in range(len(names)) if peer != own}
        slower = [min(out, result.series[f"{peer}>{own}"], key=_MEDIAN) for peer, out in sent.items()]
        rates: Details = {f"to {names[peer]}": round(out.median, 1) for peer, out in sent.items()}
        best[name] = Result({"rate": max(slower, key=_MEDIAN)}, rates)
    whole = (len(names) == len(bench.gpus) and not _may_link_to_others(bench)) or _all_are_linked(bench)
    run = run_of(bench, best, gpu.name, "rate", "p2p.fastest" if whole else None, simultaneous=False)
    if not whole:
        why_not = f"its {bench.vendor.link} partner may be among the GPUs that were left out"
        return replace(run, not_judged_because=why_not)
    return replace(run, remark=_unlimited(bench, gpu, "p2p"))


def slowest_pair(bench: Bench) -> Run:
    if len(bench.gpus) < 2:
        raise Stop(skipped("It needs two GPUs."))
    names, result = _matrix(bench)
    if damaged := str(result.details["damaged"]).split():
        pairs = some(" to ".join(_ends(names, pair)) for pair in damaged)
        action = "Take the node out of service. On a PCIe node, first check that ACS and the IOMMU allow peer traffic."
        fault = Fault("answers", _culprit(names, result) or "node")
        raise Stop(wrong_answers(f"Data changed in copies from {pairs}.", action, fault))
    pair, series = min(result.series.items(), key=lambda item: item[1].median)
    why_not = partial_group(bench) if _may_link_to_others(bench) else None
    return Run(series, {"pair": " to ".join(_ends(names, pair))}, not_judged_because=why_not)
