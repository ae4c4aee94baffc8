"""Finding the runs below a tiny folder, and checking each against its seal."""

import os
import shutil

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.fleet import Attempt, Fleet, FleetNode
from pytest_gpuaccept.record.model import EarlierRun, Effort, Rejudged
from pytest_gpuaccept.runs.reading import read_run, run_of, runs_at, search, stored_plan, stored_sku
from tests.helpers.built_runs import (
    ASIDE,
    ASIDE_LATER,
    COPY,
    OTHER_SKU,
    RATE,
    check,
    day,
    digest_of,
    failed,
    node,
    put,
    record,
    says,
    sealed,
    stored,
)

PASS, PLAN = check(COPY), "name: brief\nchecks: [burn_in]\nmin_time: 7 s\nburn_in: 60 s"
RECORD = "nodes/n1/result.json"


def damages(top, archived=()):
    """The folder of each run, and how its damage begins."""
    found = search(top)
    found.archived = archived
    return sorted((str(each.path.parent.relative_to(top)), (each.damage or "")[:21]) for each in found.runs())


def test_the_first_records_had_no_copy_of_their_sku_and_plan(tmp_path):
    assert (stored_sku(tmp_path), stored_plan(tmp_path)) == (None, None)


@pytest.mark.parametrize(
    ("plan", "copy", "burn_in_s", "has_own_time"),
    [
        ("mine", PLAN, 60, True),
        ("burn-in", PLAN, 60, False),
        ("burn-in", "[", 1800, False),
        ("quick", PLAN, 1800, False),
    ],
)
def test_an_old_record_has_the_effort_of_its_plan(tmp_path, plan, copy, burn_in_s, has_own_time):
    put(tmp_path / "resolved-plan.yaml", copy)

    effort = run_of(record(plan=plan, plan_sha256="", effort=None), tmp_path / "result.json").record.effort

    assert (effort.burn_in_s, effort.min_time_s == 7) == (burn_in_s, has_own_time)


def test_the_effort_is_known_by_the_digest_of_a_plan_that_was_read_before(tmp_path):
    old, file = record(plan_sha256=str(tmp_path), effort=None), tmp_path / "result.json"
    assert run_of(old, file).record.effort is None
    copy = put(tmp_path / "resolved-plan.yaml", PLAN)
    assert run_of(record(), file).record.effort == Effort()
    run_of(old, file)
    copy.unlink()

    assert (run_of(old, file).record.effort.min_time_s, old.effort) == (7, None)


def test_a_run_has_its_fleets_findings_apart_and_names_those_before_it(tmp_path):
    names = {"follows": ["1"], "attempts": [EarlierRun(day(1), "rejected", "2")]}
    whole = record(PASS, failed(RATE, of_fleet=True), rejudged=Rejudged("3", "accepted", OTHER_SKU, ""), **names)

    found = run_of(whole, tmp_path / "result.json")

    assert (found.record.verdict, found.measured, list(found.follows)) == ("accepted", {COPY}, ["1", "2", "3"])
    assert [each.id for each in found.with_others] == [RATE]


@pytest.mark.parametrize(
    ("true", "stated", "why", "is_whole"),
    [
        (record(PASS), "accepted", None, True),
        (record(failed()), "rejected", None, True),
        (record(PASS), "incomplete", None, False),
        (record(PASS), "partial", None, False),
        (record(PASS, partial=["one GPU"]), "incomplete", None, False),
        (record(PASS, partial=["one GPU"]), "accepted", "it says accepted, where its checks say partial", False),
        (record(failed()), "incomplete", "where its checks say rejected", False),
        (record(PASS), "rejected", "where its checks say accepted", False),
    ],
)
def test_a_verdict_must_follow_from_the_checks(tmp_path, true, stated, why, is_whole):
    found = read_run(put(tmp_path / "result.json", replace(true, verdict=stated)))

    assert says(found.damage, why) and found.is_whole is is_whole


@pytest.mark.parametrize(
    ("made", "why"), [(record(PASS), "its seal"), (record(PASS, partial=["one"]), "its seal"), (record(failed()), None)]
)
def test_only_a_pass_needs_its_seal(tmp_path, made, why):
    put(tmp_path / "SHA256SUMS")
    found = read_run(put(tmp_path / "result.json", made))

    assert says(found.damage, why) and not found.is_sealed


