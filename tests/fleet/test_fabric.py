"""The tests between nodes, on a simulated fabric: who is named, and who is not."""

import math
import os
import random
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuaccept.fleet.running import resume
from pytest_gpuaccept.fleet.running.control import save_journal
from pytest_gpuaccept.fleet.stages.fabric import sweep_sizes
from pytest_gpuaccept.fleet.stages.locate import PairResults, Trial
from pytest_gpuaccept.runs.journal import read_journal
from pytest_gpuaccept.simulation.fleet import SimulatedFleet
from tests.helpers.cloned_runs import A100
from tests.helpers.fleets import judged

OF_FABRIC = "fabric.allreduce[node]"


def pairs_of(run):
    return [task for task in run.tasks.values() if task["kind"] == "pair"]


def located(count, bad):
    hosts, trials, rounds = list(map(str, range(count))), [], 0
    while pairs := PairResults(hosts, trials).next_round():
        assert len({host for pair in pairs for host in pair}) == 2 * len(pairs)
        trials += [Trial(pair, not bad & set(map(int, pair))) for pair in pairs]
        rounds += 1
    return PairResults(hosts, trials), rounds


@pytest.mark.slow
def test_13_bad_nodes_of_128_are_named_in_four_rounds(rehearse):
    bad = [1, 2, 3, 4, 17, 18, 33, 64, 65, 90, 101, 127, 128]

    run = rehearse(128, f"n[{','.join(map(str, bad))}]:slow-fabric")

    assert run.having("rejected") == [f"n{n}" for n in bad] and len(run.having("accepted")) == 115
    assert max(task["round"] for task in pairs_of(run)) <= 4
    assert run.findings("n17")[OF_FABRIC]["cause"] == "hardware"
    assert [key for key in run.checks if "scale" in key] == [
        f"fabric.scale[{n}]" for n in (1, 2, 4, 8, 16, 32, 64, 115)
    ]
    assert all(check["outcome"] == "passed" for check in run.checks.values())
    assert run.fleet["commands"][0].startswith("# SIMULATED: ") and "SIMULATED" in run.fleet["summary"]


def test_wherever_13_of_128_lie_they_are_named_in_four_rounds():
    chance = random.Random(1)
    for bad in [set(range(13)), set(range(0, 26, 2)), *(set(chance.sample(range(128), 13)) for _ in range(60))]:
        results, rounds = located(128, bad)

        assert set(map(int, results.bad)) == bad and not results.undecided and rounds <= 4


@settings(max_examples=150, deadline=None)
@given(st.integers(2, 12), st.sets(st.integers(0, 11)))
def test_a_healthy_node_is_never_blamed_and_a_bad_one_never_cleared(count, bad):
    results, _ = located(count, bad)

    assert set(map(int, results.bad)) <= bad and bad.isdisjoint(map(int, results.good))
    assert not results.bad_links


def test_the_sweep_holds_each_scale_to_its_own_limit(rehearse):
    run = rehearse(6)
    one, *more = (run.checks[f"fabric.scale[{n}]"]["measurements"][0] for n in (1, 2, 4, 6))

    assert run.code == 0
    assert (one["metric"], one["min"]) == ("nccl.allreduce.busbw", pytest.approx(0.85 * 228))
    assert all(0.85 * 180 <= entry["min"] <= 0.85 * 190 for entry in more)
    assert [entry["details"]["ranks"] for entry in (one, *more)] == [8, 16, 32, 48]
    assert sweep_sizes(5, 1) == [2, 4, 5]


def test_a_bad_link_is_named_and_its_ends_are_not(rehearse):
    run = rehearse(6, "n2+n5:slow-link", more=("--plan=quick", "--fabric=all-pairs"))

    assert {frozenset(task["hosts"]) for task in pairs_of(run)} == set(map(frozenset, combinations(run.nodes, 2)))
    assert [key for key, check in run.checks.items() if check["outcome"] != "passed"] == ["fabric.link[n2+n5]"]
    assert run.code == 1 and run.having("rejected") == [] and run.fleet["commands"] == []


