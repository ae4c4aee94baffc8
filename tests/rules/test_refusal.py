"""A tool that is installed and gives no result."""

import pytest

from pytest_gpuaccept.judge.finding import failed
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.rules import refusal
from tests.helpers.gists import gist

NO_LIBRARY = "error while loading shared libraries: "


@pytest.mark.parametrize(
    ("code", "stderr", "expected", "fault", "action"),
    [
        (127, f"{NO_LIBRARY}libmpi.so.40", "warning image", "library", "module of the MPI"),
        (127, f"{NO_LIBRARY}libz.so", "warning image", "library", "LD_LIBRARY_PATH"),
        (126, "Permission denied", "warning image", "tool:probe", "Reinstall probe: /bin/probe does"),
        (0, "unknown option -x", "warning setup", "tool:probe", "Install a current probe"),
        (1, "libmpi is unhappy", "warning setup", "tool:probe", "Run `/bin/probe -x` by hand"),
        (1, "Permission denied", "skipped setup", "unexamined:bmc", "Run as root"),
    ],
)
def test_whose_fault_a_refusal_is(code, stderr, expected, fault, action):
    found = refusal.refused("bmc", Completed(["/bin/probe", "-x"], code, stderr=stderr))

    assert (gist(found), str(found.fault), found.needs) == (expected, fault, "bmc")
    assert stderr in found.message and action in found.action
    assert bool(found.note) == (found.outcome == "warning")


def test_a_better_reason_replaces_the_tools_last_words():
    found = refusal.refused("bmc", Completed(["probe"], 1, stderr="Bye"), "no table.")

    assert (found.message, found.note) == (
        "Not examined: probe: no table.",
        "An installed tool gave no result: probe: no table.",
    )


def test_a_fault_of_the_hardware_is_not_announced_as_the_tools():
    assert refusal.announced(failed("hardware", ""), "Xid").note is None


def test_an_unusable_tool_is_one_fault_on_all_parts():
    assert str(refusal.unusable("probe")) == "unusable:probe"
