"""The note of a repair."""

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.judge.repairs import repair_note


@pytest.mark.parametrize(
    ("typed", "note"),
    [(" reseated\n gpu3 ", "reseated gpu3"), ("x" * 1000 + " ", "x" * 1000), ("API_KEY=abcdefgh", "API_KEY=[hidden]")],
    ids=["lines", "longest", "secret"],
)
def test_a_note_is_one_line_without_secrets(typed, note):
    assert repair_note(typed, "--repaired") == note


@pytest.mark.parametrize(
    ("typed", "says"),
    [(" \n", "has no note"), ("x" * 1001, "1001 characters. Shorten it to 1000")],
    ids=["empty", "long"],
)
def test_an_empty_or_a_long_note_is_refused(typed, says):
    with pytest.raises(BadInput, match=f"--repaired.* {says}"):
        repair_note(typed, "--repaired")
