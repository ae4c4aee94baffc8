"""No part of a file is dropped: each line is judged, or is counted as unread."""

import json
import os
import random
import re

import pytest

from pytest_gpuaccept.core import text as core_text
from pytest_gpuaccept.importing import builder, tools
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers import tool_outputs as out
from tests.helpers.imported import SAMPLES, judged, sample
from tests.helpers.runs import consistent

XID = "NVRM: Xid (PCI:0000:18:00): 79, pid=1, GPU has fallen off the bus.\n"
SEEDS = range(int(os.environ.get("SEQUENCES", "5")))
STEP = "Step 100 of the job: loss=0.125, rate=3e-4\n"


def disk(spare, **layout):
    log = {"critical_warning": 0, "media_errors": 0, "available_spare_threshold": 10, "percentage_used": 3}
    report = {"json_format_version": [1, 0], "smartctl": {"version": [7, 4]}, "serial_number": f"EX{spare}"}
    return json.dumps(report | {"nvme_smart_health_information_log": log | {"available_spare": spare}}, **layout)


def failures(record, outcomes=("failed",)):
    """Without the number that a check gets when it comes again."""
    return {re.sub(r"-run\d+", "", check.id) for check in record.checks if check.outcome in outcomes}


def unread(record):
    return int(re.search(r"nobody read: (\d+)", " ".join(record.notes))[1])


DEAD_LINK = sample("smi-nvlink.txt", ("25.781 GB/s", "<inactive>"))
PASSING = json.dumps(out.dcgm_document(), indent=1)
DCGM, LOST = "dcgm.diag[gpu1-memory]", "health.xid[0000:18:00.0]"
DROPPED_BEFORE = {
    "after 5 MB": (STEP * 120_000 + sample("dcgm.txt") + f"[9.0] {XID}", {DCGM, LOST}),
    "within a large kernel log": (("[1.0] usb 1-1: new device\n" * 60_000 + sample("dcgm.txt")) * 2, {DCGM}),
    "a table beside JSON": (f"{PASSING}\n{sample('dcgm.txt')}", {DCGM}),
    "a table after JSON without a newline": (PASSING + sample("dcgm.txt"), {DCGM}),
    "an array": (f"[{disk(90)}, {disk(1)}]", {"health.nvme[disk]"}),
    "an indented array": (json.dumps([json.loads(disk(n)) for n in (90, 1)], indent=2), {"health.nvme[disk]"}),
    "after the disk's name": (
        f"/dev/nvme0: {disk(90, indent=2)}\n/dev/nvme1: {disk(1, indent=2)}\n",
        {"health.nvme[nvme1]"},
    ),
    "JSON after indented text": (sample("smi-query.txt") + disk(1, indent=4), {"health.nvme[disk]"}),
    "before the hole of a crash": (XID.rstrip() + "\0" * 2_200_000 + "[0.0] Linux version 6.8\n", {LOST}),
    "at the start of an endless line": (XID.rstrip() + "x" * 2_200_000, {LOST}),
    "a late row of CSV": (
        "pstate, index, ecc.errors.uncorrected.volatile.total\n" + "P0, 0, 0\n" * 40 + "P0, 1, 3\n" + "P0, 0, 0\n" * 9,
        {"health.ecc_errors[gpu1]"},
    ),
    "far into a long line": ('{"note": "' + "y" * 3000 + f'", "MESSAGE": "{XID.strip()}"}}\n' + STEP * 3, {LOST}),
    "after a flood of lesser errors": (
        "".join(f"rank {n}: CUDA error: invalid argument\n" for n in range(50))
        + "CUDA error: uncorrectable ECC error\n",
        {"import.failure[node]"},
    ),
    "after a bug report that is cut off": (
        f"Start of NVIDIA bug report log file.\n{'_' * 44}\n*** /etc/issue\n{sample('dcgm.txt')}",
        {DCGM},
    ),
    "dmesg -t": (sample("smartctl.txt") + XID, {LOST}),
    "an Xid within a table": (sample("ibstat.txt", ("\tPort 1:", f"{XID}\tPort 1:")), {LOST}),
    "an upper-case host": (re.sub("(?m)^(?=.)", "GPU-N01: ", DEAD_LINK), {"health.nvlinks[gpu1]"}),
    "a job's own error": (
        sample("ibstat.txt") + "RuntimeError: CUDA error: uncorrectable ECC error\n",
        {"import.failure[node]"},
    ),
}


@pytest.mark.parametrize("name", DROPPED_BEFORE)
def test_a_failure_is_found_wherever_it_stands(sent, name):
    text, expected = DROPPED_BEFORE[name]

    assert failures(sent(text)) == expected


def test_a_named_tool_hides_no_other(tmp_path):
    (tmp_path / "sent").write_text(f"{PASSING}\n{XID}")

    assert failures(judged("dcgm", tmp_path / "sent")) == {LOST}


