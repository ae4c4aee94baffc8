"""Manifests, the preflight and labels, without a cluster."""

import json
import os
import subprocess

import msgspec
import pytest
import yaml

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.assessment import drain
from pytest_gpuaccept.fleet.assessment.node_labels import Marking
from pytest_gpuaccept.fleet.launchers.kubernetes import preflight
from pytest_gpuaccept.fleet.launchers.kubernetes.launcher import meeting_at
from pytest_gpuaccept.fleet.launchers.kubernetes.manifest import PodMaker
from pytest_gpuaccept.fleet.launchers.kubernetes.template import read_template
from pytest_gpuaccept.fleet.running.control import launcher_of, redacted
from pytest_gpuaccept.fleet.transport.order import Order, Ranks
from pytest_gpuaccept.fleet.transport.rail_job import JOB, RailJob
from pytest_gpuaccept.record.fleet import Attempt, FleetNode
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.runs.journal import Settings
from tests.helpers.kubernetes import GPU, node_object, recipe

CLAIMS = {"spec": {"resourceClaims": [{"name": "gpus"}]}}
OTHERS = {"key": "repair", "value": "fan", "effect": "NoSchedule"}
OURS = {"key": "gpuaccept/rejected", "effect": "NoSchedule"}


def maker(template=None):
    return PodMaker("image:1", template or {}, {"gpuaccept/run": "1"}, 100)


def test_a_pod_is_pinned_has_a_deadline_and_is_never_retried():
    spec = maker({"spec": {"restartPolicy": "Always"}}).pod("p", "n1", 7, 50)["spec"]

    [term] = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term == {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    assert (spec["restartPolicy"], spec["activeDeadlineSeconds"]) == ("Never", 270)
    [container] = spec["containers"]
    assert container["resources"] == {"limits": {GPU: 7}} and "securityContext" not in container
    assert not any(syntax in word for word in container["command"] for syntax in ("$(", "$$"))  # The kubelet's own.


def test_a_pod_ends_by_itself_if_no_agent_comes(tmp_path):
    *command, _ = maker().pod("p", "n1", 0, 50)["spec"]["containers"][0]["command"]

    assert subprocess.run([*command, "0"], env={"TMPDIR": str(tmp_path)}, timeout=60).returncode == 0


def test_the_template_is_kept_and_not_changed(tmp_path):
    (file := tmp_path / "pod.yaml").write_text(recipe("pod.yaml").replace("labels: {}", "labels: {queue: a}"))
    template = read_template(file)

    pod = maker(template).pod("p", "n1", 8, 50)

    assert pod["metadata"]["labels"] == {"queue": "a", "gpuaccept/run": "1"}
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"rdma/ib": 1, GPU: 8}
    assert pod["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet" and template == read_template(file)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("spec: {a: 1\n", "pod.yaml:2: not valid YAML"),
        ("hostNetwork: true", "unknown field `hostNetwork`"),
        ("spec: {containers: {name: a}}", "spec.containers"),
        ("metadata: {labels: {a: 1}}", "Expected `str`"),
        ("kind: Job\nspec: {}", "describes a Job"),
        ("metadata: {namespace: a}", "--site-arg=--namespace"),
        ("spec: {nodeName: a}", "remove spec.nodeName"),
        ("spec: {containers: [{resources: {limits: {nvidia.com/gpu: 8}}}]}", "remove nvidia.com/gpu"),
    ],
)
def test_a_bad_template_is_refused(content, complaint, tmp_path):
    (file := tmp_path / "pod.yaml").write_text(content)

    with pytest.raises(BadInput, match=complaint):
        read_template(file)


