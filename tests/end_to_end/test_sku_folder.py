"""A node, and imported files, under a folder of the site's SKUs. And options that are given twice."""

import json

import pytest

from tests.helpers.fleets import judged
from tests.helpers.imported import sample
from tests.helpers.nccl_logs import run as nccl_log
from tests.helpers.sku_folders import EIGHT, FOUR, for_hosts, for_product, write_skus

UNRECOGNISED = "run.sku[node]"
HALF = ",".join(f"missing-gpu={n}" for n in (7, 6, 5, 4))
SITE = {
    "big": for_hosts("gpu[01-02]"),
    "small": for_hosts("gpu03", FOUR),
    "host": for_hosts("c1", "extends: cpu-only\n"),
}


@pytest.fixture
def on(gpuaccept, pytester, monkeypatch):
    """A run of that host under the folder `skus`. By default it is built as its file says."""
    write_skus(pytester.path / "skus", **SITE)

    def run(host, *arguments, simulate="skus", plan="quick"):
        monkeypatch.setenv("GPUACCEPT_HOSTNAME", host)
        return gpuaccept(*arguments, simulate=simulate, sku="skus", plan=plan)

    return run


@pytest.mark.parametrize(("host", "sku"), [("gpu01", "big"), ("gpu03.example.org", "small"), ("c1", "host")])
def test_each_node_is_accepted_under_its_own_file(on, host, sku):
    run = on(host)

    assert (run.verdict, run.record["sku"]["name"], run.findings("warning")) == ("accepted", sku, {})
    assert run.record["sku"]["recognised"] and f"name: {sku}" in (run.folder / "resolved-sku.yaml").read_text()


@pytest.mark.parametrize("faults", [HALF, ",".join(f"missing-gpu={n}" for n in range(7, -1, -1)), "no-driver"])
def test_a_node_that_lost_gpus_is_rejected_under_its_own_file(on, faults):
    run = on("gpu01", simulate=f"skus:{faults}")

    assert (run.verdict, run.record["sku"]["name"]) == ("rejected", "big")


@pytest.mark.parametrize("more", [(), ("-n", "1"), ("--gpuaccept-allocation",), ("--gpuaccept-strict",)])
def test_a_node_that_no_file_recognises_is_incomplete_though_a_shipped_sku_would(on, more):
    run = on("gpu09", *more, simulate="dgx-h100")

    assert (run.code, run.record["causes"], list(run.checks)) == (10, ["setup"], [UNRECOGNISED])
    assert "big.yaml is for the hosts gpu[01-02]" in run.checks[UNRECOGNISED]["message"]
    assert (run.record["sku"]["name"], run.record["node"]["product"]) == ("none", "DGX H100")
    assert "No SKU file recognises gpu09" in run.output


def test_a_halved_node_is_not_accepted_as_the_smaller_machine_of_the_same_product(on, pytester):
    write_skus(pytester.path / "skus", big=for_product("XE9680"), small=for_product("XE9680", FOUR))

    run = on("gpu01", simulate=f"skus/big.yaml:{HALF}")

    assert run.code == 10 and "big.yaml, small.yaml" in run.checks[UNRECOGNISED]["message"]


def test_a_node_is_found_by_its_own_hostname_if_its_launcher_has_another(on, pytester):
    write_skus(pytester.path / "skus", big=for_hosts("simulated-node"))

    assert on("10.0.0.7", simulate="hgx-h100").record["sku"]["name"] == "big"


