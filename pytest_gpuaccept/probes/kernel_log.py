"""Finds a source of the kernel log that this user may read."""

import contextlib
import os
from collections.abc import Callable, Iterator

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers.kernel_log import KernelLog, scan_kernel_log
from pytest_gpuaccept.probes.host import is_gvisor
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.probes.tools import Command, Completed, Tools

_MAX_RECORDS = 2_000_000  # A storm can write faster than this reads.


def _records(descriptor: int) -> Iterator[str]:
    for _ in range(_MAX_RECORDS):
        # A broken pipe only means that records were overwritten meanwhile.
        with contextlib.suppress(BrokenPipeError):
            try:
                record = os.read(descriptor, 1 << 16)
            except BlockingIOError:
                return
            if not record:
                return
            yield record.decode(errors="replace").replace("\\x0a", "\n")


def read_kernel_log(
    root: Sysroot, tools: Tools, on_failure: Callable[[Completed], None] | None = None
) -> KernelLog | str:
    """The log since boot, or why it cannot be read. An empty log is an unreadable one."""
    if is_gvisor(root):
        return "gVisor shows a made-up log, and not the host's"
    try:
        descriptor = os.open((root / "dev/kmsg").path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return scan_kernel_log(_records(descriptor), live=True)
        finally:
            os.close(descriptor)
    except (OSError, ParseError) as error:
        reasons = [f"/dev/kmsg: {getattr(error, 'strerror', error)}"]
    for name, *arguments in (("dmesg",), ("journalctl", "--dmesg", "--no-pager", "--quiet")):
        if root.is_this_machine and (path := tools.which(name)):
            [done] = tools.run(Command([path, *arguments], 60))
            if done.returncode == 0:
                with contextlib.suppress(ParseError):
                    return scan_kernel_log([done.stdout], live=True)
            elif on_failure:
                on_failure(done)
            reasons.append(done.complaint if done.returncode != 0 else f"{name} shows nothing")
    return "; ".join(reasons)
