"""Only a verdict gives the exit codes 0 and 1, whatever happens to the process."""

import os
import subprocess
import sys

import pytest

from pytest_gpuaccept.cli import faults
from tests.helpers.runs import Finished, consistent

RUN = ("--gpuaccept", "--gpuaccept-simulate=t4", "--gpuaccept-plan=software", "--gpuaccept-out=out")
LEAN = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pytest_gpuaccept.plugin"}


def python(*arguments, stdout="pipe", **env):
    reading, broken = os.pipe()
    os.close(reading)
    redirect = {"closed": "<&- >&- 2>&-", "full": ">/dev/full 2>&1"}.get(stdout, "")
    done = subprocess.run(
        ["sh", "-c", f'exec "$@" {redirect}', "sh", sys.executable, *arguments],
        env=os.environ | LEAN | env,
        stdout=broken if stdout == "broken" else subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    os.close(broken)
    return done


def judged(pytester, *arguments, **options):
    done = python(*arguments, **options)
    return consistent(Finished(done.returncode, done.stdout, pytester.path / "out"))


@pytest.mark.slow
@pytest.mark.parametrize(("stdout", "of_a_listing"), [("closed", 0), ("full", 4), ("broken", 2)])
def test_lost_output_and_an_undecodable_host_name_change_no_verdict(pytester, stdout, of_a_listing):
    run = judged(pytester, "-m", "pytest", *RUN, stdout=stdout, GPUACCEPT_HOSTNAME=os.fsdecode(b"n\xff"))

    assert (run.code, run.verdict, run.record["node"]["hostname"]) == (0, "accepted", "n\\udcff")
    assert python("-m", "pytest_gpuaccept", "faults", stdout=stdout).returncode == of_a_listing


def test_an_internal_error_of_a_command_is_no_rejection(cli, monkeypatch):
    monkeypatch.setattr(faults, "add_to", lambda _: 1 / 0)
    run = cli("faults")

    assert run.code == 3 and "ZeroDivisionError" in run.output


@pytest.mark.slow
def test_asserts_count_when_python_optimizes(pytester):
    pytester.makepyfile(helper="def verify(): assert 1 == 2", test_site="import helper\ndef test_it(): helper.verify()")

    restarted = judged(pytester, "-O", "-m", "pytest", *RUN, "test_site.py", PYTHONOPTIMIZE="1")
    assert (restarted.code, list(restarted.findings())) == (1, ["site.it[node]"])
    embedded = judged(pytester, "-O", "-c", "import pytest; exit(pytest.main())", *RUN, "test_site.py")
    assert embedded.code == 10 and "PYTHONOPTIMIZE" in embedded.checks["site.it[node]"]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("def test_it(): ctypes.CDLL(None).exit(1)", 10),
        ("def test_a(): assert False\ndef test_b(): os._exit(0)", 1),
        ("def test_it(): atexit.register(lambda: os._exit(0)); assert False", 1),
        ("def test_it(): assert os.waitpid(os.fork() or os._exit(7), 0)[1] >> 8 == 7", 0),
        ("def test_it(): os.execv('/bin/true', ['true'])", 10),
        ("def test_a(): assert False\ndef test_b(): os.execlp('true', 'true')", 1),
        ("def test_it(): atexit.register(os.execv, '/bin/true', ['true']); assert False", 1),
        ("def test_it(): ctypes.CDLL(None)._exit(0)", 10),
        ("def test_it(): assert not os.waitpid(os.fork() or os.execv('/bin/true', ['true']), 0)[1]", 0),
    ],
    ids=["c", "after-a-failure", "atexit", "forked", "exec", "late-exec", "exec-at-exit", "c-_exit", "forked-exec"],
)
def test_a_check_does_not_choose_the_exit_code(pytester, source, code):
    pytester.makepyfile(test_site=f"import atexit, ctypes, os\n{source}")
    done = python("-m", "pytest", *RUN, "test_site.py")

    assert done.returncode == Finished(code, "", pytester.path / "out").record["exit_code"] == code, done.stdout


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("raise SystemExit(0)", 4),
        ("def pytest_unconfigure(): raise OSError", 3),
        ("def pytest_sessionfinish(): import pytest; pytest.exit('done', returncode=1)", 3),
    ],
)
def test_a_conftest_does_not_choose_the_exit_code(pytester, source, code):
    pytester.makepyfile(**{"checks/conftest": source, "checks/test_site": "def test_it(): pass"})
    own_exit = os._exit

    assert pytester.runpytest_inprocess(*RUN, "-p", "no:html", "checks").ret == code and os._exit is own_exit
