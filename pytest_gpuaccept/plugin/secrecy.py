"""Keeps secrets out of pytest's own reports and output, and learns those that only a site's checks hold."""

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Generator
from typing import Any, TextIO

import pytest

from pytest_gpuaccept.core.secrets import HIDDEN, begin_with, holds_a_secret, redact, remember, secret_values
from pytest_gpuaccept.core.secrets.source import secrets_of_source
from pytest_gpuaccept.plugin.collection import is_shipped

_REFUSED = re.compile(r"(?<=unrecognized arguments: ).*")  # No option is known there, so any value may be a secret.
_VALUE = re.compile(r"(?<==)\S+|(?<!\S)[^\s-]\S*")


class _Redacting:
    """A text stream. pytest prints ids, warnings and the arguments that it refuses, and that ends up in CI logs."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        shown = _REFUSED.sub(lambda refused: _VALUE.sub(HIDDEN, refused[0]), text)
        self._stream.write(redact(shown) if len(text) > 1 else text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def guard_the_terminal(config: pytest.Config) -> None:
    """Before pytest captures the output. It lasts, since pytest prints some errors after the run's end."""
    begin_with([str(word) for word in config.invocation_params.args])
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _Redacting):
            setattr(sys, name, _Redacting(stream))


def scrub_report(report: pytest.TestReport | pytest.CollectReport) -> None:
    """Its traceback and captured output go into the evidence, and into pytest-html's table."""
    if not report.sections and not report.failed:
        return
    secrets = secret_values()
    report.sections = [(name, redact(text, secrets)) for name, text in report.sections]
    if report.failed and (clean := redact(text := report.longreprtext, secrets)) != text:
        report.longrepr = clean


class Secrecy:
    """An assert shows a value without the name of its variable. So the variables are looked at first."""

    def __init__(self, config: pytest.Config) -> None:
        remember(vars(config.option))  # They may come from an ini file.
        self._numbers: dict[str, int] = {}
        self._in_site_checks = False

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._in_site_checks = not is_shipped(collector.path)
        if isinstance(collector, pytest.Module) and self._in_site_checks:
            with contextlib.suppress(OSError, SyntaxError, ValueError):  # pytest will say what is wrong with it.
                remember({"password": secrets_of_source(collector.path.read_bytes())})

    def pytest_make_parametrize_id(self, val: object, argname: str) -> str | None:
        """pytest keeps its ids in its cache. The number tells them apart, and is no part of the check's id."""
        if not isinstance(val, str) or not self._in_site_checks:
            return None
        shown = HIDDEN if holds_a_secret(argname, val) else redact(val)
        if shown == val:
            return None
        return shown.replace(HIDDEN, f"{HIDDEN}~{self._numbers.setdefault(val, len(self._numbers))}~", 1)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """After its set-up this also covers what the check goes on to print, or to keep as evidence."""
        if not is_shipped(item.path):
            remember(os.environ.copy())  # A fixture may take a variable back.
            remember(getattr(getattr(item, "module", None), "__dict__", {}))
            remember(getattr(item, "funcargs", None) or {})
            for frame, _ in traceback.walk_tb(call.excinfo.tb if call.excinfo else None):
                remember(dict(frame.f_locals))  # From Python 3.13 on they are no dictionary.
        return (yield)
