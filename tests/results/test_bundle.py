"""The vendor's bundle, and secrets in any output."""

import gzip
import json
import re
import sys
from xml.etree import ElementTree

import msgspec
import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.shipped import shipped_checks
from pytest_gpuaccept.record.identity import GpuIdentity, NodeIdentity
from pytest_gpuaccept.record.model import Check, Measurement, Record
from pytest_gpuaccept.reports.claim import claims
from pytest_gpuaccept.reports.reproduce import commands
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.bundles import unpacked
from tests.helpers.services import program
from tests.helpers.workspace import A100

MEMORY = "dcgm.diag[gpu3-memory]"
SECRETS = {"HF_TOKEN": "leak-0123456789abcdef", "DB_PASSWORD": "leak&<2>\"'\\x", "NCCL_AUTH_TOKEN": "leak-three"}
LEAKY = """
import logging, os, sys, warnings, pytest

def test_all(accept):
    everything = f"{dict(os.environ)} {sys.argv}"
    print(everything)
    logging.warning(everything)
    warnings.warn(everything)
    accept("site.fan", 1, evidence=everything)
    assert os.environ["HF_TOKEN"] == "", sys.argv

@pytest.mark.parametrize("login", [os.environ["DB_PASSWORD"], os.environ["HF_TOKEN"]])
def test_login(login):
    raise RuntimeError(login, os.environ["DB_PASSWORD"])

def test_skip():
    pytest.skip(os.environ["DB_PASSWORD"])
"""


def test_a_bundle_has_the_claim_the_evidence_and_a_way_to_reproduce(workspace):
    workspace.write("out/prices.txt", "not for the vendor")
    gpu = workspace.run("out", "slow-h2d").record["node"]["gpus"][3]
    (workspace.path / "report.gz").write_bytes(gzip.compress(b"NVRM version\nAPI_KEY=0123456789\n"))
    files = unpacked(workspace, "out", "--bug-report", "report.gz")

    for page in (files["summary.html"].decode(), files["summary.txt"].decode()):
        for fact in (gpu["product"], gpu["serial"], gpu["pci_address"], "pcie.h2d 13.52 GB/s", "at least 21.04 GB/s"):
            assert fact in page
        assert "the median of 7" in page and "SIMULATED" in page
        assert f"CUDA_VISIBLE_DEVICES={gpu['uuid']} nvbandwidth -t host_to_device_memcpy_ce" in page
    assert gzip.decompress(files["nvidia-bug-report.log.gz"]) == b"NVRM version\nAPI_KEY=[hidden]\n"
    assert files["results/evidence/node.json"] == (workspace.path / "out/evidence/node.json").read_bytes()
    assert not any("prices" in name for name in files)

    workspace.write("out/evidence/node.json", "{}")
    again = unpacked(workspace, "out")["summary.txt"].decode()
    assert "CHANGED since the run was sealed: evidence/node.json" in again and "was not collected" in again
    assert len([*workspace.path.glob("*.tar.gz")]) == 2
    for arguments in (["--out", "out"], ["--bug-report", "absent"], ["--collect"]):
        assert workspace.cli("bundle", "out", *arguments).code == 4


NODE = Record(node=NodeIdentity("n1", gpus=[GpuIdentity("gpu0", uuid="GPU-a"), GpuIdentity("gpu1", uuid="GPU-b")]))


@pytest.mark.parametrize(
    ("check_id", "details", "words"),
    [
        ("nccl.collective[node-alltoall]", {"size_bytes": 64}, "alltoall_perf -b 64 -e 64 -c 1 -g 2"),
        ("vendor.nccl_tests[node-reducescatter]", {}, " reduce_scatter_perf "),
        ("rdma.allreduce[node]", {}, "NCCL_SHM_DISABLE=1 .* all_reduce_perf"),
        ("rdma.loopback[mlx5_0:2-host]", {}, "^ib_write_bw -d mlx5_0 -i 2 .* -D 10 &"),
        ("rdma.loopback[mlx5_0-gpu]", {"gpu": "gpu1"}, "=GPU-b ib_write_bw -d mlx5_0 -i 1 .* --use_cuda=0 &"),
        ("vendor.nvbandwidth[gpu1-d2h]", {}, "=GPU-b nvbandwidth -t device_to_host_memcpy_ce"),
        ("dcgm.diag[gpu1-memtest]", {}, "dcgmi diag -r 4 -i 1"),
        ("gpu.memory_bandwidth[gpu0]", {}, "-r memory_bandwidth -p memory_bandwidth.is_allowed=true -i 0"),
        ("disk.rate[node-random.write]", {"folder": "/a b"}, "--directory='/a b' .* --rw=randwrite --bs=4k"),
        ("fabric.allreduce[node]", {}, "-H n1,OTHER_NODE .*-x NCCL_DEBUG=INFO all_reduce_perf .* -g 2"),
        ("fabric.link[n4+n7]", {}, "-H n4,n7 "),
    ],
)
def test_the_vendors_command_does_what_the_check_did(check_id, details, words):
    entry = Measurement("any", 1, "", details=details)
    check = Check(check_id, re.split(r"[][-]", check_id)[1], "failed", measurements=[entry])

    assert re.search(words, commands(NODE, check)[0])


def test_every_shipped_check_has_a_command():
    assert not [name for name in shipped_checks() if not commands(NODE, Check(f"{name}[gpu0]", "gpu0", "failed"))]


