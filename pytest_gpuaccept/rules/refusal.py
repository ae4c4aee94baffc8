"""A tool that is installed and gives no result. That is a fault of the image or of our command, not an absence."""

from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, not_examined, not_required
from pytest_gpuaccept.probes.tools import Completed
from pytest_gpuaccept.rules.error_messages import INSTALL_LIBRARY, LIBRARY

AS_ROOT = "Run as root, on the host or in a privileged container."


def announced(found: Finding, complaint: str) -> Finding:
    """With the tool's own words beside the verdict. Not if those words have shown a fault of the hardware."""
    if found.cause == "hardware":
        return found
    return replace(found, note=f"An installed tool gave no result: {complaint.rstrip('.')}.")


def unusable(name: str) -> Fault:
    """The fault of a tool that does not start or does not take our options, on whichever part it is tried."""
    return Fault("unusable", detail=name)


def next_step(done: Completed) -> str:
    name = Path(done.argv[0]).name
    if done.lacks_a_library and "libmpi" in done.stderr:
        return "Load the module of the MPI that it was built with, and no other. On Azure: `module load mpi/hpcx`."
    if done.lacks_a_library:
        return INSTALL_LIBRARY
    if done.cannot_start:
        return f"Reinstall {name}: {done.argv[0]} does not start."
    if done.rejects_options:
        return f"Install a current {name}. If it is current, report this as a bug of gpuaccept."
    return f"Run `{' '.join(done.argv)}` by hand. If that works, report this as a bug of gpuaccept."


def refused(needs: str, done: Completed, problem: str | None = None) -> Finding:
    """Of a tool that only reads. It warns, and a strict run or a requirement makes it an error.

    `problem` is the reason, where the tool's output gives a better one than its last words.
    """
    name = Path(done.argv[0]).name
    complaint = f"{name}: {problem}" if problem else done.complaint
    if done.was_denied:
        return not_required(needs, f"{complaint.rstrip('.')}.", AS_ROOT)
    fault = LIBRARY if done.lacks_a_library else Fault("tool", detail=name)
    found = not_examined(needs, f"{complaint.rstrip('.')}.", next_step(done), fault)
    return announced(replace(found, cause="image" if done.cannot_start else "setup"), complaint)
