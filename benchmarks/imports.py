"""`gpuaccept import` of large files, and how its time grows."""

import random
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path, PurePosixPath
from statistics import median

from benchmarks.harness import interleaved, ratio_row
from benchmarks.runs import cost, cost_rows
from pytest_gpuaccept.importing.files import SentFile
from pytest_gpuaccept.importing.node import import_node
from pytest_gpuaccept.importing.shares import shares_of
from tests.helpers import tool_outputs
from tests.helpers.imported import SAMPLES

_IMPORT = (sys.executable, "-m", "pytest_gpuaccept", "import")
_XID = "[{0}.0] NVRM: Xid (PCI:0000:38:00): 13, pid={0}, name=python, Graphics SM Warp Exception on (GPC 8, TPC 5): "
_LOGS = {
    "Xid storm": f"{_XID}Out Of Range\n",
    "ordinary log": (
        "[{0}.000100] IPv6: ADDRCONF(NETDEV_CHANGE): cali{0:x}: link becomes ready\n"
        '[{0}.000200] audit: type=1400 audit({0}.5:7): apparmor="STATUS" operation="profile_load" pid={0}\n'
        "[{0}.000300] EXT4-fs (nvme0n1p2): mounted filesystem with ordered data mode. Quota mode: none.\n"
        "[{0}.000400] nvidia-nvswitch2: open (major=510)\n"
    ),
}
_VARIED = "[{0}.000100] br-{1:012x}: port 1(veth{2:07x}) entered forwarding state\n"
_TAILS = {"blank lines": "\n", "spaces": " ", "openings of JSON": '{"a": [\n'}
_BOOT = "[0.0] Linux version 6.8.0\n"


def _import(folder, name, checkout=None):
    command = (shutil.which("env"), f"PYTHONPATH={Path(checkout).resolve()}", *_IMPORT) if checkout else _IMPORT
    with tempfile.TemporaryDirectory(dir=folder) as out:
        figures = cost(folder, *command, name, "--out", out)
        assert Path(out, "report.html").exists() or Path(out, "fleet.html").exists()
    return figures


def kernel_log(options):
    rows = []
    bits = random.Random(0).getrandbits
    blocks = {kind: "".join(map(lines.format, range(8000))) for kind, lines in _LOGS.items()}
    blocks["log of lines that never repeat"] = "".join(_VARIED.format(n, bits(48), bits(28)) for n in range(20_000))
    for kind, block in blocks.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "small.log").write_text(_BOOT)
            with Path(folder, "large.log").open("w") as log:
                log.writelines([block] * (10**9 // len(block) + 1))
            pair = [_import(folder, name) for name in ("large.log", "small.log")]
            rows += cost_rows(f"1 GB {kind} ({pair[0][0]:.0f} s)", "a log of one line", [pair], {"s": None, "MB": 200})
            if options.against:
                ours, theirs = (partial(_import, folder, "large.log", each) for each in (None, options.against))
                pairs = [(one[0], other[0]) for one, other in interleaved(ours, theirs, min(options.rounds, 3))]
                rows.append(ratio_row(f"1 GB {kind}", "the other version", "s", pairs, 0, 1.2))
    return rows


def _judging_ms(path):
    started = time.perf_counter()
    import_node(shares_of(SentFile(PurePosixPath(path), path)), None, None)
    return 1e3 * (time.perf_counter() - started)


def import_growth(options):
    """Four times the input takes four times as long, or sixteen times if the time is quadratic."""
    outputs = {
        "HPL": tool_outputs.hpl(3e5),
        "STREAM": tool_outputs.stream(3e5),
        "nvbandwidth": tool_outputs.nvbandwidth(55, 55),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        large, small = Path(folder, "large"), Path(folder, "small")
        for tool, output in outputs.items():
            large.write_text(output + "\n" * 40_000)
            small.write_text(output + "\n" * 10_000)
            pairs = interleaved(partial(_judging_ms, large), partial(_judging_ms, small), options.rounds)
            rows.append(ratio_row(f"{tool} and 40,000 blank lines", "10,000", "ms", pairs, 0, 5))
        for kind, tail in _TAILS.items():
            by_sample = {}
            for path in sorted(SAMPLES.iterdir()):
                large.write_text(path.read_text() + tail * 40_000)
                small.write_text(path.read_text() + tail * 10_000)
                by_sample[path.name] = interleaved(partial(_judging_ms, large), partial(_judging_ms, small), 3)
            worst = max(by_sample, key=lambda name: median(ours / peer for ours, peer in by_sample[name]))
            rows.append(ratio_row(f"40,000 {kind}, at worst after {worst}", "10,000", "ms", by_sample[worst], 0, 5))
        for name, nodes in (("many", 1024), ("few", 256)):
            for n in range(nodes):
                Path(folder, name, f"gpu{n:04}").mkdir(parents=True)
                Path(folder, name, f"gpu{n:04}/dmesg.log").write_text(_BOOT)
                Path(folder, name, f"gpu{n:04}/stream.log").write_text(outputs["STREAM"])
        pairs = interleaved(lambda: _import(folder, "many")[0], lambda: _import(folder, "few")[0], 3)
        rows.append(ratio_row("The folders of 1,024 nodes", "256", "s", pairs, 0, 5))
    return rows


ALL = (kernel_log, import_growth)
