"""Sends lines to a database in the background. Whatever the database does, the run goes on."""

import base64
import re
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.monitor.telemetry.web import WebError, checked_url, request
from pytest_gpuaccept.record.telemetry import Export

_EVERY_S = 5.0
_BATCH_LINES = 5000
_WAITING_LINES = 25_000  # An hour at one reading a second. Beyond that the oldest go.
_PAUSES_S = (1.0, 4.0, 15.0, 60.0)  # Before each further try of a batch.
# InfluxDB's words. It answers 400 also when it has stored the other lines of a batch.
_PARTIAL_WRITE = re.compile(rb"partial write: ([a-z][a-z -]*[a-z]).*?dropped(?:_points)?=(\d{1,9})")
_NO_DATABASE = re.compile(rb'\{"error":"database (?:is required|not found)')


@dataclass(frozen=True)
class Database:
    shown: str  # Without the query, which may hold a password.
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)


def _authorisation(environ: Mapping[str, str]) -> dict[str, str]:
    if token := environ.get("GPUACCEPT_EXPORT_TOKEN", "").strip():
        if not (token.isascii() and token.isprintable()):
            raise BadInput("GPUACCEPT_EXPORT_TOKEN holds characters that a token cannot have.")
        return {"Authorization": f"Bearer {token}"}
    for prefix in ("GPUACCEPT_EXPORT", "MEERKAT"):
        user, password = environ.get(f"{prefix}_USERNAME"), environ.get(f"{prefix}_PASSWORD")
        if user and password:
            login = f"{user}:{password}".encode(errors="surrogateescape")
            return {"Authorization": f"Basic {base64.b64encode(login).decode()}"}
        if user or password:
            raise BadInput(f"set both {prefix}_USERNAME and {prefix}_PASSWORD, or neither.")
    return {}


def database_at(url: str, environ: Mapping[str, str], option: str) -> Database:
    try:
        parts = checked_url(url, option, "https://HOST:8428/write")
    except BadInput as error:
        raise BadInput(f"{error} A login goes in GPUACCEPT_EXPORT_USERNAME and GPUACCEPT_EXPORT_PASSWORD.") from None
    if parse_qs(parts.query).get("precision", ["ns"])[0] not in ("n", "ns"):
        raise BadInput(f"{option}: timestamps are sent in nanoseconds. Drop precision= from the address.")
    parts = parts._replace(path=parts.path if parts.path.strip("/") else "/write", fragment="")
    headers = {"Content-Type": "text/plain; charset=utf-8", **_authorisation(environ)}
    return Database(parts._replace(query="").geturl(), parts.geturl(), headers)


def _refused(error: WebError, lines: int) -> tuple[int, str]:
    """How many of a batch's lines were not stored, and why."""
    if partial := _PARTIAL_WRITE.search(error.reply):
        dropped = int(partial[2]) + error.reply.count(b"unable to parse")
        return min(dropped, lines), f"it refused them ({brief(partial[1].decode(), 60)})"
    if _NO_DATABASE.match(error.reply):
        return lines, f"{error}. End the address with ?db=NAME, and name a database that exists"
    return lines, str(error)


class Exporter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: deque[str] = deque(maxlen=_WAITING_LINES)
        self._lock, self._ending = threading.Lock(), threading.Event()
        self._offered = self._sent = 0
        self._problem: str | None = None
        self._thread = threading.Thread(target=self._run, name="gpuaccept-export", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def offer(self, lines: Iterable[str]) -> None:
        with self._lock:
            for line in lines:
                self._waiting.append(line)
                self._offered += 1

    def finish(self, within_s: float) -> Export:
        self._ending.set()
        self._thread.join(within_s)
        with self._lock:
            self._waiting.clear()
            lost = self._offered - self._sent
        problem = self._problem or "it did not keep up"
        return Export(self._database.shown, self._offered - lost, lost, problem if lost else None)

    def _send(self, batch: list[str]) -> None:
        """Every line has its timestamp, so one that arrives twice does no harm."""
        for pause_s in (*_PAUSES_S, None):
            try:
                request(self._database.url, self._database.headers, "\n".join([*batch, ""]).encode())
            except WebError as error:
                lost, problem = _refused(error, len(batch))
                self._problem = problem if lost else self._problem
                if error.lasting or not lost or pause_s is None:
                    self._sent += len(batch) - lost
                    return
                self._ending.wait(pause_s)
            else:
                self._sent += len(batch)
                return

    def _run(self) -> None:
        last = False
        while not last:
            last = self._ending.wait(_EVERY_S)
            while True:
                with self._lock:
                    batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _BATCH_LINES))]
                if batch:
                    self._send(batch)
                if len(batch) < _BATCH_LINES:
                    break