@pytest.mark.parametrize("path", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize("lines", [0, 7, 30_000])
def test_the_unread_lines_are_counted(sent, path, lines):
    assert unread(sent(f"{STEP * lines}\n{path.read_text()}\n{STEP * lines}")) == 2 * lines


def test_the_certificate_says_how_many_lines_nobody_read(cli, tmp_path):
    (tmp_path / "job.log").write_text(STEP * 12 + sample("ibstat.txt"))

    run = consistent(cli("import", "job.log", "--out", "out"))

    assert run.code == 0 and all("nobody read: 12, in job.log" in shown for shown in (run.output, run.html))


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("bash: dcgmi: command not found", "incomplete"),
        ("sh: 1: dcgmi: not found", "incomplete"),
        ("zsh: command not found: dcgmi", "incomplete"),
        ("./check.sh: line 7: ./build/all_reduce_perf: No such file or directory", "incomplete"),
        ("./all_reduce_perf: error while loading shared libraries: libnccl.so.2: cannot open", "incomplete"),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***", "incomplete"),
        ("./check.sh: line 9:  4711 Segmentation fault      (core dumped) ./gpu_burn", "incomplete"),
        ("Error: Unable to complete diagnostic for group 2. Return: (-18) GPU is lost.", "incomplete"),
        ("clush: n1: exited with exit code 139", "incomplete"),
        (
            "".join(f"bash: typo{n}: command not found\n" for n in range(30)) + "bash: dcgmi: command not found",
            "incomplete",
        ),
        ("bash: nvida-sim: command not found", "partial"),
        ("srun: error: ioctl(TIOCGWINSZ): Inappropriate ioctl for device", "partial"),
        ("Jun  3 10:00:01 n1 python[7]: RuntimeError: CUDA error: out of memory", "partial"),
        ("/etc/profile.d/site.sh: line 3: module: command not found", "partial"),
        ("cat: /etc/motd: No such file or directory", "partial"),
        ("Jun  3 10:00:01 n1 cron[7]: /bin/sh: 1: backup: not found", "partial"),
    ],
)
def test_a_command_that_failed_beside_a_healthy_output(sent, line, verdict):
    for name in ("ibstat.txt", "smi-query.txt", "smartctl.txt", "mlxlink.txt", "gpu-burn.txt"):
        assert sent(f"{sample(name)}{line}\n").verdict == sent(f"{line}\n{sample(name)}").verdict == verdict, name


def test_a_launcher_that_repeats_the_tools_failure_adds_no_finding(sent):
    alone = sent(sample("nccl-tests.txt"))

    assert sent(sample("nccl-tests.txt") + "srun: error: n1: task 0: Exited with exit code 1\n").checks == alone.checks


def test_the_outputs_of_two_ranks_are_read_apart(sent):
    lines = sample("ibstat.txt").splitlines(keepends=True)

    assert not sent("".join(f"{rank}: {line}" for line in lines for rank in (0, 1))).findings


def test_gpu_burn_keeps_its_own_list_of_gpus(sent):
    assert sent(f"$ ./gpu_burn 60\n{sample('gpu-burn.txt')}").checks == sent(sample("gpu-burn.txt")).checks


def test_a_link_at_the_skus_rate_is_a_result_even_without_its_counters(sent):
    state = sample("mlxlink.txt").partition("Physical Counters")[0]

    assert sent(state, load_sku("dgx-a100")).verdict == "partial"
    assert sent(state.replace(": 4x", ": 2x"), load_sku("dgx-a100")).verdict == "rejected"


def test_a_reader_that_judges_nothing_is_no_pass(sent, monkeypatch):
    monkeypatch.setitem(tools.TOOLS, "ibstat", tools.Tool(lambda *_: None, "ibstat"))

    assert sent(sample("ibstat.txt") + sample("smartctl.txt")).verdict == "incomplete"


def test_a_failure_counts_after_more_results_than_a_record_keeps(sent, monkeypatch):
    monkeypatch.setattr(builder, "MAX_CHECKS", 20)

    record = sent(out.bandwidth_test(55) * 30 + out.bandwidth_test(55, result="FAIL"))

    assert record.verdict == "rejected" and len(record.checks) == 21


