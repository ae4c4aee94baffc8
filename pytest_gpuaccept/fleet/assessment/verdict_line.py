"""The one line that sums a fleet up."""

from collections.abc import Collection

from pytest_gpuaccept.core.text import counted, some
from pytest_gpuaccept.record.fleet import Fleet
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.record.verdict import count_gpus, gpus_words


def gpus_of(records: Collection[Record]) -> str:
    """Empty where nobody has looked for them."""
    if not any(map(gpus_words, records)):
        return ""
    return count_gpus(gpu for record in records for gpu in record.node.gpus)


def summary_of(fleet: Fleet) -> str:
    """Such as "ACCEPTED with 8 warnings: 16 nodes, 128 x H100 SXM: 16 accepted."."""
    label = f" ({fleet.label})" if fleet.label else ""
    counts = ", ".join(f"{count} {word}" for word, count in fleet.counts.items() if count)
    line = f"{fleet.verdict_words}{label}: {fleet.subject}: {counts}."
    if wrong := sum(check.is_bad for check in fleet.checks):
        line += f" {counted(wrong, 'finding')} on the fleet as a whole."
    if standing := [f"{host} {check.id} ({check.cause})" for host, check in fleet.earlier_failures]:
        line += f" Still stands from an earlier run: {some((each.removeprefix('fleet ') for each in standing), 2)}."
    if waived := sum(bool(check.waiver) for _, check in fleet.findings):
        line += f" Waived: {counted(waived, 'check')}."
    return line
