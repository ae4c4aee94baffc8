"""Logs of pairs and of larger jobs: the node or the link is named, no failure is lost, and no partner is blamed."""

import shutil
from functools import cache
from itertools import combinations, product

import pytest

from pytest_gpuaccept.fleet.assessment.assess import ReportOptions
from pytest_gpuaccept.fleet.assessment.publish import prepare, publish
from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.jobs import hosts_of, judge_jobs
from pytest_gpuaccept.record.fleet import read_fleet
from pytest_gpuaccept.record.folder import RunFolder
from pytest_gpuaccept.record.verdict import conclude
from pytest_gpuaccept.reports.fleet_summary import summary
from pytest_gpuaccept.runs.writing import Publisher
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.nccl_logs import NO_GPUDIRECT, abort, opening, run, said

DGX, NODES = "dgx-h100", ["n1", "n2", "n3", "n4", "n10"]
sku_named = cache(load_sku)


def pair_logs(odd=(), nodes=NODES, **how):
    """Of every pair. Those with an `odd` node, or that are an `odd` pair, are run with `how`."""

    def log(pair):
        settings = {"rates": 92} | (how if pair in odd or set(pair) & set(odd) else {})
        return settings.get("text") or run("alltoall", hosts=pair, **settings)

    return [(f"pairs/nccl_{a}_{b}.log", log((a, b))) for a, b in combinations(nodes, 2)]


def judged(outputs, sku=DGX):
    hosts = {host for _, text in outputs for hosts in hosts_of(text) for host in hosts}
    builders = {host: ImportBuilder.blank("import", ["sent"], sku and sku_named(sku)) for host in sorted(hosts)}
    checks = judge_jobs(builders, outputs, str)
    for host, builder in builders.items():
        builder.record.node.hostname = host
        builder.expect_all_gpus()
        conclude(builder.record)
    return builders, checks


def found(outputs, sku=DGX):
    """By node, or by the id of a check that is no one node's."""
    builders, checks = judged(outputs, sku)
    own = ((host, c) for host, b in builders.items() for c in b.record.findings if not c.of_fleet)
    every = [*own, *((check.id, check) for check in checks if check.outcome != "passed")]
    return {name: f"{check.outcome} {check.cause}" for name, check in every}


def test_the_hosts_of_each_run():
    assert hosts_of(run("alltoall", 92) + abort()) == [("n1", "n2"), ()]
    assert hosts_of("no such thing") == []


@pytest.mark.parametrize("nodes", [NODES, NODES[2:], NODES[1:]])
@pytest.mark.parametrize(("sku", "outcome"), [(DGX, "failed"), (None, "warning")])
def test_the_node_in_every_slow_pair_is_named(nodes, sku, outcome):
    logs = pair_logs(["n10"], nodes, rates=7)

    assert found(logs, sku) == {"n10": f"{outcome} hardware"}
    assert found([("all.log", "".join(text for _, text in logs))], sku) == {"n10": f"{outcome} hardware"}


def test_two_slow_nodes_are_named_though_most_pairs_are_slow():
    assert found(pair_logs(["n1", "n10"], rates=40), None) == dict.fromkeys(["n1", "n10"], "warning hardware")


def test_unlike_pairs_are_not_compared():
    others = [("other.log", run("sendrecv", 40, pair) + run("alltoall", 36, pair, 1)) for pair in [NODES[:2]]]

    assert found(pair_logs() + others) == {}


def test_a_fabric_that_is_slow_everywhere_is_no_nodes_fault():
    assert found(pair_logs(NODES, rates=24)) == {"fabric.pairs[fleet-alltoall]": "warning hardware"}
    assert found(pair_logs(NODES, NODES[:2], rates=7)) == {
        "n1": "error hardware",
        "n2": "error hardware",
        "fabric.link[n1+n2]": "failed hardware",
    }


EIGHT = [f"n{n}" for n in range(1, 9)]