def test_a_sealed_run(tmp_path):
    earlier, seen = stored(tmp_path / ASIDE, failed()), []
    file = stored(tmp_path, PASS, check("pcie.link[gpu0]"), failed(RATE), node=node("n\x1b"))
    sealed(tmp_path)

    found = read_run(file, seen.append)

    assert (found.is_sealed, found.sha256, found.passed, seen) == (True, digest_of(file), {"pcie": 2}, [found])
    assert found.follows == {digest_of(earlier): f"{ASIDE}/result.json"} and found.host.isprintable()
    assert "changed after its run was sealed" in read_run(stored(tmp_path, failed())).damage
    assert read_run(put(file, "{")).damage


def test_what_lies_below_a_folder(tmp_path):
    files = ["a/result.json", "a/evidence/result.json", "a/given/result.json", "a/SHA256SUMS", "b/report.html"]
    files += ["b/resolved-sku.yaml", "c/SHA256SUMS", "c/old.tgz", "d/tasks/result.json", "d/given/result.json"]
    journals = ["e", "d", f"d/{ASIDE_LATER}", f"d/{ASIDE_LATER}/below"]
    for age, name in enumerate([*files, *(f"{each}/fleet-run.json" for each in journals), "f/nodes/a", "f/tasks/a"]):
        os.utime(put(tmp_path / name), (age, age))
    put(tmp_path / "d/SHA256SUMS", f"{'a' * 64}  {ASIDE}/fleet-run.json\n")

    found = search(tmp_path)

    def names(paths):
        return [str(each.relative_to(tmp_path)) for each in paths]

    assert names(found.records) == ["a/result.json", "a/given/result.json"]
    assert (names(found.emptied), names(found.seals)) == (["b/result.json"], ["c", "d"])
    assert (names(found.archives), names(found.journals)) == (["c/old.tgz"], ["f", "e", "d"])
    assert names(found.moved_aside) == [f"d/{ASIDE}", f"d/{ASIDE_LATER}"]
    assert search(old := tmp_path / "d" / ASIDE_LATER).journals == [old, old / "below"]


@pytest.mark.parametrize(
    ("name", "target", "may_hide"),
    [
        ("latest", "own", False),
        ("a", "../outside", True),
        ("a", "nothing", True),
        ("a", "../outside/file", False),
        ("result.json", "nothing", False),
    ],
)
def test_a_link_that_may_hide_a_run(tmp_path, name, target, may_hide):
    put(tmp_path / "outside/file")
    put(tmp_path / "top/own/file")
    (link := tmp_path / "top" / name).symlink_to(target)

    assert search(tmp_path / "top").links == [link] * may_hide


def test_a_nodes_own_runs(tmp_path):
    own = [stored(tmp_path), stored(tmp_path / ASIDE)]
    stored(tmp_path / "below")
    copy = put(tmp_path / "copy.json", record())

    for given, paths in ((tmp_path, own), (own[0], own), (copy, [copy])):
        assert [each.path for each in runs_at(given)] == paths
    with pytest.raises(BadInput, match="is not a folder"):
        search(copy)


@pytest.mark.parametrize(
    ("latest", "is_archived", "why"), [(PASS, False, "its seal lists an ear"), (PASS, True, ""), (failed(), False, "")]
)
def test_a_pass_needs_the_attempts_before_it(tmp_path, latest, is_archived, why):
    digest = digest_of(stored(tmp_path / ASIDE, failed(RATE)))
    stored(tmp_path, latest)
    shutil.rmtree(sealed(tmp_path) / ASIDE)

    assert damages(tmp_path, archived=[digest] * is_archived) == [(".", why)]


def test_a_run_that_is_only_named_may_lie_elsewhere(tmp_path):
    stored(tmp_path, PASS, follows=["unknown"])

    assert damages(tmp_path) == [(".", "")]


def test_attempts_that_were_moved_aside_show_one_lost_record(tmp_path):
    for name in (ASIDE, ASIDE_LATER):
        stored(tmp_path / name, failed())

    *_, lost = runs = search(tmp_path).runs()

    assert (len(runs), lost.path, lost.record.verdict, lost.checks) == (3, tmp_path / "result.json", "incomplete", [])


def test_an_old_fleet_runs_nodes_are_history(tmp_path):
    put(tmp_path / ASIDE / "fleet-run.json")
    stored(tmp_path / ASIDE / "nodes/n1", PASS)
    stored(tmp_path / "nodes/n2", PASS)

    assert [(each.is_history, each.damage) for each in search(tmp_path).runs()] == [(True, None), (False, None)]


