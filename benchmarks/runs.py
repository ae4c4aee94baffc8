"""Whole runs: their time, their memory, and how well they find a slow GPU."""

import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import Row, interleaved, output_of, ratio_row
from pytest_gpuaccept.judge.siblings import outliers

PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest")
EIGHT_GPUS = ("--gpuaccept", "--gpuaccept-simulate=azure-nd96asr-v4", "--gpuaccept-out=out")
# A child inherits its parent's peak memory, and this process holds torch. So a small go-between reads it.
_GO_BETWEEN = (
    "import resource, subprocess, sys, time; started = time.monotonic(); "
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL); "
    "print(time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)"
)


def cost(folder, *argv):
    """Seconds, and the peak megabytes of the largest process."""
    return tuple(map(float, output_of(sys.executable, "-S", "-c", _GO_BETWEEN, *argv, cwd=folder).split()))


def cost_rows(name, peer_name, pairs, targets):
    rows = []
    for n, (unit, most) in enumerate(targets.items()):
        ours, peer = (median(pair[side][n] for pair in pairs) for side in range(2))
        if most:
            rows.append(
                Row(
                    name,
                    f"{ours:.3g} {unit}",
                    f"{peer:.3g} ({peer_name})",
                    f"{ours / peer:.2f}",
                    f"under {most} {unit}",
                    ours < most,
                )
            )
    return rows


def quick(options):
    """On this machine, where the simulation does not hide the wait for torch."""
    sku = [] if options.device == "cuda" else ["--gpuaccept-sku=cpu-only"]
    with tempfile.TemporaryDirectory() as folder:
        pairs = interleaved(
            lambda: cost(folder, *PYTEST, "--gpuaccept", "--gpuaccept-plan=quick", *sku)[0],
            lambda: cost(folder, sys.executable, "-c", "import torch")[0],
            3 * options.rounds,
        )
        checks = json.loads(Path(folder, "gpuaccept-results/latest/result.json").read_text())["checks"]
    assert {check["id"]: check["outcome"] for check in checks}["software.torch[node]"] == "passed"
    return [ratio_row("quick plan, on this machine", "import torch", "s", pairs, 0, 1.15)]


def quick_simulated(options):
    with tempfile.TemporaryDirectory() as folder:
        cost(folder, *PYTEST, *EIGHT_GPUS, "--gpuaccept-plan=quick")
        count = len(json.loads(Path(folder, "out/result.json").read_text())["checks"])
        Path(folder, "test_empty.py").write_text(
            f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test(n): pass"
        )
        pairs = interleaved(
            lambda: cost(folder, *PYTEST, *EIGHT_GPUS, "--gpuaccept-plan=quick"),
            lambda: cost(folder, *PYTEST, "--html=empty.html", "--junitxml=empty.xml"),
            options.rounds,
        )
    return cost_rows("quick plan, 8 simulated GPUs", f"pytest, {count} empty tests", pairs, {"s": 3, "MB": 150})


def idle(options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_empty.py").write_text("def test(): pass")
        pairs = interleaved(
            lambda: cost(folder, *PYTEST)[0], lambda: cost(folder, *PYTEST, "-p", "no:gpuaccept")[0], 6 * options.rounds
        )
    ours, peer = (1e3 * median(column) for column in zip(*pairs, strict=True))
    added = 1e3 * median(a - b for a, b in pairs)
    return [
        Row(
            "idle plugin",
            f"{ours:.0f} ms",
            f"{peer:.0f} (without it)",
            f"{ours / peer:.2f}, {added:+.0f} ms",
            "under +20 ms",
            added < 20,
        )
    ]


def _seconds(text):
    number, unit = text.split()
    return float(number) * {"s": 1, "min": 60}[unit]


def _budgets(folder, faults):
    """The usual and the longest seconds of `standard` on eight GPUs."""
    node = f"--gpuaccept-simulate=azure-nd96isr-h100-v5{faults}"
    listing = output_of(*PYTEST, "-v", "--gpuaccept", node, "--gpuaccept-dcgm-level=0", "--collect-only", cwd=folder)
    return tuple(map(_seconds, re.search(r"estimated duration (\d+ \w+), (\d+ \w+)", listing).groups()))


def standard(options):
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(min(3, options.rounds)):
            started = time.monotonic()
            output = output_of(*PYTEST, "-v", "--gpuaccept", "--gpuaccept-sku=cpu-only", cwd=folder)
            times.append(time.monotonic() - started)
        estimate, taken = _seconds(re.search(r"estimated duration (\d+ \w+)", output)[1]), median(times)
        (usual, longest), (_, longest_built_in) = (_budgets(folder, faults) for faults in ("", ":no-perftest"))
    return [
        Row(
            "standard plan, cpu-only",
            f"{taken:.1f} s",
            f"{estimate:.0f} (its estimate)",
            f"{estimate / taken:.2f}",
            "under 30 s; 0.75 to 1.25",
            taken < 30 and 0.75 <= estimate / taken <= 1.25,
        ),
        Row(
            "standard plan, 8 H100: budgets, not a run",
            f"{usual:.0f} s",
            f"{longest:.0f} (all borderline)",
            "",
            "under 90 s",
            usual < 90,
        ),
        Row(
            "the same without perftest, all borderline",
            f"{longest_built_in:.0f} s",
            "",
            "",
            "under 120 s",
            longest_built_in < 120,
        ),
    ]


def siblings(_):
    """Seeded: each GPU's level, and each of its 100 iterations, spread by 1%."""
    chance, trials = random.Random(0), 2000

    def node(slow):
        levels = [chance.gauss(1, 0.01) * (0.9 if slow and n == 0 else 1) for n in range(8)]
        return {f"gpu{n}": [level * chance.gauss(1, 0.01) for _ in range(100)] for n, level in enumerate(levels)}

    caught, flagged = {"robust": 0, "cnp": 0}, {"robust": 0, "cnp": 0}
    for _ in range(trials):
        faulty, healthy = node(slow=True), node(slow=False)
        for rule in caught:
            found = outliers(faulty, rule)
            if "gpu0" in found:
                caught[rule] += 100 / trials
            flagged[rule] += 100 * (len(found.keys() - {"gpu0"}) + len(outliers(healthy, rule))) / (15 * trials)
    return [
        Row(
            "one GPU of 8 slow by 10%: caught",
            f"{caught['robust']:.1f}%",
            f"{caught['cnp']:.1f}% (cnp)",
            "",
            "99% or more",
            caught["robust"] >= 99,
        ),
        Row(
            "healthy GPUs flagged",
            f"{flagged['robust']:.3f}%",
            f"{flagged['cnp']:.3f}% (cnp)",
            "",
            "under 0.2%",
            flagged["robust"] < 0.2,
        ),
    ]


ALL = (quick, quick_simulated, idle, standard, siblings)
