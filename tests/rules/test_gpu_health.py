"""A GPU's own state, on both sides of each limit."""

from dataclasses import replace

import pytest

from pytest_gpuaccept.core.facts import Gap, GpuProcess, Remaps
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import warning
from pytest_gpuaccept.rules import gpu_health
from tests.helpers.parts import (
    FAILED,
    GIB,
    H100_NAME,
    IMAGE_FAILED,
    IMAGE_WARNING,
    MIB,
    PASSED,
    SETUP_ERROR,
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

OF_H100 = {"model": "h100-sxm"}
BROKEN = Gap("failed", "Unknown Error")


@pytest.mark.parametrize(
    ("gap", "expected", "words", "needs"),
    [
        (None, SKIPPED, "does not report NVLink errors", None),
        (Gap("unsupported"), SKIPPED, "does not report", None),
        (Gap("old driver"), SKIPPED, "too old", None),
        (Gap("hidden"), ("skipped", "setup"), "a VM is not shown", "nvml"),
        (Gap("unknown", "a strange form"), SETUP_WARNING, "a strange form", "nvml"),
        (Gap("no permission"), SETUP_WARNING, "only to root", "nvml"),
        (BROKEN, SETUP_ERROR, "Unknown Error", None),
    ],
)
def test_only_what_is_not_offered_is_excused(gap, expected, words, needs):
    gaps = {"nvlink_errors": gap} if gap else {}
    found = gpu_health.unread(status_of(gaps=gaps), "nvlink_errors")

    assert (verdict(found), found.needs) == (expected, needs) and words in found.message
    unexcused = gpu_health.unexcused_gap(status_of(gaps=gaps), "nvlink_errors")
    assert unexcused == (None if expected[0] == "skipped" else found)
    assert gpu_health.unexcused_gap(status_of(gaps=gaps, nvlink_errors={}), "nvlink_errors") is None


@pytest.mark.parametrize(
    ("readings", "declared", "unsourced", "expected", "words", "met"),
    [
        ({}, OF_H100, (), PASSED, "(10de:2330)", True),
        ({"device_id": None, "product": H100_NAME}, OF_H100, (), PASSED, "by its name", True),
        ({"device_id": None}, OF_H100, (), SKIPPED, "does not report product", None),
        ({"device_id": 0x20B0}, OF_H100, (), FAILED, f"needs {H100_NAME}", False),
        ({"device_id": 0x20B0}, OF_H100, ["gpus.model"], WARNING, "unsourced", False),
        ({}, {}, (), PASSED, "declares no model", None),
        ({"model": None}, {}, (), PASSED, "no shipped model", None),
    ],
)
def test_the_model(readings, declared, unsourced, expected, words, met):
    found = gpu_health.model(gpu_with(**readings), sku_with(unsourced, gpus=declared))

    assert verdict(found) == expected and words in found.message
    assert clauses(found).get("gpus.model", (None, None))[1] == met


@pytest.mark.parametrize(
    ("mib", "readings", "expected", "words"),
    [
        (81559, {}, PASSED, "81559 MiB"),
        (75850, {}, PASSED, "75850 MiB"),  # 7% less is 75,849.9 MiB.
        (75849, {}, FAILED, "75849 MiB of memory, needs 81559 MiB"),
        (48935, {}, FAILED, "48935 MiB"),  # 40% is missing.
        (0, {}, FAILED, "0 MiB"),
        (40000, {"mig": True}, SETUP_ERROR, "MIG is on"),
        (81559, {"mig": True}, PASSED, "81559 MiB"),
        (1000, {"model": None}, SKIPPED, "1000 MiB; no size"),
    ],
)
def test_a_gpu_may_have_7_percent_less_memory(mib, readings, expected, words):
    found = gpu_health.memory_size(gpu_with(memory_bytes=mib * MIB, **readings), sku_with())

    assert verdict(found) == expected and words in found.message


def test_too_little_memory_goes_under_the_wrong_model():
    gpu, sku = gpu_with(device_id=0x20B0, memory_bytes=40 * GIB), sku_with(gpus=OF_H100)

    assert gpu_health.memory_size(gpu, sku).fault == gpu_health.model(gpu, sku).fault == Fault("model", detail="8368")


@pytest.mark.parametrize(
    ("readings", "declared", "unsourced", "expected", "clause"),
    [
        ({"ecc": True}, True, (), PASSED, ("on", True)),
        ({"ecc": False}, True, (), IMAGE_FAILED, ("off", False)),
        ({"ecc": False}, True, ["gpus.ecc"], IMAGE_WARNING, ("off", False)),
        ({"ecc": False}, None, (), IMAGE_WARNING, None),
        ({"ecc": False}, False, (), PASSED, None),
        ({"ecc": False, "model": "rtx-4090"}, None, (), PASSED, None),
        ({"ecc": False, "model": None}, None, (), PASSED, None),
        ({}, True, (), SETUP_WARNING, None),
        ({}, None, (), SKIPPED, None),
        ({"gaps": {"ecc": BROKEN}}, True, (), SETUP_ERROR, None),
    ],
)
def test_the_ecc_mode(readings, declared, unsourced, expected, clause):
    found = gpu_health.ecc_mode(gpu_with(**readings), sku_with(unsourced, gpus={"ecc": declared}))

    assert (verdict(found), clauses(found).get("gpus.ecc")) == (expected, clause)


@pytest.mark.parametrize(
    ("recent", "lifetime", "gaps", "expected", "words"),
    [
        (0, 0, {}, PASSED, "No uncorrectable"),
        (1, 1, {}, FAILED, "1 uncorrectable ECC errors since"),
        (0, 1, {}, WARNING, "none since"),
        (None, 1, {}, WARNING, "of unknown age"),
        (None, 0, {}, SKIPPED, "does not report"),
        (None, 1, {"uncorrected_errors": BROKEN}, SETUP_ERROR, "Cannot read"),
    ],
)
def test_uncorrectable_errors_fail_and_old_ones_warn(recent, lifetime, gaps, expected, words):
    found = gpu_health.ecc_errors(gpu_with(uncorrected_errors=recent, lifetime_uncorrected_errors=lifetime, gaps=gaps))

    assert verdict(found) == expected and words in found.message
    assert (found.fault == Fault("memory", "gpu0")) == (found.cause == "hardware")
    assert ("nvidia-smi -r -i 0000:01:00.0" in found.action) == (expected == FAILED)


@pytest.mark.parametrize(
    ("model", "watts", "expected"),
    [
        ("h100-sxm", 699, PASSED),
        ("h100-sxm", 698.9, IMAGE_FAILED),
        (None, 500, IMAGE_FAILED),
        ("gb200", 500, IMAGE_WARNING),
        ("h100-sxm", None, SKIPPED),
    ],
)
def test_the_power_limit_is_the_default(model, watts, expected):
    found = gpu_health.power_limit(gpu_with(model=model, power_limit_w=watts, default_power_limit_w=700))

    assert verdict(found) == expected and ("-pl 700" in found.action) == (found.cause == "image")


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([{"vbios": "A"}, {"vbios": "B"}], PASSED),
        ([{"vbios": "B"}] * 2, WARNING),
        ([{"vbios": "B", "device_id": 1}] * 2, PASSED),
        ([{}] * 2, PASSED),
    ],
)
def test_the_vbios_is_that_of_most_gpus_of_the_model(others, expected):
    gpus = [gpu_with(vbios="A"), *(gpu_with(1, **each) for each in others)]

    assert verdict(gpu_health.vbios(gpus[0], gpus)) == expected


