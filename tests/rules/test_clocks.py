"""A GPU's clocks and temperature. A long load is judged by its clock and power, with no published figure."""

import pytest

from pytest_gpuaccept.core.facts import GpuSample, GpuStatus
from pytest_gpuaccept.rules.clocks import Observed, held_back, idle_clocks, sampled_clocks, under_load
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, load_gpu_model
from tests.helpers.parts import (
    FAILED,
    IMAGE_FAILED,
    IMAGE_WARNING,
    PASSED,
    SETUP_ERROR,
    SETUP_WARNING,
    SKIPPED,
    WARNING,
    gpu_with,
    verdict,
)

CAP, SLOWDOWN, THERMAL, HARDWARE_THERMAL, BRAKE = 0x4, 0x8, 0x20, 0x40, 0x80
CARDS = {"h100-sxm": (1980, 700), "b200": (1965, 1000), "t4": (1590, 70), "rtx-4090": (3105, 450), None: (3000, 400)}


def judged(name, readings):
    model = name and load_gpu_model(GPU_MODELS.locate(name))
    most_mhz, limit_w = CARDS[name]
    seen = Observed()
    for mhz, watts, bits in readings:
        seen.add(GpuSample(sm_clock_mhz=mhz, power_w=watts, clock_events=bits))
    status = GpuStatus(0, max_sm_clock_mhz=most_mhz, power_limit_w=limit_w)
    return held_back(Gpu(0, "0000:01:00.0", status, model=model), seen)


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("h100-sxm", (1170, 695, CAP)),  # These clocks are published for healthy GPUs at their cap.
        ("b200", (1020, 985, CAP)),
        ("h100-sxm", (1960, 450, 0)),
        ("t4", (800, 67, CAP)),
        ("t4", (800, None, CAP)),
        ("rtx-4090", (2520, 330, 0)),
    ],
)
def test_near_its_clock_or_at_its_power_limit_is_healthy(name, reading):
    assert judged(name, [reading] * 60).outcome == "passed"


@pytest.mark.parametrize(
    ("reading", "outcome", "cause", "says"),
    [
        ((1200, 380, 0), "failed", "image", "locked"),
        ((1200, 380, 0x2), "failed", "image", "application clocks"),
        ((345, 120, CAP), "failed", "hardware", "a power cap below the limit"),
        ((1200, 500, THERMAL), "failed", "hardware", "software thermal"),
        ((495, 200, BRAKE | 0x8), "failed", "hardware", "power brake"),
        ((1700, 500, 0), "warning", "image", "1700 of 1980 MHz and 500 of 700 W"),
    ],
)
def test_neither_is_held_back_and_the_finding_says_by_what(reading, outcome, cause, says):
    found = judged("h100-sxm", [reading] * 60)

    assert (found.outcome, found.cause) == (outcome, cause) and says in found.message


@pytest.mark.parametrize("interval_s", [0.05, 0.3])
def test_the_slow_average_of_the_power_misleads_neither_way(interval_s):
    def three_seconds(before_w, watts, bits):
        times = [n * interval_s for n in range(int(3 / interval_s))]
        return [(1300, before_w + (watts - before_w) * min(1, t), bits) for t in times]

    assert judged("h100-sxm", three_seconds(90, 700, CAP)).outcome == "passed"
    assert judged("h100-sxm", three_seconds(700, 400, 0)).outcome == "failed"


def test_an_unknown_model_and_a_desktop_card_at_its_temperature_target_only_warn():
    assert judged(None, [(2000, 250, 0)] * 9).outcome == "warning"
    assert judged("rtx-4090", [(1900, 300, THERMAL)] * 9).outcome == "warning"


def test_a_clock_that_was_not_read_is_no_pass():
    assert judged("h100-sxm", [(None, 700, CAP)] * 60).needs == "nvml"


def test_locked_clocks_are_not_blamed_on_the_gpu_whichever_check_meets_them_first(gpuaccept):
    run = gpuaccept("-k", "burst and bf16", simulate="h100-sxm:locked-clocks=1")

    assert run.record["causes"] == ["image"] and "-rgc" in run.findings()["matmul.burst[gpu1-bf16]"]["action"]


def test_the_burn_in_ends_with_a_look_at_the_clocks(gpuaccept):
    run = gpuaccept("-k", "test_clocks", simulate="h100-sxm:hidden-power-cap=1", plan="burn-in")

    assert list(run.findings()) == ["burn_in.clocks[gpu1]"]


def observed(*samples):
    seen = Observed()
    for sample in samples:
        seen.add(GpuSample(**sample))
    return seen


def with_events(bit, count, of):
    return observed(*({"clock_events": bit if n < count else 0} for n in range(of)))


@pytest.mark.parametrize(
    ("bits", "expected", "power", "cooling"),
    [
        (0, PASSED, False, False),
        (CAP, PASSED, False, False),
        (THERMAL, WARNING, False, True),
        (HARDWARE_THERMAL, FAILED, False, True),
        (SLOWDOWN, FAILED, True, True),
        (BRAKE, FAILED, True, False),
        (None, SKIPPED, False, False),
    ],
)
def test_a_clock_event_at_rest(bits, expected, power, cooling):
    found = idle_clocks(gpu_with(clock_events=bits))

    assert (verdict(found), "power" in found.action, "cooling" in found.action) == (expected, power, cooling)


