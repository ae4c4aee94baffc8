"""What --db keeps, and the files that the command is pointed at."""

import contextlib
import gzip
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest

from pytest_gpuaccept.history import intake
from tests.helpers.docs import DOCS, blocks
from tests.helpers.histories import failing, reading, scaled, write_sealed
from tests.helpers.workspace import RECORDS

WITH_DB = ("results", "--db", "h.db")


def query(workspace, text):
    with contextlib.closing(sqlite3.connect(workspace.path / "h.db")) as database, database:
        return database.execute(text).fetchall()


def troubled(host, week):
    if host == "n1":
        return [scaled(1 - 0.02 * week, "matmul.", "gpu3"), reading("wear.remapped_rows", "gpu1", week)]
    return [week in (1, 4) and failing()]


def said(found):
    return {key: found[key] for key in ("attention", "problems", "nodes", "parts", "summary")}


def test_week_by_week_and_after_archiving_it_says_what_the_folders_say(workspace, weeks, history):
    shutil.move(weeks(5).fill(["n1", "n2"], troubled), workspace.path / "all")
    expected = said(history("all"))
    assert len(expected["attention"]) == 3
    for week in (3, 0, 4, 1, 2):
        shutil.move(workspace.path / f"all/week{week}", workspace.path / "results")
        assert "with 2 new runs" in history(*WITH_DB)["output"]
        shutil.rmtree(workspace.path / "results")
    assert said(history("--db", "h.db")) == expected


def test_a_run_is_taken_once_wherever_it_lies(workspace, weeks, history):
    results = weeks(2).fill(["n1"])
    history(*WITH_DB)
    shutil.copytree(results, workspace.path / "copy")
    (results / "latest").symlink_to("week1")
    found = history("results", "results/week0", "results/latest", "copy", "--db", "h.db")
    assert (found["runs"], found["problems"]) == (2, [])
    assert "with 0 new runs" in found["output"]


def test_only_folders_that_changed_are_read_again(weeks, history, monkeypatch):
    (made := weeks(3)).fill(["n1"])
    history(*WITH_DB)
    read, real = [], intake._read
    monkeypatch.setattr(intake, "_read", lambda home, *more: read.append(home.top) or real(home, *more))
    new = made.run("n2", 2)
    history(*WITH_DB)
    assert read == [new.resolve()]


def test_a_run_that_was_read_while_it_was_going_is_replaced(weeks, history):
    made = weeks(1)
    folder = made.run("n1", 0, lambda record: setattr(record, "unfinished", "the run did not finish"))
    (folder / "SHA256SUMS").unlink()
    assert [each["kind"] for each in history(*WITH_DB)["problems"]] == ["unsealed"]
    made.run("n1", 0)
    found = history(*WITH_DB)
    assert (found["runs"], found["problems"], found["verdicts"]) == (1, [], {"n1": "accepted"})


def cut_short(file):
    file.write_bytes(file.read_bytes()[:5000])


def edited(file):
    file.write_bytes(file.read_bytes().replace(b'"TFLOPS"', b'"TFLOPs"'))


@pytest.mark.parametrize("harm", [cut_short, edited, os.unlink])
def test_a_damaged_run_is_listed_until_it_is_restored(workspace, weeks, history, harm):
    file = weeks(3).fill(["n1"]) / "week1/n1/result.json"
    content = file.read_bytes()
    harm(file)
    for arguments in (WITH_DB, WITH_DB, ("--db", "h.db")):
        found = history(*arguments)
        assert [(each["kind"], each["path"]) for each in found["problems"]] == [("damaged", str(file.resolve()))]
        assert str(file.resolve()) in found["output"]
    assert "week1/n1/result.json" in (workspace.path / "out/history.html").read_text()
    file.write_bytes(content)
    found = history(*WITH_DB)
    assert (found["runs"], found["problems"]) == (3, [])


def test_a_half_copied_run_is_no_problem_once_it_was_read_whole(workspace, weeks, history):
    file = weeks(2).fill(["n1"]) / "week0/n1/result.json"
    content = file.read_bytes()
    cut_short(file)
    history(*WITH_DB)
    file.write_bytes(content)
    shutil.move(file.parents[1], workspace.path / "results/moved")
    assert history(*WITH_DB)["problems"] == []


def test_a_failure_that_was_read_outlasts_a_change_to_its_record(weeks, history):
    made = weeks(2)
    made.run("n1", 0)
    seal = (made.run("n1", 1, failing()) / "SHA256SUMS").read_text()
    history(*WITH_DB)
    (made.run("n1", 1) / "SHA256SUMS").write_text(seal)
    found = history(*WITH_DB)
    assert (found["verdicts"], [each["kind"] for each in found["problems"]]) == ({"n1": "rejected"}, ["damaged"])


