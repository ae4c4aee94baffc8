"""What healthy machines have been published to do, and the limit that follows from it. See docs/methods/limits.md."""

import csv
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from pytest_gpuaccept.core.shipped import THRESHOLDS
from pytest_gpuaccept.spec import units
from pytest_gpuaccept.spec.limits import (
    OF_A_MAKERS_PROGRAM,
    OF_ANOTHER_METHOD,
    OF_FEW_MACHINES,
    OF_MANY_MACHINES,
    WIDE,
    Limit,
    Shares,
    share_of,
)
from pytest_gpuaccept.spec.metrics import METRICS

TABLE = THRESHOLDS / "evidence/published.csv"
PASS_MARK, WITH_NVLS = "pass mark", "nccl-tests with NVLS"
MAKERS_MARK, MAKERS_PROGRAM = "maker's mark", "maker's program"
MANY_MACHINES = 3
_BELOW_EVERY_FIGURE = 0.97
_LARGE_OF_THE_BEST = 0.7  # Where a capped card's large sizes are not published. The L4 and the L40S fall about so far.


class Method(NamedTuple):
    likeness: Literal["same", "near", "other", "faster"]  # To our load.
    meaning: str


METHODS = {
    "30 products": Method("same", "Through torch: 10 warm-ups, then 30 products between two events, at each size."),
    "short rounds": Method("near", "A short run of square products from rest, at one size or a few."),
    "within a sweep": Method("other", "Short runs amid a longer benchmark, so partly at the power cap."),
    "single products": Method("other", "Each product is timed alone, with a pause after it."),
    "best shape": Method("faster", "The winner of a search over the shapes of the matrices."),
    "DGEMM": Method("other", "cuBLAS in fp64, with settings that are not stated."),
    "at the cap": Method("near", "Seconds of large square products, on random data of both signs."),
    "positive inputs": Method("faster", "gpu-fryer. Its data draws less power than ours, so it is up to 10% faster."),
    "cuBLASLt fp8": Method("other", "A long run of cuBLASLt's own benchmark."),
    "BabelStream": Method("same", "Its triad."),
    "scalar add": Method("other", "An addition without vector loads."),
    "copy": Method("other", "A copy within the GPU's memory, with both directions counted."),
    "tuned kernel": Method("faster", "A vendor's STREAM, or a kernel that was tuned for the part."),
    "nvbandwidth": Method("near", "Its tests of the copy engines."),
    "nccl-tests": Method("same", "Bus bandwidth. For allreduce on one node, without NVLS."),
    WITH_NVLS: Method("same", "Allreduce on eight GPUs, with reduction in the NVSwitch."),
    "perftest": Method("same", "`ib_write_bw` in loopback."),
    PASS_MARK: Method("same", "No measurement, but the mark that a provider holds its whole fleet to."),
    MAKERS_MARK: Method("other", "No measurement, but a pass mark for one of the maker's own tuned programs."),
    MAKERS_PROGRAM: Method("other", "One of the maker's own tuned programs, where nothing like our load is published."),
    "another tool": Method("other", "Any other program, or one that the source does not name."),
}


class Figure(NamedTuple):
    """A row of the table."""

    of: tuple[frozenset[str], ...]  # It is true of a node that has all the traits of one of these.
    metric: str
    value: float
    large: float | None  # Of a burst: the lowest at a size of 8192 or more.
    size_bytes: int | None
    method: str
    machines: int  # How many it stands for. 0 if another row counts them.
    machine: str
    source: str
    line: int

    @property
    def is_close(self) -> bool:
        return METHODS[self.method].likeness in ("same", "near")

    @property
    def is_the_makers(self) -> bool:
        return self.method in (MAKERS_MARK, MAKERS_PROGRAM)


@cache
def read_table(file: Path = TABLE) -> list[Figure]:
    with file.open(encoding="utf-8", newline="") as rows:
        return [
            Figure(
                tuple(frozenset(traits.split("+")) for traits in row["of"].split()),
                row["metric"],
                float(row["value"]),
                float(row["large"]) if row["large"] else None,
                int(units.parse(row["size"], "B")) if row["size"] else None,
                row["method"],
                int(row["machines"]),
                row["machine"],
                row["source"],
                line,
            )
            for line, row in enumerate(csv.DictReader(rows), 2)
        ]


