"""The installed software, from files alone: none of this starts the driver."""

import re
from collections.abc import Mapping
from pathlib import Path

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Image
from pytest_gpuaccept.parsers import first
from pytest_gpuaccept.parsers.nccl_log import parse_settings, parse_topology_gpus
from pytest_gpuaccept.probes.processes import pids
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.probes.tools import Command, Completed, Tools

IMAGE_VARIABLE = "GPUACCEPT_IMAGE"
_VERSION = r"(\d{3}\.\d+(?:\.\d+)?)"
_LIBRARY_FOLDERS = (
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib64",
    "usr/lib",
    "usr/local/nvidia/lib64",
)
_MODULE_FOLDERS = ("updates/dkms", "updates", "extra", "extra/*", "extra/*/*/*", "weak-updates", "kernel/nvidia*")
_MORE_MODULE_FOLDERS = ("kernel/drivers/video", "kernel/drivers/video/nvidia")
_HIDING_ARGUMENTS = r"(?<!\S)(?:nosmt|mitigations=auto,nosmt|numa=|mem=|maxcpus=|nr_cpus=)\S*"
_VERSION_OPTIONS = {"nv-fabricmanager": "--version", "ofed_info": "-s"}
_SECRET = re.compile("TOKEN|SECRET|PASSWORD|CREDENTIAL")


def _library_version(files: Sysroot, name: str, environ: Mapping[str, str], wanted: str | None = None) -> str | None:
    """CUDA's compatibility package is newer than the driver by design, so `wanted` counts if it lies beside it."""
    custom = [path for path in environ.get("LD_LIBRARY_PATH", "").split(":") if path and "compat" not in path]
    for folder in (*custom, *_LIBRARY_FOLDERS):
        if wanted and files.exists(f"{folder}/{name}.so.{wanted}"):
            return wanted
        link = (files / f"{folder}/{name}.so.1").path
        if files.exists(f"{folder}/{name}.so.1") and (version := first(rf"\.so\.{_VERSION}$", link.resolve().name)):
            return version
        if versions := files.names(folder, rf"{re.escape(name)}\.so\.{_VERSION}"):
            return first(_VERSION, versions[-1])
    return None


def _module_files(files: Sysroot, name: str) -> list[Path]:
    folders = (*_MODULE_FOLDERS, *_MORE_MODULE_FOLDERS)
    return sorted(path for folder in folders for path in (files / "lib/modules").path.glob(f"*/{folder}/{name}.ko*"))


def ask_versions(root: Sysroot, tools: Tools, tool: str) -> list[Completed]:
    """modinfo is asked of every installed kernel's module: a builder seldom runs the image's own."""
    if not (path := tools.which(tool)):
        return []
    if tool != "modinfo":
        return tools.run(Command([path, _VERSION_OPTIONS[tool]]))
    modules = _module_files(root.files, "nvidia") + _module_files(root.files, "nvidia-current")
    return tools.run(*(Command([path, "-F", "version", str(module)]) for module in modules if module.exists()))


def _versions(root: Sysroot, tools: Tools, tool: str, pattern: str = _VERSION) -> list[str]:
    return sorted({version for done in ask_versions(root, tools, tool) if (version := first(pattern, done.stdout))})


