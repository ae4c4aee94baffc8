"""`gpuaccept import PATH...`: folders and archives."""

import contextlib
import gzip
import itertools
import json
import lzma
import tarfile
import tracemalloc
from pathlib import Path, PurePosixPath

import pytest

from pytest_gpuaccept.cli import import_
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.importing import files
from pytest_gpuaccept.importing.files import SentFile, find_files
from pytest_gpuaccept.importing.shares import shares_of
from tests.helpers.archives import tar, write, zipped
from tests.helpers.imported import judged, recognised
from tests.helpers.runs import consistent

SAMPLES = Path(__file__).parents[1] / "data/samples"
XID = b"[9.0] NVRM: Xid (PCI:0000:18:00): 79, pid=1, GPU has fallen off the bus.\n"
BOOT = b"[0.0] Linux version 6.8.0\n"
IBSTAT = (SAMPLES / "ibstat.txt").read_bytes()


ONE_NODE = {"logs/a.dat": gzip.compress(XID), "ports": lzma.compress(IBSTAT), "letter.txt": b"Dear customer,\n"}


@pytest.mark.parametrize("pack", [None, tar, zipped, lambda members: zipped({"inner": tar(members, "w:bz2")})])
def test_one_nodes_files_give_one_certificate(cli, tmp_path, pack):
    write(tmp_path, {"sent": pack(ONE_NODE)} if pack else {f"sent/{name}": each for name, each in ONE_NODE.items()})

    run = consistent(cli("import", "sent", "--out", "out"))

    assert (run.code, list(run.findings())) == (1, ["health.xid[0000:18:00.0]"])
    assert list(run.findings("warning")) == ["import.unknown[node]"] and "letter.txt" in run.output
    assert len(run.record["node"]["nics"]) == 2 and "(From a.dat.)" in run.html
    assert (run.folder / "evidence/a.dat").read_bytes() == XID
    assert (run.folder / "evidence/imported-files.txt").read_text().count("\n") == 3


def test_several_nodes_give_a_fleets_report_that_verifies(cli, tmp_path):
    sent = {"n1.tgz": tar({"dmesg": BOOT}), "n2/dmesg": XID, "n3/empty": b"", "README": b"Hello.", "x": IBSTAT}
    write(tmp_path / "sent", sent)

    cli("import", "sent", "--out", "sent/out")
    run = cli("import", "sent", "--out", "sent/out")  # Its own earlier results are no input.

    fleet = json.loads((tmp_path / "sent/out/fleet.json").read_text())
    verdicts = {node["hostname"]: node["verdict"] for node in fleet["nodes"]}
    assert verdicts == {"n1": "partial", "n2": "rejected", "n3": "incomplete", "unassigned": "partial"}
    assert run.code == 1 and "IMPORTED" in run.output and "sent/README" in run.output
    assert "rejected" in cli("verify", "sent/out").output.lower()


def test_unpacking_stays_in_its_folder_and_follows_no_link(tmp_path):
    write(tmp_path, {"in/a.tar": tar({"../../up": XID, f"{tmp_path}/root": XID, "link": "../..", "link/in": XID})})
    write(tmp_path, {"in/b.zip": zipped({"../up": XID}), "private": BOOT})
    (tmp_path / "in/link").symlink_to(tmp_path / "private")
    (scratch := tmp_path / "deep/scratch").mkdir(parents=True)
    before = set(tmp_path.rglob("*"))

    found = find_files([tmp_path / "in"], (scratch / str(n) for n in range(9)))

    assert {path.parent for path in set(tmp_path.rglob("*")) - before} == {scratch}
    assert [file.name.name for file in found if file.left_out] == ["link", "link"] and len(found) == 6


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (gzip.compress(BOOT * 5000), "64 KiB"),
        (zipped({"log": BOOT * 5000}), "64 KiB"),
        (tar({str(n): gzip.compress(BOOT * 1000) for n in range(3)}), "64 KiB"),
        (zipped({str(n): b"" for n in range(11)}), "10 files"),
        (zipped({"a": zipped({"b": zipped({"c": zipped({"d": XID})})})}), "3 archives"),
    ],
    ids=["gzip", "zip", "gzip in tar", "files", "depth"],
)
def test_the_limits_of_unpacking(tmp_path, monkeypatch, content, limit):
    monkeypatch.setattr(files, "MAX_BYTES", 64 << 10)
    monkeypatch.setattr(files, "MAX_MEMBERS", 10)
    write(tmp_path, {"sent": content})

    with pytest.raises(BadInput, match=f"more than the limit of {limit}"):
        find_files([tmp_path / "sent"], (tmp_path / str(n) for n in range(99)))


