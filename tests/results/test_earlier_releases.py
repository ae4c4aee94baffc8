"""Today's commands on what earlier releases wrote.

Release 0.1 wrote sealed-node-1, a simulated node with slow copies, and sealed-fleet-1, whose gpu2 changes data in a
copy. Release 0.2 wrote sealed-node-2, with slow copies too, and sealed-fleet-2, whose gpu2 the fabric rejected.
Temporary paths and a host's name were then taken out of the fleets, and their releases resealed them.
"""

import json
import shutil
import tarfile

import pytest

from pytest_gpuaccept.record.fleet import read_fleet
from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.record.scrub import scrubbed_file
from pytest_gpuaccept.record.seal import seal
from tests.helpers.workspace import RECORDS

H2D = "pcie.host_to_device[gpu0]"
NODES = {1: "aws-g5-xlarge", 2: "azure-nc24ads-a100-v4"}
LAX = "extends: {}\nlimits: {{pcie.h2d: {{min: 5}}, fabric.allreduce.busbw: {{min: 1.5}}}}"
of_release_0_1 = pytest.mark.parametrize("number", [1])


@pytest.fixture(params=NODES)
def number(request):
    return request.param


@pytest.fixture
def node(workspace, number):
    return shutil.copytree(RECORDS / f"sealed-node-{number}", workspace.path / "node")


@pytest.fixture
def fleet(workspace, number):
    return shutil.copytree(RECORDS / f"sealed-fleet-{number}", workspace.path / "fleet")


@pytest.fixture
def lax(number):
    return LAX.format(NODES[number])


def verdicts(folder):
    return [each.verdict for each in read_fleet(folder / "fleet.json").nodes]


@pytest.mark.parametrize("kind", ["node", "fleet"])
def test_it_verifies_but_for_its_verdict_and_being_simulated(workspace, kind, number):
    demands = {
        1: ["--require-sku=delivery"],
        2: [f"--require-sku={RECORDS}/contract.yaml", f"--require-plan={RECORDS}/copies.yaml"],
    }
    done = workspace.cli("verify", RECORDS / f"sealed-{kind}-{number}", *demands[number])

    problems = [line[11:] for line in done.output[done.output.index("Problems") :].splitlines()[:-1]]
    assert done.code == 1 and "whole:" in done.output
    assert problems == ["the verdict is rejected", "it is simulated, so it certifies no hardware"]


def test_a_node_is_rejudged(workspace, node, lax):
    same = workspace.cli("verify", node, "--rejudge", node / "resolved-sku.yaml", "--out", "out")
    assert (same.code, [*same.findings()]) == (1, [H2D])

    again = workspace.cli("verify", node, "--rejudge", workspace.write("lax.yaml", lax), "--out", "out")
    assert (again.code, again.verdict) == (0, "accepted")


def test_a_fleet_is_rejudged(workspace, fleet, lax):
    workspace.cli("verify", fleet, "--rejudge", workspace.write("lax.yaml", lax), "--out", "lax")
    workspace.cli(
        "verify",
        fleet,
        "--rejudge",
        workspace.write("hard.yaml", lax.replace("min: 5", f"min: {14 if 'g5' in lax else 28}")),
        "--out",
        "hard",
    )

    assert verdicts(workspace.path / "lax") == ["accepted", "rejected", "accepted"]
    assert verdicts(workspace.path / "hard") == ["rejected"] * 3


def test_they_are_compared(workspace, node, fleet):
    assert workspace.cli("diff", fleet / "nodes/gpu1", fleet / "nodes/gpu3").code == 0
    done = workspace.cli("diff", fleet / "nodes/gpu1", node)
    assert done.code == 1 and "WORSE  pcie.h2d" in done.output


@pytest.mark.parametrize(("kind", "record"), [("node", "result.json"), ("fleet", "nodes/gpu2/result.json")])
def test_its_bundle_holds_the_record_as_it_was_sealed(workspace, kind, record, number):
    name = f"sealed-{kind}-{number}"
    assert workspace.cli("bundle", RECORDS / name, "--out", "b.tar.gz").code == 0

    with tarfile.open(workspace.path / "b.tar.gz") as tar:
        [stored] = (each for each in tar if each.name.endswith("results/result.json"))
        assert tar.extractfile(stored).read() == (RECORDS / name / record).read_bytes()


def test_a_node_is_retested(workspace, node, number):
    plan = workspace.write("node-plan.yaml", (node / "resolved-plan.yaml").read_text())
    sku = f"--gpuaccept-sku={node / 'resolved-sku.yaml'}"
    run = workspace.run("out", "", f"--gpuaccept-retest={node}", sku, plan=plan, node=NODES[number])

    assert run.code == 0 and [each["verdict"] for each in run.record["attempts"]] == ["rejected"]
    assert run.checks[H2D]["flaky"] and f"needs >= {10 * number} GB/s" in run.checks[H2D]["earlier_message"]


def test_a_fleet_is_retested(workspace, fleet):
    done = workspace.cli("fleet", "retest", fleet)

    nodes = read_fleet(fleet / "fleet.json").nodes
    assert [len(each.attempts) for each in nodes] == [1, 2, 1], done.output
    assert verdicts(fleet) == ["accepted", "rejected", "accepted"]
    assert "whole:" in workspace.cli("verify", fleet).output


