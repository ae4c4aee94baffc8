"""Copies between host and device, and between devices. Every word of every transfer is compared."""

import itertools
import time
from collections.abc import Sequence

import torch

from pytest_gpuaccept.core.children import wait_for_the_others
from pytest_gpuaccept.loads.bits import difference, same
from pytest_gpuaccept.loads.device import TorchDevice, on_device
from pytest_gpuaccept.loads.model import Goal, Result, Series
from pytest_gpuaccept.loads.sampling import SAMPLES_WANTED, measure_together, repeats_for

_ODD = 0x5851F42D4C957F2D  # Multiplying by it spreads a counter over all 64 bits.
_PAGE_WORDS, _WINDOWS = 512, 251
_LEAST_PEER_COPIES, _MOST_PEER_COPIES = 4, 16  # In one sample. Each lands in a buffer of its own.


class Numbers:
    """Words that all differ, and are the same on every device. So the receiver knows what must arrive.

    Each transfer takes a window that starts one page further on, so stale data is wrong in every word.
    """

    def __init__(self, device: torch.device, size_bytes: int, pinned: bool = False) -> None:
        self._length = size_bytes // 8
        count = self._length + _WINDOWS * _PAGE_WORDS
        self._words = torch.empty(count, dtype=torch.int64, device=device, pin_memory=pinned)
        torch.arange(1, count + 1, out=self._words).mul_(_ODD)

    def window(self, transfer: int) -> torch.Tensor:
        return self._words.narrow(0, transfer % _WINDOWS * _PAGE_WORDS, self._length)


def _send(target: torch.Tensor, source: torch.Tensor) -> None:
    """A transfer that is timed."""
    target.copy_(source, non_blocking=True)


