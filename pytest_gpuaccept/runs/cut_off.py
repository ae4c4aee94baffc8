"""What is said of a burn-in that did not reach its end. Pure."""

from collections.abc import Sequence

from pytest_gpuaccept.core.text import duration, spoken_time
from pytest_gpuaccept.record.model import Check, Failure
from pytest_gpuaccept.runs.run import REBOOT, Run


def _next_on_the_node(later: Sequence[Run]) -> Run | None:
    """A run that was refused at its start, or that a fleet could not start, has not seen the node."""
    return next((run for run in later if run.record.sku.sha256 and not run.damage), None)


def _has_rebooted(run: Run, following: Run) -> bool | None:
    """Only the next run tells. A reboot after that has nothing to do with the burn-in."""
    then, now = run.record.boot, following.record.boot
    return then.id != now.id if then and now else None


def _told(run: Run, has_rebooted: bool | None) -> str:
    burn_in = run.record.burn_in
    assert burn_in
    progress = burn_in.progress
    how = "it was interrupted" if burn_in.state == "interrupted" else "its run never ended"
    since = {
        True: "The node has rebooted since.",
        False: "The node has not rebooted since.",
        None: "Whether the node has rebooted since is not known.",
    }
    last = []
    if progress.temperature_c:
        last.append(f"{progress.temperature_c:.0f} C on the hottest GPU")
    if progress.power_w:
        last.append(f"{progress.power_w:.0f} W on all GPUs together")
    sentences = (
        f"A burn-in that began at {spoken_time(burn_in.started)} was cut off after {duration(progress.done_s)} "
        f"of {duration(burn_in.planned_s)}: {how}.",
        since[has_rebooted],
        f"The last readings were {' and '.join(last)}." if last else "",
    )
    return " ".join(filter(None, sentences))


def reboot_under(run: Run, later: Sequence[Run]) -> Failure | None:
    """What stands, if the node went down under that run's burn-in."""
    burn_in, following = run.record.burn_in, _next_on_the_node(later)
    if not (burn_in and burn_in.state == "running" and following and _has_rebooted(run, following)):
        return None
    message = (
        f"{_told(run, True)} The cause is not known: read the BMC's log (`ipmitool sel elist`), and the kernel's "
        "(`journalctl -k -b -1`). It takes a whole burn-in, at least as long."
    )
    return run.failure(Check(f"{REBOOT}[node]", "node", "error", "setup", message, no_result=True))


def notes(runs: Sequence[Run]) -> list[str]:
    """For the latest run to say, if it is the first since the cut."""
    return [
        _told(run, _has_rebooted(run, runs[-1]))
        for n, run in enumerate(runs)
        if run.record.burn_in and run.record.burn_in.is_cut_off and _next_on_the_node(runs[n + 1 :]) is runs[-1]
    ]
