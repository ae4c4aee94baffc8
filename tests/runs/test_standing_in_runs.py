"""A failure stands until that check is measured again at least as hard, or a waiver in force covers it."""

import json
import shutil
from dataclasses import replace

import pytest

from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.record.seal import seal
from pytest_gpuaccept.reports.terminal import summary
from tests.helpers.fleets import judged
from tests.helpers.site import COPY, DCGM, ECC, FABRIC, FAN, MEMORY, NODE, Options

SHORT = Options()
LESS = {
    "no checks": (FAN, Options(has_checks=True), SHORT),
    "no SKU": (MEMORY, Options(sku="harsh"), SHORT),
    "a lower DCGM level": (DCGM, SHORT, Options(dcgm_level=1)),
    "a smaller plan": (ECC, SHORT, Options("look")),
    "shorter loads": (COPY, Options("long"), SHORT),
    "-k": (COPY, SHORT, Options(leaves_out_copies=True)),
    "no fabric": (FABRIC, Options(fabric=True), SHORT),
}


def said(finished):
    return " ".join(finished.output.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "case"),
    [(kind, case) for kind in ("node", "fleet") for case in LESS if (kind, case) != ("node", "no fabric")],
)
def test_a_run_that_tests_less_is_incomplete_until_its_command_is_run(site, kind, case):
    (check, first, second), run = LESS[case], getattr(site, kind)
    site.faults = {check}
    assert run(first).code == 1

    site.faults = set()
    later = run(second)
    assert later.code == 10 and f"{check} failed in the run of" in said(later)
    alone = site.out if kind == "node" else shutil.copytree(site.out / "nodes/n2", site.out.with_name("alone"))
    assert all("the verdict is incomplete" in site.workspace.cli("verify", each).output for each in (site.out, alone))
    assert site.follow_advice().code == 0


def test_a_retest_that_leaves_it_out_after_a_change_of_driver(site):
    site.faults = {COPY}
    site.node(SHORT)
    site.faults = {COPY, "other-driver"}

    assert site.node(Options(leaves_out_copies=True), "--gpuaccept-retest=out").code == 10


def test_a_retest_whose_plan_has_lost_the_check(site):
    site.faults = {COPY}
    site.node(SHORT, out="first")
    site.workspace.write("short.yaml", "checks: [health.ecc_mode, dcgm]")
    assert site.node(SHORT, "--gpuaccept-retest=first").code == 10

    assert site.follow_advice().code == 1
    shutil.rmtree(site.out.with_name("first"))


def test_it_outlasts_the_folder_of_the_run_that_found_it(site):
    site.faults = {COPY}
    site.node(SHORT)
    site.node(Options("look"))
    shutil.rmtree(next(site.out.glob("earlier-*")))

    assert COPY in said(site.node(Options("look"))) and site.node(Options("look")).code == 10


@pytest.mark.parametrize(
    ("faults", "first", "second", "why"),
    [
        (
            "overheats",
            "checks: [health.under_load, matmul.rate]",
            "checks: [health.under_load, pcie]",
            "loads of matmul.rate",
        ),
        ("wrong-when-hot", "checks: [burn_in]\nburn_in: 2 s", "checks: [burn_in]\nburn_in: 1 s", "a burn-in of 2 s"),
        ("dcgm-memory", "checks: [dcgm]\ndcgm_level: 3", "checks: [dcgm]\ndcgm_level: 2", "DCGM at level 3"),
        ("slow-h2d", "checks: [pcie]", "checks: [pcie]\nsiblings: cnp", "the robust rule"),
        ("matmul-hangs", "checks: [matmul.rate]", "checks: [pcie]", "not been tested since"),
        ("dcgm-hangs", "checks: [dcgm]", "checks: [pcie]", "not been tested since"),
        ("busy-gpu", "checks: [health, matmul.rate]", "checks: [inventory.cpu]", None),
    ],
)
def test_what_is_as_hard(workspace, faults, first, second, why):
    assert workspace.run("out", faults, plan=workspace.write("first.yaml", first), node=NODE).code
    later = workspace.run("out", plan=workspace.write("second.yaml", second), node=NODE)

    assert later.code == (10 if why else 0) and (why or "") in later.output
    assert workspace.run("out", plan="first.yaml", node=NODE).code == 0


