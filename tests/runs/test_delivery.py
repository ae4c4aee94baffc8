"""The plan `delivery`: its order and its length, and when a node is burnt in again."""

import json
import re
from functools import partial

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.shipped import LOOKING_BACK, shipped_checks
from pytest_gpuaccept.fleet.launchers.batch import wall_time
from pytest_gpuaccept.fleet.stages.nodes import node_limit_s
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Effort, Record, read_record
from pytest_gpuaccept.results import demands
from pytest_gpuaccept.runs.reading import run_of, stored_plan
from pytest_gpuaccept.runs.retest import Planned, plan_retest
from pytest_gpuaccept.runs.run import effort_of
from pytest_gpuaccept.spec.flat import flattened, plan_sha256
from pytest_gpuaccept.spec.plan import PLANS, burn_in_length, load_plan
from tests.helpers.fleets import judged
from tests.helpers.site import NODE
from tests.helpers.workspace import RECORDS

SMALL = "extends: delivery\nchecks: [software.driver, pcie.host_to_device, burn_in.gpu_answers, burn_in.node_answers]\n"
BURN_IN = "burn_in.gpu_answers[gpu0]"
HOUR = 3600


@pytest.fixture
def own_plan(tmp_path):
    def load(text, name="ours"):
        (file := tmp_path / f"{name}.yaml").write_text(text)
        (plan := load_plan(str(file))).verify(shipped_checks())
        return plan

    return load


def record_of(plan, *checks):
    burn_in = [Check(BURN_IN, "gpu0", "passed")] if plan.has_burn_in else []
    record = Record(node=NodeIdentity("n"), plan=plan.name, plan_sha256=plan_sha256(plan), effort=effort_of(plan))
    return replace(record, unfinished=None, checks=[*checks, *burn_in])


@pytest.mark.parametrize("name", [name for name in PLANS.files if load_plan(name).declared.extends])
def test_a_shipped_plan_holds_all_of_the_one_that_it_extends(name):
    plan = load_plan(name)
    parent = load_plan(plan.declared.extends)

    assert all(plan.includes(check) for check in shipped_checks() if parent.includes(check))
    assert plan.dcgm_level >= parent.dcgm_level and plan.min_s >= parent.min_s
    assert set(plan.declared.require) >= set(parent.declared.require)


def test_the_burn_in_follows_all_of_full_and_the_counters_follow_it(pytester):
    options = (f"--gpuaccept-simulate={NODE}", "--gpuaccept-plan=delivery", "--gpuaccept-burn-in=8h")
    said = pytester.runpytest_inprocess("--gpuaccept", *options, "--collect-only", "-q").stdout.str()
    checks = [".".join(each) for each in re.findall(r"test_(\w+)\.py::test_(\w+)", said)]
    places = [n for n, check in enumerate(checks) if check.startswith("burn_in.")]

    assert "dcgm.run" in checks[: places[0]] and places == list(range(places[0], places[-1] + 1))
    assert "health.gpu_counters" in checks[places[-1] :] and set(checks[places[-1] + 1 :]) <= set(LOOKING_BACK)
    assert re.search(r"estimated duration 8\.\d h", said)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("30min", 1800), ("8 h", 28800), ("90s", 90), ("1.5h", 5400), ("2d", 172800), (" 2 Hours", 7200), ("8H", 28800)],
)
def test_a_length_as_people_type_it(typed, seconds):
    assert burn_in_length(typed, "--burn-in") == seconds


@pytest.mark.parametrize("typed", ["8", "0s", "-1h", "", "long", "1,5h", "8 GB", "nanh", "1e9d", "5ms", "1h30min"])
def test_what_is_no_length(typed):
    with pytest.raises(BadInput, match=r"--burn-in: .* Write it like"):
        burn_in_length(typed, "--burn-in")


