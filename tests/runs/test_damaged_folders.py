"""No lost, cut, swapped or linked file turns a rejection into a pass, and no command follows a link."""

import json
import os
import random
import shutil
import subprocess
import tarfile
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.fleet.launchers.direct import Local
from pytest_gpuaccept.record.folder import PLAN_FILE, RunFolder
from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.record.plain_files import MOST_RECORD_BYTES
from pytest_gpuaccept.record.seal import inspect, seal
from pytest_gpuaccept.runs.writing import Publisher
from tests.helpers.accidents import damage
from tests.helpers.cloned_runs import answering_with_clones, clone, simulated_run
from tests.helpers.services import program

NODE, OF_FABRIC = "aws-g5-xlarge", "fabric.allreduce[node]"
SKU = f"extends: {NODE}\nname: ours\nlimits: {{pcie.h2d: {{min: 10}}, fabric.allreduce.busbw: {{min: 1.5}}}}"
SIMULATED = "it is simulated, so it certifies no hardware"


def sealed_clone(original, folder, host, day, *, fails=False, brief=False):
    """As a run with this --gpuaccept-out leaves it."""
    run = RunFolder.create(folder, host)
    shutil.copytree(original / "evidence", run.evidence, dirs_exist_ok=True)
    (facts := run.evidence / "node.json").write_text(json.dumps(json.loads(facts.read_text()) | {"hostname": host}))
    shutil.copy(original / PLAN_FILE, folder)
    publisher = Publisher(record := clone(original, folder, host), run)
    record.started = f"2020-01-{day:02}T00:00:00Z"
    if brief:
        record.plan, record.effort = "brief", replace(record.effort, min_time_s=0.1)
    if fails:
        check, entry = record.measurements[0]
        check.outcome, check.cause, check.message, check.action, entry.value = "failed", "hardware", "Slow.", "Swap.", 1
    publisher.finish()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Rejected folders of each kind, and `good`, which passes."""
    home = tmp_path_factory.mktemp("folders")
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", home / "key"], check=True)
    (home / "ours.yaml").write_text(SKU)
    (home / "plan.yaml").write_text("checks: [pcie.host_to_device]\nfabric: pairs")
    original = simulated_run(home / "original", NODE, home / "plan.yaml", f"--gpuaccept-sku={home / 'ours.yaml'}")
    sealed_clone(original, home / "good/n1", "n1", 1)
    for folder, day, fails in (("twice/n1", 1, False), ("twice/n1", 2, True), ("once/n1", 2, True)):
        sealed_clone(original, home / folder, "n1", day, fails=fails)
    for day in (1, 2):
        sealed_clone(original, home / f"apart/run{day}", "n1", day, fails=day == 2)
    for name in ("twice", "once", "apart"):
        sealed_clone(original, home / name / "n2", "n2", 1)
    shutil.copytree(home / "twice/n1", home / "node")
    assert main(["fleet", "report", str(shutil.copytree(home / "twice", home / "reported"))]) == 1
    terms = ["--hosts=n[1-4]", f"--simulate={NODE}", f"--sku={home / 'ours.yaml'}", f"--plan={home / 'plan.yaml'}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Local, "start", answering_with_clones(original).start)
        assert main(["fleet", "run", *terms, f"--out={home / 'fabric'}"]) == 0  # An older pass lies in it too.
        assert main(["fleet", "run", *terms, f"--out={home / 'fabric'}", "--fault=n4:slow-fabric"]) == 1
        assert main(["fleet", "run", *terms, f"--out={home / 'link'}", "--fault=n1+n2:slow-link"]) == 1
        yield home


@pytest.fixture
def copy(home, tmp_path):
    return lambda name, to="in": shutil.copytree(home / name, tmp_path / to)


def verifies(cli, folder):
    """But for being a rehearsal."""
    problems = cli("verify", folder).output.partition("\nProblems")[2].splitlines()[:-1]
    return [line.strip() for line in problems] == [SIMULATED]


def passes(cli, home, folder):
    """The commands that give it a pass. A report is made twice, since the first seals what it found."""
    rejudged, elsewhere = (Path(f"{folder.name}-{suffix}").absolute() for suffix in ("rejudged", "report"))
    sign = f"--sign={home / 'key'}"
    found = ["verify"] if verifies(cli, folder) else []
    for command in (
        ("verify", folder, "--rejudge", home / "ours.yaml", "--out", rejudged, sign),
        ("fleet", "report", folder, "--out", elsewhere),
        ("fleet", "report", folder, sign),
        ("fleet", "report", folder),
        ("verify", folder, "--rejudge", home / "ours.yaml", "--out", f"{rejudged}2"),
        ("fleet", "run", "--resume", "--out", folder, sign),
        ("fleet", "retest", folder, sign),
    ):
        done = cli(*command)
        assert done.code in (0, 1, 4, 10), done.output
        found += [] if done.code else [command]
    return found + [each.name for each in (folder, rejudged, elsewhere) if verifies(cli, each)]


def test_the_commands_do_pass_an_accepted_folder(cli, home, copy):
    assert len(passes(cli, home, copy("good"))) == 6
    assert len(passes(cli, home, copy("good/n1", "node"))) == 7


@pytest.mark.parametrize("kind", ["node", "twice", "once", "apart", "reported", "fabric", "link"])
@pytest.mark.slow
def test_no_damage_to_a_rejected_folder_gives_a_verified_pass(cli, home, copy, kind):
    outside = copy("good/n1", "outside")
    for seed in range(int(os.environ.get("DAMAGE_SEEDS", 6))):
        folder, chance = copy(kind, f"in{seed}"), random.Random(f"{kind} {seed}")
        accidents = [damage(folder, outside, chance) for _ in range(chance.randint(1, 5))]

        assert not passes(cli, home, folder), (seed, accidents)
    assert not inspect(outside).problems


def verdicts(folder):
    return {node["hostname"]: node["verdict"] for node in json.loads((folder / "fleet.json").read_text())["nodes"]}


@pytest.mark.parametrize(
    ("kind", "lost"),
    [
        ("twice", "n1/result.json"),
        ("twice", "n1/[!e]*"),
        ("once", "n1/result.json"),
        ("apart", "run2/result.json"),
        ("reported", "n1"),
    ],
)
def test_a_node_whose_record_is_lost_stays_and_is_incomplete_until_it_is_back(cli, home, copy, kind, lost):
    for path in list((folder := copy(kind)).glob(lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    for _ in range(2):
        done = cli("fleet", "report", folder)
        assert (done.code, verdicts(folder)) == (10, {"n1": "incomplete", "n2": "accepted"}), done.output
        assert "it is missing" in " ".join(done.output.split())
    name = lost.partition("/")[0]
    shutil.copytree(home / kind / name, folder / name, dirs_exist_ok=True)
    assert cli("fleet", "report", folder).code == 1


def test_a_new_run_lifts_a_lost_rejection_but_not_with_a_smaller_plan(cli, home, copy):
    ((folder := copy("apart")) / "run2/result.json").unlink()

    sealed_clone(home / "original", folder / "run3", "n1", 3, brief=True)
    done = cli("fleet", "report", folder)
    assert done.code == 10 and "it takes a min_time of 0.4 s" in " ".join(done.output.split())
    sealed_clone(home / "original", folder / "run4", "n1", 4)
    assert cli("fleet", "report", folder).code == 0 and verifies(cli, folder)


def test_a_retest_never_goes_back_past_a_lost_record(workspace):
    workspace.real("out")
    workspace.real("out", workspace.write("test_site.py", "def test_fan(): assert False"))
    (workspace.path / "out/result.json").unlink()

    assert [workspace.real("out", "--gpuaccept-retest=out").code for _ in range(2)] == [4, 4]


def test_a_copy_of_a_runs_junit_file_is_no_lost_run(cli, copy):
    (folder := copy("good")).joinpath("ci").mkdir()
    shutil.copy(folder / "n1/junit.xml", folder / "ci")

    assert cli("fleet", "report", folder).code == 0


@pytest.mark.parametrize("command", [("report",), ("retest",), ("run", "--resume", "--out")])
@pytest.mark.parametrize("edited", [False, True])
def test_a_fleet_whose_journal_is_lost_or_edited_is_refused_and_left_as_it_is(cli, copy, command, edited):
    journal = (folder := copy("link")) / "fleet-run.json"
    content, seal = json.loads(journal.read_text()), (folder / "SHA256SUMS").read_bytes()
    journal.unlink()
    if edited:
        journal.write_text(json.dumps(content | {"checks": {}}))

    done = cli("fleet", *command, folder)
    assert done.code == 4 and (folder / "SHA256SUMS").read_bytes() == seal
    assert "fleet-run.json" in done.output or "holds no fleet run" in done.output


def test_a_node_that_the_fabric_rejects_is_rejected_wherever_its_folder_goes(cli, home, copy):
    folder = copy("fabric/nodes/n4", "alone/n4")

    assert read_record(folder / "result.json").verdict == "rejected" and not inspect(folder).problems
    assert "REJECTED" in (folder / "report.html").read_text() and "<failure" in (folder / "junit.xml").read_text()
    assert inspect(folder).sums["result.json"] in (folder / "report.html").read_text()
    assert read_record(folder / "evidence/own-result.json").verdict == "accepted"
    assert not passes(cli, home, folder) and not passes(cli, home, folder.parent)
    assert "REJECTED" in cli("bundle", folder, "--out=b.tar.gz").output
    with tarfile.open("b.tar.gz") as tar:
        assert any("evidence/fleet-tasks-pair" in name for name in tar.getnames())

    sealed_clone(home / "original", folder, "n4", 1)  # By itself it is fine again, as it was before.
    assert "has not been tested since" in " ".join(cli("fleet", "report", folder.parent).output.split())


def test_a_retest_of_that_node_by_itself_does_not_lift_it(workspace, home):
    folder = shutil.copytree(home / "fabric/nodes/n4", workspace.path / "n4")
    record = read_record(folder / "result.json")
    record.node = read_record(home / "original/result.json").node
    (workspace.path / "earlier.json").write_bytes(msgspec.json.encode(record))

    options = (f"--gpuaccept-sku={home / 'ours.yaml'}", "--gpuaccept-retest=earlier.json")
    run = workspace.run("out", "", *options, plan=home / "plan.yaml", node=NODE)
    assert run.code == 10 and OF_FABRIC in run.checks["run.retest[node]"]["message"]


def test_in_a_folder_of_an_earlier_release_the_fleet_around_the_node_tells(cli, copy):
    node = (folder := copy("fabric")) / "nodes/n4"
    amended, own = read_record(node / "result.json"), (node / "evidence/own-result.json").read_bytes()
    fleet = json.loads((folder / "fleet.json").read_text())
    fleet["nodes"][3]["record_sha256"] = amended.replaces[0]
    (folder / "fleet.json").write_text(json.dumps(fleet))
    (node / "result.json").write_bytes(own)

    assert "the verdict is rejected" in cli("verify", node).output
    assert "REJECTED" in cli("bundle", node).output


def test_a_waiver_of_the_fabrics_finding_reaches_the_nodes_folder(cli, copy, tmp_path):
    terms = "reason: A cable is on order, approver: Head of operations, expires: 2999-01-01"
    (tmp_path / "w.yaml").write_text(f"- {{node: n4, check: fabric.allreduce, {terms}}}")

    assert cli("fleet", "report", folder := copy("fabric"), "--waivers=w.yaml").code == 0
    assert verifies(cli, folder) and verifies(cli, folder / "nodes/n4")
    assert "Waived by Head of operations" in cli("verify", folder / "nodes/n4").output


def test_a_report_on_the_folder_above_a_run_leaves_its_seal_whole(cli, copy, tmp_path):
    terms = "reason: A cable is on order, approver: Head of operations, expires: 2999-01-01"
    (tmp_path / "w.yaml").write_text(f"- {{node: n4, check: fabric.allreduce, {terms}}}")
    run = copy("fabric", "above/run")

    assert cli("fleet", "report", run.parent, "--waivers=w.yaml").code == 0
    assert not inspect(run).problems


@pytest.fixture
def unamended(home, copy):
    """The fleet that rejected n4, with that node's folder as a run that signs leaves it."""
    node = (folder := copy("fabric")) / "nodes/n4"
    (node / "evidence/own-result.json").replace(node / "result.json")
    seal(node, home / "key")
    return folder


