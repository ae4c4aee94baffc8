"""The fabric ports' cables and transceivers, where mlxlink or mstlink can read them."""

import pytest

from pytest_gpuaccept.bench import cables
from pytest_gpuaccept.bench.accept import Accept
from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.core.facts import Nic
from pytest_gpuaccept.rules.parts import Port

pytestmark = pytest.mark.cables


def test_light(nic: Nic, expected_port: Port, bench: Bench, accept: Accept) -> None:
    """Every lane's light is well within the module's own limits, and the module is not hot."""
    accept.finding(cables.light(bench, expected_port))


@pytest.mark.gpuaccept(when="last")
def test_error_rates(nic: Nic, expected_port: Port, bench: Bench, accept: Accept) -> None:
    """The link's bit error rates are low, since its counters were cleared and during the run."""
    accept.wear(cables.cable_wear(bench, expected_port))
    accept.finding(cables.error_rates(bench, expected_port))
