"""A fleet as one HTML page that needs nothing else."""

import os
import re
from collections import Counter, defaultdict
from urllib.parse import quote

from pytest_gpuaccept.record.fleet import Distribution, Fleet, Task
from pytest_gpuaccept.record.model import Measurement
from pytest_gpuaccept.reports import fleet_soak
from pytest_gpuaccept.reports.certificate import render_template
from pytest_gpuaccept.reports.fleet_summary import groups
from pytest_gpuaccept.reports.rail_map import rail_map
from pytest_gpuaccept.reports.signing import grants
from pytest_gpuaccept.spec.metrics import METRICS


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


def _short_names(fleet: Fleet) -> list[str]:
    """Without the start that all share, and without a domain."""
    names = [node.hostname for node in fleet.nodes]
    shared = re.sub(r"\d+$", "", os.path.commonprefix(names)) if len(names) > 32 else ""  # noqa: RUF071
    return [(name[len(shared) :].partition(".")[0] or name)[-20:] for name in names]


def render_fleet_page(fleet: Fleet, sha256: str = "") -> bytes:
    """`sha256` is that of the fleet.json which holds `fleet`. Without it there is nothing to sign."""
    between = [task for task in fleet.tasks if task.kind != "node"]
    links = [ends for check in fleet.checks if check.outcome == "failed" and (ends := check.link_ends)]
    links_of = defaultdict(list)
    for number, ends in enumerate(links, 1):
        for host in ends:
            links_of[host].append(str(number))
    page = render_template(
        "fleet.html",
        fleet=fleet,
        sha256=sha256,
        grants=grants(fleet.findings),
        links=links,
        links_of=links_of,
        href=lambda path: "./" + quote(path, errors="replace"),
        meaning=lambda metric: METRICS[metric].meaning if metric in METRICS else "",
        place={node.hostname: n for n, node in enumerate(fleet.nodes)},
        short_names=_short_names(fleet),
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