def test_a_failure_outlasts_changes_to_the_list_of_hosts(on, pytester):
    assert on("gpu01", simulate="skus:missing-gpu").code == 1

    write_skus(pytester.path / "skus", big=for_hosts("gpu02"))
    unlisted = on("gpu01", "--gpuaccept-retest=out")
    assert unlisted.code == 10 and {UNRECOGNISED, "run.retest[node]"} == set(unlisted.findings())

    write_skus(pytester.path / "skus", big=for_hosts("gpu[01-02],gpu08"))
    narrow = on("gpu01", "-m", "software")
    assert narrow.code == 10 and "inventory.gpu_present[gpu7]" in narrow.checks["run.retest[node]"]["message"]

    repaired = on("gpu01", "--gpuaccept-retest=out", "--gpuaccept-repaired=reseated")
    assert repaired.verdict == "accepted" and "another SKU" not in repaired.output


def test_a_broken_file_of_another_node_stops_the_run(on, pytester):
    write_skus(pytester.path / "skus", small="gpus: {cuont: 4}\n")

    run = on("gpu01", simulate="hgx-h100")

    assert run.code == 4 and "small.yaml:1: unknown key 'cuont'" in run.output and not run.checks


def test_a_file_that_is_named_holds_any_node(gpuaccept, pytester):
    write_skus(pytester.path / "skus", **SITE)

    assert gpuaccept(simulate="hgx-h100", sku="skus/big.yaml", plan="quick").verdict == "accepted"


def test_verify_and_rejudge_take_the_nodes_own_file(cli, on, pytester):
    out = on("gpu01", "-m", "matmul", plan="standard").folder
    limit = "limits: {matmul.bf16: {min: 900 TFLOPS}, matmul.burst.bf16: {min: 900 TFLOPS}}\n"
    folders = {
        "more": SITE | {"big": for_hosts("gpu[01-02],gpu09")},
        "harder": SITE | {"big": SITE["big"] + limit},
        "without": SITE | {"big": for_hosts("gpu02")},
    }
    said, codes = {}, {}
    for name, files in folders.items():
        folder = write_skus(pytester.path / name, **files)
        said[name] = cli("verify", out, "--require-sku", folder).output
        codes[name] = cli("verify", out, "--rejudge", folder, "--out", f"as-{name}").code

    assert codes == {"more": 0, "harder": 1, "without": 10}
    assert "its SKU" not in said["more"] and "no one SKU" not in said["more"]
    assert "has other values" in said["harder"] and "No SKU file recognises gpu01" in said["without"]
    assert cli("verify", "as-without", "--rejudge", pytester.path / "more", "--out", "again").code == 0


@pytest.mark.parametrize(
    ("option", "values", "said"),
    [("sku", ("dgx-h100", "dgx-a100"), "into a folder"), ("repaired", ("a", "b"), "Give it once")],
)
def test_a_second_option_is_refused(gpuaccept, option, values, said):
    run = gpuaccept(f"--gpuaccept-{option}", values[0], f"--gpuaccept-{option}={values[1]}", simulate="dgx-h100")

    assert run.code == 4 and f"--gpuaccept-{option} is given twice" in run.output and said in run.output


def test_the_command_line_overrides_addopts_but_addopts_may_not_override_itself(gpuaccept, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "--gpuaccept-sku=dgx-a100")
    run = gpuaccept("--gpuaccept-sku=dgx-h100", simulate="dgx-h100", sku="dgx-h100", plan="software")
    assert (run.code, run.record["sku"]["name"]) == (0, "dgx-h100")

    monkeypatch.setenv("PYTEST_ADDOPTS", "--gpuaccept-sku=dgx-a100 --gpuaccept-sku=dgx-h100")
    assert "in PYTEST_ADDOPTS, --gpuaccept-sku is given twice" in gpuaccept(simulate="dgx-h100").output


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("fleet run --hosts n1 --simulate dgx-h100 --out out --sku dgx-h100 --sku=dgx-a100", "--sku"),
        ("fleet run --hosts n1 --simulate dgx-h100 --out out --sku dgx-h100 -- --gpuaccept-sku dgx-a100", "-sku"),
        ("fleet run --hosts n1 --simulate dgx-h100 --out out --hosts n2", "--hosts"),
        ("fleet report . --waivers a.yaml --waivers b.yaml", "--waivers"),
        ("import . --sku dgx-h100 --sku dgx-a100", "--sku"),
        ("verify . --require-sku dgx-h100 --require-sku dgx-a100", "--require-sku"),
        ("verify . --rejudge dgx-h100 --rejudge dgx-a100 --out out", "--rejudge"),
    ],
)
def test_a_commands_second_option_is_refused(cli, command, option):
    run = cli(*command.split())

    assert run.code == 4 and f"{option} is given twice" in run.output and not run.folder.exists()