def test_the_node_that_bad_links_have_in_common_warns(rehearse):
    run = rehearse(6, "n2+n5:slow-link", "n3+n5:slow-link", more=("--plan=quick", "--fabric=all-pairs"))

    assert run.findings("n5")[OF_FABRIC]["outcome"] == "warning" and OF_FABRIC not in run.findings("n2")
    assert run.code == 1 and run.having("rejected") == []


def test_of_two_nodes_neither_is_blamed(rehearse):
    run = rehearse(2, "n1:slow-fabric")

    assert run.code == 10 and run.having("incomplete") == ["n1", "n2"]
    assert run.findings("n2")[OF_FABRIC]["message"].startswith("Undecided")


@pytest.mark.parametrize(
    ("fault", "cause", "said"),
    [
        ("sockets", "image", "TCP sockets on n3"),
        ("no-gpudirect", "image", "every NIC of n3"),
        ("fabric-corrupt", "hardware", "Wrong"),
        ("fabric-hang", None, ""),
    ],
)
def test_each_kind_of_fault_stays_with_its_node(rehearse, fault, cause, said):
    run = rehearse(6, f"n3:{fault}")
    found = run.findings("n3")[OF_FABRIC]

    assert run.having("accepted") == ["n1", "n2", "n4", "n5", "n6"] and run.code
    assert said in found["message"] and cause in (None, found["cause"])


def test_a_dead_and_a_hung_node_are_incomplete_and_the_rest_is_tested(rehearse):
    run = rehearse(4, "n1:dead", "n4:hung")

    assert run.verdicts == {"n1": "incomplete", "n2": "accepted", "n3": "accepted", "n4": "incomplete"}
    assert "Next: n1: Check that it is powered on." in run.output and "Next: n4: Look at" in run.output


def test_a_node_that_passes_only_its_retest_is_flaky_and_the_others_are_not_run_again(rehearse, cli):
    rehearse(6, "n3:slow-fabric")
    assert judged(cli("fleet", "retest", "out")).having("rejected") == ["n3"]

    run = judged(cli("fleet", "retest", "out", "--fault=n3:none"))

    assert run.code == 0 and [host for host, node in run.nodes.items() if node["flaky"]] == ["n3"]
    assert [len(node["attempts"]) for node in run.nodes.values()][:2] == [1, 1]
    assert run.checks["fabric.scale[6]"]["outcome"] == "passed"


def test_a_mended_link_is_tried_again(rehearse, cli):
    assert rehearse(4, "n1+n2:slow-link").checks["fabric.link[n1+n2]"]["outcome"] == "failed"
    assert judged(cli("fleet", "retest", "out")).checks["fabric.link[n1+n2]"]["outcome"] == "failed"

    run = judged(cli("fleet", "retest", "out", "--fault=n1:none"))

    assert run.code == 0 and "fabric.link[n1+n2]" in run.checks["fleet.flaky[fleet]"]["message"]


def test_a_fabric_that_hovers_at_its_limit_gets_no_node_rejected(rehearse, monkeypatch):
    least = rehearse(2).checks["fabric.scale[2]"]["measurements"][0]["min"]
    rates = {True: 0.985 * least, False: 1.015 * least}
    monkeypatch.setattr(SimulatedFleet, "_bus_gb_per_s", lambda _, hosts, env: rates["n3" in hosts])

    run = rehearse(6)

    assert run.having("incomplete") == ["n3"] and run.having("rejected") == [] == run.fleet["commands"]
    assert "healthy pairs also" in run.findings("n3")[OF_FABRIC]["message"]


