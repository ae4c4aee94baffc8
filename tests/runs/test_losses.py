"""What shows that a record or a journal was lost, and what the other files still tell."""

import os

import pytest

from pytest_gpuaccept.record.fleet import Attempt, Fleet, FleetNode
from pytest_gpuaccept.record.model import SkuIdentity
from pytest_gpuaccept.runs import losses
from tests.helpers.built_runs import ASIDE, ASIDE_LATER, day, failed, put

DIGEST, RECORD = "a" * 64, "nodes/n1/result.json"
CUT = '{"simulated": true, "started": "first", "hostname": "by-record", "plan": "full", "che'
JUNIT = """<testsuites name="gpuaccept"><testsuite timestamp="second">
<property name="hostname" value="by&amp;junit"/><property name="plan" value="quick"/>
<property name="sku" value="ours"/><property name="sku.sha256" value="sku-1"/>
<testcase classname="a" name="a.passed[node]"/>
<testcase classname="a" name="a.failed[gpu0-bf16]"> <failure message=""/></testcase>
<testcase classname="a" name="a.waived[node]"><system-out>WAIVED</system-out></testcase>
<testcase classname="a" name="a.erred[node]"><error message=""/></testcase>
<testcase classname="a" name="a.skipped[node]"><skipped message=""/></testcase>"""
FACTS = {"evidence/node.json": '{"hostname": "by-facts"}'}


def listing(*names):
    return {"SHA256SUMS": "".join(f"{DIGEST}  {name}\n" for name in names)}


