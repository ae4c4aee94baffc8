"""NVLink, the NVSwitch fabric and C2C, on both sides of each limit."""

from dataclasses import replace

import pytest

from pytest_gpuaccept.core.facts import Fabric, Gap
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import error, failed
from pytest_gpuaccept.vendors.nvidia import c2c, nvlink
from tests.helpers.parts import (
    FAILED,
    IMAGE_FAILED,
    PASSED,
    SETUP_ERROR,
    SETUP_FAILED,
    SETUP_WARNING,
    SKIPPED,
    WARNING,
    clauses,
    gpu_with,
    sku_with,
    status_of,
    verdict,
    verdicts,
)

UP, WAITING = Fabric("completed"), Fabric("in progress")
OWN = Fault("nvlink", "gpu0")


def up(count):
    return tuple(link < count for link in range(18))


def linked(counts, **readings):
    return [gpu_with(index, nvlinks=up(count), **readings) for index, count in enumerate(counts)]


def judged(gpus, unsourced=(), **declared):
    return nvlink.nvlinks(gpus[0], sku_with(unsourced, gpus=declared), gpus)


@pytest.mark.parametrize(
    ("count", "at_switch", "fabric", "behind", "shows"),
    [
        (18, True, None, True, True),
        (18, False, UP, False, False),
        (18, None, UP, True, True),
        (18, None, None, False, False),
        (0, True, UP, False, False),
        (0, None, WAITING, False, True),
    ],
)
def test_the_signs_of_a_switch(count, at_switch, fabric, behind, shows):
    [gpu] = linked([count], nvlinks_end_at_switch=at_switch, fabric=fabric)

    assert (nvlink.behind_switch(gpu), nvlink.shows_switch(gpu)) == (behind, shows)


@pytest.mark.parametrize(
    ("counts", "readings", "declared", "expected", "words"),
    [
        ([18, 18], {}, {"nvlinks": 18}, PASSED, "18 NVLinks are up."),
        ([17, 18], {}, {"nvlinks": 18}, FAILED, "(down: 17), needs 18"),
        ([17, 18], {}, {"nvlinks": 18, "unsourced": ["gpus.nvlinks"]}, WARNING, "unsourced"),
        ([12, 18], {}, {"nvlinks": 12}, PASSED, "12 NVLinks"),
        ([0, 0], {}, {"nvlinks": 18}, FAILED, "0 NVLinks are up, needs 18"),
        ([0, 18], {}, {"nvlinks": 18, "nvswitch": True}, FAILED, "needs 18"),
        ([0, 0], {}, {"nvlinks": 18, "nvswitch": True}, IMAGE_FAILED, "not been trained"),
        ([0, 0], {"fabric": WAITING}, {}, IMAGE_FAILED, "not been trained"),
        ([0, 0], {"fabric": WAITING, "model": "gb200"}, {}, SETUP_FAILED, "not been trained"),
        ([0, 0], {}, {"nvswitch": True}, WARNING, "of the 18"),
        ([18, 18], {}, {}, PASSED, "18 NVLinks"),
        ([17, 18], {}, {}, FAILED, "another GPU of this model has 18"),
        ([0, 12], {"model": "h100-pcie"}, {}, WARNING, "another GPU of this model has 12"),
        ([17, 17], {}, {}, WARNING, "of the 18"),
        ([0], {}, {}, SKIPPED, "No NVLink is in use"),
        ([0, 0], {"model": None}, {}, SKIPPED, "No NVLink is in use"),
        ([17, 18], {}, {"nvlinks": 0}, SKIPPED, "uses no NVLink"),
        ([0, 0], {"mig": True}, {"nvlinks": 18}, SKIPPED, "MIG"),
    ],
)
def test_the_number_of_links(counts, readings, declared, expected, words):
    found = judged(linked(counts, **readings), **declared)

    assert verdict(found) == expected and words in found.message
    if declared.get("nvlinks") and expected != SKIPPED:
        assert clauses(found)["gpus.nvlinks"] == (str(counts[0]), expected == PASSED)


def test_a_gpu_of_another_model_is_no_sibling():
    assert verdict(judged([*linked([4], model=None), gpu_with(1, nvlinks=up(18), device_id=1)])) == PASSED


@pytest.mark.parametrize(
    ("absence", "switch", "fault"),
    [
        (failed("hardware", "", "", Fault("lost", "gpu1")), False, Fault("lost", "gpu1")),
        (failed("hardware", "", "", Fault("lost", "gpu1")), True, OWN),
        (error("setup", "", "", Fault("allocation")), False, OWN),
        (failed("hardware", ""), False, OWN),
    ],
)
def test_a_dead_gpu_takes_only_direct_links_along(absence, switch, fault):
    gpus = [*linked([12]), replace(gpu_with(1), absence=absence)]

    assert judged(gpus, nvlinks=18, nvswitch=switch).fault == fault


