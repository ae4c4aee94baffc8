"""InfluxDB's line protocol, with the names that iris-gpubench gives its series."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.monitor.telemetry.history import quantities
from pytest_gpuaccept.monitor.telemetry.sampler import Reading
from pytest_gpuaccept.record.telemetry import Telemetry
from pytest_gpuaccept.reports.metrics import SHORT_NAMES, gpu_type


@lru_cache(maxsize=256)
def _word(text: str, special: str = ",=") -> str:
    """The protocol cannot escape a line break or a last backslash, and Meerkat's names have no spaces."""
    return re.sub(f"[{special}]", r"\\\g<0>", re.sub(r"[\s\\]", "_", printable(text)))


def _line(name: str, tags: Mapping[str, object], fields: Mapping[str, float | None], unix_s: float) -> Iterator[str]:
    """What is unknown is left out, and so is a line with no field. The protocol has no NaN and no infinity."""
    numbers = {key: value for key, value in fields.items() if value is not None and math.isfinite(value)}
    if known := ",".join(f"{key}={value:.10g}" for key, value in numbers.items()):
        labels = "".join(f",{key}={_word(str(value))}" for key, value in tags.items() if value not in (None, ""))
        measurement = re.sub(r"^[#_]+", "", _word(name, ",")) or "run"  # A comment, and InfluxDB's own names.
        yield f"{measurement}{labels} {known} {round(unix_s * 1000) * 10**6}"


class Lines:
    def __init__(self, gpus: Collection[GpuStatus], benchmark: str, host: str, *, simulated: bool) -> None:
        self._benchmark = benchmark
        self._origin = {"host": host, "simulated": "true" if simulated else None}
        self._gpus = {"gpu_name": gpu_type(gpu.product for gpu in gpus), "device_count": len(gpus)}
        self._tags = {**self._gpus, "benchmark": benchmark, **self._origin}

    def of_reading(self, reading: Reading) -> Iterator[str]:
        values = {name: quantities(sample) for name, sample in reading.samples.items()}
        for quantity, short in SHORT_NAMES.items():
            fields = {gpu: each.get(quantity) for gpu, each in values.items()}
            yield from _line(short, self._tags, fields, reading.unix_s)
        events = {gpu: sample.clock_events for gpu, sample in reading.samples.items()}
        yield from _line("clock_events", self._tags, events, reading.unix_s)

    def of_forecast(self, region: str, g_per_kwh: float, unix_s: float) -> Iterator[str]:
        return _line("carbon", {"region": region}, {"forecast": g_per_kwh}, unix_s)

    def of_run(self, telemetry: Telemetry, unix_s: float) -> Iterator[str]:
        """Meerkat's summary has its figures as tags, which cannot be plotted. So a second line has them as fields."""
        figures = {
            "av_carbon_forecast": telemetry.carbon.g_per_kwh,
            "total_carbon": telemetry.carbon.grams,
            "total_energy": telemetry.energy_kwh,
            **{f"av_{short}": telemetry.busy_means.get(quantity) for quantity, short in SHORT_NAMES.items()},
        }
        as_tags = {name: f"{value:.6g}" for name, value in figures.items() if value is not None}
        # Meerkat's name is `time`. InfluxDB drops a field of that name, and refuses a line that has no other.
        time = {"time": telemetry.duration_s, "duration_s": telemetry.duration_s}
        yield from _line(self._benchmark, {**self._gpus, **as_tags, **self._origin}, time, unix_s)
        whole = {"energy_complete": int(telemetry.energy_complete)}
        yield from _line("gpuaccept_run", self._tags, figures | time | whole, unix_s)
