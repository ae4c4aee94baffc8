"""The record of an import, as it is filled in."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.facts import serial_or_uuid
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, printable, some
from pytest_gpuaccept.core.vendor import Vendor
from pytest_gpuaccept.judge.check_builder import CheckBuilder
from pytest_gpuaccept.judge.clauses import sku_identity
from pytest_gpuaccept.judge.finding import Finding, warning, worst
from pytest_gpuaccept.judge.measurement import ceiling_by_sku, imported_limit, judge, measurement
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Measurement, Record, SkuIdentity
from pytest_gpuaccept.record.verdict import add_check
from pytest_gpuaccept.rules import wear
from pytest_gpuaccept.rules.slow_figures import explained
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.spec.wear import WEAR

MAX_CHECKS, _MOST_SURPLUS = 5000, 500
_FULL = "There are more results than a record keeps. All were judged, and the worst are among those kept."
FILE, UNKNOWN = "import.file", "import.unknown"  # The checks of the files themselves.
_SLOW = (
    "Have the test run again on the idle node. If it is still slow, run `pytest --gpuaccept` there to find the part."
)


def judged_value(
    sku: Sku,
    metric: str,
    value: float,
    not_judged_because: str | None,
    details: Mapping[str, str | float],
    unit: str,
    remarks: Sequence[Finding],
    explanation: Finding | None,
) -> tuple[Measurement, list[Finding]]:
    """The record's entry, and what its limit and then the `remarks` say of it."""
    entry = measurement(
        metric,
        [[value]],
        imported_limit(sku, metric, details),
        unit=unit,
        ceiling=None if not_judged_because else ceiling_by_sku(sku, metric),
        details=details,
        not_judged_because=not_judged_because,
    )
    if unit in ("us", "ns"):
        entry.higher_is_better = False
    return entry, [explained(each, explanation) for each in (judge(entry), *remarks)]


def listing_of(vendor: Vendor) -> str:
    """The command whose output shows all of a node's GPUs, and can be imported."""
    return "nvidia-smi -q -x" if vendor.name == "nvidia" else "sudo lspci -nnvvv"


def _badness(entry: Measurement) -> float:
    return WEAR[entry.metric].badness(entry.value or 0)


def _may_be_of_one_part(one: Measurement, other: Measurement) -> bool:
    """Of one name. Disks and cables whose outputs give no name all share one, and only their serials differ."""
    serials = {each.details.get("serial") for each in (one, other)} - {None}
    return len(serials) < 2 or WEAR[one.metric].part == "gpu"


