"""Whether NVIDIA's driver starts, agrees with itself, and lets NICs reach GPU memory."""

import re

from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief, some
from pytest_gpuaccept.judge.finding import Finding, error, failed, passed, warning, worst
from pytest_gpuaccept.rules.image import PEER_MEMORY, in_range
from pytest_gpuaccept.rules.parts import DRIVER
from pytest_gpuaccept.spec.sku import Sku


def driver_problem(node: Node) -> Finding | None:
    driver = node.driver
    install = "Install the NVIDIA driver in the image, and check that `nvidia-smi` works."
    if driver.problem == "no library":
        return failed("image", "libnvidia-ml.so.1 is not installed.", install, DRIVER)
    if driver.problem == "not loaded":
        action = (
            "Run `sudo modprobe nvidia`, and read its error: "
            "the module must be built for this kernel, and signed under Secure Boot."
        )
        return failed("image", f"The nvidia kernel module is not loaded (kernel {node.image.kernel}).", action, DRIVER)
    if driver.problem == "mismatch":
        message = f"The kernel module is {node.image.loaded_module}, but NVML is {node.image.nvml_library}."
        return failed(
            "image", message, "Reboot if the driver was just upgraded. Otherwise install one version of it.", DRIVER
        )
    if driver.problem == "no permission":
        action = "Give this user access to /dev/nvidia*, usually through the group `video`."
        return error("setup", f"NVML may not open the driver: {driver.detail}.", action, DRIVER)
    if driver.problem == "broken":
        action = "Try `nvidia-smi`, and read the kernel log. In a container, restart it; otherwise reboot."
        return error("setup", f"NVML did not start: {brief(driver.detail)}.", action, DRIVER)
    return None


def driver_version(node: Node) -> str | None:
    image = node.image
    return node.driver.version or image.nvml_library or image.cuda_library or next(iter(image.installed_modules), None)


def driver(node: Node, sku: Sku, *, running: bool) -> Finding:
    """With `running`, NVML has started. Otherwise only installed files are compared."""
    image, version = node.image, driver_version(node)
    parts = {"NVML": image.nvml_library, "libcuda": image.cuda_library}
    if running:
        parts = {"the loaded module": image.loaded_module or version, **parts}
    elif missing := [
        name for name, found in {**parts, "the kernel module": image.installed_modules}.items() if not found
    ]:
        return failed(
            "image", f"Not installed: {', '.join(missing)}.", "Install the NVIDIA driver in the image.", DRIVER
        )
    findings = [in_range(sku, "driver", "driver", version)]
    action = "Install all parts of the driver in the same version, and reboot."
    if len(set(filter(None, parts.values()))) > 1:
        listed = ", ".join(f"{name} {found}" for name, found in parts.items() if found)
        findings.append(failed("image", f"The driver's parts disagree: {listed}.", action, DRIVER))
    elif image.installed_modules and version not in image.installed_modules:
        message = (
            f"The kernel module on disk is {some(image.installed_modules)}, but the rest of the driver is {version}."
        )
        if running:
            message += " It will stop working at the next boot."
        findings.append(failed("image", message, action, DRIVER))
    return worst(findings)


def nouveau(node: Node, *, running: bool) -> Finding:
    action = "Put `blacklist nouveau` in /etc/modprobe.d, rebuild the initramfs, and reboot."
    if any(device.driver == "nouveau" for device in node.gpus_on_bus):
        fault = DRIVER if node.driver.problem else Fault("held-by", detail="nouveau")
        return failed("image", "nouveau holds a GPU, which keeps NVIDIA's driver from it.", action, fault)
    if "nouveau" in node.image.modules:
        return warning("image", "nouveau is loaded, and may take a GPU at the next boot.", action)
    if not running and not node.image.nouveau_blocked:
        return warning("image", "Nothing blocks nouveau, so it may take the GPUs at boot.", action)
    return passed("nouveau is not loaded.")


def has_peer_module(node: Node) -> bool:
    return not node.image.modules.isdisjoint({"nvidia_peermem", "nv_peer_mem"})


def peer_memory(node: Node, *, running: bool) -> Finding:
    image = node.image
    if has_peer_module(node):
        return passed("The peer memory module is loaded.")
    kernel = tuple(map(int, re.findall(r"\d+", image.kernel)[:2]))
    if running and image.open_module and kernel >= (5, 12):
        return passed("dma-buf is available: the open kernel module on Linux 5.12 or later.")
    if not running and image.peer_memory_installed:
        return passed("The peer memory module is installed.")
    action = (
        "Run `sudo modprobe nvidia-peermem` and list it in /etc/modules-load.d; "
        "or use the open kernel module on Linux 5.12 or later."
    )
    return failed(
        "image", "Neither peer memory nor dma-buf is there, so NICs cannot reach GPU memory.", action, PEER_MEMORY
    )