def test_the_templates_secrets_are_not_stored():
    env = [{"name": "HF_TOKEN", "value": "hunter22"}, {"name": "NCCL_IB_TC", "value": "106"}]
    settings = Settings(hosts=["n1"], pod_template={"spec": {"containers": [{"env": env}]}})

    stored = json.dumps(redacted(settings).pod_template)

    assert "hunter22" not in stored and '"106"' in stored and env[0]["value"] == "hunter22"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("--hosts=n1", "--via=kubernetes"), "needs --image"),
        (("--hosts=n1", "--via=local", "--image=a"), "need --via kubernetes"),
        (("--selector=a=b",), "--selector needs --via kubernetes"),
        (("--hosts=n1", "--via=local", "--label"), "are for Kubernetes nodes"),
        (("--hosts=n1;reboot", "--via=kubernetes", "--image=a"), "is not a host list"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, complaint, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    run = cli("fleet", "run", "--out=out", *arguments)

    assert run.code == 4 and complaint in run.output and not run.folder.exists()


def test_ranks_and_rails_meet_at_the_first_pod():
    addresses = {"a": "10.1.0.1", "b": "10.1.0.2"}

    ranks = meeting_at(Order(1, ranks=Ranks("load", {}, {"b": [], "a": []}, "b", 1, "a")), addresses).ranks
    rails = meeting_at(RailJob({"b": [], "a": []}, "b", 1).order(1), addresses)

    assert (ranks.address, ranks.last_address) == ("10.1.0.2", "10.1.0.1")
    assert msgspec.json.decode(rails.files[JOB])["address"] == "10.1.0.2"


@pytest.mark.parametrize(
    ("node", "said"),
    [
        (node_object(ready="Unknown"), "not ready"),
        (node_object(taints=[OTHERS]), "the taint repair:NoSchedule"),
        (node_object(taints=[{"key": GPU, "effect": "NoExecute"}]), "NoExecute"),
        (node_object(allocatable=0), "8 GPUs, and none is allocatable"),
        (node_object(capacity=0, labels={f"{GPU}.count": "8"}), "none is allocatable"),
        (node_object(capacity=32, allocatable=32, labels={f"{GPU}.replicas": "4"}), "shared"),
    ],
)
def test_an_unusable_node_is_named(node, said):
    assert said in preflight.node_state(node, maker()).unusable.what


def test_a_node_is_usable_with_tolerated_taints_or_a_queue():
    usual = [{"key": GPU, "value": "present", "effect": "NoSchedule"}, {"key": "a", "effect": "PreferNoSchedule"}]
    site = maker({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}, "spec": {"tolerations": [OTHERS]}})

    state = preflight.node_state(node_object(taints=[*usual, OURS, OTHERS]), site, users=["default/training"])

    assert (state.unusable, state.shortfall, state.gpus) == (None, None, 8)


@pytest.mark.parametrize("capacity", [7, 8])
def test_seven_gpus_of_eight_are_asked_for_and_reported(capacity):
    state = preflight.node_state(node_object(capacity=capacity, allocatable=7, labels={f"{GPU}.count": "8"}), maker())

    assert (state.unusable, state.gpus, state.shortfall.what) == (None, 7, "only 7 of its 8 GPUs are allocatable")


def test_recorded_labels_and_resource_slices_are_read(recorded):
    labels = json.loads((recorded / "kubernetes/node-labels-1xh100.json").read_text())
    slices = yaml.safe_load((recorded / "kubernetes/resourceslice-4xgb300.yaml").read_text())["items"]

    state = preflight.node_state(node_object(capacity=1, allocatable=1, labels=labels), maker())

    assert (state.unusable, state.shortfall, state.gpus) == (None, None, 1)
    assert preflight.gpus_by_claim(slices) == {"node1": 4}


def test_gpus_under_dra_need_a_claim_and_are_counted():
    devices = [{"attributes": {"type": {"string": kind}}} for kind in ("gpu", "gpu", "gpu", "mig")]
    slices = [{"spec": {"driver": name, "nodeName": "n1", "devices": devices}} for name in ("gpu.nvidia.com", "other")]
    node, count = node_object(capacity=0, labels={f"{GPU}.count": "4"}), preflight.gpus_by_claim(slices)["n1"]

    assert "3 GPUs only through DRA" in preflight.node_state(node, maker(), count).unusable.what
    state = preflight.node_state(node, maker(CLAIMS), count)
    assert (state.unusable, state.gpus, state.shortfall.what) == (None, 0, "only 3 of its 4 GPUs are allocatable")


def waiting(reason, message=""):
    container = {"name": "gpuaccept", "image": "a:1", "state": {"waiting": {"reason": reason, "message": message}}}
    return {"containerStatuses": [container]}


def unscheduled(reason, message):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason, "message": message}]}


@pytest.mark.parametrize(
    ("status", "said", "patience_s"),
    [
        (waiting("ContainerCreating"), "did not start in time", None),
        (waiting("ErrImagePull", "429 Too Many Requests"), "cannot be pulled", 90),
        (waiting("InvalidImageName"), "cannot be pulled", 0),
        (waiting("CreateContainerConfigError", "no such secret"), "no such secret", 90),
        (unscheduled("Unschedulable", "0/4 nodes: 1 Insufficient nvidia.com/gpu. preemption"), "GPUs are in use", 90),
        (unscheduled("Unschedulable", "0/4 nodes: 1 Insufficient rdma/ib."), "not scheduled", 90),
        (unscheduled("SchedulingGated", "gated"), "not scheduled", None),
        ({"phase": "Failed", "reason": "UnexpectedAdmissionError"}, "UnexpectedAdmissionError", 0),
    ],
)
def test_a_pod_that_does_not_start_says_why(status, said, patience_s):
    wait = preflight.wait_for({"metadata": {}, "status": status})

    assert said in wait.problem.what and wait.patience_s == patience_s


