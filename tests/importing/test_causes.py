"""The cause that a log shows: DCGM, the kernel log, Fabric Manager, cables, disks and ports. All inputs are made up."""

import json
from types import SimpleNamespace

import pytest

from pytest_gpuaccept.bench import cables as live_cables
from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Nic
from pytest_gpuaccept.importing import devices, health
from pytest_gpuaccept.parsers.mlxlink import parse_mlxlink
from pytest_gpuaccept.rules.parts import Port
from tests.helpers import device_outputs as out
from tests.helpers.device_outputs import kernel_log, problems
from tests.helpers.imported import imported, sku_named
from tests.helpers.xid_lines import exception, xid

DGX, B200 = "dgx-h100", "dgx-b200"
BAD, DOUBTFUL = ["failed hardware"], ["warning hardware"]


def causes(reader, text, sku=None):
    return sorted({" ".join(problem[:2]) for problem in problems(reader, text, sku)})


def blamed(reader, text, sku=None):
    return [(outcome, component) for outcome, _, component in sorted(problems(reader, text, sku))]


ADVICE = " Please consult the documentation for details of this XID."


@pytest.mark.parametrize("form", [out.dcgm_json, out.dcgm_table])
@pytest.mark.parametrize(
    ("text", "error_id", "category", "expected"),
    [
        (f"Detected XID 31 for GPU 0{ADVICE}", 101, 5, []),
        (f"Detected XID 145 for GPU 0{ADVICE}", 101, 5, DOUBTFUL),
        (f"Detected XID 79 for GPU 0{ADVICE}", 101, 5, BAD),
        (f"Detected XID 999 for GPU 0{ADVICE}", 101, 5, ["warning setup"]),
        ("Detected XID 13 for GPU 0, Detected XID 48 for GPU 0", None, None, BAD),
        ("Detected XID 13 for GPU 0, Found 3 faulty memory elements on GPU 0", None, None, BAD),
        ("GPU had an uncontained error (XID 95)", 81, 5, BAD),
        ("Detected fatal NvSwitch SXID 13", 109, 5, BAD),
        ("Invalid ownership for '/opt/tests'", 124, 8, ["failed image"]),
        ("Error using CUDA API cudaStreamCreate", 51, None, ["failed setup"]),
        ("Error using CUDA API cuMemcpy: uncorrectable ECC error", 51, 6, BAD),
        ("API call cublasCreate failed for GPU 0", 65, 8, ["failed setup"]),
        ("The EUD found a fault", 95, 7, BAD),
    ],
)
def test_an_error_of_dcgm(form, text, error_id, category, expected):
    error = {"warning": text, "error_id": error_id, "error_category": category}

    assert causes(health.dcgm, form(error=error)) == expected


@pytest.mark.parametrize(
    ("category", "cause"), [(3, "image"), (8, "setup"), (16, "setup"), (1, "hardware"), (13, "hardware")]
)
def test_an_error_of_a_later_dcgm_goes_by_its_category(category, cause):
    error = {"warning": "Something new", "error_id": 400, "error_category": category}

    assert causes(health.dcgm, out.dcgm_json(error=error)) == [f"failed {cause}"]


@pytest.mark.parametrize("form", ['{{"DCGM Diagnostic": {{"runtime_error": "{}"}}}}', "Error: {}\n"])
@pytest.mark.parametrize(("xid", "expected"), [(79, BAD), (43, ["error setup"])])
def test_an_xid_that_ended_dcgm(form, xid, expected):
    assert causes(health.dcgm, form.format(f"Detected XID {xid} for GPU 0")) == expected


