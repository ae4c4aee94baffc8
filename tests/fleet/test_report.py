"""`gpuaccept fleet report`, on records that got there in any way."""

import json
from pathlib import Path

import pytest

from pytest_gpuaccept.runs.reading import search
from tests.helpers.cloned_runs import A100, clone
from tests.helpers.record_changes import at, failing, left_out, nodes, outliers


def test_a_healthy_fleet_is_accepted_with_nothing_to_say(put, report):
    put(*nodes(12))

    run = report()

    assert (run.code, run.having("accepted"), run.fleet["outliers"]) == (0, nodes(12), [])
    assert not any(node["findings"] for node in run.nodes.values())
    assert (run.folder / run.nodes["n3"]["certificate"]).samefile("in/n3/report.html")


def test_kubernetes_cordons_the_rejected_nodes_and_says_which_it_could_not(put, cli, tmp_path, monkeypatch):
    def real(then=lambda record: None):
        return lambda record: (then(record), setattr(record, "simulated", False))

    (kubectl := tmp_path / "kubectl").write_text(
        '#!/bin/sh\necho "$@" >>asked\n[ "$2" = n1 ] || { echo "nodes $2 not found" >&2; exit 1; }\n'
    )
    kubectl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    put("n1", "n2", change=real(failing("pcie.host_to_device[gpu3]")))
    put("n3", change=real())

    run = cli("fleet", "report", "in", "--out=out", "--drain", "--scheduler=kubernetes")

    cordon, annotate, refused = (tmp_path / "asked").read_text().splitlines()
    assert (cordon, refused) == ("cordon n1", "cordon n2")
    assert annotate.startswith("annotate --overwrite node n1 gpuaccept/drain-reason=gpuaccept: gpu3 pcie.host_to_")
    assert run.code == 1 and "n1: drained, but its reason was not noted" in run.output
    assert "n2: not drained" in run.output


def minimal(host, verdict="accepted", value=24.0, simulated=False):
    """A record with only the keys that are fixed."""
    entry = {"metric": "pcie.h2d", "value": value, "unit": "GB/s", "min": 21.0, "judged": True, "samples": [value]}
    check = {"id": "pcie.host_to_device[gpu3]", "component": "gpu3", "outcome": "passed", "measurements": [entry]}
    check |= (
        {"outcome": "failed", "cause": "hardware", "message": "Slow.", "action": "Reseat it."} if value < 21 else {}
    )
    record = {"schema_version": 1, "verdict": verdict, "causes": [], "simulated": simulated, "checks": [check]}
    (folder := Path("in", host)).mkdir(parents=True)
    identity = {"node": {"hostname": host}, "sku": {"name": "ours", "sha256": "0" * 64}}
    (folder / "result.json").write_text(json.dumps(record | identity))


def test_records_with_only_the_fixed_keys_keep_their_verdicts(report):
    for host in nodes(5):
        minimal(host)
    minimal("slow", value=21.5)
    run = report()
    assert (run.code, outliers(run)) == (0, {("slow", "gpu3", "pcie.h2d")})
    assert "nothing of the fabric" in run.output

    minimal("rejected", "rejected", 12.1)
    for verdict in ("partial", "incomplete"):
        minimal(verdict, verdict)
    minimal("unfounded", "rejected")
    minimal("rehearsed", simulated=True)
    run = report()

    assert [run.having(verdict) for verdict in ("rejected", "incomplete", "partial")] == [
        ["rejected"],
        ["incomplete", "unfounded"],
        ["partial"],
    ]
    assert "rehearsed" in run.checks["fleet.real[fleet]"]["message"]


def test_a_strict_run_that_is_partial_does_not_exit_0_in_a_fleet(put, report):
    put("n1", change=lambda record: (left_out(record), setattr(record, "strict", True)))

    assert (report().code, report().fleet["verdict"]) == (10, "partial")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "[]",
        lambda text: text.replace('"schema_version":1', '"schema_version":99'),
        lambda text: text.replace('"outcome":"passed"', '"outcome":"failed"', 1),
    ],
)
def test_a_missing_or_damaged_record_is_incomplete_and_no_earlier_one_stands_for_it(put, report, damage):
    put("n2", change=at("2020-01-01T00:00:00Z"), folder="old")
    put("n1", "n2")
    (path := Path("in/n2/result.json")).write_text(damage(path.read_text()))

    run = report("--hosts=n[1-3]")

    assert (run.code, run.verdicts) == (10, {"n1": "accepted", "n2": "incomplete", "n3": "incomplete"})
    assert "damaged" in run.findings("n2")["fleet.record[node]"]["message"]


def test_simulated_records_among_real_ones_are_marked_and_certify_nothing(put, report):
    put("n1", "n2", change=lambda record: setattr(record, "simulated", False))
    put("n3")

    run = report()

    assert run.code == 10 and "SIMULATED IN PART" in run.fleet["summary"]
    assert "n3" in run.checks["fleet.real[fleet]"]["message"]
    assert "n3,accepted,SIMULATED" in (run.folder / "fleet.csv").read_text()


def test_a_waiver_keeps_the_real_value_and_an_unused_one_is_reported(put, report, tmp_path):
    put("n1", change=failing("pcie.host_to_device[gpu3]"))
    terms = "reason: known, approver: Head of operations, expires: 2099-01-01"
    (tmp_path / "w.yaml").write_text(
        "".join(f"- {{node: n1, check: 'pcie.host_to_device[gpu{n}]', {terms}}}\n" for n in (3, 4))
    )

    run = report("--waivers=w.yaml")
    found = run.findings("n1")["pcie.host_to_device[gpu3]"]

    assert (run.code, found["outcome"]) == (0, "waived") and found["measurements"][0]["value"] > 20
    assert "gpu4" in " ".join(run.fleet["notes"])


def test_a_folder_without_records_is_an_error_and_nothing_is_lost(put, cli, tmp_path):
    (tmp_path / "in").mkdir()
    empty = cli("fleet", "report", "in", "--out=out")
    assert empty.code == 4 and "no result.json below in" in empty.output

    put("n1")
    assert cli("fleet", "report", "in", "--out=in/n1").code == 4
    assert [cli("fleet", "report", "in", "--out=out").code for _ in range(2)] == [0, 0]
    assert len(list(tmp_path.glob("out/earlier-*/fleet.json"))) == 1


def test_records_that_share_their_checks_keep_their_own_figures_and_limits(original, tmp_path):
    def with_a_lower_limit(record):
        next(entry for _, entry in record.measurements if entry.min).min /= 2

    def figures(record):
        return [(c.id, c.outcome, e.metric, e.value, e.min, e.details) for c in record.checks for e in c.performance]

    node = original(A100)
    written = {host: clone(node, tmp_path / host, host) for host in ("n1", "n2", "n4")}
    written["n3"] = clone(node, tmp_path / "n3", "n3", with_a_lower_limit)

    read = {host: runs[-1].record for host, runs in search(tmp_path).by_host().items()}

    assert {host: figures(read[host]) for host in read} == {host: figures(written[host]) for host in written}
    assert all(one.title is other.title for one, other in zip(read["n1"].checks, read["n2"].checks, strict=True))
