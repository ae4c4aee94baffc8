"""Which of the user's limits a run did not apply."""

import pytest

from pytest_gpuaccept.judge.coverage import note_unused_limits
from pytest_gpuaccept.record.model import LeftOut, Measurement, UnusedLimit
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.judged_records import check, record

H2D = "pcie.host_to_device[gpu0]"


def noted(tmp_path, metric, run, in_fleet=False):
    """What would measure each limit that was unused, and each that is left to the fleet."""
    (file := tmp_path / "ours.yaml").write_text(f"name: ours\nlimits:\n  {metric}: {{min: 11}}\n")
    note_unused_limits(run, load_sku(str(file)), in_fleet=in_fleet)
    assert all(each.metric == metric and each.origin.endswith("ours.yaml:3") for each in run.unused_limits)
    return [each.measured_by for each in run.unused_limits], [each.measured_by for each in run.limits_for_the_fleet]


@pytest.mark.parametrize(
    ("metric", "run", "unused"),
    [
        ("pcie.h2d", record(), ["plan standard"]),
        ("pcie.h2d", record(check(H2D, measurements=[Measurement("pcie.h2d", 20, "", judged=True)])), []),
        ("pcie.h2d", record(check(H2D, measurements=[Measurement("pcie.h2d", 20, "")])), [None]),
        ("pcie.h2d", record(check(H2D, "skipped")), [None]),
        ("pcie.h2d", record(check(H2D, "error")), []),
        ("pcie.h2d", record(check("a.b[node]", "error")), ["plan standard"]),
        ("pcie.h2d", record(left_out=[LeftOut(H2D, "-k", True)]), []),
        ("site.fan", record(unused_limits=[UnusedLimit("pcie.d2h", "", None)]), []),
        ("training.bert_base", record(check("models.bert_base[node]")), ["plan llm on one node"]),
    ],
)
def test_a_limit_is_named_unless_it_was_applied_or_the_record_says_why_not(tmp_path, metric, run, unused):
    assert noted(tmp_path, metric, run) == (unused, [])


@pytest.mark.parametrize(
    ("metric", "in_fleet", "expected"),
    [
        ("fabric.allreduce.busbw", True, ([], ["`gpuaccept fleet run`"])),
        ("fabric.allreduce.busbw", False, (["`gpuaccept fleet run`"], [])),
        ("pcie.h2d", True, (["plan standard"], [])),
    ],
)
def test_a_node_of_a_fleet_leaves_the_limits_across_nodes_to_it(tmp_path, metric, in_fleet, expected):
    assert noted(tmp_path, metric, record(), in_fleet) == expected
