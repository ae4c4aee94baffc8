"""Runs in dated folders start afresh, but for a burn-in that was cut off. This finds the run to go on from."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.record.folder import RESULT, dated_folders
from pytest_gpuaccept.record.locks import is_being_written
from pytest_gpuaccept.runs.reading import read_run
from pytest_gpuaccept.runs.run import BURNT_IN, Run

_CLOCKS_DIFFER_S = 300


def _last_written(home: Path, name: str) -> Iterator[Path]:
    """The records of that host, the latest first. A short run may begin and end within a burn-in."""
    written = {}
    for folder in dated_folders(home, name):
        with contextlib.suppress(OSError):
            written[folder / RESULT] = (folder / RESULT).lstat().st_mtime
    latest, now = Path(os.path.realpath(home / "latest" / RESULT)), time.time() + _CLOCKS_DIFFER_S
    if latest in written and any(at > now for at in written.values()):  # The clock was set back.
        yield latest
    yield from sorted(written, key=written.__getitem__, reverse=True)


class DatedRuns:
    """Make it before the new run's folder, which changes what `latest` leads to."""

    def __init__(self, home: Path, name: str) -> None:
        self._files = list(_last_written(home.resolve(), name))
        self._other_hosts = re.compile(rf"{re.escape(name)}-\d+")  # Their folders look like this host's numbered ones.

    def unsettled(self) -> list[Run]:
        """The last run that saw the node, if it was cut off in its burn-in or after it, or if it still owes one."""
        ended = (read_run(file) for file in self._files if not is_being_written(file.parent))
        run = next((run for run in ended if run.record.sku.sha256 and not self._other_hosts.fullmatch(run.host)), None)
        if run is None or run.damage:
            return []
        burn_in = run.record.burn_in
        is_cut_off = burn_in and (burn_in.is_cut_off or run.record.unfinished)
        return [run] if is_cut_off or any(BURNT_IN in each.terms.loads for each in run.record.owed) else []
