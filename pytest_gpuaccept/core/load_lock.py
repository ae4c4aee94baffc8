"""Says which parts of a node are under load. Side by side, two loads would each measure a healthy node as slow."""

import contextlib
import errno
import hashlib
import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field

MACHINE_VARIABLE = "_GPUACCEPT_MACHINE"  # This project's tests set it, so that its workers do not wait for each other.


def gpu_parts(uuids: Iterable[str | None]) -> list[str]:
    return [f"gpu {uuid}" for uuid in uuids if uuid]


def node_parts(host: str, uuids: Iterable[str | None]) -> list[str]:
    """The whole node. Its GPUs count too, since another run may know it by another name, or have only some of them."""
    return [*gpu_parts(uuids), f"host {host}"]


@dataclass(eq=False)
class LoadLock:
    """Each part is a name among the kernel's abstract sockets. Nothing listens or connects there.

    Unlike a file, such a name needs no rights, is the same in every job's private /tmp, and ends with its process.
    """

    parts: list[str]
    _held: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def take(self, *, across_exec: bool = False) -> bool:
        """All parts or none, so that two runs never wait for each other."""
        with contextlib.ExitStack() as stack:
            for part in self.parts:
                digest = hashlib.sha256(os.fsencode(f"{os.environ.get(MACHINE_VARIABLE, '')} {part}")).hexdigest()
                try:
                    held = stack.enter_context(socket.socket(socket.AF_UNIX))
                    held.bind(f"\0gpuaccept-loads-{digest}")
                    held.set_inheritable(across_exec)
                except OSError as problem:
                    if problem.errno == errno.EADDRINUSE:  # Where a sandbox forbids sockets, the run goes on.
                        return False
            self._held = stack.pop_all()
        return True

    def release(self) -> None:
        self._held.close()
