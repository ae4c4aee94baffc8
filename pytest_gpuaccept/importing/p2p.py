"""The import of p2pBandwidthLatencyTest, and the figures of any matrix of copies between GPUs."""

from collections.abc import Hashable, Iterator, Mapping
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, counted, figure, some
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.figures import Figure, add_figures
from pytest_gpuaccept.judge.finding import Finding, error, failed, passed, warning, worst
from pytest_gpuaccept.judge.siblings import far_behind
from pytest_gpuaccept.parsers.p2p import Matrix, P2pTest, Pair, parse_p2p
from pytest_gpuaccept.rules.slow_figures import GENEROUS, behind_siblings, bound_of, too_slow
from pytest_gpuaccept.rules.tool_output import aborted, not_whole
from pytest_gpuaccept.spec.gpu_model import GpuModel, shipped_model_of
from pytest_gpuaccept.spec.sku import Sku

TOOL = "p2pBandwidthLatencyTest"
_LEAST_BYTES = 32 * 10**6  # Smaller copies do not fill a link.
_THROUGH_HOST_SHARE = 1 / 4  # Of a copy from the host. The data crosses PCIe twice, and may cross sockets.
_BOARD_SHARE = 1 / 3  # Of a GPU's NVLinks, which may lead to three peers.
_LEAST_SIBLINGS = 4  # Fewer may be picked from a board so that one has no good peer among them.
_MOST_SLOW_PAIRS = 1 / 4  # If more are slow, the board is wired that way.
_ASK_FOR_LINKS = "Ask for `nvidia-smi nvlink -s`, `nvidia-smi topo -m` and `nvidia-smi -q -x`."


def _named(pair: Pair) -> str:
    return f"gpu{pair[0]} to gpu{pair[1]}"


def _slowest(cells: Mapping[Pair, float]) -> Pair:
    return min(cells, key=cells.__getitem__)


def peer_figures(cells: Mapping[Pair, float], why_not: str | None, settings: Hashable) -> list[Figure]:
    """Of one-way copies: each GPU with its best peer, and last the slowest pair."""
    best: dict[int, float] = {}
    for (a, b), rate in cells.items():
        best[a] = max(best.get(a, 0.0), min(rate, cells.get((b, a), rate)))
    figures = [Figure(f"gpu{gpu}", "p2p", "p2p.fastest", best[gpu], why_not, settings=settings) for gpu in sorted(best)]
    pair = _slowest(cells)
    return [*figures, Figure("node", "p2p", "p2p.slowest", cells[pair], why_not, {"pair": _named(pair)})]


def _board_model(sku: Sku, run: P2pTest) -> GpuModel | None:
    """The GPUs' model, if they are modules with NVLinks. Cards differ by their slots and bridges."""
    products = set(run.devices.values())
    if len(products) > 1 or sku.declared.gpus.nvlinks == 0:
        return None
    model = shipped_model_of(None, products.pop()) if products else sku.gpu_model
    return model if model and not model.is_bridged else None


def _may_lack_its_peers(sku: Sku, run: P2pTest) -> bool:
    return not sku.declared.gpus.nvswitch and run.gpus < (sku.declared.gpus.count or 0)


def _result(run: P2pTest) -> Finding:
    if run.failures:
        return worst(aborted(TOOL, said) for said in dict.fromkeys(run.failures))
    if run.damage:
        return not_whole(TOOL, run.damage)
    if run.gpus < 2:
        return error("setup", "It ran on one GPU, so no link was measured.", "Run it where it sees all GPUs.")
    return passed(f"{counted(run.gpus, 'GPU')}.")


def _no_access(sku: Sku, run: P2pTest) -> Finding | None:
    """Many healthy cards have no P2P, and on some boards not every pair has."""
    if not run.no_access or _may_lack_its_peers(sku, run):
        return None
    over_nvlink = sku.declared.gpus.nvlinks or sku.declared.gpus.nvswitch
    if len(run.no_access) >= run.gpus * (run.gpus - 1):
        message = "No GPU can access another, so the copies did not use NVLink."
        action = f"Check the driver, Fabric Manager and MIG, and that a VM passes the NVLinks through. {_ASK_FOR_LINKS}"
        if over_nvlink:
            return failed("image", message, action, Fault("no-p2p"))
        return warning("setup", message, action, Fault("no-p2p")) if _board_model(sku, run) else None
    if over_nvlink and sku.limit("p2p.slowest"):
        pairs = some(map(_named, sorted(run.no_access)), 4)
        message = f"The SKU joins all GPUs by NVLink, but these have no P2P access: {pairs}."
        return failed(
            "hardware", message, f"Reboot. If it stays, have the GPU board examined. {_ASK_FOR_LINKS}", Fault("no-p2p")
        )
    return None


