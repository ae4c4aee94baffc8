"""A PCI device's configuration space, as linux/pci_regs.h lays it out. Without CAP_SYS_ADMIN it ends at byte 64."""

import os
from pathlib import Path
from typing import NamedTuple

_REVISION_AND_CLASS, _FIRST_CAPABILITY, _FIRST_EXTENDED = 0x08, 0x34, 0x100
_EXPRESS, _ACS = 0x10, 0x000D
_REDIRECTS = 0b1100  # Of requests and of completions. Source validation alone diverts nothing.
_ALL_SET = 0xFFFFFFFF
_PRIVILEGED_FROM = 64


class Config(NamedTuple):
    answers: bool = True
    acs_redirects: bool | None = None
    read_request_bytes: int | None = None


def _word(file: int, offset: int) -> int | None:
    """Only what is needed is read: in a virtual machine, each word is a call to the hypervisor."""
    data = os.pread(file, 4, offset)
    return int.from_bytes(data, "little") if len(data) == 4 else None


def _read_request_bytes(file: int) -> int | None:
    offset, seen = (_word(file, _FIRST_CAPABILITY) or 0) & 0xFC, set()
    while offset and offset not in seen and (header := _word(file, offset)):
        if header & 0xFF == _EXPRESS and (control := _word(file, offset + 8)) is not None:
            return 128 << (control >> 12 & 7)
        seen.add(offset)
        offset = header >> 8 & 0xFC
    return None


def _acs_redirects(file: int) -> bool | None:
    offset, seen = _FIRST_EXTENDED, set()
    while offset and offset not in seen:
        header = _word(file, offset)
        if header is None or header == _ALL_SET:
            return None
        if header & 0xFFFF == _ACS:
            registers = _word(file, offset + 4)
            return None if registers is None else bool(registers >> 16 & _REDIRECTS)
        seen.add(offset)
        offset = header >> 20 & 0xFFC
    return False


def is_denied(path: Path) -> bool:
    """Whether this process may not both write it and read all of it, as in a container that is not privileged."""
    try:
        with path.open("rb", buffering=0) as opened:
            return not os.access(path, os.W_OK) or _word(opened.fileno(), _PRIVILEGED_FROM) is None
    except OSError:
        return False


def read_config(path: Path) -> Config:
    try:
        with path.open("rb", buffering=0) as opened:
            file = opened.fileno()
            if _word(file, _REVISION_AND_CLASS) == _ALL_SET:  # Not the vendor: a virtual function's is all set too.
                return Config(answers=False)
            return Config(True, _acs_redirects(file), _read_request_bytes(file))
    except OSError:
        return Config()
