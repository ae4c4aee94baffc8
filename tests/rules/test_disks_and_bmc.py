"""A disk's health log and the BMC's lists, from the tools' output to the finding."""

import json

import pytest

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers.ipmitool import parse_events, parse_sensors
from pytest_gpuaccept.parsers.nvme import DiskHealth, disk_outputs, parse_nvme_cli, parse_smartctl, refusal_in
from pytest_gpuaccept.rules import bmc, nvme

DISK = nvme.described("ACME", "S42")
SOUND = {"critical_warning": 0, "temperature": 308, "avail_spare": 100, "spare_thresh": 10, "percent_used": 3}


def log(**changes):
    return parse_nvme_cli(json.dumps(SOUND | {"media_errors": "1"} | changes))


def events(*lines):
    return parse_events("\n".join(f"{n:4x} | 03/01/2025 | 10:00:{n:02} | {line}" for n, line in enumerate(lines, 9)))


@pytest.mark.parametrize(
    ("file", "outcome", "words"),
    [
        ("nvme-healthy", "passed", "0 media errors so far, 32 C"),
        ("edited-nvme-no-spare", "failed", "0% of its spare blocks left, needs 11%"),
        ("nvme-health-log-unreadable", "failed", "refuses to give its health log"),
    ],
)
def test_recorded_disks(recorded, file, outcome, words):
    health = parse_smartctl((recorded / f"smartctl/{file}.json").read_text())
    found = nvme.health(nvme.described(health.model, health.serial), health)
    assert (found.outcome, found.cause) == (outcome, "hardware" if outcome == "failed" else None)
    assert words in found.message and "serial test serial" in found.message


@pytest.mark.parametrize(
    ("before", "after", "outcome", "words"),
    [
        ({"media_errors": 0}, {"media_errors": 0}, "passed", "0 media errors so far, 35 C"),
        ({}, {}, "warning", "1 unrecovered media error"),
        ({}, {"avail_spare": 0, "spare_thresh": 0, "percent_used": 99, "media_errors": 0}, "passed", "99%"),
        ({}, {"media_errors": 3}, "failed", "2 media errors during the run"),
        ({}, {"critical_warning": {"value": 12}}, "failed", "degraded, and it has become read-only"),
        ({"media_errors": 1200.0}, {"media_errors": "1,204"}, "failed", "4 media errors during the run"),
        ({}, {"critical_warning": 32}, "failed", "persistent memory"),
        ({}, {"critical_warning": 64}, "failed", "0x40"),
        ({"critical_warning": 2}, {}, "failed", "temperature"),
        ({}, {"percent_used": 100}, "warning", "rated life"),
    ],
)
def test_a_disk_before_and_after_the_loads(before, after, outcome, words):
    found = nvme.health(DISK, log(**after), log(**before))
    assert found.outcome == outcome and words in found.message and "S42" in found.message


@pytest.mark.parametrize(
    ("said", "outcome"),
    [
        ("Read NVMe SMART/Health Information failed: NVMe Status 0x06", "failed"),
        ("Read NVMe SMART/Health Information (NSID 0xffffffff) failed: Internal Error (0x006)", "failed"),
        ("NVMe status: Internal Error: The command was not completed successfully(0x4006)\n", "failed"),
        ("Read NVMe Identify Controller failed: Internal Error (0x006)", "failed"),
        ("Read NVMe SMART/Health Information failed: NVMe Status 0x4002", "skipped"),
        ("NVMe status: Invalid Log Page: The log page indicated is invalid(0x4109)", "skipped"),
        ("Read NVMe SMART/Health Information failed: NVME_IOCTL_ADMIN_CMD: Permission denied", "skipped"),
    ],
)
def test_only_a_disks_own_error_is_held_against_it(said, outcome):
    assert nvme.health(DISK, DiskHealth(None, said, refusal_in(said))).outcome == outcome


@pytest.mark.parametrize(
    ("said", "outcome"),
    [
        ("Internal Error: The command was not completed successfully due to an internal error", "failed"),
        ("Invalid Log Page: The log page indicated is invalid", "skipped"),
    ],
)
def test_newer_nvme_cli_gives_the_disks_status_by_name(said, outcome):
    report = json.dumps({"error": said, "type": "nvme"}, indent=2)

    outputs = disk_outputs(f"$ nvme smart-log /dev/nvme3 -o json\n{report}\n")

    assert [(each.name, nvme.health(DISK, parse_nvme_cli(each.text)).outcome) for each in outputs] == [
        ("nvme3", outcome)
    ]


