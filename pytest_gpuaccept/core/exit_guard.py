"""Keeps other people's code in this process from choosing its exit code."""

import atexit
import contextlib
import ctypes
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import NoReturn

_LIBC = ctypes.CDLL(None)
_ENDINGS = re.compile(r"_exit|_Exit|quick_exit|f?exec[lv][a-z]*")  # C's ways past the handlers.
_guarded: set[int] = set()  # The process, while a guard is open. A forked child has another id.


def _refuse_endings(event: str, arguments: tuple[object, ...]) -> None:
    """Another program in this process's place would choose the exit code."""
    is_ending = event == "os.exec" or (event == "ctypes.dlsym" and _ENDINGS.fullmatch(str(arguments[1])))
    if is_ending and os.getpid() in _guarded:
        raise RuntimeError("an acceptance run's process cannot be ended or replaced. Use subprocess.run.")


@cache
def _listen() -> None:
    """Once, since a hook cannot be taken back."""
    sys.addaudithook(_refuse_endings)


class ExitGuard:
    """Until it is closed, os._exit and C's exit end the process with `code`, whatever they were given.

    Python has no audit event for those two. The other ways out are refused.
    """

    def __init__(self, code: int) -> None:
        self.code = code
        self.has_verdict = False
        self._pid: int | None = os.getpid()
        _listen()
        _guarded.add(self._pid)
        self._exit_now: Callable[[int], NoReturn] = os._exit
        self._stderr: int | None = os.dup(2)  # As it is before pytest captures it.
        vars(os)["_exit"] = self._on_os_exit
        self._handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._on_c_exit)
        if hasattr(_LIBC, "gnu_get_libc_version"):  # musl cannot take a handler back.
            _LIBC["__cxa_atexit"](self._handler, None, self._handler)
        atexit.register(self.close)  # The handler must not be called once Python has shut down.

    def _end(self) -> NoReturn:
        if self._stderr is not None and not self.has_verdict:
            with contextlib.suppress(OSError):
                os.write(self._stderr, b"\ngpuaccept: a check or a plugin ended the process. The run did not finish.\n")
        self._exit_now(self.code)

    def _on_os_exit(self, code: int) -> NoReturn:
        if os.getpid() == self._pid:  # Not in a forked child.
            self._end()
        self._exit_now(code)

    def _on_c_exit(self, _: object) -> None:
        if os.getpid() == self._pid and self._stderr is not None:
            self._end()

    def close(self, *, for_good: bool = True) -> None:
        """Python's own exit goes through C's. Unless `for_good`, os._exit stays guarded, for a site's atexit."""
        atexit.unregister(self.close)
        if (stderr := self._stderr) is not None:
            self._stderr = None
            os.close(stderr)
            _LIBC["__cxa_finalize"](self._handler)
        if for_good:
            self._pid = None
            _guarded.clear()
            vars(os)["_exit"] = self._exit_now
