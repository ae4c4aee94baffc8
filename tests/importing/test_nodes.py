"""Which node a file is from, and that no node is dropped."""

import os
import random
from pathlib import PurePosixPath

import pytest

from pytest_gpuaccept.importing.files import find_files, scratch_paths
from pytest_gpuaccept.importing.nodes import group_by_node
from pytest_gpuaccept.importing.shares import shares_of
from tests.helpers.archives import tar, write, zipped
from tests.helpers.sent_files import BOOT, CONTENT, IBSTAT, NOT_FOUND, XID, gathered, prefixed, syslog, verdicts

SEEDS = range(int(os.environ.get("SEQUENCES", "5")))


def grouped(folder, hosts=()):
    with scratch_paths() as paths:
        return group_by_node([each for file in find_files([folder], paths) for each in shares_of(file, hosts)], hosts)


def described(tmp_path, sent, hosts=()):
    """Each word is `path:kind of content`, with the host that the content names after a second colon."""
    words = (f"{each}:".split(":") for each in sent.split())
    write(tmp_path / "sent", {path: CONTENT[kind](host) for path, kind, host, *_ in words})
    return grouped(tmp_path / "sent", hosts)


# The files, and the node of each in turn. `-` is a lone node without a name, and `?` no node.
LAYOUTS = {
    "logs/dmesg:dmesg bench/allreduce.log:nccl:f00d": "f00d f00d",
    "xid79.log:dmesg xid31.log:dmesg mlx5_0.json:mlxlink mlx5_1.json:mlxlink": "- - - -",
    "before/dmesg:dmesg after/dmesg:dmesg run1/a:hpl run2/a:hpl": "- - - -",
    "2026-01-01/dmesg:dmesg 2026-01-02/dmesg:dmesg kern.log:dmesg kern.log.1:dmesg syslog.2:dmesg": "- - - - -",
    "gpu0.txt:copy gpu1.txt:copy": "- -",
    "numa0/hpl.out:hpl numa1/hpl.out:hpl hpl_np8.out:hpl slurm-41.out:hpl slurm-42.out:hpl": "- - - - -",
    "gpus/a:smi:a ports/a:ibstat disks:folder": "- - -",
    "ring.log:nccl:ash tree.log:nccl:ash": "ash ash",
    "one.log:syslog:ash two.log:nccl:f00d": "- -",
    "allreduce_n8.log:hpl": "-",
    "dmesg-node2.log:dmesg": "node2",
    "gpu-017/dmesg:dmesg gpu-017/sys/node0/x:text gpu-017/sys/node1/x:text": "gpu-017 gpu-017 gpu-017",
    "gpu001/early/dmesg:dmesg gpu001/late/dmesg:dmesg": "gpu001 gpu001",
    "gpu001/allreduce.log:nccl:f00d gpu001/allgather.log:nccl:beef": "gpu001 gpu001",
    "alpha/dmesg:dmesg beta/dmesg:dmesg": "alpha beta",
    "n1/dmesg:dmesg n2/ports:ibstat README:text": "n1 n2 ?",
    "gpu001/allreduce_n8.log:hpl gpu002/allreduce_n8.log:hpl": "gpu001 gpu002",
    "gpu001/dmesg:dmesg gpu002/dmesg:dmesg gpu002/allreduce_n8.log:nccl:f00d": "gpu001 gpu002 gpu002",
    "gpu001/dmesg:dmesg gpu002/allreduce_n8.log:nccl:a+b": "gpu001 gpu002",
    "ash/hpl_n8.log:hpl ash/hpl_n16.log:hpl elm/hpl_n8.log:hpl": "ash ash elm",
    "rack1/tray01/dmesg:dmesg rack1/tray02/dmesg:dmesg rack2/tray01/dmesg:dmesg rack2/tray02:folder": (
        "rack1-tray01 rack1-tray02 rack2-tray01 rack2-tray02"
    ),
    "rack1/n1.log:dmesg rack1/n2.log:dmesg rack2/n3.log:dmesg": "n1 n2 n3",
    "r1/n1/dmesg:dmesg r1/n2/dmesg:dmesg r2/n1/dmesg:dmesg": "r1-n1 r1-n2 r2-n1",
    "jan/n1/hpl.out:hpl jan/n2/hpl.out:hpl feb/n1/hpl.out:hpl feb/n2/hpl.out:hpl": "n1 n2 n1 n2",
    "10.0.0.2/dmesg:dmesg 10.0.0.3/dmesg:dmesg 10.0.1.2/dmesg:dmesg": "10.0.0.2 10.0.0.3 10.0.1.2",
    "gpu8/dmesg:dmesg gpu9/hpl:hpl gpu10/dmesg:dmesg": "gpu8 gpu9 gpu10",
    "gpu0/dmesg:dmesg gpu1/dmesg:dmesg": "gpu0 gpu1",
    "compute-0-1_dmesg.log:dmesg compute-0-2_dmesg.log:dmesg compute-0-2_cpu.txt:text": (
        "compute-0-1 compute-0-2 compute-0-2"
    ),
    "dgx-h100-01.log:dmesg dgx-h100-02.log:dmesg": "dgx-h100-01 dgx-h100-02",
    "dmesg/node1.log:dmesg dmesg/node2.log:dmesg nccl/node1-big.log:hpl": "node1 node2 node1",
    "dmesg_r2-cn01.txt:dmesg dmesg_r2-cn02.txt:dmesg": "r2-cn01 r2-cn02",
    "a-dmesg:dmesg a-ibstat:ibstat b-dmesg:dmesg b-ibstat:ibstat": "a a b b",
    "n1-kernel.txt:dmesg n1-ports.txt:ibstat n2-kernel.txt:dmesg n2-ports.txt:ibstat": "n1 n1 n2 n2",
    "n1-a.log:dmesg n1-b.log:dmesg": "n1-a n1-b",
    "n1_early.log:dmesg n1_late.log:dmesg n2_early.log:dmesg n2_late.log:dmesg": "n1 n1 n2 n2",
    "gpu_01.log:dmesg gpu_02.log:dmesg": "gpu_01 gpu_02",
    "stream-01/dmesg:dmesg test-node-02/dmesg:dmesg": "stream-01 test-node-02",
    "sosreport-n1-2026-01-01-abcdefg/dmesg:dmesg sosreport-n2-2026-01-01-hijklmn/dmesg:dmesg": "n1 n2",
    "n1.example.org/messages:syslog:n1 n2.example.org/dmesg:dmesg": "n1.example.org n2.example.org",
    "one.log:syslog:ash two.log:syslog:elm": "ash elm",
    "old/messages:syslog:old new/messages:syslog:new": "old new",
    "n1/messages:syslog:ubuntu n2/messages:syslog:ubuntu": "n1 n2",
    "ash.txt:smi:a elm.txt:smi:bb": "ash elm",
    "ash/dmesg:dmesg elm:folder": "ash elm",
    "ash.log:dmesg elm.log:empty": "ash elm",
    "ash/dmesg:dmesg elm/dmesg:dmesg oak/smi.txt:failed scripts/collect:text": "ash elm oak ?",
    "n1/a:failed n2:folder": "n1 n2",
    "dmesg:dmesg hpl_icc.out:hpl hpl_gcc.out:hpl hpl_v1.out:hpl hpl_v2.out:hpl": "- - - - -",
    "dmesg_pre.log:dmesg dmesg_post.log:dmesg DONE:empty .gitkeep:empty tmp:folder": "- - - - -",
    "check1.log:dmesg check2.log:ibstat check3.log:hpl": "- - -",
    "gpu01/kern.log:syslog:gpu01 gpu01/hpl_a1.log:hpl gpu01/hpl_a2.log:hpl": "gpu01 gpu01 gpu01",
    "h100-1/hpl_10.0.0.2.log:hpl h100-2/hpl_10.0.0.1.log:hpl": "h100-1 h100-2",
    "try-a1/gpu01/dmesg:dmesg try-a1/gpu02/dmesg:dmesg try-a2/gpu01/dmesg:dmesg": "gpu01 gpu02 gpu01",
    "a01/x1/dmesg:dmesg a01/x2/dmesg:dmesg a02/x1/dmesg:dmesg a02/x2/dmesg:dmesg": "a01 a01 a02 a02",
    "rack1/tray01/dmesg:dmesg rack2/tray01/dmesg:dmesg": "rack1-tray01 rack2-tray01",
    "dmesg_gpu01_1740000011.log:dmesg dmesg_gpu01_1740000022.log:dmesg gpu02_4412.log:dmesg": "gpu01 gpu01 gpu02",
    "job_4411/ash/dmesg:dmesg job_4412/elm/dmesg:dmesg": "ash elm",
    "gpu1/a:hpl gpu2/a:hpl gpu3/a:empty": "gpu1 gpu2 gpu3",
    "slurm-1/dmesg:dmesg slurm-2/dmesg:dmesg": "slurm-1 slurm-2",
    "ash/dmesg:dmesg elm/dmesg:dmesg oak/dmesg:text": "ash elm oak",
    "n1/dmesg:dmesg n2/dmesg:dmesg scratch:folder failed_nodes.txt:empty": "n1 n2 ? ?",
    "nccl_G4_cn-1.log:nccl:cn-1 nccl_G8_cn-1.log:nccl:cn-1 nccl-1node-cn-2-77.log:nccl:cn-2": "cn-1 cn-1 cn-2",
    "n1/dmesg:dmesg n1.example.org/ports:ibstat n2/dmesg:dmesg": "n1 n1 n2",
}


