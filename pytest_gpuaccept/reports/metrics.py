"""metrics.yml and formatted_metrics.txt, with the keys and the tables that iris-gpubench's users know."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import yaml

from pytest_gpuaccept.core.text import columns, printable
from pytest_gpuaccept.core.times import seconds_of
from pytest_gpuaccept.record.telemetry import Telemetry
from pytest_gpuaccept.reports import wording

SHORT_NAMES = {
    "utilisation_percent": "util",
    "power_w": "power",
    "temperature_c": "temp",
    "memory_mib": "mem",
    "sm_clock_mhz": "clk_speed",
    "memory_clock_mhz": "mem_clk_speed",
}
# For each quantity: its words, its unit, and its limit's key and words.
_MEANS = {
    "utilisation_percent": ("Average GPU Util.", "%", "", ""),
    "power_w": ("Avg GPU Power", "W", "max_power_limit", "Power Limit"),
    "temperature_c": ("Avg GPU Temperature", "C", "temp_threshold_slowdown", "Slowdown Threshold"),
    "memory_mib": ("Avg GPU Memory", "MiB", "total_mem", "Total Memory"),
    "sm_clock_mhz": ("Avg GPU Clock Speed", "MHz", "max_clk_speed", "Max"),
    "memory_clock_mhz": ("Avg Memory Clock Speed", "MHz", "max_mem_clk_speed", "Max"),
}
SIMULATED = "SIMULATED: the GPUs were simulated. No GPU was measured."


@dataclass(frozen=True)
class Monitored:
    """A job, and what the GPUs did meanwhile. One that was joined as it ran has no run time and no exit code."""

    name: str
    host: str
    simulated: bool
    telemetry: Telemetry
    run_s: float | None = None
    exit_code: int | None = None
    notes: Sequence[str] = ()

    @property
    def remarks(self) -> list[str]:
        return [*self.notes, *wording.telemetry_problems(self.telemetry)]

    @property
    def gpu_type(self) -> str | None:
        return gpu_type(gpu.product for gpu in self.telemetry.gpus)

    def limit(self, quantity: str) -> float | None:
        """That of one GPU. Among different GPUs, the highest."""
        return max((gpu.limits[quantity] for gpu in self.telemetry.gpus if quantity in gpu.limits), default=None)

    def time_at(self, at_s: float) -> str | None:
        if (started := seconds_of(self.telemetry.started or "")) is None:
            return None
        return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(started + round(at_s)))


def gpu_type(products: Iterable[str | None]) -> str | None:
    return printable(" + ".join(dict.fromkeys(filter(None, products)))) or None


def render_yaml(run: Monitored) -> str:
    """What is unknown is null."""
    telemetry, carbon = run.telemetry, run.telemetry.carbon
    values = {
        "benchmark": run.name,
        "simulated": run.simulated,
        "host": run.host,
        "exit_code": run.exit_code,
        "run_time": run.run_s,
        "score": run.run_s,
        "elapsed_time": telemetry.duration_s,
        "start_datetime": run.time_at(0),
        "end_datetime": run.time_at(telemetry.duration_s),
        "timezone": "UTC",
        "total_energy": telemetry.energy_kwh,
        "energy_method": telemetry.energy_method,
        "energy_complete": telemetry.energy_complete,
        "total_carbon": carbon.grams,
        "av_carbon_forecast": carbon.g_per_kwh,
        "start_carbon_forecast": carbon.first_g_per_kwh,
        "end_carbon_forecast": carbon.last_g_per_kwh,
        "carbon_source": carbon.source,
        "name": run.gpu_type,
        "device_count": len(telemetry.gpus),
        **{f"av_{short}": telemetry.busy_means.get(quantity) for quantity, short in SHORT_NAMES.items()},
        **{key: run.limit(quantity) for quantity, (_, _, key, _) in _MEANS.items() if key},
        "gpus": {
            gpu.name: {
                "uuid": gpu.uuid,
                "total_energy": gpu.energy_kwh,
                "energy_method": gpu.energy_method,
                "peak_mem": gpu.peaks.get("memory_mib"),
                **{f"av_{short}": gpu.busy_means.get(quantity) for quantity, short in SHORT_NAMES.items()},
            }
            for gpu in telemetry.gpus
        },
        "notes": run.remarks,
    }
    mark = f"# {SIMULATED}\n" if run.simulated else ""
    return mark + yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=120)


def _number(value: float | None) -> str:
    if value is None:
        return "unknown"
    decimals = 2 if value >= 10 else 4
    if value < 0.01:
        decimals = 8
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")


def _table(title: str, rows: dict[str, str]) -> list[str]:
    lines = columns((("", name, value, "") for name, value in {"Metric": "Value", **rows}.items()), " | ")
    head, *body = map(str.strip, lines)
    rule = re.sub(r"[^|]", "-", head).replace("|", "+")
    return [title, "", rule, head, rule.replace("-", "="), *body, rule, ""]


def render_text(run: Monitored) -> str:
    telemetry, carbon = run.telemetry, run.telemetry.carbon

    def total(value: float | None) -> str:
        return _number(value) if value is None or telemetry.energy_complete else f"at least {_number(value)}"

    def mean(quantity: str, limit_words: str) -> str:
        idle = not telemetry.busy_means and any("utilisation_percent" in gpu.peaks for gpu in telemetry.gpus)
        figure = "never busy" if idle else _number(telemetry.busy_means.get(quantity))
        return f"{figure} ({limit_words}: {_number(run.limit(quantity))})" if limit_words else figure

    results = {
        "Benchmark": " ".join(run.name.split()),
        "Benchmark Run Time (s)": _number(run.run_s),
        "Elapsed Monitor Time (s)": _number(telemetry.duration_s),
        "Total GPU Energy Consumed (kWh)": total(telemetry.energy_kwh),
        "Energy Measured": wording.ENERGY_METHODS.get(telemetry.energy_method or "", "unknown"),
        "Total GPU Carbon Emissions (gCO2)": total(carbon.grams),
    }
    forecasts = {
        "Average Carbon Forecast (gCO2/kWh)": _number(carbon.g_per_kwh),
        "Carbon Forecast at Start (gCO2/kWh)": _number(carbon.first_g_per_kwh),
        "Carbon Forecast at End (gCO2/kWh)": _number(carbon.last_g_per_kwh),
        "Carbon Forecast Start Time (UTC)": run.time_at(0) or "unknown",
        "Carbon Forecast End Time (UTC)": run.time_at(telemetry.duration_s) or "unknown",
    }
    gpus = {
        "GPU Type": run.gpu_type or "unknown",
        "No. of GPUs": str(len(telemetry.gpus)),
        **{f"{words} ({unit})": mean(quantity, limit) for quantity, (words, unit, _, limit) in _MEANS.items()},
    }
    lines = [
        *([SIMULATED, ""] if run.simulated else []),
        *_table("GPU and Carbon Performance Results", results),
        *_table("Carbon Information", forecasts),
        *_table("GPU Information (means over the samples with a utilisation above 0)", gpus),
        f"Carbon intensity: {carbon.source}.",
        *run.remarks,
    ]
    return "".join(f"{line}\n" for line in lines)