def test_a_report_says_where_it_has_put_a_nodes_own_signature(cli, unamended):
    signature = ((node := unamended / "nodes/n4") / "SHA256SUMS.sig").read_bytes()

    assert "n4 was sealed again" in " ".join(cli("fleet", "report", unamended).output.split())
    assert (node / "evidence/own-SHA256SUMS.sig").read_bytes() == signature
    amended = (node / "SHA256SUMS").read_bytes()
    assert cli("fleet", "report", unamended).code == 1 and (node / "SHA256SUMS").read_bytes() == amended


def test_a_read_only_node_does_not_keep_the_report_from_being_written(cli, unamended, monkeypatch):
    node, may = unamended / "nodes/n4", os.access
    monkeypatch.setattr(os, "access", lambda path, how: may(path, how) and (Path(path), how) != (node, os.W_OK))

    done = cli("fleet", "report", unamended)
    assert done.code == 1 and "n4 is read-only" in " ".join(done.output.split())
    assert inspect(node).signer and "the verdict is rejected" in cli("verify", node).output


@pytest.mark.parametrize("naming", ["extends: ../private.yaml", "gpus: {model: ../private.yaml, count: 1}"])
def test_a_stored_sku_leads_to_no_other_file(cli, home, copy, tmp_path, naming):
    (tmp_path / "private.yaml").write_text("password: hunter2")
    ((folder := copy("good/n1")) / "resolved-sku.yaml").write_text(naming)
    seal(folder)

    done = cli("verify", folder, "--rejudge", home / "ours.yaml", "--out=again")
    assert done.code == 4 and "a run's own copy" in done.output and "password" not in done.output


