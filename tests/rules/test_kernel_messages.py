"""The kernel log's lines without an Xid.

Each example is a format string of the `source` that it names, with its prefix and with made-up values. The sources are
Linux 6.12 and NVIDIA's modules 595.45.04, unless marked as older or newer; amdgpu's are of several releases.
A `\\n` continues one message, and `before` is a message that must come first. An example without a `row` is harmless.
"""

import csv
import itertools
import random
import re
from pathlib import Path

import pytest

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.parsers import kernel_log
from pytest_gpuaccept.parsers.kernel_log import scan_kernel_log
from pytest_gpuaccept.parsers.kernel_message import ERROR
from pytest_gpuaccept.parsers.kernel_messages import BY_WORD, HARMLESS, MESSAGES
from pytest_gpuaccept.rules import kernel_events
from tests.helpers.damage import damaged
from tests.helpers.imported import judged

with (Path(__file__).parents[1] / "data/kernel-lines.tsv").open() as file:
    EXAMPLES = list(csv.DictReader(file, delimiter="\t"))
LINE = {example["row"]: example["line"] for example in reversed(EXAMPLES)}
GPU, NIC = "0000:3b:00.0", "0000:5c:00.0"
# What starts a message, and what stands for a line break within one.
BREAKS = {
    "[  812.004711] ": "\n" + " " * 15,
    "[Tue Mar  3 10:00:00 2026] ": "\n" + " " * 27,
    "Mar 03 10:00:00 nvidia-mlx-01 kernel: ": "\n" + " " * 38,
    "2026-03-03T10:00:00.123456+00:00 n1 kernel: [  812.004711] ": "#012",
    "kern  :warn  : 2026-03-03T10:00:00,123456+00:00 ": "\n" + " " * 48,
    "4,911,812004711,-;": r"\x0a",
    "3,911,812004711,-;": r"\x0a",
}
LAYOUTS = tuple(BREAKS)


def text_of(*lines, layout=LAYOUTS[0]):
    return "".join(f"{layout}{line}\n" for line in lines).replace(r"\n", BREAKS.get(layout, "\n"))


def lines_of(example):
    return [*filter(None, [example["before"]]), *[example["line"]] * int(example["lines"])]


@pytest.fixture
def findings(tmp_path):
    def of(text):
        (tmp_path / "log").write_text(text)
        return judged("dmesg", tmp_path / "log").findings

    return of


def summary(checks):
    return [(check.outcome, check.cause, check.component) for check in checks]


def test_every_row_has_an_example_that_names_its_source():
    assert set(LINE) - {""} == set(MESSAGES)
    for example in EXAMPLES:
        assert re.match(r"(linux|open-gpu-kernel-modules) \S+\.[ch]\b|.*as quoted in public", example["source"]), (
            example
        )


@pytest.fixture
def decisive(monkeypatch):
    """By pattern, the texts of the examples that it decided. A harmless row counts only where it hides another."""
    texts, first_row = {}, kernel_log._message

    def watched(word, text):
        row = first_row(word, text)
        if row and any(each.name != HARMLESS and re.search(each.pattern, text) for each in BY_WORD[word]):
            texts.setdefault(row.pattern, set()).add(text)
        return row

    monkeypatch.setattr(kernel_log, "_message", watched)
    for example in EXAMPLES:
        for layout in (LAYOUTS[0], LAYOUTS[-1]):
            scan_kernel_log([text_of(*lines_of(example)[:2], layout=layout)])
    return texts


def unused_alternatives(pattern, texts):
    """An empty group on each side of every `|` shows which way a match went. The words for an error are exempt."""
    pieces = pattern.replace(ERROR, "\0").split("|")
    marked = re.compile("()|()".join(pieces).replace("\0", ERROR))
    matches = [marked.search(text) for text in texts]
    beside = [piece for pair in itertools.pairwise(pieces) for piece in pair]
    if not matches:
        return pieces
    return [piece for group, piece in enumerate(beside, 1) if all(match[group] is None for match in matches)]


def test_an_alternative_without_an_example_is_noticed():
    assert unused_alternatives("a(?:b|c)|d|e", ["ab", "e"]) == ["c)", "d", "d"]


def test_every_alternative_of_every_row_decides_an_example(decisive):
    patterns = {row.pattern for rows in BY_WORD.values() for row in rows}

    assert [piece for pattern in patterns for piece in unused_alternatives(pattern, decisive.get(pattern, ()))] == []


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example["row"] or "harmless")
def test_a_line_in_every_layout(findings, example):
    lines = lines_of(example)
    for layout in LAYOUTS if example["row"] else LAYOUTS[:-1]:
        log = scan_kernel_log([text_of(*lines, layout=layout)])
        assert [event.kind for event in log.events.values()] == example["row"].split(), layout
    found = findings(text_of(*lines))

    if example["outcome"]:
        assert summary(found) == [(example["outcome"], example["cause"], example["component"])]
        assert any(" ".join(part.split()) in found[0].message for part in example["line"].split(r"\n"))
    else:
        assert not found


