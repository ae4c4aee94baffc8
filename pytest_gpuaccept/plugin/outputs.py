"""Writes the run's files, and makes pytest's own outputs show the record: the terminal, --junitxml and --html."""

import contextlib
import gc
import html
import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import hide, secret_values
from pytest_gpuaccept.plugin.run_options import path_of
from pytest_gpuaccept.plugin.shared_state import Interim
from pytest_gpuaccept.record.folder import JUNIT, REPORT, RUN_FILES, write_named
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.record.verdict import regroup
from pytest_gpuaccept.reports import terminal
from pytest_gpuaccept.reports.certificate import render_certificate, render_page, style, without_indents
from pytest_gpuaccept.reports.prometheus import render_textfile
from pytest_gpuaccept.runs.writing import Publisher, Render

_STATUSES = {
    "warning": ("warned", "w", ("WARNING", {"yellow": True})),
    "not examined": ("not examined", "s", ("NOT EXAMINED", {"yellow": True})),
    "error": ("error", "E", ("ERROR", {"red": True})),
    "failed": ("failed", "F", ("FAILED", {"red": True})),
}
_REPORTS_EVERY_S = 15
_VIEWPORT = '<meta name="viewport" content="width=device-width, initial-scale=1">'
_STAND_IN = re.compile(r'<p id="certificate">[^<]*</p>')


