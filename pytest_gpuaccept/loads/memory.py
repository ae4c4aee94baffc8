"""A device's own memory, and the cost of starting a kernel."""

from functools import partial

import torch

from pytest_gpuaccept.core.children import wait_for_the_others
from pytest_gpuaccept.loads.bits import difference
from pytest_gpuaccept.loads.device import TorchDevice, on_device
from pytest_gpuaccept.loads.model import Details, Goal, Result
from pytest_gpuaccept.loads.sampling import measure_latency, measure_rate

_CHUNK_BYTES = 256 << 20
_SPARE_BYTES = 1 << 30  # For the comparisons, and for a desktop that shares the GPU.
_ALTERNATING = 0x5555555555555555
_CONSTANTS = (0, -1, _ALTERNATING, ~_ALTERNATING)
_NOT_KEPT = "words of memory did not keep what was written"
_ODD = 0x2545F4914F6CDD1D
_LAUNCHES = 200
_CHECKED_AT_ONCE = 1 << 24


def _as_int32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


class Triad:
    """a = b + 3c, and then a and b change places. So an error in any pass stays until it is looked for.

    The values are integers that wrap, and differ with their place.
    """

    def __init__(self, device: TorchDevice, array_bytes: int) -> None:
        self.device = device
        count = max(1, min(array_bytes, device.free_bytes() // 5) // 4096) * 1024
        self.gigabytes = 3 * 4 * count / 1e9
        self.b = self._places(0, count)
        self.c = self._places(0, count).mul_(2).add_(1)
        self.a = torch.zeros_like(self.b)
        self._passes = 0
        self.first_wrong: str | None = None  # Its place and bits, once `wrong` has found it.

    def _places(self, start: int, count: int) -> torch.Tensor:
        return torch.arange(start, start + count, dtype=torch.int32, device=self.device.torch)

    def once(self) -> None:
        torch.add(self.b, self.c, alpha=3, out=self.a)
        self.a, self.b = self.b, self.a
        self._passes += 1

    def wrong(self) -> str | None:
        # Element i began as i, and each pass added 3 * (2i + 1).
        slope, offset = _as_int32(1 + 6 * self._passes), _as_int32(3 * self._passes)
        count = 0
        for n, part in enumerate(self.b.split(_CHECKED_AT_ONCE)):
            expected = self._places(n * _CHECKED_AT_ONCE, len(part)).mul_(slope).add_(offset)
            count += int(torch.count_nonzero(part != expected).item())
            if count and not self.first_wrong:
                self.first_wrong = difference(part, expected, n * _CHECKED_AT_ONCE)
        return f"{count} elements of a triad in device memory are wrong" if count else None


@on_device
def bandwidth(device: TorchDevice, array_bytes: int, goal: Goal) -> Result:
    triad = Triad(device, array_bytes)
    wait_for_the_others()
    series = measure_rate(partial(device.timed, triad.once), triad.gigabytes, goal)
    return Result({"rate": series}, {"array_bytes": triad.a.nbytes}, triad.wrong())


def _take_all(device: TorchDevice, most_bytes: int, chunk_bytes: int) -> list[torch.Tensor]:
    chunks: list[torch.Tensor] = []
    try:
        while len(chunks) < most_bytes // chunk_bytes:
            chunks.append(device.empty(chunk_bytes // 8, dtype=torch.int64))
    except torch.cuda.OutOfMemoryError:
        del chunks[-_SPARE_BYTES // chunk_bytes :]  # Somebody else took some meanwhile.
    return chunks


class Patterns:
    """Fills all its memory with a pattern, and only then reads it back, so no cache can answer."""

    def __init__(self, device: TorchDevice, room: int) -> None:
        chunk_bytes = max(8, min(_CHUNK_BYTES, room // 4) // 8 * 8)
        self._numbers = torch.arange(chunk_bytes // 8, device=device.torch).mul_(_ODD)
        self._expected = torch.empty_like(self._numbers)
        self._chunks = _take_all(device, max(0, room - 2 * chunk_bytes), chunk_bytes)
        if not self._chunks or room < 1024:
            raise MemoryError("out of memory: too little is free for a pattern test")
        self.tested_bytes = len(self._chunks) * chunk_bytes

    def _prepare(self, n: int, constant: int, by_address: bool) -> torch.Tensor:
        # Words that depend on their address show a write that lands in the wrong place.
        if by_address:
            of_chunk = n * len(self._numbers) * _ODD % 2**63
            return torch.bitwise_xor(self._numbers, of_chunk ^ constant, out=self._expected)
        return self._expected.fill_(constant)

    def wrong_words(self, constant: int, by_address: bool) -> torch.Tensor:
        """Their number in each chunk."""
        for n, chunk in enumerate(self._chunks):
            chunk.copy_(self._prepare(n, constant, by_address))
        return torch.stack(
            [
                torch.count_nonzero(chunk != self._prepare(n, constant, by_address))
                for n, chunk in enumerate(self._chunks)
            ]
        )

    def wrong_with(self, seed: int) -> str | None:
        """An even seed takes one of the constant patterns, and an odd one a pattern of its own."""
        pattern = (seed * _ODD % 2**63, True) if seed % 2 else (_CONSTANTS[seed // 2 % len(_CONSTANTS)], False)
        counts = self.wrong_words(*pattern)
        if not (count := int(counts.sum().item())):
            return None
        n = int(counts.bool().byte().argmax().item())
        place = difference(self._chunks[n], self._prepare(n, *pattern), n * len(self._numbers))
        return f"{count} {_NOT_KEPT}: {place}"


@on_device
def pattern(device: TorchDevice, most_bytes: int | None = None) -> Result:
    """In nearly all free memory."""
    memory = Patterns(device, device.free_bytes() - _SPARE_BYTES if most_bytes is None else most_bytes)
    wait_for_the_others()
    patterns = [*((constant, False) for constant in _CONSTANTS), (0, True), (-1, True)]
    count = int(torch.stack([memory.wrong_words(*each) for each in patterns]).sum().item())
    details: Details = {"tested_bytes": memory.tested_bytes, "patterns": len(patterns)}
    return Result({}, details, f"{count} {_NOT_KEPT}" if count else None)


@on_device
def launch(device: TorchDevice, goal: Goal) -> Result:
    counter = torch.zeros(1, dtype=torch.int64, device=device.torch)
    launched = 0

    def timed(repeats: int) -> float:
        nonlocal launched
        launched += repeats * _LAUNCHES
        return device.timed(partial(counter.add_, 1), repeats * _LAUNCHES)

    wait_for_the_others()
    series = measure_latency(timed, _LAUNCHES, 1e6, goal)
    counted = counter.item()
    return Result({"us": series}, wrong=None if counted == launched else f"{counted} of {launched} kernels ran")
