"""The keys of a SKU file, and the mistakes that their types cannot catch."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from pytest_gpuaccept.core.facts import IommuMode, Nic
from pytest_gpuaccept.spec import yamlfile
from pytest_gpuaccept.spec.gpu_model import (
    Generation,
    GpuModelFile,
    Width,
    check_unsourced,
)
from pytest_gpuaccept.spec.hosts import HostList
from pytest_gpuaccept.spec.limits import LimitEntry
from pytest_gpuaccept.spec.values import CpuList, MemorySpeed, NicRate, PciAddress, Percent, Size, VersionRange
from pytest_gpuaccept.spec.versions import VbiosVersion, VendorVersion
from pytest_gpuaccept.spec.yamlfile import Mistake, Mistakes, Tree

Requirement = Literal[
    "all", "dcgm", "kernel-log", "perftest", "nccl-tests", "nvbandwidth", "hpl", "disk", "topology", "nvml",
    "nvcc", "nsys", "mlxlink", "pcie-path", "nvme-health", "bmc", "port-counters",
]  # fmt: skip
AcsMode = Literal["off", "on"]
MAX_GPUS = 128
_ALWAYS_FIRM = (
    "gpus", "gpus.count", "gpus.pci", "nics", "nics.count", "nics.kind", "nics.pci", "nics.names",
    "storage_nics", "storage_nics.count", "storage_nics.kind", "storage_nics.pci", "storage_nics.names",
)  # fmt: skip


class Recognise(Struct, frozen=True, forbid_unknown_fields=True):
    """How a SKU is told from others, offline. `hosts` is for the files in a site's folder."""

    platform: Literal["azure", "aws", "google", "oracle", "dgx"] | None = None
    product: str | None = None
    cpu: str | None = None
    hosts: tuple[HostList, ...] = ()


class Gpus(Struct, frozen=True, forbid_unknown_fields=True):
    """`pci` and `numa` have one entry for each GPU, in the order of their PCI addresses."""

    model: str | None = None
    count: int | None = None
    pci: tuple[PciAddress, ...] = ()
    numa: tuple[int, ...] = ()
    pcie_generation: Generation | None = None
    pcie_width: Width | None = None
    nvlinks: int | None = None
    nvswitch: bool | None = None
    ecc: bool | None = None


class Cpus(Struct, frozen=True, forbid_unknown_fields=True):
    """`count` is in hardware threads; `model` is part of the CPU's name."""

    count: int | None = None
    cores: int | None = None
    sockets: int | None = None
    model: str | None = None


class Memory(Struct, frozen=True, forbid_unknown_fields=True):
    """MemTotal, and by how much it may fall short; the number of DIMMs, and the least speed at which they run."""

    total: Size | None = None
    tolerance: Percent | None = None
    dimms: int | None = None
    speed: MemorySpeed | None = None

    @property
    def tolerance_percent(self) -> float:
        return 3 if self.tolerance is None else self.tolerance


class Numa(Struct, frozen=True, forbid_unknown_fields=True):
    """The nodes that have CPUs, in the order of their ids."""

    count: int | None = None
    cpus: tuple[CpuList, ...] = ()
    distances: tuple[tuple[int, ...], ...] = ()


class Nics(Struct, frozen=True, forbid_unknown_fields=True):
    """The ports of the compute fabric. `rdma` is InfiniBand or RoCE."""

    kind: Literal["infiniband", "roce", "rdma", "efa", "ethernet"] | None = None
    count: int | None = None
    rate: NicRate | None = None
    pci: tuple[PciAddress, ...] = ()
    names: tuple[str, ...] = ()
    numa: tuple[int, ...] = ()


class StorageNics(Struct, frozen=True, forbid_unknown_fields=True):
    """A second group of ports, which no load uses."""

    kind: Literal["infiniband", "roce", "rdma", "ethernet"] | None = None
    count: int | None = None
    rate: NicRate | None = None
    pci: tuple[PciAddress, ...] = ()
    names: tuple[str, ...] = ()
    firmware: tuple[VendorVersion, ...] = ()

    def names_port(self, nic: Nic) -> bool:
        return nic.pci_address in self.pci or not {nic.name, *nic.interfaces}.isdisjoint(self.names)


class Firmware(Struct, frozen=True, forbid_unknown_fields=True):
    """Each is a version, a range, or a list of those. `nic` is for the ports of the compute fabric."""

    vbios: tuple[VbiosVersion, ...] = ()
    nic: tuple[VendorVersion, ...] = ()
    bios: tuple[VendorVersion, ...] = ()
    bmc: tuple[VendorVersion, ...] = ()


class Disks(Struct, frozen=True, forbid_unknown_fields=True):
    """`path` is the folder to which the disk limits apply. `size` is that of every disk, or has an entry for each."""

    nvme: int | None = None
    path: str | None = None
    size: tuple[Size, ...] = ()


class Platform(Struct, frozen=True, forbid_unknown_fields=True):
    """ACS on the bridges between the GPUs and NICs, and the IOMMU modes that are allowed for them."""

    acs: AcsMode | None = None
    iommu: tuple[IommuMode, ...] = ()