def test_a_warning_does_not_settle_what_failed_a_strict_run(workspace):
    plan = workspace.write("plan.yaml", "checks: [software.persistence_mode]")
    assert workspace.run("out", "persistence-off", "--gpuaccept-strict", plan=plan).code == 1

    assert [workspace.run("out", faults, plan=plan).code for faults in ("persistence-off", "")] == [10, 0]


@pytest.mark.parametrize("kind", ["node", "fleet"])
def test_a_sku_that_is_named_lifts_it_and_the_page_says_so(site, kind):
    site.faults = {COPY}
    run = getattr(site, kind)

    assert [run(options).code for options in (SHORT, Options(sku="lax"))] == [1, 0]
    page = (site.out / ("report.html" if kind == "node" else "fleet.html")).read_text()
    assert "failed under SKU node" in page and "lifted under another SKU, lax" in page
    assert run(Options("look")).code == 10


def test_no_sku_is_said_to_lift_what_has_passed_the_old_limit_too(site):
    site.faults = {COPY}
    site.node(SHORT)
    site.faults = set()

    assert "lifted" not in site.node(Options(sku="lax")).output and site.node(Options("look")).code == 0


def test_a_count_that_was_mistyped_can_be_corrected(workspace):
    terms = {"plan": workspace.write("plan.yaml", "checks: [inventory]"), "node": NODE}
    runs = [
        workspace.run("out", "", "--gpuaccept-sku=a100-pcie-80gb", *gpus, **terms)
        for gpus in (["--gpuaccept-gpus=2"], [], ["--gpuaccept-gpus=1"])
    ]

    assert [run.code for run in runs] == [1, 10, 0] and "lifted under another SKU" in runs[2].output


def test_the_right_gpu_in_place_of_a_wrong_one_does_not_clear_the_host(workspace):
    terms = f"--gpuaccept-sku={NODE}"
    workspace.run("out", "wrong-gpu=0,missing-memory=0", terms, plan="quick", node=NODE)

    assert "inventory.memory_size" in workspace.run("out", "", terms, plan="host.yaml", node=NODE).output


def test_a_run_without_its_record_and_junit_file_still_takes_its_plan(site):
    site.faults = {COPY}
    site.node(SHORT)
    for name in ("result.json", "junit.xml"):
        (site.out / name).unlink()

    assert site.node(Options("look")).code == 10 and "--gpuaccept-simulate" in site.next_step()
    assert site.follow_advice().code == 1


def test_xfail_settles_nothing(workspace):
    workspace.real("out", workspace.write("test_site.py", "def test_fan(): assert False"))
    workspace.write("test_site.py", "import pytest\ndef test_fan(): pytest.xfail('not now')")

    assert workspace.real("out", "test_site.py").code == 10


@pytest.mark.slow
def test_a_milder_rule_for_outliers_settles_nothing(site):
    site.workspace.write("memory.yaml", "checks: [gpu.memory_bandwidth]")
    run = "fleet", "run", "--out=out", "--hosts=n[1-6]", f"--simulate={NODE}", "--plan=memory.yaml", "--strict"
    slow, cli = "--fault=n2:all-gpu-memory-at=92", site.workspace.cli

    assert cli(*run, slow).code == cli("fleet", "report", "out", "--siblings=cnp").code == 1
    assert cli(*run, slow, "--siblings=cnp").code == 10
    assert cli(*run).code == 1 and cli("fleet", "retest", "out", "--repaired=n2: new fans").code == 0


def test_the_right_sku_lifts_what_the_wrong_one_asked_for(workspace):
    plan = workspace.write("plan.yaml", "checks: [inventory, health.ecc_mode]")
    workspace.write("wrong.yaml", "extends: azure-nc48ads-a100-v4\nfirmware: {bios: '999'}")
    assert workspace.run("out", "", "--gpuaccept-sku=wrong.yaml", plan=plan, node=NODE).code == 1

    codes = [workspace.run("out", "", *sku, plan=plan, node=NODE).code for sku in ([], [f"--gpuaccept-sku={NODE}"])]
    assert codes == [10, 0]


