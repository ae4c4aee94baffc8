"""Ways in which a site's check could pass without having checked anything. pytest itself at most warns of them."""

import functools
import inspect
import sys
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

import pytest

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Stop, error
from pytest_gpuaccept.plugin.collection import is_shipped

_FOR_THREADS_S = 2  # Not for ever: the idle threads of a pool never end.


def _never_ran(why: str) -> Stop:
    return Stop(error("setup", f"The check never ran: {why}.", "Make it a plain function, without async or yield."))


def _require_no_failure(result: Any) -> None:
    if inspect.isgenerator(result) or inspect.isawaitable(result) or inspect.isasyncgen(result):
        raise _never_ran(f"it returned a {type(result).__name__} object")
    plain = result.tolist() if hasattr(result, "tolist") else result  # numpy and torch have a False of their own.
    if plain is False:
        raise AssertionError("The check returned False.")


class _Call:
    """Stands in for a check's function, to see whether it runs and what it returns."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.has_run = False

        def plain(*arguments: Any, **named: Any) -> None:
            _require_no_failure(function(*arguments, **named))

        async def awaited(*arguments: Any, **named: Any) -> None:
            self.has_run = True
            _require_no_failure(await function(*arguments, **named))

        self.is_async = inspect.iscoroutinefunction(function)
        self.stand_in = functools.wraps(function)(awaited if self.is_async else plain)


class SiteChecks:
    def __init__(self) -> None:
        self._other_threads: set[threading.Thread] | None = None  # Those from before the site's first check.
        self._awaited: set[threading.Thread] = set()
        self._raised: list[BaseException] = []
        self._other_hook = threading.excepthook

    def _on_thread_exception(self, caught: threading.ExceptHookArgs) -> None:
        raised = caught.exc_value
        if raised is None or caught.thread in (self._other_threads or ()):
            self._other_hook(caught)
        elif not isinstance(raised, SystemExit) or raised.code:
            self._raised.append(raised)

    def _wait_for_threads(self) -> None:
        until = time.monotonic() + _FOR_THREADS_S
        for thread in set(threading.enumerate()) - (self._other_threads or set()) - self._awaited:
            if not thread.daemon and thread.is_alive():
                thread.join(max(0, until - time.monotonic()))
                self._awaited.add(thread)

    def _watching_threads(self, *, waits: bool = False) -> Generator[None, None, None]:
        """What a thread raises during a phase of a test is raised by that phase."""
        if self._other_threads is None:
            return (yield)
        threading.excepthook = self._on_thread_exception  # Each time, since pytest 8.0 sets its own for each phase.
        try:
            yield
            if waits:
                self._wait_for_threads()
        finally:
            raised, self._raised = self._raised, []
        if raised:
            raise raised[0]
        return None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if not is_shipped(item.path):
            if sys.flags.optimize:
                message = "Python runs with -O or PYTHONOPTIMIZE, which disables the asserts of the site's checks."
                raise Stop(error("setup", message, "Run it without that.", Fault("python-optimize")))
            if inspect.isgeneratorfunction(getattr(item, "obj", None)):
                raise _never_ran("it is a generator")
            self._other_threads = self._other_threads or set(threading.enumerate())
        return (yield from self._watching_threads())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if is_shipped(item.path) or not isinstance(item, pytest.Function):
            return (yield from self._watching_threads())
        function, call = item.obj, _Call(item.obj)
        item.obj = call.stand_in
        try:
            return (yield from self._watching_threads(waits=True))
        finally:
            item.obj = function
            # unittest awaits its own tests.
            if call.is_async and not call.has_run and not hasattr(item.instance, "asyncSetUp"):
                raise _never_ran("it is async, and no plugin awaited it")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        return (yield from self._watching_threads(waits=True))

    def pytest_sessionfinish(self) -> None:
        if threading.excepthook == self._on_thread_exception:
            threading.excepthook = self._other_hook
