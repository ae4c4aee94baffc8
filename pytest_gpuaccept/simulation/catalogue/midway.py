"""Faults that appear in the middle of a burn-in. Most are gone by its end."""

from pytest_gpuaccept.simulation import effects as e
from pytest_gpuaccept.simulation.catalogue.entry import LOST, Entry
from pytest_gpuaccept.simulation.effects import Effect, all_of, gpu, node, nvml, part
from pytest_gpuaccept.simulation.midway import midway

_FALLS_OFF = all_of(
    part(gpu, after=LOST, failures={"burn_in": e.cuda_error("unspecified launch failure")}),
    e.xid(79, "GPU has fallen off the bus."),
)
_SHORT = "burn_in: 80 s"


def _fault(name: str, summary: str, effect: Effect, finding: str, *, passes: bool = True) -> Entry:
    return Entry(name, summary, midway(effect, passes=passes), finding, plan="burn-in", plan_keys=_SHORT)


FAULTS = [
    _fault("midway-lost-gpu", "A GPU falls off the bus", _FALLS_OFF, "burn_in.gpu_answers[gpu3]", passes=False),
    _fault(
        "midway-xid",
        "Xid 48, which the kernel's ring buffer has lost by the end",
        e.xid(48, "An uncorrectable double bit error (DBE) has been detected on GPU"),
        "health.xid[gpu3]",
    ),
    _fault(
        "midway-ecc",
        "An uncorrectable ECC error, whose counter is reset before the end",
        nvml("after", TotalEccErrors_1_0=1),
        "health.gpu_counters[gpu3]",
    ),
    _fault(
        "midway-port-down",
        "A port is down for a while",
        e.port(state="1: DOWN", phys_state="2: Polling"),
        "health.nic_counters[mlx5_ib3]",
    ),
    _fault(
        "midway-host-memory",
        "An uncorrected error of host memory, whose counter is reset before the end",
        node(files={"sys/devices/system/edac/mc/mc0/ue_count": "1"}),
        "health.host_memory[node]",
    ),
    _fault(
        "midway-power-supply",
        "The BMC logs a failed power supply, and its log is cleared before the end",
        node(bmc_events_after=["Power Supply PSU 2 | Failure detected | Asserted"]),
        "health.bmc_events[node]",
    ),
    _fault(
        "midway-fan",
        "A fan stops for a while",
        node(bmc_sensors=["Fan 2 | 31h | lcr | 29.2 | 0 RPM"]),
        "health.bmc_sensors[node]",
    ),
]