@pytest.mark.parametrize(
    ("text", "option_s", "lengths"),
    [
        ("", None, (HOUR, HOUR)),
        ("burn_in: 10 hours", None, (10 * HOUR, 10 * HOUR)),
        ("burn_in: 10 h", 90, (90, 90)),
        ("soak_time: 2 h", 90, (90, 2 * HOUR)),
        ("soak: false", 90, (90, 0)),
        ("stages: [{model: bert-base}]\nexclude: [dcgm]", None, (HOUR, HOUR)),
    ],
)
def test_the_lengths_of_a_plan_and_of_its_copy(own_plan, text, option_s, lengths):
    plan = own_plan(f"extends: delivery\n{text}").with_burn_in(option_s)
    copy = own_plan(flattened(plan), "copy")

    assert (plan.burn_in_s, plan.soak_s) == (copy.burn_in_s, copy.soak_s) == lengths
    assert copy.has_burn_in and plan_sha256(copy) == plan_sha256(plan)


@pytest.mark.parametrize(
    ("text", "option_s", "said"),
    [
        ("extends: full\nsoak_time: 1 h", None, "ours.yaml:2: soak_time is set, but the plan has no soak"),
        ("extends: delivery\nsoak: false\nsoak_time: 1 h", None, "has no soak"),
        ("extends: delivery\nsoak_time: overnight", None, "ours.yaml:2: soak_time: 'overnight' is not a time"),
        ("extends: full", 60, "has no burn-in whose length could be set"),
        ("extends: full\nsoak: true\nsoak_time: 1 h", 60, "change its soak_time"),
    ],
)
def test_a_length_that_would_do_nothing_is_refused(own_plan, text, option_s, said):
    with pytest.raises(BadInput, match=said):
        own_plan(text).with_burn_in(option_s)


def test_a_plan_may_drop_what_it_inherits_and_says_so(own_plan):
    own_plan("extends: delivery\nsoak_time: 2 h", "parent")
    plan = own_plan("extends: parent.yaml\nsoak: false\nexclude: [burn_in]")

    for each in (plan, own_plan(flattened(plan), "copy")):
        assert each.soak_s == 0 and [note[:20] for note in each.notes] == ["There was no burn-in"]


def test_only_a_node_alone_says_that_the_soak_needs_a_fleet():
    plan = load_plan("delivery")

    assert "the soak needs a fleet" in plan.on_node("n").notes[0] and not plan.on_node("n", in_fleet=True).notes


def test_a_stored_plan_keeps_its_hash():
    folder = RECORDS / "sealed-node-2"

    assert plan_sha256(stored_plan(folder)) == read_record(folder / "result.json").plan_sha256


@pytest.mark.parametrize(
    ("ran", "length_s", "demanded", "unmet"),
    [
        ("delivery", None, "delivery", None),
        ("delivery", 8 * HOUR, "delivery", None),
        ("delivery", 1, "delivery", "its burn-in is 1 s, and plan delivery has 1 h"),
        ("burn-in", 60, "burn-in", "its burn-in is 1 min, and plan burn-in has 30 min"),
        ("delivery", 1, "full", None),
        ("full", None, "delivery", "its plan is full"),
        ("burn-in", 8 * HOUR, "delivery", "its plan is burn-in"),
        ("ours.yaml", 12 * HOUR, "ours.yaml", None),
        ("ours.yaml", 9 * HOUR, "ours.yaml", "its burn-in is 9 h, and plan ours has 10 h"),
        ("ours.yaml", None, "full", "its plan is ours"),
    ],
)
def test_a_demand_for_a_plan(workspace, ran, length_s, demanded, unmet):
    workspace.write("ours.yaml", "extends: delivery\nburn_in: 10 h")

    found = demands.plan(demanded)(record_of(load_plan(ran).with_burn_in(length_s)), workspace.path)

    assert found.startswith(unmet) if unmet else found is None


