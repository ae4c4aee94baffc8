"""Finds and runs the tools that read or load the machine. The simulation stands in for them here."""

import contextlib
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_gpuaccept.core import children
from pytest_gpuaccept.core.text import brief, without_colour
from pytest_gpuaccept.probes.sysroot import Sysroot

_MAX_OUTPUT_BYTES = 32 << 20
AZURES_FOLDERS = ("/opt/nccl-tests/build", "/opt/nvidia/nvbandwidth")  # Of its HPC image.
_MORE_FOLDERS = ("/usr/sbin", "/sbin", "/usr/local/cuda/bin", *AZURES_FOLDERS)
_CANNOT_START = (126, 127)  # The exit codes of a shell, of the dynamic loader, and of our keeper.
_UNLOADABLE = re.compile(r"error while loading shared libraries|symbol lookup error|version `[\w.]+' not found")
# Not "invalid argument", which is also what the kernel and CUDA answer.
_WRONG_USAGE = re.compile(
    r"(unrecogni[sz]ed|unknown) (option|argument)|(invalid|illegal) option|^PARSE ERROR", re.IGNORECASE
)
# The last is what a container's sysfs answers.
_DENIED = re.compile(r"Permission denied|Operation not permitted|insufficient permissions|Read-only file system")


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    deadline_s: float = 20
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    cpus: Sequence[int] = ()  # Where it runs, and so where its memory is.
    grace_s: float = 2  # Between SIGTERM and SIGKILL.
    after_port: int | None = None  # Start once a command before it listens there.
    without: tuple[str, ...] = ()  # It inherits no variable whose name starts with one of these.


@dataclass(frozen=True)
class Completed:
    argv: Sequence[str]
    returncode: int | None  # None if it was stopped at its deadline.
    stdout: str = ""
    stderr: str = ""

    def _line_with(self, pattern: re.Pattern[str]) -> str | None:
        """Such a line comes first, and may be followed by pages of usage."""
        lines = without_colour(f"{self.stderr[:4000]}\n{self.stdout[:4000]}").splitlines()
        return next(filter(pattern.search, lines), None)

    @property
    def lacks_a_library(self) -> bool:
        return self.returncode != 0 and bool(self._line_with(_UNLOADABLE))

    @property
    def cannot_start(self) -> bool:
        return self.returncode in _CANNOT_START or self.lacks_a_library

    @property
    def rejects_options(self) -> bool:
        """Whatever its exit code: nccl-tests then exits with 0."""
        return bool(self._line_with(_WRONG_USAGE))

    @property
    def was_denied(self) -> bool:
        """It started, and this user or this container may not do what it tried."""
        return not self.cannot_start and bool(self._line_with(_DENIED))

    @property
    def complaint(self) -> str:
        how = "did not finish in time, and was stopped" if self.returncode is None else f"exited with {self.returncode}"
        ending = without_colour(self.stderr.strip() or self.stdout)[-400:]
        said = brief(self._line_with(_UNLOADABLE) or self._line_with(_WRONG_USAGE) or ending)
        said = said.replace("`", "'")  # getopt opens a quotation with it, and a page would take that for a command.
        return f"{Path(self.argv[0]).name} {how}" + (f": {said}" if said else "")


class Tools(Protocol):
    def which(self, name: str) -> str | None: ...

    def run(self, *commands: Command, tick: Callable[[], None] | None = None) -> list[Completed]:
        """Run the commands side by side, calling `tick` now and then."""

    def pause(self, seconds: float) -> None:
        """Wait before a tool's next try."""


def _listens(port: int) -> bool:
    pattern = rf":{port:04X} \S+ (0A) "
    return any(Sysroot().search(f"proc/net/{table}", pattern) for table in ("tcp", "tcp6"))


class _Running:
    def __init__(self, command: Command, environ: Mapping[str, str], stack: contextlib.ExitStack) -> None:
        self.command = command
        self.ends = time.monotonic() + command.deadline_s
        self.overdue = False
        self.process: subprocess.Popen[bytes] | None = None
        inherited = {name: value for name, value in environ.items() if not name.startswith(command.without)}
        argv, env = children.kept(command.argv, command.grace_s), {**inherited, "LC_ALL": "C", **command.env}
        try:
            # SIGTERM, because only then does dcgmi stop the load that it started in its daemon.
            self.process = children.spawn(argv, env, subprocess.PIPE, signal.SIGTERM, command.cpus, cwd=command.cwd)
        except OSError as error:
            self.not_started = str(error)
        else:
            stack.callback(children.stop, self.process, command.grace_s + children.KEEPER_S)
            self.stdout = children.Tail(self.process.stdout, _MAX_OUTPUT_BYTES)
            self.stderr = children.Tail(self.process.stderr, _MAX_OUTPUT_BYTES)

    def goes_on(self) -> bool:
        if self.process is None or self.overdue or self.process.poll() is not None:
            return False
        if time.monotonic() > self.ends:
            self.overdue = True
            children.stop(self.process, self.command.grace_s + children.KEEPER_S)
        return not self.overdue

    def completed(self) -> Completed:
        if self.process is None:
            return Completed(self.command.argv, 127, "", self.not_started)
        code = None if self.overdue else self.process.returncode
        return Completed(self.command.argv, code, self.stdout.text(), self.stderr.text())


@dataclass(frozen=True)
class InstalledTools:
    environ: Mapping[str, str]

    def which(self, name: str) -> str | None:
        found = shutil.which(name, path=":".join((self.environ.get("PATH", "/usr/bin:/bin"), *_MORE_FOLDERS)))
        return found and str(Path(found).absolute())

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def run(self, *commands: Command, tick: Callable[[], None] | None = None) -> list[Completed]:
        running: list[_Running] = []
        with contextlib.ExitStack() as stack:
            for command in commands:
                while command.after_port and not _listens(command.after_port) and running[-1].goes_on():
                    time.sleep(0.02)
                running.append(_Running(command, self.environ, stack))
            pause_s = 0.002
            while sum(each.goes_on() for each in running):
                time.sleep(pause_s := min(2 * pause_s, 0.1))
                if tick:
                    tick()
            return [each.completed() for each in running]
