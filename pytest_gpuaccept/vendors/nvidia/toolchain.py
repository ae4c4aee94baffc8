"""What nvcc, the program that it built, and nsys say about the image."""

import re

from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.facts import Driver
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, error, failed
from pytest_gpuaccept.loads.model import Answer, Result
from pytest_gpuaccept.parsers import first
from pytest_gpuaccept.probes.tools import Completed

TOOLKIT, KERNEL = Fault("toolkit"), "axpb"
# Of cudaError_t: a stub library, an insufficient driver, a call that needs a newer one, no code for this GPU,
# PTX that the driver does not know, a driver mismatch, and a compatibility package that does not suit the GPU.
_TOOLKIT_ERRORS = (34, 35, 36, 209, 222, 803, 804)
_NO_ROOM = "No space left|Disk quota exceeded|Cannot allocate memory"


def release(version_output: str) -> str:
    return first(r"release (\d+\.\d+)", version_output) or "of unknown version"


def architecture(capability: tuple[int, int]) -> str:
    return f"sm_{capability[0]}{capability[1]}"


def failed_build(done: Completed, toolkit: str, wanted: str, listing: str) -> Finding:
    """`listing` is what `nvcc --list-gpu-code` printed."""
    if done.returncode is None or re.search(_NO_ROOM, done.stderr):
        return error("setup", f"{done.complaint}.", "Check that TMPDIR has room, and run again.", TOOLKIT)
    if not re.search(r"Unsupported gpu architecture|not defined for option '?-*gpu-architecture", done.stderr):
        action = "Install the whole CUDA toolkit, and a host compiler that it supports (NVCC_CCBIN names another)."
        return failed(
            "image", f"The CUDA toolkit {toolkit} cannot build a small program: {done.complaint}", action, TOOLKIT
        )
    oldest = min(map(int, re.findall(r"sm_(\d+)", listing)), default=0)
    if int(wanted.removeprefix("sm_")) < oldest:
        message = f"The CUDA toolkit {toolkit} is too new for this GPU: it builds for sm_{oldest} and up, not {wanted}."
        return failed(
            "image", message, "Install an older toolkit. CUDA 12 is the last to build for sm_50 to sm_72.", TOOLKIT
        )
    message = f"The CUDA toolkit {toolkit} is too old for this GPU: it does not know {wanted}."
    return failed("image", message, "Install a newer toolkit, and put its nvcc first on the PATH.", TOOLKIT)


def _major(version: str | None) -> int | None:
    digits = first(r"^(\d+)\.", version or "")
    return int(digits) if digits else None


def cannot_run(done: Completed, toolkit: str, driver: Driver) -> Finding | None:
    """Why the program did not run, if that is no matter of the GPU."""
    if done.returncode in (126, 127) and "Permission denied" in done.stderr:
        action = "Set TMPDIR to a folder that is not mounted noexec."
        return error("setup", f"The program may not be executed: {done.complaint}", action, TOOLKIT)
    if int(first(r"^CUDA error (\d+)", done.stdout) or 0) not in _TOOLKIT_ERRORS:
        return None
    said = done.stdout.strip().partition(", in ")[0]
    if (_major(toolkit) or 0) > (_major(driver.cuda_version) or 99):
        message = (
            f"The CUDA toolkit {toolkit} is too new for driver {driver.version}, which runs CUDA up to "
            f"{driver.cuda_version} ({said})."
        )
        return failed("image", message, f"Upgrade the driver, or install CUDA {driver.cuda_version}.", TOOLKIT)
    message = f"Programs built by the CUDA toolkit {toolkit} do not run on driver {driver.version} ({said})."
    return failed("image", message, "Take stubs/ and compat/ out of LD_LIBRARY_PATH, or reinstall the driver.", TOOLKIT)


def answer_of(done: Completed) -> Answer:
    """The program's ending, as that of any load."""
    if found := re.search(rf"^{KERNEL}: (\d+) of ([1-9]\d*) elements wrong", done.stdout, re.MULTILINE):
        if int(found[1]):
            return Result(wrong=f"{found[1]} of {found[2]} elements of y = a*x + b")
        if done.returncode == 0:
            return Result(details={"elements": int(found[2])})
    return Failure("hung" if done.returncode is None else "raised", done.complaint)
