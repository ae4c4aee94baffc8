"""What every launcher offers."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from pytest_gpuaccept.core import children
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import redact
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.fleet.transport.order import MpiOrder, Order, Shell
from pytest_gpuaccept.fleet.transport.wire import Hello

LaunchState = Literal["queued", "running", "ended"]


class Problem(NamedTuple):
    what: str
    fix: str

    @property
    def sentence(self) -> str:
        return f"{self.what.rstrip('.')}."


class Refused(Exception):
    """A scheduler's command failed. Its complaint may quote the user's arguments."""

    def __init__(self, complaint: str) -> None:
        super().__init__(redact(complaint))


class NodeState(NamedTuple):
    """A node, as its scheduler sees it."""

    unusable: Problem | None = None
    reason: str | None = None  # What somebody has noted on it.
    address: str | None = None
    cpus: int = 0
    gpus: int = 0
    taken_out: bool = False
    memory: str | None = None  # In the scheduler's notation.
    shortfall: Problem | None = None  # It can be tested, but not all of it, and so cannot be accepted.


class Launch(Protocol):
    """One started order. Its output goes to files named *.out in its folder."""

    @property
    def job_id(self) -> str | None:
        """Set if it outlives the controller. Its output may then arrive late."""

    def progress(self) -> LaunchState: ...

    def ask_to_end(self) -> None: ...

    def abandon(self) -> None:
        """Use force, and do not wait."""


@dataclass
class Launcher:
    shell: Shell
    site_arguments: tuple[str, ...] = ()
    fanout = 128
    has_mpi = False

    @staticmethod
    def hosts_of_this_job() -> str | None:
        """The default of --hosts."""
        return None

    @property
    def fanout_for_estimate(self) -> int:
        return self.fanout

    def survey(self, hosts: Sequence[str]) -> dict[str, NodeState]:
        """Asks the scheduler, if there is one. Raises Refused."""
        return dict.fromkeys(hosts, NodeState())

    def start(self, hosts: Sequence[str], order: Order | MpiOrder, folder: Path) -> Launch:
        """Raises Refused."""
        raise NotImplementedError

    def adopt(self, job_id: str) -> Launch | None:
        """A job that an earlier controller submitted."""
        return None

    def gpus_of(self, host: str, hello: Hello) -> int:
        return hello.gpus

    def why_not_started(self, host: str) -> Problem | None:
        """What kept the host's latest task from starting, if the launcher knows."""
        return None

    def remove_leftovers(self) -> None:
        """Whatever an earlier controller of this run left behind, other than jobs. Raises Refused."""

    def close(self) -> None:
        """After the last task."""

    def explain(self, host: str, output: str) -> Problem | None:
        """What is wrong with a host whose agent never answered, by the launcher's own output."""
        return None


def require(*programs: str, option: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise BadInput(f"{option} needs {missing[0]}, which is not on the PATH.")


def attempt(*argv: str, script: str = "", cwd: Path | None = None) -> "subprocess.CompletedProcess[str]":
    try:
        return children.run(argv, script.encode(), cwd=cwd)
    except children.NoAnswer as error:
        raise Refused(str(error)) from None


def ask(*argv: str, script: str = "", cwd: Path | None = None) -> str:
    if (done := attempt(*argv, script=script, cwd=cwd)).returncode:
        raise Refused(brief(done.stderr or done.stdout) or f"{argv[0]} exited with {done.returncode}")
    return done.stdout
