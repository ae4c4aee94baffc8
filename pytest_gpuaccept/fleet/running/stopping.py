"""Stops or drops a fleet run's tasks, from outside its controller."""

import contextlib
import difflib
import time
from collections.abc import Sequence
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.assessment.assess import ReportOptions
from pytest_gpuaccept.fleet.assessment.publish import prepare, publish
from pytest_gpuaccept.fleet.launchers.base import Refused
from pytest_gpuaccept.fleet.launchers.batch import Scheduler
from pytest_gpuaccept.fleet.running.control import (
    EVERYTHING,
    Request,
    has_controller,
    in_control,
    launcher_of,
    request,
    write_journal,
)
from pytest_gpuaccept.fleet.running.private import restored
from pytest_gpuaccept.fleet.running.progress import say
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.folder import SIGNATURE, SUMS
from pytest_gpuaccept.record.locks import sole_writer
from pytest_gpuaccept.runs.journal import OPEN, Journal, read_journal, trusted_journal

STOPPING_S = 60


def _named(journal: Journal, names: list[str]) -> list[Task]:
    """A host's name stands for its own task."""
    for name in names:
        if name not in journal.tasks and f"node-{name}" not in journal.tasks:
            near = difflib.get_close_matches(name.lower(), journal.tasks, n=1)
            hint = f"Did you mean '{near[0]}'?" if near else "See `gpuaccept fleet status`."
            raise BadInput(f"there is no task {name}. {hint}")
    return [journal.tasks.get(name) or journal.tasks[f"node-{name}"] for name in names]


def _cancel(journal: Journal, job_id: str) -> None:
    if isinstance(scheduler := launcher_of(journal.settings), Scheduler):
        try:
            scheduler.cancel(job_id)
        except Refused as refusal:
            if scheduler.adopt(job_id).progress() != "ended":
                raise BadInput(f"job {job_id} could not be ended, and may be running: {refusal}") from None


def _remove_pods(journal: Journal, site_arguments: Sequence[str]) -> None:
    settings = restored(journal.settings, {"site_arguments": site_arguments}, needed=["site_arguments"])
    try:
        launcher_of(settings).remove_leftovers()
    except Refused as refusal:
        raise BadInput(f"the run's pods could not be removed, and may be running: {refusal}") from None


def _save_and_seal_again(folder: Path, journal: Journal) -> None:
    was_signed = (folder / SIGNATURE).exists()
    prepare(folder)
    write_journal(journal, folder)
    publish(folder, folder, ReportOptions())
    if was_signed:
        say("The report was written anew. Sign it with `gpuaccept fleet report --sign`.")


def _without_a_controller(folder: Path, names: list[str], state: Request, site_arguments: Sequence[str]) -> None:
    """What ssh or srun carried has ended with the controller. Batch jobs have not, and pods may not have."""
    with in_control(folder), sole_writer(folder):
        journal, is_sealed = trusted_journal(folder), (folder / SUMS).exists()
        chosen = _named(journal, names) if names else list(journal.tasks.values())
        tasks = [task for task in chosen if task.state in (*OPEN, "stopped") and task.state != state]
        jobs = [task.job_id for task in tasks if task.state == "running" and task.job_id]
        for job_id in jobs:
            _cancel(journal, job_id)
        if journal.settings.run_id and not is_sealed:
            _remove_pods(journal, site_arguments)
        if not tasks or (is_sealed and state == "stopped" and not jobs):  # That run has ended already.
            return
        for task in tasks:
            task.state, task.note = state, ""
        if is_sealed:
            _save_and_seal_again(folder, journal)
        else:
            write_journal(journal, folder)


def end_tasks(folder: Path, names: list[str], state: Request, site_arguments: Sequence[str]) -> bool:
    """From outside the controller. All, if none is named. False if the controller did not react in time."""
    chosen = _named(read_journal(folder), names)
    if done := [task for task in chosen if task.state in ("completed", "failed")]:
        raise BadInput(f"{done[0].id} has {done[0].state} already, and its result stands.")
    try:
        if has_controller(folder):
            for name in [task.id for task in chosen] or [EVERYTHING]:
                request(folder, name, state)
        until = time.monotonic() + STOPPING_S
        while has_controller(folder):
            with contextlib.suppress(BadInput):
                if names and not any(task.state in OPEN for task in _named(read_journal(folder), names)):
                    return True
            if time.monotonic() > until:
                return False
            time.sleep(0.1)
        _without_a_controller(folder, names, state, site_arguments)
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}.") from None
    return True
