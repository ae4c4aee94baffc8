"""How to see a finding again with the vendors' own tools, and nothing of ours."""

import re
import shlex
from collections.abc import Mapping

from pytest_gpuaccept.core.vendor import Vendor
from pytest_gpuaccept.record.identity import GpuIdentity, NodeIdentity
from pytest_gpuaccept.record.model import Check, Record

NCCL_TEST = "{nccl_test} -b {size} -e {size} -c 1"
_NCCL_TESTS = {"allgather": "all_gather", "reducescatter": "reduce_scatter", "broadcast": "broadcast",
               "alltoall": "alltoall"}  # fmt: skip
MPIRUN = "mpirun -np 2 -H {hosts} --bind-to none -x NCCL_DEBUG=INFO"
_PERFTEST = "ib_write_bw -d {nic} -i {port} -F --report_gbits -s 8388608 -D 10"
_FROM_GPU = f"{{nearest}}{_PERFTEST} {{perftest_option}}=0"
_FIO = "fio --name=check --directory={folder} --size=2G --direct=1 --ioengine=libaio --iodepth=16 --unlink=1"
_MLXLINK, _COUNTERS = "sudo mlxlink -d {nic} -c -m", "rdma statistic show link {nic}/{port}"
_WITHOUT_MLXLINK = ("bnxt_re", "ionic")  # How the drivers of other makers name their NICs.
LINK = "sudo lspci -vv{slot}"
KERNEL_LOG = "sudo dmesg -T | grep -E '{log_pattern}|AER|DPC|EDAC|Hardware Error|DMAR|AMD-Vi|mlx5|bnxt|ionic'"
_OF_A_LINK = re.compile(r"fabric\.link\[(.+)\+(.+)\]")

# By the start of a check's id. The first that fits counts: of these, then of the vendor's, and then of `_OTHERWISE`.
_COMMANDS: dict[str, tuple[str, ...]] = {
    r"pcie\.uplinks|health\.pcie_uplinks": ("lspci -tv", "sudo lspci -vv | grep -E '^[0-9a-f]|LnkCap:|LnkSta:'"),
    r"health\.acs": ("lspci -tv", "sudo lspci -vv | grep -E '^[0-9a-f]|ACSCtl:'"),
    r"health\.iommu": ("cat /proc/cmdline", "grep . /sys/kernel/iommu_groups/*/type"),
    r"health\.pcie_nic": (LINK,),
    r"nccl|vendor\.nccl|burn_in\.allreduce": (f"NCCL_DEBUG=INFO {NCCL_TEST} -g {{gpus}}",),
    r"rdma\.allreduce": (f"NCCL_DEBUG=INFO {{over_nics}} {NCCL_TEST} -g {{gpus}}",),
    # Open MPI hands the other node only the variables that -x names.
    r"fabric\.rail\[": (f"{_PERFTEST}  # Here.", f"{_PERFTEST} {{hostname}}  # On a healthy node."),
    r"fabric\.soak_port": ("ibstat {nic}", _MLXLINK),
    r"fabric\.cabling": ("sudo ibnetdiscover -p -C {nic} -P {port}", "lldpctl"),
    r"fabric\.(rail|whole_rail)": (),
    r"fabric\.rack_nics": (f"{MPIRUN} -x NCCL_MNNVL_ENABLE=0 {NCCL_TEST} -g {{gpus}}",),
    r"rdma.*-gpu\]": (f"{_FROM_GPU} &", f"sleep 5; {_FROM_GPU} 127.0.0.1"),
    r"rdma": (f"{_PERFTEST} &", f"sleep 2; {_PERFTEST} 127.0.0.1"),
    r"health\.nvme": ("sudo nvme list", "sudo smartctl -x /dev/{nic}"),
    r"health\.bmc_events": ("sudo ipmitool sel elist",),
    r"health\.bmc_sensors": ("sudo ipmitool sdr elist",),
    r"inventory\.bmc": ("sudo ipmitool mc info",),
    r"inventory\.bios": ("sudo dmidecode -t bios",),
    r"inventory\.storage_nics": ("lspci -nn | grep -Ei 'infiniband|ethernet'", "ip -brief link", "ibstat"),
    r"software\.kernel": ("uname -r",),
    r"software\.(ofed|rdma_core)": ("ofed_info -s", "ls /usr/lib*/libibverbs.so.* /usr/lib/*/libibverbs.so.*"),
    r"\w+\.nic_(present|count|\w+\[node)": ("lspci -nn | grep -Ei 'infiniband|ethernet'", "ibstat"),
    r"inventory\.nic_settings": ("ibv_devinfo -v -d {nic}", "grep -r . /sys/class/infiniband/{nic}/ports/{port}/pkeys"),
    r"cables|\w+\.nic_": ("ibstat {nic}", _MLXLINK),
    r"health\.(xid|kernel_log|nic_log|host_memory)": (KERNEL_LOG,),
    r"stream": ("OMP_PROC_BIND=spread {numactl}stream_c.exe", "sudo dmidecode -t memory"),
    r"latency": ("sudo mlc --latency_matrix",),
    r"disk.*random": (f"{_FIO} --rw=rand{{direction}} --bs=4k", "sudo nvme list"),
    r"disk": (f"{_FIO} --rw={{direction}} --bs=1M", "sudo nvme list"),
    r"inventory\.(nvme|disk)": ("sudo nvme list",),
}
_OTHERWISE: dict[str, tuple[str, ...]] = {
    r"fabric": (f"{MPIRUN}{{mnnvl}} {NCCL_TEST} -g {{gpus}}",),
    r"inventory|host": ("lscpu", "numactl -H", "sudo dmidecode -t memory"),
}


