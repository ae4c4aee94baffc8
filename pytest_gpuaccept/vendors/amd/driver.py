"""The kernel's driver amdgpu: whether it is installed, is loaded and may be used, and lets NICs reach GPU memory."""

import re

from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Image, Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief, some
from pytest_gpuaccept.core.vendor import GPU_READINGS, Vendor
from pytest_gpuaccept.judge.finding import Finding, error, failed, not_examined, passed, skipped, warning, worst
from pytest_gpuaccept.probes.image import ask_versions, versions_in
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.probes.tools import Tools
from pytest_gpuaccept.rules.image import PEER_MEMORY, in_range
from pytest_gpuaccept.rules.parts import DRIVER
from pytest_gpuaccept.spec.sku import Sku

JOIN_THE_GROUP = "Add this user to the groups of /dev/kfd and /dev/dri/renderD*, usually `render` and `video`."
_INSTALL = "Install AMD's amdgpu-dkms in the image."
_MODULE_FOLDERS = ("updates/dkms", "updates", "extra", "extra/amdgpu*", "weak-updates", "kernel/drivers/gpu/drm/amd/*")


def is_installed(root: Sysroot) -> bool:
    """Every distribution's kernel has the module, so that says nothing."""
    return root.files.exists("opt/rocm")


def module_files(root: Sysroot) -> list[str]:
    kernels = (root.files / "lib/modules").path
    return sorted(str(path) for folder in _MODULE_FOLDERS for path in kernels.glob(f"*/{folder}/amdgpu.ko*"))


def read_image(image: Image, root: Sysroot, tools: Tools, vendor: Vendor) -> Image:
    """The kernel's own module has no version."""
    return replace(
        image,
        loaded_module=root.text("sys/module/amdgpu/version"),
        installed_modules=tuple(versions_in(ask_versions(root, tools, "modinfo", vendor), r"^(\d+\.\d+[\d.]*)")),
        module_installed=bool(module_files(root)),
        peer_memory_installed=root.exists("sys/kernel/mm/memory_peers/amdkfd"),
        runtime=root.files.search("opt/rocm/.info/version", r"^(\d+\.\d+[\d.]*)"),
    )


def driver_version(node: Node) -> str | None:
    if node.driver.problem in ("not started", "not loaded"):
        return next(iter(node.image.installed_modules), None)
    return node.driver.version


def driver_problem(node: Node) -> Finding | None:
    problem, detail = node.driver.problem, node.driver.detail
    if problem == "not loaded":
        action = (
            "Run `sudo modprobe amdgpu`, and read its error. Where the kernel's command line blocks it, "
            "the image must load it after the boot."
        )
        return failed("image", f"The amdgpu kernel module is not loaded (kernel {node.image.kernel}).", action, DRIVER)
    if problem == "no device" and node.allocation.device_evidence:
        action = "Give the container /dev/kfd and /dev/dri (Docker: --device /dev/kfd --device /dev/dri)."
        return error("setup", "This job was not given /dev/kfd.", action, DRIVER)
    if problem == "no device":
        return failed(
            "image", "amdgpu is loaded, but there is no /dev/kfd.", f"Read the kernel log. {_INSTALL}", DRIVER
        )
    if problem == "no permission":
        return error("setup", "This user may not open /dev/kfd.", JOIN_THE_GROUP, DRIVER)
    if problem == "broken":
        action = "Read the kernel log, and reboot."
        return error("setup", f"amdgpu's files in sysfs cannot be read: {brief(detail)}.", action, DRIVER)
    return None


def _another_on_disk(version: str, image: Image) -> list[Finding]:
    """ROCm works with several versions of the driver, so it only warns."""
    if not image.installed_modules or version in image.installed_modules:
        return []
    message = f"The loaded module is {version}, but the one on disk is {some(image.installed_modules)}."
    return [
        warning("image", message, "Reboot and run again, to test the driver that will be used.", Fault("stale-module"))
    ]


def driver(node: Node, sku: Sku, *, running: bool) -> Finding:
    if not running and not node.image.module_installed:
        return failed("image", "Not installed: the kernel module amdgpu.", _INSTALL, DRIVER)
    version = driver_version(node)
    if sku.vendor not in (None, node.vendor):
        return skipped("The SKU's driver is that of another vendor.")
    if version:
        return worst([in_range(sku, "driver", "driver", version), *_another_on_disk(version, node.image)])
    if sku.declared.software.driver:
        message = "the SKU limits the driver's version, but amdgpu gives none, as the kernel's own does not."
        return not_examined(GPU_READINGS, message, _INSTALL, DRIVER)
    return passed("amdgpu gives no version, as the kernel's own does not.")


def has_peer_client(node: Node) -> bool:
    """AMD's own build of the driver brings one, with no module of its own."""
    return node.image.peer_memory_installed or driver_version(node) is not None


def peer_memory(node: Node, *, running: bool) -> Finding:
    if has_peer_client(node):
        return passed("AMD's driver has a client for peer memory.")
    kernel = node.image.kernel if running else node.image.newest_kernel or ""
    if tuple(map(int, re.findall(r"\d+", kernel)[:2])) >= (5, 12):
        return passed("dma-buf is available, on Linux 5.12 or later.")
    message = "Neither peer memory nor dma-buf is there, so NICs cannot reach GPU memory."
    return failed("image", message, f"{_INSTALL} Or use Linux 5.12 or later.", PEER_MEMORY)
