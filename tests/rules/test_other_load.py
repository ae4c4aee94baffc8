"""How much other work explains a slow result, on both sides of each limit."""

from dataclasses import replace

import pytest

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.probes.usage import Usage
from pytest_gpuaccept.rules import other_load
from pytest_gpuaccept.rules.other_load import ALL_CORES, ALL_CORES_AND_MEMORY, MEMORY, ONE_CORE, Users
from tests.helpers.parts import MIB, SETUP_ERROR, gpu_with, on_the_bus, verdict


def usage(at_s, **counters):
    return Usage(0, 0, 0, 0, 0, 0, 0)._replace(at_s=at_s, **counters)


@pytest.mark.parametrize(
    ("times", "timed_from", "lengths"),
    [
        ([], 0, []),
        ([5], 0, []),
        ([5, 5.5], 0, [0.5]),
        ([1, 2, 5], 2, [4]),
        ([1, 5, 5.5, 5.75], 1, [4.75]),
        ([1, 5, 6], 1, [1]),
        ([5, 5.5, 6, 6.5], 0, [1, 1]),
        (range(10, 19), 0, [2] * 7),
        (range(10, 20), 0, [3] * 7),
    ],
)
def test_a_stretch_is_a_quarter_of_the_timed_part_and_at_least_a_second(times, timed_from, lengths):
    assert [each.at_s for each in other_load.stretches([usage(at) for at in times], timed_from)] == lengths


@pytest.mark.parametrize(
    ("exposure", "counter", "least", "cpus"),
    [
        (ALL_CORES, "granted_busy_s", 0.75, 50),
        (ALL_CORES_AND_MEMORY, "busy_s", 1.25, 100),
        (ONE_CORE, "granted_busy_s", 2.25, 50),
        (MEMORY, "busy_s", 4.25, 100),
    ],
)
def test_it_takes_a_quarter_of_a_cpu_and_a_share_of_all(exposure, counter, least, cpus):
    def judged(others):
        busy_s = 3 + 2 * others + 0.05  # Our own, the others', and the kernel's rounding.
        return other_load.on_cpus([usage(2), usage(2, own_s=3, **{counter: busy_s})], exposure, 100, 50)

    assert judged(least - 0.001) is None
    assert verdict(judged(least + 0.001)) == SETUP_ERROR and f"of {cpus} CPUs busy" in judged(least + 0.001).message


@pytest.mark.parametrize(
    ("counters", "words"),
    [
        ({"stolen_s": 1}, "hypervisor gave 0.5"),
        ({"stolen_s": 0.99}, None),
        ({"stolen_s": 0.8, "busy_s": 0.45}, "hypervisor gave 0.4"),
        ({"stolen_s": 0.4, "busy_s": 0.85}, "Other work kept 0.6"),
        ({"busy_s": 9, "own_s": -0.01}, None),
    ],
)
def test_steal_time_adds_to_other_work(counters, words):
    found = other_load.on_cpus([usage(2, **counters)], ALL_CORES_AND_MEMORY, 25, 25)

    assert verdict(found) == (words and SETUP_ERROR) and (not words or words in found.message)


@pytest.mark.parametrize(
    ("own_mb", "others_mb", "explains"), [(80, 20, True), (81, 20, False), (10, 19.9, False), (0, 500, False)]
)
def test_the_disks_need_10_mb_a_second_and_a_quarter_of_our_own_traffic(own_mb, others_mb, explains):
    found = other_load.on_disks([usage(2, disk_bytes=(own_mb + others_mb) * 1e6, own_disk_bytes=own_mb * 1e6)])

    assert verdict(found) == (SETUP_ERROR if explains else None) and (not found or " 10 MB/s" in found.message)


@pytest.mark.parametrize(
    ("percent", "at_first", "computing", "copying"),
    [
        ({1: 90}, [], [], []),
        ({1: 90, 7: 10}, [7], [7], [7]),
        ({1: 90, 7: 9}, [], [], [7]),
        ({1: 90, 7: 9}, [7], [], []),
        ({1: None, 7: None}, [], [7], [7]),
        ({7: 90}, [], [], []),  # In a container it may be ours.
        ({7: 90, 8: 10}, [], [7, 8], [7, 8]),
        ({7: None, 8: None}, [], [], []),
        ({7: None, 8: None, 9: None}, [], [7, 8, 9], [7, 8, 9]),
    ],
)
def test_the_processes_that_cannot_all_be_ours(percent, at_first, computing, copying):
    look = Users(percent, [1], at_first, 2)

    assert (look.other_pids(copying=False), look.other_pids(copying=True)) == (computing, copying)


@pytest.mark.parametrize(("shared", "alone", "expected"), [(1, 2, SETUP_ERROR), (1, 3, None), (0, 0, None)])
def test_a_gpu_must_be_shared_in_a_third_of_the_looks(shared, alone, expected):
    looks = [Users({1: 50, 7: 50}, [1], [], 1)] * shared + [Users({1: 99}, [1], [], 1)] * alone

    assert verdict(other_load.on_gpu("gpu0", looks, gpu_with().vendor, copying=False)) == expected


@pytest.mark.parametrize(
    ("vendor", "percent", "used", "expected"),
    [
        ("amd", 9, 600 * MIB - 1, None),
        ("amd", None, None, None),
        ("amd", 10, None, SETUP_ERROR),
        ("amd", None, 600 * MIB, SETUP_ERROR),
        ("nvidia", 10, 600 * MIB, None),
    ],
)
def test_an_earlier_holder_counts_only_where_the_driver_does_not_say_who_works(vendor, percent, used, expected):
    gpu = gpu_with(vendor=vendor, utilisation_percent=percent, memory_used_bytes=used)

    assert verdict(other_load.held_before(gpu)) == expected


@pytest.mark.parametrize(
    ("percent", "own_bridges", "other_bridges", "other_numa", "explains"),
    [
        (25, ("a", "b"), ("a", "c"), 1, True),
        (24, ("a", "b"), ("a", "c"), 0, False),
        (None, ("a",), ("a",), 0, False),
        (25, ("a",), ("c",), 0, False),
        (25, (), ("c",), 0, True),
        (25, None, ("c",), 0, True),
        (25, ("a",), None, 0, True),
        (25, (), (), 1, False),
    ],
)
def test_a_busy_gpu_behind_the_same_switch_or_else_on_the_same_node(
    percent, own_bridges, other_bridges, other_numa, explains
):
    def placed(index, percent, bridges, numa_node):
        pci = None if bridges is None else on_the_bus(index, upstream=bridges)
        return replace(gpu_with(index, utilisation_percent=percent), pci=pci, numa_node=numa_node)

    gpus = [placed(0, 99, own_bridges, 0), placed(1, percent, other_bridges, other_numa)]
    found = other_load.on_uplink(gpus[0], gpus)

    assert (found and (verdict(found), found.fault)) == ((SETUP_ERROR, Fault("busy", "gpu1")) if explains else None)
