"""Checks and records that are built by hand."""

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Record, Waived

GRANT = Waived("A riser is on order", "Operations", "2030-01-31")


def check(check_id, outcome="passed", **fields):
    return Check(check_id, CheckId.parse(check_id).subject.partition("-")[0], outcome, **fields)


def record(*checks, host="n1", **fields):
    """Of a run that came to its end."""
    return Record(**{"node": NodeIdentity(host), "unfinished": None, "checks": list(checks), **fields})