class Software(Struct, frozen=True, forbid_unknown_fields=True):
    """Version ranges as pip spells them."""

    driver: VersionRange | None = None
    cuda: VersionRange | None = None
    rocm: VersionRange | None = None
    nccl: VersionRange | None = None
    torch: VersionRange | None = None
    peer_memory: bool = False
    kernel: tuple[VendorVersion, ...] = ()
    ofed: tuple[VendorVersion, ...] = ()
    rdma_core: tuple[VendorVersion, ...] = ()


class SkuFile(Struct, frozen=True, forbid_unknown_fields=True):
    """A node SKU. Whatever it leaves out is not judged, and the certificate says so."""

    name: str = ""
    aliases: tuple[str, ...] = ()
    description: str = ""
    extends: str | None = None
    source: str = ""
    recognise: Recognise = Recognise()
    gpus: Gpus = Gpus()
    cpu: Cpus = Cpus()
    memory: Memory = Memory()
    numa: Numa = Numa()
    nics: Nics = Nics()
    storage_nics: StorageNics = StorageNics()
    disks: Disks = Disks()
    platform: Platform = Platform()
    firmware: Firmware = Firmware()
    software: Software = Software()
    require: tuple[Requirement, ...] = ()
    unsourced: tuple[str, ...] = ()
    limits: dict[str, LimitEntry | None] = {}
    by_scale: dict[str, dict[str, LimitEntry | None]] = {}
    gpu_model: GpuModelFile | None = None  # Stands for the file that `gpus.model` names, in a resolved SKU.
    shipped: dict[str, str] = {}  # In a run's copy: what it inherited from shipped files. See provenance.py.


def _list_mistakes(declared: SkuFile, tree: Tree) -> Iterator[Mistake]:
    lists = {"gpus": ("pci", "numa"), "nics": ("pci", "names", "numa"), "numa": ("cpus", "distances")}
    lists["storage_nics"] = ("pci", "names")
    for section, keys in lists.items():
        part = getattr(declared, section)
        if (part.count or 0) > MAX_GPUS:
            yield Mistake(tree.find(section, "count"), f"{section}.count is above {MAX_GPUS}. Describe one node.")
        for key in keys:
            items = getattr(part, key)
            if items and part.count is None:
                yield Mistake(
                    tree.find(section, key), f"{section}.{key} needs {section}.count. Add 'count: {len(items)}'."
                )
            elif items and len(items) != part.count:
                yield Mistake(
                    tree.find(section, key),
                    f"{section}.{key} has {len(items)} entries, but {section}.count is {part.count} "
                    f"({tree.find(section, 'count').origin}). Make them agree, or write '{key}: []'.",
                )
            if key in ("pci", "names") and len(set(items)) < len(items):
                yield Mistake(tree.find(section, key), f"{section}.{key} lists an entry twice. Remove one.")
    if any(len(row) != len(declared.numa.distances) for row in declared.numa.distances):
        yield Mistake(tree.find("numa", "distances"), "numa.distances is not square. Give each row one entry a node.")
    if declared.nics.count and declared.nics.kind is None:
        yield Mistake(tree.find("nics"), "nics.count needs nics.kind. Add it, such as 'kind: infiniband'.")


def _clause_mistakes(declared: SkuFile, tree: Tree) -> Iterator[Mistake]:
    """A clause that no check could apply would look as if it was met."""
    storage, disks = declared.storage_nics, declared.disks
    if storage not in (StorageNics(), StorageNics(count=0)) and (storage.count is None or storage.kind is None):
        yield Mistake(
            tree.find("storage_nics"), "storage_nics needs a kind and a count, such as {kind: roce, count: 2}."
        )
    if shared := {*storage.pci, *storage.names} & {*declared.nics.pci, *declared.nics.names}:
        yield Mistake(tree.find("storage_nics"), f"{min(shared)} is under nics too. List a port in one group only.")
    if len(disks.size) > 1 and len(disks.size) != disks.nvme:
        yield Mistake(
            tree.find("disks", "size"),
            f"disks.size has {len(disks.size)} entries, but disks.nvme is {disks.nvme or 'not given'}. "
            "Give one size for all disks, or one for each.",
        )
    if declared.firmware.vbios and declared.gpus.count == 0:
        yield Mistake(tree.find("firmware", "vbios"), "this SKU has no GPU. Remove firmware.vbios.")
    for key in ("dimms", "speed"):
        if getattr(declared.memory, key) == 0:
            yield Mistake(tree.find("memory", key), f"memory.{key} is zero. Give it a value, or remove it.")


def declared_in(tree: Tree) -> SkuFile:
    declared = yamlfile.build(tree, SkuFile)
    if mistakes := [*_list_mistakes(declared, tree), *_clause_mistakes(declared, tree)]:
        raise Mistakes(mistakes)
    check_unsourced(declared.unsourced, tree)
    if listing := next((key for key in declared.unsourced if key in _ALWAYS_FIRM), None):
        raise tree.find("unsourced").error(
            f"a part that is missing always fails. If '{listing}' is a guess, leave it out."
        )
    return declared
