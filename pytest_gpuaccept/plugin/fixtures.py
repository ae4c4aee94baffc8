"""The fixtures. Those in docs/guides/own-checks.md are public; the rest serve the shipped suites."""

from dataclasses import dataclass
from typing import TypeVar

import pytest

from pytest_gpuaccept.bench.accept import Accept
from pytest_gpuaccept.bench.bench import Bench, Device, result_or_finding
from pytest_gpuaccept.bench.identity import node_identity
from pytest_gpuaccept.core.facts import Cpu, Nic, Node, NumaNode, NvmeController
from pytest_gpuaccept.judge.check_builder import CheckBuilder
from pytest_gpuaccept.judge.finding import Stop, skipped
from pytest_gpuaccept.plugin.collection import component_of, marker_options
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.rules import host
from pytest_gpuaccept.rules.parts import Gpu, NumaSlot, Port, withheld
from pytest_gpuaccept.spec.sku import Sku

T = TypeVar("T")
BENCH = pytest.StashKey[Bench]()
CHECK_BUILDER = pytest.StashKey[CheckBuilder]()


@dataclass(frozen=True)
class Locality:
    """A NUMA node, and what is attached to it."""

    numa_node: NumaNode
    gpus: tuple[Gpu, ...]
    nics: tuple[Nic, ...]


def _some(part: T | None, kind: str) -> T:
    if part is None:
        raise Stop(skipped(f"This node has no {kind}."))
    return part


@pytest.fixture
def accept(gpuaccept_bench: Bench, request: pytest.FixtureRequest) -> Accept:
    """accept(metric, value, unit=..., evidence=...) records a measurement and holds it to the SKU's limit."""
    part = component_of(request.node)
    gpu = part.gpu if isinstance(part, Device) else part
    return Accept(gpuaccept_bench, request.node.stash[CHECK_BUILDER], gpu if isinstance(gpu, Gpu) else None)


@pytest.fixture
def gpu(expected_gpu: Gpu) -> Gpu:
    """Each GPU that the SKU declares. The check of one that is missing does not pass."""
    if expected_gpu.absence:
        raise Stop(expected_gpu.absence, blocked=True)
    return expected_gpu


@pytest.fixture
def numa_node(gpuaccept_bench: Bench, expected_numa: NumaSlot) -> NumaNode:
    """Each NUMA node with CPUs that the SKU declares."""
    if expected_numa.found is None:
        raise Stop(host.numa_count(gpuaccept_bench.node, gpuaccept_bench.sku), blocked=True)
    return expected_numa.found


@pytest.fixture
def nic(expected_port: Port) -> Nic:
    """Each fabric port that the SKU declares; where it declares none, each RDMA port."""
    if expected_port.nic is None:
        raise Stop(expected_port.absence, blocked=True)
    return expected_port.nic


@pytest.fixture(scope="session")
def gpus(gpuaccept_bench: Bench) -> tuple[Gpu, ...]:
    """The GPUs that are there, and granted."""
    return gpuaccept_bench.present_gpus


@pytest.fixture(scope="session")
def numa_nodes(gpuaccept_bench: Bench) -> tuple[NumaNode, ...]:
    """Every NUMA node, also those without CPUs."""
    return gpuaccept_bench.node.numa_nodes


@pytest.fixture(scope="session")
def nics(gpuaccept_bench: Bench) -> tuple[Nic, ...]:
    """Every port: InfiniBand, RoCE, EFA and Ethernet."""
    return gpuaccept_bench.node.nics


@pytest.fixture(scope="session")
def topology(gpuaccept_bench: Bench) -> dict[int, Locality]:
    """By the id of each NUMA node: the node, its GPUs and its NICs."""
    node = gpuaccept_bench.node
    return {
        numa.id: Locality(
            numa,
            tuple(gpu for gpu in gpuaccept_bench.present_gpus if gpu.numa_node == numa.id),
            tuple(nic for nic in node.nics if nic.numa_node == numa.id),
        )
        for numa in node.numa_nodes
    }


@pytest.fixture(scope="session")
def cpu(gpuaccept_bench: Bench) -> Cpu:
    """The CPUs: model, online, cores, sockets, caches."""
    return gpuaccept_bench.node.cpu


@pytest.fixture(scope="session")
def machine(gpuaccept_bench: Bench) -> NodeIdentity:
    """The node as its certificate describes it: serials, firmware, software versions, DIMMs and disks."""
    return node_identity(gpuaccept_bench, None)


@pytest.fixture(scope="session")
def sku(gpuaccept_bench: Bench) -> Sku:
    """The SKU that the node is held to."""
    return gpuaccept_bench.sku


@pytest.fixture(scope="session")
def gpuaccept_bench(pytestconfig: pytest.Config) -> Bench:
    return pytestconfig.stash[BENCH]


@pytest.fixture(scope="session")
def node(gpuaccept_bench: Bench) -> Node:
    return gpuaccept_bench.node


@pytest.fixture
def whole_host(gpuaccept_bench: Bench) -> Node:
    """The node, unless the user asked to judge only a part of its CPUs."""
    if gpuaccept_bench.part_of_host_will_do and (evidence := gpuaccept_bench.node.allocation.cpu_evidence):
        raise Stop(withheld(evidence, allowed=True))
    return gpuaccept_bench.node


@pytest.fixture
def expected_gpu(request: pytest.FixtureRequest) -> Gpu:
    return _some(request.param, "GPU")  # type: ignore[no-any-return]


@pytest.fixture
def expected_numa(request: pytest.FixtureRequest) -> NumaSlot:
    return _some(request.param, "NUMA node")  # type: ignore[no-any-return]


@pytest.fixture
def expected_port(request: pytest.FixtureRequest) -> Port:
    return _some(request.param, "fabric port")  # type: ignore[no-any-return]


@pytest.fixture
def nvme_controller(request: pytest.FixtureRequest) -> NvmeController:
    return _some(request.param, "NVMe disk")  # type: ignore[no-any-return]


@pytest.fixture(scope="session", autouse=True)
def gpuaccept_first_looks(gpuaccept_bench: Bench, request: pytest.FixtureRequest) -> None:
    """Before any load, reads what the selected checks will compare with afterwards."""
    for look in dict.fromkeys(marker_options(item).get("first_look") for item in request.session.items):
        if look:
            result_or_finding(look, gpuaccept_bench)


@pytest.fixture(scope="session")
def bench(gpuaccept_bench: Bench) -> Bench:
    """The fixtures above use the long name, so that a site may have a `bench` of its own."""
    return gpuaccept_bench
