"""A draft accepts the nodes that it came from: as they were stored, and when they run again."""

import json
import re

import pytest

from pytest_gpuaccept.record.identity import DiskIdentity
from pytest_gpuaccept.results.folders import run_at
from pytest_gpuaccept.results.rejudge import rejudge
from pytest_gpuaccept.simulation.catalogue import ODDITIES
from pytest_gpuaccept.spec.hosts import expand
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.cloned_runs import clone
from tests.helpers.fleets import judged
from tests.helpers.sku_folders import for_hosts, write_skus
from tests.helpers.workspace import A100

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nodes_in_process")]
PLAN = "checks: [inventory, health, software.kernel, pcie, gpu.memory_bandwidth, stream, nccl.allreduce]\n"
FINDINGS = ("failed", "error", "warning")


def drafted(workspace, *arguments, name="draft.yaml"):
    done = workspace.cli("sku", "draft", *arguments)
    assert done.code == 0, done.output
    assert workspace.cli("sku", "check", workspace.write(name, done.output)).code == 0
    return done.output


def fleet_run(workspace, out, hosts, node, *more):
    workspace.write("plan.yaml", PLAN)
    options = f"--hosts={hosts}", f"--simulate={node}", "--plan=plan.yaml", "--fabric=pairs", f"--out={out}"
    return judged(workspace.cli("fleet", "run", *options, *more, out=out))


def warned_of(fleet):
    return {(host, check) for host in fleet.nodes for check in fleet.findings(host)}


@pytest.mark.parametrize(
    "name",
    ["no-pci-address", "unknown-model", "page-cache-on-gpu", "sparse-numa-nodes", "narrow-by-design"],
)
def test_a_healthy_oddity(workspace, name):
    [node] = [each.sku for each in ODDITIES if each.name == name]
    options = {"node": node, "plan": workspace.write("plan.yaml", PLAN)}
    first = workspace.run("first", name, **options)
    drafted(workspace, "first")

    second = workspace.run("second", name, "--gpuaccept-sku=draft.yaml", **options)
    again = workspace.cli("verify", "first", "--rejudge=draft.yaml", "--out=again", out="again")

    assert second.code == 0 and second.findings(*FINDINGS).keys() <= first.findings(*FINDINGS).keys(), second.output
    if load_sku("draft.yaml").declared.nics.count:  # Declared ports get checks that the run did not make.
        [finding] = again.findings().values()
        assert {key.split(".")[0] for key in re.findall(r"\w+\.\w+", finding["message"])} == {"nics"}
    else:
        assert again.code == 0, again.output


@pytest.mark.parametrize(
    ("node", "faults"),
    [
        (A100, ["n1:vbios", "n2:reserved-memory", "n3:straggler", "n4:all-pcie-at=80", "n5:old-bios,old-kernel"]),
        ("ours.yaml", ["n1:old-nic-firmware", "n2:old-bmc", "n3:all-gpu-memory-at=92", "n4:slow-dimms"]),
    ],
    ids=["shipped", "own"],
)
def test_a_fleet_whose_nodes_differ(workspace, node, faults):
    workspace.write("ours.yaml", "extends: dgx-h100\nlimits: {pcie.h2d: {min: 48 GB/s}}")
    options = "n[1-8]", node, *(f"--fault={each}" for each in faults)
    first = fleet_run(workspace, "first", *options)
    assert first.code == 0, first.output

    text = drafted(workspace, "first")
    second = fleet_run(workspace, "second", *options, "--sku=draft.yaml")
    again = judged(workspace.cli("verify", "first", "--rejudge=draft.yaml", "--out=again", out="again"))

    assert (second.code, again.code) == (0, 0), second.output + again.output
    [said] = set(re.findall(r"of 8 nodes \d would warn \((.*)\) and 0 would fail", text))
    newly_warned = {host for host, _ in (warned_of(second) | warned_of(again)) - warned_of(first)}
    assert newly_warned <= set(expand(said)) <= {"n3", "n4"}


def clones(workspace, original, changes, *arguments):
    workspace.write("plan.yaml", PLAN)
    source = workspace.run("source", *arguments, plan="plan.yaml", node=original).folder
    for host, change in changes.items():
        clone(source, workspace.path / "nodes" / host, host, change)


def at(share, metric):
    def change(record):
        for _, entry in record.measurements:
            entry.value = 12 * share if entry.metric == metric else entry.value

    return change


