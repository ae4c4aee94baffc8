"""Jobs that begin before anybody waits for them."""

import os

import pytest

from pytest_gpuaccept.core.vendor import vendor_named
from pytest_gpuaccept.loads.model import Job, Placement
from pytest_gpuaccept.loads.runner import ProcessRunner

HOST = Placement("host")


def job(function, **arguments):
    return Job(HOST, f"pytest_gpuaccept.loads.model:{function}", arguments, 60)


@pytest.fixture
def runner(tmp_path):
    yield (runner := ProcessRunner(os.environ, tmp_path, vendor_named("nvidia")))
    runner.close()


def test_a_job_that_has_begun_is_collected_and_not_run_again(runner):
    runner.begin(job("Result", wrong="the first"))

    [answer] = runner.run([job("Result", wrong="the second")], lambda timed: None)

    assert answer.wrong == "the first"


def test_a_job_that_nobody_collects_does_not_answer_for_another(runner):
    runner.begin(job("bus_factor", collective="broadcast", ranks=2))

    [answer] = runner.run([job("Result", wrong="its own")], lambda timed: None)

    assert answer.wrong == "its own"
