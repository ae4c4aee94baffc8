"""The import of nvidia-bug-report.log: each section goes to the import of its tool."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief, counted
from pytest_gpuaccept.importing import devices, health
from pytest_gpuaccept.importing.builder import FILE, ImportBuilder
from pytest_gpuaccept.importing.coverage import whole_or_not
from pytest_gpuaccept.importing.nvidia_smi import nvidia_smi
from pytest_gpuaccept.importing.recognise import tools_in
from pytest_gpuaccept.judge.finding import error, not_examined
from pytest_gpuaccept.parsers.bug_report import END, pieces
from pytest_gpuaccept.parsers.fabric_manager import telling_lines
from pytest_gpuaccept.parsers.kernel_log import scan_kernel_log

_MAX_CHARACTERS = 32 << 20  # Of the sections that are kept in memory.
_KERNEL = re.compile(r"dmesg|kernel log|journalctl|/var/log/(?:messages|kern|syslog)")
_COMMAND = re.compile(r"\b(nvidia-smi|lspci|ibstat|mlxlink)\b")
_AS_ROOT = "Ask for a report from `sudo nvidia-bug-report.sh`, without --safe-mode."


class _Sections:
    def __init__(self) -> None:
        self.kept: dict[str, list[str]] = {"nvidia-smi": [], "lspci": [], "ibstat": [], "mlxlink": []}
        self.fabric_manager: list[str] = []
        self.others, self.room, self.ended = 0, _MAX_CHARACTERS, False

    def kernel_log(self, chunks: Iterable[str]) -> Iterator[str]:
        """Streams the kernel's lines, and on the way keeps the sections of the other tools."""
        for (_, title), section in groupby(pieces(chunks), key=lambda piece: piece[:2]):
            command, kept = _COMMAND.search(title), []
            for *_, piece in section:
                self.ended |= END in piece
                if _KERNEL.search(title) or "NVRM: Xid" in piece:
                    yield piece
                elif "fabricmanager.log" in title:
                    self.room -= len(lines := telling_lines(piece))
                    self.fabric_manager += [lines] if self.room > 0 else []
                elif command or title.startswith("=====") or "Attached GPUs" in piece:
                    self.room -= len(piece)
                    kept += [piece] if self.room > 0 else []
            tool, text = command[1] if command else "nvidia-smi", "".join(kept)
            if tool in tools_in(text):
                self.kept[tool].append(text)
            elif not _KERNEL.search(title) and "fabricmanager.log" not in title:
                self.others += 1

    def outputs(self) -> Iterator[tuple[str, Callable[[ImportBuilder, str], None], str]]:
        if smi := "".join(self.kept["nvidia-smi"]):
            yield "nvidia-smi", nvidia_smi, smi
        if log := "".join(self.fabric_manager):
            yield "fabricmanager", health.fabric_manager, log
        # The script runs lspci several times. The fullest run is the one with the most devices, and their links.
        if runs := self.kept["lspci"]:
            yield "lspci", devices.lspci, max(runs, key=lambda run: (run.count(" bridge"), run.count("LnkSta:")))
        yield from (("ibstat", devices.ibstat, output) for output in self.kept["ibstat"])
        for output in self.kept["mlxlink"]:
            # It also asks GPUs, switches, and ports without a cable. Whether a port must be up is judged from ibstat.
            if re.search(r"\nState +: Active", output) and not re.search(r"-d \S*(netir|SW_|lid-)", output):
                yield "mlxlink", devices.mlxlink, output


def bug_report(builder: ImportBuilder, chunks: Iterable[str]) -> None:
    sections, read = _Sections(), []
    with contextlib.suppress(ParseError):  # It has no line of the kernel's.
        health.kernel_log(builder, scan_kernel_log(sections.kernel_log(chunks)))
        read.append("the kernel log")
    for tool, judge, output in sections.outputs():
        read.append(tool)
        try:
            judge(builder, output)
        except ParseError as problem:
            message = f"Its section of {tool} cannot be judged: {brief(str(problem)).rstrip('.')}."
            builder.finding(FILE, "node", error("setup", message, _AS_ROOT), tool)
    if not read:
        raise ParseError("it has no section that can be judged")
    for tool in sorted({"nvidia-smi", "the kernel log"} - set(read)):
        builder.finding(FILE, "node", not_examined(tool, f"the report has nothing from {tool}.", _AS_ROOT))
    damage = None if sections.ended else "it lacks its last line, so it is cut off, or the script hung"
    if sections.room <= 0:
        damage = f"its sections besides the logs are larger than {_MAX_CHARACTERS >> 20} MiB, and the rest was not read"
    whole_or_not(builder, "nvidia-bug-report.sh", damage, "The bug report is whole")
    judged, others = ", ".join(dict.fromkeys(read)), counted(sections.others, "other section")
    builder.record.notes.append(f"Judged in the bug report: {judged}. Not judged: {others}.")