def test_a_stored_plan_leads_to_no_other_file(cli, copy, tmp_path):
    (tmp_path / "private.yaml").write_text("password: hunter2")
    ((folder := copy("link")) / "given/plan/plan.yaml").write_text("extends: ../../../private.yaml")
    seal(folder)

    done = cli("fleet", "retest", folder)
    assert done.code == 4 and "a run's own copy" in done.output and "password" not in done.output


def test_the_nodes_of_a_failed_link_pass_alone_but_not_as_a_fleet(cli, copy):
    folder = copy("link/nodes")

    assert [read_record(folder / host / "result.json").findings != [] for host in ("n1", "n3")] == [True, False]
    assert verifies(cli, folder / "n1")
    assert (done := cli("fleet", "report", folder)).code == 10 and "fleet.run[fleet]" in done.output


def test_a_new_run_lifts_a_failed_link_only_if_it_tests_the_fabric(cli, home, copy):
    terms = ["--hosts=n[1-4]", f"--simulate={NODE}", f"--sku={home / 'ours.yaml'}", f"--plan={home / 'plan.yaml'}"]
    run = ("fleet", "run", *terms, f"--out={copy('link')}")

    done = cli(*run, "--fabric=off")
    assert done.code == 10 and "fabric.link[n1+n2] failed in the run of" in " ".join(done.output.split())
    assert cli(*run).code == cli(*run, "--fabric=off").code == 0