def test_links_files_and_rehearsals_among_real_runs_are_listed(workspace, weeks, history):
    made = weeks(1)
    made.run("n1", 0, lambda record: setattr(record, "simulated", False))
    made.run("n2", 0, failing())
    write_sealed(made.record("n3", 0), workspace.path / "elsewhere")
    (workspace.path / "results/link").symlink_to(workspace.path / "elsewhere")
    (workspace.path / "results/loop").symlink_to("loop")
    workspace.write("results/old/week.tar.gz", "")
    found = history("results", workspace.write("bundle.tar.gz", ""))
    assert sorted(each["kind"] for each in found["problems"]) == ["left out", *["not read"] * 3]
    assert (found["verdicts"], found["exit_code"], found["simulated"]) == ({"n1": "accepted"}, 0, False)


KILLED_AT = """
import os, signal, sys
from pytest_gpuaccept.cli import main
from pytest_gpuaccept.history import database, intake
intake._RUNS_IN_A_TRANSACTION, insert, calls = 3, database.Database._insert, []
def counting(self, table, **values):
    calls.append(table)
    if calls.count("figures") == 5:
        self.sql.execute("PRAGMA cache_size = 1")
        self.sql.execute("CREATE TABLE spill AS SELECT zeroblob(1000000)")
        os.kill(os.getpid(), signal.SIGKILL)
    return insert(self, table, **values)
database.Database._insert = counting
main(sys.argv[1:])
"""


def test_it_survives_a_kill_in_the_middle_of_a_write(workspace, weeks, history):
    weeks(5).fill(["n1", "n2"], troubled)
    done = subprocess.run([sys.executable, "-c", KILLED_AT, "history", *WITH_DB], cwd=workspace.path)
    assert done.returncode == -signal.SIGKILL
    assert (workspace.path / "h.db-journal").exists()
    found = history(*WITH_DB)
    assert "with 7 new runs" in found["output"]
    assert said(found) == said(history())


def test_two_commands_at_once_take_each_run_once(workspace, weeks):
    weeks(5).fill(["n1", "n2"])
    command = [sys.executable, "-m", "pytest_gpuaccept", "history", *WITH_DB]
    both = [subprocess.Popen(command, cwd=workspace.path, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [each.wait() for each in both] == [0, 0]
    assert query(workspace, "SELECT count(*) FROM runs JOIN figures ON run = id") == [(10,)]


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("PRAGMA user_version = 2", "from a newer release"),
        ("PRAGMA application_id = 0", "another program's database"),
        (None, "cannot be used as a history: file is not a database"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_alone(workspace, weeks, history, statement, words):
    weeks(1).fill(["n1"])
    history(*WITH_DB)
    query(workspace, statement) if statement else workspace.write("h.db", "my notes\n" * 100)
    before = (workspace.path / "h.db").read_bytes()
    done = workspace.cli("history", *WITH_DB)
    assert (done.code, words in done.output) == (4, True)
    assert (workspace.path / "h.db").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name the folders"),
        (["--db=absent.db"], "name the folders"),
        (["absent"], "absent: there is no such folder"),
        (["empty"], "there is no run"),
        (["results", "--node=n9"], "there is no run of n9. There are runs of n1"),
        (["results", "--serial=123"], "no run found a part with the serial '123'"),
        (["results", "--out=results/week0/n1/page"], "whose seal that would break"),
        (["results", "--db=results/week0/n1/h.db"], "whose seal that would break"),
        (["results", "--db=/dev/null/h.db"], "cannot be used as a history"),
        (["results", "--db=empty"], "cannot be used as a history"),
    ],
)
def test_bad_input(workspace, weeks, arguments, words):
    weeks(1).fill(["n1"])
    (workspace.path / "empty").mkdir()
    done = workspace.cli("history", *arguments)
    assert (done.code, words in done.output) == (4, True), done.output


def test_the_manual_names_every_table_and_column_and_its_queries_answer(workspace, weeks, history):
    weeks(5).fill(["gpu017", "n1", "n2"], troubled)
    history(*WITH_DB)
    manual = (DOCS / "reference/history.md").read_text()
    for (table,) in query(workspace, "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"):
        [row] = re.findall(rf"^\| `{table}` \|.*", manual, re.MULTILINE)
        assert [name for _, name, *_ in query(workspace, f"PRAGMA table_info({table})") if f"`{name}`" not in row] == []
    assert [bool(query(workspace, each)) for each in blocks("reference/history.md", "sql")] == [True] * 3
    rows = query(
        workspace, "SELECT value FROM measurements WHERE serial = 'n1-gpu1' AND unit = 'rows' ORDER BY started"
    )
    assert rows == [(week,) for week in range(5)]


def test_the_records_of_earlier_releases_are_read(history):
    found = history(RECORDS)
    assert found["runs"] >= 3
    assert "damaged" not in {each["kind"] for each in found["problems"]}


def test_a_database_of_version_one_opens_and_takes_more(workspace, weeks, history):
    (workspace.path / "h.db").write_bytes(gzip.decompress((RECORDS.parent / "history-1.db.gz").read_bytes()))
    found = history("--db", "h.db")
    assert found["named"] - {("not tested",)} == {
        ("declining", "n1"),
        ("wear", "n1"),
        ("repeated failures", "n2"),
        ("between nodes", "f2", "f3"),
    }
    assert (found["runs"], [each["kind"] for each in found["problems"]]) == (14, ["unsealed"])
    weeks(1).fill(["n9"])
    assert history(*WITH_DB)["runs"] == 15