@pytest.mark.parametrize(
    ("at_switch", "fabric", "declared", "expected", "clause"),
    [
        (True, None, {"nvswitch": True}, PASSED, ("yes", True)),
        (False, None, {"nvswitch": True}, SETUP_FAILED, ("no", False)),
        (False, None, {"nvswitch": True, "unsourced": ["gpus.nvswitch"]}, SETUP_WARNING, ("no", False)),
        (False, None, {}, PASSED, None),
        (False, UP, {"nvswitch": True}, PASSED, None),
        (None, None, {"nvswitch": True}, PASSED, None),
    ],
)
def test_where_the_links_end(at_switch, fabric, declared, expected, clause):
    found = judged(linked([18], nvlinks_end_at_switch=at_switch, fabric=fabric), **declared)

    assert (verdict(found), clauses(found).get("gpus.nvswitch")) == (expected, clause)


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ({"nvlink_errors": {"crc": 9999}}, PASSED),
        ({"nvlink_errors": {"recovery": 1}}, WARNING),
        ({"nvlink_errors": {"failed recovery": 1}}, FAILED),
        ({"nvlink_bit_error_rates": {"effective": 1e-9, "symbol": 1e-25}}, PASSED),
        ({"nvlink_bit_error_rates": {"effective": 1.01e-9}}, FAILED),
        ({"nvlink_bit_error_rates": {"symbol": 1.01e-25}}, WARNING),
        ({"gaps": {"nvlink_errors": Gap("failed")}}, SETUP_ERROR),
        ({"gaps": {"nvlink_bit_error_rates": Gap("failed")}}, SETUP_ERROR),
    ],
)
def test_errors_from_before_the_run(readings, expected):
    assert verdict(judged(linked([18], **readings))) == expected


@pytest.mark.parametrize("counts", [[17, 18], [0]])
def test_errors_are_not_judged_of_links_that_are_missing(counts):
    assert "recover" not in judged(linked(counts, nvlink_errors={"recovery": 1})).message


@pytest.mark.parametrize(
    ("name", "before", "after", "expected", "words"),
    [
        ("nvlinks", up(18), up(17), [FAILED], "1 NVLink went down"),
        ("nvlinks", (True, False), (False, True), [FAILED], "1 NVLink went down"),
        ("nvlinks", (True, True), (True,), [FAILED], "1 NVLink went down"),
        ("nvlinks", up(18), up(0), [FAILED], "18 NVLinks went down"),
        ("nvlinks", up(17), up(17), [], ""),
        ("nvlinks", up(17), up(18), [], ""),
        ("nvlinks", None, up(18), [], ""),
        ("nvlinks", up(18), None, [SETUP_ERROR], "Cannot read"),
        ("nvlink_errors", {}, None, [SETUP_ERROR], "Cannot read"),
        ("nvlink_bit_error_rates", {}, None, [SETUP_ERROR], "Cannot read"),
        ("nvlink_bit_error_rates", {"effective": 0}, {"effective": 1e-8}, [FAILED], "1.0e-08"),
        ("nvlink_bit_error_rates", {"effective": 1e-8}, {"effective": 1e-8}, [], ""),
        ("fabric", UP, None, [SETUP_ERROR], "Cannot read"),
        ("fabric", UP, WAITING, [IMAGE_FAILED], "in progress"),
        ("fabric", WAITING, WAITING, [], ""),
    ],
)
def test_what_changes_during_the_run(name, before, after, expected, words):
    findings = nvlink.growth(gpu_with(**{name: before}), status_of(**{name: after}, gaps={name: Gap("failed")}), 10)

    assert verdicts(findings) == expected and all(words in found.message for found in findings)


@pytest.mark.parametrize(
    ("kind", "count", "seconds", "expected"),
    [
        ("crc", 1000, 10, WARNING),
        ("crc", 1001, 10, FAILED),
        ("crc", 100, 0, WARNING),
        ("crc", 101, 0, FAILED),
        ("replay", 9999, 10, WARNING),
        ("replay", 1, 3600, PASSED),
        ("remote receive", 1, 10, WARNING),
        *((kind, 1, 3600, FAILED) for kind in ("recovery", "failed recovery", "symbol", "receive", "general receive")),
        *((kind, 1, 3600, FAILED) for kind in ("link integrity", "malformed packet", "buffer overrun")),
    ],
)
def test_new_errors(kind, count, seconds, expected):
    [found] = nvlink.growth(gpu_with(nvlink_errors={kind: 7}), status_of(nvlink_errors={kind: 7 + count}), seconds)

    assert (verdict(found), found.fault) == (expected, OWN) and f"{count} {kind}" in found.message


