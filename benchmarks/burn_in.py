"""What checking costs the burn-in, and whether its rate is still that of plain matmul."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

import torch

from benchmarks.harness import Row, interleaved, output_of, ratio_row
from pytest_gpuaccept.bench.burn_in_round import HEAT_SHARE, kernels_of
from pytest_gpuaccept.loads import burn_in, matmul, trials
from pytest_gpuaccept.loads.device import TorchDevice
from pytest_gpuaccept.loads.inputs import matrix
from pytest_gpuaccept.record.model import read_record

ROUND_S = 4


def _own_account(device):
    """Of a real run, with its workers and its allreduce."""
    node = ["--gpuaccept-sku=cpu-only"] if device == "cpu" else ["--gpuaccept-allocation"]
    with tempfile.TemporaryDirectory() as out:
        (plan := Path(out, "plan.yaml")).write_text("checks: [burn_in.rate]\nburn_in: 60 s\n")
        options = [f"--gpuaccept-plan={plan}", f"--gpuaccept-out={out}/run", *node]
        output_of(sys.executable, "-m", "pytest", "--gpuaccept", *options, cwd=out)
        record = read_record(Path(out, "run/result.json"))
    share = max(entry.details["checking"] for _, entry in record.measurements if "checking" in entry.details)
    return Row(
        "Burn-in: time in checks", f"{share:.1f} %", "(its own clock)", f"{share / 100:.3f}", "below 0.1", share < 10
    )


@contextlib.contextmanager
def _unchecked():
    with mock.patch.object(trials, "same", lambda *_: True), mock.patch.object(trials, "digest", lambda _: ""):
        yield


def burn_in_checks(options):
    device, on_cpu = TorchDevice(options.device), options.device == "cpu"
    if on_cpu:
        torch.set_num_threads(1)  # As in each of the two workers on two cores.
    precision, size = ("fp32", 512) if on_cpu else ("fp16", 8192)
    load = {"store": "", "rank": 0, "ranks": 1, "number": 1, "precision": precision, "size": size, "repeats": 32}
    sizes = dict.fromkeys(kernels_of(None if on_cpu else torch.cuda.get_device_capability()), 256 if on_cpu else 4096)

    def heat():
        return burn_in.heat(options.device, **load, seconds=HEAT_SHARE * ROUND_S, array_bytes=16 << 20)

    def seconds_for_the_same_work(checks):
        """Of one product of the heat, and of the variety with one turn of the kernels."""
        with checks():
            hot = heat()
            varied = burn_in.variety(options.device, **load, seconds=0, sizes=sizes, pattern_mib=32, copy_mib=4)
        return hot.elapsed_s / hot.checked[f"matmul.{precision}"], varied.elapsed_s

    def plain_rate():
        matmul.set_precision(precision)
        a, b = (matrix(device.torch, precision, size) for _ in range(2))
        out, until, rates = torch.empty_like(a), time.monotonic() + HEAT_SHARE * ROUND_S, []
        while time.monotonic() < until:
            rates.append(32 * 2 * size**3 / 1e12 / device.timed(lambda: torch.matmul(a, b.t(), out=out), 32))
        return median(rates)

    seconds_for_the_same_work(contextlib.nullcontext)
    both = interleaved(
        lambda: seconds_for_the_same_work(contextlib.nullcontext),
        lambda: seconds_for_the_same_work(_unchecked),
        options.rounds,
    )
    work = [(100 * (HEAT_SHARE * peer[0] / ours[0] + (1 - HEAT_SHARE) * peer[1] / ours[1]), 100) for ours, peer in both]
    rates = interleaved(lambda: heat().series["matmul"].median, plain_rate, options.rounds)
    return [
        _own_account(options.device),
        ratio_row("Burn-in: work done in a round", "the same, comparing nothing", "%", work, 0.9),
        ratio_row("Burn-in: matmul rate", "a plain loop", "TFLOPS", rates, 0.95),
    ]


ALL = (burn_in_checks,)
