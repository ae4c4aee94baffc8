"""Whether a burn-in's memory and files grow with its length. It is that of a simulated node with eight GPUs."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import Row
from pytest_gpuaccept.bench.burn_in_course import MOST_POINTS
from pytest_gpuaccept.record.model import read_record

_NODE = "azure-nd96asr-v4:midway-xid,midway-fan"  # With faults that are read again and again.
_FLAT, _FLAT_FILES = 1.05, 1.25
# A plugin. With it, the simulated burn-in has as many rounds and readings as a real one.
_EVERY_ROUND = "from pytest_gpuaccept.simulation import machine\nmachine.MOST_ROUNDS = float('inf')\n"


def _peak_megabytes(process):
    """Of pytest, which the kernel knows exactly, and of its NVML children, which are looked at now and then."""
    own = children = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            own = 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            sizes = [each.memory_info().rss for each in psutil.Process(process.pid).children()]
            children = max([children, *(size for size in sizes if size < own / 2)])  # A fresh fork is pytest's size.
        time.sleep(0.05)
    return own / 1e6, children / 1e6


def _burnt_in(hours):
    """The megabytes of pytest, of its largest child, and of its folder."""
    options = [f"--gpuaccept-simulate={_NODE}", "--gpuaccept-plan=burn-in", f"--gpuaccept-burn-in={hours}h"]
    argv = [sys.executable, "-m", "pytest", "-p", "every_round", "--gpuaccept", "--gpuaccept-out=out", *options]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "every_round.py").write_text(_EVERY_ROUND)
        with subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL) as process:
            memory = _peak_megabytes(process)
        burn_in = read_record(Path(folder, "out/result.json")).burn_in
        if not burn_in or burn_in.progress.done_s != hours * 3600 or len(burn_in.marks) != 2:
            raise RuntimeError(f"the burn-in of {hours} h did not reach its end, or missed a fault")
        if len(burn_in.times_s) < MOST_POINTS / 2:
            raise RuntimeError(f"the burn-in of {hours} h had fewer rounds than a real one")
        return *memory, sum(path.stat().st_size for path in Path(folder, "out").rglob("*")) / 1e6


def burn_in_day(_):
    measures = (("peak memory of pytest", _FLAT), ("peak memory of NVML's child", _FLAT), ("files", _FLAT_FILES))
    return [
        Row(
            f"burn-in of a simulated day: {what}",
            f"{day:.1f} MB",
            f"{hour:.1f} (an hour)",
            f"{day / hour:.3f}",
            f"under {most}",
            day / hour < most,
        )
        for (what, most), hour, day in zip(measures, _burnt_in(1), _burnt_in(24), strict=True)
    ]


ALL = (burn_in_day,)
