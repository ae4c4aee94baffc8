"""The runs of nccl-tests as figures. `why_not` says why a figure is not the one that the SKU's limit is for."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, counted
from pytest_gpuaccept.core.vendor import DEFAULT_VENDOR, vendor_named
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.figures import Figure, add_figures
from pytest_gpuaccept.judge.finding import Finding
from pytest_gpuaccept.judge.measurement import LIMIT_OF, NO_GPU_COUNT, is_large_enough, is_near_enough
from pytest_gpuaccept.parsers.nccl import NcclRow, NcclTest
from pytest_gpuaccept.parsers.nccl_collective import UNKNOWN
from pytest_gpuaccept.rules import nccl_causes, nccl_settings, tool_output
from pytest_gpuaccept.rules.slow_figures import at_size, bound_of, too_slow, too_slow_for_its_size, unsteady
from pytest_gpuaccept.spec.derived import ALLREDUCE
from pytest_gpuaccept.spec.job_limits import OVER_ALL_NICS, limit_of_job
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.metrics import FABRIC_BUSBW, RACK_NVLINK_ALLREDUCE
from pytest_gpuaccept.spec.sku import Sku

_USUAL_BYTES = 1 << 30  # For a limit that names no size, as in a live run.
_LEAST_BYTES_PER_RANK = 8 << 20  # Across nodes, all but allreduce take a step for each rank.
# Below the first, a message does not fill a link; and below the last, its rate shows only the latency.
_LEAST_STEADY_BYTES, _LEAST_BOUNDED_BYTES = 32 << 20, 1 << 20
_S_PER_RANK = 50e-6  # The fixed cost of a message: several times what a healthy machine takes.
_RANKS_IF_UNKNOWN = 1024
_SHARE_OF_NVLINKS = 1 / 3  # Two GPUs of a board with four and no switch.
_SHARE_OF_A_MESH = 1 / 2  # Published runs reach two thirds of the links' peak, or more.


def _limit_across_nodes(test: NcclTest) -> str:
    return RACK_NVLINK_ALLREDUCE if test.over_mnnvl else FABRIC_BUSBW


def _has_all_gpus(sku: Sku, test: NcclTest) -> bool:
    return test.ranks == len(test.hosts) * (sku.declared.gpus.count or 0)


def _own_limit(sku: Sku, test: NcclTest) -> tuple[Limit | None, str | None]:
    """The limit for this collective on these ranks, or why there is none."""
    hosts, count = len(test.hosts), sku.declared.gpus.count
    where = f"{counted(test.ranks, 'rank')} of {counted(hosts, 'host')}"
    if ranks := test.ranks_by_rates:
        return None, f"the output does not show on which hosts its {ranks} ranks ran"
    if not test.ranks:
        return None, "the number of ranks is unknown"
    if test.collective == UNKNOWN:
        return None, "the output does not show which collective this is"
    if test.groups > 1:
        return None, f"the limit is for all GPUs together, and this ran in {test.groups} groups of {test.ranks}"
    if count is None:
        return None, f"{NO_GPU_COUNT}, and this ran on {where}"
    is_part_of_each = hosts > 1 and test.ranks % hosts == 0 and test.ranks < hosts * count
    if not _has_all_gpus(sku, test) and not is_part_of_each:
        return None, f"the limit is for all GPUs of each node, and this ran on {where}"
    if hosts == 1:
        return sku.limit(f"nccl.{test.collective}.busbw"), None
    if limit := limit_of_job(sku, test.collective, _limit_across_nodes(test), hosts, test.ranks):
        return limit, None
    return None, f"the SKU has no limit for {test.collective} on {where}"


def _over_any_links(sku: Sku) -> float | None:
    """A GPU model alone does not say how the GPUs are wired. But modules on one board are joined by NVLinks."""
    model = sku.gpu_model and sku.gpu_model.declared
    if not model or not model.nvlinks or not model.nvlink_total or sku.declared.gpus.nvlinks == 0:
        return None
    return _SHARE_OF_NVLINKS * model.nvlink_total


def _over_a_mesh(sku: Sku, ranks: int) -> float | None:
    """With one link to each peer, a run uses only the links among its own ranks."""
    model = sku.gpu_model
    if not (model and model.is_full_mesh and model.declared.nvlinks and model.declared.nvlink_rate):
        return None
    if sku.declared.gpus.nvlinks == 0:
        return None
    return _SHARE_OF_A_MESH * model.declared.nvlink_rate * min(ranks - 1, model.declared.nvlinks)


def _nearest_rate(sku: Sku, test: NcclTest) -> float | None:
    """For a run without a limit of its own: that of allreduce, for the share of the links that this run can use."""
    if test.ranks and test.group_hosts == 1:
        return _over_a_mesh(sku, test.ranks) or bound_of(sku.limit(ALLREDUCE)) or _over_any_links(sku)
    count = sku.declared.gpus.count or 1
    uses_all = test.ranks and test.collective in OVER_ALL_NICS
    share = min(1.0, (test.ranks / test.group_hosts if uses_all else 1) / count)
    return bound_of(sku.limit_at(_limit_across_nodes(test), max(2, test.group_hosts)), share)


def _slow_row(sku: Sku, test: NcclTest, limit: Limit | None, row: NcclRow) -> Finding | None:
    rate = bound_of(limit) or _nearest_rate(sku, test)
    if not rate or row.size_bytes < _LEAST_BOUNDED_BYTES:
        return None
    expected = at_size(rate, row.size_bytes, _S_PER_RANK * (test.ranks or _RANKS_IF_UNKNOWN))
    way = " in place" if row.in_place_busbw < row.busbw else ""
    what, value = f"{test.collective}{way} at {binary_size(row.size_bytes)}", min(row.busbw, row.in_place_busbw)
    if limit and _has_all_gpus(sku, test):
        return too_slow_for_its_size(what, value, limit, expected)
    return too_slow(what, value, "GB/s", expected)


def _size_for(limit: Limit, test: NcclTest) -> tuple[int, str | None]:
    """The size whose row is held to the limit. Or else the largest, and why that is not."""
    sizes, wanted = {row.size_bytes for row in test.rows}, limit.size_bytes or _USUAL_BYTES
    nearest = min
    if len(test.hosts) > 1 and test.collective != "allreduce":
        # Their limits rest on the largest messages of published sweeps, where a congested fabric also shows most.
        wanted, nearest = max(wanted, _LEAST_BYTES_PER_RANK * test.ranks), max
    if large_enough := [size for size in sizes if is_large_enough(size, wanted)]:
        return nearest(large_enough), None
    if len(sizes) > 1 and is_near_enough(max(sizes), wanted):  # As with `-b 1M -e 8G -f 4`, which ends at 4 GiB.
        return max(sizes), None
    return max(sizes), f"the limit is for {binary_size(wanted)}, which this did not run"


def _why_slow(sku: Sku, test: NcclTest) -> Finding | None:
    nics = sku.declared.nics
    if "NET/Socket" in test.transports and nics.count and nics.kind != "ethernet":
        return nccl_causes.over_sockets()
    result = tool_output.nccl_test(test)
    if result.fault == Fault("gpudirect"):  # What stopped it at last has slowed it before.
        return result
    vendor = vendor_named("amd") if test.is_rccl else sku.vendor or vendor_named(DEFAULT_VENDOR)
    return nccl_causes.no_gpudirect(_without_gpudirect(test), vendor)


def _without_gpudirect(test: NcclTest) -> Sequence[str]:
    """It matters only where the NICs carried the data."""
    over_nics = len(test.hosts) > 1 or any(name.startswith("NET/") for name in test.transports)
    return test.without_gpudirect if over_nics and not test.over_mnnvl else ()


def _details(test: NcclTest, row: NcclRow, limit: Limit | None) -> dict[str, str | float]:
    details: dict[str, str | float] = {
        "size_bytes": row.size_bytes,
        "ranks": test.ranks or test.ranks_by_rates or "unknown",
        "hosts": len(test.hosts),
        "in_place": row.in_place_busbw,
    }
    details |= nccl_causes.gpudirect_details(_without_gpudirect(test))
    if "NVLS" in test.transports and len(test.hosts) == 1:
        details["transport"] = ", ".join(test.transports)
    if limit and len(test.hosts) > 1:
        details[LIMIT_OF] = _limit_across_nodes(test)
    return details


def _largest_slow_row(sku: Sku, test: NcclTest, limit: Limit | None, judged: NcclRow | None) -> Finding | None:
    """The judged row has its limit, though not for its rate in place. Of the others, the largest says enough."""
    others = [row for row in test.rows if row is not judged or row.in_place_busbw < row.busbw]
    slow = (_slow_row(sku, test, limit, row) for row in sorted(others, key=lambda row: -row.size_bytes))
    return next(filter(None, slow), None)


def _settings(test: NcclTest, row: NcclRow, tuning: Mapping[str, str]) -> Hashable:
    """What two runs must share to be compared."""
    if test.collective == UNKNOWN or not test.ranks or test.failures:
        return None
    layout = (test.ranks, test.groups, len(test.hosts), frozenset(test.devices), test.over_mnnvl)
    return (row.size_bytes, row.marks.labels, *layout, *tuning.items())


def figure_of(sku: Sku, test: NcclTest, other_gpus: Finding | None) -> Figure | None:
    """None if the run measured no link."""
    if not test.rows or test.ranks == 1:
        return None
    limit, why_not = _own_limit(sku, test)
    tuning = nccl_settings.tuning(test.environment, len(test.hosts))
    size_bytes = max(row.size_bytes for row in test.rows)
    if limit:
        size_bytes, why_not = _size_for(limit, test)
        why_not = why_not or nccl_settings.why_no_limit(tuning)
    rows = [row for row in test.rows if row.size_bytes == size_bytes]
    row = min(rows, key=lambda row: row.busbw)
    found = Figure("node", test.collective, f"nccl.{test.collective}.busbw", row.busbw, why_not)
    found.details = _details(test, row, limit)
    found.explanation = other_gpus or _why_slow(sku, test) or nccl_settings.why_slow(tuning)
    found.remarks.append(_largest_slow_row(sku, test, limit, judged=row if limit and not why_not else None))
    if size_bytes >= _LEAST_STEADY_BYTES:
        labels = row.marks.labels
        found.remarks.append(unsteady([each.busbw for each in rows if each.marks.labels == labels], "GB/s"))
        found.settings = _settings(test, row, tuning)
    return found


def add_tests(builder: ImportBuilder, tests: Iterable[NcclTest]) -> None:
    figures = []
    for test in tests:
        other_gpus = builder.expect_model(test.devices)
        for found in tool_output.nccl_findings(test):
            builder.finding("vendor.nccl_tests_results", "node", found, test.collective)
        if figure := figure_of(builder.sku, test, other_gpus):
            figures.append(figure)
    add_figures(builder, "vendor.nccl_tests", figures)


def count_gpus_in(builder: ImportBuilder, tests: Iterable[NcclTest]) -> None:
    per_host = (test.ranks * test.groups // len(test.hosts) for test in tests if test.ranks > 1)
    builder.ran_on("nccl-tests", max(per_host, default=0))
