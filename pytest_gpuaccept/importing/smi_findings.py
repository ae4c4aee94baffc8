"""What the outputs of nvidia-smi in one text show. A loop repeats them, so each result is kept once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted
from pytest_gpuaccept.importing.builder import FILE, ImportBuilder
from pytest_gpuaccept.importing.coverage import count_against_sku, wholeness
from pytest_gpuaccept.judge.finding import Finding, worst
from pytest_gpuaccept.record.model import Measurement
from pytest_gpuaccept.rules import wear
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.gpu_model import shipped_model_of

PRESENT = "inventory.gpu_present"
ASK_FOR_XML = "Ask for the output of `nvidia-smi -q -x`."
EXAMINE = "Read the kernel log, and power-cycle the machine. If it stays, have the GPU examined."
# An import has no check after the loads. So wear goes with the check of its subject, or else with the GPU's presence.
_CHECKS_OF_WEAR = {
    "wear.remapped_rows": "health.row_remaps",
    "wear.retired_pages": "health.retired_pages",
    "wear.corrected_ecc_errors": "health.ecc_errors",
    "wear.pcie_replays": "health.pcie_errors",
    **dict.fromkeys(("wear.nvlink_replays", "wear.nvlink_errors", "wear.nvlink_ber"), "health.nvlinks"),
}


@dataclass(frozen=True)
class UnnumberedGpu(Gpu):
    """The output does not give its number, as with `-i`. To call it gpu0 would blame another GPU."""

    @property
    def name(self) -> str:
        return self.pci_address or self.uuid or self.serial or f"row{self.index + 1}"

    @property
    def handle(self) -> str:
        return self.pci_address or self.uuid or self.serial or "GPU"


class _Subject(NamedTuple):
    check: str
    component: str
    part: str


@dataclass
class SmiFindings:
    builder: ImportBuilder
    lost: set[str] = field(default_factory=set)  # The GPUs that nvidia-smi says it cannot open.
    by_address: dict[str | None, Gpu] = field(default_factory=dict)
    _found: dict[_Subject, dict[Finding, None]] = field(default_factory=dict)
    _wear: dict[_Subject, list[Measurement]] = field(default_factory=dict)
    _products: set[frozenset[str]] = field(default_factory=set)

    @property
    def is_empty(self) -> bool:
        return not self._found

    def add(self, check: str, component: str, found: Finding, part: str = "") -> None:
        self._found.setdefault(_Subject(check, component, part), {})[found] = None

    def of_gpu(self, check: str, gpu: Gpu, found: Finding) -> None:
        self.by_address.setdefault(gpu.pci_address, gpu)
        self.add(check, gpu.name, found, gpu.label)

    def worn(self, gpu: Gpu, status: GpuStatus) -> None:
        """After that GPU's findings."""
        for entry in wear.of_gpu(status):
            subjects = (_Subject(check, gpu.name, gpu.label) for check in (_CHECKS_OF_WEAR[entry.metric], PRESENT))
            if subject := next((each for each in subjects if each in self._found), None):
                self._wear.setdefault(subject, []).append(entry)

    def whole_or_not(self, tool: str, damage: str | None, gpus: int) -> None:
        self.add(FILE, "node", wholeness(tool, damage or (None if gpus else "it shows no GPU"), counted(gpus, "GPU")))

    def gpu_count(self, tool: str, shown: int, *, lists_all: bool) -> None:
        sku = self.builder.sku
        if self.lost and shown + len(self.lost) == sku.declared.gpus.count:
            return
        if found := count_against_sku(sku, tool, shown, lists_all=lists_all):
            self.add("inventory.gpu_count", "node", found)

    def named_gpus(self, statuses: Sequence[GpuStatus]) -> list[Gpu]:
        """Of the forms whose product's name may be shortened or absent, so that another model only warns."""
        builder = self.builder
        products = frozenset(status.product for status in statuses if status.product and "..." not in status.product)
        if products not in self._products:
            self._products.add(products)
            builder.expect_model(products)
        declared: tuple[str, ...] = builder.sku.declared.gpus.pci
        gpus = []
        for status in statuses:
            index = declared.index(status.pci_address) if status.pci_address in declared else status.index
            model = shipped_model_of(None, status.product)
            gpus.append(Gpu(index, status.pci_address, status, model=model or builder.sku.gpu_model))
        self.name_the_nodes_gpus(gpus)
        return gpus

    def name_the_nodes_gpus(self, gpus: Iterable[Gpu]) -> None:
        """Unless an output that shows more has done so."""
        if not self.builder.record.node.gpus:
            self.builder.record.node.gpus = [gpu.identity for gpu in gpus]

    def hand_over(self) -> None:
        """A check for each kind of trouble that any output shows, or else one that passes."""
        for subject, findings in self._found.items():
            troubles: dict[tuple[str, str | None, Fault | None], list[Finding]] = {}
            for found in findings:
                if found.outcome not in ("passed", "skipped"):
                    troubles.setdefault((found.outcome, found.cause, found.fault), []).append(found)
            passes = [found for found in findings if found.outcome == "passed"]
            noted = [found for found in passes if found.note]
            for alike in troubles.values() or [(noted or passes or list(findings))[:1]]:
                worn = self._wear.pop(subject, [])
                self.builder.finding(subject.check, subject.component, worst(alike), part=subject.part, worn=worn)
