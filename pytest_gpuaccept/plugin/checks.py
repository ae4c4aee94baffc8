"""Turns the way each test ended into its entry of the record, and keeps a node that failed out of later stages."""

import inspect
import typing
from collections.abc import Generator

import msgspec
import pytest

from pytest_gpuaccept.bench.bench import Bench, SoFar
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.secrets import redact, secret_values
from pytest_gpuaccept.core.text import brief, printable
from pytest_gpuaccept.judge.check_builder import CheckBuilder
from pytest_gpuaccept.judge.finding import NO_LIMITS, Finding, Stop, error, failed, skipped, warning
from pytest_gpuaccept.judge.waivers import unambiguous, waived
from pytest_gpuaccept.plugin.collection import Collection, component_of, is_shipped
from pytest_gpuaccept.plugin.fixtures import CHECK_BUILDER
from pytest_gpuaccept.plugin.run_options import RunOptions
from pytest_gpuaccept.plugin.secrecy import scrub_report
from pytest_gpuaccept.plugin.shared_state import Interim, SharedState
from pytest_gpuaccept.record.model import Cause, Check
from pytest_gpuaccept.record.scrub import scrub_check
from pytest_gpuaccept.rules import advice, pod
from pytest_gpuaccept.runs.run import XFAIL


def _marked_cause(item: pytest.Item) -> Cause | None:
    marker = item.get_closest_marker("cause")
    named: Cause | None = "image" if item.get_closest_marker("software") else None
    if marker and marker.args:
        named = marker.args[0]
    return named if named in typing.get_args(Cause) and not is_shipped(item.path) else None


def _of_exception(item: pytest.Item, phase: str, raised: BaseException, said: str) -> Finding:
    timed_out = isinstance(raised, pytest.fail.Exception) and said.startswith("Timeout")  # By pytest-timeout.
    asserted = phase == "call" and isinstance(raised, AssertionError | pytest.fail.Exception)
    if asserted and not timed_out and not is_shipped(item.path):
        return failed("hardware" if component_of(item) else "setup", said or "An assertion failed.")
    message = f"The check itself broke in its {phase}: {type(raised).__name__}: {said}"
    return error("setup", message, "Read the traceback in the evidence.")


