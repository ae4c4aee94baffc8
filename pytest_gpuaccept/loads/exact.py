"""Matrices of small integers, whose product is exact in whatever order a device adds the terms."""

import math

import torch

# After so many, the rows of A and the columns of B repeat. So the host can work out the whole product.
_PERIODS = (61, 67)
_SIGMAS = 8  # No sum of the random terms comes near this many standard deviations.
_WIDEST_SPREAD, _LARGEST = 32, 127  # Even int8 holds these.


def _repeated(rows: torch.Tensor, count: int) -> torch.Tensor:
    return rows.repeat(math.ceil(count / len(rows)), 1)[:count]


class IntegerFactors:
    """Two square matrices, A and B. No sum of their terms is above `largest_sum`."""

    def __init__(self, size: int, largest_sum: int, seed: int = 3) -> None:
        self.size = size
        spread = min(_WIDEST_SPREAD, math.sqrt(largest_sum / (_SIGMAS * math.sqrt(size))))
        torch.manual_seed(seed)
        self.a_rows, self.b_columns = (
            torch.randn(count, size).mul_(spread).round_().clamp_(-_LARGEST, _LARGEST) for count in _PERIODS
        )
        self._table = self.a_rows.long() @ self.b_columns.long().t()

    def on(self, device: torch.device, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        a, b = (_repeated(rows.to(device), self.size).to(dtype) for rows in (self.a_rows, self.b_columns))
        return a, b.t()

    def product(self, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
        return _repeated(_repeated(self._table.t(), self.size).t().to(dtype).to(device), self.size)

    def wrong(self, product: torch.Tensor) -> str | None:
        """Says how many elements are wrong, and which is the first."""
        right = self.product(product.device, product.dtype)
        differs = product != right
        if not (count := int(differs.count_nonzero().item())):
            return None
        row, column = divmod(int(differs.view(-1).byte().argmax().item()), self.size)
        found, expected = product[row, column].item(), right[row, column].item()
        return f"{count} elements are wrong, the first in row {row} and column {column}: {found!r} for {expected:.0f}"