def test_a_huge_member_is_refused_by_its_header(cli, tmp_path):
    (member := tarfile.TarInfo("log")).size = 3 << 30
    write(tmp_path, {"sent": gzip.compress(member.tobuf())})

    run = cli("import", "sent", "--out", "out")

    assert run.code == 4 and "limit of 2 GiB" in run.output and not run.folder.exists()


@pytest.mark.parametrize("pack", [gzip.compress, lambda log: tar({"log": log}), lambda log: tar({"log": log}, "w")])
@pytest.mark.parametrize(("start", "code"), [(BOOT, 10), (XID, 1)])
def test_a_cut_archive_is_no_pass_and_what_it_holds_still_counts(cli, tmp_path, pack, start, code):
    content = pack(start + b"".join(b"[%d.0] usb %d: new device\n" % (n, n**3) for n in range(20_000)))
    write(tmp_path, {"sent": content[: len(content) * 3 // 4]})

    assert cli("import", "sent", "--out", "out").code == code


@pytest.mark.parametrize("judge", [recognised, lambda path: judged("dmesg", path)], ids=["PATH", "TOOL FILE"])
def test_a_gzipped_log_is_streamed(tmp_path, judge):
    with gzip.open(tmp_path / "log", "wb", compresslevel=1) as log:
        log.writelines([BOOT, *[(b"[1.0] " + b"x" * 993 + b"\n") * 1000] * 60, XID])
    judged("dmesg", SAMPLES / "dmesg.txt")  # The encoding detector loads its tables once.
    tracemalloc.start()
    record = judge(tmp_path / "log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert record.verdict == "rejected" and peak < 30e6


@pytest.mark.parametrize("pack", [tar, zipped])
def test_a_full_scratch_folder_is_no_fault_of_the_sender(cli, tmp_path, monkeypatch, pack):
    write(tmp_path, {"sent": pack({"n1/dmesg": BOOT, "n2/dmesg": XID}), "plain": BOOT})
    monkeypatch.setattr(import_, "scratch_paths", lambda: contextlib.nullcontext(itertools.repeat(Path("/dev/full"))))

    run = cli("import", "sent", "--out", "out")

    assert run.code == 4 and "No space left on device. Set TMPDIR" in run.output and not run.folder.exists()
    assert cli("import", "plain", "--out", "out").code == 0


def test_a_file_may_be_named_as_a_tool_is(cli, tmp_path):
    write(tmp_path, {"dmesg": XID, "ibstat": IBSTAT, "other.log": BOOT})

    assert cli("import", "dmesg", "ibstat", "--out", "out").code == 1
    assert cli("import", "dmesg", "--out", "out", "other.log").code == 0


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("dmesg empty", "Leave out the tool"),
        ("empty --skew", "unrecognized arguments: --skew"),
        ("nccl-test x", "Did you mean 'nccl-tests'"),
        ("dmesg x x", "takes one file"),
        ("empty", "no file in empty"),
        ("empty --hosts n[1-", "not a host list"),
        ("empty --hosts n1 --hostname n1", "Give one of them"),
        ("dmesg x --hosts n1", "Leave it out"),
    ],
)
def test_bad_arguments(cli, tmp_path, words, said):
    (tmp_path / "empty").mkdir()
    run = cli("import", *words.split())

    assert run.code == 4 and said in run.output


TOOL_OF_FOLDER = {"cuda-bandwidthtest": "bandwidthtest", "dcgmi-diag": "dcgm", "kernel-log": "dmesg"}
TOOL_OF_FOLDER |= {f"nvidia-smi-{form}": "nvidia-smi" for form in ("nvlink", "text", "topo", "xml")}
SAME_NAME = ("gpu-burn", "hpl", "ibstat", "lspci", "mlxlink", "nccl-tests", "nvbandwidth", "perftest", "smartctl")
TOOL_OF_FOLDER |= {name: name for name in (*SAME_NAME, "stream")}


def test_every_recorded_file_is_recognised_as_its_tool_or_not_at_all(recorded):
    for path in recorded.glob("*/*"):
        tools = shares_of(SentFile(PurePosixPath(path), path))[0].tools
        assert " ".join(tools) == TOOL_OF_FOLDER.get(path.parent.name, ""), path.name
