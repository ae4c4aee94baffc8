"""Runs the subcommand that the arguments name, and gives its exit code."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from pytest_gpuaccept import __version__
from pytest_gpuaccept.cli import (
    bundle,
    diff,
    faults,
    fleet,
    fleet_control,
    history,
    import_,
    monitor,
    profile,
    repeat,
    sku,
    verify,
)
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import begin_with, redact
from pytest_gpuaccept.core.streams import Outlet
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.record.verdict import EXIT_BAD_INPUT, EXIT_INTERRUPTED


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse's own exit code 2 means "interrupted" here."""
        raise BadInput(f"{message}\n{self.format_usage().strip()}")


def _parsed(parser: _Parser, arguments: list[str]) -> argparse.Namespace:
    """argparse ends a list at the first option, but `import dmesg --sku NAME FILE` goes on after it.

    So does `fleet retest DIR --whole -- ARG`.
    """
    if arguments[:2] == ["fleet", "retest"] and "--" in arguments[3:]:
        end = arguments.index("--", 3)
        options = parser.parse_args(arguments[:end])
        options.pytest_arguments = [*options.pytest_arguments, *arguments[end + 1 :]]
        return options
    options, rest = parser.parse_known_args(arguments)
    if options.subcommand in ("import", "history") and not any(word.startswith("-") for word in rest):
        options.paths += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


def _after_lost_output(options: argparse.Namespace, code: int, error: OSError) -> int:
    """A verdict stands. A command whose whole result is its output has failed."""
    reader_left = isinstance(error, BrokenPipeError)  # As after `| head`.
    if not reader_left:
        print(f"gpuaccept: cannot write the output: {error.strerror}.", file=sys.stderr)
    only_prints = options.subcommand in ("sku", "faults") or options.run is fleet_control.status
    if code or not only_prints:
        return code
    return EXIT_INTERRUPTED if reader_left else EXIT_BAD_INPUT


def dispatch(arguments: Sequence[str] | None, stdout: Outlet | None) -> int:
    parser = _Parser(prog="gpuaccept", description="Companion of `pytest --gpuaccept`, which judges the node itself.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="subcommand")
    for module in (sku, import_, verify, diff, history, bundle, repeat, monitor, profile, fleet, faults):
        module.add_to(commands.add_parser)
    begin_with(typed := list(sys.argv[1:] if arguments is None else arguments))
    try:
        options = _parsed(parser, typed)
        code: int = options.run(options)
        sys.stdout.flush()
    except (BadInput, OSError) as error:
        print(printable(redact(f"gpuaccept: {error}")), file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return _after_lost_output(options, code, stdout.error) if stdout and stdout.error else code