def _ranks_per_node(details: Mapping[str, object]) -> int | None:
    ranks, nodes = details.get("ranks"), details.get("nodes")
    return ranks // nodes if isinstance(ranks, int) and isinstance(nodes, int) and nodes else None


def _showing(vendor: Vendor, uuid: str | None) -> str:
    return "".join(f"{name}={shlex.quote(value)} " for name, value in vendor.showing([uuid]).items()) if uuid else ""


def _present(node: NodeIdentity) -> list[GpuIdentity]:
    return [gpu for gpu in node.gpus if gpu.state == "present"]


def _naming_the_gpu(node: NodeIdentity, gpu: GpuIdentity | None) -> dict[str, str]:
    """By its UUID or address where the tool allows: its number shifts when another is lost."""
    vendor, words = node.vendor, {"visible": "", "only": "", "number": ""}
    if gpu is None:
        return words
    words["visible"] = _showing(vendor, gpu.uuid)
    if handle := vendor.handle(gpu.uuid, gpu.pci_address):
        words["only"] = f" {vendor.gpu_option} {shlex.quote(handle)}"
    if _present(node) == list(node.gpus):
        words["number"] = f" {vendor.gpu_option} {node.gpus.index(gpu)}"
    return words


def _words_of_part(node: NodeIdentity, component: str) -> dict[str, str]:
    gpu = next((gpu for gpu in node.gpus if gpu.name == component), None)
    nic = next((nic for nic in node.nics if nic.name == component), None)
    address = (gpu and gpu.pci_address) or (nic and nic.pci_address)
    numa = re.fullmatch(r"numa(\d+)", component)
    device, _, port = component.partition(":")
    return {
        **_naming_the_gpu(node, gpu),
        "slot": f" -s {shlex.quote(address)}" if address else "",
        "nic": shlex.quote(device),
        "port": shlex.quote(port or "1"),
        "numactl": f"numactl -N {numa[1]} -m {numa[1]} " if numa else "",
    }


def _words_of_node(node: NodeIdentity) -> dict[str, str]:
    vendor = node.vendor
    return {
        "perftest_option": vendor.perftest_option,
        "over_nics": " ".join(("NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=1", *vendor.links_off)),
        "model": shlex.quote(next((each.model.split()[-1] for each in node.gpus if each.model), "MODEL")),
        "log_pattern": vendor.log_pattern,
        "hostname": shlex.quote(node.hostname),
        "mnnvl": " -x NCCL_MNNVL_ENABLE=0" if node.rack else "",  # As the pairs ran.
    }


def _words_of_load(node: NodeIdentity, check: Check) -> dict[str, str]:
    details = {key: each for entry in check.measurements for key, each in entry.details.items()}
    nearest = next((gpu.uuid for gpu in node.gpus if gpu.name == details.get("gpu")), None)
    link = _OF_A_LINK.fullmatch(check.id)
    collective = next((program for name, program in _NCCL_TESTS.items() if name in check.id), "all_reduce")
    return {
        "nearest": _showing(node.vendor, nearest),
        "hosts": shlex.quote(",".join(link.groups() if link else (node.hostname, "OTHER_NODE"))),
        "gpus": str(len(_present(node)) or _ranks_per_node(details) or "GPUS_PER_NODE"),
        "nccl_test": f"{collective}_perf",
        "size": shlex.quote(str(details.get("size_bytes", 1 << 30))),
        "folder": shlex.quote(str(details.get("folder", "."))),
        "direction": "write" if "write" in check.id else "read",
    }


def _templates(vendor: Vendor, check: Check) -> tuple[str, ...]:
    rows = (*_COMMANDS.items(), *vendor.commands.items(), *_OTHERWISE.items())
    templates = next((own for start, own in rows if re.match(start, check.id)), ())
    if check.component.startswith(_WITHOUT_MLXLINK):
        return tuple(_COUNTERS if template == _MLXLINK else template for template in templates)
    return templates


def commands(record: Record, check: Check) -> list[str]:
    node = record.node
    words = _words_of_node(node) | _words_of_part(node, check.component) | _words_of_load(node, check)
    lines = [template.format(**words) for template in _templates(node.vendor, check)]
    if node.gpus or _OF_A_LINK.fullmatch(check.id):
        return lines
    return [line for line in lines if not re.search(f"{node.vendor.programs}|_perf ", line)]
