"""Every recorded capture reads as its manifest says."""

import re
from collections import Counter

import pytest

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import pci_address
from pytest_gpuaccept.parsers import copies, dcgm, hpl, kernel_log, nccl, nccl_log, nvidia_smi, perftest, stream


@pytest.fixture(scope="session")
def manifest(recorded):
    """For a folder: each file's name, text and expected reading."""
    rows = [line.split("\t") for line in (recorded / "MANIFEST.tsv").read_text().splitlines()[1:]]

    def files(folder):
        found = [
            (row[0].partition("/")[2], (recorded / row[0]).read_text(), row[-1])
            for row in rows
            if row[0].startswith(f"{folder}/")
        ]
        assert found
        return found

    return files


def numbers(pattern, text):
    return [float(each) for each in re.search(pattern, text).groups()]


# Results that pass, are skipped, and warn or fail; errors; whether it is whole.
DCGM = {
    "edited-v2-r1-persistence-fail-env-warn.json": (7, 0, 2, 0, True),
    "edited-v3-r2-cuda-library-fail-wrong-shape.json": (10, 0, 1, 1, False),
    "old-r1-pass-no-closing-rule.txt": (9, 0, 0, 0, False),
    "v2-r1-pass.json": (9, 0, 0, 0, True),
    "v3-one-gpu-of-eight-fails-fragment.txt": (7, 0, 1, 1, False),
    "v3-r1-pass.json": (9, 0, 0, 0, True),
    "v3-r3-pass-eud-skipped.json": (15, 1, 0, 0, True),
    "v3.1.0-nvvs-raw-8gpu-null-entries.txt": (80, 0, 0, 0, True),
    "v3.3.3-r2-8xa100-pass.txt": (9 + 16, 0, 0, 0, True),
    "v3.3.8-r3-8xh100-fabric-manager-down.txt": (9, 24, 8, 8, True),
    "v3.3.9-r3-two-tables-all-hardware-skipped.txt": (18, 24, 0, 0, True),
    "v4-8gpu-one-test-fragment.txt": (8, 0, 0, 0, False),
    "v4.2.3-r2-4gpu-pcie-fail-all-gpus-pass.txt": (12, 0, 1, 4, False),
    "v4.2.3-r2-gb10-persistence-off-plugins-skipped.json": (0, 2, 1, 1, True),
    "v4.4.1-r2-8xb200-pcie-fail-under-slurm.txt": (24, 0, 1, 1, True),
    "v4.5.2-r2-gb10-persistence-off-hardware-pass.json": (2, 0, 1, 1, True),
}


def test_dcgm(manifest):
    for name, text, expected in manifest("dcgmi-diag"):
        if expected.startswith("ERROR"):
            with pytest.raises(ParseError, match="Unable to connect"):
                dcgm.parse_dcgm(text)
            continue
        run = dcgm.parse_dcgm(text)
        statuses = Counter(result.status for result in run.results)
        errors = sum(len(result.errors) for result in run.results)
        assert (
            statuses["pass"],
            statuses["skip"],
            statuses["warn"] + statuses["fail"],
            errors,
            not run.damage,
        ) == DCGM[name], name


def test_dcgm_details(recorded):
    def read(name):
        return dcgm.parse_dcgm((recorded / "dcgmi-diag" / name).read_text())

    table, document = read("v3.3.3-r2-8xa100-pass.txt"), read("v4.5.2-r2-gb10-persistence-off-hardware-pass.json")
    failed = read("v3-one-gpu-of-eight-fails-fragment.txt").results[-1]

    assert (table.version, table.driver, table.device_ids) == ("3.3.3", "535.104.12", ("20b2",) * 8)
    assert (document.version, document.driver) == ("4.5.2", "580.82.09")
    assert (document.results[0].errors[0].id, document.results[0].errors[0].severity) == (29, 5)
    assert "58.62" in document.results[2].info[0]
    assert (failed.test, failed.gpu) == ("memory", 0) and "13.3 seconds started" in failed.errors[0].text


def test_dcgm_discovery():
    listing = (
        "| 3      | Name: NVIDIA A100   |\n|        | PCI Bus ID: 00000000:07:00.0 |\n|        | Device UUID: "
        "GPU-ab-cd |\n+---+\n| 0  |\n"
    )

    assert dcgm.parse_discovery(listing) == {"GPU-ab-cd": 3}


