"""What a fleet's page, terminal and JUnit say first, and that nothing reads as passed which did not pass."""

from collections import Counter

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.fleet.assessment.verdict_line import gpus_of
from pytest_gpuaccept.record.fleet import Fleet, FleetNode, RailEnd, Soak, SoakEvent, SoakRound
from pytest_gpuaccept.record.identity import GpuIdentity, NodeIdentity
from pytest_gpuaccept.record.model import Check, LeftOut, Measurement, Record, Waived
from pytest_gpuaccept.record.verdict import verdict_words
from pytest_gpuaccept.reports import fleet_steps
from pytest_gpuaccept.reports.fleet_map import fleet_map
from pytest_gpuaccept.reports.fleet_page import render_fleet_page
from pytest_gpuaccept.reports.fleet_steps import Kind
from pytest_gpuaccept.reports.fleet_summary import summary
from tests.helpers.cloned_runs import A100, clone
from tests.helpers.fleets import judged
from tests.helpers.workspace import H2D

SLOW = Check(
    H2D, "gpu3", "failed", "hardware", "It is slow. " * 12, "Reseat it.", part="0000:13:00.0, GPU-1, serial S3"
)
MEMLOCK = Check("software.memlock[node]", "node", "failed", "image", "Too little.", "Raise it.")
WARNS = replace(SLOW, outcome="warning")
GAP = Check("dcgm.run[node]", "node", "warning", "setup", "No DCGM.", not_examined=True, needs="dcgm")
LINK = Check("fabric.link[n1+n2]", "fleet", "failed", "hardware", "The link is slow.", "Trace it.")


def fleet_of(count, *checks, **findings):
    nodes = [FleetNode(hostname=f"n{n}", verdict="accepted") for n in range(1, count + 1)]
    for node in nodes:
        node.findings = findings.get(node.hostname, [])
        outcomes = {check.outcome for check in node.findings}
        node.verdict = "rejected" if "failed" in outcomes else "incomplete" if "error" in outcomes else "accepted"
    counts = Counter(node.verdict for node in nodes)
    verdict = "rejected" if checks else next(each for each in ("rejected", "incomplete", "accepted") if counts[each])
    return Fleet(verdict=verdict, nodes=nodes, counts=counts, checks=list(checks), gpus=f"{8 * count} x H100 SXM")


def in_brief(fleet):
    return " ".join(fleet_steps.in_brief(fleet, fleet_steps.steps(fleet)).values())


def test_each_part_is_listed_once_and_only_the_hardwares_faults_are_repairs():
    ecc = replace(SLOW, id="health.ecc[gpu3]")
    rail = Check("fabric.rail[ib3]", "ib3", "failed", "hardware", part="0000:b3:00.0", of_fleet=True)
    allreduce = replace(rail, id="fabric.allreduce[node]", component="node", measurements=[Measurement("m", 1, "")])
    undecided = replace(allreduce, outcome="error")
    route = replace(LINK, id="fabric.rail_route[n6+n7-rail2]", part="n6 and n7")
    fleet = fleet_of(
        8, LINK, route, n1=[SLOW, ecc], n2=[allreduce, rail], n3=[MEMLOCK], n4=[undecided], n5=[WARNS, GAP]
    )
    fleet.nodes[1].rails = [RailEnd("ib3", cable_serial="C7")]

    found = fleet_steps.steps(fleet)

    assert [(f.hosts, f.part, f.marks[:1], f.also) for step in found[Kind.REPAIR] for f in step.faults] == [
        (["n1"], "gpu3", ["serial S3"], [ecc.id]),
        (["n2"], "ib3", ["cable C7"], []),
        (["n1", "n2"], "link", [], []),
        (["n6", "n7"], "link", [route.id], []),
    ]
    assert [step.first for step in found[Kind.WARNING]] == [WARNS]
    assert in_brief(fleet) == (
        "Repair 2 links, 1 GPU and 1 cable. Fix the image of n3 (software.memlock). Finish the tests of n4."
    )