def nodes_named(logs):
    return {name: result for name, result in found(logs).items() if not name.startswith("fabric.link")}


@pytest.mark.parametrize(
    ("slow", "named"),
    [
        ([("n1", "n3"), ("n2", "n3")], ["n3"]),
        ([*(("n3", other) for other in EIGHT[3:]), ("n1", "n2"), ("n4", "n5")], ["n3"]),
        ([("n1", "n2"), ("n2", "n3"), ("n4", "n5")], []),
        (list(product(EIGHT[:4], EIGHT[4:])), []),
    ],
    ids=["in every slow pair", "slow with most partners", "scattered links", "two halves"],
)
def test_a_node_that_also_passed_is_named_if_the_slow_pairs_have_it_in_common(slow, named):
    logs = pair_logs(slow, EIGHT, rates=7)

    assert nodes_named(logs) == dict.fromkeys(named, "warning hardware")
    assert list(found(logs).values()).count("failed hardware") == len(slow)


def test_the_node_in_every_narrow_pass_is_named_unless_the_others_are_as_slow():
    star = [(f"{node}.log", run("alltoall", 29.5, [node, "n10"])) for node in NODES[:4]]

    assert found(star) == {"n10": "warning hardware"}
    assert list(found(star + pair_logs(NODES, NODES[:4], rates=30.2))) == ["fabric.pairs[fleet-alltoall]"]


CUT = run("alltoall", 92, ["n1", "n10"]).partition("# Out")[0]


@pytest.mark.parametrize(
    ("how", "result"),
    [
        ({"rates": 7}, "failed hardware"),
        ({"rates": 60}, "warning hardware"),
        ({"wrong": 4}, "failed hardware"),
        ({"text": CUT}, "error setup"),
        ({"text": abort()}, "error setup"),
    ],
)
def test_one_bad_pair_is_the_links(how, result):
    assert found(pair_logs([("n1", "n10")], **how)) == {"fabric.link[n1+n10]": result}


def test_a_node_with_which_every_job_breaks_off_is_known_by_the_names_of_the_files():
    logs = [*pair_logs(["n10"], text=opening([]) + abort()), ("n10.log", run("all_reduce", 470, ["n10"]))]

    assert found(logs) == {"n10": "error setup"}


def test_wrong_answers_are_not_lost_behind_a_slow_rate():
    logs = [*pair_logs(["n10"], rates=60), ("again.log", run("alltoall", 60, ["n1", "n10"], wrong=1))]

    assert found(logs) == {"n10": "failed hardware"}


def test_a_partner_that_met_only_the_bad_node_is_undecided_and_not_blamed():
    logs = [*pair_logs(["n10"], rates=7), ("last.log", run("alltoall", 7, ["n5", "n10"]))]

    assert found(logs) == {"n10": "failed hardware", "n5": "error setup"}


@pytest.mark.parametrize(("sku", "outcome"), [(DGX, "failed"), (None, "warning")])
def test_the_host_without_gpudirect_is_blamed_on_its_image(sku, outcome):
    assert found(pair_logs(["n10"], rates=7, log=said("n10", *NO_GPUDIRECT)), sku) == {"n10": f"{outcome} image"}


def test_a_lack_of_gpudirect_that_good_pairs_share_blames_nobody():
    def log(pair):
        lines = "".join(said(host, *NO_GPUDIRECT) for host in pair)
        return run("alltoall", 40 if "n10" in pair else 92, pair, log=lines)

    assert list(found([("all.log", "".join(map(log, combinations(NODES, 2))))], None)) == ["n10"]


def test_single_hosts_larger_jobs_and_runs_without_hosts():
    alone = "".join(run("all_reduce", 100 if host == "n2" else 470, [host]) for host in NODES)
    logs = [("alone.log", alone), ("big.log", run("all_reduce", 20, NODES)), ("lost.log", abort()), ("empty", "")]

    assert found(logs) == {
        "n2": "failed hardware",
        "fabric.job[5nodes-n1-to-n10-allreduce]": "failed hardware",
        "fabric.job[lost.log]": "error setup",
        "fabric.job[empty]": "error setup",
    }


