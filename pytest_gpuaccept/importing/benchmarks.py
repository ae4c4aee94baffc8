"""Imports of benchmarks within a node. `why_not` says why a figure is not the one that the SKU's limit is for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from pytest_gpuaccept.core.text import binary_size, counted
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.figures import Figure, add_figures
from pytest_gpuaccept.importing.p2p import peer_figures
from pytest_gpuaccept.importing.several import each_parsed
from pytest_gpuaccept.judge.finding import Finding
from pytest_gpuaccept.judge.measurement import LIMIT_OF
from pytest_gpuaccept.judge.siblings import far_behind
from pytest_gpuaccept.parsers.copies import (
    BandwidthTest,
    Nvbandwidth,
    Testcase,
    Transfer,
    bandwidth_test_runs,
    nvbandwidth_runs,
    parse_bandwidth_test,
    parse_nvbandwidth,
)
from pytest_gpuaccept.parsers.hpl import Hpl, HplRun, hpl_starts, parse_hpl
from pytest_gpuaccept.parsers.stream import StreamRun, parse_stream
from pytest_gpuaccept.rules import tool_output
from pytest_gpuaccept.rules.slow_figures import at_size, behind_siblings, bound_of, too_slow, unsteady
from pytest_gpuaccept.spec.sku import Sku

_LEAST_COPY_BYTES = 32 * 10**6  # Smaller messages do not fill a link.
_S_PER_COPY = 50e-6  # Several times the fixed cost of a copy on a healthy machine.
_PAGEABLE_SHARE = 1 / 4  # The CPU copies such memory once more.
_LEAST_ARRAY_BYTES = 256 << 20
_HOST_COPIES = {"host_to_device_memcpy_ce": "h2d", "device_to_host_memcpy_ce": "d2h"}
_PEER_COPIES = ("device_to_device_memcpy_read_ce", "device_to_device_memcpy_write_ce")
_NEAREST_LIMITS = {"host_to_device": "pcie.h2d", "device_to_host": "pcie.d2h", "device_to_device": "p2p.slowest"}
_HPL_ACROSS_NODES = "fabric.hpl.rmax"


def _other_copies(sku: Sku, case: Testcase, *, gpus_alike: bool) -> Figure:
    rates = [rate for row in case.matrix for rate in row if rate is not None]
    found = Figure("node", case.name, f"nvbandwidth.{case.name}", min(rates))
    if "latency" in case.name:
        found.value, found.unit = max(rates), "ns"
        return found
    nearest = next((sku.limit(metric) for name, metric in _NEAREST_LIMITS.items() if name in case.name), None)
    found.remarks.append(too_slow(case.name, found.value, "GB/s", bound_of(nearest)))
    if gpus_alike and len(case.matrix) == 1 and "all" not in case.name:  # GPUs that copy at once share links unevenly.
        lags = far_behind({f"gpu{gpu}": [rate] for gpu, rate in enumerate(case.matrix[0]) if rate})
        found.remarks += [behind_siblings(share, fails=False, who=gpu) for gpu, share in lags.items()]
    return found


def _copies(sku: Sku, run: Nvbandwidth) -> list[Figure]:
    gpus_alike = len(set(run.devices)) <= 1
    figures: list[Figure] = []
    for case in (case for case in run.testcases if case.matrix):
        settings = (case.name, *run.devices[:1]) if gpus_alike else None
        if direction := _HOST_COPIES.get(case.name):
            for gpu, rates in enumerate(zip(*case.matrix, strict=True)):
                slowest = min(rate or 0.0 for rate in rates)
                figures.append(Figure(f"gpu{gpu}", direction, f"pcie.{direction}", slowest, settings=settings))
        elif case.name.removeprefix("multinode_") in _PEER_COPIES:
            why_not = "the limit is for GPUs of one node" if case.name.startswith("multinode") else None
            cells = {
                (a, b): rate for a, row in enumerate(case.matrix) for b, rate in enumerate(row) if rate is not None
            }
            *best, pair = peer_figures(cells, why_not, settings)
            if why_not:
                expected = bound_of(sku.limit(pair.metric))
                pair.remarks.append(too_slow(str(pair.details["pair"]), pair.value, "GB/s", expected))
            figures += [*best, pair]
        else:
            figures.append(_other_copies(sku, case, gpus_alike=gpus_alike))
    return figures


def nvbandwidth(builder: ImportBuilder, output: str) -> None:
    runs = [run for _, run in each_parsed(builder, "nvbandwidth", parse_nvbandwidth, nvbandwidth_runs(output))]
    other_gpus = {devices: builder.expect_model(devices) for devices in dict.fromkeys(run.devices for run in runs)}
    figures = []
    for run in runs:
        builder.finding("vendor.nvbandwidth_results", "node", tool_output.nvbandwidth(run))
        for each in _copies(builder.sku, run):
            each.explanation = other_gpus[run.devices]
            figures.append(each)
    add_figures(builder, "vendor.nvbandwidth", figures)
    widths = (len(case.matrix[0]) for run in runs for case in run.testcases if case.matrix)
    builder.ran_on("nvbandwidth", max(widths, default=0))


def _largest_slow_transfer(transfers: Iterable[Transfer], gb_per_s: float) -> Finding | None:
    for one in sorted(transfers, key=lambda one: -one.size_bytes):
        expected = at_size(gb_per_s, one.size_bytes, _S_PER_COPY) if one.size_bytes >= 1 << 20 else None
        if slow := too_slow(f"{one.direction} at {binary_size(one.size_bytes)}", one.gb_per_s, "GB/s", expected):
            return slow
    return None


def _sweep(sku: Sku, run: BandwidthTest, transfers: list[Transfer]) -> Figure:
    """The figure of transfers that differ only in their size."""
    largest = max(transfers, key=lambda one: (one.size_bytes, -one.gb_per_s))
    direction, devices = largest.direction, largest.devices
    component = f"gpu{next(iter(run.devices), 0)}" if devices == 1 else "node"
    metric = "bandwidthtest.d2d" if direction == "d2d" else f"pcie.{direction}"
    found = Figure(component, direction, metric, largest.gb_per_s)
    found.details = {"size_bytes": largest.size_bytes, "devices": devices}
    fills_the_link = largest.pinned and largest.size_bytes >= _LEAST_COPY_BYTES
    unjudged = transfers
    if devices != 1 or not fills_the_link:
        found.not_judged_because = "the limit is for one GPU, pinned memory, and 32 MB or more"
    elif direction != "d2d":
        unjudged = [one for one in transfers if one is not largest]
    nearest = sku.limit("gpu.memory.triad" if direction == "d2d" else metric)
    rate = bound_of(nearest, devices * (1 if largest.pinned else _PAGEABLE_SHARE))
    if rate and (slow := _largest_slow_transfer(unjudged, rate)):
        found.remarks.append(slow)
    if fills_the_link:
        found.settings = (largest.size_bytes, *run.devices.values())
        repeats = [one.gb_per_s for one in transfers if one.size_bytes == largest.size_bytes]
        found.remarks.append(unsteady(repeats, "GB/s"))
    return found


def _transfers(sku: Sku, run: BandwidthTest) -> list[Figure]:
    sweeps = defaultdict(list)
    for one in run.transfers:
        sweeps[one.direction, one.pinned, one.devices].append(one)
    return [_sweep(sku, run, transfers) for transfers in sweeps.values()]


def bandwidth_test(builder: ImportBuilder, output: str) -> None:
    runs = [run for _, run in each_parsed(builder, "bandwidthTest", parse_bandwidth_test, bandwidth_test_runs(output))]
    products = [frozenset(run.devices.values()) for run in runs]
    other_gpus = {names: builder.expect_model(names) for names in dict.fromkeys(products)}
    figures = []
    for run, names in zip(runs, products, strict=True):
        builder.finding("vendor.bandwidthtest_results", "node", tool_output.bandwidth_test(run))
        for each in _transfers(builder.sku, run):
            each.explanation = other_gpus[names]
            figures.append(each)
    add_figures(builder, "vendor.bandwidthtest", figures)
    builder.ran_in_turn_on("bandwidthTest", {gpu for run in runs for gpu in run.devices})


def _kernels(sku: Sku, run: StreamRun, component: str) -> Iterator[Figure]:
    cores, threads = sku.declared.cpu.cores or sku.declared.cpu.count or 0, run.threads or 1
    family, why_not = "stream" if run.gpu is None else "gpu.memory", None
    in_caches = run.array_bytes and run.array_bytes < _LEAST_ARRAY_BYTES
    if run.array_bytes and in_caches:
        why_not = f"arrays of {binary_size(run.array_bytes)} measure the caches"
    elif run.gpu is None and threads <= cores / 4:
        why_not = f"the limit is for the whole node, and this ran on {counted(threads, 'thread')}"
    share = min(1.0, threads / cores) if run.gpu is None and cores else 1.0
    for kernel, rate in run.gb_per_s.items():
        found = Figure(component, kernel, f"{family}.{kernel}", rate, why_not, {"threads": run.threads or "not given"})
        found.settings = None if in_caches else (run.threads, run.array_bytes)
        if why_not or not sku.limit(found.metric):
            found.remarks.append(too_slow(found.metric, rate, "GB/s", bound_of(sku.limit(f"{family}.triad"), share)))
        yield found


def stream(builder: ImportBuilder, output: str) -> None:
    runs = parse_stream(output)
    figures: list[Figure] = []
    for run in runs:
        component = "node" if run.gpu is None else f"gpu{run.gpu}"
        builder.finding("vendor.stream_results", component, tool_output.stream(run))
        figures += _kernels(builder.sku, run, component)
    add_figures(builder, "vendor.stream", figures)
    builder.ran_in_turn_on("STREAM", {run.gpu for run in runs} - {None})


def _hpl_run(sku: Sku, run: HplRun, best: HplRun, on_gpus: bool) -> Iterator[Figure]:
    ranks, count = run.p * run.q, sku.declared.gpus.count
    residual = "not checked" if run.residual is None else f"{run.residual:.6g}"
    details: dict[str, str | float] = {"N": run.n, "NB": run.nb, "P": run.p, "Q": run.q, "residual": residual}
    found = Figure("node", "", "hpl.rmax" if on_gpus else "cpu.hpl.rmax", run.gflops / 1e3, None, details, "TFLOPS")
    found.settings = (run.n, run.nb, run.p, run.q)
    share = ranks / (count or ranks) if on_gpus else ranks / (best.p * best.q)
    expected = bound_of(sku.limit(found.metric), share)
    if run.mixed_precision:
        found.parameter, found.metric = "mxp", "hpl.mxp.rmax"
        found.not_judged_because = "there is no limit for mixed precision"
    elif run is not best:
        found.not_judged_because = "this start of HPL has a better run"
    elif on_gpus and ranks != count:
        found.not_judged_because = f"the limit is for all GPUs of one node, and this ran on {counted(ranks, 'rank')}"
    if found.not_judged_because and 2 * run.n >= best.n:  # A much smaller problem is a trial, and may be slow.
        found.remarks.append(too_slow(found.metric, found.value, "TFLOPS", expected))
    yield found
    nodes = ranks // count if on_gpus and count and ranks % count == 0 else 1
    if nodes > 1 and run is best and not run.mixed_precision and sku.limit_at(_HPL_ACROSS_NODES, nodes):
        scale = {**details, "hosts": nodes, LIMIT_OF: _HPL_ACROSS_NODES}
        yield Figure("node", "each", _HPL_ACROSS_NODES, found.value / nodes, details=scale)


def _hpl_start(sku: Sku, start: Hpl) -> Iterator[Figure]:
    """One start tries several settings, and its best run counts. On GPUs, the best for each number of them."""

    def kind(run: HplRun) -> tuple[bool, int | None]:
        return run.mixed_precision, run.p * run.q if start.on_gpus else None

    best: dict[tuple[bool, int | None], HplRun] = {}
    for run in sorted(start.runs, key=lambda run: -run.gflops):
        best.setdefault(kind(run), run)
    for run in start.runs:
        yield from _hpl_run(sku, run, best[kind(run)], start.on_gpus)


def hpl(builder: ImportBuilder, output: str) -> None:
    starts = [start for _, start in each_parsed(builder, "HPL", parse_hpl, hpl_starts(output))]
    for start in starts:
        builder.finding("vendor.hpl_results", "node", tool_output.hpl(start))
    add_figures(builder, "vendor.hpl", [each for start in starts for each in _hpl_start(builder.sku, start)])
    ranks = (run.p * run.q for start in starts if start.on_gpus for run in start.runs)
    builder.ran_on("HPL", max(ranks, default=0))
