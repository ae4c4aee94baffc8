"""A text of any size, as blocks of whole lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

_MAX_LINE, _MAX_JSON_LINE, _SAMPLE = 1 << 19, 64 << 20, 1 << 15
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Blocks that end at a line's end, and then whatever followed the last newline. An endless line is broken up."""
    rest = ""
    for each in chunks:
        chunk = re.sub("\0{16,}", "\n", each) if "\0" in each else each  # A crash leaves such holes in a log.
        if end := chunk.rfind("\n") + 1:
            yield rest + chunk[:end]
        rest = chunk[end:] if end else rest + chunk
        if len(rest) > (_MAX_JSON_LINE if '{"' in rest[:200] else _MAX_LINE):
            yield f"{rest[:-_SAMPLE]}\n"
            rest = rest[-_SAMPLE:]
    if rest.strip():
        yield rest


def _zeroed(text: str) -> bytes:
    return text.encode(errors="replace").translate(_AS_ZEROS)


class Outline:
    """A block's lines with every digit as a zero, each once. Most logs repeat themselves, so it is quick to search."""

    def __init__(self, block: str) -> None:
        sample, zeroed = _zeroed(block[:_SAMPLE]).split(b"\n"), _zeroed(block.removesuffix("\n"))
        self._repeats = Counter(zeroed.split(b"\n")) if 2 * len(set(sample)) < len(sample) else None
        self.text = (b"\n".join(self._repeats) if self._repeats else zeroed).decode()
        self.count = self._repeats.total() if self._repeats else zeroed.count(b"\n") + 1

    def repeats_of(self, line: str) -> int:
        """How many of the block's lines this one of `text` stands for."""
        return self._repeats[line.encode()] if self._repeats else 1


def words_in(outline: str, words: Iterable[str]) -> tuple[str, ...]:
    """Those that the block of this outline, or of this part of it, may hold."""
    zeroed = {word: _zeroed(word).decode() for word in words}
    letters = {letter for letter in set("".join(zeroed.values())) if letter in outline}  # Far quicker than a word.
    return tuple(word for word, sought in zeroed.items() if letters.issuperset(sought) and sought in outline)
