"""Installed programs, and servers on loopback for the tests of carbon and of the export."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from calendar import timegm
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
MINUTES = "%Y-%m-%dT%H:%MZ"


def skip_outside_ci(reason):
    """For a test that lacks a program or data. CI must run every test, so there it fails."""
    if os.environ.get("GPUACCEPT_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    if not (path := shutil.which(name)):
        skip_outside_ci(f"{name} is not installed")
    return path


def clear_proxies_and_logins(monkeypatch):
    """From the proxies and logins of whoever runs the tests."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("MEERKAT_", "GPUACCEPT_EXPORT_", "GPUACCEPT_CARBON_")):
            monkeypatch.delenv(name)


class Server:
    """`answer(request)` gives a status and a body, and perhaps headers. With None it never answers."""

    def __init__(self, answer=lambda request: (204, b""), tls=None):
        self.requests, self._closing = [], threading.Event()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                server.requests.append(self)
                if (reply := answer(self)) is None:
                    server._closing.wait()
                    return
                status, body, headers = (*reply, {})[:3]
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        scheme = "http"
        if tls:
            scheme = "https"
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{scheme}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def lines(self):
        return [line for request in self.requests for line in request.body.splitlines()]


def carbon_api(forecast, shape=lambda data: data):
    """Answers as the Carbon Intensity API does: with the half-hours that end within the range."""

    def answer(request):
        start, end, region = re.fullmatch(r"/regional/intensity/(.+Z)/(.+Z)/regionid/(\d+)", request.path).groups()
        start, end = (timegm(time.strptime(each, MINUTES)) for each in (start, end))
        if end - start > 14 * 86400:
            return 400, b'{"error": {"code": "400 Bad Request", "message": "The date range is too long"}}'
        periods = [
            {
                "from": time.strftime(MINUTES, time.gmtime(until - 1800)),
                "to": time.strftime(MINUTES, time.gmtime(until)),
                "intensity": {"forecast": forecast(until - 1800), "index": "moderate"},
                "generationmix": [{"fuel": "gas", "perc": 43.6}],
            }
            for until in range(-(-start // 1800) * 1800, end + 1, 1800)
        ]
        return 200, json.dumps({"data": shape({"regionid": int(region), "data": periods})}).encode()

    return Server(answer)


class _Database:
    """A real one, which runs for the length of a `with`."""

    def __init__(self, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.url, self._log = f"http://{self._address}", folder / "log"

    def __enter__(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(self._argv, stdout=log, stderr=log)
        # Its own word, so that nothing is sent to a stranger who took the port in between.
        until = time.monotonic() + 60
        while not re.search(self._READY, self._log.read_text()):
            if self._process.poll() is not None or time.monotonic() > until:
                self.__exit__()
                pytest.fail(self._log.read_text())
            time.sleep(0.05)
        time.sleep(0.3)
        assert self._process.poll() is None, self._log.read_text()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def ask(self, path, body=None, **query):
        with _DIRECT.open(f"{self.url}{path}?{urllib.parse.urlencode(query)}", body, 30) as reply:
            return reply.read()


class InfluxDB(_Database):
    """Of version 1."""

    _READY = "Listening for signals"

    def __init__(self, folder):
        super().__init__(folder)
        # Debian's build has the first key, and the makers' the second.
        (folder / "influxdb.conf").write_text(f"""
            reporting-enabled = false
            reporting-disabled = true
            bind-address = "127.0.0.1:0"
            [meta]
            dir = "{folder}/meta"
            [data]
            dir = "{folder}/data"
            wal-dir = "{folder}/wal"
            [http]
            bind-address = "{self._address}"
            """)
        self._argv = [program("influxd"), "run", "-config", folder / "influxdb.conf"]

    def create(self, name):
        """A database. Returns the address to write to."""
        self.ask("/query", b"", q=f"CREATE DATABASE {name}")
        return f"{self.url}/write?db={name}"

    def points(self, name):
        """By measurement, each with the tags and fields that it has."""
        [result] = json.loads(self.ask("/query", db=name, q="SELECT * FROM /.*/"))["results"]
        return {
            series["name"]: [
                {key: value for key, value in zip(series["columns"], row, strict=True) if value is not None}
                for row in series["values"]
            ]
            for series in result.get("series", [])
        }


class VictoriaMetrics(_Database):
    _READY = "starting (http )?server"

    def __init__(self, folder):
        super().__init__(folder)
        options = [f"-httpListenAddr={self._address}", f"-storageDataPath={folder}/data", "-search.latencyOffset=0s"]
        self._argv = [program("victoria-metrics"), *options, "-search.disableCache", "-memory.allowedBytes=200MB"]

    def wait_past(self, unix_s):
        """Whatever its latencyOffset, it distrusts the last second, and answers for it with an earlier value."""
        while time.time() < unix_s + 1.1:
            time.sleep(0.1)

    def eventually(self, read):
        """What was written becomes visible a moment later."""
        until = time.monotonic() + 20
        while True:
            self.ask("/internal/force_flush")
            if (found := read()) or time.monotonic() > until:
                return found
            time.sleep(0.2)

    def series(self, match):
        lines = self.eventually(lambda: self.ask("/api/v1/export", **{"match[]": match}).splitlines())
        return [json.loads(line) for line in lines]
