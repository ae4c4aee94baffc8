"""Whose fault an error message is. Loads and vendors' tools quote the same errors of the GPUs' runtime."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.errors import NoFsdpOnCpus, NoModelLibrary, UnfitModelLibrary
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.core.vendor import vendors
from pytest_gpuaccept.judge.finding import Finding, error, failed

TORCH, SHARED_MEMORY, MEMLOCK, LIBRARY = Fault("torch"), Fault("shm"), Fault("memlock"), Fault("library")
MORE_SHM = "Give /dev/shm at least 1 GiB (Docker: --shm-size=1g or --ipc=host)."
MORE_MEMLOCK = (
    "Set memlock to unlimited in /etc/security/limits.conf (Docker: --ulimit memlock=-1; systemd: "
    "LimitMEMLOCK=infinity)."
)
INSTALL_TORCH = "Install a torch build for this GPU and driver; the check software.torch gives the command."
_INSTALL_MODELS = "Run `pip install 'pytest-gpuaccept[models]'`."
INSTALL_LIBRARY = "Install that library, or correct LD_LIBRARY_PATH."
# Where it is not known whose GPU it is.
FIELD_DIAGNOSTIC = "Have the vendor run the GPU maker's field diagnostic, and replace the GPU if it confirms this."
_MATCH_MODELS = "Install compatible versions. For torch 2.4 or 2.5: `pip install 'transformers<5' 'diffusers<0.36'`."
CAUSE_UNKNOWN = "This does not show the cause. Read the tool's whole output and the kernel log, and run it again."
GPUDIRECT = (
    "Check the set-up of GPUDirect: ACS on the PCIe switches, the IOMMU's mode, and the peer memory module. "
    "It is not the cable."
)
NO_ANSWER = (
    "The other end stopped answering, and this does not show why. See whether its process ended first. On RoCE, "
    "compare both ends' GID index, MTU and flow control. Then read both ports' error counters."
)
_COMPLETION = r"Got completion .*?(?:error |status=(?:\w+\()?)"  # NCCL's words before an ibv_wc_status.

ITS_PART = "?"  # In the fault of a symptom, it stands for the component that shows it.

_OWN_EXCEPTIONS: dict[str | None, Finding] = {
    NoModelLibrary.__name__: error("setup", "", _INSTALL_MODELS, Fault("models-extra")),
    UnfitModelLibrary.__name__: error("setup", "", _MATCH_MODELS, Fault("models-extra")),
    NoFsdpOnCpus.__name__: error("setup", "", "Install torch 2.7 or newer.", Fault("cpu-fsdp")),
}
# The first that matches counts.
_SYMPTOMS = [
    (
        r"no kernel image|driver.{0,40} (too old|insufficient)|not compiled with CUDA|ModuleNotFoundError|"
        r"ImportError|error 80[34]",
        failed("image", "", INSTALL_TORCH, TORCH),
    ),
    (r"shared object file|Cannot open library", failed("image", "", INSTALL_LIBRARY, LIBRARY)),
    (r"uncorrectable ECC|ECC_UNCORRECTABLE", failed("hardware", "", FIELD_DIAGNOSTIC, Fault("memory", ITS_PART))),
    (rf"{_COMPLETION}(?:4|10|11)\b", failed("image", "", GPUDIRECT, Fault("gpudirect"))),
    (rf"{_COMPLETION}12\b", error("setup", "", NO_ANSWER)),
    (r"/dev/shm|shared memory segment", failed("image", "", MORE_SHM, SHARED_MEMORY)),
    (
        r"ibv_reg_mr.*(allocate|failed)|Couldn't allocate MR",
        failed("image", "", f"{MORE_MEMLOCK} GPU memory also needs the peer memory module, or dma-buf.", MEMLOCK),
    ),
    (
        r"out of memory|MemoryError|OutOfMemory|Cannot allocate memory",
        error("setup", "", "Free the memory, or raise the job's limit, and run again."),
    ),
]


def from_template(known: Finding, message: str, component: str) -> Finding:
    if known.fault and known.fault.part == ITS_PART:
        return replace(known, message=message, fault=Fault(known.fault.kind, component))
    return replace(known, message=message)


def recognise(text: str, message: str, component: str = "node") -> Finding | None:
    """The finding for a known error within `text`, with `message` as its text."""
    clear = [symptom for vendor in vendors() for symptom in vendor.symptoms]
    vague = [symptom for vendor in vendors() for symptom in vendor.vague_symptoms]
    for pattern, known in (*clear, *_SYMPTOMS, *vague):
        if re.search(pattern, text, re.IGNORECASE):
            return from_template(known, message, component)
    return None


def is_known(failure: Failure) -> bool:
    return failure.exception in _OWN_EXCEPTIONS or recognise(failure.message, "") is not None


def ends_a_job(warning: str) -> bool:
    """Whether this warning of NCCL's names an error of which the program then tells too little."""
    patterns = ["Got completion", *(pattern for vendor in vendors() for pattern in vendor.fatal_warnings)]
    return any(re.search(pattern, warning) for pattern in patterns)


def telling_warning(warnings: Sequence[str]) -> str | None:
    """Of NCCL's warnings, the one that says most about why a job ended. Those at its start are often harmless."""
    known = [line for line in warnings if recognise(line, "") and "shared object file" not in line]
    return next(iter(known or warnings[-1:]), None)


def _blame(failure: Failure, load: str, component: str, siblings_fine: bool) -> Finding:
    message = f"The {load} load gave no result: {brief(failure.message, 700).rstrip('.')}."
    if failure.kind == "killed":
        return error("setup", message, "Free host memory or raise the job's limit, and run again.")
    if own := _OWN_EXCEPTIONS.get(failure.exception):
        return replace(own, message=message)
    if known := recognise(failure.message, message, component):
        return known
    if siblings_fine:
        action = (
            "Read the load's log in the evidence and the kernel log. Reset the GPU, and run again; "
            "if it recurs, have it examined."
        )
        return error(
            "hardware",
            f"{message} It ran on the others, so this one is suspected faulty.",
            action,
            Fault("load", component),
        )
    return error(
        "setup",
        message,
        "Read the load's log in the evidence and the kernel log, and run again.",
        Fault("load", detail=load),
    )


def of_failure(failure: Failure, load: str, component: str, siblings_fine: bool) -> Finding:
    """A load that gave no result. It points at the part only if the same code ran on its siblings."""
    return replace(_blame(failure, load, component, siblings_fine), no_result=True)
