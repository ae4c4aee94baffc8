"""Child processes under a deadline. Whatever can hang or abort runs in one."""

import contextlib
import ctypes
import gc
import importlib
import os
import select
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Collection, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from pytest_gpuaccept.core.shipped import PACKAGE

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_LOG_TAIL_BYTES = 1 << 20
_ANSWER_S = 60
# `-c` puts the working folder first on the path, where a stray torch.py would be imported.
_BOOT = (
    "import sys; home = sys.argv[1]; sys.path[:] = [p for p in sys.path if p]; "
    "home in sys.path or sys.path.insert(0, home); "
    "from pytest_gpuaccept.core.children import serve; serve(int(sys.argv[2]))"
)
READY = "ready"
KEEPER_S = 3


class Call(NamedTuple):
    """A function for a worker to run, named as 'module:function'."""

    target: str
    arguments: Mapping[str, Any]


class Failure(NamedTuple):
    """Why a child gave no answer."""

    kind: Literal["hung", "crashed", "killed", "raised", "abandoned"]
    message: str
    exception: str | None = None  # The name of its class, if one was raised.

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        return cls("raised", f"{type(error).__name__}: {error}", type(error).__name__)


class NoAnswer(Exception):
    """A program could not be started, or did not end in time."""


def end_with_parent(death_signal: int) -> None:
    _LIBC.prctl(_PR_SET_PDEATHSIG, death_signal)


def spawn(
    argv: Sequence[str],
    env: Mapping[str, str],
    output: IO[bytes] | int | None,
    death_signal: int = signal.SIGTERM,
    cpus: Sequence[int] = (),
    unblocked: Collection[int] = (),
    **options: Any,
) -> "subprocess.Popen[bytes]":
    """Every child starts here, by default in its own session. The kernel signals it if this process is killed."""
    options = {"stdin": subprocess.DEVNULL, "stderr": output, "start_new_session": True, **options}
    prctl = _LIBC.prctl  # Looked up here: the forked child must not take the loader's lock.
    usable = os.sched_getaffinity(0) & set(cpus)

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, int(death_signal))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, unblocked)
        if usable:
            os.sched_setaffinity(0, usable)

    # Python must copy this whole process to run `prepare`, which is slow for a large one.
    needs_preparing = death_signal or unblocked or usable
    return subprocess.Popen(argv, env=env, stdout=output, preexec_fn=prepare if needs_preparing else None, **options)


def run(
    argv: Sequence[str], stdin: bytes = b"", env: Mapping[str, str] = os.environ, cwd: Path | None = None
) -> "subprocess.CompletedProcess[str]":
    """A short command, without a terminal: it cannot prompt, and Ctrl-C does not reach it. Raises NoAnswer."""
    try:
        process = spawn(argv, env, subprocess.PIPE, stdin=subprocess.PIPE, cwd=cwd)
    except OSError as error:
        raise NoAnswer(f"{argv[0]} cannot be run: {error.strerror}") from None
    with process:
        try:
            stdout, stderr = (each.decode(errors="replace") for each in process.communicate(stdin, _ANSWER_S))
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"{argv[0]} gave no answer within {_ANSWER_S} s") from None
        finally:
            stop(process)
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)


def stop(process: "subprocess.Popen[bytes]", grace_s: float = 0) -> None:
    """End a child and its group. One that is stuck in a driver cannot be killed, and is left."""
    if process.poll() is not None:
        return
    try:
        if grace_s:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(grace_s)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)