def test_kernel_logs(manifest):
    others = {
        "dmesg-T-xid119-gsp-timeout.log": {("needs-reset", "unknown"): 1},
        "dmesg-fallen-off-bus-without-xid.log": {("fallen", "0000:b3:00.0"): 1, ("probe-failed", "unknown"): 1},
        "dmesg-xid79-then-aer.log": {("aer", "0000:00:01.1"): 1, ("fallen", "0000:09:00.0"): 1},
        "dmesg-xid79-with-sxid20034.log": {("fallen", "0000:91:00.0"): 1},
        "journalctl-localised-xid79.log": {("fallen", "0000:01:00.0"): 1},
        "syslog-aer-correctable.log": {("aer", "0000:00:03.1"): 2},
    }
    flaps = {"journalctl-mlx5-repeated-link-up.log": {"eth1": 3}, "syslog-ib-lost-carrier.log": {"ib6": 6}}
    for name, text, expected in manifest("kernel-log"):
        log = kernel_log.scan_kernel_log(text[n : n + 97] for n in range(0, len(text), 97))
        xids = {
            (kind.lower(), int(code), pci_address(at)): int(lines)
            for kind, code, at, lines in re.findall(r"(S?Xid) (\d+) on (\S+): (\d+) line", expected)
        }
        assert {key: event.lines for key, event in log.events.items() if key[0].endswith("xid")} == xids, name
        assert {
            (kind, at): event.lines for (kind, _, at), event in log.events.items() if not kind.endswith("xid")
        } == others.get(name, {}), name
        assert {port: count for port, count in log.flaps.items() if count > 1} == flaps.get(name, {}), name
        assert sum(event.fatal_lines for event in log.events.values()) == (4 if "sxid" in name else 0)


def test_flaps_on_different_days_do_not_add_up():
    assert kernel_log.scan_kernel_log(
        f"Aug {day} 06:18:01 n1 kernel: ib0: Lost carrier\n" for day in range(1, 20, 2)
    ).flaps == {"ib0": 1}


def test_nvidia_smi(manifest):
    for name, text, expected in manifest("nvidia-smi-xml"):
        log = nvidia_smi.parse_nvidia_smi(text)
        gpus = log.driver.gpus
        assert bool(log.damage) == ("trimmed" in name)
        assert all(
            gpu.product in expected and not gpu.lost and all(gap.kind == "unsupported" for gap in gpu.gaps.values())
            for gpu in gpus
        )
        if name.startswith("vgpu"):
            continue
        count, memory, generation, width, most = numbers(
            r"(\d+) gpu element.* memory (\d+) MiB.* of (\d), width (\d+)x of (\d+)x", expected
        )
        assert len(gpus) == count and f"driver {log.driver.version};" in expected
        for gpu in gpus:
            assert (gpu.memory_bytes >> 20, gpu.pcie_max_generation, gpu.pcie_width, gpu.pcie_max_width) == (
                memory,
                generation,
                width,
                most,
            )
            assert (gpu.persistence, bool(gpu.ecc), bool(gpu.mig)) == tuple(
                f"{word} Enabled" in expected for word in ("persistence", "ECC", "MIG")
            )
            assert not gpu.clock_events and not gpu.uncorrected_errors
        worn = {
            gpu.pci_address: (gpu.lifetime_uncorrected_errors, gpu.retired_pages)
            for gpu in gpus
            if gpu.lifetime_uncorrected_errors or gpu.retired_pages
        }
        assert worn == ({"1580:00:00.0": (7, 2), "2df7:00:00.0": (4, 2)} if "k80" in name else {})


def test_nccl_tests(manifest):
    for name, text, expected in manifest("nccl-tests"):
        [test] = nccl.parse_nccl_tests(text)
        if expected.startswith("FAIL"):
            assert (test.rows, test.ranks, len(test.failures)) == (((), 8, 6) if "busy" in name else ((), 0, 1))
            continue
        last = test.rows[-1]
        pattern = (
            r"(\d+) ranks on (\d+) host.*; (\d+) rows; largest size (\d+) B: "
            r"busbw (\S+) out-of-place, (\S+) in.*avg busbw (\S+); out of bounds (\d+)"
        )
        read = [
            test.ranks,
            len(test.hosts),
            len(test.rows),
            last.size_bytes,
            last.busbw,
            last.in_place_busbw,
            test.average_busbw,
            test.out_of_bounds,
        ]
        assert read == numbers(pattern, expected), name
        assert test.collective == name.partition("-")[0]
        assert {row.size_bytes: row.wrong for row in test.rows if row.wrong} == (
            {1048576: 128} if "wrong-results" in name else {}
        )
        assert (last.wrong is None) == ("old" in name)


