"""`gpuaccept fleet retest --repaired`, on a simulated fleet."""

import json
import shutil

import pytest

from pytest_gpuaccept.fleet.running import resume
from pytest_gpuaccept.fleet.running.control import write_journal
from pytest_gpuaccept.runs.journal import read_journal
from tests.helpers.cloned_runs import A100
from tests.helpers.fleets import judged
from tests.helpers.workspace import H2D, SMALL

LINK = "fabric.link[n1+n2]"
STRICT = ("--plan=quick", "--fabric=pairs", "--strict")


@pytest.mark.parametrize("named", ["n2+n1", "n2"])
def test_a_mended_link_passes_a_strict_retest(rehearse, cli, named):
    assert rehearse(4, "n1+n2:slow-link", more=STRICT).checks[LINK]["outcome"] == "failed"

    run = judged(cli("fleet", "retest", "out", "--fault=n1:none", f"--repaired={named}: new cable: 3 m"))

    assert run.code == 0 and run.checks[LINK]["repaired"] == "new cable: 3 m" and run.checks[LINK]["measurements"]
    for text in (run.output, *((run.folder / name).read_text() for name in ("junit.xml", "fleet.html"))):
        assert f"Repair of {named}: new cable: 3 m. Repaired: {LINK}" in text
    assert judged(cli("fleet", "retest", "out", "--hosts=n1")).checks[LINK]["repaired"]


@pytest.mark.parametrize("state", ["stopped", "pending", "running"])
def test_the_retest_of_one_node_loads_no_other_that_the_run_left_unfinished(rehearse, cli, state):
    folder = rehearse(3, more=("--plan=quick", "--fabric=off")).folder
    journal = read_journal(folder)
    journal.tasks["node-n3"].state, journal.finished = state, False
    shutil.rmtree(folder / "nodes/n3")
    (folder / "SHA256SUMS").unlink()
    write_journal(journal, folder)

    run = judged(cli("fleet", "retest", "out", "--hosts=n2", "--repaired=n2: a new fan"))

    assert run.verdicts == {"n1": "accepted", "n2": "accepted", "n3": "incomplete"}
    assert run.tasks["node-n3"]["state"] == "stopped"
    assert judged(cli("fleet", "run", "--resume", "--out=out")).code == 0


def test_a_retest_by_another_way_does_not_start_a_batch_job_of_the_run_again(rehearse, cli):
    folder = rehearse(3, more=("--plan=quick", "--fabric=off")).folder
    journal = read_journal(folder)
    journal.settings.via, journal.finished = "slurm", False
    journal.tasks["node-n3"].state, journal.tasks["node-n3"].job_id = "running", "77"
    (folder / "SHA256SUMS").unlink()
    write_journal(journal, folder)

    run = cli("fleet", "retest", "out", "--hosts=n2", "--via=local")

    assert run.code == 4 and "job 77 of the run in out may be running" in run.output


def test_a_repair_explains_only_what_failed_before_it_on_those_hosts(rehearse, cli):
    rehearse(6, "n3:slow-fabric", more=STRICT)
    assert judged(cli("fleet", "retest", "out", "--repaired=n3: reseated")).having("rejected") == ["n3"]

    run = judged(cli("fleet", "retest", "out", "--fault=n3:none", "--repaired=n4: dusted"))
    assert run.having("rejected") == ["n3"] and run.nodes["n3"]["flaky"]

    run = judged(cli("fleet", "retest", "out", "--repaired=n3: new cable"))
    assert run.code == 0 and "Repair of n3: new cable. Repaired: fabric.allreduce[node]." in run.output


def test_a_link_is_not_repaired_until_its_pair_has_passed(rehearse, cli):
    rehearse(4, "n1+n2:slow-link", more=STRICT)
    run = judged(cli("fleet", "retest", "out", "--fault=n2:dead", "--repaired=n2: new cable"))
    assert LINK not in run.checks

    run = judged(cli("fleet", "retest", "out", "--fault=n2:none", "--fault=n1+n2:slow-link"))
    assert run.code == 1 and run.checks[LINK]["outcome"] == "failed"


def test_bad_notes_change_nothing_and_a_node_that_failed_with_others_keeps_no_figure(rehearse, cli):
    before = (rehearse(6, "n3:slow-fabric").folder / "fleet-run.json").read_bytes()
    errors = {"reseated": "names no host", "n9: x": "n9 took no part", "n3:": "no note", "n1+n1: x": "no pair"}
    for typed, says in errors.items():
        done = cli("fleet", "retest", "out", f"--repaired={typed}")
        assert done.code == 4 and says in done.output
    assert (done.folder / "fleet-run.json").read_bytes() == before

    resume.retest(journal := read_journal(done.folder), ["n2", "n3"], whole=False)
    assert [journal.tasks[f"node-{host}"].series for host in ("n2", "n3")] == ["retest", ""]


@pytest.mark.slow
def test_the_note_reaches_the_nodes_own_run(cli, tmp_path):
    (tmp_path / "small.yaml").write_text(SMALL)
    cli("fleet", "run", "--hosts=n1", f"--simulate={A100}", "--out=out", "--plan=small.yaml", "--fault=n1:slow-h2d")

    run = judged(cli("fleet", "retest", "out", "--fault=n1:none", "--repaired=n1: -new $riser"))

    assert run.code == 0 and not run.nodes["n1"]["flaky"]
    assert f"Repair of n1: -new $riser. Repaired: {H2D}." in run.output
    assert json.loads((run.folder / "nodes/n1/result.json").read_text())["repaired"] == "-new $riser"


def test_drift_sees_a_link_go_bad_and_does_not_miss_it_once_it_is_mended(rehearse, cli, tmp_path):
    rehearse(4).folder.rename(tmp_path / "good")
    rehearse(4, "n1+n2:slow-link")

    assert (done := cli("diff", "good", "out")).code == 1 and LINK in done.output.partition("New findings")[2]
    assert LINK not in cli("diff", "out", "good").output
