"""DCGM passes a GPU at a fraction of its siblings' speed, so the figures in its remarks are compared here."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import figure
from pytest_gpuaccept.judge.finding import Finding, warning
from pytest_gpuaccept.judge.siblings import FAR_BEHIND, behind
from pytest_gpuaccept.parsers.dcgm import DcgmResult, DcgmRun

_LATENCY_BEHIND = 2 / 3  # Three times as long. A few microseconds differ much by the way to the CPU.
_ACTION = "Run DCGM again on the idle node. If it stays, have the GPU's cooling, power and PCIe link examined."
_VALUE = r"(?<![\w.])(?P<value>\d{1,12}(?:\.\d+)?)"
_FIGURES = (
    re.compile(rf"{_VALUE} ?(?P<unit>[GM]i?B/s|(?:giga|tera|G|T)flops|us)", re.IGNORECASE),
    re.compile(rf"stress level:?\s+{_VALUE}(?P<unit>)"),
    re.compile(rf"max power:\s+{_VALUE} (?P<unit>W)"),
)


class _Figure(NamedTuple):
    gpu: int | None  # Where the remark names it.
    what: str
    value: float
    unit: str


@lru_cache(maxsize=1024)
def _figures(info: str) -> tuple[_Figure, ...]:
    """Version 3 joins all remarks with commas."""
    figures = []
    for remark in info.split(", "):
        if found := next(filter(None, (pattern.search(remark) for pattern in _FIGURES)), None):
            named = re.match(r"\s*GPU ?(\d{1,6})\b", remark)
            words = re.sub(r"GPU ?\d+|:", "", remark[: found.start("value")]).split()
            figures.append(
                _Figure(int(named[1]) if named else None, " ".join(words), float(found["value"]), found["unit"])
            )
    return tuple(figures)


def _models(run: DcgmRun) -> dict[int, str]:
    """DCGM lists the device ids of the GPUs that it tested, or of all."""
    gpus = sorted({result.gpu for result in run.results if result.gpu is not None})
    if len(set(run.device_ids)) < 2:
        return dict.fromkeys(gpus, "")
    if len(gpus) == len(run.device_ids):
        return dict(zip(gpus, run.device_ids, strict=True))
    return dict(enumerate(run.device_ids))


def behind_siblings(run: DcgmRun, results: Sequence[DcgmResult], gpu: int, component: str) -> Iterator[Finding]:
    """Each figure of this GPU in these results, against those of like GPUs in the same iteration."""
    models = _models(run)
    seen = Counter[tuple[int, str, str]]()
    alike: dict[tuple[str, str, str, int], dict[str, float]] = defaultdict(dict)
    for result in results:
        for each in (each for info in result.info for each in _figures(info)):
            owner = result.gpu if each.gpu is None else each.gpu
            if owner in models and owner is not None and models[owner] == models.get(gpu):
                seen[owner, result.title, each.what] += 1
                alike[result.title, each.what, each.unit, seen[owner, result.title, each.what]][str(owner)] = each.value
    for (title, what, unit, _), values in alike.items():
        if share := _lag(values, unit).get(str(gpu)):
            said = f"{what} {figure(values[str(gpu)])} {unit}".strip()
            message = f"DCGM {title}: {said}, which is {share:.0%} behind the other GPUs of its model."
            area = "pcie" if title.lower() == "pcie" else "slow"
            yield replace(warning("hardware", message, _ACTION, Fault(area, component)), by_siblings=True)


def _lag(values: dict[str, float], unit: str) -> dict[str, float]:
    if unit == "us":
        return behind({gpu: 1 / value for gpu, value in values.items() if value}, _LATENCY_BEHIND)
    working = {gpu: value for gpu, value in values.items() if value}
    stalled = {gpu: 1.0 for gpu in values if working and gpu not in working}
    return behind(working, FAR_BEHIND) | stalled
