"""Failures over time, parts that move, and nodes that nobody tests."""

import csv
import json
import time
from datetime import date

import pytest

from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.record.model import Boot
from tests.helpers.histories import failing, repaired, with_gpu, write_sealed


def only_a_look(record):
    record.plan, record.plan_sha256 = "quick", "quick"
    record.checks = [check for check in record.checks if check.id.startswith(("inventory.", "health.pcie_width"))]


def unreadable(record):
    record.checks[0].outcome, record.checks[0].cause = "error", "setup"


STEPS = {".": [], "F": [failing()], "R": [repaired("Reseated gpu3")], "q": [only_a_look], "e": [unreadable], " ": None}


@pytest.mark.parametrize(
    ("story", "kind", "verdict"),
    [
        (".F.....", None, "accepted"),
        (".FR....", None, "accepted"),
        ("FFFR...", None, "accepted"),
        ("F.......F.", None, "accepted"),
        ("F.F.F..............", None, "accepted"),
        (".....F", "failing", "rejected"),
        ("..Fq", "failing", "incomplete"),
        ("..FqF", "failing", "rejected"),
        ("..F.F.", "repeated failures", "accepted"),
        ("F.....F.....F", "repeated failures", "rejected"),
        ("..FFF", "repeated failures", "rejected"),
        (".FR.F", "failed after repair", "rejected"),
        ("FR........F", "failing", "rejected"),
        ("..e.", None, "accepted"),
        ("...e", "no result", "incomplete"),
        ("...  ", None, "accepted"),
        ("...     ", "not tested", "accepted"),
        ("...qqqqq", "not tested", "accepted"),
    ],
)
def test_a_nodes_story(weeks, history, story, kind, verdict):
    """A letter for each week: F fails, R is repaired, q gets only a look, e errs, and a blank is left out."""
    weeks(len(story)).fill(["n1", "n2"], lambda host, week: STEPS[story[week]] if host == "n1" else [])
    found = history()
    assert found["named"] - {("declining", "n1")} == ({(kind, "n1")} if kind else set())
    assert found["verdicts"] == {"n1": verdict, "n2": "accepted"}
    assert found["exit_code"] == (kind not in (None, "not tested"))


def test_a_history_that_nobody_adds_to_says_so_once(weeks, history):
    weeks(12).fill(["n1", "n2"], lambda _, week: [] if week < 4 else None)
    found = history()
    assert (found["named"], found["exit_code"]) == ({("not tested",)}, 0)
    assert "No node has been tested for 56 days" in found["output"]


def parts(workspace, **wanted):
    with (workspace.path / "out/parts.csv").open(newline="") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def moving(*in_week_one):
    """n1's gpu3 is replaced in week 2, and is n2's gpu5 from week 3."""

    def change(host, week):
        if host == "n2":
            return [week >= 3 and with_gpu("gpu5", "n1-gpu3")]
        return in_week_one if week == 1 else [week >= 2 and with_gpu("gpu3", "new")]

    return change


def lost(record):
    failing("health.pcie_width[gpu3]")(record)
    gpu = record.node.gpus[3]
    gpu.state, gpu.serial, gpu.uuid, gpu.product = "lost", None, None, None


@pytest.mark.parametrize("failure", [failing(), lost])
def test_a_rejected_gpu_that_came_back_elsewhere_is_named(workspace, weeks, history, failure):
    weeks(5).fill(["n1", "n2"], moving(failure))
    [item] = history()["attention"]
    assert (item["kind"], item["hosts"], item["worse"]) == ("returned part", ["n2"], True)
    assert item["parts"] == [{"component": "gpu5", "serial": "n1-gpu3"}]
    stays = [(row["host"], row["slot"], row["status"]) for row in parts(workspace, serial="n1-gpu3")]
    assert stays == [("n1", "4", "removed"), ("n2", "6", "present")]


@pytest.mark.parametrize("week_one", [[], [failing(cause="image")], [failing("gpu.memory_bandwidth[gpu4]")]])
def test_a_gpu_that_was_not_to_blame_may_move(weeks, history, week_one):
    weeks(5).fill(["n1", "n2"], moving(*week_one))
    found = history()
    assert found["attention"] == []
    assert "came from n1 gpu3" in json.dumps(found["nodes"][1]["events"])


def test_a_serial_that_every_node_has_names_no_part(weeks, history):
    weeks(4).fill(["n1", "n2"], lambda host, week: [with_gpu("gpu3", "same"), (host, week) == ("n1", 0) and failing()])
    assert history()["attention"] == []


def test_a_machine_under_a_new_name_is_not_overdue_under_the_old(weeks, history):
    def renamed(record):
        record.node.hostname = "b1"

    weeks(10).fill(["a1"], lambda _, week: [week > 2 and renamed])
    found = history()
    assert (found["attention"], list(found["verdicts"])) == ([], ["a1", "b1"])


def test_disks_that_the_kernel_renumbers_have_not_moved(workspace, weeks, history):
    def renumbered(record):
        first, second = record.node.disks[:2]
        first.serial, second.serial = second.serial, first.serial

    weeks(4).fill(["n1"], lambda _, week: [week % 2 and renumbered])
    assert history()["nodes"][0]["events"] == []
    assert {row["status"] for row in parts(workspace, kind="nvme")} == {"present"}
    assert len(parts(workspace, kind="nvme")) == 10


