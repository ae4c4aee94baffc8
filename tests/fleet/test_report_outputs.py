"""The page, the table and the JUnit file of a fleet's report."""

import csv
import json
import shutil

import pytest
import xmlschema

from pytest_gpuaccept.record.fleet import Fleet, FleetNode
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.reports.fleet_junit import render_fleet_junit
from tests.helpers.record_changes import failing, nodes, scaled

HOSTILE = '=cmd|"<img src=x onerror=alert(1)>"!A0;@x'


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
