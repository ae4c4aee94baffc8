"""What the controller asks of a node, and the shell script that carries it there."""

import base64
import shlex
import sys
import zlib
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec import Struct

from pytest_gpuaccept import __version__
from pytest_gpuaccept.fleet.transport.wire import TAG

HOST_VARIABLE = "GPUACCEPT_HOSTNAME"
OUT, LOG = "out", "log.txt"
"""What is sent back: the folder that OUT_FOLDER stands for in an order, and all that was printed."""
OUT_FOLDER = "{gpuaccept-out}"
ORDER_DESCRIPTOR = 3
LOCAL_RANK = "local_rank"
"""A variable of the shell in which an MPI rank starts: 0 for the first rank on each node."""


def _boot(call: str, code: int) -> str:
    """Makes a call in the agent's module, or else says why not, and exits with `code`.

    Any Python must be able to say what is wrong, and another release must not try to read the order.
    """
    return f"""
import os, sys
def trouble(text):
    print(" ".join(["{TAG}", os.environ["{HOST_VARIABLE}"], "trouble", text]))
    sys.exit({code})
sys.path[:] = [folder for folder in sys.path if folder]
if sys.version_info < (3, 10):
    trouble("old-python %s is Python %d.%d" % ((sys.executable,) + sys.version_info[:2]))
try:
    from pytest_gpuaccept import __version__
    if __version__ != "{__version__}":
        trouble("version %s has pytest-gpuaccept %s" % (sys.executable, __version__))
    from pytest_gpuaccept.fleet.transport import agent
except ImportError as error:
    trouble("no-package %s: %s" % (sys.executable, error))
agent.{call}
"""


class Slot(Struct):
    """Where one rank runs on its node."""

    gpu: str | None = None  # Its UUID.
    cpus: tuple[int, ...] = ()
    numa_node: int | None = None


class Ranks(Struct):
    """A load with a rank in every slot of several nodes, under torchrun."""

    load: str
    arguments: dict[str, Any]
    slots: dict[str, list[Slot]]  # By host, in the order of the ranks.
    address: str
    port: int
    last_address: str = ""  # The first node finds its own interface by the route there.


class Order(Struct):
    """Run `python ARGUMENTS`, or the ranks, or only answer. `files` are put into the working folder first."""

    limit_s: float
    arguments: list[str] = []
    files: dict[str, bytes] = {}
    env: dict[str, str] = {}
    folder: str | None = None  # Where to work instead, if the node has it; or else in the home folder.
    ranks: Ranks | None = None
    locked: dict[str, list[str]] = {}  # The hosts whose load lock it takes, with the UUIDs of their GPUs.
    waits_for_lock: bool = False  # Briefly, since an order that was given up may still hold it.
    counters: Literal["with GPUs", "without GPUs"] | None = None  # Read them before and after the work.


class MpiOrder(Struct):
    """Start a program through the scheduler's MPI launch. Each rank works in a new folder that holds `files`."""

    limit_s: float
    argv: list[str]
    ranks_per_node: int
    files: dict[str, str] = {}
    env: dict[str, str] = {}
    gpus: dict[str, list[str]] = {}  # Their UUIDs by host, for the load lock.


def encode(order: Order) -> str:
    return base64.encodebytes(zlib.compress(msgspec.msgpack.encode(order))).decode()


def decode(text: bytes) -> Order:
    return msgspec.msgpack.decode(zlib.decompress(base64.decodebytes(text)), type=Order)


def _complain(trouble: str, code: int) -> str:
    return f"{{ printf '%s %s trouble %s\\n' {TAG} \"${HOST_VARIABLE}\" {shlex.quote(trouble)}; exit {code}; }}"


@dataclass(frozen=True)
class Shell:
    """How a node's shell gets to our Python. The set-up lines are shell by intent; all else is quoted."""

    python: str | None = None
    setup: tuple[str, ...] = ()

    def _prepared(self, code: int) -> list[str]:
        # Only a login shell knows `module`. Its PATH must not displace the one that the job brought.
        login = "type module >/dev/null 2>&1 || { brought=$PATH; . /etc/profile </dev/null; PATH=$brought:$PATH; }"
        steps = [
            f"eval {shlex.quote(step)} </dev/null || {_complain(f'setup line {number}', code)}"
            for number, step in enumerate(self.setup, 1)
        ]
        return [login, *steps] if steps else []

    def _finding_python(self, code: int) -> list[str]:
        named = self.python or "python3"
        spelled = f'"$HOME"/{shlex.quote(named[2:])}' if named.startswith("~/") else shlex.quote(named)
        own = shlex.quote(sys.executable)
        return [
            f"python={spelled}",
            *([] if self.python or self.setup else [f"[ ! -x {own} ] || python={own}"]),
            f'command -v "$python" >/dev/null || {_complain(f"no-python {named}", code)}',
        ]

    def script(self, order: Order, *, watch_stdin: bool) -> str:
        """For bash, with the host's name in HOST_VARIABLE. With `watch_stdin`, the agent ends when its input does."""
        boot = _boot(f"serve(watch_stdin={watch_stdin})", 0)
        agent = f'exec "$python" -c {shlex.quote(boot)} {ORDER_DESCRIPTOR}<<.'
        # In braces, bash has read all of it before the first line runs.
        return "\n".join(["{", *self._prepared(0), *self._finding_python(0), agent, f"{encode(order)}.", "}", ""])

    def mpi_rank(self, order: MpiOrder, placed: str) -> list[str]:
        """The command line of each rank. `placed` is shell that sets HOST_VARIABLE and LOCAL_RANK.

        A rank that cannot start must fail, or the others would wait for it.
        """
        program = shlex.join(order.argv)
        boot = _boot("lead_ranks(sys.argv[1], sys.argv[2:])", 1)
        lines = [
            placed,
            *self._prepared(1),
            f'if [ "${LOCAL_RANK}" = 0 ]; then',
            *self._finding_python(1),
            'python=$(command -v "$python"); [[ $python = /* ]] || python=$PWD/$python',
            "fi",
            'folder=$(mktemp -d) && cd "$folder" || exit 1',
            "trap 'rm -r \"$folder\"' EXIT",
            *(f"printf %s {shlex.quote(text)} >{shlex.quote(name)}" for name, text in order.files.items()),
            *(f"export {name}={shlex.quote(value)}" for name, value in order.env.items()),
            f'if [ "${LOCAL_RANK}" = 0 ]; then',
            f'"$python" -c {shlex.quote(boot)} {shlex.quote(program)} "${{nodes[@]}}"',
            f"else {program}; fi",
        ]
        # An argument for each node, since the kernel limits the length of one.
        nodes = [" ".join([host, *uuids]) for host, uuids in order.gpus.items()]
        return ["bash", "-c", "\n".join(['nodes=("$@"); set --', *lines]), "bash", *nodes]

    def mpi_script(self, launch: list[str]) -> str:
        """The set-up lines may be what provides the program that starts the ranks."""
        return "\n".join([*self._prepared(1), f"exec {shlex.join(launch)}", ""])


def named(host: str, script: str) -> str:
    return f"export {HOST_VARIABLE}={shlex.quote(host)}\n{script}"
