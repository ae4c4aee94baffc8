"""Files that are of several nodes: what pdsh and the like collected, and the logs of jobs."""

from collections import defaultdict
from itertools import combinations
from pathlib import PurePosixPath

import pytest

from pytest_gpuaccept.importing.files import SentFile
from pytest_gpuaccept.importing.shares import shares_of
from tests.helpers.archives import write
from tests.helpers.runs import consistent
from tests.helpers.sent_files import (
    BOOT,
    CONTENT,
    IBSTAT,
    NOT_FOUND,
    QUERY,
    XID,
    gathered,
    nccl,
    prefixed,
    syslog,
    verdicts,
)


@pytest.mark.parametrize(
    ("content", "hosts", "expected"),
    [
        (prefixed({"ash": BOOT * 9, "elm": BOOT + XID, "oak": b"Waiting.\n"}), "", "ash elm! oak?"),
        (prefixed({"N1": QUERY, "N2": NOT_FOUND}) + b"pdsh@head: N2: ssh exited with exit code 127\n", "", "N1 N2?"),
        (prefixed({"n1": BOOT, "n2": BOOT}) + b"pdsh@head: n2: command timeout\n", "", "n1 n2?"),
        (
            b"$ pdsh -w n[1-2] dmesg\npdsh@head: n2: ssh exited with exit code 255\n" + prefixed({"n1": XID}),
            "",
            "n1! n2?",
        ),
        (gathered({"n[1-2] (2)": BOOT, "n3": XID}) + b"clush: n[4-5]: command timeout\n", "", "n1 n2 n3! n4? n5?"),
        (gathered({"n1": IBSTAT, "n2": NOT_FOUND}, 16), "", "n1 n2?"),
        (prefixed({"n1": b"NVRM: Xid (PCI:0000:18:00): 79, gone\n", "n2": b"Linux version 6.8\n"}), "", "n1! n2"),
        (b"=== n1 ===\n%s=== n2 ===\n=== n3 ===\n%s" % (BOOT, XID), "n[1-3]", "n1 n2? n3!"),
        (b"n[1-2]: %sn3: %s" % (XID, BOOT), "", "n1! n2! n3"),
        (gathered({"n1": b" " + BOOT, "n2": b" " + XID}).replace(b"\n", b" \n"), "", "n1 n2!"),
        (b"n1 | CHANGED | rc=0 >>\n%sn2 | UNREACHABLE! => {\n}\n" % BOOT, "", "n1 n2?"),
        (b"[1] 10:00:00 [SUCCESS] n1\n%s[2] 10:00:09 [FAILURE] n2 Timed out\n" % XID, "", "n1! n2?"),
        (b"==> n1/dmesg <==\n%s\n==> n2/dmesg <==\n%s" % (BOOT, XID), "", "n1 n2!"),
        (b"root@n1:~# dmesg\n%sroot@n2:~# dmesg\n%s" % (BOOT, XID), "n[1-2]", "n1 n2!"),
        (b"n1/dmesg:%sn2/dmesg:%s" % (BOOT, XID), "", "n1 n2!"),
        (syslog("n1") + syslog("n2", XID) + syslog("n1"), "n[1-3]", "n1 n2! n3?"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_one_file_from_several_nodes(cli, tmp_path, content, hosts, expected):
    """`!` marks a rejected node, and `?` an incomplete one."""
    write(tmp_path, {"sent": content})

    run = cli("import", "sent", "--out", "out", *(["--hosts", hosts] if hosts else []))

    marks = {"partial": "", "rejected": "!", "incomplete": "?"}
    assert " ".join(node + marks[verdict] for node, verdict in verdicts(run).items()) == expected


def test_a_nodes_evidence_holds_only_its_own_lines(cli, tmp_path):
    write(tmp_path, {"sent": prefixed({"n1": BOOT, "n2": XID})})

    cli("import", "sent", "--out", "out")

    assert (tmp_path / "out/nodes/n2/evidence/sent").read_bytes() == XID


@pytest.mark.parametrize(
    "content",
    [
        prefixed({"mlx5_0": BOOT * 3, "mlx5_1": XID * 3}),
        prefixed({"gpu0": CONTENT["copy"](""), "gpu1": CONTENT["copy"]("")}),
        prefixed({"a": nccl("a", "b"), "b": b"b:7:9 [0] NCCL INFO Connected all rings\n" * 3}),
        b"NVRM: Xid (PCI:0000:18:00): 79, gone\nACPI: one\nACPI: two\nsmpboot: three\n" * 3,
    ],
    ids=["NICs", "GPUs", "one job", "dmesg -t"],
)
def test_what_stands_before_a_line_need_not_be_a_node(tmp_path, content):
    write(tmp_path, {"sent": content})

    [share] = shares_of(SentFile(PurePosixPath("sent"), tmp_path / "sent"))

    assert share.tools and not share.node


def test_one_node_of_a_whole_file_that_timed_out_is_no_pass(cli, tmp_path):
    write(tmp_path, {"sent": prefixed({"n1": BOOT}) + b"clush: n2: command timeout\n"})

    run = consistent(cli("import", "dmesg", "sent", "--out", "out"))

    assert run.code == 10 and "n2: command timeout" in run.output


@pytest.mark.parametrize("layout", ["nccl_N2_{}_{}.log", "{}_{}/allreduce.log", "{}/with-{}.log", "pairs.log"])
def test_logs_of_pairs_name_the_node_in_every_slow_one(cli, tmp_path, layout):
    sent = defaultdict(bytes)
    for pair in combinations(["cn01", "cn02", "cn03", "cn04"], 2):
        sent[layout.format(*pair)] += nccl(*pair, rate=60 if "cn03" in pair else 470)
    write(tmp_path / "sent", {**sent, "all.log": nccl("cn01", "cn02", "cn03", "cn04")})

    run = cli("import", "sent", "--sku", "dgx-h100", "--hosts", "cn[01-05]", "--out", "out")
    unlisted = cli("import", "sent", "--sku", "dgx-h100", "--out", "other")

    assert verdicts(run) == dict.fromkeys(("cn01", "cn02", "cn04"), "partial") | {
        "cn03": "rejected",
        "cn05": "incomplete",
    }
    assert "4 nodes: 1 rejected, 3 partial" in unlisted.output


@pytest.mark.parametrize(
    "content", [b"", b"ssh: connect to host cn03 port 22: No route to host\n", b"# nThread 1 nGpus 1\n"]
)
def test_a_node_whose_pairs_all_left_no_result_is_incomplete(cli, tmp_path, content):
    write(tmp_path / "sent", {"cn01_cn02.log": nccl("cn01", "cn02"), "cn02_cn04.log": nccl("cn02", "cn04")})
    write(tmp_path / "sent", {"cn01_cn03.log": content, "cn02_cn03.log": content})

    run = cli("import", "sent", "--out", "out")

    assert (run.code, verdicts(run)["cn03"], verdicts(run)["cn04"]) == (10, "incomplete", "partial")


def test_ever_larger_jobs_are_one_certificate_of_all_their_hosts(cli, tmp_path):
    write(tmp_path / "sent", {f"ar_n{len(hosts)}.log": nccl(*hosts) for hosts in ("a", "ab", "abc")})

    assert cli("import", "sent", "--out", "out").record["node"]["hostname"] == "a, b, c"
