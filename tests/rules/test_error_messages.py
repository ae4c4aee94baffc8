"""Whose fault an error message is."""

import pytest

from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.rules import error_messages
from tests.helpers.gists import gist

COMPLETION = "NET/IB : Got completion from peer with"


@pytest.mark.parametrize(
    ("text", "expected", "fault"),
    [
        ("no kernel image is available", "failed image", "torch"),
        ("CUDA driver version is insufficient", "failed image", "torch"),
        ("Error 803", "failed image", "torch"),
        ("ImportError: cannot open shared object file", "failed image", "torch"),
        ("cannot open shared object file", "failed image", "library"),
        ("Uncorrectable ecc error", "failed hardware", "gpu3:memory"),
        *((f"{COMPLETION} error {status}, opcode 0", "failed image", "gpudirect") for status in (4, 10, 11)),
        (f"{COMPLETION} status=IBV_WC_RETRY_EXC_ERR(12)", "error setup", "None"),
        ("/dev/shm: out of memory", "failed image", "shm"),
        ("ibv_reg_mr: Cannot allocate memory", "failed image", "memlock"),
        ("Cannot allocate memory", "error setup", "None"),
        ("out of memory after an uncorrectable NVLink error", "failed hardware", "gpu3:nvlink"),
        ("busy or unavailable", "error setup", "busy"),
        ("busy or unavailable: uncorrectable ECC", "failed hardware", "gpu3:memory"),
    ],
)
def test_the_first_symptom_that_matches_counts(text, expected, fault):
    found = error_messages.recognise(text, "Said.", "gpu3")

    assert (gist(found), str(found.fault), found.message) == (expected, fault, "Said.")
    assert error_messages.is_known(Failure("raised", text))


@pytest.mark.parametrize("text", ["", "Error 805", f"{COMPLETION} error 5", f"{COMPLETION} error 120"])
def test_other_words_are_not_recognised(text):
    assert error_messages.recognise(text, "") is None and not error_messages.is_known(Failure("raised", text))


def test_an_exception_of_ours_is_known_by_its_class():
    assert error_messages.is_known(Failure("raised", "", "NoFsdpOnCpus"))


@pytest.mark.parametrize(
    ("line", "ends"), [(COMPLETION, True), ("Failed to bind NVLink SHARP", True), ("out of memory", False)]
)
def test_the_warnings_that_end_a_job(line, ends):
    assert error_messages.ends_a_job(line) is ends


@pytest.mark.parametrize(
    ("lines", "telling"),
    [
        ([], None),
        (["first", "second", "last"], "last"),
        (["first", "out of memory", "/dev/shm", "last"], "out of memory"),
        (["cannot open shared object file", "last"], "last"),
    ],
)
def test_the_first_known_warning_tells_most_or_else_the_last(lines, telling):
    assert error_messages.telling_warning(lines) == telling


@pytest.mark.parametrize(
    ("failure", "siblings_fine", "expected", "fault", "action"),
    [
        (Failure("killed", "uncorrectable ECC"), True, "error setup", "None", "Free host memory"),
        (Failure("raised", "ImportError", "NoModelLibrary"), True, "error setup", "models-extra", "[models]"),
        (Failure("raised", "ImportError", "UnfitModelLibrary"), True, "error setup", "models-extra", "compatible"),
        (Failure("raised", "old", "NoFsdpOnCpus"), True, "error setup", "cpu-fsdp", "torch 2.7"),
        (Failure("raised", "uncorrectable ECC"), False, "failed hardware", "gpu3:memory", "field diagnostic"),
        (Failure("hung", "silence"), True, "error hardware", "gpu3:load", "Reset the GPU"),
        (Failure("hung", "silence"), False, "error setup", "load:matmul", "run again"),
    ],
)
def test_a_load_without_a_result_points_at_a_part_only_on_evidence(failure, siblings_fine, expected, fault, action):
    found = error_messages.of_failure(failure, "matmul", "gpu3", siblings_fine)

    assert (gist(found), str(found.fault), found.no_result) == (expected, fault, True)
    assert f"matmul load gave no result: {failure.message}." in found.message and action in found.action