def test_a_sku_that_does_not_count_the_gpus_does_not_lift_a_missing_one(workspace):
    plan = workspace.write("plan.yaml", "checks: [inventory.gpu_present]")
    workspace.run("out", "missing-gpu=7", plan=plan)

    assert workspace.run("out", "missing-gpu=7", "--gpuaccept-sku=a100-sxm4-40gb", plan=plan).code == 10


def test_a_port_that_was_missing_is_settled_under_the_name_that_it_comes_back_with(workspace):
    plan = workspace.write("plan.yaml", "checks: [inventory.nic_present]")
    runs = [("missing-nic", plan), ("", "host.yaml"), ("", plan)]

    assert [workspace.run("out", faults, plan=each).code for faults, each in runs] == [1, 10, 0]


def test_a_sites_check_does_not_settle_the_shipped_one_of_its_name(site):
    site.workspace.write("site/test_health.py", "def test_ecc_mode(gpu): pass")
    site.faults = {ECC}

    assert [site.node(Options(plan, has_checks=True)).code for plan in ("short", "look")] == [1, 10]


def test_a_new_gpu_takes_the_plan_of_the_old_one(workspace):
    workspace.run("out")

    assert [workspace.run("out", "swapped-gpu", plan=plan).code for plan in ("host.yaml", "small.yaml")] == [10, 0]


def without(folder, *keys):
    (file := folder / "result.json").write_text(json.dumps(json.loads(file.read_text()) | dict.fromkeys(keys)))
    seal(folder)


@pytest.mark.parametrize("way", ["same folder", "default folder", "same boot", "nothing"])
@pytest.mark.parametrize("fails_last", [True, False])
def test_the_later_run_counts_though_the_first_ones_clock_was_ahead(site, way, fails_last):
    for n, ahead_s in enumerate((8 * 3600, 0)):
        site.clock_ahead_s, site.faults = ahead_s, {COPY} if fails_last == bool(n) else set()
        if way == "default folder":
            simulate = f"--gpuaccept-simulate={NODE}{':slow-h2d' * bool(site.faults)}"
            site.workspace.pytester.runpytest_inprocess(
                "--gpuaccept", simulate, "--gpuaccept-plan=short.yaml", "-p", "no:html"
            )
        else:
            site.node(SHORT, out="in/n2" if way == "same folder" else f"in/{n}")
    if way == "nothing":
        without(site.out.with_name("in") / "1", "boot")

    done = site.workspace.cli("fleet", "report", "gpuaccept-results" if way == "default folder" else "in", "--out=out")
    assert done.code == (fails_last or way == "nothing")


@pytest.mark.parametrize("fault", [COPY, FABRIC])
def test_a_waiver_that_was_narrowed_or_withdrawn_waives_nothing(site, fault):
    site.faults = {fault}
    assert (
        site.fleet(Options(fabric=True, waived=(fault,))).code == site.workspace.cli("fleet", "report", "out").code == 0
    )

    narrowed = json.loads((site.out.with_name("waivers.yaml")).read_text())["waivers"][0] | {"min": "25 GB/s"}
    for waivers, code in (([narrowed], 1), ([narrowed | {"min": "0.1 GB/s"}], 0), ([], 1)):
        site.workspace.write("waivers.yaml", json.dumps({"waivers": waivers}))
        assert site.workspace.cli("fleet", "report", "out", "--waivers=waivers.yaml").code == code
        assert json.loads((site.out / "nodes/n2/result.json").read_text())["exit_code"] == code


def test_a_waiver_covers_what_was_not_measured_again_only_while_it_is_given(site):
    site.faults = {COPY}
    site.node(SHORT)

    waived = site.node(Options("look", waived=(COPY,)))
    assert (waived.code, waived.checks[COPY]["outcome"]) == (0, "waived")
    assert "Waived by Head of operations" in site.workspace.cli("verify", "out").output
    assert site.node(Options("look")).code == 10


