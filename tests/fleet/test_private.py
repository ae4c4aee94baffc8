"""What the user typed for the nodes is not in the results, and a retest has it all the same."""

import json
import shutil
import stat

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.launchers.base import Refused, ask
from pytest_gpuaccept.fleet.running.private import keep, restored, withheld
from pytest_gpuaccept.fleet.transport.input_files import InputFiles
from pytest_gpuaccept.runs.journal import Settings
from tests.helpers.planted import files_below
from tests.helpers.workspace import A100

RUN = ("fleet", "run", "--out=out", "--hosts=n1", f"--simulate={A100}", "--plan=small.yaml")
RETEST = ("fleet", "retest", "out", "--hosts=n1", "--whole")


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


def in_kubernetes(*site_arguments, **template):
    settings = Settings(hosts=["n1"], via="kubernetes", site_arguments=list(site_arguments), pod_template=template)
    keep(settings)
    return withheld(settings)


def test_a_retest_repeats_the_set_up_here_and_asks_for_it_elsewhere(workspace, state):
    line, marks = f"--setup=echo ran-before >>{workspace.path}/marks", workspace.path / "marks"
    assert workspace.cli(*RUN, line, "--", "--durations=7").code == 0
    once, [kept] = marks.read_text(), state.rglob("*.json")

    assert workspace.cli(*RETEST).code == 0 and marks.read_text() == once * 2
    assert "slowest 7 durations" in (workspace.path / "out/tasks/node-n1-2/n1/log.txt").read_text()
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    assert not [name for name, content in files_below(workspace.path / "out").items() if b"ran-before" in content]

    shutil.rmtree(state)
    asked = workspace.cli(*RETEST)
    assert asked.code == 4 and "--setup and pytest's arguments" in asked.output
    assert workspace.cli(*RETEST, line, "--", "--durations=7").code == 0 and marks.read_text() == once * 3


def test_a_run_needs_no_home_folder(workspace, state):
    state.write_text("not a folder")

    assert workspace.cli(*RUN, "--setup=true").code == 0
    assert workspace.cli(*RETEST).code == 4


def test_the_set_up_that_an_earlier_release_stored_is_used(state):
    stored = Settings(hosts=["n1"], setup=["module load cuda"], site_arguments=["--partition=gpu"])

    assert restored(stored, {}) == stored


def test_a_check_that_an_earlier_release_stored_with_its_secret_is_not_lost(tmp_path):
    (file := tmp_path / "given/checks/0/test_a.py").parent.mkdir(parents=True)
    file.write_text("PASSWORD = 'first-one'")
    InputFiles.read(tmp_path).save(tmp_path)

    assert file.read_text() == "PASSWORD = 'first-one'"


def test_a_check_with_a_secret_may_come_again_with_another_but_no_other_file_may_change(workspace, state):
    workspace.write("site/test_a.py", "PASSWORD = 'first-one'\ndef test_a(): assert PASSWORD == 'second-' + 'one'")
    workspace.write("site/test_b.py", "def test_b(): assert 1")
    assert workspace.cli(*RUN, "--checks=site").code == 1
    assert "test_a.py holds a secret" in workspace.cli(*RETEST).output

    workspace.write("site/test_a.py", "PASSWORD = 'second-one'\ndef test_a(): assert PASSWORD == 'second-' + 'one'")
    assert workspace.cli(*RETEST, "--checks=site").code == 0

    workspace.write("site/test_b.py", "def test_b(): assert 2")
    assert "test_b.py differs" in workspace.cli(*RETEST, "--checks=site").output


@pytest.mark.parametrize(
    "container",
    [
        {"env": [{"name": "HF_TOKEN", "value": "hunter22"}]},
        {"args": ["--password", "hunter22"]},
        {"env": [{"name": "https_proxy", "value": "http://me:hunter22@127.0.0.1"}]},
    ],
)
def test_a_template_with_a_secret_is_kept_nowhere(state, container):
    stored = in_kubernetes("--context=lab", spec={"containers": [container]})

    assert "hunter22" not in str(stored) + str(files_below(state))
    with pytest.raises(BadInput, match="--pod-template"):
        restored(stored, {})


def test_a_template_that_only_names_its_secrets_is_kept(state):
    variable = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub-login", "key": "token"}}}
    volume = {"name": "keys", "secret": {"secretName": "site-keys"}}
    spec = {"containers": [{"env": [variable]}], "volumes": [volume], "imagePullSecrets": [{"name": "registry"}]}
    stored = in_kubernetes(spec=spec)

    assert "hub-login" not in json.dumps(stored.pod_template)
    assert restored(stored, {}).pod_template == {"spec": spec}


def test_the_folder_names_the_cluster_and_a_retest_stays_with_it(state):
    stored = in_kubernetes("--context=lab", "-n", "tests", "--token", "hunter22")
    again = ["-n", "tests", "--token=hunter23"]

    assert stored.site_arguments == ["--context=lab", "-n", "tests", "[hidden]", "[hidden]"]
    assert restored(stored, {"site_arguments": again}).site_arguments == ["--context=lab", *again]


def test_a_schedulers_complaint_does_not_quote_a_secret():
    with pytest.raises(Refused, match=r"--token=\[hidden]"):
        ask("ls", "--token=hunter22")


def test_where_and_what_was_tested_is_stored_so_that_a_retest_elsewhere_needs_nothing(state):
    arguments = ["-k", "not nccl", "--gpuaccept-dcgm-level=1"]
    usual = Settings(
        hosts=["n1"], setup=["module load cuda/12.4"], site_arguments=["--partition=gpu"], pytest_arguments=arguments
    )
    others = Settings(
        hosts=["n1"],
        setup=["module load cuda; login abc"],
        pytest_arguments=["--gpuaccept-strict", "--site", "abc", "--gpuaccept-export-url=http://127.0.0.1/abc"],
    )

    assert restored(withheld(usual), {}) == usual
    assert "abc" not in str(withheld(others))


def test_a_set_up_line_that_the_shell_cannot_parse_is_not_quoted(workspace, state):
    run = workspace.cli(*RUN, "--setup=login -k hunter22 )")

    assert "set-up line 1 failed" in run.output and "syntax error" in run.output
    assert "hunter22" not in run.output + str(files_below(workspace.path / "out"))