@pytest.mark.parametrize("node", ["link/nodes/n1", "fabric/nodes/n4"])
def test_a_node_that_has_lost_its_fleets_finding_has_not_regressed(cli, home, node):
    assert cli("diff", home / node, home / "good/n1").code == 0


def test_a_linked_folder_is_neither_packed_nor_reported_on(cli, copy, tmp_path):
    folder = copy("fabric")
    (folder / "nodes/n4").rename(tmp_path / "private")
    (folder / "nodes/n4").symlink_to(tmp_path / "private")

    assert (done := cli("bundle", folder)).code == 4 and "through a link" in done.output
    assert cli("fleet", "report", folder).code == 10 and verdicts(folder)["n4"] == "incomplete"
    assert (done := cli("fleet", "retest", folder)).code == 4 and "it is a link" in done.output


@pytest.mark.parametrize("name", ["given", "given/waivers", "given/waivers/w.yaml", "fleet-run.lock", "fleet.html"])
def test_a_report_writes_nothing_through_a_link(cli, copy, tmp_path, name):
    (tmp_path / "w.yaml").write_text(
        "- {node: n4, check: fabric.allreduce, reason: r, approver: a, expires: 2999-01-01}"
    )
    (outside := tmp_path / "outside").mkdir()
    (outside / "w.yaml").write_text("mine")
    link = (folder := copy("fabric")) / name
    link.parent.mkdir(exist_ok=True)
    shutil.rmtree(link) if link.is_dir() else link.unlink(missing_ok=True)
    link.symlink_to(outside / "w.yaml" if link.suffix else outside)

    assert cli("fleet", "report", folder, "--waivers=w.yaml").code == (0 if name == "fleet.html" else 4)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"w.yaml": "mine"}


