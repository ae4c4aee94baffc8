"""Each rail between nodes, on a simulated fabric: which NIC is named, and which is not."""

import shutil
from pathlib import Path

import pytest

from pytest_gpuaccept.fleet.launchers import direct
from pytest_gpuaccept.fleet.running.engine import Engine
from pytest_gpuaccept.fleet.transport import wire
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.simulation import rails as simulated
from pytest_gpuaccept.simulation.fleet import SimulatedFleet
from pytest_gpuaccept.simulation.rails import SimulatedRails
from pytest_gpuaccept.simulation.tools import perftest_table
from pytest_gpuaccept.spec.flat import flattened
from pytest_gpuaccept.spec.plan import load_plan
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.cloned_runs import A100, answering_with_clones
from tests.helpers.fleets import judged

NIC3, OF_RAILS = "fabric.rail[mlx5_ib3]", "fabric.rails[node]"
ONLY_RAILS, SLOW_PAIRS = ("--rails=all",), ("--fabric=pairs",)
PLAN = str(Path(__file__).parents[1] / "data/plans/parts.yaml")
WAIVER = "waivers:\n- {{node: n2, check: '{}', reason: new cable ordered, approver: ops, expires: 2099-01-01, {}}}"


@pytest.fixture
def rehearse(cli, original, monkeypatch):
    monkeypatch.setattr(direct, "Local", answering_with_clones(original(A100, PLAN)))

    def run(nodes, *faults, more=ONLY_RAILS):
        arguments = (f"--hosts=n[1-{nodes}]", f"--simulate={A100}", f"--plan={PLAN}", "--out=out", *more)
        return judged(cli("fleet", "run", *arguments, *(f"--fault={fault}" for fault in faults)))

    return run


@pytest.fixture
def rates(monkeypatch):
    """Takes a function from the two hosts and the rail to Gb/s."""

    def use(rate):
        def write(_, hosts, rail, nic):
            return Completed(["ib_write_bw"], 0, perftest_table(nic, rate(set(hosts), rail)))

        monkeypatch.setattr(SimulatedRails, "_write", write)

    return use


def named(run):
    """Every finding about a rail, with its outcome."""
    found = [(host, check) for host in run.nodes for check in run.findings(host).values()]
    found += [("fleet", check) for check in run.checks.values()]
    words = ("fabric.rail", "fabric.cabling", "fabric.whole_rail")
    return {(host, check["id"]): check["outcome"] for host, check in found if check["id"].startswith(words)}


def rail_tasks(run):
    return [task for task in run.tasks.values() if task["kind"] == "rail"]


@pytest.mark.service
def test_of_16_nodes_the_report_names_the_slow_nic_and_no_other(rehearse, chromium):
    run = rehearse(16, "n7:slow-rail=5", more=(*ONLY_RAILS, *SLOW_PAIRS))
    found = run.findings("n7")["fabric.rail[mlx5_ib5]"]

    assert named(run) == {("n7", found["id"]): "failed"} and run.having("accepted") == [
        f"n{n}" for n in range(1, 17) if n != 7
    ]
    assert (found["component"], found["part"], found["cause"]) == ("mlx5_ib5", "0106:00:00.0", "hardware")
    assert (
        "to port 7 of switch leaf06" in found["message"]
        and found["id"] in run.findings("n7")["fabric.allreduce[node]"]["action"]
    )
    assert all(len(task["writes"]) == (8 if task["round"] == 1 else 1) for task in rail_tasks(run))
    assert not any(f"mlx5_ib{n}" in run.output for n in range(8) if n != 5)
    with chromium(run.folder / "fleet.html") as page:
        assert page.locator(".rails .is-passed").count() == 127
        assert page.locator(".rails .is-failed").get_attribute("title").startswith("n7 mlx5_ib5, 9")


def test_full_tests_every_rail_and_standard_only_those_of_slow_pairs():
    assert [load_plan(name).rails for name in ("full", "standard")] == ["all", "slow-pairs"]


