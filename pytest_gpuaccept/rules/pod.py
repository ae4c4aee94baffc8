"""Fits findings to a Kubernetes pod: whose software is meant, and which setting shows the pod more of its node."""

from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.rules.error_messages import LIBRARY, MEMLOCK, SHARED_MEMORY, TORCH
from pytest_gpuaccept.rules.image import NCCL_SETTINGS
from pytest_gpuaccept.rules.parts import ALLOCATION, DRIVER

# Faults of what the image or the pod's manifest brings. The driver, the kernel and devices are the host's.
_OF_THE_CONTAINER = {
    *(TORCH, NCCL_SETTINGS, SHARED_MEMORY, MEMLOCK),
    *(LIBRARY, Fault("toolkit"), Fault("tool", detail="nsys"), Fault("gid-index"), Fault("dcgm-environment")),
}
_CHECKS_OF_THE_CONTAINER = ("software.torch", "software.rdma_core")
_PRIVILEGED = "In a pod, set securityContext.privileged."
_IN_THE_IMAGE = "In a pod, the image must bring it."
_PRIVILEGED_TOOL = "In a pod, the image must bring the tool, and it needs securityContext.privileged."
_SYS_ADMIN = "In a pod, run as root, and add SYS_ADMIN to securityContext.capabilities."
_GRANTED_BY: dict[Fault | None, str] = {  # By the fault of what was not examined.
    Fault("unexamined", detail="kernel-log"): _PRIVILEGED,
    Fault("unexamined", detail="bmc"): _PRIVILEGED_TOOL,
    Fault("unexamined", detail="nvme-health"): _PRIVILEGED_TOOL,
    Fault("unexamined", detail="mlxlink"): _PRIVILEGED_TOOL,
    Fault("unexamined", detail="dcgm"): _IN_THE_IMAGE,
    Fault("unexamined", detail="nvcc"): _IN_THE_IMAGE,
    Fault("unexamined", detail="nsys"): _IN_THE_IMAGE,
    Fault("unexamined", detail="perftest"): _IN_THE_IMAGE,
    Fault("perftest-cuda"): _IN_THE_IMAGE,
    Fault("disk"): "In a pod, mount a local disk with a hostPath volume.",
    Fault("unexamined", detail="gids"): "In a pod, set hostNetwork.",
}
_ACTIONS: dict[Fault | None, str] = {  # By fault, in the place of advice for a host or for Docker.
    MEMLOCK: "Add IPC_LOCK to the pod's securityContext.capabilities, and run it as root: only then does that count.",
    SHARED_MEMORY: "Mount an emptyDir with `medium: Memory` at /dev/shm, and give the pod no small memory limit.",
    ALLOCATION: (
        "Give the pod all of the node's GPUs and RDMA devices, and no CPU limit. "
        "Or pass --gpuaccept-allocation to judge only what was granted."
    ),
    Fault("dimms"): _PRIVILEGED,
}


def _say_where(check: Check, *, in_container: bool) -> None:
    if check.cause == "image" and not check.software_of:
        check.software_of = "container" if in_container else "host"
        said = "the container, not the host" if in_container else "the host, not the container"
        check.message = f"{check.message} This is about {said}.".strip()
    check.action = check.action and _ACTIONS.get(check.fault, check.action)


def fit(check: Check, node: Node, *, own_dcgm: bool) -> None:
    """A check of one node. With `own_dcgm`, no host engine outside the container was named."""
    fault = check.fault
    lacks_driver = fault in (DRIVER, ALLOCATION) and node.driver.problem in ("no library", "no device")
    in_container = (
        fault in _OF_THE_CONTAINER
        or (check.name in _CHECKS_OF_THE_CONTAINER and not check.blocked)
        or lacks_driver
        or (fault == Fault("dcgm-image") and own_dcgm)
    )
    _say_where(check, in_container=in_container)
    if lacks_driver and check.action:
        check.action = node.vendor.advice.driver_in_a_pod
    setting = _GRANTED_BY.get(fault)
    if check.fault_kind == "root" or check.name == "health.acs":
        setting = _SYS_ADMIN
    if setting and check.not_examined:
        check.message = f"{check.message} {setting}"


def fit_between_nodes(check: Check) -> None:
    """Each node has passed alone. What names no fault is then a library, a device or a claim that the pods lack."""
    _say_where(check, in_container=check.fault is None or check.fault in _OF_THE_CONTAINER)
