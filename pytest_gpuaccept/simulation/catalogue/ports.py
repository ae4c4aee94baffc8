"""Cables, partitions and RoCE's settings."""

from pytest_gpuaccept.simulation import effects as e
from pytest_gpuaccept.simulation.catalogue.entry import Entry, oddity
from pytest_gpuaccept.simulation.effects import Effect, all_of, every, nic, node, part
from pytest_gpuaccept.simulation.ports import IPV4, NO_GID, VIRTUAL_FUNCTION, gid

ROCE = "google-a3-ultragpu-8g"
_WITH_CABLES = "checks: [inventory.nic*, health.nic*, cables]"
_RX, _TX, _HEAT = "Rx Power Current [dBm]", "Tx Power Current [dBm]", "Temperature [C]"
_RAW_RATE, _RATE, _ERRORS = "Raw Physical BER", "Effective Physical BER", "Effective Physical Errors"
_RAW_ERRORS = "Raw Physical Errors Per Lane"
_BAD_SIGNAL = {"Status Opcode": "15", "Recommendation": "Bad signal integrity"}
_NO_ADDRESS = e.port(**gid(2, NO_GID), **gid(3, NO_GID))


def _cable(fields: dict[str, str], after_loads: dict[str, str] | None = None) -> Effect:
    return part(nic, cable=fields, cable_after=after_loads or {})


def _mtu(size: int) -> Effect:
    return part(nic, files={"net/ib_{nic}/mtu": str(size)})


def _of_cable(name: str, summary: str, effect: Effect, check: str, verdict: str = "rejected") -> Entry:
    return Entry(name, summary, effect, f"cables.{check}[mlx5_ib3]", verdict=verdict, plan_keys=_WITH_CABLES)


def _odd_cable(name: str, summary: str, effect: Effect) -> Entry:
    return oddity(name, summary, effect, plan="quick")._replace(plan_keys=_WITH_CABLES)


def _of_roce(name: str, summary: str, effect: Effect, finding: str = "inventory.nic_settings[mlx5_3]") -> Entry:
    return Entry(name, summary, effect, finding, "setup", "accepted", sku=ROCE)


