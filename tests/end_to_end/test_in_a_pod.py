"""A simulated node, seen from a Kubernetes pod."""

import json
import re

import pytest

from pytest_gpuaccept.parsers.dcgm import parse_dcgm
from pytest_gpuaccept.probes.node import Probes
from pytest_gpuaccept.simulation import machine
from pytest_gpuaccept.simulation.tools import SimulatedTools
from tests.helpers.docs import DOCS

A100, IMAGE = "azure-nd96asr-v4", "images.test/gpuaccept@sha256:" + "ab" * 32
NO_LIBRARY = 12  # As NVML numbers that error.
# The driver's and OFED's own programs stay on the host. A pod reads their versions from /proc and /sys.
OF_THE_HOST = {"modinfo", "nv-fabricmanager", "ofed_info"}


@pytest.fixture
def in_pod(monkeypatch):
    variables = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "GPUACCEPT_IMAGE": IMAGE}
    monkeypatch.setattr(machine, "Probes", lambda root, environ, *rest: Probes(root, environ | variables, *rest))


def in_the_manual(need):
    rows = re.findall(rf"^\| (`.*`) \| {need} it \|", (DOCS / "reference/kubernetes.md").read_text(), re.MULTILINE)
    return {name for row in rows for name in re.findall(r"`(\S+)`", row)}


def install_only(programs, monkeypatch):
    """Returns the set to which each program is added that is looked for in vain."""
    missed, which = set(), SimulatedTools.which
    monkeypatch.setattr(
        SimulatedTools, "which", lambda tools, name: which(tools, name) if name in programs else missed.add(name)
    )
    return missed


def test_the_manual_names_every_program_of_the_plan_full(in_pod, gpuaccept, monkeypatch):
    missed = install_only(in_the_manual("requires") | in_the_manual("uses"), monkeypatch)

    run = gpuaccept("--gpuaccept-strict", simulate=A100, plan="full")

    assert run.code == 0 and missed <= OF_THE_HOST, run.output


def test_the_plan_full_passes_with_the_programs_that_it_requires(in_pod, gpuaccept, monkeypatch):
    install_only(in_the_manual("requires"), monkeypatch)

    run = gpuaccept(simulate=A100, plan="full")

    assert run.code == 0, run.output


def test_a_bare_image_is_told_each_program_that_full_requires(in_pod, gpuaccept, monkeypatch):
    install_only((), monkeypatch)

    run = gpuaccept(simulate=A100, plan="full")

    said = [check["message"] for check in run.findings("error").values()]
    assert run.record["verdict"] == "incomplete" and all("the image must bring it" in each for each in said), said
    assert {re.search(r"(\S+) is not on the PATH", each)[1] for each in said} == in_the_manual("requires")


def test_a_pod_without_the_drivers_library_is_sent_to_its_runtime(in_pod, gpuaccept, monkeypatch):
    monkeypatch.setattr(machine, "apply_faults", lambda world, _: setattr(world, "start_error", NO_LIBRARY))

    run = gpuaccept(simulate=A100, plan="quick")

    [found] = run.findings("failed", "error").values()
    assert "runtimeClassName" in found["action"]


def test_findings_say_whose_software_is_meant_and_what_shows_more(in_pod, gpuaccept):
    run = gpuaccept(simulate=f"{A100}:low-memlock,old-driver,no-peer-memory,unreadable-kernel-log", plan="quick")

    assert run.record["node"]["software"]["container image"] == IMAGE
    memlock, module = run.checks["software.memlock[node]"], run.checks["software.peer_memory[node]"]
    assert (memlock["software_of"], module["software_of"]) == ("container", "host")
    assert "IPC_LOCK" in memlock["action"] and module["message"].endswith("about the host, not the container.")
    [unread] = run.findings("warning").values()
    assert unread["not_examined"] and "securityContext.privileged" in unread["message"]


@pytest.mark.parametrize(
    ("answers", "outcome", "diags"),
    [
        ("own", "passed", 1),
        ("another node's list", "error", 0),
        ("another node's serials", "error", 1),
        ("another node's list afterwards", "error", 1),
        ("nothing", "error", 0),
    ],
)
def test_a_named_host_engine_must_answer_for_this_node(answers, outcome, diags, gpuaccept, monkeypatch):
    asked, own = [], SimulatedTools._dcgmi

    def dcgmi(tools, command):
        assert command.argv[-2:] == ["--host", "engine.test:5555"]
        asked.append(command.argv[1])
        said = own(tools, command)
        if command.argv[1] == "diag":
            serials = {"GPU Device Serials": {"0": "1650000000001"}} if answers == "another node's serials" else {}
            return json.dumps(json.loads(said) | serials)
        if answers == "another node's list" or (answers == "another node's list afterwards" and "diag" in asked):
            return said.replace("UUID: GPU-", "UUID: GPU-0")
        return "Unable to connect to host engine." if answers == "nothing" else said

    monkeypatch.setattr(SimulatedTools, "_dcgmi", dcgmi)

    run = gpuaccept("-k", "test_run", "-m", "dcgm", "--gpuaccept-dcgm-host=engine.test:5555", simulate=A100)

    check = run.checks["dcgm.run[node]"]
    assert (check["outcome"], asked.count("diag")) == (outcome, diags), check
    assert outcome == "passed" or "does not answer for this node's GPUs" in check["message"]


@pytest.mark.parametrize(("serial", "read"), [("1650000000001", ("1650000000001",)), ("<<<NOT_SUPPORTED>>>", ())])
def test_the_serials_of_dcgm_4_are_read(serial, read):
    groups = [{"entity_group": "GPU", "entities": [{"device_id": "2330", "entity_id": 0, "serial_num": serial}]}]

    assert parse_dcgm(json.dumps({"DCGM Diagnostic": {"runtime_error": "a"}, "entity_groups": groups})).serials == read