def test_slow_nodes_are_counted_and_can_be_left_out(workspace):
    shares = [0.85, 0.95, *[1] * 10]
    clones(workspace, A100, {f"n{n}": at(share, "pcie.all.h2d") for n, share in enumerate(shares, 1)})

    of_all, sharper = drafted(workspace, "nodes"), drafted(workspace, "nodes", "--hosts=n[2-12]", name="sharper.yaml")

    assert "of 12 nodes 2 would warn (n[1-2]) and 0 would fail." in of_all and "stay accepted: n1." in of_all
    assert "of 12 nodes 1 would warn (n2) and 1 would fail (n1)." in sharper
    limit = load_sku("sharper.yaml").limits["pcie.all.h2d"]
    assert (limit.warn / limit.reference, limit.min / limit.reference) == pytest.approx((0.96, 0.93), abs=0.001)
    assert not any(metric.startswith("wear.") for metric in load_sku("sharper.yaml").limits)
    folders = [workspace.path / "nodes" / host for host in ("n1", "n2", "n3")]
    again = [rejudge(run_at(folder), folder, load_sku("sharper.yaml"), []) for folder in folders]
    outcomes = [{check.outcome for check in each.checks if check.name == "pcie.all_at_once"} for each in again]
    assert outcomes == [{"failed", "passed"}, {"warning", "passed"}, {"passed"}]


def test_no_clause_is_drafted_that_one_of_the_nodes_would_miss(workspace):
    def other(record):
        node = record.node
        node.gpus[0].pci_address, node.nics[0].name, node.bios_version = "0000:99:00.0", "ib9", "9.9"
        node.memory_bytes, node.cpu_count = node.memory_bytes // 2, node.cpu_count // 2
        node.disks.append(DiskIdentity("nvme9n1", size_bytes=10**11))
        for _, entry in record.measurements:
            entry.details |= {"size_bytes": 1 << 29} if "size_bytes" in entry.details else {}

    clones(workspace, A100, {"n1": at(1, ""), "n2": at(1, ""), "n3": other}, "x8-by-design")
    node = json.loads((workspace.path / "nodes/n3/result.json").read_text())["node"]

    text, sku = drafted(workspace, "nodes"), load_sku("draft.yaml").declared

    assert (sku.gpus.count, sku.gpus.pci, sku.cpu.count, sku.nics.names, len(sku.nics.pci)) == (8, (), None, (), 8)
    assert sku.memory.total <= node["memory_bytes"] and min(sku.disks.size) > 10**11
    assert len(sku.firmware.bios) == 2 and "nccl.allreduce.busbw" not in sku.limits
    assert "cpu.count is left out, since the nodes differ. Look at n3." in text
    assert "firmware.bios also allows what only n3 had" in text


def test_a_slow_fabric_is_not_held_to_the_nics_that_the_draft_declares(workspace):
    options = "n[1-2]", A100, "--fault=n[1-2]:sparse-numa-nodes", "--fault=n1:slow-fabric"
    assert fleet_run(workspace, "first", *options).code == 0
    drafted(workspace, "first")

    second = fleet_run(workspace, "second", *options, "--sku=draft.yaml")

    assert second.code == 0 and not warned_of(second), second.output


def test_each_sku_of_a_folder_is_drafted_alone_and_takes_its_files_place(workspace):
    sharp = for_hosts("n3", "extends: hgx-h100\nlimits: {pcie.h2d: {min: 48 GB/s}}\n")
    write_skus(workspace.path / "skus", usual=for_hosts("n[1-2]"), sharp=sharp)
    first = fleet_run(workspace, "first", "n[1-3]", "hgx-h100", "--sku=skus")

    assert "another SKU: n3. Draft from them with --sku sharp." in drafted(workspace, "first", name="skus/usual.yaml")
    assert "Drafted from 1 node" in drafted(workspace, "first", "--sku=sharp", name="skus/sharp.yaml")
    second = fleet_run(workspace, "second", "n[1-3]", "hgx-h100", "--sku=skus")

    assert (first.code, second.code) == (0, 0) and warned_of(second) == warned_of(first), second.output
    used = [load_sku(f"second/nodes/n{n}/resolved-sku.yaml") for n in (1, 2, 3)]
    assert [(sku.name, "stream.copy" in sku.limits) for sku in used] == [("usual", True)] * 2 + [("sharp", True)]
    refused = workspace.cli("sku", "draft", "first", "--sku=other")
    assert refused.code == 4 and "There is usual on n[1-2], sharp on n3." in refused.output


def test_a_file_of_rented_gpus_stays_one(workspace):
    workspace.write("pair.yaml", "gpus: {model: h100-sxm, count: 2}")
    options = {"node": "azure-nd96isr-h100-v5", "plan": workspace.write("plan.yaml", PLAN)}
    assert workspace.run("first", "rented-pair", "--gpuaccept-sku=pair.yaml", **options).code == 0
    drafted(workspace, "first")

    second = workspace.run("second", "rented-pair", "--gpuaccept-sku=draft.yaml", **options)

    assert second.code == 0 and not second.findings(*FINDINGS), second.output
    assert load_sku("draft.yaml").rented_gpus == 2 and second.measurement("pcie.host_to_device[gpu0]")["min"] > 40
    assert workspace.cli("verify", "first", "--rejudge=draft.yaml", "--out=again").code == 0
