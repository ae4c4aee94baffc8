"""One writer at a time for a folder of results."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.folder import LOCK

_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK


def _open(lock: Path) -> int:
    """A file, because NFS locks a folder only against the same machine."""
    try:
        return os.open(lock, os.O_RDWR | os.O_CREAT | _SAFELY, 0o666)
    except PermissionError:
        if not lock.exists():
            raise
        return os.open(lock, os.O_RDONLY | _SAFELY)  # It is another user's.


def takes(descriptor: int) -> bool:
    """Whether this process now holds the file. On Lustre that is mounted without locks, everybody does."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def is_held(lock: Path) -> bool:
    try:
        descriptor = os.open(lock, os.O_RDONLY | _SAFELY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def is_being_written(folder: Path) -> bool:
    return is_held(folder / LOCK)


def _take(lock: Path) -> int:
    while True:
        descriptor = _open(lock)
        if not takes(descriptor):
            os.close(descriptor)
            raise BlockingIOError
        with contextlib.suppress(FileNotFoundError):  # Its last holder has removed it meanwhile.
            if os.path.samestat(os.fstat(descriptor), lock.lstat()):
                return descriptor
        os.close(descriptor)


@contextlib.contextmanager
def sole_writer(out: Path | None) -> Iterator[None]:
    """Makes the folder, and holds it. The kernel frees the lock of a run that was killed. None is for a new folder."""
    if out is None:
        yield
        return
    folder = out.expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = _take(folder / LOCK)
    except BlockingIOError:
        raise BadInput(f"another run is writing to {folder}. Wait for it, or name another folder.") from None
    except OSError as error:
        raise BadInput(f"cannot write the results to {folder}: {error.strerror}. Name another folder.") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (folder / LOCK).unlink()
        os.close(descriptor)
