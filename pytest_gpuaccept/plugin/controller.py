"""Calls the parts of a run in order, from its start to its verdict. Under xdist, in the controller alone."""

import contextlib
import os
import signal
from collections.abc import Generator, Iterator
from pathlib import Path

import msgspec
import pytest

from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.signals import handle_stop_signals
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.fleet.transport.order import HOST_VARIABLE
from pytest_gpuaccept.judge.unrecognised import unrecognised
from pytest_gpuaccept.plugin.ids import SHIPPED_PREFIX
from pytest_gpuaccept.plugin.outputs import Outputs, ResultFiles
from pytest_gpuaccept.plugin.own_command import own_command
from pytest_gpuaccept.plugin.process import guard_of
from pytest_gpuaccept.plugin.progress import ProgressPrinter
from pytest_gpuaccept.plugin.pytest_internals import is_maxfail
from pytest_gpuaccept.plugin.recorder import Recorder
from pytest_gpuaccept.plugin.run_options import OptionFiles, RunOptions, path_of
from pytest_gpuaccept.plugin.selection import asks_for_a_listing
from pytest_gpuaccept.plugin.shared_state import SharedState
from pytest_gpuaccept.plugin.watching import RunTelemetry
from pytest_gpuaccept.probes.node import hostname
from pytest_gpuaccept.record.folder import RunFolder
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Check, Record, SkuIdentity
from pytest_gpuaccept.record.verdict import EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_REJECTED, add_check
from pytest_gpuaccept.reports import rerun
from pytest_gpuaccept.runs.node import History
from pytest_gpuaccept.runs.writing import Publisher
from pytest_gpuaccept.spec.choice import NoSku

_INTERRUPTED = "the run did not finish: it was interrupted"


