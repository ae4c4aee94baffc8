"""What a journal says of each host, and of the fleet as a whole."""

from pathlib import Path

import pytest

from pytest_gpuaccept.record.fleet import RailWrite, Repair, Task
from pytest_gpuaccept.record.model import Effort, SkuIdentity
from pytest_gpuaccept.runs.between_nodes import Account, checks_of, ever_failed, hosts_of, journals_of, repeats
from pytest_gpuaccept.runs.reading import Found
from tests.helpers.built_runs import ASIDE, COPY, check, day, failed, journal, put, rate, run

TOP = Path("top")
OLD = TOP / ASIDE
BOTH = ["n1", "n2"]
LINK, FABRIC, RAILS = "fabric.link[n1+n2]", "fabric.allreduce[node]", "fabric.rails[node]"
HPL, EFFICIENCY = "scaling.hpl[2-nodes]", "scaling.hpl[efficiency]"
ROUTE, RAIL = "fabric.rail_route[rail1-n1+n2]", "fabric.whole_rail[rail1]"


def job(kind="pair", hosts=BOTH, check_id="fabric.pair[a]", outcome="passed", value=20, **keys):
    found = check(check_id, outcome, measurements=rate(value), message="Fast.", evidence=["log"])
    return Task(f"{kind}-{len(hosts)}", kind, [*hosts], check=found, **keys)


def writing(hosts=BOTH, rail=1, rates=(300,)):
    return Task("rail", "rail", hosts, writes=[RailWrite(rail, [*rates])])


def member(*checks, fleet=TOP, **keys):
    return run(*checks, at=fleet / "nodes/n1", **keys)


def account(now, *runs, old=None):
    journals = {OLD: old, TOP: now} if old else {TOP: now}
    return Account(Found(TOP, [TOP], [OLD] if old else []), journals, {"n1": [*runs]})


def outcomes(checks):
    return [(each.id, each.outcome) for each in checks]


def test_pairs_rails_and_racks_have_no_check_of_their_own():
    tasks = [*map(job, ("pair", "rail", "rack")), job("hpl", check_id=HPL), Task("node-n1", "node")]

    assert [each.id for each in checks_of(journal(tasks=tasks, checks=[failed(LINK)]))] == [LINK, HPL]


@pytest.mark.parametrize(
    ("found", "hosts"),
    [
        (failed(LINK), BOTH),
        (failed(HPL), ["n3", "n4", "n5"]),
        (failed(EFFICIENCY, part="curve"), ["n6"]),
        (failed("fabric.pairs[all]", evidence=["tasks/a", "tasks/b"]), ["n6"]),
        (failed("fabric.pairs[all]"), []),
    ],
)
def test_the_hosts_that_took_part(found, hosts):
    tasks = [job("hpl", ["n4", "n5"], HPL), job("hpl", ["n6"], series="curve", folder="tasks/a")]
    tasks.append(Task("unrun", "hpl", ["n7"], series="curve", folder="tasks/b"))

    assert hosts_of(found, journal(tasks=tasks, earlier_tasks=[job("hpl", ["n3", "n4"], HPL)])) == hosts


@pytest.mark.parametrize(
    ("check_id", "task", "does"),
    [
        (ROUTE, writing(), True),
        (ROUTE, writing(["n1", "n3"]), False),
        (ROUTE, writing(rail=2), False),
        (ROUTE, writing(rates=()), False),
        (RAIL, writing(["n3", "n4"]), True),
        (RAIL, writing(rail=2), False),
        (LINK, job(), True),
        (LINK, job(hosts=["n1", "n3"]), False),
        (LINK, job("hpl"), False),
        (LINK, job(value=None), False),
        (LINK, job(outcome="failed"), False),
        (LINK, Task("unrun", "pair", BOTH), False),
        ("fabric.pairs[all]", job(hosts=["n3", "n4"]), True),
        ("fabric.hosts[all]", job(hosts=["n3", "n4"]), True),
        ("fabric.pairs[all]", job("hpl"), False),
        (HPL, job("hpl", [*BOTH, "n3"], "scaling.hpl[3-nodes]"), True),
        (HPL, job("hpl", ["n1"], "scaling.hpl[1-node]"), False),
        (HPL, job(), False),
        (EFFICIENCY, job("hpl", check_id=HPL), False),
    ],
)
def test_which_job_repeats_a_failed_check(check_id, task, does):
    assert repeats(task, failed(check_id), BOTH) is does


