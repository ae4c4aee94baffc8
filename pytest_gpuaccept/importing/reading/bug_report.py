"""The account of a report of nvidia-bug-report.sh. Its sections say whose output each is."""

import re
from collections.abc import Iterator

from pytest_gpuaccept.importing.reading.forms import LISTS_A_GPU, sign_in
from pytest_gpuaccept.importing.reading.ledger import Output
from pytest_gpuaccept.parsers.bug_report import Sections
from pytest_gpuaccept.parsers.fabric_manager import telling_lines
from pytest_gpuaccept.parsers.kernel_log import KernelScanner

MAX_CHARACTERS = 32 << 20  # Of the sections that are kept in memory.
_KERNEL = re.compile(r"dmesg|kernel log|journalctl|/var/log/(?:messages|kern|syslog)")
_COMMAND = re.compile(r"\b(nvidia-smi|lspci|ibstat|mlxlink)\b")


def _shows(tool: str, text: str) -> bool:
    """Every subcommand of `nvidia-smi nvlink` lists the GPUs, so that alone shows nothing."""
    signs = filter(None, (sign_in(line) for line in text.splitlines() if LISTS_A_GPU not in line))
    return any(form.tool == tool for form, _ in signs)


def _is_of_a_live_port(text: str) -> bool:
    """It also asks GPUs, switches, and ports without a cable. Whether a port must be up is judged from ibstat."""
    return bool(re.search(r"\nState +: Active", text)) and not re.search(r"-d \S*(netir|SW_|lid-)", text)


def _output(tool: str, text: str) -> Output:
    output = Output(tool)
    output.add(text)
    return output


class BugReport:
    def __init__(self) -> None:
        self.scanner = KernelScanner()
        self.outputs: list[Output] = []
        self.claimed = self.unread = self.other_sections = 0
        self.has_ended, self._room = False, MAX_CHARACTERS
        self._sections, self._number, self._title, self._lines = Sections(), -1, "", 0
        self._pieces: list[str] = []
        self._other = Output("")  # The section so far, if it is of none of those tools.
        self._kept: dict[str, list[str]] = {"nvidia-smi": [], "lspci": [], "ibstat": [], "mlxlink": []}
        self._fabric_manager = Output("fabricmanager")

    @property
    def is_too_large(self) -> bool:
        return self._room <= 0

    def _end_section(self) -> None:
        command, text = _COMMAND.search(self._title), "".join(self._pieces)
        tool = command[1] if command else "nvidia-smi"
        if _shows(tool, text):
            self._kept[tool].append(text)
            self.claimed += self._lines
        elif self._lines:
            self.other_sections += 1
            self.unread += self._lines
        self._pieces, self._lines, self._other = [], 0, Output("")

    def read(self, block: str) -> None:
        for number, title, piece in self._sections.pieces(block):
            if number != self._number:
                self._end_section()
                self._number, self._title = number, title
            if _KERNEL.search(title) or "NVRM: Xid" in piece:
                self.scanner.feed(piece if piece.endswith("\n") else f"{piece}\n")
            elif "fabricmanager.log" in title:
                self._fabric_manager.add(telling_lines(piece))
            else:
                self._lines += sum(bool(line.strip()) for line in piece.splitlines())
                if _COMMAND.search(title) or title.startswith("=====") or "Attached GPUs" in piece:
                    self._room -= len(piece)
                    if not self.is_too_large:
                        self._pieces.append(piece)
                else:
                    self._other.add(piece)

    def hand_back(self) -> str:
        """Of a report that is cut off: its last section, since another tool's output may have been joined to it."""
        if self.has_ended or self._pieces or self._other.is_too_large:
            return ""
        self._lines = 0
        return self._other.text

    def _outputs(self) -> Iterator[Output]:
        if smi := "".join(self._kept["nvidia-smi"]):
            yield _output("nvidia-smi", smi)
        if self._fabric_manager.characters:
            yield self._fabric_manager
        # The script runs lspci several times. The fullest run is the one with the most devices, and their links.
        if runs := self._kept["lspci"]:
            yield _output("lspci", max(runs, key=lambda run: (run.count(" bridge"), run.count("LnkSta:"))))
        yield from (_output("ibstat", text) for text in self._kept["ibstat"])
        if ports := "".join(filter(_is_of_a_live_port, self._kept["mlxlink"])):
            yield _output("mlxlink", ports)

    def close(self) -> None:
        self._end_section()
        self.outputs = list(self._outputs())
        self._kept.clear()
