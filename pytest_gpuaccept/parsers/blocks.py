"""A text of any size, as blocks of whole lines."""

from collections import Counter
from collections.abc import Iterable, Iterator

_MAX_LINE, _MAX_JSON_LINE, _KEPT = 1 << 19, 64 << 20, 1 << 16
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Blocks that end at a line's end, and then whatever followed the last newline. An endless line loses its start."""
    rest = ""
    for chunk in chunks:
        end = chunk.rfind("\n") + 1
        if end:
            yield rest + chunk[:end]
        rest = chunk[end:] if end else rest + chunk
        if len(rest) > (_MAX_JSON_LINE if '{"' in rest[:200] else _MAX_LINE):
            rest = rest[-_KEPT:]
    if rest.strip():
        yield rest


def _zeroed(text: str) -> bytes:
    return text.encode(errors="replace").translate(_AS_ZEROS)


class Outline:
    """A block's lines with every digit as a zero, each once. A log repeats itself, so this is far quicker to search."""

    def __init__(self, block: str) -> None:
        repeats = Counter(_zeroed(block.removesuffix("\n")).split(b"\n"))
        self.lines = {line.decode(): count for line, count in repeats.items()}  # With how often each stands there.
        self.count = repeats.total()
        self.text = "\n".join(self.lines)

    def words_of(self, words: Iterable[str]) -> tuple[str, ...]:
        """Those that the block may hold."""
        return tuple(word for word in words if _zeroed(word).decode() in self.text)
