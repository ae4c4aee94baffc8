"""Findings, fitted to a Kubernetes pod."""

import pytest

from pytest_gpuaccept.core.facts import Driver, Node
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.rules import pod


def fitted(fault=None, name="health.any", cause="image", problem=None, own_dcgm=False, action="Act.", **fields):
    check = Check(f"{name}[node]", "node", "failed", cause, "Seen.", action, fault_key=fault, **fields)
    pod.fit(check, Node(Driver(problem)), own_dcgm=own_dcgm)
    return check


OF_THE_CONTAINER = (
    "torch",
    "nccl-settings",
    "shm",
    "memlock",
    "library",
    "toolkit",
    "tool:nsys",
    "gid-index",
    "dcgm-environment",
)


@pytest.mark.parametrize(
    ("case", "whose"),
    [
        *(({"fault": fault}, "container") for fault in OF_THE_CONTAINER),
        ({}, "host"),
        ({"fault": "tool:ipmitool"}, "host"),
        ({"name": "software.torch"}, "container"),
        ({"name": "software.rdma_core"}, "container"),
        ({"name": "software.torch", "blocked": True}, "host"),
        ({"fault": "driver", "problem": "no library"}, "container"),
        ({"fault": "allocation", "problem": "no device"}, "container"),
        ({"fault": "driver", "problem": "mismatch"}, "host"),
        ({"fault": "uverbs", "problem": "no library"}, "host"),
        ({"fault": "dcgm-image", "own_dcgm": True}, "container"),
        ({"fault": "dcgm-image"}, "host"),
        ({"fault": "uverbs", "own_dcgm": True}, "host"),
    ],
)
def test_whose_software_is_meant(case, whose):
    check = fitted(**case)

    assert check.software_of == whose and check.message.startswith(f"Seen. This is about the {whose}, not")


@pytest.mark.parametrize("case", [{"cause": "hardware"}, {"software_of": "host"}])
def test_it_is_said_only_of_the_image_and_only_once(case):
    check = fitted("torch", **case)

    assert (check.message, check.software_of) == ("Seen.", case.get("software_of"))


@pytest.mark.parametrize(
    ("fault", "problem", "words"),
    [
        ("memlock", None, "IPC_LOCK"),
        ("shm", None, "emptyDir"),
        ("allocation", None, "no CPU limit"),
        ("dimms", None, "privileged"),
        ("torch", None, "Act."),
        ("driver", "no library", Node().vendor.advice.driver_in_a_pod),
    ],
)
def test_advice_for_a_host_is_replaced_but_none_is_added(fault, problem, words):
    assert words in fitted(fault, problem=problem).action
    assert fitted(fault, problem=problem, action="").action == ""


@pytest.mark.parametrize(
    ("case", "ending"),
    [
        ({"fault": "unexamined:kernel-log"}, "set securityContext.privileged."),
        *(
            ({"fault": f"unexamined:{tool}"}, "it needs securityContext.privileged.")
            for tool in ("bmc", "nvme-health", "mlxlink")
        ),
        *(({"fault": f"unexamined:{tool}"}, "must bring it.") for tool in ("dcgm", "nvcc", "nsys", "perftest")),
        ({"fault": "perftest-cuda"}, "must bring it."),
        ({"fault": "disk"}, "hostPath volume."),
        ({"fault": "unexamined:gids"}, "hostNetwork."),
        ({"fault": "root:serials"}, "securityContext.capabilities."),
        ({"name": "health.acs"}, "securityContext.capabilities."),
        ({"fault": "unexamined:topology"}, "Seen."),
    ],
)
def test_what_was_not_examined_names_the_setting_that_grants_it(case, ending):
    assert fitted(cause="setup", not_examined=True, **case).message.endswith(ending)
    assert fitted(cause="setup", **case).message == "Seen."


@pytest.mark.parametrize(("fault", "whose"), [(None, "container"), ("shm", "container"), ("gpudirect", "host")])
def test_between_nodes_a_finding_without_a_fault_is_the_containers(fault, whose):
    check = Check("fabric.any[node]", "node", "failed", "image", fault_key=fault)

    pod.fit_between_nodes(check)

    assert check.software_of == whose and check.message.startswith("This is about")