def test_a_bad_uplink_is_not_blamed_on_a_suspects_healthy_partner():
    hosts, trials = list(map(str, range(32))), []
    while pairs := PairResults(hosts, trials).next_round():
        trials += [Trial((a, b), "24" not in (a, b) and int(a) // 16 == int(b) // 16) for a, b in pairs]

    assert PairResults(hosts, trials).bad == ["24"]


def test_wrong_answers_that_came_only_once_still_count(rehearse, monkeypatch):
    simulated = SimulatedFleet._across_nodes

    def only_at_first(fleet, ranks, *more):
        simulated(fleet, ranks, *more)
        if "n1" in ranks.slots:
            fleet.faults.of_nodes.clear()

    monkeypatch.setattr(SimulatedFleet, "_across_nodes", only_at_first)
    run = rehearse(6, "n1:fabric-corrupt")

    assert run.code == 1 and "Wrong answers" in run.checks["fabric.link[n1+n2]"]["message"]
    assert run.having("rejected") == []


def test_a_later_run_without_the_fabric_does_not_wash_its_finding_away(rehearse):
    rehearse(6, "n3:slow-fabric")

    run = rehearse(6, more=("--plan=quick",))
    assert run.having("incomplete") == ["n3"] and OF_FABRIC in run.findings("n3")["fleet.retest[node]"]["message"]

    run = rehearse(6)
    assert run.code == 0 and [host for host, node in run.nodes.items() if node["flaky"]] == ["n3"]


def test_an_undecided_node_is_not_cleared_by_losing_its_partner(rehearse, cli):
    rehearse(2, "n1:slow-fabric")

    assert judged(cli("fleet", "retest", "out", "--fault=n2:dead")).having("incomplete") == ["n1", "n2"]


def test_of_two_copied_runs_a_node_is_judged_by_the_one_that_holds_its_latest_record(rehearse, cli, tmp_path):
    (tmp_path / "in").mkdir()
    rehearse(6).folder.rename(first := tmp_path / "in/first")
    for file in first.glob("nodes/*/result.json"):
        file.write_text(file.read_text().replace('"started":"2', '"started":"1'))
    rehearse(6, "n3:slow-fabric").folder.rename(tmp_path / "in/second")
    os.utime(first / "fleet-run.json", (2**32, 2**32))

    assert judged(cli("fleet", "report", "in", "--out=out")).having("rejected") == ["n3"]


def test_a_node_that_training_blamed_is_cleared_only_by_training_again(rehearse, cli):
    run = rehearse(4, "n4:fabric-corrupt", more=("--plan=llm", "--fabric=off"))
    assert run.having("rejected") == ["n4"]
    resume.retest(journal := read_journal(run.folder), ["n4"], whole=False)
    save_journal(journal, run.folder)
    cli("fleet", "drop", "out", "n4")

    assert (
        "dropped"
        in judged(cli("fleet", "run", "--resume", "--out=out")).findings("n4")["fleet.record[node]"]["message"]
    )

    run = judged(cli("fleet", "retest", "out", "--fault=n4:none"))
    assert run.code == 0 and run.nodes["n4"]["flaky"]


def test_a_plan_that_requires_everything_is_incomplete_without_hpl(rehearse, tmp_path):
    (tmp_path / "own.yaml").write_text("extends: quick\nrequire: [all]")

    assert rehearse(2, more=("--plan=own.yaml", "--hpl")).checks["fabric.hpl[2]"]["outcome"] == "error"


def test_hpl_without_a_scheduler_is_said_to_be_unexamined(rehearse):
    run = rehearse(2, more=("--plan=quick", "--hpl"))

    assert run.checks["fabric.hpl[2]"]["not_examined"] and run.checks["fabric.hpl[2]"]["outcome"] != "passed"


def test_512_gpus_give_the_scores_of_a_calculation_by_hand(rehearse, chromium):
    run = rehearse(64, more=("--plan=llm",))
    [curve] = run.fleet["scaling"]
    rates = {n: run.tasks[f"llama-7b-{n}"]["check"]["measurements"][0]["value"] for n in (8, 16, 32, 64, 128, 256, 512)}

    assert run.code == 0 and [point["gpus"] for point in curve["points"]] == list(rates)
    for point, (gpus, rate) in zip(curve["points"], rates.items(), strict=True):
        assert point["score"] == pytest.approx(math.log(rate / rates[8]) / math.log(2))
        assert point["efficiency_percent"] == pytest.approx(100 * (rate / gpus) / (rates[8] / 8))
    assert curve["points"][-1]["ideal_score"] == 6 > curve["points"][-1]["score"] > 5.5
    side_by_side = [host for gpus in list(rates)[:-1] for host in run.tasks[f"llama-7b-{gpus}"]["hosts"]]
    assert len(side_by_side) == len(set(side_by_side)) == 63
    with chromium(run.folder / "fleet.html") as page:
        assert f"{curve['points'][-1]['score']:.2f}" in page.locator("tr", has_text="512").first.inner_text()
        assert page.locator("svg .ideal").count() >= 1 <= page.locator("svg .curve").count()


def test_scales_stop_at_the_healthy_nodes_and_a_straggler_is_named(rehearse):
    run = rehearse(9, "n1:slow-fabric", "n6:straggler-at-scale", more=("--plan=vision",))
    trained = [task for task in run.tasks.values() if task["kind"] == "training"]

    assert [[point["gpus"] for point in curve["points"]] for curve in run.fleet["scaling"]] == [[8, 16, 32, 64]] * 2
    assert not any("n1" in task["hosts"] for task in trained)
    assert {host for task in trained for host in task["blamed"]} == {"n6"}
    assert "all wait for n6/gpu0" in run.fleet["scaling"][0]["points"][-1]["cause"]


def test_a_custom_plan_chooses_nodes_and_limits_the_efficiency(rehearse, tmp_path):
    (tmp_path / "own.yaml").write_text(
        "extends: quick\nstages:\n- {model: bert-base, gpus: [4, 8, 12], nodes: 'n[2-4]', min_efficiency: 99.9%}"
    )

    run = rehearse(4, more=("--plan=own.yaml",))
    found = run.checks["scaling.bert_base[efficiency]"]

    assert (run.code, found["outcome"]) == (1, "failed") and "at 12 GPUs" in found["message"]
    assert [run.tasks[f"bert-base-{n}"]["hosts"] for n in (4, 8, 12)] == [["n2"], ["n3"], ["n2", "n3"]]
    assert run.having("rejected") == []


def test_a_job_that_failed_is_listed_and_stays_out_of_the_curve(rehearse):
    run = rehearse(4, "n4:fabric-hang", more=("--plan=llm", "--fabric=off"))

    assert [point["gpus"] for point in run.fleet["scaling"][0]["points"]] == [8, 16]
    assert run.code and run.tasks["llama-7b-32"]["state"] == "failed"
    assert "llama-7b-32" in (run.folder / "fleet.html").read_text()


def test_a_stage_that_names_a_stranger_is_refused(cli, tmp_path):
    (tmp_path / "own.yaml").write_text("extends: quick\nstages:\n- {model: bert-base, nodes: 'n1,n20'}")

    run = cli("fleet", "run", "--hosts=n[1-2]", f"--simulate={A100}", "--plan=own.yaml", "--out=out")

    assert run.code == 4 and "stage 1 names n20" in run.output


@pytest.mark.slow
@pytest.mark.usefixtures("nodes_in_process")
def test_the_stages_list_who_is_suspected_and_who_warns_and_blame_nobody_for_the_set_up(cli):
    faults = ("n1:training-hangs", "n2:training-straggler", "n3:no-models-extra", "n4:slow-gpu")
    arguments = ("--hosts=n[1-4]", f"--simulate={A100}", "--plan=llm", *(f"--fault={each}" for each in faults))

    run = judged(cli("fleet", "run", "--out=out", *arguments))
    stages = {stage["name"]: stage for stage in run.fleet["stages"]}

    assert (stages["MatMul"]["abnormal"], stages["MatMul"]["suspected"]) == (True, ["n4/gpu3"])
    assert [stages["models.bert_base"][key] for key in ("suspected", "warning", "not_run")] == [["n1"], ["n2"], ["n3"]]
    assert "Stage models.bert_base: abnormal." in run.output
    assert [task["hosts"] for task in run.tasks.values() if task["kind"] == "training"] == [["n2"]]