@pytest.mark.parametrize("sent", LAYOUTS)
def test_whose_each_file_is(tmp_path, sent):
    grouping = described(tmp_path, sent)

    node_of = {share.file.name: node or "-" for node, own in grouping.nodes.items() for share in own}
    paths = (PurePosixPath(tmp_path, "sent", word.partition(":")[0]) for word in sent.split())
    assert " ".join(node_of.get(path, "?") for path in paths) == LAYOUTS[sent]
    assert set(grouping.nodes) == set(node_of.values()) - {"-"} or grouping.is_one_node


def test_listed_hosts_settle_names_that_look_like_runs(tmp_path):
    sent = "run1/dmesg:dmesg RUN2/dmesg:dmesg rack1/tray1/dmesg:dmesg"
    hosts = ["run1.example.org", "run2", "rack1-tray1", "run3"]

    assert {node: len(own) for node, own in described(tmp_path, sent, hosts).nodes.items()} == dict(
        zip(hosts, (1, 1, 1, 0), strict=True)
    )


@pytest.mark.parametrize(
    ("sent", "nodes"),
    [
        ("n1/a:hpl n2/a:hpl n3/hpl_n1.log:hpl", {"n1": 1, "n2": 1, "n3": 1}),
        ("n1/dmesg:dmesg n1-2/dmesg:dmesg old-n2/dmesg:dmesg", {"n1": 1, "n1-2": 1, "n2": 0, "old-n2": 1}),
        ("n3/dmesg:dmesg", {"n1": 0, "n2": 0, "n3": 1}),
        ("check-n1-all-gpus.txt:hpl", {"n1": 1, "n2": 0}),
    ],
)
def test_a_listed_host_takes_no_other_nodes_file(tmp_path, sent, nodes):
    assert {node: len(own) for node, own in described(tmp_path, sent, ["n1", "n2"]).nodes.items()} == nodes


