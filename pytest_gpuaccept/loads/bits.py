"""Compares tensors bit for bit, so that a NaN equals itself, and -0 does not equal 0."""

import torch

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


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
        spelled += f" ({found.reshape(-1)[first].item():.9g} for {expected.reshape(-1)[first].item():.9g})"
    flipped = [str(bit) for bit in range(8 * width) if (has ^ wanted) >> bit & 1]
    bits = f"bit {flipped[0]} differs" if len(flipped) == 1 else f"bits {has ^ wanted:#x} differ"
    others = f", and {count - 1} more {'is' if count == 2 else 'are'} wrong" if count > 1 else ""
    return f"element {place} is {spelled}: {bits}{others}"