class Controller:
    bench: Bench
    history: History
    telemetry: RunTelemetry
    no_sku: NoSku | None

    def __init__(self, config: pytest.Config, shared: SharedState) -> None:
        self.config, self.shared, options = config, shared, config.option
        self.listing, self.interrupted = asks_for_a_listing(config), False
        simulated = options.gpuaccept_simulate is not None
        name = "simulated" if simulated and not os.environ.get(HOST_VARIABLE) else hostname()
        self.record = Record(node=NodeIdentity(name), simulated=simulated, strict=options.gpuaccept_strict)
        self.record.plan = printable(Path(options.gpuaccept_plan).stem)
        out = shared.folder / "out" if self.listing else options.gpuaccept_out
        self._given, self.run_options = OptionFiles(config, name), RunOptions()
        self.publisher = Publisher(self.record, RunFolder.create(Path(out) if out else None, name), key=self._given.key)
        self.progress = ProgressPrinter()
        config.add_cleanup(self.progress.stop)
        textfile = None if self.listing else path_of(options.gpuaccept_textfile)
        self.files = ResultFiles(self.publisher, textfile, lambda: self.telemetry.update())
        self.recorder = Recorder(self.record, self._on_check)
        self.outputs = Outputs(config, self.publisher, self.recorder.check_id_of)
        if not self.listing:
            self.outputs.take_over()

    def _on_check(self, check: Check) -> None:
        self.files.on_check(check)
        if check.outcome == "failed":
            guard_of(self.config).code = EXIT_REJECTED

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """From here on the files exist, and say that the run did not finish; or why it did not start."""
        problem = self.files.drop_clashing_copies() or self._given.problem
        try:
            self.files.save_all()
        except OSError as error:
            raise BadInput(f"cannot write {error.filename or 'the results'}: {error.strerror}.") from None
        try:
            if problem:
                raise problem
            self.telemetry = RunTelemetry(self.config, self.record)
            yield
        except (BadInput, OSError) as error:
            self.record.unfinished = printable(f"the run did not start: {error}")
            self.files.finish(EXIT_BAD_INPUT, self.outputs.page)
            raise
        except KeyboardInterrupt:
            self.record.unfinished = _INTERRUPTED
            self.files.finish(EXIT_INTERRUPTED, self.outputs.page)
            raise

    def begin(self, bench: Bench, *, recognised: bool, no_sku: NoSku | None) -> None:
        self.bench, self.no_sku = bench, no_sku
        self.recorder.begin(bench, self.config.option, recognised=recognised)
        if no_sku:
            self.record.sku = SkuIdentity(named=True)
            add_check(self.record, unrecognised(no_sku))
        else:
            self.record.command = own_command(self.record, self.config.option, bench.sku, self.publisher.folder.path)
        bench.keep("node.json", bench.node)
        self.publisher.scrub()
        self.publisher.save_sku_and_plan(None if no_sku else bench.sku, bench.plan)
        if not self.listing:
            self.run_options, self.history = self._given.run_options(bench, self.record)
        self.publisher.save_record()

    def catch_up(self) -> None:
        self.files.catch_up(self.shared.interim.read)

    def pytest_sessionstart(self) -> None:
        self.progress.start(self.catch_up)

    def pytest_report_collectionfinish(self) -> str:
        if self.no_sku:
            return f"gpuaccept: {self.no_sku.message}" if self.listing else "gpuaccept: no check runs without a SKU"
        self.recorder.selection = self.shared.selection.read()
        return "\n".join([self.progress.take_estimate(self.recorder.selection), *self._note_unknown_ids()])

    def _note_unknown_ids(self) -> list[str]:
        """To ask for a check that is not there is an error. To leave one out does no harm. Returns lines to print."""
        unknown = self.recorder.selection.unknown_ids
        if wanted := [each for each in unknown if each.is_wanted]:
            message = " ".join(each.message for each in wanted)
            action = " ".join(dict.fromkeys(each.action for each in wanted))
            add_check(self.record, Check("run.selection[node]", "node", "error", "setup", message, action))
        notes = [each.message for each in unknown if not each.is_wanted]
        self.record.notes = list(dict.fromkeys([*self.record.notes, *notes]))  # Each of xdist's workers tells.
        return [f"gpuaccept: {each.message} {each.action}" for each in unknown]

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if not self.recorder.selection.checks:
            self.progress.say(f"\n{self.pytest_report_collectionfinish()}")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if not nodeid.startswith(SHIPPED_PREFIX):  # A site's check could end the process.
            self.catch_up()
        if not self.telemetry.has_begun:
            self.telemetry.begin(self.bench, with_load=bool(self.shared.loads.read()))
        check_id = self.recorder.check_id_of(nodeid)
        self.progress.now_running(check_id)
        self.telemetry.now_running(check_id)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Here, since an xdist worker has no record."""
        if not report.failed or not (encoded := getattr(report, "gpuaccept", None)):
            return
        if not (again := rerun.command(self.record, [msgspec.json.decode(encoded, type=Check)])):
            return
        if add_section := getattr(report.longrepr, "addsection", None):
            add_section("Run again", again)
        else:
            report.longrepr = f"{report.longrepr}\nRun again: {again}"

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = not is_maxfail(excinfo.value)

    def _note_early_end(self, status: int) -> int | None:
        """Returns the exit code, where the verdict does not decide it."""
        if self.interrupted:
            self.record.unfinished = _INTERRUPTED
            return EXIT_INTERRUPTED
        if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            how = pytest.ExitCode(status).name.lower().replace("_", " ")
            self.record.unfinished = f"the run did not finish: pytest ended with a {how}"
            return status
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None, None, None]:
        if self.listing:
            return (yield)
        handle_stop_signals(signal.SIG_IGN)  # A second Ctrl-C must not cost the reports.
        self.progress.stop()
        self.bench.machine.close()
        self.telemetry.finish()
        self.recorder.close(self.bench, self.shared, self.run_options, self.history)
        exit_code = self._note_early_end(exitstatus)
        self.publisher.scrub()
        self.publisher.conclude(exit_code=exit_code)
        try:
            yield
        except OSError:  # pytest-html could not write its page. Ours takes its place, or says what is wrong.
            self.outputs.embedded = False
        finally:
            unsealed = self.files.finish(exit_code, self.outputs.page)
            guard = guard_of(self.config)
            session.exitstatus = guard.code = self.record.exit_code
            guard.has_verdict = True
        return self.outputs.print_verdict(unsealed)