def test_a_late_waiver_does_not_accept_the_half_of_a_check_that_never_ran(workspace):
    workspace.write("sku.yaml", "extends: cpu-only\nlimits: {site.fan: {min: 10}}")
    workspace.write("test_site.py", "def test_fan(accept):\n accept('site.fan', 6)\n accept('site.pump', 1)")
    terms = "test_site.py", "--gpuaccept-sku=sku.yaml"
    workspace.real("in", *terms)
    waivers = workspace.waivers(check="site.fan", min=5)

    late = workspace.cli("fleet", "report", "in", "--out=out", "--waivers=waivers.yaml")
    assert late.code == 10 and "the rest of it never ran" in said(late)
    assert workspace.real("in", *terms, waivers).code == workspace.cli("fleet", "report", "in", "--out=out").code == 0


@pytest.mark.parametrize(
    ("named", "waived"),
    [("health.ecc_mode", []), ("site_health.ecc_mode", ["site_health.ecc_mode[node]"]), (ECC, [ECC])],
)
def test_a_waiver_for_a_sites_check_does_not_cover_the_shipped_one_of_that_name(site, named, waived):
    site.workspace.write("site/test_health.py", "def test_ecc_mode(): assert False")
    site.faults = {ECC}

    run = site.node(Options(has_checks=True, waived=(named,)))
    assert [*run.findings("waived")] == waived and ("it may mean the shipped check" in run.output) == (not waived)
    report = site.workspace.cli("fleet", "report", "out", "--out=report", "--waivers=waivers.yaml")
    assert ("Waived: 1 check" in report.output) == bool(waived)


@pytest.mark.parametrize("moved", [0, 1, 2, 3, 4])
def test_a_lost_or_half_moved_report_damages_no_node(site, moved):
    site.fleet(SHORT)
    (aside := site.out / "earlier-20200101T000000Z").mkdir()
    for name in ("fleet.json", "fleet.html", "fleet.csv", "junit.xml")[:moved]:
        (site.out / name).rename(aside / name)
    next(site.out.rglob("fleet.json")).unlink()

    assert judged(site.workspace.cli("fleet", "report", "out")).having("accepted") == ["n1", "n2", "n3"]


def test_a_lost_record_still_tells_what_had_failed(site):
    site.faults = {FAN}
    site.fleet(Options(has_checks=True))
    shutil.rmtree(site.out / "nodes/n2")

    assert FAN in said(site.fleet(SHORT)) and site.fleet(SHORT).code == 10


def test_a_host_that_is_left_out_of_the_next_run_is_named(site):
    site.faults = {COPY}
    site.fleet(SHORT)
    done = site.workspace.cli("fleet", "run", "--out=out", "--hosts=n1", "--simulate=node.yaml", "--plan=look.yaml")

    assert done.code == 0 and "n2 did not pass an earlier run in this folder" in said(done)


@pytest.mark.slow
def test_a_new_run_tries_the_link_that_only_all_pairs_had_found(site):
    run = "fleet", "run", "--out=out", "--hosts=n[1-4]", "--simulate=node.yaml", "--plan=look.yaml"
    faults = ["--fault=n1+n4:slow-link"]

    assert site.workspace.cli(*run, "--fabric=all-pairs", *faults).code == 1
    assert site.workspace.cli(*run, "--fabric=pairs", *faults).code == 1
    assert (
        "fabric.link[n1+n4]"
        in judged(site.workspace.cli(*run, "--fabric=pairs")).checks["fleet.flaky[fleet]"]["message"]
    )


def test_a_rejudgement_takes_no_runs_place_and_keeps_what_is_owed(site):
    site.node(SHORT, out="good")
    site.faults = {FAN}
    site.node(replace(SHORT, has_checks=True))
    site.node(SHORT)

    assert site.workspace.cli("verify", "good", "--rejudge=lax.yaml", "--out=out").code == 4
    assert site.workspace.cli("verify", "out", "--rejudge=lax.yaml", "--out=again").code == 10


@pytest.mark.parametrize("kind", ["node", "fleet"])
def test_the_command_can_be_pasted_from_the_terminal(site, kind):
    site.faults, run = {COPY}, getattr(site, kind)
    run(SHORT)

    folder, lines = site.out / "nodes/n2", run(Options("look")).output.splitlines()
    if kind == "node":
        folder = site.out
        lines = [line for line, _ in summary(read_record(folder / "result.json"), folder, 80)]
    assert any(line.endswith(site.next_step()) for line in lines)
    assert "Still stands from an earlier run" in (folder / "report.html").read_text()
