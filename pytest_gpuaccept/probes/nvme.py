"""The local NVMe disks' controllers, and their health logs."""

from collections.abc import Iterable, Sequence

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import NvmeController
from pytest_gpuaccept.parsers.nvme import DiskHealth, parse_nvme_cli, parse_smartctl, refusal_in
from pytest_gpuaccept.probes.host import NETWORK_DISKS
from pytest_gpuaccept.probes.identity import unless_placeholder
from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.probes.tools import Command, Completed, Tools

_SMARTCTL = ("--info", "--health", "--attributes", "--device=nvme")
_READERS = {
    "smartctl": (("--json", *_SMARTCTL), parse_smartctl),
    "nvme": (("smart-log", "--output-format=json"), parse_nvme_cli),
}


def read_controllers(root: Sysroot) -> tuple[NvmeController, ...]:
    """A broken disk may keep its controller, and have no block device."""
    found = []
    for name in root.names("sys/class/nvme", r"nvme\d+"):
        disk = root / "sys/class/nvme" / name
        model = disk.text("model")
        if disk.text("transport") in (None, "pcie") and not (model or "").startswith(NETWORK_DISKS):
            found.append(NvmeController(name, model, unless_placeholder(disk.text("serial")), disk.text("state")))
    return tuple(found)


def _health(tool: str, done: Completed) -> DiskHealth:
    """smartctl exits with other than 0 for a sick disk too, so the output decides."""
    try:
        return _READERS[tool][1](done.stdout)
    except ParseError as error:
        return DiskHealth(None, str(error) if done.returncode == 0 else done.complaint, refusal_in(done.stderr))


def _ask(tools: Tools, path: str, arguments: Sequence[str], devices: Iterable[str]) -> list[Completed]:
    return tools.run(*(Command([path, *arguments, device]) for device in devices))


def read_health(root: Sysroot, tools: Tools, names: Sequence[str]) -> dict[str, tuple[DiskHealth, Completed | None]]:
    """Each controller's health, and the tool's run if there was one. All disks are asked at once."""
    tool, path = next(((name, path) for name in _READERS if (path := tools.which(name))), ("", None))
    home = Sysroot() if root.is_this_machine else root
    found: dict[str, tuple[DiskHealth, Completed | None]] = {}
    devices = {}
    for name in names:
        if not home.exists(f"dev/{name}"):
            found[name] = DiskHealth(problem=f"there is no /dev/{name} here"), None
        elif home.is_refused(f"dev/{name}"):
            found[name] = DiskHealth(problem=f"only root may open /dev/{name}"), None
        elif path is None:
            found[name] = DiskHealth(problem="neither smartctl nor nvme-cli is installed"), None
        else:
            devices[name] = str((home / f"dev/{name}").path)
    if path is None:
        return found
    runs = _ask(tools, path, _READERS[tool][0], devices.values())
    if tool == "smartctl" and any(done.rejects_options for done in runs):  # JSON came with 7.0.
        runs = _ask(tools, path, _SMARTCTL, devices.values())
    return found | {name: (_health(tool, done), done) for name, done in zip(devices, runs, strict=True)}