def test_the_bug_report_can_be_collected_on_the_node(workspace, monkeypatch):
    workspace.real("out")
    workspace.write("bin/nvidia-bug-report.sh", "#!/bin/sh\necho collected | gzip > nvidia-bug-report.log.gz\n")
    (workspace.path / "bin/nvidia-bug-report.sh").chmod(0o755)
    monkeypatch.setenv("PATH", str(workspace.path / "bin"), prepend=":")

    assert gzip.decompress(unpacked(workspace, "out", "--collect")["nvidia-bug-report.log.gz"]) == b"collected\n"


@pytest.mark.service
def test_the_summary_prints_on_one_page_however_much_is_wrong(workspace):
    faults = "pcie-x8,slow-gpu,slow-gpu-memory,slow-memory,slow-p2p,nic-rate,remap-failed,slow-allreduce"
    assert len(workspace.run("out", faults, plan="standard").findings()) > 5
    page = workspace.write("summary.html", unpacked(workspace, "out")["summary.html"].decode())
    playwright = pytest.importorskip("playwright.sync_api")

    with playwright.sync_playwright() as tools:
        tab = tools.chromium.launch(executable_path=program("chromium")).new_page()
        tab.goto((workspace.path / page).as_uri())
        assert "More in summary.txt" in tab.inner_text("body")
        for paper in ("A4", "Letter"):
            margins = dict.fromkeys(("top", "bottom", "left", "right"), "1cm")
            assert len(re.findall(rb"/Type /Page\b", tab.pdf(format=paper, margin=margins))) == 1


def test_no_secret_gets_into_any_output(workspace, monkeypatch):
    for name, value in (SECRETS | {"https_proxy": "http://user:leak-four@127.0.0.1:9"}).items():
        monkeypatch.setenv(name, value)
    workspace.write("site/test_site.py", LEAKY)
    workspace.write("site/conftest.py", "def pytest_addoption(parser): parser.addoption('--bmc-password')")
    arguments = ("site", "-v", "-rA", "--bmc-password", "leak-five", "--gpuaccept-textfile=out/node.prom")
    monkeypatch.setattr(sys, "argv", ["pytest", *arguments])
    run = workspace.run("out", "", *arguments, html=True)

    assert run.code == 1 and b"[hidden]" in (run.folder / "evidence/site.all_node_-site.fan.txt").read_bytes()
    assert {"site.login[node-[hidden]]", "site.login[node-[hidden]]#2"} <= run.checks.keys()
    outputs = {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}
    for name, content in (outputs | unpacked(workspace, "out") | {"terminal": run.output.encode()}).items():
        assert not re.findall(rb".{0,40}leak[-&\\].{0,20}", content), name


def test_a_bundle_takes_out_a_secret_that_the_run_did_not_know(workspace, monkeypatch):
    workspace.real("out", workspace.write("test_site.py", "def test_it(): assert False, 'leak-unknown'"))
    monkeypatch.setenv("BMC_PASSWORD", "leak-unknown")
    files = unpacked(workspace, "out")

    assert not [name for name, content in files.items() if b"leak-unknown" in content]
    assert b"Secrets were taken out" in files["summary.txt"]


def test_a_password_that_is_an_ordinary_word_spoils_no_file_that_is_read_again(workspace, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "memory")
    workspace.write("ours.yaml", f"extends: {A100}\ndescription: the password is memory")
    run = workspace.run("run", "", "--gpuaccept-sku=ours.yaml")

    assert "the password is [hidden]" in (run.folder / "resolved-sku.yaml").read_text()
    assert workspace.cli("verify", "run", "--rejudge", A100, "--out", "out").code == 0
    assert json.loads(unpacked(workspace, "run")["results/result.json"]) == run.record


def test_a_password_that_is_an_ordinary_word_leaves_ids_and_copies_of_records_whole(workspace, monkeypatch):
    for word in ("passed", "failure", "memory", "hidden"):
        monkeypatch.setenv(f"PASSWORD_{word}", word)
    plan = workspace.write("dcgm.yaml", "checks: [dcgm]")
    workspace.run("run", "dcgm-memory", plan=plan)
    run = workspace.run("run", "dcgm-memory", "--gpuaccept-retest=run", plan=plan)
    files = unpacked(workspace, "run")

    for copy in ((run.folder / "evidence/attempt-1.json").read_bytes(), files["results/evidence/attempt-1.json"]):
        assert [(c.id, c.outcome) for c in msgspec.json.decode(copy, type=Record).findings] == [(MEMORY, "failed")]
    assert [*run.findings()] == [MEMORY]
    assert ElementTree.fromstring(files["results/junit.xml"]).find(f".//*[@name='{MEMORY}']/failure") is not None
    assert files["results/resolved-sku.yaml"] == (run.folder / "resolved-sku.yaml").read_bytes()


def test_a_login_in_a_skus_source_is_hidden(workspace):
    workspace.write("ours.yaml", "extends: cpu-only\nsource: https://us:leak-six@127.0.0.1/annex")
    resolved = workspace.real("out", "--gpuaccept-sku=ours.yaml").folder / "resolved-sku.yaml"

    assert load_sku(str(resolved)).declared.source == "https://[hidden]@127.0.0.1/annex"


def test_the_claim_shows_the_value_that_failed():
    entries = [Measurement("training.unet", 40, "samples/s", min=90), Measurement("training.mfu", 20, "%")]
    check = Check("models.unet[node]", "node", "failed", "hardware", measurements=entries)

    assert claims(replace(NODE, checks=[check]))[0].facts["Measured"] == "training.unet 40 samples/s"
