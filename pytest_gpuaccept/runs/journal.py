"""The controller's own record of a fleet run. Only it holds what the jobs across nodes found."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.record.fleet import JOURNAL, RailEnd, Repair, Soak, Task
from pytest_gpuaccept.record.folder import SUMS
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.record.plain_files import plain_files
from pytest_gpuaccept.record.seal import sealed_digests, sha256_of
from pytest_gpuaccept.record.stored import parse_stored, read_stored
from pytest_gpuaccept.spec.plan import FabricTest, RailTest, SiblingRule

NODES, TASKS, GIVEN = "nodes", "tasks", "given"
OF_A_RUN = (JOURNAL, NODES, TASKS, GIVEN)
LAUNCH, OF_FABRIC, OF_RAILS = "fleet.launch[node]", "fabric.allreduce[node]", "fabric.rails[node]"
RAIL, CABLING, RAIL_ROUTE, WHOLE_RAIL = "fabric.rail", "fabric.cabling", "fabric.rail_route", "fabric.whole_rail"
SOAK, SOAK_PORT, SOAK_COUNTERS = OF_THE_SOAK = "fabric.soak", "fabric.soak_port", "fabric.soak_counters"
OF_SOAK, OF_SOAK_COUNTERS = f"{SOAK}[node]", f"{SOAK_COUNTERS}[node]"
OPEN = ("pending", "running")
_RESTORE = "Copy the run's folder again, or run the fleet again into a new folder."


class Settings(Struct, kw_only=True):
    """`plan`, `sku`, `waivers` and `checks` are shipped names, or files below the run's folder `given`."""

    hosts: list[str]
    via: str = "ssh"
    plan: str = "standard"
    burn_in_s: float | None = None  # In place of the plan's.
    sku: str | None = None
    waivers: str | None = None
    checks: list[str] = []
    pytest_arguments: list[str] = []
    strict: bool = False
    fabric: FabricTest | None = None
    rails: RailTest | None = None
    hpl: bool = False
    siblings: SiblingRule | None = None
    python: str | None = None
    setup: list[str] = []
    site_arguments: list[str] = []
    fanout: int | None = None
    timeout_s: float | None = None
    queue_timeout_s: float = 3600
    simulate: str | None = None
    faults: list[str] = []
    alone: bool = False  # Each node runs the whole plan by itself, and nothing runs between nodes.
    image: str | None = None  # These three are for Kubernetes.
    pod_template: dict[str, Any] = {}
    run_id: str | None = None
    kept_as: str | None = None  # Names the user's private file with what the folder does not store.

    @property
    def kubectl_arguments(self) -> list[str]:
        return self.site_arguments if self.via == "kubernetes" else []


class SoakFault(Struct):
    """A job of the soak that failed, and that is not known to be the fault of either node."""

    partner: str
    round: int
    at: str
    check: Check
    folder: str | None = None
    is_fabric_wide: bool = False  # Every other job of its round failed too.


class SoakJob(Struct, array_like=True):
    """A job of the soak that passed."""

    round: int
    partner: str
    gb_per_s: float


class Soaked(Struct):
    """One node's part in the soak."""

    load_s: float = 0  # In jobs that passed.
    jobs: list[SoakJob] = []  # Those of them that gave a rate.
    partners: dict[str, int] = {}  # The number of jobs that passed with each.
    faults: list[SoakFault] = []
    failed_in_a_row: int = 0  # Of its latest jobs.
    interrupted: dict[str, str] = {}  # By partner: when a job with it was ended from outside.
    first_signs: dict[str, str] = {}  # By the id of a part's check: when it first showed something.
    has_left: bool = False
    came_back_at: str | None = None  # After its connection was lost.
    is_counted: bool = False  # Its counters were read after its last job.
    is_retested: bool = False
    to_meet: list[str] = []  # In a retest: the partners with which it had failed, since the route may be at fault.

    @property
    def latest_faults(self) -> list[SoakFault]:
        """Those since its last job that passed."""
        return self.faults[len(self.faults) - self.failed_in_a_row :]

    @property
    def is_in_doubt(self) -> bool:
        return self.is_retested or bool(self.faults)