def test_words_that_were_not_taken_as_nodes_are_named_with_the_reason(tmp_path):
    [note] = described(tmp_path, "dmesg:dmesg hpl_icc.out:hpl hpl_gcc.out:hpl").notes

    assert note == "gcc, icc: not taken as nodes, since dmesg beside them has no such name. If they are, use --hosts."


def test_a_file_that_names_another_node_blames_neither(cli, tmp_path):
    write(tmp_path / "sent", {"n1/messages": syslog("n1"), "n2/dmesg": BOOT, "n2/messages": syslog("n1", XID)})

    run = cli("import", "sent", "--out", "out")

    assert verdicts(run) == {"n1": "partial", "n2": "incomplete", "unassigned": "rejected"}
    assert "is n2's by its path, but its content names n1" in " ".join(run.output.split())


def test_the_grouping_is_printed_and_a_guess_says_how_to_settle_it(cli, tmp_path):
    write(tmp_path / "sent", {"ash/dmesg": BOOT, "ash/ports": IBSTAT, "elm/dmesg": BOOT})

    said = cli("import", "sent", "--out", "out").output

    assert said.startswith("The files are of 2 nodes:\n  ash: ash/dmesg, ash/ports\n  elm: elm/dmesg\n")
    assert "ash, elm: taken as nodes only because" in said and "--hostname" in said
    assert "taken as nodes" not in cli("import", "sent", "--hosts", "ash,elm", "--out", "other").output


@pytest.mark.parametrize("pack", [None, tar, zipped])
@pytest.mark.parametrize(
    "of_n3",
    [
        {"n3": None},
        {"n3/dmesg": b""},
        {"n3/ports": IBSTAT, "n3/dmesg": b"\n"},
        {"n3/ports": IBSTAT + NOT_FOUND},
        {"n3/dmesg": b"dmesg: read kernel buffer failed: Operation not permitted\n"},
        {"n3/dmesg": b"ssh: connect to host n3 port 22: Connection timed out\n"},
        {"n3/ports": IBSTAT, "n3/dmesg": b"An error that nobody knows.\n"},
        {"n3.tgz": tar({"logs": None})},
        {"errors.txt": b"pdsh@head: n3: command timeout\n"},
    ],
)
def test_a_node_without_its_output_is_incomplete_by_name(cli, tmp_path, pack, of_n3):
    sent = {"n1/dmesg": BOOT, "n1/err/dmesg": b"", "n1/xid.txt": b"", "n2/dmesg": BOOT, "n2/crashes": None, **of_n3}
    write(tmp_path, {"sent": pack(sent)} if pack else {f"sent/{name}": each for name, each in sent.items()})

    run = cli("import", "sent", "--out", "out")

    assert (run.code, verdicts(run)) == (10, {"n1": "partial", "n2": "partial", "n3": "incomplete"})


