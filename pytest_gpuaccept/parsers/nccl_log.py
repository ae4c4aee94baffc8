"""NCCL's own log and settings."""

import re
from collections import defaultdict
from collections.abc import Sequence

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief, pci_address
from pytest_gpuaccept.parsers import first, parser

# Of an error in setting up NVLS, only the name of the source file tells that.
_WARNING = re.compile(r"(?:nvls\.cc:\d+ (?:\(\w+\) )?)?NCCL WARN .*|(?<=^# error: ).+", re.MULTILINE)
_HOST = re.compile(r"(?<![\w.-])([\w.-]+):\d+:\d+ \[\d+\] NCCL INFO")


def parse_warnings(log: str) -> tuple[str, ...]:
    """NCCL's WARN lines, each once, and the last error as nccl-tests repeats it."""
    warnings = _WARNING.findall(log)
    if "Proceeding without NVLS" in log:  # Then that has ended nothing.
        warnings = [line for line in warnings if "NVLS" not in line and not line.startswith("nvls.cc")]
    return tuple(dict.fromkeys(map(brief, warnings)))


def _may_choose_nvls(log: str) -> bool:
    """Some releases go on without it if its memory cannot be bound. NCCL_ALGO counts only if it names NVLS alone."""
    algorithms = re.findall(r"NCCL_ALGO set by environment to (\S+)", log)
    return "Proceeding without NVLS" not in log and all(each.upper() == "NVLS" for each in algorithms)


def parse_transports(log: str) -> list[str]:
    """What carried the data, from the `via` lines of NCCL_DEBUG=INFO: P2P, SHM, NET/IB, NET/Socket.

    NVLS has no such line. It is listed where NCCL has set it up and may choose it, as it does on eight GPUs.
    """
    found = set(re.findall(r"NCCL INFO .* via (NET/[^/\n]+|P2P|SHM|COLLNET)", log))
    if re.search(r"NCCL INFO .*(?:NVLS comm|Connected NVLS| [1-9]\d* nvls channels)", log) and _may_choose_nvls(log):
        found.add("NVLS")
    return sorted(name.strip() for name in found)


def used_mnnvl(log: str) -> bool:
    """Whether NVLink carried data between nodes."""
    return "via P2P/MNNVL" in log


def _lacks_gpudirect(lines: Sequence[str]) -> bool:
    said = [line for line in lines if "GPU Direct RDMA" in line and "NET/Socket" not in line]
    disabled = [line for line in said if "Disabled" in line]
    if channels := [line for line in lines if " via NET/" in line and "NET/Socket" not in line]:
        return not any("GDRDMA" in line for line in channels)
    # A healthy node says "Disabled for GPU" of each GPU and NIC that are far apart.
    return len(disabled) == len(said) and any("Disabled for HCA" in line for line in disabled)


def hosts_without_gpudirect(log: str) -> tuple[str, ...]:
    """Those with no channel that uses GPUDirect RDMA. Where channels are not logged: those with no NIC that has it."""
    by_host = defaultdict(list)
    for line in log.splitlines():
        if ("GPU Direct" in line or " via NET/" in line) and (found := _HOST.search(line)):
            by_host[found[1]].append(line)
    return tuple(host for host, lines in by_host.items() if _lacks_gpudirect(lines))


def parse_settings(conf: str) -> dict[str, str]:
    """/etc/nccl.conf."""
    return {key: value.strip() for key, value in re.findall(r"^(NCCL_\w+)=(.*)$", conf, re.MULTILINE)}


@parser("an NCCL topology file")
def parse_topology_gpus(xml: str) -> tuple[str, ...]:
    """The PCI addresses of the GPUs in NCCL_TOPO_FILE. NCCL's own reader is laxer than XML, so this is too."""
    if "<system" not in xml or "</system>" not in xml:
        raise ParseError("it is not an NCCL topology file")
    tags = re.findall(r"<pci\b[^>]*>", re.sub(r"<!--.*?-->", "", xml, flags=re.DOTALL))
    return tuple(pci_address(first(r'busid="([^"]*)"', tag) or "") for tag in tags if 'class="0x03' in tag)
