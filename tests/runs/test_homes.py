"""The folders that can be read alone."""

import pytest

from pytest_gpuaccept.runs.homes import homes
from pytest_gpuaccept.runs.reading import Found
from tests.helpers.built_runs import ASIDE, put


@pytest.mark.parametrize(
    ("runs", "journals", "reports", "split"),
    [
        (["a", f"a/{ASIDE}", "b/c"], [], [], {"a": (2, 0), "b/c": (1, 0)}),
        (["a/nodes/n1", "a/nodes/n2", "b"], ["a"], ["a"], {"a": (2, 1), "b": (1, 0)}),
        (["nodes/n1", "nodes/n2"], ["."], [".", ASIDE], {".": (2, 2)}),
        (["a/n1", "a/n2"], [], ["a"], {"a": (2, 1)}),
        (["a/n1", "b/n1"], ["a", "b"], ["."], {"a": (1, 0), "b": (1, 0)}),
        (["a/b/n1"], ["a", "a/b"], ["a"], {"a": (1, 1)}),
    ],
)
def test_each_fleet_and_each_single_node_has_a_home(tmp_path, runs, journals, reports, split):
    found = Found(tmp_path, [tmp_path / each for each in journals])
    found.records = [tmp_path / each / "result.json" for each in runs]
    found.seals = [put(tmp_path / each / "fleet.json").parent for each in reports]

    parts = homes(found)

    assert {str(each.top.relative_to(tmp_path)): (len(each.records), len(each.seals)) for each in parts} == split
    assert [folder for each in parts for folder in each.journals] == found.journals


def test_what_is_lost_has_a_home_too_and_a_seal_alone_makes_none(tmp_path):
    home = Found(tmp_path / "a", moved_aside=[tmp_path / "a" / ASIDE], emptied=[tmp_path / "a/nodes/n1/result.json"])

    assert homes(Found(tmp_path, moved_aside=home.moved_aside, emptied=home.emptied, seals=[tmp_path])) == [home]
    assert homes(Found(tmp_path, seals=[tmp_path])) == []