def fitting(traits: Collection[str], file: Path = TABLE) -> list[Figure]:
    return [figure for figure in read_table(file) if any(needed.issubset(traits) for needed in figure.of)]


@cache
def _by_traits() -> dict[frozenset[str], dict[str, list[Figure]]]:
    index: dict[frozenset[str], dict[str, list[Figure]]] = defaultdict(lambda: defaultdict(list))
    for figure in read_table():
        for traits in figure.of:
            index[traits][figure.metric].append(figure)
    return index


def figures_of(*traits: str) -> dict[str, list[Figure]]:
    """By metric: those for exactly these traits. A shipped file's name alone gives the ones behind its limits."""
    return dict(_by_traits().get(frozenset(traits), {}))


def _of_each_machine(figures: Sequence[Figure]) -> list[Figure]:
    """The best of each, among those that were measured most like ours."""
    best: dict[tuple[str, str], Figure] = {}
    close = [each for each in figures if each.is_close]
    not_faster = [each for each in figures if METHODS[each.method].likeness != "faster"]
    for figure in sorted(close or not_faster or figures, key=lambda each: each.value):
        best[figure.source, figure.machine] = figure
    return list(best.values())


def typical(figures: Sequence[Figure]) -> float:
    """That of the middle machine."""
    return median(figure.value for figure in _of_each_machine(figures) for _ in range(figure.machines or 1))


def machines(figures: Sequence[Figure]) -> tuple[int, int]:
    """How many were measured as we measure, and how many in other ways."""
    same = {(f.source, f.machine): f.machines for f in figures if METHODS[f.method].likeness == "same"}
    every = {(f.source, f.machine): f.machines for f in figures}
    return sum(same.values()), sum(count for key, count in every.items() if key not in same)


def has_pass_mark(figures: Sequence[Figure]) -> bool:
    return any(figure.method in (PASS_MARK, MAKERS_MARK) for figure in figures)


def _margins(figures: Sequence[Figure]) -> Shares:
    if any(figure.is_the_makers for figure in _of_each_machine(figures)):
        return OF_A_MAKERS_PROGRAM
    if machines(figures)[0] >= MANY_MACHINES or any(figure.method == PASS_MARK for figure in figures):
        return OF_MANY_MACHINES
    return OF_FEW_MACHINES if any(figure.is_close for figure in figures) else OF_ANOTHER_METHOD


def _at_large_sizes(figures: Sequence[Figure], best: float) -> float:
    published = [figure.large for figure in figures if figure.large]
    return min(best, *published) if published else _LARGE_OF_THE_BEST * best


def _lowest_of(figures: Sequence[Figure]) -> str:
    count = sum(each.machines or 1 for each in _of_each_machine(figures))
    which = f"lowest of {count} machines" if count > 1 else "the one machine"
    return f"{which} measured most like ours" if count < sum(machines(figures)) else f"{which} published"


def limit_from(metric: str, figures: Sequence[Figure], *, capped: bool = False) -> Limit:
    """`capped` is for a burst on a card that reaches its power cap within it."""
    lowest, shares = min(_of_each_machine(figures), key=lambda each: each.value), _margins(figures)
    fail = shares.fail * (_at_large_sizes(figures, lowest.value) if capped else lowest.value)
    fail = min(fail, _BELOW_EVERY_FIGURE * min(figure.large or figure.value for figure in figures))
    among = "its pass mark" if has_pass_mark([lowest]) else _lowest_of(figures)
    if shares == OF_A_MAKERS_PROGRAM:
        among += f"; {WIDE}"
    sizes = {figure.size_bytes for figure in figures if figure.size_bytes}
    return Limit(
        METRICS[metric].unit,
        f"{lowest.source}, {among}",
        f"{TABLE.name}:{lowest.line}",
        min=share_of(fail, 1),
        warn=share_of(lowest.value, shares.warn),
        reference=lowest.value,
        size_bytes=max(sizes, default=None),
    )
