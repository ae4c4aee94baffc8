"""The cases that were made after public bug reports. CASES.tsv gives each one's right result in words."""

import csv
from typing import NamedTuple

import pytest

from tests.helpers.imported import recognised
from tests.helpers.runs import consistent


class Right(NamedTuple):
    verdict: str
    findings: tuple[str, ...] = ()  # All of them: outcome, cause and component.
    says: tuple[str, ...] = ()  # In their messages and actions.
    figure: tuple[str, float, bool] | None = None  # The first one: its metric, its value, and whether it is judged.


def rejected(cause, component, *says, figure=None):
    return Right("rejected", (f"failed {cause} {component}",), says, figure)


BUSBW, NOTICE = "nccl.allreduce.busbw", "warning setup node"
RIGHT = {
    "xid154-os-reboot.log": rejected("setup", "0000:08:00.0", "Reboot, and"),
    "xid31-154-software.log": rejected("setup", "0000:01:00.0", "Reboot, and"),
    "xid79-then-154-on-all.log": rejected("hardware", "000c:00:00.0", "Xid 79"),
    "rminit-failed.log": rejected("hardware", "0000:0a:00.0", "could not start the GPU"),
    "bar-invalid-probe-failed.log": rejected("setup", "node", "(BAR)"),
    "api-mismatch.log": rejected("image", "node", "library and the kernel module differ"),
    "nvlink-postrx-failed.log": Right("partial", (NOTICE,), ("NVLink discovery",)),
    "mlx5-firmware-dead.log": rejected("hardware", "0000:d2:00.0", "firmware hung"),
    "mlx5-access-reg-benign.log": Right("partial"),
    "dpc-err-fatal.log": rejected("hardware", "node", "PCIe error"),
    "iommu-faults.log": rejected("image", "0000:07:00.0", "IOMMU"),
    "nvidia-bug-report.log.gz": Right("rejected", ("failed hardware 0000:0b:00.0", NOTICE), ("Xid 79",)),
    "nccl-log-timestamps.log": rejected("hardware", "node", figure=(BUSBW, 120, True)),
    "nccl-slow-readme-sizes.log": rejected("hardware", "node", "128 MiB", figure=(BUSBW, 9.5, False)),
    "nccl-split-groups.log": Right("partial", figure=(BUSBW, 305, False)),
    "nccl-ib-completion-error4.log": rejected("image", "node", "NCCL WARN NET/IB", "GPUDirect", "ACS"),
    "nccl-timestamp-first-endless.log": Right(
        "incomplete", ("error setup node",), ("cut off",), ("nccl.alltoall.busbw", 650, False)
    ),
    "nccl-table-only.log": Right("partial", (NOTICE, NOTICE), ("ranks is unknown",), (BUSBW, 834.57, False)),
    "nccl.json": Right("partial", figure=(BUSBW, 479, True)),
    "nvb-one-slow-gpu.txt": rejected("hardware", "gpu0", figure=("pcie.h2d", 14.2, True)),
    "pt-status4-new.txt": rejected("image", "mlx5_0", "GPUDirect"),
    "pt-roce-gid-mismatch.txt": rejected("setup", "mlx5_0", "GID"),
    "pt-dips-then-recovers.txt": rejected("hardware", "mlx5_0", figure=("rdma.gpu.write", 25.9, True)),
    "pt-latency.txt": Right("partial", figure=("rdma.host.write.latency", 176.1, False)),
    "pt.json": Right("partial", figure=("rdma.host.write", 770, False)),
    "hpl-mxp.txt": Right("partial", figure=("hpl.mxp.rmax", 434.68, False)),
    "dcgm-x8-by-design.json": Right("partial"),
    "dcgm-iterations.json": Right("partial"),
    "dcgm-seven-of-eight.txt": Right("partial", (NOTICE,), ("covers 1 GPU, but the SKU has 8",)),
    "smi-fabric-unhealthy.xml": rejected("hardware", "gpu0", "unhealthy"),
    "smi-device-handle.txt": rejected("hardware", "0000:ba:00.0", "lost"),
    "smi-table.txt": Right("partial", (NOTICE,), ("`nvidia-smi -q -x`",)),
}


@pytest.fixture(scope="module")
def cases(reported):
    with (reported / "CASES.tsv").open(newline="") as table:
        return {row["file"]: row for row in csv.DictReader(table, delimiter="\t")}


def test_every_case_has_its_right_result_here(cases):
    assert cases.keys() == RIGHT.keys()


@pytest.mark.parametrize("names_tool", [False, True], ids=["PATH", "TOOL FILE"])
@pytest.mark.parametrize("name", RIGHT)
def test_a_reported_case(cli, reported, cases, name, names_tool):
    case, right = cases[name], RIGHT[name]
    tool, sku = [case["tool"]] if names_tool else [], ["--sku", case["sku"]] if case["sku"] else []

    run = consistent(cli("import", *tool, reported / name, *sku, "--out", "out"))

    checks = run.record["checks"]
    findings = [each for each in checks if each["cause"] and not each["consequence_of"]]
    entries = [entry for each in checks for entry in each["measurements"] if not entry["metric"].startswith("wear.")]
    figures = [(entry["metric"], round(entry["value"], 2), entry["judged"]) for entry in entries]
    said = " ".join(f"{each['message']} {each['action']}" for each in findings)
    assert run.verdict == right.verdict
    assert tuple(f"{each['outcome']} {each['cause']} {each['component']}" for each in findings) == right.findings
    assert [words for words in right.says if words not in said] == []
    assert next(iter(figures), None) == right.figure


def test_a_slow_gpu_warns_without_a_sku(reported):
    findings = recognised(reported / "nvb-one-slow-gpu.txt").findings

    assert [(check.outcome, check.component) for check in findings] == [("warning", "gpu0")]
