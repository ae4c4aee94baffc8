"""What a GPU can do by its target, and whether torch is built for it."""

from collections.abc import Collection, Sequence

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.judge.finding import Finding, error, failed, passed
from pytest_gpuaccept.loads.model import Details
from pytest_gpuaccept.rules.error_messages import INSTALL_TORCH, TORCH
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.sku import Sku

MISLEADING = (
    *("HIP_LAUNCH_BLOCKING", "CUDA_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL", "AMD_SERIALIZE_COPY", "AMD_LOG_LEVEL"),
    *("HSA_OVERRIDE_GFX_VERSION", "HSA_CU_MASK", "ROC_GLOBAL_CU_MASK", "PYTORCH_NO_HIP_MEMORY_CACHING"),
    *("HIPBLASLT_ALLOW_TF32", "ROCBLAS_LAYER", "ROCBLAS_CHECK_NUMERICS"),
    "PYTORCH_TUNABLEOP_ENABLED",  # Each GPU would pick its own kernels, and their products would differ.
)
_SEE_COUNTERS = "It can end the work on every GPU. See which GPU health.gpu_counters and the kernel log name."
_NO_GPU = "Check that this user may open /dev/kfd and /dev/dri, and that the driver is new enough for torch's ROCm."
_NO_IPC = "Boot with iommu=pt, and try HSA_ENABLE_IPC_MODE_LEGACY=0. In a container, use --ipc=host."
SYMPTOMS = (
    (
        r"HIP error: (invalid device function|device kernel image is invalid)|hipErrorNoBinaryForGpu"
        r"|Cannot read \S*TensileLibrary",
        failed("image", "", INSTALL_TORCH, TORCH),
    ),
    (
        r"HW Exception by GPU.*reason :ECC|Reason: [DS]RAM ECC failure|HIP error: uncorrectable ECC",
        error("hardware", "", _SEE_COUNTERS, Fault("uncorrectable")),
    ),
)
VAGUE_SYMPTOMS = (
    (r"No HIP GPUs are available|no ROCm-capable device", error("setup", "", _NO_GPU, Fault("no-gpu"))),
    (r"hipIpc(Get|Open)MemHandle failed", error("image", "", _NO_IPC, Fault("ipc"))),
)
_OF_ALL = frozenset({"fp64", "fp32", "fp16", "bf16", "int8"})
_BESIDES = {"gfx908": (), "gfx90a": (), "gfx942": ("tf32", "fp8")}
_GENERIC = {"gfx9-4-generic": ("gfx942", "gfx950")}


def precisions(target: str) -> frozenset[str]:
    """fp4 has another form than the one that the burn-in makes."""
    return _OF_ALL.union(_BESIDES.get(target, ("fp8",)))


def targets(sku: Sku, gpus: Sequence[Gpu]) -> set[str]:
    """Of these GPUs, or else of the SKU's."""
    declared = sku.gpu_model and sku.gpu_model.declared.target
    return {gpu.status.target for gpu in gpus if gpu.status.target} or ({declared} if declared else set())


def install_line(targets: Collection[str]) -> str:
    build = "rocm6.4" if set(targets) <= set(_BESIDES) else "rocm7.0"  # The older one runs on older drivers too.
    return f"Run `pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/{build}`."


def torch_build(build: Details, targets: Collection[str], *, proven: bool) -> Finding:
    version, action = build["torch"], install_line(targets)
    if "rocm" not in build:
        return failed("image", f"torch {version} is built without ROCm.", action, TORCH)
    built_for = [each.partition(":")[0] for each in str(build["architectures"]).replace(";", " ").split()]
    served = {target for each in built_for for target in _GENERIC.get(each, (each,))}
    if built_for and not proven and (lacking := sorted(set(targets) - served)):
        message = f"torch {version} has no code for {some(lacking)}, only {some(built_for)}."
        return failed("image", message, action, TORCH)
    return passed(f"Built for ROCm {build['rocm']}.")