class Journal(Struct, kw_only=True):
    schema_version: int = 1
    version: str = ""  # Of the release that wrote it.
    settings: Settings
    finished: bool = False
    tests_fabric: bool = False
    tests_rails: bool = False  # Of every node.
    tests_soak: bool = False
    skips_soak: bool = False  # The plan has one, and the command line has left it out.
    soak: Soak | None = None
    soaked: dict[str, Soaked] = {}  # By host.
    addresses: dict[str, str] = {}
    tasks: dict[str, Task] = {}
    earlier_tasks: list[Task] = []  # Those that a retest has repeated.
    earlier_findings: dict[str, list[Check]] = {}  # What they had found: by host, and the fleet's own under ''.
    findings: dict[str, dict[str, Check]] = {}  # Of the tests between nodes: by host, then by id.
    checks: dict[str, Check] = {}  # Those that are no one node's.
    repairs: list[Repair] = []
    rails: dict[str, list[RailEnd]] = {}  # By host.
    kinds: list[str] = []
    notes: list[str] = []

    def __post_init__(self) -> None:
        """Files are named after these, and the journal may be somebody else's."""
        names = [*self.settings.hosts, *(name for task in self.tasks.values() for name in (task.id, *task.hosts))]
        names += [task.folder.removeprefix(f"{TASKS}/") for task in self.tasks.values() if task.folder]
        names += filter(None, [self.settings.kept_as])
        if odd := [name for name in names if "/" in name or name in ("", ".", "..")]:
            raise ValueError(f"'{odd[0]}' cannot be the name of a host or a task")

    def find(self, host: str, check: Check) -> None:
        self.findings.setdefault(host, {})[check.id] = check

    def awaited(self, host: str) -> list[str]:
        """The ids of the tests with other nodes that this run makes, and that the host has not had."""
        planned = {OF_FABRIC: self.tests_fabric, OF_RAILS: self.tests_rails}
        planned |= dict.fromkeys((OF_SOAK, OF_SOAK_COUNTERS), self.tests_soak)
        return [key for key, is_planned in planned.items() if is_planned and key not in self.findings.get(host, {})]

    def suffix_of(self, kind: object) -> str:
        """Tells the tasks of one kind of node from those of another, in this run and in its retests."""
        if str(kind) not in self.kinds:
            self.kinds.append(str(kind))
        return f"-kind{number + 1}" if (number := self.kinds.index(str(kind))) else ""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def bad_links(self) -> list[list[str]]:
        """Each as its two hosts."""
        return [check.link_ends for check in self.checks.values() if check.is_bad and check.link_ends]


def read_journal(folder: Path) -> Journal:
    if not (file := folder / JOURNAL).exists():
        raise BadInput(f"{folder} holds no fleet run. Name the folder that `gpuaccept fleet run --out` was given.")
    return parse_stored(read_stored(file), file, Journal, "fleet run", newest=1)


def trusted_journal(folder: Path) -> Journal:
    """Raises BadInput if it is not as it was sealed."""
    if not os.path.lexists(folder / JOURNAL):
        raise BadInput(f"{folder} is of a fleet run, but its {JOURNAL} is missing. {_RESTORE}")
    journal = read_journal(folder)
    # Nothing passes by a run that has not finished, and earlier releases stopped its tasks without sealing again.
    if not journal.finished or (sealed := sealed_digests(folder)) is None:
        return journal
    if JOURNAL not in sealed:
        raise BadInput(f"{folder / SUMS} is damaged, so {JOURNAL} cannot be trusted. {_RESTORE}")
    names = [name for name in sealed if name == JOURNAL or name.startswith(f"{GIVEN}/")]
    try:
        found = {name: sha256_of(folder / name) for name in plain_files(folder, names)}
    except OSError as error:
        raise BadInput(f"{error.filename}: cannot be read: {error.strerror}") from None
    if changed := [name for name in names if found.get(name) != sealed[name]]:
        raise BadInput(f"the seal of {folder} is broken: {some(changed, 3)} changed or went missing. {_RESTORE}")
    return journal