def test_nodes_that_only_a_failed_job_measured_do_not_pass():
    assert found([("big.log", run("all_reduce", 20, NODES))])["n1"] == "error setup"
    assert found([("big.log", run("all_reduce", 330, NODES))]) == {}


def saved(outputs, out, sku=DGX):
    builders, checks = judged(outputs, sku)
    prepare(out, "nodes")
    for host, builder in builders.items():
        publisher = Publisher(builder.record, RunFolder.create(out / "nodes" / host, host))
        publisher.save_sku_and_plan(builder.sku if sku else None)
        publisher.finish()
    return publish(out, out, ReportOptions(checks=checks))


BAD_LINK, LINK = pair_logs([("n1", "n10")], rates=7), "fabric.link[n1+n10]"


def state(folder):
    fleet = read_fleet(folder / "fleet.json")
    return fleet.verdict, [check.id for check in fleet.checks if check.is_bad]


def test_a_bad_link_stands_in_every_later_report(cli, tmp_path):
    folder = tmp_path / "above" / "sent"
    assert [check.id for check in saved(BAD_LINK, folder).checks] == [LINK]

    for _ in range(2):
        cli("fleet", "report", folder)
    cli("fleet", "report", folder, "--out", "elsewhere")
    cli("verify", folder, "--rejudge", "dgx-h200", "--out", "again")
    cli("fleet", "report", "above")

    for each in (folder, tmp_path / "elsewhere", tmp_path / "again", tmp_path / "above"):
        assert state(each) == ("rejected", [LINK])


def test_the_terminal_counts_the_findings_that_it_leaves_out(tmp_path):
    fleet = saved(pair_logs(list(product(EIGHT[:4], EIGHT[4:])), EIGHT, rates=7), tmp_path)

    assert "... and 2 more of the fleet's findings in the report." in summary(fleet, tmp_path, 80)


@pytest.mark.parametrize(("odd", "verdict"), [([], "partial"), (NODES, "incomplete"), ([("n1", "n10")], "incomplete")])
def test_slow_pairs_that_were_imported_without_a_sku_do_not_pass_one_later(cli, tmp_path, odd, verdict):
    saved(pair_logs(odd, rates=7), tmp_path / "sent", None)
    cli("verify", "sent", "--rejudge", DGX, "--out", "again")

    assert state(tmp_path / "again")[0] == verdict


def test_a_log_that_could_not_be_judged_stands_until_the_next_import(cli, tmp_path):
    saved([*pair_logs(), ("lost.log", abort())], folder := tmp_path / "sent")
    for _ in range(2):
        cli("fleet", "report", folder)

    assert state(folder) == ("incomplete", ["fabric.job[lost.log]"])
    assert saved(pair_logs(), folder).verdict == "partial"


def test_no_lost_file_lifts_it(cli, tmp_path):
    saved(BAD_LINK, tmp_path / "sent")
    shutil.copytree(tmp_path / "sent" / "nodes", tmp_path / "copy")
    (tmp_path / "sent" / "fleet.json").unlink()

    for name in ("sent", "sent", "copy"):
        cli("fleet", "report", name)
        assert state(tmp_path / name)[0] == "incomplete"


def test_only_the_same_job_under_the_same_limit_lifts_it(cli, tmp_path):
    saved(BAD_LINK, folder := tmp_path / "sent")

    assert saved(pair_logs(nodes=NODES[:3]), folder).verdict == "rejected"
    assert saved(pair_logs(NODES, rates=7), folder, None).verdict == "rejected"
    assert saved(pair_logs(), folder).verdict == "partial"
    cli("fleet", "report", folder)
    assert state(folder) == ("partial", [])
