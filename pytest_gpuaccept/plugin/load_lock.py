"""Lets the loads of two runs on one node take turns."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.bench.machine import pause
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.load_lock import LoadLock, gpu_parts
from pytest_gpuaccept.core.text import duration
from pytest_gpuaccept.judge.finding import Stop, error
from pytest_gpuaccept.plugin.collection import marker_options

WAIT_S = 900


def parts_to_load(bench: Bench) -> list[str]:
    """Jobs that were granted different GPUs of a node may run together."""
    if not bench.machine.is_shared:
        return []
    gpus = gpu_parts(gpu.uuid for gpu in bench.present_gpus)
    return gpus if bench.withheld else [*gpus, f"host {bench.node.hostname}"]


def wait_for(lock: LoadLock, say: Callable[[str], None]) -> bool:
    """False if the other run has not ended in time."""
    say(f"gpuaccept: another run is loading this node. Waiting up to {duration(WAIT_S)} for it to end.")
    until = time.monotonic() + WAIT_S
    while pause(until):
        if lock.take():
            return True
    return False


@dataclass(eq=False)
class TakingTurns:
    """In the process that runs the checks. Under xdist the other workers get none, and so never ask for the lock."""

    bench: Bench
    has_turn: bool | None  # None unless the controller has asked for the lock already.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        if self.has_turn is None and self.bench.selected_loads - {"torch"}:
            lock = LoadLock(parts_to_load(self.bench))
            item.config.add_cleanup(lock.release)
            self.has_turn = lock.take() or wait_for(lock, lambda line: print(line, file=sys.stderr))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.has_turn is False and marker_options(item).get("load") not in (None, "torch"):
            message = f"Another gpuaccept run was still loading this node after {duration(WAIT_S)}."
            raise Stop(error("setup", message, "Run again when it has ended.", Fault("another-run")), blocked=True)
