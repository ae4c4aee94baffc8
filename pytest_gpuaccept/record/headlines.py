"""The few figures by which people size up a node."""

from typing import NamedTuple

from pytest_gpuaccept.record.model import Check, Measurement, Record

# Of each group, the first that was measured.
HEADLINES = (
    ("matmul.burst.bf16", "matmul.burst.fp16"),
    ("matmul.bf16", "matmul.fp16", "cpu.matmul.fp32"),
    ("burn_in.matmul",),
    ("gpu.memory.triad",),
    ("pcie.h2d",),
    ("pcie.d2h",),
    ("p2p.fastest",),
    ("nccl.allreduce.busbw", "gloo.allreduce.busbw"),
    ("rdma.gpu.write", "rdma.host.write"),
    ("hpl.rmax", "cpu.hpl.rmax"),
    ("stream.triad",),
)


class Headline(NamedTuple):
    """The lowest figure of a metric, among `parts`."""

    check: Check
    entry: Measurement
    parts: int
    is_limited: bool


def headlines(record: Record) -> list[Headline]:
    by_metric: dict[str, list[tuple[Check, Measurement]]] = {}
    for check, entry in record.measurements:
        if entry.value is not None:
            by_metric.setdefault(entry.metric, []).append((check, entry))
    found = []
    for group in HEADLINES:
        if pairs := next((by_metric[metric] for metric in group if metric in by_metric), None):
            check, entry = min(pairs, key=lambda pair: pair[1].value or 0)
            parts = len({check.component for check, _ in pairs})
            is_limited = any(bound is not None for _, each in pairs for bound in (each.min, each.max, each.warn))
            found.append(Headline(check, entry, parts, is_limited))
    return found
