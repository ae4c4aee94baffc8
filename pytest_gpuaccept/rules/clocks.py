"""A GPU's clocks and temperature, at rest and under load."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import HARMFUL_CLOCK_EVENTS, GpuSample, Throttle
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.vendor import GPU_READINGS
from pytest_gpuaccept.judge.finding import Finding, failed, not_examined, passed, skipped, warning, worst
from pytest_gpuaccept.rules.gpu_health import no_samples, reading, rule, unread
from pytest_gpuaccept.rules.parts import Gpu

_LASTING_SHARE, _LASTING_SAMPLES = 0.2, 3
_LAST_READINGS = 20  # About a second's worth.
_CLOCK_WARN, _CLOCK_FAIL = 0.9, 0.8  # Shares of the full clock.
_AT_THE_LIMIT, _AT_THE_LIMIT_WHEN_CAPPED = 0.9, 0.7  # Shares of the power limit. The cap also acts on short peaks.
_SETTINGS = {
    Throttle.APPLICATION_CLOCKS: "application clocks",
    Throttle.SYNC_BOOST: "a sync boost group",
    Throttle.DISPLAY_CLOCK: "the display clock setting",
}
_COOLING = "Have the cooling checked: fans or coolant, air flow, and the heat sink's seating."
_POWER = "Have the power supplies and the GPU's power cables checked."


def _remedy(bit: Throttle) -> str:
    return {Throttle.POWER_BRAKE: _POWER, Throttle.HARDWARE_SLOWDOWN: f"{_POWER} {_COOLING}"}.get(bit, _COOLING)


def _slowed(gpu: Gpu, bit: Throttle, when: str, *, fails: bool) -> Finding:
    message = f"Clocks are held down {when}: {HARMFUL_CLOCK_EVENTS[bit]}."
    return (failed if fails else warning)("hardware", message, _remedy(bit), Fault("slow", gpu.name))


def _too_hot(gpu: Gpu, temperature_c: int | None) -> list[Finding]:
    # Hopper and later may give the threshold as a margin, which is no temperature.
    slowdown = gpu.status.slowdown_temperature_c
    if temperature_c is None or slowdown is None or slowdown < 60 or temperature_c < slowdown:
        return []
    message = f"{temperature_c} C, at or above its slowdown temperature of {slowdown} C."
    return [failed("hardware", message, _COOLING, Fault("slow", gpu.name))]


@rule
def idle_clocks(gpu: Gpu) -> Finding:
    if gpu.status.clock_events is None and (hot := _too_hot(gpu, gpu.status.temperature_c)):
        return hot[0]
    bits = reading(gpu.status, "clock_events", gpu.status.clock_events)
    harmful = [
        _slowed(gpu, bit, "at rest", fails=bit != Throttle.SOFTWARE_THERMAL)
        for bit in HARMFUL_CLOCK_EVENTS
        if bits & bit
    ]
    return worst([*harmful, *_too_hot(gpu, gpu.status.temperature_c), passed("No harmful clock event.")])


def sampled_clocks(gpu: Gpu, clock_events: Sequence[int]) -> Finding:
    """Samples that may be seconds apart, under a load that is not known. So even one is worth a warning."""
    findings = [passed("No harmful clock event.")]
    for bit in HARMFUL_CLOCK_EVENTS:
        if count := sum(bool(bits & bit) for bits in clock_events):
            fails = count >= _LASTING_SHARE * len(clock_events) and bit != Throttle.SOFTWARE_THERMAL
            findings.append(_slowed(gpu, bit, f"in {count} of {len(clock_events)} samples", fails=fails))
    return worst(findings)


@dataclass
class Observed:
    """What was seen of one GPU during one load. Hours take no more room than seconds."""

    samples: int = 0
    with_events: int = 0
    events: Counter[Throttle] = field(default_factory=Counter)
    temperature_c: int | None = None
    memory_temperature_c: int | None = None
    pcie_generation: int | None = None
    pcie_width: int | None = None
    last: deque[GpuSample] = field(default_factory=lambda: deque(maxlen=_LAST_READINGS))

    def add(self, sample: GpuSample) -> None:
        self.samples += 1
        self.last.append(sample)
        self.with_events += sample.clock_events is not None
        self.events.update(bit for bit in HARMFUL_CLOCK_EVENTS if (sample.clock_events or 0) & bit)
        for name in ("temperature_c", "memory_temperature_c", "pcie_generation", "pcie_width"):
            setattr(self, name, max(filter(None, (getattr(self, name), getattr(sample, name))), default=None))

    def lately(self, bit: Throttle) -> bool:
        """Whether a third of the last readings had this clock event. A cap comes and goes as it regulates."""
        return 3 * sum(bool((sample.clock_events or 0) & bit) for sample in self.last) >= max(1, len(self.last))


def under_load(gpu: Gpu, loads: dict[str, Observed]) -> Finding:
    if not loads:
        return skipped("No load ran on this GPU.")
    if not any(seen.with_events for seen in loads.values()):
        if hot := _too_hot(gpu, hottest(loads)):
            return hot[0]
        if gpu.status.clock_events is None:
            return unread(gpu.status, "clock_events")
        return no_samples(gpu, "during the loads")
    findings = [passed("No harmful clock event under load.")]
    # Desktop cards are built to run at their software temperature target.
    desktop = gpu.model is not None and not gpu.model.declared.ecc
    for bit in HARMFUL_CLOCK_EVENTS:
        load, seen = max(loads.items(), key=lambda item: item[1].events[bit])
        if (count := seen.events[bit]) >= _LASTING_SAMPLES:
            fails = count >= _LASTING_SHARE * seen.with_events and not (desktop and bit == Throttle.SOFTWARE_THERMAL)
            findings.append(_slowed(gpu, bit, f"in {count} of {seen.with_events} readings during {load}", fails=fails))
    return worst([*findings, *_too_hot(gpu, hottest(loads))])


def hottest(loads: dict[str, Observed]) -> int | None:
    return max((seen.temperature_c for seen in loads.values() if seen.temperature_c), default=None)


def _usual(readings: Iterable[float | None]) -> float | None:
    known = [each for each in readings if each is not None]
    return median(known) if len(known) >= _LASTING_SAMPLES else None


def _full_clock_mhz(gpu: Gpu) -> float:
    """A desktop card's maximum is far above the boost clock that it is sold with."""
    most = reading(gpu.status, "max_sm_clock_mhz", gpu.status.max_sm_clock_mhz)
    rated = gpu.model.declared.rated_clock if gpu.model else None
    return min(most, rated or most)