@pytest.mark.parametrize(
    ("percent", "used_gib", "held_gib", "cached_gib", "expected", "words"),
    [
        (24, 29, [], 0, PASSED, "No other"),
        (None, None, [], 0, PASSED, "No other"),
        (25, 0, [], 0, SETUP_ERROR, "25% utilised, 0 "),
        (25, None, [], 0, SETUP_ERROR, "25% utilised, 0 "),
        (None, 30, [], 0, SETUP_ERROR, " 0% utilised"),
        (0, 30, [], 0, SETUP_ERROR, "not visible here"),
        (0, 30, [30], 0, SETUP_ERROR, "python (pid 7, 30"),
        (0, 1, [None], 0, SETUP_WARNING, "python (pid 7, 0 "),
        (0, 1, [30], 0, SETUP_WARNING, "Idle processes"),
        (0, 50, [], 21, PASSED, "No other"),
        (0, 50, [], 20, SETUP_ERROR, "busy"),
        (0, 50, [15, 15], 50, SETUP_ERROR, "busy"),
    ],
)
def test_a_gpu_is_busy_from_a_quarter_of_its_time_or_30_percent_of_its_memory(
    percent, used_gib, held_gib, cached_gib, expected, words
):
    processes = tuple(GpuProcess(7, "python", gib and gib * GIB) for gib in held_gib)
    used = used_gib and used_gib * GIB
    gpu = gpu_with(memory_bytes=100 * GIB, memory_used_bytes=used, utilisation_percent=percent, processes=processes)
    found = gpu_health.other_processes(replace(gpu, page_cache_bytes=cached_gib * GIB))

    assert verdict(found) == expected and words in found.message


