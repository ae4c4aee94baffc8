"""The page, the tables, and the choice of one node or part."""

import csv
import json
import re

from tests.helpers.docs import validate
from tests.helpers.histories import failing, reading, repaired, scaled, software, with_gpu

HOSTS = ["n1", "n2", "n3", "n4", "n5"]


def eventful(host, week):
    own = {
        "n1": [scaled(1 - 0.02 * week, "matmul.", "gpu3"), week == 1 and repaired("New fan")],
        "n2": [reading("wear.remapped_rows", "gpu1", week)],
        "n3": [week in (3, 5) and failing(), week > 5 and with_gpu("gpu3", "new")],
        "n4": [week > 6 and with_gpu("gpu0", "n3-gpu3")],
        "n5": [] if week < 3 else None,
    }[host]
    return own if own is None else [*own, week > 1 and software("driver", "590.44.01")]


def page(workspace):
    return (workspace.path / "out/history.html").read_text()


def test_each_finding_has_a_chart_with_the_band_and_the_marks(workspace, weeks, history):
    weeks(8).fill(HOSTS, eventful)
    kinds = [each["kind"] for each in history()["attention"]]
    assert kinds == ["declining", "wear", "repeated failures", "returned part", "not tested"]
    charts = re.findall(r"<svg.*?</svg>", page(workspace), re.DOTALL)
    assert ["<polygon" in chart for chart in charts] == [True] * 5
    assert "repair: New fan" in charts[0]
    assert "driver: driver 580.105.08 -&gt; 590.44.01" in charts[0]
    assert charts[2].count(": rejected<") == 2
    assert not re.search(r"<script|https?://|\bnan\b", page(workspace))
    validate(json.loads((workspace.path / "out/history.json").read_text()), "history")


def test_one_node_or_part_is_shown_alone_and_decides_the_exit_code(workspace, weeks, history):
    weeks(8).fill(HOSTS, eventful)
    found = history("results", "--node", "N5.example.org")
    assert (found["named"], found["exit_code"]) == ({("not tested", "n5")}, 0)
    assert {part["host"] for part in found["parts"]} == {"n5"}
    assert page(workspace).count("<polygon") > 10
    found = history("results", "--serial", "n3-gpu3")
    assert [(part["host"], part["component"]) for part in found["parts"]] == [("n3", "gpu3"), ("n4", "gpu0")]
    assert found["named"] == {("repeated failures", "n3"), ("returned part", "n4")}
    assert history("results", "--serial", "n1-gpu4")["exit_code"] == 0


def test_the_page_of_many_findings_stays_small_and_names_them_all(workspace, weeks, history):
    hosts = [f"n{n}" for n in range(40)]
    weeks(1).fill(hosts, lambda *_: [failing()])
    assert "and 30 more, on the page" in history()["output"]
    assert page(workspace).count("<svg") == 12
    assert page(workspace).count("It is too slow.") == 40


def test_text_from_nodes_stays_text(workspace, weeks, history):
    hostile = "=1+1<img src=x>'); DROP TABLE runs;--\x1b[2J"

    def named(record):
        record.node.hostname = record.node.gpus[3].serial = record.repaired = hostile
        record.node.software["driver"] = f"{hostile}{record.started}"

    weeks(5).fill(["n1"], lambda _, week: [named, failing()])
    found = history("results", "--db=h.db", "--serial", hostile)
    assert "\x1b" not in found["output"]
    assert "<img" not in page(workspace)
    assert "&lt;img" in page(workspace)
    with (workspace.path / "out/parts.csv").open(newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["host"][:5], row["serial"][:5]) == ("'=1+1", "'=1+1")


def test_a_finding_of_many_nodes_names_only_the_one_that_was_asked_for(weeks, history):
    weeks(6).fill(HOSTS, lambda _, week: [software("driver", "590.44.01"), scaled(0.9)] if week > 2 else [])
    found = history("results", "--node", "n2")
    assert found["named"] == {("software", "n2")}
    assert found["summary"].endswith("6 runs of n2, 1 node worse.")
