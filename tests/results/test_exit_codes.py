"""The exit code of each verdict."""

import pytest

from pytest_gpuaccept.record.fleet import Fleet
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.record.verdict import exit_code_of


@pytest.mark.parametrize(
    ("verdict", "codes"), [("accepted", (0, 0)), ("partial", (0, 10)), ("rejected", (1, 1)), ("incomplete", (10, 10))]
)
def test_only_a_partial_run_depends_on_strictness(verdict, codes):
    assert (exit_code_of(verdict, strict=False), exit_code_of(verdict, strict=True)) == codes


@pytest.mark.parametrize("blank", [Record(node=NodeIdentity("n1")), Fleet()])
def test_a_blank_record_has_the_code_of_its_verdict(blank):
    assert blank.exit_code == exit_code_of(blank.verdict, strict=False) == 10
