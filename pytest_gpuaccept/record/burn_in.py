"""The course of a burn-in, as result.json holds it. Its size does not depend on the burn-in's length."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

BurnInState = Literal["running", "interrupted", "stopped", "completed"]
"""`running` stays in the record of a run that never ended. `stopped` is by a wrong answer, or a load that failed."""


class Mark(Struct, frozen=True):
    """When a fault was first seen."""

    at_s: float
    utc: str
    check: str


class Progress(Struct, frozen=True):
    done_s: float = 0  # The sum of its whole rounds.
    temperature_c: float | None = None  # Of the hottest GPU, in the last of them.
    power_w: float | None = None  # Of all GPUs together, likewise.


class BurnIn(Struct):
    """Times count from `started`."""

    started: str
    planned_s: float
    state: BurnInState = "running"
    progress: Progress = Progress()
    marks: list[Mark] = []
    times_s: list[float] = []
    # By device, and then matmul_tflops, temperature_c or power_w: a mean for each of `times_s`.
    series: dict[str, dict[str, list[float | None]]] = {}

    def in_brief(self) -> "BurnIn":
        """Enough to say what stands."""
        return replace(self, marks=[], times_s=[], series={})

    @property
    def is_cut_off(self) -> bool:
        return self.state in ("running", "interrupted")
