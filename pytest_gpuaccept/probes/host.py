"""CPUs, caches, NUMA nodes, memory, disks and the platform."""

import re

from pytest_gpuaccept.core.facts import Cache, Cpu, NumaNode
from pytest_gpuaccept.probes.sysroot import Sysroot

AZURE_ASSET_TAG = "7783-7084-3265-9085-8269-3286-77"
ORACLE_ASSET_TAG = "OracleCloud.com"
GVISOR_VERSION = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # Its made-up kernel gives this in every release.
NETWORK_DISKS = ("Amazon Elastic Block Store", "MSFT NVMe Accelerator", "nvme_card-pd")  # How their models start.


def cpu_model_by_kernel(root: Sysroot) -> str | None:
    return root.search("proc/cpuinfo", r"^(?:model name|cpu)\s*:(.+)")


def _model(root: Sysroot) -> str:
    if model := cpu_model_by_kernel(root):
        return model
    if root != Sysroot():
        return "unknown"
    import cpuinfo  # Takes over a second, so only where the kernel gives no name, as on Arm.

    return str(cpuinfo.get_cpu_info().get("brand_raw") or "unknown")


def _caches(folder: Sysroot, online: tuple[int, ...]) -> tuple[Cache, ...]:
    caches: list[Cache] = []
    covered: set[tuple[str, int]] = set()
    for cpu in online:
        for index in folder.names(f"cpu{cpu}/cache", r"index\d+"):
            if (index, cpu) in covered:
                continue
            entry = folder / f"cpu{cpu}/cache/{index}"
            level = entry.integer("level") or 0
            if level >= 2 and (size := re.fullmatch(r"(\d+)([KM])", entry.text("size") or "")):
                sharing = entry.ranges("shared_cpu_list") or (cpu,)
                covered.update((index, other) for other in sharing)
                caches.append(Cache(level, int(size[1]) << (10 if size[2] == "K" else 20), sharing))
    return tuple(caches)


def read_cpu(root: Sysroot) -> Cpu:
    folder = root / "sys/devices/system/cpu"
    online = folder.ranges("online") or tuple(
        int(name[3:]) for name in folder.names("", r"cpu\d+") if folder.text(f"{name}/online") != "0"
    )
    online = online or tuple(map(int, re.findall(r"^processor\s*: (\d+)", root.text("proc/cpuinfo") or "", re.M)))
    cores = {folder.ranges(f"cpu{cpu}/topology/thread_siblings_list") or (cpu,) for cpu in online}
    packages = {folder.integer(f"cpu{cpu}/topology/physical_package_id") for cpu in online} - {None}
    return Cpu(_model(root), online, len(packages) or None, tuple(sorted(cores)), _caches(folder, online))


def meminfo_bytes(root: Sysroot, key: str, file: str = "proc/meminfo") -> int | None:
    kibibytes = root.search(file, rf"\b{key}:\s+(\d+) kB")
    return None if kibibytes is None else int(kibibytes) * 1024


def read_numa_nodes(root: Sysroot) -> tuple[NumaNode, ...]:
    folder = root / "sys/devices/system/node"
    return tuple(
        NumaNode(
            int(name[4:]),
            folder.ranges(f"{name}/cpulist"),
            meminfo_bytes(folder, "MemTotal", f"{name}/meminfo"),
            tuple(map(int, re.findall(r"\d+", folder.text(f"{name}/distance") or ""))),
            meminfo_bytes(folder, "FilePages", f"{name}/meminfo"),
        )
        for name in folder.names("", r"node\d+")
    )


def read_platform(root: Sysroot) -> tuple[str | None, str | None]:
    """The platform and the product name, from DMI. No metadata service is asked."""
    dmi = root / "sys/class/dmi/id"
    product = dmi.text("product_name")
    if dmi.text("chassis_asset_tag") == AZURE_ASSET_TAG:
        return "azure", product
    if dmi.text("chassis_asset_tag") == ORACLE_ASSET_TAG:
        return "oracle", product
    if "Amazon" in (dmi.text("sys_vendor") or "") or re.fullmatch(r"[a-z][\w-]*\.(\d*xlarge|metal.*)", product or ""):
        return "aws", product
    if product == "Google Compute Engine":
        return "google", product
    return "dgx" if "DGX" in (product or "") else None, product


def is_gvisor(root: Sysroot) -> bool:
    return GVISOR_VERSION in (root.text("proc/version") or "")


def read_edac(root: Sysroot) -> dict[str, int] | None:
    """None where no memory controller reports, as in most virtual machines."""
    folder = root / "sys/devices/system/edac/mc"
    controllers = folder.names("", r"mc\d+")
    totals = {}
    for name, file in (("corrected", "ce_count"), ("uncorrected", "ue_count")):
        counts = [count for mc in controllers if (count := folder.integer(f"{mc}/{file}")) is not None]
        if len(counts) == len(controllers):
            totals[name] = sum(counts)
    return totals if controllers else None


def read_edac_dimms(root: Sysroot, kind: str) -> list[str]:
    """The labels of the DIMMs that have errors of that kind: `ce` or `ue`. Some drivers count by rank."""
    folder = root / "sys/devices/system/edac/mc"
    dimms = [f"{mc}/{name}" for mc in folder.names("", r"mc\d+") for name in folder.names(mc, r"(dimm|rank)\d+")]
    return [folder.text(f"{dimm}/dimm_label") or dimm for dimm in dimms if folder.integer(f"{dimm}/dimm_{kind}_count")]


def read_nvme(root: Sysroot) -> tuple[str, ...] | None:
    """The local NVMe disks. Clouds present their network disks as NVMe too, and those are left out."""
    if not root.exists("sys/block"):
        return None
    models = {disk: root.text(f"sys/block/{disk}/device/model") for disk in root.names("sys/block", r"nvme\d+n\d+")}
    return tuple(disk for disk, model in models.items() if not (model or "").startswith(NETWORK_DISKS))
