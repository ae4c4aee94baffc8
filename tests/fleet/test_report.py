"""`gpuaccept fleet report`, on records that got there in any way."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import xmlschema

from pytest_gpuaccept.record.fleet import Fleet, FleetNode
from pytest_gpuaccept.record.model import Check, LeftOut
from pytest_gpuaccept.reports.fleet_junit import render_fleet_junit
from pytest_gpuaccept.runs.reading import search
from tests.helpers.cloned_runs import A100, clone
from tests.helpers.fleets import judged

HOSTILE = '=cmd|"<img src=x onerror=alert(1)>"!A0;@x'


@pytest.fixture
def put(original, tmp_path):
    def cloned(*hosts, change=lambda record: None, run=(A100,), folder="{host}"):
        for host in hosts:
            clone(original(*run), tmp_path / "in" / folder.format(host=host), host, change)

    return cloned


@pytest.fixture
def report(cli):
    return lambda *arguments: judged(cli("fleet", "report", "in", "--out=out", *arguments))


def nodes(count):
    return [f"n{n}" for n in range(1, count + 1)]


def scaled(metric, factor, component=None):
    def change(record):
        for check, entry in record.measurements:
            if entry.metric == metric and component in (None, check.component):
                entry.value, entry.samples = entry.value * factor, [each * factor for each in entry.samples]

    return change


def failing(check_id, message="It is slow.", started=None):
    def change(record):
        check = next(check for check in record.checks if check.id == check_id)
        check.outcome, check.cause, check.message, check.action = "failed", "hardware", message, "Replace it."
        record.started = started or record.started

    return change


def at(started):
    return lambda record: setattr(record, "started", started)


def outliers(run):
    return {(each["hostname"], each["component"], each["metric"]) for each in run.fleet["outliers"]}


def test_a_healthy_fleet_is_accepted_with_nothing_to_say(put, report):
    put(*nodes(12))

    run = report()

    assert (run.code, run.having("accepted"), run.fleet["outliers"]) == (0, nodes(12), [])
    assert not any(node["findings"] for node in run.nodes.values())
    assert (run.folder / run.nodes["n3"]["certificate"]).samefile("in/n3/report.html")


def test_a_slow_gpu_and_a_slow_node_stand_out_though_within_their_limits(put, report):
    put(*nodes(6))
    put("n7", change=scaled("matmul.bf16", 0.9, "gpu5"))
    put("n8", change=scaled("stream.triad", 0.9))
    put("n9", change=scaled("pcie.h2d", 0.91))
    put("n10", change=scaled("matmul.bf16", 1.1, "gpu1"))

    run = report()

    of_n9 = {("n9", part, "pcie.h2d") for part in ("node", *(f"gpu{n}" for n in range(8)))}
    assert outliers(run) == {("n7", "gpu5", "matmul.bf16"), ("n8", "node", "stream.triad"), *of_n9}
    assert run.code == 0 and run.findings("n7")["fleet.outlier[node]"]["outcome"] == "warning"


def test_the_cnp_rule_is_used_on_request_and_misses_what_the_default_finds(put, report):
    put(*nodes(7))
    put("n8", change=scaled("stream.triad", 0.5))

    assert ("n8", "node", "stream.triad") in outliers(report())
    assert ("n8", "node", "stream.triad") not in outliers(report("--siblings=cnp"))
    put("n9", change=scaled("matmul.bf16", 0.5, "gpu2"))
    assert ("n9", "gpu2", "matmul.bf16") in outliers(report("--siblings=cnp"))


def test_only_like_nodes_are_compared(put, report):
    def other_kind(record):
        scaled("matmul.bf16", 3)(record)
        record.sku.name, record.node.software["driver"] = "newer", "999"

    put(*nodes(5), change=other_kind)
    put("a1", "a2")

    run = report()

    assert run.fleet["outliers"] == run.fleet["odd_ones_out"] == []


def test_the_odd_driver_vbios_and_firmware_are_named(put, report):
    put(*nodes(3))
    put("n4", change=lambda record: record.node.software.update(driver="1.2"))
    put("n5", change=lambda record: setattr(record.node.gpus[2], "vbios", "00.01"))
    put("n6", change=lambda record: setattr(record.node.nics[0], "firmware", "3.4"))

    odd = [(each["hostname"], each["what"], each["value"]) for each in report().fleet["odd_ones_out"]]

    assert sorted(odd) == [("n4", "driver", "1.2"), ("n5", "VBIOS", "00.01"), ("n6", "firmware", "3.4")]


def serial(number, then=lambda record: None):
    def change(record):
        record.node.gpus[3].serial = number
        then(record)

    return change


def test_a_serial_in_two_nodes_is_reported(put, report):
    put("n1", "n2", change=serial("777"))
    put("n3", "n4", change=serial("0"))

    run = report()

    assert run.fleet["duplicate_serials"] == [{"serial": "777", "places": ["n1/gpu3", "n2/gpu3"]}]
    assert "fleet.serials[node]" in run.findings("n2")


def test_a_rejected_serial_that_comes_back_elsewhere_is_noticed(put, report):
    put("n1", change=serial("777", failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z")), folder="old")
    put("n1")
    put("n2", change=serial("777"))

    run = report()

    assert "was rejected as n1/gpu3, and is back as n2/gpu3" in run.findings("n2")["fleet.serials[node]"]["message"]
    assert "serial 777 is now" in run.nodes["n1"]["notes"][0] and not run.nodes["n1"]["flaky"]


def test_the_latest_attempt_counts_and_a_late_pass_is_flaky(put, report):
    put("n1", change=failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z"), folder="z/{host}")
    put("n2", change=at("2020-01-01T00:00:00Z"), folder="z/{host}")
    put("n1")
    put("n2", change=failing("pcie.host_to_device[gpu3]"))

    run = report()

    assert run.verdicts == {"n1": "accepted", "n2": "rejected"} and run.nodes["n1"]["flaky"]
    assert [attempt["verdict"] for attempt in run.nodes["n1"]["attempts"]] == ["rejected", "accepted"]


@pytest.mark.parametrize(("failed", "is_flaky"), [("gpu3", False), ("gpu5", True)])
def test_a_swap_explains_only_the_late_pass_of_the_gpu_that_was_swapped(put, report, failed, is_flaky):
    def before(record):
        serial("777", failing(f"pcie.host_to_device[{failed}]", started="2020-01-01T00:00:00Z"))(record)
        record.node.gpus[3].uuid = "GPU-gone"

    put("n1", change=before, folder="old")
    put("n1")

    assert report().nodes["n1"]["flaky"] == is_flaky


@pytest.mark.parametrize(("gb_per_s", "is_flaky"), [(24.0, False), (5.0, True)])
def test_another_sku_explains_a_late_pass_only_if_the_old_value_meets_it(put, report, gb_per_s, is_flaky):
    def before(record):
        failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z")(record)
        next(c for c in record.checks if c.id == "pcie.host_to_device[gpu3]").measurements[0].value = gb_per_s
        record.sku.sha256 = "0" * 64

    put("n1", change=before, folder="old")
    put("n1")

    assert report().nodes["n1"]["flaky"] == is_flaky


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


def test_a_smaller_plan_does_not_wash_a_failure_away(put, report):
    put("n1", change=failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z"), folder="old")
    put("n1", run=(A100, "quick"))

    assert "--gpuaccept-plan=standard" in report().findings("n1")["fleet.retest[node]"]["action"]


def left_out(record):
    record.checks = [check for check in record.checks if check.id != "pcie.host_to_device[gpu3]"]
    record.left_out = [LeftOut("pcie.host_to_device[gpu3]", "-k", by_user=True)]


def unexamined(record):
    check = next(check for check in record.checks if check.id == "pcie.host_to_device[gpu3]")
    check.outcome, check.cause, check.not_examined = "warning", "setup", True


@pytest.mark.parametrize("later", [left_out, unexamined])
def test_nor_does_a_run_of_the_same_plan_that_did_not_look(put, report, later):
    put("n1", change=failing("pcie.host_to_device[gpu3]", started="2020-01-01T00:00:00Z"), folder="old")
    put("n1", change=later)

    run = report()

    assert run.code == 10 and "fleet.retest[node]" in run.findings("n1") and not run.nodes["n1"]["flaky"]


def test_of_two_machines_with_one_name_the_healthy_one_does_not_stand_for_both(put, report):
    def lasting(started, then):
        return lambda record: (then(record), at(started)(record), setattr(record, "duration_s", 240.0))

    put("ubuntu", change=lasting("2020-01-01T00:00:00Z", serial("1", failing("pcie.host_to_device[gpu3]"))), folder="a")
    put("ubuntu", change=lasting("2020-01-01T00:03:00Z", serial("2")), folder="b")
    assert "Two machines" in report().findings("ubuntu")["fleet.serials[node]"]["message"]

    put("ubuntu", change=lasting("2020-01-01T00:04:00Z", serial("2")), folder="b")
    assert report().code == 0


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


def test_text_from_nodes_stays_text_in_every_output(put, report, chromium):
    put("n1")
    put(HOSTILE, change=failing("pcie.host_to_device[gpu3]", f"+{HOSTILE}\x1b[2J\x00"), folder="x#?")

    run = report()

    with (run.folder / "fleet.csv").open(newline="") as file:
        cells = {piece.strip() for row in csv.reader(file) for cell in row for piece in cell.split(";")}
    assert f"'{HOSTILE.partition(';')[0]}" in cells and not any(cell.startswith(tuple("=+@")) for cell in cells)
    assert "\x1b" not in run.output and run.fleet["commands"] == []
    with chromium(run.folder / "fleet.html") as page:
        assert page.locator("img").count() == 0
        page.locator("#list").get_by_text(HOSTILE, exact=True).click()
        assert page.title() == "Certificate"


def test_junit_has_the_host_in_every_name_and_suits_jenkins(put, report, recorded):
    put("n1", "n2", change=failing("pcie.host_to_device[gpu3]"))

    run = report()
    names = [case.get("name") for case in run.junit.iter("testcase")]

    assert len(set(names)) == len(names) and {name.split()[0] for name in names} == {"n1", "n2", "fleet"}
    assert "n2 pcie.host_to_device[gpu3]" in names
    xmlschema.validate(run.folder / "junit.xml", recorded / "schemas/jenkins-junit-10.xsd")


def test_junit_stays_under_gitlabs_limit_when_everything_fails_on_1000_nodes():
    findings = [Check(f"suite.check[gpu{n}]", "gpu0", "failed", "hardware", "<&>" * 300, "y" * 300) for n in range(400)]
    every = [FleetNode(hostname=f"node{n}.example", verdict="rejected", findings=findings) for n in range(1000)]

    content = render_fleet_junit(Fleet(nodes=every, exit_code=1))

    assert len(content) < 30_000_000 and b'name="node999.example suite.check[gpu0]"' in content


@pytest.mark.parametrize("count", [4, 1024])
def test_the_page_can_be_driven(put, report, chromium, count):
    put(*nodes(count))
    put("n3", change=failing("pcie.host_to_device[gpu3]"))
    put("n2", change=scaled("matmul.bf16", 0.9, "gpu5"))
    shutil.rmtree("in/n4")

    run = report(f"--hosts=n[1-{count}]")

    assert (run.folder / "fleet.html").stat().st_size < 2_000_000
    with chromium(run.folder / "fleet.html") as page:
        assert page.locator("#count-accepted b").inner_text() == str(count - 2)
        assert page.locator("#count-rejected").bounding_box()["y"] < 300
        assert page.locator(".map .cell").count() == count
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert "Outliers: n2" in page.locator("figure", has_text="matmul.bf16").first.inner_text()
        page.select_option("#verdict", "incomplete")
        assert page.locator("#list tr[id]:visible td:first-child").all_inner_texts() == ["n4"]
        page.locator(".map .is-rejected").click()
        assert "n3" in page.locator("tr:target").inner_text()
        page.fill("#search", "host_to_device")
        page.locator("#list tr[id]:visible a").first.click()
        assert page.url.endswith("/n3/report.html") and "rejected" in page.content()
    assert len(json.loads((run.folder / "fleet.json").read_text())["nodes"]) == count
    shutil.rmtree("in")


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