def _differs(arrived: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Queued on the device that holds both."""
    return (arrived != expected).any()


class HostLink:
    """A pair of buffers for each direction. The worker is bound to the GPU's NUMA node, and so are these."""

    def __init__(self, device: TorchDevice, size_bytes: int) -> None:
        self.device = device
        self.size_bytes = min(size_bytes, device.free_bytes() // 4) // 8 * 8
        self._on_device = Numbers(device.torch, self.size_bytes)
        self._on_host = Numbers(torch.device("cpu"), self.size_bytes, pinned=device.is_gpu)
        self._device_target = device.empty(self.size_bytes // 8, dtype=torch.int64)
        self._host_target = torch.zeros(self.size_bytes // 8, dtype=torch.int64, pin_memory=device.is_gpu)
        self._last = -1  # The number of the latest transfer.
        self.damaged: set[str] = set()

    def _transfer(self, direction: str, *, together: bool = True) -> float:
        """The seconds of one transfer, which is then checked."""
        self._last = number = self._last + 1
        from_host, from_device = self._on_host.window(number), self._on_device.window(number)
        if together and direction != "h2d":
            # The check pauses this direction. GPUs that share an uplink compete only if they start together.
            wait_for_the_others()
        self._device_target.zero_()  # Also keeps the GPU busy while the transfer is being queued.
        start = self.device.mark()
        if direction == "h2d":
            _send(self._device_target, from_host)
        elif direction == "d2h":
            _send(self._host_target, from_device)
        else:
            with self.device.beside(lambda: _send(self._host_target, from_device)):
                _send(self._device_target, from_host)
        end = self.device.mark()
        differs = []
        if direction != "d2h":
            differs.append(_differs(self._device_target, from_device))
        if direction != "h2d":
            # Sending it back takes as long as the transfer. One CPU would take several times that to compare it.
            self._device_target.copy_(self._host_target, non_blocking=True)
            differs.append(_differs(self._device_target, from_device))
        if torch.stack(differs).any().item():
            self.damaged.add(direction)
        return self.device.seconds(start, end)

    def measure(self, direction: str, goal: Goal) -> Series:
        """The checks count towards the goal's time, so GPUs that copy together also finish together."""
        gigabytes = self.size_bytes / 1e9 * (2 if direction == "bidirectional" else 1)

        def step() -> tuple[float, Sequence[float]]:
            started, seconds = time.monotonic(), [self._transfer(direction)]
            while time.monotonic() - started < goal.min_s / SAMPLES_WANTED:
                seconds.append(self._transfer(direction))
            return time.monotonic() - started, [gigabytes * len(seconds) / sum(seconds)]

        wait_for_the_others()
        self._transfer(direction)  # The first pays for lazy set-up.
        series = measure_together(step, goal)[0]
        # A wrong mapping would take the GPU's write and its read to the same wrong page. Only the CPU sees that.
        if direction != "h2d" and not self._host_target.eq(self._on_host.window(self._last)).all().item():
            self.damaged.add(direction)
        return series

    def wrong_in(self, transfers: int) -> str | None:
        """So many in each direction, without timing them."""
        for direction in ("h2d", "d2h") * transfers:
            self._transfer(direction, together=False)
            if self.damaged:
                place = difference(self._device_target, self._on_device.window(self._last))
                return f"data changed on its way ({direction}): {place}"
        if not same(self._host_target, sent := self._on_host.window(self._last)):
            return f"data changed on its way to the host: {difference(self._host_target, sent)}"
        return None


@on_device
def host(device: TorchDevice, size_bytes: int, goals: dict[str, Goal]) -> Result:
    link = HostLink(device, size_bytes)
    series = {direction: link.measure(direction, goal) for direction, goal in goals.items()}
    damaged = ", ".join(direction for direction in goals if direction in link.damaged)
    return Result(
        series, {"buffer_bytes": link.size_bytes}, f"data changed on its way ({damaged})" if damaged else None
    )


class PeerLinks:
    """Copies that run back to back, as in nvbandwidth, and are compared when the sample is over."""

    def __init__(self, names: Sequence[str], size_bytes: int) -> None:
        self._devices = [TorchDevice(name) for name in names]
        room = min(device.free_bytes() for device in self._devices)
        self.size_bytes = min(size_bytes, room // (2 * _LEAST_PEER_COPIES)) // 8 * 8
        self._most_copies = min(_MOST_PEER_COPIES, room // (2 * self.size_bytes))
        self._numbers = [Numbers(device.torch, self.size_bytes) for device in self._devices]
        self._targets: list[list[torch.Tensor]] = [[] for _ in names]
        self._transfers = itertools.count()
        self.damaged: set[tuple[int, int]] = set()

    def _poison(self, receiver: int, copies: int) -> None:
        device, targets = self._devices[receiver], self._targets[receiver]
        while len(targets) < copies:
            targets.append(device.empty(self.size_bytes // 8, dtype=torch.int64))
        for target in targets[:copies]:
            target.zero_()

    def _timed(self, pairs: Sequence[tuple[int, int]], copies: int) -> list[float]:
        """The seconds of each pair. A copy runs on its source's stream, and waits for its target's."""
        for _, b in pairs:
            self._poison(b, copies)
        numbers = {pair: list(itertools.islice(self._transfers, copies)) for pair in pairs}
        sent = {(a, b): [self._numbers[a].window(number) for number in numbers[a, b]] for a, b in pairs}
        for _, b in pairs:
            self._devices[b].wait()
        # Everything is queued before anything is waited for.
        starts = {}
        for n in range(copies):
            for a, b in pairs:
                if n == 0:
                    starts[a] = self._devices[a].mark()
                _send(self._targets[b][n], sent[a, b][n])
        ends = {a: self._devices[a].mark() for a, _ in pairs}
        differs = {
            (a, b): [_differs(self._targets[b][n], self._numbers[b].window(numbers[a, b][n])) for n in range(copies)]
            for a, b in pairs
        }
        self.damaged |= {pair for pair in pairs if torch.stack(differs[pair]).any().item()}
        return [self._devices[a].seconds(starts[a], ends[a]) for a, _ in pairs]

    def measure(self, pairs: Sequence[tuple[int, int]], goal: Goal) -> list[Series]:
        self._timed(pairs, 1)
        wanted = repeats_for(max(self._timed(pairs, 1)), goal)
        copies = min(max(_LEAST_PEER_COPIES, wanted), self._most_copies)

        def step() -> tuple[float, Sequence[float]]:
            seconds = self._timed(pairs, copies)
            return max(seconds), [copies * self.size_bytes / 1e9 / each for each in seconds]

        return measure_together(step, goal)


@on_device
def peers(
    _: TorchDevice, devices: Sequence[str], rounds: Sequence[Sequence[tuple[int, int]]], size_bytes: int, goal: Goal
) -> Result:
    """Series 'SOURCE>TARGET' for each pair. The pairs of a round share no device, and copy at once."""
    links = PeerLinks(devices, size_bytes)
    series: dict[str, Series] = {}
    wait_for_the_others()
    for pairs in rounds:
        for (a, b), rates in zip(pairs, links.measure([(a, b) for a, b in pairs], goal), strict=True):
            series[f"{a}>{b}"] = rates
    damaged = " ".join(f"{a}>{b}" for a, b in sorted(links.damaged))
    return Result(series, {"buffer_bytes": links.size_bytes, "damaged": damaged})