def holding(folder, files):
    """All dated 1970. Returns the names in it."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        os.utime(put(folder / name, content), (0, 0))
    os.utime(folder, (0, 0))
    return {each.name for each in folder.iterdir()}


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"result.json": CUT, "junit.xml": JUNIT} | FACTS, ("by-record", "first", "full", True)),
        ({"junit.xml": JUNIT} | FACTS, ("by&junit", "second", "quick", False)),
        (FACTS, ("by-facts", "1970-01-01T00:00:00Z", "none", False)),
        ({"junit.xml": '<property name="simulated" value="true"'}, ("n1", "1970-01-01T00:00:00Z", "none", True)),
    ],
)
def test_the_best_of_the_other_files_tells(tmp_path, files, told):
    holding(folder := tmp_path / "20200101T000000Z-n1" / ASIDE, files)

    found = losses.remains_of(folder / "result.json", f"{folder}/result.json: it is cut")

    assert (found.host, found.record.started, found.record.plan, found.record.simulated) == told
    assert found.damage == "it is cut"


@pytest.mark.parametrize(
    ("junit", "sku"),
    [
        (JUNIT, SkuIdentity("ours", "sku-1", named=True)),
        (JUNIT.replace("ours", "unlisted"), SkuIdentity("unlisted", "sku-1")),
        ("", SkuIdentity()),
    ],
    ids=["named", "unlisted", "unknown"],
)
def test_the_junit_file_tells_the_sku(tmp_path, junit, sku):
    put(tmp_path / "junit.xml", junit)

    assert losses.remains_of(tmp_path / "result.json", "gone").record.sku == sku


def test_the_junit_file_tells_what_ran_and_what_failed(tmp_path):
    put(tmp_path / "junit.xml", JUNIT)

    found = losses.remains_of(tmp_path / "result.json", "gone")

    assert found.measured == {"a.passed[node]", "a.failed[gpu0-bf16]", "a.waived[node]", "a.erred[node]"}
    assert [(each.component, each.outcome, each.no_result) for each in found.checks] == [
        ("gpu0", "failed", True),
        ("node", "failed", True),
    ]


def test_a_linked_folder_tells_nothing(tmp_path):
    holding(tmp_path, FACTS)
    (tmp_path / "n1").mkdir()
    (tmp_path / "n1/evidence").symlink_to(tmp_path / "evidence")

    assert losses.remains_of(tmp_path / "n1/result.json", "gone").host == "n1"


@pytest.mark.parametrize(
    ("files", "present", "known", "is_lost"),
    [
        (listing("result.json"), [DIGEST], [], False),
        (listing("result.json"), [], [("by&junit", "second")], True),
        ({}, [], [("by&junit", "second")], False),
        ({}, [DIGEST], [("by&junit", "third")], True),
    ],
)
def test_a_record_that_lies_elsewhere_is_not_lost(tmp_path, files, present, known, is_lost):
    holding(tmp_path, files | {"junit.xml": JUNIT})

    assert bool(losses.unless_a_copy(tmp_path / "result.json", present, known)) is is_lost


@pytest.mark.parametrize(
    ("files", "held"),
    [
        ({"report.html": ""}, False),
        ({"report.html": "", "resolved-sku.yaml": ""}, True),
        ({"evidence/log": "", "resolved-plan.yaml": ""}, True),
        (listing("result.json"), True),
        (listing(RECORD), False),
        (FACTS, True),
        ({"evidence/log": ""}, False),
        ({"junit.xml": JUNIT}, True),
        ({"junit.xml": '<testsuites name="gpuaccept fleet">'}, False),
    ],
)
def test_what_shows_a_nodes_run(tmp_path, files, held):
    assert losses.held_a_node_run(tmp_path, holding(tmp_path, files)) is held


@pytest.mark.parametrize(
    ("name", "files", "held"),
    [
        ("out", {"fleet-run.json": ""}, True),
        ("out", {"nodes/a": "", "tasks/a": ""}, True),
        ("out", {"nodes/a": "", "given/a": ""}, True),
        ("out", {"nodes/a": ""}, False),
        ("out", {"tasks/a": "", "given/a": ""}, False),
        ("out", listing("fleet-run.json"), True),
        ("out", listing("below/fleet-run.json"), False),
        (ASIDE, listing("fleet-run.json"), False),
    ],
)
def test_what_shows_a_fleets_run(tmp_path, name, files, held):
    assert losses.held_a_fleet_run(tmp_path / name, holding(tmp_path / name, files)) is held


@pytest.mark.parametrize(
    ("names", "present", "in_history"),
    [
        (["fleet.json", RECORD], [], [False]),
        (["fleet.json", RECORD], [DIGEST], []),
        ([RECORD], [], []),
        (["fleet.json", "fleet-run.json", f"{ASIDE}/fleet-run.json", RECORD, f"{ASIDE}/{RECORD}"], [], [False, True]),
    ],
)
def test_a_reports_seal_shows_a_lost_record_which_counts_as_rejected(tmp_path, names, present, in_history):
    holding(tmp_path, listing(*names))

    lost = [run for _, run in losses.lost_since_sealed(tmp_path, tmp_path, present)]

    assert [each.is_history for each in lost] == in_history
    for each in lost:
        assert (each.host, each.record.verdict, each.record.started) == ("n1", "rejected", "1970-01-01T00:00:00Z")


@pytest.mark.parametrize(
    ("latest", "plan", "told"),
    [
        (RECORD, "full", ("full", "ours", 1)),
        (RECORD, None, ("none", "ours", 1)),
        ("other", "full", ("none", "none", 0)),
    ],
)
def test_the_report_has_the_terms_of_the_latest_attempt_only(tmp_path, latest, plan, told):
    keys = {"record": latest, "plan": plan, "sku": "ours", "findings": [failed()], "simulated": True}
    node = FleetNode(hostname="n1.site", verdict="accepted", attempts=[Attempt(day(2), "partial", RECORD)], **keys)
    holding(tmp_path, listing("fleet.json", RECORD) | {"fleet.json": Fleet(nodes=[node])})

    ((digest, lost),) = losses.lost_since_sealed(tmp_path, tmp_path / "home", [])

    assert (digest, lost.path, lost.host) == (DIGEST, tmp_path / "home" / RECORD, "n1.site")
    assert (lost.record.started, lost.record.verdict, lost.record.simulated) == (day(2), "partial", True)
    assert (lost.record.plan, lost.record.sku.name, len(lost.checks)) == told


@pytest.mark.parametrize(("name", "lost"), [("out", [ASIDE]), (ASIDE, [])])
def test_the_earlier_journals_that_are_gone(tmp_path, name, lost):
    listed = listing(*(f"{each}/fleet-run.json" for each in (".", ASIDE, ASIDE_LATER, "other", f"../{ASIDE}")))
    holding(tmp_path / name, listed | {f"{ASIDE_LATER}/fleet-run.json": ""})

    assert losses.lost_journals(tmp_path / name) == [tmp_path / name / each for each in lost]
