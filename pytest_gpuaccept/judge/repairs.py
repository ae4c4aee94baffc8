"""The note of a repair."""

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.secrets import redact
from pytest_gpuaccept.core.text import printable

_LONGEST_NOTE = 1000


def repair_note(typed: str, option: str) -> str:
    """As one line, without secrets."""
    if not (note := " ".join(typed.split())):
        raise BadInput(f"{option} has no note. Say what was done, such as 'reseated gpu3'.")
    if len(note) > _LONGEST_NOTE:
        raise BadInput(f"{option}: the note has {len(note)} characters. Shorten it to {_LONGEST_NOTE}.")
    return printable(redact(note))