@pytest.mark.parametrize(
    ("state", "expected", "words"),
    [
        ({}, PASSED, "with the fabric."),
        ({"summary": "healthy"}, PASSED, "which is healthy"),
        ({"state": "not started"}, IMAGE_FAILED, "not started"),
        ({"error": "Timeout"}, FAILED, "failed: Timeout"),
        ({"misconfiguration": "Insufficient Nvlinks"}, FAILED, "wrong configuration"),
        ({"misconfiguration": "Incorrect sysguid"}, SETUP_FAILED, "wrong configuration"),
        ({"summary": "unhealthy", "symptoms": ("no partition",)}, FAILED, "unhealthy. It reports no partition"),
        ({"summary": "limited capacity"}, FAILED, "limited capacity"),
        ({"summary": "healthy", "symptoms": ("degraded bandwidth",)}, FAILED, "impaired"),
        ({"summary": "healthy", "symptoms": ("an unhealthy route",)}, FAILED, "impaired"),
        ({"symptoms": ("a route recovery",)}, FAILED, "impaired"),
        ({"symptoms": ("an access timeout recovery",)}, FAILED, "impaired"),
        ({"summary": "healthy", "symptoms": ("a route recovery",)}, SETUP_WARNING, "not stable"),
        ({"symptoms": ("no partition",)}, SETUP_WARNING, "not stable"),
    ],
)
def test_the_fabrics_health(state, expected, words):
    found = nvlink.fabric(gpu_with(fabric=Fabric(**{"state": "completed"} | state)))

    assert verdict(found) == expected and words in found.message


@pytest.mark.parametrize(("model", "log"), [("h100-sxm", "/var/log/fabricmanager.log"), ("gb200", "switch trays")])
def test_the_fabrics_log_is_where_its_manager_runs(model, log):
    assert log in nvlink.fabric(gpu_with(model=model, fabric=Fabric("completed", "Timeout"))).action


FIVE = (44.7,) * 5


@pytest.mark.parametrize(
    ("own", "sibling", "unlike", "expected", "words"),
    [
        (FIVE, FIVE, {}, PASSED, "5 C2C links up, at 44.7"),
        (FIVE, (*FIVE, 44.7), {}, FAILED, "another GPU of this model has 6"),
        (FIVE, (*FIVE, 44.7), {"device_id": 1}, PASSED, "5 C2C"),
        ((*FIVE[1:], None), (), {}, FAILED, "(down: 4), where 5 are usual"),
        (FIVE[1:], (), {}, WARNING, "5 are usual"),
        (FIVE * 2, (), {"capability": (9, 0)}, PASSED, "10 C2C"),
        (FIVE + FIVE[1:], (), {"capability": (9, 0)}, WARNING, "10 are usual"),
        ((44.7,), (), {"capability": (12, 0)}, PASSED, "1 C2C link"),
        ((44.7, None), (), {"capability": None}, FAILED, "2 are usual"),
        ((45, 50, 50, 50, 50), (), {}, PASSED, "45.0"),
        ((44.9, 50, 50, 50, 50), (), {}, FAILED, "44.9 GB/s, where another runs at 50.0"),
        (FIVE, (50,) * 5, {}, FAILED, "another runs at 50.0"),
        ((40.24,) * 5, (), {}, PASSED, "40.2"),
        ((40.22,) * 5, (), {}, WARNING, "44.7 GB/s is usual"),
        (FIVE, (), {"gaps": {"c2c_errors": Gap("failed")}}, SETUP_ERROR, "Cannot read"),
        (None, (), {}, SKIPPED, "does not report"),
    ],
)
def test_c2c_links_against_their_siblings_and_the_usual(own, sibling, unlike, expected, words):
    gpus = [gpu_with(c2c_links=own, **{"capability": (10, 0)} | unlike), gpu_with(1, c2c_links=sibling)]
    found = c2c.links(gpus[0], gpus)

    assert verdict(found) == expected and words in found.message


@pytest.mark.parametrize(
    ("name", "before", "after", "expected", "words"),
    [
        ("c2c_links", FIVE, FIVE, [], ""),
        ("c2c_links", FIVE, (*FIVE[1:], None), [FAILED], "1 C2C link went down"),
        ("c2c_links", (None, *FIVE[1:]), (*FIVE[1:], None), [FAILED], "1 C2C link went down"),
        ("c2c_links", FIVE, None, [SETUP_ERROR], "Cannot read"),
        ("c2c_errors", {"replay": 1}, {"replay": 100}, [], ""),
        ("c2c_errors", {"replay": 1}, {"replay": 101}, [WARNING], "100 replay"),
        ("c2c_errors", {}, None, [SETUP_ERROR], "Cannot read"),
    ],
)
def test_c2c_during_the_run(name, before, after, expected, words):
    findings = c2c.growth(gpu_with(**{name: before}), status_of(**{name: after}, gaps={name: Gap("failed")}))

    assert verdicts(findings) == expected and all(words in found.message for found in findings)
