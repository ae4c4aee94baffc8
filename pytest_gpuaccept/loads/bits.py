"""Compares tensors bit for bit, so that a NaN equals itself, and -0 does not equal 0."""

from collections.abc import Iterable

import torch

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ROW, _ROWS_AT_ONCE = 1024, 1 << 14
_ODD = 0x2545F4914F6CDD1D


def words(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1).view(torch.int64)


def same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(words(one), words(other))


def difference(found: torch.Tensor, expected: torch.Tensor, start: int = 0) -> str:
    """The place and the bits of the first wrong element. `start` is the place of a part within a longer row."""
    width = found.dtype.itemsize
    found_bits, expected_bits = (each.reshape(-1).view(_INTEGERS[width]) for each in (found, expected))
    differs = found_bits != expected_bits
    if not (count := int(differs.count_nonzero().item())):
        return "the difference was gone when it was read again"
    first = int(differs.byte().argmax().item())
    place: list[int] = []
    rest = first
    for length in reversed(found.shape):
        rest, index = divmod(rest, length)
        place.insert(0, index)
    place[-1] += start
    has, wanted = (int(each[first].item()) % 256**width for each in (found_bits, expected_bits))
    spelled = f"{has:#0{2 + 2 * width}x}, not {wanted:#0{2 + 2 * width}x}"
    if found.is_floating_point():
        spelled += f" ({found.reshape(-1)[first].item()!r} for {expected.reshape(-1)[first].item()!r})"
    flipped = [str(bit) for bit in range(8 * width) if (has ^ wanted) >> bit & 1]
    bits = f"bit {flipped[0]} differs" if len(flipped) == 1 else f"bits {has ^ wanted:#x} differ"
    others = f", and {count - 1} more {'is' if count == 2 else 'are'} wrong" if count > 1 else ""
    return f"element {place} is {spelled}: {bits}{others}"


def _weights(count: int, device: torch.device) -> torch.Tensor:
    """Odd, and without a pattern that a regular error could cancel."""
    numbers = torch.arange(1, count + 1, device=device).mul_(_ODD)
    return numbers.bitwise_xor_(numbers >> 31).mul_(_ODD).bitwise_or_(1)


def digest(tensors: Iterable[torch.Tensor]) -> str:
    """Every 32 bits count with a weight for their place, so a changed or a moved element shows.

    The sums wrap, so they are exact however the device orders the additions. Of whole 64-bit words, two wrong signs
    would cancel.
    """
    row_sums, columns = [], None
    for tensor in tensors:
        if columns is None:
            columns = _weights(_ROW, tensor.device)
        for part in tensor.reshape(-1).view(torch.int32).split(_ROW * _ROWS_AT_ONCE):
            rows = torch.nn.functional.pad(part, (0, -len(part) % _ROW)) if len(part) % _ROW else part
            row_sums.append((rows.view(-1, _ROW) * columns).sum(1))
    sums = torch.cat(row_sums)
    return f"{int(sums.mul_(_weights(len(sums), sums.device)).sum().item()) % 2**64:016x}"
