"""Packs one archive for the vendor, of a node or of a fleet's rejected nodes."""

import gzip
import os
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import hide, redact_bytes, secret_values
from pytest_gpuaccept.core.text import counted, printable, some
from pytest_gpuaccept.core.vendor import BugReport, vendors
from pytest_gpuaccept.probes.node import hostname
from pytest_gpuaccept.probes.tools import InstalledTools
from pytest_gpuaccept.record import folder as files
from pytest_gpuaccept.record.fleet import FLEET, FleetNode, read_fleet
from pytest_gpuaccept.record.identity import NodeIdentity
from pytest_gpuaccept.record.model import Record, read_record
from pytest_gpuaccept.record.plain_files import plain_files, read_plain
from pytest_gpuaccept.record.scrub import scrub, scrubbed_file
from pytest_gpuaccept.record.seal import seal, sealed_digests, sha256_of
from pytest_gpuaccept.record.verdict import conclude
from pytest_gpuaccept.reports.certificate import render_page
from pytest_gpuaccept.reports.claim import Claim, claims, record_between_nodes, render_claims, render_claims_text
from pytest_gpuaccept.reports.junit import render_junit
from pytest_gpuaccept.results.folders import (
    folder_of,
    is_fleet,
    node_record_file,
    record_file,
    refuse_within,
)
from pytest_gpuaccept.runs.node import as_it_stands
from pytest_gpuaccept.runs.parts import serial_of
from pytest_gpuaccept.spec.flat import without_secrets

SUFFIX = ".tar.gz"
_RENDERERS = {files.JUNIT: render_junit, files.REPORT: render_page}


def _safe(name: str) -> str:
    return re.sub(r"^[.-]|[^A-Za-z0-9._-]", "_", name)[:100] or "_"


def _is_no_bug_report(name: str) -> bool:
    return all(Path(name).name != vendor.bug_report.file for vendor in vendors())


def _changed(folder: Path, names: list[str], sealed: Mapping[str, str]) -> list[str]:
    """Of a run's files, those that differ from its seal, and then those that are gone."""
    to_compare = (name for name in names if _is_no_bug_report(name) and not name.startswith(files.SUMS))
    altered = [name for name in to_compare if sealed.get(name) != sha256_of(folder / name)]
    return altered + [name for name in sealed if name.partition("/")[0] in files.RUN_FILES and name not in names]


