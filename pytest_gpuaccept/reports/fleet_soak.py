"""A fleet's soak, in a sentence and in a chart."""

from itertools import accumulate

from markupsafe import Markup

from pytest_gpuaccept.core.text import counted, duration, figure
from pytest_gpuaccept.record.fleet import Fleet, Soak
from pytest_gpuaccept.reports.charts import Frame, Line, Span
from pytest_gpuaccept.reports.svg import COLOURS, PALE, RED

_MOST_ROWS = 12


def _from_to(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def sentence(fleet: Fleet) -> str | None:
    if not (rounds := [each for soak in fleet.soaks for each in soak.rounds]):
        return None
    asked_s = min(soak.asked_s for soak in fleet.soaks)
    whole = [node.soak_partners for node in fleet.nodes if (node.soaked_s or 0) >= round(asked_s, 1)]
    said = f"Soak of {duration(asked_s)}, in {counted(len(rounds), 'round')}: "
    said += f"{len(whole)} of {counted(len(fleet.nodes), 'node')} had all of it"
    if whole:
        said += f", each with {_from_to(str(min(whole)), str(max(whole)))} partner{'s' if max(whole) > 1 else ''}"
    if rates := [rate for each in rounds for rate in (each.least_gb_per_s, each.most_gb_per_s) if rate]:
        said += f". Allreduce ran at {_from_to(figure(min(rates)), figure(max(rates)))} GB/s"
    return f"{said}."


def _unit_for(span_s: float) -> tuple[str, int]:
    """Its name and its seconds."""
    if span_s >= 7200:
        return "hours", 3600
    return ("minutes", 60) if span_s >= 180 else ("seconds", 1)


def chart(soak: Soak) -> Markup:
    """The rounds stand side by side, without the pauses between them."""
    edges = [0.0, *accumulate(each.load_s for each in soak.rounds)]
    bands = [Span(f"round {n}", edges[n - 1], edges[n]) for n in range(1, len(edges))]
    xs = [x for band in bands for x in (band.start, band.end)]
    lines = [
        Line(name, xs, [getattr(each, key) for each in soak.rounds for _ in range(2)], colour)
        for name, key, colour in (
            ("fastest pair", "most_gb_per_s", PALE),
            ("slowest pair", "least_gb_per_s", COLOURS[1]),
            ("mean", "mean_gb_per_s", COLOURS[0]),
        )
    ]
    rows: dict[str, list[Span]] = {}
    for event in (event for event in soak.events if 0 < event.round <= len(bands)):
        band, colour = bands[event.round - 1], COLOURS[1] if event.outcome == "warning" else RED
        name = " ".join(filter(None, ("+".join(event.hosts), event.part)))[-24:]
        rows.setdefault(name, []).append(Span(f"{event.at}: {event.message}", band.start, band.end, colour))
    frame = Frame(edges[-1], left=150 if rows else 52)
    unit, per_unit = _unit_for(edges[-1])
    parts = [frame.chart("Allreduce bus bandwidth in GB/s", lines, bands=bands, height=150)]
    if rows:
        parts.append(frame.strips("What was seen", list(rows.items())[:_MOST_ROWS]))
    return Markup("").join([*parts, frame.axis(f"{unit} of load", per_unit)])