def test_transports_and_topology_files(manifest):
    [log] = [text for name, text, _ in manifest("nccl-tests") if "efa" in name]

    assert nccl_log.parse_transports(log) == ["NET/AWS Libfabric", "P2P"]
    assert [len(nccl_log.parse_topology_gpus(text)) for _, text, _ in manifest("nccl-topology")] == [8, 8, 8]


def test_nvbandwidth(manifest):
    host, peers, broken = (copies.parse_nvbandwidth(text) for _, text, _ in manifest("nvbandwidth"))
    cells = [cell for row in peers.testcases[0].matrix for cell in row if cell]

    assert [(min(case.matrix[0]), len(case.matrix[0])) for case in host.testcases] == [(23.9, 8), (26.25, 8)]
    assert (len(cells), min(cells), max(cells), len(peers.devices)) == (56, 797.65, 798.25, 8)
    assert broken.mismatch and len(broken.devices) == 8 and not broken.testcases[0].matrix


def test_bandwidth_test(manifest):
    quick, shmoo = (copies.parse_bandwidth_test(text) for _, text, _ in manifest("cuda-bandwidthtest"))

    assert [(each.gb_per_s, each.devices) for each in quick.transfers] == [
        (pytest.approx(rate), 2) for rate in (9.2547, 9.6861, 155.9858)
    ]
    assert (len(shmoo.transfers), shmoo.transfers[-1].size_bytes, shmoo.transfers[-1].gb_per_s) == (
        81,
        68_000_000,
        12.4,
    )
    assert quick.passed and shmoo.passed


def test_stream(manifest):
    for name, text, expected in manifest("stream"):
        [run] = stream.parse_stream(text)
        assert [1e3 * rate for rate in run.gb_per_s.values()] == pytest.approx(
            numbers(r"Copy (\S+), Scale (\S+), Add (\S+), Triad (\S+) ", expected)
        )
        assert (run.validated, run.gpu, run.damage) == ((None, 0, None) if "gpu" in name else (True, None, None))


def test_hpl(manifest):
    for name, text, expected in manifest("hpl"):
        output = hpl.parse_hpl(text)
        rows = [
            list(map(float, row))
            for row in re.findall(r"N=(\d+) NB=(\d+) PxQ=(\d)x(\d) time (\S+) s, (\S+) Gflops", expected)
        ]
        assert [[run.n, run.nb, run.p, run.q, run.seconds, run.gflops] for run in output.runs] == rows
        assert [(run.residual, run.passed) for run in output.runs] == [
            (float(a), b == "PASSED") for a, b in re.findall(r"(\S+) (PASSED|FAILED)", expected)
        ]
        assert (output.on_gpus, output.damage) == ("nvidia" in name, None)


def test_perftest(manifest):
    both, roce = (perftest.parse_perftest(text) for _, text, _ in manifest("perftest"))

    assert [run.gbit_per_s for run in both] == [{8388608: pytest.approx(24056.72 * 2**20 * 8 / 1e9)}] * 2
    assert [run.gbit_per_s for run in roce] == [{1048576: 99.61}]


@pytest.mark.parametrize(
    ("line", "transports"),
    [
        ("24 coll channels, 0 collnet channels, 16 nvls channels, 32 p2p channels", ["NVLS"]),
        ("NVLS comm 0x55d0 headRank 0 nHeads 8 buffSize 1048576", ["NVLS"]),
        ("Connected NVLS tree", ["NVLS"]),
        ("24 coll channels, 24 collnet channels, 0 nvls channels, 32 p2p channels", []),
        ("NVLS multicast support is not available on dev 0", []),
        ("NVLS comm 0x55d0\nNCCL WARN Failed to bind NVLink SHARP (NVLS) memory. Proceeding without NVLS", []),
        ("NCCL_ALGO set by environment to Ring\nn1:7:9 [0] NCCL INFO NVLS comm 0x55d0", []),
        ("NCCL_ALGO set by environment to nvls\nn1:7:9 [0] NCCL INFO NVLS comm 0x55d0", ["NVLS"]),
    ],
)
def test_nvls_counts_only_where_nccl_has_set_it_up(line, transports):
    assert nccl_log.parse_transports(f"n1:7:9 [0] NCCL INFO {line}\n") == transports