@pytest.mark.parametrize("form", [out.dcgm_json, out.dcgm_table])
@pytest.mark.parametrize(
    ("remark", "usual", "slow"),
    [
        ("GPU {gpu} calculated at approximately {}.00 gigaflops during this test", 19000, 16000),
        ("GPU {gpu} calculated at approximately {}.00 gigaflops during this test", 19000, 0),
        (
            "GPU {gpu} GPU {gpu} Host to GPU bandwidth:\t\t{}.10 GB/s, GPU {gpu} bidirectional bandwidth:\t80 GB/s",
            50,
            25,
        ),
        ("GPU to Host bandwidth:\t\t{}.10 GB/s", 50, 25),
        ("GPU to Host latency:\t\t{}.10 us", 20, 90),
        ("GPU {gpu} relative stress level\t{}", 3100, 2000),
        ("GPU {gpu} max power: {}.0 W average power usage: 500.0 W", 700, 560),
    ],
)
def test_dcgms_figures_are_held_to_the_siblings(form, remark, usual, slow):
    def run(*values, **settings):
        return form(infos=[remark.format(value, gpu=gpu) for gpu, value in enumerate(values)], **settings)

    assert blamed(health.dcgm, run(usual, usual, slow, usual)) == [("warning", "gpu2")]
    assert not blamed(health.dcgm, run(usual, int(usual * 0.95), int(usual * 1.2), usual))
    assert not blamed(health.dcgm, run(usual, usual, slow, slow, ids=["2330", "2330", "20b0", "20b0"]))


@pytest.mark.parametrize(
    ("codes", "expected"),
    [((167, 169, 173, 175), BAD), ((157, 161, 163, 168, 176), DOUBTFUL), ((106, 107, 162, 174), [])],
)
def test_the_newest_xids(codes, expected):
    for code in codes:
        assert causes(kernel_log, xid(code, "words")) == expected


@pytest.mark.parametrize(("severity", "expected"), [("Non-fatal", []), ("Fatal", BAD)])
def test_an_sxid_that_is_safe_to_ignore(severity, expected):
    line = f"[ 9.1] nvidia-nvswitch0: SXid (PCI:0000:86:00.0): 22013, {severity}, Link 5\n"

    assert causes(kernel_log, line) == expected


def named_later(program):
    return exception("<unknown>") + xid(43, f"pid=7, name={program}, Ch 00000008")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([exception(name) for name in "abc"], DOUBTFUL),
        ([named_later(name) for name in "abc"], DOUBTFUL),
        ([exception("a", tpc) for tpc in range(9)] + [exception(name) for name in "bc"], DOUBTFUL),
        ([exception(name) for name in "ab"], []),
        ([exception("a", pid=pid) for pid in range(50)], []),
        ([exception(name, tpc) for tpc, name in enumerate("abcde")], []),
        ([exception(name, tpc) for name in "abcde" for tpc in range(9)], []),
        ([exception(name, address=f"0000:3{name}:00") for name in "abc"], []),
    ],
)
def test_several_programs_on_one_sm(lines, expected):
    assert causes(kernel_log, "".join(lines)) == expected


@pytest.mark.parametrize(
    "line",
    [
        "NVRM: objClInitPcieChipset: *** Chipset Setup Function Error!",
        "NVRM: objClInitPcieChipset: *** Unable to get PCI port handles",
        "NVRM: GPU0 kbifCacheVFInfo_GB100: Unable to read NV_PF0_INITIAL_AND_TOTAL_VFS",
        "NVRM: Failed to read a header while searching for NVIDIA DVSEC3",
        "NVRM: FLR not supported by the device!",
    ],
)
def test_what_working_vms_log(line):
    assert not causes(kernel_log, f"[ 7.0] {line}\n")


NON_FATAL = "{} 0000:03:00.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer"
NO_CALLBACK = "ast 0000:03:00.0: AER: can't recover (no error_detected callback)"
NO_RECOVERY = "pcieport 0000:00:1c.0: AER: device recovery failed"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([NON_FATAL.format("ast"), NO_CALLBACK, NO_RECOVERY], DOUBTFUL),
        ([NON_FATAL.format("nvidia"), NO_RECOVERY], DOUBTFUL),
        ([NON_FATAL.format("nvme"), NO_RECOVERY], BAD),
        ([NON_FATAL.format("ast").replace("Non-", ""), NO_CALLBACK, NO_RECOVERY], BAD),
        ([NO_CALLBACK, NO_RECOVERY, NON_FATAL.format("nvme"), NO_RECOVERY], BAD),
    ],
)
def test_a_recovery_that_no_driver_tried(lines, expected):
    assert causes(kernel_log, "".join(f"[ 50.1] {line}\n" for line in lines)) == expected