FAULTY = [
    *map(sample, ("dcgm.txt", "dcgm.json", "dmesg.txt", "hpl.txt", "nccl-tests.txt", "nvidia-smi.xml", "stream.txt")),
    *map(sample, ("bandwidthtest.txt", "nvbandwidth.json", "perftest.txt", "lspci.txt")),
    sample("smi-query.txt", ("Failure Occurred        : No", "Failure Occurred        : Yes")),
    sample("smi-table.txt", (" 0 |", " 3 |")),
    sample("smi-remapped-rows.txt", ("No", "Yes")),
    sample("gpu-burn.txt", ("OK", "FAULTY")),
    sample("smartctl.txt", ("0x00", "0x04")),
    sample("mlxlink.txt", ("1E-9", "1E-3")),
    sample("ibstat.txt", ("Active", "Down")),
    sample("p2p.txt", ("371.00", " 11.00")),
    "Unable to determine the device handle for GPU 0000:3B:00.0: GPU is lost.\n",
    disk(1, indent=2),
    disk(2),
    DEAD_LINK,
    XID,
]
HEALTHY = [PASSING, disk(90), out.nccl_json(470), out.perftest(196), out.stream(3e5), out.hpl(3e5)]
HEALTHY += [sample(f"{name}.txt") for name in ("smi-table", "smi-topo", "smi-list", "smi-csv", "gpu-burn", "ibstat")]
PREFIXES = [
    *(
        "",
        "",
        "",
        "n1: ",
        "GPU-N01: ",
        "10.0.0.2: ",
        "0: ",
        " 3: ",
        "[0] ",
        "[1,0]<stdout>:",
        "[pod/a/b] ",
        "> ",
        "    ",
    ),
    *("2026-01-01T10:00:{s}.1Z ", "[10:00:{s}] ", "Jun 03 10:00:{s} n1 check.sh[77]: ", "[  1{s}.5] cloud-init[9]: "),
    *("check-1  | ", "gate\tRun the checks\t2026-01-01T10:00:{s}Z ", "    amazon-ebs: ", "job.log:"),
]
FILLER = [
    *("", "", "\n\n", "root@n1:~# ./next-check.sh\n", "```\n", "Dear customer,\nplease see below.\n", "-" * 40 + "\n"),
    *("Status: done\nTime: 12 s\n", '{"step": 1, "loss": 0.5}\n', "1 2 3 4\n", "ERROR: no license\n", "| a | b |\n"),
    *("[5.0] usb 1-1: new device\n", "# a comment\n", STEP * 30, STEP * 2500),
]


def with_prefix(prefix, text):
    return "".join(prefix.format(s=10 + n % 50) + line for n, line in enumerate(text.splitlines(keepends=True)))


def joins(captures, others, chance, rounds):
    """Each with the captures that it holds. A part is a prefix and a text."""
    for _ in range(rounds):
        chosen = chance.sample(captures, chance.randint(1, 4))
        outputs = chosen + chance.sample(others, chance.randint(0, 2))
        chance.shuffle(outputs)
        texts = [each for output in outputs for each in (chance.choice(FILLER), output.rstrip("\n") + "\n")]
        prefixes = chance.choice([PREFIXES, [chance.choice(PREFIXES)]])
        yield chosen, [(chance.choice(prefixes), text) for text in (*texts, chance.choice(FILLER))]


def check_joins(sent, captures, others, chance, rounds, sku):
    alone = {capture: failures(sent(capture, sku)) for capture in captures}
    for chosen, parts in joins([each for each in captures if alone[each]], others, chance, rounds):
        record = sent("".join(with_prefix(*part) for part in parts), sku)

        # A request for a reboot is listed under another GPU's fault, as an error.
        found = failures(record) | {each for each in failures(record, ["error"]) if each.startswith("health.xid")}
        lost = {failure for capture in chosen for failure in alone[capture]} - found
        assert record.verdict == "rejected"
        assert not lost, [(prefix, text[:60]) for prefix, text in parts]


@pytest.mark.parametrize("block", [3000, 1 << 20], ids=["small blocks", "usual blocks"])
@pytest.mark.parametrize("seed", SEEDS)
def test_joined_samples_keep_every_failure(sent, monkeypatch, seed, block):
    sku = load_sku("azure-nd96asr-v4")
    assert all(failures(sent(each, sku)) for each in FAULTY)
    monkeypatch.setattr(core_text, "_CHUNK_CHARACTERS", block)

    check_joins(sent, FAULTY, HEALTHY, random.Random(seed), 25, sku)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_joined_captures_keep_every_failure(sent, recorded, reported, failing, seed):
    paths = [*recorded.glob("*/*"), *reported.iterdir(), *failing.rglob("*")]
    texts = [path.read_text() for path in sorted(paths) if path.suffix in (".txt", ".log", ".json", ".xml", ".out")]
    # Two of them share a made-up UUID, and the MIG of one rightly excuses the links of the other.
    texts = [text for text in texts if len(text) < 100_000 and "<current_mig>Enabled" not in text]
    chance = random.Random(seed)
    sku = chance.choice([None, load_sku("dgx-h100")])

    check_joins(sent, texts, texts, chance, 60, sku)


@pytest.mark.parametrize("prefix", PREFIXES[3:])
def test_a_prefix_gives_a_healthy_output_no_finding(sent, prefix):
    for text in (each.rstrip("\n") + "\n" for each in HEALTHY if each.count("\n") > 1):
        plain, prefixed = sent(text), sent(with_prefix(prefix, text))

        assert (prefixed.checks, unread(prefixed)) == (plain.checks, unread(plain)), text
