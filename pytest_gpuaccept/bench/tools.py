"""What it takes to drive any vendor's tool."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pytest_gpuaccept.bench import other_load
from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.bench.workers import unfit
from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, Stop, error, failed, not_examined, skipped, worst
from pytest_gpuaccept.probes.image import ask_versions
from pytest_gpuaccept.probes.tools import Command, Completed
from pytest_gpuaccept.record.model import Cause
from pytest_gpuaccept.rules import refusal, tool_output
from pytest_gpuaccept.rules.error_messages import LIBRARY
from pytest_gpuaccept.rules.parts import Gpu

T = TypeVar("T")
_WATCH_EVERY_S = 0.5


def tool_path(bench: Bench, needs: str, name: str, package: str) -> str:
    if path := bench.machine.probes.tools.which(name):
        return path
    raise Stop(not_examined(needs, f"{name} is not on the PATH.", f"Install {package}."))


def unless_refused(bench: Bench, found: Finding, tool: str, version: object) -> Finding:
    """`found` was judged with the `version` that the tool gave at the start. If it gave none, it is asked why."""
    if version or found.outcome == "skipped":
        return found
    runs = ask_versions(bench.machine.probes.root, bench.machine.probes.tools, tool, bench.vendor)
    if not (done := next((each for each in runs if each.returncode != 0 and not each.was_denied), None)):
        return found
    return worst([found, refusal.refused(tool, done)])


def fit_gpus(bench: Bench) -> list[Gpu]:
    gpus = [gpu for gpu in bench.gpus if not unfit(gpu)]
    if not gpus:
        raise Stop(next(map(unfit, bench.gpus), None) or skipped("There is no GPU."), blocked=True)
    return gpus


def visible(bench: Bench, gpus: Sequence[Gpu]) -> dict[str, str]:
    return bench.vendor.showing([gpu.uuid or "" for gpu in gpus])


def run_tools(
    bench: Bench, load: str, watched: Sequence[Gpu], commands: Sequence[Command]
) -> tuple[list[Completed], str]:
    """Each command's output, and the evidence file that holds all of it."""
    bench.machine.loads.close()  # Our workers hold memory on every GPU, and DCGM objects to them.
    last = 0.0

    def tick() -> None:
        nonlocal last
        watch.look(watched or bench.present_gpus)
        if time.monotonic() - last >= _WATCH_EVERY_S:
            bench.observe(load, list(watched))
            last = time.monotonic()

    with other_load.OtherLoadWatch(bench, f"tool:{load}", processes=max(1, len(watched))) as watch:
        done = bench.machine.probes.tools.run(*commands, tick=tick)
    text = "".join(each.stdout + each.stderr for each in done)
    ran = "".join(f"{' '.join(each.argv)}\nexit code {each.returncode}\n" for each in done)
    bench.folder.keep(f"{load}.command.txt", ran)
    return done, bench.folder.keep(f"{load}.txt", text)


def run_tool(bench: Bench, load: str, watched: Sequence[Gpu], commands: Sequence[Command]) -> tuple[Completed, str]:
    """Only the last command's output counts."""
    done, evidence = run_tools(bench, load, watched, commands)
    return done[-1], evidence


def drive(
    bench: Bench,
    load: str,
    watched: Sequence[Gpu],
    commands: Sequence[Command],
    parse: Callable[[str], T],
    judge: Callable[[T], Finding],
) -> tuple[T, str]:
    """Run a tool, and return its parsed output and evidence file. Bad output, or an exit code, ends the check."""

    def with_exit_code(output: T, done: Completed) -> Finding:
        found = judge(output)
        if done.returncode and not found.is_bad:
            return tool_output.aborted(Path(done.argv[0]).name, done.complaint)
        return found

    done, evidence = run_tool(bench, load, watched, commands)
    return read_output(done, evidence, parse, with_exit_code), evidence


def stopped(done: Completed, problem: str | None = None) -> Finding:
    """Of a tool that was to run a load, and left no result. `problem` is what its output lacks."""
    name, message = Path(done.argv[0]).name, f"{done.complaint.rstrip('.')}."
    if done.returncode is None:
        found = error("setup", message, "Read the evidence and the kernel log, and run again.")
    elif done.lacks_a_library:
        found = failed("image", message, refusal.next_step(done), LIBRARY)
    elif done.cannot_start or done.rejects_options:
        cause: Cause = "image" if done.cannot_start else "setup"
        found = error(cause, message, refusal.next_step(done), refusal.unusable(name))
    else:
        found = tool_output.aborted(name, f"{problem}. {done.complaint}" if problem else done.complaint)
    return refusal.announced(
        replace(found, no_result=True, fault=found.fault or Fault("tool", detail=name)), done.complaint
    )


def read_output(
    done: Completed, evidence: str, parse: Callable[[str], T], judge: Callable[[T, Completed], Finding]
) -> T:
    if done.returncode is None:
        raise Stop(stopped(done).citing(evidence))
    try:
        output = parse(done.stdout + done.stderr)
        found = judge(output, done)
    except ParseError as problem:
        raise Stop(stopped(done, None if done.returncode else str(problem)).citing(evidence)) from None
    if not found.is_bad:
        return output
    was_refused = done.lacks_a_library or (done.returncode and done.rejects_options)
    if was_refused and found.cause != "hardware":
        raise Stop(stopped(done).citing(evidence))
    if done.returncode and not found.wrong_answers:
        found = refusal.announced(found, done.complaint)
    raise Stop(replace(found, fault=found.fault or Fault("tool", detail=Path(done.argv[0]).name), evidence=(evidence,)))
