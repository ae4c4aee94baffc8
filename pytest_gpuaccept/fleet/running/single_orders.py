"""Single orders outside a fleet run: the preflight alone, and a command of ours on other hosts."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.running.control import launcher_of
from pytest_gpuaccept.fleet.running.engine import Engine, Interrupted, Reply, Work
from pytest_gpuaccept.fleet.running.progress import say
from pytest_gpuaccept.fleet.stages.nodes import survey
from pytest_gpuaccept.fleet.transport.order import LOG, OUT, Order
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.record.folder import set_aside
from pytest_gpuaccept.record.verdict import EXIT_INCOMPLETE
from pytest_gpuaccept.runs.journal import Journal, Settings


def on_each(settings: Settings, order: Order, near: Path, arrive: Callable[[str, Reply], None]) -> None:
    """`arrive` gets every host's reply, or its problem. Raises KeyboardInterrupt once the tasks have been ended."""

    def work(host: str) -> Work:
        def on_end(replies: dict[str, Reply], _: str) -> None:
            task.state = "completed"
            arrive(host, replies[host])

        return Work(task := engine.add_task(Task(f"task-{host}", "preflight", [host])), order, on_end)

    with contextlib.ExitStack() as stack:
        try:  # Not in /tmp: a batch job writes its output there, and so the nodes must share the folder.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".gpuaccept-", dir=near))).absolute()
        except OSError as error:
            raise BadInput(f"cannot write to {near.absolute()}: {error.strerror}.") from None
        engine = Engine(launcher_of(settings), Journal(settings=settings), folder)
        states = survey(engine, settings.hosts)
        unusable = {host: problem for host, state in states.items() if (problem := state.unusable or state.shortfall)}
        for host, problem in unusable.items():
            arrive(host, Reply(folder / host, problem=problem))
        try:
            with engine.session():
                engine.run(work(host) for host in settings.hosts if host not in unusable)
        except Interrupted:
            raise KeyboardInterrupt from None


def fetch_from_each(settings: Settings, order: Order, out: Path) -> int:
    """Prints what the order printed on each host, and keeps its files in out/HOST. Returns the highest exit code."""
    codes = []

    def arrive(host: str, reply: Reply) -> None:
        if reply.problem or not reply.end:
            say(f"{host}: {reply.problem.sentence} {reply.problem.fix}" if reply.problem else host)
            codes.append(EXIT_INCOMPLETE)
            return
        log = reply.log
        (home := reply.folder / OUT).mkdir(exist_ok=True)
        (reply.folder / LOG).rename(home / LOG)
        set_aside(out, [host])
        home.rename(out / host)
        late = f" It was ended: {reply.end.cut_short}." if reply.end.cut_short else ""
        say(f"==> {host} <==\n{log}Its files are in {out / host}.{late}")
        code = 128 - reply.end.code if reply.end.code < 0 else reply.end.code
        codes.append(EXIT_INCOMPLETE if late and not code else code)

    try:
        out.mkdir(parents=True, exist_ok=True)
        on_each(settings, order, out, arrive)
    except OSError as error:
        raise BadInput(f"cannot write to {out}: {error.strerror}.") from None
    return max(codes)