def test_the_asset_list_has_every_part_with_its_latest_firmware(workspace, weeks, history):
    def flashed(record):
        record.node.gpus[0].vbios = "96.00.99"

    (made := weeks(3)).fill(["n1"], lambda _, week: [week == 2 and flashed])
    history()
    [gpu] = parts(workspace, serial="n1-gpu0")
    assert list(gpu)[:7] == ["host", "slot", "model", "serial", "firmware", "first_seen", "last_seen"]
    first, last = (made.record("n1", week).started for week in (0, 2))
    assert list(gpu.values())[:7] == ["n1", "1", "NVIDIA H100 80GB HBM3", "n1-gpu0", "96.00.99", first, last]
    assert {row["kind"] for row in parts(workspace)} == {"node", "board", "gpu", "nic", "cable", "nvme"}


def test_real_runs_in_separate_folders_stand_as_in_one(workspace, history):
    workspace.run("results/a", "slow-gpu-memory")
    workspace.run("results/b", plan="host.yaml")
    assert history()["verdicts"] == {"simulated-node": "incomplete"}
    workspace.run("results/c", "", "--gpuaccept-repaired=Reseated")
    found = history()
    assert (found["verdicts"], found["attention"]) == ({"simulated-node": "accepted"}, [])
    assert [event["kind"] for event in found["nodes"][0]["events"]] == ["failure", "repair"]


def test_a_waiver_covers_a_failure_only_until_it_expires(workspace, history, monkeypatch):
    done = workspace.run("results/a", "slow-gpu-memory", workspace.waivers(check="gpu.memory_bandwidth*"))
    assert (done.code, history()["exit_code"]) == (0, 0)
    monkeypatch.setattr("pytest_gpuaccept.judge.waivers.today", lambda: date(3000, 1, 1))
    assert history()["named"] == {("failing", "simulated-node")}


def test_a_clock_that_jumped_does_not_put_a_failure_before_the_pass_that_it_follows(weeks, history):
    made = weeks(3)
    passed = (made.run("n1", 2) / "SHA256SUMS").read_text().split()[0]
    made.run("n1", 0, failing(), lambda record: record.follows.append(passed))
    assert history()["verdicts"] == {"n1": "rejected"}


def test_a_pass_from_the_future_lifts_nothing_and_makes_no_node_overdue(weeks, history):
    (made := weeks(3)).fill(["n1", "n2"], lambda host, week: [(host, week) == ("n1", 2) and failing()])
    made.run("n1", 500)
    found = history()
    assert found["named"] == {("failing", "n1")}
    assert [each["kind"] for each in found["problems"]] == ["wrong clock"]


def test_a_failure_from_the_future_is_lifted_by_the_next_pass(weeks, history):
    (made := weeks(1)).run("n1", 500, failing())
    assert history()["verdicts"] == {"n1": "rejected"}
    made.run("n1", 0, lambda record: setattr(record, "started", utc(time.time() + 5)))
    found = history()
    assert (found["verdicts"], [each["kind"] for each in found["problems"]]) == ({"n1": "accepted"}, ["wrong clock"])


def test_a_run_from_long_before_all_others_is_listed(weeks, history):
    (made := weeks(3)).fill(["n1"])
    made.run("n1", -300, failing())
    assert [each["kind"] for each in history()["problems"]] == ["wrong clock"]


def test_the_failure_of_a_node_that_was_left_drained_stays_listed(weeks, history):
    weeks(16).fill(["n1", "n2"], lambda host, week: [] if host == "n2" else [failing()] if week == 0 else None)
    found = history()
    assert (found["named"], found["exit_code"]) == ({("failing", "n1"), ("not tested", "n1")}, 0)


def test_a_short_name_and_its_long_form_are_one_node_but_two_domains_are_two(weeks, history):
    def in_domain(domain):
        return lambda record: setattr(record.node, "hostname", f"{record.node.hostname[:2]}.{domain}")

    weeks(3).fill(["n1"], lambda _, week: [in_domain("a.example") if week else failing()])
    weeks(1).fill(["n2a", "n2b"], lambda host, _: [in_domain(f"{host[2]}.example")])
    found = history()
    assert (found["attention"], list(found["verdicts"])) == ([], ["n1.a.example", "n2.a.example", "n2.b.example"])


def test_a_trial_rejudgement_is_no_run(workspace, history):
    workspace.run("results/a")
    tight = workspace.write("tight.yaml", "extends: azure-nd96asr-v4\nlimits: {pcie.h2d: {min: 28 GB/s}}\n")
    assert workspace.cli("verify", "results/a", "--rejudge", tight, "--out", "results/trial").code == 1
    found = history()
    assert (found["runs"], found["exit_code"], [each["kind"] for each in found["problems"]]) == (1, 0, ["left out"])


def test_uptimes_order_only_the_runs_of_one_day(weeks, history):
    def up_for(seconds):
        return lambda record: setattr(record, "boot", Boot("of a snapshot", seconds))

    (made := weeks(2)).run("n1", 0, up_for(90), failing())
    made.run("n1", 1, up_for(80))
    assert history()["verdicts"] == {"n1": "accepted"}
    write_sealed(made.record("n1", 1, up_for(85), failing()), made.top / "again")
    write_sealed(made.record("n1", 1, up_for(86)), made.top / "and-again")
    assert history()["verdicts"] == {"n1": "accepted"}