def test_a_repair_names_the_part_as_the_nodes_page_does_and_hides_no_other_fault():
    ecc = replace(SLOW, id="fabric.soak_counters[gpu3]", of_fleet=True)
    port = Check("inventory.nic_link[ib1]", "ib1", "failed", "hardware", fault_key="ib1:link")
    uplink = Check("health.pcie_uplinks[node]", "node", "failed", "hardware", switches=("00f0:03:00.0",))
    rail = Check("fabric.rail[ib3]", "ib3", "failed", "hardware", of_fleet=True)
    sockets = Check("fabric.allreduce[node]", "node", "failed", "image", measurements=[Measurement("m", 1, "")])
    fleet = fleet_of(4, n1=[ecc], n2=[port], n3=[uplink], n4=[rail, sockets])

    parts = [fault.part for step in fleet_steps.steps(fleet)[Kind.REPAIR] for fault in step.faults]

    assert parts == ["gpu3", "ib1", "PCIe switch 00f0:03:00.0", "ib3"]
    assert in_brief(fleet) == "Repair 2 cables, 1 GPU and 1 other part. Fix the image of n4 (fabric.allreduce)."


def test_a_slow_rail_does_not_explain_a_fault_of_the_image(rehearse):
    run = rehearse(4, "n1:sockets,slow-rail=3", more=("--plan=quick", "--fabric=pairs", "--rails=all"))

    found = {check["id"]: check for check in run.fleet["nodes"][0]["findings"]}

    assert found["fabric.rail[mlx5_ib3]"]["outcome"] == "failed"
    assert "NCCL" in found["fabric.allreduce[node]"]["action"]


def test_a_gpu_has_one_name_though_an_older_record_lacks_its_model():
    old = GpuIdentity("gpu0", product="NVIDIA H100 80GB HBM3")
    records = [Record(node=NodeIdentity("n", gpus=[gpu])) for gpu in (old, replace(old, model="H100 SXM"))]

    assert gpus_of(records) == "2 x H100 SXM"


def test_an_accepted_node_that_warns_is_told_from_a_clean_one(tmp_path):
    waived = replace(SLOW, outcome="waived", waiver=Waived("On order", "Me", "2099-01-31"))
    fleet, clean = fleet_of(4, n1=[WARNS], n2=[waived], n3=[GAP]), fleet_of(2, n1=[GAP], n2=[GAP])

    assert [cell.state for cell in fleet_map(fleet).cells.values()] == ["warning", "waived", "accepted", "accepted"]
    assert (verdict_words(fleet), in_brief(fleet)) == ("ACCEPTED with 1 warning", "Read the warning on n1.")
    assert in_brief(fleet_of(2, n1=[waived])) == "Nothing to repair but what is waived."
    assert b'<header class="is-warning">' in render_fleet_page(fleet)
    assert b'<header class="is-accepted">' in render_fleet_page(clean)
    heading, gaps, *rest = summary(clean, tmp_path, 100)
    assert " ACCEPTED: 2 nodes, 16 x H100 SXM " in heading and len(rest) == 2
    assert gaps == "Not examined: DCGM's tests (on every node)."


@pytest.mark.service
def test_the_first_screen_says_what_to_do_at_any_size(chromium, tmp_path):
    for count in (2, 16, 1024):
        findings = {f"n{n}": [SLOW] for n in range(2, count + 1, 5)} | {"n1": [MEMLOCK]}
        (tmp_path / f"{count}.html").write_bytes(render_fleet_page(fleet_of(count, LINK, **findings)))

    with chromium(tmp_path / "2.html") as page:
        for count in (2, 16, 1024):
            page.goto((tmp_path / f"{count}.html").as_uri())
            assert "Fix the image of n1" in page.inner_text("header")
            assert page.inner_text("#repair .fault:has(.who)").split()[:4] == ["n2", "gpu3", "serial", "S3"]
            for width, height in ((1280, 800), (390, 844)):
                page.set_viewport_size({"width": width, "height": height})
                step = page.locator("#repair .next").first.bounding_box()
                assert page.locator(".map").bounding_box()["y"] < step["y"] < height - 40
                assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.service
