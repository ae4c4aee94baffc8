"""The last line of a copy of a user's file, which says where each of its values was written.

Findings cite those places, and not the lines of the copy. The line holds only while the text above it is unchanged:
whoever edits a copy has written a file of their own.
"""

import hashlib
import json
import re
from collections.abc import Mapping

import msgspec

_MARK = "\n# Where the values above were written, for the text "


def _digest(body: str) -> str:
    """Of what reads the same in any encoding, and with any line ends."""
    return hashlib.sha256(re.sub(r"[^!-~]", "", body).encode()).hexdigest()[:10]


def joined(body: str, origins: Mapping[str, str]) -> str:
    """`origins` has such as "order.yaml:14" by the path of a value, such as "/limits/pcie.h2d"."""
    if not origins:
        return body
    whole_lines = body.removesuffix("\n")
    return f"{whole_lines}{_MARK}{_digest(body)}: {json.dumps(origins)}\n"


def split(content: str) -> tuple[str, dict[str, str]]:
    """The inverse of `joined`."""
    body, mark, rest = content.rpartition(_MARK)
    digest, _, listed = rest.partition(": ")
    if not mark or digest != _digest(body):
        return content, {}
    try:
        return f"{body}\n", msgspec.json.decode(listed, type=dict[str, str])
    except ValueError:
        return content, {}
