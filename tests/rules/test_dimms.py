"""The memory modules against the SKU."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.facts import Board, Cpu, Dimm, Node, NumaNode
from pytest_gpuaccept.rules import dimms
from pytest_gpuaccept.rules.host import HOST_MEMORY
from pytest_gpuaccept.spec.sku_file import Memory
from tests.helpers.gists import clauses, gist, sku_of, sku_with

GIB = 1 << 30


def server(*numa_gib, modules=0, speed=4800, **facts):
    numa = tuple(NumaNode(n, (n,), size * GIB) for n, size in enumerate(numa_gib))
    listed = tuple(Dimm(f"A{n}", 64 * GIB, speed) for n in range(modules))
    return Node(memory_bytes=sum(numa_gib) * GIB, numa_nodes=numa, board=Board(dimms=listed), **facts)


@pytest.mark.parametrize(
    ("node", "total", "outcome"),
    [
        (server(1003, 1008, modules=32), "2 TiB", "passed"),
        (server(1007, 945), "2 TiB", "warning"),
        (server(1007, 945), "2 TB", "warning"),
        (server(1511, 1448), "3 TiB", "warning"),
        (server(1952, modules=31), "2 TiB", "warning"),
        (server(1007, 945), "1952 GiB", "passed"),
        (server(1007, 945, virtual=True), "2 TiB", "skipped"),
        (server(1007, 503), "1.5 TiB", "passed"),  # Uneven by design.
        (server(1007, 945, modules=31), "1984 GiB", "passed"),
        (server(123, 127), "256 GiB", "passed"),
        (server(850, 850, modules=15), "1800 GiB", "passed"),
    ],
)
def test_a_missing_dimm_is_noticed_from_the_size_alone(node, total, outcome):
    assert dimms.balance(node, sku_of(f"memory: {{total: {total}}}")).outcome == outcome


@pytest.mark.parametrize(
    ("node", "count", "speed"),
    [
        (server(1, modules=32, speed=2666), "passed", "passed"),
        (server(1, modules=31, speed=2400), "failed", "failed"),
        (server(1, modules=32, speed=None), "passed", "error"),
        (server(1), "error", "error"),
    ],
)
def test_declared_dimms(node, count, speed):
    sku = sku_of("memory: {dimms: 32, speed: 2667 MHz}")
    assert (dimms.count(node, sku).outcome, dimms.speed(node, sku).outcome) == (count, speed)


def with_dimms(*modules):
    return Node(board=Board(dimms=modules))


@pytest.mark.parametrize(
    ("modules", "unsourced", "expected", "words"),
    [
        ((Dimm(size_bytes=GIB), Dimm()), (), "passed", "2 DIMMs (1 of 1 GiB, 1 of unknown size)."),
        ((Dimm(),), (), "failed hardware", "needs 2"),
        ((Dimm(),) * 3, (), "failed hardware", "needs 2"),
        ((Dimm(),), ("memory",), "warning hardware", "unsourced"),
    ],
)
def test_the_count_must_be_exact(modules, unsourced, expected, words):
    found = dimms.count(with_dimms(*modules), sku_with(memory=Memory(dimms=2), unsourced=unsourced))

    assert gist(found) == expected and words in found.message
    assert clauses(found) == [("memory.dimms", str(len(modules)), expected == "passed")]


@pytest.mark.parametrize(
    ("speeds", "unsourced", "expected", "words"),
    [
        ((4799, 5600), (), "passed", "run at 4799 MT/s."),
        ((4798, 4798), (), "failed hardware", "The DIMMs run at 4798"),
        ((4800, 4400), (), "failed hardware", "Of the DIMMs, A1 run at 4400"),
        ((None, 4400), (), "failed hardware", "A1 run"),
        ((4400,), ("memory.speed",), "warning hardware", "unsourced"),
        ((4800, None), (), "error setup", "how fast every DIMM"),
        ((), (), "error setup", "cannot be read"),
    ],
)
def test_every_dimm_needs_the_speed(speeds, unsourced, expected, words):
    node = with_dimms(*(Dimm(f"A{n}", GIB, speed) for n, speed in enumerate(speeds)))

    found = dimms.speed(node, sku_with(memory=Memory(speed=4800), unsourced=unsourced))

    assert gist(found) == expected and words in found.message


CPULESS = replace(server(100, 100), numa_nodes=(NumaNode(0, (0,), 100 * GIB), NumaNode(1, (), GIB), NumaNode(2, (1,))))


@pytest.mark.parametrize(
    ("node", "total_gib", "expected", "words"),
    [
        (server(100, 86), 200, "warning hardware", "numa1 has 14 GiB less"),
        (server(100, 86.1), 200, "passed", "Nothing points"),
        (server(1000, 964.9), 2000, "warning hardware", "numa1 has 35.1 GiB less"),
        (server(1000, 965.1), 2000, "passed", "Nothing points"),
        (server(520, 475), 1000, "passed", "very size"),
        (server(520, 474.9), 1000, "warning hardware", "may be missing"),
        (server(549, 400), 1000, "warning hardware", "may be missing"),
        (server(551, 400), 1000, "noted", "uneven"),
        (server(500, 440, modules=16), 1024, "noted", "uneven"),
        (
            server(500, 460, modules=15),
            1024,
            "warning hardware",
            "missing: the firmware lists 15 DIMMs with 960 GiB in all; numa1",
        ),
        (server(961, modules=15), 1024, "passed", "Nothing points"),
        (replace(server(60), board=Board(dimms=(Dimm("A", 64 * GIB), Dimm("B")))), 128, "passed", "Nothing points"),
        (CPULESS, 256, "passed", "Nothing points"),
        (server(100, 50), 0, "skipped", "not known"),
        (Node(), 200, "skipped", "not known"),
    ],
)
def test_the_edges_of_an_uneven_ram(node, total_gib, expected, words):
    found = dimms.balance(replace(node, cpu=Cpu(online=(0, 1))), sku_with(memory=Memory(total_gib * GIB)))

    assert gist(found) == expected and words in found.message
    assert found.fault == (HOST_MEMORY if found.outcome == "warning" else None)