FAULTS = [
    _of_cable("dim-lane", "One lane receives too little light", _cable({_RX: "1.9,-11.2,1.6,2.1 [-8.5..6]"}), "light"),
    _of_cable("hot-module", "A transceiver overheats under load", _cable({}, {_HEAT: "78 [-10..80]"}), "error_rates"),
    _of_cable(
        "cable-raw-errors",
        "A link's raw bit error rate is high",
        _cable({_RAW_RATE: "3E-5", _RAW_ERRORS: "518400000000"}, {_RAW_ERRORS: "519480000000"}),
        "error_rates",
    ),
    _of_cable(
        "cable-errors",
        "Uncorrected bit errors begin during the run, and the day's average hides them",
        _cable({}, {_ERRORS: "900", _RATE: "5E-14"}),
        "error_rates",
    ),
    _of_cable(
        "bad-signal", "The firmware finds the signal bad", _cable(_BAD_SIGNAL | {_RAW_RATE: "2E-6"}), "error_rates"
    ),
    _of_cable(
        "fading-lane",
        "One lane's light is near the module's limit",
        _cable({_TX: "1.4,1.7,-6.1,1.2 [-6.5..6]"}),
        "light",
        "accepted",
    ),
    _of_cable(
        "old-cable-errors",
        "A link had many bit errors, but has none during the run",
        _cable({_ERRORS: "90000", _RATE: "5E-12"}),
        "error_rates",
        "accepted",
    ),
    Entry(
        "broken-mlxlink",
        "mlxlink is installed, but does not take our options",
        node(refusals={"mlxlink": (1, "mlxlink: unrecognized option `--json'\n-E- failed to parse arguments.")}),
        "cables.light[mlx5_ib0]",
        "setup",
        "accepted",
        plan_keys=_WITH_CABLES,
    ),
    Entry(
        "full-port-counter",
        "A port's counter of four bits fills up during the run",
        e.port("files_after", counters_local_link_integrity_errors=15),
        "health.nic_counters[mlx5_ib3]",
        plan_keys="checks: [health.nic*, gpu.launch_latency]",
    ),
    Entry(
        "no-partition",
        "An active port is only a limited member of the default partition",
        e.port(**{"pkeys/0": "0x0000", "pkeys/1": "0x7fff"}),
        "inventory.nic_settings[mlx5_ib3]",
        "setup",
    ),
    Entry(
        "wrong-gid-index",
        "NCCL_IB_GID_INDEX names an empty slot",
        node(environ={"NCCL_IB_GID_INDEX": "7"}),
        "inventory.nic_settings[mlx5_0]",
        "image",
        sku=ROCE,
    ),
    _of_roce("no-roce-address", "A RoCE port has no IP address", _NO_ADDRESS),
    Entry(
        "interface-off",
        "Nobody has brought a RoCE port's interface up",
        all_of(e.port(state="1: DOWN", phys_state="3: Disabled"), part(nic, files={"net/ib_{nic}/flags": "0x1002"})),
        "inventory.nic_link[mlx5_3]",
        "setup",
        sku=ROCE,
    ),
    _of_roce("small-mtu", "One RoCE port has an MTU of 1500", _mtu(1500)),
    _of_roce(
        "roce-retransmits",
        "A RoCE port keeps repeating packets",
        e.port("files_after", **{"hw_counters/roce_adp_retrans": 90_000}),
        "health.nic_counters[mlx5_3]",
    )._replace(plan_keys="checks: [health.nic*, gpu.launch_latency]"),
]
ODDITIES = [
    _odd_cable("no-mlxlink", "Neither mlxlink nor mstlink is installed", node(tools={"mlxlink": None})),
    _odd_cable(
        "mlxlink-refuses",
        "mlxlink may not open the adapters, as without root",
        node(refusals={"mlxlink": (1, '-E- Failed to open device: "0101:00:00.0", Permission denied')}),
    ),
    _odd_cable(
        "virtual-functions",
        "The adapters are virtual functions, whose cables only the host can read",
        every("nics", part(nic, files={"device": VIRTUAL_FUNCTION})),
    ),
    _odd_cable("copper-cable", "A cable has no light and no sensors", _cable({_RX: "N/A", _TX: "N/A", _HEAT: "0"})),
    _odd_cable(
        "unused-lanes",
        "A link uses two lanes of a module with four",
        _cable({"Width": "2x", _RX: "1.9,2.3,-40,-40 [-8.5..6]", _TX: "1.4,1.7,-40,-40 [-6.5..6]"}),
    ),
    _odd_cable(
        "corrected-bit-errors",
        "Millions of raw errors grow, and the firmware complains, at a low rate",
        _cable(_BAD_SIGNAL, {_RAW_ERRORS: "2650000,4190000,1930000,1840000"}),
    ),
    oddity("no-perftest", "perftest is not installed", node(tools={"ib_write_bw": None}))._replace(
        plan_keys="exclude: [health, stream, latency, pcie, gpu, p2p, matmul, nccl, dcgm]"
    ),
    oddity(
        "tenant-partition",
        "The ports are full members of a tenant's partition, and limited ones of the default",
        every("nics", e.port(**{"pkeys/0": "0x8012", "pkeys/1": "0x7fff"})),
        plan="quick",
    ),
    oddity(
        "moved-gid",
        "A port's address is at GID 5, behind empty slots, and its MTU is 4200 among ports with 9000",
        all_of(_NO_ADDRESS, e.port(**gid(5, IPV4)), _mtu(4200)),
        ROCE,
        "quick",
    ),
    oddity(
        "roce-over-ipv6",
        "The RoCE ports have only IPv6 addresses",
        every("nics", all_of(_NO_ADDRESS, e.port(**gid(3, "2001:0db8:0000:0000:0000:0000:0000:0001")))),
        ROCE,
        "quick",
    ),
]