@pytest.mark.parametrize("keys", [{"hosts": ["../../x"]}, {"waivers": "given/../../w.yaml"}, {"waivers": "w.yaml"}])
def test_a_journal_names_nothing_outside_its_folder(cli, copy, keys):
    journal = json.loads(((folder := copy("link")) / "fleet-run.json").read_text())
    journal["settings"] |= keys
    (folder / "fleet-run.json").write_text(json.dumps(journal))
    (folder / "SHA256SUMS").unlink()

    assert (done := cli("fleet", "report", folder)).code == 4 and (
        "../.." in done.output or "names w.yaml" in done.output
    )


def too_large(path):
    with path.open("wb") as file:
        file.truncate(MOST_RECORD_BYTES << 14)  # A terabyte, which takes no room.


@pytest.mark.parametrize(
    ("make", "why"),
    [(os.mkfifo, "a FIFO"), (lambda path: path.symlink_to("/dev/zero"), "a link"), (too_large, "larger than")],
)
def test_a_record_without_an_end_is_damaged_at_once(cli, home, copy, make, why):
    (record := (folder := copy("once")) / "n1/result.json").unlink()
    make(record)

    for code, *command in (
        (1, "verify", record.parent),
        (4, "bundle", record.parent),
        (4, "diff", home / "good/n1", record.parent),
        (10, "fleet", "report", folder),
    ):
        done = cli(*command)
        assert done.code == code and why in " ".join(done.output.split()), done.output
    assert cli("verify", folder).code == 1
    record.unlink()


@pytest.mark.parametrize(
    "name", ["SHA256SUMS", "fleet.json", "fleet-run.json", "fleet-run.lock", "nodes/n4/SHA256SUMS"]
)
def test_no_command_waits_on_a_fifo(cli, home, copy, name):
    (path := (folder := copy("fabric")) / name).unlink()
    os.mkfifo(path)

    for command in (("fleet", "status"), ("fleet", "stop"), ("bundle",), ("sku", "draft")):
        assert cli(*command, folder).code in (0, 4)
    assert not passes(cli, home, folder)
