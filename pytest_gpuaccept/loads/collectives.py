"""Collectives through torch.distributed: NCCL on GPUs, gloo on the CPU, by the same lines."""

import datetime
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.distributed as dist

from pytest_gpuaccept.core.children import wait_for_the_others
from pytest_gpuaccept.loads.device import TorchDevice, on_device
from pytest_gpuaccept.loads.model import Details, Goal, Result, Series, bus_factor
from pytest_gpuaccept.loads.sampling import measure_rate

_COLUMNS = 1024
_ROWS_AT_ONCE = 1 << 14
_ROW_PERIOD = 251  # A prime, so that no shift by a power of two of pages goes unseen.
_SWEEP_BURST = 3
_LONGEST_BURST, _BURST_BYTES = 10, 4 << 30
_OFFSETS = 127  # They repeat after so many ranks, which keeps the sums of 11,000 ranks exact in fp32.
_joined: str | None = None


def join(device: TorchDevice, store: str, rank: int, ranks: int, timeout_s: float = 3600) -> None:
    """Join the group that meets at the file `store`, or torchrun's at "env://". It is kept: NCCL starts slowly."""
    global _joined
    if _joined != store:
        if _joined:
            dist.destroy_process_group()
        timeout = datetime.timedelta(seconds=timeout_s)  # By default the parent's deadline comes first.
        backend = "nccl" if device.is_gpu else "gloo"
        meeting = store if store == "env://" else f"file://{store}"
        dist.init_process_group(backend, meeting, rank=rank, world_size=ranks, timeout=timeout)
        _joined = store


def slowest(device: TorchDevice, seconds: float) -> float:
    """The longest of all ranks' times, so that every rank decides alike when to stop."""
    times = torch.tensor([seconds], dtype=torch.float64, device=device.torch)
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return float(times.item())


def _either(new: str, old: str) -> Callable[..., object]:
    function: Callable[..., object] = getattr(dist, new, None) or getattr(dist, old)
    return function


def _operation(name: str, target: torch.Tensor, source: torch.Tensor) -> Callable[[], object]:
    operations: dict[str, Callable[[], object]] = {
        "allreduce": partial(dist.all_reduce, source),
        "allgather": partial(_either("all_gather_single", "all_gather_into_tensor"), target, source),
        "reducescatter": partial(_either("reduce_scatter_single", "reduce_scatter_tensor"), target, source),
        "broadcast": partial(dist.broadcast, source, 0),
        "alltoall": partial(dist.all_to_all_single, target, source),
    }
    return operations[name]


class Collective:
    """A burst of operations, each on buffers of its own, so that all can be checked when the burst is over.

    A buffer has one part for each rank. A part holds `scale * base + offset`: small whole numbers, so exact.
    """

    def __init__(self, device: TorchDevice, name: str, size_bytes: int, burst: int = 1, first: int = 0) -> None:
        self.device = device
        rank, n = dist.get_rank(), dist.get_world_size()
        rows = max(1, size_bytes // (4 * _COLUMNS * n))
        self.size_bytes = 4 * _COLUMNS * rows * n
        self.gigabytes = burst * self.size_bytes * bus_factor(name, n) / 1e9
        self._columns = torch.arange(_COLUMNS, dtype=torch.float32, device=device.torch)
        numbers = torch.arange(first, first + burst * rows, device=device.torch)
        self._rows = (numbers % _ROW_PERIOD).float().view(burst, rows, 1)
        own, everyone = rank % _OFFSETS, [each % _OFFSETS for each in range(n)]
        total = sum(everyone)
        # The offsets of the parts sent, then the scale and the offsets of the parts received.
        self._sent, self._scale, self._received = {
            "allreduce": ([own + part for part in everyone], n, [total + n * part for part in everyone]),
            "allgather": ([own], 1, everyone),
            "reducescatter": ([own + part for part in everyone], n, [total + n * own]),
            "broadcast": ([own * _OFFSETS + part for part in everyone], 1, everyone),
            "alltoall": ([own * _OFFSETS + part for part in everyone], 1, [part * _OFFSETS + own for part in everyone]),
        }[name]
        self.source = device.empty(burst, len(self._sent), rows, _COLUMNS)
        in_place = name in ("allreduce", "broadcast")
        self.target = self.source if in_place else device.empty(burst, len(self._received), rows, _COLUMNS)
        self._operations = [
            _operation(name, target.view(-1), source.view(-1))
            for target, source in zip(self.target.unbind(), self.source.unbind(), strict=True)
        ]
        self._sent_offsets = torch.tensor(self._sent, dtype=torch.float32, device=device.torch).view(-1, 1, 1)
        self._token = torch.zeros(1, device=device.torch)
        self.wrong_elements = 0

    def _fill(self) -> None:
        """With other data than last time, so that nothing stale is right."""
        self._rows.add_(1).remainder_(_ROW_PERIOD)
        if self.target is not self.source:
            self.target.fill_(-1)
        torch.add(self._rows.unsqueeze(1), self._columns + self._sent_offsets, out=self.source)

    def _count_wrong(self) -> int:
        at_once = max(1, _ROWS_AT_ONCE // len(self._operations))
        counts = [
            torch.count_nonzero(part != self._scale * rows + (self._scale * self._columns + offset))
            for whole, offset in zip(self.target.unbind(1), self._received, strict=True)
            for part, rows in zip(whole.split(at_once, 1), self._rows.split(at_once, 1), strict=True)
        ]
        return int(torch.stack(counts).sum().item())

    def _burst(self) -> None:
        for operation in self._operations:
            operation()

    def timed(self, bursts: int) -> float:
        seconds = 0.0
        for _ in range(bursts):
            self._fill()
            dist.all_reduce(self._token)  # Lines the ranks up, so that none is timed while it waits for another.
            seconds += self.device.timed(self._burst)
            self.wrong_elements += self._count_wrong()
        return slowest(self.device, seconds)


def _largest_bytes(device: TorchDevice) -> int:
    """Of a message whose source and target fit on every rank."""
    return int(-slowest(device, -device.free_bytes()) / 2.1)


@on_device
def run(
    device: TorchDevice,
    store: str,
    rank: int,
    ranks: int,
    collective: str,
    sweep: Sequence[int],
    size_bytes: int,
    goal: Goal,
) -> Result:
    """Series 'rate' at `size_bytes`, and one for each size of the sweep, in GB/s of bus bandwidth."""
    join(device, store, rank, ranks)
    largest = _largest_bytes(device)
    while size_bytes > max(1 << 20, largest):
        size_bytes //= 2

    def in_bursts(size: int, longest: int) -> Collective:
        # Operations run back to back, as in nccl-tests. A single short one would mostly time the ranks' waking up.
        return Collective(device, collective, size, max(1, min(longest, min(_BURST_BYTES, largest // 2) // size)))

    wait_for_the_others()
    series, wrong = {}, 0
    for size in (size for size in sweep if size < size_bytes):
        small = in_bursts(size, _SWEEP_BURST)
        small.timed(1)
        series[str(size)] = Series([[small.gigabytes / small.timed(1)]])
        wrong += small.wrong_elements
        del small
    named = in_bursts(size_bytes, _LONGEST_BURST)
    series["rate"] = measure_rate(named.timed, named.gigabytes, goal)
    wrong += named.wrong_elements
    details: Details = {"size_bytes": size_bytes, "ranks": ranks}
    return Result(series, details, f"{wrong} elements of the {collective} arrived wrong" if wrong else None)
