"""Many nodes' results from one simulated run, which is a hundred times as quick as running each."""

import itertools
import random
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import msgspec
import pytest

from pytest_gpuaccept.fleet.launchers.direct import DirectLaunch, Local
from pytest_gpuaccept.fleet.transport import wire
from pytest_gpuaccept.fleet.transport.estimate import Estimate
from pytest_gpuaccept.fleet.transport.order import HOST_VARIABLE, OUT_FOLDER
from pytest_gpuaccept.record.folder import SKU_FILE
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.record.verdict import conclude
from pytest_gpuaccept.spec.wear import WEAR
from tests.helpers.runs import scratch_in_memory

A100 = "azure-nd96asr-v4"
_RUNS = itertools.count()


def simulated_run(folder, request=A100, plan="standard", *more):
    options = [f"--gpuaccept-simulate={request}", f"--gpuaccept-plan={plan}", f"--gpuaccept-out={folder}", *more]
    argv = [sys.executable, "-m", "pytest", "--gpuaccept", "-p", "no:hypothesispytest", *options]
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(argv, cwd=empty, capture_output=True, text=True)
    assert (folder / "result.json").exists(), done.stdout + done.stderr
    return folder


def clone(original, folder, host, change=lambda record: None):
    """With serials of its own, and figures within half a percent. `change` may edit the record."""
    record, noise = msgspec.json.decode((original / "result.json").read_bytes(), type=Record), random.Random(host)
    record.node.hostname, record.boot = host, None
    for gpu in record.node.gpus:
        gpu.serial, gpu.uuid = str(noise.randrange(10**12, 10**13)), f"GPU-{uuid.UUID(int=noise.getrandbits(128))}"
    for nic in record.node.nics:
        nic.guid = nic.guid and random.Random(host + nic.name).randbytes(8).hex(":", 2)
    serials = {("gpu", gpu.name): gpu.serial for gpu in record.node.gpus}
    serials |= {("nic", nic.name): nic.guid for nic in record.node.nics}
    for check, entry in record.measurements:
        if entry.metric not in WEAR:
            entry.value = entry.value and entry.value * noise.uniform(0.995, 1.005)
        elif serial := serials.get((WEAR[entry.metric].part, check.component)):
            entry.details["serial"] = serial
    change(record)
    conclude(record)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.json").write_bytes(msgspec.json.encode(record))
    (folder / "report.html").write_text(f"<title>Certificate</title>{record.verdict}")
    shutil.copy(original / SKU_FILE, folder)
    return record


def answering_with_clones(original, change=lambda record: None):
    """A launcher in the place of `--via local`."""

    def as_a_new_run(record):
        record.duration_s += next(_RUNS) / 1e6  # Or it would be a copy of that host's last one.
        change(record)

    class Cloning(Local):
        fanout = 128

        def start(self, hosts, order, folder):
            [host] = hosts
            with tempfile.TemporaryDirectory() as home:
                record = clone(original, Path(home, "out"), host, as_a_new_run)
                if "--collect-only" in order.arguments:
                    estimate = Estimate(240, 240, in_rack=bool(record.node.rack))
                    Path(home, "out", "estimate.json").write_bytes(msgspec.json.encode(estimate))
                lines = [
                    wire.line(host, "hello", wire.Hello(host)),
                    *wire.closing_lines(host, Path(home), record.exit_code),
                ]
            (folder / f"{host}.out").write_bytes(b"".join(lines))
            return DirectLaunch([])

    return Cloning


def answering_in_this_process(pytester):
    """A launcher in the place of `--via local`, whose nodes run the real checks without starting Python anew."""

    class InProcess(Local):
        def start(self, hosts, order, folder):
            [host] = hosts
            with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
                (home := Path(scratch, "home")).joinpath("out").mkdir(parents=True)
                for name, content in order.files.items():
                    Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, name).write_bytes(content)
                for name, value in (order.env | {HOST_VARIABLE: host}).items():
                    patch.setenv(name, value)
                patch.chdir(scratch)
                words = [word.replace(OUT_FOLDER, str(home / "out")) for word in order.arguments[2:]]
                code = 0
                if words and "--collect-only" not in words:
                    with scratch_in_memory():
                        code = int(pytester.inline_run("-p", "no:html", "-p", "no:hypothesispytest", *words).ret)
                lines = [wire.line(host, "hello", wire.Hello(host)), *wire.closing_lines(host, home, code)]
            (folder / f"{host}.out").write_bytes(b"".join(lines))
            return DirectLaunch([])

    return InProcess
