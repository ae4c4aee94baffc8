"""The history: adding a week to its database, and its page for a year."""

import hashlib
import json
import shutil
import sqlite3
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import msgspec
import numpy as np

from benchmarks.harness import Row, interleaved, output_of, program, ratio_row
from benchmarks.runs import cost
from pytest_gpuaccept.core.times import utc
from tests.helpers.cloned_runs import simulated_run
from tests.helpers.histories import DAY_S, Weeks, failing

_COMMAND = (sys.executable, "-m", "pytest_gpuaccept")
_YEAR = 52


def _a_week(top, nodes):
    """Of whole, sealed records. One node in a hundred is rejected."""
    weeks = Weeks(simulated_run(top / "original", "dgx-h100"), top, 1)
    weeks.fill([f"n{n}" for n in range(nodes)], lambda host, _: [failing()] if int(host[1:]) % 100 == 1 else [])
    return top / "week0"


def _history(top, *arguments):
    figures = cost(top, *_COMMAND, "history", *arguments, "--out", "history")
    return figures, json.loads((top / "history/history.json").read_bytes())


def _with_earlier_weeks(week_file, file, weeks):
    """Copies of the week's rows, since a year of whole records would take 35 GB of disk.

    Each figure scatters by 0.15%, the driver changes every four weeks, and one node in a hundred has been losing 2% a
    week for the last six.
    """
    shutil.copy(week_file, file)
    database, noise = sqlite3.connect(file), np.random.default_rng(0)
    database.row_factory = sqlite3.Row
    rates = "SELECT metric NOT LIKE 'wear.%' AND unit <> 'C', higher_is_better FROM columns WHERE layout = ?"
    rows = database.execute("SELECT * FROM runs JOIN figures ON run = id").fetchall()
    columns = {
        row["layout"]: np.array(database.execute(f"{rates} ORDER BY position", [row["layout"]]).fetchall()).T
        for row in rows
    }
    for ago in range(1, weeks):
        for row in rows:
            run, record = dict(row), msgspec.json.decode(row["record"])
            values, (is_rate, higher_is_better) = np.array(json.loads(run.pop("list"))), columns[run["layout"]]
            lost = 0.02 * min(ago, 6) * higher_is_better if int(run["host"][1:]) % 100 == 2 else 0
            values *= 1 + is_rate * (noise.normal(0, 0.0015, len(values)) + lost)
            del run["id"], run["run"]
            run["sha256"] = hashlib.sha256(f"{run['sha256']} {ago}".encode()).hexdigest()
            run["started"] = record["started"] = utc(time.time() - ago * 7 * DAY_S)
            record["replaces"] = [run["sha256"]]
            run["software"] = json.dumps(json.loads(run["software"]) | {"driver": f"580.{200 - ago // 4}"})
            run["record"], run["folder"] = msgspec.json.encode(record).decode(), f"archive/{ago}"
            query = f"INSERT INTO runs ({', '.join(run)}) VALUES ({', '.join('?' * len(run))})"
            number = database.execute(query, list(run.values())).lastrowid
            figures = [float(f"{value:.6g}") for value in values.tolist()]
            database.execute("INSERT INTO figures VALUES (?, ?)", [number, msgspec.json.encode(figures).decode()])
    database.commit()
    database.close()


def history_week(options):
    """Both commands read the same records, and write all their files."""
    nodes = options.nodes or 1024
    with tempfile.TemporaryDirectory() as scratch:
        week = _a_week(top := Path(scratch), nodes)

        def ours():
            (top / "week.db").unlink(missing_ok=True)
            (seconds, _), history = _history(top, week, "--db", "week.db")
            assert history["runs"] == nodes
            return seconds

        def report():
            with tempfile.TemporaryDirectory(dir=top) as out:
                return cost(top, *_COMMAND, "fleet", "report", week, "--out", out)[0]

        pairs = interleaved(ours, report, min(options.rounds, 5))
    return [ratio_row(f"adding a week of {nodes:,} nodes", "fleet report", "s", pairs, 0, 1.0)]


def _opening_s(page):
    chromium, started = program("chromium", "chromium"), time.monotonic()
    output_of(chromium, "--headless", "--no-sandbox", "--disable-gpu", f"--screenshot={page}.png", f"file://{page}")
    return time.monotonic() - started


def history_year(options):
    nodes, figures = options.nodes or 1024, {}
    with tempfile.TemporaryDirectory() as scratch:
        week = _a_week(top := Path(scratch), nodes)
        _history(top, week, "--db", "week.db")
        for weeks in (_YEAR // 4, _YEAR):
            _with_earlier_weeks(top / "week.db", top / "all.db", weeks)
            tries = [_history(top, "--db", "all.db") for _ in range(3)]
            figures[weeks] = [median(column) for column in zip(*(each for each, _ in tries), strict=True)]
        history, page = tries[0][1], top / "history/history.html"
        declining = {host for each in history["attention"] if each["kind"] == "declining" for host in each["hosts"]}
        assert history["runs"] == nodes * _YEAR
        assert declining == {f"n{n}" for n in range(2, nodes, 100)}, declining
        (empty := top / "empty.html").write_text("<p>empty")
        opening = interleaved(lambda: _opening_s(page), lambda: _opening_s(empty), 3)
        page_mb, file_mb = page.stat().st_size / 1e6, (top / "all.db").stat().st_size / 1e6
    (quarter_s, _), (seconds, megabytes) = figures.values()
    name, growth = f"page for a year of {nodes:,} nodes", seconds / quarter_s
    return [
        Row(
            name,
            f"{seconds:.1f} s",
            f"{quarter_s:.1f} (13 weeks)",
            f"{growth:.2f}",
            "30 s, and 4.4",
            seconds < 30 and growth <= 4.4,
        ),
        Row(f"its memory, from a file of {file_mb:.0f} MB", f"{megabytes:.0f} MB", "", "", "1 GB", megabytes < 1000),
        ratio_row(f"opening it ({page_mb:.1f} MB) in Chromium", "an empty page", "s", opening, 0, 2),
    ]


ALL = (history_week, history_year)