def test_a_users_plan_of_that_name_from_an_earlier_release_does_not_pass_for_the_shipped_one(tmp_path):
    record = json.loads((RECORDS / "sealed-node-2/result.json").read_text()) | {"plan": "delivery"}
    (file := tmp_path / "result.json").write_text(json.dumps(record))

    for name in ("delivery", "full"):
        assert demands.plan(name)(read_record(file), tmp_path) == f"its plan is delivery (custom), not {name}"


def test_a_days_burn_in_fits_its_time_limit_and_a_queue_of_two_days():
    plan = load_plan("delivery").with_burn_in(24 * HOUR)

    assert 30 * HOUR < node_limit_s(24.5 * HOUR, plan) < node_limit_s(None, plan) < 48 * HOUR
    assert wall_time(node_limit_s(24.5 * HOUR, plan), 1) == "38:52:00"


@pytest.mark.parametrize(
    ("failed", "cause", "is_burnt_in"),
    [
        *((each, "hardware", True) for each in ("pcie.h2d[gpu1]", "rdma.loopback[ib0]", "stream.numa[numa0]")),
        *((each, "hardware", True) for each in ("disk.rate[node]", "cables.light[ib0]", "inventory.nvme[nvme0]")),
        ("software.driver[node]", "image", False),
    ],
)
def test_a_fault_of_any_part_takes_the_burn_in_again(failed, cause, is_burnt_in):
    now = record_of(load_plan("delivery"))
    now.sku = replace(now.sku, sha256="0")
    earlier = replace(now, checks=[Check(failed, failed.partition("[")[2][:-1], "failed", cause), *now.checks])
    planned = {failed: Planned(None, looks_back=False), BURN_IN: Planned("burn_in", looks_back=False)}

    assert plan_retest(earlier, now, "").to_carry(planned) == (set() if is_burnt_in else {BURN_IN})


@pytest.fixture
def run(workspace):
    return partial(workspace.run, "out", plan=workspace.write("small.yaml", SMALL), node=NODE)


def test_a_retest_carries_the_burn_in_forward_until_a_gpu_is_swapped(run):
    """Repairs and hardware failures are in the fleet's test below."""
    run("", "--gpuaccept-burn-in=20s")

    same, swapped = (run(each, "--gpuaccept-burn-in=20s", "--gpuaccept-retest=out") for each in ("", "swapped-gpu=0"))

    assert same.code == swapped.code == 0
    assert same.checks[BURN_IN]["carried_from"] and not swapped.checks[BURN_IN]["carried_from"]


def test_a_shorter_or_forgotten_length_settles_nothing(run, workspace):
    first = run("wrong-when-hot=0", "--gpuaccept-burn-in=20s")
    assert first.code == 1 and "burn_in: 20 s" in (first.folder / "resolved-plan.yaml").read_text()

    for length in ((), ("--gpuaccept-burn-in=10s",)):
        refused = run("", "--gpuaccept-retest=out", *length)
        assert refused.code == 4 and "Add --gpuaccept-burn-in=20s." in refused.output
    assert "it takes a burn-in of 20 s" in run("", "--gpuaccept-burn-in=10s").output
    assert run("wrong-when-hot=0", "--gpuaccept-burn-in=25s", "--gpuaccept-retest=out").code == 1
    without = run("", plan=workspace.write("without.yaml", "checks: [pcie.host_to_device]"))
    assert without.code == 10 and "it has not been tested since" in without.output

    longer = run("", "--gpuaccept-burn-in=30s", "--gpuaccept-repaired=a new GPU")
    assert longer.code == 0 and "The burn-in was shortened to 30 s. Plan small has 1 h." in longer.output
    assert "small (burn-in 30 s)" in longer.html and "plan small (burn-in 30 s)" in longer.record["summary"]
    for demand, is_met in (((), False), (("--require-burn-in=30s",), True), (("--require-burn-in=1min",), False)):
        said = workspace.cli("verify", "out", "--require-plan=small.yaml", *demand).output
        assert "small (burn-in 30 s)" in said and ("its burn-in is 30 s" not in said) == is_met


