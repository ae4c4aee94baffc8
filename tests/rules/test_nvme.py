"""A disk's health log, from the tools' output to the finding."""

import json

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers.nvme import (
    DiskHealth,
    HealthLog,
    disk_outputs,
    parse_nvme_cli,
    parse_smartctl,
    refusal_in,
)
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.rules import nvme
from tests.helpers.gists import gist

DISK = nvme.described("ACME", "S42")
SOUND = {"critical_warning": 0, "temperature": 308, "avail_spare": 100, "spare_thresh": 10, "percent_used": 3}


def log(**changes):
    return parse_nvme_cli(json.dumps(SOUND | {"media_errors": "1"} | changes))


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


@pytest.mark.parametrize("parse", [parse_smartctl, parse_nvme_cli])
@pytest.mark.parametrize("output", ["", "[]", '{"critical_warning": 0', '{"critical_warning": 0}', "No such device"])
def test_other_output_is_refused(parse, output):
    with pytest.raises(ParseError):
        parse(output)


def read(**changes):
    return DiskHealth(replace(HealthLog(0, 100, 10, 3, 0), **changes))


@pytest.mark.parametrize(
    ("now", "earlier", "expected", "words"),
    [
        (read(spare_percent=10), None, "passed", "0 media errors so far."),
        (read(spare_percent=9), None, "failed hardware", "9% of its spare blocks left, needs 10%"),
        (read(used_percent=99), None, "passed", "99% of its life"),
        (read(used_percent=100), None, "warning hardware", "rated life"),
        (read(media_errors=1), None, "warning hardware", "in its life"),
        (read(media_errors=1), read(), "failed hardware", "1 media error during the run"),
        (read(critical_warning=1), None, "failed hardware", "0x01: its spare blocks run out. Have the disk replaced"),
        (read(critical_warning=2), None, "failed hardware", "out of range. Check the fans"),
        (read(critical_warning=6), None, "failed hardware", "degraded. Have the disk replaced"),
        (read(critical_warning=8), None, "failed hardware", "0x08: it has become read-only"),
        (read(critical_warning=16), None, "failed hardware", "power-loss protection"),
        (read(critical_warning=128), None, "failed hardware", "of an unknown kind"),
        (read(critical_warning=4), read(critical_warning=2), "failed hardware", "out of range"),
        (read(), read(spare_percent=9), "passed", "so far"),
    ],
)
def test_the_edges_of_a_health_log(now, earlier, expected, words):
    found = nvme.health(DISK, now, earlier)

    assert gist(found) == expected and words in f"{found.message} {found.action}"


CRASHED, BROKEN = Completed(["smartctl"], 1), Completed(["smartctl"], 127)


@pytest.mark.parametrize(
    ("now", "earlier", "done", "expected", "words"),
    [
        (DiskHealth(problem="odd", refusal="error"), None, CRASHED, "failed hardware", "(ACME) refuses"),
        (DiskHealth(problem="no tool"), None, None, "skipped setup", "cannot be read: no tool."),
        (DiskHealth(problem="no JSON"), None, CRASHED, "warning setup", "smartctl: no JSON."),
        (
            DiskHealth(problem="smartctl exited with 1"),
            None,
            CRASHED,
            "warning setup",
            "examined: smartctl exited with 1.",
        ),
        (
            DiskHealth(None, "no such log", refusal_in("NVMe status: Invalid Log Page: (0x4109)")),
            None,
            CRASHED,
            "skipped setup",
            "no such log",
        ),
        (DiskHealth(problem="no JSON"), read(), CRASHED, "warning hardware", "but not after them"),
        (DiskHealth(problem="no JSON"), read(), BROKEN, "warning image", "Not examined"),
    ],
)
def test_whose_fault_a_missing_log_is(now, earlier, done, expected, words):
    found = nvme.health(DISK, now, earlier, done)

    assert gist(found) == expected and words in found.message


@pytest.mark.parametrize(("state", "words"), [("dead", "is dead, says the kernel"), (None, "disappeared")])
def test_a_lost_disk_fails(state, words):
    found = nvme.lost(nvme.described(None, None), state)

    assert gist(found) == "failed hardware" and found.message.startswith(f"The disk with serial unknown {words}")
