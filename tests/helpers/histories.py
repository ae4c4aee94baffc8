"""Weeks of sealed runs, made from one simulated run."""

import hashlib
import random
import time
from pathlib import Path

import msgspec

from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.record.verdict import conclude

DAY_S = 86400


def _rename(record, host):
    node = record.node
    node.hostname, node.chassis_serial, node.board_serial, record.boot = host, f"{host}-chassis", f"{host}-board", None
    for gpu in node.gpus:
        gpu.serial, gpu.uuid = f"{host}-{gpu.name}", f"GPU-{host}-{gpu.name}"
    for nic in (*node.nics, *node.other_nics):
        nic.guid, nic.cable_serial = f"{host}-{nic.name}", nic.cable_serial and f"{host}-cable-{nic.name}"
    for disk in node.disks:
        disk.serial = f"{host}-{disk.name}"


def write_sealed(record, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.json").write_bytes(content := msgspec.json.encode(record))
    (folder / "SHA256SUMS").write_text(f"{hashlib.sha256(content).hexdigest()}  result.json\n")
    return folder


class Weeks:
    """Week 0 is `count` weeks ago, so that the last is today. A GPU's serial is like n1-gpu3."""

    def __init__(self, original, top, count, noise=0.0015):
        self.content, self.top, self.count, self.noise = (
            (original / "result.json").read_bytes(),
            Path(top),
            count,
            noise,
        )
        self._start_s = time.time() - (count - 1) * 7 * DAY_S - 3600

    def record(self, host, week, *changes):
        record, scatter = msgspec.json.decode(self.content, type=Record), random.Random(f"{host} {week}")
        _rename(record, host)
        record.started, level = utc(self._start_s + week * 7 * DAY_S), random.Random(host)
        for check in record.checks:
            for entry in (entry for entry in check.performance if entry.value and entry.unit not in ("C", "cores")):
                entry.value *= level.uniform(0.99, 1.01) * scatter.gauss(1, self.noise)
        for change in filter(None, changes):
            change(record)
        conclude(record)
        return record

    def run(self, host, week, *changes):
        return write_sealed(self.record(host, week, *changes), self.top / f"week{week}" / host)

    def fill(self, hosts, change=lambda host, week: ()):
        """`change` gives what is different about a run, or None if it did not take place."""
        for week in range(self.count):
            for host in hosts:
                if (changes := change(host, week)) is not None:
                    self.run(host, week, *changes)
        return self.top


def _entries(record, prefix, component):
    found = [e for c, e in record.measurements if e.metric.startswith(prefix) and component in (None, c.component)]
    assert found, f"the run has no {prefix} of {component}"
    return found


def scaled(factor, prefix="matmul.", component=None):
    def change(record):
        for entry in _entries(record, prefix, component):
            entry.value *= factor

    return change


def reading(metric, component, value):
    def change(record):
        for entry in _entries(record, metric, component):
            entry.value = value

    return change


def software(name, version):
    return lambda record: record.node.software.update({name: version})


def repaired(note):
    return lambda record: setattr(record, "repaired", note)


def with_gpu(name, serial):
    def change(record):
        [gpu] = (gpu for gpu in record.node.gpus if gpu.name == name)
        gpu.serial, gpu.uuid = serial, f"GPU-{serial}"

    return change


def failing(check_id="gpu.memory_bandwidth[gpu3]", cause="hardware"):
    def change(record):
        [check] = (check for check in record.checks if check.id == check_id)
        check.outcome, check.cause, check.message, check.action = "failed", cause, "It is too slow.", "Reseat it."
        for entry in check.performance:
            entry.value *= 0.7

    return change