def _slow_pair(cells: Mapping[Pair, float]) -> Finding | None:
    lags = far_behind({_named(pair): [rate] for pair, rate in cells.items()})
    best, usual = max(cells.values()), median(cells.values())
    is_uniform = not far_behind({"best": [best], "usual": [usual]}) and len(lags) <= _MOST_SLOW_PAIRS * len(cells)
    if not lags or not is_uniform:
        return None
    pair = max(lags, key=lags.__getitem__)
    return behind_siblings(lags[pair], fails=False, who=f"The copy from {pair}")


def _slower_with_p2p(run: P2pTest, cells: Mapping[Pair, float]) -> Finding | None:
    """Over PCIe, that is the host's set-up or its design, and no fault of a part."""
    through_host = run.matrices["one_way_through_host"].gb_per_s if "one_way_through_host" in run.matrices else {}
    slow = {pair: rate for pair, rate in cells.items() if rate < GENEROUS * through_host.get(pair, 0)}
    if not slow:
        return None
    pair = _slowest(slow)
    message = f"{_named(pair)} copies at {figure(slow[pair])} GB/s with P2P, and {figure(through_host[pair])} without."
    return warning("image", message, "Check ACS on the PCIe switches, and the IOMMU's mode.", Fault("gpudirect"))


def _one_way(sku: Sku, run: P2pTest, matrix: Matrix) -> list[Figure]:
    """The matrix of writes, which is measured as the SKU's limits assume."""
    cells, board, why_not = matrix.gb_per_s, _board_model(sku, run), None
    if _may_lack_its_peers(sku, run):
        why_not = "the limit is for a run on all GPUs"
    elif not matrix.is_whole and not sku.declared.gpus.nvswitch:
        why_not = "the matrix lacks rows"
    wired_alike = board is not None and run.gpus >= _LEAST_SIBLINGS and not why_not
    settings = (TOOL, run.size_bytes, *list(run.devices.values())[:1])
    *best, pair = peer_figures(cells, why_not, settings if wired_alike else None)
    if board and board.declared.nvlink_total and not run.no_access and not why_not and not sku.limit("p2p.fastest"):
        for each in best:
            expected = _BOARD_SHARE * board.declared.nvlink_total
            each.remarks.append(too_slow("The copy to its best peer", each.value, "GB/s", expected))
    if wired_alike and not run.no_access:
        pair.remarks.append(_slow_pair(cells))
    if not board and not sku.limit(pair.metric):
        pair.remarks.append(_slower_with_p2p(run, cells))
    return [*best, pair]


def _recorded(matrix: Matrix, why_not: str, expected: float | None) -> Figure:
    cells = matrix.gb_per_s
    pair = _slowest(cells)
    found = Figure("node", matrix.name, f"p2ptest.{matrix.name}", cells[pair], why_not, {"pair": _named(pair)})
    found.remarks.append(too_slow(f"{found.metric} from {_named(pair)}", found.value, "GB/s", expected))
    return found


def _by_kernels(sku: Sku, run: P2pTest, matrix: Matrix) -> Figure:
    found = _recorded(matrix, "the limit is for the copy engines, not --sm_copy", bound_of(sku.limit("p2p.slowest")))
    if _board_model(sku, run) and run.gpus >= _LEAST_SIBLINGS and not run.no_access:
        found.remarks.append(_slow_pair(matrix.gb_per_s))
    return found


def _figures(sku: Sku, run: P2pTest) -> Iterator[Figure]:
    for matrix in run.matrices.values():
        if not matrix.gb_per_s:
            continue
        if run.size_bytes and run.size_bytes < _LEAST_BYTES:
            yield _recorded(matrix, f"copies of {binary_size(run.size_bytes)} do not fill a link", None)
        elif not matrix.enabled:
            expected = bound_of(sku.limit("pcie.h2d"), _THROUGH_HOST_SHARE)
            yield _recorded(matrix, "the limit is for copies with P2P", expected)
        elif matrix.both_ways or matrix.reads:
            expected = bound_of(sku.limit("p2p.slowest"), 2 if matrix.both_ways else 1)
            yield _recorded(matrix, "the limit is for writes in one direction", expected)
        elif run.by_kernels:
            yield _by_kernels(sku, run, matrix)
        else:
            yield from _one_way(sku, run, matrix)


def p2p_test(builder: ImportBuilder, output: str) -> None:
    runs, figures = parse_p2p(output), []
    products = [frozenset(run.devices.values()) for run in runs]
    other_gpus = {names: builder.expect_model(names) for names in dict.fromkeys(products)}
    for run, names in zip(runs, products, strict=True):
        builder.finding("vendor.p2p_results", "node", _result(run))
        explanation = other_gpus[names]
        if no_access := _no_access(builder.sku, run):
            if explanation:
                no_access = replace(no_access, cause=explanation.cause, action=explanation.action)
            builder.finding("vendor.p2p_access", "node", no_access)
        for each in _figures(builder.sku, run):
            each.explanation = no_access or explanation
            figures.append(each)
    add_figures(builder, "vendor.p2p", figures)
    builder.ran_on(TOOL, max(run.gpus for run in runs))