def journal(*lines, day=3):
    return "".join(f"Jun {day:02} 10:00:00 n1 {line}\n" for line in lines)


def status(state, unit="nvidia-fabricmanager"):
    return f"* {unit}.service - A service\n     Loaded: loaded\n     Active: {state} since Tue\n"


BOOT = journal("kernel: Linux version 6.8.0")
STARTING, STARTED, STOPPING, NOT_STARTED = (
    f"systemd[1]: {word} NVIDIA fabric manager service."
    for word in ("Starting", "Started", "Stopping", "Failed to start")
)
MISMATCH = "fabric manager NVIDIA GPU driver interface version 570.1 don't match with driver version 570.2."
NOTHING_TO_DO = "nv-fabricmanager[7]: request failed with error:WARNING Nothing to do [NV_WARN_NOTHING_TO_DO]"
KILLED = "systemd[1]: nvidia-fabricmanager.service: Failed with result 'signal'."
IMAGE = ["failed image"]


@pytest.mark.parametrize("reader", [health.fabric_manager, kernel_log])
@pytest.mark.parametrize(
    ("text", "sku", "expected"),
    [
        (journal(STARTING, f"nv-fabricmanager[7]: {MISMATCH}", NOT_STARTED), DGX, IMAGE),
        (journal(STARTING, "nv-fabricmanager[7]: a reason that is new", NOT_STARTED), None, IMAGE),
        (journal(STARTING, NOT_STARTED), "l40s", []),
        (journal(STARTING, NOT_STARTED, STARTING, STARTED), DGX, []),
        (journal(NOT_STARTED) + journal(STARTED, day=2), DGX, IMAGE),
        (journal(STARTED, KILLED), DGX, IMAGE),
        (journal(STARTED, STOPPING, KILLED), DGX, []),
        (journal(STARTING, NOTHING_TO_DO, NOT_STARTED), None, []),
        (journal(STARTING, NOTHING_TO_DO, NOT_STARTED), B200, ["warning setup"]),
        (status("failed (Result: exit-code)"), None, IMAGE),
        (status("failed (Result: exit-code)") + journal(NOTHING_TO_DO, NOT_STARTED), None, []),
        (status("inactive (dead)") + journal(STARTED, STOPPING), DGX, IMAGE),
        (status("inactive (dead)"), None, ["warning image"]),
        (status("active (running)") + status("failed", "another"), DGX, []),
    ],
)
def test_fabric_managers_service(reader, text, sku, expected):
    assert causes(reader, BOOT + text, sku) == expected


@pytest.mark.parametrize("reason", [MISMATCH, "the NVSwitches fit no topology, aborting fabric manager"])
def test_fabric_managers_own_log(reason):
    failure = f"[Mar 03 2026 10:00:00] [ERROR] [tid 7] {reason}\n"
    again = "[Mar 03 2026 11:00:00] [INFO] [tid 8] Fabric Manager version 570.2 is running with these options\n"

    [finding] = imported(health.fabric_manager, failure).findings

    assert (finding.outcome, finding.cause) == ("failed", "image") and reason in finding.message
    assert not causes(health.fabric_manager, failure + again)


def test_a_mention_of_the_service_is_no_pass():
    with pytest.raises(ParseError):
        imported(health.fabric_manager, "$ systemctl status nvidia-fabricmanager.service\n")


