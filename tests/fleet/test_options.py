"""The fleet's options and its preflight, with this machine as every host."""

import shlex
import sys

import pytest

from pytest_gpuaccept.fleet.launchers import LAUNCHERS, slurm
from pytest_gpuaccept.fleet.launchers.direct import Local
from pytest_gpuaccept.fleet.stages import nodes
from pytest_gpuaccept.fleet.transport import wire
from pytest_gpuaccept.spec.hosts import expand
from tests.helpers.cloned_runs import A100
from tests.helpers.fleets import judged

SIMULATED = ("fleet", "run", "--out=out", f"--simulate={A100}")
REHEARSAL = (*SIMULATED, "--hosts=n[1-2]")


@pytest.mark.parametrize(
    ("typed", "hosts"),
    [
        ("n[008-010],x", ["n008", "n009", "n010", "x"]),
        ("r[0-1]b[1,3]", ["r0b1", "r0b3", "r1b1", "r1b3"]),
        ("n1\r\nn1\r\n# spare\r\nn2\r\n", ["n1", "n2"]),
    ],
)
def test_host_lists(typed, hosts):
    assert sorted(expand(typed)) == hosts


@pytest.mark.parametrize("typed", ["$(id)", "a;b'", "-oProxyCommand=x", "n[3-1]", "n[1-", "", "../x", "n[1-99999999]"])
def test_what_is_no_host_list_is_refused_before_anything_starts(cli, tmp_path, typed):
    run = cli("fleet", "run", "--out=out", "--via=local", f"--hosts={typed}")

    assert run.code == 4 and "--hosts" in run.output and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((*REHEARSAL, "--fault=n9:dead"), "n9 is not among --hosts"),
        ((*REHEARSAL, "--fault=n1:slow-gpx"), "slow-gpu"),
        ((*REHEARSAL, "--plan=nothing"), "nothing"),
        ((*REHEARSAL, "--checks=absent.py"), "absent.py does not exist"),
        ((*REHEARSAL, "--drain"), "--scheduler"),
        ((*REHEARSAL, "--timeout=soon"), "not a time"),
        (("fleet", "run", "--out=out", "--hosts=n1", "--via=local", "--fault=n1:dead"), "--simulate"),
        (("fleet", "run", "--out=out", "--resume"), "holds no fleet run"),
        (("fleet", "status", "out"), "holds no fleet run"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(cli, tmp_path, arguments, said):
    run = cli(*arguments)

    assert run.code == 4 and said in run.output and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("before", "said"),
    [
        (None, "it has no Python"),
        ("sys.version_info = (3, 8)", "its Python is too old"),
        ("sys.modules['pytest_gpuaccept'] = None", "the package is missing"),
        ("import pytest_gpuaccept as p; p.__version__ = '0.0.1'", "it has another version"),
    ],
)
def test_the_preflight_says_what_is_wrong_with_a_nodes_python(cli, tmp_path, before, said):
    if before:
        code = shlex.quote(f"import sys; {before}; exec(sys.argv.pop(1))")
        (tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -c {code} "$2" "$3"\n')
        (tmp_path / "python").chmod(0o755)

    run = cli("fleet", "preflight", "--hosts=n1", "--via=local", "--python", tmp_path / "python")

    assert run.code == 10 and f"n1: {said}" in run.output and "--python" in run.output


def test_a_set_up_line_that_fails_is_named_and_its_secret_is_not_stored(cli, tmp_path):
    lines = ("--setup=export API_TOKEN=hunter2-and-more", "--setup=echo no such module >&2; false")

    run = judged(cli("fleet", "run", "--out=out", "--hosts=n1", "--via=local", *lines))

    assert "set-up line 2 failed. It printed: no such module" in run.findings("n1")["fleet.launch[node]"]["message"]
    assert not [path for path in run.folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert "give --setup again" in cli("fleet", "run", "--out=out", "--resume").output


def test_a_nodes_time_limit_follows_its_estimate_though_it_prints_none(cli, monkeypatch):
    limits_s, start = [], Local.start

    def noting(self, hosts, order, folder):
        limits_s.append(order.limit_s)
        return start(self, hosts, order, folder)

    monkeypatch.setattr(Local, "start", noting)
    monkeypatch.setattr(wire, "_extract", without_the_log(wire._extract))

    run = judged(cli(*SIMULATED, "--hosts=n1", "--plan=quick"))

    assert run.code == 0 and "estimated duration on real nodes" in run.output
    assert limits_s[0] == nodes.PREFLIGHT_S and 1200 < limits_s[1] < nodes._UNKNOWN_LIMIT_S


def without_the_log(extract):
    def extract_and_remove(archive, into):
        extract(archive, into)
        (into / "log.txt").unlink()

    return extract_and_remove


def test_a_new_launcher_takes_one_line_of_registration(cli, monkeypatch):
    monkeypatch.setitem(LAUNCHERS, "ours", "direct:Local")

    assert "1 of 1 host ready" in cli("fleet", "preflight", "--hosts=n1", "--via=ours").output


def test_a_simulated_run_that_ends_as_it_starts_is_no_node_of_another_name(gpuaccept, monkeypatch):
    monkeypatch.setenv("GPUACCEPT_HOSTNAME", "n7")

    assert gpuaccept(simulate="t4", plan="absent").record["node"]["hostname"] == "n7"


@pytest.mark.slow
def test_a_delivery_goes_through_failure_retest_and_waiver_with_the_users_own_files(cli, tmp_path):
    (tmp_path / "base.yaml").write_text(f"extends: {A100}\nlimits:\n  pcie.h2d: {{min: 22 GB/s, source: contract}}")
    (tmp_path / "ours.yaml").write_text("name: ours\nextends: base.yaml")
    (tmp_path / "plan.yaml").write_text("checks: [inventory, pcie.host_to_device]\nfabric: pairs")
    (tmp_path / "w.yaml").write_text(
        "- {node: n1, check: 'pcie.host_to_device[*]', reason: known, approver: Operations, expires: 2099-01-01}"
    )

    first = judged(cli(*REHEARSAL, "--sku=ours.yaml", "--plan=plan.yaml", "--fault=n[1-2]:slow-h2d"))
    assert first.having("rejected") == ["n1", "n2"] and "contract" in first.output
    for name in ("base", "ours", "plan"):
        (tmp_path / f"{name}.yaml").unlink()
    on_paper = judged(cli("fleet", "report", "out", "--waivers=w.yaml"))
    assert on_paper.verdicts["n1"] == "incomplete" and "not been tested with other nodes" in on_paper.output
    run = judged(cli("fleet", "retest", "out", "--fault=n2:none"))

    assert run.code == 0, run.output
    assert [(node["sku"], node["flaky"], len(node["attempts"])) for node in run.nodes.values()] == [
        ("ours", False, 2),
        ("ours", True, 2),
    ]
    assert {check["outcome"] for check in run.findings("n1").values()} >= {"waived"}


@pytest.mark.parametrize(
    ("state", "usable"),
    [
        ("ALLOCATED+CLOUD+NOT_RESPONDING+POWERING_UP", True),
        ("IDLE+CLOUD+POWERING_DOWN", True),
        ("IDLE+CLOUD+POWERED_DOWN", True),
        ("DOWN+CLOUD+NOT_RESPONDING+POWERING_UP", False),
        ("IDLE+NOT_RESPONDING", False),
        ("MIXED+DRAIN", False),
    ],
)
def test_a_clouds_node_that_slurm_is_starting_is_not_down(state, usable):
    assert (slurm._node_state(f"NodeName=n1\n   State={state} ThreadsPerCore=1").unusable is None) == usable
