"""What bears on a run besides its SKU and plan: waivers, an earlier attempt, and the key that signs it."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import pytest

from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.once import repeated_in
from pytest_gpuaccept.judge.repairs import repair_note
from pytest_gpuaccept.judge.waivers import remarks, today
from pytest_gpuaccept.plugin.retesting import begin_retest, carry_forward
from pytest_gpuaccept.plugin.shared_state import SharedState
from pytest_gpuaccept.record.folder import DEFAULT_HOME, RESULT
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.record.plain_files import is_plain
from pytest_gpuaccept.record.seal import sha256_of
from pytest_gpuaccept.record.signature import check_key
from pytest_gpuaccept.runs.dated import DatedRuns
from pytest_gpuaccept.runs.node import History
from pytest_gpuaccept.runs.retest import Retest
from pytest_gpuaccept.spec.plan import IN_FLEET, burn_in_length
from pytest_gpuaccept.spec.waivers import Waiver, load_waivers

_MOST_REMARKS = 10


def path_of(option: str | None) -> Path | None:
    return Path(os.path.expandvars(option)).expanduser().absolute() if option else None


def named_path(config: pytest.Config, option: str) -> Path | None:
    if (typed := config.getoption(f"gpuaccept_{option}")) == "":  # As from a variable that is not set.
        raise BadInput(f"--gpuaccept-{option} is empty. Give it a path.")
    return path_of(typed)


def burn_in_of(config: pytest.Config) -> float | None:
    typed = config.option.gpuaccept_burn_in
    return None if typed is None else burn_in_length(typed, "--gpuaccept-burn-in")


def refuse_repeated_options(config: pytest.Config) -> None:
    """Within one place. As always in pytest, the command line overrides PYTEST_ADDOPTS, and that the ini file."""
    places = {
        "": [str(word) for word in config.invocation_params.args],
        "in PYTEST_ADDOPTS, ": shlex.split(os.environ.get("PYTEST_ADDOPTS", "")),
        "in addopts, ": config.getini("addopts"),
    }
    for place, words in places.items():
        if problem := repeated_in(words):
            raise BadInput(place + problem)


@dataclass
class RunOptions:
    """Handed to every xdist worker."""

    waivers: Sequence[Waiver] = ()
    retest: Retest | None = None
    day: date = field(default_factory=today)

    def close(self, record: Record, shared: SharedState, history: History) -> None:
        if self.retest:
            carry_forward(record, self.retest, shared.carried.read())
        history.settle(record, self.waivers, self.day, marks_flaky=bool(self.retest))
        host = record.node.hostname
        ours = self.waivers
        if os.environ.get(IN_FLEET) == "1":  # The fleet's report speaks of the others.
            ours = [each for each in ours if each.is_for_node(host)]
            ours = [each for each in ours if any(each.is_for_check(c.id, c.component) for c in record.checks)]
        ours = sorted(ours, key=lambda each: not each.is_for_node(host))
        lines = remarks(ours, {host: record.checks}, self.day)
        record.notes += lines[:_MOST_REMARKS]
        if len(lines) > _MOST_REMARKS:
            record.notes.append(f"{len(lines) - _MOST_REMARKS} more waivers are unused, expired or not enough.")


class OptionFiles:
    """The options' files. Read before the run's folder is made, which changes what `latest` leads to."""

    def __init__(self, config: pytest.Config, name: str) -> None:
        self._dated = None if config.option.gpuaccept_out else DatedRuns(DEFAULT_HOME, name)
        self.key: Path | None = None
        self.problem: BadInput | None = None  # To be raised once there is a record that can say so.
        self._earlier: Path | None = None
        self._waivers: Sequence[Waiver] = ()
        self._repaired: str | None = None
        latest = DEFAULT_HOME / "latest" / RESULT  # Its clock may have been wrong, so the next run names it.
        self._follows = (
            [sha256_of(latest)]
            if not config.option.gpuaccept_out and os.access(latest, os.R_OK) and is_plain(latest)
            else []
        )
        try:
            if key := named_path(config, "sign"):
                check_key(key)
                self.key = key
            if file := named_path(config, "waivers"):
                self._waivers = load_waivers(file)
            if config.option.gpuaccept_repaired is not None:
                self._repaired = repair_note(config.option.gpuaccept_repaired, "--gpuaccept-repaired")
            if folder := named_path(config, "retest"):
                self._earlier = folder.resolve()
        except BadInput as problem:
            self.problem = problem

    def run_options(self, bench: Bench, record: Record) -> tuple[RunOptions, History]:
        record.repaired = self._repaired
        history = History.before(
            record, bench.folder.path, self._earlier, self._dated.unsettled() if self._dated else ()
        )
        record.follows += [digest for digest in self._follows if digest not in record.follows]
        retest = begin_retest(history.attempt, history, bench, record) if history.attempt else None
        return RunOptions(self._waivers, retest), history