def test_a_gpu_of_unknown_size_is_not_taken_for_full():
    assert verdict(gpu_health.other_processes(gpu_with(memory_used_bytes=GIB, processes=()))) == PASSED


@pytest.mark.parametrize(("before", "after", "grown"), [(3, 5, 2), (5, 5, 0), (5, 3, 0), (None, 5, 0), (5, None, 0)])
def test_growth_takes_both_readings(before, after, grown):
    assert gpu_health.growth(before, after) == grown
    counters = (None if count is None else {"crc": count} for count in (before, after))
    assert dict(gpu_health.growths(*counters)) == ({"crc": grown} if grown else {})


@pytest.mark.parametrize(
    ("count", "seconds", "expected"), [(1, 3599, WARNING), (1, 3600, PASSED), (2, 7199, WARNING), (2, 7200, PASSED)]
)
def test_one_corrected_error_an_hour_is_only_noted(count, seconds, expected):
    found = gpu_health.corrected(count, seconds, warning("hardware", "Errors."))

    assert verdict(found) == expected and bool(found.note) == (expected == PASSED)


@pytest.mark.parametrize(
    ("gap", "later", "expected"),
    [
        (None, 1, []),
        (BROKEN, 1, []),
        (Gap("hidden"), 1, [FAILED]),
        (Gap("unknown"), 0, [PASSED]),
        (Gap("unknown"), None, [SETUP_WARNING]),
    ],
)
def test_a_count_that_shows_only_later_is_judged_whole(gap, later, expected):
    gpu = gpu_with(gaps={"uncorrected_errors": gap} if gap else {})

    assert verdicts(gpu_health.uncounted_errors(gpu, status_of(uncorrected_errors=later))) == expected


SOUND, REMAPPED = Remaps(0, 0, False, False), Remaps(1, 0, True, False)


@pytest.mark.parametrize(
    ("name", "before", "after", "expected", "words"),
    [
        ("uncorrected_errors", 2, 2, [], ""),
        ("uncorrected_errors", 2, 3, [FAILED], "1 new uncorrectable"),
        ("lifetime_uncorrected_errors", 2, 3, [FAILED], "1 new uncorrectable"),
        ("retired_pages", 2, 3, [FAILED], "1 new retired pages"),
        ("unrepairable_memory", False, True, [FAILED], "cannot be repaired"),
        ("unrepairable_memory", True, True, [], ""),
        ("remaps", SOUND, REMAPPED, [FAILED], "row went bad"),
        ("remaps", REMAPPED, REMAPPED, [], ""),
        ("remaps", None, REMAPPED, [], ""),
        ("corrected_errors", 5, 104, [], ""),
        ("corrected_errors", 5, 105, [WARNING], "100 corrected"),
        ("uncorrected_errors", 0, None, [SETUP_ERROR], "Cannot read"),
        ("retired_pages", 0, None, [SETUP_ERROR], "Cannot read"),
        ("remaps", SOUND, None, [SETUP_ERROR], "Cannot read"),
    ],
)
def test_what_goes_wrong_in_the_memory_during_the_run(name, before, after, expected, words):
    findings = gpu_health.memory_growth(gpu_with(**{name: before}), status_of(**{name: after}, gaps={name: BROKEN}))

    assert verdicts(findings) == expected and all(words in found.message and found.action for found in findings)
