"""A fleet as one HTML page that needs nothing else."""

from collections import Counter, defaultdict
from urllib.parse import quote

from pytest_gpuaccept.core.text import counted
from pytest_gpuaccept.record.fleet import Distribution, Fleet, Task
from pytest_gpuaccept.record.model import Measurement
from pytest_gpuaccept.record.verdict import tone
from pytest_gpuaccept.reports import fleet_soak, fleet_steps
from pytest_gpuaccept.reports.certificate import render_template
from pytest_gpuaccept.reports.fleet_map import fleet_map
from pytest_gpuaccept.reports.fleet_steps import Kind
from pytest_gpuaccept.reports.fleet_summary import groups
from pytest_gpuaccept.reports.rail_map import rail_map
from pytest_gpuaccept.reports.signing import grants
from pytest_gpuaccept.spec.metrics import METRICS

_MOST_STEPS, _MOST_PARTS = 60, 1500  # Of one kind, and in all steps together.


def _sweeps(fleet: Fleet) -> list[list[tuple[Task, Measurement]]]:
    series = defaultdict(list)
    for task in sorted(fleet.tasks, key=lambda task: len(task.hosts)):
        if task.kind == "sweep" and task.check and task.value:
            series[task.series].append((task, task.check.measurements[0]))
    return list(series.values())


def _by_kind(fleet: Fleet) -> dict[str, list[Distribution]]:
    """Those with outliers first, then those with limits."""
    kinds = defaultdict(list)
    for each in sorted(fleet.distributions, key=lambda d: (not d.outliers, (d.min, d.max, d.warn) == (None,) * 3)):
        kinds[each.group].append(each)
    return kinds


def _caveats(fleet: Fleet, waivers: int) -> str:
    """Such as "with 8 warnings and 1 waiver". They must not read as the reason for a verdict against it."""
    counts = {"warning": len(fleet.warnings), "waiver": waivers}
    said = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    return f"{'with' if fleet.verdict in ('accepted', 'partial') else 'also'} {said}" if said else ""


def render_fleet_page(fleet: Fleet, sha256: str = "") -> bytes:
    """`sha256` is that of the fleet.json which holds `fleet`. Without it there is nothing to sign."""
    between = [task for task in fleet.tasks if task.kind != "node"]
    granted, steps = grants(fleet.findings), fleet_steps.steps(fleet)
    page = render_template(
        "fleet.html",
        fleet=fleet,
        sha256=sha256,
        tone=tone(fleet),
        grants=granted,
        caveats=_caveats(fleet, len(granted)),
        map=fleet_map(fleet),
        steps=steps,
        most_steps=_MOST_STEPS,
        most_parts=_MOST_PARTS // max(1, min(len(steps.get(Kind.REPAIR, ())), _MOST_STEPS)),
        in_brief=fleet_steps.in_brief(fleet, steps),
        not_examined=list(fleet_steps.not_examined(fleet)),
        href=lambda path: "./" + quote(path, errors="replace"),
        meaning=lambda metric: METRICS[metric].meaning if metric in METRICS else "",
        place={node.hostname: n for n, node in enumerate(fleet.nodes)},
        groups=groups(fleet),
        kinds=_by_kind(fleet),
        rail_map=rail_map(fleet),
        soak_sentence=fleet_soak.sentence(fleet),
        soak_chart=fleet_soak.chart,
        sweeps=_sweeps(fleet),
        rounds=Counter(task.round for task in between if task.kind == "pair"),
        tasks=[task for task in between if task.kind not in ("pair", "rail") or task.state != "completed"],
    )
    return page.encode(errors="replace")
