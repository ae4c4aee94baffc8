"""Checked collectives for a stated time: one round of a fleet's soak."""

import itertools
import time
from statistics import median

from pytest_gpuaccept.loads.collectives import Collective, join, slowest
from pytest_gpuaccept.loads.device import TorchDevice, on_device
from pytest_gpuaccept.loads.model import Details, Result, Series

_COLLECTIVES = ("allreduce", "allgather", "alltoall")
_BURST = 4
_STEPS_FOR_THE_USUAL = 1000


@on_device
def run(
    device: TorchDevice, store: str, rank: int, ranks: int, number: int, seconds: float, size_bytes: int, hang_s: float
) -> Result:
    """Until every rank has been under load for `seconds`, or an element is wrong. The round's `number` moves the data.

    Series 'rate' has the allreduce's mean in GB/s of bus bandwidth. The details' `_at` are Unix times.
    """
    join(device, store, rank, ranks, timeout_s=hang_s)
    collectives = {name: Collective(device, name, size_bytes, _BURST, first=number) for name in _COLLECTIVES}
    steps_s: list[float] = []
    loaded_s = longest_s = longest_at = allreduce_s = gigabytes = 0.0
    last = time.monotonic()
    for step, (name, collective) in enumerate(itertools.cycle(collectives.items())):
        burst_s = collective.timed(1)
        is_wrong = slowest(device, collective.wrong_elements)
        goes_on = slowest(device, loaded_s < seconds)
        took_s, last = (now := time.monotonic()) - last, now
        is_warm = step >= len(collectives)  # NCCL makes its connections in the first call of each.
        if is_warm and took_s > longest_s:
            longest_s, longest_at = took_s, time.time() - took_s
        if is_wrong or not goes_on:
            break
        if not is_warm:
            continue
        loaded_s += took_s
        if len(steps_s) < _STEPS_FOR_THE_USUAL:
            steps_s.append(took_s)
        if name == "allreduce":
            allreduce_s, gigabytes = allreduce_s + burst_s, gigabytes + collective.gigabytes
    details: Details = {"loaded_s": loaded_s, "usual_step_s": median(steps_s or [0]), "ended_at": time.time()}
    details |= {"longest_step_s": longest_s, "longest_step_at": longest_at}
    count = collective.wrong_elements
    wrong = f"{count} of the {name}'s elements arrived wrong" if count else None
    return Result({"rate": Series([[gigabytes / allreduce_s]])} if allreduce_s else {}, details, wrong)