class Checks:
    def __init__(
        self, config: pytest.Config, bench: Bench, collection: Collection, shared: SharedState, run_options: RunOptions
    ) -> None:
        self.bench, self.collection, self.shared, self.run_options = bench, collection, shared, run_options
        # An xdist worker has none. The controller then finds what is new within a second.
        self._controller = config.pluginmanager.get_plugin("gpuaccept-controller")
        self._items: dict[str, pytest.Item] = {}  # Those that are to run, by the id of their check.
        self.secrets = secret_values()  # The checks of a site may bring more.
        self.strict = config.option.gpuaccept_strict
        self.required = {*bench.plan.declared.require, *bench.sku.declared.require}
        if config.option.gpuaccept_dcgm_level:
            self.required.add("dcgm")

    def _waived(self, check: Check) -> Check:
        waivers = unambiguous(self.run_options.waivers, self.collection.ids.values())
        return waived(check, waivers, printable(self.bench.node.hostname), self.run_options.day)

    def _builder(self, item: pytest.Item) -> CheckBuilder:
        docstring = inspect.getdoc(item.function) if hasattr(item, "function") else None
        title, _, action = (docstring or "").partition("\n\n")
        part = component_of(item)
        name, label = (part.name, part.label) if part else ("node", "")
        return CheckBuilder(
            self.collection.ids[item],
            name,
            brief(title),
            brief(action),
            label,
            strict=self.strict,
            required=self.required,
            fail_on_warnings=self.bench.plan.declared.fail_on_warnings,
            cause=_marked_cause(item),
        )

    def _check(self, item: pytest.Item, builder: CheckBuilder) -> Check:
        check = builder.check()
        if is_shipped(item.path):
            check.action = advice.fitted(check, self.bench.node, component_of(item))
            if self.bench.node.image.in_pod:
                pod.fit(check, self.bench.node, own_dcgm=not self.bench.dcgm_host)
        check = self._waived(check)
        scrub_check(check, self.secrets if is_shipped(item.path) else secret_values())
        return check

    def _keep_interim(self, so_far: SoFar) -> None:
        checks = []
        for check_id, findings in so_far.findings.items():
            if item := self._items.get(check_id):
                builder = self._builder(item)
                builder.measurements += so_far.measurements.get(check_id, ())
                for found in findings:
                    builder.add(found)
                checks.append(self._check(item, builder))
        self.shared.interim.write(Interim(checks, so_far.burn_in))
        if (
            self._controller and not so_far.burn_in.progress.done_s
        ):  # The first load is as likely as any to trip a fuse.
            self._controller.catch_up()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = {self.collection.ids[item]: item for item in session.items}
        self.bench.selected_checks, self.bench.keep_interim = frozenset(self._items), self._keep_interim
        self.shared.loads.write(sorted(self.bench.selected_loads - {"torch"}))  # Starting torch loads nothing.

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        item.stash[CHECK_BUILDER] = self._builder(item)
        item.stash[CHECK_BUILDER].is_waived = lambda check: bool(self._waived(check).waiver)
        if (marker := item.get_closest_marker("cause")) and not _marked_cause(item) and not is_shipped(item.path):
            raise ValueError(f"the marker cause takes one of {', '.join(typing.get_args(Cause))}, not {marker.args}")
        return (yield)

    def _of_skip(self, item: pytest.Item, report: pytest.TestReport, said: str) -> Finding:
        if is_shipped(item.path):
            message = f"Something other than the plan skipped this check: {said}"
            return error("setup", message, "Remove that marker or plugin.", Fault("skipped"))
        if hasattr(report, "wasxfail"):
            message, fault = f"It is expected to fail (xfail). {said}", Fault(XFAIL, detail=self.collection.ids[item])
            return warning("setup", message, "Fix it, and remove the marker.", fault)
        if self.strict:
            return error("setup", f"Skipped, but a strict run requires every check: {said}")
        return skipped(said)

    def _ending(self, item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport) -> Finding | None:
        """What the way in which a phase ended adds."""
        raised = call.excinfo.value if call.excinfo else None
        if isinstance(raised, Stop):
            return raised.finding
        if report.passed:
            return None
        said = brief(redact(str(getattr(raised, "msg", raised) or "")), 1000)
        if report.skipped:
            return self._of_skip(item, report, said)
        if not report.failed:
            return None
        builder = item.stash[CHECK_BUILDER]
        builder.evidence.append(self.bench.folder.keep(f"{builder.id}.traceback.txt", report.longreprtext))
        if raised is None:  # As when a strict xfail passes.
            return error("setup", f"pytest failed it: {brief(report.longreprtext)}", "Fix the check, or its markers.")
        return _of_exception(item, call.when, raised, said)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        scrub_report(report)
        if call.excinfo is None and call.when != "call":
            return report
        builder = item.stash[CHECK_BUILDER]
        if ending := self._ending(item, call, report):
            builder.add(ending)
        check = self._check(item, builder)
        check.duration_s = round(call.duration, 3)
        report.gpuaccept = msgspec.json.encode(check).decode()  # type: ignore[attr-defined]
        if check.is_bad:
            vars(report).pop("wasxfail", None)
            own_traceback = call.excinfo is not None and not isinstance(call.excinfo.value, Stop) and report.failed
            report.outcome = "failed"
            report.longrepr = report.longrepr if own_traceback else f"{check.id}: {check.message}\nNext: {check.action}"
        elif check.outcome == "skipped" or (call.excinfo and call.when == "setup"):
            report.outcome, report.longrepr = ("skipped", (str(item.path), (item.location[1] or 0) + 1, check.message))
        elif not report.skipped:
            report.outcome, report.longrepr = "passed", None
        return report


class Staging:
    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._running: int | None = None
        self._first_bad: tuple[int, Check] | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._running = self._collection.stage_of(item)
        if self._running and self._first_bad and self._first_bad[0] < self._running:
            check = self._first_bad[1]
            message = f"The node stays out of stage {self._running}, since it did not pass {check.id}."
            found = error(check.cause or "setup", message, "Fix that, and run again.", check.fault or Fault(check.id))
            raise Stop(found, blocked=True)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and self._running is not None and not self._first_bad and hasattr(report, "gpuaccept"):
            check = msgspec.json.decode(report.gpuaccept, type=Check)
            if check.fault != NO_LIMITS:  # The node is not at fault, and limits are drafted from a whole run.
                self._first_bad = self._running, check
