"""Keeps a run's files in step with its record."""

import contextlib
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import secret_values
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.record.folder import (
    EARLIER,
    JUNIT,
    PLAN_FILE,
    REPORT,
    RESULT,
    RUN_FILES,
    SKU_FILE,
    RunFolder,
    write_named,
    write_whole,
)
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Record, read_record
from pytest_gpuaccept.record.scrub import scrub
from pytest_gpuaccept.record.seal import seal
from pytest_gpuaccept.record.signature import signer_of
from pytest_gpuaccept.record.verdict import EXIT_INCOMPLETE, EXIT_OK, conclude
from pytest_gpuaccept.reports.certificate import render_page
from pytest_gpuaccept.reports.junit import render_junit
from pytest_gpuaccept.spec.flat import flattened, without_secrets
from pytest_gpuaccept.spec.plan import Plan
from pytest_gpuaccept.spec.sku import Sku

Render = Callable[[Record, str], bytes]  # The page, from a record and the SHA-256 of its file.


def _printable(value: object) -> object:
    if isinstance(value, dict):
        return {printable(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    return printable(value) if isinstance(value, str) else value


def cleaned(identity: NodeIdentity) -> NodeIdentity:
    """With the control characters that a node's own texts may hold spelled out."""
    return msgspec.convert(_printable(msgspec.to_builtins(identity)), NodeIdentity)


@dataclass
class Publisher:
    """Its methods raise OSError when a file cannot be written."""

    record: Record
    folder: RunFolder
    junit_copy: Path | None = None
    html_copy: Path | None = None
    key: Path | None = None
    is_anothers: bool = False  # The run took place elsewhere.
    _started: float = field(default_factory=time.monotonic)
    _stopped: bool = False

    def __post_init__(self) -> None:
        self.record.signer = signer_of(self.key)
        self._stopped = bool(self.record.rejudged) or self.is_anothers  # Those keep the times of their measurements.
        if not self._stopped:
            self.record.started = utc()

    def _write(self, name: str, content: bytes, copy: Path | None) -> None:
        write_whole(self.folder.path / name, content, durable=self.record.burn_in is not None)
        if copy:
            write_named(copy, content)

    def conclude(self, record: Record | None = None, exit_code: int | None = None) -> Record:
        """Bring the duration and the verdict up to date. The clock stops when the run has ended."""
        record = record or self.record
        if not self._stopped:
            record.duration_s = round(time.monotonic() - self._started, 3)
        self._stopped = exit_code is not None or not record.unfinished or bool(record.rejudged) or self.is_anothers
        conclude(record, exit_code)
        return record

    def save_record(self, record: Record | None = None, exit_code: int | None = None) -> str:
        """Quick enough to follow every check. Returns the file's SHA-256, unless the run is still under way."""
        record = self.conclude(record, exit_code)
        content = msgspec.json.encode(record)
        if has_ended := exit_code or not record.unfinished:
            content = msgspec.json.format(content, indent=1) + b"\n"
        if record.burn_in:  # That is when nodes lose power.
            self.folder.flush()
        self._write(RESULT, content, None)
        return hashlib.sha256(content).hexdigest() if has_ended else ""

    def save_all(
        self, record: Record | None = None, exit_code: int | None = None, render: Render = render_page
    ) -> None:
        sha256 = self.save_record(record, exit_code)
        self._write(JUNIT, render_junit(record or self.record), self.junit_copy)
        self.save_page(render(record or self.record, sha256))

    def save_page(self, page: bytes) -> None:
        self._write(REPORT, page, self.html_copy)

    def save_sku_and_plan(self, sku: Sku | None, plan: Plan | None = None) -> None:
        """The SKU and the plan, as files that need no other."""
        for name, spec in ((SKU_FILE, sku), (PLAN_FILE, plan)):
            if spec:
                content = flattened(spec).encode(errors="replace")
                write_whole(self.folder.path / name, without_secrets(content, secret_values()))

    def scrub(self) -> None:
        scrub(self.record, secret_values())

    def seal(self) -> str | None:
        """Returns a word for the user, if some of their files in the folder were left out."""
        self.folder.scrub_logs()
        return seal(self.folder.path, self.key, (*RUN_FILES, f"{EARLIER}*Z*"))

    def finish(self) -> str | None:
        """Save all, then seal. If that fails, what is left does not read as a pass."""
        self.scrub()
        try:
            self.save_all()
            return self.seal()
        except OSError as error:
            self.give_up(error)
            raise

    def give_up(self, error: OSError, exit_code: int | None = None) -> None:
        """Say in the record that the results could not be written. On a full disk the reports make room for that."""
        self.record.unfinished = printable(f"the results could not be written: {error}")
        conclude(self.record, code := exit_code or self.record.exit_code or EXIT_INCOMPLETE)
        for stale in (self.folder.path / REPORT, self.folder.path / JUNIT, self.junit_copy, self.html_copy):
            with contextlib.suppress(OSError):
                if stale and stale.is_file() and not stale.is_symlink():
                    stale.unlink()
        try:
            self.save_record(exit_code=code)
        except OSError:
            with contextlib.suppress(OSError, BadInput):
                if read_record(self.folder.path / RESULT).exit_code == EXIT_OK:
                    (self.folder.path / RESULT).unlink()
        with contextlib.suppress(OSError):
            self._write(JUNIT, render_junit(self.record), self.junit_copy)
        with contextlib.suppress(OSError):
            self.save_page(render_page(self.record))
