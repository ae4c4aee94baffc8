"""Writes a node's certificate, or a fleet's report, with the imported files as evidence."""

import re
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import counted, printable, some
from pytest_gpuaccept.fleet.assessment.assess import ReportOptions
from pytest_gpuaccept.fleet.assessment.publish import prepare, publish
from pytest_gpuaccept.importing.fleet import import_fleet, notes_of
from pytest_gpuaccept.importing.node import NodeImport
from pytest_gpuaccept.importing.nodes import Grouping
from pytest_gpuaccept.importing.shares import Share
from pytest_gpuaccept.record.fleet import JOURNAL, Fleet
from pytest_gpuaccept.record.folder import DEFAULT_HOME, RunFolder, dated_folder
from pytest_gpuaccept.runs.journal import NODES
from pytest_gpuaccept.runs.writing import Publisher
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_folder import SkuFolder

_MAX_EVIDENCE_BYTES = 64 << 20
_LISTING = "imported-files.txt"


def _originals(node: NodeImport) -> Iterator[tuple[Share, bytes]]:
    room = _MAX_EVIDENCE_BYTES
    for share in node.checks:
        if (content := share.content()) is not None and len(content) <= room:
            room -= len(content)
            yield share, content


def _listed(share: Share) -> str:
    read_as = ", ".join(share.tools) or ("a command that failed" if share.has_failed else share.why_not_judged)
    unread = f"; {counted(share.unread, 'line')} that nobody read" if share.unread else ""
    return printable(f"{share.file.name}: {read_as}{unread}") + "\n"


def _keep(node: NodeImport, originals: dict[Share, bytes], folder: RunFolder) -> None:
    taken = {_LISTING}
    for number, (share, content) in enumerate(originals.items(), 1):
        name = re.sub(r"[^A-Za-z0-9._-]", "_", re.sub(r"(?<=\w)\.(?:gz|bz2|xz)$", "", share.file.name.name))[-120:]
        taken.add(name := f"{number}-{name}" if name in taken else name)
        kept = folder.keep(name, content)
        for check in node.checks[share]:
            check.evidence.append(kept)
    if others := [share.file.name.name for share in node.checks if share not in originals]:
        node.record.notes.append(printable(f"Too large for the evidence: {some(others)}. Keep it yourself."))
    if len(shares := dict.fromkeys((*node.shares, *node.checks))) > 1:
        listing = folder.keep(_LISTING, "".join(map(_listed, shares)))
        node.record.notes.append(f"{listing} lists every file, and what it was read as.")


def save_node(node: NodeImport, out: Path | None) -> tuple[Path, str | None]:
    """Returns the folder, and what `Publisher.finish` does."""
    try:
        # Read first: a file may lie in the folder of an earlier run, which is about to be moved aside.
        originals = dict(_originals(node))
        publisher = Publisher(node.record, RunFolder.create(out, node.record.node.hostname))
        _keep(node, originals, publisher.folder)
        publisher.save_sku_and_plan(node.builder.sku if node.record.sku.sha256 else None)
        return publisher.folder.path, publisher.finish()
    except OSError as problem:
        raise BadInput(f"cannot write the results: {problem}") from None


def save_fleet(grouping: Grouping, sku: Sku | SkuFolder | None, out: Path | None) -> tuple[Fleet, Path]:
    """Judges the nodes too."""
    out = out.expanduser() if out else dated_folder(DEFAULT_HOME, "fleet")
    if (out / JOURNAL).exists():
        raise BadInput(f"{out} holds a fleet run. Name another folder with --out.")
    paths = {each.file.path for own in (*grouping.nodes.values(), grouping.unassigned) for each in own if each.tools}
    if any(path.resolve().is_relative_to((out / NODES).resolve()) for path in paths):
        raise BadInput(f"{out / NODES} holds files to import, and would hold the results. Name another folder.")
    nodes, of_no_node = import_fleet(grouping, sku)
    prepare(out, NODES)
    for name, node in nodes.items():
        save_node(node, out / NODES / name)
    return publish(out, out, ReportOptions(notes=notes_of(grouping), checks=of_no_node)), out