def kill_leftovers(process: "subprocess.Popen[bytes]") -> None:
    """What remains in the group of a child that has ended. Its id may since have gone to somebody else's process."""
    if process.poll() is not None and not Path(f"/proc/{process.pid}").exists():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def kept(argv: Sequence[str], grace_s: float) -> list[str]:
    """The command line with which nothing that the program starts outlives it. Allow `stop` KEEPER_S more."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("keeper.py")), str(grace_s), *argv]


class Tail:
    """The end of what a child writes to a pipe. A file would let a child that floods it fill the disk."""

    def __init__(self, pipe: IO[bytes] | None, most_bytes: int) -> None:
        self._most_bytes, self._content = most_bytes, bytearray()
        self._reader = threading.Thread(target=self._read, args=(pipe,), name="gpuaccept-tail", daemon=True)
        self._reader.start()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._content += chunk
                del self._content[: -self._most_bytes]

    def text(self) -> str:
        """Once the child has ended. A process that could not be killed may still hold the pipe open."""
        self._reader.join(KEEPER_S)
        return self._content.decode(errors="replace")


def last_words(log: str) -> str:
    """Of a process that crashed. A healthy NCCL "cannot open" its optional plugins, which would pass for the cause."""
    return "\n".join(line for line in log.splitlines() if " NCCL INFO " not in line)[-600:]


class Worker:
    """A Python child that runs one call at a time, and keeps its state between them."""

    def __init__(self, env: Mapping[str, str], log: Path, setup: Call | None = None) -> None:
        self.connection, theirs = Pipe()
        self.id = os.urandom(8).hex()
        self._log = log
        argv = [sys.executable, "-c", _BOOT, str(PACKAGE.parent), str(theirs.fileno())]
        with log.open("ab") as output, theirs:
            self._log_start = output.tell()
            self._process = spawn(argv, env, output, death_signal=0, pass_fds=[theirs.fileno()])  # `serve` sets it.
        self.send(setup)

    @property
    def alive(self) -> bool:
        return not self.connection.closed and self._process.poll() is None

    def send(self, message: object) -> None:
        # A child that has died is reported by the `receive` that follows.
        with contextlib.suppress(OSError):
            self.connection.send(message)

    def receive(self) -> Any:
        """The next answer, or a Failure. Call it once the connection is readable."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self.close()
        code = self._process.returncode or 0
        if code == -signal.SIGKILL:
            return Failure("killed", "its process was killed, as the kernel does when memory runs out")
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        return Failure("crashed", f"its process ended with {how}. {last_words(self.output())}".strip())

    def give_up(self, deadline_s: float) -> Failure:
        self.close()
        return Failure("hung", f"it gave no answer within {deadline_s:.0f} s, and was stopped")

    def call(self, call: Call, deadline_s: float) -> Any:
        self.send(call)
        return self.receive() if self.connection.poll(deadline_s) else self.give_up(deadline_s)

    def output(self) -> str:
        """The end of what the child has printed."""
        with self._log.open("rb") as log:
            log.seek(max(self._log_start, self._log.stat().st_size - _LOG_TAIL_BYTES))
            return log.read().decode(errors="replace")

    def close(self) -> None:
        if not self.connection.closed:
            stop(self._process)
            kill_leftovers(self._process)
        self.connection.close()


_parent: Connection | None = None


def wait_for_the_others() -> None:
    """In a worker: return once every job of the batch has come this far."""
    if _parent is not None:
        _parent.send(READY)
        _parent.recv()


def _run(call: Call) -> Any:
    module, function = call.target.split(":")
    gc.disable()  # Searching for garbage takes a tenth of torch's import.
    try:
        imported = importlib.import_module(module)
    finally:
        gc.enable()
    return getattr(imported, function)(**call.arguments)


def _is_hung_up(descriptor: int) -> bool:
    (watch := select.poll()).register(descriptor, select.POLLHUP)
    return bool(watch.poll(0))


def serve(descriptor: int) -> None:
    """A worker's main loop."""
    global _parent
    end_with_parent(signal.SIGKILL)
    if _is_hung_up(descriptor):  # The parent has died already, and may have left a call that hangs.
        return
    os.set_inheritable(descriptor, False)
    _parent = Connection(descriptor)
    with contextlib.suppress(EOFError):
        if setup := _parent.recv():
            _run(setup)
        while True:
            call = _parent.recv()
            try:
                answer = _run(call)
            except Exception as error:  # noqa: BLE001 - handed to the parent, which never reads it as a pass
                traceback.print_exc()
                answer = Failure.of(error)
            _LIBC.fflush(None)  # NCCL logs through C's buffered stdout.
            _parent.send(answer)
