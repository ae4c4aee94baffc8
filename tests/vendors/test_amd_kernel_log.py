"""amdgpu's lines together: who is blamed, and when. Single lines are in tests/data/kernel-lines.tsv."""

import pytest

from pytest_gpuaccept.core.fault import key_of
from pytest_gpuaccept.core.vendor import vendor_named
from pytest_gpuaccept.parsers.kernel_log import KernelLog, scan_kernel_log
from pytest_gpuaccept.probes.kernel_log import read_at_start, read_kernel_log
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.rules import kernel_events

A, B, C = "0000:1b:00.0", "0000:3d:00.0", "0000:dd:00.0"
GPUS = {A: "gpu0", B: "gpu1", C: "gpu2"}
HANG = "amdgpu {}: amdgpu: GPU reset begin!".format
CHECK = "amdgpu {}: {{1}}[Hardware Error]: Accelerator Check Architecture events logged".format
FATAL = f"amdgpu {C}: {{1}}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!"
COUNT = f"amdgpu {A}: {{1}}socket: 0, die: 0, 1 new uncorrectable hardware errors detected in umc block"
NO_COUNT = f"amdgpu {B}: {{1}}socket: 1, die: 0, 0 uncorrectable hardware errors detected in total in umc block"
NAMELESS_HANG = "amdgpu: qcm fence wait loop timeout expired"


def text_of(*lines, start_s=1, every_s=1):
    stamped = enumerate(("Linux version 6.8", *lines))
    return "".join(f"4,{n},{(start_s + n * every_s) * 10**6},-;{line}\n" for n, line in stamped)


def log_of(*lines, **times):
    return scan_kernel_log([text_of(*lines, **times)], live=True)


def results(log):
    found = {name: kernel_events.of_gpu(log, name, address) for address, name in GPUS.items()}
    found["node"] = kernel_events.of_node(log, GPUS)
    return {name: (each.outcome, key_of(each.fault)) for name, each in found.items() if each.outcome != "passed"}


def test_of_a_hive_only_the_gpu_with_a_count_is_blamed():
    log = log_of(FATAL, HANG(B), CHECK(A), COUNT, CHECK(B), NO_COUNT, HANG(C), f"amdgpu {C}: GPU reset(1) failed")

    assert results(log.since(KernelLog())) == dict.fromkeys(("gpu0", "node"), ("failed", "gpu0:memory"))


def test_a_fatal_error_without_a_count_fails_the_node_and_no_gpu():
    assert results(log_of(FATAL, HANG(B), CHECK(A), HANG(C)).since(KernelLog())) == {"node": ("failed", None)}


def test_the_gpu_that_read_a_peers_bad_memory_is_not_blamed():
    log = log_of(f"amdgpu {B}: {{2}}poison is consumed by client 12, kick off gpu reset flow", COUNT, HANG(B))

    assert set(results(log)) == {"gpu0", "node"}


def test_of_hangs_close_together_the_first_counts():
    assert set(results(log_of(NAMELESS_HANG, HANG(B), HANG(A), NAMELESS_HANG))) == {"gpu1"}
    assert set(results(log_of(HANG(B), HANG(A), every_s=600))) == {"gpu0", "gpu1"}


def test_a_mere_hang_does_not_excuse_a_failed_reset():
    assert results(log_of(HANG(B), f"amdgpu {A}: GPU reset(1) failed"))["gpu0"] == ("failed", "gpu0:lost")


@pytest.mark.parametrize(
    ("start", "now", "outcome"),
    [
        (log_of(), log_of(HANG(A)), "failed"),
        (log_of(HANG(A)), log_of(HANG(A)), "warning"),
        (log_of(HANG(A)), log_of(HANG(A), HANG(A)), "failed"),
        (log_of(HANG(A), HANG(A)), log_of(HANG(A), start_s=900), "failed"),  # The older lines were overwritten.
        (log_of(HANG(A), HANG(A)), log_of(HANG(A), start_s=2), "warning"),
        (None, log_of(HANG(A)), "warning"),
    ],
)
def test_a_hang_fails_only_during_the_run(start, now, outcome):
    assert results(now.since(start)) == {"gpu0": (outcome, "gpu0:xid")}


def test_a_line_without_an_address_is_not_put_on_nvidias_gpu():
    log = log_of(f"NVRM: GPU at PCI:{A}: GPU-1", NAMELESS_HANG)

    assert set(results(log)) == {"node"}


def test_missing_firmware_explains_a_gpu_that_did_not_start():
    missing = f"amdgpu {A}: Direct firmware load for amdgpu/gc_9_4_3_rlc.bin failed with error -2"
    log = scan_kernel_log([text_of(missing, f"amdgpu {A}: amdgpu: Fatal error during GPU init")])

    found = kernel_events.of_gpu(log, "gpu0", A)

    assert (found.outcome, found.cause) == ("failed", "image")


INSTINCT, RADEON, H100 = (0x1002, 0x74A1, 0x120000), (0x1002, 0x744C, 0x030000), (0x10DE, 0x2330, 0x030200)


def machine(folder, devices, *lines):
    for address, ids in devices.items():
        (device := folder / "sys/bus/pci/devices" / address).mkdir(parents=True)
        for name, number in zip(("vendor", "device", "class"), ids, strict=True):
            (device / name).write_text(hex(number))
    (folder / "dev").mkdir()
    (folder / "dev/kmsg").write_text(text_of(*lines, every_s=600))
    return Sysroot(folder)


@pytest.mark.parametrize(
    ("devices", "kept"),
    [
        ({A: RADEON, B: H100}, set()),
        ({B: H100}, set()),
        ({A: RADEON, B: INSTINCT}, {"unknown"}),
        ({A: INSTINCT}, {A, "unknown"}),
        ({B: INSTINCT}, {A, "unknown"}),  # It has left the bus.
    ],
)
def test_a_live_run_leaves_out_the_lines_of_a_desktops_graphics(tmp_path, devices, kept):
    blocked = f"amdgpu {A}: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x0010 address=0x0 flags=0x0020]"
    root = machine(tmp_path, devices, HANG(A), NAMELESS_HANG, f"amdgpu {A}: device lost from bus!", blocked)

    assert {event.address for event in read_kernel_log(root, None).events.values()} == kept


def test_the_log_is_read_at_the_start_only_where_that_matters(tmp_path):
    root = machine(tmp_path, {A: INSTINCT}, HANG(A))

    assert read_at_start(root, None, vendor_named("nvidia")) is None
    assert len(read_at_start(root, None, vendor_named("amd")).events) == 1