@dataclass
class _NodeFolder:
    """One node's part of the archive."""

    home: Path
    secrets: list[str]
    contents: list[str] = field(default_factory=list)

    def _put(self, name: str, content: bytes) -> None:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_bytes(content)

    def _cleaned(self, name: str, content: bytes) -> bytes:
        """A secret may be a word or a number that a file's format needs. What programs read must stay readable."""
        if name in (files.SKU_FILE, files.PLAN_FILE):
            return without_secrets(content, self.secrets)
        if any(fnmatchcase(name, f"{files.EVIDENCE}/{copy.format('*')}") for copy in files.RECORD_COPIES):
            return scrubbed_file(content, self.secrets)
        return content if name.startswith(files.SUMS) else redact_bytes(content, self.secrets)

    def _page(self, name: str, content: bytes, record: Record, *, is_outdated: bool) -> bytes:
        """If it must change, anew from the record, and so without pytest-html's table of captured output."""
        text = content.decode(errors="replace")
        return _RENDERERS[name](record) if is_outdated or hide(text, self.secrets) != text else content

    def _copy_run(self, file: Path, names: list[str], record: Record) -> bool:
        """Returns whether a copy differs from its original."""
        is_outdated, differs = record != read_record(file), False
        for name in filter(_is_no_bug_report, names):
            content = read_plain(file.parent / name)
            if name in _RENDERERS:
                clean = self._page(name, content, record, is_outdated=is_outdated)
            elif name == file.name:
                clean = scrubbed_file(content, self.secrets)
            else:
                clean = self._cleaned(name, content)
            self._put(f"results/{name}", clean)
            differs = differs or clean != content
        return differs

    def take_run(self, file: Path) -> Record:
        """Only the run's own files: whatever else its folder holds is not the vendor's business."""
        folder, record = file.parent, as_it_stands(file)
        sealed = sealed_digests(folder)
        scrub(record, self.secrets)
        names = plain_files(folder, files.RUN_FILES if file.name == files.RESULT else [file.name])
        redacted = self._copy_run(file, names, record)
        self.contents.append("results/ holds the record, the certificate and the raw evidence.")
        if record.verdict != read_record(file).verdict:
            self.contents.append("The certificate has findings from outside the run, so its own seal no longer fits.")
        elif redacted and sealed:
            self.contents.append("Secrets were taken out of them, so their own seal no longer fits.")
        if sealed is not None and (changed := _changed(folder, names, sealed)):
            self.contents.append(printable(f"CHANGED since the run was sealed: {some(changed, 3)}."))
        return record

    def take_run_in_fleet(self, file: Path, node: FleetNode, bug_report: Path | None) -> Record:
        record = self.take_run(file)
        if sha256_of(file) != node.record_sha256:
            raise BadInput(f"{file} is not the record that {FLEET} was made from. Run `gpuaccept fleet report`.")
        wanted = record.node.vendor.bug_report
        self.take_bug_report(wanted, bug_report or _found_beside(file, wanted))
        return record

    def take_fleet_evidence(self, folder: Path, node: FleetNode, own: Record) -> None:
        ids = {check.id for check in own.checks if not check.of_fleet}
        cited = [path for check in node.findings if check.id not in ids for path in check.evidence]
        for name in (names := plain_files(folder, cited)):
            self._put(f"fleet/{name}", redact_bytes(read_plain(folder / name), self.secrets))
        if names:
            self.contents.append("fleet/ holds the logs of the tests between nodes.")

    def take_bug_report(self, report: BugReport, file: Path | None) -> None:
        if file is None:
            self.contents.append(f"The output of {report.source} was not collected.")
            return
        try:
            with file.open("rb") as raw, gzip.open(self.home / report.file, "wb", compresslevel=6) as copy:
                source = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
                while lines := source.readlines(1 << 20):
                    copy.write(redact_bytes(b"".join(lines), self.secrets))
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise BadInput(f"{file}: cannot be read: {error.strerror}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise BadInput(f"{file}: not a whole bug report: {error}") from None
        self.contents.append(f"{report.file} is from {report.source}.")

    def summarise(self, record: Record) -> None:
        self._put("summary.html", render_claims(record, self.contents))
        self._put("summary.txt", render_claims_text(record, self.contents))


def _collect(record: Record, scratch: Path, say: Callable[[str], None]) -> Path:
    if record.label or record.node.hostname != hostname():
        raise BadInput(f"--collect reports on this machine, {hostname()}, and that run was not made on it.")
    record.node.vendor.bug_report.collect(InstalledTools(dict(os.environ)), scratch, say)
    return scratch / record.node.vendor.bug_report.file


def _found_beside(file: Path, report: BugReport) -> Path | None:
    names = plain_files(file.parent, (report.file, f"{files.EVIDENCE}/{report.file}"))
    return next((file.parent / name for name in names), None)


def _of_node(
    file: Path, home: Path, bug_reports: list[str], collect: bool, say: Callable[[str], None]
) -> tuple[str, list[str]]:
    stage = _NodeFolder(home, secret_values())
    record = stage.take_run(file)
    wanted = record.node.vendor.bug_report
    report = _found_beside(file, wanted)
    if len(bug_reports) > 1 or (bug_reports and collect):
        raise BadInput("one node has one bug report. Give --bug-report once, or --collect.")
    if collect:
        report = _collect(record, home.parent, say)
    elif bug_reports:
        report = Path(bug_reports[0].removeprefix(f"{record.node.hostname}="))
    stage.take_bug_report(wanted, report)
    stage.summarise(record)
    said = [record.summary, f"{counted(len(claims(record)), 'finding')} in summary.html.", *stage.contents[1:]]
    if report is None:
        said.append(wanted.how_to_add)
    return f"{record.node.hostname}-{re.sub('[-:]', '', record.started)}", said


def _as_the_fleet_judged(own: Record, node: FleetNode, secrets: list[str]) -> Record:
    found = {check.id: check for check in node.findings}
    followers = {check.id for check in own.checks if check.consequence_of}
    rest = [c for c in own.checks if c.id not in found and (not c.is_bad or c.id in followers)]
    record = replace(own, checks=[*found.values(), *rest])
    scrub(record, secrets)
    conclude(record)
    return record


def _in_the_index(claim: Claim, record: Record) -> str:
    """A GPU without a serial, as in a VM, goes by its UUID."""
    gpu = next((gpu for gpu in record.node.gpus if gpu.name == claim.check.component), None)
    serial = serial_of(gpu) if gpu else claim.facts.get("Serial")
    return f"{claim.heading} {serial or ''}".strip()


def _of_fleet(folder: Path, home: Path, bug_reports: list[str], collect: bool) -> tuple[str, list[str]]:
    fleet, secrets = read_fleet(folder / FLEET), secret_values()
    rejected = {node.hostname: node for node in fleet.nodes if node.verdict == "rejected"}
    between = [check for check in fleet.checks if check.outcome == "failed"]
    if not rejected and not between:
        raise BadInput(f"nothing in this fleet was rejected, so there is nothing to send. {fleet.summary}")
    reports = {host: Path(file) for host, _, file in (typed.partition("=") for typed in bug_reports)}
    if collect or reports.keys() - rejected.keys():
        raise BadInput(f"for a fleet, write --bug-report HOST=FILE, with a rejected host: {some(rejected)}.")
    index = [fleet.summary, ""]
    links = record_between_nodes(fleet, between)
    whole = FleetNode(hostname=links.node.hostname, verdict="rejected", findings=links.checks)
    for node in [*rejected.values(), whole] if between else rejected.values():
        name = _safe(node.hostname)
        stage = _NodeFolder(home / (f"{name}-{len(index)}" if (home / name).exists() else name), secrets)
        stage.home.mkdir()
        own = Record(node=NodeIdentity(node.hostname), simulated=node.simulated, started=fleet.written, unfinished=None)
        if node is whole:
            own = replace(links, checks=[])
        elif node.record:
            own = stage.take_run_in_fleet(node_record_file(folder, node.record), node, reports.get(node.hostname))
        stage.take_fleet_evidence(folder, node, own)
        stage.summarise(record := _as_the_fleet_judged(own, node, secrets))
        worst = (_in_the_index(claim, record) for claim in claims(record) if claim.check.is_bad)
        index.append(f"{stage.home.name}/summary.html: {some(worst, 4)}")
    (home / "index.txt").write_bytes(printable("\n".join([*index, ""])).encode())
    return f"fleet-{re.sub('[-:]', '', fleet.written)}", [*index[:1], *index[2:12]]


def _anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mode = 0, 0, "", "", 0o755 if entry.isdir() else 0o644
    return entry


def _pack(home: Path, out: Path, name: str) -> Path:
    """Never over another file, and never left half written."""
    archive = out if out.name.endswith(SUFFIX) else out / f"{name}{SUFFIX}"
    number = 1
    while os.path.lexists(archive) and archive != out:
        archive = out / f"{name}-{(number := number + 1)}{SUFFIX}"
    with tarfile.open(packed := home.parent / f"packed{SUFFIX}", "w:gz", compresslevel=6) as tar:
        tar.add(home, name, filter=_anonymous)
    archive.parent.mkdir(parents=True, exist_ok=True)
    file = archive.open("xb")
    try:
        with file, packed.open("rb") as source:
            shutil.copyfileobj(source, file)
    except BaseException:
        archive.unlink()
        raise
    return archive


def write_bundle(given: Path, out: Path, bug_reports: list[str], collect: bool, say: Callable[[str], None]) -> Path:
    """Each of `bug_reports` is FILE or HOST=FILE. With `collect`, one is made now. Returns the archive."""
    if ((folder := folder_of(given)) / files.SUMS).exists():
        refuse_within(out, folder)
    try:
        with tempfile.TemporaryDirectory(prefix="gpuaccept-") as scratch:
            (home := Path(scratch, "bundle")).mkdir()
            if is_fleet(given):
                name, said = _of_fleet(folder, home, bug_reports, collect)
            else:
                name, said = _of_node(record_file(given), home, bug_reports, collect, say)
            seal(home)
            archive = _pack(home, out, _safe(f"gpuaccept-bundle-{name}"))
    except OSError as error:
        raise BadInput(f"cannot write the bundle to {out}: {error}") from None
    say("\n".join(said))
    return archive