@pytest.mark.parametrize("lost", [False, True])
def test_a_swapped_gpu_or_a_lost_record_takes_the_same_length_of_a_shipped_plan(workspace, lost):
    run = partial(workspace.run, "out", plan="burn-in", node=NODE)
    assert run("", "--gpuaccept-burn-in=20s").code == 0
    if lost:
        (workspace.path / "out/result.json").write_text("{")

    shorter = run("" if lost else "swapped-gpu=0", "--gpuaccept-burn-in=10s")

    assert shorter.code == 10 and "--gpuaccept-plan=burn-in --gpuaccept-burn-in=20s" in shorter.output


def test_the_command_that_repeats_a_run_has_no_length_if_that_is_the_plans_own(tmp_path):
    record = replace(record_of(load_plan("delivery")), effort=Effort(burn_in_s=HOUR))

    assert run_of(record, tmp_path / "result.json").terms.command == "pytest --gpuaccept --gpuaccept-plan=delivery"


def test_a_plan_with_a_length_and_no_burn_in_opens_and_says_that_it_has_none(own_plan):
    [note] = own_plan("extends: full\nburn_in: 1 h").notes

    assert note.startswith("There was no burn-in")


FLEET = ("fleet", "run", "--hosts=n[1-3]", f"--simulate={NODE}", "--out=out")


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (("--plan=full", "--burn-in=8h"), "plan full has no burn-in"),
        (("--plan=delivery", "--burn-in=8"), "with its unit"),
        (("--plan=delivery", "--burn-in="), "with its unit"),
        (("--plan=delivery", "--burn-in=8h", "--timeout=2h"), "within its burn-in of 8 h"),
        (("--plan=delivery", "--", "--gpuaccept-burn-in=1s"), "Use `fleet run --burn-in`"),
    ],
)
def test_a_fleet_refuses_a_bad_length_before_it_starts(cli, more, said):
    refused = cli(*FLEET, *more)

    assert refused.code == 4 and said in refused.output and not refused.folder.exists()


def test_a_fleet_keeps_its_length_and_burns_in_again_only_the_repaired_nodes(workspace, nodes_in_process):
    plan = workspace.write("small.yaml", SMALL + "soak: false")
    first = judged(workspace.cli(*FLEET, f"--plan={plan}", "--burn-in=20s", "--fault=n1:slow-h2d=0"))
    assert first.having("rejected") == ["n1"]
    assert "--burn-in differs" in workspace.cli(*FLEET, "--resume", "--burn-in=10s").output

    again = judged(
        workspace.cli("fleet", "retest", "out", "--fault=n1:none", "--hosts=n1,n3", "--repaired=n2: a new fan")
    )

    records = {host: read_record(again.folder / "nodes" / host / "result.json") for host in again.nodes}
    burnt_in = [
        host for host, own in records.items() if any(c.id == BURN_IN and not c.carried_from for c in own.checks)
    ]
    assert again.code == 0 and burnt_in == ["n1", "n2"] and {each.burn_in_s for each in records.values()} == {20}
    assert "<b>small (burn-in 20 s)</b>" in (again.folder / "fleet.html").read_text()
    assert "The burn-in was shortened to 20 s" in again.output
    assert "small (burn-in 20 s), on 3 nodes" in workspace.cli("verify", "out").output


def test_the_length_reaches_the_hosts_of_dist_each(pytester):
    plan = pytester.makefile(".yaml", small=SMALL)
    options = (f"--gpuaccept-simulate={NODE}", f"--gpuaccept-plan={plan}", "--gpuaccept-burn-in=20s")

    done = pytester.runpytest_inprocess("--gpuaccept", "--dist=each", "--tx=popen//id=a", *options, "--gpuaccept-out=o")

    record = read_record(pytester.path / "o/nodes/a/result.json")
    assert done.ret == 0 and record.burn_in_s == 20 and any("needs a fleet" in note for note in record.notes)
