"""The import of gpu-burn."""

from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.coverage import gpu_count, whole_or_not
from pytest_gpuaccept.judge.finding import Finding, error, passed, warning, worst, wrong_answers
from pytest_gpuaccept.parsers.gpu_burn import Burn, Burned, parse_gpu_burn
from pytest_gpuaccept.rules.slow_figures import too_slow
from pytest_gpuaccept.rules.tool_output import aborted
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.vendors.nvidia.health import FIELD_DIAGNOSTIC

_STALLED_PERCENT = 50  # Of the run without a report, while other GPUs did twice its work.
_SLOW_SHARE = 0.8  # Of the others' median. One report is a rough figure, so it only warns.
_AGAIN = "Read the kernel log, and run gpu-burn again on the idle node, for a few minutes or more."


def _stopped(run: Burn) -> Finding:
    return worst(aborted("gpu-burn", said) for said in dict.fromkeys(run.failures))


def _behind_the_others(run: Burn, index: int, gpu: Burned) -> Finding | None:
    alike = [each for n, each in run.gpus.items() if n != index and run.devices.get(n) == run.devices.get(index)]
    most = max((each.products for each in alike), default=0)
    if run.percent - gpu.last_report_percent > _STALLED_PERCENT and gpu.products * 2 < most:
        message = f"It did no work after {gpu.last_report_percent:g}% of the run, and the output does not say why."
        return replace(error("setup", message, _AGAIN), no_result=True)
    others = [each.gflops for each in alike if each.gflops]
    if gpu.gflops and others and gpu.gflops < _SLOW_SHARE * median(others):
        message = f"It ended at {gpu.gflops:.0f} Gflop/s, and the other GPUs at {median(others):.0f}."
        return warning("hardware", message, "Run `pytest --gpuaccept` on the node, to measure it against its limit.")
    return None


def _of_gpu(run: Burn, index: int, gpu: Burned) -> Finding:
    said = f"gpu-burn calls it {gpu.verdict}, but " if gpu.verdict else ""
    if gpu.wrong or (gpu.verdict == "FAULTY" and not gpu.died):
        return wrong_answers("gpu-burn got wrong results from it.", FIELD_DIAGNOSTIC, Fault("answers", f"gpu{index}"))
    if gpu.died and run.failures:
        return _stopped(run)
    if gpu.died:
        return replace(error("setup", "Its process died, and the output does not say why.", _AGAIN), no_result=True)
    if not gpu.products:
        return replace(error("setup", f"No work is shown for it: {said}nothing was compared.", _AGAIN), no_result=True)
    return _behind_the_others(run, index, gpu) or passed(f"{counted(gpu.products, 'matrix product')}, none wrong.")


def _slowest_peak(sku: Sku) -> float | None:
    """Of the precisions that it may have run in. Without tensor cores, it reaches half of the fp64 peak at most."""
    peaks = sku.gpu_model.peaks if sku.gpu_model else {}
    known = [peaks[metric] / 2 for metric in ("matmul.fp32", "matmul.fp64") if metric in peaks]
    return min(known) if len(known) == 2 else None


def gpu_burn(builder: ImportBuilder, output: str) -> None:
    for run in parse_gpu_burn(output):
        other_gpus = builder.expect_model(run.devices.values())
        if run.failures and not any(gpu.died for gpu in run.gpus.values()):
            builder.finding("vendor.gpu_burn_results", "node", _stopped(run))
        whole_or_not(builder, "gpu-burn", run.damage, counted(len(run.gpus), "GPU"))
        if run.gpus:
            gpu_count(builder, "gpu-burn", len(run.gpus), lists_all=False)
        for index, gpu in run.gpus.items():
            builder.finding("vendor.gpu_burn_results", f"gpu{index}", _of_gpu(run, index, gpu))
            if gpu.gflops:
                why_not = "gpu-burn's speed depends on its options, and no limit is for it"
                metric, tflops = "gpuburn.matmul", gpu.gflops / 1e3
                slow = too_slow("Its speed", tflops, "TFLOPS", _slowest_peak(builder.sku))
                remarks = [slow] if slow and not other_gpus else []
                builder.value(
                    "vendor.gpu_burn", f"gpu{index}", "", metric, tflops, why_not, None, "TFLOPS", remarks=remarks
                )
