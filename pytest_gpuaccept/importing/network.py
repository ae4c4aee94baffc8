"""Imports of nccl-tests and perftest."""

from pytest_gpuaccept.core.text import binary_size, figure, some
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.collectives import add_tests, count_gpus_in
from pytest_gpuaccept.importing.figures import Figure, add_figures
from pytest_gpuaccept.judge.finding import warning
from pytest_gpuaccept.parsers.nccl import parse_nccl_tests
from pytest_gpuaccept.parsers.perftest import Perftest, parse_perftest
from pytest_gpuaccept.rules import tool_output
from pytest_gpuaccept.rules.slow_figures import at_size, bound_of, too_slow, unsteady
from pytest_gpuaccept.spec.sku import Sku

_LEAST_RDMA_BYTES = 64 << 10  # A smaller message does not fill a link.
# Fixed costs of a message, each several times what a healthy machine takes.
_S_PER_RDMA_MESSAGE, _MOST_RDMA_LATENCY_US = 2e-6, 50


def nccl_tests(builder: ImportBuilder, output: str) -> None:
    tests = parse_nccl_tests(output)
    for test in tests:
        builder.record.node.hostname = some(test.hosts, 3) or builder.record.node.hostname
    add_tests(builder, tests)
    count_gpus_in(builder, tests)


def _bandwidth(sku: Sku, run: Perftest, memory: str) -> Figure:
    size_bytes = max(run.gbit_per_s)
    found = Figure(run.device, memory, f"rdma.{memory}.{run.operation}", run.gbit_per_s[size_bytes], unit="Gb/s")
    found.details = {"size_bytes": size_bytes, "directions": "both" if run.bidirectional else "one"}
    if run.bidirectional:
        found.not_judged_because = "the limit is for one direction, and this is the sum of both"
    elif size_bytes < _LEAST_RDMA_BYTES:
        found.not_judged_because = "the limit is for messages of 64 KiB or more"
    is_judged = not found.not_judged_because and sku.limit(found.metric)
    line_rate = sku.declared.nics.rate
    if rate := bound_of(sku.limit(f"rdma.{memory}.write")) or (line_rate and 0.8 * line_rate):
        rate *= 2 if run.bidirectional else 1
        for size, value in reversed(run.gbit_per_s.items()):
            expected = at_size(rate, size, _S_PER_RDMA_MESSAGE, 1e9 / 8) if size >= 1 << 10 else None
            slow = too_slow(f"RDMA {run.operation} at {binary_size(size)}", value, "Gb/s", expected)
            if slow and not (is_judged and size == size_bytes):
                found.remarks.append(slow)
                break
    if size_bytes >= _LEAST_RDMA_BYTES:
        found.remarks.append(unsteady([value for size, value in run.rows if size == size_bytes], "Gb/s"))
        found.settings = (size_bytes, run.bidirectional)
    return found


def _latency(sku: Sku, run: Perftest, memory: str) -> Figure:
    size_bytes, value = min(run.rows, key=lambda row: (row[0], -row[1]))
    metric, why_not = f"rdma.{memory}.{run.operation}.latency", "there is no limit for a latency"
    found = Figure(run.device, f"{memory}-latency", metric, value, why_not, {"size_bytes": size_bytes}, "us")
    if rate := sku.declared.nics.rate:
        for size, latency_us in run.rows:
            if latency_us > (most := _MOST_RDMA_LATENCY_US + 10 * size * 8 / rate / 1e3):
                message = f"The latency at {binary_size(size)} is {figure(latency_us)} us, above even a generous bound"
                found.remarks.append(warning("hardware", f"{message} of {figure(most)} us."))
                break
    return found


def perftest(builder: ImportBuilder, output: str) -> None:
    figures = []
    for run in dict.fromkeys(parse_perftest(output)):  # A client and its server print the same table.
        builder.finding("vendor.perftest_results", run.device, tool_output.perftest(run))
        if run.rows:
            read = _latency if run.is_latency else _bandwidth
            figures.append(read(builder.sku, run, "gpu" if run.gpu_memory else "host"))
    add_figures(builder, "rdma.loopback", figures)
