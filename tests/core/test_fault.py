"""A fault, and its spelling in a record."""

import pytest

from pytest_gpuaccept.core.fault import Fault


@pytest.mark.parametrize(
    ("spelled", "fault"),
    [
        ("torch", Fault("torch")),
        ("gpu3:lost", Fault("lost", "gpu3")),
        ("mlx4_0:2:link", Fault("link", "mlx4_0:2")),
        ("gpu3:load", Fault("load", "gpu3")),
        ("load:matmul", Fault("load", detail="matmul")),
        ("flaky:gpu3:slow", Fault("flaky", detail="gpu3:slow")),
        ("unread:", Fault("unread", detail="")),
    ],
)
def test_a_fault_is_read_back_as_it_was_stored(spelled, fault):
    assert (str(fault), Fault.parse(spelled)) == (spelled, fault)
