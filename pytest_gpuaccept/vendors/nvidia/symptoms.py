"""What the errors of CUDA and NCCL mean. rules/error_messages.py has those that any vendor's software gives."""

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import error, failed
from pytest_gpuaccept.rules.error_messages import ITS_PART
from pytest_gpuaccept.vendors.nvidia.nvlink import FABRIC, FABRIC_MANAGER

_EXAMINE_BOARD = "Reboot. If it recurs, have the GPU board examined."
_FREE_GPU = "Stop what holds the GPU, and set its compute mode to default (`sudo nvidia-smi -c 0`)."
_NVLS_UNBOUND = r"Failed to bind NVLink SHARP"
_NVLS_ERROR = r"nvls\.cc:\d+ (?:\(\w+\) )?NCCL WARN Cuda failure"
_RESTART_FABRIC_MANAGER = (
    "NCCL could not set up NVLS. That mostly follows a restart of Fabric Manager without a reset of the GPUs. Read "
    "/var/log/fabricmanager.log, and reboot. Until then, NCCL_NVLS_ENABLE=0 avoids it."
)
_NO_NVLS = error("image", "", _RESTART_FABRIC_MANAGER, Fault("nvls"))

CLEAR = (
    (_NVLS_UNBOUND, _NO_NVLS),
    (
        r"system not yet initialized|error 802|SYSTEM_NOT_READY|fabric ?manager",
        failed("image", "", FABRIC_MANAGER, FABRIC),
    ),
    (r"uncorrectable NVLink|NVLINK_UNCORRECTABLE", failed("hardware", "", _EXAMINE_BOARD, Fault("nvlink", ITS_PART))),
)
VAGUE = ((r"busy or unavailable", error("setup", "", _FREE_GPU, Fault("busy"))), (_NVLS_ERROR, _NO_NVLS))
FATAL_WARNINGS = (_NVLS_UNBOUND, _NVLS_ERROR)