def test_hosts_says_which_nodes_to_expect(cli, tmp_path):
    write(tmp_path, {"sent/n1/dmesg": BOOT, "sent/n9/dmesg": XID, "hosts": b"n1\r\nn2\r\n", "lone": BOOT})

    run = cli("import", "sent", "--hosts", "@hosts", "--out", "out")

    assert verdicts(run) == {"n1": "partial", "n2": "incomplete", "n9": "rejected"}
    assert "Not in --hosts, and judged all the same: n9" in run.output
    assert "incomplete" in cli("verify", "out").output
    assert "PARTIAL (IMPORTED): n7," in cli("import", "lone", "--hosts", "n7", "--out", "one").output


def host_names(chance):
    count = chance.randint(2, 6)
    stem = chance.choice(["gpu", "node", "n", "cn", "GPU", "dgx-h100-", "compute-0-", "a3-ultra-", "r2u", "xyz", "wk_"])
    numbers = chance.sample(range(1, chance.choice([9, 14, 300])), count)
    width = chance.choice([0, 2, 3])
    return chance.choice(
        [
            [f"{stem}{n:0{width}}" for n in numbers],
            [f"{stem}{n:0{width}}" for n in numbers],
            [f"{stem}{n}.hpc.example.org" for n in numbers],
            [f"10.0.{n % 3}.{n % 250}" for n in numbers],
            [f"ip-10-7-{n % 2}-{n % 250}" for n in numbers],
            [f"r{n % 3}-{stem}{n}" for n in numbers],
            [f"{stem}{n}-{chance.choice('ab')}" for n in numbers],
            [f"gke-pool-{chance.getrandbits(32):08x}-w{n}x" for n in numbers],
            chance.sample(["ash", "elm", "oak", "Yew", "fir", "big-bird", "lime7"], count),
        ]
    )


USUAL = [
    "{host}/{tool}.log",
    "{host}/logs/{tool}",
    "{host}/{tool}/output.txt",
    "{host}/{tool}_n8.log",
    "{host}_2026-01-01/{tool}.txt",
    "{host}-logs/{tool}.txt",
    "rack{rack}/{host}/{tool}.txt",
    "2026-01-01/{host}/run1/{tool}.out",
    "{tool}/{host}.log",
    "{tool}/{host}",
    "{host}_{tool}.log",
    "{host}-{tool}.txt",
    "{host}.{tool}.log",
    "{tool}_{host}.log",
    "{tool}-{host}-20260101-1200.log",
    "{host}.log",
    "pdsh",
    "clush",
    "{host}.tar.gz",
]


def laid_out(layout, outputs):
    """From the outputs by host and tool."""
    joined = {host: b"".join(own.values()) for host, own in outputs.items()}
    if layout in ("pdsh", "clush"):
        return {"all.txt": (prefixed if layout == "pdsh" else gathered)(joined)}
    if layout.endswith(".tar.gz"):
        return {layout.format(host=host): tar(own) for host, own in outputs.items()}
    if "{tool}" not in layout:
        return {layout.format(host=host): own for host, own in joined.items()}
    every = ((n % 2, host, *each) for n, (host, own) in enumerate(outputs.items()) for each in own.items())
    return {layout.format(host=host, tool=tool, rack=rack): content for rack, host, tool, content in every}


@pytest.mark.parametrize("layout", USUAL)
@pytest.mark.parametrize("seed", SEEDS)
def test_any_hosts_in_a_usual_layout_come_back_as_those_nodes(tmp_path, layout, seed):
    chance = random.Random(f"{layout} {seed}")
    for attempt in range(8):
        hosts = list(dict.fromkeys(host_names(chance)))
        tools = chance.sample(["dmesg", "ibstat", "hpl", "nccl", "syslog"], chance.randint(1, 3))
        outputs = {host: {tool: CONTENT[tool](host) for tool in tools} for host in hosts}
        outputs[faulty := chance.choice(hosts)][tools[0]] += XID
        write(sent := tmp_path / f"{attempt}/sent", laid_out(layout, outputs))

        grouping = grouped(sent, hosts if attempt == 0 else ())

        assert (sorted(grouping.nodes), grouping.unassigned) == (sorted(hosts), []), tools
        logs = {node: [r.log for share in own for r in share.readings if r.log] for node, own in grouping.nodes.items()}
        assert [node for node, own in logs.items() if any(log.events for log in own)] == [faulty]