def test_a_slow_allreduce_has_that_pair_tested_and_its_retest_too(rehearse, cli):
    assert not rail_tasks(rehearse(4, more=SLOW_PAIRS))

    run = rehearse(8, "n2:slow-rail=3", more=SLOW_PAIRS)
    assert named(run) == {("n2", NIC3): "failed"}
    [whole] = [task["hosts"] for task in rail_tasks(run) if len(task["writes"]) > 1]
    assert "n2" in whole
    assert named(judged(cli("fleet", "retest", "out"))) == {("n2", NIC3): "failed"}

    run = judged(cli("fleet", "retest", "out", "--fault=n2:none"))
    assert run.code == 0 and NIC3 in run.findings("n2")["fleet.flaky[node]"]["message"]


def test_a_pair_that_only_warns_has_its_rails_tested_too(rehearse, monkeypatch):
    monkeypatch.setattr(SimulatedFleet, "_bus_gb_per_s", lambda _, hosts, env: 162 if "n2" in hosts else 240)

    assert named(rehearse(4, "n2:slow-rail=3", more=SLOW_PAIRS)) == {("n2", NIC3): "failed"}


def test_a_later_run_lifts_a_rail_s_failure_only_by_testing_it(rehearse):
    rehearse(4, "n2:slow-rail=3")

    assert rehearse(4, more=(*SLOW_PAIRS, "--rails=off")).having("incomplete") == ["n2"]
    assert rehearse(4, more=SLOW_PAIRS).code == 0


def test_a_swapped_cable_that_was_noted_leaves_no_finding(rehearse, cli):
    assert named(rehearse(5, "n5:dead-rail=0")) == {("n5", "fabric.rail[mlx5_ib0]"): "failed"}

    run = judged(cli("fleet", "retest", "out", "--fault=n5:none", "--repaired=n5: new cable"))
    assert run.code == 0 and not named(run) and not run.nodes["n5"]["flaky"]


def test_a_retest_of_its_partners_does_not_wash_a_nic_s_failure_away(rehearse, cli):
    rehearse(4, "n2:slow-rail=3")

    assert judged(cli("fleet", "retest", "out", "--hosts=n[1,3-4]", "--fault=n2:none")).nodes["n2"]["flaky"]


def test_of_two_nodes_neither_nic_is_blamed(rehearse):
    assert named(rehearse(2, "n1:slow-rail=3")) == {("n1", NIC3): "error", ("n2", NIC3): "error"}


def test_a_rail_that_is_slow_everywhere_is_one_finding_of_the_fleet(rehearse):
    run = rehearse(6, "n[1-6]:slow-rail=3")

    assert named(run) == {("fleet", "fabric.whole_rail[rail3]"): "warning"} and run.code == 0


def test_nics_that_all_stay_far_below_their_line_rate_pass(rehearse, rates):
    rates(lambda hosts, rail: 95)

    assert not named(rehearse(4, more=(*ONLY_RAILS, "--strict")))


def test_a_bad_route_is_named_and_is_tried_again_in_a_retest(rehearse, rates, cli):
    rates(lambda hosts, rail: 60 if (hosts, rail) == ({"n1", "n2"}, 4) else 190)
    route = {("fleet", "fabric.rail_route[n1+n2-rail4]"): "failed"}

    assert named(rehearse(4)) == route == named(judged(cli("fleet", "retest", "out")))
    rates(lambda hosts, rail: 190)
    run = judged(cli("fleet", "retest", "out", "--repaired=n1+n2: new uplink"))
    assert run.code == 0 and named(run) == dict.fromkeys(route, "passed") and "fleet.flaky[fleet]" not in run.checks


def test_swapped_cables_are_flagged_with_the_leaf_that_they_belong_to(rehearse, monkeypatch):
    monkeypatch.setattr(simulated, "_NODES_ON_A_LEAF", 4)

    run = rehearse(9, "n6:swapped-cables=2")

    assert named(run) == {("n6", f"fabric.cabling[mlx5_ib{n}]"): "warning" for n in (2, 3)} and run.code == 0
    assert run.findings("n6")["fabric.cabling[mlx5_ib2]"]["message"].endswith("on switch leaf11.")


