"""The growth of wear in `gpuaccept diff`, and that wear changes no outcome unless a SKU limits it."""

import re
import shlex

import pytest

from pytest_gpuaccept.judge.measurement import measurement
from pytest_gpuaccept.record.identity import GpuIdentity, NodeIdentity
from pytest_gpuaccept.record.model import Check, Record, read_record
from pytest_gpuaccept.results.diff import compare, describe
from pytest_gpuaccept.spec.wear import WEAR
from tests.helpers.cloned_runs import A100, clone
from tests.helpers.docs import DOCS, blocks

ROWS, REPLAYS, HEAT = "wear.remapped_rows", "wear.pcie_replays", "wear.gpu_temperature"
COUNTERS = "health.gpu_counters[gpu3]"


def run_of(*figures, gpus=("A", "B"), host="n1", day=1, plan="standard", loads=()):
    """Each figure is a part, its serial, a metric and a value. `gpus` are the serials of the node's."""
    checks = [
        Check(f"{name}[node]", "node", "passed", measurements=[measurement("lu.fp64", [[9]], None)]) for name in loads
    ]
    for n, (part, serial, metric, value) in enumerate(figures):
        entry = measurement(metric, [[value]], None, details={"serial": serial} if serial else {})
        checks.append(Check(f"health.some[{n}]", part, "passed", measurements=[entry]))
    node = NodeIdentity(host, gpus=[GpuIdentity(f"gpu{n}", serial=serial) for n, serial in enumerate(gpus)])
    return Record(node=node, checks=checks, plan=plan, unfinished=None, started=f"2027-01-{day:02}T00:00:00Z")


def grown(before, after):
    return [(each.component, each.change, each.is_notable) for each in compare(before, after).wear]


@pytest.mark.parametrize(
    ("metric", "old", "new", "change", "is_regression"),
    [
        (ROWS, 0, 3, "+3", True),
        (ROWS, 7, 8, "+1", False),
        (ROWS, 7, 7, None, False),
        (REPLAYS, 0, 170, "+170", True),
        (REPLAYS, 900, 0, None, False),
        (REPLAYS, 900, 12, "+12 since a reset", False),
        (REPLAYS, 900, 170, "+170 since a reset", True),
        (HEAT, 62, 70, None, False),
        (HEAT, 62, 72, "+10", True),
        (HEAT, 80, 60, None, False),
        ("wear.rx_light", 1.6, 0.9, None, False),
        ("wear.rx_light", 2.3, 0.3, "-2", True),
        ("wear.nvme_spare", 100, 85, "-15", True),
        ("wear.raw_ber", 1e-13, 2e-7, None, False),
        ("wear.raw_ber", 5e-10, 1e-6, "", True),
        ("wear.effective_ber", 0, 3e-15, None, False),
        ("wear.effective_ber", 0, 1e-13, "", True),
    ],
)
def test_only_notable_growth_is_a_regression_and_nothing_is_better(metric, old, new, change, is_regression):
    found = compare(run_of(("gpu0", "A", metric, old)), run_of(("gpu0", "A", metric, new), day=8))
    assert [each.change for each in found.wear] == ([] if change is None else [change])
    assert found.is_regression == is_regression and not found.shifts and not found.better


def test_a_part_is_followed_by_its_serial():
    before = run_of(("gpu0", "A", ROWS, 9), ("gpu1", "B", ROWS, 0))
    assert grown(before, run_of(("gpu0", "B", ROWS, 0), ("gpu1", "A", ROWS, 9))) == []
    assert grown(before, run_of(("gpu0", "A", ROWS, 9), ("gpu1", "C", ROWS, 5), gpus="AC")) == []
    moved = run_of(("gpu0", "B", ROWS, 4), ("gpu1", "A", ROWS, 9))
    assert grown(before, moved) == [("gpu0", "+4", True)]
    assert "serial B, gpu1 in A" in "\n".join(describe(before, moved, compare(before, moved)))


