"""Which programs had an exception (Xid 13) on which SM of a GPU, in bounded memory."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

_MOST_KEPT = 1 << 16  # Pairs of a program and an SM.
_PROGRAM_SIZE = 32  # In such pairs. So it stops looking after some 2,000 programs.
_NAME = re.compile(r" name=([^,<][^,]{0,63}),")
_SM = re.compile(r"Exception on \((GPC \d{1,3}, TPC \d{1,3}(?:, SM \d{1,3})?)\)")


@lru_cache(maxsize=4096)
def _program_and_sm(text: str) -> tuple[str | None, str | None]:
    name, sm = _NAME.match(text), _SM.search(text)
    return name[1] if name else None, sm[1] if sm else None


@dataclass
class SmFaults:
    """By the GPU's address. The driver often names the program only in a later line, of Xid 13 or 43."""

    sms_by_program: dict[str, dict[str, set[str]]] = field(default_factory=lambda: defaultdict(dict))
    room: int = _MOST_KEPT
    _unnamed: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def read(self, address: str, text: str) -> None:
        """`text` is what follows the pid. Call it only while there is `room`."""
        program, sm = _program_and_sm(text)
        if program and sm:
            if sm not in self.sms_by_program[address].get(program, ()):
                self._add(address, program, {sm})
        elif program:
            if unnamed := self._unnamed.pop(address, None):
                self.room += len(unnamed)
                self._add(address, program, unnamed)
        elif sm and sm not in self._unnamed[address]:
            self._unnamed[address].add(sm)
            self.room -= 1

    def _add(self, address: str, program: str, sms: set[str]) -> None:
        programs = self.sms_by_program[address]
        if program not in programs:
            programs[program] = set()
            self.room -= _PROGRAM_SIZE
        self.room -= len(sms - programs[program])
        programs[program] |= sms
