"""A finished run of one node, and what must hold of each."""

import contextlib
import json
import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest

_HAS_ROOM_IN_MEMORY = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 4 << 30


def scratch_in_memory():
    """On some disks, writing and removing a simulated node's sysfs takes half of its run."""
    return mock.patch("tempfile.tempdir", "/dev/shm") if _HAS_ROOM_IN_MEMORY else contextlib.nullcontext()


def run_here(folder, *arguments, plugins=()):
    """`pytest --gpuaccept` in this process, for a fixture that outlasts pytester. Returns the exit code."""
    with pytest.MonkeyPatch.context() as patch, scratch_in_memory(), (folder / "log").open("a") as log:
        patch.chdir(folder)
        patch.delenv("PYTEST_XDIST_WORKER", raising=False)
        for stream in ("sys.stdout", "sys.stderr"):  # A run leaves its own there.
            patch.setattr(stream, log)
        return pytest.main(["--gpuaccept", "-pno:html", "-pno:hypothesispytest", *arguments], list(plugins))


@dataclass
class Finished:
    """A run's exit code, output and files."""

    code: int
    output: str
    folder: Path

    @cached_property
    def record(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def verdict(self):
        return self.record["verdict"]

    @property
    def checks(self):
        return {check["id"]: check for check in self.record["checks"]}

    def findings(self, *outcomes):
        wanted = outcomes or ("failed", "error")
        return {key: c for key, c in self.checks.items() if c["outcome"] in wanted and not c["consequence_of"]}

    def measurement(self, check):
        return self.checks[check]["measurements"][0]

    @property
    def junit(self):
        return ElementTree.parse(self.folder / "junit.xml").getroot()

    @property
    def html(self):
        return (self.folder / "report.html").read_text()


def consistent(run):
    """What must hold after every run."""
    assert run.record["exit_code"] == run.code, run.output
    assert bool(run.junit.findall(".//failure") + run.junit.findall(".//error")) == bool(run.code)
    assert run.verdict.upper() in run.html
    for check in run.findings("failed", "error", "warning").values():
        assert check["cause"] and check["message"] and check["action"], check
        assert "The check itself broke" not in check["message"] or "site" in check["id"], check
    return run