def test_parts_that_share_a_serial_are_told_apart_and_one_without_is_not_compared():
    def ports(first, second, serial="guid"):
        return run_of(("ib0", serial, "wear.port_errors", first), ("ib0:2", serial, "wear.port_errors", second))

    assert grown(ports(500, 0), ports(500, 3)) == [("ib0:2", "+3", False)]
    assert grown(ports(0, 0, None), ports(500, 3, None)) == []


@pytest.mark.parametrize(
    ("gpus", "other_gpus", "host", "is_compared"),
    [
        ("AB", "AC", "n1", True),
        ("AB", "AB", "n2", True),
        ("AB", "CD", "n1", False),
        ("", "", "n1", True),
        ("", "", "n2", False),
    ],
)
def test_another_machine_is_not_compared_though_its_name_and_its_disks_serial_are_the_same(
    gpus, other_gpus, host, is_compared
):
    def machine(count, **keys):
        disk, memory = ("nvme0", "nvme_card", "wear.nvme_used", count), ("node", None, "wear.host_memory_errors", count)
        return run_of(disk, memory, **keys)

    assert len(grown(machine(0, gpus=gpus), machine(50, gpus=other_gpus, host=host))) == 2 * is_compared


def test_a_count_that_was_lower_in_an_older_run_was_not_reset():
    newer, older = run_of(("gpu0", "A", ROWS, 9), day=8), run_of(("gpu0", "A", ROWS, 5))
    assert grown(newer, older) == []
    older.started, older.checks[0].carried_from = "2027-01-09T00:00:00Z", older.started
    assert grown(newer, older) == []


def test_a_figure_that_one_run_lacks_is_neither_lost_nor_worse():
    worn, without = run_of(("gpu0", "A", ROWS, 9)), run_of(("gpu0", "A", ROWS, 9))
    without.checks[0].measurements = []
    for found in (compare(worn, without), compare(without, worn)):
        assert not (found.is_regression or found.wear or found.lost or found.gained)


def test_temperatures_are_compared_under_the_same_loads_and_shown_once():
    def at(celsius, loads=("hpl.lu",), **keys):
        return run_of(("gpu0", "A", HEAT, celsius), ("gpu0", None, "gpu.temperature", celsius), loads=loads, **keys)

    found = compare(at(60), at(80))
    assert [each.metric for each in found.wear] == [HEAT] and not found.shifts
    for cooler in (at(60, plan="other"), at(60, loads=())):
        found = compare(cooler, at(80))
        assert not found.is_regression and [shift.judgement for shift in found.shifts] == ["moved"]


def test_the_manuals_example(workspace):
    [example] = blocks("reference/wear.md", "console")
    *runs, diff = (shlex.split(line)[2:] for line in example.splitlines() if line.startswith("$ "))
    for _, *options, _, out in runs:
        assert workspace.pytest(out, *options).verdict == "accepted"
    done = workspace.cli(*diff)
    assert done.code == 1 and example.split("...\n")[1] in done.output and "2 figures of wear worse" in done.output


def test_the_manual_explains_every_metric():
    assert set(re.findall(r"`(wear\.\w+)`", (DOCS / "reference/wear.md").read_text())) == set(WEAR)