@pytest.mark.parametrize("is_simulated", [False, True])
@pytest.mark.parametrize(
    ("junit", "plan", "sku"),
    [("", "brief", "ours"), ('<property name="plan" value="p"/><property name="sku.sha256" value="1"/>', "p", "none")],
)
def test_the_copies_complete_what_is_known_of_a_lost_record(tmp_path, is_simulated, junit, plan, sku):
    put(tmp_path / "resolved-plan.yaml", PLAN)
    put(tmp_path / "resolved-sku.yaml", "name: ours")
    put(tmp_path / "junit.xml", junit)
    put(tmp_path / "evidence" / ("SIMULATED.txt" if is_simulated else "log"))

    (lost,) = search(tmp_path).runs()

    assert (lost.damage, lost.record.simulated, lost.record.effort.min_time_s) == ("it is missing", is_simulated, 7)
    assert (lost.record.plan, lost.record.sku.name, lost.record.sku.named) == (plan, sku, sku == "ours")


def reported(top, verdict="rejected"):
    file = stored(top / "nodes/n1", failed())
    entry = FleetNode(hostname="n1", verdict=verdict, attempts=[Attempt(day(1), verdict, RECORD)])
    put(top / "fleet.json", Fleet(nodes=[entry]))
    sealed(top)
    return file


WHOLE, LOST = ("nodes/n1", ""), ("nodes/n1", "it is missing or was ")


@pytest.mark.parametrize(
    ("verdict", "now", "found"),
    [
        ("rejected", record(failed()), [WHOLE]),
        ("rejected", None, [LOST]),
        ("accepted", None, [LOST]),
        ("rejected", record(PASS), [WHOLE, LOST]),
        ("incomplete", record(PASS), [WHOLE]),
        ("rejected", replace(record(PASS), verdict="rejected"), [("nodes/n1", "it says rejected, whe")]),
    ],
)
def test_a_record_that_a_report_has_sealed(tmp_path, verdict, now, found):
    (file := reported(tmp_path, verdict)).unlink()
    if now:
        put(file, now)

    assert damages(tmp_path) == found


def test_a_record_that_its_fleet_has_amended_is_not_lost(tmp_path):
    put(file := reported(tmp_path), record(failed(), replaces=[digest_of(file)]))

    assert damages(tmp_path) == [WHOLE]


@pytest.mark.parametrize(("has_journal", "is_replaced"), [(True, True), (False, True), (True, False)])
def test_a_fleets_retest_follows_the_record_that_an_old_report_lists(tmp_path, has_journal, is_replaced):
    digest = digest_of(file := reported(tmp_path))
    for aside in (ASIDE, ASIDE_LATER):
        for name in ("fleet.json", "SHA256SUMS"):
            put(tmp_path / aside / name, (tmp_path / name).read_text())
    (tmp_path / "SHA256SUMS").unlink()
    file.unlink()
    if has_journal:
        put(tmp_path / "fleet-run.json")
    if is_replaced:
        put(file, record(PASS))

    *whole, lost = search(tmp_path).runs()

    follows = has_journal and is_replaced
    assert (lost.path, lost.sha256) == (file, digest if follows else None)
    assert [list(each.follows) for each in whole] == [[digest] * follows] * is_replaced


@pytest.mark.parametrize(
    ("unfinished", "copy", "is_elsewhere", "count"),
    [
        ("killed", record(failed()), False, 2),
        ("killed", record(failed()), True, 2),
        ("killed", "{", False, 1),
        (None, record(failed()), False, 1),
    ],
)
def test_a_retest_that_was_killed_has_a_copy_of_the_record_before_it(tmp_path, unfinished, copy, is_elsewhere, count):
    stored(tmp_path, unfinished=unfinished, attempts=[EarlierRun(day(1), "rejected", "0")])
    put(tmp_path / "evidence/attempt-1.json", copy)
    if is_elsewhere:
        put(tmp_path / ASIDE / "result.json", copy)

    assert [each.damage for each in search(tmp_path).runs()] == [None] * count


def test_a_hosts_real_runs_come_last_and_are_cut_down(tmp_path):
    stored(tmp_path / "a", check(COPY, message="Fast."), on=2)
    stored(tmp_path / "b", on=1)
    stored(tmp_path / "c", on=3, simulated=True)
    stored(tmp_path / "d", node=node("n2"))

    found = search(tmp_path).by_host()

    assert {host: "".join(each.path.parent.name for each in found[host]) for host in found} == {"n1": "cba", "n2": "d"}
    assert found["n1"][-1].checks == [PASS]
    assert search(tmp_path).by_host(lambda _: None)["n1"][-1].checks[0].message == "Fast."
