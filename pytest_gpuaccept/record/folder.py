"""The folder of a run."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import redact, redact_bytes, secret_values
from pytest_gpuaccept.record.plain_files import is_plain
from pytest_gpuaccept.record.scrub import scrubbed_file

DEFAULT_HOME = Path("gpuaccept-results")
RESULT, JUNIT, REPORT, EVIDENCE = "result.json", "junit.xml", "report.html", "evidence"
SKU_FILE, PLAN_FILE = "resolved-sku.yaml", "resolved-plan.yaml"
SEAL_FILES = SUMS, SIGNATURE, SIGNER = "SHA256SUMS", "SHA256SUMS.sig", "SHA256SUMS.pub"
RUN_FILES = (RESULT, JUNIT, REPORT, EVIDENCE, SKU_FILE, PLAN_FILE, *SEAL_FILES)
EARLIER = "earlier-"
REQUEST = ".request-"  # Begins the empty files that `fleet stop` leaves for a controller. They are never sealed.
LOCK = ".gpuaccept.lock"  # There only while the folder is being written, and never sealed.
ATTEMPT_COPY, REJUDGED_COPY, OWN_COPY = "attempt-{}.json", "rejudged-{}.json", "own-{}"  # In the evidence.
RECORD_COPIES = (ATTEMPT_COPY, REJUDGED_COPY, OWN_COPY.format(RESULT))


def _flush(path: Path) -> None:
    """A file, or the names in a folder. Some file systems cannot."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_whole(path: Path, content: bytes, *, durable: bool = False) -> None:
    """A reader, or a crash, meets the old content or the new, never half. A link is replaced, not followed.

    With `durable` that holds for a power cut too.
    """
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.unlink(missing_ok=True)
        draft.write_bytes(content)
        if durable:
            _flush(draft)
        draft.replace(path)
        if durable:
            _flush(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_named(path: Path, content: bytes) -> None:
    """To a file that the user named, which may be a link, or a device such as /dev/stdout."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or (path.exists() and not path.is_file()):
        path.write_bytes(content)
    else:
        write_whole(path, content)


def new_folder(parent: Path, name: str) -> Path:
    """With a number after the name, if that is taken."""
    for attempt in itertools.count(1):
        folder = parent / (name if attempt == 1 else f"{name}-{attempt}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder
    raise AssertionError


def _stamp(seconds: float | None = None) -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(seconds))


def set_aside(folder: Path, names: Iterable[str]) -> Path | None:
    """Move those that exist into a new `earlier-TIME` within the folder, and return that."""
    earlier = [path for name in names if os.path.lexists(path := folder / name)]
    if not earlier:
        return None
    # Whatever the clock did, the names sort as the runs were made.
    stamps = (path.name.removeprefix(EARLIER)[:16] for path in folder.glob(f"{EARLIER}????????T??????Z*"))
    aside = new_folder(folder, EARLIER + max([_stamp(earlier[0].lstat().st_mtime), *stamps]))
    for path in earlier:
        path.rename(aside / path.name)
    return aside


def _in_a_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", name)[:64]


def dated_folders(home: Path, name: str) -> list[Path]:
    """Those that `dated_folder` has made for that name."""
    own = re.compile(rf"\d{{8}}T\d{{6}}Z-{re.escape(_in_a_name(name))}(-\d+)?")
    return [folder for folder in home.glob("*Z-*") if own.fullmatch(folder.name)]


def dated_folder(home: Path, name: str) -> Path:
    """A new one, with a `latest` link to it."""
    home.mkdir(parents=True, exist_ok=True)
    folder = new_folder(home, f"{_stamp()}-{_in_a_name(name)}")
    with contextlib.suppress(OSError):  # Some file systems have no links.
        (link := home / f".latest.{os.getpid()}").symlink_to(folder.name)
        link.replace(home / "latest")
    return folder


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, out: Path | None, hostname: str) -> "RunFolder":
        """Exactly `out`, with an earlier run moved aside; or a new folder, with a `latest` link."""
        home = (out or DEFAULT_HOME).expanduser().absolute()
        try:
            home.mkdir(parents=True, exist_ok=True)
            if out:
                set_aside(folder := home, RUN_FILES)
            else:
                folder = dated_folder(home, hostname)
            (folder / EVIDENCE).mkdir()
        except OSError as error:
            raise BadInput(f"cannot write the results to {home}: {error.strerror}. Name another folder.") from None
        return cls(folder)

    @property
    def evidence(self) -> Path:
        return self.path / EVIDENCE

    def path_of(self, name: str) -> str:
        """Within the folder, of the evidence that `keep` saves under that name."""
        return f"{EVIDENCE}/{re.sub(r'[^A-Za-z0-9._-]', '_', redact(name, secret_values()))[:150]}"

    def keep(self, name: str, content: str | bytes) -> str:
        """Save raw output, less any secret. Returns its path within the folder."""
        raw = content.encode(errors="replace") if isinstance(content, str) else content
        write_whole(self.path / (kept := self.path_of(name)), redact_bytes(raw, secret_values()))
        return kept

    def flush(self) -> None:
        """So that the folder and its evidence outlast a power cut."""
        files = (*self.evidence.glob("*"), self.path / SKU_FILE, self.path / PLAN_FILE)
        for path in (*filter(is_plain, files), self.evidence, self.path, self.path.parent):
            _flush(path)

    def keep_record(self, name: str, content: bytes) -> str:
        """As `keep`, for the copy of a record, which is read again."""
        write_whole(self.evidence / name, scrubbed_file(content, secret_values()))
        return f"{EVIDENCE}/{name}"

    def scrub_logs(self) -> None:
        """Children write theirs themselves."""
        values = secret_values()
        for log in filter(is_plain, self.evidence.glob("*.log")):
            if (clean := redact_bytes(content := log.read_bytes(), values)) != content:
                write_whole(log, clean)
