"""GPUs, nodes and SKUs that are built by hand, for the tables of the rules."""

from functools import cache
from pathlib import Path

import msgspec

from pytest_gpuaccept.core.facts import Driver, GpuStatus, Node, PciDevice
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, load_gpu_model
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.spec.yamlfile import Tree

MIB, GIB = 1 << 20, 1 << 30
H100, H100_NAME = 0x2330, "NVIDIA H100 80GB HBM3"
PASSED, SKIPPED = ("passed", None), ("skipped", None)
FAILED, WARNING = ("failed", "hardware"), ("warning", "hardware")
SETUP_ERROR, SETUP_FAILED, SETUP_WARNING = ("error", "setup"), ("failed", "setup"), ("warning", "setup")
IMAGE_FAILED, IMAGE_WARNING = ("failed", "image"), ("warning", "image")


def address(index):
    return f"0000:{index + 1:02x}:00.0"


@cache
def model_named(name):
    return name and load_gpu_model(GPU_MODELS.files[name])


def status_of(index=0, **readings):
    return GpuStatus(index, **{"pci_address": address(index), "uuid": f"GPU-{index}", "device_id": H100} | readings)


def gpu_with(index=0, model="h100-sxm", **readings):
    return Gpu(index, address(index), status_of(index, **readings), model=model_named(model))


def on_the_bus(index=0, **fields):
    usual = {"vendor": 0x10DE, "device": H100, "class_code": 0x030200, "driver": "nvidia"}
    return PciDevice(address(index), **usual | fields)


def node_with(bus=2, gpus=2, **fields):
    """The devices on the bus and the driver's GPUs, or the number of healthy ones."""
    bus = map(on_the_bus, range(bus)) if isinstance(bus, int) else bus
    gpus = map(status_of, range(gpus)) if isinstance(gpus, int) else gpus
    return Node(**{"driver": Driver(gpus=tuple(gpus)), "pci": tuple(bus)} | fields)


def sku_with(unsourced=(), **sections):
    """Each section is a dict of keys as in a file, with their values already in the base units."""
    usual = SkuFile()
    declared = {name: msgspec.structs.replace(getattr(usual, name), **keys) for name, keys in sections.items()}
    model = model_named(sections.get("gpus", {}).get("model"))
    return Sku(SkuFile("ours", unsourced=tuple(unsourced), **declared), Tree({}, Path("ours.yaml"), 1), model)


def verdict(found):
    return found and (found.outcome, found.cause)


def verdicts(findings):
    return [verdict(found) for found in findings]


def clauses(found):
    """What it tells the contract's table: by key, what was found and whether that meets the SKU."""
    return {each.key: (each.found, each.met) for each in found.clauses}
