"""`gpuaccept diff` of two fleets, and `--common`."""

import re
import shutil

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.judge.changes import changes
from pytest_gpuaccept.record.identity import DiskIdentity, NicIdentity, NodeIdentity
from pytest_gpuaccept.record.model import Check, LeftOut, Measurement, Record, read_record
from pytest_gpuaccept.results.by_part import part_rows
from pytest_gpuaccept.results.diff import compare
from pytest_gpuaccept.results.shifts import Shift
from tests.helpers.cloned_runs import A100, clone
from tests.helpers.workspace import H2D


@pytest.fixture
def fleet(original, tmp_path):
    def write(name, change=lambda host, record: None, hosts=("n1", "n2", "n3", "n4")):
        for host in hosts:
            clone(original(A100, "standard"), tmp_path / name / host, host, lambda r, host=host: change(host, r))

    write("a")
    return write


def slow_down(record, metric, share, part=None):
    for check, entry in record.measurements:
        if entry.metric == metric and part in (None, check.component):
            entry.value, entry.samples = entry.value * share, [sample * share for sample in entry.samples]


def sections(output):
    parts = (part.splitlines() for part in output.split("\n\n"))
    return {title: [" ".join(line.split()) for line in lines] for title, *lines in parts}


@pytest.fixture
def drifted(fleet, tmp_path):
    serials = {host: read_record(tmp_path / "a" / host / "result.json").node.gpus[0].serial for host in ("n1", "n2")}

    def change(host, record):
        record.node.software["driver"] = "999.1"
        slow_down(record, "matmul.bf16", 0.92)
        if host in serials:
            record.node.gpus[0].serial = serials["n2" if host == "n1" else "n1"]
        if host == "n3":
            record.node.bios_version, record.node.nics[1].guid = "<b>2.0", "new-guid"
            slow_down(record, "pcie.h2d", 0.7, "gpu5")

    fleet("b", change)


def test_drift_tells_the_fleets_changes_from_a_nodes_and_names_swaps_and_slower_parts(drifted, cli):
    done = cli("diff", "a", "b")
    found = sections(done.output)

    assert done.code == 1 and "4 of 4 nodes worse, 3 parts swapped" in done.output.splitlines()[-1]
    assert found["Changed everywhere"] == ["driver 580.105.08 -> 999.1 all 4 nodes"]
    assert found["Changed on single nodes"] == ["BIOS 1.4.2 -> <b>2.0 n3"]
    swaps = [re.sub(r" \S+ -> \S+", "", line) for line in found["Swapped parts"]]
    assert swaps == ["n1 gpu0 serial it was in n2 gpu0", "n2 gpu0 serial it was in n1 gpu0", "n3 mlx5_ib1 GUID"]
    slower = [re.sub(r" \S+ -> \S+ \S+", "", line) for line in found["Slower"]]
    assert slower == ["pcie.h2d -30.0% n3: gpu5", "matmul.bf16 -8.0% all 4 nodes: gpu[0-7]"]
    assert cli("diff", "b", "a").code == 0 == cli("diff", "a", "b", "--tolerance=35").code


@pytest.mark.service
def test_the_page_shows_the_same_and_keeps_a_nodes_text_as_text(drifted, cli, chromium):
    with chromium(cli("diff", "a", "b", "--out=out").folder / "drift.html") as page:
        assert page.inner_text("h1") == "REGRESSION (SIMULATED)"
        assert page.locator("td", has_text="1.4.2 → <b>2.0").count() == 1
        assert page.locator("h2").all_inner_texts()[1:3] == ["Slower", "Changed everywhere"]


def test_one_slow_gpu_is_one_row_and_every_figure_can_be_reached(fleet, cli, tmp_path):
    node = read_record(tmp_path / "a/n1/result.json")
    of_gpu = sorted({entry.metric for _, entry in node.measurements if entry.metric.startswith(("matmul.", "pcie."))})
    of_memory = ("stream.numa.triad", "stream.numa.copy", "stream.triad")

    def change(host, record):
        for metric in of_gpu if host == "n2" else ():
            slow_down(record, metric, 0.5 if metric.startswith("matmul.") else 0.8, "gpu3")
        for metric in of_memory if host == "n4" else ():
            slow_down(record, metric, 0.7, "numa1" if "numa" in metric else "node")

    fleet("b", change)
    rows = [re.sub(r" \S+ -> \S+ \S+", "", row) for row in sections(cli("diff", "a", "b", "--out=o").output)["Slower"]]

    assert len(of_gpu) > 10 and rows == [
        f"matmul.bf16 -50.0% n2: gpu3, and {len(of_gpu) - 1} more figures of matmul, pcie",
        "stream.numa.triad -30.0% n4: numa1, and 2 more figures of stream",
    ]
    every = sections(cli("diff", "a", "b", "-v").output)["Slower"]
    assert sorted(row.split()[0] for row in every) == sorted([*of_gpu, *of_memory])
    assert all(f"<b>{row.split()[0]}</b>" in (tmp_path / "o/drift.html").read_text() for row in every[1:-3])
    short, whole = (cli("diff", "a/n2", "b/n2", *more).output.count("WORSE") for more in ((), ("-v",)))
    assert (short, whole) == (1, len(of_gpu))


