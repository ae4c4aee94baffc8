"""The metrics `wear.*`: counters and levels that tell of a part's ageing. Their names are public and stable."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

WEAR_PREFIX = "wear."
PartKind = Literal["node", "gpu", "nic", "cable", "nvme"]
_CLEAN_LINK = 1e-15  # Of a link without errors, tools report this bit error rate or any lower one.


class Wear(NamedTuple):
    unit: str
    meaning: str
    part: PartKind  # Whose serial it goes with.
    kind: Literal["count", "level", "error rate"]
    notable: float  # Less growth than this is normal. Of an error rate, in powers of ten.
    higher_is_better: bool = False
    under_load: bool = False  # It depends on the plan's loads, so only runs of one plan are compared.

    def badness(self, value: float) -> float:
        """On the scale of `notable`. More is worse."""
        if self.kind == "error rate":
            return math.log10(max(value, _CLEAN_LINK))
        return -value if self.higher_is_better else value

    def growth(self, values: Sequence[float]) -> float:
        """How much worse it got over those readings. A count that fell was reset, and has counted from zero since."""
        if self.kind == "count":
            return sum(now - before if now >= before else now for before, now in pairwise(values))
        return self.badness(values[-1]) - self.badness(values[0])


WEAR: dict[str, Wear] = {
    "wear.remapped_rows": Wear("rows", "Remapped rows of a GPU's memory", "gpu", "count", 1),
    "wear.pcie_replays": Wear("replays", "PCIe replays of a GPU", "gpu", "count", 100),
    "wear.gpu_temperature": Wear("C", "The highest GPU temperature under load", "gpu", "level", 8, under_load=True),
}
