"""Which machine a run was of, and where its GPUs were in other runs. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pytest_gpuaccept.core.facts import serial_or_uuid
from pytest_gpuaccept.core.times import seconds_of
from pytest_gpuaccept.record.fleet import SharedSerial
from pytest_gpuaccept.record.identity import GpuIdentity
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.runs.run import Run


def kind_of(record: Record) -> str:
    """Nodes are alike if this is. An unlisted SKU says nothing, so the hardware counts too."""
    node = record.node
    products = Counter(gpu.product for gpu in node.gpus if gpu.product)
    gpus = None
    if products:
        gpus = f"{len(node.gpus)} x {products.most_common(1)[0][0]}"
    elif node.cpu:
        gpus = "no GPU"
    return ", ".join(filter(None, (record.label, record.sku.name, gpus, node.cpu)))


def _is_another_kind(one: Record, other: Record) -> bool:
    """Other GPUs alone may be a repair."""
    first, second = ({gpu.product for gpu in each.node.gpus if gpu.product} for each in (one, other))
    is_another_host = (one.node.product, one.node.cpu) != (other.node.product, other.node.cpu)
    return one.label != other.label or bool(is_another_host and first and second and first.isdisjoint(second))


def of_one_machine(runs: Sequence[Run]) -> list[Run]:
    """Those that bear on the last: as real as it, with its name or its GPUs, and not of another kind of machine."""
    now = runs[-1].record
    uuids = {gpu.uuid for gpu in now.node.gpus} - {None}
    same = (run for run in runs if run.host == now.node.hostname or uuids & {gpu.uuid for gpu in run.record.node.gpus})
    return [run for run in same if not _is_another_kind(run.record, now)]


def swaps(before: Record, now: Record) -> dict[str, str]:
    """By GPU: which serial changed."""
    old = {gpu.name: serial_of(gpu) for gpu in before.node.gpus}
    return {
        gpu.name: f"{gpu.name} was swapped: serial {old[gpu.name]} is now {serial}"
        for gpu in now.node.gpus
        if (serial := serial_of(gpu)) and old.get(gpu.name) not in (None, serial)
    }


def are_two_machines(one: Record, other: Record) -> bool:
    """They ran at the same time, with different GPUs."""
    first, second = seconds_of(one.started), seconds_of(other.started)
    if first is None or second is None:
        return False
    return bool(swaps(one, other)) and -other.duration_s + 1 < second - first < one.duration_s - 1


def serial_of(gpu: GpuIdentity) -> str | None:
    return serial_or_uuid(gpu.serial, gpu.uuid)


def _places(records: Iterable[Record]) -> dict[tuple[str, str], list[tuple[str, str]]]:
    places = defaultdict(list)
    for record in records:
        for gpu in record.node.gpus:
            if serial := serial_of(gpu):
                places[record.label, serial].append((record.node.hostname, gpu.name))
    return places


def duplicate_serials(records: Iterable[Record]) -> list[SharedSerial]:
    """The GPUs of one board share a serial, so only different hosts count."""
    return [
        SharedSerial(serial, [f"{host}/{name}" for host, name in places])
        for (_, serial), places in _places(records).items()
        if len({host for host, _ in places}) > 1
    ]


def returned_serials(every_attempt: Iterable[Record], latest: Mapping[str, Record]) -> list[SharedSerial]:
    """GPUs that failed in one host, and that a later run found in another."""
    now, found = _places(latest.values()), {}
    for record in every_attempt:
        at_fault = {check.component for check in record.findings if check.is_bad and check.cause == "hardware"}
        for gpu in record.node.gpus:
            if gpu.name in at_fault and (serial := serial_of(gpu)):
                for host, name in now.get((record.label, serial), ()):
                    if host != record.node.hostname and latest[host].started >= record.started:
                        places = [f"{record.node.hostname}/{gpu.name}", f"{host}/{name}"]
                        found[serial, host] = SharedSerial(serial, places)
    return list(found.values())
