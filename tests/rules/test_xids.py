"""The tables of Xids and SXids, in each form in which NVIDIA's modules log one.

In `xids.tsv` the name is that of `nverror.h` in the modules 595.45.04, or else that of NVIDIA's Xid catalogue. The
action is the catalogue's immediate one, as gpud copied it in October 2025.
"""

import csv
from pathlib import Path

import pytest

from pytest_gpuaccept.parsers.kernel_log import scan_kernel_log
from pytest_gpuaccept.rules import kernel_events
from pytest_gpuaccept.rules.xid_table import SXIDS, XIDS

with (Path(__file__).parents[1] / "data/xids.tsv").open() as file:
    CATALOGUE = {int(row["xid"]): row for row in csv.DictReader(file, delimiter="\t")}
GPU = "0000:3b:00.0"
FORMS = (  # Of src/nvidia/src/kernel/gpu/rc/kernel_rc.c, in 535.104.05 and 595.45.04.
    "NVRM: Xid (PCI:0000:3b:00): {}, {}",
    "NVRM: Xid (PCI:0000:3b:00): {}, pid=411, name=ray::Worker, {}",
    "NVRM: Xid (PCI:0000:3b:00): {}, pid='<unknown>', name=<unknown>, {}",
    "NVRM: Xid (PCI:0000:3b:00 GPU-I:01): {}, pid=411, name=python, {}",
    "NVRM: Xid (PCI:0000:3b:00 GPU-I:01 GPU-CI:00): {}, {}",
)
# Of src/common/nvswitch/kernel/inc/common_nvswitch.h and intr_nvswitch.h.
SXID = "nvidia-nvswitch3: SXid (PCI:0000:c5:00.0): {0:05}, {1}, Link 32 error (First)"
SXID_DETAILS = "nvidia-nvswitch3: SXid (PCI:0000:c5:00.0): {:05}, Severity 0 Engine instance 32 Sub-engine instance 00"


def log_of(*lines):
    return scan_kernel_log([f"[  812.004711] {line}\n" for line in lines])


def of_xid(code, text="Ch 00000008", form=FORMS[0]):
    return kernel_events.of_gpu(log_of(form.format(code, text)), "gpu0", GPU)


def of_sxid(code, severity):
    return kernel_events.of_node(log_of(SXID.format(code, severity), SXID_DETAILS.format(code)), {})


def test_every_xid_of_the_table_is_one_of_the_vendors():
    assert set(XIDS) == set(CATALOGUE)


@pytest.mark.parametrize("code", CATALOGUE, ids=lambda code: f"{code}-{CATALOGUE[code]['name']}")
def test_an_xid_in_every_form(code):
    row = CATALOGUE[code]
    for form in FORMS:
        found = of_xid(code, form=form)

        assert (found.outcome, found.cause or "") == (row["outcome"], row["cause"]), form
        assert f"Xid {code} on {GPU}" in found.message


def test_the_table_departs_from_the_catalogue_only_for_a_reason():
    def having(outcome, *actions):
        return {code for code, row in CATALOGUE.items() if row["action"] in actions and XIDS[code].outcome == outcome}

    assert not having("passed", "RESET_GPU", "RESTART_BM", "CHECK_MECHANICALS")
    assert having("warning", "RESET_GPU", "RESTART_BM") == {109, 155}  # Software causes these too.
    assert having("failed", "IGNORE", "RESTART_APP") == {94}  # The program can go on, but the memory did fail.


def test_an_xid_that_is_not_in_the_table_warns_and_blames_no_hardware():
    assert (of_xid(999).outcome, of_xid(999).cause) == ("warning", "setup")


@pytest.mark.parametrize(("word", "outcome"), [("Nonfatal", "warning"), ("Fatal", "failed")])
def test_an_error_of_nvlink_5_says_itself_whether_it_is_fatal(word, outcome):
    assert of_xid(145, f"RLW_REMAP {word} XC0 i0 Link 00 (0x00000004 0x00000040)").outcome == outcome


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ("0x0 (None)", "0x1 (GPU Reset Required)", "failed"),
        ("0x0 (None)", "0x2 (Node Reboot Required)", "failed"),
        ("0x0 (None)", "0x3 (Drain P2P)", "warning"),
        ("0x1 (GPU Reset Required)", "0x0 (None)", "warning"),
    ],
)
def test_of_xid_154_only_the_new_action_counts(before, after, outcome):
    assert of_xid(154, f"GPU recovery action changed from {before} to {after}").outcome == outcome


def test_a_request_to_recover_the_imex_domain_blames_no_hardware():
    found = of_xid(154, "GPU recovery action changed from 0x0 (None) to 0x5 (Recover IMEX Domain)")

    assert (found.outcome, found.cause) == ("warning", "setup") and "nvidia-imex" in found.action


def test_every_sxid_of_the_table_is_read():
    for code, meaning in SXIDS.items():
        [event] = log_of(SXID.format(code, "Non-fatal")).events.values()

        assert (event.kind, event.code) == ("sxid", code)
        assert of_sxid(code, "Non-fatal").outcome == meaning.outcome


@pytest.mark.parametrize(
    ("code", "severity", "outcome"),
    [
        (11012, "Non-fatal", "passed"),  # INGRESS_NCISOC_HDR_ECC_LIMIT_ERR
        (11012, "Correctable", "passed"),
        (22013, "Non-fatal", "passed"),  # MINION_NONFATAL
        (19055, "Fatal", "failed"),  # RX_SYS_HDR_RAM_ECC_LIMIT_ERR, which the driver can log as fatal.
        (20001, "Non-fatal", "warning"),  # DLPL_TX_REPLAY
        (19047, "Fatal", "failed"),  # TX_SYS_NCISOC_HDR_ECC_DBE_ERR, which is not in the table.
        (20034, "Fatal", "failed"),  # DLPL_LTSSM_FAULT_UP
    ],
)
def test_only_what_is_safe_to_ignore_passes(code, severity, outcome):
    assert of_sxid(code, severity).outcome == outcome


@pytest.mark.parametrize(
    ("codes", "outcome", "cause"),
    [
        ((11012, 11021, 11023, 19071, 22013, 24003), "passed", None),
        ((10002, 10004, 10005, 10006, 22012, 23000, 23018), "warning", "hardware"),
        ((11001, 12032, 24004, 10003, 12020, 22003, 22011, 23001, 23017), "failed", "hardware"),
    ],
)
def test_the_classes_of_sxids(codes, outcome, cause):
    assert {(found.outcome, found.cause) for found in (of_sxid(code, "Non-fatal") for code in codes)} == {
        (outcome, cause)
    }


@pytest.mark.parametrize("code", [10004, 10005])
def test_a_switch_that_overheats_needs_its_cooling_checked(code):
    assert "cooling" in of_sxid(code, "Non-fatal").action


@pytest.mark.parametrize(
    ("area", "codes"),
    [
        ("memory", {48, 63, 64, 92, 94, 95, 140, 160, 161, 168, 171, 172, 175}),
        ("nvlink", {74, 136, 144, 145, 146, 147, 148, 149, 150, 155}),
        ("lost", {79, 143}),
        ("pcie", {167, 176}),
        ("slow", {54}),
    ],
)
def test_an_xid_is_one_fault_with_what_other_checks_see(area, codes):
    assert {code for code, meaning in XIDS.items() if meaning.area == area} == codes