@dataclass
class ImportBuilder:
    record: Record
    sku: Sku
    required: set[str] = field(default_factory=set)
    mig: bool | None = None  # Whether any GPU is in MIG mode, once an output has shown it.
    _widest_run: Counter[str] = field(default_factory=Counter)  # In GPUs, by tool.
    _in_turn: dict[str, set[object]] = field(default_factory=dict)  # The GPUs, by tool.
    _seen: Counter[CheckId] = field(default_factory=Counter)
    _surplus: Counter[str] = field(default_factory=Counter)  # By outcome.
    _wear: dict[tuple[str, str], list[tuple[Check, Measurement]]] = field(default_factory=dict)  # By part and metric.

    @classmethod
    def blank(cls, plan: str, files: Sequence[str], sku: Sku | None, vendor: str | None = None) -> "ImportBuilder":
        record = Record(node=NodeIdentity("unnamed node"), imported=True, plan=plan, unfinished=None)
        if len(files) == 1:
            record.partial.append(printable(f"only {files[0]} was judged, and whoever sent it vouches for it"))
        elif files:
            record.partial.append(f"only {len(files)} files were judged, and whoever sent them vouches for them")
        record.sku = sku_identity(sku) if sku else SkuIdentity()
        record.node.gpu_vendor = vendor or (sku.vendor.name if sku and sku.vendor else record.node.gpu_vendor)
        return cls(record, sku or Sku(SkuFile()))

    @property
    def vendor(self) -> Vendor:
        return self.record.node.vendor

    def _is_one_too_many(self, *findings: Finding) -> bool:
        """A full record still takes what would make its verdict worse, and many more of those."""
        self._surplus[outcome := worst(findings).outcome] += 1
        if outcome not in ("passed", "skipped") and self._surplus[outcome] <= _MOST_SURPLUS:
            return False
        if _FULL not in self.record.notes:
            self.record.notes.append(_FULL)
        return True

    def _worst_so_far(self, component: str, worn: Sequence[Measurement]) -> list[Measurement]:
        """A record has each figure of a part once. Files do not say which is the later, so the worst stays."""
        kept = []
        for entry in {entry.metric: entry for entry in sorted(worn, key=_badness)}.values():
            known = self._wear.get((component, entry.metric), [])
            if earlier := next((each for each in known if _may_be_of_one_part(each[1], entry)), None):
                check, other = earlier
                if _badness(other) >= _badness(entry):
                    continue
                check.measurements.remove(other)
                known.remove(earlier)
            kept.append(entry)
        return kept

    def name_worn_gpus(self) -> None:
        """A last step. Some forms give a GPU's UUID or only its number, and another of the node's files its serial."""
        gpus = {gpu.name: gpu for gpu in self.record.node.gpus}
        for (component, _), known in self._wear.items():
            gpu = gpus.get(component)
            for _, entry in known:
                if (
                    gpu
                    and entry.details.get("serial") in (None, gpu.uuid)
                    and (serial := serial_or_uuid(gpu.serial, gpu.uuid))
                ):
                    entry.details["serial"] = printable(serial)

    def finding(
        self,
        check: str,
        component: str,
        found: Finding,
        parameter: str = "",
        part: str = "",
        *entries: Measurement,
        remarks: Sequence[Finding] = (),
        worn: Sequence[Measurement] = (),
    ) -> None:
        """`worn` is the part's wear, as far as the output shows it."""
        limited, of_limits = wear.with_limits(self._worst_so_far(component, worn), self.sku.limit)
        remarks = (*remarks, *of_limits)
        if len(self.record.checks) >= MAX_CHECKS and self._is_one_too_many(found, *remarks):
            return
        inside = f"{component}-{parameter}" if parameter else component
        self._seen[first := CheckId(check, inside)] += 1
        check_id = first if self._seen[first] == 1 else CheckId(check, f"{inside}-run{self._seen[first]}")
        builder = CheckBuilder(str(check_id), component, action=_SLOW, part=part, required=self.required)
        builder.measurements += (*entries, *limited)
        for each in (found, *remarks):
            builder.add(each)
        add_check(self.record, made := builder.check())
        for entry in limited:
            self._wear.setdefault((component, entry.metric), []).append((made, entry))

    def value(
        self,
        check: str,
        component: str,
        parameter: str,
        metric: str,
        value: float,
        not_judged_because: str | None = None,
        details: Mapping[str, str | float] | None = None,
        unit: str = "GB/s",
        *,
        remarks: Sequence[Finding] = (),
        explanation: Finding | None = None,
    ) -> None:
        """`not_judged_because` says why this is not the measurement that the SKU's limit is for.

        `remarks` are what other rules found of it. If it is slow, `explanation` takes the blame from the hardware.
        """
        entry, (found, *others) = judged_value(
            self.sku, metric, value, not_judged_because, details or {}, unit, remarks, explanation
        )
        self.finding(check, component, found, parameter, "", entry, remarks=others)

    def expect_model(self, devices: Collection[str]) -> Finding | None:
        """Warn if the GPUs that the output names, by product or by PCI id, are not the SKU's."""
        if (model := self.sku.gpu_model) and devices:
            names = {*model.declared.pci_ids, *re.findall(r"\b[A-Z]*\d+[A-Z]?\b", model.declared.product)[:1]}
            if not any(names & set(re.findall(r"\w+", f"{device} {device.upper()}")) for device in devices):
                message = f"This output is from {some(sorted(set(devices)))}, but the SKU has {model.declared.product}."
                action = "Name the SKU that it came from, or ask for the output of the GPUs that were ordered."
                self.finding(
                    "import.gpu_model", "node", found := warning("setup", message, action, Fault("other-gpus"))
                )
                return found
        return None

    def ran_on(self, tool: str, gpus: int) -> None:
        self._widest_run[tool] = max(self._widest_run[tool], gpus)

    def ran_in_turn_on(self, tool: str, gpus: Collection[object]) -> None:
        """For a tool that takes one GPU a run."""
        self._in_turn.setdefault(tool, set()).update(gpus)

    def _too_few_gpus(self, tool: str, covered: int) -> str | None:
        count = self.sku.declared.gpus.count
        if not count or not 0 < covered < count:
            return None
        return f"This output of {tool} covers {counted(covered, 'GPU')}, but the SKU has {count}."

    def expect_all_gpus(self) -> None:
        """A last step, since any of the node's files may hold the run on all GPUs."""
        action = f"Ask for a run on all GPUs, and for `{listing_of(self.vendor)}`, which shows whether one is missing."
        for tool, covered in self._widest_run.items():
            if message := self._too_few_gpus(tool, covered):
                self.finding("import.gpu_count", "node", warning("setup", message, action))
        for tool, gpus in self._in_turn.items():
            if message := self._too_few_gpus(tool, len(gpus)):
                self.record.notes.append(message)
