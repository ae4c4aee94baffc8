"""pytest's own process: its output, its asserts, and the ways in which it could end without a verdict."""

import contextlib
import gc
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_gpuaccept.core.errors import EXIT_INTERNAL_ERROR
from pytest_gpuaccept.core.exit_guard import ExitGuard
from pytest_gpuaccept.core.streams import protect_output
from pytest_gpuaccept.plugin.secrecy import guard_the_terminal
from pytest_gpuaccept.record.verdict import EXIT_INCOMPLETE, EXIT_OK, EXIT_REJECTED

_GUARD = pytest.StashKey[ExitGuard]()


def _is_the_program(config: pytest.Config) -> bool:
    """As against `pytest.main` within somebody's own."""
    program = Path(sys.argv[0] if sys.argv else "")
    is_pytest = program.name in ("pytest", "py.test") or program.match("pytest/__main__.py")
    return is_pytest and sys.argv[1:] == list(config.invocation_params.args)


def _restart_with_asserts() -> None:
    """Under -O, Python drops the asserts of every module that pytest does not rewrite. Returns if it cannot help."""
    before_script = len(sys.orig_argv) - len(sys.argv)
    argv = [word for n, word in enumerate(sys.orig_argv) if n >= before_script or not re.fullmatch("-O+", word)]
    if os.environ.pop("PYTHONOPTIMIZE", None) or argv != sys.orig_argv:
        os.execv(sys.executable, [sys.executable, *argv[1:]])


def settle(guard: ExitGuard, proposed: int) -> int:
    """pytest and its plugins have their own reasons to say 1. The guard's code is what the record on disk says."""
    if proposed != EXIT_REJECTED:
        guard.code = proposed
    elif guard.code == EXIT_OK:
        guard.code = EXIT_INTERNAL_ERROR
    return guard.code


def settle_after_crash(guard: ExitGuard) -> int:
    print(f"{traceback.format_exc()}gpuaccept: pytest ended with an internal error.", file=sys.stderr)
    return settle(guard, EXIT_REJECTED if guard.code == EXIT_REJECTED else EXIT_INTERNAL_ERROR)


def guard_of(config: pytest.Config) -> ExitGuard:
    if _GUARD not in config.stash:
        config.stash[_GUARD] = guard = ExitGuard(EXIT_INCOMPLETE)
        config.add_cleanup(lambda: guard.close(for_good=not _is_the_program(config)))
    return config.stash[_GUARD]


class _KeepingAll:
    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        gc.freeze()  # Before pytest's own last searches.


@contextlib.contextmanager
def starting(config: pytest.Config) -> Iterator[None]:
    """Around the loading of the site's conftest.py files, before pytest captures the output."""
    if sys.flags.optimize and config.known_args_namespace.file_or_dir and _is_the_program(config):
        _restart_with_asserts()
    if _is_the_program(config):
        # Nearly all that a run allocates lives until its end, and searching it for garbage takes a tenth of `quick`.
        gc.set_threshold(100_000)
        config.pluginmanager.register(_KeepingAll())
    protect_output()
    guard_the_terminal(config)
    guard_of(config)
    try:
        yield
    except (SystemExit, pytest.fail.Exception, pytest.skip.Exception) as ended:
        raise pytest.UsageError(f"a conftest.py ended the run as it was loaded: {ended!r}") from None