def test_a_small_change_of_a_part_hides_no_large_one_of_the_node_and_no_link_hides_another():
    def shift(check_id, component, metric, after):
        before, now = (Measurement(metric, value, "GB/s") for value in (100, after))
        return Shift(Check(check_id, component, "passed"), before, now, "worse")

    shifts = [
        ("n1", shift("stream.numa[numa1]", "numa1", "stream.numa.triad", 80)),
        ("n1", shift("stream.node[node]", "node", "stream.triad", 40)),
        ("", shift("fabric.allreduce[n1+n2]", "fleet", "fabric.allreduce.busbw", 50)),
        ("", shift("fabric.allreduce[n3+n4]", "fleet", "fabric.allreduce.busbw", 70)),
    ]

    assert [row.lead.change for row in part_rows(shifts)] == ["-60.0%", "-50.0%", "-30.0%", "-20.0%"]


def test_a_node_without_a_result_is_a_regression_and_a_new_one_is_not(fleet, cli, tmp_path):
    fleet("b", hosts=("n1", "n2", "n3", "n4", "n5"))
    done = cli("diff", "a", "b")
    assert done.code == 0 and "Only in B, so not compared: n5." in done.output and len(done.output.splitlines()) == 5

    shutil.rmtree(tmp_path / "b/n1")
    (tmp_path / "b/n2/result.json").write_text("{")
    done = cli("diff", "a", "b", "--common")
    assert done.code == 1 and sections(done.output)["Missing or incomplete"] == ["n[1-2] no result in B"]


def test_what_cannot_be_compared_is_refused(fleet, cli):
    fleet("b", hosts=["other"])
    refused = {
        ("a", "b"): "matched by name",
        ("a", "a/n1"): "both",
        ("a", "a", "--out=a/page"): "is within a",
        ("a/n1", "a/n2", "--out=out"): "single nodes",
    }
    for arguments, says in refused.items():
        assert (done := cli("diff", *arguments)).code == 4 and says in done.output


def test_a_smaller_plan_is_held_against_a_larger_one_only_on_request(fleet, cli):
    def smaller(host, record):
        record.plan, record.checks = "monthly", [check for check in record.checks if "matmul" not in check.id]

    fleet("b", smaller)
    for a, b in (("a", "b"), ("a/n1", "b/n1")):
        assert (done := cli("diff", a, b)).code == 1 and "Add --common" in done.output
        assert (done := cli("diff", a, b, "--common")).code == 0 and "matmul.rate" in done.output


def copies(part, value=20.0, outcome="passed", **details):
    entry = Measurement("pcie.h2d", value, "GB/s", details=details)
    return Check(f"pcie.host_to_device[{part}]", part, outcome, measurements=[entry])


@pytest.mark.parametrize(
    ("checks", "left_out", "is_regression"),
    [
        ([], [], False),
        ([], [LeftOut(H2D, "-k", by_user=True)], False),
        ([], [LeftOut(H2D, "an ini file", by_user=False)], True),
        ([copies("gpu0")], [], True),
        ([copies("gpu3", 10)], [], True),
        ([copies("gpu3", 10, size_bytes=1)], [], False),
        ([copies("gpu3", 10, transport="TCP")], [], True),
        ([Check(H2D, "gpu3", "warning", not_examined=True)], [], True),
        ([Check("disk.rate[node]", "node", "failed")], [], True),
    ],
)
def test_common_hides_only_what_the_second_run_was_not_meant_to_measure_alike(checks, left_out, is_regression):
    before = Record(node=NodeIdentity("n"), plan="full", unfinished=None, checks=[copies("gpu3")])
    after = replace(before, plan="standard", checks=checks, left_out=left_out)

    assert compare(before, after, common=True).is_regression == is_regression


@pytest.mark.parametrize(("plan", "skipped", "lost"), [("standard", 1, 0), ("delivery", 1, 1), ("standard", 2, 2)])
def test_common_leaves_out_a_variant_that_only_the_other_plan_skips(plan, skipped, lost):
    checks = [Check(f"rdma.loopback[ib0-{memory}]", "ib0", "passed") for memory in ("gpu", "host")]
    before = Record(node=NodeIdentity("n"), plan="delivery", unfinished=None, checks=checks)
    now = [replace(check, outcome="skipped") for check in checks[:skipped]] + checks[skipped:]

    assert len(compare(before, replace(before, plan=plan, checks=now), common=True).lost) == lost


def test_a_serial_that_one_run_could_not_read_and_renumbered_disks_are_no_swaps():
    def node(chassis, guid, *serials):
        disks = [DiskIdentity(f"nvme{n}n1", serial=serial) for n, serial in enumerate(serials)]
        return NodeIdentity("n", chassis_serial=chassis, nics=[NicIdentity("ib0", guid=guid)], disks=disks)

    assert not changes(node(None, None, "A", "B"), node("C1", "G1", "B", "A"))
    assert list(map(str, changes(node("C1", "G1", "A", "B"), node("C2", "G2", "B", "C")))) == [
        "chassis serial changed from C1 to C2",
        "ib0's GUID changed from G1 to G2",
        "nvme1n1's serial changed from A to C",
    ]
