"""What watching eight GPUs costs. They are simulated, so the stand-in's time counts where the driver's would."""

import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness import Row, interleaved
from pytest_gpuaccept.monitor.telemetry.sampler import Reading
from pytest_gpuaccept.monitor.telemetry.session import PLOTTED_POINTS, Timeseries
from pytest_gpuaccept.monitor.telemetry.watch import GpuWatch, Services, Subject
from pytest_gpuaccept.simulation.watched_gpus import simulated_site

EIGHT_GPUS = "azure-nd96asr-v4:starved"
_WATCHED_S = 20
_HOUR_S = 3600
_FLAT = 1.05
_BARE_LOOP = f"""
import pathlib, sys, time
from pytest_gpuaccept.vendors.nvidia import readings
from pytest_gpuaccept.simulation import nvml_library, watched_gpus

watched_gpus.simulated_site({EIGHT_GPUS!r}, pathlib.Path.cwd()).on_start(1)
nvml_library.install("simulation")
uuids = [readings.status(n).uuid for n in range(readings.start(pathlib.Path("/"))[1])]
print(flush=True)
while True:
    readings.sample(uuids)
    time.sleep(1)
"""


@contextlib.contextmanager
def _database(status):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _family(pid=None):
    return [process := psutil.Process(pid), *process.children(recursive=True)]


def _percent_of_a_core(*argv):
    """Of the process and its children, once it has printed a line. The scheduler's clock is finer than the ticks."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(argv, cwd=folder, **pipes) as process:
        try:
            if not process.stdout.readline():
                raise subprocess.CalledProcessError(process.wait(), argv)
            time.sleep(1.5)
            clocks = [
                path for each in _family(process.pid) for path in Path(f"/proc/{each.pid}").glob("task/*/schedstat")
            ]
            before_ns = sum(int(path.read_text().split()[0]) for path in clocks)
            time.sleep(_WATCHED_S)
            return 100 * (sum(int(path.read_text().split()[0]) for path in clocks) - before_ns) / 1e9 / _WATCHED_S
        finally:
            process.terminate()


def sampling(options):
    with _database(204) as url:
        monitor = "-m", "pytest_gpuaccept", "monitor", f"--simulate={EIGHT_GPUS}", f"--export-url={url}", "--out=out"
        pairs = interleaved(
            lambda: _percent_of_a_core(sys.executable, *monitor, "--", "sh", "-c", "echo; exec sleep 600"),
            lambda: _percent_of_a_core(sys.executable, "-c", _BARE_LOOP),
            min(3, options.rounds),
        )
    ours, peer = (median(column) for column in zip(*pairs, strict=True))
    measure = "monitor, 8 simulated GPUs once a second, with CSV and export"
    return [
        Row(
            measure,
            f"{ours:.2f}% of a core",
            f"{peer:.2f} (the queries alone)",
            f"{ours / peer:.2f}",
            "under 1%",
            ours < 1,
        )
    ]


def _megabytes_by_hour(url):
    """A day's readings as fast as they come, each from NVML's child. The memory is that of both processes."""
    with tempfile.TemporaryDirectory() as folder:
        site = simulated_site(EIGHT_GPUS, Path(folder))
        reader = site.probes.gpus
        gpus = {f"gpu{gpu.index}": gpu for gpu in reader.read().gpus}
        site.on_start(1)
        with contextlib.closing(reader), Path(folder, "timeseries.csv").open("wb") as file:
            services = Services.of_options(200, None, url, {}, "--")
            listeners = [Timeseries(file, "SIMULATED").add]
            watch = GpuWatch(reader, Subject(gpus, "day", "node", True), services, 1, listeners, PLOTTED_POINTS)
            watch.start_services()
            megabytes, uuids = [], [gpu.uuid for gpu in gpus.values()]
            for at_s in range(1, 24 * _HOUR_S + 1):
                samples = reader.sample(uuids)
                watch.take(Reading(at_s, 1.7e9 + at_s, {name: samples[gpu.uuid] for name, gpu in gpus.items()}))
                if at_s % _HOUR_S == 0:
                    megabytes.append(sum(each.memory_info().rss for each in _family()) / 1e6)
            if (telemetry := watch.so_far()).readings != 24 * _HOUR_S or not telemetry.energy_complete:
                raise RuntimeError("the day was not watched whole")
    return megabytes


def day(_):
    """The database refuses everything, which is the worst case: lines wait for it."""
    with _database(503) as url, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        _, early, *later = fresh.submit(_megabytes_by_hour, url).result()
    measure, ratio = "memory over 24 simulated hours, the database down", max(later) / early
    return [
        Row(
            measure,
            f"{max(later):.1f} MB",
            f"{early:.1f} (after 2 hours)",
            f"{ratio:.3f}",
            f"under {_FLAT}",
            ratio < _FLAT,
        )
    ]


ALL = (sampling, day)
