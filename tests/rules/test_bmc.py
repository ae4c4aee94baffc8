"""The BMC's lists, from ipmitool's output to the finding."""

import pytest

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers.ipmitool import BmcEvent, BmcSensor, parse_events, parse_sensors
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.rules import bmc
from tests.helpers.gists import gist


def events(*lines):
    return parse_events("\n".join(f"{n:4x} | 03/01/2025 | 10:00:{n:02} | {line}" for n, line in enumerate(lines, 9)))


@pytest.mark.parametrize("parse", [parse_events, parse_sensors])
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


def event(text, number=1, asserted=True):
    return BmcEvent(number, f"day {number}", "Part", text, asserted)


DAMAGE = ("Uncorrectable ECC", "Bus Fatal Error", "Fatal NMI", "IERR", "PCI PERR", "PCI SERR", "Thermal Trip")
OUTAGES = (
    "Failure detected",
    "Drive Fault",
    "Memory Device Disabled",
    "Upper Non-recoverable",
    "Transition to Critical",
)


@pytest.mark.parametrize(
    ("text", "usually", "required", "saved"),
    [
        *((text, "failed hardware", "failed hardware", "failed hardware") for text in DAMAGE),
        *((text, "failed hardware", "failed hardware", "passed") for text in OUTAGES),
        ("Redundancy Lost", "noted", "failed hardware", "passed"),
        ("Redundancy Degraded", "noted", "warning hardware", "passed"),
        ("Correctable ECC logging limit reached", "warning hardware", "warning hardware", "passed"),
        ("Fully Redundant", "passed", "passed", "passed"),
    ],
)
def test_the_same_words_count_alike_in_an_event_and_a_sensor(text, usually, required, saved):
    logged, listed = [event(text)], [BmcSensor("Part", "ok", "7.1", text)]

    assert gist(bmc.new_events([], logged)) == gist(bmc.sensors(listed)) == usually
    assert gist(bmc.new_events([], logged, True)) == gist(bmc.sensors(listed, True)) == required
    assert gist(bmc.saved_events(logged)) == saved
    assert gist(bmc.saved_events([event(text, asserted=False)])) == "passed"


@pytest.mark.parametrize("status", ["lcr", "ucr", "lnr", "unr", "cr", "nr"])
def test_a_sensor_in_a_critical_state_fails(status):
    found = bmc.sensors([BmcSensor("Fan", status, "29.3", "0 RPM")])

    assert (gist(found), found.subject) == ("failed hardware", "Fan 29.3")


@pytest.mark.parametrize(
    ("logged", "expected"),
    [
        ([], "passed"),
        ([event("Power on"), event("Power on", 2), event("Log full", 3)], "skipped setup"),
        ([event("Log full"), event("Log area reset", 2)], "passed"),
        ([event("Log full", asserted=False)], "passed"),
    ],
)
def test_a_log_is_full_if_its_last_event_says_so(logged, expected):
    assert gist(bmc.new_events(logged, logged)) == expected


def test_the_history_names_the_three_latest_grave_events():
    earlier = [event("Redundancy Lost", n) for n in range(4)] + [event("IERR", 4, False), event("Power on", 5)]

    said = bmc.new_events(earlier, [*earlier, event("Power on", 6)]).message

    assert said.startswith(
        "1 event during the run, and no fault. 6 earlier events, among them Part: Redundancy Lost (day 3)"
    )
    assert said.endswith("(day 1) and 1 more.")
    assert bmc.saved_events(earlier[4:]).message == "2 earlier events."


@pytest.mark.parametrize(
    ("code", "stdout", "stderr", "expected", "words"),
    [
        (None, "", "", "skipped setup", "did not finish in time"),
        (0, " ", "", "skipped setup", "cannot be read: no rows."),
        (1, "", "Get SEL Info command failed: Invalid command", "skipped setup", "exited with 1"),
        (0, "", "invalid option -- x", "warning setup", "ipmitool: no rows."),
        (0, "other text", "", "warning setup", "ipmitool: no rows."),
        (1, "", "", "warning setup", "exited with 1"),
    ],
)
def test_a_bmc_without_a_list_is_not_ipmitools_fault(code, stdout, stderr, expected, words):
    found = bmc.no_list("log", Completed(["ipmitool"], code, stdout, stderr), "no rows")

    assert (gist(found), found.needs) == (expected, "bmc") and words in found.message