def test_all_that_ever_failed_between_nodes():
    earlier = {"": [failed("fabric.link[n2+n3]"), check(HPL)], "n2": [failed(RAILS)], "left": [failed(RAILS)]}
    findings = {"n1": {FABRIC: failed(FABRIC), RAILS: check(RAILS)}}
    found = ever_failed([journal(checks=[failed(LINK)], earlier_findings=earlier, findings=findings)])

    assert [(each.id, hosts) for each, hosts in found] == [
        ("fabric.link[n2+n3]", ["n2", "n3"]),
        (LINK, BOTH),
        (FABRIC, ["n1"]),
        (RAILS, ["n2"]),
    ]


def test_only_a_journal_that_was_moved_aside_may_be_lost(tmp_path):
    for folder in (tmp_path, tmp_path / "old"):
        put(folder / "fleet-run.json", journal())

    journals, lost = journals_of(Found(tmp_path, [tmp_path], [tmp_path / "gone", tmp_path / "old"]))

    assert (list(journals), lost) == ([tmp_path / "old", tmp_path], [tmp_path / "gone"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, ""),
        ({"sku": "given/sku.yaml"}, f" --sku={OLD}/given/sku.yaml"),
        ({"timeout_s": 90}, " --timeout=90s"),
        ({"pod_template": {"kind": "Pod"}}, " --pod-template=YOUR_FILE"),
        (
            {"checks": ["a"], "setup": ["b", "T=[hidden]"], "site_arguments": ["c"]},
            " --checks=a --setup=b --setup=T=YOURS --site-arg=c",
        ),
        ({"burn_in_s": 60, "strict": True}, " --burn-in=1min --strict"),
        ({"hpl": True, "pytest_arguments": ["-x"]}, " --hpl -- -x"),
    ],
)
def test_the_command_that_tests_again(settings, words):
    first, last = member(fleet=OLD), member()
    account(journal(), first, last, old=journal(settings=settings))

    assert first.fleet_command == f"gpuaccept fleet run --out=top '--hosts=n[1-2]' --via=ssh --plan=standard{words}"
    assert last.fleet_command == "gpuaccept fleet retest top --whole"


@pytest.mark.parametrize(
    ("made", "settings", "is_its"),
    [
        (run(at="elsewhere"), {}, True),
        (member(simulated=True), {}, False),
        (member(simulated=True), {"simulate": "a10"}, True),
        (member(), {"simulate": "a10"}, False),
        (member(damage="cut"), {"simulate": "a10"}, True),
    ],
)
def test_which_run_is_the_fleets(made, settings, is_its):
    account(journal(settings=settings), made)

    assert bool(made.fleet_command) is is_its


def test_a_run_elsewhere_is_the_fleets_only_if_it_is_the_last_and_there_is_no_other():
    for runs, expected in (([run(), run(), run()], [0, 0, 1]), ([member(), run()], [1, 0])):
        account(journal(), *runs)
        assert [bool(each.fleet_command) for each in runs] == expected


@pytest.mark.parametrize(
    ("states", "kept", "lost"), [(["completed"], 0, 1), (["completed"], 1, 0), (["stopped"], 0, 0), ([], 0, 0)]
)
def test_an_old_journal_shows_that_a_record_is_lost(states, kept, lost):
    old = journal(tasks=[Task("node-n1", "node", state=each) for each in states])

    runs = account(journal(), *[member(fleet=OLD)] * kept, member(), old=old).by_host["n1"]

    expected = [("it is missing", True)] * lost + [(None, False)] * (kept + 1)
    assert [(each.damage, each.is_history) for each in runs] == expected


@pytest.mark.parametrize(
    ("settings", "keys", "effort"),
    [
        ({}, {"plan_sha256": ""}, Effort()),
        ({"siblings": "cnp", "burn_in_s": 60}, {}, Effort(siblings="cnp")),
        ({"burn_in_s": 60}, {"plan_sha256": ""}, Effort(burn_in_s=60)),
        ({"siblings": "cnp"}, {"effort": None}, None),
    ],
)
def test_the_fleets_options_count_for_the_effort(settings, keys, effort):
    account(journal(settings=settings), made := member(**keys))

    assert made.record.effort == effort


@pytest.mark.parametrize(("own", "note"), [(None, "riser"), ("cable", "cable")])
def test_the_journal_knows_of_a_repair(own, note):
    account(journal(tasks=[Task("node-n1", "node", repaired="riser")]), member(), last := member(repaired=own))

    assert last.record.repaired == note


def test_the_journal_knows_better_than_the_record():
    entered = [failed(FABRIC), check(RAILS), check("fleet.outlier[node]", evidence=["log"])]
    book = journal(findings={"n1": {FABRIC: check(FABRIC)}}, earlier_findings={"n1": [check(RAILS)]})

    account(book, made := member(with_others=entered))

    assert made.with_others == [check("fleet.outlier[node]"), check(FABRIC, of_fleet=True)]
    assert made.record.owed == []


