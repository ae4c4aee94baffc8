"""The certificate and the JUnit file."""

import json
from html.parser import HTMLParser

import pytest
import xmlschema

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.record.seal import sha256_of
from pytest_gpuaccept.reports.certificate import render_certificate
from pytest_gpuaccept.reports.junit import render_junit

A100, SMALL = "azure-nd96asr-v4", "azure-nc48ads-a100-v4"
HOSTILE = '<blink onx="1">&amp;]]>\'\x1b[31m\x07'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += [(tag, *pair) for pair in attributes]

    def handle_data(self, data):
        self.text += data


def test_junit_carries_identity_values_and_limits(gpuaccept):
    run = gpuaccept(simulate=f"{A100}:slow-h2d")
    suite = run.junit.find("testsuite")
    properties = {each.get("name"): each.get("value") for each in suite.iter("property")}
    [failure] = suite.findall("testcase/failure")

    assert [case.get("name") for case in suite.iter("testcase")] == list(run.checks)
    assert (suite.get("hostname"), suite.get("tests"), suite.get("failures")) == (
        "simulated-node",
        str(len(run.checks)),
        "1",
    )
    assert (properties["verdict"], properties["gpu3.serial"], properties["software.driver"]) == (
        "rejected",
        "SIM0000000003",
        "580.105.08",
    )
    assert (
        float(properties["pcie.host_to_device[gpu3].pcie.h2d.value"])
        == run.measurement("pcie.host_to_device[gpu3]")["value"]
    )
    assert properties["pcie.host_to_device[gpu3].pcie.h2d.min"] == "21.04"
    for word in (
        "SIMULATED",
        "simulated-node",
        "gpu3",
        "0004:00:00.0",
        properties["gpu3.uuid"],
        "needs >= 21.04 GB/s",
        "published.csv:",
    ):
        assert word in failure.get("message")


@pytest.mark.parametrize("arguments", [[], ["-k", "nothing"], ["--gpuaccept-sku=absent"]])
def test_junit_is_valid_for_jenkins(gpuaccept, recorded, arguments):
    run = gpuaccept(*arguments, simulate=f"{SMALL}:slow-gpu=0,mig=1,persistence-off")

    assert xmlschema.XMLSchema(recorded / "schemas/jenkins-junit-10.xsd").is_valid(run.folder / "junit.xml")


def test_the_certificate_is_embedded_in_order_and_needs_no_other_file(gpuaccept):
    run = gpuaccept(simulate=f"{A100}:slow-gpu", html=True)
    page = Page(run.html)
    order = [
        "SIMULATED",
        "REJECTED",
        "serial SIM0000000003",
        "Next:",
        "Run again:",
        "The node</h2>",
        "Headline figures</h2>",
        'id="contract"',
        "Inventory</h2>",
        "Measurements</h2>",
        'id="results-table"',
    ]
    places = [run.html.index(word, run.html.index("<article")) for word in order]

    assert places == sorted(places) and "For the buyer" not in run.html
    assert all(gpu["uuid"] in page.text and gpu["serial"] in page.text for gpu in run.record["node"]["gpus"])
    assert not [each for each in page.attributes if each[2] and (each[1] == "src" or each[:2] == ("link", "href"))]
    metrics = [entry["metric"] for check in run.checks.values() for entry in check["measurements"]]
    assert run.html.count('class="bar"') == sum(not metric.startswith("wear.") for metric in metrics)


def test_the_users_own_reports_get_the_same_content_and_all_comes_from_the_record(gpuaccept, pytester):
    run = gpuaccept(
        "--html=mine/page.html", "--junitxml=mine/cases.xml", simulate=f"{SMALL}:inforom", plan="quick", html=True
    )
    record = read_record(run.folder / "result.json")

    assert (pytester.path / "mine/page.html").read_text() == run.html
    assert (
        (pytester.path / "mine/cases.xml").read_bytes()
        == (run.folder / "junit.xml").read_bytes()
        == render_junit(record)
    )
    assert render_certificate(record, sha256_of(run.folder / "result.json")) in run.html


@pytest.mark.parametrize("option", ["--junitxml", "--html", "--gpuaccept-textfile"])
def test_the_users_own_reports_never_replace_the_record(gpuaccept, option):
    run = gpuaccept(f"{option}=out/result.json", simulate=SMALL, plan="quick", html=True)

    assert run.code == 4 and f"{option} would overwrite" in run.output


def test_nor_do_they_replace_a_fleets(pytester):
    each = ["--dist=each", "--tx=popen", f"--gpuaccept-simulate={SMALL}", "--gpuaccept-out=out"]

    done = pytester.runpytest("--gpuaccept", *each, "--junitxml=out/fleet.json")

    assert done.ret == 4 and "--junitxml would overwrite" in done.stderr.str()


def test_text_from_the_node_stays_text(gpuaccept, pytester, monkeypatch):
    monkeypatch.setenv("GPUACCEPT_HOSTNAME", HOSTILE)
    pytester.makepyfile(
        test_site=f"""
        import pytest
        @pytest.mark.parametrize("name", [{HOSTILE!r}])
        def test_it(name, accept):
            print(name)
            accept("site." + name, 1, unit=name)
            pytest.fail(name + "\\0\\udc80")
        """
    )
    run = gpuaccept("test_site.py", "--metadata", "key", HOSTILE, simulate=SMALL, plan="software", html=True)
    page = Page(run.html)
    [blob] = [value for _, name, value in page.attributes if name == "data-jsonblob"]
    data = json.loads(blob)
    # pytest-html assigns these parts of its data to innerHTML.
    as_markup = [data["environment"], *((row["resultsTableRow"], row["log"]) for [row] in data["tests"].values())]

    assert "blink" not in page.tags and "<blink" not in str(as_markup)
    assert '<blink onx="1">&amp;]]>' in page.text
    assert run.junit.find("testsuite").get("hostname") == '<blink onx="1">&amp;]]>\'\\x07'
    assert "\x07" not in run.output


def test_a_newer_or_damaged_record_is_refused(tmp_path):
    for content, says in (
        ('{"schema_version": 2}', "newer release"),
        ('{"schema_version": 1, "ver', "not a whole record"),
    ):
        (tmp_path / "result.json").write_text(content)
        with pytest.raises(BadInput, match=says):
            read_record(tmp_path / "result.json")
