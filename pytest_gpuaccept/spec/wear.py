"""The metrics `wear.*`: counters and levels that tell of a part's ageing. Their names are public and stable."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple

from pytest_gpuaccept.core.shipped import WEAR_PREFIX as WEAR_PREFIX

GPU_TEMPERATURE = "wear.gpu_temperature"  # The figure of gpu.temperature, with the serial. Reports show only that one.
COVERS = "covers"  # The detail of a sum that says what it is of. Only sums of the same are compared.
PartKind = Literal["node", "gpu", "nic", "cable", "nvme"]


class Wear(NamedTuple):
    unit: str
    meaning: str
    part: PartKind  # Whose serial it goes with.
    kind: Literal["count", "level", "error rate"]
    notable: float  # Less growth than this is normal. Of an error rate, in powers of ten.
    higher_is_better: bool = False
    under_load: bool = False  # It depends on the plan's loads, so only runs of one plan are compared.
    check: str = ""  # SUITE.CHECK that records it in a live run.
    clean_rate: float = 1e-15  # Error rates up to this count as equal: healthy links scatter widely below it.

    def badness(self, value: float) -> float:
        """On the scale of `notable`. More is worse."""
        if self.kind == "error rate":
            return math.log10(max(value, self.clean_rate))
        return -value if self.higher_is_better else value

    def growth(self, values: Sequence[float]) -> float:
        """How much worse it got over those readings. A count that fell was reset, and has counted from zero since."""
        if self.kind == "count":
            return sum(now - before if now >= before else now for before, now in pairwise(values))
        return round(self.badness(values[-1]) - self.badness(values[0]), 9)


_of_gpu = partial(Wear, part="gpu", check="health.gpu_counters")
_of_heat = partial(Wear, "C", part="gpu", kind="level", notable=10, under_load=True, check="health.under_load")
_of_port = partial(Wear, part="nic", kind="count", check="health.nic_counters")
_of_cable = partial(Wear, part="cable", check="cables.error_rates")
_of_light = partial(_of_cable, "dBm", kind="level", notable=2, higher_is_better=True)
_of_disk = partial(Wear, part="nvme", check="health.nvme")

# docs/reference/wear.md says where each `notable` comes from.
WEAR: dict[str, Wear] = {
    "wear.remapped_rows": _of_gpu("rows", "Remapped rows of a GPU's memory", kind="count", notable=2),
    "wear.retired_pages": _of_gpu("pages", "Retired pages of a GPU's memory", kind="count", notable=2),
    "wear.corrected_ecc_errors": _of_gpu("errors", "Corrected ECC errors of a GPU", kind="count", notable=1000),
    "wear.pcie_replays": _of_gpu("replays", "PCIe replays of a GPU", kind="count", notable=160),
    "wear.pcie_errors": _of_gpu("errors", "Corrected PCIe errors (AER) of a GPU's link", kind="count", notable=100),
    "wear.nvlink_replays": _of_gpu(
        "errors", "Replays and CRC errors on a GPU's links to other GPUs", kind="count", notable=1000
    ),
    "wear.nvlink_errors": _of_gpu(
        "errors", "Recoveries and other errors on a GPU's links to other GPUs", kind="count", notable=5
    ),
    "wear.nvlink_ber": _of_gpu(
        "",
        "The effective bit error rate of a GPU's worst link to other GPUs",
        kind="error rate",
        notable=2,
        clean_rate=1e-12,
    ),
    GPU_TEMPERATURE: _of_heat("The highest GPU temperature under load"),
    "wear.hbm_temperature": _of_heat("The highest temperature of a GPU's memory under load"),
    "wear.port_errors": _of_port("errors", "Symbol, receive and other errors of a port", notable=100),
    "wear.link_downs": _of_port("times", "How often a port's link went down or had to recover", notable=5),
    "wear.rx_light": _of_light("The light that a cable's weakest lane receives"),
    "wear.tx_light": _of_light("The light that a cable's weakest lane sends"),
    "wear.raw_ber": _of_cable(
        "", "A cable's bit error rate before correction", kind="error rate", notable=2, clean_rate=1e-8
    ),
    "wear.effective_ber": _of_cable("", "A cable's bit error rate after correction", kind="error rate", notable=2),
    # It only rises, on a healthy disk too. So it is a count, of which only fast growth is notable.
    "wear.nvme_used": _of_disk("%", "How much of its rated life a disk has used", kind="count", notable=10),
    "wear.nvme_spare": _of_disk(
        "%", "The spare blocks that a disk has left", kind="level", notable=10, higher_is_better=True
    ),
    "wear.nvme_media_errors": _of_disk("errors", "Media errors of a disk", kind="count", notable=1),
    "wear.host_memory_errors": Wear(
        "errors", "Corrected errors of the host's memory", "node", "count", 100, check="health.host_memory"
    ),
}
