"""What cgroups, containers and schedulers grant, and which GPUs are then withheld."""

import os

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Driver, Gap, GpuStatus
from pytest_gpuaccept.probes.allocation import read_allocation
from pytest_gpuaccept.rules.host import gpu_count
from pytest_gpuaccept.rules.parts import expected_gpus
from pytest_gpuaccept.rules.ports import expected_ports
from pytest_gpuaccept.spec.sku import load_sku
from pytest_gpuaccept.vendors.nvidia.vendor import VENDOR as NVIDIA
from tests.helpers.bare_nodes import EIGHT_CPUS, UNLISTED, machine


def test_limits_of_parent_cgroups_apply(tree):
    files = {
        "a/cpu.max": "250000 100000",
        "a/b/cpu.max": "max 100000",
        "a/memory.max": 1000,
        "a/memory.stat": "anon 400\nfile 500",
        "a/b/memory.max": "max",
    }
    root = tree(
        {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        | {"proc/self/cgroup": "0::/a/b", "proc/meminfo": "MemAvailable: 9 kB"}
    )

    grant = read_allocation(root, {}, EIGHT_CPUS, NVIDIA)

    assert (grant.cpu_quota, grant.memory_bytes, grant.cpu_evidence) == (
        2.5,
        600,
        "the cgroup's quota is 2.5 of 8 CPUs",
    )


def test_cgroups_of_version_1(tree):
    files = {
        "cpu,cpuacct/j/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/j/cpu.cfs_period_us": 100000,
        "devices/j/devices.list": "c 195:255 rw\nc 195:3 rw",
    }
    root = tree(
        {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        | {"proc/self/cgroup": "3:cpu,cpuacct:/j\n2:devices:/j"}
    )

    grant = read_allocation(root, {}, EIGHT_CPUS, NVIDIA)

    assert (grant.cpu_evidence, grant.device_evidence, grant.granted_gpus) == (None, "the devices cgroup", 1)


def test_isolated_cpus_are_no_allocation(tree):
    root = tree({"proc/self/status": "Cpus_allowed_list:\t0-5", "sys/devices/system/cpu/isolated": "6-7"})

    assert read_allocation(root, {}, EIGHT_CPUS, NVIDIA).cpu_evidence is None


@pytest.mark.parametrize(
    ("value", "granted"),
    [
        ("0,1,2,3", "0123"),
        ("2,0", "02"),
        ("", ""),
        ("1,1", ""),
        ("1,9,2", "1"),
        ("-1", ""),
        ("GPU-2,GPU-33", "23"),
        ("GPU-", ""),
        ("GPU-2,GPU-9,GPU-3", "2"),
        ("GPU-2,GPU-22", ""),
        ("MIG-22", ""),
        ("NoDevFiles", ""),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(value, granted):
    gpus = expected_gpus(machine([0x20B0] * 4, environ={"CUDA_VISIBLE_DEVICES": value}), UNLISTED)

    assert "".join(str(gpu.index) for gpu in gpus if not gpu.withheld) == granted


@pytest.mark.parametrize(
    ("environ", "outcome"),
    [
        ({}, "failed"),
        ({"SLURM_JOB_GPUS": "0,1,2,3"}, "failed"),
        ({"NVIDIA_VISIBLE_DEVICES": "all"}, "failed"),
        ({"SLURM_JOB_GPUS": "0,1,2"}, "error"),
        ({"NVIDIA_VISIBLE_DEVICES": "void"}, "error"),
    ],
)
def test_it_takes_positive_evidence_to_call_a_gpu_withheld(environ, outcome):
    assert expected_gpus(machine([0x20B0] * 4, seen=3, environ=environ), UNLISTED)[3].absence.outcome == outcome


def test_a_containers_device_files_count_whatever_its_image_says(tree):
    grant = read_allocation(
        tree({".dockerenv": "", "dev/nvidia3": "", "dev/nvidiactl": ""}),
        {"NVIDIA_VISIBLE_DEVICES": "all"},
        EIGHT_CPUS,
        NVIDIA,
    )

    assert (grant.device_evidence, grant.granted_gpus) == ("the container's device files", 1)


@pytest.mark.parametrize(("order", "granted"), [({}, []), ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [1])])
def test_among_unlike_gpus_a_number_names_one_only_in_bus_order(order, granted):
    gpus = expected_gpus(machine([0x1EB8, 0x20B0], environ={"CUDA_VISIBLE_DEVICES": "1", **order}), UNLISTED)

    assert [gpu.index for gpu in gpus if not gpu.withheld] == granted


@pytest.mark.parametrize(
    "cgroup",
    [
        "4:devices:/slurm/uid_1000/job_7/step_0",
        "0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_0",
        "0::/system.slice/slurmstepd.scope/s8G5M22WGXB100/step_0/user/task_0",
    ],
)
def test_a_slurm_job_without_gpus_is_known_by_its_cgroup_and_hides_no_port(tree, cgroup):
    grant = read_allocation(tree({"proc/self/cgroup": cgroup}), {"SLURM_JOB_ID": "7"}, EIGHT_CPUS, NVIDIA)
    node = replace(machine([0x20B2] * 8, seen=0), allocation=grant)

    assert all(gpu.withheld for gpu in expected_gpus(node, UNLISTED))
    assert {port.absence.outcome for port in expected_ports(node, load_sku("dgx-a100"), True)} == {"failed"}


@pytest.mark.parametrize(
    ("mode", "user", "evidence"),
    [
        (0o666, "stranger", ("the devices cgroup", 1)),
        (0o660, "stranger", (None, None)),
        (0o660, "of the group", ("the devices cgroup", 1)),
        (0o660, "root", ("the devices cgroup", 1)),
    ],
)
def test_a_cgroup_that_denies_devices_shows_only_in_their_access(tree, monkeypatch, mode, user, evidence):
    root = tree({f"dev/nvidia{n}": "" for n in range(4)})
    for device in (root.path / "dev").iterdir():
        device.chmod(mode)
    monkeypatch.setattr(os, "access", lambda path, _: path.name == "nvidia2")
    group = device.stat().st_gid
    monkeypatch.setattr(os, "geteuid", lambda: 0 if user == "root" else 1000)
    monkeypatch.setattr(os, "getegid", lambda: group + 1)
    monkeypatch.setattr(os, "getgroups", lambda: [group] if user == "of the group" else [])

    grant = read_allocation(root, {}, EIGHT_CPUS, NVIDIA)

    assert (grant.device_evidence, grant.granted_gpus) == evidence


@pytest.mark.parametrize(
    ("environ", "third", "outcome"),
    [
        ({"SLURM_JOB_GPUS": "0,1,2"}, GpuStatus(2, "GPU is lost", gaps={"uuid": Gap("failed")}), "error"),
        ({"NVIDIA_VISIBLE_DEVICES": "void"}, GpuStatus(2, gaps={"uuid": Gap("failed", "no answer")}), "error"),
        ({"SLURM_JOB_GPUS": "0,1"}, GpuStatus(2, gaps={"uuid": Gap("no permission")}), "passed"),
    ],
)
def test_a_granted_gpu_that_is_lost_does_not_pass_for_a_withheld_one(environ, third, outcome):
    node = machine([0x20B0] * 4, seen=2, environ=environ)
    node = replace(node, driver=Driver(gpus=(*node.driver.gpus, third)))

    assert gpu_count(node, UNLISTED, expected_gpus(node, UNLISTED, True)).outcome == outcome
