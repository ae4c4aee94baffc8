"""Times as records spell them."""

import time
from datetime import datetime, timezone


def utc(unix_s: float | None = None) -> str:
    """A time as records spell it; by default now."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix_s))


def seconds_of(spelled: str) -> float | None:
    """The Unix time of what `utc` spells. None if it is no time, as in a damaged record."""
    try:
        found = datetime.fromisoformat(spelled.replace("Z", "+00:00"))
    except ValueError:
        return None
    return found.replace(tzinfo=found.tzinfo or timezone.utc).timestamp()