@pytest.mark.parametrize(
    ("celsius", "slowdown", "expected"),
    [
        (88, 89, PASSED),
        (89, 89, FAILED),
        (104, 89, FAILED),
        (60, 60, FAILED),
        (70, 59, PASSED),  # That is a margin, and no temperature.
        (104, None, PASSED),
        (None, 89, PASSED),
    ],
)
def test_a_gpu_fails_from_its_slowdown_temperature(celsius, slowdown, expected):
    gpu = gpu_with(clock_events=0, temperature_c=celsius, slowdown_temperature_c=slowdown)
    cool = gpu_with(clock_events=0, temperature_c=30, slowdown_temperature_c=slowdown)
    peak = observed({"clock_events": 0, "temperature_c": celsius}, {"temperature_c": 40})

    assert verdict(idle_clocks(gpu)) == expected
    assert verdict(under_load(cool, {"copy": observed({"temperature_c": 35}), "matmul": peak})) == expected


def test_heat_fails_without_clock_events_and_hides_none():
    hot = {"temperature_c": 104, "slowdown_temperature_c": 89}

    assert verdict(idle_clocks(gpu_with(**hot))) == FAILED
    assert "power brake" in idle_clocks(gpu_with(clock_events=BRAKE, **hot)).message


@pytest.mark.parametrize(
    ("bit", "count", "of", "expected"),
    [
        (BRAKE, 0, 5, PASSED),
        (BRAKE, 1, 6, WARNING),
        (BRAKE, 1, 5, FAILED),
        (THERMAL, 5, 5, WARNING),
        (CAP, 5, 5, PASSED),
    ],
)
def test_one_rare_sample_warns_and_a_fifth_of_them_fail(bit, count, of, expected):
    assert verdict(sampled_clocks(gpu_with(), [bit] * count + [0] * (of - count))) == expected


@pytest.mark.parametrize(
    ("model", "bit", "count", "of", "expected"),
    [
        ("h100-sxm", BRAKE, 2, 2, PASSED),
        ("h100-sxm", BRAKE, 3, 16, WARNING),
        ("h100-sxm", BRAKE, 4, 20, FAILED),
        ("h100-sxm", CAP, 9, 9, PASSED),
        ("h100-sxm", THERMAL, 9, 9, FAILED),
        (None, THERMAL, 9, 9, FAILED),
        ("rtx-4090", THERMAL, 9, 9, WARNING),
        ("rtx-4090", BRAKE, 9, 9, FAILED),
    ],
)
def test_three_readings_of_a_load_warn_and_a_fifth_of_them_fail(model, bit, count, of, expected):
    loads = {"copy": with_events(bit, 0, 50), "matmul": with_events(bit, count, of)}
    found = under_load(gpu_with(model=model), loads)

    assert verdict(found) == expected
    assert expected == PASSED or f"{count} of {of} readings during matmul" in found.message


@pytest.mark.parametrize(
    ("at_rest", "loads", "expected", "words"),
    [(0, [], SKIPPED, "No load"), (None, ["copy"], SKIPPED, "not report"), (0, ["copy"], SETUP_ERROR, "no reading")],
)
def test_loads_without_clock_events_are_no_pass(at_rest, loads, expected, words):
    found = under_load(gpu_with(clock_events=at_rest), {load: observed({}) for load in loads})

    assert verdict(found) == expected and words in found.message


@pytest.mark.parametrize(("temperature_c", "is_bad"), [(86, False), (87, True)])
def test_a_gpu_that_reports_no_clock_events_still_fails_by_its_heat(temperature_c, is_bad):
    gpu = gpu_with(clock_events=None, slowdown_temperature_c=87)

    assert under_load(gpu, {"matmul": observed({"temperature_c": temperature_c})}).is_bad == is_bad


def test_every_sample_is_counted_and_the_last_twenty_are_kept():
    seen = observed(*[{"clock_events": 0}] * 25, {})

    assert (seen.samples, seen.with_events, len(seen.last)) == (26, 25, 20)


@pytest.mark.parametrize(("count", "of", "lately"), [(1, 3, True), (1, 4, False), (1, 1, True), (0, 0, False)])
def test_an_event_lasts_from_a_third_of_the_last_readings(count, of, lately):
    assert with_events(CAP, count, of).lately(CAP) == lately


@pytest.mark.parametrize(
    ("mhz", "watts", "bits", "unlike", "expected"),
    [
        (900, 100, 0, {}, PASSED),
        (899, 100, 0, {}, IMAGE_WARNING),
        (800, 100, 0, {}, IMAGE_WARNING),
        (799, 100, 0, {}, IMAGE_FAILED),
        (500, 900, 0, {}, PASSED),
        (500, 899, 0, {}, IMAGE_FAILED),
        (500, 700, CAP, {}, PASSED),
        (500, 699, CAP, {}, FAILED),
        (500, 699, CAP, {"model": "gb200"}, IMAGE_FAILED),
        (500, 699, CAP, {"model": None}, WARNING),
        (500, 100, CAP, {"power_limit_w": None}, PASSED),
        (500, 100, 0, {"power_limit_w": None}, IMAGE_FAILED),
        (500, 100, BRAKE, {"model": "rtx-4090"}, FAILED),
        (500, 100, 0, {"max_sm_clock_mhz": None}, SKIPPED),
    ],
)
def test_the_shares_of_the_full_clock_and_of_the_power_limit(mhz, watts, bits, unlike, expected):
    gpu = gpu_with(**{"max_sm_clock_mhz": 1000, "power_limit_w": 1000} | unlike)
    sample = {"sm_clock_mhz": mhz, "power_w": watts, "clock_events": bits}

    assert verdict(held_back(gpu, observed(*[sample] * 3))) == expected


def test_two_readings_of_the_clock_are_too_few():
    assert verdict(held_back(gpu_with(max_sm_clock_mhz=1000), observed(*[{"sm_clock_mhz": 1000}] * 2))) == SETUP_WARNING
