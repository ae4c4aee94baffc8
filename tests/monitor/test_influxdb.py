"""The export, against a real InfluxDB 1."""

import math
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_gpuaccept.core.facts import GpuSample, GpuStatus
from pytest_gpuaccept.monitor.telemetry.export import Exporter, _refused, database_at
from pytest_gpuaccept.monitor.telemetry.history import ReadingHistory
from pytest_gpuaccept.monitor.telemetry.line_protocol import Lines
from pytest_gpuaccept.monitor.telemetry.sampler import Reading
from tests.helpers.services import InfluxDB, carbon_api, clear_proxies_and_logins

pytestmark = pytest.mark.service
NOON = 1725451200


@pytest.fixture(scope="module")
def influxdb(tmp_path_factory):
    with InfluxDB(tmp_path_factory.mktemp("influxdb")) as server:
        yield server


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    clear_proxies_and_logins(monkeypatch)


def exported(url, lines):
    exporter = Exporter(database_at(url, {}, "--export-url"))
    exporter.offer(lines)
    exporter.start()
    return exporter.finish(60)


def test_all_that_monitor_sends_is_stored(influxdb, cli, monkeypatch):
    with carbon_api(lambda start: 240) as api:
        monkeypatch.setenv("GPUACCEPT_CARBON_URL", api.url)
        options = ["--export-url", influxdb.create("whole"), "--carbon-region", "London", "--name", "train"]
        run = cli("monitor", "--simulate=azure-nc48ads-a100-v4", "--interval=0.1", "--out=out", *options, "sleep", "1")
    points = influxdb.points("whole")

    assert run.code == 0 and "did not reach" not in run.output
    readings = {"util", "power", "temp", "mem", "clk_speed", "mem_clk_speed", "clock_events"}
    assert set(points) == readings | {"carbon", "train", "gpuaccept_run"}
    elapsed_s = float(re.search(r"^elapsed_time: (.*)", Path("out/metrics.yml").read_text(), re.MULTILINE)[1])
    for name in ("train", "gpuaccept_run"):
        assert [point["duration_s"] for point in points[name]] == [pytest.approx(elapsed_s, abs=0.01)]


def test_no_name_and_no_reading_is_refused(influxdb):
    names = [
        "time",
        "_field",
        "#",
        "util",
        "gpuaccept_run",
        'a b,c="d"\\',
        '"',
        "=",
        ",",
        "\\,",
        "a\nb",
        "訓練",
        "\udcff",
    ]
    values = [0, 1, 0.5, 1e-9, 1e21, math.nan, math.inf]
    lines = []
    for number, name in enumerate(names):
        gpu = GpuStatus(0, product=name)
        history, own = ReadingHistory({"gpu0": gpu}, 1, 64), Lines([gpu], name, name, simulated=True)
        for step, value in enumerate(values):
            reading = Reading(step, NOON + 100 * number + step, {"gpu0": GpuSample(40, power_w=value)})
            if math.isfinite(value):
                history.add(reading)
            lines += [*own.of_reading(reading), *own.of_forecast(name, value, reading.unix_s)]
        lines += own.of_run(history.telemetry(), NOON + 100 * number + 50)

    outcome = exported(influxdb.create("odd"), lines)

    assert (outcome.problem, outcome.lines_sent) == (None, len(lines))
    assert sum(map(len, influxdb.points("odd").values())) == len(lines)


@pytest.mark.parametrize(
    ("name", "wrong", "says"),
    [
        ("types", ["m v=1i 3", "m v=2i 4"], "field type conflict"),
        ("reserved", ["m time=1 3"], "invalid field name"),
        ("numbers", ["m v=nan 3", "m v=inf 4"], "unable to parse"),
    ],
)
def test_of_a_partial_write_only_the_refused_lines_are_lost(influxdb, name, wrong, says):
    url = influxdb.create(name)
    exported(url, ["m v=0 0"])

    outcome = exported(url, ["m v=1 1", *wrong, "m v=2 2"])

    assert (outcome.lines_sent, outcome.lines_lost) == (2, len(wrong)) and says in outcome.problem
    assert [point["v"] for point in influxdb.points(name)["m"]] == [0, 1, 2]


@pytest.mark.parametrize("query", ["", "?db=absent"])
def test_without_a_database_all_is_lost(influxdb, query):
    outcome = exported(f"{influxdb.url}/write{query}", ["m v=1 1"])

    assert (outcome.lines_sent, outcome.lines_lost) == (0, 1) and "?db=NAME" in outcome.problem


@pytest.mark.parametrize(
    ("reply", "lost"),
    [
        (b'{"code":"unprocessable entity","message":"failed: partial write: field type conflict dropped=1"}', 1),
        (b'{"error":"partial write: fields stripped dropped_points=0 for database: gpu"}', 0),
    ],
)
def test_later_servers_word_a_partial_write_in_other_ways(reply, lost):
    """Made after public reports. Those servers were not run."""
    assert _refused(SimpleNamespace(reply=reply), 40)[0] == lost