def test_what_the_soak_saw_can_be_read_on_a_phone(chromium, tmp_path):
    fleet = fleet_of(2)
    event = SoakEvent("2027-01-01T06:45:43Z", 1, ["n1", "n2"], "", "failed", "The collectives stalled for 45 s.")
    fleet.soaks = [Soak(60, rounds=[SoakRound(60, 1)], events=[event])]
    (tmp_path / "fleet.html").write_bytes(render_fleet_page(fleet))

    with chromium(tmp_path / "fleet.html") as page:
        page.set_viewport_size({"width": 390, "height": 844})
        box = page.get_by_role("cell", name=event.message).bounding_box()

    assert box["width"] > 150 and box["x"] + box["width"] <= 390


def states(run):
    """By name: the tag that keeps a case from being green."""
    cases = list(run.junit.iter("testcase"))
    found = {case.get("name"): next((e.tag for e in case if e.tag != "system-out"), "green") for case in cases}
    for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        assert sum(int(suite.get(key)) for suite in run.junit) == Counter(found.values())[tag]
    assert int(run.junit.get("tests")) == len(found)
    return found


def changing(check_id, **values):
    def change(record):
        [n] = [n for n, check in enumerate(record.checks) if check.id == check_id]
        record.checks[n] = replace(record.checks[n], **values)

    return change


def test_no_case_is_green_for_what_failed_or_did_not_run(original, cli, tmp_path):
    width = "health.pcie_width[gpu3]"

    def following(record):
        changing(width, outcome="failed", cause="hardware")(record)
        changing(H2D, outcome="failed", cause="hardware", consequence_of=width)(record)

    def leaving_out(record):
        record.checks = [check for check in record.checks if check.id != H2D]
        record.left_out = [LeftOut(H2D, "-k", by_user=True)]

    changes = {
        "n1": changing(H2D, outcome="failed", cause="hardware"),
        "n2": following,
        "n3": leaving_out,
        "n4": changing(H2D, outcome="warning", cause="setup", not_examined=True),
        "n5": lambda record: setattr(record, "unfinished", "it was killed"),
        "n6": changing(H2D, outcome="warning", cause="hardware"),
    }
    for host, change in changes.items():
        clone(original(A100), tmp_path / "in" / host, host, change)

    run = judged(cli("fleet", "report", "in", "--out=out"))
    found = states(run)

    assert [found.get(f"{host} pcie") for host in changes] == [None, *["skipped"] * 4, "green"]
    assert [name for name, state in found.items() if state == "failure"] == [f"n1 {H2D}", f"n2 {width}"]
    assert (found["n1 matmul"], found[f"n4 {H2D}"], found["fleet verdict"]) == ("green", "skipped", "skipped")
    assert run.fleet["summary"].startswith("REJECTED (SIMULATED): 6 nodes, 48 x A100")
    assert run.fleet["summary"].endswith(" Also 1 warning.")


def test_the_ends_of_a_failed_link_have_no_green_fabric(rehearse):
    found = states(rehearse(4, "n1+n2:slow-link"))

    assert [found[f"n{n} fabric"] for n in (1, 2, 3)] == ["skipped", "skipped", "green"]


def test_a_failure_that_still_stands_is_named_with_its_own_cause(original, cli, tmp_path):
    def later(record):
        record.checks = [check for check in record.checks if check.id != H2D]

    def failing(record):
        record.started = "2026-01-01T00:00:00Z"
        changing(H2D, outcome="failed", cause="hardware", action="Reseat it.")(record)

    clone(original(A100), tmp_path / "in/first", "n1", failing)
    clone(original(A100), tmp_path / "in/second", "n1", later)

    run = judged(cli("fleet", "report", "in", "--out=out"))
    banner, _, rest = (run.folder / "fleet.html").read_text().partition("<header")[2].partition("</header>")

    assert run.code == 10 and f"Still stands from an earlier run: n1 {H2D} (hardware)." in run.fleet["summary"]
    assert f"{H2D}</b> (hardware)" in banner and "Repair 1 GPU." in banner and "Reseat it." in rest
    assert states(run)["n1 pcie"] == "skipped"
    assert f"n1: {H2D} (hardware) failed in an earlier run" in cli("verify", "out").output
