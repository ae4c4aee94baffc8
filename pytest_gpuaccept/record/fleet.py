"""The shape of fleet.json. Keys may be added; none is ever renamed or removed."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from msgspec import Struct

from pytest_gpuaccept import __version__
from pytest_gpuaccept.core.text import counted
from pytest_gpuaccept.record.contract import Contract
from pytest_gpuaccept.record.identity import RackPlace
from pytest_gpuaccept.record.model import Cause, Check, Outcome, Remark, Verdict, label_of, plan_title
from pytest_gpuaccept.record.stored import parse_stored, read_stored
from pytest_gpuaccept.record.verdict import EXIT_INCOMPLETE

FLEET_VERSION = 1
FLEET, FLEET_PAGE, FLEET_TABLE = "fleet.json", "fleet.html", "fleet.csv"
JOURNAL = "fleet-run.json"
RACK_NVLINK, RACK_NICS = "fabric.rack_nvlink", "fabric.rack_nics"
TRAYS_IN_A_RACK = 18
TaskKind = Literal[
    "preflight", "node", "pair", "sweep", "hpl", "training", "profile", "rail", "rack", "soak", "counters"
]  # fmt: skip
TaskState = Literal["pending", "running", "completed", "failed", "stopped", "dropped"]


def suite_of(check_id: str) -> str:
    """As a node's `passed` names it. The soak counts as a suite of its own."""
    return "soak" if check_id.startswith("fabric.soak") else check_id.partition(".")[0]


def ends_of(check: Check) -> list[str]:
    """The two hosts, if it is the check of a link between them, or of their route on one rail."""
    return check.part.split(" and ") if check.id.startswith("fabric.rail_route[") else check.link_ends


class RailWrite(Struct):
    """ib_write_bw on one rail, between a task's two hosts. It has neither rates nor a problem until it has run."""

    rail: int
    gbit_per_s: list[float] = []  # From the first host to the second, and back.
    problem: Remark | None = None


class RailEnd(Struct):
    """A node's NIC on one rail, and where its cable goes."""

    nic: str
    pci_address: str | None = None
    cable_serial: str | None = None
    gbit_per_s: float | None = None  # With its best partner, in the slower direction.
    switch: str | None = None
    switch_id: str | None = None
    switch_port: str | None = None


class Task(Struct):
    """One job on one or more nodes. It has `completed` if it ran to its end, whatever it found."""

    id: str
    kind: TaskKind
    hosts: list[str] = []
    state: TaskState = "pending"
    note: str = ""
    job_id: str | None = None
    folder: str | None = None
    duration_s: float = 0.0
    series: str = ""  # Tasks that share it are points of one curve.
    ranks: int = 0
    round: int = 0
    check: Check | None = None
    blamed: list[str] = []  # The hosts that its own evidence points at.
    writes: list[RailWrite] = []  # Of a test of the rails.
    repaired: str | None = None  # Of a node's own run: what was done to the node before it.

    @property
    def value(self) -> float | None:
        return self.check.measurements[0].value if self.check and self.check.measurements else None


class SoakRound(Struct):
    """Its rates are the pairs' allreduce bus bandwidth."""

    load_s: float
    pairs: int
    started: str = ""
    failed: int = 0  # The pairs whose job did not count.
    measured: int = 0  # Those that gave a rate.
    least_gb_per_s: float | None = None
    mean_gb_per_s: float | None = None
    most_gb_per_s: float | None = None

    def add(self, gb_per_s: float | None) -> None:
        if gb_per_s:
            self.mean_gb_per_s = ((self.mean_gb_per_s or 0) * self.measured + gb_per_s) / (self.measured + 1)
            self.least_gb_per_s = min(gb_per_s, self.least_gb_per_s or gb_per_s)
            self.most_gb_per_s = max(gb_per_s, self.most_gb_per_s or gb_per_s)
            self.measured += 1


class SoakEvent(Struct):
    """What was seen, and when. The nodes' findings say whose fault it is."""

    at: str
    round: int  # From 1.
    hosts: list[str]
    part: str
    outcome: Outcome
    message: str


class Soak(Struct):
    """The soak of the fabric, with the rounds of its retests."""

    asked_s: float  # Of each node.
    rounds: list[SoakRound] = []
    events: list[SoakEvent] = []
    events_left_out: int = 0


class Repair(Struct):
    """What was done before a retest: to each of these nodes, or to the link between the two."""

    hosts: list[str]
    note: str
    on: str
    is_link: bool = False

    def bears_on(self, hosts: Collection[str]) -> bool:
        """Whether a job on those hosts uses what was repaired."""
        among = [host in hosts for host in self.hosts]
        return all(among) if self.is_link else any(among)


class Attempt(Struct):
    started: str
    verdict: Verdict
    record: str


class FleetNode(Struct, kw_only=True):
    """A host, by its latest attempt and the tests between nodes. Paths are relative to fleet.json."""

    hostname: str
    verdict: Verdict
    causes: list[Cause] = []
    simulated: bool = False
    imported: bool = False
    flaky: bool = False
    plan: str | None = None
    burn_in_s: float = 0  # For how long its burn-in was set.
    sku: str | None = None
    sku_sha256: str | None = None
    chassis_serial: str | None = None
    started: str | None = None
    record: str | None = None
    record_sha256: str | None = None
    certificate: str | None = None
    attempts: list[Attempt] = []
    notes: list[str] = []
    passed: dict[str, int] = {}  # The number of checks, by suite.
    not_passed: dict[str, str] = {}  # By suite: what failed in it, or did not run.
    findings: list[Check] = []  # Without their consequences and samples.
    rails: list[RailEnd] = []  # In the order of their PCI addresses.
    soaked_s: float | None = None  # Under load, in jobs that passed. None if it took no part in a soak.
    soak_partners: int = 0
    standing: list[Check] = []  # The failures of earlier runs that were neither measured again nor waived.

    @property
    def warnings(self) -> list[Check]:
        return [check for check in self.findings if check.warns]

    @property
    def label(self) -> str:
        return label_of(self.simulated, self.imported)

    @property
    def plan_title(self) -> str | None:
        return self.plan and plan_title(self.plan, self.burn_in_s)


