"""Keeping a run's files in step with its record."""

import time

import pytest

from pytest_gpuaccept.record.folder import RunFolder
from pytest_gpuaccept.record.identity import GpuIdentity
from pytest_gpuaccept.record.model import Rejudged, read_record
from pytest_gpuaccept.record.seal import inspect
from pytest_gpuaccept.runs import writing
from pytest_gpuaccept.runs.writing import Publisher, cleaned
from pytest_gpuaccept.spec.plan import load_plan
from tests.helpers.built_runs import COPY, OTHER_SKU, burn_in, check, day, digest_of, failed, node, put, record

FULL = OSError("the disk is full")


@pytest.fixture
def folder(tmp_path):
    return RunFolder.create(tmp_path / "out", "n1")


def refuse(*_, **__):
    raise FULL


def names_in(folder):
    return {each.name for each in folder.path.iterdir() if each.is_file() and not each.name.startswith(".")}


def test_control_characters_are_spelled_out_at_any_depth():
    def with_text(text):
        return node(text, software={text: text}, gpus=[GpuIdentity(text, switches=(text,), numa_node=1)])

    assert cleaned(with_text("a\x07")) == with_text(r"a\x07")


@pytest.mark.parametrize(
    ("keys", "is_anothers", "exit_code", "durations"),
    [
        ({"unfinished": "running"}, False, None, [1.235, 5]),
        ({"unfinished": "interrupted"}, False, 2, [1.235, 1.235]),
        ({}, False, None, [1.235, 1.235]),
        ({"unfinished": "killed"}, True, None, [0, 0]),
        ({"unfinished": "killed", "rejudged": Rejudged("0", "accepted", OTHER_SKU, "")}, False, None, [0, 0]),
    ],
)
def test_the_clock_runs_until_its_own_run_has_ended(folder, monkeypatch, keys, is_anothers, exit_code, durations):
    publisher = Publisher(record(check(COPY), **keys), folder, is_anothers=is_anothers, _started=100)
    found = []
    for now in (101.2346, 105):
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        found.append(publisher.conclude(exit_code=exit_code).duration_s)

    assert found == durations
    assert (publisher.record.started == day(1)) is (durations == [0, 0])


@pytest.mark.parametrize(
    ("unfinished", "exit_code", "has_ended", "stored_code"),
    [(None, None, True, 0), ("running", None, False, 10), ("stopped", 2, True, 2)],
)
def test_only_a_run_that_has_ended_has_a_digest_and_lines(folder, unfinished, exit_code, has_ended, stored_code):
    digest = Publisher(record(check(COPY), unfinished=unfinished), folder).save_record(exit_code=exit_code)
    file = folder.path / "result.json"

    assert (digest, read_record(file).exit_code) == (digest_of(file) if has_ended else "", stored_code)
    assert file.read_text().startswith('{\n "') is has_ended


@pytest.mark.parametrize("course", [None, burn_in()])
def test_only_a_burn_in_is_written_to_outlast_a_power_cut(folder, monkeypatch, course):
    seen = []
    monkeypatch.setattr(RunFolder, "flush", lambda _: seen.append("flushed"))
    monkeypatch.setattr(writing, "write_whole", lambda *_, durable: seen.append(durable))

    Publisher(record(burn_in=course), folder).save_record()

    assert seen == (["flushed", True] if course else [False])


def test_all_files_and_their_copies_show_the_record_that_is_given(folder, tmp_path):
    publisher = Publisher(record(), folder, tmp_path / "copy.xml", tmp_path / "copy.html")

    publisher.save_all(record(failed()), render=lambda shown, digest: f"{shown.verdict} {digest}".encode())

    assert (tmp_path / "copy.html").read_text() == f"rejected {digest_of(folder.path / 'result.json')}"
    assert COPY in (tmp_path / "copy.xml").read_text()


def test_a_finished_run_is_sealed_and_holds_no_secret(folder, monkeypatch):
    monkeypatch.setenv("SITE_TOKEN", "not-for-the-record")
    publisher = Publisher(record(check(COPY, message="not-for-the-record")), folder)
    publisher.save_sku_and_plan(None, load_plan("quick"))

    assert publisher.finish() is None
    assert names_in(folder) == {"result.json", "junit.xml", "report.html", "resolved-plan.yaml", "SHA256SUMS"}
    assert "not-for-the-record" not in (folder.path / "result.json").read_text()
    assert not inspect(folder.path).problems


def test_a_run_that_cannot_be_sealed_is_no_pass(folder, monkeypatch):
    monkeypatch.setattr(writing, "seal", refuse)

    with pytest.raises(OSError, match="the disk is full"):
        Publisher(record(check(COPY)), folder).finish()

    assert read_record(folder.path / "result.json").unfinished == "the results could not be written: the disk is full"
    assert "INCOMPLETE" in (folder.path / "report.html").read_text()
    assert "<error" in (folder.path / "junit.xml").read_text()


@pytest.mark.parametrize(("found", "given", "code"), [(check(COPY), None, 10), (failed(), None, 1), (failed(), 2, 2)])
def test_the_exit_code_after_giving_up(folder, found, given, code):
    Publisher(record(found), folder).give_up(FULL, given)

    assert read_record(folder.path / "result.json").exit_code == code


@pytest.mark.parametrize(("found", "left"), [(check(COPY), set()), (failed(), {"result.json"})])
def test_if_nothing_can_be_written_no_pass_is_left(folder, tmp_path, monkeypatch, found, left):
    (link := tmp_path / "link.html").symlink_to(put(tmp_path / "page.html"))
    publisher = Publisher(record(found), folder, tmp_path / "copy.xml", link)
    publisher.save_all()
    monkeypatch.setattr(writing, "write_whole", refuse)

    publisher.give_up(FULL)

    assert (names_in(folder), (tmp_path / "copy.xml").exists(), link.is_symlink()) == (left, False, True)