def test_no_pod_of_a_job_is_entered_if_one_never_starts(monkeypatch, tmp_path):
    """This kubectl only lists the pods, and notes what else it is asked."""
    (kubectl := tmp_path / "kubectl").write_text(f'#!/bin/sh\necho "$1" >>{tmp_path}/asked\ncat {tmp_path}/pods\n')
    kubectl.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    launcher = launcher_of(Settings(hosts=[], via="kubernetes", image="a:1"))
    (tmp_path / "pods").write_text('{"items": []}')
    launcher.survey(["a", "b"])
    launch = launcher.start(["a", "b"], Order(60), tmp_path)
    running = {"podIP": "127.0.0.2", "containerStatuses": [{"name": "gpuaccept", "state": {"running": {}}}]}
    statuses = zip(launch.names.values(), (running, waiting("InvalidImageName")), strict=True)
    items = [{"metadata": {"name": name}, "status": status} for name, status in statuses]
    (tmp_path / "pods").write_text(json.dumps({"items": items}))

    assert launch.progress() == "ended"
    launch.abandon()
    launcher.close()

    assert "because of b: the image a:1 cannot be pulled" in launcher.why_not_started("a").what
    assert (tmp_path / "asked").read_text().split()[-4:] == ["create", "get", "delete", "delete"]


def judged_node(verdict, *whose):
    findings = [Check("software.torch[node]", "node", "failed", "image", software_of=each) for each in whose]
    return FleetNode(hostname="n1", verdict=verdict, plan="our plan", started="2026-03-01T14:30:00Z", findings=findings)


def change(node, marking=Marking(labels=True, taints=True), **current):  # noqa: B008
    current = node_object(**current)
    current["metadata"]["resourceVersion"] = "7"
    return marking.change(current, node)


def test_a_rejected_node_is_labelled_and_tainted_beside_the_taints_of_others():
    patch, _ = change(judged_node("rejected", "host", "container"), taints=[OTHERS])

    labels = {"gpuaccept/verdict": "rejected", "gpuaccept/time": "2026-03-01T14-30-00Z", "gpuaccept/plan": "our-plan"}
    assert patch == {"metadata": {"resourceVersion": "7", "labels": labels}, "spec": {"taints": [OTHERS, OURS]}}


def test_only_what_was_asked_for_is_written():
    assert "spec" not in change(judged_node("rejected"), Marking(labels=True, taints=False))[0]
    assert "labels" not in change(judged_node("rejected"), Marking(labels=False, taints=True))[0]["metadata"]
    assert change(judged_node("incomplete"), Marking(labels=False, taints=True)) == ({}, "")


def test_no_taint_is_lifted_and_no_later_verdict_replaced():
    patch, said = change(judged_node("accepted"), taints=[OURS])

    assert "spec" not in patch and "kubectl taint node n1 gpuaccept/rejected-" in said
    assert change(judged_node("accepted"), labels={"gpuaccept/time": "2026-03-02T00-00-00Z"})[0] == {}


@pytest.mark.parametrize(
    ("verdict", "started", "labelled", "just_tested", "is_written"),
    [
        ("rejected", "2020-03-01", "2020-03-02", False, False),
        ("rejected", "2020-03-01", "2020-03-02", True, True),  # Its own clock is behind.
        ("rejected", "2020-03-01", "2999-01-01", False, True),  # That of the pass was ahead.
        ("rejected", "2020-03-01", "2020-03-09", False, True),  # The label is of the attempt before it.
        ("accepted", "2020-03-01", "2020-03-09", False, True),
        ("accepted", "2020-03-01", "2999-01-01", False, False),
        ("accepted", "2999-01-01", "2020-03-02", False, False),
        ("accepted", "2999-01-01", "2020-03-02", True, True),
    ],
)
def test_no_wrong_clock_keeps_a_rejection_off_a_node(verdict, started, labelled, just_tested, is_written):
    node = judged_node(verdict)
    node.started, node.attempts = f"{started}T00:00:00Z", [Attempt("2020-03-09T00:00:00Z", "accepted", "")]

    patch, _ = change(node, Marking(True, True, just_tested), labels={"gpuaccept/time": f"{labelled}T00-00-00Z"})
    assert (bool(patch), "spec" in patch) == (is_written, is_written and verdict == "rejected")


def test_a_node_is_not_taken_out_for_its_container():
    node = judged_node("rejected", "container")

    assert "spec" not in change(node)[0] and drain.command_lines("kubernetes", [node]) == []


def test_a_simulated_node_is_never_looked_up():
    node = FleetNode(hostname="n1", verdict="rejected", simulated=True)

    assert list(Marking(labels=True, taints=True).apply(None, [node])) == ["n1: simulated, so it was left alone"]
