"""The tools whose output can be imported. `reading/forms.py` says what each one's output looks like."""

from collections.abc import Callable
from typing import NamedTuple

from pytest_gpuaccept.importing import benchmarks, devices, health, network
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.gpu_burn import gpu_burn
from pytest_gpuaccept.importing.nvidia_smi import nvidia_smi
from pytest_gpuaccept.importing.p2p import p2p_test
from pytest_gpuaccept.importing.reading.forms import BUG_REPORT, KERNEL_LOG, NCCL_TESTS


class Tool(NamedTuple):
    judge: Callable[[ImportBuilder, str], None] | None  # None for one that is streamed, and never whole in memory.
    command: str  # What to ask the sender for.


TOOLS = {
    "dcgm": Tool(health.dcgm, "dcgmi diag -r 2 -j"),
    "nvidia-smi": Tool(nvidia_smi, "nvidia-smi -q -x"),
    KERNEL_LOG: Tool(None, "sudo dmesg"),
    NCCL_TESTS: Tool(network.nccl_tests, "all_reduce_perf"),
    "nvbandwidth": Tool(benchmarks.nvbandwidth, "nvbandwidth"),
    "bandwidthtest": Tool(benchmarks.bandwidth_test, "bandwidthTest"),
    "p2pbandwidthlatencytest": Tool(p2p_test, "p2pBandwidthLatencyTest"),
    "stream": Tool(benchmarks.stream, "stream"),
    "hpl": Tool(benchmarks.hpl, "xhpl"),
    "perftest": Tool(network.perftest, "ib_write_bw"),
    BUG_REPORT: Tool(None, "sudo nvidia-bug-report.sh"),
    "fabricmanager": Tool(health.fabric_manager, "cat /var/log/fabricmanager.log"),
    "gpu-burn": Tool(gpu_burn, "gpu_burn"),
    "ibstat": Tool(devices.ibstat, "ibstat"),
    "ibstatus": Tool(devices.ibstatus, "ibstatus"),
    "ibv_devinfo": Tool(devices.ibv_devinfo, "ibv_devinfo -v"),
    "lspci": Tool(devices.lspci, "sudo lspci -nnvvv"),
    "mlxlink": Tool(devices.mlxlink, "sudo mlxlink -d DEVICE -m -c"),
    "smartctl": Tool(devices.smartctl, "sudo smartctl -xj DISK"),
}