def _hidden(value: Any, secrets: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {key: part if key == "result" else _hidden(part, secrets) for key, part in value.items()}
    if isinstance(value, list):
        return [_hidden(part, secrets) for part in value]
    return hide(value, secrets) if isinstance(value, str) else value


def _without_secrets(table: re.Match[str]) -> str:
    """pytest-html's table is JSON within an attribute. Its script needs the keys, whatever the secrets are."""
    data, secrets = json.loads(html.unescape(table[0])), secret_values()
    data["tests"] = {str(n): _hidden(rows, secrets) for n, rows in enumerate(data["tests"].values())}
    data |= {key: _hidden(data[key], secrets) for key in ("title", "environment") if key in data}
    return html.escape(json.dumps(data, separators=(",", ":")))


def clash(option: str, copy: Path | None, folder: Path, own_files: Iterable[str], same: str = "") -> BadInput | None:
    """If the option names one of the run's own files, other than the one that has the `same` content."""
    for name in own_files:
        if copy and name != same and copy.resolve() == (folder / name).resolve():
            return BadInput(f"{option} would overwrite the run's own {name}. Name another file.")
    return None


class Outputs:
    def __init__(self, config: pytest.Config, publisher: Publisher, check_id_of: Callable[[str], str]) -> None:
        self._config, self._publisher, self._check_id_of = config, publisher, check_id_of
        self.embedded = False  # Whether pytest-html has made a page around the certificate.

    def take_over(self) -> None:
        """The user's --junitxml and --html get the same content as the run's own files."""
        options, publisher = self._config.option, self._publisher
        publisher.junit_copy, options.xmlpath = path_of(getattr(options, "xmlpath", None)), None
        publisher.html_copy = path_of(getattr(options, "htmlpath", None))
        options.htmlpath, options.self_contained_html = str(publisher.folder.path / REPORT), True
        # The verdict says all that pytest's own summary would, once instead of thirty times.
        if getattr(options, "tbstyle", None) == "auto":
            options.tbstyle = "no"
        if getattr(options, "reportchars", None) == "fE":
            options.reportchars = "N"

    def page(self, record: Record, sha256: str) -> bytes:
        """The certificate within pytest-html's page, if that was written. Only now is the record's hash known."""
        if not self.embedded:
            return render_page(record, sha256)
        page = (self._publisher.folder.path / REPORT).read_bytes().decode(errors="replace")
        title = f'<title id="head-title">{html.escape(record.summary)}</title>{_VIEWPORT}'
        page = re.sub(r"<title.*?</title>", lambda _: title, without_indents(page), count=1)
        page = re.sub(r'(?<=data-jsonblob=")[^"]*', _without_secrets, page)
        certificate = f"<style>{style('pytest_html.css')}</style>{render_certificate(record, sha256)}"
        return _STAND_IN.sub(lambda _: certificate, page, count=1).encode(errors="replace")

    def print_verdict(self, unsealed: str | None) -> None:
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line("")
            width = self._config.get_terminal_writer().fullwidth
            record, folder, verbose = (
                self._publisher.record,
                self._publisher.folder.path,
                self._config.option.verbose > 0,
            )
            for line, colour in terminal.summary(record, folder, width, unsealed, verbose=verbose):
                reporter.write_line(line, **({colour: True, "bold": True} if colour else {}))

    def pytest_report_header(self) -> str:
        record = self._publisher.record
        label = f"{record.label} " if record.label else ""
        return f"gpuaccept: {label}{record.node.hostname}, plan {record.plan}, SKU {record.sku.name}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> tuple[str, str, tuple[str, dict[str, bool]]] | None:
        return _STATUSES.get(getattr(report, "gpuaccept_outcome", ""))

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_table_row(self, report: pytest.TestReport, cells: list[str]) -> None:
        """pytest-html puts a test's id into the page as it is."""
        name = html.escape(self._check_id_of(report.nodeid))
        cells[:] = [f'<td class="col-testId">{name}</td>' if "col-testId" in cell[:30] else cell for cell in cells]

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        from pytest_metadata.plugin import metadata_key

        # pytest-html does not escape it, and the record holds what counts.
        self._config.stash.get(metadata_key, {}).clear()
        self.embedded = True
        prefix.append(f'<p id="certificate">{html.escape(self._publisher.record.summary)}</p>')


@dataclass
class ResultFiles:
    publisher: Publisher
    textfile: Path | None
    before_reports: Callable[[], None]
    _unsaved: bool = False
    _interim: Interim = field(default_factory=Interim)
    _reported: float = field(default_factory=time.monotonic)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def drop_clashing_copies(self) -> BadInput | None:
        """If an option names one of the run's own files, no copy is written. Returns the error to raise."""
        publisher, folder = self.publisher, self.publisher.folder.path
        if problem := (
            clash("--junitxml", publisher.junit_copy, folder, RUN_FILES, JUNIT)
            or clash("--html", publisher.html_copy, folder, RUN_FILES, REPORT)
            or clash("--gpuaccept-textfile", self.textfile, folder, RUN_FILES)
        ):
            publisher.junit_copy = publisher.html_copy = self.textfile = None
        return problem

    def save_all(self, exit_code: int | None = None, render: Render = render_page) -> None:
        """With the textfile, which is written as a run starts too, so that an earlier verdict does not linger."""
        self.publisher.save_all(exit_code=exit_code, render=render)
        self._save_textfile()

    def _save_textfile(self) -> None:
        if self.textfile:
            write_named(self.textfile, render_textfile(self.publisher.record))

    def _with_interim(self) -> Record:
        record = self.publisher.record
        done = {check.id for check in record.checks}
        if not (more := [check for check in self._interim.checks if check.id not in done]):
            return replace(record, checks=list(record.checks))
        regroup(record := replace(record, checks=record.checks + more))
        return record

    def _save(self, *, with_reports: bool = False) -> None:
        """A file that cannot be written now is tried again at the end, where it decides the exit code."""
        with self._lock, contextlib.suppress(OSError):
            self._unsaved = False
            if reports_are_due := with_reports or time.monotonic() - self._reported >= _REPORTS_EVERY_S:
                self.before_reports()
            record = self._with_interim()
            if reports_are_due:
                self.publisher.save_all(record)
                self._reported = time.monotonic()
            else:
                self.publisher.save_record(record)

    def on_check(self, check: Check) -> None:
        """Hundreds of checks pass within a second. `catch_up` saves those together."""
        self._unsaved = True
        if check.outcome == "failed" or (check.outcome not in ("passed", "skipped") and not check.consequence_of):
            self._save()

    def catch_up(self, read_interim: Callable[[], Interim]) -> None:
        with self._lock:
            if (interim := read_interim()) != self._interim:
                self._interim, self.publisher.record.burn_in = interim, interim.burn_in
                self._save(with_reports=True)
                gc.collect(1)  # Each page leaves its record in a cycle, and a run seldom searches for those.
            elif self._unsaved:
                self._save()

    def finish(self, exit_code: int | None, render: Render) -> str | None:
        """Returns a note for the user, if some file in the folder was not sealed."""
        try:
            self.publisher.scrub()
            self.save_all(exit_code, render)
            return self.publisher.seal()
        except OSError as error:
            self.publisher.give_up(error, exit_code)
            with contextlib.suppress(OSError):
                self._save_textfile()
            return None