TWO_H100 = "gpus: {model: h100-sxm, count: 2}\n"


@pytest.mark.parametrize(
    ("more", "code", "sku"),
    [(["--hostname=gpu01"], 1, "big"), (["--hostname=gpu07"], 0, "pair"), ([], 10, "none")],
    ids=["listed, and lacks GPUs", "told by its GPUs", "might be a listed node that lacks GPUs"],
)
@pytest.mark.parametrize("tool", [[], ["nvidia-smi"]])
def test_an_imported_node_is_told_by_its_name_or_else_its_gpus(cli, tmp_path, tool, more, code, sku):
    write_skus(tmp_path / "skus", big=for_hosts("gpu01"), pair=for_product("R760", TWO_H100), old="extends: dgx-a100")
    (tmp_path / "smi.txt").write_text(sample("smi-query"))

    run = cli("import", *tool, "smi.txt", "--sku=skus", "--out=out", *more)

    assert (run.code, run.record["sku"]["name"]) == (code, sku), run.output
    assert (UNRECOGNISED in run.checks, "by the GPUs alone" in run.output) == (code == 10, code == 0)


def test_an_imported_fault_shows_though_no_file_recognises_the_node(cli, tmp_path):
    write_skus(tmp_path / "skus", **SITE)
    (tmp_path / "dmesg.txt").write_text("[ 9.1] NVRM: Xid (PCI:0000:18:00): 79, pid=1, GPU has fallen off the bus.\n")

    run = cli("import", "dmesg.txt", "--sku=skus", "--hostname=gpu09", "--out=out")

    assert run.code == 1 and run.checks[UNRECOGNISED]["outcome"] == "error"


def test_imported_jobs_are_judged_and_compared_within_their_sku(cli, tmp_path):
    def sku(hosts, gb_per_s):
        return for_hosts(hosts, f"{EIGHT}limits: {{fabric.allreduce.busbw: {{min: {gb_per_s} GB/s, size: 16 GiB}}}}\n")

    write_skus(tmp_path / "skus", fast=sku("f[1-6]", 300), slow=sku("s[1-2]", 80))
    write_skus(tmp_path / "harder", fast=sku("f[1-6]", 350), slow=sku("s[1-2]", 95))
    rates = {
        ("f1", "f2"): 380,
        ("f3", "f4"): 380,
        ("f5", "f6"): 380,
        ("s1", "s2"): 90,
        ("f1", "s1"): 88,
        ("x1", "x2"): 9,
    }
    (tmp_path / "logs").mkdir()
    for n, (pair, rate) in enumerate(rates.items()):
        (tmp_path / "logs" / f"job{n}.log").write_text(nccl_log("all_reduce", rate, pair))

    run = judged(cli("import", "logs", "--sku=skus", "--out=out"))

    assert run.having("incomplete") == ["x1", "x2"] and not run.having("rejected")
    assert not any(run.findings(host) for host in run.having("partial"))
    assert {each["sku"]: len(each["hosts"]) for each in run.fleet["contracts"]} == {"fast": 6, "slow": 2}
    assert "nodes of another SKU" in json.dumps(json.loads((run.folder / "nodes/s1/result.json").read_text())["notes"])
    again = judged(cli("verify", "out", "--rejudge=harder", "--out=again"), tmp_path / "again")
    assert again.having("rejected") == ["s1", "s2"]
