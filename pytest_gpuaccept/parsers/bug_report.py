"""The sections of the file that nvidia-bug-report.sh writes. Streamed, since its kernel logs can be huge."""

import re
from collections.abc import Iterator

START, END = "Start of NVIDIA bug report log file", "End of NVIDIA bug report log file"
_COMMAND = r"(?:timeout \d+ )?(?:/[\w/.-]{1,80}/)?(?:nvidia-smi|ibstat|ibnetdiscover|lspci|mlxlink)(?: -| \w+ -|:?$)"
# A rule ends a section. So does the next command, where several share one: the script prints it before its output.
_BORDER = re.compile(rf"^(?:_{{40,}}[ \t]*$|(?={_COMMAND}))", re.MULTILINE)


class Sections:
    """Cuts the report into sections, a block of whole lines at a time."""

    def __init__(self) -> None:
        self._number, self._title = 0, ""

    def pieces(self, block: str) -> Iterator[tuple[int, str, str]]:
        """The number of a section, its first line, and a piece of its text. A long section comes in several pieces."""
        for position, piece in enumerate(_BORDER.split(block)):
            if position:
                self._number, self._title = self._number + 1, ""
            self._title = self._title or piece.lstrip().partition("\n")[0][:200]
            if self._title:
                yield self._number, self._title, piece