def test_a_strict_run_that_did_not_name_the_rails_passes_with_odd_cabling_and_a_slower_rail(rehearse, rates, tmp_path):
    (tmp_path / "own.yaml").write_text("extends: quick\nchecks: [inventory, rdma]\nrequire: [perftest]\nfabric: pairs")
    rates(lambda hosts, rail: 95 if rail == 5 else 190)

    run = rehearse(4, "n4:swapped-cables=2", more=("--plan=own.yaml", "--strict"))
    assert run.code == 0 and sorted(named(run).values()) == ["passed", "warning", "warning"]
    assert "No pair passes on rail 5" in run.output and "fabric.cabling" in run.output

    run = rehearse(4, "n4:swapped-cables=2", more=(*ONLY_RAILS, "--strict"))
    assert set(named(run).values()) == {"failed"} and len(named(run)) == 3


def test_without_perftest_the_rails_are_said_to_be_untested_and_fail_only_a_run_that_asks(rehearse, tmp_path):
    (tmp_path / "own.yaml").write_text("extends: quick\nchecks: [inventory, rdma]\nrequire: [perftest]\nfabric: pairs")

    run = rehearse(4, "n[1-4]:rails-without-perftest", more=("--plan=own.yaml", "--strict"))
    assert run.code == 0 and "the rails were not tested: perftest is not installed" in run.output

    run = rehearse(4, "n1:rails-without-perftest", more=(*ONLY_RAILS, "--strict"))
    assert named(run) == {("n1", OF_RAILS): "error"} and all(end["gbit_per_s"] for end in run.nodes["n2"]["rails"])

    run = rehearse(4, "n1:slow-rail=3", "n[1-4]:rails-without-perftest", more=SLOW_PAIRS)
    assert not named(run) and any("the rails were not tested" in note for note in run.fleet["notes"])


def test_a_rail_that_no_pair_can_use_blames_nobody(rehearse):
    run = rehearse(4, "n[1-4]:dead-rail=1")

    assert named(run) == {(host, OF_RAILS): "warning" for host in run.nodes}
    assert "status 12" in run.findings("n1")[OF_RAILS]["message"]


def test_a_node_whose_jobs_hang_is_incomplete_and_its_partners_are_not(rehearse):
    assert named(rehearse(6, "n3:fabric-hang")) == {("n3", OF_RAILS): "error"}


@pytest.mark.parametrize(("nodes", "busy", "untested"), [(6, "n3", ["n3"]), (2, "n2", ["n1", "n2"])])
def test_the_rails_of_a_node_that_another_run_loads_are_not_tested(rehearse, monkeypatch, nodes, busy, untested):
    start, locked = SimulatedFleet.start, {}

    def with_one_busy(self, hosts, order, folder):
        launch = start(self, hosts, order, folder)
        locked.update(order.locked)
        if busy in order.locked:
            (folder / f"{busy}.out").write_bytes(wire.line(busy, "trouble", "busy"))
        return launch

    monkeypatch.setattr(SimulatedFleet, "start", with_one_busy)

    run = rehearse(nodes)

    assert run.code == 10 and named(run) == {(host, OF_RAILS): "error" for host in untested}
    assert [len(uuids) for uuids in locked.values()] == [8] * nodes
    found = run.findings(busy)[OF_RAILS]
    assert found["cause"] == "setup" and "another gpuaccept run" in found["message"] and "retest" in found["action"]


def test_a_slow_allreduce_over_healthy_rails_names_no_nic(rehearse):
    run = rehearse(4, "n3:slow-fabric", more=SLOW_PAIRS)

    assert not named(run) and "Each rail passes" in run.findings("n3")["fabric.allreduce[node]"]["action"]