def _why_slow(gpu: Gpu, seen: Observed) -> Finding:
    """What keeps its clock down, by the clock events of most of the last readings."""
    fault, vendor = Fault("slow", gpu.name), gpu.vendor
    undo = vendor.advice.unlock_clocks.format(gpu=gpu.handle)
    if bit := next((bit for bit in HARMFUL_CLOCK_EVENTS if seen.lately(bit)), None):
        return failed("hardware", f"It is held back by {HARMFUL_CLOCK_EVENTS[bit]}.", _remedy(bit), fault)
    if setting := next((name for bit, name in _SETTINGS.items() if seen.lately(bit)), None):
        return failed("image", f"It is held back by {setting}.", f"Undo the setting: {undo}.", fault)
    if seen.lately(Throttle.POWER_CAP):
        message = f"It is held back by a power cap below the limit that {vendor.reader} shows."
        if gpu.model and gpu.model.declared.c2c:
            return failed("image", message, f"Check the whole module's limit with `{vendor.advice.details}`.", fault)
        return failed("hardware", message, f"Look for a power cap in the BMC. {_POWER}", fault)
    action = f"Unlock its clocks: {undo}. If it stays slow after a reset, have it examined."
    return failed("image", f"{vendor.reader} names no reason, as when the clocks are locked.", action, fault)


@rule
def held_back(gpu: Gpu, seen: Observed) -> Finding:
    """By the end of a long load, when the slow readings have caught up with it. It needs no published figure."""
    full_mhz = _full_clock_mhz(gpu)
    clock_mhz = _usual(sample.sm_clock_mhz for sample in seen.last)
    if clock_mhz is None:
        message = f"{gpu.vendor.reader} gave too few readings of the clock during the load."
        return not_examined(
            GPU_READINGS, message, f"Try `{gpu.vendor.advice.clocks}`, and run again.", Fault("no-samples")
        )
    power_w, limit_w = _usual(sample.power_w for sample in seen.last), gpu.status.power_limit_w
    state = f"{clock_mhz:.0f} of {full_mhz:.0f} MHz"
    at_its_limit = seen.lately(Throttle.POWER_CAP)
    if power_w is not None and limit_w:
        state += f" and {power_w:.0f} of {limit_w:.0f} W"
        at_its_limit = power_w >= limit_w * (_AT_THE_LIMIT_WHEN_CAPPED if at_its_limit else _AT_THE_LIMIT)
    if at_its_limit or clock_mhz >= _CLOCK_WARN * full_mhz:
        return passed(f"{state}.")
    reason = _why_slow(gpu, seen)
    # Without a model, the maximum may be one that no healthy card holds. Desktop cards run hot by design.
    at_temperature_target = (
        gpu.model is not None and not gpu.model.declared.ecc and seen.lately(Throttle.SOFTWARE_THERMAL)
    )
    fails = clock_mhz < _CLOCK_FAIL * full_mhz and gpu.model is not None and not at_temperature_target
    message = f"Under load it runs at only {state}. {reason.message}"
    return replace(reason, outcome="failed" if fails else "warning", message=message)
