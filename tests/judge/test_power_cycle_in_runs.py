"""Siblings at their power cap, through the real sampler and the real rule. Each node has its own seed."""

import itertools
import random
from types import SimpleNamespace

import pytest

from pytest_gpuaccept.bench import timing
from pytest_gpuaccept.judge.measurement import measurement
from pytest_gpuaccept.judge.siblings import far_behind, outliers
from pytest_gpuaccept.loads.sampling import SAMPLES_WANTED, measure_together
from pytest_gpuaccept.results.shifts import judged
from pytest_gpuaccept.simulation.power_cycle import PowerCycle
from pytest_gpuaccept.spec.metrics import PRECISIONS
from pytest_gpuaccept.spec.plan import load_plan

# An H100's milliseconds for a product, in rounds of 0.19 s (gpu004/napkin-math-gpu).
PUBLISHED_ROUNDS = (1.656, 1.564, 1.562, 1.574, 1.774, 1.740, 1.591)


def published(phase):
    return lambda start_s, _: min(PUBLISHED_ROUNDS) / PUBLISHED_ROUNDS[int(7 * phase + start_s / 0.19) % 7]


def once_a_second(phase):
    return PowerCycle(phase).share


def deeper_and_quicker(phase):
    return PowerCycle(phase, period_s=0.8, dip_s=0.2, depth=0.18).share


def goal_of(plan, precision="bf16"):
    bench = SimpleNamespace(plan=load_plan(plan), sku=SimpleNamespace(cpu_only=False))
    return timing.goal(bench, timing.load_of_matmul(precision))


def sampled(chance, goal, share, level):
    seconds, steps = goal.min_s / SAMPLES_WANTED, itertools.count()

    def step():
        return seconds, [level * share(next(steps) * seconds, seconds) * chance.gauss(1, 0.004)]

    return measure_together(step, goal)[0].samples


def suspects(seed, goals, cycle, spread_s, slow_by=0.0):
    """The GPUs of one node that any of these loads names. gpu0 may be slow."""
    chance = random.Random(seed)
    levels = [chance.gauss(1, 0.007) * (1 - slow_by if n == 0 else 1) for n in range(8)]
    found = set()
    for goal in goals:
        start = chance.random()
        rates = {
            f"gpu{n}": sampled(chance, goal, cycle(start + spread_s * chance.random()), level)
            for n, level in enumerate(levels)
        }
        found |= outliers(rates, at_power_cap=True).keys() | far_behind(rates, at_power_cap=True).keys()
    return found


CYCLES = [(once_a_second, 1), (once_a_second, 0.15), (once_a_second, 0.05), (published, 1), (deeper_and_quicker, 1)]
CASES = [
    pytest.param(plan, *case, id=f"{plan}-{case[0].__name__}-{case[1]}", marks=[pytest.mark.slow] * (n + m > 0))
    for n, plan in enumerate(("standard", "full"))
    for m, case in enumerate(CYCLES)
]


@pytest.mark.parametrize(("plan", "cycle", "spread_s"), CASES)
def test_of_1000_nodes_at_most_10_warn_and_a_gpu_that_is_a_tenth_slow_is_caught_in_990(plan, cycle, spread_s):
    """The healthy nodes run every precision. The slow GPU must show in a single one."""
    goals = [goal_of(plan, precision) for precision in PRECISIONS]

    assert sum(bool(suspects(seed, goals, cycle, spread_s)) for seed in range(1000)) <= 10
    assert sum("gpu0" in suspects(seed, goals[:1], cycle, spread_s, 0.1) for seed in range(1000)) >= 990


@pytest.mark.parametrize(
    "share",
    [lambda n: 0.75 if n % 4 == 0 else 1, lambda n: 0.86 if n % 10 < 7 else 1],
    ids=["deep dips", "slow most of the time"],
)
def test_what_the_controller_does_not_explain_is_still_named(share):
    chance, goal = random.Random(0), goal_of("standard")
    rates = {f"gpu{n}": sampled(chance, goal, once_a_second(chance.random()), 1) for n in range(8)}
    rates["gpu5"] = [rate * share(n) for n, rate in enumerate(rates["gpu5"])]

    assert list(outliers(rates, at_power_cap=True)) == ["gpu5"]


@pytest.mark.parametrize("cycle", [once_a_second, published])
def test_the_recorded_value_hardly_depends_on_the_phase_so_diff_tells_a_real_loss(cycle):
    def entry(phase, level=1.0):
        samples = sampled(random.Random(0), goal_of("standard"), cycle(phase), level)
        return measurement("matmul.bf16", [samples], None)

    phases = [n / 20 for n in range(20)]

    assert {judged(entry(one), entry(other)) for one in phases for other in phases} == {"noise"}
    assert {judged(entry(0), entry(phase, 0.9)) for phase in phases} == {"worse"}
