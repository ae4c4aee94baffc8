"""Secrets of many shapes, and a search for what is left of them."""

import gzip
import random
import string

_ALPHANUMERIC = string.ascii_letters + string.digits
_ALPHABETS = (
    _ALPHANUMERIC,
    "0123456789abcdef",
    string.ascii_lowercase,
    _ALPHANUMERIC + "+/",
    _ALPHANUMERIC + ",;&@!=:",
)


class Planted:
    def __init__(self, seed):
        self.random, self.values = random.Random(seed), {}

    def new(self, place, more_characters=""):
        """Some are longer than all that pytest shows of a value."""
        alphabet = self.random.choice(_ALPHABETS) + more_characters
        length = self.random.choice((12, 20, 37, 64, 300))
        self.values[place] = "".join(["q", *self.random.choices(alphabet, k=length), "z"])
        return self.values[place]

    def token(self, place, prefix="", length=34):
        self.values[place] = "".join(self.random.choices(_ALPHANUMERIC, k=length))
        return prefix + self.values[place]

    def left_in(self, outputs):
        """For each output by its name: the secrets of which it holds eight characters, in any encoding."""
        found = []
        for name, content in outputs.items():
            content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
            text = content.replace(b"\0", b"").decode(errors="replace")
            for place, value in self.values.items():
                pieces = (value[start : start + 8] for start in range(len(value) - 7))
                if (at := next((at for at in map(text.find, pieces) if at >= 0), None)) is not None:
                    found.append((name, place, text[max(0, at - 60) : at + 30]))
        return found


def files_below(folder):
    return {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
