"""The controller's hold on a fleet run's folder: its journal, its lock, and requests to end tasks."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept import __version__
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.launchers import LAUNCHERS, launcher_class
from pytest_gpuaccept.fleet.launchers.base import Launcher
from pytest_gpuaccept.fleet.running.private import withheld
from pytest_gpuaccept.fleet.transport.order import Shell
from pytest_gpuaccept.record import locks
from pytest_gpuaccept.record.fleet import JOURNAL
from pytest_gpuaccept.record.folder import REQUEST, write_whole
from pytest_gpuaccept.record.plain_files import require_plain
from pytest_gpuaccept.runs.journal import Journal, Settings

_LOCK_WAIT_S = 1
_LOCK = "fleet-run.lock"  # Always empty, and sealed with the rest. Copies and CI uploads would drop a hidden file.
EVERYTHING = "@all"
Request = Literal["stopped", "dropped"]


def launcher_of(settings: Settings) -> Launcher:
    if settings.via not in LAUNCHERS:
        raise BadInput(f"this release has no launcher '{settings.via}'. Name another with --via.")
    own: dict[str, Any] = {}
    if settings.via == "kubernetes":
        own = {name: getattr(settings, name) for name in ("image", "pod_template", "run_id", "queue_timeout_s")}
    elif settings.image or settings.pod_template:
        raise BadInput("--image and --pod-template need --via kubernetes.")
    shell = Shell(settings.python, tuple(settings.setup))
    return launcher_class(settings.via)(shell, tuple(settings.site_arguments), **own)


def write_journal(journal: Journal, folder: Path) -> None:
    """As it is: for one that was read from a folder."""
    write_whole(folder / JOURNAL, msgspec.json.encode(replace(journal, version=__version__)))


def save_journal(journal: Journal, folder: Path) -> None:
    """That of a run in progress, whose settings may hold secrets."""
    write_journal(replace(journal, settings=withheld(journal.settings)), folder)


def has_controller(folder: Path) -> bool:
    require_plain(folder, [_LOCK])
    return locks.is_held(folder / _LOCK)


@contextlib.contextmanager
def in_control(folder: Path) -> Iterator[None]:
    """One controller at a time. The kernel frees the lock of one that was killed."""
    require_plain(folder, [_LOCK])
    with (folder / _LOCK).open("a+b") as lock:
        until = time.monotonic() + _LOCK_WAIT_S  # `has_controller` holds the lock for a moment too.
        while not locks.takes(lock.fileno()):
            if time.monotonic() > until:
                raise BadInput(f"a fleet run is going on in {folder}. See `gpuaccept fleet status`.")
            time.sleep(0.005)
        take_requests(folder)  # They were meant for an earlier controller.
        yield


def request(folder: Path, task: str, state: Request) -> None:
    with contextlib.suppress(FileExistsError):
        (folder / f"{REQUEST}{task}.{state}").touch(exist_ok=False)  # Never through a link.


def take_requests(folder: Path) -> dict[str, Request]:
    requests: dict[str, Request] = {}
    with contextlib.suppress(OSError):
        for path in list(folder.glob(f"{REQUEST}*")):
            task, _, state = path.name.removeprefix(REQUEST).rpartition(".")
            requests[task] = "dropped" if state == "dropped" else "stopped"
            path.unlink()
    return requests
