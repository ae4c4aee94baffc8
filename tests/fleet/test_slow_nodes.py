"""A whole node that is far behind the others of its kind: in made-up fleets, and in three real clusters."""

import pytest

from pytest_gpuaccept.judge import siblings
from pytest_gpuaccept.record.model import Check, Measurement
from pytest_gpuaccept.spec.metrics import METRICS
from tests.helpers.cloned_runs import clone
from tests.helpers.fleets import judged
from tests.helpers.real_fleets import rates_in

SPEED, RETEST = "fleet.speed[node]", "fleet.retest[node]"
MATMUL, MEMORY, TRAINING = "matmul.fp32", "gpu.memory.triad", "training.swin"


def measured(metric, rates, details=None):
    """Adds a passed check with each rate, by component."""

    def change(record):
        for part, rate in rates.items():
            entry = Measurement(metric, rate, METRICS[metric].unit, details=details or {})
            record.checks.append(Check(f"{METRICS[metric].check}[{part}]", part, "passed", measurements=[entry]))

    return change


@pytest.fixture
def report(cli, original, tmp_path):
    """Of nodes that passed their own checks, each changed in its own way."""

    def run(changes):
        for host, change in changes.items():
            clone(original("l40s", "quick", "--gpuaccept-gpus=4"), tmp_path / "in" / host, host, change)
        return judged(cli("fleet", "report", "in", "--out=out"))

    return run


def fleet_of(count, metric, *last, details=None):
    """The last nodes have these rates on their GPUs, and all others 100."""
    rates = [[100] * 4] * (count - len(last)) + list(last)
    return {
        f"n{n}": measured(metric, {f"gpu{index}": rate for index, rate in enumerate(own)}, details)
        for n, own in enumerate(rates, 1)
    }


@pytest.mark.parametrize(
    ("metric", "nodes", "rates", "fails"),
    [
        (MATMUL, 8, [85] * 4, True),
        (MATMUL, 8, [86] * 4, False),
        (MATMUL, 7, [46] * 4, False),
        (MATMUL, 8, [50, 100, 100, 100], False),  # That is for its siblings to show.
        (MEMORY, 8, [85] * 4, True),
        ("matmul.burst.bf16", 8, [85] * 4, True),
        (TRAINING, 8, [75], True),
        (TRAINING, 8, [76], False),
        ("training.tiny.swin", 8, [50], False),
        ("pcie.h2d", 8, [50] * 4, False),
    ],
)
def test_from_how_far_behind_and_among_how_many_a_node_fails(report, metric, nodes, rates, fails):
    run = report(fleet_of(nodes, metric, rates))

    assert run.having("rejected") == [f"n{nodes}"] * fails
    assert list(run.findings(f"n{nodes}")) == [SPEED if fails else "fleet.outlier[node]"]


def test_a_few_fast_nodes_condemn_nobody_and_a_few_slow_ones_do_not_hide_each_other(report):
    run = report(fleet_of(12, MATMUL, *[[130] * 4] * 3, *[[80] * 4] * 3))

    assert run.having("rejected") == ["n10", "n11", "n12"]


def test_a_burst_on_cards_that_reach_their_cap_only_warns(report):
    run = report(fleet_of(8, "matmul.burst.bf16", [70] * 4, details={"reaches its power cap": True}))

    assert run.code == 0 and list(run.findings("n8")) == ["fleet.outlier[node]"]


def test_other_software_is_blamed_before_the_hardware(report):
    changes = fleet_of(9, MATMUL, [80] * 4, [80] * 4)
    slow = changes["n9"]
    changes["n9"] = lambda record: (slow(record), record.node.software.update(driver="1.2"))

    run = report(changes)

    assert [run.findings(host)[SPEED]["cause"] for host in ("n8", "n9")] == ["hardware", "image"]
    assert "is 20% behind the other 8 nodes of its kind" in run.findings("n8")[SPEED]["message"]


SLOW = "n3:all-gpu-memory-at=82"
RUN = "fleet", "run", "--simulate=l40s", "--plan=memory.yaml", "--out=out"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("then", "verdict", "finding"),
    [
        (("fleet", "retest", "out"), "rejected", SPEED),
        (("fleet", "retest", "out", "--hosts=n5", "--whole", "--fault=n5:busy-gpu"), "rejected", SPEED),
        (("fleet", "retest", "out", f"--fault={SLOW},missing-gpu"), "rejected", SPEED),
        ((*RUN, "--hosts=n3", "--plan=less.yaml"), "incomplete", RETEST),
        ((*RUN, "--hosts=n[2-3]", f"--fault={SLOW}"), "rejected", SPEED),
        ((*RUN, "--hosts=n3", f"--fault={SLOW}"), "incomplete", RETEST),
        (("fleet", "report", "out/nodes/n3", "--out=out"), "rejected", SPEED),
        (("fleet", "retest", "out", "--fault=n3:none"), "accepted", "fleet.flaky[node]"),
        (("fleet", "retest", "out", "--fault=n3:none", "--repaired=n3: new fans"), "accepted", None),
    ],
)
def test_a_node_within_its_limits_stays_rejected_by_its_fleet_until_it_has_caught_up(
    workspace, nodes_in_process, then, verdict, finding
):
    workspace.write("memory.yaml", "checks: [gpu.memory_bandwidth]")
    workspace.write("less.yaml", "checks: [inventory]")
    first = judged(workspace.cli(*RUN, "--hosts=n[1-8]", f"--fault={SLOW}"))
    assert first.having("rejected") == ["n3"] and first.findings("n3")[SPEED]["cause"] == "hardware"

    run = judged(workspace.cli(*then))

    of_the_fleet = [each["id"] for each in run.nodes["n3"]["findings"] if each["id"].startswith("fleet.")]
    assert (run.verdicts["n3"], of_the_fleet) == (verdict, [finding] if finding else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric", "nodes", "rejected", "by_siblings", "by_the_fleet"),
    [
        ("sgemm-longhorn", MATMUL, 80, [], ["c005-10", "c008-11", "c008-9"], ["c005-10", "c008-11"]),
        ("pagerank-longhorn", MEMORY, 43, [], [], []),
        ("resnet-ls6", TRAINING, 73, ["c316-8", "c317-12"], ["c316-2"], []),
        ("resnet-longhorn", TRAINING, 84, [], [], ["c006-12", "c007-12", "c008-8"]),
        ("frontera-resnet", TRAINING, 74, [], [], ["c196-112", "c196-91", "c197-91", "c198-32", "c198-52"]),
    ],
)
def test_of_real_clusters_only_the_two_slow_nodes_are_rejected(
    report, fleets, name, metric, nodes, rejected, by_siblings, by_the_fleet
):
    """docs/validation.md accounts for those that warn."""
    rates = rates_in(fleets / f"{name}-agg.csv.gz")
    samples = {node: {gpu: [rate] for gpu, rate in own.items()} for node, own in rates.items()}
    at_cap = {"at_power_cap": METRICS[metric].at_power_cap}
    if metric == TRAINING:  # One job on all of a node's GPUs, at the pace of the slowest.
        rates = {node: {"node": min(own.values())} for node, own in rates.items()}

    run = report({node: measured(metric, own) for node, own in rates.items()})

    assert len(rates) == nodes and sorted(run.having("rejected")) == rejected
    assert not any(siblings.far_behind(own, **at_cap) for own in samples.values())
    lagging = [node for node, own in samples.items() if siblings.outliers(own, simultaneous=False, **at_cap)]
    assert sorted(lagging) == by_siblings
    assert sorted(node for node in run.having("accepted") if run.findings(node)) == by_the_fleet
