"""Whether the host can feed its GPUs, on both sides of each limit."""

import pytest

from pytest_gpuaccept.core.facts import Allocation, Cpu, Node
from pytest_gpuaccept.loads.model import Result, Series
from pytest_gpuaccept.probes.cpufreq import ClockPolicy
from pytest_gpuaccept.rules import host_speed
from tests.helpers.parts import IMAGE_WARNING, PASSED, SETUP_WARNING, SKIPPED, WARNING, verdict


@pytest.mark.parametrize(
    ("policy", "expected", "words"),
    [
        ({}, PASSED, "Governor performance"),
        ({"governor": None}, SETUP_WARNING, "cannot be read"),
        ({"governor": "powersave", "driver": "acpi-cpufreq"}, IMAGE_WARNING, "under acpi-cpufreq"),
        ({"governor": "powersave"}, IMAGE_WARNING, "under this driver"),
        ({"governor": "powersave", "driver": "intel_pstate"}, PASSED, "powersave"),
        ({"governor": "powersave", "driver": "amd-pstate-epp"}, PASSED, "powersave"),
        ({"preference": "power"}, IMAGE_WARNING, "CPUs 0-1 have the energy preference"),
        ({"preference": "balance_power"}, PASSED, "Governor"),
        ({"base_mhz": 2000, "turbo_mhz": 5000, "ceiling_mhz": 1800}, PASSED, "Governor"),
        ({"base_mhz": 2000, "turbo_mhz": 5000, "ceiling_mhz": 1799}, IMAGE_WARNING, "1799 of 2000 MHz"),
        ({"base_mhz": 2000, "ceiling_mhz": 3000, "set_mhz": 1799}, IMAGE_WARNING, "1799 of 2000 MHz"),
        ({"turbo_mhz": 4000, "ceiling_mhz": 1800}, PASSED, "Governor"),
        ({"turbo_mhz": 4000, "ceiling_mhz": 1799}, IMAGE_WARNING, "1799 of 4000 MHz"),
        ({"ceiling_mhz": 400}, PASSED, "Governor"),
    ],
)
def test_what_holds_a_cpus_clock_down(policy, expected, words):
    odd = [ClockPolicy((cpu,), **{"governor": "performance"} | policy) for cpu in (0, 1)]
    found = host_speed.governor([*odd, ClockPolicy((2,), governor="performance")])

    assert verdict(found) == expected and words in found.message


def test_a_vm_has_no_governor():
    assert verdict(host_speed.governor([])) == SKIPPED


@pytest.mark.parametrize(("rate", "expected"), [(1.5, None), (1.49, WARNING)])
def test_a_core_below_any_servers_clock_warns(rate, expected):
    assert verdict(host_speed.core_speed(rate, "numa0")) == expected


@pytest.mark.parametrize(
    ("granted", "quota", "evidence", "node_gpus", "expected"),
    [
        (8, None, "a cpuset", 2, SETUP_WARNING),
        (9, None, "a cpuset", 2, None),
        (32, 8, "a quota", 2, SETUP_WARNING),
        (8, 32, "a quota", 2, SETUP_WARNING),
        (8, None, None, 2, None),
        (8, None, "a cpuset", 7, SETUP_WARNING),
        (8, None, "a cpuset", 8, None),
    ],
)
def test_four_cores_for_a_gpu_are_few_where_the_node_has_more(granted, quota, evidence, node_gpus, expected):
    cpu = Cpu(cores=tuple((core, core + 32) for core in range(32)))
    node = Node(cpu=cpu, allocation=Allocation(tuple(range(granted)), quota, cpu_evidence=evidence))

    assert verdict(host_speed.cores_per_gpu(node, 2, node_gpus)) == expected


@pytest.mark.parametrize(
    ("data", "scratch", "same", "file_system", "words"),
    [
        (999, 9990, False, "nfs", "10 times as slowly from /data (nfs) as"),
        (1000, 9990, False, "nfs", None),
        (100, 500, False, None, "5 times as slowly from /data as"),
        (100, 499, False, None, None),
        (100, 9990, True, None, None),
    ],
)
def test_a_data_folder_warns_if_it_is_slow_and_scratch_is_five_times_faster(data, scratch, same, file_system, words):
    series = {"data": Series([[data]]), "scratch": Series([[scratch]])}
    result = Result(series, {"same_file_system": same, "data": "/data", "scratch": "/scratch"})
    found = host_speed.data_folder(result, file_system)

    assert verdict(found) == (words and SETUP_WARNING) and (not words or words in found.message)