def test_a_mended_fleet_is_accepted(workspace, fleet):
    assert workspace.cli("fleet", "retest", fleet, "--fault=gpu2:none", "--repaired=gpu2: reseated").code == 0
    assert read_record(fleet / "nodes/gpu2/result.json").verdict == "accepted"


def test_a_smaller_run_does_not_lift_what_it_found(workspace, node, fleet, number):
    assert workspace.run("node", plan="host.yaml", node=NODES[number]).code == 10
    run = "fleet", "run", "--hosts=gpu2", f"--simulate={NODES[number]}", "--plan=host.yaml", "--out=fleet"
    assert workspace.cli(*run).code == 10


def test_a_certificate_of_that_time_which_lost_sight_of_a_failure_does_not_verify(workspace, node, fleet):
    failed = json.loads((node / "result.json").read_text())
    for folder, passed in ((node, fleet / "nodes/gpu1"), (fleet / "nodes/gpu3", fleet / "nodes/gpu3")):
        record = json.loads((passed / "result.json").read_text())
        failed["node"] = record["node"]
        record["checks"] = [each | {"id": "pcie.device_to_host[gpu0]"} for each in record["checks"][:1]]
        (folder / "earlier-20200101T000000Z").mkdir()
        (folder / "earlier-20200101T000000Z/result.json").write_text(json.dumps(failed))
        (folder / "result.json").write_text(json.dumps(record))
        seal(folder)
    report = json.loads((fleet / "fleet.json").read_text())
    (fleet / "fleet.json").write_text(json.dumps(report | {"verdict": "accepted"}))
    seal(fleet)

    for folder in (node, fleet):
        assert f"{H2D} failed in" in workspace.cli("verify", folder).output
    assert "INCOMPLETE" in workspace.cli("bundle", node).output


@of_release_0_1
def test_its_nodes_alone_cannot_show_that_the_fabric_passed(workspace, fleet):
    for host in ("gpu1", "gpu3"):
        shutil.copytree(fleet / "nodes" / host, workspace.path / "copies" / host)

    done = workspace.cli("fleet", "report", "copies")
    assert done.code == 10 and "cannot show that the fabric passed" in " ".join(done.output.split())
    assert "Fabric     not shown" in workspace.cli("verify", "copies/gpu1").output


@of_release_0_1
def test_its_wrong_answers_cannot_be_waived(workspace, fleet):
    assert read_fleet(fleet / "fleet.json").nodes[1].findings[0].wrong_answers
    workspace.waivers(check="pcie.host_to_device")

    done = workspace.cli("fleet", "report", fleet, "--waivers", "waivers.yaml")
    assert done.code == 1 and "wrong answers cannot be waived" in " ".join(done.output.split())


def stored(tmp_path, **keys):
    check = {"id": H2D, "component": "gpu0", "outcome": "failed", "cause": "hardware"} | keys
    record = {"schema_version": 1, "node": {"hostname": "n1"}, "checks": [check]}
    (tmp_path / "result.json").write_text(json.dumps(record))
    return tmp_path / "result.json"


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ({"message": "Wrong answers: a block changed.", "fault": "disk"}, "wrong_answers", True),
        ({"fault": "flaky:gpu0:answers"}, "wrong_answers", True),
        ({"message": "Found 4 faulty memory elements on GPU 3."}, "wrong_answers", True),
        ({"message": "Wrong answers", "wrong_answers": False}, "wrong_answers", False),
        ({"message": "The hpl load gave no result: uncorrectable ECC error."}, "no_result", True),
        ({"id": "vendor.perftest_results[mlx5_0]", "message": "perftest stopped: no route"}, "no_result", True),
        ({"id": "site.slurmd[node]", "message": "slurmd stopped: no route"}, "no_result", False),
        ({"message": "It is slow. Likely because: It is capped."}, "explanation", "It is capped."),
        ({"flaky": True, "message": "It passed only on a later try. Before: A. Now: B."}, "earlier_message", "A."),
    ],
)
def test_an_older_check_gets_its_fields_on_reading(tmp_path, keys, field, value):
    assert getattr(read_record(stored(tmp_path, **keys)).checks[0], field) == value


def test_an_older_measurement_gets_its_fields_on_reading(tmp_path):
    entry = {"metric": "pcie.h2d", "value": 90.0, "unit": "GB/s"}
    message = "pcie.h2d 90 GB/s is over 10% above the physical peak of 31.51 GB/s, so the measurement is wrong."
    other = entry | {"metric": "pcie.d2h", "details": {"not judged because": "it was shared"}}

    [check] = read_record(stored(tmp_path, message=message, measurements=[entry, other])).checks
    assert [(each.ceiling, each.not_judged_because) for each in check.measurements] == [
        (31.51, None),
        (None, "it was shared"),
    ]


def test_its_version_tells_which_fields_a_record_lacks_whatever_its_text_holds(tmp_path):
    file = stored(tmp_path, message='Wrong answers: "wrong_answers"', title="wrong_answers")
    assert read_record(file).checks[0].wrong_answers

    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": "0.2.0"}))
    assert not read_record(file).checks[0].wrong_answers


def test_a_copy_without_secrets_keeps_what_the_wording_told(tmp_path):
    content = stored(tmp_path, message="Wrong answers. Likely because: hunter2hunter2").read_bytes()

    copy = scrubbed_file(content, ["hunter2hunter2"])
    assert b"hunter2" not in copy and json.loads(copy)["checks"][0]["wrong_answers"]
