"""The folders of real fleet runs."""

import shutil
import time

import pytest

from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.fleet.launchers import direct
from tests.helpers.cloned_runs import A100, answering_with_clones, simulated_run


@pytest.fixture(scope="module")
def a100(tmp_path_factory):
    (plan := (top := tmp_path_factory.mktemp("fleet")) / "plan.yaml").write_text("checks: [matmul.rate]\n")
    return simulated_run(top / "original", A100, plan), plan


def damaged(found):
    """These nodes' answers are clones, which have no seals of their own."""
    return [each["hostname"] for each in found["problems"] if each["kind"] == "damaged"]


@pytest.fixture
def run_fleet(workspace, monkeypatch, a100):
    def run(out, slow=None, nodes=6, more=("--fabric=off",), misdated=None):
        def change(record):
            for _, entry in record.measurements if record.node.hostname == slow else ():
                entry.value *= 0.7
            record.started = "2020-01-01T00:00:00Z" if record.node.hostname == misdated else utc()

        monkeypatch.setattr(direct, "Local", answering_with_clones(a100[0], change))
        options = [f"--hosts=n[1-{nodes}]", f"--simulate={A100}", f"--plan={a100[1]}", f"--out={out}", *more]
        done = workspace.cli("fleet", "run", *options)
        assert done.code in (0, 1), done.output
        return done.code

    return run


def test_what_only_the_fleet_found_stands_until_a_later_fleet_run_compares_again(run_fleet, history):
    assert run_fleet("results/1", "n2", 8) == 1
    found = history()
    assert found["named"] == {("failing", "n2")}
    assert "fleet.speed[node]" in found["output"]
    assert run_fleet("results/few", "n2", 3) == 0
    assert history()["verdicts"]["n2"] == "incomplete"
    assert run_fleet("results/2", None, 8) == 0
    found = history()
    assert (found["attention"], damaged(found), found["runs"]) == ([], [], 19)


def test_runs_into_one_folder_are_taken_once_and_outlast_its_archiving(workspace, run_fleet, history):
    for week in (1, 2):
        run_fleet("results")
        assert history("results", "--db=h.db")["runs"] == 6 * week
    for folder in (workspace.path / "results").glob("earlier-*"):
        shutil.rmtree(folder)
    found = history("results", "--db=h.db")
    assert (found["runs"], damaged(found), found["attention"]) == (12, [], [])
    assert set(damaged(history())) == {None, "n1", "n2", "n3", "n4", "n5", "n6"}


def test_a_copy_of_a_nodes_folder_is_the_same_run(workspace, run_fleet, history):
    run_fleet("results/1", "n2", 8)
    shutil.copytree(workspace.path / "results/1/nodes/n2", workspace.path / "results/copy")
    found = history()
    assert (found["runs"], found["verdicts"]["n2"]) == (8, "rejected")


def test_a_changed_journal_and_a_lost_node_are_listed(workspace, run_fleet, history):
    run_fleet("results/1")
    with (workspace.path / "results/1/fleet-run.json").open("a") as journal:
        journal.write(" ")
    shutil.rmtree(workspace.path / "results/1/nodes/n4")
    found = history()
    assert damaged(found) == [None, "n4"]
    assert (found["named"], found["exit_code"]) == ({("no result", "n4")}, 1)


@pytest.mark.slow
def test_a_rehearsal_with_a_dead_node_and_a_slow_fabric(workspace, history, a100):
    options = ["--hosts=n[1-4]", f"--simulate={A100}", f"--plan={a100[1]}", "--fabric=pairs"]
    workspace.cli("fleet", "run", *options, "--out=results/1", "--fault=n2:slow-fabric", "--fault=n3:dead")
    assert history()["named"] == {("failing", "n2"), ("no result", "n3")}
    workspace.cli("fleet", "run", *options, "--out=results/2")
    found = history()
    assert (found["attention"], set(found["verdicts"].values())) == ([], {"accepted"})


def test_a_failed_link_stands_until_a_later_fleet_run_passes_it(workspace, run_fleet, history):
    assert run_fleet("results/1", nodes=4, more=["--fabric=all-pairs", "--fault=n2+n3:slow-link"]) == 1
    assert history("results", "--db=h.db")["named"] == {("between nodes", "n2", "n3")}
    shutil.rmtree(workspace.path / "results/1")
    time.sleep(1)  # Runs are dated to the second.
    assert run_fleet("results/2", nodes=4) == 0
    assert history("results", "--db=h.db")["exit_code"] == 1
    assert run_fleet("results/3", nodes=4, more=["--fabric=all-pairs"]) == 0
    assert history("results", "--db=h.db")["attention"] == []


def test_a_link_that_was_repaired_or_waived_needs_no_attention(workspace, run_fleet, history):
    faulty = ["--fabric=all-pairs", "--fault=n2+n3:slow-link"]
    run_fleet("repaired", nodes=4, more=faulty)
    assert workspace.cli("fleet", "retest", "repaired", "--repaired=n2+n3: New cable", "--fault=n2:none").code == 0
    assert history("repaired")["attention"] == []
    waivers = workspace.waivers(check="fabric.*").replace("gpuaccept-", "")
    assert run_fleet("waived", nodes=4, more=[*faulty, waivers]) == 0
    assert history("waived")["attention"] == []


def test_a_node_whose_clock_is_years_behind_is_dated_by_its_fleet(run_fleet, history):
    run_fleet("results/1", nodes=8)
    time.sleep(1)
    run_fleet("results/2", "n2", 8, misdated="n2")
    found = history()
    assert found["verdicts"]["n2"] == "rejected"
    assert [each["hostname"] for each in found["problems"] if each["kind"] == "wrong clock"] == ["n2"]
