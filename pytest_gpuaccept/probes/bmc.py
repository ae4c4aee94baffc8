"""The machine's own BMC, through the kernel's driver. It is only read, and never over the network."""

import re

from pytest_gpuaccept.probes.sysroot import Sysroot
from pytest_gpuaccept.probes.tools import Command, Completed, Tools

_DEADLINE_S = 120  # A BMC answers a few dozen questions a second, and may hold thousands of events.
_DEVICES = ("dev/ipmi0", "dev/ipmi/0", "dev/ipmidev/0")  # Those that ipmitool tries.


def read_bmc_version(root: Sysroot) -> str | None:
    """As ipmitool spells it: the kernel says 1.5 for 1.05. Any user may read it, but the BMC is asked."""
    folder = root / "sys/bus/platform/devices"
    for name in folder.names("", r"ipmi_bmc\..+"):
        if found := re.fullmatch(r"(\d+)\.([0-9a-f]+)", folder.text(f"{name}/firmware_revision") or ""):
            return f"{found[1]}.{found[2].zfill(2)}"
    return None


def list_from_bmc(root: Sysroot, tools: Tools, what: str) -> Completed | str:
    """The run of `ipmitool WHAT elist`, or why there was none."""
    home = Sysroot() if root.is_this_machine else root
    if not (device := next(filter(home.exists, _DEVICES), None)):
        return "there is no /dev/ipmi0 here"
    if home.is_refused(device):  # ipmitool would say that there is no such file.
        return f"only root may open /{device}"
    if not (path := tools.which("ipmitool")):
        return "ipmitool is not installed"
    return tools.run(Command([path, "-I", "open", what, "elist"], _DEADLINE_S))[0]