@pytest.mark.parametrize("form", [out.mlxlink_text, out.mlxlink_json])
@pytest.mark.parametrize(
    ("speed", "width", "sku", "expected"),
    [
        ("IB-NDR", "4x", DGX, []),
        ("IB-XDR", "2x", DGX, []),
        ("IB-NDR", "2x", DGX, BAD),
        ("IB-HDR", "4x", DGX, BAD),
        ("400G", "4x", DGX, []),
        ("200G", "4x", DGX, BAD),
        ("100GbE", "4x", DGX, BAD),
        ("100GbE", "4x", "azure-nd96asr-v4", []),
        ("IB-SDR", "1x", None, []),
    ],
)
def test_a_cables_speed_and_width(form, speed, width, sku, expected):
    assert causes(devices.mlxlink, form(speed, width), sku) == expected


def test_a_slow_port_beside_a_whole_fabric_is_another_networks():
    def ports(*speeds):
        return "".join(f"# mlxlink -d mlx5_{n} -m -c\n{out.mlxlink_text(each)}" for n, each in enumerate(speeds))

    assert not blamed(devices.mlxlink, ports(*["IB-NDR"] * 8, "100G"), DGX)
    assert blamed(devices.mlxlink, ports(*["IB-NDR"] * 7, "IB-HDR"), DGX) == [("failed", "mlx5_7")]


@pytest.mark.parametrize(("declared", "outcome"), [(True, "failed"), (False, "passed")])
def test_a_live_run_holds_a_cable_to_the_sku(monkeypatch, declared, outcome):
    monkeypatch.setattr(live_cables, "_read", lambda *_: (parse_mlxlink(out.mlxlink_json(width="2x")), "evidence"))
    monkeypatch.setattr(live_cables, "afterwards", lambda _: None)
    port = Port("mlx5_0", Nic("mlx5_0", "infiniband"), declared=declared)

    assert live_cables.error_rates(SimpleNamespace(sku=sku_named(DGX)), port).outcome == outcome


@pytest.mark.parametrize(("opcode", "expected"), [(1023, []), (1024, DOUBTFUL)])
def test_mlxlinks_opcode(opcode, expected):
    assert causes(devices.mlxlink, out.mlxlink_json(opcode=opcode)) == expected


def test_old_media_errors_warn():
    assert causes(devices.smartctl, json.dumps(out.smartctl(media_errors=9))) == DOUBTFUL


PORT_READERS = [(devices.ibstat, out.ibstat), (devices.ibstatus, out.ibstatus), (devices.ibv_devinfo, out.ibv_devinfo)]
BRIDGE = [100] * 4


@pytest.mark.parametrize(("reader", "form"), PORT_READERS)
@pytest.mark.parametrize(
    ("rates", "sku", "expected"),
    [
        ([400] * 8, DGX, []),
        ([400] * 7 + [200], DGX, [("failed", "mlx5_7")]),
        ([400] * 7 + [None], DGX, [("failed", "mlx5_7")]),
        ([400] * 7, DGX, [("error", "node")]),
        ([400, None], None, [("warning", "mlx5_1")]),
        (BRIDGE + [400] * 8, B200, []),
        (BRIDGE + [400] * 7 + [None], B200, [("failed", "mlx5_11")]),
        ([400] * 6 + [100, 400] + BRIDGE, B200, [("failed", "mlx5_6")]),
        (BRIDGE + [400] * 4, B200, [("failed", f"mlx5_{n}") for n in range(4)]),
    ],
)
def test_the_ports(reader, form, rates, sku, expected):
    assert blamed(reader, form(*rates), sku) == expected


def test_ibv_devinfo_without_rates_shows_a_dead_port_and_vouches_for_no_rate():
    found = blamed(devices.ibv_devinfo, out.ibv_devinfo(*[400] * 7, None, verbose=False), DGX)

    assert found == [("failed", "mlx5_7"), *(("warning", f"mlx5_{n}") for n in range(7))]


@pytest.mark.parametrize(("reader", "form"), PORT_READERS)
def test_ports_that_are_cut_off_or_absent_do_not_pass(reader, form):
    assert causes(reader, form(400, 400)[:-45]) == ["error setup"]
    with pytest.raises(ParseError):
        imported(reader, "No IB devices found\n")