def test_a_fleets_diff_names_the_worn_part_and_sums_up_the_little_growth(original, workspace):
    def wear_out(record):
        for check, entry in record.measurements:
            if entry.metric == REPLAYS:
                entry.value += int(record.node.hostname[1:])
            if (record.node.hostname, check.id, entry.metric) == ("n2", COUNTERS, ROWS):
                entry.value = 3

    for host in ("n1", "n2", "n3"):
        clone(original(A100, "standard"), workspace.path / "a" / host, host)
        clone(original(A100, "standard"), workspace.path / "b" / host, host, wear_out)
    done = workspace.cli("diff", "a", "b", "--out", "drift")
    serial = read_record(workspace.path / "b/n2/result.json").node.gpus[3].serial
    said = " ".join(done.output.split())
    assert done.code == 1 and "1 of 3 nodes worse" in said
    assert f"{ROWS} 0 -> 3 rows +3 n2: gpu3 (serial {serial})" in said
    assert f"{REPLAYS} +1 to +3 replays all 3 nodes: gpu[0-7]" in said
    assert f"n2: gpu3 (serial {serial})" in (workspace.path / "drift/drift.html").read_text()

    report = workspace.cli("fleet", "report", "b")
    assert report.code == 0 and "wear." not in report.output + (workspace.path / "b/fleet.json").read_text()


@pytest.fixture
def counters(workspace):
    return workspace.write("counters.yaml", "checks: [health.gpu_counters, health.nvme, cables]\n")


def test_a_waivers_bound_does_not_reach_a_failure_through_the_wear_beside_it(workspace):
    plan = workspace.write("plan.yaml", "checks: [health.gpu_counters, pcie.host_to_device]\n")
    run = workspace.run("out", "pcie-replays", workspace.waivers(check=COUNTERS, max="9000"), plan=plan)
    assert run.verdict == "rejected" and "the check measured no value" in run.output
    figures = {entry["metric"]: entry["value"] for entry in run.checks[COUNTERS]["measurements"]}
    assert figures[REPLAYS] == 5000


def test_a_sites_limit_on_wear_is_judged_and_is_in_the_contract(workspace, counters):
    [text] = blocks("reference/wear.md", "yaml")
    sku = f"--gpuaccept-sku={workspace.write('new.yaml', text)}"
    assert workspace.cli("sku", "check", "new.yaml").code == 0
    assert not workspace.run("good", "", sku, plan=counters).findings("failed", "error", "warning")

    worn = workspace.run("worn", "worn-rows", sku, plan=counters)
    [(name, finding)] = worn.findings().items()
    assert (name, finding["cause"]) == (COUNTERS, "hardware") and "3 rows, needs <= 0 rows" in finding["message"]
    assert re.search(r"is-not-met.{0,200}Remapped rows.{0,400}3 rows", worn.html, re.DOTALL)
    for bound, verdict in (("3", "accepted"), ("2", "rejected")):
        waivers = workspace.waivers(check=COUNTERS, max=bound)
        assert workspace.run(f"waived{bound}", "worn-rows", sku, waivers, plan=counters).verdict == verdict


def test_wear_is_rejudged_only_by_a_sku_that_limits_it(workspace, counters):
    workspace.write("rows.yaml", f"name: rows\nextends: {A100}\nlimits:\n  {ROWS}: {{max: 2}}\n")
    workspace.run("worn", "worn-rows", plan=counters)
    refused = workspace.cli("verify", "worn", "--rejudge", A100, "--out", "none")
    assert refused.code == 4 and "measured nothing that a limit could judge" in refused.output
    done = workspace.cli("verify", "worn", "--rejudge", "rows.yaml", "--out", "out")
    assert done.code == 1 and list(done.findings()) == [COUNTERS]
    assert workspace.cli("verify", "out", "--rejudge", A100, "--out", "lifted").code == 0


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        (f"{ROWS}: {{reference: 2}}", "means nothing for wear"),
        (f"{ROWS}: {{min: 2}}", "Write 'max'"),
        (f"{ROWS}: {{max: -2}}", "is negative"),
        (f"{HEAT}: {{max: 80}}", "Put the limit on that"),
        ("wear.remaped_rows: {max: 2}", ROWS),
    ],
)
def test_a_limit_on_wear_that_cannot_work_is_refused(workspace, limit, said):
    done = workspace.cli(
        "sku", "check", workspace.write("bad.yaml", f"name: bad\nextends: {A100}\nlimits:\n  {limit}\n")
    )
    assert done.code and said in done.output
