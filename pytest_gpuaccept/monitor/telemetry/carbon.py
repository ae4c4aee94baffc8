"""Carbon intensity: a figure that the user gives, or the forecast for a region of Great Britain."""

import difflib
import math
import re
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone

import msgspec
from msgspec import Struct, field

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.monitor.telemetry.history import HALF_HOUR_S
from pytest_gpuaccept.monitor.telemetry.web import WebError, checked_url, request
from pytest_gpuaccept.record.telemetry import Carbon

API_URL = "https://api.carbonintensity.org.uk"
API_VARIABLE = "GPUACCEPT_CARBON_URL"
REGIONS = (  # In the order of the API's ids, from 1.
    "North Scotland", "South Scotland", "North West England", "North East England", "Yorkshire", "North Wales",
    "South Wales", "West Midlands", "East Midlands", "East England", "South West England", "South England", "London",
    "South East England", "England", "Scotland", "Wales", "GB",
)  # fmt: skip
_ALIASES = {"north wales merseyside": "North Wales", "great britain": "GB"}
_MOST_G_PER_KWH = 2000  # Lignite is near 1,200.
_LONGEST_RANGE_S = 7 * 86400  # The API refuses more than 14 days.
_RETRY_S = 300
_GAPS_ALLOWED = 0.05  # The API lacks a half-hour now and then.
_MINUTES = "%Y-%m-%dT%H:%MZ"


@dataclass(frozen=True)
class Region:
    name: str
    api_url: str


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+", name.lower()))


def _region_named(name: str) -> str | None:
    return ({_words(each): each for each in REGIONS} | _ALIASES).get(_words(name))


def carbon_source(
    intensity: float | None, region: str | None, environ: Mapping[str, str], prefix: str
) -> float | Region | None:
    """From the options, whose names start with `prefix`."""
    if intensity is not None and region is not None:
        raise BadInput(f"give {prefix}carbon-intensity or {prefix}carbon-region, not both.")
    if intensity is not None and not 0 <= intensity <= _MOST_G_PER_KWH:
        raise BadInput(f"{prefix}carbon-intensity is in grams of CO2 for each kWh, from 0 to {_MOST_G_PER_KWH}.")
    if region is None:
        return intensity
    if (name := _region_named(region)) is None:
        near = difflib.get_close_matches(region.title(), REGIONS, n=1)
        hint = f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(REGIONS)}."
        raise BadInput(
            f"{prefix}carbon-region: '{region}' is not a region of Great Britain. {hint} "
            f"Elsewhere, give {prefix}carbon-intensity."
        )
    return Region(name, checked_url(environ.get(API_VARIABLE) or API_URL, API_VARIABLE, API_URL).geturl().rstrip("/"))


class _Intensity(Struct):
    forecast: float | None = None


class _Period(Struct):
    start: str = field(name="from")
    intensity: _Intensity


class _Periods(Struct):
    data: list[_Period]
    shortname: str = ""


class _Reply(Struct):
    data: _Periods | list[_Periods]  # The documentation shows a list, and the service sends an object.


def _fetch(region: Region, first: int, last: int) -> dict[int, float]:
    """The API gives the half-hours that end within a range."""
    start, end = (time.strftime(_MINUTES, time.gmtime(each)) for each in (first + 60, last + HALF_HOUR_S))
    url = f"{region.api_url}/regional/intensity/{start}/{end}/regionid/{REGIONS.index(region.name) + 1}"
    try:
        data = msgspec.json.decode(request(url, {"Accept": "application/json"}), type=_Reply).data
        regions = data if isinstance(data, list) else [data]
        if others := {_region_named(each.shortname) for each in regions} - {None, region.name}:
            raise WebError(f"it answered for {others.pop()}")
        return {
            int(datetime.strptime(period.start, _MINUTES).replace(tzinfo=timezone.utc).timestamp()): forecast
            for each in regions
            for period in each.data
            if (forecast := period.intensity.forecast) is not None and 0 <= forecast <= _MOST_G_PER_KWH
        }
    except (msgspec.DecodeError, ValueError):
        raise WebError("its answer holds no forecast") from None


class Forecasts:
    """Asks for each half-hour as it begins, so that an API that is down at the end costs little."""

    def __init__(self, region: Region, on_forecast: Callable[[float], None]) -> None:
        self.region, self._on_forecast = region, on_forecast
        self.known: dict[int, float] = {}
        self.problem = "it did not answer in time"
        self._wanted: set[int] = set()
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gpuaccept-carbon", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self, half_hours: Collection[int], within_s: float) -> None:
        self._wanted = set(half_hours)
        self._ending.set()
        if not self._wanted <= self.known.keys():
            self._thread.join(within_s)

    def _ask_for(self, half_hours: Collection[int]) -> None:
        missing = sorted(set(half_hours) - self.known.keys())
        try:
            while missing:
                found = _fetch(self.region, missing[0], min(missing[-1], missing[0] + _LONGEST_RANGE_S))
                self.known = self.known | found
                self.problem = "it has no forecast for that time"
                reached = max([missing[0], *found])  # A reply can stop short, as at the end of a year.
                missing = [half_hour for half_hour in missing if half_hour > reached]
        except WebError as error:
            self.problem = str(error)

    def _run(self) -> None:
        while True:
            self._ask_for([now := int(time.time() // HALF_HOUR_S) * HALF_HOUR_S])
            if now in self.known:
                self._on_forecast(self.known[now])
            if self._ending.wait(min(_RETRY_S, max(0, now + HALF_HOUR_S - time.time()))):
                return self._ask_for(self._wanted)


def given(g_per_kwh: float, energy_kwh: float | None) -> Carbon:
    grams = None if energy_kwh is None else energy_kwh * g_per_kwh
    return Carbon(grams, g_per_kwh, g_per_kwh, g_per_kwh, "given by the user")


def weighted(forecasts: Forecasts, weights: Mapping[int, float], energy_kwh: float | None) -> Carbon:
    """`weights` are by half-hour: the energy that was used in it, or else its seconds."""
    known, source = forecasts.known, f"the Carbon Intensity API's forecast for {forecasts.region.name}"
    covered, whole = math.fsum(weights[each] for each in weights if each in known), math.fsum(weights.values())
    if not covered or covered < (1 - _GAPS_ALLOWED) * whole:
        return Carbon(source=f"{source} is missing: {forecasts.problem}")
    if not weights.keys() <= known.keys():
        source += f", which lacks {len(weights.keys() - known.keys())} of {len(weights)} half-hours"
    mean = math.fsum(weight * known[each] for each, weight in weights.items() if each in known) / covered
    grams = None if energy_kwh is None else energy_kwh * mean
    return Carbon(grams, round(mean, 3), known.get(min(weights)), known.get(max(weights)), source)