def test_the_level_makes_a_nics_line_an_error(findings):
    line = f"mlx5_core {NIC}: mlx5_irq_alloc:300:(pid 1): no vectors left"

    assert summary(findings(text_of(line, layout="3,1,1,-;"))) == [("warning", "setup", NIC)]
    assert not findings(text_of(line, layout="6,1,1,-;"))


@pytest.mark.parametrize(
    ("severity", "expected"), [("corrected", []), ("recoverable", [("failed", "hardware", "node")])]
)
def test_a_firmwares_record_of_memory(findings, severity, expected):
    record = f"event severity: {severity}", f" Error 0, type: {severity}", "  section_type: memory error"

    assert summary(findings(text_of(*(f"{{2}}[Hardware Error]: {line}" for line in record)))) == expected


@pytest.mark.parametrize(
    ("rows", "cause", "component"),
    [
        (["fallen", "lost", "probe-failed", "driver-unknown", "containment"], "hardware", GPU),
        (["init", "one-of-several", "init", "driver-unknown"], "hardware", GPU),
        (["no-firmware", "init", "one-of-several", "init"], "image", GPU),
        (["probe-failed", "wrong-module"], "image", "node"),
        (["nic-unknown", "nic-hung"], "hardware", NIC),
    ],
)
def test_one_fault_is_one_finding(findings, rows, cause, component):
    assert summary(findings(text_of(*map(LINE.get, rows)))) == [("failed", cause, component)]


def test_a_lost_gpu_does_not_hide_bad_memory(findings):
    found = findings(text_of(LINE["fallen"], LINE["containment"], LINE["memory"]))

    assert [check.component for check in found] == [GPU, "node"]


def test_syslogs_repeats_count(findings):
    assert findings(text_of(f"message repeated 4 times: [ {LINE['init']}]"))[0].outcome == "failed"


def live(*lines):
    return scan_kernel_log([text_of(*lines)], live=True)


@pytest.mark.parametrize("row", ["api-mismatch", "other-driver", "bar", "slot-down", "lockup", "symbols"])
def test_what_is_past_does_not_count_against_a_node_that_works(row):
    assert kernel_events.of_node(live(LINE[row]), {GPU: "gpu0"}).outcome == "passed"


def test_the_drivers_line_goes_under_a_gpu_that_does_not_work():
    found = kernel_events.of_node(live(LINE["bar"]), {GPU: "gpu0"}, absence_fault=Fault("driver"))

    assert (found.outcome, found.fault, "BAR1" in found.message) == ("failed", Fault("driver"), True)


def test_a_live_run_knows_whose_dma_is_blocked():
    log = live(*["DMAR: [DMA Read] Request device [3b:00.0] PASID ffffffff fault addr f0139000 [fault reason 06]"] * 3)

    assert kernel_events.of_gpu(log, "gpu0", GPU).outcome == "failed"
    assert kernel_events.of_node(log, {"0000:17:00.0": "gpu0"}).outcome == "passed"


def test_a_nic_outside_the_fabric_is_the_nodes():
    log = live(LINE["nic-hung"])

    assert [kernel_events.of_node(log, {}, nics).outcome for nics in ([], [NIC])] == ["failed", "passed"]


def test_no_cut_within_a_serious_line_reads_as_clean(findings):
    chance = random.Random(0)
    for example in (each for each in EXAMPLES if each["outcome"]):
        for at in chance.sample(range(1, len(example["line"])), 3):
            assert findings(text_of("Linux version 6.8", example["line"][:at]).rstrip()), (example["row"], at)


def test_damage_raises_nothing_and_hides_no_other_line():
    chance = random.Random(1)
    for _ in range(3000):
        text = text_of(chance.choice(EXAMPLES)["line"], layout=chance.choice(LAYOUTS))
        for _ in range(chance.randint(1, 4)):
            text = damaged(text, chance) or "x"
        log = scan_kernel_log([text, "\n", text_of(LINE["containment"])])
        assert kernel_events.of_node(log, {}).is_bad, text


def test_a_pcie_error_is_put_on_its_source_and_not_on_the_root_port_that_received_it():
    log = scan_kernel_log([text_of(LINE["aer-fatal"])])

    assert [event.address for event in log.events.values()] == [GPU]
