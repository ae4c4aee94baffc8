"""The figures of one imported file. Each is held to its limit, and compared with those that are like it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from pytest_gpuaccept.importing.builder import ImportBuilder, judged_value
from pytest_gpuaccept.judge.finding import Finding
from pytest_gpuaccept.judge.measurement import ceiling_by_sku, is_impossible
from pytest_gpuaccept.judge.siblings import far_behind
from pytest_gpuaccept.record.model import Measurement
from pytest_gpuaccept.rules.slow_figures import behind_siblings
from pytest_gpuaccept.spec.metrics import METRICS
from pytest_gpuaccept.spec.sku import Sku


@dataclass
class Figure:
    component: str
    parameter: str
    metric: str
    value: float
    not_judged_because: str | None = None
    details: dict[str, str | float] = field(default_factory=dict)
    unit: str = "GB/s"
    remarks: list[Finding | None] = field(default_factory=list)
    settings: Hashable = None  # Figures of one metric with the same settings are siblings. None has no sibling.
    explanation: Finding | None = None  # What is to blame, rather than the hardware, if it is slow.

    def judged(self, sku: Sku, lag: Finding | None = None) -> tuple[Measurement, list[Finding]]:
        remarks = [remark for remark in (*self.remarks, lag) if remark]
        why_not = self.not_judged_because
        return judged_value(sku, self.metric, self.value, why_not, self.details, self.unit, remarks, self.explanation)


def lags_among(sku: Sku, figures: Sequence[Figure]) -> dict[int, Finding]:
    """Of those that are far behind their siblings, by their place."""
    alike: dict[Hashable, dict[str, list[float]]] = {}
    for n, each in enumerate(figures):
        # A sibling with an impossible figure would make a healthy part look slow.
        if each.settings is not None and not is_impossible(each.value, ceiling_by_sku(sku, each.metric)):
            alike.setdefault((each.metric, each.settings), {})[str(n)] = [each.value]
    lags = {}
    for siblings in alike.values():
        for key, share in far_behind(siblings).items():
            slow = figures[int(key)]
            must_match = slow.metric in METRICS and METRICS[slow.metric].must_match_siblings
            lags[int(key)] = behind_siblings(share, fails=must_match and not slow.not_judged_because)
    return lags


def add_figures(builder: ImportBuilder, check: str, figures: Sequence[Figure]) -> None:
    lags = lags_among(builder.sku, figures)
    for n, each in enumerate(figures):
        entry, (found, *remarks) = each.judged(builder.sku, lags.get(n))
        builder.finding(check, each.component, found, each.parameter, "", entry, remarks=remarks)