def _nccl_settings(files: Sysroot, environ: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Each setting's value and origin, by NCCL's own precedence."""
    settings: dict[str, tuple[str, str]] = {}
    for file in ("/etc/nccl.conf", environ.get("NCCL_CONF_FILE") or f"{environ.get('HOME', '')}/.nccl.conf"):
        settings |= {key: (value, file) for key, value in parse_settings(files.text(file) or "").items()}
    settings |= {key: (value, "the environment") for key, value in environ.items() if key.startswith("NCCL_")}
    return {key: setting for key, setting in sorted(settings.items()) if not _SECRET.search(key)}


def _topology(files: Sysroot, path: str | None) -> tuple[tuple[str, ...] | None, str | None]:
    if not path:
        return None, None
    if (xml := files.text(str(Path(path).absolute()))) is None:
        return None, "it cannot be read"
    try:
        return parse_topology_gpus(xml), None
    except ParseError as error:
        return None, str(error)


def _memlock_bytes(root: Sysroot) -> float | None:
    limit = root.search("proc/self/limits", r"^Max locked memory\s+(\d+|unlimited)")
    capabilities = int(root.search("proc/self/status", r"^CapEff:\s*([0-9a-f]+)") or "0", 16)
    exempt = capabilities >> 14 & 1  # CAP_IPC_LOCK
    if limit == "unlimited" or exempt:
        return float("inf")
    return None if limit is None else float(limit)


def _shm_bytes(root: Sysroot) -> int | None:
    """None where no size is set, which means half of the memory."""
    mounts = re.findall(r"^\S+ /dev/shm tmpfs (\S+)", root.text("proc/self/mounts") or "", re.MULTILINE)
    size = first(r"\bsize=(\d+)k", mounts[-1]) if mounts else None
    return int(size) * 1024 if size else None


def _newest_kernel(files: Sysroot) -> str | None:
    """A kernel that was removed may leave its folder behind."""
    kernels = [name for name in files.names("lib/modules") if files.exists(f"lib/modules/{name}/modules.dep")]
    return kernels[-1] if kernels else None


def _ofed(root: Sysroot, tools: Tools) -> str | None:
    """A container has no ofed_info, but sees the host's modules. Only OFED's come with mlx_compat."""
    stated = next(iter(_versions(root, tools, "ofed_info", r"-(\d[\w.-]*):?$")), None)
    return stated or (root.text("sys/module/mlx5_core/version") if root.exists("sys/module/mlx_compat") else None)


def _rdma_core(files: Sysroot) -> str | None:
    """libibverbs.so.1.14.50.0 is that of rdma-core 50.0."""
    for folder in _LIBRARY_FOLDERS:
        if names := files.names(folder, r"libibverbs\.so\.1\.\d+\.\d+\.\d+"):
            return names[-1].split(".", 4)[4]
    return None


def read_image(root: Sysroot, tools: Tools, environ: Mapping[str, str]) -> Image:
    files = root.files
    settings = _nccl_settings(files, environ)
    banner = root.text("proc/driver/nvidia/version") or ""
    loaded = first(rf"NVRM.*\s{_VERSION}", banner) or root.text("sys/module/nvidia/version")
    nvml_library = _library_version(files, "libnvidia-ml", environ)
    blocking = [root.text("proc/cmdline")] + [
        files.text(f"{folder}/{name}")
        for folder in ("etc/modprobe.d", "usr/lib/modprobe.d", "lib/modprobe.d")
        for name in files.names(folder, r".*\.conf")
    ]
    return Image(
        files.search("etc/os-release", r'^PRETTY_NAME="?([^"\n]*)') or "unknown",
        root.text("proc/sys/kernel/osrelease") or "unknown",
        tuple(re.findall(_HIDING_ARGUMENTS, root.text("proc/cmdline") or "")),
        loaded,
        tuple(_versions(root, tools, "modinfo")),
        nvml_library,
        _library_version(files, "libcuda", environ, nvml_library),
        next(iter(_versions(root, tools, "nv-fabricmanager")), None),
        any((root.text(f"proc/{pid}/comm") or "").startswith("nv-fabricmanag") for pid in pids(root)),
        frozenset(re.findall(r"^\w+", root.text("proc/modules") or "", re.MULTILINE)),
        "Open Kernel Module" in banner,
        bool(_module_files(files, "nvidia*peermem") or _module_files(files, "nv_peer_mem")),
        any(re.search(r"^[^#\n]*(blacklist[ =]\S*nouveau|nouveau\.modeset=0)", text or "", re.M) for text in blocking),
        _memlock_bytes(root),
        _shm_bytes(root),
        {key: value for key, (value, _) in settings.items()},
        {key: origin for key, (_, origin) in settings.items()},
        *_topology(files, settings.get("NCCL_TOPO_FILE", (None,))[0]),
        newest_kernel=_newest_kernel(files),
        ofed=_ofed(root, tools),
        rdma_core=_rdma_core(files),
        in_pod="KUBERNETES_SERVICE_HOST" in environ,
        container_image=environ.get(IMAGE_VARIABLE),
    )
