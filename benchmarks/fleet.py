"""Fleets: the time and memory of their report and how those grow, their host lists, and a rehearsal."""

import json
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import msgspec
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from benchmarks.harness import Row, interleaved, ratio_row
from benchmarks.runs import cost
from pytest_gpuaccept.spec.hosts import expand, fold
from tests.helpers.cloned_runs import A100, clone, simulated_run

_FLEET = (sys.executable, "-m", "pytest_gpuaccept", "fleet")
_ONLY_READING = (
    "import json, pathlib; sum(len(json.loads(p.read_bytes())) for p in pathlib.Path().rglob('result.json'))"
)
_FAULTS = ("gpu002:slow-gpu", "gpu004:slow-fabric", "gpu005:slow-host-memory", "gpu006:dead")
_START_S, _S_PER_NODE = 10, 170 / 128  # Three minutes for 128 nodes.


def _originals(top):
    """One in ten is rejected."""
    return [simulated_run(top / "sick", f"{A100}:slow-gpu"), *[simulated_run(top / "healthy")] * 9]


def _report(top, folder, nodes, checkout=None):
    command = (shutil.which("env"), f"PYTHONPATH={Path(checkout).resolve()}", *_FLEET) if checkout else _FLEET
    with tempfile.TemporaryDirectory(dir=top) as out:
        figures = cost(top, *command, "report", folder, "--out", out)
        counts = json.loads(Path(out, "fleet.json").read_bytes())["counts"]
    assert counts["accepted"] == nodes - len(range(0, nodes, 10)) == nodes - counts["rejected"], counts
    return figures


def fleet_report(options):
    nodes = options.nodes or 1024
    with tempfile.TemporaryDirectory() as scratch:
        originals = _originals(top := Path(scratch))
        for n in range(nodes):
            clone(originals[n % 10], top / "all" / f"n{n}", f"n{n}")
        peers = {"json.loads alone": (lambda: cost(top / "all", sys.executable, "-c", _ONLY_READING)[0], 1.2)}
        if options.against:
            peers["the other version"] = lambda: _report(top, "all", nodes, options.against)[0], 1.0
        rows = []
        for name, (peer, most) in peers.items():
            pairs = interleaved(lambda: _report(top, "all", nodes)[0], peer, min(options.rounds, 5))
            rows.append(ratio_row(f"report of {nodes:,} eight-GPU nodes", name, "s", pairs, 0, most))
    return rows


def _short_record(original):
    """Every check and figure, without the samples, telemetry and prose that the report drops as it reads."""
    record = json.loads((original / "result.json").read_bytes()) | {"telemetry": None}
    for check in record["checks"]:
        prose = ("message", "title", "part") if check["outcome"] == "passed" else ()
        for key in [key for key, value in check.items() if not value or key in prose]:
            del check[key]
        for entry in check.get("measurements", ()):
            for key in [key for key, value in entry.items() if value in (None, [], {}) or key == "samples"]:
                del entry[key]
    return record


def _write_copies(original, folders):
    """Each with its own name, serials and figures."""
    record, noise = _short_record(original), random.Random(0)
    figures = [(entry, entry["value"]) for check in record["checks"] for entry in check.get("measurements", ())]
    for folder in folders:
        record["node"]["hostname"] = folder.name
        for gpu in record["node"]["gpus"]:
            gpu["serial"] = gpu["uuid"] = f"{folder.name}-{gpu['name']}"
        for entry, value in figures:
            entry["value"] = value * noise.uniform(0.995, 1.005)
        folder.mkdir(parents=True)
        (folder / "result.json").write_bytes(msgspec.json.encode(record))


def fleet_growth(options):
    """With short records: whole ones would take 6 GB of disk."""
    few = options.nodes or 1024
    with tempfile.TemporaryDirectory() as scratch:
        originals = _originals(top := Path(scratch))
        folders = [top / "all" / ("tenth" if n < few else "rest") / f"n{n}" for n in range(10 * few)]
        for n, original in enumerate(originals):
            _write_copies(original, folders[n::10])
        tenth_s, tenth_mb = map(median, zip(*(_report(top, "all/tenth", few) for _ in range(3)), strict=True))
        seconds, megabytes = _report(top, "all", 10 * few)
    cases = (
        (seconds, "s", tenth_s, "12 or less", seconds / tenth_s <= 12),
        (megabytes, "MB", tenth_mb, "12 or less, under 2 GB", megabytes < min(2000, 12 * tenth_mb)),
    )
    name = f"report of {10 * few:,} eight-GPU nodes"
    return [
        Row(name, f"{ours:.4g} {unit}", f"{peer:.4g} ({few:,} nodes)", f"{ours / peer:.2f}", target, holds)
        for ours, unit, peer, target, holds in cases
    ]


def _cpu_s(function, argument):
    started = time.process_time()
    function(argument)
    return time.process_time() - started


def host_lists(_):
    """ClusterShell gets only 1,000 names: its time grows with their square."""
    names = [f"ip-10-{n >> 16}-{n >> 8 & 255}-{n & 255}" for n in random.Random(0).sample(range(1 << 20), 10_000)]
    ways = {
        "fold": (fold, lambda some: str(NodeSet.fromlist(some, resolver=RESOLVER_NOGROUP)), list),
        "expand": (expand, lambda typed: tuple(NodeSet(typed, resolver=RESOLVER_NOGROUP)), fold),
    }
    rows = []
    for way, (ours, peer, prepared) in ways.items():
        few, many = prepared(names[:1000]), prepared(names)
        few_s, peer_s, many_s = _cpu_s(ours, few), _cpu_s(peer, few), _cpu_s(ours, many)
        for count, ours_s, other_s, other, target, holds in (
            (1000, few_s, peer_s, "ClusterShell", "under 1", few_s < peer_s),
            (10_000, many_s, few_s, "1,000 names", "under 2 s", many_s < 2),
        ):
            figures = f"{ours_s:.3g} s", f"{other_s:.3g} ({other})", f"{ours_s / other_s:.3g}"
            rows.append(Row(f"{way} {count:,} scattered host names", *figures, target, holds))
    return rows


def rehearsal(options):
    """The target is for two cores."""
    nodes = max(options.nodes or 128, 8)
    arguments = (f"--hosts=gpu[001-{nodes:03}]", f"--simulate={A100}", *(f"--fault={each}" for each in _FAULTS))
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = cost(folder, *_FLEET, "run", "--out=out", *arguments)
        counts = json.loads(Path(folder, "out/fleet.json").read_bytes())["counts"]
    assert (counts["accepted"], counts["rejected"]) == (nodes - 4, 3), counts
    most_s = _START_S + nodes * _S_PER_NODE
    return [Row(f"rehearsal of {nodes} nodes", f"{seconds:.0f} s", "", "", f"under {most_s:.0f} s", seconds < most_s)]


ALL = (fleet_report, fleet_growth, host_lists, rehearsal)
