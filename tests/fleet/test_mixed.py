"""A fleet of several kinds of node, in one command."""

import pytest

from pytest_gpuaccept.fleet.stages import nodes
from pytest_gpuaccept.record.fleet import read_fleet
from pytest_gpuaccept.reports.rail_map import rail_map
from tests.helpers.fleets import FinishedFleet, judged
from tests.helpers.sku_folders import for_hosts, write_skus

HOSTS = "h[1-3],a[1-2],c[1-2],x1"
RUN = ("fleet", "run", "--simulate=built", "--sku=site/skus", "--plan=quick", "--out=out")
A100 = "extends: ../common/a100.yaml\n"


@pytest.fixture
def site(tmp_path):
    """Its files extend one beside them, one outside the folder, and one in a subfolder."""
    write_skus(tmp_path / "site/common", a100="extends: azure-nd96asr-v4\n")
    write_skus(tmp_path / "site/skus/parts", host="extends: cpu-only\n")
    write_skus(
        tmp_path / "built",
        h=for_hosts("h[1-3],x1", "extends: dgx-h100\n"),
        a=for_hosts("a[1-2]", "extends: azure-nd96asr-v4\n"),
        c=for_hosts("c[1-2]", "extends: cpu-only\n"),
    )
    return write_skus(
        tmp_path / "site/skus",
        base="extends: dgx-h100\n",
        h100=for_hosts("h[1-3]", "extends: base\n"),
        a100=for_hosts("a[1-2]", A100),
        cpu=for_hosts("c[1-2]", "extends: parts/host.yaml\n"),
    )


def open_clauses(run):
    """By SKU, the hosts on which a clause was not measured."""
    return {each["sku"]: each["results"][-1]["not_measured_on"] for each in run.fleet["contracts"]}


@pytest.mark.slow
def test_a_mixed_fleet_from_its_run_to_its_retest_and_rejudgement(cli, site, tmp_path):
    run = judged(cli(*RUN, f"--hosts={HOSTS}", "--fabric=pairs", "--rails=all", "--fault=h3:dead"))

    assert (run.code, run.having("incomplete"), run.having("rejected")) == (10, ["h3", "x1"], [])
    assert list(run.findings("x1")) == ["run.sku[node]"]
    assert not any(run.findings(host) for host in run.having("accepted")) and not run.fleet["outliers"]
    jobs = [task["hosts"] for task in run.tasks.values() if len(task["hosts"]) > 1]
    assert {"".join({host[0] for host in hosts}) for hosts in jobs} == {"h", "a", "c"}
    assert open_clauses(run) == {"a100": "", "cpu": "", "h100": "h3"}
    assert (run.folder / "fleet.html").read_text().count('<table class="contract">') == 3
    assert sorted(path.name for path in (run.folder / "given/sku-folder").iterdir()) == [
        "a100.yaml",
        "cpu.yaml",
        "h100.yaml",
    ]

    write_skus(site, h100=for_hosts("h[1-3],x1", "extends: base\n"))
    (site / "cpu.yaml").rename(site / "hosts.yml")
    assert "differs from the run" in cli(*RUN, "--resume").output
    assert "SKU cpu is not as in the run" in cli("fleet", "retest", "out", "--sku", site).output
    (site / "hosts.yml").write_text(f"name: cpu\n{(site / 'hosts.yml').read_text()}")
    again = judged(cli("fleet", "retest", "out", "--sku", site, "--fault=h3:none"))

    assert again.code == 0 and again.nodes["x1"]["sku"] == "h100"
    assert len(again.nodes["c1"]["attempts"]) == 1 and not (run.folder / "given/sku-folder/cpu.yaml").exists()
    assert "SKU" not in cli("verify", "out", "--require-sku", site).output.partition("Problems")[2]

    write_skus(
        site, a100=for_hosts("a[1-2]", f"{A100}by_scale: {{2: {{fabric.allreduce.busbw: {{min: 199 GB/s}}}}}}\n")
    )
    write_skus(site, h100=for_hosts("h[1-3]", "extends: base\n"))
    anew = judged(cli("verify", "out", "--rejudge", site, "--out=anew"), tmp_path / "anew")

    assert anew.having("incomplete") == ["x1"] and not anew.having("rejected")
    said = anew.checks["rejudge.between_nodes[fleet]"]["message"]
    assert said.startswith("SKU a100 would judge") and "h100" not in said


@pytest.mark.slow
@pytest.mark.usefixtures("nodes_in_process")
def test_what_the_jobs_of_one_sku_show_says_nothing_of_another(cli, site):
    limit = "limits: {fabric.rail.write: {min: 150 Gb/s}}\n"
    write_skus(site.parents[1] / "built", a=for_hosts("a[1-4]", "extends: azure-nd96asr-v4\n"))
    write_skus(site, a100=for_hosts("a[1-4]", A100 + limit), cpu=for_hosts("c1", f"extends: cpu-only\n{limit}"))

    run = judged(cli(*RUN, "--hosts=h[1-2],a[1-4],c1", "--rails=all", "--fault=a[1-4]:slow-rail=3"))

    [rows] = rail_map(read_fleet(run.folder / "fleet.json")).blocks
    states = {(node.sku, cells[3].state) for node, cells in rows}
    assert states == {("a100", "failed"), ("h100", "passed")}
    [unmeasured] = [note for note in run.fleet["notes"] if "limits that were not measured" in note]
    assert "cpu.yaml" in unmeasured and "a100.yaml" not in unmeasured


def test_each_node_has_the_time_limit_of_its_own_kind(cli, site, monkeypatch):
    estimates = []
    monkeypatch.setattr(nodes, "_limit_s", lambda longest_s: estimates.append(longest_s) or 600)

    run = judged(cli(*RUN, "--hosts=c1,h1", "--fanout=1"))

    assert run.code == 0 and len(set(estimates)) == 2 and None not in estimates
    assert cli(*RUN, "--resume").code == 0


def test_a_broken_file_stops_the_fleet_before_any_node_starts(cli, site):
    write_skus(site, cpu="gpus: [\n")

    run = cli(*RUN, "--hosts=h1")

    assert run.code == 4 and "cpu.yaml" in run.output and not run.folder.exists()


def test_dist_each_takes_a_folder(pytester, site):
    each = ["--dist=each", "--tx=popen//id=a1", "--tx=popen//id=c1", "--gpuaccept-plan=software", "--gpuaccept-out=out"]

    done = pytester.runpytest("--gpuaccept", *each, f"--gpuaccept-sku={site}", f"--gpuaccept-simulate={site}")

    run = judged(FinishedFleet(done.ret, done.stdout.str(), pytester.path / "out"))
    assert (run.code, {host: node["sku"] for host, node in run.nodes.items()}) == (0, {"a1": "a100", "c1": "cpu"})