@pytest.mark.parametrize(("tested", "holders"), [([], []), ([0], [0]), ([1, 1, 1, 0], [0, 0, 1, 0])])
def test_an_earlier_failure_goes_to_the_last_attempt_that_saw_the_node_or_is_owed(tested, holders):
    earlier = [member() if each else member(sku=SkuIdentity()) for each in tested]
    found = failed(FABRIC, of_fleet=True)

    account(journal(earlier_findings={"n1": [failed(FABRIC)]}), *earlier, last := member())

    assert [each.with_others for each in earlier] == [[found] * n for n in holders]
    assert [each.check for each in last.record.owed] == ([] if any(holders) else [found])


@pytest.mark.parametrize("is_of_an_old_run", [False, True])
@pytest.mark.parametrize(
    ("before", "keys", "now"),
    [
        (failed(RAIL), {"tasks": [job("rail", writes=[RailWrite(1, [300])])]}, [(RAIL, "passed")]),
        (check(RAIL), {"tasks": [job("rail", writes=[RailWrite(1, [300])])]}, []),
        (failed(RAIL), {"tasks": [job()]}, []),
        (failed(HPL), {"tasks": [job(check_id=HPL)], "findings": {"n1": {HPL: failed(HPL)}}}, [(HPL, "failed")]),
    ],
)
def test_a_job_shows_that_a_nodes_failure_has_passed(is_of_an_old_run, before, keys, now):
    last = member()
    if is_of_an_old_run:
        account(journal(**keys), member(fleet=OLD), last, old=journal(findings={"n1": {before.id: before}}))
    else:
        account(journal(earlier_findings={"n1": [before]}, **keys), last)

    assert outcomes(last.with_others) == now
    assert all(each.of_fleet and not each.measurements for each in last.with_others)


@pytest.mark.parametrize(
    ("settings", "sku"),
    [
        ({}, SkuIdentity("of each node", "sku-1")),
        ({"sku": "ours", "strict": True}, SkuIdentity("ours", "sku-1", named=True)),
    ],
)
def test_the_whole_has_the_terms_of_its_nodes(settings, sku):
    runs = [member(on=1), member(on=2), member(check(COPY), on=3, effort=Effort(2))]
    found = account(journal(settings=settings, checks=[failed(LINK)]), *runs)
    found.by_host["n2"] = [run(at=TOP / "nodes/n2", sku=SkuIdentity())]

    (whole,) = found.of_the_whole(TOP)

    assert (whole.host, whole.measured, whole.fleet_command) == ("fleet", {LINK}, "gpuaccept fleet retest top --whole")
    assert (whole.record.sku, whole.record.started, whole.record.effort) == (sku, day(3), Effort(2))
    assert (whole.record.strict, whole.record.simulated) == (bool(settings), False)


def test_a_healthy_link_passes_by_its_job():
    book = journal(tasks=[job()], earlier_findings={"": [failed(LINK), check(HPL)]})

    (whole,) = account(book).of_the_whole(TOP)

    assert [each.check.id for each in whole.record.owed] == [LINK]
    assert whole.with_others == [check(LINK, message="Fast.", measurements=rate(20), evidence=["log"], of_fleet=True)]


@pytest.mark.parametrize(
    ("found", "took_part", "present", "is_asked"),
    [
        (failed(HPL), "abc", "ab", True),
        (failed(HPL), "abc", "ad", False),
        (failed(HPL), "a", "a", True),
        (failed(HPL), "a", "d", False),
        (check(HPL), "abc", "d", True),
    ],
)
def test_what_needs_a_node_that_has_left_is_not_asked(found, took_part, present, is_asked):
    old = journal(took_part, tasks=[Task("hpl", "hpl", [*took_part], check=found)])
    now = journal(present, tasks=[job("hpl", present, "scaling.hpl[other]")])

    first, last = account(now, old=old).of_the_whole(TOP)

    assert first.record.checks == [found] * is_asked
    assert outcomes(last.with_others) == [(HPL, "passed")] * (is_asked and found.is_bad)
    assert "fleet run" in first.fleet_command


@pytest.mark.parametrize(("then", "now", "note"), [([], ["n1"], "cable"), ([], ["n3"], None), (["n1"], [], None)])
def test_only_a_later_repair_of_its_hosts_bears_on_a_failure(then, now, note):
    old = journal(checks=[failed(LINK)], repairs=[Repair(then, "cable", day(1))])

    first, _ = account(journal(repairs=[Repair(now, "cable", day(2))]), old=old).of_the_whole(TOP)

    assert first.record.checks[0].repaired == note


def test_another_folders_old_run_and_a_lost_one_do_not_count():
    found = Found(TOP, [TOP], [OLD, other := Path("other", ASIDE)])

    assert len(Account(found, {other: journal(), TOP: journal()}, {}).of_the_whole(TOP)) == 1
