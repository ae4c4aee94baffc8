"""Says why a host gave no answer, and what to do about it."""

from pytest_gpuaccept import __version__
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.fleet.launchers.base import Launcher, Problem
from pytest_gpuaccept.fleet.transport.wire import HostOutput

_OTHER_PYTHON = "name another Python with --python, or load one with --setup"
_INSTALL = f"Install pytest-gpuaccept {__version__} there, or {_OTHER_PYTHON}."


def _of_start(said: str, last_words: str) -> Problem:
    word, _, detail = said.partition(" ")
    return {
        "no-python": Problem(f"it has no Python ({detail} was not found)", f"Install Python, or {_OTHER_PYTHON}."),
        "old-python": Problem(f"its Python is too old ({detail})", f"Install 3.10 or newer, or {_OTHER_PYTHON}."),
        "no-package": Problem(f"the package is missing ({detail})", _INSTALL),
        "busy": Problem("another gpuaccept run is loading it", "Run `gpuaccept fleet retest` when that has ended."),
        "version": Problem(f"it has another version ({detail}, and this is {__version__})", _INSTALL),
    }.get(word, Problem(f"set-up {detail} failed.{last_words}", "Try that line in a shell on the node."))


def problem_with(host: str, said: HostOutput, output: str, launcher: Launcher, given_up: str | None) -> Problem:
    """`output` is all but the agent's own lines, `given_up` why the controller ended it."""
    last_words = f" It printed: {brief(output[-300:])}" if output.strip() else ""
    if said.trouble:
        return _of_start(said.trouble, last_words)
    if said.end:
        return Problem(
            "its files arrived damaged", "Check that nothing else prints to the job's output, and try again."
        )
    if problem := launcher.why_not_started(host):
        return problem
    if given_up:
        return Problem(given_up, "Look at the node's console and kernel log. If it is only slow, raise the time limit.")
    if said.hello:
        return Problem(
            f"it went away in the middle of its task.{last_words}",
            "See whether it crashed, rebooted or ran out of memory, and try again.",
        )
    return launcher.explain(host, output) or Problem(
        f"it could not be reached.{last_words}", "Try the launcher by hand, with the same arguments."
    )