@pytest.mark.slow
def test_on_roce_the_finding_names_the_cable_and_the_port_that_lldp_tells(cli, original, monkeypatch, tmp_path):
    (sku := tmp_path / "roce.yaml").write_text(f"name: roce\nextends: {A100}\nnics: {{kind: roce}}")
    monkeypatch.setattr(direct, "Local", answering_with_clones(original(str(sku), PLAN)))
    arguments = (
        "--hosts=n[1-4]",
        f"--simulate={sku}",
        "--fault=n2:slow-rail=3",
        "--out=out",
        f"--plan={PLAN}",
        *SLOW_PAIRS,
    )

    run = judged(cli("fleet", "run", *arguments))

    end = run.nodes["n2"]["rails"][3]
    cable, found = end["cable_serial"], run.findings("n2")[f"fabric.rail[{end['nic']}]"]
    assert cable and f"cable {cable} to port Ethernet2 of switch leaf04" in found["message"]


def test_a_run_that_is_stopped_among_its_rails_accepts_nobody_until_it_is_resumed(rehearse, cli, monkeypatch):
    start = Engine._start_what_fits

    def stopping_at_the_rails(engine, *given):
        engine.stopping |= any(work.task.kind == "rail" for work in engine._waiting)
        start(engine, *given)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "_start_what_fits", stopping_at_the_rails)
        run = rehearse(4, "n2:slow-rail=3")
    assert run.code == 2 and run.having("accepted") == []

    assert named(judged(cli("fleet", "run", "--resume", "--out=out"))) == {("n2", NIC3): "failed"}


def test_a_waiver_holds_within_its_bound(rehearse, cli, tmp_path):
    rehearse(4, "n2:slow-rail=3")

    for bound, outcome in (("min: 150 Gb/s", "failed"), ("min: 90 Gb/s", "waived")):
        (tmp_path / "waivers.yaml").write_text(WAIVER.format(NIC3, bound))
        assert named(judged(cli("fleet", "report", "out", "--waivers=waivers.yaml"))) == {("n2", NIC3): outcome}


def test_a_rejudgement_notices_a_limit_that_the_rails_would_miss(rehearse, cli, tmp_path):
    rehearse(4, "n2:slow-rail=3")

    for limit, overturned in (("", False), ("fabric.rail.write: {min: 199 Gb/s}", True)):
        (tmp_path / "own.yaml").write_text(f"name: own\nextends: {A100}\nlimits: {{{limit}}}")
        run = judged(cli("verify", "out", "--rejudge=own.yaml", "--out=again"), tmp_path / "again")
        assert ("rejudge.between_nodes[fleet]" in run.checks) == overturned and named(run) == {("n2", NIC3): "failed"}
        shutil.rmtree(run.folder)


def test_a_nic_just_below_a_stated_limit_that_the_others_barely_meet_is_undecided(
    rehearse, rates, cli, original, tmp_path, monkeypatch
):
    (sku := tmp_path / "own.yaml").write_text(
        f"name: own\nextends: {A100}\nlimits: {{fabric.rail.write: {{min: 190 Gb/s}}}}"
    )
    shutil.copytree(original(A100, PLAN), node := tmp_path / "node")
    (node / "resolved-sku.yaml").write_text(flattened(load_sku(str(sku))))
    monkeypatch.setattr(direct, "Local", answering_with_clones(node))
    rates(lambda hosts, rail: {3: 189, 5: 150}.get(rail, 191) if "n2" in hosts else 191)

    assert named(rehearse(4)) == {("n2", NIC3): "error", ("n2", "fabric.rail[mlx5_ib5]"): "failed"}


@pytest.mark.parametrize("fault", ["slow-rail=8", "slow-rail=x", "swapped-cables=", "dead-rail=-1"])
def test_a_rail_that_the_sku_lacks_is_refused(cli, fault):
    run = cli("fleet", "run", "--hosts=n[1-2]", f"--simulate={A100}", f"--fault=n1:{fault}", "--out=out")

    assert run.code == 4 and "N is from 0 to 7" in run.output
