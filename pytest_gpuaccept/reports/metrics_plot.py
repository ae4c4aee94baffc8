"""metrics_plot.png. Only this module imports matplotlib."""

import io
import math
import textwrap
import warnings

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pytest_gpuaccept.core.text import brief, counted, figure
from pytest_gpuaccept.record.telemetry import Telemetry
from pytest_gpuaccept.reports import wording
from pytest_gpuaccept.reports.charts import axis_top, colour_of
from pytest_gpuaccept.reports.metrics import SIMULATED, Monitored
from pytest_gpuaccept.reports.svg import INK, RED, SOFT
from pytest_gpuaccept.reports.telemetry import PANELS, limits_of, lines_of, time_unit

_SHOWN = ("utilisation_percent", "power_w", "temperature_c", "memory_mib")
_FEW_POINTS = 40
_LEGEND_COLUMNS = 8


def _headline(telemetry: Telemetry, quantity: str) -> str:
    panel = PANELS[quantity]
    if quantity == "power_w":
        return f"total energy {wording.energy(telemetry.energy_kwh, complete=telemetry.energy_complete)}"
    if quantity == "utilisation_percent":
        mean = telemetry.busy_means.get(quantity)
        return "" if mean is None else f"mean {mean:.0f}% while above 0"
    peak = max((gpu.peaks[quantity] for gpu in telemetry.gpus if quantity in gpu.peaks), default=None)
    return "" if peak is None else f"peak {figure(peak / panel.per_unit)} {panel.unit}"


def _draw(axes: Axes, telemetry: Telemetry, quantity: str, per_unit_s: int) -> None:
    panel, lines, limits = PANELS[quantity], lines_of(telemetry, quantity), limits_of(telemetry, quantity)
    for line in lines:
        ys = [math.nan if y is None else y for y in line.ys]
        marker = "." if len(ys) <= _FEW_POINTS else ""
        width = 1.6 if len(lines) <= 2 else 1.0
        axes.plot([x / per_unit_s for x in line.xs], ys, color=line.colour, linewidth=width, marker=marker, ms=4)
    for limit in limits:
        axes.axhline(limit.value, color=RED, linestyle="--", linewidth=1)
    peaks = [gpu.peaks[quantity] / panel.per_unit for gpu in telemetry.gpus if quantity in gpu.peaks]
    if quantity == "memory_mib" and peaks:
        axes.axhline(max(peaks), color=SOFT, linestyle=":", linewidth=1)
    if not lines:
        axes.text(0.5, 0.5, "unknown", transform=axes.transAxes, ha="center", va="center", color=SOFT, size=14)
    top = axis_top([panel.least_top, *peaks, *(limit.value for limit in limits)])
    axes.set(ylim=(0, top), xlim=(0, (telemetry.duration_s or 1) / per_unit_s), ylabel=panel.unit)
    title = ": ".join(filter(None, (panel.title, _headline(telemetry, quantity))))
    axes.set_title(title, loc="left", size=11, weight="bold", color=INK)
    named = ", ".join(limit.label for limit in limits)
    axes.set_title(named and brief(f"- - {named}", 70), loc="right", size=9, color=RED)
    axes.grid(color="#e3e7ec")
    axes.spines[["top", "right"]].set_visible(False)


def _figure(run: Monitored) -> Figure:
    telemetry = run.telemetry
    page = Figure(figsize=(12, 10), dpi=110)
    page.subplots_adjust(left=0.06, right=0.98, top=0.87, bottom=0.09, hspace=0.3)
    unit, per_unit_s = time_unit(telemetry.duration_s)
    for axes, quantity in zip(page.subplots(len(_SHOWN), sharex=True), _SHOWN, strict=True):
        _draw(axes, telemetry, quantity, per_unit_s)
    page.axes[-1].set_xlabel(f"{unit} from {run.time_at(0) or 'the start'} UTC")
    title = f"SIMULATED: {run.name}" if run.simulated else run.name
    page.text(0.06, 0.965, brief(title, 80), size=16, weight="bold", color=INK)
    gpus = f"{counted(len(telemetry.gpus), 'GPU')}{f' ({run.gpu_type})' if run.gpu_type else ''}"
    subtitle = f"{gpus} on {run.host}."
    if telemetry.carbon.was_asked_for:
        subtitle += f" Carbon: {wording.grams(telemetry)}."
    page.text(0.06, 0.943, brief(subtitle, 140), size=10.5, color=SOFT)
    keys = [Line2D([], [], color=colour_of(n), linewidth=3, label=gpu.name) for n, gpu in enumerate(telemetry.gpus)]
    if keys:
        columns = max(_LEGEND_COLUMNS, math.ceil(len(keys) / 2))
        page.legend(handles=keys, loc="upper left", bbox_to_anchor=(0.05, 0.938), ncols=columns, frameon=False)
    footer = " ".join([SIMULATED, *run.remarks] if run.simulated else run.remarks)
    page.text(0.06, 0.01, textwrap.fill(footer, 170, max_lines=2, placeholder=" ..."), size=9, color=RED)
    return page


def render_plot(run: Monitored) -> bytes:
    # A name may hold dollar signs and letters that the font lacks, and a matplotlibrc may ask for TeX.
    with matplotlib.style.context(["default", {"text.parse_math": False}]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        metadata = {"Comment": SIMULATED if run.simulated else ""}
        _figure(run).savefig(image := io.BytesIO(), format="png", metadata=metadata)
    return image.getvalue()