class Outlier(Struct):
    hostname: str
    component: str
    metric: str
    value: float
    median: float
    unit: str
    how: str


class Oddity(Struct):
    """A version that differs from that of most nodes of the same SKU."""

    hostname: str
    component: str
    what: str
    value: str
    usual: str


class SharedSerial(Struct):
    serial: str
    places: list[str]  # Each as HOST/COMPONENT.


class Distribution(Struct):
    """One metric over nodes of the same SKU, as a histogram of equal bins from `low` to `high`."""

    group: str
    check: str
    metric: str
    unit: str
    count: int
    least: float
    median: float
    most: float
    low: float
    high: float
    bins: list[int]
    min: float | None = None
    max: float | None = None
    warn: float | None = None
    outliers: list[Outlier] = []


class ScalePoint(Struct):
    task: str
    gpus: int
    nodes: int
    throughput: float
    ideal: float
    score: float  # log2 of the throughput over that at the smallest scale.
    ideal_score: float
    efficiency_percent: float
    communication_percent: float | None = None
    mfu_percent: float | None = None
    cause: str | None = None  # Where scaling breaks: the likely reason,
    action: str | None = None  # and what to try.


class Curve(Struct):
    model: str
    metric: str
    unit: str
    min_efficiency_percent: float | None = None
    points: list[ScalePoint] = []


class StageResult(Struct):
    """A stage that each node runs alone. A part that is suspected or warns makes it abnormal."""

    name: str
    nodes: int
    abnormal: bool
    suspected: list[str] = []
    warning: list[str] = []
    not_run: list[str] = []  # The set-up or the image kept it from running there.

    @property
    def state(self) -> str:
        if self.abnormal:
            return "abnormal"
        return "incomplete" if self.not_run else "normal"


class Rack(Struct):
    """The nodes of one NVLink domain."""

    domain: str | None
    trays: dict[str, RackPlace] = {}  # By host.
    checks: list[str] = []  # The ids of its allreduce checks, which are among the fleet's.

    @property
    def chassis_serials(self) -> list[str]:
        return sorted({place.chassis_serial for place in self.trays.values() if place.chassis_serial})

    @property
    def rows(self) -> list[tuple[int | None, int | None, str | None]]:
        """Tray, slot and host, from the highest number down. A gap between two trays has no host."""
        rows: list[tuple[int | None, int | None, str | None]]
        rows = [(place.tray, place.slot, host) for host, place in self.trays.items()]
        taken = {tray for tray, _, _ in rows if tray is not None}
        between = range(TRAYS_IN_A_RACK)[min(taken, default=0) : max(taken, default=0)]
        rows += [(tray, None, None) for tray in between if tray not in taken]
        return sorted(rows, key=lambda row: 1 if row[0] is None else -row[0])


class Fleet(Struct, kw_only=True):
    schema_version: int = FLEET_VERSION
    verdict: Verdict = "incomplete"
    exit_code: int = EXIT_INCOMPLETE
    summary: str = ""
    gpus: str = ""  # Such as "128 x H100 SXM", of the nodes that have a record.
    simulated: bool = False  # True if any node is.
    imported: bool = False
    version: str = __version__
    written: str = ""
    siblings: str = "robust"
    counts: dict[str, int] = {}
    contracts: list[Contract] = []  # One for each SKU.
    signer: str | None = None  # The fingerprint of the key that was to sign the seal. Only the signature proves it.
    notes: list[str] = []
    nodes: list[FleetNode] = []
    checks: list[Check] = []  # Those that are no one node's: links, scales, and the run itself.
    standing: list[Check] = []  # As a node's, of those checks.
    outliers: list[Outlier] = []
    odd_ones_out: list[Oddity] = []
    duplicate_serials: list[SharedSerial] = []
    returned_serials: list[SharedSerial] = []  # Rejected in the first place, and now in the second.
    distributions: list[Distribution] = []
    stages: list[StageResult] = []
    scaling: list[Curve] = []
    racks: list[Rack] = []
    soaks: list[Soak] = []  # One for each fleet run that had one.
    tasks: list[Task] = []
    commands: list[str] = []  # That would take the rejected nodes out of service.

    @property
    def findings(self) -> list[tuple[str, Check]]:
        """Each node's with its host, then its own checks with the name "fleet"."""
        of_nodes = [(node.hostname, check) for node in self.nodes for check in node.findings]
        return of_nodes + [("fleet", check) for check in self.checks]

    @property
    def earlier_failures(self) -> list[tuple[str, Check]]:
        """Those that still stand, named like the findings."""
        of_nodes = [(node.hostname, check) for node in self.nodes for check in node.standing]
        return of_nodes + [("fleet", check) for check in self.standing]

    @property
    def warnings(self) -> list[Check]:
        return [check for _, check in self.findings if check.warns and not check.consequence_of]

    @property
    def subject(self) -> str:
        """Such as "16 nodes, 128 x H100 SXM"."""
        return ", ".join(filter(None, (counted(len(self.nodes), "node"), self.gpus)))

    @property
    def label(self) -> str:
        labels = {node.label for node in self.nodes}
        named = " and ".join(sorted(labels - {""}))
        return f"{named} IN PART" if named and "" in labels else named


def read_fleet(path: Path) -> Fleet:
    return parse_stored(read_stored(path), path, Fleet, "fleet record", FLEET_VERSION)