def test_a_disk_that_falls_silent_does_not_pass():
    silent = DiskHealth(problem="smartctl did not finish in time")
    assert nvme.health(DISK, silent, log()).outcome == "warning"
    assert nvme.health(DISK, silent, log(critical_warning=4)).outcome == "failed"


@pytest.mark.parametrize("parse", [parse_smartctl, parse_nvme_cli, parse_events, parse_sensors])
@pytest.mark.parametrize("output", ["", "[]", '{"critical_warning": 0', '{"critical_warning": 0}', "No such device"])
def test_other_output_is_refused(parse, output):
    with pytest.raises(ParseError):
        parse(output)


def test_recorded_uncorrectable_errors_fail_and_name_the_dimm_unless_they_are_older_than_the_run(recorded):
    listed = parse_events((recorded / "ipmitool/sel-uncorrectable-dimm.txt").read_text())
    assert [event.id for event in listed] == [0x34, 0x35, 0x36]
    for found in (bmc.new_events(listed[:2], listed), bmc.saved_events(listed)):
        assert found.outcome == "failed" and "DIMMD7" in found.message
    assert bmc.new_events(listed, listed).outcome == "passed"


def test_recorded_history_is_shown_and_passes(recorded):
    listed = parse_events((recorded / "ipmitool/sel-old-events.txt").read_text())
    for found in (bmc.new_events(listed, listed), bmc.saved_events(listed)):
        assert found.outcome == "passed" and "10 earlier events" in found.message and "Drive Fault" in found.message


def test_recorded_sensors_pass(recorded):
    found = bmc.sensors(parse_sensors((recorded / "ipmitool/sdr-elist-selected-lines.txt").read_text()))
    assert (found.outcome, found.message) == ("passed", "6 sensors read, and no fault.")


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("Power Supply PS2 | Power Supply AC lost | Asserted", "failed"),
        ("Power Supply PS2 | Power Supply AC lost | Deasserted", "passed"),
        ("Critical Interrupt #0x04 | Bus Fatal Error | Asserted", "failed"),
        ("Processor CPU1 | Throttled | Asserted", "failed"),
        ("Fan FAN3 | Lower Critical going low  | Asserted | Reading 0 < Threshold 500 RPM", "failed"),
        ("Temperature Inlet | Upper Non-critical going high | Asserted | Reading 38 > Threshold 37", "passed"),
        ("Memory Uncorrectable Err | Correctable ECC (DIMM | A1) | Asserted", "passed"),
        ("Power Supply PS1 | Predictive failure | Asserted", "warning"),
        ("Drive Slot 3 | Predictive Failure Deasserted | Asserted", "passed"),
        ("Event Logging Disabled SEL | Log full | Asserted", "skipped"),
    ],
)
def test_a_new_event(line, outcome):
    assert bmc.new_events(parse_events("\nSEL has no entries\n"), events(line)).outcome == outcome


def test_an_event_is_new_even_if_a_cleared_log_gave_it_an_old_id():
    after = parse_events("   9 | 03/02/2025 | 08:00:00 | Processor #1 | IERR | Asserted")
    assert bmc.new_events(events("Chassis | General Chassis intrusion | Asserted"), after).outcome == "failed"


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("PS2 | 61h | ok | 10.2 | Presence detected, Failure detected", "failed"),
        ("Fan 3 | 32h | lnr | 29.3 | 0 RPM", "failed"),
        ("Inlet | 04h | unc | 7.1 | 38 degrees C", "passed"),
        ("Uncorrectable | 09h | ok | 7.1 | State Deasserted", "passed"),
        ("Fan 9 | 38h | ns | 29.9 | No Reading", "skipped"),
    ],
)
def test_a_sensor(line, outcome):
    assert bmc.sensors(parse_sensors(line)).outcome == outcome


def test_a_lack_of_redundancy_is_only_noted_unless_the_bmc_is_required():
    listed = parse_sensors("Supplies | 74h | ok | 7.1 | Redundancy Lost")
    logged = events("Power Unit Supplies | Redundancy Lost | Asserted")

    for found in (bmc.sensors(listed), bmc.new_events([], logged)):
        assert found.outcome == "passed" and "Redundancy Lost" in found.note
    assert bmc.sensors(listed, required=True).outcome == bmc.new_events([], logged, required=True).outcome == "failed"
