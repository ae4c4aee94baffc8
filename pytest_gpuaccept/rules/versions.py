"""Firmware, the kernel and the RDMA stack against the versions that the SKU allows."""

from collections.abc import Sequence

from pytest_gpuaccept.core.facts import Image
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.judge.finding import Finding, error, failed, passed
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.versions import VendorVersion

_FLASH = "Have it flashed with a version that the SKU allows."
_OF_PORT = "Only an RDMA device shows it, in /sys/class/infiniband."
# By key of the SKU: what it is called, and what to do if it cannot be read.
_KEYS = {
    "firmware.vbios": ("The VBIOS", "See whether the GPU vendor's own tool shows it."),
    "firmware.nic": ("The NIC's firmware", _OF_PORT),
    "storage_nics.firmware": ("The storage NIC's firmware", _OF_PORT),
    "firmware.bios": ("The BIOS", "Look for it in /sys/class/dmi/id/bios_version."),
    "firmware.bmc": ("The BMC's firmware", "Load the module ipmi_si, or ipmi_ssif on Arm. A VM has no BMC."),
    "software.kernel": ("The kernel", "Run on the node itself, or on an image that holds a kernel."),
    "software.ofed": ("OFED", "Install MLNX_OFED or DOCA-OFED, so that `ofed_info -s` works."),
    "software.rdma_core": ("rdma-core", "Install rdma-core, which brings libibverbs."),
}


def version(sku: Sku, key: str, found: str | None, fault: Fault | None = None) -> Finding:
    """For a key that the SKU declares. What cannot be read never passes."""
    allowed: Sequence[VendorVersion] = sku.value(key)
    (what, unreadable), is_software = _KEYS[key], key.startswith("software.")
    needs = f"{' or '.join(allowed)} ({sku.origin(key)})"
    if not found or found == "unknown":
        return error(
            "image" if is_software else "setup", f"{what} shows no version, needs {needs}.", unreadable, Fault(key)
        )
    if any(each.admits(found) for each in allowed):
        return passed(f"{what} is {brief(found)}.").judging(key, brief(found))
    message = f"{what} is {brief(found)}, needs {needs}."
    if is_software:
        other = failed("image", message, "Install a version that the SKU allows, and reboot.")
    else:
        other = failed("hardware", message, _FLASH, fault)
    return other.unless_unsourced(sku.is_firm(key)).judging(key, brief(found))


def kernel(sku: Sku, image: Image, *, running: bool) -> Finding:
    """A builder seldom runs the image's own kernel. The image will boot its newest."""
    return version(sku, "software.kernel", image.kernel if running else image.newest_kernel)
