"""Writes a node's certificate, or a fleet's report, with the imported files as evidence."""

import re
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import printable, some
from pytest_gpuaccept.fleet.assessment.assess import ReportOptions
from pytest_gpuaccept.fleet.assessment.publish import prepare, publish
from pytest_gpuaccept.importing import Imported, import_node, not_judged
from pytest_gpuaccept.importing.files import SentFile
from pytest_gpuaccept.importing.nodes import Nodes
from pytest_gpuaccept.record.fleet import JOURNAL, Fleet
from pytest_gpuaccept.record.folder import DEFAULT_HOME, RunFolder, dated_folder
from pytest_gpuaccept.runs.journal import NODES
from pytest_gpuaccept.runs.writing import Publisher
from pytest_gpuaccept.spec.sku import Sku

_MAX_FILE_BYTES, _MAX_EVIDENCE_BYTES = 4 << 20, 64 << 20
_LISTING, _UNASSIGNED = "imported-files.txt", "unassigned"


def _originals(imported: Imported) -> Iterator[tuple[SentFile, bytes]]:
    """Decompressed, or no secret in them could be hidden."""
    room = _MAX_EVIDENCE_BYTES
    for file in imported.checks:
        if file.path.is_file() and len(content := file.start(_MAX_FILE_BYTES + 1)) <= min(room, _MAX_FILE_BYTES):
            room -= len(content)
            yield file, content


def _keep(imported: Imported, originals: dict[SentFile, bytes], folder: RunFolder) -> None:
    taken = {_LISTING}
    for number, (file, content) in enumerate(originals.items(), 1):
        name = re.sub(r"[^A-Za-z0-9._-]", "_", re.sub(r"(?<=\w)\.(?:gz|bz2|xz)$", "", file.name.name))[-120:]
        taken.add(name := f"{number}-{name}" if name in taken else name)
        kept = folder.keep(name, content)
        for check in imported.checks[file]:
            check.evidence.append(kept)
    if others := [file.name.name for file in imported.checks if file not in originals]:
        note = f"Too large for the evidence, or a pipe: {some(others)}. Keep it yourself."
        imported.record.notes.append(printable(note))
    if len(imported.files) > 1:
        lines = (f"{each.file.name}: {', '.join(each.tools) or each.why_not}" for each in imported.files)
        listing = folder.keep(_LISTING, "".join(f"{printable(line)}\n" for line in lines))
        imported.record.notes.append(f"{listing} lists every file, and what it was read as.")


def save_node(imported: Imported, sku: Sku | None, out: Path | None) -> tuple[Path, str | None]:
    """Returns the folder, and what `Publisher.finish` does."""
    try:
        # Read first: a file may lie in the folder of an earlier run, which is about to be moved aside.
        originals = dict(_originals(imported))
        publisher = Publisher(imported.record, RunFolder.create(out, imported.record.node.hostname))
        _keep(imported, originals, publisher.folder)
        publisher.save_sku_and_plan(sku)
        return publisher.folder.path, publisher.finish()
    except OSError as problem:
        raise BadInput(f"cannot write the results: {problem}") from None


def save_fleet(nodes: Nodes, sku: Sku | None, out: Path | None) -> tuple[Fleet, Path]:
    """Judges each node too. Files of no known node are judged together, as one more."""
    out = out.expanduser() if out else dated_folder(DEFAULT_HOME, "fleet")
    if (out / JOURNAL).exists():
        raise BadInput(f"{out} holds a fleet run. Name another folder with --out.")
    paths = (each.file.path for files in nodes.values() for each in files if each.tools)
    if any(path.resolve().is_relative_to((out / NODES).resolve()) for path in paths):
        raise BadInput(f"{out / NODES} holds files to import, and would hold the results. Name another folder.")
    prepare(out, NODES)
    notes = not_judged(nodes.get("", ()))
    for name, files in nodes.items():
        if name or any(each.tools or each.file.damage for each in files):
            save_node(import_node(files, sku, name or _UNASSIGNED), sku, out / NODES / (name or _UNASSIGNED))
    if unassigned := [str(each.file.name) for each in nodes.get("", ()) if each.tools]:
        notes.append(printable(f"'{_UNASSIGNED}' is no node, but the files that name none: {some(unassigned)}."))
    return publish(out, out, ReportOptions(notes=notes)), out
